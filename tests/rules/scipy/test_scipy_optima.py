"""Minima have the slopes of their closed forms, and what is no strict minimum has none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import integrate, optimize, sparse
from support.oracle import check_orders, differences

from s2sgrad import TransformError, grad, jacobian, stop_gradient, value_and_grad

pytestmark = [pytest.mark.sampled(one_in=10), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
pytestmark.append(pytest.mark.filterwarnings("ignore::UserWarning"))


def well(x, p):
    return np.sum(np.exp(x) - p * x) + (x[0] - x[1] - np.log(p[0] / p[1])) ** 2


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Nelder-Mead", "Powell", "CG", "SLSQP", "trust-constr"])
def test_a_minimum_and_its_value_by_any_method(method):
    def function(p):
        found = optimize.minimize(well, [0.1, 0.1], args=(p,), method=method)
        return found.x[0] + 2 * found.x[1] + found.fun

    check_orders(function, [2.0, 3.0], lambda p: np.log(p) @ [1, 2] + np.sum(p - p * np.log(p)))


def test_an_objective_that_is_a_closure_and_gives_its_gradient(backend):
    def function(p):
        return np.sum(optimize.minimize(lambda x: (np.sum(np.exp(x) - p * x), np.exp(x) - p), np.zeros(2), jac=True).x)

    check_orders(function, [2.0, 3.0], lambda p: np.sum(np.log(p)), backend=backend)


@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC", "SLSQP", "trust-constr"])
@pytest.mark.parametrize("as_object", [False, True])
def test_bounds_that_hold_and_bounds_that_do_not(method, as_object):
    def function(p):
        bounds = optimize.Bounds([-np.inf, 0.0], [p[0], 9.0]) if as_object else [(None, p[0]), (0, 9)]
        found = optimize.minimize(
            lambda x: (x[0] - 5) ** 2 + (x[1] - p[1] * x[0]) ** 2, [0.0, 1.0], (), method, bounds=bounds
        )
        return found.x[0] + found.x[1] + found.fun

    check_orders(function, [1.5, 2.0], lambda p: p[0] + p[0] * p[1] + (p[0] - 5) ** 2)


def on_a_circle(p):
    return -p[0] * (p[1] + 2) / np.hypot(p[1], 1.0)


@pytest.mark.parametrize("kind", ["eq", "ineq"])
def test_a_linear_objective_on_a_circle(kind, backend):
    def function(p):
        circle = {"type": kind, "fun": lambda x, r: r * r - x @ x, "args": (p[0],)}
        slack = {"type": "ineq", "fun": lambda x: 10 - x[0]}
        return optimize.minimize(lambda x: p[1] * x[0] + x[1], [-1.0, -0.5], constraints=[circle, slack]).x @ [1, 2]

    check_orders(function, [1.5, 2.0], on_a_circle, backend=backend)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_constraints_as_objects(method):
    def curved(p):
        disc = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, p[0] ** 2)
        return optimize.minimize(lambda x: p[1] * x[0] + x[1], [-1.0, -0.5], method=method, constraints=disc).x @ [1, 2]

    def flat(p):
        plane = optimize.LinearConstraint(np.array([[p[0], 1.0]]), p[1], p[1])
        budget = optimize.LinearConstraint([[1.0, 1.0]], -9, 9)
        return optimize.minimize(lambda x: x @ x, [1.0, 1.0], method=method, constraints=[plane, budget]).fun

    check_orders(curved, [1.5, 2.0], on_a_circle)
    check_orders(flat, [1.5, 2.0], lambda p: p[1] ** 2 / (p[0] ** 2 + 1))


@pytest.mark.parametrize("bounds", [None, (0.0, 3.0)])
def test_a_minimum_in_one_unknown(bounds):
    def function(p):
        found = optimize.minimize_scalar(lambda x, a: np.exp(x) - a * x, bounds=bounds, args=(p[0],))
        return found.x * p[1] + found.fun

    check_orders(function, [2.0, 3.0], lambda p: np.log(p[0]) * (p[1] - p[0]) + p[0])


def test_a_minimum_at_the_end_of_an_interval():
    def function(end):
        return optimize.minimize_scalar(lambda x: -x * x, bounds=(0.5, end), method="bounded").fun

    assert grad(function)(2.0) == approx(-4.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: optimize.minimize(optimize.rosen, [-1.2, a], options={"maxiter": 3}).x[0],
        lambda a: (
            optimize.minimize(lambda x: a * np.sum(x**2) + optimize.rosen(x), [-1.2, 1], options={"maxiter": 3}).fun
        ),
        lambda a: optimize.minimize(lambda x: (x[0] + x[1] - a) ** 2, [0.0, 0.0]).x[0],
        lambda a: optimize.minimize(lambda x: x[0] ** 4 - (a - 1) * x[0], [0.5]).x[0],
        lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2 - (x[1] - a) ** 2, [1.0, 1.0], method="L-BFGS-B").x[1],
        lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], bounds=[(0, 1)]).x[0],
        lambda a: optimize.minimize(lambda x: abs(x[0] - a) + 0.1 * x[0] ** 2, [0.0], method="Nelder-Mead").x[0],
        lambda a: optimize.minimize(lambda x: a * x[0], [0.0], options={"maxiter": 5}).x[0],
        lambda a: optimize.least_squares(lambda x: np.exp(x[0] * x[1]) - a * np.arange(1, 4), [1.0, 1.0]).x[0],
        lambda a: optimize.nnls(np.eye(2), np.array([1.0, a - 1]))[0][1],
    ],
    ids=[
        "unfinished_start",
        "unfinished",
        "valley",
        "flat",
        "saddle",
        "grazing_bound",
        "kink",
        "unbounded",
        "unidentifiable",
        "grazing_nnls",
    ],
)
def test_what_is_no_strict_minimum_has_no_slope(function):
    assert np.isnan(grad(function)(1.0))


def test_bounds_that_the_method_ignores_are_refused():
    with pytest.raises(TransformError, match="method ignores"):
        grad(lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], method="BFGS", bounds=[(0, 1)]).x[0])(2.0)


def test_a_monitor_sees_each_iterate_once(capsys):
    def function(a, history):
        calls = 0

        def objective(x):
            nonlocal calls
            calls += 1
            return np.cosh(x[0] - a)

        found = optimize.minimize(objective, [0.0], callback=lambda x: (history.append(x.copy()), print(len(history))))
        return found.x[0] * calls

    ours, theirs = [], []
    value, printed = function(2.0, theirs), capsys.readouterr().out
    assert value_and_grad(function)(2.0, ours) == (value, approx(value / 2, rel=1e-4))
    assert_array_equal(ours, theirs)
    assert capsys.readouterr().out == printed


def test_many_unknowns_with_a_sparse_or_a_dense_hessian():
    count = 450
    weights, target = np.linspace(1, 2, count), np.sin(np.arange(count))
    differ = np.diff(np.eye(count), axis=0)

    def chain(x, a):
        return np.sum((x - target) ** 2) + a * np.sum(np.diff(x) ** 2)

    def coupled(x, a):
        return np.sum((x - target) ** 2) + a * np.mean(weights * x) ** 2

    for objective, curvature in ((chain, differ.T @ differ), (coupled, np.outer(weights, weights) / count**2)):
        slope = grad(objective)

        def function(a, objective=objective, slope=slope):
            return optimize.minimize(objective, np.zeros(count), (a,), "L-BFGS-B", slope).x @ weights

        right = differences(
            lambda a, c=curvature: np.linalg.solve(np.eye(count) + a * c, target) @ weights, 3.0, step=1e-4
        )
        assert grad(function)(3.0) == approx(right, rel=1e-5)


TIMES = np.linspace(0.0, 3.0, 7)
OBSERVED = 2 * np.exp(-0.8 * TIMES) + 0.2 * np.cos(5 * TIMES)
FINE = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def curve(t, amount, rate):
    return amount * np.exp(-rate * t)


def curve_slopes(t, amount, rate):
    return np.column_stack((np.exp(-rate * t), -amount * t * np.exp(-rate * t)))


def polished(slopes, x):
    """The root of a gradient, which an optimiser finds only to the square root of rounding."""
    return optimize.fsolve(slopes, x, xtol=1e-13)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_least_squares_with_each_loss(loss):
    weights = {
        "linear": np.ones_like,
        "soft_l1": lambda z: (1 + z) ** -0.5,
        "huber": lambda z: np.maximum(z, 1) ** -0.5,
        "cauchy": lambda z: 1 / (1 + z),
        "arctan": lambda z: 1 / (1 + z * z),
    }[loss]

    def function(p):
        found = optimize.least_squares(
            lambda x, y, shift: curve(TIMES, *x) - y - shift,
            [2.0, 1.0],
            loss=loss,
            f_scale=0.2,
            args=(OBSERVED * p[0],),
            kwargs={"shift": p[1]},
        )
        return found.x[1] + found.fun[2]

    def exact(p):
        def misfit(x):
            return curve(TIMES, *x) - OBSERVED * p[0] - p[1]

        x = polished(lambda x: (weights((misfit(x) / 0.2) ** 2) * misfit(x)) @ curve_slopes(TIMES, *x), [2.2, 0.8])
        return x[1] + misfit(x)[2]

    check_orders(function, [1.0, 0.1], exact, step=2e-6)


def test_least_squares_against_a_bound():
    def function(p):
        found = optimize.least_squares(lambda x: curve(TIMES, *x) - OBSERVED, [1.0, 0.1], bounds=([0, 0], [9, p[0]]))
        return found.x[0] * p[1] + found.cost

    def exact(p):
        shape = curve(TIMES, 1, p[0])
        amount = shape @ OBSERVED / (shape @ shape)
        return amount * p[1] + np.sum((amount * shape - OBSERVED) ** 2) / 2

    check_orders(function, [0.5, 2.0], exact)


@pytest.mark.parametrize("kind", ["none", "errors", "absolute", "matrix"])
def test_a_fitted_curve_and_its_covariance(kind, backend):
    def sigma_of(p):
        errors = 0.1 + p[1] * TIMES
        return None if kind == "none" else np.diag(errors**2) + 0.005 if kind == "matrix" else errors

    def function(p):
        x, covariance = optimize.curve_fit(curve, TIMES * p[0], OBSERVED + p[1], None, sigma_of(p), kind == "absolute")
        return x[1] + np.sqrt(np.diag(covariance))[1]

    def exact(p):
        t, y, sigma = TIMES * p[0], OBSERVED + p[1], sigma_of(p)
        weights = np.eye(7) if sigma is None else np.linalg.inv(sigma if kind == "matrix" else np.diag(sigma**2))
        x = polished(lambda x: (curve(t, *x) - y) @ weights @ curve_slopes(t, *x), [2.0, 0.8])
        misfit, slopes = curve(t, *x) - y, curve_slopes(t, *x)
        variance = 1.0 if kind == "absolute" else misfit @ weights @ misfit / 5
        return x[1] + np.sqrt(variance * np.linalg.inv(slopes.T @ weights @ slopes)[1, 1])

    check_orders(function, [1.1, 0.05], exact, backend=backend, step=2e-6)


def test_a_covariance_that_is_only_reported_is_scipys():
    def function(y):
        x, covariance, report, _, _ = optimize.curve_fit(curve, TIMES, y, full_output=True)
        return x[0], (covariance, report["nfev"])

    (_, (covariance, count)), gradient = value_and_grad(function, has_aux=True)(OBSERVED)
    assert_array_equal(covariance, function(OBSERVED)[1][0])
    assert count == function(OBSERVED)[1][1] and gradient.shape == (7,)


def test_a_fit_of_a_model_that_is_an_initial_value_problem():
    def model(t, rate):
        return integrate.odeint(lambda y, t: -rate * y, [2.0], t)[:, 0]

    def exact(y):
        return polished(lambda x: (curve(TIMES, 2, x) - y) @ curve_slopes(TIMES, 2, x)[:, 1], [0.8])[0]

    found = grad(lambda y: optimize.curve_fit(model, TIMES, y, [1.0])[0][0])(OBSERVED)
    assert_allclose(found, differences(exact, OBSERVED), atol=1e-6)


MATRIX = np.array([[1.0, 0.3, 0.2], [0.1, 1.0, 0.4], [0.5, 0.2, 1.0], [0.3, 0.3, 0.1]])


def test_least_squares_without_negative_unknowns(backend):
    def function(p):
        x, norm = optimize.nnls(MATRIX * p[0] + 0.1, np.array([1.0, -1.0, p[1], 0.5]))
        return x @ [1, 2, 3] + norm

    def exact(p):
        x, squares = np.linalg.lstsq((MATRIX * p[0] + 0.1)[:, ::2], [1.0, -1.0, p[1], 0.5])[:2]
        return x @ [1, 3] + np.sqrt(squares[0])

    check_orders(function, [1.0, 2.0], exact, backend=backend)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_linear_least_squares_within_bounds(form):
    def function(p):
        found = optimize.lsq_linear(form(MATRIX * p[0]), np.array([1.0, -1.0, 2.0, 0.5]), (p[1], np.inf))
        return found.x @ [1, 2, 3] + found.cost

    def exact(p):
        x, squares = np.linalg.lstsq(MATRIX[:, ::2] * p[0], [1.0, -1.0, 2.0, 0.5] - MATRIX[:, 1] * p[0] * p[1])[:2]
        return x @ [1, 3] + 2 * p[1] + squares[0] / 2

    check_orders(function, [1.0, -0.2], exact)


def test_a_start_that_is_stopped_or_that_depends_on_a_source():
    def function(a):
        start = optimize.minimize(well, np.zeros(2), args=(stop_gradient(a),)).x
        return optimize.minimize(well, start + 0.1 * a, args=(a,)).x

    assert_allclose(jacobian(function)(np.array([2.0, 4.0])), np.diag([0.5, 0.25]), atol=1e-8)
