"""Slopes in the order of a Bessel function and the exponent of `zeta`, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support.oracle import check, differences

from s2sgrad import TransformError, grad, hessian, jvp

ORDERS = np.array([0.01, 0.3, -2.3, -3.0, 30.2, 30.2, 60.5, 0.7])
POINTS = np.array([1e-30, 1e-8, 3.0, 0.1, 30.2, 33.0, 2.0, 500.0])
BESSEL = {
    "jv": mp.besselj,
    "yv": mp.bessely,
    "iv": mp.besseli,
    "kv": mp.besselk,
    "ive": lambda v, x: mp.besseli(v, x) * mp.exp(-x),
    "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x),
}


def exact_slope(f, at, *rest):
    with mp.workdps(40):
        return float(mp.diff(lambda moved: f(moved, *rest), mp.mpf(at), h=mp.mpf("1e-12")))


@pytest.mark.parametrize("name", BESSEL)
def test_slope_in_the_order(name):
    op, right = getattr(special, name), [exact_slope(BESSEL[name], *each) for each in zip(ORDERS, POINTS, strict=True)]
    assert_allclose(grad(op)(ORDERS, POINTS), right, rtol=1e-11)
    assert_allclose(jvp(op)(ORDERS, POINTS, tangents=np.ones(8))[1], right, rtol=1e-11)


@pytest.mark.parametrize("op", [special.jv, special.ive, special.kv, special.hankel2e, special.zeta])
def test_second_derivatives(op):
    def f(p):
        return np.real(op(p[0], p[1]))

    point = np.array([1.7, 2.4])
    assert_allclose(hessian(f)(point), differences(grad(f), point), rtol=1e-6)


def test_the_order_at_the_edges_of_the_domain():
    slopes = grad(special.jv)(np.array([1.0, 300.0, 0.0, 2.0]), np.array([0.0, 1e-3, 0.0, -1.0]))
    assert_allclose(slopes, [0.0, 0.0, np.nan, np.nan])
    assert_allclose(grad(special.kv)(np.array([0.0, 1.0, 1.0]), np.array([1.0, 800.0, np.inf])), 0.0)


def test_the_order_in_a_loop(backend):
    def f(nu):
        total = 0.0
        for n in range(1, 4):
            total += special.kv(nu, 0.5 * n * nu) + special.zeta(nu + n, 2.0)
        return total

    check(f, 1.3, backend=backend)


def test_the_order_is_refused_for_a_complex_argument():
    with pytest.raises(TransformError, match="in its order, for complex"):
        grad(lambda v: special.jv(v, 1.0 + 2.0j).real)(0.5)


def test_slope_in_the_exponent_of_zeta():
    exponents = np.array([-30.5, -4.0, -0.3, 0.0, 0.5, 1.001, 3.0, 40.0])
    right = [float(mp.zeta(s, 1, 1)) for s in exponents]
    assert_allclose(grad(lambda s: special.zeta(s))(exponents), right, rtol=1e-12)
    assert_allclose(grad(lambda s: special.zeta(s, 0.01))(1.1), float(mp.zeta(1.1, 0.01, 1)), rtol=1e-12)
