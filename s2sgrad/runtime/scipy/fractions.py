"""The slopes of the incomplete gamma and beta functions in their shape parameters, which have no closed form.

Each function is a known factor over a continued fraction, which is differentiated term by term from its far end.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special


def _depth(size: Any) -> int:
    """Enough terms for double precision, on the side where a fraction converges quickly."""
    return 60 + int(8 * np.sqrt(min(np.max(np.where(np.isfinite(size), np.abs(size), 0.0), initial=0.0), 1e9)))


def gamma_by_shape(a: Any, x: Any) -> Any:
    """Of `gammainc`: by its series below the mode, and by the fraction for its complement above."""
    flat, low = (x == 0) | (x == np.inf), x < a + 1.0
    x = np.where(flat, 1.0, x)
    near, far = np.where(low, x, a), np.where(low, a + 1.0, x)
    series, d_series, fraction, d_fraction = 1.0, 0.0, far, 0.0
    for n in range(_depth(a) + 40, 0, -1):
        ratio = near / (a + n)
        series, d_series = 1.0 + ratio * series, ratio * (d_series - series / (a + n))
        ratio = n * (a - n) / fraction
        fraction, d_fraction = far + (2 * n - 1) - a + ratio, (n - ratio * d_fraction) / fraction - 1.0
    below = special.gammainc(a, x) * (np.log(x) - special.digamma(a + 1.0) + d_series / series)
    above = special.gammaincc(a, x) * (special.digamma(a) - np.log(x) + d_fraction / fraction)
    return np.where(flat, 0.0, np.where(low, below, above))[()]


def beta_by_first(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """Of `betainc` in `a`, where `rest` is `1 - x`. Above the mode, it goes by `betainc(b, a, rest)`."""
    flat, low = (x == 0) | (rest == 0), x * (a + b + 2.0) < a + 1.0
    p, q, y = np.where(low, a, b), np.where(low, b, a), np.where(flat, 0.25, np.where(low, x, rest))
    d_p, fraction, d_fraction = 1.0 * low, 1.0, 0.0
    for m in range(_depth(a + b), -1, -1):
        scale = y * (m + 1) / ((p + 2 * m + 1) * (p + 2 * m + 2))
        term = scale * (q - m - 1)
        d_term = scale * (1.0 - d_p) - term * d_p * (1.0 / (p + 2 * m + 1) + 1.0 / (p + 2 * m + 2))
        fraction, d_fraction = 1.0 + term / fraction, (d_term - term * d_fraction / fraction) / fraction
        term = -y * (p + m) * (p + q + m) / ((p + 2 * m) * (p + 2 * m + 1))
        d_term = term * (1.0 / (p + q + m) + d_p * (1.0 / (p + m) - 1.0 / (p + 2 * m) - 1.0 / (p + 2 * m + 1)))
        fraction, d_fraction = 1.0 + term / fraction, (d_term - term * d_fraction / fraction) / fraction
    by_factor = np.where(low, np.log(y) - special.digamma(a + 1.0), np.log1p(-y) - special.digamma(a))
    slope = special.betainc(p, q, y) * (by_factor + special.digamma(a + b) - d_fraction / fraction)
    return np.where(flat, 0.0, np.where(low, slope, -slope))[()]
