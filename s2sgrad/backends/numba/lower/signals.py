"""Ops on sampled functions: convolution, searching and interpolation."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import READS, Builder
from s2sgrad.backends.numba.ir.formulas import Term, at_each_point, formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FALSE, NONE, NOUGHT, OTHER_FORM, Case, rule
from s2sgrad.backends.numba.lower.reductions import require_all, wide_for
from s2sgrad.backends.numba.routines import searches
from s2sgrad.backends.numba.runtime.forms import Fixed, Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.syntax import Method
from s2sgrad.runtime.numpy import signals

_FULL, _VALID, _LEFT = (LoweredValue(Fixed(word)) for word in ("full", "valid", "left"))


def _vector(b: Builder, given: LoweredValue, dtype: type | None = None) -> View:
    """The argument as a vector, which is checked not to be empty."""
    view = maps.as_array(b, given, dtype)
    if view.rank != 1:
        raise Unsupported(OTHER_FORM)
    b.require_natural(view.shape[0] - 1)
    return view


# Convolution


def _by_length(b: Builder, dtype: type, first: View, second: View) -> tuple[View, View]:
    """The longer and the shorter. Which is which is known only at run time, so both are copied into one array."""
    (n,), (m,), both = first.shape, second.shape, maps.joined(b, dtype, [first, second], 0)
    swaps, start = Term.integer(b, n) < Term.integer(b, m), Term.integer(b, n)
    longer, shorter = (b.natural(each, b.spell(n), b.spell(m)) for each in (max, min))
    offset = start.where(swaps, 0).position
    return b.window(both, offset, [longer]), b.window(both, n - offset, [shorter])


def _add_products(b: Builder, into: View, *factors: View, ordered: bool = False) -> None:
    at_each_point(b, into.shape, lambda _, x, y: x * y, *factors, into=into, combine=operator.add, ordered=ordered)


def _sliding(b: Builder, dense: View, shape: Sequence[Affine]) -> View:
    """A view of sliding windows, in which each row starts one element after the last."""
    return b.window(dense, ZERO, shape, [ONE, ONE])


def _whole_overlaps(b: Builder, longer: View, taps: View) -> View:
    """The part of a correlation where all the taps overlap.

    Of two nests, only the one with the longer inner loop runs.
    """
    (width,), count = taps.shape, b.natural(operator.sub, b.spell(longer.shape[0] + 1), b.spell(taps.shape[0]))
    result = maps.filled(b, wide_for(longer.dtype), [count], NOUGHT)
    many = Term.integer(b, count) >= Term.integer(b, width)
    shape = [Term.integer(b, width).where(many, 0).position, count]
    _add_products(b, result.laid_over([1], shape), _sliding(b, longer, shape), taps.laid_over([0], shape))
    shape = [count - Term.integer(b, count).where(many, 0).position, width]
    _add_products(b, result.laid_over([0], shape), _sliding(b, longer, shape), taps.laid_over([1], shape))
    return result


def _convolved(c: Case, first: View, second: View, mode: LoweredValue, *, is_late: Term | bool = False) -> View:
    """`is_late` rounds the middle up."""
    c.require_floats()
    b, (longer, shorter) = c.b, _by_length(c.b, c.dtype, first, second)
    if mode == _VALID:
        return maps.copied(b, _whole_overlaps(b, longer, shorter.flipped(0)), c.dtype)
    if mode.constant not in ("full", "same"):
        raise Unsupported(OTHER_FORM)
    shape = [*shorter.shape, *longer.shape]
    full = maps.filled(b, wide_for(c.dtype), [first.shape[0] + second.shape[0] - 1], NOUGHT)
    _add_products(b, _sliding(b, full, shape), longer, shorter.laid_over([0], shape), ordered=True)
    if mode != _FULL:
        full = full.part(0, ((Term.integer(b, shape[0] - 1) + is_late) // 2).position, shape[1])
    return maps.copied(b, full, c.dtype)


@rule(np.convolve)
def _convolve(c: Case, a: LoweredValue, v: LoweredValue, mode: LoweredValue = _FULL) -> View:
    return _convolved(c, _vector(c.b, a, c.dtype), _vector(c.b, v, c.dtype), mode)


@rule(np.correlate)
def _correlate(c: Case, a: LoweredValue, v: LoweredValue, mode: LoweredValue = _VALID) -> View:
    b, first, second = c.b, _vector(c.b, a, c.dtype), _vector(c.b, v, c.dtype)
    is_late = Term.integer(b, first.shape[0]) < Term.integer(b, second.shape[0])
    return _convolved(c, first, second.flipped(0), mode, is_late=is_late)


@rule(signals.as_full)
def _as_full(c: Case, d: LoweredValue, a: LoweredValue, b: LoweredValue, late: LoweredValue = FALSE) -> View:
    middle, first, second = (_vector(c.b, each) for each in (d, a, b))
    length = first.shape[0] + second.shape[0] - 1
    c.b.require_natural(spare := length - middle.shape[0])
    before = (Term.integer(c.b, spare) + (False if late == FALSE else Term.of(c.b, late))) // 2
    full = maps.filled(c.b, c.dtype, [length], NOUGHT)
    maps.write(c.b, full.part(0, before.position, middle.shape[0]), d)
    return full


# Searching


def _require_sorted(b: Builder, knots: View) -> None:
    """Otherwise the result depends on the very steps that NumPy takes."""
    rises = formula(b, np.bool_, operator.le, *(knots.part(0, start, knots.shape[0] - 1) for start in (ZERO, ONE)))
    require_all(b, rises)
    first = Term.at(b, knots, [ZERO])
    first.equals(first).require()


def _counts_before(b: Builder, knots: View, points: View, *, with_equals: bool) -> View:
    """For each point, how many knots come before it. A `nan` comes after them all. Each pass settles one bit."""
    _require_sorted(b, knots)
    size, dtype = Term.integer(b, knots.shape[0]), np.result_type(knots.dtype, points.dtype).type
    bits = (size.cast(np.float64).apply(np.log2) + 1.5).apply(np.int64, cls=np.int64).position
    counts, shape = maps.filled(b, np.int64, points.shape, NOUGHT), [bits, *points.shape]

    def refined(at: Sequence[Affine], count: Term, point: Term) -> Term:
        more = count + count.like(1).apply(operator.lshift, Term.integer(b, bits - at[0] - 1))
        more, point = more.at_most(size), point.cast(dtype)
        knot = (more - 1).pick(knots).cast(dtype)
        return count.where(point < knot if with_equals else point <= knot, more)

    spread = counts.broadcast(shape)
    at_each_point(b, shape, refined, spread, points, into=spread, ordered=True)
    return counts


@rule(np.searchsorted, Method("searchsorted"))
def _searchsorted(c: Case, a: LoweredValue, v: LoweredValue, side: LoweredValue = _LEFT) -> View:
    if side.constant not in ("left", "right"):
        raise Unsupported(OTHER_FORM)
    return _counts_before(c.b, _vector(c.b, a), maps.as_array(c.b, v), with_equals=side != _LEFT)


@rule(signals.bins_of)
def _bins_of(c: Case, values: LoweredValue, edges: LoweredValue) -> View:
    b, knots = c.b, _vector(c.b, edges)
    b.require_natural(knots.shape[0] - 2)
    grid, cls = b.grid_of(knots), np.result_type(knots.dtype, b.view(values).dtype).type
    return maps.elementwise(
        b, np.int64, [values], lambda row: b.call(np.int64, searches.bin_of, grid, b.stored(row[0], cls), effects=READS)
    )


# Interpolation


class _Segment(NamedTuple):
    """The knots on either side of a point, as in `series`. Outside them all, both are the nearest."""

    low: Term
    high: Term
    width: Term
    offset: Term

    def slope(self, values: View, scale: Term) -> Term:
        rise = self.high.pick(values).cast(scale.cls) - self.low.pick(values)
        return (scale * rise / self.width).where(self.width.differs(0), 0)


class _Knots:
    """The positions of some points among the knots of `np.interp`."""

    def __init__(self, b: Builder, x: LoweredValue, xp: LoweredValue) -> None:
        self.b, self.knots, self.points = b, _vector(b, xp), maps.as_array(b, x)
        self.counts = _counts_before(b, self.knots, self.points, with_equals=True)
        self.last = Term.integer(b, self.knots.shape[0] - 1)
        self.ends = Term.at(b, self.knots, [ZERO]), self.last.pick(self.knots)

    def values(self, fp: LoweredValue) -> View:
        view = _vector(self.b, fp)
        self.b.equate(self.knots.shape[0], view.shape[0])
        return view

    def segment(self, point: Term, count: Term) -> _Segment:
        point = point.cast(np.float64)
        after = self.last.where(point.equals(self.ends[1]), count)
        low, high = (after - 1).at_least(0), after.at_most(self.last)
        start = low.pick(self.knots).cast(np.float64)
        return _Segment(low, high, high.pick(self.knots).cast(np.float64) - start, point - start)

    def slopes(self, dtype: type, d: LoweredValue, fp: LoweredValue) -> View:
        values = self.values(fp)

        def slope(given: Term, point: Term, count: Term) -> Term:
            return self.segment(point, count).slope(values, given.cast(np.float64))

        return formula(self.b, dtype, slope, maps.as_array(self.b, d), self.points, self.counts)

    def shared_out(self, dtype: type, d: View) -> View:
        """Share each element of `d` between the two knots around its point."""
        b, totals = self.b, maps.filled(self.b, dtype, self.knots.shape, NOUGHT)

        def share(_: object, given: Term, point: Term, count: Term) -> None:
            low, high, width, offset = self.segment(point, count)
            along = (offset / width).where(width.differs(0), low.differs(high))
            for knot, part in ((low, along.like(1) - along), (high, along)):
                b.store(totals, [knot.position], (part * given).cast(dtype).value, syntax.add_item)

        at_each_point(b, self.points.shape, share, d, self.points, self.counts)
        return totals


@rule(np.interp)
def _interp(
    c: Case, x: LoweredValue, xp: LoweredValue, fp: LoweredValue, left: LoweredValue = NONE, right: LoweredValue = NONE
) -> View:
    b, among = c.b, _Knots(c.b, x, xp)
    values, fills = among.values(fp), [None if each == NONE else Term.of(b, each) for each in (left, right)]

    def element(point: Term, count: Term) -> Term:
        point, segment = point.cast(np.float64), among.segment(point, count)
        start = segment.low.pick(values).cast(np.float64)
        result = start + segment.slope(values, start.like(1)) * segment.offset
        result = result.where(point.differs(among.ends[1]), among.last.pick(values))
        result.equals(result).require()  # NumPy has several ways of avoiding a `nan`
        point.equals(point).require()
        for fill, is_inside in zip(fills, (point >= among.ends[0], point <= among.ends[1]), strict=True):
            result = result if fill is None else result.where(is_inside, fill)
        return result

    return formula(b, c.dtype, element, among.points, among.counts)


@rule(signals.interp_by_points)
def _interp_by_points(c: Case, d: LoweredValue, x: LoweredValue, xp: LoweredValue, fp: LoweredValue) -> View:
    return _Knots(c.b, x, xp).slopes(c.dtype, d, fp)


@rule(signals.interp_by_knots)
def _interp_by_knots(c: Case, d: LoweredValue, x: LoweredValue, xp: LoweredValue, fp: LoweredValue) -> View:
    among = _Knots(c.b, x, xp)
    totals = among.shared_out(c.dtype, among.slopes(c.dtype, d, fp))
    return formula(c.b, c.dtype, lambda total: total.apply(operator.neg), totals)


@rule(signals.interp_by_values)
def _interp_by_values(
    c: Case, d: LoweredValue, x: LoweredValue, xp: LoweredValue, left: LoweredValue, right: LoweredValue
) -> View:
    among = _Knots(c.b, x, xp)

    def unless_filled(given: Term, point: Term) -> Term:
        point = point.cast(np.float64)
        for fill, is_outside in ((left, point < among.ends[0]), (right, point > among.ends[1])):
            given = given if fill == NONE else given.like(0).where(is_outside, given)
        return given

    return among.shared_out(c.dtype, formula(c.b, c.dtype, unless_filled, c.array(d), among.points))
