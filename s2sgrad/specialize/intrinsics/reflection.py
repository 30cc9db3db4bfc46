"""Classes, attributes and patterns."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import (
    BOOL,
    FOREIGN,
    INERT,
    Type,
)
from s2sgrad.rules import protocols
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.specialize import (
    calls,
    containers,
    cuts,
    numeric,
    objects,
    opaque,
)
from s2sgrad.specialize.intrinsics.table import handles
from s2sgrad.specialize.signature import ABSENT, class_attribute

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


def _class_test(s: Specializer, value: Value, test: Callable[[type], bool]) -> Value | None:
    classes = objects.classes_of(s, value.type)
    if value in s.virtuals:
        classes = {types.FunctionType if s.virtuals[value].callee else types.GeneratorType}
    answers = {test(cls) for cls in classes or ()}
    return Const(answers.pop()) if len(answers) == 1 else None


@handles(isinstance)
def _isinstance(s: Specializer, value: Value, classes: Value, /) -> Value:
    wanted = containers.describe(s, classes)
    with contextlib.suppress(TypeError):
        if (known := _class_test(s, value, lambda cls: issubclass(cls, wanted))) is not None:
            return known
    return s.emit(isinstance, [value, classes], BOOL)


@handles(type)
def _type(s: Specializer, value: Value, /) -> Value:
    classes = objects.classes_of(s, value.type)
    return Const(classes.pop()) if classes and len(classes) == 1 else s.emit(type, [value], Type(INERT))


@handles(callable)
def _callable(s: Specializer, value: Value, /) -> Value:
    known = _class_test(s, value, lambda cls: class_attribute(cls, "__call__") is not ABSENT)
    return known or s.emit(callable, [value], BOOL)


@handles(python.is_mapping)
def _is_mapping(s: Specializer, value: Value) -> Value:
    return _isinstance(s, value, Const(collections.abc.Mapping))


@handles(python.fits_sequence)
def _fits_sequence(s: Specializer, value: Value, count: Value, star: Value) -> Value:
    kind = _class_test(
        s, value, lambda cls: issubclass(cls, collections.abc.Sequence) and not issubclass(cls, (str, bytes))
    )
    if kind is None:
        return cuts.look(s, python.fits_sequence, calls.Arguments([value, count, star]), BOOL)
    if not kind.type.constant:
        return kind
    size = containers.length(s, value)
    return (
        s.call(operator.eq, size, count)
        if star.type.constant is None
        else s.call(operator.ge, size, Const(count.type.constant - 1))
    )


@handles(python.positional_part)
def _positional_part(s: Specializer, value: Value, cls: Value, position: Value) -> Value:
    names = getattr(cls.type.constant, "__match_args__", None)
    return value if names is None else objects.get_attribute(s, value, names[position.type.constant])


@handles(python.field_names)
def _field_names(s: Specializer, cls: Value) -> Value | None:
    known = dataclasses.is_dataclass(cls.type.constant)
    return s.constant(python.field_names(cls.type.constant)) if known else None


@handles(python.init_fields)
def _init_fields(s: Specializer, cls: Value) -> Value | None:
    return None if cls.type.known is None else s.constant(python.init_fields(cls.type.constant))


@handles(protocols.has_own_iterator)
def _has_own_iterator(s: Specializer, value: Value) -> Value:
    methods = [objects.special_method(s, value, name) for name in ("__iter__", "__getitem__")]
    return Const(any(isinstance(method, types.FunctionType) for method in methods))


@handles(protocols.implemented)
def _implemented(s: Specializer, value: Value) -> Value:
    return numeric.without(s, value, INERT)


@handles(protocols.once_typed)
def _once_typed(s: Specializer, function: Value, *args: Value) -> Value:
    return opaque.call_unseen(s, function, calls.Arguments(list(args)))


def _name(s: Specializer, name: Value) -> str | None:
    """The name of an attribute. A callee that is compiled at run time can be held to the one that it was given."""
    if name.type.known is None and name in s.samples and s.setting.nested:
        expression, text = s.samples[name]
        s.setting.signature.conditions[f"{expression} == {s.setting.signature.name(text)}"] = None
        return str(text)
    return None if name.type.known is None else str(name.type.constant)


@handles(getattr)
def _getattr(s: Specializer, value: Value, name: Value, default: Value | None = None, /) -> Value:
    if default is not None:
        return s.call(protocols.attribute_or, value, name, default)
    if (text := _name(s, name)) is not None:
        return objects.get_attribute(s, value, text)
    return opaque.call_unseen(s, Const(getattr), calls.Arguments([value, name]))


@handles(setattr)
def _setattr(s: Specializer, holder: Value, name: Value, value: Value, /) -> Value:
    if (text := _name(s, name)) is not None:
        return objects.set_attribute(s, holder, text, value)
    return opaque.call_unseen(s, Const(setattr), calls.Arguments([holder, name, value]))


@handles(hasattr)
def _hasattr(s: Specializer, value: Value, name: Value, /) -> Value:
    return objects.has_attribute(s, value, name)


@handles(delattr)
def _delattr(s: Specializer, value: Value, name: Value, /) -> Value:
    return containers.discard(s, value, delattr, [name])


@handles(super)
def _super(s: Specializer, cls: Value, instance: Value, /) -> Value:
    return s.emit(super, [cls, instance], Type(FOREIGN, cls=super, places=instance.type.places))


@handles(object.__new__)
def _new(s: Specializer, cls: Value, /) -> Value | None:
    return (
        objects.new_instance(s, object.__new__, cls.type.constant)
        if cls.type.known and is_plain(cls.type.constant)
        else None
    )


@handles(vars)
def _vars(s: Specializer, *value: Value) -> Value:
    return objects.get_attribute(s, value[0], "__dict__") if value else _reflect(s)


@handles(eval, exec, locals, globals)
def _reflect(s: Specializer, *args: Value, **named: Value) -> Value:
    return s.refuse("code or variables are looked up by name at run time", "Write the expression out, or use a dict.")
