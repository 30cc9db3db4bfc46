"""Whose code something is. Libraries are reached through the registry first; all other Python is read as source."""

from __future__ import annotations

import abc
import builtins
import collections
import dataclasses
import functools
import inspect
import os
import sys
import threading
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from s2sgrad.errors import is_installed_file
from s2sgrad.runtime.models import kind_of

_LIBRARIES = frozenset(
    {"s2sgrad", "numpy", "scipy", "pandas", "matplotlib", "numba", "jax", "jaxlib", "torch", "tensorflow"}
)
_READABLE = frozenset({"numpy", "scipy", "collections", "_collections_abc", "statistics", "inspect"})
"""The libraries whose own Python is read where it has no rule."""
_WITH_RULES = ("scipy.sparse", "scipy.stats._distn_infrastructure", "scipy.stats._multivariate")
HOLDERS = ("scipy.sparse.linalg._interface", "scipy.optimize._constraints")
"""The classes of these modules only hold the user's functions and numbers, so they are read like the user's own."""
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_PLAIN_BASES = (
    *(object, list, tuple, dict, collections.OrderedDict, collections.defaultdict, collections.deque),
    *(types.SimpleNamespace, abc.ABC, typing.Generic, typing.Protocol),
    *(collections.UserDict, collections.UserList, collections.ChainMap, inspect.BoundArguments, threading.local),
)


_OUR_PLAIN_CLASSES: set[type] = set()
C = typing.TypeVar("C", bound=type)


def plain(cls: C) -> C:
    """Mark a class of our own that holds the user's values, so that a derivative of generated code follows them."""
    _OUR_PLAIN_CLASSES.add(cls)
    return cls


class Resolver:
    """A callable of our own that compiles what it needs when it is called. To the compiler, each is a constant."""

    def _as_written(self) -> Any:
        """The user's function, if this only compiles the tapes in it."""
        return None


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def is_ours(module: object, part: str = "") -> bool:
    """Whether this names a module of s2sgrad, or of one `part` of it, such as "runtime"."""
    return isinstance(module, str) and f"{module}.".startswith(f"s2sgrad.{part}".rstrip(".") + ".")


@functools.cache
def is_library(module: str | None) -> bool:
    package = package_of(module)
    if package in sys.stdlib_module_names and package != "__main__":
        file = getattr(sys.modules.get(package), "__file__", None)  # a user's `wave.py` is not the standard one
        return file is None or file.startswith(_STANDARD_FOLDER)
    return package in _LIBRARIES


def in_library(definition: Any) -> bool:
    """Whether a library defines this class or function. A class from a bare `exec` only claims to be built in."""
    module = definition.__module__
    if module != "builtins":
        return is_library(module)
    is_class = isinstance(definition, type) and definition.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return not (is_class and getattr(builtins, definition.__name__, None) is not definition)


def is_readable(module: str | None) -> bool:
    return package_of(module) in _READABLE and is_library(module)


def is_installed(namespace: Mapping[str, Any]) -> bool:
    """Whether it is that of a published package, which its users cannot edit."""
    module, file = namespace.get("__name__"), namespace.get("__file__") or ""
    return not is_ours(module) and (is_library(module) or is_installed_file(file))


def is_from_a_package(definition: Any) -> bool:
    """Whether this function or class is installed. A package's wrapper of the user's function is not."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "builtins")
    is_made_to_order = getattr(definition, "__closure__", None) and "<locals>" in definition.__qualname__
    return module is not None and is_installed(vars(module)) and not is_made_to_order


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


@functools.lru_cache(maxsize=4096)
def _is_plain(cls: type) -> bool:
    """Whether all the state of an instance is in its items and attributes, where the compiler can follow it."""
    return cls is not object and all(
        base in _PLAIN_BASES
        or base in _OUR_PLAIN_CLASSES
        or is_namedtuple(base)
        or dataclasses.is_dataclass(base)
        or base.__module__ == "collections.abc"
        or (_is_open(base) and not base.__flags__ & _IMMUTABLE_TYPE and base.__flags__ & _HEAP_TYPE)
        for base in cls.__mro__
    )


def _is_open(cls: type) -> bool:
    """SciPy's classes are like anyone's, unless rules stand for their methods."""
    if package_of(cls.__module__) != "scipy":
        return not in_library(cls)
    has_rules = cls.__module__.startswith(_WITH_RULES) and cls.__module__ not in HOLDERS
    return kind_of(cls) is None and not has_rules


is_plain: Callable[[type], bool] = _is_plain
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # classes written in Python are mutable, and on the heap


def attributes_of(value: Any) -> dict[str, Any] | None:
    """The `__dict__` of an instance, if it has one. No `__getattr__` of the user's runs."""
    if issubclass(type(value), threading.local):  # which has one for each thread
        return threading.local.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None


def is_module_level(function: Any) -> bool:
    """Whether it is a built-in function, and not a bound method."""
    return type(function) is types.BuiltinFunctionType and isinstance(function.__self__, (types.ModuleType, type(None)))


def is_numba_ufunc(function: Any) -> bool:
    """Whether `numba.vectorize` made it, and has kept the Python function."""
    return type(function).__name__ == "DUFunc" and package_of(type(function).__module__) == "numba"


def name_of(function: Any) -> str:
    """The name that users know a callable by, such as `scipy.special.struve`."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    owner = None if isinstance(function, type) else getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return f"{name_of(owner)}.{function.__name__}"
    if not isinstance(name, str):
        return name_of(type(function))
    module = getattr(function, "__module__", None)
    public = [".".join(module.split(".")[:n]) for n in (1, 2, 3)] if isinstance(module, str) else []
    for candidate in [*public, "numpy", "scipy.special"]:
        candidate = candidate.removeprefix("_")
        if getattr(sys.modules.get(candidate), "__dict__", {}).get(name) is function:
            return name if candidate == "builtins" or not is_library(candidate) else f"{candidate}.{name}"
    return f"{module}.{name}" if is_library(module) else name.replace("<locals>.", "")
