"""What the compiler has looked at in the arguments and globals, and the guard that checks it again on each call.

Nothing is looked at until the function reads it, so a guard costs no more than the function's own use of its inputs.
"""

from __future__ import annotations

import enum
import functools
import logging
import operator
import re
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CellType
from typing import Any, Final, NamedTuple

import numpy as np

from s2sgrad.analysis.points_to import EVERY, Heap
from s2sgrad.errors import GENERATED
from s2sgrad.guards import columns, terms
from s2sgrad.guards.parts import ABSENT, CONTENTS, HOLDERS, class_attribute, is_in_dict, items, part
from s2sgrad.guards.terms import Constant, Term
from s2sgrad.ir.syntax import Attribute, Method, Scoped
from s2sgrad.ir.types import (
    ANY,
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
from s2sgrad.runtime.nests import SEQUENCES, held_by, parts_of
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import (
    Resolver,
    attributes_of,
    in_library,
    is_library,
    is_module_level,
    is_numba_ufunc,
    is_ours,
    is_plain,
    is_readable,
)
from s2sgrad.runtime.reach import is_sealed
from s2sgrad.runtime.shadows import Field, Shadows
from s2sgrad.runtime.variables import Variable, anchor_of
from s2sgrad.specialize.untyped import Untyped

ANCHOR: Final = Field("_anchor")
"""The one field of a `Variable` that is followed."""
_PARTS_OF_A_FUNCTION = [Constant(Field(name)) for name in ("__code__", "__defaults__", "__kwdefaults__")]
_DEEPEST, _MOST_PATHS = 12, 4096
_MOST_GENERATIONS = 3
"""Objects that hold others of their class to a greater depth are `Linked`."""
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
CACHED = type(functools.cache(len))
_WITHOUT_NUMBERS = (CACHED, re.Pattern, set, frozenset, type(threading.Lock()), logging.Logger)
"""Unseen code cannot leave a number in one of these for the function to find."""
GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


Test = Callable[[Term], Term]
"""Gives the condition on the value at a path. It is called last, when all is known that the function asks."""


class Found(NamedTuple):
    """An array, an object or a container among the arguments and globals, and the path to it."""

    path: Term
    sample: Any
    sites: frozenset[AllocationSite]
    is_source: bool = False
    is_walked: bool = False
    """Whether it stands for the items of a long list, with all that they hold."""


class Owner(enum.Enum):
    """Whose data a root is. The strings and small integers of installed code are options, held to their values."""

    USER = enum.auto()
    PACKAGE = enum.auto()
    LIBRARY = enum.auto()


class Linked(set[type]):
    """The classes of the nodes of trees and linked lists. All nodes of one class share a type, whatever their depth."""


class Options(dict[Hashable, Any]):
    """What each option of a package was when first seen. One that has changed since is a counter, or the like."""


class FoundLinked(Exception):
    """The function must be specialised afresh, before it follows each path through a tree."""


class Signature:
    """The conditions under which one specialisation is right."""

    def __init__(
        self,
        heap: Heap,
        *,
        widened: bool,
        summaries: bool,
        active_text: bool,
        taping: bool,
        linked: Linked | None,
        options: Options,
    ) -> None:
        self.options = options
        self.linked = frozenset(linked or ())
        self.found_linked = linked
        """Gains the classes that should have been, unless it is `None`."""
        self.constants: list[Any] = []
        """The functions, classes and the like that were found, and are held to by identity."""
        self.taping = taping
        """Whether every `Variable` is a source."""
        self.active_text = active_text
        """A caller has made text of a source, so text among the arguments may be that."""
        self.heap = heap
        self.widened = widened
        """After many variants: stop telling apart lengths of lists, axes shorter than 2 and Boolean arguments."""
        self.summaries = summaries
        """Whether the guard may take time to walk a long list."""
        self.roots: dict[Term, ObservedValue] = {}
        self.conditions: dict[Term, None] = {}
        self.out_of_reach: list[Term] = []
        """The conditions on what unseen code can get at."""
        self.variables: dict[AllocationSite, list[Variable]] = {}
        self.inner: set[Hashable] = set()
        """The inner derivatives whose own guards are among the conditions."""

    def root(
        self, path: Term, sample: Any, *, active: bool = False, is_global: bool = False, owner: Owner = Owner.USER
    ) -> ObservedValue:
        if path not in self.roots:
            self.roots[path] = ObservedValue(
                self, [sample], active, is_global, depth=0, alone=True, owner=owner, place=path
            )
        return self.roots[path]

    def require(self, condition: Term) -> None:
        self.conditions[condition] = None

    def require_same(self, getter: Callable[..., Any], *args: Any) -> Any:
        """Call `getter` now, to learn something of the user's code, and hold later calls to the same answer."""
        answer = getter(*args)
        self.require(terms.OnCode(terms.is_same(terms.call(getter, *map(Constant, args)), answer)))
        return answer

    def require_member(self, cls: type, name: str) -> Any:
        """What the class has under this name. Data is read when it is used, so only its class must stay the same."""
        found = class_attribute(cls, name)
        if found is ABSENT or name.startswith(("__", "_fields")) or callable(found) or hasattr(found, "__get__"):
            return self.require_same(class_attribute, cls, name)
        member = terms.call(class_attribute, Constant(cls), Constant(name))
        self.require(terms.OnCode(terms.HasClass(member, Constant(type(found)))))
        return found

    def require_function(self, function: Any) -> None:
        for key in _PARTS_OF_A_FUNCTION:
            if (value := getattr(function, str(key.value))) is not None:
                self.require(terms.OnCode(terms.is_same(terms.Part(Constant(function), key, is_plain=True), value)))

    def require_entry(self, table: dict[str, Any], key: str) -> None:
        """Hold later calls to the entry that a module or a function has under this key, or to its absence."""
        self.require(terms.OnCode(terms.is_same(terms.Outer(Constant(table), key), table.get(key, ABSENT))))

    def condition(self) -> Term:
        on_roots = [observed.condition(path) for path, observed in self.roots.items()]
        return terms.AllOf((*on_roots, *self.conditions, *self.out_of_reach))

    def parts(self) -> Iterator[Found]:
        return (each for path, observed in self.roots.items() for each in observed.parts(path))


class ObservedValue:
    """The values found by one path from an argument or a global."""

    def __init__(
        self,
        signature: Signature,
        samples: Sequence[Any],
        active: bool,
        is_global: bool,
        depth: int,
        alone: bool,
        lineage: tuple[type, ...] = (),
        family: Family | None = None,
        owner: Owner = Owner.USER,
        place: Hashable = None,
    ) -> None:
        self.owner, self.place = owner, place
        self.signature, self.active, self.is_global, self.depth = signature, active, is_global, depth
        self.lineage = lineage
        """The classes of the user's objects on the path."""
        self._starts_family = family is None and alone and not active
        self.family = Family(self) if self._starts_family else family
        self._has_nodes = False
        self.alone = alone
        """The path leads to one value, not to each item of a long list."""
        self.samples = samples
        self.containers: list[ObservedContainer] = []
        self._tests: list[Test] = []
        groups: dict[Hashable, list[Any]] = {}
        for sample in samples:
            groups.setdefault(self._group(sample), []).append(sample)
        self.type = join_all([self._describe(group) for group in groups.values()])

    def _is_constant(self, value: Any) -> bool:
        if value is None or value is ABSENT or isinstance(value, _CONSTANTS):
            return True
        if id(value) in _SUBSCRIPTED or is_numba_ufunc(value):
            return True
        if type(value) is bool:
            return self.alone and not self.signature.widened
        if self.is_global and (isinstance(value, GETTERS) or REGISTRY.has_methods_of(value)):
            return True
        if not callable(value):
            return False
        if type(value) is CACHED:
            return self.owner is not Owner.USER and self.alone
        if REGISTRY.find(value):
            return (
                not isinstance(value, (types.MethodType, types.BuiltinMethodType))
                or is_module_level(value)
                or self.is_global
            )
        if isinstance(value, types.FunctionType):
            top_level = value.__closure__ is None and "<" not in value.__qualname__
            top_level |= value.__code__.co_filename.startswith(GENERATED) and "<" not in value.__code__.co_qualname
            return top_level or (self.is_global and self.alone) or _is_the_librarys(value)
        return is_module_level(value) or hasattr(type(value), "py_func") or "py_func" in (attributes_of(value) or ())

    def _is_option(self, value: Any) -> bool:
        if self.owner is Owner.USER or not self.alone or self.signature.widened:
            return False
        is_simple = type(value) is str or (type(value) is int and abs(value) <= _MOST_ITEMS)
        return is_simple and self.signature.options.setdefault(self.place, value) == value

    def _group(self, value: Any) -> Any:
        if type(value) is float:
            return float
        if type(value) is Untyped:
            return id(value)
        if isinstance(value, np.ndarray):
            return type(value), value.dtype, value.ndim
        if self._is_constant(value):
            return id(value)
        if self.active and model_of(type(value)):
            return type(value), fields_of(value) is None
        return (value.__code__, id(value.__globals__)) if isinstance(value, types.FunctionType) else type(value)

    def _describe(self, group: list[Any]) -> Type:
        value, cls = group[0], type(group[0])
        if self._is_constant(value):
            self._tests.append(lambda v: terms.is_same(v, value))
            self.signature.constants.append(value)
            return NOTHING if value is ABSENT else constant_type(value)
        if self._is_option(value):
            self._tests.append(lambda v: terms.AllOf((terms.HasClass(v, Constant(cls)), terms.equals(v, value))))
            return constant_type(value)
        if cls is Untyped:
            self._tests.append(lambda v: terms.OnCode(terms.call(value.is_like, v)))
            return self._describe_untyped(value)
        if cls is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative:
            return self._describe_array(value)
        bound = cls is types.BuiltinMethodType and (
            isinstance(value.__self__, (list, dict, np.ndarray)) or model_of(type(value.__self__)) is not None
        )
        if cls is Variable:
            return self._describe_variable(group)
        if cls in self.signature.linked and self.family is not None:
            self._tests.append(lambda v: terms.HasClass(v, Constant(cls)))
            self._has_nodes = True
            return Type(OBJECT, sites=frozenset({self.family.member(cls).site}))
        if cls in HOLDERS or is_plain(cls) or bound or (self.active and model_of(cls) and fields_of(value)):
            if self.depth >= _DEEPEST:
                self._tests.append(lambda v: terms.AllOf(()))
                return self.signature.heap.unknown_type(active=self.active)
            is_deep = self.family is not None and self.lineage.count(cls) >= _MOST_GENERATIONS
            if is_deep and self.signature.found_linked is not None:
                self.signature.found_linked.update(self.lineage[self.lineage.index(cls) :])
                raise FoundLinked
            container = ObservedContainer(self, group)
            self.containers.append(container)
            self._tests.append(lambda v: terms.AllOf((terms.HasClass(v, Constant(cls)), *container.conditions(v))))
            return Type(OBJECT, sites=frozenset({container.site}))
        self._tests.append(lambda v: _has_class_and_dtype(v, value))
        if self.active and model_of(cls):  # another of its class may carry numbers
            self._tests[-1] = lambda v: terms.AllOf((_has_class_and_dtype(v, value), _has_no_fields(v)))
        if cls is Shadows:
            return self.signature.heap.table_of_shadows(cls)
        if cls in (Cursor, View):  # a stored iterator, whose items have slots
            return Type(FOREIGN, sites=frozenset({self.signature.heap.unknown}), cls=cls, active=True)
        if cls in PYTHON_NUMBERS or (isinstance(value, (np.number, np.bool_)) and in_library(cls)):
            size = Size(object(), signed=True) if cls is int and self.alone else None
            return Type(SCALAR, frozenset({cls}), (), size=size, active=self.active and is_inexact(value))
        if isinstance(value, (str, bytes, slice, range)):
            laundered = self.active and self.signature.active_text and isinstance(value, (str, bytes))
            if laundered and not any(map(_has_digits, group)):
                laundered, has_class = False, self._tests[-1]
                self._tests[-1] = lambda v: terms.AllOf((has_class(v), terms.Not(terms.call(_has_digits, v))))
            return Type(constant_type(value).kinds, cls=cls, active=laundered)
        is_source = self.active and is_inexact(value)
        if is_source and not isinstance(value, np.ndarray):
            return Type(SCALAR | FOREIGN, None, cls=cls, active=True)
        if is_source or (cls in (np.ndarray, np.memmap) and value.dtype.kind in "biufc"):  # mapped, swapped, a subclass
            site = self.new_site(np.ndarray, inexact=is_inexact(value), active=is_source)
            return Type(ARRAY | FOREIGN, None, sites=frozenset({site}), cls=cls)
        site = self.new_site(None, inexact=not issubclass(cls, _WITHOUT_NUMBERS))
        if not is_sealed(cls) and (callable(value) or hasattr(cls, "__next__") or not in_library(cls)):
            self.signature.heap.scripted.add(site)
        return Type(FOREIGN, sites=frozenset({site}), cls=model_of(cls) or cls)

    def _describe_untyped(self, value: Untyped) -> Type:
        heap, kinds, dtypes = self.signature.heap, value.kinds, value.dtypes
        if kinds == ANY:
            return heap.unknown_type(active=self.active)
        inexact = Type(kinds, dtypes).may_be_inexact
        active = inexact and (self.active or value.is_variable)
        if kinds == SCALAR:
            return Type(SCALAR, dtypes, (), active=active)
        memory = self.new_site(np.ndarray, inexact=inexact, active=active)
        dtypes = dtypes - PYTHON_NUMBERS if dtypes and kinds == ARRAY else dtypes
        number = Type(kinds, dtypes, None, frozenset({memory}), active=active and kinds != ARRAY)
        return self._variable_of(number, []) if value.is_variable else number

    def _describe_variable(self, group: list[Any]) -> Type:
        """Describe a `Variable`. It has no path among the arrays, since two positions may hold the same one."""
        signature, active = self.signature, self.active or self.signature.taping
        anchor = ObservedValue(
            signature, list(map(anchor_of, group)), active, self.is_global, self.depth + 1, self.alone
        )
        key, cls = Constant(ANCHOR), Constant(Variable)
        self._tests.append(lambda v: terms.AllOf((terms.HasClass(v, cls), anchor.condition(terms.Part(v, key, True)))))
        return self._variable_of(anchor.type, group)

    def _variable_of(self, anchor: Type, group: list[Any]) -> Type:
        signature, site = self.signature, self.new_site(Variable, fields={ANCHOR: anchor})
        signature.heap.share(anchor)
        signature.heap.has_variables = True
        signature.variables[site] = group
        return Type(OBJECT, sites=frozenset({site}))

    def _describe_array(self, array: Any) -> Type:
        exact = self.alone and not self.signature.widened
        axes = [length if length < 2 else GivenAxis(length) for length in array.shape] if exact else []
        dtype, unknown = array.dtype, (terms.Extent(),) * array.ndim

        def test(path: Term) -> Term:
            extents = [
                terms.Extent(axis, True) if isinstance(axis, int) else terms.Extent(axis.least, axis.is_fixed)
                for axis in axes
            ]
            return terms.IsArray(path, dtype, tuple(extents) or unknown)

        self._tests.append(test)
        shape = tuple(axis if isinstance(axis, int) else Size(axis, wide=True) for axis in axes)
        shape = shape or tuple(Size(object() if self.alone else None) for _ in array.shape)
        inexact = array.dtype.kind in "fc"
        site = self.new_site(np.ndarray, inexact=inexact, active=self.active and inexact)
        return Type(ARRAY, frozenset({array.dtype.type}), shape, frozenset({site}))

    def new_site(self, cls: type | None, **facts: Any) -> AllocationSite:
        point = object()
        site = self.signature.heap.site(point, cls, is_global=self.is_global, is_external=True, **facts)
        site.is_packages = self.owner is not Owner.USER and not self.signature.taping
        if self.owner is Owner.LIBRARY:
            self.signature.heap.settled.add(site)
        return site

    def condition_on_each(self, iterable: Term) -> Term:
        if not self.type.sites and self.type.known is None and not any(map(self._is_constant, self.samples)):
            return terms.ClassesAmong(iterable, Constant(frozenset(map(type, self.samples))))
        are_many = len(self.samples) > _MOST_KEYS or (self.family is not None and self.family.has_members)
        if not (are_many and all(map(self._has_columns, self.samples))):
            item = terms.Each()
            return terms.ForEach(iterable, item, self.condition(item))
        classes = terms.ClassesAmong(iterable, Constant(frozenset(map(type, self.samples))))
        return terms.OneOf(
            iterable, (terms.AllOf((classes, *(each.condition_among(iterable) for each in self.containers))),)
        )

    def _has_columns(self, value: Any) -> bool:
        """Whether its class, and what it holds, are all that the guard asks of it."""
        cls = type(value)
        is_container = cls in self.signature.linked or any(type(each.samples[0]) is cls for each in self.containers)
        return value is None or cls in PYTHON_NUMBERS or cls is str or (is_container and not callable(value))

    def condition(self, path: Term) -> Term:
        tests = [test(path) for test in self._tests]
        if self._starts_family and self.family is not None and self.family.has_members:
            tests = [terms.AllOf((terms.OneOf(path, tuple(tests)), self.family.condition(path)))]
        return terms.OneOf(path, tuple(tests))

    def parts(self, path: Term) -> Iterator[Found]:
        if self._has_nodes:
            sites = frozenset(site for site in self.signature.heap.reachable([self.type]) if site.is_external)
            yield Found(terms.ListOf((path,)), self.samples[:1], sites, self.active, is_walked=True)
        elif sites := frozenset(site for site in self.type.sites if site.is_external and site.cls is not Variable):
            yield Found(path, self.samples[0], sites, self.active)
        for container in self.containers:
            yield from container.parts(path)


def _has_class_and_dtype(path: Term, like: Any) -> Term:
    has_class = terms.HasClass(path, Constant(type(like)))
    if not isinstance(like, np.ndarray):
        return has_class
    dtype = terms.Part(path, Constant(Field("dtype")), is_plain=True)
    return terms.AllOf((has_class, terms.equals(dtype, like.dtype)))


def _has_digits(text: str | bytes) -> bool:
    """Bytes may hold a number in any form."""
    return isinstance(text, bytes) or any(map(str.isdigit, text))


def _has_no_fields(path: Term) -> Term:
    return terms.is_same(terms.call(fields_of, path), None)


def _is_the_librarys(function: types.FunctionType) -> bool:
    """Closures that our own code makes hold the user's values, and so do those of code that is read."""
    module = function.__globals__.get("__name__")
    if is_readable(module) and "<locals>" in function.__code__.co_qualname:
        return getattr(sys.modules.get(function.__module__), function.__name__, None) is function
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


def _may_hold_floats(nest: Any) -> bool:
    """One that leads back to itself may, as may any that has too many paths to follow."""
    found = [nest]
    for value in found:
        if len(found) > _MOST_PATHS or is_inexact(anchor_of(value)) or callable(value):
            return True
        found += (parts_of(value) or {}).values()
    return False


def _are_records(samples: Sequence[Any]) -> bool:
    """Whether they are dicts with the same names or tuples of one length, and hold items of several classes."""
    first = samples[0]
    if not isinstance(first, (dict, tuple)) or len(set(map(type, items(first)))) < 2:
        return False
    if type(first) is dict:
        return set(map(type, first)) == {str} and len(set(map(tuple, samples))) == 1
    return type(first) is tuple and len(set(map(len, samples))) == 1


class ObservedContainer:
    """The containers or objects of one class in an `ObservedValue`. The heap asks it what they hold."""

    def __init__(self, observed: ObservedValue, samples: list[Any]) -> None:
        self.observed, self.samples, self.signature = observed, samples, observed.signature
        first = samples[0]
        cls = types.MethodType if type(first) is types.BuiltinMethodType else model_of(type(first)) or type(first)
        self.site = observed.new_site(cls, outside=self)
        most = _MOST_KEYS if isinstance(first, dict) else _MOST_ITEMS
        is_short = len(items(first)) <= most and not (self.signature.widened and isinstance(first, list))
        # The parts of a `Nest` are items under the keys of attributes.
        has_keys = is_short and not (isinstance(first, dict) and Field in map(type, first))
        self.keyed = has_keys and (observed.alone or (not observed.active and _are_records(samples)))
        """Whether each item has a type of its own."""
        self.parts_seen: dict[Hashable, ObservedValue] = {}
        self._summary: ObservedValue | None = None
        self._key_summary: ObservedValue | None = None
        self._tests: dict[str, Test] = {}
        self.is_own_namespace = isinstance(first, dict) and any(attributes_of(each) is each for each in samples)
        """Whether its attributes are its items, as after `self.__dict__ = self`."""
        if isinstance(first, dict) and attributes_of(first) is not None and not self.is_own_namespace:
            self._tests["namespace"] = lambda v: terms.Compare(terms.call(vars, v), "is not", v)

    def _look(self, samples: Sequence[Any], alone: bool, key: Hashable = None) -> ObservedValue:
        above, cls = self.observed, type(self.samples[0])
        is_followed = is_plain(cls) and cls not in HOLDERS
        lineage = (*above.lineage, *[cls] * (is_followed and not issubclass(cls, (*SEQUENCES, dict))))
        family = above.family if is_followed else None
        return ObservedValue(
            self.signature,
            samples,
            above.active,
            above.is_global,
            above.depth + 1,
            alone,
            lineage,
            family,
            above.owner,
            (above.place, key),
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
                self.parts_seen[key] = self._look(
                    [part(sample, key) for sample in self.samples], self.observed.alone, key
                )
                if self.observed.family is not None and type(key) is Field and self.parts_seen[key].type.may_be(OBJECT):
                    self.observed.family.links[key] = None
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
            self._tests["short"] = lambda v: terms.Compare(
                terms.call(len, terms.call(items, v)), "<=", Constant(_MOST_ITEMS)
            )
        return short

    def _identity(self, key: Any) -> Type:
        """The code that a function or method runs."""
        found = {id(value): value for value in (part(sample, key) for sample in self.samples)}
        if len(found) > 1:
            return self.signature.heap.unknown_type(active=False)
        (value,) = found.values()
        comparison = terms.equals if isinstance(value, str) else terms.is_same
        self._tests[str(key)] = lambda v: comparison(terms.Part(v, Constant(key)), value)
        return constant_type(value)

    def length(self) -> int | None:
        lengths = {len(sample) for sample in self.samples}
        if len(lengths) > 1 or (self.signature.widened and not isinstance(self.samples[0], tuple)):
            return None
        (length,) = lengths
        self._tests["length"] = lambda v: terms.equals(terms.call(len, v), length)
        return length

    def item_keys(self) -> Sequence[Hashable]:
        """The keys of a container that is `keyed`."""
        first = self.samples[0]
        if isinstance(first, dict):
            keys = tuple(first)
            self._require_keys("keys", keys, lambda v: v)
            return keys
        count, is_sized = len(items(first)), isinstance(first, SEQUENCES)
        self._tests["length"] = lambda v: terms.equals(terms.call(len, v), count) if is_sized else terms.AllOf(())
        return range(len(items(first)))

    def all_keys(self) -> Sequence[Hashable]:
        """The keys of the items and the attributes."""
        if type(self.samples[0]) in (list, tuple, dict):
            return self.item_keys()
        keys = tuple(parts_of(self.samples[0]) or ())
        self._require_keys("all", keys, lambda v: terms.call(parts_of, v))
        return keys

    def _require_keys(self, label: str, keys: tuple[Hashable, ...], table: Callable[[Term], Term]) -> None:
        """`1`, `1.0` and `True` are one key to a dict, and three values to a loop over it."""
        self._tests[label] = lambda v: terms.equals(terms.call(tuple, table(v)), keys)
        if keys and isinstance(self.samples[0], dict):
            classes = tuple(map(type, keys))
            self._tests[f"{label} classes"] = lambda v: terms.equals(
                terms.call(tuple, terms.call(map, Constant(type), table(v))), classes
            )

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
        return type(self.samples[0]) in self.signature.linked or (
            self._summary is not None and bool(self._summary.type.sites)
        )

    def parts(self, path: Term) -> Iterator[Found]:
        for key, observed in self.parts_seen.items():
            yield from observed.parts(terms.Part(path, Constant(key)))
        if self._summary is not None and self.is_summarised:
            held = self.signature.heap.reachable([self._summary.type])
            sites = frozenset(site for site in held if site.is_external)
            yield Found(terms.call(items, path), items(self.samples[0]), sites, self.observed.active, is_walked=True)

    def seen(self) -> list[Type]:
        return [observed.type for observed in (*self.parts_seen.values(), self._summary) if observed is not None]

    @functools.cached_property
    def hides_active(self) -> bool:
        """Whether it may hold a float of a source, read or not. To say no is to look at all of it."""
        if not self.observed.active:  # a variable that comes unforeseen is noticed when it is read
            return self.signature.taping and _holds_a_variable(self.samples)
        if not self.keyed or _may_hold_floats(self.samples[0]):
            return True
        if isinstance(self.samples[0], HOLDERS):
            return True
        for key in self.all_keys():
            self.load(key)
        return False

    def conditions(self, path: Term) -> Iterator[Term]:
        first = self.samples[0]
        yield from (test(path) for test in self._tests.values())
        for key, observed in self.parts_seen.items():
            is_plain_item = type(first) in (list, tuple) and "length" in self._tests and key in range(len(first))
            yield observed.condition(terms.Part(path, Constant(key), is_plain_item, is_in_dict(first, key)))
        for summary, iterable in ((self._summary, terms.call(items, path)), (self._key_summary, path)):
            if summary is not None:
                yield summary.condition_on_each(iterable)

    def condition_among(self, iterable: Term) -> Term:
        """`conditions`, for each item that has this class."""
        alike, item = terms.call(columns.of_class, iterable, Constant(type(self.samples[0]))), terms.Each()
        found: list[Term] = [terms.ForEach(alike, item, test(item)) for test in self._tests.values()]
        for key, observed in self.parts_seen.items():
            found.append(observed.condition_on_each(terms.call(columns.column, alike, Constant(key))))
        if self._summary is not None:
            found.append(self._summary.condition_on_each(terms.call(columns.all_items, alike)))
        if self._key_summary is not None:
            found.append(terms.ForEach(alike, item, self._key_summary.condition_on_each(item)))
        return terms.OneOf(alike, (terms.AllOf(tuple(found)),))


class Family:
    """The nodes that one value leads to, through items and attributes. Those of a `Linked` class share a container."""

    def __init__(self, start: ObservedValue) -> None:
        self._start = start
        self._members: dict[type, ObservedContainer] = {}
        self.links: dict[Field, None] = {}
        """The attributes that the function reads, and that may lead to nodes."""

    @property
    def has_members(self) -> bool:
        return bool(self._members)

    def member(self, cls: type) -> ObservedContainer:
        if cls not in self._members:
            start = self._start
            home = ObservedValue(start.signature, [], False, start.is_global, start.depth, alone=False, family=self)
            nodes = columns.of_class(columns.relatives(start.samples[0], None), cls)
            self._members[cls] = ObservedContainer(home, nodes)
        return self._members[cls]

    def condition(self, root: Term) -> Term:
        every = terms.call(columns.relatives, root, Constant(tuple(self.links)))
        return terms.OneOf(every, (terms.AllOf(tuple(each.condition_among(every) for each in self._members.values())),))


def current_value(variable: Scoped) -> Any:
    home, name = variable.home, variable.name
    if isinstance(home, dict):
        return home.get(name, ABSENT)
    return part(home, CONTENTS) if isinstance(home, CellType) else getattr(home, name, ABSENT)
