"""The functions of `scipy.special` that statistics is made of. `special_physics` has those of physics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes
from s2sgrad.rules.define import chain, composite, elementwise, mark, order, reverse
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.numpy.reductions import REDUCTIONS, kept
from s2sgrad.rules.registry import Trait
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.rules.scipy import special_auxiliary  # noqa: F401
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy.elementwise import shares
from s2sgrad.runtime.scipy import asymptotics, fractions, gammas, powers

POSITIVE, CHANCE, UNIT = (0.3, 4.0), (0.1, 0.9), (-0.9, 0.9)
ROOT_PI, ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def real(*ops: Any, domain: tuple[float, float] = (-2.0, 2.0), **partials: Any) -> None:
    elementwise(*ops, domain=domain, complex=False, **partials)


def flat_at_infinity(x: Array, slope: Array) -> Array:
    """The slope of a function that has a limit, where its formula, or a derivative of that, would be `0 * inf`."""
    return np.where(np.isinf(x), 0.0, slope)[()]


def stand_in(x: Array) -> Array:
    """`x` with 1 for each infinity, for a formula whose result is not used there."""
    return np.where(np.isinf(x), 1.0, x)[()]


# The error function and the normal distribution


def _bell(x: Array, rate: float = 1.0) -> Array:
    height = np.exp(-x * x if rate == 1 else -rate * x * x)
    return flat_at_infinity(x, height) if order() > 1 else height


def _owens_t_by_height(h: Array, a: Array) -> Array:
    share = np.where(np.isinf(a), np.sign(a) * np.sign(h), special.erf(stand_in(a) * stand_in(h) / math.sqrt(2)))
    return flat_at_infinity(h, -0.5 / ROOT_TAU * _bell(h, 0.5) * share)


elementwise(special.erf, x=lambda d, x: 2 / ROOT_PI * d * _bell(x))
elementwise(special.erfc, x=lambda d, x: -2 / ROOT_PI * d * _bell(x))
elementwise(special.erfi, x=lambda d, x: 2 / ROOT_PI * d * np.exp(x * x))
elementwise(special.erfcx, x=lambda d, out, x: d * asymptotics.erfcx_slope(out, x))
elementwise(special.dawsn, x=lambda d, out, x: d * asymptotics.dawsn_slope(out, x))
elementwise(special.wofz, x=lambda d, out, x: d * asymptotics.wofz_slope(out, x))
real(special.erfinv, domain=UNIT, x=lambda d, out: ROOT_PI / 2 * d * np.exp(out * out))
real(special.erfcinv, domain=CHANCE, x=lambda d, out: -ROOT_PI / 2 * d * np.exp(out * out))
elementwise(special.ndtr, x=lambda d, x: d * _bell(x, 0.5) / ROOT_TAU)
real(special.ndtri, domain=CHANCE, x=lambda d, out: ROOT_TAU * d * np.exp(0.5 * out * out))
elementwise(special.log_ndtr, x=lambda d, x: d * asymptotics.inverse_mills(x))
real(special.ndtri_exp, domain=(-3.0, -0.1), x=lambda d, out: d / asymptotics.inverse_mills(out))
real(
    special.owens_t,
    h=lambda d, h, a: d * _owens_t_by_height(h, a),
    a=lambda d, h, a: d * flat_at_infinity(a, _bell(h * np.hypot(1.0, a), 0.5) / (math.tau * (1.0 + a * a))),
)

# Logistic functions and entropies

real(special.expit, x=lambda d, out, x: d * out * special.expit(-x))
real(special.log_expit, x=lambda d, x: d * special.expit(-x))
if hasattr(special, "softplus"):
    real(special.softplus, x=lambda d, x: d * special.expit(x))
    mark(Trait.SATURATES, special.softplus)
real(special.logit, domain=CHANCE, x=lambda d, x: d / (x * (1.0 - x)))
elementwise(special.expm1, x=lambda d, x: d * np.exp(x))
elementwise(special.log1p, domain=POSITIVE, x=lambda d, x: d / (1.0 + x))
real(special.exp10, x=lambda d, out: math.log(10) * d * out)
real(special.exp2, x=lambda d, out: math.log(2) * d * out)
real(special.cbrt, domain=POSITIVE, x=lambda d, out: d / (3.0 * out * out))


def ratio(x: Array, y: Array) -> Array:
    """`x / y`, and zero wherever `x` is."""
    return x / (y + ((x == 0) & (y == 0)))


def _log_ratio(x: Array, y: Array) -> Array:
    """`log(x / y)`, also where the quotient is beyond the range of floats."""
    log = np.log(x / y)
    return np.where(np.abs(log) < 80.0, log, np.log(x) - np.log(y))[()]


elementwise(special.xlogy, domain=POSITIVE, x=lambda d, y: d * np.log(y), y=lambda d, x, y: d * ratio(x, y))
elementwise(special.xlog1py, domain=POSITIVE, x=lambda d, y: d * np.log1p(y), y=lambda d, x, y: d * ratio(x, 1.0 + y))
real(special.entr, domain=POSITIVE, x=lambda d, x: -d * (np.log(x) + 1.0))
real(
    special.rel_entr,
    domain=POSITIVE,
    x=lambda d, x, y: d * (_log_ratio(x, y) + 1.0),
    y=lambda d, x, y: -d * ratio(x, y),
)
real(special.kl_div, domain=POSITIVE, x=lambda d, x, y: d * np.log(x / y), y=lambda d, x, y: d * (1.0 - ratio(x, y)))
real(
    special.huber,
    domain=POSITIVE,
    delta=lambda d, delta, r: d * np.maximum(np.abs(r) - delta, 0.0),
    r=lambda d, delta, r: d * np.where(np.abs(r) < delta, r, np.where(r < 0, -delta, delta))[()],
)


def _pseudo_huber_by_width(delta: Array, r: Array) -> Array:
    length = np.hypot(delta, r)
    excess = r * ratio(r, length + delta)  # `length - delta` cancels
    return excess * ratio(excess, length)


real(
    special.pseudo_huber,
    domain=POSITIVE,
    delta=lambda d, delta, r: d * _pseudo_huber_by_width(delta, r),
    r=lambda d, delta, r: d * r * ratio(delta, np.hypot(delta, r)),
)


def _logsumexp_tangent(t: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.sum(chain(shares(a, axis), t) if np.ndim(a) else t, axis, keepdims=keepdims).reshape(np.shape(out))[()]


@reverse(special.logsumexp, selects=True, shape=shapes.reduced, tangent=_logsumexp_tangent, samples=REDUCTIONS)
def logsumexp(d: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    if np.ndim(a) == 0:
        return np.sum(d)
    return chain(kept(d, axis, keepdims), shares(a, axis))


@composite(special.logsumexp, samples=[call(normal(2, 3), 1, uniform(1, 2, 3)), call(normal(3), b=0.5, keepdims=True)])
def weighted_logsumexp(a: Array, axis: Axes = None, b: Array = None, keepdims: bool = False) -> Array:
    if b is None:
        return special.logsumexp(a, axis, keepdims=keepdims)
    values, weights = as_array(a), as_array(b) if isinstance(b, (list, tuple)) else b
    top = stop_gradient(np.max(np.where(weights != 0, values, -np.inf), axis, keepdims=True))
    shift = np.where(np.isfinite(top), top, 0.0)
    largest = 88.0 if values.dtype == np.float32 else 709.0
    exponents = np.minimum(values - shift, largest)  # only a term of weight 0 is above 0, and it must not overflow
    total = np.log(np.sum(weights * np.exp(exponents), axis, keepdims=True)) + np.where(top == np.inf, top, shift)
    return total if keepdims else np.sum(total, axis)


SCORES = [call(normal(2, 3), axis=-1), call(normal(2, 3)), call(normal(2, 3, 2), (0, 1))]


def _softmax_tangent(t: Array, out: Array, x: Array, axis: Axes = None) -> Array:
    """The Jacobian of `softmax` is symmetric, so the tangent has the form of the adjoint."""
    return softmax(t, out, x, axis)


def _log_softmax_tangent(t: Array, out: Array, x: Array, axis: Axes = None) -> Array:
    return t - np.sum(chain(np.exp(out), t), axis, keepdims=True)


@reverse(special.softmax, selects=True, shape=shapes.unchanged, tangent=_softmax_tangent, samples=SCORES)
def softmax(d: Array, out: Array, x: Array, axis: Axes = None) -> Array:
    weighted = chain(out, d)
    return weighted - chain(np.sum(weighted, axis, keepdims=True), out)


@reverse(special.log_softmax, selects=True, shape=shapes.unchanged, tangent=_log_softmax_tangent, samples=SCORES)
def log_softmax(d: Array, out: Array, x: Array, axis: Axes = None) -> Array:
    return d - chain(np.sum(d, axis, keepdims=True), np.exp(out))


# The gamma function and its relatives

real(special.gammaln, domain=POSITIVE, x=lambda d, x: d * special.digamma(x))
elementwise(special.loggamma, domain=POSITIVE, x=lambda d, x: d * special.digamma(x))
elementwise(special.gamma, domain=POSITIVE, x=lambda d, out, x: d * out * special.digamma(x))
elementwise(special.gammasgn, x=None)


def _trigamma(x: Array) -> Array:
    return gammas.polygamma(1, x) if np.iscomplexobj(x) else special.zeta(2.0, x)


def _beta_by_first(out: Array, a: Array, b: Array) -> Array:
    return gammas.across_zeros(-out * gammas.polygamma_gap(0, a, b), out, a, a + b, b, 1.0)


def _binom_by_total(out: Array, n: Array, k: Array) -> Array:
    slope = -out * gammas.polygamma_gap(0, n + 1.0, -k)
    return gammas.across_zeros(slope, out, n + 1.0, n - k + 1.0, k + 1.0, -1.0)


elementwise(special.digamma, domain=(-3.0, 4.0), x=lambda d, x: d * _trigamma(x))
elementwise(special.rgamma, x=lambda d, out, x: d * gammas.reciprocal_slope(out, x))
real(
    special.betaln,
    domain=POSITIVE,
    a=lambda d, a, b: -d * gammas.polygamma_gap(0, a, b),
    b=lambda d, a, b: -d * gammas.polygamma_gap(0, b, a),
)
real(
    special.beta,
    domain=POSITIVE,
    a=lambda d, out, a, b: d * _beta_by_first(out, a, b),
    b=lambda d, out, a, b: d * _beta_by_first(out, b, a),
)
real(
    special.poch,
    domain=POSITIVE,
    z=lambda d, out, z, m: d * gammas.across_zeros(out * gammas.polygamma_gap(0, z, m), out, z + m, z, 1.0, 1.0),
    m=lambda d, out, z, m: d * out * special.digamma(z + m),
)
real(
    special.binom,
    domain=POSITIVE,
    n=lambda d, out, n, k: d * _binom_by_total(out, n, k),
    k=lambda d, out, n, k: d * gammas.binom_by_count(out, n, k),
)


@composite(special.multigammaln, samples=[call(uniform(2, 3, 2), 3)])
def multigammaln(a: Array, d: int) -> Array:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError(f"condition a > 0.5 * (d-1) not met for d = {d}")
    total = float(d) * (d - 1) / 4 * np.log(np.pi) + special.gammaln(a)
    for j in range(1, d):
        total = total + special.gammaln(a - j / 2)
    return total


def _gamma_density(a: Array, x: Array) -> Array:
    return flat_at_infinity(x, powers.gamma_density(a, stand_in(x)))


def _gamma_quantile_by_level(out: Array, a: Array, y: Array) -> Array:
    """At 0 the density may be infinite, and the quantile is taken as a series in `y**(1 / a)`."""
    if order() == 1:
        return 1.0 / _gamma_density(a, out)
    start = powers.gamma_term(special.gammaln(a + 1.0) / a, y, 1.0 / a - 1.0) / a * (1.0 + 2.0 * out / (a + 1.0))
    return np.where(out == 0, start, 1.0 / _gamma_density(a, np.where(out == 0, 1.0, out)))[()]


def _gamma_quantile_by_shape(out: Array, a: Array) -> Array:
    x = np.where(out == 0, 1.0, out)
    return np.where(out == 0, 0.0, -fractions.gamma_by_shape(a, x) / _gamma_density(a, x))[()]


real(
    special.gammainc,
    domain=POSITIVE,
    a=lambda d, a, x: d * fractions.gamma_by_shape(a, x),
    x=lambda d, a, x: d * _gamma_density(a, x),
)
real(
    special.gammaincc,
    domain=POSITIVE,
    a=lambda d, a, x: -d * fractions.gamma_by_shape(a, x),
    x=lambda d, a, x: -d * _gamma_density(a, x),
)
real(
    special.gammaincinv,
    domain=CHANCE,
    a=lambda d, out, a: d * _gamma_quantile_by_shape(out, a),
    y=lambda d, out, a, y: d * _gamma_quantile_by_level(out, a, y),
)
real(
    special.betainc,
    domain=CHANCE,
    a=lambda d, a, b, x: d * fractions.beta_by_first(a, b, x),
    b=lambda d, a, b, x: d * fractions.beta_by_second(a, b, x),
    x=lambda d, a, b, x: d * powers.beta_density(a, b, x),
)
real(
    special.betaincc,
    domain=CHANCE,
    a=lambda d, a, b, x: -d * fractions.beta_by_first(a, b, x),
    b=lambda d, a, b, x: -d * fractions.beta_by_second(a, b, x),
    x=lambda d, a, b, x: -d * powers.beta_density(a, b, x),
)


def student_log_density(df: Array, t: Array) -> Array:
    """The log density of Student's t, written in `1 / df`.

    It is smooth in that up to the normal limit, so nothing cancels.
    """
    inverse, large = 1.0 / df, df > 50.0
    small, few = np.where(large, inverse, 0.0), np.where(large, 1.0, df)
    square = small * small
    series = small * (square * (1 / 24 - square * (1 / 20 - square * 17 / 112)) - 1 / 4) - math.log(ROOT_TAU)
    peak = np.where(large, series, -special.betaln(0.5 * few, 0.5) - 0.5 * np.log(few))
    return peak - 0.5 * (1.0 + inverse) * asymptotics.scaled_log(0, t * t, inverse)


def _student_density(df: Array, t: Array) -> Array:
    return flat_at_infinity(t, np.exp(student_log_density(df, t)))


real(
    special.stdtr,
    domain=POSITIVE,
    df=lambda d, df, t: d * fractions.student_by_freedom(df, t, _student_density(df, t)),
    t=lambda d, df, t: d * _student_density(df, t),
)


# Power transforms


def _boxcox_by_point(x: Array, lmbda: Array) -> Array:
    return np.power(x, lmbda - 1.0) if order() == 1 else flat_at_infinity(x, np.power(stand_in(x), lmbda - 1.0))


def _inverse_boxcox_slope(out: Array, y: Array, lmbda: Array, by_power: bool) -> Array:
    """A result that underflows is flat, unlike the 0 at the end of the domain."""
    lost = (out == 0) & (lmbda * y != -1)
    x = np.where(lost, 1.0, out)
    slope = np.power(x, 1.0 - lmbda)
    return np.where(lost, 0.0, -slope * _boxcox_by_power(np.log(x), lmbda) if by_power else slope)[()]


def _boxcox_by_power(log: Array, lmbda: Array) -> Array:
    """Where `log` is infinite the transform is `-1 / lmbda`, if it is finite at all."""
    at_limit = np.isinf(log) & (log * lmbda < 0)
    log = np.where(at_limit, 0.0, log)
    slope = log * log * asymptotics.exprel_slope(lmbda * log)
    return np.where(at_limit, np.where(at_limit, lmbda, 1.0) ** -2.0, slope)[()]


real(special.exprel, x=lambda d, x: d * asymptotics.exprel_slope(x))
real(
    special.boxcox,
    domain=POSITIVE,
    x=lambda d, x, lmbda: d * _boxcox_by_point(x, lmbda),
    lmbda=lambda d, x, lmbda: d * _boxcox_by_power(np.log(x), lmbda),
)
real(
    special.boxcox1p,
    domain=POSITIVE,
    x=lambda d, x, lmbda: d * _boxcox_by_point(1.0 + x, lmbda),
    lmbda=lambda d, x, lmbda: d * _boxcox_by_power(np.log1p(x), lmbda),
)
real(
    special.inv_boxcox,
    domain=POSITIVE,
    y=lambda d, out, y, lmbda: d * _inverse_boxcox_slope(out, y, lmbda, False),
    lmbda=lambda d, out, y, lmbda: d * _inverse_boxcox_slope(out, y, lmbda, True),
)


mark(
    Trait.SATURATES,
    special.erf,
    special.erfc,
    special.erfcx,
    special.dawsn,
    special.wofz,
    special.ndtr,
    special.log_ndtr,
)
mark(
    Trait.SATURATES,
    special.owens_t,
    special.expit,
    special.log_expit,
    special.logsumexp,
    special.softmax,
    special.log_softmax,
)
mark(
    Trait.SATURATES,
    special.expm1,
    special.exprel,
    special.exp2,
    special.exp10,
    special.rgamma,
    special.boxcox,
    special.boxcox1p,
)
mark(Trait.SATURATES, special.gammainc, special.gammaincc, special.stdtr, special.huber)
