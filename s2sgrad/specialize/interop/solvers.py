"""The words of `rules.models` and `rules.scipy.callbacks`, for a library's objects and for solvers."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Loop, Op, Region, Value, merges
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NONE, NUMBER, OBJECT, SCALAR, TAINTED, AllocationSite, Size, Type
from s2sgrad.rules import models as words
from s2sgrad.rules.registry import Primitive
from s2sgrad.rules.scipy import callbacks
from s2sgrad.runtime import models as objects
from s2sgrad.runtime.provenance import name_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.request import CallSite
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, library_facts, numeric, opaque
from s2sgrad.specialize.python import containers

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
    return opaque.look(s, objects.plainly, Arguments(list(args), named), Type(FOREIGN), observable=not s.backward)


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


# Callbacks


@handles(callbacks.resolver_for)
def _resolver_for(s: Specializer, function: Value, *activity: Value) -> Value:
    assert s.origin is not None
    flags = (False, *(bool(each.type.constant) for each in activity))
    nothing = (None,) * len(flags)
    named = [s.heap.scoped[site] for site in s.heap.watched_slots & s.heap.scoped.keys()]
    sources = s.request.outer_sources | {(id(variable.home), variable.name) for variable in named}
    constants = (function.type.known, *nothing[1:])
    assert s.origin is not None
    return Const(s.request.unit.runtime_call(CallSite(s.origin, nothing, flags, constants, outer_sources=sources)))


@handles(callbacks.survey)
def _survey(s: Specializer, function: Value, /, *args: Value, state: Value | None = None) -> Value:
    """Inline the call, look at what it would do, and throw it away."""

    def call() -> None:
        moving = () if state is None else numeric.emit(s, np.copy, Arguments([state]), [state.type], active=True)
        protocol.call(s, function, Arguments([*args, *moving]))

    trial = s.capture(call)
    region = Region(tuple(trial.nodes))
    ops = list(region.ops())
    for op in filter(_is_heard_outside, ops):
        outer, s.origin = s.origin, op.origin
        advice = "Its derivative takes further calls of the callback, which would repeat this. Move it out."
        s.refuse(f"the callback of a solver calls `{_name(op.function)}`", advice)
        s.origin = outer
    own = {op.effects.allocates for op in ops}
    writes = any(not op.effects.writes <= own for op in ops)
    switches, moved = [op for op in ops if _may_switch(s, op)], _moved_by(args[-1], region)
    along = any(op.function is operator.call or _reads_any(op, moved) for op in switches)
    return s.constant((writes, bool(switches), along))


def _moved_by(variable: Value, region: Region) -> set[Value | AllocationSite]:
    """The values and the memory that may change continuously with the variable."""
    moved: set[Value | AllocationSite] = {variable}
    count = 0
    while count < len(moved):
        count = len(moved)
        for node in region.walk():
            moved.update(target for target, source in merges(node) if source in moved)
            if isinstance(node, Loop) and node.sequence in moved:
                moved.add(node.item)
            if isinstance(node, Op) and _reads_any(node, moved):
                moved.update(node.effects.writes)
                moved.update(each for each in node.results if each.type.may_be_inexact or not each.type.only(NUMBER))
    return moved


def _reads_any(op: Op, moved: set[Value | AllocationSite]) -> bool:
    return not moved.isdisjoint((*op.args, *op.effects.reads))


@handles(callbacks.constants_in)
def _constants_in(s: Specializer, *holders: Value) -> Value:
    """What is constant for this derivative may move with the next, so none is named inside a higher one.

    Nor is any where a global is a source, since every function may read it.
    """

    def paths(type: Type, path: str, within: frozenset[AllocationSite]) -> Iterator[str]:
        if not s.heap.is_active(type):
            yield path
        elif type.only(OBJECT) and within.isdisjoint(type.sites):
            for key in {key for site in type.sites for key in site.fields if isinstance(key, (int, str))}:
                yield from paths(s.heap.load(type, key), f"{path}/{key}", within | type.sites)

    found = [path for n, holder in enumerate(holders) for path in paths(holder.type, str(n), frozenset())]
    is_known = s.request.order == 1 and not s.is_taping and not s.globals_active
    return s.constant(tuple(sorted(found)) if is_known else ())


def _is_heard_outside(op: Op) -> bool:
    """Whether it prints, logs, plots or draws a random number."""
    receiver = op.args[0].type if op.args else Type(INERT)
    draws = library_facts.scratch_draw(op.function, Arguments(list(op.args))) is not None
    draws |= op.function == syntax.Method("rvs") or getattr(op.function, "__name__", None) == "rvs"
    return op.function is print or draws or library_facts.is_sink(op.function, receiver)


def _may_switch(s: Specializer, op: Op) -> bool:
    """Whether it may make a step of something that depends on a source. For a second derivative, a kink is one too."""
    cuts_a_path = op.rule is None and bool(op.results) and op.function not in callbacks.MEASURES
    has_kink = s.request.order > 1 and (op.function in callbacks.KINKS or getattr(op.rule, "selects", False))
    return op.function is operator.call or ((cuts_a_path or has_kink) and s.is_active(*op.args))


def _name(function: Any) -> str:
    return function.name if isinstance(function, syntax.Method) else name_of(function)
