"""Adjoints of ops on sampled functions and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np


def _locate(x: Any, xp: Any) -> tuple[Any, Any, Any]:
    """The knots on either side of each point, and how far along it is. Outside, both are the nearest knot."""
    after = np.searchsorted(xp, x, side="right")
    after = np.where(x == xp[-1], len(xp) - 1, after)
    low, high = np.maximum(after - 1, 0), np.minimum(after, len(xp) - 1)
    width = xp[high] - xp[low]
    return low, high, np.where(width == 0, low != high, (x - xp[low]) / np.where(width == 0, 1, width))


def _onto_knots(d: Any, x: Any, xp: Any) -> Any:
    low, high, along = _locate(x, xp)
    total = np.zeros(len(xp), np.result_type(d, 0.0))
    np.add.at(total, low, d * (1.0 - along))
    np.add.at(total, high, d * along)
    return total


def interp_by_points(d: Any, x: Any, xp: Any, fp: Any) -> Any:
    """On a knot, the slope is that of the segment to its right, or of the last one."""
    low, high, _ = _locate(x, xp)
    width = xp[high] - xp[low]
    return np.where(width == 0, 0, d * (fp[high] - fp[low]) / np.where(width == 0, 1, width))[()]


def interp_by_knots(d: Any, x: Any, xp: Any, fp: Any) -> Any:
    return -_onto_knots(interp_by_points(d, x, xp, fp), x, xp)


def interp_by_values(d: Any, x: Any, xp: Any, left: Any, right: Any) -> Any:
    filled = ((x < xp[0]) & (left is not None)) | ((x > xp[-1]) & (right is not None))
    return _onto_knots(np.where(filled, 0, d), x, xp)


def as_full(d: Any, a: Any, b: Any, late: bool = False) -> Any:
    """The adjoint of the middle of a convolution, extended with zeros to all of it. `late` rounds the middle up."""
    spare = np.add(np.shape(a) or 1, np.shape(b) or 1) - 1 - np.shape(d)
    before = (spare + late) // 2
    return np.pad(d, np.stack([before, spare - before], axis=1)) if np.any(spare) else d


def polyval_by_coefficients(d: Any, count: int, x: Any) -> Any:
    """Highest power first."""
    total = np.zeros(count, np.result_type(d, x))
    for power in range(count):
        total[-1 - power] = np.sum(d)
        d = np.where(d == 0, 0, d * x)
    return total


def lagged_sums(d: Any, x: Any, taps: Any, axis: int) -> Any:
    """For each tap, the sum of `d` times `x` delayed by that many steps."""
    d, x = np.moveaxis(d, axis, 0), np.moveaxis(x, axis, 0)
    return np.reshape([np.sum(d[lag:] * x[: max(len(x) - lag, 0)]) for lag in range(np.size(taps))], np.shape(taps))
