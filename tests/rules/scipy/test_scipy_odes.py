"""Sensitivities of initial value problems whose solver sees less, or more, than its derivative needs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, linalg
from support.oracle import check, differences

from s2sgrad import TransformError, grad, hessian, jacobian, jvp

pytestmark = pytest.mark.sampled(one_in=3)
METHODS = ["RK45", "RK23", "DOP853", "LSODA", "BDF", "Radau"]


def pulsed(amplitude, at, width):
    def rate(y, t):
        return -0.1 * y + amplitude * np.exp(-(((t - at) / width) ** 2))

    return integrate.odeint(rate, [1.0], np.linspace(0, 24, 25))[-1, 0]


@pytest.mark.parametrize(("amplitude", "at", "width"), [(2.0, 5.0, 0.05), (2.0, 11.0, 0.1), (0.0, 17.3, 0.05)])
def test_a_narrow_pulse_is_not_stepped_over(amplitude, at, width):
    area = width * math.sqrt(math.pi) * math.exp(-0.1 * (24 - at) + (0.05 * width) ** 2)
    check(pulsed, amplitude, at, width, gradient=area, rtol=1e-5)


def test_a_pulse_that_tcrit_points_at_in_every_mode():
    def function(root):
        def rate(y, t):
            return -0.01 * y + root**2 * np.exp(-(((t - 50.0) / 0.05) ** 2))

        return integrate.odeint(rate, [0.0], [0.0, 50.0, 100.0], tcrit=[50.0])[-1, 0]

    area = 0.05 * math.sqrt(math.pi) * math.exp(-0.5)
    check(function, 2.0, gradient=4 * area, rtol=1e-5)
    assert jvp(function)(2.0, tangents=1.0)[1] == approx(4 * area, rel=1e-5)
    assert hessian(function)(2.0) == approx(2 * area, rel=1e-5)


@pytest.mark.sampled(one_in=2)
def test_an_infusion_between_two_critical_times(backend):
    def left(rate):
        def body(y, t):
            return (rate if 12.0 <= t < 12.25 else 0.0) - 0.1 * y

        times = [0.0, 12.0, 12.25, 24.0]
        return integrate.odeint(body, [0.0], times, tcrit=times[1:3], rtol=1e-9, atol=1e-12)[-1, 0]

    for rate in (2.0, 0.0):
        check(left, rate, gradient=(np.exp(-1.175) - np.exp(-1.2)) / 0.1, backend=backend)


def final_temperature(power, method, rtol):
    def room(t, y):
        return power[min(int(t), 23)] - 0.1 * y

    return integrate.solve_ivp(room, (0.0, 24.0), [20.0], method, rtol=rtol, atol=1e-10).y[0, -1]


@pytest.mark.parametrize(
    ("method", "rtol"),
    [("RK45", 1e-8), *(pytest.param(each, 1e-3, marks=pytest.mark.sampled(one_in=6)) for each in METHODS)],
)
def test_piecewise_controls_at_an_equilibrium(method, rtol):
    hours = np.arange(24.0)
    right = (np.exp(-0.1 * (23 - hours)) - np.exp(-0.1 * (24 - hours))) / 0.1
    check(final_temperature, np.full(24, 2.0), method, rtol, gradient=right, rtol=3e-4)


def test_tabulated_forcing_at_rest():
    knots = np.linspace(0.0, 10.0, 21)

    def function(table):
        return integrate.solve_ivp(lambda t, y: np.interp(t, knots, table) - 0.3 * y, (0.0, 10.0), [0.0]).y[0, -1]

    fine = np.linspace(0.0, 10.0, 20001)
    right = [integrate.simpson(np.interp(fine, knots, hat) * np.exp(0.3 * (fine - 10)), x=fine) for hat in np.eye(21)]
    assert_allclose(grad(function)(np.zeros(21)), right, rtol=3e-4)


@pytest.mark.sampled(one_in=2)
def test_a_schedule_of_doses_of_which_some_are_zero():
    def function(doses):
        def rate(t, y):
            return [np.sum(doses * ((starts <= t) & (t < starts + 0.2))) - 0.2 * max(y[0], 0.0)]

        return integrate.solve_ivp(rate, (0.0, 30.0), [1.0], max_step=0.15, rtol=1e-6).y[0, -1]

    starts = np.array([3.0, 11.0, 19.0, 27.0])
    right = (np.exp(-0.2 * (29.8 - starts)) - np.exp(-0.2 * (30 - starts))) / 0.2
    assert_allclose(grad(function)(np.array([5.0, 0.0, 2.0, 0.0])), right, rtol=3e-4)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("method", METHODS)
def test_backwards_in_time(method):
    def function(p):
        found = integrate.solve_ivp(lambda t, y: p[0] * t * y, (p[1], 0.0), [p[2]], method, [1.0, 0.0], rtol=1e-6)
        return found.y[0]

    def exact(p):
        return p[2] * np.exp(p[0] * (np.array([1.0, 0.0]) - p[1] ** 2) / 2)

    p = np.array([0.7, 2.0, 1.5])
    assert_allclose(jacobian(function)(p), differences(exact, p), rtol=1e-4)


def chain(rates, seconds, amount):
    def rate(y, t):
        return [-rates[0] * y[0], 1e-9 * rates[0] * y[0] - rates[1] * y[1]]

    return integrate.odeint(rate, [amount, 0.0], [0.0, 2 * seconds])[-1, 1]


@pytest.mark.parametrize(("seconds", "amount"), [(1.0, 1.0), (1e-12, 1e20), (1e12, 1e3)])
def test_states_and_times_in_any_units(seconds, amount):
    def exact(k):
        return k[0] / (k[1] - k[0]) * (np.exp(-2 * k[0]) - np.exp(-2 * k[1]))

    rates = np.array([1.0, 6.0])
    right = 1e-9 * amount * seconds * differences(exact, rates)
    assert_allclose(grad(chain)(rates / seconds, seconds, amount), right, rtol=1e-5)


def test_a_faint_parameter_beside_a_strong_one():
    def function(p):
        return integrate.solve_ivp(lambda t, y: [p[0] + p[1] * 1e-3 * np.sin(40 * t)], (0.0, 3.0), [0.0]).y[0, -1]

    assert_allclose(grad(function)(np.array([1e3, 1.0])), [3.0, 1e-3 * (1 - math.cos(120)) / 40], rtol=2e-3)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("method", ["LSODA", "BDF", "Radau"])
def test_a_stiff_state_at_rest_follows_its_drive_between_steps(method):
    times = np.linspace(0.5, 6.0, 12)

    def function(a):
        def rate(t, y):
            return -1e9 * (y - a * (np.sin(3 * t) + (t > 2.2)))

        return integrate.solve_ivp(rate, (0.0, 6.0), [0.0], method, times).y[0]

    assert_allclose(jvp(function)(0.0, tangents=1.0)[1], np.sin(3 * times) + (times > 2.2), atol=1e-4)


@pytest.mark.sampled(one_in=2)
def test_a_right_hand_side_that_fills_a_buffer_and_overwrites_its_state():
    def function(k):
        buffer = np.empty(2)

        def rate(y, t):
            buffer[0], buffer[1] = y[1], -k * y[0]
            return buffer

        def clipped(t, y):
            y[y < 0] = 0.0
            return -k * y

        swing = integrate.odeint(rate, [1.0, 0.0], [0.0, 1.0])[-1, 0]
        return swing + integrate.solve_ivp(clipped, (0.0, 1.0), [1.0]).y[0, -1]

    assert grad(function)(4.0) == approx(-math.sin(2.0) / 4 - math.exp(-4.0), rel=1e-5)


def test_a_solver_that_misses_a_pulse_is_not_given_the_slope_of_another_solution():
    def function(a):
        return integrate.solve_ivp(lambda t, y: [a * np.exp(-(((t - 70) / 0.3) ** 2))], (0, 100), [0.0]).y[0, -1]

    assert function(1.0) < 1e-6
    with pytest.raises(TransformError, match="stepped over a pulse") as caught:
        grad(function)(1.0)
    assert caught.value.file == __file__


@pytest.mark.sampled(one_in=2)
def test_a_chaotic_solution_is_differentiated_only_while_it_is_accurate():
    def function(rho, end):
        def lorenz(t, y):
            return [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]

        return integrate.solve_ivp(lorenz, (0.0, end), [1.0, 1.0, 1.0]).y[0, -1]

    assert np.isfinite(grad(function)(28.0, 1.0))
    with pytest.raises(TransformError, match="more accurate integration"):
        grad(function)(28.0, 25.0)


@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
def test_the_rows_that_odeint_gives_up_on_have_no_slope():
    def function(k):
        return integrate.odeint(lambda y, t: [y[1], -k * y[0]], [1.0, 0.0], [0.0, 10.0], mxstep=20)[-1, 0]

    with pytest.raises(TransformError, match="given up"):
        grad(function)(1.0)


def test_a_switch_that_moves_is_found_among_fixed_ones_and_at_a_critical_time():
    def among(level):
        def rate(t, y):
            return [10.0 * (int(t) % 2) + (0.1 if y[0] > level else 0.0)]

        return integrate.solve_ivp(rate, (0.0, 8.0), [0.0], max_step=0.5, rtol=1e-6).y[0, -1]

    def critical(until):
        return integrate.odeint(lambda y, t: 1.0 * (t < until) - y, [0.0], [0.0, until, 2.0], tcrit=[until])[-1, 0]

    with pytest.raises(TransformError, match=r"jumps near t = 3\.5"):
        grad(among)(15.0)
    with pytest.raises(TransformError, match=r"jumps near t = 0\.7"):
        grad(critical)(0.7)


def test_a_trial_step_outside_the_domain_raises_nothing():
    def function(k):
        return integrate.odeint(lambda y, t: [-k * math.sqrt(y[0])], [1.0], [0.0, 1.9], tcrit=[1.9])[-1, 0]

    assert grad(function)(1.0) == approx(-1.9 * 0.05, rel=1e-4)


@pytest.mark.sampled(one_in=2)
def test_the_hessian_of_a_stiff_linear_system():
    def matrix(p):
        return np.array([[-1e4 * p[0], p[1]], [1e4 * p[0], -2 * p[1]]])

    def function(p):
        return integrate.solve_ivp(lambda t, y: matrix(p) @ y, (0.0, 1.0), [1.0, 0.0], "BDF", [1.0]).y[1, -1]

    p = np.array([1.0, 0.8])
    right = differences(lambda p: differences(lambda p: linalg.expm(matrix(p))[1, 0], p, step=1e-3), p, step=1e-3)
    assert_allclose(hessian(function)(p), right, atol=1e-5)


@pytest.mark.sampled(one_in=3)
def test_the_hessian_of_a_running_cost_whose_controls_are_zero():
    def cost(controls):
        return integrate.solve_ivp(lambda t, y: [controls[min(int(t), 2)] ** 2], (0.0, 3.0), [0.0]).y[0, -1]

    assert_allclose(hessian(cost)(np.zeros(3)), 2 * np.eye(3), atol=2e-4)


RIPPLE = 0.0


def rippled(t, y):
    return [1 + RIPPLE * math.sin(40 * t)]


@pytest.mark.parametrize(
    "function",
    [
        lambda: integrate.solve_ivp(rippled, (0.0, 3.0), [0.0]).y[0, -1],
        lambda: integrate.quad(lambda t: rippled(t, None)[0], 0.0, 3.0)[0],
    ],
)
def test_the_slope_by_a_global_is_resolved_like_any_other(function):
    assert grad(function, wrt="RIPPLE")() == approx((1 - math.cos(120)) / 40, rel=2e-3)


def test_the_slope_by_a_closure_variable_is_resolved_like_any_other():
    ripple = 0.0

    def function():
        return integrate.solve_ivp(lambda t, y: [1 + ripple * math.sin(40 * t)], (0.0, 3.0), [0.0]).y[0, -1]

    assert grad(function, wrt="ripple")() == approx((1 - math.cos(120)) / 40, rel=2e-3)
