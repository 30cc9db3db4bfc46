"""Adjoints of ops that work along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.runtime.refusals import AdjointRefusal


def count(shape: tuple[int, ...], axis: Any) -> int:
    """How many elements a reduction gathers into each result."""
    return math.prod(shape if axis is None else [shape[i] for i in axis] if isinstance(axis, tuple) else [shape[axis]])


def inverse_order(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=lambda position: axes[position] % len(axes)))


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


def cut_like(d: Any, arrays: Sequence[Any], axis: int | None, lift: Callable[[Any], Any] = np.asarray) -> Any:
    """Undo a concatenation, along `axis`, of the `arrays` after `lift` gave each its rank."""
    pieces, start = [], 0
    before = (slice(None),) * (0 if axis is None else axis % d.ndim)
    for array in arrays:
        stop = start + (np.size(array) if axis is None else lift(array).shape[axis])
        pieces.append(d[(*before, slice(start, stop))].reshape(np.shape(array)))
        start = stop
    return np.stack(pieces) if isinstance(arrays, np.ndarray) else pieces


def cut_like_key(d: Any, key: Any, axis: int, lift: Callable[[Any], Any]) -> Any:
    """Undo `np.r_[key]` or `np.c_[key]`."""
    if not isinstance(key, tuple):
        return np.reshape(d, np.shape(key))
    if any(isinstance(item, str) for item in key):
        raise AdjointRefusal("`np.r_` and `np.c_` have no gradient with a text directive", "Use np.concatenate.")
    bounds = [bound for item in key if isinstance(item, slice) for bound in (item.start, item.stop, item.step)]
    if any(isinstance(bound, (float, np.floating, np.ndarray)) for bound in bounds):
        raise AdjointRefusal("`np.r_` and `np.c_` have no gradient with a range of floats", "Use np.arange for it.")
    return cut_like(d, [np.r_[item] if isinstance(item, slice) else item for item in key], axis, lift)


def cut_into_blocks(d: Any, arrays: Any) -> Any:
    """Undo `np.block`."""

    def depth(nest: Any) -> int:
        return 1 + depth(nest[0]) if isinstance(nest, list) else 0

    def extent(nest: Any, axis: int) -> int:
        if isinstance(nest, list):
            return extent(nest[0], axis)
        return int(np.shape(nest)[axis]) if np.ndim(nest) >= -axis else 1

    def cut(part: Any, nest: Any, axis: int) -> Any:
        if not isinstance(nest, list):
            return np.reshape(part, np.shape(nest))
        pieces = np.split(part, np.cumsum([extent(item, axis) for item in nest[:-1]], dtype=int), axis)
        return [cut(piece, item, axis + 1) for piece, item in zip(pieces, nest, strict=True)]

    return cut(d, arrays, -depth(arrays))


def split_bounds(length: int, sections: Any) -> Any:
    """Where the pieces of `np.array_split` start, and where the last one ends."""
    if np.ndim(sections):
        return np.array([0, *sections, length])
    if sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    size, extra = divmod(length, int(sections))
    steps = np.arange(int(sections) + 1)
    return steps * size + np.minimum(steps, extra)


def without_padding(d: Any, pad_width: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {axis % d.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(d.ndim)]
    starts = np.broadcast_to(pad_width, (d.ndim, 2))[:, 0].tolist()
    return d[tuple(slice(start, start + length) for start, length in zip(starts, shape, strict=True))]


def sum_of_other_axes(d: Any, axis: int) -> Any:
    return np.sum(d, tuple(other for other in range(d.ndim) if other != axis))


def common_dtype(choices: Any, default: Any) -> Any:
    return np.result_type(*(each if np.isscalar(each) else np.asarray(each) for each in (*choices, default)))


def as_column(array: Any) -> Any:
    return np.reshape(array, (-1, 1)) if np.ndim(array) < 2 else np.asarray(array)


def as_rows(a: Any, axis: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`a` with the axes of a reduction made into one, the last; and the function that undoes this."""
    a = np.asarray(a)
    axes = list(range(a.ndim)) if axis is None else [i % a.ndim for i in np.atleast_1d(axis)]
    last = list(range(a.ndim - len(axes), a.ndim))
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], count(a.shape, tuple(axes)))
    return rows, lambda changed: np.moveaxis(changed.reshape(moved.shape), last, axes)


def product_of_others(a: Any, axis: Any) -> Any:
    """For each element, the product of the others that a reduction gathers it with. Nothing is divided."""
    rows, restore = as_rows(a, axis)
    others = np.ones_like(rows)
    others[..., 1:] = np.cumprod(rows[..., :-1], axis=-1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], axis=-1)[..., ::-1]
    return restore(others)


def cumprod_adjoint(d: Any, out: Any, a: Any, axis: int) -> Any:
    if np.all(out != 0):
        return np.flip(np.cumsum(np.flip(d * out, axis), axis), axis) / a
    a, out, total = (
        np.moveaxis(a, axis, 0),
        np.moveaxis(out, axis, 0),
        np.moveaxis(d, axis, 0) * np.ones_like(out.flat[0]),
    )
    for i in range(len(a) - 2, -1, -1):
        total[i] += total[i + 1] * a[i + 1]
    total[1:] *= out[:-1]
    return np.moveaxis(total, 0, axis)


def cumprod_tangent(t: Any, out: Any, a: Any, axis: int) -> Any:
    if np.all(out != 0):
        return out * np.cumsum(t / a, axis)
    a, out, total = np.moveaxis(a, axis, 0), np.moveaxis(out, axis, 0), np.moveaxis(t, axis, 0).astype(out.dtype)
    for i in range(1, len(a)):
        total[i] = total[i] * out[i - 1] + total[i - 1] * a[i]
    return np.moveaxis(total, 0, axis)


def running_extreme_adjoint(d: Any, out: Any, a: Any, axis: int) -> Any:
    """Each result is shared equally among the elements so far that equal it."""
    d, out, a = (np.moveaxis(each, axis, -1) for each in (d, out, a))
    starts = np.ones(a.shape, bool)
    starts[..., 1:] = out[..., 1:] != out[..., :-1]
    run, wins = np.cumsum(starts) - 1, np.ravel(a == out)
    firsts = np.flatnonzero(starts)
    seen = np.cumsum(wins)
    shares = np.ravel(d) / (seen - (seen - wins)[firsts][run])
    total = np.bincount(run, shares)[run]
    for later in np.flatnonzero(wins & ~np.ravel(starts)):  # a tie has no part in the results before it
        total[later] -= np.sum(shares[firsts[run[later]] : later])
    return np.moveaxis(np.where(wins | np.isnan(np.ravel(a)), total, 0).reshape(a.shape), -1, axis)


def reduceat_adjoint(d: Any, shape: tuple[int, ...], indices: Any, axis: int) -> Any:
    total = np.zeros(shape, d.dtype)
    rows = np.moveaxis(total, axis, 0)
    for start, stop, part in zip(indices, [*indices[1:], len(rows)], np.moveaxis(d, axis, 0), strict=False):
        rows[start : max(stop, start + 1)] += part
    return total


def quantile_adjoint(d: Any, a: Any, q: Any, axis: Any, skip_nan: bool) -> Any:
    """Each result lies between two neighbours in sorted order. Unless they are skipped, a `nan` stays loud."""
    rows, restore = as_rows(a, axis)
    if not rows.size:
        return np.zeros(np.shape(a))
    rows = rows.reshape(-1, rows.shape[-1])
    d, order, each = np.reshape(d, (-1, len(rows))), np.argsort(rows, kind="stable"), np.arange(len(rows))
    missing = np.isnan(rows)
    place = np.reshape(q, (-1, 1)) * np.maximum(np.sum(~missing, axis=1) - 1, 0)
    total, beyond = np.zeros(rows.shape, d.dtype), place % 1
    np.add.at(total, (each, order[each, np.floor(place).astype(int)]), d * (1 - beyond))
    np.add.at(total, (each, order[each, np.ceil(place).astype(int)]), d * beyond)
    spoilt = np.any(missing, axis=1) & np.any(d != 0, axis=0)
    return restore(np.where(missing, 0, total) if skip_nan else np.where(spoilt[:, None], np.nan, total))


def numbered(a: Any) -> Any:
    """An array like `a` that counts from 1. An op that only moves elements shows, on it, where each came from."""
    return np.arange(1, np.size(a) + 1).reshape(np.shape(a))


def gather_back(d: Any, sources: Any, shape: tuple[int, ...]) -> Any:
    """Add each element of `d` to the element that `sources` numbers. Zero stands for none."""
    total = np.zeros(math.prod(shape) + 1, np.result_type(d, 0.0))
    np.add.at(total, np.ravel(sources), np.ravel(d))
    return total[1:].reshape(shape)
