"""The continuous distributions of `scipy.stats`. Each is stated in standard form, in `z` and its shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from s2sgrad.rules.annotations import Array, Lengths
from s2sgrad.rules.define import order
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.distributions import both_ways, doubles, exponential, method, where_valid
from s2sgrad.rules.scipy.special import stand_in, student_log_density
from s2sgrad.runtime.models import pinned, plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy.asymptotics import scaled_log
from s2sgrad.runtime.scipy.powers import beta_density, gamma_term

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
    *,
    support: Rule = _whole_line,
    valid: Rule = _all_positive,
    shapes: tuple[Any, ...] | None = None,
    start: float = 0.0,
    smooth_top: bool = True,
    **formulas: Rule,
) -> None:
    """`parameters` gives `loc`, `scale` and the shapes. The `formulas` go by the names of the methods.

    Where only one of a method and its logarithm has a formula, the other follows from it. A method that reaches 0 with
    a slope needs its own, since the logarithm has lost that slope. `smooth_top` says whether the formula for `cdf` has
    its slopes at a finite upper end. `shapes`, and the `start` of the support, are for the samples.
    """
    drawn = (SHAPE,) * family.numargs if shapes is None else shapes
    samples = [call(POINTS, *drawn, loc=uniform(-0.05 - start, 0.05 - start), scale=uniform(1.0, 1.05))]

    def checked(value: Array, scale: Array, given: Any) -> Array:
        return where_valid(valid(*given) & (np.asarray(scale) > 0), value)

    def density(name: str, function: Rule, in_logs: bool) -> None:
        @method(family, name, parameters, samples)
        def height(x: Array, loc: Array, scale: Array, *rest: Any) -> Array:
            z, given = _standard(x, loc, scale), _arrays(*rest)
            if support is _whole_line:
                value = function(z, *given)
            else:
                low, high = support(*given)
                outside = (z < low) | (z > high)
                inside = function(np.where(outside, _inner_point(low, high), z), *given)
                value = np.where(outside, -np.inf if in_logs else 0.0, inside)
            return checked(value - np.log(doubles(scale)) if in_logs else value / np.asarray(scale), scale, given)

    def tail(name: str, function: Rule, below: float, above: float) -> None:
        @method(family, name, parameters, samples)
        def share(x: Array, loc: Array, scale: Array, *rest: Any) -> Array:
            z, given = _standard(x, loc, scale), _arrays(*rest)
            low, high = support(*given)
            inside = function(np.where((z <= low) | (z >= high), _inner_point(low, high), z), *given)
            return checked(np.where(z <= low, below, np.where(z >= high, above, inside)), scale, given)

    pdf, log_pdf = both_ways(formulas, "pdf")
    density("pdf", pdf, False)
    density("logpdf", log_pdf, True)
    if formulas.keys().isdisjoint({"cdf", "logcdf"}):
        return
    (cdf, log_cdf), (sf, log_sf) = both_ways(formulas, "cdf"), both_ways(formulas, "sf")
    tail("cdf", cdf, 0.0, 1.0)
    tail("sf", sf, 1.0, 0.0)
    tail("logcdf", log_cdf if "logcdf" in formulas else _exact_near_one(log_cdf, sf), -np.inf, 0.0)
    tail("logsf", log_sf if "logsf" in formulas else _exact_near_one(log_sf, cdf), 0.0, -np.inf)

    @method(family, "ppf", parameters, samples)
    def quantile(q: Array, loc: Array, scale: Array, *rest: Any) -> Array:
        """The root of `cdf(z) - q`, as in `roots`. Where that is an end of the support, it moves with the end."""
        level, given = doubles(q), _arrays(*rest)
        like = doubles(np.zeros_like(sum(given, level)))
        root = pinned(like, plainly(family.ppf, q, *given))
        slope, (low, high) = pinned(like, plainly(family.pdf, root, *given)), support(*given)
        regular = (slope > 0) & (slope < np.inf) & (smooth_top | (level < 0.5))
        stuck = ((root <= low) | (root >= high) | (level == 0) | (level == 1)) & ~regular
        z = inner = stop_gradient(doubles(np.where(stuck, _inner_point(low, high), root)))
        for _ in range(order()):
            z = pinned(doubles(z - (cdf(z, *given) - level) / np.where(stuck, 1.0, slope)), inner)
        end = np.where(level < 0.5, low, high) + _from_end(level - stop_gradient(level), slope)
        z = pinned(doubles(np.where(stuck, end, z)), root)
        return checked(z * np.asarray(scale) + np.asarray(loc), scale, given)


def _exact_near_one(log_tail: Rule, other_tail: Rule) -> Rule:
    """The logarithm of the larger tail takes its digits from the smaller one, as SciPy's does."""

    def refined(*values: Array) -> Array:
        rough, rest = doubles(log_tail(*values)), plainly(other_tail, *values)
        return pinned(rough, np.where(rest < 0.5, np.log1p(-np.minimum(rest, 0.5)), stop_gradient(rough)))

    return refined


def _from_end(step: Any, density: Array) -> Array:
    """How far a quantile leaves an end at which `cdf` cannot be inverted. Only its first derivative is known."""
    if order() == 1:
        return step / density
    return step / np.where((density > 0) & (density < np.inf), np.nan, density) + np.abs(step) ** 1.5


def _standard(x: Array, loc: Array, scale: Array) -> Array:
    return (doubles(x) - np.asarray(loc)) / np.asarray(scale)


def _arrays(*shapes: Any) -> Any:
    return (doubles(shapes[0]), *_arrays(*shapes[1:])) if len(shapes) > 0 else ()


def _inner_point(low: Array, high: Array) -> Array:
    """A point that stands in for those outside the support, where the formulas would only warn."""
    margin = 0.5 * np.minimum(high - low, 1.0)
    return np.minimum(np.maximum(0.0, low + margin), high - margin)


def _log_complement(log: Any) -> Any:
    """`log(1 - exp(log))`, accurate at both ends."""
    near = log > -LOG_2
    return np.where(near, np.log(-np.expm1(np.where(near, log, -1.0))), np.log1p(-np.exp(np.where(near, -1.0, log))))


def _by_hazard(total: Rule) -> dict[str, Any]:
    """The tails, from the cumulative hazard."""
    return {
        "cdf": lambda *values: -np.expm1(-_capped(total(*values))),
        "logcdf": lambda *values: _log_complement(-_capped(total(*values))),
        "logsf": lambda *values: -total(*values),
    }


def _mirrored(tails: dict[str, Rule]) -> dict[str, Any]:
    """The formula for each tail, under the name of the other."""
    return {name.replace("cdf", "sf") if "cdf" in name else name.replace("sf", "cdf"): tails[name] for name in tails}


def _symmetric(**lower: Rule) -> dict[str, Any]:
    ((name, tail),) = _mirrored(lower).items()
    return {**lower, name: lambda z, *shapes: tail(-z, *shapes)}


def _capped(hazard: Array) -> Array:
    """The hazard, capped where nothing survives, however steep it is."""
    return np.where(hazard > 750.0, 750.0, hazard)


def _shape_at(end: Any, shape: Lengths) -> Any:
    """The shape of a density that has the factor `distance**(shape - 1)`, where `distance` is that from an `end`.

    At the end itself, a fractional power is as flat as it is outside, and no parameter moves a power that is 0 there.
    Their infinite slopes would spoil those in `scale`, which leaves the end in place.
    """
    if not np.any(end):
        return shape
    whole = np.ceil(shape)
    return np.where(end & (shape > 1), whole + order() * (whole != shape), shape)


def _placed(loc: Array = 0.0, scale: Array = 1.0) -> Array:
    return loc, scale


def _with_a(a: Array, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    return loc, scale, a


def _with_a_b(a: Array, b: Array, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    return loc, scale, a, b


def _with_c(c: Array, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    return loc, scale, c


def _with_df(df: Array, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    return loc, scale, df


def _normal(z: Array) -> Array:
    return -0.5 * z * z - LOG_ROOT_TAU


def _laplace_log_cdf(z: Array) -> Array:
    return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-np.where(z < 0, 0.0, z))))


def _gamma(z: Array, a: Array) -> Array:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


def _held_at_infinity(z: Array) -> Array:
    """The same numbers, of which the infinite ones no longer move with `loc` and `scale`."""
    return np.where(z == np.inf, np.inf, z)


def _gamma_pdf(z: Array, a: Array) -> Array:
    z, a = _held_at_infinity(z), _shape_at(z == 0, a)
    return gamma_term(-z - special.gammaln(a), z, a - 1.0)


def _weibull_pdf(z: Array, c: Array) -> Array:
    z, c = _held_at_infinity(z), _shape_at(z == 0, c)
    return gamma_term(np.log(c) - np.minimum(z**c, 1e100), z, c - 1.0)


def _away_from_zero(log_density: Rule) -> Rule:
    """Guard a density that vanishes at 0, where its formula is `inf - inf`."""
    return lambda z, shape: np.where(z == 0, -np.inf, log_density(np.where(z == 0, 1.0, z), shape))


def _normal_between(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability between `a` and `b`, taken in the nearer tail."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    ends = np.isinf(low), np.isinf(high)
    top = np.where(ends[1], 0.0, special.log_ndtr(np.where(ends[1], 0.0, high)))
    return top + np.where(ends[0], 0.0, _log_complement(special.log_ndtr(np.where(ends[0], -50.0, low)) - top))


def _truncated_cdf(z: Array, a: Array, b: Array) -> Array:
    """A difference of two normal tails on the side of `z`, which is smooth at the ends, unlike its logarithm.

    It is taken for the smaller share, whose slopes do not cancel.
    """
    total = _normal_between(a, b)
    low = (z == a) | (_normal_between(a, z) < total - LOG_2)
    end = np.where(low, a, b)
    side = np.where(z + end > 0, -1.0, 1.0)
    share = exponential(special.log_ndtr(side * z) - total) - exponential(special.log_ndtr(side * end) - total)
    return np.where(low, 0.0, 1.0) + side * share


def _pareto_log_pdf(z: Array, c: Array) -> Array:
    """Where `c` is -1 the density is flat up to the end of the support, at which the hazard is infinite."""
    hazard = scaled_log(0, z, c)
    return -(c + 1.0) * np.where((c == -1) & (z == 1), 0.0, hazard)


def _pareto_pdf(z: Array, c: Array) -> Array:
    at_end = c * z == -1
    pdf = exponential(_pareto_log_pdf(np.where(at_end, 0.0, z), c))
    if not np.any(at_end):
        return pdf
    power = _shape_at(at_end, -1.0 / np.where(at_end, c, -1.0)) - 1.0
    return np.where(at_end, gamma_term(0.0, np.where(at_end, 1.0 + c * z, 1.0), power), pdf)


def _extreme_hazard(z: Array, c: Array) -> Array:
    return np.exp(-scaled_log(0, z, -c))


def _extreme_log_pdf(z: Array, c: Array) -> Array:
    hazard = _extreme_hazard(z, c)
    return np.where((hazard == np.inf) | np.isinf(z), -np.inf, _pareto_log_pdf(z, -c) - hazard)


def _von_mises(z: Array, kappa: Array) -> Array:
    """`i0e` has a kink at 0, and `i0` overflows."""
    small = kappa < 1.0
    near, far = np.where(small, kappa, 0.0), np.where(small, 1.0, kappa)
    peak = np.where(small, special.i0(near) * np.exp(-near), special.i0e(far))
    return -2.0 * kappa * np.sin(0.5 * z) ** 2 - np.log(math.tau * peak)


_family(stats.norm, _placed, logpdf=_normal, **_symmetric(logcdf=lambda z: special.log_ndtr(z)))
_family(
    stats.cauchy,
    _placed,
    logpdf=lambda z: -LOG_PI - 2.0 * np.log(np.hypot(1.0, z)),
    **_symmetric(cdf=lambda z: np.arctan2(1.0, -z) / np.pi),
)
_family(stats.laplace, _placed, logpdf=lambda z: -LOG_2 - np.abs(z), **_symmetric(logcdf=_laplace_log_cdf))
_family(
    stats.logistic,
    _placed,
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    **_symmetric(logcdf=lambda z: special.log_expit(z)),
)
_family(
    stats.t,
    _with_df,
    logpdf=lambda z, df: student_log_density(df, z),
    **_symmetric(cdf=lambda z, df: special.stdtr(df, z)),
)
_family(stats.uniform, _placed, logpdf=lambda z: 0.0 * z, cdf=lambda z: z, sf=lambda z: 1.0 - z, support=_unit)
_family(stats.gumbel_r, _placed, logpdf=lambda z: -z - np.exp(-z), **_mirrored(_by_hazard(lambda z: np.exp(-z))))
_family(
    stats.halfnorm,
    _placed,
    logpdf=lambda z: LOG_2 + _normal(z),
    cdf=lambda z: special.erf(z / math.sqrt(2)),
    logsf=lambda z: LOG_2 + special.log_ndtr(-z),
    support=_half_line,
)
_family(
    stats.halfcauchy,
    _placed,
    logpdf=lambda z: LOG_2 - LOG_PI - np.log1p(z * z),
    cdf=lambda z: 2 / np.pi * np.arctan(z),
    sf=lambda z: 2 / np.pi * np.arctan2(1.0, z),
    support=_half_line,
)
_family(stats.expon, _placed, logpdf=lambda z: -z, **_by_hazard(lambda z: z), support=_half_line)
_family(
    stats.rayleigh,
    _placed,
    pdf=lambda z: np.where(z == np.inf, 0.0, z * np.exp(-0.5 * z * z)),
    logpdf=lambda z: np.where(z == np.inf, -np.inf, np.log(z) - 0.5 * z * z),
    **_by_hazard(lambda z: 0.5 * z * z),
    support=_half_line,
)
_family(
    stats.weibull_min,
    _with_c,
    pdf=_weibull_pdf,
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1.0, z) - z**c,
    **_by_hazard(lambda z, c: z**c),
    support=_half_line,
)
_family(
    stats.pareto,
    lambda b, loc=0.0, scale=1.0: (loc, scale, b),
    logpdf=lambda z, b: np.log(b) - (b + 1.0) * np.log(z),
    **_by_hazard(lambda z, b: b * np.log(z)),
    support=lambda b: (1.0, np.inf),
    start=1.0,
)
_family(
    stats.genpareto,
    _with_c,
    pdf=_pareto_pdf,
    logpdf=_pareto_log_pdf,
    **_by_hazard(lambda z, c: scaled_log(0, z, c)),
    support=lambda c: (0.0, np.where(c < 0, -1.0 / np.where(c < 0, c, -1.0), np.inf)),
    valid=_any_shape,
    smooth_top=False,
)
_family(
    stats.genextreme,
    _with_c,
    logpdf=_extreme_log_pdf,
    **_mirrored(_by_hazard(_extreme_hazard)),
    support=lambda c: (np.where(c < 0, 1.0 / (c + (c == 0)), -np.inf), np.where(c > 0, 1.0 / (c + (c == 0)), np.inf)),
    valid=_any_shape,
    smooth_top=False,
    shapes=(uniform(-0.3, 0.3),),
)
_family(
    stats.gamma,
    _with_a,
    pdf=_gamma_pdf,
    logpdf=_gamma,
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
    support=_half_line,
)
_family(
    stats.chi2,
    _with_df,
    pdf=lambda z, df: 0.5 * _gamma_pdf(0.5 * z, 0.5 * df),
    logpdf=lambda z, df: _gamma(0.5 * z, 0.5 * df) - LOG_2,
    cdf=lambda z, df: special.gammainc(0.5 * df, 0.5 * z),
    sf=lambda z, df: special.gammaincc(0.5 * df, 0.5 * z),
    support=_half_line,
)
_family(
    stats.invgamma,
    _with_a,
    logpdf=_away_from_zero(lambda z, a: -(a + 1.0) * np.log(z) - 1.0 / z - special.gammaln(a)),
    cdf=lambda z, a: special.gammaincc(a, 1.0 / z),
    sf=lambda z, a: special.gammainc(a, 1.0 / z),
    support=_half_line,
)
_family(
    stats.lognorm,
    lambda s, loc=0.0, scale=1.0: (loc, scale, s),
    logpdf=_away_from_zero(lambda z, s: _normal(np.log(z) / s) - np.log(s * z)),
    logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
    support=_half_line,
)
_family(
    stats.beta,
    _with_a_b,
    pdf=lambda z, a, b: beta_density(_shape_at(z == 0, a), _shape_at(z == 1, b), z),
    logpdf=lambda z, a, b: special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
    support=_unit,
)
_family(
    stats.truncnorm,
    _with_a_b,
    logpdf=lambda z, a, b: _normal(z) - _normal_between(a, b),
    cdf=_truncated_cdf,
    logcdf=lambda z, a, b: _normal_between(a, z) - _normal_between(a, b),
    logsf=lambda z, a, b: _normal_between(z, b) - _normal_between(a, b),
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    shapes=(uniform(-1, -0.5), SHAPE),
)
_family(
    stats.skewnorm,
    _with_a,
    logpdf=lambda z, a: LOG_2 + _normal(z) + special.log_ndtr(a * stand_in(z)),
    valid=_any_shape,
)
for _circular, _turn in ((stats.vonmises, _whole_line), (stats.vonmises_line, lambda kappa: (-np.pi, np.pi))):
    _family(
        _circular,
        lambda kappa, loc=0.0, scale=1.0: (loc, scale, kappa),
        logpdf=_von_mises,
        support=_turn,
        valid=lambda kappa: kappa >= 0,
    )
