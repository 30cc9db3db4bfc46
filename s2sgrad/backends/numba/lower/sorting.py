"""Sorting and medians of a vector, inside loops. Outside them NumPy's own sort is the faster."""

from __future__ import annotations

import operator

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
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.python.builtins import sorting_order
from s2sgrad.runtime.numpy import sorting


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


def _middles(c: Case, keys: View) -> list[Affine]:
    """The positions of the two elements whose mean is the median. They are the same if the count is odd."""
    c.require_floats()
    c.b.require_natural(keys.shape[0] - 1)
    order, count = _order(c, keys), Term.integer(c.b, keys.shape[0])
    return [((count - lower) // 2).pick(order).position for lower in (1, 0)]


@rule(np.median)
def _median(c: Case, a: LoweredValue, axis: LoweredValue = NONE) -> View:
    middles = _middles(c, keys := _keys(c, a, axis))

    def mean(_: object) -> Term:
        low, high = (Term.at(c.b, keys, [each]).cast(c.dtype) for each in middles)
        return low.where(Term.integer(c.b, middles[0] - middles[1]).equals(0), (low + high) / 2)

    return table(c.b, c.dtype, (), mean)


@rule(sorting.quantile_by_samples)
def _median_adjoint(
    c: Case, d: LoweredValue, op: LoweredValue, a: LoweredValue, q: LoweredValue, axis: LoweredValue
) -> View:
    if op.constant is not np.quantile or q.constant != 0.5:
        raise Unsupported(OTHER_FORM)
    b, middles = c.b, _middles(c, keys := _keys(c, a, axis))
    half = Term.of(b, d).cast(c.dtype) / 2

    def share(at: list[Affine]) -> Term:
        low, high = (half.where(Term.integer(b, at[0] - each).equals(0), 0) for each in middles)
        return low + high

    return table(b, c.dtype, keys.shape, share)
