"""Roots have their slopes in any units, and what is no root has none."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, optimize
from support.oracle import assert_right_or_nan, check

from s2sgrad import TransformError, grad, hessian, jvp

pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
UNITS = [1.0, 1e-6, 1e-20, 1e12]


def by_fsolve(p, unit):
    return optimize.fsolve(lambda x: (x / unit) ** 2 + p, [unit])[0]


def by_newton(p, unit):
    return optimize.newton(lambda x: (x / unit) ** 2 + p, unit, x1=1.1 * unit, tol=1e-9 * unit, disp=False)


def by_least_squares(p, unit):
    return optimize.root(lambda x: (x / unit - 3) ** 2 + p, [4 * unit], method="lm").x[0]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("solver", [by_fsolve, by_newton, by_least_squares])
def test_a_root_is_told_from_a_near_miss_in_any_units(solver, unit):
    assert grad(solver)(-4.0, unit) == approx(-unit / 4, rel=1e-6, abs=0)
    assert np.isnan(grad(solver)(2.0, unit))
    assert np.isnan(jvp(solver)(1e-3, unit, tangents=1.0)[1])


@pytest.mark.parametrize("unit", UNITS)
def test_a_bracket_that_closes_on_a_jump_is_refused(unit):
    def function(p):
        def residual(x):
            return x / unit - 0.3 + 0.01 * (p - 0.3) + np.where(x / unit > p, 0.005, -0.005)

        return optimize.brentq(residual, 0, unit, xtol=1e-15 * unit)

    with pytest.raises(TransformError, match="has no root") as caught:
        grad(function)(0.3)
    assert caught.value.file == __file__
    assert grad(function)(0.5) == approx(-0.01 * unit, abs=0)


def test_a_bracket_that_closes_on_a_pole_has_no_plausible_slope():
    assert_right_or_nan(grad(lambda p: optimize.brentq(lambda x: math.tan(x) - p * x, 1.5, 2.0))(1.0), 0.0)


def test_a_residual_moves_only_where_there_is_no_root():
    def by_root(p, slope):
        found = optimize.root(lambda x: [x[0] + x[1] - 1.0, x[0] + slope * x[1] - p], [0.0, 0.0], method="lm")
        return np.sum(found.fun**2)

    def by_report(p):
        return optimize.fsolve(lambda x: x**2 + p, 1.0, full_output=True)[1]["fvec"][0]

    assert np.isnan(grad(by_root)(2.0, 1.0)) and grad(by_root)(2.0, 3.0) == 0
    assert np.isnan(grad(by_report)(2.0)) and grad(by_report)(-2.0) == 0


def test_a_solver_that_runs_out_of_iterations():
    def bisected(p):
        return optimize.bisect(lambda x: x - p, 0.0, 1.0, maxiter=6, disp=False)

    def from_a_start(start, steps):
        return optimize.newton(lambda x: x**3 - 2, start, maxiter=steps, disp=False)

    assert np.isnan(grad(bisected)(0.3))
    assert np.isnan(grad(from_a_start)(5.0, 2)) and grad(from_a_start)(5.0, 50) is None


def test_multiple_roots():
    def triple(p):
        return optimize.brentq(lambda x: (x - p) ** 3, 0.0, 1.0, maxiter=500)

    def folding(p):
        return optimize.newton(lambda x: (x - 1) ** 2 - p, 2.0, lambda x: 2 * (x - 1))

    assert grad(triple)(0.3) == approx(1.0)
    assert not np.isfinite(grad(folding)(0.0))


@pytest.mark.parametrize("p", [0.0, 1e-17, 1e-11, 1.0])
def test_a_root_at_zero_or_at_the_end_of_its_bracket(p):
    def function(p):
        return optimize.brentq(lambda x: math.exp(x) - math.exp(p), -1.0, 1.0)

    def from_the_root(p):
        return optimize.fsolve(lambda x: [x[0] + 0.1 + 0.2 - 0.3 - p, x[1] * 3 - 0.3 * x[0]], [p, 0.0])[1]

    assert grad(function)(p) == approx(1.0)
    assert grad(from_the_root)(p) == approx(0.1)


def test_a_root_at_a_kink_has_the_slope_of_one_side():
    def function(level):
        return optimize.bisect(lambda x: np.interp(x, [0.0, 0.3, 1.0], [0.0, 0.6, 1.3]) - level, 0.0, 1.0)

    assert grad(function)(0.6) in (approx(0.5), approx(1.0))


def test_residuals_that_are_noisy_or_loosely_solved():
    def single(p):
        return optimize.brentq(lambda x: np.float32(x) ** 3 - p, 0.0, 3.0)

    def loose(p):
        return optimize.bisect(lambda x: x**3 - p, 0.0, 3.0, xtol=1e-2)

    def shooting(k):
        return optimize.brentq(lambda v: integrate.solve_ivp(lambda t, y: -k * y * y, (0, 1), [v]).y[0, -1] - 0.5, 0, 9)

    assert grad(single)(2.0) == approx(2 ** (-2 / 3) / 3, rel=1e-5)
    assert grad(loose)(2.0) == approx(2 ** (-2 / 3) / 3, rel=2e-2)
    assert grad(shooting)(1.0) == approx(1.0, rel=2e-2)


def test_equations_that_are_dependent_but_for_rounding():
    def function(p):
        return optimize.fsolve(lambda x: [0.1 * x[0] + 0.7 * x[1] - p, 0.3 * x[0] + 2.1 * x[1] - 3 * p], [1.0, 1.0])[0]

    assert np.isnan(grad(function)(0.8))


def test_unknowns_of_very_different_sizes():
    def acidity(total):
        def balance(x):
            return [x[0] * x[1] / 1e-14 - 1, (x[0] - x[1]) / total - 1]

        return optimize.fsolve(balance, [1e-2, 1e-12])[1]

    assert grad(acidity)(2e-2) == approx(-1e-14 / 4e-4, rel=1e-6, abs=0)
    assert hessian(acidity)(2e-2) == approx(2e-14 / 8e-6, rel=1e-6, abs=0)


def test_each_equation_of_an_array_is_judged_by_itself():
    found = grad(lambda p: optimize.newton(lambda x: x * x - p, np.ones(3)))(np.array([4.0, -1.0, 1e-4]))
    assert_allclose(found, [0.25, np.nan, 50.0], rtol=1e-5)


def test_newton_takes_a_list_of_arguments():
    check(lambda p: optimize.newton(lambda x, a, b: x**3 - a * b, 1.0, args=[p, 2.0], tol=1e-13), 2.0)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("method", ["hybr", "broyden1", "krylov", "df-sane"])
def test_a_residual_that_fills_a_buffer(method):
    def function(p):
        buffer = np.zeros(2)

        def residual(x):
            buffer[0], buffer[1] = x[0] ** 3 + x[0] - p, x[1] - x[0] / 2
            return buffer.copy()

        return optimize.root(residual, [1.2, 0.4], method=method).x[1]

    assert grad(function)(2.0) == approx(1 / 8, rel=1e-4)
