"""What the compiler has looked at in the arguments and globals, and the guard that checks it again on each call.

Nothing is looked at until the function reads it, so a guard costs no more than the function's own use of its inputs.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CellType
from typing import Any, Final, NamedTuple

import numpy as np

from s2sgrad.analysis.points_to import EVERY, Heap
from s2sgrad.errors import GENERATED
from s2sgrad.ir.syntax import Attribute, Method, Scoped
from s2sgrad.ir.types import (
    ARRAY,
    FOREIGN,
    NOTHING,
    OBJECT,
    PYTHON_NUMBERS,
    SCALAR,
    AllocationSite,
    GivenAxis,
    Size,
    Type,
    constant_type,
    join_all,
)
from s2sgrad.rules.models import model_of
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.cursors import Cursor, View
from s2sgrad.runtime.models import fields_of
from s2sgrad.runtime.nests import SEQUENCES, Nest, held_by, parts_of
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import Resolver, attributes_of, is_library, is_ours, is_plain
from s2sgrad.runtime.reach import is_sealed
from s2sgrad.runtime.shadows import Field, Shadows
from s2sgrad.runtime.variables import Variable, anchor_of

ABSENT: Final = object()
ANCHOR: Final = Field("_anchor")
"""The one field of a `Variable` that is followed."""
_DEEPEST = 12
_MOST_KEYS, _MOST_ITEMS = 64, 16
"""Up to these sizes, each entry of a dict or list has a type of its own. Beyond them, all share one."""

_CONSTANTS = (
    types.ModuleType,
    type,
    np.ufunc,
    np.dtype,
    enum.Enum,
    types.CodeType,
    types.EllipsisType,
    type(np.sum),
    Method,
    Attribute,
    Resolver,
)
_SUBSCRIPTED = frozenset(map(id, (np.r_, np.c_, np.s_, np.mgrid, np.ogrid)))
GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_HOLDERS = (types.FunctionType, types.MethodType, functools.partial, types.CellType)


def part(holder: Any, key: Any) -> Any:
    """An item or attribute as it is stored, without running any of the user's code; `ABSENT` if there is none."""
    if type(key) is Field:
        if type(holder) is types.BuiltinMethodType:
            return holder.__self__ if key == Field("__self__") else holder.__name__
        stored = attributes_of(holder)
        if stored is not None and not isinstance(holder, _HOLDERS) and (name := str(key)) in stored:
            return stored[name]
        if (fields := fields_of(holder)) is not None:
            return fields.get(str(key), ABSENT)
        if not isinstance(holder, _HOLDERS) and not isinstance(
            getattr(type(holder), str(key), 0), types.MemberDescriptorType
        ):
            return ABSENT
        try:
            return object.__getattribute__(holder, str(key))
        except (AttributeError, ValueError):
            return ABSENT
    if isinstance(holder, dict):
        return dict.get(holder, key, ABSENT)
    base: Any = next((base for base in SEQUENCES if isinstance(holder, base)), type(holder))
    length = base.__len__(holder) if isinstance(key, int) else 0
    return base.__getitem__(holder, key) if length and -length <= key < length else ABSENT


def items(holder: Any) -> Any:
    return dict.values(holder) if isinstance(holder, dict) else holder if isinstance(holder, SEQUENCES) else ()


def class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


class Part(NamedTuple):
    """An array, an object or a container among the arguments and globals, as the guard spells it."""

    expression: str
    sample: Any
    sites: frozenset[AllocationSite]
    is_source: bool = False
    is_walked: bool = False
    """It is the items of a long list, with all that they hold."""


class Signature:
    """The conditions under which one specialisation is right."""

    def __init__(self, heap: Heap, *, widened: bool, summaries: bool, active_text: bool, taping: bool) -> None:
        self.taping = taping
        """Every `Variable` is a source."""
        self.active_text = active_text
        """A caller has made text of a source, so text among the arguments may be that."""
        self.heap = heap
        self.widened = widened
        """After many variants: stop telling apart lengths of lists, axes shorter than 2 and Boolean arguments."""
        self.summaries = summaries
        """Whether the guard may take time to walk a long list."""
        self.roots: dict[str, ObservedValue] = {}
        self.conditions: dict[str, None] = {}
        self.out_of_reach: list[str] = []
        """The conditions on what unseen code can get at."""
        self.variables: dict[AllocationSite, list[Variable]] = {}
        self.inner: set[Hashable] = set()
        """The inner derivatives whose own guards are among the conditions."""
        self.namespace: dict[str, Any] = {"part": part, "items": items, "ABSENT": ABSENT}
        self._names: dict[int, str] = {}
        self._serial = 0

    def name(self, constant: Any) -> str:
        """What the guard calls an object. No text of the user's is ever written into it."""
        if id(constant) not in self._names:
            self._names[id(constant)] = f"c{len(self._names)}"
            self.namespace[self._names[id(constant)]] = constant
        return self._names[id(constant)]

    def temporary(self) -> str:
        self._serial += 1
        return f"v{self._serial}"

    def root(self, expression: str, sample: Any, *, active: bool = False, is_global: bool = False) -> ObservedValue:
        if expression not in self.roots:
            self.roots[expression] = ObservedValue(self, [sample], active, is_global, depth=0, alone=True)
        return self.roots[expression]

    def require_same(self, getter: Callable[..., Any], *args: Any) -> Any:
        """Call `getter` now, and hold later calls to the same answer."""
        answer = getter(*args)
        self.conditions[f"{self.name(getter)}({', '.join(map(self.name, args))}) is {self.name(answer)}"] = None
        return answer

    def require_member(self, cls: type, name: str) -> Any:
        """What the class has under this name. Data is read when it is used, so only its class must stay the same."""
        found = class_attribute(cls, name)
        if found is ABSENT or name.startswith(("__", "_fields")) or callable(found) or hasattr(found, "__get__"):
            return self.require_same(class_attribute, cls, name)
        lookup = f"{self.name(class_attribute)}({self.name(cls)}, {self.name(name)})"
        self.conditions[f"type({lookup}) is {self.name(type(found))}"] = None
        return found

    def require_function(self, function: Any) -> None:
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            if (value := getattr(function, attribute)) is not None:
                self.conditions[f"{self.name(function)}.{attribute} is {self.name(value)}"] = None

    def require_entry(self, table: dict[str, Any], key: str) -> None:
        """Hold later calls to the entry that a module or a function has under this key, or to its absence."""
        self.conditions[f"{self.name(table)}.get({self.name(key)}) is {self.name(table.get(key))}"] = None

    def test(self) -> str:
        checks = [observed.test(expression) for expression, observed in self.roots.items()]
        return " and ".join([*checks, *self.conditions, *self.out_of_reach]) or "True"

    def parts(self) -> Iterator[Part]:
        return (each for expression, observed in self.roots.items() for each in observed.parts(expression))


class ObservedValue:
    """The values found by one path from an argument or a global."""

    def __init__(
        self, signature: Signature, samples: Sequence[Any], active: bool, is_global: bool, depth: int, alone: bool
    ) -> None:
        self.signature, self.active, self.is_global, self.depth = signature, active, is_global, depth
        self.alone = alone
        """The path leads to one value, not to each item of a long list."""
        self.samples = samples
        self.containers: list[ObservedContainer] = []
        self._tests: list[Callable[[str], str]] = []
        groups: dict[Hashable, list[Any]] = {}
        for sample in samples:
            groups.setdefault(self._group(sample), []).append(sample)
        self.type = join_all([self._describe(group) for group in groups.values()])

    def _is_constant(self, value: Any) -> bool:
        if value is None or value is ABSENT or isinstance(value, _CONSTANTS):
            return True
        if id(value) in _SUBSCRIPTED:
            return True
        if type(value) is bool:
            return self.alone and not self.signature.widened
        if self.is_global and (isinstance(value, GETTERS) or REGISTRY.has_methods_of(value)):
            return True
        if not callable(value):
            return False
        if REGISTRY.find(value):
            return (
                not isinstance(value, (types.MethodType, types.BuiltinMethodType))
                or _is_module_level(value)
                or self.is_global
            )
        if isinstance(value, types.FunctionType):
            top_level = value.__closure__ is None and "<" not in value.__qualname__
            top_level |= value.__code__.co_filename.startswith(GENERATED) and "<" not in value.__code__.co_qualname
            return top_level or (self.is_global and self.alone) or _is_the_librarys(value)
        return _is_module_level(value) or hasattr(type(value), "py_func") or "py_func" in (attributes_of(value) or ())

    def _group(self, value: Any) -> Any:
        if type(value) is float:
            return float
        if isinstance(value, np.ndarray):
            return type(value), value.dtype, value.ndim
        if self._is_constant(value):
            return id(value)
        return (value.__code__, id(value.__globals__)) if isinstance(value, types.FunctionType) else type(value)

    def _describe(self, group: list[Any]) -> Type:
        value, name = group[0], self.signature.name
        cls = type(value)
        if self._is_constant(value):
            self._tests.append(lambda v: f"{v} is {name(value)}")
            return NOTHING if value is ABSENT else constant_type(value)
        if cls is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative:
            return self._describe_array(value)
        bound = cls is types.BuiltinMethodType and (
            isinstance(value.__self__, (list, dict, np.ndarray)) or model_of(type(value.__self__)) is not None
        )
        if cls is Variable:
            return self._describe_variable(group)
        if cls in _HOLDERS or is_plain(cls) or bound or (self.active and model_of(cls) and fields_of(value)):
            if self.depth >= _DEEPEST:
                self._tests.append(lambda v: "True")
                return self.signature.heap.unknown_type(active=self.active)
            container = ObservedContainer(self, group)
            self.containers.append(container)
            self._tests.append(lambda v: f"type({v}) is {name(cls)}{container.test(v)}")
            return Type(OBJECT, sites=frozenset({container.site}))
        odd_array = f" and {{0}}.dtype == {name(value.dtype)}" if isinstance(value, np.ndarray) else ""
        self._tests.append(lambda v: f"type({v}) is {name(cls)}" + odd_array.format(v))
        if cls is Shadows:
            return self.signature.heap.table_of_shadows(cls)
        if cls in (Cursor, View):  # a stored iterator, whose items have slots
            return Type(FOREIGN, sites=frozenset({self.signature.heap.unknown}), cls=cls, active=True)
        if cls in PYTHON_NUMBERS or (isinstance(value, (np.number, np.bool_)) and is_library(cls.__module__)):
            size = Size(object(), signed=True) if cls is int and self.alone else None
            return Type(SCALAR, frozenset({cls}), (), size=size, active=self.active and is_inexact(value))
        if isinstance(value, (str, bytes, slice, range)):
            laundered = (
                self.active and self.depth == 0 and self.signature.active_text and isinstance(value, (str, bytes))
            )
            return Type(constant_type(value).kinds, cls=cls, active=laundered)
        is_source = self.active and is_inexact(value)
        if is_source and not isinstance(value, np.ndarray):
            return Type(SCALAR | FOREIGN, None, cls=cls, active=True)
        if is_source or (cls in (np.ndarray, np.memmap) and value.dtype.kind in "biufc"):  # mapped, swapped, a subclass
            site = self.new_site(np.ndarray, inexact=is_inexact(value), active=is_source)
            return Type(ARRAY | FOREIGN, None, sites=frozenset({site}), cls=cls)
        site = self.new_site(None)
        if not is_sealed(cls) and (callable(value) or hasattr(cls, "__next__") or not is_library(cls.__module__)):
            self.signature.heap.scripted.add(site)
        return Type(FOREIGN, sites=frozenset({site}), cls=model_of(cls) or cls)

    def _describe_variable(self, group: list[Any]) -> Type:
        """It has no path among the arrays, since two positions may hold one variable and still be told all of it."""
        signature, active = self.signature, self.active or self.signature.taping
        anchor = ObservedValue(
            signature, list(map(anchor_of, group)), active, self.is_global, self.depth + 1, self.alone
        )
        self._tests.append(lambda v: f"type({v}) is {signature.name(Variable)} and {anchor.test(f'{v}.{ANCHOR}')}")
        site = self.new_site(Variable, fields={ANCHOR: anchor.type})
        signature.heap.share(anchor.type)
        signature.heap.has_variables = True
        signature.variables[site] = group
        return Type(OBJECT, sites=frozenset({site}))

    def _describe_array(self, array: Any) -> Type:
        name, exact = self.signature.name, self.alone and not self.signature.widened
        tests = [
            f"type({{0}}) is {name(np.ndarray)}",
            f"({{0}}.dtype is {name(array.dtype)} or {{0}}.dtype == {name(array.dtype)})",
            f"{{0}}.ndim == {array.ndim}",
        ]
        axes = [length if length < 2 else GivenAxis(length) for length in array.shape] if exact else []

        def test_length(n: int, axis: int | GivenAxis) -> str:
            length = "len({0})" if len(axes) == 1 else f"{{0}}.shape[{n}]"
            return f"{length} == {axis}" if isinstance(axis, int) else f"{length} > {axis.least - 1}"

        self._tests.append(lambda v: " and ".join([*tests, *itertools.starmap(test_length, enumerate(axes))]).format(v))
        shape = tuple(axis if isinstance(axis, int) else Size(axis, wide=True) for axis in axes)
        shape = shape or tuple(Size(object() if self.alone else None) for _ in array.shape)
        inexact = array.dtype.kind in "fc"
        site = self.new_site(np.ndarray, inexact=inexact, active=self.active and inexact)
        return Type(ARRAY, frozenset({array.dtype.type}), shape, frozenset({site}))

    def new_site(self, cls: type | None, **facts: Any) -> AllocationSite:
        point = object()
        return self.signature.heap.site(point, cls, is_global=self.is_global, is_external=True, **facts)

    def test(self, expression: str) -> str:
        if not self._tests:
            return "False"
        variable = expression if expression.isidentifier() else self.signature.temporary()
        test = " or ".join(test(variable) for test in self._tests)
        return f"({test})" if variable == expression else f"(({variable} := {expression}) is {variable} and ({test}))"

    def parts(self, expression: str) -> Iterator[Part]:
        if sites := frozenset(site for site in self.type.sites if site.is_external and site.cls is not Variable):
            yield Part(expression, self.samples[0], sites, self.active)
        for container in self.containers:
            yield from container.parts(expression)


def _is_the_librarys(function: types.FunctionType) -> bool:
    """Closures that our own code makes hold the user's values."""
    module = function.__globals__.get("__name__")
    is_own = is_ours(module) or function.__code__.co_filename.startswith(GENERATED)
    return is_library(module) and not (is_own and function.__closure__)


def _holds_a_variable(values: Sequence[Any]) -> bool:
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, Variable):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += (parts_of(value) or {}).values()
            pending += held_by(value) if callable(value) else ()
    return False


def _is_module_level(function: Any) -> bool:
    return type(function) is types.BuiltinFunctionType and isinstance(function.__self__, (types.ModuleType, type(None)))


class ObservedContainer:
    """The containers or objects of one class in a `Sight`. The heap asks it what they hold."""

    def __init__(self, observed: ObservedValue, samples: list[Any]) -> None:
        self.observed, self.samples, self.signature = observed, samples, observed.signature
        first = samples[0]
        cls = types.MethodType if type(first) is types.BuiltinMethodType else model_of(type(first)) or type(first)
        self.site = observed.new_site(cls, outside=self)
        most = _MOST_KEYS if isinstance(first, dict) else _MOST_ITEMS
        is_short = len(items(first)) <= most and not (self.signature.widened and isinstance(first, list))
        # The parts of a `Nest` are items under the keys of attributes.
        self.keyed = observed.alone and is_short and not (isinstance(first, dict) and Field in map(type, first))
        self.parts_seen: dict[Hashable, ObservedValue] = {}
        self._summary: ObservedValue | None = None
        self._key_summary: ObservedValue | None = None
        self._tests: dict[str, Callable[[str], str]] = {}
        self.is_own_namespace = isinstance(first, dict) and any(attributes_of(each) is each for each in samples)
        """Its attributes are its items, as after `self.__dict__ = self`."""
        if isinstance(first, dict) and attributes_of(first) is not None and not self.is_own_namespace:
            self._tests["namespace"] = lambda v: f"vars({v}) is not {v}"

    def _look(self, samples: Sequence[Any], alone: bool) -> ObservedValue:
        return ObservedValue(
            self.signature, samples, self.observed.active, self.observed.is_global, self.observed.depth + 1, alone
        )

    def load(self, key: Hashable) -> Type:
        first = self.samples[0]
        if key in (Field("__code__"), Field("__globals__"), Field("__func__")) and not is_plain(type(first)):
            return self._identity(key)
        if type(key) is Field or (self.keyed and key is not EVERY):
            key = (
                key % len(first)
                if type(key) is int and key < 0 and isinstance(first, SEQUENCES) and self.length()
                else key
            )
            if key not in self.parts_seen:
                self.parts_seen[key] = self._look([part(sample, key) for sample in self.samples], self.observed.alone)
            return self.parts_seen[key].type
        if self.keyed and not (isinstance(first, SEQUENCES) and all(isinstance(item, (int, float)) for item in first)):
            return join_all([self.load(key) for key in self.item_keys()])
        if not self._may_walk():
            return self.signature.heap.unknown_type(active=self.observed.active)
        if self._summary is None:
            self._summary = self._look([item for sample in self.samples for item in items(sample)], alone=False)
        return self._summary.type

    def _may_walk(self) -> bool:
        if self.signature.summaries:
            return True
        short = all(len(items(sample)) <= _MOST_ITEMS for sample in self.samples) and not self.signature.widened
        if short:
            self._tests["short"] = lambda v: f"len(items({v})) <= {_MOST_ITEMS}"
        return short

    def _identity(self, key: Any) -> Type:
        """The code that a function or method runs."""
        found = {id(value): value for value in (part(sample, key) for sample in self.samples)}
        if len(found) > 1:
            return self.signature.heap.unknown_type(active=False)
        (value,) = found.values()
        name, comparison = self.signature.name, "==" if isinstance(value, str) else "is"
        self._tests[str(key)] = lambda v: f"part({v}, {name(key)}) {comparison} {name(value)}"
        return constant_type(value)

    def length(self) -> int | None:
        lengths = {len(sample) for sample in self.samples}
        if len(lengths) > 1 or (self.signature.widened and not isinstance(self.samples[0], tuple)):
            return None
        (length,) = lengths
        self._tests["length"] = lambda v: f"len({v}) == {length}"
        return length

    def item_keys(self) -> Sequence[Hashable]:
        """The keys of a container that is `keyed`."""
        first = self.samples[0]
        if isinstance(first, dict):
            keys = tuple(first)
            self._require_keys("keys", keys, lambda v: v)
            return keys
        self._tests["length"] = lambda v: f"len({v}) == {len(items(first))}" if isinstance(first, SEQUENCES) else "True"
        return range(len(items(first)))

    def all_keys(self) -> Sequence[Hashable]:
        """The keys of the items and the attributes."""
        if type(self.samples[0]) in (list, tuple, dict):
            return self.item_keys()
        keys, name = tuple(parts_of(self.samples[0]) or ()), self.signature.name
        self._require_keys("all", keys, lambda v: f"{name(parts_of)}({v})")
        return keys

    def _require_keys(self, label: str, keys: tuple[Hashable, ...], table: Callable[[str], str]) -> None:
        """`1`, `1.0` and `True` are one key to a dict, and three values to a loop over it."""
        name = self.signature.name
        self._tests[label] = lambda v: f"tuple({table(v)}) == {name(keys)}"
        if keys and isinstance(self.samples[0], dict):
            classes = tuple(map(type, keys))
            self._tests[f"{label} classes"] = lambda v: f"tuple(map(type, {table(v)})) == {name(classes)}"

    def key_type(self) -> Type:
        if not self._may_walk():
            return Type(FOREIGN)
        if self._key_summary is None:
            keys = [key for sample in self.samples for key in sample]
            self._key_summary = ObservedValue(self.signature, keys, False, False, self.observed.depth + 1, alone=False)
        return self._key_summary.type

    @property
    def is_summarised(self) -> bool:
        """Whether it holds arrays or containers that have no path of their own."""
        return self._summary is not None and bool(self._summary.type.sites)

    def parts(self, expression: str) -> Iterator[Part]:
        for key, observed in self.parts_seen.items():
            yield from observed.parts(f"part({expression}, {self.signature.name(key)})")
        if self._summary is not None and self.is_summarised:
            held = self.signature.heap.reachable([self._summary.type])
            sites = frozenset(site for site in held if site.is_external)
            yield Part(f"items({expression})", items(self.samples[0]), sites, self.observed.active, is_walked=True)

    def seen(self) -> list[Type]:
        return [observed.type for observed in (*self.parts_seen.values(), self._summary) if observed is not None]

    @functools.cached_property
    def hides_active(self) -> bool:
        """Whether it may hold a float of a source, read or not. To say no is to look at all of it."""
        if not self.observed.active:  # a variable that comes unforeseen is noticed when it is read
            return self.signature.taping and _holds_a_variable(self.samples)
        if not self.keyed or any(
            is_inexact(anchor_of(nest.value)) or callable(nest.value) for nest in Nest(self.samples[0]).walk()
        ):
            return True
        if isinstance(self.samples[0], _HOLDERS):
            return True
        for key in self.all_keys():
            self.load(key)
        return False

    def test(self, v: str) -> str:
        name, first = self.signature.name, self.samples[0]
        tests = [test(v) for test in self._tests.values()]
        for key, observed in self.parts_seen.items():
            plain_item = type(first) in (list, tuple) and "length" in self._tests and key in range(len(first))
            tests.append(observed.test(f"{v}[{key}]" if plain_item else f"part({v}, {name(key)})"))
        for summary, iterable in ((self._summary, f"items({v})"), (self._key_summary, v)):
            if summary is not None:
                tests.append(self._test_each(summary, iterable))
        return "".join(f" and {test}" for test in tests)

    def _test_each(self, summary: ObservedValue, iterable: str) -> str:
        if (
            not summary.type.sites
            and summary.type.known is None
            and not any(map(summary._is_constant, summary.samples))
        ):
            return f"{self.signature.name(frozenset(map(type, summary.samples)))}.issuperset(map(type, {iterable}))"
        item = self.signature.temporary()
        return f"all({summary.test(item)} for {item} in {iterable})"


CONTENTS = Field("cell_contents")


def current_value(variable: Scoped) -> Any:
    home, name = variable.home, variable.name
    if isinstance(home, dict):
        return home.get(name, ABSENT)
    return part(home, CONTENTS) if isinstance(home, CellType) else getattr(home, name, ABSENT)
