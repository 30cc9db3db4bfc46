"""Ops that find positions, pick elements by them, or add elements up at them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import Term, at_each_point, formula, table
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower import indexing
from s2sgrad.backends.numba.lower.elementwise import LAST, NONE, NOUGHT, OTHER_FORM, Case, any_rule, rule, shape_in
from s2sgrad.backends.numba.lower.reductions import contract
from s2sgrad.backends.numba.lower.views import along_axis, flat, flat_position, in_shape
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Fixed, Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.syntax import Method
from s2sgrad.runtime import numbers
from s2sgrad.runtime.numpy import axes

_RAISE, _TWO = LoweredValue(Fixed("raise")), maps.number(2)


def _indices(b: Builder, given: LoweredValue) -> View:
    view = maps.as_array(b, given)
    if not issubclass(view.dtype, np.integer):
        raise Unsupported(OTHER_FORM)
    return view


def _counting(b: Builder, shape: Sequence[Affine], first: int = 0) -> View:
    return table(b, np.int64, shape, lambda at: Term.integer(b, flat_position(b, at, shape) + first))


# Positions


@any_rule(Method("nonzero"))
def _nonzero(c: Case, a: LoweredValue) -> list[View]:
    return indexing.positions_of(c.b, c.b.view(a))


@any_rule(np.flatnonzero)
def _flatnonzero(c: Case, a: LoweredValue) -> View:
    return indexing.positions_of(c.b, flat(c, c.b.view(a)))[0]


@any_rule(np.ix_)
def _ix(c: Case, *args: LoweredValue) -> list[View]:
    """NumPy gives views of its arguments, so these must not change."""
    vectors = [_indices(c.b, each) for each in args]
    if any(vector.rank != 1 for vector in vectors) or any(p.written for arg in c.op.args for p in arg.type.sites):
        raise Unsupported(OTHER_FORM)
    shapes = [[vector.shape[0] if n == axis else ONE for n in range(len(args))] for axis, vector in enumerate(vectors)]
    return [maps.copied(c.b, vector.laid_over([axis], shapes[axis])) for axis, vector in enumerate(vectors)]


@any_rule(np.diag_indices)
def _diag_indices(c: Case, n: LoweredValue, ndim: LoweredValue = _TWO) -> list[View]:
    return [_counting(c.b, shape_in(c.b, n))] * len(c.op.results)


def _in_triangle(b: Builder, is_upper: bool, at: Sequence[Affine], offset: Affine) -> Term:
    column, diagonal = Term.integer(b, at[-1]), Term.integer(b, at[-2] + offset)
    return column >= diagonal if is_upper else column <= diagonal


def _triangle_indices(
    is_upper: bool, c: Case, n: LoweredValue, k: LoweredValue = NOUGHT, m: LoweredValue = NONE
) -> list[View]:
    b, offset = c.b, c.b.position(k)
    shape = [*shape_in(b, n), *shape_in(b, n if m == NONE else m)]
    return indexing.positions_of(b, table(b, np.bool_, shape, lambda at: _in_triangle(b, is_upper, at, offset)))


def _triangle(is_upper: bool, c: Case, m: LoweredValue, k: LoweredValue = NOUGHT) -> View:
    b, view, offset = c.b, c.b.view(m), c.b.position(k)
    shape = view.shape * 2 if view.rank == 1 else view.shape
    return table(b, c.dtype, shape, lambda at, x: x.where(_in_triangle(b, is_upper, at, offset), 0), view)


any_rule(np.triu_indices)(partial(_triangle_indices, True))
any_rule(np.tril_indices)(partial(_triangle_indices, False))
any_rule(np.triu)(partial(_triangle, True))
any_rule(np.tril)(partial(_triangle, False))


# Gathering


def _placed(index: Term, length: Affine, mode: Any) -> Affine:
    if mode == "raise":
        return index.within(length).position
    index, size = index.cast(np.int64), Term.integer(index.b, length)
    return (index % size if mode == "wrap" else index.at_least(0).at_most(size - 1)).position


@any_rule(np.take, Method("take"))
def _take(
    c: Case, a: LoweredValue, indices: LoweredValue, axis: LoweredValue = NONE, *, mode: LoweredValue = _RAISE
) -> View:
    b, chosen = c.b, _indices(c.b, indices)
    view, along = along_axis(c, c.array(a), axis)
    if mode.constant not in ("raise", "wrap", "clip"):
        raise Unsupported(OTHER_FORM)
    indexing.require_items(b, view.shape[along], chosen.shape)
    shape, after = [*view.shape[:along], *chosen.shape, *view.shape[along + 1 :]], along + chosen.rank

    def element(at: Sequence[Affine], index: Term) -> Term:
        position = [*at[:along], _placed(index, view.shape[along], mode.constant), *at[after:]]
        return Term.at(b, view, position)

    return table(b, c.dtype, shape, element, chosen.laid_over(range(along, after), shape))


@any_rule(np.take_along_axis)
def _take_along_axis(c: Case, arr: LoweredValue, indices: LoweredValue, axis: LoweredValue = LAST) -> View:
    b, chosen = c.b, _indices(c.b, indices)
    view, along = along_axis(c, b.view(arr), axis)
    if chosen.rank != view.rank:
        raise Unsupported(OTHER_FORM)
    shape = maps.common_shape(b, [view.part(along, ZERO, ONE).shape, chosen.shape])
    indexing.require_items(b, view.shape[along], shape)
    source = view.broadcast([*shape[:along], view.shape[along], *shape[along + 1 :]])

    def element(at: Sequence[Affine], index: Term) -> Term:
        position = [*at[:along], index.within(view.shape[along]).position, *at[along + 1 :]]
        return Term.at(b, source, position)

    return table(b, c.dtype, shape, element, chosen)


# Scattering


def _totals(b: Builder, dtype: type, length: Affine, places: View, terms: LoweredValue) -> View:
    """The sum of the terms at each place."""
    totals = maps.filled(b, dtype, [length], NOUGHT)

    def add(_: object, place: Term, term: Term) -> None:
        b.store(totals, [place.within(length).position], term.cast(dtype).value, syntax.add_item)

    at_each_point(b, places.shape, add, places, terms)
    return totals


@rule(np.bincount)
def _bincount(c: Case, x: LoweredValue, /, weights: LoweredValue = NONE, minlength: LoweredValue = NOUGHT) -> View:
    b, places = c.b, _indices(c.b, x)
    terms = None if weights == NONE else maps.as_array(b, weights)
    if places.rank != 1 or (terms is not None and terms.rank != 1):
        raise Unsupported(OTHER_FORM)
    if terms is not None:
        b.equate(places.shape[0], terms.shape[0])
        b.require_natural(places.shape[0] - 1)  # with no weights to add, NumPy gives integers
    low, high = (
        Term(b, maps.read_out(b, contract(b, np.int64, [(places, "i")], "", each)), np.int64)
        for each in (np.minimum, np.maximum)
    )
    ((low >= 0) & (high < LARGEST_INPUT)).require()
    length = b.natural(max, (high.at_least(-1) + 1).value, b.spell(*shape_in(b, minlength)))
    return _totals(b, c.dtype, length, places, maps.number(1) if terms is None else LoweredValue.array(terms))


@any_rule(axes.numbered)
def _numbered(c: Case, a: LoweredValue) -> View:
    return _counting(c.b, maps.as_array(c.b, a).shape, 1)


@any_rule(axes.gather_back)
def _gather_back(c: Case, d: LoweredValue, sources: LoweredValue, shape: LoweredValue) -> View:
    b, lengths, terms = c.b, shape_in(c.b, shape), c.array(d)
    places, size = in_shape(c, _indices(b, sources), terms.shape), b.product(lengths)
    totals = _totals(b, c.dtype, size + 1, places, LoweredValue.array(terms))
    return b.window(totals, ONE, lengths) if lengths else totals.at(0, ONE)


@any_rule(numbers.last_writes)
def _last_writes(c: Case, d: LoweredValue, shape: LoweredValue, index: LoweredValue) -> View | LoweredValue:
    b = c.b
    if not d.is_array or indexing.is_basic(index):
        return d
    chosen = indexing.select(b, b.allocate(np.int64, shape_in(b, shape)), index)
    order = _counting(b, chosen.shape)
    indexing.scatter(b, chosen, LoweredValue.array(order), operator.setitem)
    return formula(b, c.dtype, lambda x, own, last: x.where(own.equals(last), 0), d, order, indexing.gather(b, chosen))
