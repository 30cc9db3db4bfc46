"""The slopes of the incomplete gamma and beta functions in their shape parameters, which have no closed form.

Each tail is a known factor over a continued fraction, which is differentiated term by term from its far end. The terms
needed grow with the shapes. So for large ones the slope of the tail's logarithm is found as the mean, over that tail,
of the slope of the density's logarithm.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy.gammas import polygamma_gap

_LARGE = 1000.0


def _depth(size: Any) -> int:
    """Enough terms for double precision, on the side where a fraction converges quickly."""
    return 60 + int(8 * np.sqrt(np.max(np.where(size < _LARGE, np.abs(size), 0.0), initial=0.0)))


def _node(step: int) -> tuple[float, float]:
    """A point and its weight in the double exponential rule for the half line."""
    point = math.exp(step / 8 - math.exp(-step / 8))
    return point, point * (1.0 + math.exp(-step / 8))


def gamma_by_shape(a: Any, x: Any) -> Any:
    """The slope of `gammainc` in `a`."""
    flat, large = (x == 0) | (x == np.inf) | (a == np.inf), a > _LARGE
    x = np.where(flat, 1.0, x)
    slope = _gamma_by_fraction(np.where(large, 1.0, a), x)
    if np.any(large):
        slope = np.where(large, _gamma_by_quadrature(np.where(large, a, _LARGE), x), slope)
    return np.where(flat, 0.0, slope)[()]


def _gamma_by_fraction(a: Any, x: Any) -> Any:
    """The slope by the series of the lower tail below the mode, and by the fraction of the upper tail above."""
    low = x < a + 1.0
    near, far = np.where(low, x, a), np.where(low, a + 1.0, x)
    series, d_series, fraction, d_fraction = 1.0, 0.0, far, 0.0
    for n in range(_depth(a) + 40, 0, -1):
        ratio = near / (a + n)
        series, d_series = 1.0 + ratio * series, ratio * (d_series - series / (a + n))
        ratio = n * (a - n) / fraction
        fraction, d_fraction = far + (2 * n - 1) - a + ratio, (n - ratio * d_fraction) / fraction - 1.0
    factor = np.exp(a * np.log(x) - x - special.gammaln(a + 1.0))
    d_log = np.log(x) - special.digamma(a + 1.0)
    below, above = series * d_log + d_series, (a * (d_fraction / fraction - d_log) - 1.0) / fraction
    return factor * np.where(low, below, above)


def _gamma_by_quadrature(a: Any, x: Any) -> Any:
    """The slope by an integral over `log(t / x)`, away from the mode."""
    side = np.where(x < a, -1.0, 1.0)
    width = stop_gradient(side / (np.abs(x - a) + np.sqrt(x)))
    mass = moment = 0.0 * width
    for step in range(-28, 36):
        point, weight = _node(step)
        shift = width * point
        share = weight * np.exp(a * shift - x * np.expm1(shift))
        mass, moment = mass + share, moment + share * shift
    excess = (0.5 + (1 / 12 - 1 / (120 * a * a)) / a) / a  # of `log(a)` over `digamma(a)`
    tail = np.where(x < a, special.gammainc(a, x), -special.gammaincc(a, x))
    return tail * (np.log(x / a) + excess + moment / mass)


def is_low(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """Whether `x`, which is `1 - rest`, lies below the bulk of the beta distribution."""
    return x * (b + 1.0) < rest * (a + 1.0)


def beta_by_first(a: Any, b: Any, x: Any) -> Any:
    """The slope of `betainc` in `a`."""
    low = is_low(a, b, x, 1.0 - x)
    return np.where(low, special.betainc(a, b, x), -special.betaincc(a, b, x)) * log_tail_by_first(a, b, x, 1.0 - x)


def beta_by_second(a: Any, b: Any, x: Any) -> Any:
    """The slope of `betainc` in `b`."""
    low = is_low(b, a, 1.0 - x, x)
    return np.where(low, -special.betaincc(a, b, x), special.betainc(a, b, x)) * log_tail_by_first(b, a, 1.0 - x, x)


def log_tail_by_first(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """The slope in `a` of the logarithm of `betainc` where `x` is low, and of `betaincc` elsewhere.

    It is finite where that tail is empty, so that the product of the two is 0.
    """
    low, large = is_low(a, b, x, rest), (a + b > _LARGE) & (a > 0.01) & (b > 0.01)
    log = np.where(x < 0.5, np.log(x + (x == 0)), np.log1p(-np.where(x < 0.5, 0.0, rest)))
    slope = _beta_by_fraction(a, b, np.where(large, 0.0, np.where(low, x, rest)), low, np.where(large, 0.0, a + b))
    slope = slope + special.digamma(a + b) - special.digamma(a + low)
    if np.any(large):
        slope = np.where(large, polygamma_gap(0, a, b) + _beta_by_quadrature(a, b, x, rest, low), slope)
    return log + slope


def _beta_by_fraction(a: Any, b: Any, y: Any, low: Any, size: Any) -> Any:
    p, q = np.where(low, a, b), np.where(low, b, a)
    d_p, fraction, d_fraction = 1.0 * low, 1.0, 0.0
    for m in range(_depth(np.minimum(size, _LARGE - 1.0)), -1, -1):
        scale = y * (m + 1) / ((p + 2 * m + 1) * (p + 2 * m + 2))
        term = scale * (q - m - 1)
        d_term = scale * (1.0 - d_p) - term * d_p * (1.0 / (p + 2 * m + 1) + 1.0 / (p + 2 * m + 2))
        fraction, d_fraction = 1.0 + term / fraction, (d_term - term * d_fraction / fraction) / fraction
        spread = m / (p + 2 * m + (m == 0))  # kept apart, so that nothing is divided by a tiny `p`
        scale = -y / (p + 2 * m + 1)
        term = scale * (1.0 - spread) * (p + q + m)
        d_term = scale * (1.0 - spread + d_p * ((p + q + m) * spread / (p + 2 * m + (m == 0))))
        d_term = d_term - d_p * term / (p + 2 * m + 1)
        fraction, d_fraction = 1.0 + term / fraction, (d_term - term * d_fraction / fraction) / fraction
    return -d_fraction / fraction


def _beta_by_quadrature(a: Any, b: Any, x: Any, rest: Any, low: Any) -> Any:
    """The mean of `log(t / x)` over the tail. It integrates over the logit of the smaller of `x` and `rest`."""
    first = x < 0.5
    p, y = np.where(first, a, b), np.where(first, x, rest)
    width = stop_gradient(np.where(low == first, -1.0, 1.0) / (np.abs(p - (a + b) * y) + np.sqrt((a + b) * x * rest)))
    mass = moment = 0.0 * width
    for step in range(-28, 72):
        point, weight = _node(step)
        shift = np.minimum(width * point, 100.0)
        bend = np.log1p(y * np.expm1(shift))
        share = weight * np.exp(p * shift - (a + b) * bend)
        mass, moment = mass + share, moment + share * (first * shift - bend)
    return moment / mass


def student_by_freedom(df: Any, t: Any, density: Any) -> Any:
    """The slope of `stdtr` in `df`.

    Each tail is half an incomplete beta function of `df / (df + t**2)`. Near the normal limit its two partial
    derivatives cancel, and Fisher's expansion takes over.
    """
    t = np.where(np.isinf(t), 0.0, t)
    square = t * t
    normal = df > 1e4 * (1.0 + square) * (1.0 + square)
    inverse, n = np.where(normal, 1.0 / df, 0.0), np.where(normal, 1.0, df)
    series = (1.0 + square) / 4 + (((3.0 * square - 7.0) * square - 5.0) * square - 3.0) / 48 * inverse
    series = series * t * inverse * inverse * np.exp(-0.5 * square) / math.sqrt(math.tau)
    x, rest, side = n / (n + square), square / (n + square), np.where(t < 0, 1.0, -1.0)
    tail = np.where(is_low(0.5 * n, 0.5, x, rest), side * special.stdtr(n, side * t), special.stdtr(n, t) - 0.5)
    exact = 0.5 * (tail * log_tail_by_first(0.5 * n, 0.5, x, rest) - t / n * density)
    return np.where(normal, series, exact)[()]
