"""Adjoints of ops on sampled functions and polynomials."""

from __future__ import annotations

import copy
import sys
from typing import Any

import numpy as np

from s2sgrad.runtime.numbers import repair
from s2sgrad.runtime.refusals import AdjointRefusal

_IN_CACHE = 2**14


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
    """The adjoint of `np.interp` for its points.

    On a knot, the slope is that of the segment to its right, or of the last.
    """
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
        d = repair(d * x, d)
    return total


def summed_terms(d: Any, terms: Any) -> Any:
    """The gradient of the coefficients of a series, from a row of its `terms` at each point."""
    column = np.reshape(d, (-1, 1))
    return np.sum(repair(column * terms, column), 0)


def integration_matrix(
    integral: Any, shape: tuple[int, ...], result: tuple[int, ...], m: int, lbnd: Any, scl: Any, axis: int
) -> Any:
    """What `integral` multiplies the coefficients by. It keeps the series `[0]` short, and then loses a slope."""
    matrix = integral(np.eye(shape[axis]), m, [], lbnd, scl)
    if len(matrix) != result[axis]:
        raise AdjointRefusal("NumPy does not lengthen the series [0] to integrate it", "Give it two coefficients.")
    return matrix


def multiplication_table(multiply: Any, left: int, right: int) -> Any:
    """`table[k, i, j]` is the part of term `k` in the product of terms `i` and `j` of a basis."""
    table = np.zeros((left + right - 1, left, right))
    for i, j in np.ndindex(left, right):
        table[: i + j + 1, i, j] = multiply(np.eye(i + 1)[i], np.eye(j + 1)[j])
    return table


def function_of(series: Any, name: str) -> Any:
    """For a series or its class, the function of its basis with this ending: "val" gives `chebval` for `Chebyshev`."""
    module = sys.modules[series.__module__]
    prefix = next(each for each in module.__all__ if each.endswith("vander")).removesuffix("vander")
    return getattr(module, prefix + name)


def check_same_basis(series: Any, other: Any) -> None:
    if not (series.has_sametype(other) and series.has_samedomain(other) and series.has_samewindow(other)):
        raise TypeError("Polynomial types, domains or windows differ")


def conversion(series: Any, domain: Any, kind: Any, window: Any) -> tuple[Any, Any]:
    """A series like the one that `convert` gives, and the matrix that gives its coefficients."""
    count = len(series.coef)
    matrix = np.zeros((count, count))
    for degree in range(count):
        made = series.basis(degree, series.domain, series.window, series.symbol).convert(domain, kind, window)
        matrix[: len(made.coef), degree] = made.coef
    return made, matrix


def lagged_sums(d: Any, x: Any, taps: Any, axis: int) -> Any:
    """For each tap, the sum of `d` times `x` delayed by that many steps."""
    d, x = np.moveaxis(d, axis, 0), np.moveaxis(x, axis, 0)
    return np.reshape([np.sum(d[lag:] * x[: max(len(x) - lag, 0)]) for lag in range(np.size(taps))], np.shape(taps))


def bins_of(values: Any, edges: Any) -> Any:
    """The bin of each value, or their number for one outside them all.

    It guesses that the bins are equally wide, and searches only for the values that this puts in the wrong one.
    """
    count, places = len(edges) - 1, np.empty(len(values), np.intp)
    for start in range(0, len(values), _IN_CACHE):
        part, found = values[start : start + _IN_CACHE], places[start : start + _IN_CACHE]
        with np.errstate(all="ignore"):
            found[:] = (part - float(edges[0])) * np.divide(count, float(edges[-1]) - float(edges[0]))
        np.clip(found, 0, count - 1, out=found)
        wrong = np.flatnonzero(~((part >= edges[:-1].take(found)) & (part < edges[1:].take(found))))
        place = np.searchsorted(edges, part[wrong], side="right") - 1 - (part[wrong] == edges[-1])
        found[wrong] = np.where(place < 0, count, place)
    return places


def bin_places(columns: Any, edges: Any) -> Any:
    """The flat position of the bin of each sample, or the number of bins for one that lies outside them all."""
    found = [bins_of(np.ravel(column), bounds) for column, bounds in zip(columns, edges, strict=True)]
    counts = [len(bounds) - 1 for bounds in edges]
    outside = np.any([place == count for place, count in zip(found, counts, strict=True)], axis=0)
    return np.where(outside, np.prod(counts), np.ravel_multi_index(found, counts, mode="clip"))


def whole_power(power: Any) -> int:
    """The exponent of a polynomial."""
    if power != int(power) or power < 0:
        raise ValueError("Power must be a non-negative integer.")
    return int(power)


def order_of(coefficients: Any) -> int:
    """The degree of a `poly1d`, in which leading zeros do not count."""
    return np.poly1d(coefficients).order


def untrimmed(series: Any) -> Any:
    """A copy that is marked as one from which NumPy would have dropped trailing zeros."""
    marked = copy.copy(series)
    marked._is_untrimmed = True
    return marked


def is_untrimmed(series: Any) -> bool:
    return hasattr(series, "_is_untrimmed")
