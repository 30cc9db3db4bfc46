"""The functions of real numbers that neither LLVM nor C's library has. All but the divisions are free of branches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.routines.instructions import select


def count_steps(start: int, stop: int, step: int) -> int:
    """`len(range(start, stop, step))`"""
    if step == 1:
        return max(stop - start, 0)
    return max((stop - start + step - select(step > 0, 1, -1)) // step, 0)


def remainder(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    if rest == 0:
        return np.copysign(rest, y)
    return rest + y if (y < 0) != (rest < 0) else rest


def floor_divide(x: Any, y: Any) -> Any:
    if y == 0:
        return x / y
    rest = np.fmod(x, y)
    exact = (x - rest) / y - type(x)((rest != 0) & ((y < 0) != (rest < 0)))
    if exact == 0:
        return np.copysign(exact, x / y)
    return np.floor(exact) + type(x)(exact - np.floor(exact) > 0.5)


def radians(x: Any) -> Any:
    return x * type(x)(math.pi / 180)


def degrees(x: Any) -> Any:
    return x * type(x)(180 / math.pi)


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return (abs(x.real) == math.inf) | (abs(x.imag) == math.inf)


def isfinite(x: Any) -> Any:
    return (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)


def signbit(x: Any) -> Any:
    return math.copysign(1.0, x) < 0


def sign(x: Any) -> Any:
    return select(x == x, type(x)((x > 0) - (x < 0)), x)


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return type(x)(type(x)(1) / x)


def maximum(x: Any, y: Any) -> Any:
    return select((x >= y) | (x != x), x, y)


def minimum(x: Any, y: Any) -> Any:
    return select((x <= y) | (x != x), x, y)


def fmax(x: Any, y: Any) -> Any:
    return select((x >= y) | (y != y), x, y)


def fmin(x: Any, y: Any) -> Any:
    return select((x <= y) | (y != y), x, y)


def logaddexp(x: Any, y: Any) -> Any:
    return maximum(x, y) + np.log1p(np.exp(select(x != y, -abs(x - y), 0)))


def logaddexp2(x: Any, y: Any) -> Any:
    return maximum(x, y) + np.log1p(np.exp2(select(x != y, -abs(x - y), 0))) / type(x)(math.log(2))


def expit(x: float) -> float:
    return 1.0 / (1.0 + math.exp(-x))


def xlogy(x: float, y: float) -> float:
    return 0.0 if x == 0 and y == y else x * math.log(y)
