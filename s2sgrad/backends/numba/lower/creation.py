"""Ops that make new arrays from a few numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import Term, table
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import NONE, NOUGHT, OTHER_FORM, TRUE, Case, any_rule, rule, shape_in
from s2sgrad.backends.numba.lower.views import at_least_zero
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.runtime import numbers, tangents

_UNIT, _FIFTY = maps.number(1), maps.number(50)


def _constant_array(fill: int, c: Case, shape: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return maps.filled(c.b, c.dtype, shape_in(c.b, shape), maps.number(fill))


def _constant_like(fill: int, c: Case, a: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return maps.filled(c.b, c.dtype, c.b.view(a).shape, maps.number(fill))


any_rule(np.zeros)(partial(_constant_array, 0))
any_rule(np.ones)(partial(_constant_array, 1))
any_rule(np.zeros_like, np.empty_like, numbers.zeros_for)(partial(_constant_like, 0))
any_rule(np.ones_like)(partial(_constant_like, 1))


@any_rule(np.empty)
def _empty(c: Case, shape: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return c.b.allocate(c.dtype, shape_in(c.b, shape))


@any_rule(numbers.as_gradient, numbers.as_cotangent, tangents.as_tangent, tangents.as_result)
def _cast_like(c: Case, d: LoweredValue, like: LoweredValue) -> View | LoweredValue:
    """An inner derivative takes its directions and gives its results through these."""
    if d.is_complex or like.is_complex or d.rank not in (0, like.rank):
        raise Unsupported(OTHER_FORM)
    if not like.rank:
        return LoweredValue.element(c.b.stored(d, c.dtype), c.dtype)
    shape = c.b.view(like).shape
    for own, length in zip(c.b.view(d).shape if d.rank else (), shape, strict=False):
        c.b.equate(own, length)
    return maps.filled(c.b, c.dtype, shape, d)


@any_rule(np.full)
def _full(c: Case, shape: LoweredValue, fill_value: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return maps.filled(c.b, c.dtype, shape_in(c.b, shape), fill_value)


@any_rule(np.full_like)
def _full_like(c: Case, a: LoweredValue, fill_value: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return maps.filled(c.b, c.dtype, c.b.view(a).shape, fill_value)


@any_rule(np.eye)
def _eye(
    c: Case, N: LoweredValue, M: LoweredValue = NONE, k: LoweredValue = NOUGHT, dtype: LoweredValue = NONE
) -> View:
    shape = [*shape_in(c.b, N), *shape_in(c.b, N if M == NONE else M)]
    return identity(c.b, c.dtype, shape, c.b.position(k))


@any_rule(np.identity)
def _identity(c: Case, n: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return _eye(c, n)


def identity(b: Builder, dtype: type, shape: Sequence[Affine], offset: Affine = ZERO) -> View:
    return table(b, dtype, shape, lambda at: Term.integer(b, at[0] + offset).equals(Term.integer(b, at[1])))


@rule(np.arange)
def _arange(
    c: Case,
    first: LoweredValue,
    last: LoweredValue = NONE,
    /,
    step: LoweredValue = _UNIT,
    *,
    dtype: LoweredValue = NONE,
) -> View:
    b, limits = c.b, (NOUGHT, first) if last == NONE else (first, last)
    if any(each.number.is_float for each in (*limits, step)):
        return _float_range(c, *limits, step)
    (start, stop), stride = map(b.position, limits), b.position(step).literal
    if not stride:
        raise Unsupported(OTHER_FORM)
    span = stop - start if stride > 0 else start - stop
    length = at_least_zero(b, span)
    b.require_between(b.spell(length), 0, LARGEST_INPUT)
    if abs(stride) > 1:
        length = b.natural(operator.floordiv, b.spell(length + abs(stride) - 1), Const(abs(stride)))
    return table(b, c.dtype, [length], lambda at: Term.integer(b, start + at[0] * stride))


def _float_range(c: Case, *limits: LoweredValue) -> View:
    """NumPy steps by the rounded difference of the first two elements."""
    if c.dtype is not np.float64 or any(each.number.storage is np.float32 for each in limits):
        raise Unsupported(OTHER_FORM)
    b = c.b
    start, stop, step = (Term.of(b, each, np.float64) for each in limits)
    count = ((stop - start) / step).apply(np.ceil)
    ((count > 0) & (count <= LARGEST_INPUT) | (stop <= start) & (step > 0) & (count > -math.inf)).require()
    length, second = b.natural(max, count.cast(np.int64).value, Const(0)), start + step

    def element(at: Sequence[Affine]) -> Term:
        position = Term.integer(b, at[0])
        return second.where(position.equals(1), start + (second - start) * position)

    return table(b, np.float64, [length], element)


@rule(np.linspace)
def _linspace(
    c: Case, start: LoweredValue, stop: LoweredValue, num: LoweredValue = _FIFTY, endpoint: LoweredValue = TRUE
) -> View:
    b, (count,), is_closed = c.b, shape_in(c.b, num), bool(endpoint.constant)
    first, last = Term.of(b, start, c.dtype), Term.of(b, stop, c.dtype)
    steps = Term.integer(b, count - is_closed).at_least(1)
    step = (last - first) / steps
    (step.differs(0) | last.equals(first)).require()  # NumPy takes another way where the step underflows

    def element(at: Sequence[Affine]) -> Term:
        position = Term.integer(b, at[0])
        inner = step * position + first
        return last.where(position.equals(steps), inner) if is_closed else inner

    return table(b, c.dtype, [count], element)
