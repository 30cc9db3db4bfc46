"""The discrete distributions of `scipy.stats`, differentiated in their parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.distributions import both_ways, doubles, method, where_valid
from s2sgrad.runtime.models import pinned
from s2sgrad.runtime.scipy.powers import beta_density, beta_term, gamma_term

COUNTS, RATE, CHANCE = np.array([1, 1, 3]), uniform(1.5, 3.0), uniform(0.1, 0.9, 3)


def is_count(k: Array) -> Array:
    return (k >= 0) & (np.floor(k) == k)


def _is_chance(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _family(family: Any, parameters: Rule, sample: Any, valid: Rule, support: Rule, mass: Rule, **tails: Rule) -> None:
    """`parameters` gives `loc` and the shapes. The `tails` go by their methods' names, for a count within the support.

    `mass` takes whether its logarithm is wanted. The plain mass is no exponential of that, since it has a slope where
    it is 0.
    """

    def at_count(name: str, in_logs: bool) -> None:
        @method(family, name, parameters, [sample])
        def chance(k: Array, loc: Array, *shapes: Any) -> Array:
            count, (low, high) = doubles(k) - np.asarray(loc), support(*shapes)
            outside = (count < low) | (count > high) | (np.floor(count) < count)
            inside = mass(in_logs, np.where(outside, low, count), *shapes)
            return where_valid(valid(*shapes), np.where(outside, -np.inf if in_logs else 0.0, inside))

    at_count("pmf", False)
    at_count("logpmf", True)

    def tail(name: str, function: Rule, below: float, above: float) -> None:
        @method(family, name, parameters, [sample])
        def share(k: Array, loc: Array, *shapes: Any) -> Array:
            count, (low, high) = np.floor(doubles(k) - np.asarray(loc)), support(*shapes)
            inside = function(np.where((count < low) | (count >= high), low, count), *shapes)
            return where_valid(valid(*shapes), np.where(count < low, below, np.where(count >= high, above, inside)))

    if tails:
        (cdf, log_cdf), (sf, log_sf) = both_ways(tails, "cdf"), both_ways(tails, "sf")
        tail("cdf", cdf, 0.0, 1.0)
        tail("sf", sf, 1.0, 0.0)
        tail("logcdf", log_cdf, -np.inf, 0.0)
        tail("logsf", log_sf, 0.0, -np.inf)


def _log_ways(n: Array, k: Array) -> Array:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def _trials(in_logs: bool, log_ways: Any, p: Array, successes: Array, failures: Array) -> Array:
    if in_logs:
        return log_ways + special.xlogy(successes, p) + special.xlog1py(failures, -p)
    return beta_term(log_ways, p, successes, failures)


def _poisson(in_logs: bool, k: Array, mu: Array) -> Array:
    log = -mu - special.gammaln(k + 1.0)
    return log + special.xlogy(k, mu) if in_logs else gamma_term(log, mu, k)


def _binomial(in_logs: bool, k: Array, n: Array, p: Array) -> Array:
    if in_logs:
        return _trials(True, _log_ways(n, k), p, k, n - k)
    return beta_density(k + 1.0, n - k + 1.0, p) / (n + 1.0)


def _negative_binomial(in_logs: bool, k: Array, n: Array, p: Array) -> Array:
    """The slope of `betaln` does not cancel near the Poisson limit, as those of two `gammaln` do."""
    some = k + (k == 0)
    if in_logs:
        return _trials(True, np.where(k == 0, 0.0, -special.betaln(n, some) - np.log(some)), p, n, k)
    return np.where(k == 0, p**n, beta_density(n + 1.0, some + 1.0, p) * (n / (n + some) / (n + some + 1.0)))


def _geometric_cdf(k: Array, p: Array) -> Array:
    return pinned(1.0 - beta_term(0.0, p, 0.0, k), -np.expm1(special.xlog1py(k, -p)))


def _beta_binomial(in_logs: bool, k: Array, n: Array, a: Array, b: Array) -> Array:
    log = _log_ways(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    return log if in_logs else np.exp(log)


def _with_n_p(n: Array, p: Array, loc: Array = 0) -> Array:
    return loc, doubles(n), doubles(p)


def _with_p(p: Array, loc: Array = 0) -> Array:
    return loc, doubles(p)


_family(
    stats.poisson,
    lambda mu, loc=0: (loc, doubles(mu)),
    call(COUNTS, RATE, loc=1),
    lambda mu: mu >= 0,
    lambda mu: (0.0, np.inf),
    _poisson,
    cdf=lambda k, mu: special.gammaincc(k + 1.0, mu),
    sf=lambda k, mu: special.gammainc(k + 1.0, mu),
)
_family(
    stats.binom,
    _with_n_p,
    call(COUNTS, 4, CHANCE),
    lambda n, p: is_count(n) & _is_chance(p),
    lambda n, p: (0.0, n),
    _binomial,
    cdf=lambda k, n, p: special.betaincc(k + 1.0, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1.0, n - k, p),
)
_family(
    stats.bernoulli,
    _with_p,
    call(0, CHANCE),
    _is_chance,
    lambda p: (0.0, 1.0),
    lambda in_logs, k, p: _trials(in_logs, 0.0, p, k, 1.0 - k),
    cdf=lambda k, p: 1.0 - p + k,
    sf=lambda k, p: p + k,
)
_family(
    stats.nbinom,
    _with_n_p,
    call(COUNTS, RATE, p=CHANCE),
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    lambda n, p: (0.0, np.inf),
    _negative_binomial,
    cdf=lambda k, n, p: special.betainc(n, k + 1.0, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1.0, p),
)
_family(
    stats.geom,
    _with_p,
    call(COUNTS, CHANCE),
    lambda p: (p > 0) & (p <= 1),
    lambda p: (1.0, np.inf),
    lambda in_logs, k, p: _trials(in_logs, 0.0, p, 1.0, k - 1.0),
    cdf=_geometric_cdf,
    sf=lambda k, p: beta_term(0.0, p, 0.0, k),
    logsf=lambda k, p: special.xlog1py(k, -p),
)
_family(
    stats.betabinom,
    lambda n, a, b, loc=0: (loc, doubles(n), doubles(a), doubles(b)),
    call(COUNTS, 4, RATE, RATE),
    lambda n, a, b: is_count(n) & (a > 0) & (b > 0),
    lambda n, a, b: (0.0, n),
    _beta_binomial,
)
