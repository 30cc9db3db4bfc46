"""Derivatives whose textbook formula fails somewhere, and so needs more than one expression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.runtime.numbers import has_nan
from s2sgrad.runtime.refusals import AdjointRefusal


def share(x: Any, y: Any) -> Any:
    """`exp(x) / (exp(x) + exp(y))`, without overflow, and one half where both are the same infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        return 1.0 / (1.0 + np.exp(np.where(x == y, 0, y - x)))


def shares(a: Any, axis: Any) -> Any:
    """`share` among all the elements along an axis: the softmax."""
    top = np.max(a, axis, keepdims=True, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(np.where(a == top, 0, a - top))
    return weights / np.sum(weights, axis, keepdims=True)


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
    if x <= 0:
        return digamma(1 - x) - math.pi / math.tan(math.pi * (x % 1)) if x % 1 else math.nan
    total = 0.0
    while x < 14:
        total, x = total - 1 / x, x + 1
    s = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))


def refuse_order(d: Any) -> Any:
    raise AdjointRefusal(
        "this special function has no gradient in its order or shape parameter",
        "Wrap that argument in stop_gradient(...), or give the function a rule with override=True.",
    )
