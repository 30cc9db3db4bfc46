"""`scipy.special`."""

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
from s2sgrad.runtime.numbers import unbroadcast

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

# Logistic functions and entropies

real(special.expit, x=lambda d, out, x: d * out * special.expit(-x))
real(special.log_expit, x=lambda d, x: d * special.expit(-x))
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


@reverse(special.logsumexp, selects=True, shape=dims.reduced, samples=REDUCTIONS)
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


@reverse(special.softmax, selects=True, shape=dims.unchanged, samples=SCORES)
def softmax(d: Any, out: Any, x: Any, axis: Any = None) -> Any:
    weighted = chain(out, d)
    return weighted - chain(np.sum(weighted, axis, keepdims=True), out)


@reverse(special.log_softmax, selects=True, shape=dims.unchanged, samples=SCORES)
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


# Integrals and Bessel functions

real(special.exp1, domain=POSITIVE, x=lambda d, x: -d * np.exp(-x) / x)
real(special.expi, domain=POSITIVE, x=lambda d, x: d * np.exp(x) / x)
real(special.j0, x=lambda d, x: -d * special.j1(x))
real(special.j1, x=lambda d, x: 0.5 * d * (special.j0(x) - special.jv(2, x)))
real(special.y0, domain=POSITIVE, x=lambda d, x: -d * special.y1(x))
real(special.y1, domain=POSITIVE, x=lambda d, out, x: d * (special.y0(x) - out / x))
real(special.i0, x=lambda d, x: d * special.i1(x))
real(special.i1, x=lambda d, x: 0.5 * d * (special.i0(x) + special.iv(2, x)))
real(special.i0e, x=lambda d, out, x: d * (special.i1e(x) - np.sign(x) * out))
real(special.i1e, x=lambda d, out, x: d * (0.5 * (special.i0e(x) + special.ive(2, x)) - np.sign(x) * out))
real(special.k0, domain=POSITIVE, x=lambda d, x: -d * special.k1(x))
real(special.k1, domain=POSITIVE, x=lambda d, out, x: -d * (special.k0(x) + out / x))


def _of_fixed_order(op: Any, slope: Any, order: Any = 1.5) -> None:
    """`op(order, x)`, differentiated in `x` alone. The refusal is dropped with a gradient that nobody needs."""
    samples = [call(order, uniform(*POSITIVE, 3)), call(np.full((2, 1), order), uniform(*POSITIVE))]

    @reverse(op, inputs=2, samples=samples)
    def rule(d: Any, out: Any, order: Any, x: Any, /) -> Any:
        return slopes.refuse_order(d), unbroadcast(chain(d, slope(order, x)), np.shape(x))


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) - x - special.gammaln(a))


_of_fixed_order(special.jv, lambda v, x: 0.5 * (special.jv(v - 1, x) - special.jv(v + 1, x)))
_of_fixed_order(special.yv, lambda v, x: 0.5 * (special.yv(v - 1, x) - special.yv(v + 1, x)))
_of_fixed_order(special.iv, lambda v, x: 0.5 * (special.iv(v - 1, x) + special.iv(v + 1, x)))
_of_fixed_order(special.kv, lambda v, x: -0.5 * (special.kv(v - 1, x) + special.kv(v + 1, x)))
_of_fixed_order(special.polygamma, lambda n, x: special.polygamma(n + 1, x), 1)
_of_fixed_order(special.gammainc, _gamma_density)
_of_fixed_order(special.gammaincc, lambda a, x: -_gamma_density(a, x))
