"""The pieces of `ndimage.map_coordinates`: its prefilter, and the samples and weights around a point."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import ndimage

_SHORT = 48
"""On a longer axis, what SciPy's filter leaves out at the ends is below rounding."""


def prefiltered(a: Any, order: int, mode: str, transposed: bool) -> Any:
    """The coefficients of the spline through the samples, or the transpose of that linear map."""
    a = np.array(a, np.result_type(a, np.float64))
    if not transposed:
        return ndimage.spline_filter(a, order, a.dtype, mode)
    for axis in range(a.ndim):
        a = np.moveaxis(_transposed(np.moveaxis(a, axis, -1), order, mode), -1, axis)
    return a


def _transposed(a: Any, order: int, mode: str) -> Any:
    """The filter is symmetric, once the ends of a mirrored line, which no reflection repeats, count half."""
    length = a.shape[-1]
    if length <= _SHORT:
        return a @ ndimage.spline_filter1d(np.eye(length), order, 0, mode=mode)
    counts = np.ones(length)
    counts[[0, -1]] = 1.0 if mode in ("nearest", "reflect", "grid-mirror", "grid-wrap") else 0.5
    return counts * ndimage.spline_filter1d(a / counts, order, -1, a.dtype, mode)


def polynomials(order: int) -> Any:
    """A column for each sample around a point: its weight, in falling powers of the point's way through its piece."""

    def coefficient(power: int, tap: int) -> float:
        steps = range(order - tap + 1)
        total = sum((-1) ** j * math.comb(order + 1, j) * (order - tap - j) ** (order - power) for j in steps)
        return float(math.comb(order, power) * total / math.factorial(order))

    return np.array([[coefficient(power, tap) for tap in range(order + 1)] for power in range(order, -1, -1)])


def _extended(index: Any, length: int, mode: str) -> Any:
    """The sample that stands at each index beyond the ends; -1 for the constant."""
    if mode == "grid-constant":
        return np.where((index >= 0) & (index < length), index, -1)
    if mode == "nearest" or length == 1:
        return np.clip(index, 0, length - 1)
    if mode == "grid-wrap":
        return index % length
    repeats = int(mode in ("reflect", "grid-mirror"))
    period = 2 * (length - 1 + repeats)
    return np.minimum(index % period, period - repeats - index % period)


def is_constant(coordinates: Any, shape: tuple[int, ...], mode: str) -> Any:
    """Which points get `cval` outright."""
    inside = (coordinates >= 0) & (coordinates <= np.array(shape)[:, None] - 1)
    return ~np.all(inside, axis=0) & (mode == "constant")


def stencil(coordinates: Any, shape: tuple[int, ...], order: int, mode: str, margin: int) -> tuple[Any, Any]:
    """The way of each coordinate through its piece, and the flat positions of the samples around each point.

    `shape` includes the margin. A point on the last sample belongs to the piece before it, which lies inside.
    """
    if order == 0:
        numbers = np.arange(math.prod(shape)).reshape(shape)
        return 0.0 * coordinates, ndimage.map_coordinates(numbers, coordinates, None, 0, mode, -1)[:, None]
    ways, places = [], np.zeros((coordinates.shape[1], 1), np.intp)
    for given, length in zip(coordinates, shape, strict=True):
        x = given + margin
        if mode == "wrap" and length > 1:
            x = np.where(x < 0, length - 1 - -x % (length - 1), np.where(x > length - 1, x % (length - 1), x))
        x = x + (0.0 if order % 2 else 0.5)
        piece = np.floor(x) - ((x == length - 1) & (order % 2 == 1))
        first = np.clip(np.nan_to_num(piece), -1e15, 1e15).astype(np.intp) - order // 2
        taps = _extended(first[:, None] + np.arange(order + 1), length, mode)[:, None, :]
        places = np.where((places[:, :, None] < 0) | (taps < 0), -1, places[:, :, None] * length + taps)
        places = places.reshape(len(x), places.shape[1] * (order + 1))
        ways.append(x - piece)
    return np.array(ways), np.where(is_constant(coordinates, shape, mode)[:, None], -1, places)
