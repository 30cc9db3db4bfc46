"""Arithmetic on *jets*: lists that hold a function's value and then its derivatives, in order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

Jet = list[Any]


def leibniz(f: Jet, g: Jet, n: int) -> Any:
    """The derivative of order `n` of a product. An exact zero in `f` wins over an overflow in `g`."""
    return sum(math.comb(n, k) * np.where(f[k] == 0, 0.0, f[k] * g[n - k]) for k in range(n + 1))


def product(f: Jet, g: Jet) -> Jet:
    return [leibniz(f, g, n) for n in range(len(f))]


def exponential(f: Jet) -> Jet:
    jet = [np.exp(f[0])]
    for n in range(len(f) - 1):
        jet.append(leibniz(f[1:], jet, n))
    return jet


def sine(n: int, turns: Any, rate: float) -> Jet:
    """Up to order `n`, for an angle in turns that grows at this rate. It is exactly 0 at each half turn."""
    return [(math.tau * rate) ** k * special.sindg(360.0 * np.fmod(turns, 1.0) + 90.0 * k) for k in range(n + 1)]
