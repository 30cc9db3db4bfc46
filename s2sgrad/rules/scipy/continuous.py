"""The continuous distributions of `scipy.stats`. Each is stated in standard form, in `z` and its shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from s2sgrad.rules.define import order
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.distributions import doubles, method, where_valid, with_exponential
from s2sgrad.rules.scipy.special import student_log_density
from s2sgrad.runtime.models import pinned, plainly

LOG_2, LOG_PI, LOG_ROOT_TAU = math.log(2), math.log(math.pi), 0.5 * math.log(math.tau)
POINTS, SHAPE = uniform(0.1, 0.9, 3), uniform(1.5, 3.0)


def _all_positive(*shapes: Any) -> Any:
    valid = True
    for shape in shapes:
        valid = valid & (shape > 0)
    return valid


def _whole_line(*shapes: Any) -> Any:
    return -np.inf, np.inf


def _half_line(*shapes: Any) -> Any:
    return 0.0, np.inf


def _unit(*shapes: Any) -> Any:
    return 0.0, 1.0


def _any_shape(*shapes: Any) -> Any:
    return True


def _family(
    family: Any,
    parameters: Rule,
    logpdf: Rule,
    cdf: Rule | None = None,
    sf: Rule | None = None,
    *,
    in_logs: bool = False,
    support: Rule = _whole_line,
    valid: Rule = _all_positive,
    shapes: tuple[Any, ...] | None = None,
    start: float = 0.0,
) -> None:
    """`parameters` gives `loc`, `scale` and the shapes. With `in_logs`, `cdf` and `sf` give their logarithms.

    `shapes`, and the `start` of the support, are for the samples.
    """
    drawn = (SHAPE,) * family.numargs if shapes is None else shapes
    samples = [call(POINTS, *drawn, loc=uniform(-0.05 - start, 0.05 - start), scale=uniform(1.0, 1.05))]

    def checked(value: Any, scale: Any, given: Any) -> Any:
        return where_valid(valid(*given) & (np.asarray(scale) > 0), value)

    @with_exponential(family, "pdf", parameters, samples)
    def density(x: Any, loc: Any, scale: Any, *rest: Any) -> Any:
        z, given = (doubles(x) - np.asarray(loc)) / np.asarray(scale), _arrays(*rest)
        if support is _whole_line:
            return checked(logpdf(z, *given) - np.log(scale), scale, given)
        low, high = support(*given)
        outside = (z < low) | (z > high)
        inside = logpdf(np.where(outside, _inner_point(low, high), z), *given)
        return checked(np.where(outside, -np.inf, inside) - np.log(scale), scale, given)

    def tail(name: str, function: Rule, below: float, above: float) -> None:
        @method(family, name, parameters, samples)
        def share(x: Any, loc: Any, scale: Any, *rest: Any) -> Any:
            z, given = (doubles(x) - np.asarray(loc)) / np.asarray(scale), _arrays(*rest)
            low, high = support(*given)
            inside = function(np.where((z <= low) | (z >= high), _inner_point(low, high), z), *given)
            return checked(np.where(z <= low, below, np.where(z >= high, above, inside)), scale, given)

    if cdf is None or sf is None:
        return
    (cdf, log_cdf), (sf, log_sf) = _both_ways(cdf, in_logs), _both_ways(sf, in_logs)
    tail("cdf", cdf, 0.0, 1.0)
    tail("sf", sf, 1.0, 0.0)
    tail("logcdf", log_cdf, -np.inf, 0.0)
    tail("logsf", log_sf, 0.0, -np.inf)

    @method(family, "ppf", parameters, samples)
    def quantile(q: Any, loc: Any, scale: Any, *rest: Any) -> Any:
        """The root of `cdf(z) - q`, as in `roots`."""
        given = _arrays(*rest)
        like = doubles(np.zeros_like(sum(given, doubles(q))))
        z = root = pinned(like, plainly(family.ppf, q, *given))
        slope = pinned(like, plainly(family.pdf, root, *given))
        for _ in range(order()):
            z = pinned(doubles(z - (cdf(z, *given) - doubles(q)) / slope), root)
        return checked(z * np.asarray(scale) + np.asarray(loc), scale, given)


def _arrays(*shapes: Any) -> Any:
    return (doubles(shapes[0]), *_arrays(*shapes[1:])) if len(shapes) > 0 else ()


def _inner_point(low: Any, high: Any) -> Any:
    """It stands in for points outside the support, where the formulas would only warn."""
    margin = 0.5 * np.minimum(high - low, 1.0)
    return np.minimum(np.maximum(0.0, low + margin), high - margin)


def _both_ways(function: Rule, in_logs: bool) -> tuple[Rule, Rule]:
    if in_logs:
        return lambda *values: np.exp(function(*values)), function
    return function, lambda *values: np.log(function(*values))


def _log_complement(log: Any) -> Any:
    """`log(1 - exp(log))`, accurate at both ends."""
    near = log > -LOG_2
    return np.where(near, np.log(-np.expm1(np.where(near, log, -1.0))), np.log1p(-np.exp(np.where(near, -1.0, log))))


def _by_survival(family: Any, parameters: Rule, logpdf: Rule, logsf: Rule, **facts: Any) -> None:
    _family(family, parameters, logpdf, lambda *values: _log_complement(logsf(*values)), logsf, in_logs=True, **facts)


def _symmetric(family: Any, parameters: Rule, logpdf: Rule, cdf: Rule, **facts: Any) -> None:
    _family(family, parameters, logpdf, cdf, lambda z, *shapes: cdf(-z, *shapes), **facts)


def _placed(loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc, scale


def _with_a(a: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc, scale, a


def _with_a_b(a: Any, b: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc, scale, a, b


def _with_c(c: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc, scale, c


def _with_df(df: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc, scale, df


def _normal(z: Any) -> Any:
    return -0.5 * z * z - LOG_ROOT_TAU


def _laplace_log_cdf(z: Any) -> Any:
    return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-np.where(z < 0, 0.0, z))))


def _gamma(z: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


def _away_from_zero(log_density: Rule) -> Rule:
    """For a density that vanishes at 0, where its formula is `inf - inf`."""
    return lambda z, shape: np.where(z == 0, -np.inf, log_density(np.where(z == 0, 1.0, z), shape))


def _normal_between(a: Any, b: Any) -> Any:
    """The logarithm of the normal probability between `a` and `b`, taken in the nearer tail."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    ends = np.isinf(low), np.isinf(high)
    top = np.where(ends[1], 0.0, special.log_ndtr(np.where(ends[1], 0.0, high)))
    return top + np.where(ends[0], 0.0, _log_complement(special.log_ndtr(np.where(ends[0], -50.0, low)) - top))


def _scaled_log(z: Any, c: Any) -> Any:
    """`log1p(c * z) / c`, which is `z` where `c` is 0."""
    return z / special.exprel(np.log1p(c * z))


_symmetric(stats.norm, _placed, _normal, lambda z: special.log_ndtr(z), in_logs=True)
_symmetric(stats.cauchy, _placed, lambda z: -LOG_PI - np.log1p(z * z), lambda z: np.arctan2(1.0, -z) / np.pi)
_symmetric(stats.laplace, _placed, lambda z: -LOG_2 - np.abs(z), _laplace_log_cdf, in_logs=True)
_symmetric(
    stats.logistic,
    _placed,
    lambda z: special.log_expit(z) + special.log_expit(-z),
    lambda z: special.log_expit(z),
    in_logs=True,
)
_symmetric(stats.t, _with_df, lambda z, df: student_log_density(df, z), lambda z, df: special.stdtr(df, z))
_family(stats.uniform, _placed, lambda z: 0.0 * z, lambda z: z, lambda z: 1.0 - z, support=_unit)
_family(
    stats.gumbel_r,
    _placed,
    lambda z: -z - np.exp(-z),
    lambda z: -np.exp(-z),
    lambda z: _log_complement(-np.exp(-z)),
    in_logs=True,
)
_family(
    stats.halfnorm,
    _placed,
    lambda z: LOG_2 + _normal(z),
    lambda z: special.erf(z / math.sqrt(2)),
    lambda z: special.erfc(z / math.sqrt(2)),
    support=_half_line,
)
_family(
    stats.halfcauchy,
    _placed,
    lambda z: LOG_2 - LOG_PI - np.log1p(z * z),
    lambda z: 2 / np.pi * np.arctan(z),
    lambda z: 2 / np.pi * np.arctan2(1.0, z),
    support=_half_line,
)
_by_survival(stats.expon, _placed, lambda z: -z, lambda z: -z, support=_half_line)
_by_survival(stats.rayleigh, _placed, lambda z: np.log(z) - 0.5 * z * z, lambda z: -0.5 * z * z, support=_half_line)
_by_survival(
    stats.weibull_min,
    _with_c,
    lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - z**c,
    lambda z, c: -(z**c),
    support=_half_line,
)
_by_survival(
    stats.pareto,
    lambda b, loc=0.0, scale=1.0: (loc, scale, b),
    lambda z, b: np.log(b) - (b + 1.0) * np.log(z),
    lambda z, b: -b * np.log(z),
    support=lambda b: (1.0, np.inf),
    start=1.0,
)
_by_survival(
    stats.genpareto,
    _with_c,
    lambda z, c: -(c + 1.0) * _scaled_log(z, c),
    lambda z, c: -_scaled_log(z, c),
    support=lambda c: (0.0, np.where(c < 0, -1.0 / np.where(c < 0, c, -1.0), np.inf)),
    valid=_any_shape,
)
_family(
    stats.genextreme,
    _with_c,
    lambda z, c: (c - 1.0) * _scaled_log(z, -c) - np.exp(-_scaled_log(z, -c)),
    lambda z, c: -np.exp(-_scaled_log(z, -c)),
    lambda z, c: _log_complement(-np.exp(-_scaled_log(z, -c))),
    in_logs=True,
    support=lambda c: (np.where(c < 0, 1.0 / (c + (c == 0)), -np.inf), np.where(c > 0, 1.0 / (c + (c == 0)), np.inf)),
    valid=_any_shape,
    shapes=(uniform(-0.3, 0.3),),
)
_family(
    stats.gamma,
    _with_a,
    _gamma,
    lambda z, a: special.gammainc(a, z),
    lambda z, a: special.gammaincc(a, z),
    support=_half_line,
)
_family(
    stats.chi2,
    _with_df,
    lambda z, df: _gamma(0.5 * z, 0.5 * df) - LOG_2,
    lambda z, df: special.gammainc(0.5 * df, 0.5 * z),
    lambda z, df: special.gammaincc(0.5 * df, 0.5 * z),
    support=_half_line,
)
_family(
    stats.invgamma,
    _with_a,
    _away_from_zero(lambda z, a: -(a + 1.0) * np.log(z) - 1.0 / z - special.gammaln(a)),
    lambda z, a: special.gammaincc(a, 1.0 / z),
    lambda z, a: special.gammainc(a, 1.0 / z),
    support=_half_line,
)
_family(
    stats.lognorm,
    lambda s, loc=0.0, scale=1.0: (loc, scale, s),
    _away_from_zero(lambda z, s: _normal(np.log(z) / s) - np.log(s * z)),
    lambda z, s: special.log_ndtr(np.log(z) / s),
    lambda z, s: special.log_ndtr(-np.log(z) / s),
    in_logs=True,
    support=_half_line,
)
_family(
    stats.beta,
    _with_a_b,
    lambda z, a, b: special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b),
    lambda z, a, b: special.betainc(a, b, z),
    lambda z, a, b: special.betaincc(a, b, z),
    support=_unit,
)
_family(
    stats.truncnorm,
    _with_a_b,
    lambda z, a, b: _normal(z) - _normal_between(a, b),
    lambda z, a, b: _normal_between(a, z) - _normal_between(a, b),
    lambda z, a, b: _normal_between(z, b) - _normal_between(a, b),
    in_logs=True,
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    shapes=(uniform(-1, -0.5), SHAPE),
)
_family(
    stats.skewnorm,
    _with_a,
    lambda z, a: LOG_2 + _normal(z) + special.log_ndtr(a * z),
    valid=_any_shape,
)
_family(
    stats.vonmises,
    lambda kappa, loc=0.0, scale=1.0: (loc, scale, kappa),
    lambda z, kappa: kappa * (np.cos(z) - 1.0) - np.log(math.tau * special.i0e(kappa)),
    valid=lambda kappa: kappa >= 0,
)
