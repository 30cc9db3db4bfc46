"""The words of `rules.define`."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, NUMBER, OBJECT, Type
from s2sgrad.rules import define, shapes
from s2sgrad.runtime import numbers, python
from s2sgrad.runtime.numpy import axes, elementwise, products
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.frames import InlinedRule
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.differentiation import stop_gradient
from s2sgrad.specialize.ops import numeric, opaque
from s2sgrad.specialize.python import containers


@handles(define.peek)
def _peek(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    """The result is constant for the next derivative too. Cutting an argument spares that one a look into the call."""
    arguments = Arguments([*([] if function.type.constant else [function]), *args], named)
    given = [
        stop_gradient.at_every_order(s, arg) if arg.type.only(NUMBER) and arg.type.may_be_inexact else arg
        for arg in arguments.values
    ]
    result = opaque.look(s, function.type.constant or operator.call, arguments.with_values(given))
    return (
        stop_gradient.at_every_order(s, result)
        if any(arg.type.may_be(OBJECT | FOREIGN | ANY) for arg in given)
        else result
    )


@handles(define.discard)
def _discard(s: Specializer, container: Value, method: Value, *args: Value) -> Value:
    return containers.discard(s, container, syntax.Method(method.type.constant), args)


@handles(define.is_literal)
def _is_literal(s: Specializer, value: Value) -> Value:
    return Const(value.type.known is not None)


@handles(define.is_active)
def _is_active(s: Specializer, value: Value) -> Value:
    return Const(s.is_active(value))


@handles(define.is_reached)
def _is_reached(s: Specializer, d: Value) -> Value:
    """A result that nothing reached is given a constant zero, spread to its shape."""
    while d.op is not None and d.op.function in (syntax.same, numbers.spread, np.float32):
        d = d.op.args[0]
    return Const(d.type.constant != 0)


@handles(define.is_selected)
def _is_selected(s: Specializer) -> Value:
    return Const(s.notes.of(InlinedRule).selected)


@handles(define.order)
def _order(s: Specializer) -> Value:
    return Const(s.request.order)


@handles(define.unsupported)
def _unsupported(s: Specializer, form: Value) -> Value | None:
    problem, advice = (
        f"this call has no gradient {form.type.constant}",
        "Use another form, or wrap it in stop_gradient(...).",
    )
    if s.notes.of(InlinedRule).depth == s.branch_depth:
        s.refuse(problem, advice)
    s.emit_many(python.refuse, [Const(problem), Const(advice)], [], effects=Effects(observable=True))
    return Const(None)


@handles(define.chain)
def _chain(s: Specializer, d: Value, slope: Value) -> Value:
    product = s.call(operator.mul, d, slope)
    if not s.backward:
        return s.call(numbers.repair, product, d)
    return numeric.repaired(s, product, d) if s.notes.of(InlinedRule).selected else product


@handles(numbers.repair)
def _repair(s: Specializer, product: Value, d: Value) -> Value | None:
    return numeric.repaired(s, product, d) if s.backward else None


@handles(elementwise.finite_or_zero)
def _finite_or_zero(s: Specializer, x: Value) -> Value | None:
    if not s.backward:
        return None
    like = replace(x.type, sites=frozenset(), known=None)
    return numeric.emit(s, elementwise.finite_or_zero, Arguments([x]), [like], view_of=x.type.sites)[0]


@handles(numbers.mend)
def _mend(s: Specializer, d: Value, product: Value, gate: Value) -> Value | None:
    if not s.backward:
        return None
    like = replace(d.type, sites=frozenset(), known=None)
    return numeric.emit(s, numbers.mend, Arguments([d, product, gate]), [like], view_of=d.type.sites)[0]


def _gives_adjoint_in_shape(function: Any) -> None:
    """The type of its result is stated, since stand-ins for its arguments would seldom fit each other."""

    @handles(function)
    def in_shape(s: Specializer, d: Value, shape: Value, *options: Value) -> Value | None:
        lengths = result_types.describe(s.heap, shape.type)
        if not (s.backward and d.type.only(ARRAY) and isinstance(lengths, tuple) and lengths):
            return None
        like = Type(ARRAY, d.type.dtypes, shapes.given(lengths))
        return numeric.emit(s, function, Arguments([d, shape, *options]), [like], view_of=d.type.sites)[0]


for _function in (axes.untiled, axes.unrepeated, axes.folded_padding):
    _gives_adjoint_in_shape(_function)


@handles(products.are_plain)
def _are_plain(s: Specializer, a: Value, b: Value) -> Value:
    return Const({a.type.rank, b.type.rank} <= {1, 2})
