"""Subclasses of list, tuple, dict and deque.

Syntax and built-in functions ask the methods that a subclass overrides. The methods that it inherits mostly do not:
`dict.get` never calls `__getitem__`. So the definition of an inherited method is given the container `as_built_in`.
"""

from __future__ import annotations

import operator
import types
from dataclasses import replace
from functools import lru_cache
from typing import Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Role, Value
from s2sgrad.ir.types import Type
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_library, is_plain, is_readable
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds
from s2sgrad.specialize.python import classes


def own_method(s: Specializer, value: Value, name: str) -> types.FunctionType | None:
    """The special method, if the user wrote it. Those that `dataclass` writes have no source."""
    cls = value.type.object_class or object
    method = classes.special_method(s, value, name)
    is_written = isinstance(method, types.FunctionType) and "__create_fn__" not in method.__code__.co_qualname
    module = method.__globals__.get("__name__") if is_written else None
    return method if is_written and (not is_library(module) or (is_readable(module) and is_plain(cls))) else None


@lru_cache
def _methods_of(base: type) -> frozenset[str]:
    return frozenset(
        {*dir(base), "__bool__", "__missing__"} - {*dir(object), "__getnewargs__", "__dict__", "__module__"}
    )


def as_built_in(s: Specializer, value: Value) -> Value:
    """The same container, on which syntax ignores what its class overrides, and a missing key is an error."""
    cls = value.type.object_class
    base = None if cls is None or value.type.base else python.base_of(cls)
    if base is None or not (hasattr(cls, "__missing__") or kinds.overrides(value.type, *_methods_of(base))):
        return value
    return s.emit(syntax.same, [value], replace(value.type, base=base), rule=Role.SAME)


def as_itself(value: Value) -> Value:
    return value.op.args[0] if value.type.base and value.op is not None and value.op.function is syntax.same else value


def reader(holder: Type) -> Any:
    """The function that gives what is stored under a key."""
    return python.load if kinds.overrides(holder, "__getitem__") else operator.getitem


def field_reader(holder: Type) -> Any:
    has_hook = any(isinstance(getattr(site.cls, "__getattribute__", None), types.FunctionType) for site in holder.sites)
    return object.__getattribute__ if has_hook else getattr


def writer(holder: Type) -> Any:
    return python.store if kinds.overrides(holder, "__setitem__") else operator.setitem


def base_call(value: Value, name: str, usual: Any) -> tuple[Any, list[Value]]:
    """The function and the first arguments with which to call a special method of the built-in class."""
    return (python.call_base, [value, Const(name)]) if kinds.overrides(value.type, name) else (usual, [value])
