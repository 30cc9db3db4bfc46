"""Elementary functions with no branch and no call, so that a loop over them can use vector instructions.

Each is a polynomial in double precision after a reduction of the argument, and is within a few units in the last place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import Emitter, instruction
from s2sgrad.backends.numba.routines.instructions import require_later, select
from s2sgrad.backends.numba.routines.machine import bits_of, from_bits, fused, times_plus

_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
"""The leading bits of log 2, so few that a product with any exponent is exact."""
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to a whole number, and leaves that number in the low bits."""
_QUARTER_TURN = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
"""Their sum is half of pi to 160 bits."""
_WIDEST_ANGLE = 2.0**45
_BIAS, _MANTISSA = 1023, 52
_TINY, _LIFT = 2.0**-1022, 54

# The coefficients of each series, for results of each precision.
_EXP: dict[type, list[float]] = {
    cls: [1 / math.factorial(n) for n in range(2, stop)] for cls, stop in ((np.float32, 9), (np.float64, 14))
}
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(2, 9)]
_ATANH: dict[type, list[float]] = {
    cls: [2 / n for n in range(3, stop, 2)] for cls, stop in ((np.float32, 11), (np.float64, 23))
}


@instruction
def _polynomial(e: Emitter, x: Any, coefficients: list[float]) -> Any:
    """Evaluate a polynomial by Estrin's scheme, whose chains of dependent steps are short.

    The constant term comes first.
    """
    terms: list[Any] = coefficients
    while len(terms) > 1:
        pairs = [times_plus(e, high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], e.call(np.square, x)
    return terms[0]


def _clipped(x: Any, low: float, high: float) -> Any:
    """A `nan` stays."""
    return select(x < low, low, select(x > high, high, x))


def _power_of_two(whole: float) -> Any:
    return from_bits(bits_of(whole + (_ROUNDER + _BIAS)) << _MANTISSA)


def _reduced_exp(x: float, cls: type) -> tuple[Any, Any]:
    """A whole `k` and a small `q`, such that `exp(x)` is `2**k * (1 + q)`."""
    k = times_plus(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    r = times_plus(k, -_LN2_LOW, times_plus(k, -_LN2_HIGH, x))
    return k, times_plus(r * r, _polynomial(r, _EXP[cls]), r)


def exp(x: Any) -> Any:
    k, q = _reduced_exp(_clipped(x, -746.0, 710.0), type(x))
    half = times_plus(k, 0.5, _ROUNDER) - _ROUNDER  # in two steps, as `2**k` itself may be out of range
    return type(x)((q + 1.0) * _power_of_two(half) * _power_of_two(k - half))


def expm1(x: Any) -> Any:
    k, q = _reduced_exp(_clipped(x, -40.0, 710.0), type(x))
    half = _power_of_two(k - 1.0)
    return type(x)(math.copysign(select(k == 0, q, times_plus(half, q, half - 0.5) * 2.0), x))


def tanh(x: Any) -> Any:
    k, q = _reduced_exp(_clipped(abs(x) * 2.0, 0.0, 40.0), type(x))
    scale = _power_of_two(k)
    grown = times_plus(scale, q, scale - 1.0)
    return type(x)(math.copysign(grown / (grown + 2.0), x))


def _log(x: float, cls: type) -> Any:
    """`x` is `2**k * (1 + f)`, where `log(1 + f)` is twice the inverse hyperbolic tangent of `f / (2 + f)`."""
    normal = bits_of(select(x < _TINY, x * 2.0**_LIFT, x))
    exponent = ((normal + bits_of(1.0) - bits_of(math.sqrt(0.5))) >> _MANTISSA) & 0xFFF
    f = from_bits(normal - ((exponent - _BIAS) << _MANTISSA)) - 1.0
    k = from_bits(exponent | bits_of(2.0**52)) - select(x < _TINY, 2.0**52 + _BIAS + _LIFT, 2.0**52 + _BIAS)
    s = f / (f + 2.0)
    tail = s * s * _polynomial(s * s, _ATANH[cls])
    result = times_plus(k, _LN2_HIGH, times_plus(k, _LN2_LOW, times_plus(s, tail - f, f)))
    return select(x > 0, select(x < math.inf, result, x), select(x == 0, -math.inf, math.nan))


def log(x: Any) -> Any:
    return type(x)(_log(float(x), type(x)))


def log1p(x: Any) -> Any:
    """The second term makes up for the rounding of `1 + x`."""
    u = x + 1.0
    correction = select((u > 0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)
    return select(x == 0, x, _log(u, type(x)) + correction)


def _turned(x: Any, quarters: int) -> Any:
    """The sine of `x` and so many quarter turns. A huge angle is left to Python."""
    require_later((abs(x) < _WIDEST_ANGLE) | ~np.isfinite(x))
    rounded = times_plus(x, 2 / math.pi, _ROUNDER)
    r, k, quadrant = float(x), rounded - _ROUNDER, bits_of(rounded) + quarters
    for part in _QUARTER_TURN:
        r = fused(k, -part, r)
    square = r * r
    sine = times_plus(r * square, _polynomial(square, _SINE), r)
    cosine = times_plus(square * square, _polynomial(square, _COSINE), 1.0 - 0.5 * square)
    size = select(quadrant & 1, cosine, sine)
    return type(x)(select(quadrant & 2, -size, size))


def sin(x: Any) -> Any:
    return select(x == 0, x, _turned(x, 0))


def cos(x: Any) -> Any:
    return _turned(x, 1)


LIMITED = (sin, cos)
"""The functions that may leave an argument to Python."""
TWINS = {getattr(home, each.__name__): each for home in (math, np) for each in (exp, expm1, log, log1p, tanh, *LIMITED)}
"""The vector function for each function of `math` or of NumPy."""
