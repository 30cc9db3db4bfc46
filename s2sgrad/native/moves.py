"""Ops on whole arrays that only move elements: views in another shape or order, joins and shifts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.native import maps
from s2sgrad.native.affine import ONE, ZERO, Affine
from s2sgrad.native.forms import Fixed, Unsupported
from s2sgrad.native.held import Display, Held
from s2sgrad.native.views import Track, View
from s2sgrad.native.wholes import FIRST, NONE, NOUGHT, OTHER_FORM, Case, as_view, joined, rule, shape_in
from s2sgrad.runtime import axes, numbers


def axes_in(given: Held, rank: int) -> tuple[int, ...]:
    """`None` stands for all."""
    try:
        return tuple(range(rank)) if given == NONE else normalize_axis_tuple(given.constant, rank)
    except (TypeError, ValueError):
        raise Unsupported(OTHER_FORM) from None


def axis_in(given: Held, rank: int) -> int:
    if given == NONE or isinstance(given.form, Display):
        raise Unsupported(OTHER_FORM)
    return axes_in(given, rank)[0]


# Another order


@rule(Attribute("T"), np.transpose, Method("transpose"))
def _transpose(c: Case, a: Held, axes: Held = NONE) -> View:
    view = c.b.view(a)
    order = axes_in(axes, view.rank)
    if len(order) != view.rank:
        raise Unsupported(OTHER_FORM)
    return view.transposed(order[::-1] if axes == NONE else order)


@rule(np.swapaxes, Method("swapaxes"))
def _swapaxes(c: Case, a: Held, axis1: Held, axis2: Held) -> View:
    view = c.b.view(a)
    first, second = axis_in(axis1, view.rank), axis_in(axis2, view.rank)
    return view.transposed([{first: second, second: first}.get(axis, axis) for axis in range(view.rank)])


@rule(Attribute("mT"), np.matrix_transpose)
def _matrix_transpose(c: Case, a: Held) -> View:
    return _swapaxes(c, a, maps.number(-1), maps.number(-2))


@rule(np.moveaxis)
def _moveaxis(c: Case, a: Held, source: Held, destination: Held) -> View:
    view = c.b.view(a)
    order = list(range(view.rank))
    order.insert(axis_in(destination, view.rank), order.pop(axis_in(source, view.rank)))
    return view.transposed(order)


@rule(np.flip)
def _flip(c: Case, m: Held, axis: Held = NONE) -> View:
    view = c.b.view(m)
    for n in axes_in(axis, view.rank):
        view = view.part(n, view.shape[n] - 1, view.shape[n], -1)
    return view


@rule(np.diagonal, Method("diagonal"))
def _diagonal(c: Case, a: Held, *options: Held) -> View:
    view = c.b.view(a)
    if view.rank != 2 or [each.constant for each in options] != [0, 0, 1][: len(options)]:
        raise Unsupported(OTHER_FORM)
    rows, columns = view.shape
    length = rows if rows == columns else c.b.natural(min, c.b.spell(rows), c.b.spell(columns))
    return replace(view.along([Track(ZERO, 1, 0)] * 2, [length]), read_only=True)


# Another shape


@rule(np.expand_dims)
def _expand_dims(c: Case, a: Held, axis: Held) -> View:
    view = as_view(c.b, a, c.dtype)
    for n in sorted(axes_in(axis, view.rank + len(axis.items))):
        view = view.with_axis(n)
    return view


@rule(numbers.spread, np.broadcast_to)
def _broadcast(c: Case, array: Held, shape: Held) -> View | Held:
    lengths = shape_in(c.b, shape)
    if not lengths:
        return array
    view = as_view(c.b, array, c.dtype)
    return replace(c.b.view(maps.stretched(c.b, Held.array(view), lengths)), read_only=True)


@rule(np.reshape, Method("reshape"))
def _reshape(c: Case, a: Held, *shape: Held) -> View:
    b, view = c.b, as_view(c.b, a, c.dtype)
    lengths = [b.position(item) for each in shape for item in each.items]
    size = b.product(view.shape)
    known = [length for length in lengths if length != Affine(-1)]
    for length in known:
        b.require_natural(length)
    if len(known) == len(lengths) - 1:
        part = b.product(known)
        b.require_natural(part - 1)
        rest = size if part == ONE else b.natural(operator.floordiv, b.spell(size), b.spell(part))
        lengths[lengths.index(Affine(-1))] = rest
    elif len(known) < len(lengths):
        raise Unsupported(OTHER_FORM)
    return _in_shape(c, view, lengths)


def _in_shape(c: Case, view: View, shape: Sequence[Affine]) -> View:
    b = c.b
    old, new = ([n for n, length in enumerate(each) if length != ONE] for each in (view.shape, shape))
    lengths = [[b.equalities.simplest(each[n]) for n in wide] for each, wide in ((view.shape, old), (shape, new))]
    if len(old) == len(new) == 1:
        b.equate(view.shape[old[0]], shape[new[0]])
    elif lengths[0] != lengths[1]:
        b.equate(b.product(view.shape), b.product(shape))
        return _regrouped(c, view, shape)
    return view.laid_over([new[old.index(n)] if n in old else None for n in range(view.rank)], shape)


def _regrouped(c: Case, view: View, shape: Sequence[Affine]) -> View:
    """The same elements in the same order, with their axes split or merged."""
    b = c.b
    if view.rank == 1 and not b.is_dense(view):
        offset, (stride,) = b.layout_of(view)
        strides = [
            b.integer(operator.mul, b.spell(stride), b.spell(b.product(shape[n + 1 :]))) for n in range(len(shape))
        ]
        return b.window(view, offset, shape, list(map(b.affine, strides)))
    if not b.is_dense(view):
        if not c.may_copy:
            raise Unsupported("reshapes an array that is written, and whose layout is known only at run time")
        view = maps.copied(b, view)
    return b.window(view, ZERO, shape)


@rule(np.ravel, Method("ravel"))
def _ravel(c: Case, a: Held) -> View:
    view = as_view(c.b, a, c.dtype)
    if not c.may_copy and not c.b.is_dense(view):  # NumPy copies whatever has gaps
        raise Unsupported("reshapes an array that is written, and whose layout is known only at run time")
    return _in_shape(c, view, [c.b.product(view.shape)])


@rule(Method("flatten"))
def _flatten(c: Case, a: Held) -> View:
    view = maps.copied(c.b, c.b.view(a))
    return _in_shape(c, view, [c.b.product(view.shape)])


# Joins


def _pieces(c: Case, arrays: Held) -> list[View]:
    if not isinstance(arrays.form, Display) or not arrays.items:
        raise Unsupported(OTHER_FORM)
    return [_piece(c, item) for item in arrays.items]


def _piece(c: Case, item: Held) -> View:
    if isinstance(item.form, Display):
        return joined(c, [piece.with_axis(0) for piece in _pieces(c, item)], 0)
    return as_view(c.b, item, c.dtype)


@rule(np.concatenate)
def _concatenate(c: Case, arrays: Held, axis: Held = FIRST) -> View:
    pieces = _pieces(c, arrays)
    return joined(c, pieces, axis_in(axis, pieces[0].rank))


@rule(np.stack)
def _stack(c: Case, arrays: Held, axis: Held = FIRST) -> View:
    pieces = _pieces(c, arrays)
    position = axis_in(axis, pieces[0].rank + 1)
    return joined(c, [piece.with_axis(position) for piece in pieces], position)


@rule(np.hstack)
def _hstack(c: Case, tup: Held) -> View:
    pieces = [piece if piece.rank else piece.with_axis(0) for piece in _pieces(c, tup)]
    return joined(c, pieces, min(pieces[0].rank - 1, 1))


@rule(axes.cut_like)
def _cut_like(c: Case, d: Held, arrays: Held, axis: Held, lift: Held = NONE) -> Held:
    view, start, pieces = c.b.view(d), ZERO, []
    along = axis_in(axis, view.rank)
    if not isinstance(arrays.form, Display):
        raise Unsupported(OTHER_FORM)
    for item in arrays.items:
        shape = _shape_of(c, item)
        if len(shape) != view.rank:
            raise Unsupported(OTHER_FORM)
        pieces.append(Held.array(view.part(along, start, shape[along])))
        start += shape[along]
    c.b.equate(start, view.shape[along])
    return Held(Display(list, tuple(pieces)))


def _shape_of(c: Case, item: Held) -> Sequence[Affine]:
    if isinstance(item.form, Display) and item.items:
        return [Affine(len(item.items)), *_shape_of(c, item.items[0])]
    return c.b.view(item).shape if item.is_array else ()


# Shifts


@rule(np.roll)
def _roll(c: Case, a: Held, shift: Held, axis: Held = NONE) -> View:
    b, view = c.b, c.b.view(a)
    along = 0 if axis == NONE and view.rank == 1 else axis_in(axis, view.rank)
    count, length = b.position(shift), view.shape[along]
    if count.literal is None:
        b.require_natural(length - 1)
        count = b.natural(operator.mod, b.spell(count), b.spell(length))
    else:
        b.require_natural(length - abs(count.literal))
        count = count if count.literal >= 0 else count + length
    return joined(c, [view.part(along, length - count, count), view.part(along, ZERO, length - count)], along)


def _widths(given: Held, rank: int) -> Any:
    try:
        widths = np.broadcast_to(given.constant, (rank, 2))
    except ValueError:
        raise Unsupported(OTHER_FORM) from None
    if widths.dtype.kind != "i" or (widths < 0).any():
        raise Unsupported(OTHER_FORM)
    return widths.tolist()


def _inside(view: View, widths: Any, shape: Sequence[Affine]) -> View:
    for axis, (before, _) in enumerate(widths):
        view = view.part(axis, Affine(before), shape[axis])
    return view


@rule(np.pad)
def _pad(c: Case, array: Held, pad_width: Held, mode: Held = NONE, *, constant_values: Held = NOUGHT) -> View:
    view = c.b.view(array)
    if mode not in (NONE, Held(Fixed("constant"))) or constant_values.is_array:
        raise Unsupported(OTHER_FORM)
    widths = _widths(pad_width, view.rank)
    shape = [length + sum(pair) for length, pair in zip(view.shape, widths, strict=True)]
    result = maps.filled(c.b, c.dtype, shape, constant_values)
    maps.write(c.b, _inside(result, widths, view.shape), array)
    return result


@rule(axes.without_padding)
def _without_padding(c: Case, d: Held, pad_width: Held, shape: Held) -> View:
    view = c.b.view(d)
    widths = _widths(pad_width, view.rank)
    lengths = [length - sum(pair) for length, pair in zip(view.shape, widths, strict=True)]
    for length in lengths:
        c.b.require_natural(length)
    return _inside(view, widths, lengths)
