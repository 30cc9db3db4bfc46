"""Ops that join arrays, extend them, or split them."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Lengths, Option
from s2sgrad.rules.define import composite, cut, is_literal, mark, peek, reverse
from s2sgrad.rules.numpy.creation import as_array, cast
from s2sgrad.rules.registry import Trait
from s2sgrad.rules.samples import MATRIX, call, normal
from s2sgrad.runtime.numbers import zeros_for
from s2sgrad.runtime.numpy import axes, gather_scatter

_NUMBERS = (int, float, complex, np.number)
PAIRS = [call([normal(2), normal(2)]), call((normal(2, 3), normal(2, 3))), call(normal(2, 3))]


@reverse(np.stack, sequence=True, linear=True, samples=[*PAIRS, call([normal(2, 3), normal(2, 3)], axis=-1)])
def stack(d: Array, out: Array, arrays: Array, axis: int = 0) -> Array:
    return d if axis == 0 else np.moveaxis(d, axis, 0)


@reverse(
    np.concatenate,
    sequence=True,
    linear=True,
    samples=[*PAIRS, call([normal(2, 1), normal(2, 3)], -1), call([normal(2, 2), [normal()]], axis=None)],
)
def concatenate(d: Array, out: Array, arrays: Array, axis: Axes = 0) -> Array:
    if is_literal(axis) and _are_few(arrays):
        return _cut(d, arrays, axis, _length)
    return axes.cut_like(d, arrays, axis)


def _are_few(arrays: Array, first: int = 0) -> bool:
    """Whether the compiler knows them to be a few numbers, arrays of known rank, or lists of numbers."""
    if not (isinstance(arrays, (list, tuple)) and is_literal(len(arrays)) and 0 < len(arrays) <= 5):
        return False
    return first == len(arrays) or (_has_known_rank(arrays[first]) and _are_few(arrays, first + 1))


def _has_known_rank(item: Any) -> bool:
    if is_literal(isinstance(item, (list, tuple))) and isinstance(item, (list, tuple)):
        return is_literal(len(item)) and len(item) > 0 and _is_known(isinstance(item[0], _NUMBERS))
    if _is_known(isinstance(item, np.ndarray)):
        return _is_known(item.ndim <= 5)
    return _is_known(isinstance(item, _NUMBERS))


def _is_known(fact: bool) -> bool:
    return is_literal(fact) and fact


def _shape(item: Any) -> Any:
    return (len(item),) if isinstance(item, (list, tuple)) else item.shape if isinstance(item, np.ndarray) else ()


def _cut(d: Array, arrays: Array, axis: Axes, extent: Any, first: int = 0, start: Array = 0) -> Any:
    """Cut an adjoint into plain slices, whose types the compiler knows.

    `extent` tells how far an item reaches along the axis.
    """
    shape = _shape(arrays[first])
    stop = start + (_size(arrays[first]) if axis is None else extent(shape, axis))
    if len(shape) == 0 and d.ndim == 1:
        piece = d[start]
    else:
        piece = _piece(d, start, stop, 0 if axis is None else axis)
        piece = piece if len(shape) == d.ndim else np.reshape(piece, shape) if len(shape) > 0 else np.sum(piece)
    return (piece,) if first + 1 == len(arrays) else (piece, *_cut(d, arrays, axis, extent, first + 1, stop))


def _size(item: Any) -> Any:
    """The size of an item, but not from its shape: an array that was made of an empty list has fewer axes than its type
    says.
    """
    return len(item) if isinstance(item, (list, tuple)) else item.size if isinstance(item, np.ndarray) else 1


def _length(shape: Lengths, axis: int) -> Any:
    """An item gets the axes that it lacks after its own."""
    return shape[axis] if len(shape) > 0 and len(shape) > axis else 1


def _length_beside_vectors(shape: Lengths, axis: int) -> Any:
    """A vector lies across the axis."""
    return shape[axis] if len(shape) > 1 else 1


@reverse(np.vstack, sequence=True, linear=True, samples=[*PAIRS, call([normal(3), normal(2, 3)])])
def vstack(d: Array, out: Array, tup: Array) -> Array:
    return _cut(d, tup, 0, _length_beside_vectors) if _are_few(tup) else axes.cut_like(d, tup, 0, np.atleast_2d)


@reverse(np.hstack, sequence=True, linear=True, samples=[*PAIRS, call([normal(), normal(3)])])
def hstack(d: Array, out: Array, tup: Array) -> Array:
    axis = 0 if d.ndim == 1 else 1
    return _cut(d, tup, axis, _length) if _are_few(tup) else axes.cut_like(d, tup, axis, np.atleast_1d)


@reverse(np.column_stack, sequence=True, linear=True, samples=[*PAIRS, call([normal(2), normal(2, 3)])])
def column_stack(d: Array, out: Array, tup: Array) -> Array:
    return _cut(d, tup, 1, _length) if _are_few(tup) else axes.cut_like(d, tup, 1, axes.as_column)


@reverse(np.dstack, sequence=True, linear=True, samples=PAIRS)
def dstack(d: Array, out: Array, tup: Array) -> Array:
    return _cut(d, tup, 2, _length) if _are_few(tup) else axes.cut_like(d, tup, 2, np.atleast_3d)


def _with_dtype(op: Any) -> None:
    @composite(op, samples=[call([normal(2), normal(2)], dtype=complex)])
    def joined_as(
        arrays: Array, /, *rest: Any, dtype: DType = None, casting: Option = "same_kind", **named: Any
    ) -> Array:
        joined = op(arrays, *rest, **named)
        return joined if dtype is None else cast(joined, dtype, casting)


for _op in (np.stack, np.concatenate, np.vstack, np.hstack):
    _with_dtype(_op)

if hasattr(np, "row_stack"):

    @composite(np.row_stack, samples=PAIRS[:1])
    def row_stack(tup: Array, **options: Any) -> Array:
        return np.vstack(tup, **options)


@reverse(
    np.block,
    sequence=True,
    shape=shapes.blocked,
    linear=True,
    samples=[call([[normal(2, 2), normal(2, 1)], [normal(2), normal()]]), call([normal(2, 1), np.eye(2)]), MATRIX],
)
def block(d: Array, out: Array, arrays: Array) -> Array:
    return axes.cut_into_blocks(d, arrays)


@reverse(np.r_.__getitem__, sequence=True, linear=True, samples=[call((normal(2), normal(), 1.0)), call(normal(2, 2))])
def rows(d: Array, out: Array, key: Any, /) -> Array:
    if isinstance(key, tuple) and _are_few(key):
        return _cut(d, key, 0, _length)
    return axes.cut_like_key(d, key, 0, np.atleast_1d)


@reverse(np.c_.__getitem__, sequence=True, linear=True, samples=[call((normal(2), normal(2, 3))), call(normal(2))])
def columns(d: Array, out: Array, key: Any, /) -> Array:
    if isinstance(key, tuple) and _are_few(key):
        return _cut(d, key, -1, _length_beside_vectors)
    return axes.cut_like_key(d, key, -1, axes.as_column)


def span(start: Array, stop: Array, step: Any) -> Any:
    """What a slice stands for in `np.r_` and its kin. An imaginary step is a number of points."""
    first = 0 if start is None else start
    if step is not None and np.iscomplexobj(step):
        return np.linspace(first, stop, int(abs(step)))
    return np.arange(first, stop, 1 if step is None else step)


def joined_as_directed(directive: Any, by_columns: bool, parts: Any) -> Any:
    axis, rank, place = peek(gather_scatter.directed, directive, by_columns)
    lifted = [np.reshape(part, peek(gather_scatter.lifted_shape, np.shape(part), rank, place)) for part in parts]
    return np.concatenate(lifted, axis).astype(peek(gather_scatter.common_dtype, parts, False))


def grid(sparse: bool, *spans: Any) -> Any:
    """`np.ogrid` or `np.mgrid`."""
    coordinates = np.meshgrid(*spans, indexing="ij", sparse=sparse)
    return tuple([each + 0.0 for each in coordinates]) if sparse else np.array(coordinates)


@composite(np.append, samples=[call(normal(2, 2), normal()), call(normal(2, 2), normal(1, 2), axis=0)])
def append(arr: Array, values: Array, axis: Axes = None) -> Array:
    return np.concatenate((as_array(arr), as_array(values)), axis)


def _insert_tangent(t: Array, out: Array, arr: Array, obj: Any, values: Array, axis: Axes = None) -> Array:
    return np.insert(t[0], obj, t[2], axis)


@reverse(
    np.insert,
    inputs=3,
    indices=("obj",),
    tangent=_insert_tangent,
    samples=[
        call(normal(3), 0, normal()),
        call(normal(2, 3), 1, normal(2), axis=1),
        call(normal(2, 2), [3, 0, 3], normal(3)),
    ],
)
def insert(d: Array, out: Array, arr: Array, obj: Any, values: Array, axis: Axes = None) -> Array:
    sources = np.insert(axes.numbered(arr), obj, -axes.numbered(values), axis)
    d_arr = axes.gather_back(d, np.maximum(sources, 0), np.shape(arr))
    return d_arr, zeros_for(obj), axes.gather_back(d, np.maximum(-sources, 0), np.shape(values))


def _along(d: Array, axis: int, like: Any) -> Array:
    return np.reshape(axes.sum_of_other_axes(d, axis), np.shape(like))


@reverse(
    np.meshgrid,
    inputs=2,
    outputs=2,
    linear=True,
    samples=[call(normal(2), normal(3)), call(normal(2), normal(3), indexing="ij", sparse=True)],
)
def meshgrid_of_two(
    d: Array, out: Array, x: Array, y: Array, /, *, indexing: str = "xy", sparse: bool = False
) -> Array:
    return _along(d[0], 1 if indexing == "xy" else 0, x), _along(d[1], 0 if indexing == "xy" else 1, y)


@reverse(np.meshgrid, inputs=3, outputs=3, linear=True, samples=[call(normal(2), normal(3), normal(2))])
def meshgrid(
    d: Array, out: Array, x: Array, y: Array, z: Array, /, *, indexing: str = "xy", sparse: bool = False
) -> Array:
    d_x, d_y = meshgrid_of_two(d, out, x, y, indexing=indexing)
    return d_x, d_y, _along(d[2], 2, z)


_SPARSE_VIEWS: Any = type(np.meshgrid(0, copy=False, sparse=True))
"""A list before NumPy 2.5, and then a tuple like the other forms."""


@composite(
    np.meshgrid,
    typed=False,
    samples=[call(normal(2)), call(*[normal(2)] * 4), call(normal(2), normal(3), copy=False, sparse=True)],
)
def meshgrid_of_many(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Array:
    shapes = peek(gather_scatter.mesh_shapes, xi, sparse, indexing)

    def grid_of(n: int, x: Array) -> Array:
        view = np.broadcast_to(np.reshape(x, shapes[n][0]), shapes[n][1])
        return view.copy() if copy else view

    grids = [grid_of(n, x) for n, x in enumerate(xi)]
    return _SPARSE_VIEWS(grids) if sparse and not copy else tuple(grids)


# Splitting. The pieces are slices, so a write to one reaches the whole.


def _piece(a: Array, start: Array, stop: Array, axis: int) -> Array:
    if axis == 0:
        return a[start:stop]
    if axis == -1:
        return a[..., start:stop]
    return a[:, start:stop] if axis == 1 else np.swapaxes(np.swapaxes(a, 0, axis)[start:stop], 0, axis)


def _unrolled(a: Array, n: Array, count: Any, axis: int) -> Any:
    """Split with no loop, so that the compiler knows which slice each piece is, and need not look for it at run
    time.
    """
    last = _piece(a, (count - 1) * n, count * n, axis)
    return (last,) if count == 1 else (*_unrolled(a, n, count - 1, axis), last)


SPLITS = [call(normal(4, 2, 2), 2), call(normal(3, 3, 3), [1, -1])]


@composite(np.array_split, typed=False, samples=[*SPLITS, call(normal(2, 5), 3, axis=-1)])
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Array:
    a = as_array(ary)
    bounds = gather_scatter.split_bounds(a.shape[axis], indices_or_sections)
    return [_piece(a, bounds[i], bounds[i + 1], axis) for i in range(len(bounds) - 1)]


@composite(np.split, typed=False, samples=[*SPLITS, call(normal(2, 6), 3, axis=1), call(normal(5), 5)])
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Array:
    if not isinstance(indices_or_sections, (int, np.integer)):
        return array_split(ary, indices_or_sections, axis)
    a = as_array(ary)
    if a.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    n = a.shape[axis] // indices_or_sections
    if is_literal(indices_or_sections) and 1 <= indices_or_sections <= 4:
        return [*_unrolled(a, n, indices_or_sections, axis)]
    return [_piece(a, i * n, (i + 1) * n, axis) for i in range(indices_or_sections)]


@composite(np.hsplit, typed=False, samples=[*SPLITS, call(normal(4), 2)])
def hsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@composite(np.vsplit, typed=False, samples=SPLITS)
def vsplit(ary: Array, indices_or_sections: Any) -> Array:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


@composite(np.dsplit, typed=False, samples=SPLITS)
def dsplit(ary: Array, indices_or_sections: Any) -> Array:
    if np.ndim(ary) < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return split(ary, indices_or_sections, 2)


cut(gather_scatter.split_bounds, pure=True, numeric=True)


mark(Trait.JOINS, np.stack, np.concatenate, np.hstack, np.vstack)
