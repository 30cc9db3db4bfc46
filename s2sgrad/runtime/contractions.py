"""Adjoints of products between arrays of any rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.axes import inverse_order
from s2sgrad.runtime.numbers import unbroadcast


def are_plain(a: Any, b: Any) -> bool:
    """Whether each is a vector or a matrix."""
    return np.ndim(a) in (1, 2) and np.ndim(b) in (1, 2)


def _as_matrices(d: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    if b.ndim == 1:
        d, b = np.expand_dims(d, -1), b[:, None]
    if a.ndim == 1:
        d, a = np.expand_dims(d, -2), a[None]
    return d, a, b


def matmul_by_first(d: Any, a: Any, b: Any) -> Any:
    d, left, right = _as_matrices(d, a, b)
    return unbroadcast(d @ right.mT, left.shape).reshape(a.shape)


def matmul_by_second(d: Any, a: Any, b: Any) -> Any:
    d, left, right = _as_matrices(d, a, b)
    if right.ndim == 2 and left.size and d.size:  # one product over the whole stack, not one for each matrix in it
        left, d = left.reshape(-1, left.shape[-1]), d.reshape(-1, d.shape[-1])
    return unbroadcast(left.mT @ d, right.shape).reshape(b.shape)


def _split_axes(a: Any, b: Any, axes: Any) -> tuple[list[int], list[int], list[int], list[int]]:
    """The axes of `a` that are summed and those that are kept, then the same for `b`."""
    ranks = np.ndim(a), np.ndim(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    summed = [[int(axis) % rank for axis in np.atleast_1d(side)] for side, rank in zip(pair, ranks, strict=True)]
    kept = [[axis for axis in range(rank) if axis not in side] for side, rank in zip(summed, ranks, strict=True)]
    return summed[0], kept[0], summed[1], kept[1]


def tensordot_by_first(d: Any, a: Any, b: Any, axes: Any) -> Any:
    summed_a, kept_a, summed_b, kept_b = _split_axes(a, b, axes)
    product = np.tensordot(d, b, (list(range(len(kept_a), np.ndim(d))), kept_b))
    return product.transpose(inverse_order(kept_a + [summed_a[summed_b.index(axis)] for axis in sorted(summed_b)]))


def tensordot_by_second(d: Any, a: Any, b: Any, axes: Any) -> Any:
    summed_a, kept_a, summed_b, kept_b = _split_axes(a, b, axes)
    product = np.tensordot(a, d, (kept_a, list(range(len(kept_a)))))
    return product.transpose(inverse_order([summed_b[summed_a.index(axis)] for axis in sorted(summed_a)] + kept_b))
