"""Ops that show the elements of an array in another shape or order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.strided import Track, View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FIRST, NONE, NOUGHT, OTHER_FORM, Case, any_rule, shape_in
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.runtime import numbers

_SECOND = maps.number(1)


def axes_in(given: LoweredValue, rank: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names, where `None` stands for all."""
    try:
        return tuple(range(rank)) if given == NONE else normalize_axis_tuple(given.constant, rank)
    except (TypeError, ValueError):
        raise Unsupported(OTHER_FORM) from None


def axis_in(given: LoweredValue, rank: int) -> int:
    if given == NONE or isinstance(given.form, Aggregate):
        raise Unsupported(OTHER_FORM)
    return axes_in(given, rank)[0]


# Another order


@any_rule(Attribute("T"), np.transpose, Method("transpose"))
def _transpose(c: Case, a: LoweredValue, axes: LoweredValue = NONE) -> View:
    view = c.b.view(a)
    order = axes_in(axes, view.rank)
    if len(order) != view.rank:
        raise Unsupported(OTHER_FORM)
    return view.transposed(order[::-1] if axes == NONE else order)


@any_rule(np.swapaxes, Method("swapaxes"))
def _swapaxes(c: Case, a: LoweredValue, axis1: LoweredValue, axis2: LoweredValue) -> View:
    view = c.b.view(a)
    first, second = axis_in(axis1, view.rank), axis_in(axis2, view.rank)
    return view.transposed([{first: second, second: first}.get(axis, axis) for axis in range(view.rank)])


@any_rule(Attribute("mT"), np.matrix_transpose)
def _matrix_transpose(c: Case, a: LoweredValue) -> View:
    return _swapaxes(c, a, maps.number(-1), maps.number(-2))


@any_rule(np.moveaxis)
def _moveaxis(c: Case, a: LoweredValue, source: LoweredValue, destination: LoweredValue) -> View:
    view = c.b.view(a)
    sources, destinations = axes_in(source, view.rank), axes_in(destination, view.rank)
    if NONE in (source, destination) or len(sources) != len(destinations):
        raise Unsupported(OTHER_FORM)
    order = [axis for axis in range(view.rank) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return view.transposed(order)


@any_rule(np.flip)
def _flip(c: Case, m: LoweredValue, axis: LoweredValue = NONE) -> View:
    view = c.b.view(m)
    return reduce(View.flipped, axes_in(axis, view.rank), view)


any_rule(np.flipud)(partial(_flip, axis=FIRST))
any_rule(np.fliplr)(partial(_flip, axis=_SECOND))


def diagonal(b: Builder, view: View, offset: Affine, axes: Sequence[int] = (0, 1)) -> View:
    """The diagonal becomes the last axis."""
    if len(set(axes)) < 2:
        raise Unsupported(OTHER_FORM)
    starts = at_least_zero(b, offset * -1), at_least_zero(b, offset)
    rows, columns = (view.shape[axis] - start for axis, start in zip(axes, starts, strict=True))
    gap = b.equalities.simplest(rows - columns).literal
    if gap is None:
        length = b.natural(max, b.integer(min, b.spell(rows), b.spell(columns)), Const(0))
    else:
        length = at_least_zero(b, columns if gap > 0 else rows)
    rest = [axis for axis in range(view.rank) if axis not in axes]
    ways = [
        Track(starts[axes.index(n)], 1, len(rest)) if n in axes else Track(ZERO, 1, rest.index(n))
        for n in range(view.rank)
    ]
    return view.along(ways, [*(view.shape[axis] for axis in rest), length])


def at_least_zero(b: Builder, number: Affine) -> Affine:
    return number if b.is_natural(number) else b.natural(max, b.spell(number), Const(0))


@any_rule(np.diagonal, Method("diagonal"))
def shown_diagonal(
    c: Case, a: LoweredValue, offset: LoweredValue = NOUGHT, axis1: LoweredValue = FIRST, axis2: LoweredValue = _SECOND
) -> View:
    view = c.b.view(a)
    axes = [axis_in(axis, view.rank) for axis in (axis1, axis2)]
    return replace(diagonal(c.b, view, c.b.position(offset), axes), read_only=True)


@any_rule(np.diag)
def _diag(c: Case, v: LoweredValue, k: LoweredValue = NOUGHT) -> View:
    b, view, offset = c.b, c.array(v), c.b.position(k)
    if view.rank == 2:
        return shown_diagonal(c, v, k)
    if view.rank != 1:
        raise Unsupported(OTHER_FORM)
    starts = at_least_zero(b, offset * -1), at_least_zero(b, offset)
    b.require_between(b.spell(offset), -LARGEST_INPUT, LARGEST_INPUT)
    result = maps.filled(b, c.dtype, [view.shape[0] + starts[0] + starts[1]] * 2, NOUGHT)
    maps.write(b, result.along([Track(start, 1, 0) for start in starts], view.shape), LoweredValue.array(view))
    return result


# Another shape


@any_rule(np.expand_dims)
def _expand_dims(c: Case, a: LoweredValue, axis: LoweredValue) -> View:
    view = c.array(a)
    for n in sorted(axes_in(axis, view.rank + len(axis.items))):
        view = view.with_axis(n)
    return view


@any_rule(np.squeeze, Method("squeeze"))
def _squeeze(c: Case, a: LoweredValue, axis: LoweredValue = NONE) -> View:
    view, lengths = c.b.view(a), c.op.args[0].type.shape or ()
    ones = [n for n, length in enumerate(lengths) if length == 1] if axis == NONE else axes_in(axis, view.rank)
    for n in sorted(ones, reverse=True):
        c.b.equate(view.shape[n], ONE)
        view = view.at(n, ZERO)
    return view


def _at_least(rank: int, c: Case, a: LoweredValue, /) -> View:
    return c.array(a).with_rank(rank)


any_rule(np.atleast_1d)(partial(_at_least, 1))
any_rule(np.atleast_2d)(partial(_at_least, 2))


@any_rule(numbers.spread, np.broadcast_to)
def _broadcast(c: Case, array: LoweredValue, shape: LoweredValue) -> View | LoweredValue:
    lengths = shape_in(c.b, shape)
    if not lengths:
        return array
    view = c.array(array)
    return replace(c.b.view(maps.stretched(c.b, LoweredValue.array(view), lengths)), read_only=True)


@any_rule(np.reshape, Method("reshape"))
def _reshape(c: Case, a: LoweredValue, *shape: LoweredValue) -> View:
    b, view = c.b, c.array(a)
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
    return in_shape(c, view, lengths)


def in_shape(c: Case, view: View, shape: Sequence[Affine]) -> View:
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


@any_rule(np.ravel, Method("ravel"))
def _ravel(c: Case, a: LoweredValue) -> View:
    view = c.array(a)
    if not c.may_copy and not c.b.is_dense(view):  # NumPy copies whatever has gaps
        raise Unsupported("reshapes an array that is written, and whose layout is known only at run time")
    return in_shape(c, view, [c.b.product(view.shape)])


def flat(c: Case, view: View) -> View:
    """The flattened view, for an op that only reads it."""
    if sum(length != ONE for length in view.shape) > 1 and not c.b.is_dense(view):
        view = maps.copied(c.b, view)
    return in_shape(c, view, [c.b.product(view.shape)])


def flat_position(b: Builder, point: Sequence[Affine], shape: Sequence[Affine]) -> Affine:
    total = ZERO
    for position, length in zip(point, shape, strict=True):
        total = b.product([total, length]) + position
    return total


def along_axis(c: Case, view: View, axis: LoweredValue) -> tuple[View, int]:
    """The view and the axis along which an op works. With no axis, that is the flattened array."""
    return (flat(c, view), 0) if axis == NONE else (view, axis_in(axis, view.rank))


@any_rule(Method("flatten"))
def _flatten(c: Case, a: LoweredValue) -> View:
    return flat(c, maps.copied(c.b, c.b.view(a)))
