"""Subclasses of list, tuple, dict and deque.

Syntax and built-in functions ask the methods that a subclass overrides. The methods that it inherits mostly do not:
`dict.get` never calls `__getitem__`. So the definition of an inherited method is given the container `as_built_in`.
"""

from __future__ import annotations

import operator
import types
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Role, Value
from s2sgrad.ir.types import OBJECT, Type
from s2sgrad.rules.python import containers as definitions
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_library
from s2sgrad.specialize import containers, objects
from s2sgrad.specialize.signature import ABSENT, class_attribute

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


def own_method(s: Specializer, value: Value, name: str) -> types.FunctionType | None:
    """The special method, if the user wrote it. Those that `dataclass` writes have no source."""
    method = objects.special_method(s, value, name)
    is_written = isinstance(method, types.FunctionType) and "__create_fn__" not in method.__code__.co_qualname
    return method if is_written and not is_library(method.__globals__.get("__name__")) else None


def overrides(type: Type, *names: str) -> bool:
    """Whether it may be a container whose class has one of these in place of the built-in's."""
    return type.may_be(OBJECT) and any(
        class_attribute(site.cls, name) is not class_attribute(base, name)
        for site in type.sites
        if site.cls is not None and (base := python.base_of(site.cls)) not in (None, site.cls)
        for name in names
    )


@lru_cache
def _methods_of(base: type) -> frozenset[str]:
    return frozenset(
        {*dir(base), "__bool__", "__missing__"} - {*dir(object), "__getnewargs__", "__dict__", "__module__"}
    )


def as_built_in(s: Specializer, value: Value) -> Value:
    """The same container, on which syntax ignores what its class overrides, and a missing key is an error."""
    cls = value.type.object_class
    base = None if cls is None or value.type.base else python.base_of(cls)
    if base is None or not (hasattr(cls, "__missing__") or overrides(value.type, *_methods_of(base))):
        return value
    return s.emit(syntax.same, [value], replace(value.type, base=base), rule=Role.SAME)


def as_itself(value: Value) -> Value:
    return value.op.args[0] if value.type.base and value.op is not None and value.op.function is syntax.same else value


def reader(holder: Type) -> Any:
    """The function that gives what is stored under a key."""
    return python.load if overrides(holder, "__getitem__") else operator.getitem


def writer(holder: Type) -> Any:
    return python.store if overrides(holder, "__setitem__") else operator.setitem


def base_call(value: Value, name: str, usual: Any) -> tuple[Any, list[Value]]:
    """The function and the first arguments with which to call a special method of the built-in class."""
    return (python.call_base, [value, Const(name)]) if overrides(value.type, name) else (usual, [value])


def inherited_item(s: Specializer, holder: Value, key: Value) -> Value:
    """`holder[key]` as the built-in class has it. That of a dict does ask for `__missing__`."""
    cls, plain = holder.type.object_class, as_built_in(s, holder)
    missing = class_attribute(cls, "__missing__") if cls is not None and issubclass(cls, dict) else ABSENT
    if missing is ABSENT:
        return containers.get_item(s, plain, key)
    make = objects.special_method(s, holder, "__missing__") or definitions.make_default
    return s.call(definitions.get_or_make, plain, key, Const(make), holder)
