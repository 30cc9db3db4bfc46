"""The twins of `scipy.stats`."""

import functools
from math import inf

import mpmath as mp
import numpy as np
from scipy import stats

from support.scipy_twins.functions import beta_tails, gamma_density, gamma_tails, ndtr, root, student_cdf
from support.scipy_twins.judge import Twin, grid

LINE = [-inf, -1e9, -400.0, -30.0, -1.0, 0.0, 1e-12, 0.5, 9.0, 30.0, 400.0, 1e9, inf]
HALF = [-1.0, 0.0, 1e-12, 0.5, 3.0, 30.0, 400.0, 1e9, inf]
UNIT = [-1.0, 0.0, 1e-12, 0.4, 1 - 1e-9, 1.0, inf]
LEVELS = [0.0, 1e-12, 0.3, 0.5, 1 - 1e-6, 1.0]
TWINS = {}


def _log(number):
    return mp.log(number) if number >= 0 else mp.nan


def _log_share(share, rest):
    return _log(share) if share < 0.5 else mp.log1p(-rest)


def _register(name, mass, density, tails, points, **facts):
    exact = {mass: density, f"log{mass}": lambda *args: _log(density(*args))}
    if tails is not None:
        exact["cdf"], exact["sf"] = lambda *args: tails(*args)[0], lambda *args: tails(*args)[1]
        exact["logcdf"] = lambda *args: _log_share(*tails(*args))
        exact["logsf"] = lambda *args: _log_share(*tails(*args)[::-1])
    for method, each in exact.items():
        TWINS[f"{name}.{method}"] = Twin(getattr(getattr(stats, name), method), each, points, **facts)


def continuous(name, density, tails, axis, shapes=((),), support=lambda *shapes: (-inf, inf), valid=None, also=()):
    """`density` and `tails`, which gives `cdf` and `sf`, take a standard point within the support, and the shapes."""
    family, valid = getattr(stats, name), valid or (lambda *shapes: all(shape > 0 for shape in shapes))

    def placed_density(x, *rest):
        *shapes, loc, scale = rest
        z, (low, high) = (x - loc) / scale, support(*shapes)
        return mp.nan if not valid(*shapes) else density(z, *shapes) / scale if low <= z <= high else mp.mpf(0)

    def placed_tails(x, *rest):
        *shapes, loc, scale = rest
        z, (low, high) = (x - loc) / scale, support(*shapes)
        return (
            (mp.nan,) * 2 if not valid(*shapes) else (0, 1) if z <= low else (1, 0) if z >= high else tails(z, *shapes)
        )

    def quantile(q, *rest):
        *shapes, loc, scale = rest
        low, high = support(*shapes)
        if not 0 < q < 1:
            return loc + scale * (low if q == 0 else high if q == 1 else mp.nan)
        start = family.ppf(float(q), *map(float, shapes)) if q < 0.5 else family.isf(float(1 - q), *map(float, shapes))
        found = root(lambda z: tails(z, *shapes)[0] - q, lambda z: density(z, *shapes), start)
        return mp.nan if found in (low, high) else loc + scale * found  # an infinite density holds Newton at an end

    def is_singular(q, *rest):
        """At this end, the chain through the inverse function is `0 * inf`."""
        return not 0 < family.pdf(family.ppf(q, *rest), *rest) < inf or (name.startswith("gen") and q == 1)

    standard = [*((z, *each) for z, each in grid(axis, shapes)), *also]
    _register(name, "pdf", placed_density, tails and placed_tails, [(2 * z, *each, 0.0, 2.0) for z, *each in standard])
    if tails is not None:
        TWINS[f"{name}.ppf"] = Twin(
            family.ppf,
            quantile,
            [(q, *each, 0.0, 2.0) for q, each in grid(LEVELS, shapes)],
            loud=lambda q, *rest: q in (0, 1) and is_singular(q, *rest),
        )


def _mirrored(cdf):
    return lambda z, *shapes: (cdf(z, *shapes), cdf(-z, *shapes))


def _exp(x):
    """mpmath takes for ever over the exponential of an exponential."""
    return mp.exp(min(max(x, -(10**130)), 10**130))


def _by_hazard(total):
    return lambda *args: (-mp.expm1(-min(total(*args), 10**130)), _exp(-total(*args)))


def _half_line(*shapes):
    return 0, inf


def _scaled_log(z, c):
    if c * z < -1:
        raise ValueError("beyond the support")
    return mp.log1p(c * z) / c if c else z


def _student(t, df):
    return mp.exp(-(df + 1) / 2 * mp.log1p(t * t / df)) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def _pareto_density(z, c):
    return (1 + c * z) ** (-1 - 1 / c) if c * z == -1 else _exp(-(1 + c) * _scaled_log(z, c))


def _extreme_density(z, c):
    return _pareto_density(z, -c) * _exp(-_exp(-_scaled_log(z, -c)))


def _between(a, b):
    return ndtr(-a) - ndtr(-b) if a > 0 else ndtr(b) - ndtr(a)


def _von_mises(z, kappa):
    return mp.exp(kappa * mp.cos(z)) / (2 * mp.pi * mp.besseli(0, kappa))


def _each(*values):
    return [(value,) for value in values]


def _any(*shapes):
    return True


continuous("norm", mp.npdf, _mirrored(ndtr), LINE)
continuous("cauchy", lambda z: 1 / (mp.pi * (1 + z * z)), _mirrored(lambda z: mp.atan2(1, -z) / mp.pi), [*LINE, 1e100])
continuous(
    "laplace", lambda z: mp.exp(-abs(z)) / 2, _mirrored(lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2), LINE
)
continuous("logistic", lambda z: mp.sech(z / 2) ** 2 / 4, _mirrored(lambda z: 1 / (1 + mp.exp(-z))), LINE)
continuous(
    "t",
    _student,
    _mirrored(lambda t, df: student_cdf(df, t)),
    [-inf, -1e9, -20.0, 0.0, 0.5],
    _each(0.5, 4.0, 60.0, 1e10, inf),
)
continuous("uniform", lambda z: mp.mpf(1), lambda z: (z, 1 - z), UNIT, support=lambda: (0, 1))
continuous(
    "gumbel_r", lambda z: _exp(-z - _exp(-z)), lambda z: _by_hazard(lambda: _exp(-z))()[::-1], [*LINE, -800.0, -5.0]
)
continuous("halfnorm", lambda z: 2 * mp.npdf(z), lambda z: (1 - 2 * ndtr(-z), 2 * ndtr(-z)), HALF, support=_half_line)
continuous(
    "halfcauchy",
    lambda z: 2 / (mp.pi * (1 + z * z)),
    lambda z: (2 / mp.pi * mp.atan(z), 2 / mp.pi * mp.acot(z)),
    HALF,
    support=_half_line,
)
continuous("expon", lambda z: mp.exp(-z), _by_hazard(lambda z: z), HALF, support=_half_line)
continuous("rayleigh", lambda z: z * mp.exp(-z * z / 2), _by_hazard(lambda z: z * z / 2), HALF, support=_half_line)
continuous(
    "weibull_min",
    lambda z, c: c * z ** (c - 1) * _exp(-(z**c)),
    _by_hazard(lambda z, c: z**c),
    HALF,
    _each(0.5, 1.0, 1.5, 2.0, 3.0, 200.0),
    _half_line,
)
continuous(
    "pareto",
    lambda z, b: b * z ** (-b - 1),
    _by_hazard(lambda z, b: b * mp.log(z)),
    [0.0, 1.0, 1 + 2.0**-30, 3.0, 1e9, inf],
    _each(0.1, 1.0, 30.0),
    lambda b: (1, inf),
)
TILTS = _each(-1.0, -0.25, -1e-9, 0.0, 0.25, 1.0)
continuous(
    "genpareto",
    _pareto_density,
    _by_hazard(_scaled_log),
    [0.0, 1e-12, 1.0, 4.0, 30.0, 1e9, inf],
    TILTS,
    lambda c: (0, -1 / c if c < 0 else inf),
    _any,
)
continuous(
    "genextreme",
    _extreme_density,
    lambda z, c: _by_hazard(lambda: _exp(-_scaled_log(z, -c)))()[::-1],
    [-inf, -30.0, -4.0, 0.0, 1.0, 4.0, 30.0, inf],
    TILTS,
    lambda c: (1 / c if c < 0 else -inf, 1 / c if c > 0 else inf),
    _any,
)
continuous(
    "gamma",
    lambda z, a: gamma_density(a, z),
    lambda z, a: gamma_tails(a, z),
    [0.0, 1e-12, 3.0, 400.0, inf],
    _each(0.5, 1.0, 1.5, 2.0, 3.0),
    _half_line,
    also=[(3000.0, 3000.0)],
)
continuous(
    "chi2",
    lambda z, df: gamma_density(df / 2, z / 2) / 2,
    lambda z, df: gamma_tails(df / 2, z / 2),
    [0.0, 1e-12, 3.0, 400.0, inf],
    _each(2.0, 3.0, 4.0),
    _half_line,
)
continuous(
    "invgamma",
    lambda z, a: gamma_density(a, 1 / z) / z**2 if z else z,
    lambda z, a: gamma_tails(a, 1 / z)[::-1],
    HALF,
    _each(0.5, 3.0),
    _half_line,
)
continuous(
    "lognorm",
    lambda z, s: mp.npdf(mp.log(z), 0, s) / z if z else z,
    lambda z, s: _mirrored(ndtr)(mp.log(z) / s),
    [*HALF, 1.0],
    _each(0.01, 1.0),
    _half_line,
)
continuous(
    "beta",
    lambda z, a, b: z ** (a - 1) * (1 - z) ** (b - 1) / mp.beta(a, b),
    lambda z, a, b: beta_tails(a, b, z),
    UNIT[1:-1],
    [(1.0, 1.0), (2.0, 1.5), (0.5, 3.0), (4.5, 2.0)],
    lambda a, b: (0, 1),
    also=[(3e-9, 2.0, 1e9)],
)
continuous(
    "truncnorm",
    lambda z, a, b: mp.npdf(z) / _between(a, b),
    lambda z, a, b: (_between(a, z) / _between(a, b), _between(z, b) / _between(a, b)),
    [-1.0, 0.0, 1e-3, 2.0, 30.5],
    [(-1.0, 2.0), (0.0, inf), (-inf, 2.0), (-inf, inf), (30.0, 31.0)],
    lambda a, b: (a, b),
    lambda a, b: a < b,
)
continuous("skewnorm", lambda z, a: 2 * mp.npdf(z) * ndtr(a * z), None, LINE, _each(-3.0, 0.0, 1e3), valid=_any)
for _name, _support in (("vonmises", (-inf, inf)), ("vonmises_line", (-np.pi, np.pi))):
    continuous(
        _name,
        _von_mises,
        None,
        [-3.0, 0.0, 1e-5, 0.3, 4.0],
        _each(0.0, 1e-12, 1.0, 800.0, 1e10),
        lambda kappa, support=_support: support,
        lambda kappa: kappa >= 0,
    )


def discrete(name, mass, tails, points, constants=1):
    """The twins take a count within the support."""
    family = getattr(stats, name)

    def guarded(function, below, above):
        def exact(k, *shapes):
            low, high = family.support(*map(float, shapes))
            if np.isnan(low) or (name not in ("poisson", "betabinom") and shapes[-1] > 1):
                return (mp.nan,) * 2 if function is tails else mp.nan
            return below if k < low else above if k > high - (function is tails) else function(k, *shapes)

        return function and exact

    _register(name, "pmf", guarded(mass, 0, 0), guarded(tails, (0, 1), (1, 0)), points, constants=constants)


def _binomial(k, n, p):
    return mp.binomial(n, k) * p**k * (1 - p) ** (n - k)


COUNTS, CHANCES = [-1, 0, 1, 2, 3, 4, 40], [0.0, 1e-30, 0.3, 1 - 1e-12, 1.0]
discrete(
    "poisson",
    lambda k, mu: gamma_density(k + 1, mu),
    lambda k, mu: gamma_tails(k + 1, mu)[::-1],
    grid(COUNTS, [0.0, 1e-30, 1.0, 500.0]),
)
discrete(
    "binom",
    _binomial,
    lambda k, n, p: beta_tails(k + 1, n - k, p)[::-1],
    [*grid(COUNTS, [0, 1, 4], CHANCES), (1000, 2000, 0.0), (1000, 2000, 0.5), (3, 10**9, 1e-9)],
    constants=2,
)
discrete("bernoulli", lambda k, p: _binomial(k, 1, p), lambda k, p: (1 - p, p), grid(COUNTS[:4], CHANCES))
discrete(
    "nbinom",
    lambda k, n, p: mp.binomial(n + k - 1, k) * p**n * (1 - p) ** k,
    lambda k, n, p: beta_tails(n, k + 1, p),
    [*grid([0, 1, 2, 40], [1e-9, 1.0, 2.5], CHANCES[1:]), (3, 1e9, 1 - 2e-9)],
)
discrete(
    "geom", lambda k, p: p * (1 - p) ** (k - 1), lambda k, p: (1 - (1 - p) ** k, (1 - p) ** k), grid(COUNTS, CHANCES)
)
discrete(
    "betabinom",
    lambda k, n, a, b: mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b),
    None,
    grid([0, 1, 4, 5], [4], [1e-2, 1.0, 1e4], [1e-2, 2.5, 1e10]),
    constants=2,
)


def _bivariate(x, y, u, v, c, df=inf):
    """The variances are `u` and `v`, and the covariance is `c`."""
    volume = u * v - c * c
    squares = (v * x * x - 2 * c * x * y + u * y * y) / volume
    return (mp.exp(-squares / 2) if df == inf else (1 + squares / df) ** (-df / 2 - 1)) / (2 * mp.pi * mp.sqrt(volume))


def _of_pair(method, x, y, u, v, c, *df):
    return method(np.array([x, y]), np.zeros(2), np.array([[u, c], [c, v]]), *df)


def _dirichlet(x, y, a, b, c):
    if min(x, y, 1 - x - y) < 0:
        return mp.nan
    return x ** (a - 1) * y ** (b - 1) * (1 - x - y) ** (c - 1) / (mp.beta(a, b) * mp.beta(a + b, c))


def _of_shares(method, x, y, a, b, c):
    return method(np.array([x, y]), np.array([a, b, c]))


PAIRS = [
    (*at, *spread) for at, spread in grid([(0.0, 0.0), (1.0, -2.0), (1e9, 0.0)], [(1.0, 1.0, 0.0), (1e-3, 9.0, 0.05)])
]
for _name, _exact, _function, _points in (
    ("multivariate_normal", _bivariate, _of_pair, PAIRS),
    ("multivariate_t", _bivariate, _of_pair, [(*pair, df) for pair, df in grid(PAIRS, [0.5, 1e5])]),
    ("dirichlet", _dirichlet, _of_shares, grid([0.0, 1e-6, 0.5], [0.25], [1.0, 2.0, 3.0, 4.5], [1.0], [2.0, 1e3])),
):
    _register(_name, "pdf", _exact, None, _points, vectorised=False)
    for _method in ("pdf", "logpdf"):
        _twin = TWINS[f"{_name}.{_method}"]
        _twin.function = functools.partial(_function, _twin.function)


TWINS["gaussian_kde"] = Twin(
    lambda x, a, b: stats.gaussian_kde(np.array([a, b]), 0.5)(x)[0],
    lambda x, a, b: sum(mp.npdf(x, centre, abs(a - b) / mp.sqrt(8)) for centre in (a, b)) / 2,
    [*grid([-3.0, 0.0, 0.5], [0.0], [1.0, 4.0])],
    vectorised=False,
)
