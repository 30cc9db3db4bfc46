"""Adjoints of ops that work along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def count(shape: tuple[int, ...], axis: Any) -> int:
    """How many elements a reduction gathers into each result."""
    return math.prod(shape if axis is None else [shape[i] for i in axis] if isinstance(axis, tuple) else [shape[axis]])


def inverse_order(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=lambda position: axes[position] % len(axes)))


def flattening_order(a: Any, order: str) -> Any:
    """An array like `a` whose elements give their own positions once it is flattened in this order."""
    if order == "A":
        order = "F" if np.isfortran(a) else "C"
    if order != "K":
        return np.arange(a.size).reshape(a.shape, order=order)  # type: ignore[call-overload]
    slowest_first = sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))
    return np.arange(a.size).reshape([a.shape[axis] for axis in slowest_first]).transpose(inverse_order(slowest_first))


def cut_like(d: Any, arrays: Sequence[Any], axis: int | None, lift: Callable[[Any], Any] = np.asarray) -> Any:
    """Undo a concatenation, along `axis`, of the `arrays` after `lift` gave each its rank."""
    pieces, start = [], 0
    before = (slice(None),) * (0 if axis is None else axis % d.ndim)
    for array in arrays:
        stop = start + (np.size(array) if axis is None else lift(array).shape[axis])
        pieces.append(d[(*before, slice(start, stop))].reshape(np.shape(array)))
        start = stop
    return np.stack(pieces) if isinstance(arrays, np.ndarray) else pieces


def as_column(array: Any) -> Any:
    return np.reshape(array, (-1, 1)) if np.ndim(array) < 2 else np.asarray(array)


def product_of_others(a: Any, axis: Any) -> Any:
    """For each element, the product of the others that a reduction gathers it with. Nothing is divided."""
    a = np.asarray(a)
    axes = list(range(a.ndim)) if axis is None else [i % a.ndim for i in np.atleast_1d(axis)]
    last = list(range(a.ndim - len(axes), a.ndim))
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], count(a.shape, tuple(axes)))
    others = np.ones_like(rows)
    others[..., 1:] = np.cumprod(rows[..., :-1], axis=-1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], axis=-1)[..., ::-1]
    return np.moveaxis(others.reshape(moved.shape), last, axes)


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


def numbered(a: Any) -> Any:
    """An array like `a` that counts from 1. An op that only moves elements shows, on it, where each came from."""
    return np.arange(1, np.size(a) + 1).reshape(np.shape(a))


def gather_back(d: Any, sources: Any, shape: tuple[int, ...]) -> Any:
    """Add each element of `d` to the element that `sources` numbers. Zero stands for none."""
    total = np.zeros(math.prod(shape) + 1, np.result_type(d, 0.0))
    np.add.at(total, np.ravel(sources), np.ravel(d))
    return total[1:].reshape(shape)
