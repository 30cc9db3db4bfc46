"""Ops that shift an array round its ends, or extend it beyond them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import Term, at_each_point, formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import (
    LAST,
    NONE,
    NOUGHT,
    OTHER_FORM,
    Case,
    any_rule,
    integers_in,
    shape_in,
)
from s2sgrad.backends.numba.lower.views import at_least_zero, axis_in, flat, in_shape
from s2sgrad.backends.numba.runtime.forms import Fixed, Number, Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.runtime.numpy import axes

_CONSTANT, _ONCE = LoweredValue(Fixed("constant")), maps.number(1)

Widths = Sequence[Sequence[Affine]]
"""For each axis, how much comes before the array and how much after."""


@any_rule(np.roll)
def _roll(c: Case, a: LoweredValue, shift: LoweredValue, axis: LoweredValue = NONE) -> View:
    b, view = c.b, c.b.view(a)
    if axis == NONE:
        return in_shape(c, _rolled(b, flat(c, view), {0: reduce(operator.add, _shifts(b, shift), ZERO)}), view.shape)
    along = [axis_in(each, view.rank) for each in axis.items]
    shifts = _shifts(b, shift, len(along))
    along *= len(shifts) if len(along) == 1 else 1
    if len(shifts) not in (1, len(along)):
        raise Unsupported(OTHER_FORM)
    totals = dict.fromkeys(along, ZERO)
    for n, each in enumerate(along):
        totals[each] += shifts[n % len(shifts)]
    return _rolled(b, view, totals)


def _shifts(b: Builder, shift: LoweredValue, count: int = 1) -> list[Affine]:
    """An array of them, if the code does not fix its length, is taken to have one for each of `count` axes."""
    if not shift.is_array:
        return integers_in(b, shift)
    if shift.rank != 1:
        raise Unsupported(OTHER_FORM)
    dtype, (length,) = b.view(shift).dtype, b.view(shift).shape
    return [b.position(LoweredValue.element(cell, dtype)) for cell in b.cells(shift, (length.literal or count,))]


def _rolled(b: Builder, view: View, shifts: dict[int, Affine]) -> View:
    """Rows are found by their index, so a loop that uses the result needs no copy. A row itself is cut in two."""
    counts = {axis: _reduced(b, shift, view.shape[axis]) for axis, shift in shifts.items() if shift != ZERO}
    last, result = view.rank - 1, b.allocate(view.dtype, view.shape)
    pairs = [(result, view)]
    if (count := counts.pop(last, None)) is not None:
        rest = view.shape[last] - count
        pairs = [
            (result.part(last, ZERO, count), view.part(last, rest, count)),
            (result.part(last, count, rest), view.part(last, ZERO, rest)),
        ]
    for target, source in pairs:
        _copy_rows(b, target, source, counts)
    return result


def _reduced(b: Builder, shift: Affine, length: Affine) -> Affine:
    """The same shift, between 0 and the length."""
    if shift.literal is None or abs(shift.literal) > 1:
        return b.natural(operator.mod, b.spell(shift), b.integer(max, b.spell(length), Const(1)))
    b.require_natural(length - 1)
    return shift if shift == ONE else length - 1


def _copy_rows(b: Builder, target: View, source: View, counts: dict[int, Affine]) -> None:
    def origin(position: Affine, axis: int) -> Affine:
        moved = Term.integer(b, position - counts[axis])
        return moved.where(moved >= 0, Term.integer(b, moved.position + source.shape[axis])).position

    def element(at: Sequence[Affine]) -> Term:
        return Term.at(b, source, [origin(each, n) if n in counts else each for n, each in enumerate(at)])

    if counts:
        at_each_point(b, target.shape, element, into=target)
    else:
        maps.write(b, target, LoweredValue.array(source))


@any_rule(np.diff)
def _diff(c: Case, a: LoweredValue, n: LoweredValue = _ONCE, axis: LoweredValue = LAST) -> View:
    b, view = c.b, c.b.view(a)
    along = axis_in(axis, view.rank)
    if n.constant not in (1, 2, 3, 4) or c.dtype is np.bool_:
        raise Unsupported(OTHER_FORM)
    for _ in range(n.constant):
        length = at_least_zero(b, view.shape[along] - 1)
        view = formula(b, c.dtype, operator.sub, view.part(along, ONE, length), view.part(along, ZERO, length))
    return view


# Padding


def _by_side(given: LoweredValue, rank: int) -> Any:
    """A row of two numbers for each axis."""

    def nest(each: LoweredValue) -> Any:
        return each if each.items == (each,) else list(map(nest, each.items))

    try:
        rows = np.broadcast_to(np.array(nest(given), object), (rank, 2))
    except ValueError:
        raise Unsupported(OTHER_FORM) from None
    if not all(isinstance(each, LoweredValue) and isinstance(each.form, Number) for each in rows.flat):
        raise Unsupported(OTHER_FORM)
    return rows.tolist()


def _widths(b: Builder, given: LoweredValue, rank: int) -> Widths:
    return [[*shape_in(b, before), *shape_in(b, after)] for before, after in _by_side(given, rank)]


def _inside(view: View, widths: Widths, shape: Sequence[Affine], first: int = 0) -> View:
    """The view without the padding of the axes from the `first` on."""
    for axis in range(first, view.rank):
        view = view.part(axis, widths[axis][0], shape[axis])
    return view


def _borders(padded: View, widths: Widths, shape: Sequence[Affine]) -> Iterator[tuple[int, int, View, View]]:
    """In the order of NumPy, each border's axis and side, the border, and all that lies between it and the other."""
    for axis, (before, after) in enumerate(widths):
        whole = _inside(padded, widths, shape, axis + 1)
        middle = whole.part(axis, before, shape[axis])
        for side, (start, width) in enumerate([(ZERO, before), (before + shape[axis], after)]):
            if width != ZERO:
                yield axis, side, whole.part(axis, start, width), middle


def _original(b: Builder, mode: Any, axis: int, side: int, border: View, middle: View) -> View:
    """The part of the middle that a border is a copy of. A border that is wider than that is left to Python."""
    width, length, skipped = border.shape[axis], middle.shape[axis], int(mode == "reflect")
    if mode == "edge":
        b.require_natural(length - 1)
        return middle.part(axis, length - 1 if side else ZERO, ONE).broadcast(border.shape)
    b.require_natural(length - width - skipped)
    if mode == "wrap":
        return middle.part(axis, ZERO if side else length - width, width)
    return middle.part(axis, length - 1 - skipped if side else width - 1 + skipped, width, -1)


@any_rule(np.pad)
def _pad(
    c: Case,
    array: LoweredValue,
    pad_width: LoweredValue,
    mode: LoweredValue = _CONSTANT,
    *,
    constant_values: LoweredValue = NOUGHT,
) -> View:
    b, view = c.b, c.b.view(array)
    widths, fills = _widths(b, pad_width, view.rank), _by_side(constant_values, view.rank)
    if mode != _CONSTANT and (constant_values is not NOUGHT or mode.constant not in axes.COPYING):
        raise Unsupported(OTHER_FORM)
    shape = [length + before + after for length, (before, after) in zip(view.shape, widths, strict=True)]
    result = b.allocate(c.dtype, shape)
    maps.write(b, _inside(result, widths, view.shape), LoweredValue.array(view))
    for axis, side, border, middle in _borders(result, widths, view.shape):
        if mode == _CONSTANT:
            maps.write(b, border, fills[axis][side])
        else:
            maps.write(b, border, LoweredValue.array(_original(b, mode.constant, axis, side, border, middle)))
    return result


def _inner_shape(b: Builder, padded: View, widths: Widths) -> list[Affine]:
    shape = [length - before - after for length, (before, after) in zip(padded.shape, widths, strict=True)]
    for length in shape:
        b.require_natural(length)
    return shape


@any_rule(axes.without_padding)
def _without_padding(c: Case, d: LoweredValue, pad_width: LoweredValue, shape: LoweredValue) -> View:
    view = c.b.view(d)
    widths = _widths(c.b, pad_width, view.rank)
    return _inside(view, widths, _inner_shape(c.b, view, widths))


@any_rule(axes.folded_padding)
def _folded_padding(c: Case, d: LoweredValue, shape: LoweredValue, pad_width: LoweredValue, mode: LoweredValue) -> View:
    b, total = c.b, maps.copied(c.b, c.b.view(d))
    widths = _widths(b, pad_width, total.rank)
    lengths = _inner_shape(b, total, widths)
    for axis, side, border, middle in reversed(list(_borders(total, widths, lengths))):
        maps.write(b, _original(b, mode.constant, axis, side, border, middle), LoweredValue.array(border), operator.add)
    return _inside(total, widths, lengths)
