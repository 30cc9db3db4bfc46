"""Searches in a sorted grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import separate
from s2sgrad.backends.numba.routines.instructions import select


def bin_of(edges: Any, x: Any) -> Any:
    """`runtime.numpy.signals.bins_of`, for one value."""
    count = edges.shape[0] - 1
    place = (x - edges[0]) * (count / (edges[count] - edges[0]))
    guess = np.int64(min(select(place > 0, place, 0), count - 1))
    return guess if edges[guess] <= x and x < edges[guess + 1] else _searched(edges, x)


@separate
def _searched(edges: Any, x: Any) -> Any:
    low, high = 0, edges.shape[0] - 1
    if not (edges[low] <= x and x <= edges[high]):
        return high
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if edges[middle] <= x else (low, middle)
    return low
