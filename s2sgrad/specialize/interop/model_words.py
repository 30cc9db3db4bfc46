"""The words of `rules.models`, for a library's objects."""

from __future__ import annotations

from dataclasses import replace

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, NONE, NUMBER, OBJECT, SCALAR, TAINTED, Size, Type
from s2sgrad.rules import models as words
from s2sgrad.rules.registry import Primitive
from s2sgrad.runtime import models as objects
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import containers, functions

_PINNED = Primitive(op=objects.pinned, rule=words.pinned_back, tangent=words.pinned_forward, total=True)
"""This entry is not in the registry, since differences cannot check it."""


@handles(objects.followed)
def _followed(s: Specializer, kind: Value, original: Value, /, **fields: Value) -> Value:
    model, keys = words.MODELS[kind.type.constant], tuple(map(Field, fields))
    site = s.heap.site(s.point((model.kind, keys)), model, made_with=keys)
    for key, field in zip(keys, fields.values(), strict=True):
        s.heap.initialise(site, key, field.type)
    arguments = Arguments([kind, original], fields)
    return s.emit(
        objects.followed,
        arguments.values,
        Type(OBJECT, sites=frozenset({site})),
        labels=arguments.labels,
        effects=Effects(allocates=site),
        rule=ContainerLiteral((None, None, *keys)),
    )


@handles(objects.plainly)
def _plainly(s: Specializer, /, *args: Value, **named: Value) -> Value:
    """Call a function for a result that has no site, and so stays a constant wherever it is kept."""
    arguments = Arguments(list(args), named)
    arguments = arguments.with_values([functions.as_of_now(s, each) for each in arguments.values])
    return opaque.look(s, objects.plainly, arguments, Type(FOREIGN), observable=not s.backward)


@handles(objects.again)
def _again(s: Specializer, /, *args: Value) -> Value:
    return opaque.look(s, objects.again, Arguments(list(args)), Type(FOREIGN))


@handles(objects.check_kind)
def _check_kind(s: Specializer, value: Value, kind: Value) -> Value:
    return opaque.look(s, objects.check_kind, Arguments([value, kind]), Type(NONE), observable=True)


@handles(objects.typed)
def _typed(s: Specializer, value: Value, dtype: Value, rank: Value) -> Value:
    shape = None if rank.type.known is None else (Size(),) * rank.type.constant  # as when it is called at run time
    type = Type(NUMBER if shape is None else ARRAY if shape else SCALAR, frozenset({dtype.type.constant}), shape)
    return numeric.emit(s, objects.typed, Arguments([value, dtype, rank]), [type])[0]


@handles(objects.pinned)
def _pinned(s: Specializer, carrier: Value, value: Value) -> Value:
    arguments = Arguments([carrier, value])
    if carrier.type.may_be(TAINTED):
        return protocol.call_library(s, objects.pinned, arguments)
    if not numeric.is_coercible(s, carrier):
        return opaque.call_unseen(s, Const(objects.pinned), arguments, numeric=True)
    carrier = numeric.as_number(s, carrier)
    active, like = s.is_active(carrier), replace(carrier.type, known=None)
    arguments = Arguments([carrier, value])
    return numeric.emit(s, objects.pinned, arguments, [like], active=active, rule=_PINNED if active else None)[0]


@handles(words.kind_of)
def _kind_of(s: Specializer, value: Value) -> Value:
    model = kinds.model_in(value.type)
    return Const(None if model is None else model.kind)


@handles(words.attribute)
def _attribute(s: Specializer, instance: Value, name: Value) -> Value:
    model, text = kinds.model_in(instance.type), name.type.constant
    assert model is not None
    if text in objects.FIELDS[model.kind]:
        return containers.load(s, instance, Const(Field(text)))
    if text in model.constants:
        return opaque.look(s, syntax.Attribute(text), Arguments([instance]))
    if text in model.mutators:
        advice = "Build a new one instead of changing it."
        return s.refuse(f"`{text}` changes a {model.kind} that may depend on a source", advice)
    return protocol.call_library(s, syntax.Attribute(text), Arguments([instance]))


@handles(words.settled)
def _settled(s: Specializer, function: Value, /, *args: Value) -> Value:
    if any(kinds.is_dynamic(s, arg.type) and not numeric.is_coercible(s, arg) for arg in args):
        return opaque.call_unseen(s, function, Arguments(list(args)))
    return protocol.call(s, function, Arguments(list(args)))
