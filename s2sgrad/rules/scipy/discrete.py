"""The discrete distributions of `scipy.stats`, differentiated in their parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.distributions import doubles, method, where_valid, with_exponential

COUNTS, RATE, CHANCE = np.array([1, 1, 3]), uniform(1.5, 3.0), uniform(0.1, 0.9, 3)


def is_count(k: Any) -> Any:
    return (k >= 0) & (np.floor(k) == k)


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _family(family: Any, parameters: Rule, sample: Any, valid: Rule, support: Rule, logpmf: Rule, *tails: Rule) -> None:
    """`parameters` gives `loc` and the shapes. The `tails` are `cdf` and `sf`, for a count within the support."""

    @with_exponential(family, "pmf", parameters, [sample])
    def mass(k: Any, loc: Any, *shapes: Any) -> Any:
        count, (low, high) = doubles(k) - np.asarray(loc), support(*shapes)
        outside = (count < low) | (count > high) | (np.floor(count) < count)
        return where_valid(valid(*shapes), np.where(outside, -np.inf, logpmf(np.where(outside, low, count), *shapes)))

    def tail(name: str, function: Rule, below: float) -> None:
        @method(family, name, parameters, [sample])
        def share(k: Any, loc: Any, *shapes: Any) -> Any:
            count, (low, high) = np.floor(doubles(k) - np.asarray(loc)), support(*shapes)
            inside = function(np.where((count < low) | (count >= high), low, count), *shapes)
            return where_valid(
                valid(*shapes), np.where(count < low, below, np.where(count >= high, 1.0 - below, inside))
            )

        method(family, f"log{name}", parameters, [sample])(lambda *values: np.log(share(*values)))

    for name, function, below in zip(("cdf", "sf"), tails, (0.0, 1.0), strict=False):
        tail(name, function, below)


def _log_ways(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def _with_n_p(n: Any, p: Any, loc: Any = 0) -> Any:
    return loc, doubles(n), doubles(p)


def _with_p(p: Any, loc: Any = 0) -> Any:
    return loc, doubles(p)


_family(
    stats.poisson,
    lambda mu, loc=0: (loc, doubles(mu)),
    call(COUNTS, RATE, loc=1),
    lambda mu: mu >= 0,
    lambda mu: (0.0, np.inf),
    lambda k, mu: special.xlogy(k, mu) - mu - special.gammaln(k + 1.0),
    lambda k, mu: special.gammaincc(k + 1.0, mu),
    lambda k, mu: special.gammainc(k + 1.0, mu),
)
_family(
    stats.binom,
    _with_n_p,
    call(COUNTS, 4, CHANCE),
    lambda n, p: is_count(n) & _is_chance(p),
    lambda n, p: (0.0, n),
    lambda k, n, p: _log_ways(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
    lambda k, n, p: special.betaincc(k + 1.0, n - k, p),
    lambda k, n, p: special.betainc(k + 1.0, n - k, p),
)
_family(
    stats.bernoulli,
    _with_p,
    call(0, CHANCE),
    _is_chance,
    lambda p: (0.0, 1.0),
    lambda k, p: special.xlogy(k, p) + special.xlog1py(1.0 - k, -p),
    lambda k, p: 1.0 - p + k,
    lambda k, p: p + k,
)
_family(
    stats.nbinom,
    _with_n_p,
    call(COUNTS, RATE, p=CHANCE),
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    lambda n, p: (0.0, np.inf),
    lambda k, n, p: _log_ways(n + k - 1.0, k) + n * np.log(p) + special.xlog1py(k, -p),
    lambda k, n, p: special.betainc(n, k + 1.0, p),
    lambda k, n, p: special.betaincc(n, k + 1.0, p),
)
_family(
    stats.geom,
    _with_p,
    call(COUNTS, CHANCE),
    lambda p: (p > 0) & (p <= 1),
    lambda p: (1.0, np.inf),
    lambda k, p: special.xlog1py(k - 1.0, -p) + np.log(p),
    lambda k, p: -np.expm1(k * np.log1p(-p)),
    lambda k, p: np.exp(k * np.log1p(-p)),
)
_family(
    stats.betabinom,
    lambda n, a, b, loc=0: (loc, doubles(n), doubles(a), doubles(b)),
    call(COUNTS, 4, RATE, RATE),
    lambda n, a, b: is_count(n) & (a > 0) & (b > 0),
    lambda n, a, b: (0.0, n),
    lambda k, n, a, b: _log_ways(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b),
)
