"""Products of powers, as densities have them. They are computed in logarithms, but differentiated as powers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

_LARGE = 1e4


def gamma_term(log: Any, x: Any, j: Any) -> Any:
    """`exp(log) * x**j`, where either factor alone may overflow."""
    return np.exp(log + special.xlogy(j, x))


def beta_term(log: Any, x: Any, j: Any, k: Any) -> Any:
    """`exp(log) * x**j * (1 - x)**k`, where any factor alone may overflow."""
    return np.exp(log + special.xlogy(j, x) + special.xlog1py(k, -x))


def gamma_density(a: Any, x: Any) -> Any:
    """The gamma density.

    For a large shape it is expanded about the mode, since the logarithms of its factors cancel.
    """
    density = a * gamma_term(-x - special.gammaln(a + 1.0), x, a - 1.0)  # `gammaln(a)` has a pole where `a` is 0
    if not np.any(a > _LARGE):
        return density
    near = (a > _LARGE) & (np.abs(x - a) < 0.5 * a)
    mode = np.where(near, a - 1.0, 1.0)
    offset = np.where(near, x - mode, 0.0) / mode
    log = mode * (np.log1p(offset) - offset) - 1.0 / (12.0 * mode)
    return np.where(near, np.exp(log) / np.sqrt(math.tau * mode), density)[()]


def beta_density(a: Any, b: Any, x: Any) -> Any:
    """The beta density. For large shapes it is a ratio of gamma densities, each near its mode."""
    large = a + b > 10 * _LARGE
    density = beta_term(-special.betaln(a, b), x, a - 1.0, b - 1.0)
    if not np.any(large):
        return density
    n = np.where(large, a + b - 2.0, 2 * _LARGE)
    ratio = gamma_density(a, n * x) * gamma_density(b, n * (1.0 - x)) * np.sqrt(math.tau * n) * np.exp(1.0 / (12.0 * n))
    return np.where(large, (n + 1.0) * ratio, density)[()]
