"""Ops in which each step builds on the last: running sums and products, and Horner's scheme."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import Term, at_each_point, formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import NONE, NOUGHT, OTHER_FORM, Case, any_rule, rule, shape_in
from s2sgrad.backends.numba.lower.reductions import wide_for
from s2sgrad.backends.numba.lower.views import along_axis, at_least_zero, in_shape
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.syntax import Method
from s2sgrad.runtime.numpy import axes, signals


def _neighbours(b: Builder, view: View, axis: int) -> tuple[View, View]:
    """The view without its last element along the axis, and the view without its first."""
    steps = at_least_zero(b, view.shape[axis] - 1)
    return view.part(axis, ZERO, steps), view.part(axis, ONE, steps)


def _running(b: Builder, dtype: type, view: View, axis: int, combine: Any) -> View:
    result = maps.copied(b, view, dtype)
    before, after = _neighbours(b, result, axis)
    at_each_point(b, after.shape, lambda _, x: x, before, into=after, combine=combine, ordered=True)
    return result


def _accumulate(combine: Any, c: Case, a: LoweredValue, axis: LoweredValue = NONE) -> View:
    return _running(c.b, c.dtype, *along_axis(c, c.b.view(a), axis), combine)


any_rule(np.cumsum, Method("cumsum"))(partial(_accumulate, operator.add))
rule(np.cumprod, Method("cumprod"))(partial(_accumulate, operator.mul))


@rule(axes.cumprod_adjoint)
def _cumprod_adjoint(c: Case, d: LoweredValue, out: LoweredValue, a: LoweredValue, axis: LoweredValue) -> View:
    b, (factors, along) = c.b, along_axis(c, c.b.view(a), axis)
    total = maps.filled(b, c.dtype, factors.shape, d)
    later, earlier = _neighbours(b, total.flipped(along), along)
    later_factors, _ = _neighbours(b, factors.flipped(along), along)
    operands = later, later_factors
    at_each_point(b, later.shape, lambda _, x, y: x * y, *operands, into=earlier, combine=operator.add, ordered=True)
    products, _ = _neighbours(b, b.view(out), along)
    maps.write(b, _neighbours(b, total, along)[1], LoweredValue.array(products), operator.mul)
    return total


@rule(axes.product_of_others)
def _product_of_others(c: Case, a: LoweredValue, axis: LoweredValue) -> View:
    b, whole = c.b, c.b.view(a)
    view, along = along_axis(c, whole, axis)
    others = maps.filled(b, c.dtype, view.shape, maps.number(1))
    for factors, products in ((view, others), (view.flipped(along), others.flipped(along))):
        so_far = _running(b, c.dtype, _neighbours(b, factors, along)[0], along, operator.mul)
        maps.write(b, _neighbours(b, products, along)[1], LoweredValue.array(so_far), operator.mul)
    return in_shape(c, others, whole.shape)


# Polynomials


@rule(np.polyval)
def _polyval(c: Case, p: LoweredValue, x: LoweredValue) -> View:
    b, coefficients, points = c.b, c.array(p), c.array(x)
    c.require_floats()
    if coefficients.rank != 1:
        raise Unsupported(OTHER_FORM)
    result, shape = maps.filled(b, c.dtype, points.shape, NOUGHT), [*coefficients.shape, *points.shape]
    totals = result.broadcast(shape)
    operands = totals, points, coefficients.laid_over([0], shape)
    at_each_point(b, shape, lambda _, total, x, term: total * x + term, *operands, into=totals, ordered=True)
    return result


@rule(signals.polyval_by_coefficients)
def _polyval_by_coefficients(c: Case, d: LoweredValue, count: LoweredValue, x: LoweredValue) -> View:
    b, (length,), terms = c.b, shape_in(c.b, count), maps.copied(c.b, c.array(d), c.dtype)
    totals, shape = maps.filled(b, wide_for(c.dtype), [length], NOUGHT), [length, *terms.shape]

    def next_power(at: Sequence[Affine], point: Term) -> Term:
        term = Term.at(b, terms, at[1:])
        b.store(terms, at[1:], (term * point).apply(instructions.zero_wins, term).value)
        return term

    into = totals.flipped(0).laid_over([0], shape)
    at_each_point(b, shape, next_power, c.array(x), into=into, combine=operator.add, ordered=True)
    return formula(b, c.dtype, lambda total: total, totals)
