"""Where another process can import an object from."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from s2sgrad.backends.python.names import is_name
from s2sgrad.export.support import inner_codes
from s2sgrad.runtime.provenance import is_library

_USUAL_HOMES = ("builtins", "numpy", "math", "cmath", "operator", "types", "scipy.special")
"""The modules to search for objects, such as ufuncs, that do not say where they are from."""


class Address(NamedTuple):
    module: str
    path: tuple[str, ...] = ()


def importable(module: Any) -> bool:
    """A script or a notebook is not: importing it would run it again, if it has a file at all."""
    name = getattr(module, "__name__", "")
    named = sys.modules.get(name) is module and all(map(is_name, name.split(".")))
    return named and name not in ("__main__", "__mp_main__") and (is_library(name) or module.__spec__ is not None)


def module_of(namespace: Any) -> types.ModuleType | None:
    """The module whose globals these are, if it can be imported."""
    name = namespace.get("__name__") if type(namespace) is dict else None
    module = sys.modules.get(name) if isinstance(name, str) else None
    return module if module is not None and vars(module) is namespace and importable(module) else None


def address_of(value: Any, homes: Iterable[str] = ()) -> Address | None:
    """Where to import a value from: under its own name if it has one, or else as a global of its library or of
    `homes`.
    """
    if isinstance(value, types.ModuleType):
        return Address(value.__name__) if importable(value) else None
    modules = [sys.modules[name] for name in _candidates(value, homes) if importable(sys.modules.get(name))]
    for name in [getattr(value, attribute, None) for attribute in ("__qualname__", "__name__") if callable(value)]:
        for module in modules if isinstance(name, str) else ():
            path = tuple(str(name).split("."))
            found = _follow(module, path)
            if found is value or getattr(found, "__wrapped__", None) is value:
                return Address(module.__name__, path if found is value else (*path, "__wrapped__"))
    for module in modules:
        for name in [name for name, each in vars(module).items() if each is value and is_name(name)]:
            return Address(module.__name__, (name,))
    return None


def _candidates(value: Any, homes: Iterable[str]) -> Iterator[str]:
    """A library's shortest name comes first, since its inner modules move between releases."""
    stated = getattr(value, "__module__", None) or type(value).__module__
    parts = stated.removeprefix("_").split(".") if is_library(stated) else []
    yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    if callable(value):
        yield from _USUAL_HOMES if parts else ()
    yield stated
    yield from homes


def _follow(holder: Any, path: Iterable[str]) -> Any:
    for name in path:
        holder = getattr(holder, name, None)
    return holder


def owner_of(code: types.CodeType, homes: Iterable[str]) -> tuple[Address, int | None] | None:
    """The importable function that has this code, or that defines it, with its position in `inner_codes`."""
    path = tuple(code.co_qualname.partition(".<locals>")[0].split("."))
    for home in homes:
        owner = _follow(sys.modules[home], path)
        if getattr(owner, "__code__", None) is code:
            return Address(home, path), None
        if callable(owner) and hasattr(inspect.unwrap(owner), "__code__"):
            for position, each in enumerate(inner_codes(owner, code.co_name)):
                if each is code:
                    return Address(home, path), position
    return None
