"""Arithmetic and the elementary functions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import chain, composite, elementwise, is_literal, mark, order, peek, reverse, structural
from s2sgrad.rules.registry import Trait
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.rules.singularities import (
    by_coordinate,
    finite,
    follows_norm,
    is_forward,
    may_saturate,
    square_of,
    squared_size,
)
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import repair, unbroadcast
from s2sgrad.runtime.numpy import elementwise as slopes

POSITIVE, UNIT = (0.3, 2.0), (-0.9, 0.9)
LN2, LN10 = math.log(2), math.log(10)

elementwise(np.add, operator.add, x=lambda d: d, y=lambda d: d)
elementwise(np.subtract, operator.sub, x=lambda d: d, y=lambda d: -d)
elementwise(np.multiply, operator.mul, x=lambda d, y: d * finite(y), y=lambda d, x: d * finite(x))
elementwise(
    np.divide, operator.truediv, domain=POSITIVE, x=lambda d, y: d / y, y=lambda d, out, y: -(d / y) * finite(out)
)
elementwise(np.negative, operator.neg, x=lambda d: -d)
elementwise(np.positive, operator.pos, x=lambda d: d)
elementwise(np.reciprocal, domain=POSITIVE, x=lambda d, out: -d * out * out)
elementwise(np.square, x=lambda d, x: 2.0 * d * finite(x))
elementwise(np.sqrt, math.sqrt, domain=POSITIVE, x=lambda d, out: 0.5 * d / out)
elementwise(np.cbrt, math.cbrt, domain=POSITIVE, complex=False, x=lambda d, out: d / (3.0 * out * out))
elementwise(np.remainder, operator.mod, complex=False, x=lambda d: d, y=lambda d, x, y: -d * np.floor_divide(x, y))
elementwise(np.fmod, math.fmod, complex=False, x=lambda d: d, y=lambda d, out, x, y: -d * np.rint((x - out) / y))
elementwise(math.remainder, x=lambda d: d, y=lambda d, out, x, y: -d * np.rint((x - out) / y))
elementwise(np.nextafter, math.nextafter, complex=False, x=lambda d: d, y=None)


def _power_by_base(d: Array, x: Array, y: Array) -> Array:
    if is_literal(y) and y != 0:
        return y * d * (finite(x) if y.real > 1 else x) ** (y - 1)
    if may_saturate(x):
        infinite = abs(x) == math.inf
        return d * (y * (infinite == 0)) * (finite(x) + (infinite | ((x == 0) & (y == 0)))) ** (y - 1.0)
    return d * y * (x + ((x == 0) & (y == 0))) ** (y - 1.0)  # x**0 is flat at 0 too, where 0 * 0**-1 is nan


def _power_by_exponent(d: Array, out: Array, x: Array, y: Array) -> Array:
    if np.iscomplexobj(out):
        return d * out * np.log(x + (x == 0) + 0j)
    power = x**y if type(out) is float else out  # a rule's `**` refuses where Python's made a complex number
    base = finite(x)
    return d * finite(power) * np.log(base * (base > 0) + (base <= 0))


elementwise(
    np.power, np.float_power, operator.pow, pow, math.pow, domain=POSITIVE, x=_power_by_base, y=_power_by_exponent
)

elementwise(np.exp, math.exp, overflows=True, x=lambda d, out: d * finite(out))
elementwise(np.exp2, math.exp2, overflows=True, x=lambda d, out: LN2 * d * out)
elementwise(np.expm1, math.expm1, overflows=True, x=lambda d, x: d * np.exp(x))  # `out + 1` is 0 below x = -38
elementwise(np.log, math.log, domain=POSITIVE, x=lambda d, x: d / x)
elementwise(np.log2, math.log2, domain=POSITIVE, x=lambda d, x: d / (LN2 * x))
elementwise(np.log10, math.log10, domain=POSITIVE, x=lambda d, x: d / (LN10 * x))
elementwise(np.log1p, math.log1p, domain=POSITIVE, x=lambda d, x: d / (1.0 + x))
elementwise(
    np.logaddexp, complex=False, x=lambda d, x, y: d * slopes.share(x, y), y=lambda d, x, y: d * slopes.share(y, x)
)
elementwise(
    np.logaddexp2,
    complex=False,
    x=lambda d, x, y: d * slopes.share(LN2 * x, LN2 * y),
    y=lambda d, x, y: d * slopes.share(LN2 * y, LN2 * x),
)


@composite(math.log, samples=[call(uniform(*POSITIVE), uniform(2, 3))])
def log_with_base(x: Array, base: Array, /) -> Array:
    return math.log(x) / math.log(base)


elementwise(np.sin, math.sin, x=lambda d, x: d * np.cos(x))
elementwise(np.cos, math.cos, x=lambda d, x: -d * np.sin(x))
elementwise(np.tan, math.tan, domain=UNIT, x=lambda d, out: d * (1.0 + out * out))


def cosine_from_sine(x: Array) -> Array:
    """`sqrt(1 - x * x)`. Complex factors are rooted apart, and keep the signed zero that tells the side of a cut."""
    return np.sqrt(-(x - 1.0)) * np.sqrt(x - -1.0) if np.iscomplexobj(x) else np.sqrt((1.0 - x) * (1.0 + x))


elementwise(np.arcsin, math.asin, domain=UNIT, x=lambda d, x: d / cosine_from_sine(x))
elementwise(np.arccos, math.acos, domain=UNIT, x=lambda d, x: -d / cosine_from_sine(x))


def arctan_slope(d: Array, x: Array) -> Array:
    if np.iscomplexobj(x):
        return d / (x + 1j) / (x - 1j)
    if order() > 1:  # the slope of `x * x` would meet that of the quotient as `inf * 0`
        bounded = slopes.finite_or_zero(x)
        return d * (abs(x) != math.inf) / (1.0 + bounded * bounded)
    return d / (1.0 + x * x)


def _over_squares(a: Array, b: Array) -> Array:
    """`a / (a * a + b * b)`, whose squares may over- or underflow."""
    size = np.hypot(a, b)
    return slopes.finite_or_zero(a) / size / size


elementwise(np.arctan, math.atan, x=arctan_slope)
elementwise(
    np.arctan2,
    math.atan2,
    complex=False,
    y=lambda d, y, x: d * _over_squares(x, y),
    x=lambda d, y, x: -d * _over_squares(y, x),
)
elementwise(
    np.hypot,
    math.hypot,
    complex=False,
    x=lambda d, out, x: by_coordinate(d, x, out),
    y=lambda d, out, y: by_coordinate(d, y, out),
)
square_of(np.hypot)(lambda x, y: np.add(x * (1.0 * x), y * (1.0 * y)))
square_of(math.hypot)(lambda x, y: float(x) * float(x) + float(y) * float(y))
elementwise(np.sinh, math.sinh, overflows=True, x=lambda d, x: d * np.cosh(x))
elementwise(np.cosh, math.cosh, overflows=True, x=lambda d, x: d * np.sinh(x))
elementwise(np.tanh, math.tanh, x=lambda d, out: d * (1.0 - out * out))
elementwise(  # `1 + x * x` overflows, and for a complex `x` only the result tells the side of the branch cut
    np.arcsinh, math.asinh, x=lambda d, out, x: d / (np.cosh(out) if np.iscomplexobj(x) else np.hypot(1.0, x))
)
elementwise(np.arccosh, math.acosh, domain=(1.2, 3.0), x=lambda d, x: d / (np.sqrt(x - 1.0) * np.sqrt(x + 1.0)))
elementwise(np.arctanh, math.atanh, domain=UNIT, x=lambda d, x: d / (1.0 - x) / (1.0 + x))
elementwise(np.deg2rad, np.radians, math.radians, complex=False, x=lambda d: math.pi / 180 * d)
elementwise(np.rad2deg, np.degrees, math.degrees, complex=False, x=lambda d: 180 / math.pi * d)
elementwise(np.sinc, x=lambda d, x: d * slopes.sinc(x))
elementwise(np.i0, complex=False, domain=(-9.0, 9.0), overflows=True, x=lambda d, x: d * slopes.bessel_i1(x))
elementwise(math.erf, x=lambda d, x: 2 / math.sqrt(math.pi) * d * np.exp(-x * x))
elementwise(math.erfc, x=lambda d, x: -2 / math.sqrt(math.pi) * d * np.exp(-x * x))
elementwise(math.lgamma, domain=(-3.0, 9.0), x=lambda d, x: d * slopes.digamma(x))
elementwise(math.gamma, domain=POSITIVE, x=lambda d, out, x: d * out * slopes.digamma(x))


@composite(math.hypot, samples=[call(normal(), normal(), normal())])
def hypot_of_many(*coordinates: Any) -> Any:
    if order() > 1:  # a partial length may be at its apex while the whole is not
        return float(scaled_norm(np.array(coordinates, float)))
    length = 0.0
    for coordinate in coordinates:
        length = math.hypot(length, coordinate)
    return length


def scaled_norm(vector: Any) -> Any:
    """The 2-norm, for the libraries that give it without overflow."""
    total = float(np.abs(stop_gradient(vector)).sum())
    scale = total if 1e17 < total < math.inf or 0 < total < 1e-17 else 1.0
    return np.linalg.norm(vector / scale) * scale


@composite(math.dist, samples=[call([normal(), normal()], normal(2))])
def dist(p: Array, q: Array, /) -> Array:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return float(scaled_norm(np.asarray(p, float) - np.asarray(q, float)))


# Kinks and selections


def _abs_slope(d: Array, out: Array, x: Array) -> Array:
    if order() > 1 and np.iscomplexobj(x):
        return by_coordinate(d, np.conj(x), out)
    return d * np.conj(np.sign(x))


elementwise(np.absolute, abs, operator.abs, x=_abs_slope)
square_of(abs, operator.abs)(squared_size)
square_of(np.absolute, np.fabs)(lambda x: np.positive(squared_size(x)))
square_of(math.fabs)(lambda x: squared_size(float(x)))
elementwise(np.fabs, math.fabs, complex=False, x=lambda d, x: d * np.sign(x))
elementwise(np.copysign, math.copysign, complex=False, x=lambda d, out, x: d * np.sign(x) * np.sign(out), y=None)
elementwise(np.conjugate, Method("conj"), Method("conjugate"), x=lambda d: np.conj(d))

elementwise(np.heaviside, complex=False, selects=True, x=None, y=lambda d, x: np.where(x == 0, d, 0.0))


def sign(x: Array) -> Array:
    """The compiler turns to this where `x` may be complex. Then the sign is `x / abs(x)`, which is not flat."""
    if not np.iscomplexobj(x):
        return np.sign(stop_gradient(x))
    z = np.asarray(x)
    size = np.abs(z)
    return z * (size != 0) / (size + (size == 0))


def _angle_tangent(t: Array, out: Array, z: Array, deg: bool = False) -> Array:
    turn = np.imag(chain(t, np.divide(1.0, z))) if np.iscomplexobj(z) else np.zeros_like(out)
    return 180 / math.pi * turn if deg else turn


@reverse(
    np.angle,
    tangent=_angle_tangent,
    samples=[call(complex_normal(3)), call(complex_normal(), deg=True), call(normal(2))],
)
def angle(d: Array, out: Array, z: Array, deg: bool = False) -> Array:
    return chain(180 / math.pi * d if deg else d, np.divide(-1j, z)) if np.iscomplexobj(z) else np.zeros_like(d)


@composite(np.divmod, samples=[call(normal(3), normal())])
def divmod_(x: Array, y: Array, /) -> Array:
    return np.floor_divide(x, y), np.remainder(x, y)


@reverse(np.modf, outputs=2, tangent=lambda t, out, x: (t, np.zeros_like(t)), samples=[call(uniform(-3, 3, 4))])
@reverse(math.modf, outputs=2, tangent=lambda t, out, x: (t, np.zeros_like(t)), samples=[call(uniform(-3, 3))])
def modf(d: Array, out: Array, x: Array, /) -> Array:
    return d[0]


@composite(np.frexp, samples=[call(normal(3))])
def frexp(x: Array, /) -> Array:
    exponent = np.frexp(stop_gradient(x))[1]
    return np.ldexp(x, -exponent), exponent


@composite(math.frexp, samples=[call(normal())])
def frexp_of_float(x: Array, /) -> Array:
    exponent = int(math.frexp(stop_gradient(x))[1])
    return math.ldexp(x, -exponent), exponent


if hasattr(math, "fma"):
    elementwise(math.fma, x=lambda d, y: d * y, y=lambda d, x: d * x, z=lambda d: d)


def sumprod(p: Array, q: Array, /) -> Array:
    products = [x * y for x, y in zip(p, q, strict=True)]
    total = sum(products)
    return math.fsum(products) if type(total) is float else total


if hasattr(math, "sumprod"):
    composite(math.sumprod, typed=False, samples=[call([normal(), normal()], [normal(), 2.0])])(sumprod)


@reverse(np.ldexp, linear=True, samples=[call(normal(3), 2), call(normal(), np.arange(3))])
@reverse(math.ldexp, linear=True, samples=[call(normal(), -2)])
def ldexp(d: Array, out: Array, x: Array, exponent: Array, /) -> Array:
    return unbroadcast(np.ldexp(d, exponent), np.shape(x))


def _to_winner(d: Array, wins: Any, x: Array, y: Array) -> Array:
    """Ties share equally. A product is faster than `np.where`, but hides from the next order what is not selected."""
    if follows_norm(d):
        if np.ndim(wins) == 0:
            return 0.5 * d if x == y else d if wins else 0.0
        return np.where(x == y, 0.5 * d, np.where(wins, d, 0.0))
    return slopes.halve_ties(repair(d * wins, wins) if is_forward() else d * wins, d, x, y)


def _exceeds(x: Array, y: Array) -> Array:
    """NumPy orders complex numbers, and Python does not."""
    return np.greater(x, y) if np.iscomplexobj(x) or np.iscomplexobj(y) else x > y


elementwise(
    np.maximum,
    selects=True,
    complex=False,
    x=lambda d, x, y: _to_winner(d, _exceeds(x, y), x, y),
    y=lambda d, x, y: _to_winner(d, _exceeds(y, x), x, y),
)
elementwise(
    np.minimum,
    selects=True,
    complex=False,
    x=lambda d, x, y: _to_winner(d, _exceeds(y, x), x, y),
    y=lambda d, x, y: _to_winner(d, _exceeds(x, y), x, y),
)
elementwise(
    np.fmax,
    selects=True,
    complex=False,
    x=lambda d, x, y: _to_winner(d, _exceeds(x, y) | (y != y), x, y),
    y=lambda d, x, y: _to_winner(d, _exceeds(y, x) | (x != x), x, y),
)
elementwise(
    np.fmin,
    selects=True,
    complex=False,
    x=lambda d, x, y: _to_winner(d, _exceeds(y, x) | (y != y), x, y),
    y=lambda d, x, y: _to_winner(d, _exceeds(x, y) | (x != x), x, y),
)
elementwise(
    np.where,
    selects=True,
    condition=None,
    x=lambda d, condition: np.where(condition, d, 0.0),
    y=lambda d, condition: np.where(condition, 0.0, d),
)


@structural(np.nonzero, np.where, samples=[call(normal(3)), call(normal(2, 2))])
def nonzero(condition: Array, /) -> Array:
    """A tuple of one array is spelled out, since only an op with several results has a type for each."""
    if not (is_literal(isinstance(condition, np.ndarray)) and isinstance(condition, np.ndarray)):
        return peek(np.nonzero, condition)
    return (np.flatnonzero(condition),) if is_literal(condition.ndim) and condition.ndim == 1 else condition.nonzero()


mark(Trait.SATURATES, np.exp, np.exp2, np.expm1, np.tanh, np.arctan, np.arctan2, np.logaddexp, np.logaddexp2)
mark(Trait.SATURATES, math.exp, math.exp2, math.expm1, math.tanh, math.atan, math.atan2, math.erf, math.erfc)
mark(Trait.PRODUCT, np.multiply, operator.mul)
mark(Trait.QUOTIENT | Trait.POLE, np.divide, operator.truediv)
mark(Trait.POWER, np.power, operator.pow, pow, math.pow)
mark(Trait.NEGATION, np.negative, operator.neg)
mark(Trait.EVEN, np.square, np.cos, np.cosh, math.cos, math.cosh)
mark(Trait.POLE, math.log)
mark(Trait.MAY_RETURN_SELF, Method("conj"), Method("conjugate"))
