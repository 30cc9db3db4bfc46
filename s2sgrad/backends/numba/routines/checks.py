"""What kernels call in order to keep the meaning that Python and NumPy give to arithmetic.

An argument `python` tells whether the operands were Python's own numbers.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.routines.instructions import select
from s2sgrad.backends.numba.runtime.failures import Deoptimize

WHOLE_LIMIT = 2.0**62


def in_domain(result: float, x: float, y: float = 0.0) -> float:
    """The result of a function of `math` that is infinite only at a pole."""
    if not math.isfinite(result) and (_is_new_nan(result, x, y) or (math.isfinite(x) and math.isfinite(y))):
        raise ValueError
    return result


def in_range(result: float, x: float, y: float = 0.0) -> float:
    """The result of a function of `math` that may overflow."""
    if not math.isfinite(result):
        if _is_new_nan(result, x, y) or (x == 0 and math.isfinite(y)):
            raise ValueError
        if math.isfinite(x) and math.isfinite(y):
            raise OverflowError
    return result


def _is_new_nan(result: float, x: float, y: float) -> bool:
    return math.isnan(result) and not (math.isnan(x) or math.isnan(y))


def real_power(result: float, x: float, y: float, python: bool) -> float:
    """`result` is `x ** y`. Python makes a complex number where it is `nan`."""
    if python and not math.isfinite(result) and math.isfinite(x) and math.isfinite(y):
        if x == 0:
            raise ZeroDivisionError
        if x < 0 and y != np.floor(y):
            raise Deoptimize
        raise OverflowError
    return result


def finite(result: float) -> float:
    if not math.isfinite(result):
        raise Deoptimize
    return result


def unwrapped(result: int, estimate: float) -> int:
    """`estimate` is the same arithmetic, done in floats."""
    if not abs(estimate) < WHOLE_LIMIT:
        raise Deoptimize
    return result


def whole(x: float) -> int:
    """`int(x)`, which may run ahead of the check that `x` is less than `WHOLE_LIMIT`."""
    return int(select(abs(x) < WHOLE_LIMIT, float(x), 0.0))


def mended(d: Any, product: Any, gate: Any) -> Any:
    """`runtime.numbers.mend`, for scalars."""
    return d if product == product or gate != 0 else type(d)(0)


def tie_halved(gradient: Any, d: Any, x: Any, y: Any) -> Any:
    """`runtime.numpy.elementwise.halve_ties`, for scalars."""
    if x == y:
        return type(gradient)(0.5 * d)
    return gradient if gradient == gradient or d != d else type(gradient)(0)


def softmax_share(x: Any, y: Any) -> Any:
    """`runtime.numpy.elementwise.share`, for scalars."""
    return type(x)(0.5 if x == y else 1.0 / (1.0 + np.exp(y - x)))
