"""Slopes of special functions that take a series where the terms of the usual formula cancel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

_ROOT_PI = math.sqrt(math.pi)
_FAR = 25.0
"""From here on, `_error_series` is exact to rounding."""


def _error_series(r: Any) -> Any:
    """The asymptotic series that the slopes of the scaled error functions share, in `r = 1 / z**2`."""
    total = r
    for m in range(8, 0, -1):
        total = r * (1.0 + (m + 0.5) * total)
    return total


def _bell_slope(z: Any, matters: Any) -> Any:
    """The slope of `exp(-z**2)`, and zero where it does not matter and might overflow."""
    z = np.where(matters & np.isfinite(z), z, 0.0)
    return np.where(matters, -2.0 * z * np.exp(-z * z), 0.0)


def wofz_slope(out: Any, z: Any) -> Any:
    slope, far = 2.0 * (1j / _ROOT_PI - z * out), np.abs(z) > _FAR
    if not np.any(far):
        return slope
    inverse, share = 1.0 / np.where(far, z, _FAR), 1.0 - np.sign(np.imag(z))
    series = -1j / _ROOT_PI * _error_series(inverse * inverse) + share * _bell_slope(z, share != 0)
    return np.where(far, series, slope)[()]


def erfcx_slope(out: Any, x: Any) -> Any:
    if np.iscomplexobj(x):
        return 1j * wofz_slope(out, 1j * x)
    slope, far = 2.0 * (x * out - 1 / _ROOT_PI), x > _FAR
    if not np.any(far):
        return slope
    inverse = 1.0 / np.where(far, x, _FAR)
    return np.where(far, _error_series(-inverse * inverse) / _ROOT_PI, slope)[()]


def dawsn_slope(out: Any, x: Any) -> Any:
    slope, far = 1.0 - 2.0 * x * out, np.abs(x) > _FAR
    if not np.any(far):
        return slope
    inverse = 1.0 / np.where(far, x, _FAR)
    series = -0.5 * _error_series(inverse * inverse)
    if np.iscomplexobj(x):
        return np.where(far, series + 0.5j * _ROOT_PI * np.sign(np.imag(x)) * _bell_slope(x, far), slope)[()]
    return np.where(far, series, slope)[()]


def inverse_mills(x: Any) -> Any:
    """The normal density over `ndtr`, which as a quotient is `0 / 0` far to the left."""
    return math.sqrt(2 / math.pi) / special.erfcx(x / -math.sqrt(2))


def inverse_mills_slope(out: Any, x: Any) -> Any:
    far = (np.real(x) < -1.5 * _FAR) & (np.abs(np.imag(x)) < -np.real(x))
    inverse = 1.0 / np.where(far, x, _FAR)
    slope = -out * (np.where(out == 0, 0.0, x) + out)
    return np.where(far, 0.5 * out * out * _error_series(-2.0 * inverse * inverse), slope)[()]


def voigt(n: int, x: Any, sigma: Any, gamma: Any) -> Any:
    """The derivative of order `n`, in `x`, of the complex line shape whose real part is the Voigt profile."""
    x, sigma, gamma = (np.asarray(each, float) for each in np.broadcast_arrays(x, sigma, gamma))
    place, width = x + 1j * gamma, math.sqrt(2) * sigma
    far = (sigma == 0) | ((np.abs(place) > 8 * width) & (sigma > 0) & (gamma >= 0))
    shape = np.empty(place.shape, complex)
    with np.errstate(all="ignore"):
        z = place[~far] / width[~far]
        shape[~far] = _by_hermite(n, z, special.wofz(z), 2j / _ROOT_PI) / width[~far] ** (n + 1) / _ROOT_PI
        shape[far] = _blurred_pole(n, place[far], sigma[far])
        bell = far & (gamma < sigma) & (np.abs(x) < 28 * width)  # all that is left of the wings as `gamma` vanishes
        z = place[bell] / width[bell]
        shape[bell] += _by_hermite(n, z, np.exp(-z * z), 0.0) / width[bell] ** (n + 1) / _ROOT_PI
    shape[np.isinf(x) | np.isinf(sigma) | np.isinf(gamma)] = 0.0
    return shape[()]


def _by_hermite(n: int, z: Any, value: Any, constant: complex) -> Any:
    """The derivative of order `n` of the solution of `w' = constant - 2 z w` that has this value."""
    rest: Any = constant
    for k in range(n):
        value, rest = rest - 2.0 * z * value, -2.0 * (k + 1) * value
    return value


def _blurred_pole(n: int, place: Any, sigma: Any) -> Any:
    """The derivative of order `n` of `i / (pi * place)`, spread by a normal distribution that is much narrower."""
    inverse = 1.0 / place
    ratio, total = (sigma * inverse) ** 2, 1.0
    for m in range(22, 0, -1):
        total = 1.0 + (2 * m + n) * (2 * m + n - 1) / (2 * m) * ratio * total
    return 1j / np.pi * math.factorial(n) * (-inverse) ** n * inverse * total


def scaled_bessel_slope(slope: Any, out: Any, v: Any, x: Any, growth: float) -> Any:
    """Mend the `slope` of `ive` (whose `growth` is 1) or `kve` (-1) for a large `x`, by Hankel's expansion."""
    far = np.abs(x) > 100.0 * (1.0 + v * v)
    if not np.any(far):
        return slope
    inverse = np.where(far, 1.0 / np.where(far, x, 1.0), 0.0)
    step = -np.abs(inverse) if growth > 0 else inverse
    term = total = 1.0 + 0.0 * step
    moment = 0.5 * term
    for k in range(1, 10):
        term = term * step * (4.0 * v * v - (2 * k - 1) ** 2) / (8 * k)
        total, moment = total + term, moment + (k + 0.5) * term
    return np.where(far, -out * inverse * moment / total, slope)[()]


def exprel_slope(x: Any) -> Any:
    near = np.abs(x) < 0.05
    small, far = np.where(near, x, 0.0), np.where(near, 1.0, x)
    series = 1 / 144 + small * (1 / 840 + small * (1 / 5760 + small / 45360))
    series = 1 / 2 + small * (1 / 3 + small * (1 / 8 + small * (1 / 30 + small * series)))
    return np.where(near, series, (np.exp(far) - special.exprel(far)) / far)[()]


def scaled_log(n: int, z: Any, c: Any) -> Any:
    """The derivative of order `n`, in `c`, of `log1p(c * z) / c`, which is `z` where `c` is 0."""
    with np.errstate(all="ignore"):
        product = np.multiply(c, z)
        value = np.log1p(product) / c
        for k in range(1, n + 1):
            value = (-math.factorial(k - 1) * (-z / (1.0 + product)) ** k - k * value) / c
        near = (abs(product) < 1e-4 ** (1 / max(n, 1))) | (c == 0)
        if not np.count_nonzero(near):
            return value
        value, small, series = np.asarray(value), np.nan_to_num(np.asarray(product)[near]), 0.0
        for k in range(5 * max(n, 1), -1, -1):
            series = math.perm(n + k, n) / (n + k + 1) - small * series
        value[near] = (-1) ** n * series * np.broadcast_to(1.0 * z, value.shape)[near] ** (n + 1)
    return value[()]
