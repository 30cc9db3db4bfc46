"""The twins of `scipy.special`."""

import functools
from math import inf

import mpmath as mp
import numpy as np
from scipy import special

from support.scipy_twins.judge import Twin, grid

POSITIVE = [0.0, 1e-30, 1e-9, 0.01, 0.5, 1.0, 2.0, 7.5, 30.0, 500.0, 1e5, 1e12, inf]
LINE = [*(-x for x in POSITIVE[1:]), *POSITIVE]
WAVES = [x for x in LINE if abs(x) < 1e6]
CHANCES = [0.0, 1e-100, 1e-12, 0.01, 0.5, 0.9, 1 - 1e-12, 1.0]
POLES = [-20.0, -3.0 + 1e-8, -3.0, -2.5, -1.0, 0.0]
FEW = [0.0, 1e-12, 0.5, 1.0, 3.0, 1e12]
TWINS = {}


def twin(name, exact, *axes, also=(), function=None, **facts):
    if hasattr(special, name.partition("-")[0]):
        TWINS[name] = Twin(function or getattr(special, name), exact, [*grid(*axes), *also], **facts)


def erfc(x):
    """mpmath's own overflows a float on the way."""
    return mp.erfc(x) if abs(x) < 1e20 else 2 * (x < 0) + mp.exp(-x * x) / (x * mp.sqrt(mp.pi))


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def log_ndtr(x):
    return mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x))


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z) if abs(z) < 1e20 else 1j / (mp.sqrt(mp.pi) * z) * (1 + 0.5 / (z * z))


def root(residual, slope, start):
    """Newton's method, from a start that is right to about the precision of a float."""
    if not np.isfinite(start):
        return mp.nan
    x = mp.mpf(float(start))
    for _ in range(4):
        x -= residual(x) / slope(x)
    return x


def xlogy(x, y):
    return x * mp.log(y) if x else mp.mpf(0)


def _fraction(head, terms):
    """`head + a / (b + ...)` for the pairs `a, b` of `terms`, by Lentz's method."""
    value, upper, lower = head, head, 0
    for a, b in terms:
        upper, lower = b + a / upper, 1 / (b + a * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 100 * mp.eps:
            return value
    raise AssertionError("no convergence")


def _remembered(function):
    cached = functools.cache(lambda precision, *args: function(*args))
    return lambda *args: cached(mp.mp.prec, *args)


@_remembered
def gamma_tails(a, x):
    """mpmath's own incomplete functions are slow, or give up, for large shapes."""
    if a < 0 or x < 0 or a == x == 0:
        return mp.nan, mp.nan
    factor = x**a * mp.exp(-x) * mp.rgamma(a + 1)
    if x < a + 4 * mp.sqrt(a) + 25:
        below = factor * mp.hyp1f1(1, a + 1, x, maxterms=10**7) if a else mp.mpf(1)
        return below, 1 - below
    above = a * factor / _fraction(x + 1 - a, ((n * (a - n), x + 2 * n + 1 - a) for n in range(1, 10**5)))
    return 1 - above, above


@_remembered
def beta_tails(a, b, x):
    if a <= 0 or b <= 0 or not 0 <= x <= 1:
        return mp.nan, mp.nan
    if x * (a + b + 2) > a + 1:
        return _beta_tails(b, a, mp.fsub(1, x, exact=True))[::-1]
    return _beta_tails(a, b, x)


def _beta_tails(a, b, x):
    def term(m, odd):
        return x * (-(a + m) * (a + b + m) if odd else m * (b - m)) / ((a + 2 * m + odd - 1) * (a + 2 * m + odd))

    pairs = ((-term(m - 1, 1) * term(m, 0), 1 + term(m, 0) + term(m, 1)) for m in range(1, 10**6))
    below = x**a * (1 - x) ** b / (a * mp.beta(a, b) * _fraction(1 + term(0, 1), pairs))
    return below, 1 - below


def gamma_density(a, x):
    return x ** (a - 1) * mp.exp(-x) * mp.rgamma(a)


def student_cdf(df, t):
    if df > 1e30:
        return ndtr(t)
    tail = beta_tails(mp.mpf(0.5), df / 2, t * t / (df + t * t))[1] if t * t < df else None
    tail = beta_tails(df / 2, mp.mpf(0.5), df / (df + t * t))[0] if tail is None else tail
    return tail / 2 if t < 0 else 1 - tail / 2


def _ndtri(p):
    return root(lambda x: ndtr(x) - p, mp.npdf, special.ndtri(float(p)))


def _ndtri_exp(y):
    return root(lambda x: log_ndtr(x) - y, lambda x: mp.npdf(x) / ndtr(x), special.ndtri_exp(float(y)))


def _owens_t(h, a):
    if abs(a) > 1:
        above, beyond = ndtr(-abs(h)), ndtr(-abs(a * h))
        return mp.sign(a) * ((above + beyond) / 2 - above * beyond - _owens_t(a * h, 1 / abs(a)))
    if abs(h) > 100:
        return mp.mpf(0)
    return (
        mp.quad(lambda x: mp.exp(-h * h * (1 + x * x) / 2) / (1 + x * x), [0, a], method="gauss-legendre") / mp.pi / 2
    )


def _gammaincinv(a, y):
    if y <= 0:
        return mp.nan if y else y
    start = special.gammaincinv(float(a), float(y))
    return root(lambda x: gamma_tails(a, x)[0] - y, lambda x: gamma_density(a, x), start)


def _boxcox(x, power):
    return mp.nan if x < 0 else mp.powm1(x, power) / power if power else mp.log(x)


def _voigt(x, sigma, gamma):
    if sigma < 0 or gamma < 0:
        return mp.nan
    if sigma == 0:
        return gamma / (mp.pi * (x * x + gamma * gamma))
    if gamma == 0:
        return mp.npdf(x, 0, sigma)
    return mp.re(faddeeva(mp.mpc(x, gamma) / (sigma * mp.sqrt(2)))) / (sigma * mp.sqrt(2 * mp.pi))


def _real(function):
    return lambda *args: mp.re(function(*args))


twin("erf", mp.erf, LINE)
twin("erfc", erfc, LINE)
twin("erfi", mp.erfi, WAVES)
twin("erfcx", lambda x: mp.exp(x * x) * erfc(x), LINE)
twin("dawsn", lambda x: mp.sqrt(mp.pi) / 2 * mp.im(faddeeva(x)), LINE)
twin(
    "wofz",
    lambda x, y: mp.re((1 + 2j) * faddeeva(mp.mpc(x, y))),
    [-1e6, -6.5, 0.0, 1.0, 6.0, 30.0],
    [-7.0, -0.5, 0.0, 1e-9, 2.0, 7.0, 1e9],
    function=lambda x, y: ((1 + 2j) * special.wofz(x + 1j * y)).real,
)
twin("erfinv", mp.erfinv, [-1 + 1e-12, -0.5, *CHANCES])
twin("erfcinv", lambda p: -_ndtri(p / 2) / mp.sqrt(2), [*CHANCES, 2 - 1e-12])
twin("ndtr", ndtr, LINE)
twin("ndtri", _ndtri, CHANCES)
twin("log_ndtr", log_ndtr, [*LINE, 39.0])
twin("ndtri_exp", _ndtri_exp, [-x for x in POSITIVE[1:-1]])
twin("owens_t", _owens_t, [-inf, 0.0, 1.5], [-inf, 0.0, 0.5, 1e9])
twin(
    "voigt_profile",
    _voigt,
    [0.0, 3.0, 1e6, inf],
    [0.0, 1e-6, 0.01, 0.3, 0.4, 1.0, 1e6],
    [0.0, 1e-9, 1.0, 1e6],
)

twin("expit", lambda x: 1 / (1 + mp.exp(-x)), LINE)
twin("log_expit", lambda x: -mp.log1p(mp.exp(-x)), LINE)
twin("softplus", lambda x: mp.log1p(mp.exp(x)), LINE)
twin("logit", lambda p: mp.log(p / (1 - p)), CHANCES)
twin("expm1", mp.expm1, LINE)
twin("log1p", mp.log1p, [-1 + 1e-12, *POSITIVE])
twin("exp10", lambda x: 10**x, LINE)
twin("exp2", lambda x: 2**x, LINE)
twin("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), LINE)
twin("xlogy", xlogy, [-2.0, *FEW], FEW)
twin("xlog1py", lambda x, y: xlogy(x, 1 + y), FEW, [-1.0, *FEW])
twin("entr", lambda x: -xlogy(x, x), POSITIVE)
twin("rel_entr", lambda x, y: xlogy(x, x) - xlogy(x, y), FEW, FEW, also=[(1e-200, 1e200)])
twin("kl_div", lambda x, y: xlogy(x, x) - xlogy(x, y) - x + y, FEW, FEW)
twin("huber", lambda k, r: r * r / 2 if abs(r) <= k else k * (abs(r) - k / 2), [*FEW, inf], [-3.0, *FEW])
twin("pseudo_huber", lambda k, r: k * (mp.hypot(k, r) - k) if k >= 0 else mp.nan, FEW, [-3.0, *FEW])

SCORES = grid([0.0, 1.0, -800.0], [0.0, 1.0, 1e-12, 40.0], [0.0, 1.0, -inf])


def _log_sum(*scores):
    return mp.log(sum(map(mp.exp, scores)))


twin("logsumexp", _log_sum, also=SCORES, function=lambda a, b, c: special.logsumexp(np.stack((a, b, c)), 0))
twin(
    "logsumexp-weighted",
    lambda a, b, v, w: mp.log(v * mp.exp(a) + w * mp.exp(b)),
    [0.0, 1.0, -inf, 50.0],
    [0.0, 1.0],
    [0.0, 1.0, -0.25],
    [1.0, 1e-30],
    function=lambda a, b, v, w: special.logsumexp(np.stack((a, b)), 0, np.stack((v, w))),
)
twin(
    "softmax",
    lambda *scores: mp.exp(scores[0] - _log_sum(*scores)),
    also=SCORES,
    function=lambda a, b, c: special.softmax(np.stack((a, b, c)), 0)[0],
)
twin(
    "log_softmax",
    lambda *scores: scores[0] - _log_sum(*scores),
    also=SCORES,
    function=lambda a, b, c: special.log_softmax(np.stack((a, b, c)), 0)[0],
)

GAMMAS = [*POLES, *POSITIVE[1:]]
SHAPES = [1e-12, 0.5, 1.0, 2.0, 30.0]
LARGE = [(300.0, 280.0), (3000.0, 3000.0), (3000.0, 2000.0), (3000.0, 4000.0), (1e8, 1e8 + 5000), (1e12, 1.0)]
twin("gammaln", _real(mp.loggamma), GAMMAS)
twin("loggamma", mp.loggamma, POSITIVE)
twin("gamma", mp.gamma, GAMMAS)
twin("rgamma", mp.rgamma, GAMMAS)
twin("digamma", mp.digamma, [-1e5 - 0.5, *GAMMAS])
twin("betaln", lambda a, b: mp.log(abs(mp.beta(a, b))), [-2.5, *FEW[1:]], [0.25, *FEW[1:]])
twin("beta", mp.beta, [-2.5, -0.5, *FEW[1:]], FEW[2:])
twin("poch", mp.rf, [*POLES, 2.0**-20, *FEW[2:]], [-1.0, 0.0, 2.0**-16, 0.5, 1.0, 3.0])
twin("binom", mp.binomial, [-2.5, 2.0, 2.0 + 1e-12, *FEW], [-2.0, -1.0, 0.0, 0.5, 1.0, 3.0, 7.0])
twin(
    "multigammaln",
    lambda a: mp.log(mp.pi) / 2 + mp.loggamma(a) + mp.loggamma(a - 0.5),
    [0.5 + 1e-12, 1.0, 1e12],
    function=lambda a: special.multigammaln(a, np.uint8(2)),
)
for _side, _name in enumerate(("gammainc", "gammaincc")):
    twin(_name, lambda a, x, side=_side: gamma_tails(a, x)[side], [0.0, *SHAPES], [*FEW, 200.0, inf], also=LARGE)
twin("gammaincinv", _gammaincinv, [0.25, 0.5, 1.0, 2.0, 3000.0], [0.0, 1e-12, 0.5, 1 - 1e-9])
for _side, _name in enumerate(("betainc", "betaincc")):
    twin(
        _name,
        lambda a, b, x, side=_side: beta_tails(a, b, x)[side],
        [1e-3, 1.0, 2.0],
        [0.5, 1.0, 30.0],
        [0.0, 1e-12, 0.4, 1 - 1e-9, 1.0],
        also=[
            (3e3, 2e3, 0.6),
            (3e3, 2e3, 0.5),
            (1e8, 1e8, 0.5001),
            (2.0, 1e6, 1e-6),
            (2.0, 1e12, 1e-12),
            (2.0, 1e12, 1e-11),
        ],
    )
twin("stdtr", student_cdf, [0.01, 1.0, 4.0, 150.0, 1e6, 1e12, inf], [-inf, -1e9, -20.0, -1.0, 0.0, 1e-9, 2.5, inf])

POWERS = [-2.0, -1e-9, 0.0, 1e-12, 0.5, 1.0, 2.0]
twin("exprel", lambda x: mp.expm1(x) / x if x else mp.mpf(1), [*LINE, 0.049, 0.051])
twin("boxcox", _boxcox, [*FEW, inf], POWERS)
twin("boxcox1p", lambda x, power: _boxcox(1 + x, power), [-1.0, *FEW], POWERS)
twin(
    "inv_boxcox",
    lambda y, power: mp.exp(mp.log1p(power * y) / power if power else y),
    [-800.0, -2.0, -0.25, 0.0, 1e-12, 0.25, 30.0],
    POWERS,
    loud=lambda y, power: y * power == -1,  # the chain through `(1 + power * y)**(1 / power)` is `0 * inf`
)


def _scaled_i(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def _scaled_k(v, x):
    return mp.besselk(v, x) * mp.exp(x)


def _spherical(cylinder, parity=None):
    def exact(n, x):
        if x == 0 and parity:
            return mp.mpf(n == 0)
        return parity**n * exact(n, -x) if x < 0 and parity else mp.sqrt(mp.pi / (2 * x)) * cylinder(n + 0.5, x)

    return exact


RADII = [0.0, 1e-9, 0.5, 2.0, 30.0, 500.0, 1e5]
for _order in (0, 1):
    twin(f"j{_order}", functools.partial(mp.besselj, _order), WAVES)
    twin(f"y{_order}", functools.partial(mp.bessely, _order), RADII)
    twin(f"i{_order}", functools.partial(mp.besseli, _order), WAVES)
    twin(f"i{_order}e", functools.partial(_scaled_i, _order), LINE)
    twin(f"k{_order}", functools.partial(mp.besselk, _order), [*RADII, inf])
    twin(f"k{_order}e", functools.partial(_scaled_k, _order), [*RADII, 1e12, inf])
ORDERS = [-1.0, 0.0, 0.5, 1.0, 2.0, 12.5]
twin("jv", mp.besselj, ORDERS, [-2.0, *RADII], constants=1)
twin("iv", mp.besseli, ORDERS, [-2.0, *RADII], constants=1)
twin("ive", _scaled_i, ORDERS, [-2.0, *RADII, 1e8], constants=1)
twin("yv", mp.bessely, [0.0, 0.5, 12.5], RADII, constants=1)
twin("kv", mp.besselk, [0.0, 0.5, 12.5], [*RADII, inf], constants=1)
twin("kve", _scaled_k, [0.0, 0.5, 12.5], [*RADII, 1e8], constants=1)
twin("yn", mp.bessely, [0, 2], RADII, constants=1)
twin("kn", mp.besselk, [0, 2], RADII, constants=1)
twin("jve", mp.besselj, ORDERS, [-2.0, *RADII], constants=1)
twin("yve", mp.bessely, [0.0, 0.5, 12.5], RADII, constants=1)
for _name, _exact in (
    ("hankel1", mp.hankel1),
    ("hankel2", mp.hankel2),
    ("hankel1e", lambda v, x: mp.hankel1(v, x) * mp.expj(-x)),
    ("hankel2e", lambda v, x: mp.hankel2(v, x) * mp.expj(x)),
):
    twin(
        _name,
        lambda v, x, exact=_exact: mp.re((1 + 2j) * exact(v, x)),
        [0.0, 2.5],
        RADII[1:],
        constants=1,
        function=functools.partial(lambda op, v, x: ((1 + 2j) * op(v, x)).real, getattr(special, _name)),
    )
twin("spherical_jn", _spherical(mp.besselj, -1), [0, 1, 2, 7], [-2.0, *RADII, inf], constants=1)
twin("spherical_in", _spherical(mp.besseli, -1), [0, 1, 2, 7], [-2.0, *RADII], constants=1)
twin("spherical_yn", _spherical(mp.bessely), [0, 1, 7], [*RADII, inf], constants=1)
twin("spherical_kn", _spherical(mp.besselk), [0, 1, 7], [*RADII, inf], constants=1)
for _name, _parts, _axis in (
    ("airy", [functools.partial(f, derivative=n) for f in (mp.airyai, mp.airybi) for n in (0, 1)], WAVES),
    ("fresnel", [mp.fresnels, mp.fresnelc], [-inf, -7.25, 0.0, 1e-9, 0.5, 30.25, inf]),
    ("sici", [mp.si, _real(mp.ci)], [-inf, *WAVES, inf]),
):
    for _index, _exact in enumerate(_parts):
        _part = functools.partial(lambda op, index, x: op(x)[index], getattr(special, _name), _index)
        twin(f"{_name}-{_index}", _exact, _axis, function=_part)

twin("exp1", mp.e1, POSITIVE)
twin("expi", mp.ei, LINE)
twin("spence", _real(lambda x: mp.polylog(2, 1 - x)), [0.0, 1e-9, 0.5, 1.0, 1 + 1e-9, 3.0, 1e12])
twin("expn", mp.expint, [0, 1, 2, 4], [0.0, 1e-9, 1.0, 500.0, inf], constants=1)
twin("polygamma", lambda n, x: mp.psi(int(n), x), [0, 1, 3], [-2.5, 1e-9, 1.0, 1e12, inf], constants=1)
twin("zeta", mp.zeta, [1.001, 2.0, 30.0], [1e-9, 1.0, 1e5], constants=1)
twin("zetac", lambda x: mp.zeta(x, 2), [1.001, 2.0, 30.0])
PARAMETERS = [-inf, -1e12, -30.0, -1.0, -1e-9, *CHANCES]
twin("ellipk", mp.ellipk, PARAMETERS)
twin("ellipe", mp.ellipe, PARAMETERS)
twin("wrightomega", lambda x: mp.lambertw(mp.exp(x)), LINE)
twin("lambertw", mp.lambertw, [-0.3678, -1e-9, *POSITIVE], function=lambda x: special.lambertw(x, tol=1e-15).real)

INTERVAL = [-1.0, 0.0, 1e-12, 0.5, 1.0, 30.0]
DEGREES = [0, 1, 2, 3, 20]
twin("hyp0f1", mp.hyp0f1, [-1.5, 1e-9, 2.0], [-500.0, *INTERVAL], constants=1)
twin("hyp1f1", mp.hyp1f1, [-2.0, -1.0, 0.0, 0.5], [-2.0, 1.5], [-500.0, *INTERVAL], constants=2)
twin("hyperu", mp.hyperu, [-1.0, 0.0, 0.5], [-1.5, 0.5, 2.0], [0.0, 1e-3, 1.0, 500.0], constants=2)
twin("hyp2f1", mp.hyp2f1, [-1.0, 0.0, 0.5], [0.0, 1.25], [1.5, 5.0], [-500.0, *INTERVAL[:-1]], constants=3)
twin("eval_jacobi", functools.partial(mp.jacobi, zeroprec=2000), DEGREES, [-0.5, 1.0], [0.5], INTERVAL, constants=3)
twin("eval_gegenbauer", functools.partial(mp.gegenbauer, zeroprec=2000), DEGREES, [-0.25, 1.5], INTERVAL, constants=2)
twin("eval_legendre", mp.legendre, [-3, -1, *DEGREES], INTERVAL, constants=1)
twin("eval_chebyt", functools.partial(mp.chebyt, zeroprec=2000), [-2, *DEGREES], INTERVAL, constants=1)
twin("eval_chebyu", functools.partial(mp.chebyu, zeroprec=2000), [-3, -1, *DEGREES], INTERVAL, constants=1)
twin("eval_hermite", mp.hermite, DEGREES, INTERVAL, constants=1)
twin("eval_hermitenorm", lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / 2 ** (n / 2), DEGREES, INTERVAL, constants=1)
twin("eval_laguerre", lambda n, x: mp.laguerre(n, 0, x, zeroprec=2000), DEGREES, INTERVAL, constants=1)
twin("eval_genlaguerre", functools.partial(mp.laguerre, zeroprec=2000), DEGREES, [-0.5, 2.0], INTERVAL, constants=2)
