"""Broadcasts that choose their order in memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_SHORT, _LEAST_SIZE = 16, 2000


def with_long_rows(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`ufunc(a, b)`. If its last axis is short, its longest axis is the one that lies together in memory."""
    if a.size * b.size < _LEAST_SIZE or max(a.shape[-1], b.shape[-1]) > _SHORT:
        return ufunc(a, b)
    rank = max(a.ndim, b.ndim)
    pair = [each[(None,) * (rank - each.ndim)] for each in (a, b)]
    shape = list(map(max, pair[0].shape, pair[1].shape))
    fits = all(own in (1, whole) for each in pair for own, whole in zip(each.shape, shape, strict=True))
    longest = max(reversed(range(rank)), key=shape.__getitem__)
    if not fits or math.prod(shape) < _LEAST_SIZE or shape[longest] < 4 * shape[-1]:
        return ufunc(a, b)
    order = [*range(longest), *range(longest + 1, rank), longest]
    result = ufunc(*[np.ascontiguousarray(each.transpose(order)) for each in pair])
    return result.transpose([order.index(axis) for axis in range(rank)])
