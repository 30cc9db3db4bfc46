"""Programs that meet SciPy's special functions, distributions and distances where a textbook formula fails."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial import distance
from support.oracle import assert_right_or_nan, check, differences

from s2sgrad import TransformError, grad, hessian, jvp

pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore")]

POINT = np.array([0.3, 0.8])
BASIS = np.array([[1.0, 0.2], [0.3, 0.7], [0.5, -0.4]])


def test_the_moments_of_a_binomial_have_their_slopes_at_a_chance_of_zero(backend):
    def moment(p, power):
        return stats.binom.pmf(np.arange(5), 4, p) @ np.arange(5.0) ** power

    check(moment, 0.0, 1, backend=backend, gradient=4.0)
    assert hessian(moment)(0.0, 2) == pytest.approx(24.0)  # of 4 p + 12 p**2


def test_vonmises_has_a_slope_at_a_concentration_of_zero(backend):
    check(lambda kappa: stats.vonmises.logpdf(0.3, kappa), 0.0, backend=backend, gradient=math.cos(0.3))


def test_the_extreme_quantiles_of_truncnorm_move_with_its_ends(backend):
    def f(ends):
        return np.sum(stats.truncnorm.ppf(np.linspace(0, 1, 5), ends[0], ends[1]))

    check(f, np.array([-1.0, 2.0]), backend=backend)


def test_a_gamma_density_on_a_grid_from_zero_has_a_tangent(backend):
    def f(p):
        return np.sum(stats.gamma.pdf(np.linspace(0, 3, 4), p[0], scale=p[1]))

    p = np.array([1.3, 0.7])
    assert jvp(f, backend=backend)(p, tangents=np.ones(2))[1] == pytest.approx(differences(f, p).sum())


def test_a_heavy_tailed_fit_keeps_its_slope_near_the_normal_limit(backend):
    def exact(log_df):
        n = mp.exp(log_df)
        return mp.loggamma((n + 1) / 2) - mp.loggamma(n / 2) - mp.log(n * mp.pi) / 2 - (n + 1) / 2 * mp.log1p(0.25 / n)

    slope = grad(lambda log_df: stats.t.logpdf(0.5, np.exp(log_df)), backend=backend)
    with mp.workdps(80):
        for at in (5.0, 12.0, 18.0, 25.0, 60.0):
            assert_allclose(slope(at), float(mp.diff(exact, at)), rtol=1e-9)


def test_the_chances_of_bins_with_infinite_edges_are_smooth():
    edges = np.array([-np.inf, -0.5, 1.0, np.inf])

    def by_stats(p):
        return np.sum(np.log(np.diff(stats.norm.cdf(edges, p[0], p[1]))))

    def by_special(p):
        return np.sum(np.log(np.diff(special.ndtr((edges - p[0]) / p[1]))))

    for f in (by_stats, by_special):
        check(f, POINT)
        assert_allclose(hessian(f)(POINT), differences(grad(f), POINT), rtol=1e-6)


def test_a_tail_probability_has_a_slope_beside_an_infinite_threshold(backend):
    check(lambda scale: np.sum(special.erfc(np.array([1.0, np.inf]) / scale)), 2.0, backend=backend)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
def test_distributions_take_narrow_integers(dtype):
    """They mean what the same floats do, though some of SciPy's own formulas wrap round."""

    def f(p, counts):
        tails = stats.pareto.logsf(3 + p, counts) + stats.t.logpdf(p, counts, scale=counts)
        return np.sum(tails + stats.binom.pmf(counts, counts, p))

    counts = np.array([1, 127]).astype(dtype)
    assert grad(f)(0.9, counts) == pytest.approx(differences(f, 0.9, counts.astype(float)))


def test_the_derivative_of_a_spherical_function_takes_unsigned_orders():
    check(lambda x: np.sum(special.spherical_jn(np.arange(3, dtype=np.uint8), x, derivative=True)), 0.9)


def test_a_frozen_vonmises_line_is_zero_beyond_pi(backend):
    check(lambda x, frozen: np.sum(frozen.pdf(x)), np.array([0.5, 4.0]), stats.vonmises_line(2.0), backend=backend)


def test_a_frozen_family_with_another_support_is_not_taken_for_the_usual_one():
    cut_off = type(stats.norm)(a=0.5, name="cut_off")()
    with pytest.raises(TransformError, match="cut_off"):
        grad(lambda x, frozen: np.sum(frozen.pdf(x)))(POINT, cut_off)


def test_a_frozen_normal_may_have_a_singular_covariance(backend):
    frozen = stats.multivariate_normal(np.zeros(3), BASIS @ BASIS.T + 1e-13 * np.eye(3), allow_singular=True)
    check(lambda z, frozen: frozen.logpdf(BASIS @ z), POINT, frozen, backend=backend, gradient=-POINT)


def test_a_constant_covariance_may_be_singular():
    def f(z):
        return stats.multivariate_normal.logpdf(BASIS @ z, cov=BASIS @ BASIS.T, allow_singular=True)

    check(f, POINT, gradient=-POINT)


def test_a_frozen_normal_keeps_the_covariance_that_it_was_made_with():
    cov = np.eye(2)
    frozen = stats.multivariate_normal(cov=cov)
    cov *= 4
    check(lambda z, frozen: frozen.pdf(z), POINT, fresh=lambda: (frozen,))


def test_none_stands_for_the_default_spread(backend):
    def f(z):
        return stats.multivariate_normal.logpdf(z, np.zeros(2), None) + stats.multivariate_t.pdf(
            z, np.ones(2), None, None
        )

    check(f, POINT, backend=backend)


@pytest.mark.parametrize(
    "cov", [stats.Covariance.from_diagonal([1.0, 2.0]), stats.Covariance.from_precision(BASIS.T @ BASIS)]
)
def test_a_normal_density_takes_a_covariance_object(cov):
    check(lambda z, cov: stats.multivariate_normal.logpdf(z, z[::-1] ** 2, cov), POINT, cov)


def test_a_covariance_object_may_be_made_in_the_function():
    check(lambda z: stats.multivariate_normal.pdf(z, cov=stats.Covariance.from_diagonal([1.0, 2.0])), POINT)


def test_a_nearly_lorentzian_voigt_profile_has_a_small_slope_in_sigma(backend):
    """It is sigma times the second derivative of the Lorentzian."""
    slope = 1e-6 * 0.052 / math.pi
    check(lambda sigma: special.voigt_profile(3.0, sigma, 1.0), 1e-6, backend=backend, gradient=slope, atol=0)


def test_binom_has_a_slope_where_it_is_zero(backend):
    check(lambda n: special.binom(n, 3), 2.0, backend=backend, gradient=1 / 3)


@pytest.mark.parametrize("name", ["spence", "rgamma", "digamma", "loggamma", "erfcx", "dawsn"])
def test_special_functions_take_a_complex_argument(name):
    op = getattr(special, name)

    def f(x):
        return np.sum(np.log(op(x + np.array([1j, 0.7 + 0.1j, -3 - 0.5j, 30 + 2j, -40 - 39j]))).real)

    check(f, 0.4)
    assert hessian(f)(0.4) == pytest.approx(differences(grad(f), 0.4), rel=1e-6)


def test_a_residual_of_zero_has_curvature_through_a_function_with_several_results():
    def misfit(x):
        return (special.airy(x)[0] - special.airy(0.5)[0]) ** 2

    assert grad(grad(misfit))(0.5) == pytest.approx(2 * special.airy(0.5)[1] ** 2)


@pytest.mark.parametrize("metric", [distance.euclidean, distance.cityblock])
def test_a_distance_has_a_slope_in_a_weight_of_zero(metric, backend):
    u, v, w = np.array([1.0, 2.0, 3.0]), np.array([0.5, 0.0, 5.0]), np.array([0.0, 1.0, 2.0])
    exact = np.abs(u - v) if metric is distance.cityblock else (u - v) ** 2 / (2 * metric(u, v, w))
    check(lambda w: metric(u, v, w), w, backend=backend, gradient=exact)


def test_points_that_differ_only_where_the_weight_is_zero():
    def f(u, w):
        return distance.euclidean(u, [1.0, 0.0], w) ** 2

    u, w = np.array([3.0, 0.0]), np.array([0.0, 2.0])
    check(f, u, w, gradient=np.zeros(2))
    assert_right_or_nan(grad(f, wrt=1)(u, w), [4.0, 0.0])


def _by_cdist(x):
    return np.sum(np.exp(-distance.cdist(x, x)))


def _by_pdist(x):
    return np.sum(np.exp(-distance.squareform(distance.pdist(x))))


def _by_weights(x):
    return np.sum(np.exp(-distance.cdist(x, x, w=x[0] ** 2)))


@pytest.mark.parametrize("f", [_by_cdist, _by_pdist, _by_weights])
def test_the_diagonal_of_a_table_of_distances_has_no_curvature(f):
    assert_allclose(hessian(f)(BASIS), differences(grad(f), BASIS), atol=1e-7)


def test_a_smooth_function_of_a_distance_is_right_or_nan_where_points_meet():
    def f(x):
        return np.sum(np.cos(distance.cdist(x, BASIS[:1])))

    assert_right_or_nan(hessian(f)(BASIS[:1])[0, :, 0], -np.eye(2))


@pytest.mark.parametrize("method", [stats.gamma.logcdf, lambda x, a: stats.beta.logsf(1 / x**9, a, 2.0)])
def test_the_logarithm_of_a_tail_near_one_keeps_its_digits(method):
    assert_allclose(jvp(lambda x: method(x, 3.0))(60.0, tangents=1.0)[0], method(60.0, 3.0), rtol=1e-12)
