"""Adjoints of ops that work along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from s2sgrad.runtime.refusals import AdjointRefusal

COPYING = ("edge", "reflect", "symmetric", "wrap")
"""The modes in which `np.pad` fills the borders with elements of the array."""


def count(shape: tuple[int, ...], axis: Any) -> int:
    """How many elements a reduction gathers into each result."""
    return math.prod(shape if axis is None else [shape[i] for i in axis] if isinstance(axis, tuple) else [shape[axis]])


def inverse_order(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=lambda position: axes[position] % len(axes)))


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
    for item in key:
        if isinstance(item, (str, slice)):
            raise AdjointRefusal("this key of `np.r_` or `np.c_` is made elsewhere", "Write it in the brackets.")
    return cut_like(d, key, axis, lift)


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


def pad_widths(pad_width: Any, rank: int, mode: Any = "constant") -> Any:
    """A row with the two widths of each axis. Like `np.pad`, it raises for a bad width or mode."""
    if isinstance(pad_width, dict):
        by_axis = {axis % rank: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(rank)]
    if mode != "constant":
        np.pad(np.ones(1), 0, mode)
    return np.broadcast_to(pad_width, (rank, 2))


def without_padding(d: Any, pad_width: Any, shape: tuple[int, ...]) -> Any:
    starts = pad_widths(pad_width, d.ndim)[:, 0].tolist()
    return d[tuple(slice(start, start + length) for start, length in zip(starts, shape, strict=True))]


def folded_padding(d: Any, shape: tuple[int, ...], pad_width: Any, mode: Any) -> Any:
    """Add each border to the elements that it is a copy of."""
    for axis, (before, after) in enumerate(pad_widths(pad_width, d.ndim).tolist()):
        if before or after:
            rows, stop = np.swapaxes(d, 0, axis), before + shape[axis]
            sources, total = np.pad(np.arange(shape[axis]), (before, after), mode), np.copy(rows[before:stop])
            np.add.at(total, sources[:before], rows[:before])
            np.add.at(total, sources[stop:], rows[stop:])
            d = np.swapaxes(total, 0, axis)
    return d


def untiled(d: Any, shape: tuple[int, ...], reps: Any) -> Any:
    counts = (1,) * (d.ndim - np.size(reps)) + tuple(np.ravel(reps).tolist())
    lengths = (1,) * (d.ndim - len(shape)) + shape
    tiles = np.reshape(d, [length for pair in zip(counts, lengths, strict=True) for length in pair])
    return np.reshape(np.sum(tiles, tuple(range(0, 2 * d.ndim, 2))), shape)


def unrepeated(d: Any, shape: tuple[int, ...], repeats: int, axis: int | None) -> Any:
    """NumPy lets a negative count pass if there is nothing to repeat."""
    after = len(shape) if axis is None or not shape else axis % len(shape) + 1
    return np.sum(np.reshape(d, (*shape[:after], max(repeats, 0), *shape[after:])), after)


def sum_of_other_axes(d: Any, axis: int) -> Any:
    return np.sum(d, tuple(other for other in range(d.ndim) if other != axis))


def as_column(array: Any) -> Any:
    return np.reshape(array, (-1, 1)) if np.ndim(array) < 2 else np.asarray(array)


def _reduced_last(rank: int, axis: Any) -> tuple[list[int], list[int]]:
    """The axes that a reduction keeps, and those that it gathers."""
    gathered = list(range(rank) if axis is None else normalize_axis_tuple(axis, rank))
    return [each for each in range(rank) if each not in gathered], gathered


def rows_of(a: Any, axis: Any) -> Any:
    """A copy of `a` with the axes of a reduction made into one, the last."""
    shape = np.shape(a)
    kept, gathered = _reduced_last(len(shape), axis)
    lengths = [*(shape[each] for each in kept), count(shape, tuple(gathered))]
    return np.transpose(a, kept + gathered).copy().reshape(lengths)


def from_rows(rows: Any, shape: tuple[int, ...], axis: Any) -> Any:
    """Undo `rows_of`, for an array of this shape."""
    kept, gathered = _reduced_last(len(shape), axis)
    return np.transpose(np.reshape(rows, [shape[each] for each in kept + gathered]), inverse_order(kept + gathered))


def varies(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """Whether the elements that a reduction gathers differ."""
    top = np.max(a, axis, keepdims=True, initial=-np.inf, where=where)
    return np.any(a != top, axis, keepdims=keepdims, where=where)


def product_of_others(a: Any, axis: Any) -> Any:
    """For each element, the product of the others that a reduction gathers it with. Nothing is divided."""
    rows = rows_of(a, axis)
    others = np.ones_like(rows)
    others[..., 1:] = np.cumprod(rows[..., :-1], axis=-1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], axis=-1)[..., ::-1]
    return from_rows(others, np.shape(a), axis)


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
    total = gather_back(shares, run + 1, firsts.shape)[run]
    for later in np.flatnonzero(wins & ~np.ravel(starts)):  # a tie has no part in the results before it
        total[later] -= np.sum(shares[firsts[run[later]] : later])
    return np.moveaxis(np.where(wins | np.isnan(np.ravel(a)), total, 0).reshape(a.shape), -1, axis)


def running_extreme_tangent(t: Any, out: Any, a: Any, axis: int) -> Any:
    """The mean over the elements so far that equal each result. They all lie in its run of equal results."""
    t, out, a = np.moveaxis(t, axis, -1), np.moveaxis(out, axis, -1), np.moveaxis(a, axis, -1)
    starts = np.ones(a.shape, bool)
    starts[..., 1:] = out[..., 1:] != out[..., :-1]
    wins = np.ravel((a == out) | starts)
    winners = np.flatnonzero(wins)
    totals, counts = np.ravel(t)[winners], np.ones(len(winners), np.real(t).dtype)
    for tie in np.flatnonzero(~np.ravel(starts)[winners]):
        totals[tie] += totals[tie - 1]
        counts[tie] += counts[tie - 1]
    means = (totals / counts)[np.cumsum(wins) - 1].reshape(a.shape)
    return np.moveaxis(np.where(out != out, out, means), -1, axis)


def reduceat_adjoint(d: Any, shape: tuple[int, ...], indices: Any, axis: int) -> Any:
    total = np.zeros(shape, d.dtype)
    rows = np.moveaxis(total, axis, 0)
    for start, stop, part in zip(indices, [*indices[1:], len(rows)], np.moveaxis(d, axis, 0), strict=False):
        rows[start : max(stop, start + 1)] += part
    return total


def numbered(a: Any) -> Any:
    """An array like `a` that counts from 1. An op that only moves elements shows, on it, where each came from."""
    return np.arange(1, np.size(a) + 1).reshape(np.shape(a))


def gather_back(d: Any, sources: Any, shape: tuple[int, ...]) -> Any:
    """Add each element of `d` to the element that `sources` numbers. Zero stands for none."""
    terms = np.ravel(d)
    total = np.zeros(math.prod(shape) + 1, np.result_type(terms.dtype, 0.0))
    np.add.at(total, np.ravel(sources), terms)
    return total[1:].reshape(shape)


def flat(a: Any) -> Any:
    """`a.flat` as an array. The compiler sends subscripts to `a` itself; a write that it misses must not go unseen."""
    elements = np.ravel(a).view()
    elements.flags.writeable = False
    return elements


def strided(x: Any, sources: Any) -> Any:
    """What `as_strided` shows, as a copy."""
    return np.take(x, sources - 1)


def check_mask(a: Any, mask: Any) -> None:
    """Raise what `a[mask]` would."""
    if a.shape != mask.shape:
        a[mask]
