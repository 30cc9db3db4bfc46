"""Where an op takes its elements from, and in what shape it leaves them. All of these give constants."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from s2sgrad.runtime.numpy.axes import from_rows, numbered, rows_of
from s2sgrad.runtime.refusals import AdjointRefusal


def is_by_columns(a: Any, order: Any) -> bool:
    """Whether `reshape` reads `a` in Fortran's order."""
    return _letter(a, order) == "F"


def reversed_shape(shape: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).tolist()[::-1])


def reading_order(a: Any, order: Any) -> tuple[int, ...]:
    """The axes of `a` as `ravel` steps along them, the slowest first."""
    a, letter = np.asarray(a), _letter(a, order)
    if letter == "K":
        return tuple(sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis])))
    return tuple(range(a.ndim))[:: -1 if letter == "F" else 1]


def _letter(a: Any, order: Any) -> str:
    letter = str(order or "C").upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return ("F" if np.isfortran(np.asarray(a)) else "C") if letter == "A" else letter


def flat_index(shape: tuple[int, ...], key: Any) -> tuple[Any, ...]:
    """The index that `a.flat[key]` stands for."""
    size = math.prod(shape)
    if not shape and np.ndim(picked := np.arange(1)[key]):  # a Boolean adds an axis, as long as it says
        return (np.bool_(picked.size),)
    if isinstance(key, (int, np.integer, slice)):
        return np.unravel_index(np.asarray(range(size)[key], np.intp), shape)
    if isinstance(key, (list, np.ndarray)) and np.asarray(key).dtype.kind in "iu":
        return np.unravel_index(taken_positions(key, size, "raise"), shape)
    return np.unravel_index(np.arange(size)[key], shape)


def taken_positions(indices: Any, length: int, mode: Any) -> Any:
    """What `np.take` picks from `np.arange(length)`, in a time that does not grow with that length."""
    np.take(np.empty((length, 0)), indices, 0, mode=mode)  # for its errors
    given = np.asarray(indices, np.intp)
    return np.clip(given, 0, length - 1) if mode == "clip" else given % max(length, 1)


def index_on_axis(index: Any, axis: int, rank: int) -> tuple[Any, ...]:
    """The index that applies `index` to one axis, and keeps the others whole."""
    return (*[slice(None)] * (axis % rank), index)


def index_along_axis(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that `np.take_along_axis` and `np.put_along_axis` stand for."""
    if np.ndim(indices) != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    along = normalize_axis_index(axis, len(shape))
    grids = np.indices((*shape[:along], 1, *shape[along + 1 :]), sparse=True)
    return (*grids[:along], indices, *grids[along + 1 :])


def numbered_in_layout(a: Any) -> Any:
    """The position of each element, counted by rows, in an array that is laid out as a copy of `a` would be."""
    places = np.empty_like(a, np.intp)
    places[...] = numbered(places) - 1
    return places


def reordered_by(function: Any, a: Any, axis: Any, /, **options: Any) -> Any:
    """For each element of `a` after a call with `overwrite_input=True`, its position before. `a` is left as it was.

    Such a call moves elements within the lanes that it reduces. Where it drops a `nan`, it repeats another element.
    """
    before = a.copy()
    with warnings.catch_warnings():  # the call that gives the result has warned
        warnings.simplefilter("ignore")
        function(a, **options)
    old, new, places = (rows_of(each, axis) for each in (before, a, numbered(a) - 1))
    a[...] = before
    ascending, lanes = np.sort(before, None), (numbered(old) - 1) // max(old.shape[-1], 1)
    known, wanted = (np.ravel(lanes * a.size + np.searchsorted(ascending, each)) for each in (old, new))
    old_order, new_order = np.argsort(known, kind="stable"), np.argsort(wanted, kind="stable")
    known, wanted = known[old_order], wanted[new_order]
    nth_equal = np.arange(a.size) - np.searchsorted(wanted, wanted)
    found = np.minimum(np.searchsorted(known, wanted) + nth_equal, np.searchsorted(known, wanted, "right") - 1)
    sources = np.empty(a.size, np.intp)
    sources[new_order] = np.ravel(places)[old_order[found]]
    return from_rows(sources, a.shape, axis)


def strided_sources(x: Any, shape: Any, strides: Any) -> Any:
    """The position in `x` of each element that `as_strided` shows."""
    view = np.lib.stride_tricks.as_strided(x, shape, strides)

    def offsets(array: Any) -> Any:
        grids = np.indices(array.shape, sparse=True)
        return sum((grid * stride for grid, stride in zip(grids, array.strides, strict=True)), np.intp(0))

    own, wanted = np.ravel(offsets(np.asarray(x))), offsets(view)
    if not np.all(np.isin(wanted, own)):
        raise AdjointRefusal("`as_strided` reaches outside its array", "Give it the array that holds those elements.")
    order = np.argsort(own)
    return order[np.searchsorted(own[order], wanted)] + 1


def trimmed_index(a: Any, trim: Any, axis: Any) -> Any:
    """The slices that `np.trim_zeros` keeps."""
    kept = np.shape(np.trim_zeros(a, trim) if axis is None else np.trim_zeros(a, trim, axis))
    filled = np.argwhere(a)
    starts = np.min(filled, 0) if "f" in trim.lower() and len(filled) else [0] * len(kept)
    index = [
        slice(None) if length == whole else slice(start, start + length)
        for start, length, whole in zip(starts, kept, np.shape(a), strict=True)
    ]
    return index[0] if len(index) == 1 else tuple(index) or ...


def chosen_places(a: Any, choices: Any, mode: Any) -> Any:
    """Where each result of `np.choose` lies among all the `choices`, flattened and joined."""
    starts = np.cumsum([0, *map(np.size, choices)])
    return np.choose(a, [start + numbered(each) - 1 for start, each in zip(starts, choices, strict=False)], mode=mode)


def common_dtype(choices: Any, default: Any) -> Any:
    return np.result_type(*(each if np.isscalar(each) else np.asarray(each) for each in (*choices, default)))


def common_shape(arrays: Sequence[Any]) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, arrays))


def order_of_copy(view: Any, owns_data: bool, dtype: Any, requirements: Any) -> str | None:
    """The order of the copy that `np.require` makes, if any.

    `view` stands for the array, and need not own its memory.
    """
    wanted = np.require(view, dtype, [each for each in requirements or () if not (owns_data and each[0] in "Oo")])
    return None if wanted is view else "F" if np.isfortran(wanted) else "C"


def directed(directive: str, by_columns: bool) -> tuple[int, int, int]:
    """The axis, least rank and place of an item's own axes that a text directive of `np.r_` or `np.c_` asks for."""
    if directive in ("r", "c"):
        raise AdjointRefusal("this directive makes a `matrix`, which changes what `*` means", "Use `[None]` instead.")
    numbers = [int(number) for number in directive.split(",")]
    axis, rank, place = (*numbers, *((-1, 2, 0) if by_columns else (0, 1, -1))[len(numbers) :])
    return axis, rank, place


def lifted_shape(shape: tuple[int, ...], rank: int, place: int) -> tuple[int, ...]:
    spare = max(rank - len(shape), 0)
    before = min(place + spare + 1 if place < 0 else place, spare)
    return (1,) * before + shape + (1,) * (spare - before)


def mesh_shapes(coordinates: Sequence[Any], sparse: bool, indexing: Any) -> list[tuple[Any, Any]]:
    """For each coordinate of `np.meshgrid`, its shape in a sparse grid and in the one that is asked for."""
    thin = [each.shape for each in np.meshgrid(*map(numbered, coordinates), sparse=True, indexing=indexing)]
    return [(shape, shape if sparse else np.broadcast_shapes(*thin)) for shape in thin]


def split_bounds(length: int, sections: Any) -> Any:
    """Where the pieces of `np.array_split` start, and where the last one ends."""
    if np.ndim(sections):
        return np.array([0, *sections, length])
    if sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    size, extra = divmod(length, int(sections))
    steps = np.arange(int(sections) + 1)
    return steps * size + np.minimum(steps, extra)


def order_with_results_at(axis: int, rank: int, stacked_rank: int) -> tuple[int, ...]:
    """For `apply_along_axis`: the order that moves the axes of each result from the end to where `axis` was."""
    return (*range(axis % rank), *range(rank - 1, stacked_rank), *range(axis % rank, rank - 1))


def piecewise_masks(conditions: Any, rank: int, count: int) -> Any:
    """A mask for each of the `count` pieces of `np.piecewise`. One more piece than conditions takes what is left."""
    is_single = np.isscalar(conditions) or (rank != 0 and not isinstance(conditions[0], (list, np.ndarray)))
    masks = np.asarray([conditions] if is_single else conditions, bool)
    if count not in (len(masks), len(masks) + 1):
        raise ValueError(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} functions are expected"
        )
    return np.concatenate([masks, ~np.any(masks, 0, keepdims=True)])


def reduceat_bounds(length: int, indices: Any) -> Any:
    """A row with the start and the stop of each piece that `reduceat` reduces."""
    starts = np.asarray(indices, np.intp)
    if np.any((starts < 0) | (starts >= length)):
        raise IndexError(f"an index of reduceat is out of bounds [0, {length})")
    return np.stack([starts, np.maximum(np.append(starts[1:], length)[: len(starts)], starts + 1)], axis=1)


def rounds_without_repeats(places: Any) -> list[Any]:
    """Positions in the flattened `places`: of the first mention of each place, then of the second, and so on."""
    flat = np.ravel(places)
    order = np.argsort(flat, kind="stable")
    mentions = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order])
    return np.split(order[np.argsort(mentions, kind="stable")], np.cumsum(np.bincount(mentions))[:-1])


def size_of_draw(size: Any, *parameters: Any) -> Any:
    shape = common_shape(parameters)
    if size is not None and np.broadcast_shapes(shape, size) != np.broadcast_shapes(size):
        raise ValueError(f"Output size {size} is not compatible with broadcast dimensions of inputs {shape}.")
    return shape if size is None else size
