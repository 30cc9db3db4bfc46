"""Derivatives of `quad` at narrow peaks, heavy tails and singular ends, against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, optimize, special
from support.oracle import assert_right_or_nan, check, differences

from s2sgrad import TransformError, grad, hessian, jvp

pytestmark = [
    pytest.mark.sampled(one_in=3),
    pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning", "ignore::RuntimeWarning"),
]


def tail(a):
    return integrate.quad(lambda x: x**-a, 1, np.inf)[0]


def test_a_heavy_tail():
    first, second = grad(tail), hessian(tail)
    for a in (1.01, 1.3, 2.5):
        assert (first(a), second(a)) == approx((-1 / (a - 1) ** 2, 2 / (a - 1) ** 3), rel=1e-6)


def test_a_divergent_integral_has_no_slope():
    assert np.isnan(grad(tail)(0.9))


def beta(p):
    return integrate.quad(lambda x: x ** (p[0] - 1) * (1 - x) ** (p[1] - 1), 0, 1)[0]


@pytest.mark.parametrize("p", [(0.5, 0.5), (0.1, 0.2), (2.5, 0.8)])
def test_singular_ends_whose_powers_move(p):
    p = np.array(p)
    check(beta, p, gradient=special.beta(*p) * (special.digamma(p) - special.digamma(p.sum())), rtol=1e-5)


def abel(a, power):
    return integrate.quad(lambda x: x * (a - x) ** power, 0, a)[0]


def test_a_singular_end_that_moves():
    reverse, forward, second = grad(abel), jvp(abel), hessian(abel)
    for power in (-0.5, -0.8, -0.2, 0.5, 1.2):
        slope = 1.2 ** (power + 1) / (power + 1)
        assert reverse(1.2, power) == approx(slope, rel=1e-5)
        assert forward(1.2, power, tangents=1.0)[1] == approx(slope, rel=1e-5)
        if power >= -0.5:
            assert second(1.2, power) == approx(1.2**power, rel=1e-3)
    assert_right_or_nan(second(1.2, -0.8), 1.2**-0.8, atol=1e-3)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("swing", [0.05, 1.0, 3.0])
def test_the_period_of_a_pendulum(swing):
    def period(swing):
        return integrate.quad(lambda x: 1 / math.sqrt(2 * (math.cos(x) - math.cos(swing))), swing, -swing)[0]

    check(period, swing, gradient=differences(lambda s: -2 * special.ellipk(np.sin(s / 2) ** 2), swing), rtol=1e-4)


@pytest.mark.sampled(one_in=2)
def test_up_to_a_turning_point_that_a_solver_finds():
    def quarter(energy):
        turn = optimize.brentq(lambda x: x**4 - energy, 0, 5)
        return integrate.quad(lambda x: 1 / np.sqrt(energy - x**4), 0, turn)[0]

    assert grad(quarter)(2.0) == approx(-quarter(2.0) / 8, rel=1e-5)


def test_a_limit_at_a_singularity_that_stays_has_an_infinite_slope():
    def function(a, k):
        return integrate.quad(lambda x: k / math.sqrt(x), a, 1)[0]

    assert grad(function, wrt=(0, 1))(0.0, 3.0) == (-np.inf, approx(2.0))


def test_a_constant_may_place_a_singularity():
    def function(k, edge):
        return integrate.quad(lambda x: k / math.sqrt(edge - x), 0, edge)[0]

    assert grad(function)(3.0, 4.0) == approx(4.0)


@pytest.mark.parametrize("unit", [1.0, 1e-15, 1e15])
def test_a_peak_that_quad_resolves(unit):
    def function(p):
        def line(x):
            return 1 + p[0] * np.exp(-(((x / unit - 50.0) / p[1]) ** 2))

        return integrate.quad(line, 0, 100 * unit, epsabs=0)[0]

    assert_allclose(grad(function)(np.array([2.0, 0.05])), np.array([0.05, 2.0]) * unit * math.sqrt(math.pi))


def test_a_peak_that_quad_misses_is_not_given_the_slope_of_another_integral():
    def function(height):
        return integrate.quad(lambda x: height * np.exp(-(((x - 46.2) / 0.1) ** 2)), 0, 100)[0]

    assert function(1.0) < 1e-8
    assert grad(function)(0.0) == approx(0.1 * math.sqrt(math.pi))
    with pytest.raises(TransformError, match="narrow peak"):
        grad(function)(1.0)


def test_each_parameter_is_resolved_whatever_its_weight():
    def function(p):
        return integrate.quad(lambda x: p[0] + p[1] * math.sin(90 * x) + p[2] * x / p[2], 0, 1)[0]

    assert_allclose(grad(function)(np.array([1e12, 1e-3, 0.3])), [1.0, (1 - math.cos(90)) / 90, 0.0], atol=1e-9)


@pytest.mark.sampled(one_in=2)
def test_tables_that_are_flat_for_now():
    knots = np.linspace(0, 1, 14)

    def function(table):
        return integrate.quad(lambda x: np.interp(x, knots, table) + table[int(13 * x)], 0, 1)[0]

    assert_allclose(grad(function)(np.ones(14)), np.array([1.5, *[2.0] * 12, 0.5]) / 13, rtol=1e-4)


@pytest.mark.parametrize("expm1", [np.expm1, lambda x: np.exp(x) - 1])
def test_a_tail_that_ends_in_an_overflow(expm1):
    def planck(heat):
        return integrate.quad(lambda x: x**3 / expm1(x / heat), 0, np.inf)[0]

    check(planck, 2.0, gradient=4 * 8 * math.pi**4 / 15)


def test_a_jump_that_stays_beside_a_switch_on_a_parameter():
    def function(k):
        return integrate.quad(lambda x: max(k, 0.0) * x if x < 0.4 else 0.0, 0, 1)[0]

    assert grad(function)(2.0) == approx(0.08)


@pytest.mark.parametrize("cut", [0.5, 0.125, 0.9])
def test_a_small_jump_that_moves_is_found_wherever_it_is(cut):
    with pytest.raises(TransformError, match=f"jumps near {cut}"):
        grad(lambda cut: integrate.quad(lambda x: math.sin(20 * x) + 0.001 * (x > cut), 0, 1)[0])(cut)


def test_a_second_derivative_is_resolved_where_the_first_is_zero():
    def function(a):
        return integrate.quad(lambda x: 1 + a * a * math.sin(150 * x), 0, 1)[0]

    assert grad(grad(function))(0.0) == approx(2 * (1 - math.cos(150)) / 150, rel=1e-6)
