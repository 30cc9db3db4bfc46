"""The derivatives of the zeta functions in their exponent. The first operand, `n`, is the order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sgrad.runtime.scipy.gammas import BERNOULLI, polygamma
from s2sgrad.runtime.scipy.jets import Jet, exponential, leibniz, product, sine

_TERMS = 16


def _euler_maclaurin(n: int, s: Any, q: Any) -> Jet:
    """The first terms are summed. The rest is `last**-s` times a rational function of `s`."""
    last, orders = q + _TERMS, range(n + 1)
    factor = [last * math.factorial(k) * (-1) ** k / (s - 1.0) ** (k + 1) + 0.5 * (k == 0) for k in orders]
    rising = [1.0, *[0.0] * n]
    for m in range(2 * len(BERNOULLI) - 1):
        rising = [((s + m) * rising[k] + k * rising[k - 1]) / last for k in orders]
        if m % 2 == 0:
            factor = [factor[k] + BERNOULLI[m // 2] / math.factorial(m + 2) * rising[k] for k in orders]
    rest = product([(-np.log(last)) ** k * last**-s for k in orders], factor)
    bases = np.add.outer(q, np.arange(_TERMS))
    powers = bases ** -s[..., None]
    return [rest[k] + np.sum((-np.log(bases)) ** k * powers, axis=-1) for k in orders]


def hurwitz(n: int, s: Any, q: Any) -> Any:
    """For a negative `q`, SciPy has a value only at whole exponents, so there is no slope."""
    s, q = np.asarray(s, float), np.asarray(q, float)
    with np.errstate(all="ignore"):
        return np.where((s > 1) & (q > 0), _euler_maclaurin(int(n), s, q)[int(n)], np.nan)[()]


def riemann(n: int, s: Any) -> Any:
    """On the left, where the terms of the sum cancel, it goes by the functional equation."""
    n, s = int(n), np.asarray(s, float)
    with np.errstate(all="ignore"):
        left = s < -0.25
        right = np.where(left, 1.0 - s, s)
        direct = _euler_maclaurin(n, right, 1.0)
        if not np.any(left):
            return direct[n][()]
        log = [special.gammaln(right) - right * math.log(math.tau)]
        log += [polygamma(k, right) - (k == 0) * math.log(math.tau) for k in range(n)]
        mirrored = 2.0 * leibniz(sine(n, s / 4, -1 / 4), product(exponential(log), direct), n)
        return np.where(left, (-1) ** n * mirrored, direct[n])[()]
