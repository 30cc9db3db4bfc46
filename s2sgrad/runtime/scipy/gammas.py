"""Derivatives of the gamma function and of its ratios, where digamma functions cancel or have poles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def polygamma(n: int, z: Any) -> Any:
    """The derivative of order `n` of the digamma function, for complex numbers too."""
    if n == 0:
        return special.digamma(z)
    zeta = _complex_zeta if np.iscomplexobj(z) else special.zeta
    return (-1) ** (n + 1) * math.factorial(n) * zeta(n + 1, z)


def _complex_zeta(s: int, z: Any) -> Any:
    """Hurwitz's zeta function, by the Euler-Maclaurin formula on the right and by reflection on the left."""
    left = np.real(z) < 0
    right = np.where(left, 1 - z, z)
    last = 1 / (right + 16)
    total = sum((1 / (right + k)) ** s for k in range(16)) + last ** (s - 1) / (s - 1) + last**s / 2
    for k, number in enumerate(BERNOULLI, 1):
        total = total + number * math.comb(s + 2 * k - 2, 2 * k) / (s - 1) * last ** (s + 2 * k - 1)
    lattice = np.array([np.pi, 0.0])  # the sum over all integers, as a polynomial in the cotangent
    for k in range(1, s):
        lattice = np.pi / k * np.convolve([1, 0, 1], np.polyder(lattice))
    cotangent = 1 / np.tan(np.pi * np.where(left, z - np.round(np.real(z)), 0.5))
    return np.where(left, np.polyval(lattice, cotangent) - (-1) ** s * total, total)[()]


def polygamma_gap(n: int, a: Any, h: Any) -> Any:
    """`polygamma(n, a + h) - polygamma(n, a)`, also for a small step `h`, and for a whole one between two poles."""
    close = 1e3 * abs(h) < a
    if not np.count_nonzero(close | (a < 0.5)):
        return polygamma(n, a + h) - polygamma(n, a)
    mirrored = (a < 0.5) & (a + h < 0.5) & (h == np.floor(h))
    a, h = np.where(mirrored, 1.0 - a, a), np.where(mirrored, -1.0 * h, h)
    middle = np.where(close, a + 0.5 * h, 1.0)
    series = h * (polygamma(n + 1, middle) + h * h / 24 * polygamma(n + 3, middle))
    gap = np.where(close, series, polygamma(n, a + h) - polygamma(n, a))
    return np.where(mirrored, (-1) ** n * gap, gap)[()]


def across_zeros(slope: Any, ratio: Any, top: Any, bottom: Any, factor: Any, power: float) -> Any:
    """Mend the `slope` of `ratio = gamma(factor)**power * gamma(top) / gamma(bottom)` as `top` and `bottom` move alike.

    The ratio is 0 at the poles of `gamma(bottom)`, where its logarithmic derivative is infinite. By reflection, it is a
    smooth function times `sin(pi * bottom) / pi`.
    """
    if not np.any(bottom < 0.25):
        return slope
    left = 2.0 * _from_pole(bottom) < np.minimum(_from_pole(top), 0.5)
    top, bottom, factor = np.where(left, top, 1.0), np.where(left, bottom, 0.0), np.where(left, factor, 1.0)
    size = np.exp(power * special.gammaln(factor) + special.gammaln(top) + special.gammaln(1.0 - bottom))
    by_sine = size * special.gammasgn(factor) * special.gammasgn(top) * np.cos(np.pi * bottom)
    return np.where(left, ratio * (special.digamma(top) - special.digamma(1.0 - bottom)) + by_sine, slope)[()]


def binom_by_count(out: Any, n: Any, k: Any) -> Any:
    """The slope of `binom` in `k`, which moves both of the gamma functions that it is divided by."""
    return _by_divisor(out, n, k) - _by_divisor(out, n, n - k)


def _by_divisor(out: Any, n: Any, k: Any) -> Any:
    """The part of that slope that is due to `gamma(k + 1)`. Near its poles it goes by reflection."""
    left = _from_pole(k + 1.0) < 0.25
    if not np.any(left):
        return -out * special.digamma(k + 1.0)
    by_sine = special.beta(np.where(left, n + 1.0, 1.0), np.where(left, -k, 1.0)) * np.cos(np.pi * k)
    return -out * special.digamma(np.where(left, -k, k + 1.0)) - np.where(left, by_sine, 0.0)


def _from_pole(x: Any) -> Any:
    return np.abs(x - np.minimum(np.round(x), 0.0))


def reciprocal_slope(out: Any, x: Any) -> Any:
    """The slope of `rgamma`. On the left it goes by reflection, since the usual formula is `0 * inf` at each zero."""
    is_left, is_flat = np.real(x) < 0.5, x == np.inf
    left, right = np.where(is_left, x, 0.0), np.where(is_left | is_flat, 1.0, x)
    waves = np.where(is_left, special.gamma(1.0 - left) * np.cos(np.pi * left), 0.0)
    return waves - out * special.digamma(np.where(is_left, 1.0 - left, right))
