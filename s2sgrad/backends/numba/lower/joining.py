"""Ops that join arrays or repeat them, and the adjoints that add the copies up again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FALSE, FIRST, NONE, OTHER_FORM, Case, any_rule, shape_in
from s2sgrad.backends.numba.lower.reductions import contract
from s2sgrad.backends.numba.lower.views import along_axis, axis_in, flat, in_shape
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Fixed, Unsupported
from s2sgrad.ir.syntax import Method
from s2sgrad.runtime.numpy import axes

_XY = LoweredValue(Fixed("xy"))


def _chunks(c: Case, arrays: LoweredValue) -> list[View]:
    if not isinstance(arrays.form, Aggregate) or not arrays.items:
        raise Unsupported(OTHER_FORM)
    return list(map(c.array, arrays.items))


@any_rule(np.concatenate)
def _concatenate(c: Case, arrays: LoweredValue, axis: LoweredValue = FIRST) -> View:
    chunks, (along, *_) = zip(*(along_axis(c, chunk, axis) for chunk in _chunks(c, arrays)), strict=True)
    return maps.joined(c.b, c.dtype, chunks, along)


@any_rule(np.append)
def _append(c: Case, arr: LoweredValue, values: LoweredValue, axis: LoweredValue = NONE) -> View:
    return _concatenate(c, LoweredValue(Aggregate(tuple, (arr, values))), axis)


@any_rule(np.stack)
def _stack(c: Case, arrays: LoweredValue, axis: LoweredValue = FIRST) -> View:
    chunks = _chunks(c, arrays)
    position = axis_in(axis, chunks[0].rank + 1)
    return maps.joined(c.b, c.dtype, [chunk.with_axis(position) for chunk in chunks], position)


@any_rule(np.hstack)
def _hstack(c: Case, tup: LoweredValue) -> View:
    chunks = [chunk.with_rank(1) for chunk in _chunks(c, tup)]
    return maps.joined(c.b, c.dtype, chunks, min(chunks[0].rank - 1, 1))


def _as_column(view: View) -> View:
    return view if view.rank > 1 else view.with_rank(1).with_axis(1)


def _as_solid(view: View) -> View:
    return view if view.rank > 2 else view.with_rank(2).with_axis(2)


def _lifted(lift: Callable[[View], View], axis: int, c: Case, tup: LoweredValue) -> View:
    chunks = list(map(lift, _chunks(c, tup)))
    return maps.joined(c.b, c.dtype, chunks, axis % chunks[0].rank)


def _by_key(lift: Callable[[View], View], axis: int, c: Case, key: LoweredValue) -> View:
    """A list is one chunk, and not the chunks."""
    is_tuple = isinstance(key.form, Aggregate) and key.form.cls is tuple
    return _lifted(lift, axis, c, key if is_tuple else LoweredValue(Aggregate(tuple, (key,))))


any_rule(np.vstack)(partial(_lifted, lambda view: view.with_rank(2), 0))
any_rule(np.column_stack)(partial(_lifted, _as_column, 1))
any_rule(np.dstack)(partial(_lifted, _as_solid, 2))
any_rule(np.r_.__getitem__)(partial(_by_key, lambda view: view.with_rank(1), 0))
any_rule(np.c_.__getitem__)(partial(_by_key, _as_column, -1))


# Repeats. The result is seen with an axis of its own for the copies.


def merged(c: Case, groups: Sequence[Sequence[Affine]]) -> tuple[View, View]:
    """A new array with an axis for each group of lengths, and a view of it with an axis for each length."""
    shape = list(map(c.b.product, groups))
    for length in shape:
        c.b.require_between(c.b.spell(length), 0, LARGEST_INPUT)
    result = c.b.allocate(c.dtype, shape)
    return result, c.b.window(result, ZERO, [length for group in groups for length in group])


def _split(c: Case, d: View, groups: Sequence[Sequence[Affine]]) -> View:
    """The converse of `merged`."""
    for length, group in zip(d.shape, groups, strict=True):
        c.b.equate(length, c.b.product(group))
    dense = d if c.b.is_dense(d) else maps.copied(c.b, d)
    return c.b.window(dense, ZERO, [length for group in groups for length in group])


def paired(first: Sequence[Affine], second: Sequence[Affine]) -> list[tuple[Affine, Affine]]:
    """The lengths of two shapes, axis by axis from the last."""
    spare = len(first) - len(second)
    return list(zip([*[ONE] * -spare, *first], [*[ONE] * spare, *second], strict=True))


@any_rule(np.tile)
def _tile(c: Case, A: LoweredValue, reps: LoweredValue) -> View:
    view = c.array(A)
    result, tiles = merged(c, paired(shape_in(c.b, reps), view.shape))
    maps.write(
        c.b, tiles, LoweredValue.array(view.with_rank(result.rank).laid_over(range(1, tiles.rank, 2), tiles.shape))
    )
    return result


@any_rule(axes.untiled)
def _untiled(c: Case, d: LoweredValue, shape: LoweredValue, reps: LoweredValue) -> View:
    lengths = shape_in(c.b, shape)
    tiles = _split(c, c.b.view(d), paired(shape_in(c.b, reps), lengths))
    labels = range(tiles.rank)
    return contract(c.b, c.dtype, [(tiles, labels)], labels[tiles.rank - 2 * len(lengths) + 1 :: 2])


def _runs(c: Case, shape: Sequence[Affine], repeats: LoweredValue, axis: int) -> list[list[Affine]]:
    if isinstance(repeats.form, Aggregate):
        raise Unsupported(OTHER_FORM)
    return [[length, *(shape_in(c.b, repeats) if n == axis else ())] for n, length in enumerate(shape)]


@any_rule(np.repeat, Method("repeat"))
def _repeat(c: Case, a: LoweredValue, repeats: LoweredValue, axis: LoweredValue = NONE) -> View:
    view, along = along_axis(c, c.array(a), axis)
    result, runs = merged(c, _runs(c, view.shape, repeats, along))
    maps.write(c.b, runs, LoweredValue.array(view.with_axis(along + 1)))
    return result


@any_rule(axes.unrepeated)
def _unrepeated(c: Case, d: LoweredValue, shape: LoweredValue, repeats: LoweredValue, axis: LoweredValue) -> View:
    lengths, view = shape_in(c.b, shape), c.b.view(d)
    along = 0 if axis == NONE else axis_in(axis, len(lengths))
    runs = _split(c, view, _runs(c, [c.b.product(lengths)] if axis == NONE else lengths, repeats, along))
    labels = range(runs.rank)
    return in_shape(c, contract(c.b, c.dtype, [(runs, labels)], [n for n in labels if n != along + 1]), lengths)


@any_rule(np.meshgrid)
def _meshgrid(c: Case, *xi: LoweredValue, indexing: LoweredValue = _XY, sparse: LoweredValue = FALSE) -> list[View]:
    vectors, order = [flat(c, maps.as_array(c.b, each)) for each in xi], list(range(len(xi)))
    if indexing.constant not in ("xy", "ij") or len(xi) < 2:
        raise Unsupported(OTHER_FORM)
    if indexing == _XY:
        order[:2] = 1, 0
    full = [vectors[n].shape[0] for n in order]

    def grid(vector: View, axis: int) -> View:
        shape = [length if n == axis or not sparse.constant else ONE for n, length in enumerate(full)]
        return maps.copied(c.b, vector.laid_over([axis], shape))

    return list(map(grid, vectors, order))
