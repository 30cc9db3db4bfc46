"""Scalar code for the helpers of `runtime.numpy.elementwise` that guard against infinities and lengths of zero."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.routines import complex_math, instructions
from s2sgrad.backends.numba.runtime.forms import Number
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.runtime import numbers
from s2sgrad.runtime.numpy import elementwise


def _finite_or_zero(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    x, zero = b.stored(operands[0], form.storage), b.cast(Const(0), form.storage)
    return b.call(form.storage, instructions.select, b.call(np.bool_, np.isinf, x), zero, x)


def _repaired(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    product, d = operands
    return b.call(form.storage, instructions.zero_wins, b.stored(product, form.storage), b.stored(d, d.number.storage))


def _over(b: Builder, cls: type, x: Value, size: Value) -> Value:
    quotient = b.call(cls, complex_math.divided if issubclass(cls, np.complexfloating) else operator.truediv, x, size)
    return b.call(cls, instructions.select, b.compare(operator.eq, size, Const(0)), b.cast(Const(0), cls), quotient)


def _real(form: Number) -> type:
    return np.finfo(form.storage).dtype.type


def _radial(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    d, x, size = map(b.stored, operands, (form.storage, form.storage, _real(form)))
    return b.call(form.storage, operator.mul, d, _over(b, form.storage, x, size))


def _direction(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    """A vector that must be rescaled is left to Python."""
    x, size = map(b.stored, operands, (form.storage, _real(form)))
    small = b.compare(operator.lt, size, Const(elementwise.shortest_length(np.dtype(form.storage))))
    spoilt = b.call(np.bool_, operator.or_, small, b.call(np.bool_, np.isinf, size))
    b.require(b.call(np.bool_, operator.ge, b.compare(operator.eq, x, Const(0)), spoilt))
    return _over(b, form.storage, x, size)


RULES = {
    numbers.repair: _repaired,
    elementwise.finite_or_zero: _finite_or_zero,
    elementwise.radial_adjoint: _radial,
    elementwise.radial_tangent: _radial,
    elementwise.direction: _direction,
}
