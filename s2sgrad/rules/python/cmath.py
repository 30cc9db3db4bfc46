"""`cmath`."""

from __future__ import annotations

import cmath
import math

import numpy as np

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import composite, cut, elementwise
from s2sgrad.rules.numpy.elementwise import arctan_slope, cosine_from_sine
from s2sgrad.rules.samples import call, complex_normal, normal

POINT, UNIT = call(complex_normal()), (-0.9, 0.9)

cut(cmath.isnan, cmath.isinf, cmath.isfinite, cmath.isclose, pure=True, numeric=True)

elementwise(cmath.sqrt, x=lambda d, out: 0.5 * d / out)
elementwise(cmath.exp, x=lambda d, out: d * out)
elementwise(cmath.log, x=lambda d, x: d / x)
elementwise(cmath.log10, x=lambda d, x: d / (math.log(10) * x))
elementwise(cmath.sin, x=lambda d, x: d * np.cos(x))
elementwise(cmath.cos, x=lambda d, x: -d * np.sin(x))
elementwise(cmath.tan, domain=UNIT, x=lambda d, out: d * (1.0 + out * out))
elementwise(cmath.sinh, x=lambda d, x: d * np.cosh(x))
elementwise(cmath.cosh, x=lambda d, x: d * np.sinh(x))
elementwise(cmath.tanh, x=lambda d, out: d * (1.0 - out * out))
elementwise(cmath.atan, x=arctan_slope)
elementwise(cmath.atanh, x=lambda d, x: d / (1.0 - x) / (1.0 + x))
elementwise(cmath.asin, x=lambda d, x: d / cosine_from_sine(complex(x)))
elementwise(cmath.acos, x=lambda d, x: -d / cosine_from_sine(complex(x)))

# An argument may lie on a branch cut. The result tells which side was taken.
elementwise(cmath.asinh, x=lambda d, out: d / np.cosh(out))
elementwise(cmath.acosh, x=lambda d, out: d / np.sinh(out))


@composite(cmath.log, samples=[call(complex_normal(), complex_normal())])
def log_with_base(z: Array, base: Array, /) -> Array:
    return cmath.log(z) / cmath.log(base)


@composite(cmath.phase, samples=[POINT])
def phase(z: Array, /) -> Array:
    return float(np.angle(z))


@composite(cmath.polar, samples=[POINT])
def polar(z: Array, /) -> Array:
    return float(abs(z)), phase(z)


@composite(cmath.rect, samples=[call(normal(), normal())])
def rect(r: Array, phi: Array, /) -> Array:
    return complex(r * math.cos(phi), r * math.sin(phi))
