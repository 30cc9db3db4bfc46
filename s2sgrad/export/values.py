"""Write objects as expressions of an export: by import where they have an address, and otherwise by value."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from s2sgrad.backends.python.expressions import literal
from s2sgrad.backends.python.names import is_name
from s2sgrad.export import addresses, support
from s2sgrad.export.addresses import module_of
from s2sgrad.export.helpers import Helpers
from s2sgrad.export.module import Module, Unexportable
from s2sgrad.runtime import variables
from s2sgrad.runtime.nests import parts_of
from s2sgrad.runtime.provenance import is_library, is_namedtuple, is_ours, is_plain, name_of
from s2sgrad.runtime.shadows import Field

MOST_ELEMENTS = 10_000
"""A larger array is not written into the text."""
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodDescriptorType, types.WrapperDescriptorType)
_MOVE_IT = "Pass it as an argument, or define it at the top level of a module that can be imported."


class Values:
    def __init__(self, module: Module, generated: Callable[[Any, str], str | None]) -> None:
        """`generated` writes the compiler's own products, and gives `None` for all else."""
        self.module, self._generated = module, generated
        self.helpers = Helpers(module, self.named)
        self.homes: dict[str, None] = {}
        """The user's modules, whose globals may be the objects that are asked for."""
        self.frozen: dict[str, None] = {}
        """The names of the user's variables whose values are written into the text."""
        self.are_written = False
        """The function writes to data that outlives the call, so even the export's own copies may change."""
        self._arrays: list[Any] = []
        self._unfinished: set[int] = set()
        self._alive: list[Any] = []

    def variable(self, home: Any, name: str, hidden: Iterable[str] = ()) -> str:
        """A global or a closure's cell. It is read on each call if its module can be imported."""
        if (module := module_of(home)) is not None:
            return f"{self.module.visible(self.spell(module), set(hidden))}.{name}"
        try:
            value = home[name] if isinstance(home, dict) else home.cell_contents
        except (KeyError, ValueError):
            raise Unexportable(f"`{name}` is not defined yet", "Define it before exporting.") from None
        self.frozen.update({name: None} if name else {})
        return self.module.visible(self.named(value, name, key=(id(home), id(value))), set(hidden))

    def named(self, value: Any, hint: str, key: Any = None) -> str:
        """Spell a value, and give it a name in the module if that takes more than a dotted name."""
        expression = self.spell(value, hint)
        if all(part.isidentifier() for part in expression.split(".")):
            return expression
        return self.module.assigned(key or id(value), hint, lambda: expression)

    def is_live(self, value: Any) -> bool:
        """Whether the export reaches this very object, and no copy of it."""
        holder = value.__self__ if isinstance(value, types.MethodType) else value
        return addresses.address_of(holder, self.homes) is not None

    def spell(self, value: Any, hint: str = "constant") -> str:
        self._alive.append(value)  # names are kept by id
        if id(value) in self._unfinished:
            raise Unexportable(f"`{hint}` holds itself, and cannot be written into an export", _MOVE_IT)
        expression = (
            self._number(value) or self._generated(value, hint) or self.helpers.find(value) or self._immutable(value)
        )
        if expression is None and (address := addresses.address_of(value, self.homes)) is not None:
            expression = self._at(address)
        return (
            expression or self._method(value) or self.module.assigned(id(value), hint, lambda: self._copy(value, hint))
        )

    def _at(self, address: addresses.Address) -> str:
        module, path = address
        if is_ours(module):
            raise Unexportable(f"the derivative needs `{module}` itself at run time", "Call the derivative instead.")
        if module == "builtins" and path:
            return ".".join(path)
        package, *inner = module.split(".")
        if package == "numpy" and len(inner) < 2:
            return ".".join([self.module.imported("", "numpy", "np"), *inner, *path])
        if not is_library(module):
            self.homes[module] = None
        source, _, last = module.rpartition(".")
        return ".".join([self.module.imported(source, last), *path])

    def _call(self, function: Any, *args: Any) -> str:
        return f"{self.spell(function)}({self._each(args)})"

    def _each(self, values: Iterable[Any]) -> str:
        return ", ".join(self.spell(value, getattr(value, "hint", type(value).__name__.lower())) for value in values)

    def _number(self, value: Any) -> str | None:
        cls = type(value)
        if value is None or cls in (bool, int, str, bytes) or (cls is float and math.isfinite(value)):
            return literal(value)
        if cls is float:
            return f"{'-' * (value < 0)}{self.spell(np)}.{abs(value)}"
        if cls is complex:
            return self._call(complex, value.real, value.imag)
        if isinstance(value, (np.number, np.bool_)):
            return self._call(cls, str(value) if isinstance(value.item(), np.generic) else value.item())
        return "..." if value is ... else None

    def _immutable(self, value: Any) -> str | None:
        cls = type(value)
        if cls is tuple:
            return f"({self._each(value)}{',' * (len(value) == 1)})"
        if cls is frozenset:
            return f"frozenset([{', '.join(sorted(map(self.spell, value)))}])"
        if cls in (slice, range):
            return self._call(cls, value.start, value.stop, value.step)
        if cls is Field:
            return self._call(Field, str(value))
        if isinstance(value, enum.Enum) and value.name in cls.__members__:
            return f"{self.spell(cls, cls.__name__)}[{literal(value.name)}]"
        if isinstance(value, np.dtype):
            return self._dtype(value)
        if cls is dict and (module := module_of(value)) is not None:
            return self._call(vars, module)
        if cls is types.CodeType and (owner := addresses.owner_of(value, self.homes)) is not None:
            function, position = self._at(owner[0]), owner[1]
            if position is None:
                return f"{function}.__code__"
            found = f"{self.helpers.support('inner_codes')}({function}, {literal(value.co_name)})[{position}]"
            return self.module.assigned(id(value), f"{value.co_name.strip('<>')}_code", lambda: found)
        return None

    def _dtype(self, dtype: Any) -> str:
        if dtype.names is None:
            return self._call(np.dtype, dtype.name if dtype.isbuiltin == 1 else dtype.str)
        formats, offsets = zip(*(dtype.fields[name][:2] for name in dtype.names), strict=True)
        parts = {"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
        return f"{self.spell(np.dtype)}({self._table(parts)}, align={dtype.isalignedstruct})"

    def _method(self, value: Any) -> str | None:
        if not isinstance(value, _METHODS):
            return None
        holder = value.__self__ if hasattr(value, "__self__") else value.__objclass__
        name, owner = getattr(value, "__name__", ""), self.named(holder, type(holder).__name__.lower())
        if isinstance(value, types.MethodType) and not (is_name(name) and getattr(holder, name, None) == value):
            return f"{self.spell(types.MethodType)}({self.spell(value.__func__)}, {owner})"
        return f"{owner}.{name}"

    def _table(self, entries: dict[Any, Any]) -> str:
        pairs = (f"{self.spell(key)}: {self.spell(item, str(key).strip('_'))}" for key, item in entries.items())
        return f"{{{', '.join(pairs)}}}"

    def _copy(self, value: Any, hint: str) -> str:
        """An expression that makes an equal object."""
        self._unfinished.add(id(value))
        cls = type(value)
        if cls is list:
            expression = f"[{self._each(value)}]"
        elif cls is dict and "__builtins__" not in value:
            expression = self._table(value)
        elif cls is set:
            expression = f"set({self.spell(frozenset(value))})"
        elif cls is np.ndarray and value.dtype.kind in "biufc":
            expression = self._array(value, hint)
        elif cls is functools.partial:
            is_lost = isinstance(value.func, types.FunctionType) and not self.is_live(value.func)
            function = support.built_in if is_lost else value.func
            expression = f"{self.spell(cls)}({self._each((function, *value.args))}, **{self._table(value.keywords)})"
        elif cls is types.SimpleNamespace:
            expression = f"{self.spell(cls)}(**{self._table(vars(value))})"
        elif is_namedtuple(cls):
            expression = self._call(cls, *value)
        else:
            expression = self._instance(value, hint)
        self._unfinished.remove(id(value))
        return expression

    def _array(self, array: Any, hint: str) -> str:
        if array.size > MOST_ELEMENTS:
            raise Unexportable(f"`{hint}` has {array.size} elements, too many to write into an export", _MOVE_IT)
        if self.are_written and any(np.shares_memory(array, other) for other in self._arrays):
            raise Unexportable(f"`{hint}` shares memory with another array, which copies would not", _MOVE_IT)
        self._arrays.append(array)

        def nested(items: Any) -> str:
            return f"[{', '.join(map(nested, items))}]" if type(items) is list else self.spell(items)

        if array.size == 0:
            return self._call(np.empty, array.shape, array.dtype.name)
        order = ', order="F"' * np.isfortran(array)
        return f"{self.spell(np.array)}({nested(array.tolist())}, {literal(array.dtype.name)}{order})"

    def _instance(self, value: Any, hint: str) -> str:
        cls = type(value)
        refuse_state(cls)
        if is_ours(cls.__module__) and "__reduce__" in vars(cls):
            maker, args = value.__reduce__()
            return self._call(maker, *args)
        if is_ours(cls.__module__):
            attributes = _attributes(value)
            if _is_made_of(cls, list(attributes)):
                keywords = (f"{name}={self.spell(item, name)}" for name, item in attributes.items())
                return f"{self.spell(cls)}({', '.join(keywords)})"
        elif is_plain(cls) and not isinstance(value, (list, tuple, dict, type)):
            attributes = {str(key): part for key, part in (parts_of(value) or {}).items()}
        else:
            raise Unexportable(f"an export cannot import {_described(value, hint)}", _MOVE_IT)
        return f"{self.helpers.support('restored')}({self.spell(cls, cls.__name__)}, {self._table(attributes)})"


def refuse_state(cls: Any) -> None:
    """An export's copy of such a class would not be the class of the user's objects."""
    if isinstance(cls, type) and issubclass(cls, (variables.Variable, variables.Module)):
        advice = "Export a function that takes its parameters as arrays."
        raise Unexportable(f"a `{cls.__name__}` needs s2sgrad, so this cannot be exported", advice)


def _is_made_of(cls: Any, attributes: list[str]) -> bool:
    """Whether its constructor does nothing but store these."""
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "__post_init__"):
        return False
    return attributes == [field.name for field in dataclasses.fields(cls) if field.init]


def _attributes(value: Any) -> dict[str, Any]:
    """The attributes of one of our objects, without what it has cached."""
    cls = type(value)
    names = [
        *getattr(value, "__dict__", ()),
        *(name for base in cls.__mro__ for name in vars(base).get("__slots__", ())),
    ]
    cached = [name for name in names if isinstance(getattr(cls, name, None), functools.cached_property)]
    return {name: getattr(value, name) for name in names if name not in cached}


def _described(value: Any, hint: str) -> str:
    if isinstance(value, types.CodeType):
        return f"the function `{value.co_qualname}`"
    if isinstance(value, (types.FunctionType, type)):
        return f"`{name_of(value)}`"
    return "the globals of a script" if type(value) is dict else f"`{hint}`, of type {type(value).__name__}"
