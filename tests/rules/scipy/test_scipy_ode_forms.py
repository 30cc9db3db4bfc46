"""Events, dense output and the other forms in which people call `solve_ivp`, against closed forms."""

import logging
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import linalg, sparse
from scipy.integrate import odeint, solve_ivp
from support.oracle import check_orders, differences

import s2sgrad
from s2sgrad import TransformError, grad, hvp, jacobian, jvp, value_and_grad, vjp
from s2sgrad.driver import pipeline
from s2sgrad.runtime.solvers.odes import flow

pytestmark = pytest.mark.sampled(one_in=10)
TIGHT = {"rtol": 1e-9, "atol": 1e-12}


def falling(t, y, gravity):
    return [y[1], -gravity]


def ground(t, y, gravity):
    return y[0]


ground.terminal, ground.direction = True, -1


@pytest.mark.parametrize("method", ["RK45", "LSODA", "Radau"])
def test_the_time_and_state_of_a_terminal_event(method, backend):
    def function(p):
        found = solve_ivp(falling, (0, 9), [p[0], 1.0], method, events=ground, args=(p[1],), **TIGHT)
        return found.t_events[0][0] * found.y_events[0][0, 1] + found.t[-1] ** 2 + found.y[1, -1]

    def exact(p):
        speed = np.sqrt(1 + 2 * p[0] * p[1])
        time = (1 + speed) / p[1]
        return -time * speed + time**2 - speed

    check_orders(function, [2.0, 9.8], exact, backend=backend)


def test_a_ball_that_bounces():
    def function(p):
        t, state = 0.0, np.array([p[0], 0.0])
        for _ in range(3):
            found = solve_ivp(falling, (t, t + 9), state, events=[ground], args=(9.8,), **TIGHT)
            t, state = found.t[-1], np.array([1e-12, -p[1] * found.y[1, -1]])
        return t

    check_orders(function, [2.0, 0.8], lambda p: np.sqrt(2 * p[0] / 9.8) * (1 + 2 * p[1] + 2 * p[1] ** 2))


def test_several_events_that_are_closures_and_one_that_never_happens():
    def function(p):
        def level(t, y):
            return y[0] - p[1]

        def deadline(t, y):
            return t - 4 * p[0]

        deadline.terminal = True
        events = level, deadline, lambda t, y: y[0] - 5
        found = solve_ivp(lambda t, y: [y[1], -(p[0] ** 2) * y[0]], (0, 20), [0.0, p[0]], events=events, **TIGHT)
        return np.sum(found.t_events[0]) + found.y_events[1][0][0] + found.y[0, -1] + len(found.t_events[2])

    def exact(p):
        return (3 * np.pi + np.arcsin(p[1])) / p[0] + 2 * np.sin(4 * p[0] ** 2)

    check_orders(function, [1.4, 0.3], exact, step=1e-6)


def test_outputs_before_a_terminal_event():
    def function(height):
        return solve_ivp(falling, (0, 9), [height, 0.0], t_eval=np.arange(0, 9, 0.25), events=ground, args=(9.8,)).y[0]

    assert_allclose(jacobian(function)(2.0), np.ones(3), rtol=1e-6)


def test_an_event_whose_function_jumps_has_no_plausible_slope():
    def function(k):
        return solve_ivp(lambda t, y: -k * y, (0, 9), [1.0], events=lambda t, y: np.sign(y[0] - 0.5)).t_events[0][0]

    with np.errstate(all="ignore"):
        found = grad(function)(0.5)
    assert found is None or np.isnan(found)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_dense_output_in_its_time_and_its_parameters(method, backend):
    def function(p):
        sol = solve_ivp(lambda t, y: -p[0] * y * [1, 2], (0, 3), [1.0, p[1]], method, dense_output=True, **TIGHT).sol
        return sol(p[2])[1] + np.sum(sol(np.array([2.5, 0.1]))[0]) + sol.t_max

    def exact(p):
        return p[1] * np.exp(-2 * p[0] * p[2]) + np.exp(-2.5 * p[0]) + np.exp(-0.1 * p[0])

    check_orders(function, [0.5, 2.0, 1.2], exact, backend=backend)


def test_dense_output_has_no_slope_beyond_its_span_and_serves_the_caller():
    def function(k, time):
        found = solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], dense_output=True)
        return found.sol(time)[0], found

    slope, found = grad(function, has_aux=True)(0.5, 3.0)
    assert np.isnan(slope)
    assert_array_equal(found.sol([0.5, 1.0]), function(0.5, 0.0)[1].sol([0.5, 1.0]))


def test_a_vectorized_right_hand_side():
    def function(p):
        def rates(t, y):
            return np.vstack((-p[0] * y[0, :], p[0] * y[0, :] - p[1] * y[1, :]))

        return solve_ivp(rates, (0, 1), [1.0, 0.0], "BDF", vectorized=True, **TIGHT).y[1, -1]

    check_orders(function, [1.0, 3.0], lambda p: p[0] / (p[1] - p[0]) * (np.exp(-p[0]) - np.exp(-p[1])))


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_complex_state(method, backend):
    def matrix(p):
        return np.array([[p[0], p[1]], [p[1], -p[0] - 0.1j]])

    def function(p):
        H = matrix(p)
        psi = solve_ivp(lambda t, y: -1j * H @ y, (0, 2), [1 + 0j, 0.5j * p[0]], method, **TIGHT).y[:, -1]
        return abs(psi[1]) ** 2 + psi[0].imag

    def exact(p):
        psi = linalg.expm(-2j * matrix(p)) @ [1, 0.5j * p[0]]
        return abs(psi[1]) ** 2 + psi[0].imag

    check_orders(function, [0.4, 0.9], exact, backend=backend)


CALLS = 0


class Logged:
    def __init__(self):
        self.calls, self.times, self.states = 0, [], []

    def __call__(self, t, y, k):
        global CALLS
        CALLS += 1
        self.calls += 1
        self.times.append(t)
        self.states.append(y[0])
        if self.calls % 5 == 0:
            print(f"t = {t:.3f}, y = {y[0]:.3f}")
            logging.getLogger("model").warning("at %s", t)
        return -k * y


def test_a_right_hand_side_that_counts_prints_and_logs_does_so_once(backend, capsys, caplog):
    def function(k, model):
        calls = 0

        def rates(t, y):
            nonlocal calls
            calls += 1
            return model(t, y, k)

        before = CALLS
        return solve_ivp(rates, (0, 2), [1.0]).y[0, -1] * (calls + model.calls + len(model.times) + CALLS - before)

    ours, theirs = Logged(), Logged()
    value = function(0.5, theirs)
    printed, logged = capsys.readouterr().out, len(caplog.records)
    found = value_and_grad(function, backend=backend)(0.5, ours)
    assert found == (value, approx(-8 * theirs.calls * math.exp(-1), rel=1e-5))
    assert vars(ours) == vars(theirs)
    assert capsys.readouterr().out == printed and len(caplog.records) == 2 * logged


def test_a_jacobian_does_not_try_out_a_function_whose_right_hand_side_prints(capsys):
    def function(k):
        return solve_ivp(lambda t, y: print(t) or -k * y, (0, 2), [1.0]).y[0]

    function(0.5)
    printed = capsys.readouterr().out
    jacobian(function)(0.5)
    assert capsys.readouterr().out == printed


def test_what_a_right_hand_side_has_recorded_has_no_gradient():
    def function(k, model):
        solve_ivp(model, (0, 2), [1.0], args=(k,))
        return model.states[-1]

    with pytest.raises(TransformError, match="appends to"):
        grad(function)(0.5, Logged())


def test_a_right_hand_side_whose_result_turns_on_its_count_is_refused():
    def function(k):
        calls = [0]

        def rates(t, y):
            calls[0] += 1
            return -k * y * (1 + 1e-5 * calls[0])

        return solve_ivp(rates, (0, 2), [1.0]).y[0, -1]

    with pytest.raises(TransformError, match="from one call to the next"):
        grad(function)(0.5)


def test_a_new_closure_does_not_compile_again(backend, monkeypatch):
    def model(scale):
        return lambda t, y, k: -scale * k * y

    def function(k, rates):
        return solve_ivp(rates, (0, 1), [1.0], args=(k,)).y[0, -1]

    slope = grad(function, backend=backend)
    slope(0.5, model(1.0))
    monkeypatch.setattr(pipeline, "Compilation", None)
    assert slope(0.5, model(2.0)) == approx(-2 * math.exp(-1), rel=1e-5)


@pytest.mark.parametrize(("parameters", "outputs", "sweep"), [(40, 90, "pushforward"), (5, 2, "pullback")])
def test_a_jacobian_takes_sensitivities_or_an_adjoint_by_its_shape(parameters, outputs, sweep):
    def function(p):
        return odeint(lambda y, t: -np.mean(p) * y, [1.0], np.linspace(0, 1, outputs))[:, 0]

    slopes, times = jacobian(function), np.linspace(0, 1, outputs)
    assert f"def {sweep}(" in slopes.source_for(np.ones(parameters))
    assert_allclose(slopes(np.ones(parameters))[:, 0], -times * np.exp(-times) / parameters, atol=1e-8)


def rod(rates, u):
    return np.diff(np.concatenate(([0.0], u, [0.0])), 2) * 20.0 - np.repeat(rates, len(u) // len(rates)) * u


def rod_exactly(rates, count):
    matrix = np.array([rod(rates, each) for each in np.eye(count)])
    return np.sum((linalg.expm(matrix) @ np.linspace(rates[0], 1, count)) ** 2)


@pytest.mark.parametrize(
    ("count", "method", "has_pattern"),
    [(8, "DOP853", False), (8, "Radau", False), (30, "LSODA", False), (120, "BDF", False), (120, "BDF", True)],
)
def test_systems_of_each_size_and_kind(count, method, has_pattern, backend):
    options = {"jac_sparsity": sparse.diags([1.0] * 3, [-1, 0, 1], (count, count))} if has_pattern else {}

    def function(rates):
        start = np.linspace(rates[0], 1, count)
        return np.sum(solve_ivp(lambda t, u: rod(rates, u), (0, 1), start, method, [1.0], **TIGHT, **options).y ** 2)

    check_orders(function, [0.3, 1.0], lambda rates: rod_exactly(rates, count), backend=backend)


@pytest.mark.parametrize(("count", "method"), [(4, "RK45"), (8, "RK45"), (30, "BDF")])
def test_a_long_run_is_taken_in_segments_after_its_parameters_have_changed(count, method, monkeypatch):
    monkeypatch.setattr(flow, "_SEGMENT", 1)
    monkeypatch.setattr(flow, "_MOST_KEPT", 1)

    def function(p):
        rates = p.copy()
        found = solve_ivp(lambda t, u: rod(rates, u), (0, 1), np.linspace(p[0], 1, count), method, **TIGHT)
        rates[:] = 100.0
        return np.sum(found.y[:, -1] ** 2)

    check_orders(function, [0.3, 1.0], lambda rates: rod_exactly(rates, count))


def test_a_pullback_outlives_a_change_to_what_the_callback_reads():
    weights = np.arange(1.0, 7.0)
    _, pullback = vjp(lambda k: odeint(lambda y, t: -k * weights * y, np.ones(6), [0.0, 1.0])[-1])(0.5)
    right = np.sum(-weights * np.exp(-0.5 * weights))
    weights[:] = 0.0
    assert pullback() == approx(right, rel=1e-6) and not weights.any()


class Reaction:
    def __init__(self, source, rate):
        self.source, self.law = source, lambda y: rate * y[source]


@pytest.mark.parametrize("count", [2, 6])
def test_parameters_in_closures_inside_a_list_of_objects(count, backend):
    def function(p):
        reactions = [Reaction(n, p[n % 2]) for n in range(count)]

        def rates(t, y):
            change = np.zeros(len(y))
            for each in reactions:
                change[each.source] -= each.law(y) * math.cos(5 * t)
            return change

        return np.sum(solve_ivp(rates, (0, 1), np.ones(count)).y[:, -1])

    right = -count / 2 * math.sin(5) / 5 * np.exp(-np.array([0.0, 0.7]) * math.sin(5) / 5)
    assert_allclose(grad(function, backend=backend)(np.array([0.0, 0.7])), right, rtol=1e-5)


def cubed(x):
    return x**3


s2sgrad.register_gradient(cubed)(lambda d, out, x: 3 * x * x * d)


@pytest.mark.parametrize("count", [1, 6])
def test_an_op_whose_rule_is_for_reverse_mode_alone(count):
    def function(k):
        return np.mean(solve_ivp(lambda t, y: -k * cubed(y), (0, 1), np.ones(count)).y[:, -1])

    assert grad(function)(1.5) == approx(-0.125, rel=1e-5)


def test_fast_reactions_that_cancel_over_ten_decades_of_time():
    def function(k):
        def rates(t, y):
            first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [third - first, first - second - third, second]

        return solve_ivp(rates, (0, 1e10), [1.0, 0.0, 0.0], "BDF", rtol=1e-6, atol=1e-16).y[0, -1]

    k = np.array([0.04, 3e7, 1e4])
    late = k[2] ** 2 / (k[0] ** 2 * k[1] * 1e10)  # by the quasi-steady state
    assert_allclose(grad(function)(k) * k / late, [-2, -1, 2], rtol=5e-5)


def test_a_relaxation_oscillation_at_a_loose_tolerance():
    def function(p, rtol):
        def rates(t, y):
            return [y[1], p * (1 - y[0] ** 2) * y[1] - y[0]]

        return solve_ivp(rates, (0, 2000), [2.0, 0.0], "LSODA", rtol=rtol, atol=1e-3 * rtol).y[0, -1]

    theirs = abs(function(1000.0, 1e-4) / function(1000.0, 1e-11) - 1)
    assert grad(function)(1000.0, 1e-4) == approx(differences(function, 1000.0, 1e-11, step=0.1), rel=10 * theirs)


def test_a_solution_that_grows_by_many_orders_or_fails_after_its_last_output():
    def grown(k):
        return np.log(odeint(lambda y, t: k * (1 + np.sin(9 * t)) * y, [1.0], [0.0, 0.5, 50.0], mxstep=10**5)[1, 0])

    def failed(k):
        return solve_ivp(lambda t, y: k * y * y, (0, 2), [1.0], t_eval=[0.5, 1.5], rtol=1e-6).y[0, -1]

    assert grad(grown)(1.0) == approx(0.5 + (1 - math.cos(4.5)) / 9, rel=1e-6)
    assert grad(failed)(1.0) == approx(2.0, rel=1e-5)


def test_a_span_of_no_length():
    def function(end):
        return solve_ivp(lambda t, y: -2 * y, (0.0, end), [1.0]).y[0, -1]

    assert grad(function)(0.0) == approx(-2.0, rel=1e-5)


def test_a_parameter_whose_slope_is_rounding_near_an_equilibrium():
    def function(p):
        return odeint(lambda y, t: -p[0] * (y - 0.1 * 3) + p[1] * np.sin(t), [0.3 + 1e-12], [0.0, 5.0], **TIGHT)[-1, 0]

    right = (2 * math.sin(5) - math.cos(5) + math.exp(-10)) / 5
    assert_allclose(grad(function)(np.array([2.0, 0.0])), [0.0, right], atol=1e-8)


def test_products_with_the_hessian_and_a_third_derivative():
    def function(k):
        return odeint(lambda y, t: -k * y * y, [1.0], [0.0, 1.0])[-1, 0]

    assert hvp(function)(1.0, 1.0) == approx(0.25, rel=1e-6)
    assert jvp(grad(grad(function)))(1.0, tangents=1.0)[1] == approx(-0.375, rel=1e-6)


# Ten problems with known sensitivities. Each gives the solver's result, and the exact one.


def decay(p, exactly, **options):
    times = np.linspace(0.5, 8, 6)
    if exactly:
        return p[1] * np.exp(-p[0] * times)
    return solve_ivp(lambda t, y: -p[0] * y, (0, 8), [p[1]], t_eval=times, **options).y[0]


def logistic(p, exactly, **options):
    times = np.linspace(0, 12, 7)
    if exactly:
        return p[1] / (1 + (p[1] / 0.01 - 1) * np.exp(-p[0] * times))
    return odeint(lambda y, t: p[0] * y * (1 - y / p[1]), [0.01], times, **options)[:, 0]


def oscillator(p, exactly, **options):
    times = np.array([5.0, 20.0])
    if exactly:
        return p[1] * np.cos(3 * p[0] * times)
    return solve_ivp(lambda t, y: [y[1], -9 * p[0] ** 2 * y[0]], (0, 20), [p[1], 0.0], "DOP853", times, **options).y[0]


def stiff_pair(p, exactly, **options):
    matrix = np.array([[-1e6 * p[0], p[1]], [1e6 * p[0], -2 * p[1]]])
    if exactly:
        mean, product = (1e6 * p[0] + 2 * p[1]) / 2, 1e6 * p[0] * p[1]
        fast = mean + np.sqrt(mean**2 - product)
        return 1e6 * p[0] / (fast - product / fast) * np.exp(-product / fast * np.array([0.1, 2.0]))
    return solve_ivp(lambda t, y: matrix @ y, (0, 2), [1.0, 0.0], "BDF", [0.1, 2.0], **options).y[1]


def stiff_tracking(p, exactly, **options):
    times = np.linspace(0.7, 5, 5)
    if exactly:
        return p[1] * np.sin(p[0] * times)

    def rates(t, y):
        return -1e7 * (y - p[1] * np.sin(p[0] * t)) + p[0] * p[1] * np.cos(p[0] * t)

    return solve_ivp(rates, (0, 5), [0.0], "Radau", times, **options).y[0]


def stiff_rod(p, exactly, **options):
    if exactly:
        return linalg.expm(np.array([rod(p, each) for each in np.eye(40)])) @ np.ones(40)
    return solve_ivp(lambda t, u: rod(p, u), (0, 1), np.ones(40), "BDF", [1.0], **options).y[:, 0]


def landing(p, exactly, **options):
    if exactly:
        return np.array([np.sqrt(2 * p[1] / p[0]), -np.sqrt(2 * p[0] * p[1])])
    found = solve_ivp(falling, (0, 9), [p[1], 0.0], events=ground, args=(p[0],), **options)
    return np.array([found.t_events[0][0], found.y_events[0][0, 1]])


def crossings(p, exactly, **options):
    if exactly:
        return np.pi / p[0] * np.array([0.5, 1.5])
    return solve_ivp(
        lambda t, y: [y[1], -(p[0] ** 2) * y[0]], (0, 8), [p[1], 0.0], "LSODA", events=lambda t, y: y[0], **options
    ).t_events[0]


def infusion(p, exactly, **options):
    if exactly:
        return p[1] * (np.exp(-p[0] * np.array([0.0, 2.75])) - np.exp(-p[0] * np.array([0.25, 3.0]))) / p[0]
    times = [0.0, 3.0, 3.25, 6.0]
    return odeint(lambda y, t: p[1] * (3 <= t < 3.25) - p[0] * y, [0.0], times, tcrit=times[1:3], hmax=0.2, **options)[
        2:, 0
    ]


def pulse(p, exactly, **options):
    if exactly:
        return np.array([p[1] * 0.05 * np.sqrt(np.pi) * np.exp(-2 * p[0] + (0.025 * p[0]) ** 2)])

    def rates(t, y):
        return p[1] * np.exp(-(((t - 4) / 0.05) ** 2)) - p[0] * y

    return solve_ivp(rates, (0, 6), [0.0], t_eval=[6.0], max_step=0.1, **options).y[0]


KNOWN = decay, logistic, oscillator, stiff_pair, stiff_tracking, stiff_rod, landing, crossings, infusion, pulse


def errors_of(problem, tolerance, mode, backend="numpy"):
    """Of our Jacobian and of the solver's result, each as a share of the largest exact number."""
    p = np.array([0.7, 1.3])
    options = {"rtol": tolerance, "atol": tolerance * 1e-3}
    near, far = (differences(problem, p, True, step=step) for step in (2e-5, 4e-5))
    right, exact = (4 * near - far) / 3, problem(p, True)
    found = jacobian(problem, mode=mode, backend=backend)(p, False, **options)
    theirs = np.max(np.abs(problem(p, False, **options) - exact)) / np.max(np.abs(exact))
    return np.max(np.abs(found - right)) / np.max(np.abs(right)), theirs


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("problem", KNOWN)
def test_the_error_is_within_ten_times_the_solvers(problem, tolerance, mode):
    ours, theirs = errors_of(problem, tolerance, mode)
    assert ours <= 10 * max(tolerance, theirs)
