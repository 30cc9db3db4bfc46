"""Kernel density estimates, and normal densities whose covariance may be singular."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.oracle import check, differences

from s2sgrad import TransformError, grad, hessian, jvp

pytestmark = pytest.mark.sampled(one_in=2)

RNG = np.random.default_rng(0)
DATA, POINTS, BASIS = RNG.normal(size=(2, 6)), RNG.normal(size=(2, 3)), RNG.normal(size=(3, 2))


def on_a_plane(p):
    basis = BASIS + p[0] * BASIS[::-1] ** 2
    return stats.multivariate_normal.logpdf(basis @ p, None, basis @ basis.T, allow_singular=True)


def of_full_rank(p):
    return stats.multivariate_normal.pdf(POINTS[:, 0], p, np.eye(2) + np.outer(p, p), allow_singular=True)


def by_weights_and_bandwidth(p):
    return np.sum(stats.gaussian_kde(DATA, p[0], np.exp(p[1] * DATA[0])).logpdf(POINTS * p[1]))


def by_data(p):
    kde = stats.gaussian_kde(DATA[0] + p[0] * DATA[1], "silverman", weights=1.0 + p[1] * DATA[0] ** 2)
    return kde.pdf(p[1])[0] + kde.integrate_box_1d(p[0], np.inf) + kde.factor * kde.neff


@pytest.mark.parametrize("f", [on_a_plane, of_full_rank, by_weights_and_bandwidth, by_data])
def test_both_modes_and_second_order(f):
    point = np.array([0.4, 0.7])
    check(f, point)
    assert_allclose(jvp(f)(point, tangents=point)[1], differences(f, point) @ point, rtol=1e-6)
    assert_allclose(hessian(f)(point), differences(grad(f), point), rtol=1e-5, atol=1e-8)


def test_a_point_off_the_support_has_no_density():
    def f(scale):
        return stats.multivariate_normal.pdf([[0.5, 0.0], [0.5, 1.0]], cov=np.diag([scale, 0.0]), allow_singular=True)

    check(f, 1.5)


def test_a_constant_estimate(backend):
    kde = stats.gaussian_kde(DATA)
    check(lambda x: kde(x) + kde.logpdf(x[:, 0]), POINTS, backend=backend)


def test_a_function_for_the_bandwidth_is_refused():
    with pytest.raises(TransformError, match="bw_method"):
        grad(lambda x: stats.gaussian_kde(x, lambda kde: kde.dataset.std())(0.0))(DATA[0])


def test_a_new_bandwidth_is_refused():
    def f(x):
        kde = stats.gaussian_kde(x)
        kde.set_bandwidth(0.5)
        return kde(0.0)

    with pytest.raises(TransformError, match="set_bandwidth"):
        grad(f)(DATA[0])
