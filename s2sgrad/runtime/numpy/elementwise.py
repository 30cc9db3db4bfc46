"""Derivatives whose textbook formula fails somewhere, and so needs more than one expression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import has_nan


def share(x: Any, y: Any) -> Any:
    """`exp(x) / (exp(x) + exp(y))`, without overflow, and one half where both are the same infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        return 1.0 / (1.0 + np.exp(np.where(x == y, 0, y - x)))


def shares(a: Any, axis: Any) -> Any:
    """`share` among all the elements along an axis: the softmax."""
    top = stop_gradient(np.max(a, axis, keepdims=True, initial=-np.inf))
    with np.errstate(invalid="ignore"):
        weights = np.exp(np.where((a == top) & np.isinf(top), 0, a - top))
    return weights / np.sum(weights, axis, keepdims=True)


def finite_or_zero(x: Any) -> Any:
    """`x` with 0 in place of each infinity. An array that has none is given back itself."""
    if type(x) is not np.ndarray:
        return x if abs(x) != math.inf else type(x)(0)
    infinite = np.isinf(x)
    return np.where(infinite, 0, x) if np.count_nonzero(infinite) else x


def shortest_length(dtype: Any) -> float:
    """Below this, the squares that a 2-norm adds up have lost digits to underflow."""
    return 1e-150 if dtype.itemsize >= 8 and dtype != np.complex64 else 1e-17


def direction(x: Any, size: Any) -> Any:
    """`x / size`, or 0 for a zero vector. `size` is its 2-norm with the axes kept, and may have overflowed."""
    least = shortest_length(x.dtype)
    if np.ndim(size) == 0 and least <= size < math.inf:
        return x / size
    spoilt = (size < least) | (size == math.inf)
    if not np.count_nonzero(spoilt):
        return x / size
    if np.any(x, where=spoilt):
        axes = tuple(axis for axis in range(-x.ndim, 0) if np.ndim(size) < -axis or np.shape(size)[axis] == 1)
        largest = np.max(np.abs(x), axes, keepdims=True)
        x = x / np.where(spoilt & (largest > 0), largest, 1)
        size = np.where(spoilt, np.sqrt(np.sum(np.abs(x) ** 2, axes, keepdims=True)), size)
    return x / (size + (size == 0))


def radial_adjoint(d: Any, x: Any, size: Any) -> Any:
    """`d * x / size`, and 0 where `size` is. Its own derivative is `nan` there; see `rules.singularities`."""
    return d * (x * (size != 0) / (size + (size == 0)))


def radial_tangent(t: Any, x: Any, size: Any) -> Any:
    """The tangent that goes with `radial_adjoint`. Its own derivative is `nan` only where `t` is not 0."""
    return radial_adjoint(t, x, size)


def halve_ties(gradient: Any, d: Any, x: Any, y: Any) -> Any:
    """`gradient` is `d` where `x` won and `d * 0` elsewhere. Ties get half; a loser gets zero, even of `inf`."""
    ties = x == y
    if not isinstance(gradient, np.ndarray):
        return 0.5 * d if ties else gradient if gradient == gradient or d != d else type(gradient)(0)
    if has_nan(gradient):
        gradient = np.where(np.isnan(gradient) & ~np.isnan(d), 0, gradient)
    return np.where(ties, 0.5 * d, gradient) if np.any(ties) else gradient


def share_among_ties(d: Any, a: Any, extreme: Any, axis: Any) -> Any:
    """`d` shared equally among the elements of `a` that equal their `extreme`. A `nan` wins everywhere, loudly."""
    winners = a == extreme
    if np.count_nonzero(winners) != np.size(extreme) or np.any(extreme != extreme):
        lost = extreme != extreme
        winners = winners | lost
        d = np.where(lost & (d != 0), extreme, d) / np.sum(winners, axis, np.real(extreme).dtype, keepdims=True)
    return np.where(winners, d, 0.0)


def is_lopsided(a: Any) -> bool:
    """Whether a factor is so small that the slope of a quotient by it would cancel to noise."""
    sizes = np.abs(a)
    return bool(np.any(sizes < np.finfo(sizes.dtype).eps ** 0.5 * np.max(sizes, initial=0)))


def _recurrence(terms: Any, factors: Any) -> Any:
    """`y[i] = terms[i] + factors[i] * y[i - 1]` along the first axis, by doubling."""
    reach = 1
    while reach < len(terms):
        terms = np.concatenate((terms[:reach], terms[reach:] + factors[reach:] * terms[:-reach]))
        factors = np.concatenate((factors[:reach], factors[reach:] * factors[:-reach]))
        reach *= 2
    return terms


def cumprod_undivided(d: Any, out: Any, a: Any, axis: int, forward: bool) -> Any:
    """The tangent or the adjoint of `cumprod`, without dividing by its factors."""
    given, products, factors = np.moveaxis(d, axis, 0), np.moveaxis(out, axis, 0), np.moveaxis(a, axis, 0)
    before = np.concatenate((np.ones_like(products[:1]), products[:-1]))
    if forward:
        return np.moveaxis(_recurrence(given * before, factors), 0, axis)
    return np.moveaxis(before * _recurrence(given[::-1], np.roll(factors[::-1], 1, 0))[::-1], 0, axis)


def bessel_i1(x: Any) -> Any:
    """The slope of `np.i0`. The midpoint rule on its integral over a period is exact to rounding until it overflows."""
    total = np.zeros_like(x, np.result_type(x, 0.0))
    for node in range(64):
        cosine = math.cos(math.pi * (node + 0.5) / 128)
        total = total + np.sinh(cosine * x) * (cosine / 64)
    return total


def sinc(x: Any) -> Any:
    angle = np.pi * x
    near = np.abs(angle) < 0.1
    far, square = np.where(near, 1, angle), angle * angle
    series = -angle / 3 * (1 - square / 10 * (1 - square / 28 * (1 - square / 54 * (1 - square / 88))))
    return np.pi * np.where(near, series, (np.cos(far) - np.sin(far) / far) / far)


def digamma(x: float) -> float:
    if x == -math.inf:
        return math.nan
    if x <= 0:
        return digamma(1 - x) - math.pi / math.tan(math.pi * (x - round(x))) if x != round(x) else math.nan
    total = 0.0
    while x < 14:
        total, x = total - 1 / x, x + 1
    s = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
