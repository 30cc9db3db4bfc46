"""Densities and distribution functions of `scipy.stats`, called on the distribution itself, not on a frozen one."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from s2sgrad.rules.define import composite
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, normal, positive_definite, uniform

LOG_ROOT_TAU = 0.5 * math.log(math.tau)
POINTS, SHAPE = uniform(0.1, 0.9, 3), uniform(1.5, 3.0)
PLACED = {"loc": uniform(-0.05, 0.05), "scale": uniform(1.0, 2.0)}
UNSHAPED = [call(POINTS), call(uniform(0.1, 0.9, 2, 3), **PLACED)]


def _standard(x: Any, loc: Any, scale: Any) -> Any:
    """In double precision, as SciPy's results are."""
    return (np.asarray(x, float) - np.asarray(loc)) / np.asarray(scale)


def _where_valid(valid: Any, value: Any) -> Any:
    """Bad parameters give `nan`, and so does the gradient."""
    return value * np.where(valid, 1.0, np.nan)


def _within(outside: Any, log_density: Any) -> Any:
    return np.where(outside, -np.inf, log_density)


def _rescaled(log_density: Any, scale: Any, valid: Any = True) -> Any:
    return _where_valid(valid & (np.asarray(scale) > 0), log_density - np.log(scale))


def _with_exponential(in_logs: Any, plain: Any, samples: Any) -> Callable[[Rule], Rule]:
    """Register a function in logarithms, and its exponential for the same forms of call."""

    def register(definition: Rule) -> Rule:
        def exponential(*args: Any, **kwargs: Any) -> Any:
            return np.exp(definition(*args, **kwargs))

        exponential.__signature__ = inspect.signature(definition)  # type: ignore[attr-defined]
        composite(plain, samples=samples[:1])(exponential)
        return composite(in_logs, samples=samples)(definition)

    return register


def density(family: Any, *samples: Any) -> Callable[[Rule], Rule]:
    return _with_exponential(family.logpdf, family.pdf, samples)


def mass(family: Any, *samples: Any) -> Callable[[Rule], Rule]:
    return _with_exponential(family.logpmf, family.pmf, samples)


def _unshaped(family: Any, log_density: Any) -> None:
    @density(family, *UNSHAPED)
    def logpdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _rescaled(log_density(_standard(x, loc, scale)), scale)


_unshaped(stats.norm, lambda z: -0.5 * z * z - LOG_ROOT_TAU)
_unshaped(stats.halfnorm, lambda z: _within(z < 0, math.log(2) - 0.5 * z * z - LOG_ROOT_TAU))
_unshaped(stats.cauchy, lambda z: -math.log(math.pi) - np.log1p(z * z))
_unshaped(stats.halfcauchy, lambda z: _within(z < 0, math.log(2 / math.pi) - np.log1p(z * z)))
_unshaped(stats.laplace, lambda z: -math.log(2) - np.abs(z))
_unshaped(stats.logistic, lambda z: special.log_expit(z) + special.log_expit(-z))
_unshaped(stats.expon, lambda z: _within(z < 0, -z))
_unshaped(stats.gumbel_r, lambda z: -z - np.exp(-z))
_unshaped(stats.uniform, lambda z: _within((z < 0) | (z > 1), 0.0 * z))

ONE_SHAPE = [call(POINTS, SHAPE), call(POINTS, SHAPE, **PLACED)]


@density(stats.gamma, *ONE_SHAPE)
def gamma(x: Any, a: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, shape = _standard(x, loc, scale), np.asarray(a)
    return _rescaled(_within(z < 0, special.xlogy(shape - 1.0, z) - z - special.gammaln(shape)), scale, shape > 0)


@density(stats.chi2, *ONE_SHAPE)
def chi2(x: Any, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return gamma(x, 0.5 * np.asarray(df), loc, 2.0 * np.asarray(scale))


@density(stats.invgamma, *ONE_SHAPE)
def invgamma(x: Any, a: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, shape = _standard(x, loc, scale), np.asarray(a)
    return _rescaled(_within(z <= 0, -(shape + 1.0) * np.log(z) - 1.0 / z - special.gammaln(shape)), scale, shape > 0)


@density(stats.lognorm, *ONE_SHAPE)
def lognorm(x: Any, s: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, width = _standard(x, loc, scale), np.asarray(s)
    return _rescaled(
        _within(z <= 0, -0.5 * (np.log(z) / width) ** 2 - np.log(width * z) - LOG_ROOT_TAU), scale, width > 0
    )


@density(stats.weibull_min, *ONE_SHAPE)
def weibull_min(x: Any, c: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, shape = _standard(x, loc, scale), np.asarray(c)
    return _rescaled(_within(z < 0, np.log(shape) + special.xlogy(shape - 1.0, z) - z**shape), scale, shape > 0)


@density(stats.t, *ONE_SHAPE)
def student(x: Any, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, n = _standard(x, loc, scale), np.asarray(df)
    finite = -special.betaln(0.5 * n, 0.5) - 0.5 * np.log(n) - 0.5 * (n + 1.0) * np.log1p(z * z / n)
    return _rescaled(np.where(n == np.inf, -0.5 * z * z - LOG_ROOT_TAU, finite), scale, n > 0)


@density(stats.beta, call(POINTS, SHAPE, SHAPE), call(POINTS, 2, b=SHAPE, **PLACED))
def beta(x: Any, a: Any, b: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z, p, q = _standard(x, loc, scale), np.asarray(a), np.asarray(b)
    inside = special.xlogy(p - 1.0, z) + special.xlog1py(q - 1.0, -z) - special.betaln(p, q)
    return _rescaled(_within((z < 0) | (z > 1), inside), scale, (p > 0) & (q > 0))


COUNTS = np.array([0, 1, 3])


def _is_no_count(k: Any) -> Any:
    return (k < 0) | (np.floor(k) < k)


@mass(stats.poisson, call(COUNTS, SHAPE))
def poisson(k: Any, mu: Any) -> Any:
    count, rate = np.asarray(k, float), np.asarray(mu)
    return _where_valid(
        rate >= 0, _within(_is_no_count(count), special.xlogy(count, rate) - rate - special.gammaln(count + 1.0))
    )


@mass(stats.binom, call(COUNTS, 4, POINTS))
def binom(k: Any, n: Any, p: Any) -> Any:
    count, tries, chance = np.asarray(k, float), np.asarray(n), np.asarray(p)
    ways = special.gammaln(tries + 1.0) - special.gammaln(count + 1.0) - special.gammaln(tries - count + 1.0)
    inside = ways + special.xlogy(count, chance) + special.xlog1py(tries - count, -chance)
    valid = ~_is_no_count(tries) & (chance >= 0) & (chance <= 1)
    return _where_valid(valid, _within(_is_no_count(count) | (count > tries), inside))


@mass(stats.bernoulli, call(np.array([0, 1, 1]), POINTS))
def bernoulli(k: Any, p: Any) -> Any:
    return binom(k, 1, p)


def _normal_tail(op: Any, function: Any, sign: float) -> None:
    @composite(op, samples=UNSHAPED)
    def tail(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
        return _where_valid(np.asarray(scale) > 0, function(sign * _standard(x, loc, scale)))


_normal_tail(stats.norm.cdf, special.ndtr, 1.0)
_normal_tail(stats.norm.sf, special.ndtr, -1.0)
_normal_tail(stats.norm.logcdf, special.log_ndtr, 1.0)
_normal_tail(stats.norm.logsf, special.log_ndtr, -1.0)


@composite(stats.norm.ppf, samples=[call(POINTS, **PLACED)])
def normal_quantile(q: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return _where_valid(
        np.asarray(scale) > 0, special.ndtri(np.asarray(q, float)) * np.asarray(scale) + np.asarray(loc)
    )


@density(
    stats.multivariate_normal,
    call(normal(4, 2), normal(2), positive_definite(2, 2)),
    call(normal(3), mean=normal(3), cov=uniform(1, 2, 3)),
    call(normal(1, 2), cov=positive_definite(2, 2)),
    call(normal(3), normal(), uniform(1, 2)),
)
def multivariate_normal(x: Any, mean: Any = None, cov: Any = 1.0) -> Any:
    """SciPy reads the lower triangle of `cov`, as `cholesky` does."""
    points, given = np.asarray(x, float), np.asarray(cov, float)
    n = np.size(mean) if mean is not None else 1 if given.ndim == 0 else len(given)
    root = np.linalg.cholesky(given if given.ndim == 2 else given * np.eye(n))
    rows = np.reshape(points, (-1, 1)) if points.ndim < 2 and n == 1 else np.atleast_2d(points)
    centred = rows if mean is None else rows - np.asarray(mean, float)
    whitened = linalg.solve_triangular(
        root, np.reshape(centred, (-1, centred.shape[-1])).T, lower=True, check_finite=False
    )
    each = -0.5 * np.sum(whitened * whitened, axis=0) - np.sum(np.log(np.diagonal(root))) - n * LOG_ROOT_TAU
    return np.squeeze(np.reshape(each, centred.shape[:-1]))[()]
