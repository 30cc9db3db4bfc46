"""The functions of `scipy.special` that statistics is made of. `waves` has those of physics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from s2sgrad.rules import dims
from s2sgrad.rules.conversions import as_array
from s2sgrad.rules.define import chain, composite, elementwise, reverse, unsupported
from s2sgrad.rules.reductions import REDUCTIONS, kept
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.runtime import slopes
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy import fractions

POSITIVE, CHANCE, UNIT = (0.3, 4.0), (0.1, 0.9), (-0.9, 0.9)
ROOT_PI, ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def real(*ops: Any, domain: tuple[float, float] = (-2.0, 2.0), **partials: Any) -> None:
    elementwise(*ops, domain=domain, complex=False, **partials)


# The error function and the normal distribution

elementwise(special.erf, x=lambda d, x: 2 / ROOT_PI * d * np.exp(-x * x))
elementwise(special.erfc, x=lambda d, x: -2 / ROOT_PI * d * np.exp(-x * x))
elementwise(special.erfi, x=lambda d, x: 2 / ROOT_PI * d * np.exp(x * x))
elementwise(special.erfcx, x=lambda d, out, x: 2.0 * d * (x * out - 1 / ROOT_PI))
elementwise(special.dawsn, x=lambda d, out, x: d * (1.0 - 2.0 * x * out))
elementwise(special.wofz, x=lambda d, out, x: 2.0 * d * (1j / ROOT_PI - x * out))
real(special.erfinv, domain=UNIT, x=lambda d, out: ROOT_PI / 2 * d * np.exp(out * out))
real(special.erfcinv, domain=CHANCE, x=lambda d, out: -ROOT_PI / 2 * d * np.exp(out * out))
elementwise(special.ndtr, x=lambda d, x: d * np.exp(-0.5 * x * x) / ROOT_TAU)
real(special.ndtri, domain=CHANCE, x=lambda d, out: ROOT_TAU * d * np.exp(0.5 * out * out))
# The density over `ndtr` is 0 / 0 far to the left.
elementwise(special.log_ndtr, x=lambda d, x: 2 / ROOT_TAU * d / special.erfcx(-x / math.sqrt(2)))

real(special.ndtri_exp, domain=(-3.0, -0.1), x=lambda d, out, x: ROOT_TAU * d * np.exp(x + 0.5 * out * out))
real(
    special.owens_t,
    h=lambda d, h, a: -0.5 / ROOT_TAU * d * np.exp(-0.5 * h * h) * special.erf(a * h / math.sqrt(2)),
    a=lambda d, h, a: d * np.exp(-0.5 * h * h * (1.0 + a * a)) / (math.tau * (1.0 + a * a)),
)

# Logistic functions and entropies

real(special.expit, x=lambda d, out, x: d * out * special.expit(-x))
real(special.log_expit, x=lambda d, x: d * special.expit(-x))
if hasattr(special, "softplus"):
    real(special.softplus, x=lambda d, x: d * special.expit(x))
real(special.logit, domain=CHANCE, x=lambda d, x: d / (x * (1.0 - x)))
real(special.expm1, x=lambda d, x: d * np.exp(x))
real(special.log1p, domain=POSITIVE, x=lambda d, x: d / (1.0 + x))
real(special.exp10, x=lambda d, out: math.log(10) * d * out)
real(special.exp2, x=lambda d, out: math.log(2) * d * out)
real(special.cbrt, domain=POSITIVE, x=lambda d, out: d / (3.0 * out * out))


def _ratio(x: Any, y: Any) -> Any:
    """`x / y`, and zero wherever `x` is."""
    return x / (y + ((x == 0) & (y == 0)))


real(special.xlogy, domain=POSITIVE, x=lambda d, y: d * np.log(y), y=lambda d, x, y: d * _ratio(x, y))
real(special.xlog1py, domain=POSITIVE, x=lambda d, y: d * np.log1p(y), y=lambda d, x, y: d * _ratio(x, 1.0 + y))
real(special.entr, domain=POSITIVE, x=lambda d, x: -d * (np.log(x) + 1.0))
real(
    special.rel_entr, domain=POSITIVE, x=lambda d, x, y: d * (np.log(x / y) + 1.0), y=lambda d, x, y: -d * _ratio(x, y)
)
real(special.kl_div, domain=POSITIVE, x=lambda d, x, y: d * np.log(x / y), y=lambda d, x, y: d * (1.0 - _ratio(x, y)))
real(
    special.huber,
    domain=POSITIVE,
    delta=lambda d, delta, r: d * np.maximum(np.abs(r) - delta, 0.0),
    r=lambda d, delta, r: d * np.clip(r, -delta, delta),
)


real(
    special.pseudo_huber,
    domain=POSITIVE,
    delta=lambda d, out, delta, r: d * out * out / (delta * delta * np.hypot(delta, r)),
    r=lambda d, delta, r: d * delta * r / np.hypot(delta, r),
)


def _logsumexp_tangent(t: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(chain(slopes.shares(a, axis), t) if np.ndim(a) else t, axis, keepdims=keepdims).reshape(
        np.shape(out)
    )[()]


@reverse(special.logsumexp, selects=True, shape=dims.reduced, tangent=_logsumexp_tangent, samples=REDUCTIONS)
def logsumexp(d: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if np.ndim(a) == 0:
        return np.sum(d)
    return chain(kept(d, axis, keepdims), slopes.shares(a, axis))


@composite(special.logsumexp, samples=[call(normal(2, 3), 1, uniform(1, 2, 3)), call(normal(3), b=0.5, keepdims=True)])
def weighted_logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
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


def _softmax_tangent(t: Any, out: Any, x: Any, axis: Any = None) -> Any:
    """Its Jacobian is symmetric."""
    return softmax(t, out, x, axis)


def _log_softmax_tangent(t: Any, out: Any, x: Any, axis: Any = None) -> Any:
    return t - np.sum(chain(np.exp(out), t), axis, keepdims=True)


@reverse(special.softmax, selects=True, shape=dims.unchanged, tangent=_softmax_tangent, samples=SCORES)
def softmax(d: Any, out: Any, x: Any, axis: Any = None) -> Any:
    weighted = chain(out, d)
    return weighted - chain(np.sum(weighted, axis, keepdims=True), out)


@reverse(special.log_softmax, selects=True, shape=dims.unchanged, tangent=_log_softmax_tangent, samples=SCORES)
def log_softmax(d: Any, out: Any, x: Any, axis: Any = None) -> Any:
    return d - chain(np.sum(d, axis, keepdims=True), np.exp(out))


# The gamma function and its relatives

real(special.gammaln, domain=POSITIVE, x=lambda d, x: d * special.digamma(x))
elementwise(special.loggamma, domain=POSITIVE, x=lambda d, x: d * special.digamma(x))
elementwise(special.gamma, domain=POSITIVE, x=lambda d, out, x: d * out * special.digamma(x))
elementwise(special.gammasgn, x=None)


def _trigamma(x: Any) -> Any:
    if np.iscomplexobj(x):
        unsupported("for complex arguments")
    return special.zeta(2.0, x)


real(special.digamma, domain=(-3.0, 4.0), x=lambda d, x: d * _trigamma(x))


def _log_beta_by(a: Any, b: Any) -> Any:
    return special.digamma(a) - special.digamma(a + b)


real(
    special.betaln, domain=POSITIVE, a=lambda d, a, b: d * _log_beta_by(a, b), b=lambda d, a, b: d * _log_beta_by(b, a)
)
real(
    special.beta,
    domain=POSITIVE,
    a=lambda d, out, a, b: d * out * _log_beta_by(a, b),
    b=lambda d, out, a, b: d * out * _log_beta_by(b, a),
)


@composite(special.multigammaln, samples=[call(uniform(2, 3, 2), 3)])
def multigammaln(a: Any, d: int) -> Any:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError(f"condition a > 0.5 * (d-1) not met for d = {d}")
    total = d * (d - 1) / 4 * np.log(np.pi) + special.gammaln(a)
    for j in range(1, d):
        total = total + special.gammaln(a - j / 2)
    return total


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) - x - special.gammaln(a))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b))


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
    a=lambda d, out, a: -d * fractions.gamma_by_shape(a, out) / _gamma_density(a, out),
    y=lambda d, out, a: d / _gamma_density(a, out),
)
real(
    special.betainc,
    domain=CHANCE,
    a=lambda d, a, b, x: d * fractions.beta_by_first(a, b, x, 1.0 - x),
    b=lambda d, a, b, x: -d * fractions.beta_by_first(b, a, 1.0 - x, x),
    x=lambda d, a, b, x: d * _beta_density(a, b, x),
)
real(
    special.betaincc,
    domain=CHANCE,
    a=lambda d, a, b, x: -d * fractions.beta_by_first(a, b, x, 1.0 - x),
    b=lambda d, a, b, x: d * fractions.beta_by_first(b, a, 1.0 - x, x),
    x=lambda d, a, b, x: -d * _beta_density(a, b, x),
)


def student_log_density(df: Any, t: Any) -> Any:
    finite = -special.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1.0) * np.log1p(t * t / df)
    return np.where(df == np.inf, -0.5 * t * t - math.log(ROOT_TAU), finite)[()]


def _student_by_freedom(df: Any, t: Any) -> Any:
    """Each tail is half an incomplete beta function of `df / (df + t**2)`."""
    by_shape = fractions.beta_by_first(0.5 * df, 0.5, df / (df + t * t), t * t / (df + t * t))
    return -0.25 * np.sign(t) * by_shape - 0.5 * t / df * np.exp(student_log_density(df, t))


real(
    special.stdtr,
    domain=POSITIVE,
    df=lambda d, df, t: d * _student_by_freedom(df, t),
    t=lambda d, df, t: d * np.exp(student_log_density(df, t)),
)
real(
    special.poch,
    domain=POSITIVE,
    z=lambda d, out, z, m: d * out * (special.digamma(z + m) - special.digamma(z)),
    m=lambda d, out, z, m: d * out * special.digamma(z + m),
)


def _reciprocal_gamma_slope(x: Any) -> Any:
    """By reflection on the left, where the obvious formula is `0 * inf` at each pole of `gamma`."""
    left, right = np.where(x < 0.5, x, 0.0), np.where(x < 0.5, 1.0, x)
    waves = np.cos(np.pi * left) - np.sin(np.pi * left) * special.digamma(1.0 - left) / np.pi
    return np.where(x < 0.5, special.gamma(1.0 - left) * waves, -special.rgamma(right) * special.digamma(right))[()]


real(special.rgamma, x=lambda d, x: d * _reciprocal_gamma_slope(x))
real(
    special.binom,
    domain=POSITIVE,
    n=lambda d, out, n, k: d * out * (special.digamma(n + 1.0) - special.digamma(n - k + 1.0)),
    k=lambda d, out, n, k: d * out * (special.digamma(n - k + 1.0) - special.digamma(k + 1.0)),
)


# Power transforms


def _exprel_slope(x: Any) -> Any:
    """By its series near 0, where the quotient cancels."""
    near = np.abs(x) < 0.05
    far = np.where(near, 1.0, x)
    series = 1 / 2 + x * (
        1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x * (1 / 840 + x * (1 / 5760 + x / 45360)))))
    )
    return np.where(near, series, (np.exp(far) - special.exprel(far)) / far)[()]


def _boxcox_by_power(log: Any, lmbda: Any) -> Any:
    return log * log * _exprel_slope(lmbda * log)


real(special.exprel, x=lambda d, x: d * _exprel_slope(x))
real(
    special.boxcox,
    domain=POSITIVE,
    x=lambda d, x, lmbda: d * np.power(x, lmbda - 1.0),
    lmbda=lambda d, x, lmbda: d * _boxcox_by_power(np.log(x), lmbda),
)
real(
    special.boxcox1p,
    domain=POSITIVE,
    x=lambda d, x, lmbda: d * np.power(1.0 + x, lmbda - 1.0),
    lmbda=lambda d, x, lmbda: d * _boxcox_by_power(np.log1p(x), lmbda),
)
real(
    special.inv_boxcox,
    domain=POSITIVE,
    y=lambda d, out, lmbda: d * np.power(out, 1.0 - lmbda),
    lmbda=lambda d, out, lmbda: -d * np.power(out, 1.0 - lmbda) * _boxcox_by_power(np.log(out), lmbda),
)
