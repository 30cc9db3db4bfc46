"""The scalar code of the helpers in `runtime.slopes` that guard against infinities and against a length of zero."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.native import machine
from s2sgrad.native.builder import Builder
from s2sgrad.native.forms import Number
from s2sgrad.native.held import Held
from s2sgrad.runtime import slopes


def _finite_or_zero(b: Builder, op: Op, operands: Sequence[Held], form: Number) -> Value:
    x, zero = b.stored(operands[0], form.storage), b.cast(Const(0), form.storage)
    return b.call(form.storage, machine.select, b.call(np.bool_, np.isinf, x), zero, x)


def _over(b: Builder, cls: type, x: Value, size: Value) -> Value:
    zero = b.cast(Const(0), cls)
    return b.call(cls, machine.select, b.compare(operator.eq, size, zero), zero, b.call(cls, operator.truediv, x, size))


def _radial(b: Builder, op: Op, operands: Sequence[Held], form: Number) -> Value:
    d, x, size = (b.stored(each, form.storage) for each in operands)
    return b.call(form.storage, operator.mul, d, _over(b, form.storage, x, size))


def _direction(b: Builder, op: Op, operands: Sequence[Held], form: Number) -> Value:
    """A vector that must be rescaled is left to Python."""
    x, size = (b.stored(each, form.storage) for each in operands)
    small = b.compare(operator.lt, size, Const(slopes.shortest_length(np.dtype(form.storage))))
    spoilt = b.call(np.bool_, operator.or_, small, b.call(np.bool_, np.isinf, size))
    b.require(b.call(np.bool_, operator.ge, b.compare(operator.eq, x, Const(0)), spoilt))
    return _over(b, form.storage, x, size)


RULES = {
    slopes.finite_or_zero: _finite_or_zero,
    slopes.radial_adjoint: _radial,
    slopes.radial_tangent: _radial,
    slopes.direction: _direction,
}
