"""The functions of complex numbers that a loop over them may use with vector instructions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.routines import vector_math
from s2sgrad.backends.numba.routines.instructions import select


def real(z: Any) -> Any:
    return z.real


def imag(z: Any) -> Any:
    return z.imag


def conjugate(z: Any) -> Any:
    return type(z)(z.real, -z.imag)


def scaled(z: Any, x: Any) -> Any:
    """`z * x` for a real `x`, with no products of its zero imaginary part."""
    return type(z)(z.real * x, z.imag * x)


def divided(z: Any, x: Any) -> Any:
    return type(z)(z.real / x, z.imag / x)


def modulus(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    large, small = select(x > y, x, y), select(x > y, y, x)
    ratio = select((large != 0) & (small < math.inf), small / large, select(x != x, x, 0))
    return select(np.isinf(z), type(x)(math.inf), large * np.sqrt(type(x)(1) + ratio * ratio) + type(x)(0) * small)


def sign(z: Any) -> Any:
    """`np.sign`: the direction, also of a number with one infinite part."""
    size, one = modulus(z), type(z.real)(1)
    real = select(np.isinf(z.real), select(np.isinf(z.imag), one * math.nan, np.copysign(one, z.real)), z.real / size)
    imag = select(np.isinf(z.imag), select(np.isinf(z.real), one * math.nan, np.copysign(one, z.imag)), z.imag / size)
    return type(z)(select(size == 0, size, real), select(size == 0, size, imag))


def _polar(z: Any, size: Any, cosine: Any, sine: Any) -> Any:
    """A real argument has a real exponential, and a vanishing one is 0 at any angle."""
    real = select(size == 0, np.copysign(size, cosine), size * cosine)
    return type(z)(real, select(z.imag == 0, z.imag, select(size == 0, np.copysign(size, sine), size * sine)))


def exp(z: Any) -> Any:
    return _polar(z, np.exp(z.real), np.cos(z.imag), np.sin(z.imag))


def vector_exp(z: Any) -> Any:
    return _polar(z, vector_math.exp(z.real), vector_math.cos(z.imag), vector_math.sin(z.imag))
