"""Sorting and quantiles of a vector, inside loops. Outside them NumPy's own sort is the faster."""

from __future__ import annotations

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import SOLVES
from s2sgrad.backends.numba.ir.formulas import Term, formula, table
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import LAST, NONE, OTHER_FORM, Case, rule
from s2sgrad.backends.numba.lower.reductions import require_all
from s2sgrad.backends.numba.routines.sorting import sort_positions
from s2sgrad.backends.numba.runtime.forms import Fixed, Number, Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.python.builtins import sorting_order
from s2sgrad.runtime.numpy import sorting

_LINEAR = LoweredValue(Fixed("linear"))


def _keys(c: Case, a: LoweredValue, axis: LoweredValue = NONE) -> View:
    """Where a `nan` goes is left to Python."""
    keys = maps.as_array(c.b, a)
    if not c.is_in_loop or keys.rank != 1 or axis.constant not in (None, 0, -1) or keys.dtype is np.bool_:
        raise Unsupported(OTHER_FORM)
    require_all(c.b, formula(c.b, np.bool_, lambda key: key.equals(key), keys))
    return keys


def _order(c: Case, keys: View, *, is_reversed: bool = False) -> View:
    b = c.b
    order, spare = table(b, np.int64, keys.shape, lambda at: Term.integer(b, at[0])), b.allocate(np.int64, keys.shape)
    b.do(sort_positions, [*map(b.grid_of, (keys, order, spare)), Const(is_reversed)], SOLVES)
    return order


def _sorted(c: Case, keys: View, order: View) -> View:
    return formula(c.b, keys.dtype, lambda position: position.pick(keys), order)


@rule(np.sort)
def _sort(c: Case, a: LoweredValue, axis: LoweredValue = LAST) -> View:
    return _sorted(c, keys := _keys(c, a, axis), _order(c, keys))


@rule(np.argsort, Method("argsort"))
def _argsort(c: Case, a: LoweredValue, axis: LoweredValue = LAST, kind: LoweredValue = NONE) -> View:
    """Unless the sort is stable, NumPy orders ties in a way of its own. Integers often have some."""
    order = _order(c, keys := _keys(c, a, axis))
    if kind.constant != "stable":
        if kind != NONE or not issubclass(keys.dtype, np.floating):
            raise Unsupported(OTHER_FORM)
        c.b.require_natural(pairs := keys.shape[0] - 1)
        rising = _sorted(c, keys, order)
        require_all(c.b, formula(c.b, np.bool_, operator.lt, rising.part(0, ZERO, pairs), rising.part(0, ONE, pairs)))
    return order


@rule(sorting_order)
def _sorting_order(c: Case, keys: LoweredValue, reverse: LoweredValue) -> View:
    if not isinstance(reverse.constant, bool):
        raise Unsupported(OTHER_FORM)
    return _order(c, _keys(c, keys), is_reversed=reverse.constant)


class _Quantile(NamedTuple):
    """The positions of the elements on either side of it, and how far it lies from the lower to the upper."""

    lower: Affine
    upper: Affine
    beyond: Term


def _located(c: Case, keys: View, q: LoweredValue, whole: int) -> _Quantile:
    """Infinities are left to Python, whose interpolation makes `nan` of them."""
    c.require_floats()
    if not isinstance(q.form, Number):
        raise Unsupported(OTHER_FORM)
    b, level = c.b, Term.of(c.b, q).cast(np.float64) / whole
    (level >= 0).require()
    (level <= 1).require()
    b.require_natural(keys.shape[0] - 1)
    require_all(b, formula(b, np.bool_, lambda key: (key - key).equals(0), keys))
    order, last = _order(c, keys), Term.integer(b, keys.shape[0] - 1)
    place = level * last.cast(np.float64)
    rank = place.apply(np.int64, cls=np.int64)
    lower, upper = (each.pick(order).position for each in (rank, (rank + 1).at_most(last)))
    return _Quantile(lower, upper, place - rank.cast(np.float64))


def _quantile(whole: int, c: Case, a: LoweredValue, q: LoweredValue, axis: LoweredValue = NONE) -> View:
    found = _located(c, keys := _keys(c, a, axis), q, whole)

    def between(_: object) -> Term:
        low, high = (Term.at(c.b, keys, [each]).cast(np.float64) for each in found[:2])
        return (low + (high - low) * found.beyond).where(found.beyond < 0.5, high + (high - low) * (found.beyond - 1))

    return table(c.b, c.dtype, (), between)


@rule(np.median)
def _median(c: Case, a: LoweredValue, axis: LoweredValue = NONE) -> View:
    found = _located(c, keys := _keys(c, a, axis), maps.number(0.5), 1)

    def mean(_: object) -> Term:
        low, high = (Term.at(c.b, keys, [each]).cast(c.dtype) for each in found[:2])
        return low.where(found.beyond.equals(0), (low + high) / 2)

    return table(c.b, c.dtype, (), mean)


rule(np.quantile)(partial(_quantile, 1))
rule(np.percentile)(partial(_quantile, 100))


@rule(sorting.quantile_by_samples)
def _quantile_adjoint(
    c: Case,
    d: LoweredValue,
    op: LoweredValue,
    a: LoweredValue,
    q: LoweredValue,
    axis: LoweredValue,
    method: LoweredValue = _LINEAR,
    weights: LoweredValue = NONE,
) -> View:
    if op.constant not in (np.quantile, np.percentile) or (method, weights) != (_LINEAR, NONE):
        raise Unsupported(OTHER_FORM)
    b, found = c.b, _located(c, keys := _keys(c, a, axis), q, 1 if op.constant is np.quantile else 100)

    def share(at: list[Affine]) -> Term:
        lower, upper = (Term.integer(b, at[0] - each).equals(0) for each in found[:2])
        weight = (found.beyond.like(1) - found.beyond).where(lower, 0) + found.beyond.where(upper, 0)
        return (Term.of(b, d).cast(np.float64) * weight).where(weight.differs(0), 0)

    return table(b, c.dtype, keys.shape, share)
