"""Numbers of a subclass of `float` that depend on a source, such as a package's angles and lengths.

The subclass must leave arithmetic as it is. Its other methods are read, and its attributes hold only labels.
"""

from __future__ import annotations

import types
from typing import Any

from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import FOREIGN, NONE, SCALAR, Type
from s2sgrad.runtime import numbers
from s2sgrad.runtime.provenance import in_library
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import classes, objects


def _is_followed(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, float) and not in_library(cls) and type(cls) is type


def _subclass_of(s: Specializer, value: Value) -> type | None:
    is_one = value.type.kinds == SCALAR | FOREIGN and _is_followed(value.type.cls)
    return value.type.cls if is_one and s.is_active(value) else None


@handles(AnyOf(type), first=True)
def _construct(s: Specializer, cls: type, arguments: Arguments) -> Value | None:
    if not _is_followed(cls) or not s.is_active(*arguments.values):
        return None
    return objects.construct_in_turn(s, cls, arguments)


@handles(float.__new__)
def _new(s: Specializer, cls: Value, value: Value, /) -> Value | None:
    if not _is_followed(cls.type.constant) or not s.is_active(value):
        return None
    return _as_instance(s, s.call(float, value), cls)


@handles(numbers.as_instance)
def _as_instance(s: Specializer, number: Value, cls: Value) -> Value:
    if not number.type.only(SCALAR):
        return opaque.call_unseen(s, Const(numbers.as_instance), Arguments([number, cls]), is_syntax=True)
    made = Type(SCALAR | FOREIGN, None, cls=cls.type.constant, active=number.type.active)
    return s.emit(numbers.as_instance, [number, cls], made, effects=Effects(observable=True), rule=Role.SAME)


@handles(protocol.call_member)
def _call_member(s: Specializer, receiver: Value, name: str, arguments: Arguments) -> Value | None:
    found = classes.in_class(s, cls, name) if (cls := _subclass_of(s, receiver)) else None
    return calls.call_known(s, found, arguments.after(receiver)) if isinstance(found, types.FunctionType) else None


@handles(protocol.get_member)
def _get_member(s: Specializer, receiver: Value, name: str) -> Value | None:
    if (cls := _subclass_of(s, receiver)) is None or hasattr(float, name):
        return None
    found = classes.in_class(s, cls, name)
    if isinstance(found, property):
        return s.call(found.fget, receiver)
    if hasattr(found, "__get__") or hasattr(cls, "__getattr__"):
        return None
    return _stored(s, receiver, Const(name))


@handles(numbers.stored_attribute)
def _stored(s: Specializer, number: Value, name: Value) -> Value:
    return opaque.look(s, numbers.stored_attribute, Arguments([number, name]), observable=True)


@handles(protocol.set_member)
def _set_member(s: Specializer, receiver: Value, name: str, value: Value) -> Value | None:
    if (cls := _subclass_of(s, receiver)) is None or hasattr(cls.__setattr__, "__code__"):
        return None
    found = classes.in_class(s, cls, name)
    if isinstance(found, property) and found.fset is not None:
        return s.call(found.fset, receiver, value)
    return None if hasattr(found, "__set__") else _label(s, receiver, Const(name), value)


@handles(numbers.label)
def _label(s: Specializer, number: Value, name: Value, value: Value) -> Value:
    return opaque.look(s, numbers.label, Arguments([number, name, value]), Type(NONE), observable=True)
