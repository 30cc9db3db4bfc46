"""Roots, integrals and initial value problems, against their closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import integrate, linalg, optimize

from s2sgrad import TransformError, grad, hessian, jvp, value_and_grad

pytestmark = pytest.mark.sampled(one_in=3)


def cube_root(level):
    return optimize.brentq(lambda x: x**3 - level, 0.0, 5.0, xtol=1e-4)


def test_a_root_is_scipys_own_and_its_derivatives_are_those_of_the_equation():
    root, slope = value_and_grad(cube_root)(2.0)
    assert root == cube_root(2.0) and type(root) is float
    assert slope == approx(1 / (3 * root**2), rel=1e-14)
    assert jvp(cube_root)(2.0, tangents=1.0)[1] == approx(slope, rel=1e-14)
    assert grad(grad(cube_root))(2.0) == approx(-2 / (9 * root**5), rel=1e-13)


def test_the_hessian_of_a_root_of_a_system():
    def function(p):
        return optimize.fsolve(lambda x, p: [x[0] * x[1] - p[0], x[1] ** 2 - p[1]], [1.0, 1.0], args=(p,))[0]

    assert_allclose(hessian(function)(np.array([3.0, 4.0])), [[0, -1 / 16], [-1 / 16, 9 / 128]], atol=1e-8)


LEVEL = 8.0


def against_a_global(x):
    return x**3 - LEVEL


def test_a_callback_may_read_its_source_from_a_global():
    assert grad(lambda: optimize.brentq(against_a_global, 0.0, 5.0), wrt="LEVEL")() == approx(1 / 12)
    assert grad(lambda: integrate.quad(against_a_global, 0.0, 5.0)[0], wrt="LEVEL")() == approx(-5.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_where_the_solver_finds_no_root_the_gradient_is_nan():
    assert np.isnan(grad(lambda c: optimize.fsolve(lambda x: x**2 + c, 1.0)[0])(1.0))


class Tank:
    level = calls = 0

    def __init__(self):
        self.history, self.width = [], None

    def written(self, x, volume):
        self.level = x
        return x * x - volume

    def made_once(self, x, volume):
        if self.width is None:
            self.width = volume
        return x * x - self.width

    def counted(self, x, volume):
        self.calls += 1
        return x * x - volume

    def summed(self, x, volume):
        self.level += x
        return x * x - volume

    def recorded(self, x, volume):
        self.history.append(x)
        return x * x - volume

    def printed(self, x, volume):
        print(x)
        return x * x - volume

    def noisy(self, x, volume):
        return x * x - volume + 1e-20 * np.random.normal()


@pytest.mark.parametrize("name", ["written", "made_once"])
def test_what_a_callback_writes_is_left_as_the_solver_left_it(name):
    def function(volume, callback):
        return optimize.brentq(callback, 0.0, 5.0, args=(volume,), xtol=1e-3)

    ours, theirs = Tank(), Tank()
    assert grad(function)(4.0, getattr(ours, name)) == approx(0.5 / function(4.0, getattr(theirs, name)))
    assert vars(ours) == vars(theirs)


@pytest.mark.parametrize("name", ["counted", "recorded", "printed"])
def test_a_callback_that_counts_records_or_prints_does_so_as_under_the_solver(name, capsys):
    def function(volume, callback):
        return optimize.brentq(callback, 0.0, 5.0, (volume,))

    ours, theirs = Tank(), Tank()
    function(4.0, getattr(theirs, name))
    printed = capsys.readouterr().out
    assert grad(function)(4.0, getattr(ours, name)) == approx(0.25)
    assert vars(ours) == vars(theirs) and capsys.readouterr().out == printed


@pytest.mark.parametrize("name", ["summed", "noisy"])
def test_a_callback_that_further_calls_would_show_in_is_refused(name):
    with pytest.raises(TransformError, match="callback of a solver") as caught:
        grad(lambda volume, callback: optimize.brentq(callback, 0.0, 5.0, (volume,)))(4.0, getattr(Tank(), name))
    assert caught.value.file == __file__


def test_a_solver_that_meets_no_source_may_do_anything():
    tank = Tank()
    assert grad(lambda x: x * float(optimize.brentq(tank.counted, 0.0, 5.0, (4.0,))))(1.0) == approx(2.0)
    assert tank.calls == optimize.brentq(Tank().counted, 0.0, 5.0, (4.0,), full_output=True)[1].function_calls


def test_an_integral_resolves_a_derivative_that_its_value_never_shows():
    def function(amplitude):
        return integrate.quad(lambda x: 1.0 + amplitude * math.sin(150 * x), 0.0, 1.0)[0]

    assert value_and_grad(function)(0.0) == (function(0.0), approx((1 - math.cos(150)) / 150, rel=1e-9))


def test_the_hessian_of_an_integral_in_its_limit_and_its_integrand():
    def function(p):
        return integrate.quad(lambda x: np.exp(p[1] * x), p[0], 0.0)[0]

    e = math.exp(1.0)
    assert_allclose(hessian(function)(np.ones(2)), [[-e, -e], [-e, 2 - e]], rtol=1e-9)


def test_a_jump_that_moves_is_refused_and_a_kink_only_at_second_order():
    with pytest.raises(TransformError, match=r"jumps near 0\.3"):
        grad(lambda cut: integrate.quad(lambda x: 1.0 if x < cut else 0.0, 0.0, 1.0)[0])(0.3)
    kinked = grad(lambda cut: integrate.quad(lambda x: cut - x if x < cut else 0.0, 0.0, 1.0)[0])
    assert kinked(0.3) == approx(0.3, rel=1e-6)
    with pytest.raises(TransformError, match=r"jumps near 0\.3"):
        grad(kinked)(0.3)


def test_sensitivities_are_resolved_where_the_solution_is_at_rest():
    def function(start, force):
        return integrate.solve_ivp(lambda t, y: force * np.cos(20 * t) - 3 * y, (0.0, 2.0), [start]).y[0, -1]

    forced = (3 * math.cos(40) + 20 * math.sin(40) - 3 * math.exp(-6)) / 409
    assert_allclose(grad(function, wrt=(0, 1))(0.0, 0.0), [math.exp(-6), forced], rtol=1e-4)


def test_a_stiff_problem_keeps_scipys_values():
    matrix, times = np.array([[-1e5, 1.0], [1e5, -2.0]]), np.array([0.0, 0.3, 1.0])

    def function(start):
        return integrate.odeint(lambda y, t: matrix @ y, start, times, rtol=1e-6, atol=1e-6)

    value, gradient = value_and_grad(function)(np.ones(2))
    assert_array_equal(value, function(np.ones(2)))
    assert_allclose(gradient, sum(linalg.expm(matrix * t).sum(axis=0) for t in times), rtol=1e-5)


def test_the_second_derivative_of_a_trajectory():
    def function(rate):
        return integrate.solve_ivp(lambda t, y: -rate * y * y, (0.0, 1.0), [1.0]).y[0, -1]

    assert grad(grad(function))(1.0) == approx(0.25, rel=1e-4)


def test_a_switch_that_moves_is_refused_and_a_fixed_one_is_not():
    def function(until, rate):
        return integrate.solve_ivp(lambda t, y: [rate if t < until else 0.0], (0.0, 1.0), [0.0]).y[0, -1]

    assert grad(function, wrt=1)(0.4, 2.0) == approx(0.4, rel=1e-3)
    with pytest.raises(TransformError, match=r"jumps near t = 0\.4"):
        grad(function)(0.4, 2.0)
