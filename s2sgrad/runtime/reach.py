"""What some Python code could read or change if it ran: a walk over the objects that it holds and the names it uses."""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import io
import types
import weakref
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.provenance import in_library, is_installed, is_library, package_of

_REFLECTION = frozenset({"__dict__", "delattr", "eval", "exec", "getattr", "globals", "setattr", "vars"})
_STORING_METHODS = frozenset({"add", "append", "appendleft", "extend", "fill", "insert", "setdefault", "update"})
_LOADS = frozenset({"LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_NAME"})
_KINDS_OF_STORE = ("_ATTR", "_GLOBAL", "_DEREF")
_SEALED = frozenset({"datetime", "logging", "matplotlib", "numba", "s2sgrad", "_thread"})
_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), np.float64, types.CodeType})


class Mentions(NamedTuple):
    globals: frozenset[str]
    names: frozenset[str]
    """The names that the code uses, of globals and attributes alike."""
    assigned: frozenset[str]
    """The attributes that it assigns."""
    rebound: frozenset[str]
    """The globals that it assigns."""
    nonlocals: frozenset[str]
    """The closed-over variables that it assigns."""
    stored_into: frozenset[str]
    """The names in the targets of its stores, as `log` and `rows` are in `log.rows[0] = x` and `log.rows.append(x)`."""


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    """The names that this code uses, with those of the functions that it defines."""
    steps = list(dis.get_instructions(code))
    stores = [step for step in steps if step.opname.startswith(("STORE_", "DELETE_"))]
    loads = [step for step in steps if step.opname in _LOADS]
    targets = set(map(_start, [*stores, *(step for step in loads if step.argval in _STORING_METHODS)]))
    own = (
        frozenset(step.argval for step in loads if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(code.co_names),
        *(frozenset(step.argval for step in stores if step.opname.endswith(kind)) for kind in _KINDS_OF_STORE),
        frozenset(step.argval for step in loads if _start(step) in targets),
    )
    inner = [mentions(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return Mentions(*(frozenset().union(*names) for names in zip(own, *inner, strict=True)))


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def is_sealed(cls: type) -> bool:
    """Whether an instance keeps to its own state, as a file, a logger, a lock or a figure does."""
    return package_of(cls.__module__) in _SEALED or (in_library(cls) and issubclass(cls, io.IOBase))


class Reach:
    """All that can be got at from some functions, classes and objects, by the user's code that is found on the way.

    An attribute of the user's objects, classes and modules is followed only if some of that code names it. The globals
    of an installed package are followed only if it is among `packages`, since it cannot name anybody else's.
    """

    def __init__(
        self, roots: Iterable[Any], packages: Container[str], classes: Iterable[type], methods: Iterable[str]
    ) -> None:
        """Instances of the `classes` are handed over too, and the `methods` are called on them or on the roots."""
        self.held: dict[int, Any] = {}
        self.names = set(methods)
        self.assigned: set[str] = set()
        self.assigned_cells: set[int] = set()
        self._namespaces: dict[int, Mapping[str, Any]] = {}
        self._functions: dict[int, list[Mentions]] = {}
        """By the `id` of their namespace."""
        self._cells: list[Mapping[str, Any]] = []
        self._packages = packages
        self._scopes: dict[int, Mapping[str, Any]] = {}
        for cls in classes:
            self._open_class(cls)
        pending = [*roots, *self._named()]
        while pending:
            while pending:
                value = pending.pop()
                if type(value) not in _ATOMS and id(value) not in self.held:
                    self.held[id(value)] = value
                    pending += self._behind(value)
            pending = [value for value in self._named() if type(value) not in _ATOMS and id(value) not in self.held]

    @property
    def has_code(self) -> bool:
        return bool(self._functions)

    @property
    def is_installed(self) -> bool:
        """Whether all the code is that of packages, or of the standard library's named tuples."""
        spaces = self._namespaces.values()
        return all(is_installed(each) or str(each.get("__name__")).startswith("namedtuple_") for each in spaces)

    @property
    def is_reflective(self) -> bool:
        return not _REFLECTION.isdisjoint(self.names)

    @property
    def arrays(self) -> list[Any]:
        return [value for value in self.held.values() if issubclass(type(value), np.ndarray)]

    def targets(self) -> list[Any]:
        """What the code is seen to store into, under the names of variables and attributes."""
        names = {name for functions in self._functions.values() for used in functions for name in used.stored_into}
        tables = (*self._namespaces.values(), *self._cells, *self._scopes.values())
        return [table[name] for table in tables for name in names.intersection(table)]

    def may_read(self, names: Iterable[str]) -> bool:
        return any(name in self.names or self.is_reflective for name in names)

    def may_assign(self, names: Iterable[str]) -> bool:
        by_text = not self.names.isdisjoint(_REFLECTION - {"eval", "getattr"})
        return any(name in self.assigned or by_text for name in names)

    def may_use_variable(self, homes: Collection[int], name: str, *, to_assign: bool) -> bool:
        """`homes` are the ids of a namespace, or of a class and its bases.

        The code names a global or an attribute, or holds the namespace itself, as a dict.
        """
        if any(type(self.held.get(home)) is dict for home in homes):
            return True
        for used in (used for home in homes for used in self._functions.get(home, ())):
            if name in (used.rebound if to_assign else used.globals) or not used.globals.isdisjoint(
                {"exec", "globals"}
            ):
                return True
        uses = self.may_assign if to_assign else self.may_read
        return any(home in homes for home in self._scopes) and uses([name])

    def _named(self) -> Iterator[Any]:
        everything = self.is_reflective
        for scope in self._scopes.values():
            for name, value in scope.items():
                if everything or name in self.names or (callable(value) and _is_implicit(name)):
                    yield value

    def _behind(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if cls is types.FunctionType:
            return self._behind_function(value)
        if issubclass(cls, types.ModuleType):
            if self._is_followed(vars(value)):
                self._scopes[id(vars(value))] = {name: each for name, each in vars(value).items() if name[:2] != "__"}
            return ()
        if issubclass(cls, type):
            self._open_class(value)
            self.names.update(() if in_library(value) else ("__init__", "__new__", "__post_init__"))
            return ()
        if is_sealed(cls):
            return [getattr(value, "__wrapped__", None)]
        if cls in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                return [value.__repr__.__self__]
        if issubclass(cls, weakref.ref):
            return [value()]
        referents = gc.get_referents(value)
        if issubclass(cls, np.ndarray) and value.dtype == object:
            referents += value.flat
        if in_library(cls) and cls is not types.SimpleNamespace:
            return () if _ATOMS.issuperset(map(type, referents)) else referents
        self._open_class(cls)
        if any(in_library(base) for base in cls.__mro__[1:-1]) or not cls.__dictoffset__:
            return [each for each in referents if each is not cls]  # the library's methods may use any of it
        self._scopes[id(value)] = vars(value)
        return ()

    def _behind_function(self, function: types.FunctionType) -> Iterator[Any]:
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__)
        namespace = function.__globals__
        if is_library(namespace.get("__name__")):
            return
        used = mentions(function.__code__)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self._cells.append(cells)
        self._namespaces[id(namespace)] = namespace
        self._functions.setdefault(id(namespace), []).append(used)
        self.assigned_cells.update(id(cell) for name, cell in cells.items() if name in used.nonlocals)
        self.names |= used.names
        self.assigned |= used.assigned
        self._scopes[id(function)] = vars(function)
        if self._is_followed(namespace):
            yield from map(namespace.get, list(namespace) if "globals" in used.globals else used.globals)

    def _open_class(self, cls: type) -> None:
        self._scopes.update({id(base): vars(base) for base in cls.__mro__ if not in_library(base)})

    def _is_followed(self, namespace: Mapping[str, Any]) -> bool:
        module = namespace.get("__name__")
        return not is_library(module) and (not is_installed(namespace) or package_of(module) in self._packages)


def _is_implicit(name: Any) -> bool:
    """Whether Python calls a method of this name for some piece of syntax, once the instance exists."""
    return str(name).startswith("__") and name not in ("__init__", "__new__", "__post_init__", "__wrapped__")
