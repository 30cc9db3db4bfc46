"""The minimisers of `scipy.optimize`, by the conditions that hold at a minimum.

Those are one system of equations, in the point and the multipliers of its limits, which `rules.newton` differentiates.
`runtime.solvers.optima` finds which limits hold. The derivatives that the user gives the optimiser play no part.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import optimize

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import (
    as_tuple,
    as_vector,
    for_each,
    gradient_of,
    if_needed,
    jacobian_of,
    quietly,
    sites_for,
    survey,
)
from s2sgrad.rules.define import composite, unsupported
from s2sgrad.rules.models import settled
from s2sgrad.rules.newton import doubt_of, ended, from_start, moving, unknown
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.solvers.optima import Fit, bounded_among, optimum_near
from s2sgrad.runtime.solvers.probes import Callback
from s2sgrad.runtime.solvers.roots import Search

# A problem is `(objective, args, constraints, bounded)`. Its limits are `x[bounded]`, and then the rows of each
# constraint, which is a function and its arguments.


def _limits(constraints: Any, bounded: Array, x: Array) -> Array:
    return np.concatenate((x[bounded], *for_each(_rows_of, constraints, x)))


def _rows_of(constraint: Any, x: Array) -> Array:
    return as_vector(quietly(lambda: constraint[0](x.copy(), *constraint[1]))) * 1.0


def _lagrangian(f: Any, problem: Any, multipliers: Array, x: Array) -> Array:
    objective, args, constraints, bounded = problem
    return objective(f, args, x) + multipliers @ _limits(constraints, bounded, x)


def _conditions(f: Any, held: Any, unknowns: Array) -> Array:
    problem, low, high, sides = held
    count = len(unknowns) - len(sides)
    x, multipliers = unknowns[:count].copy(), unknowns[count:].copy()
    gaps = _limits(problem[2], problem[3], x) - np.where(sides < 0, low, high)
    slopes = gradient_of(_lagrangian, 3)(f, problem, multipliers, x)
    return np.concatenate((slopes, np.where(sides == 0, multipliers, gaps)))


def _minimum(
    run: Any, objective: Any, f: Any, args: Any, bounds: Any, constraints: Any, start: Any, found: Any, converged: Any
) -> Array:
    """`bounds` has the lower ones and the upper ones. Each constraint has a function, its arguments and its bounds."""
    x = typed(plainly(np.ravel, found), np.float64, 1)
    low, high = _spread(bounds[0], len(x)), _spread(bounds[1], len(x))
    bounded = typed(plainly(bounded_among, low, high), np.intp, 1)
    ranges = np.hstack((np.stack((low[bounded], high[bounded])), *for_each(_range_of, constraints, x)))
    low, high = ranges[0].copy(), ranges[1].copy()
    problem = objective, args, constraints, bounded
    slack = problem, low, high, np.zeros(len(low), np.intp)
    conditions = plainly(Callback, sites_for(_conditions, False, False, True), f, slack)
    limits = plainly(Callback, sites_for(_limits, False, False, True), constraints, bounded)
    optimum = plainly(optimum_near, conditions, limits, run, x, converged)
    held = problem, low, high, typed(optimum.sides, np.intp, 1)
    unknowns = moving(lambda z: _conditions(f, held, z), optimum.inverse, typed(optimum.unknowns, np.float64, 1))
    least, doubt = unknowns[: len(x)].copy(), doubt_of(optimum.inverse)
    if np.isnan(doubt):  # at a kink, a source may move the minimum and none of the slopes
        least = unknown(least, _lagrangian(f, problem, np.ones(len(low)), x))
    return from_start(start, least, doubt)


def _range_of(constraint: Any, x: Array) -> Array:
    count = len(_rows_of(constraint, x))
    return np.stack((_spread(constraint[2], count), _spread(constraint[3], count)))


def _spread(limit: Any, count: int) -> Array:
    return np.asarray(limit, float).flatten() + np.zeros(count)


def _sides_of(bounds: Any) -> Any:
    """From a `Bounds`, or a pair of which each has a number for all unknowns or for each."""
    return (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else (bounds[0], bounds[1])


def _sides_of_pairs(bounds: Any) -> Any:
    """From a `Bounds`, or a pair for each unknown."""
    if bounds is None:
        return -np.inf, np.inf
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    low, high = np.full(len(bounds), -np.inf), np.full(len(bounds), np.inf)
    for n, pair in enumerate(bounds):
        if pair[0] is not None:
            low[n] = pair[0]
        if pair[1] is not None:
            high[n] = pair[1]
    return low, high


def _product(x: Array, matrix: Any) -> Array:
    return matrix @ x


def _constraint(given: Any) -> Any:
    if isinstance(given, optimize.LinearConstraint):
        return _product, (given.A,), given.lb, given.ub
    if isinstance(given, optimize.NonlinearConstraint):
        return given.fun, (), given.lb, given.ub
    args = tuple(given["args"]) if "args" in given else ()
    return given["fun"], args, 0.0, 0.0 if given["type"].lower() == "eq" else np.inf


def _constrained(run: Any, objective: Any, f: Any, args: Any, start: Any, bounds: Any, *constraints: Any) -> Array:
    rules, found = for_each(_constraint, constraints), run.result
    return _minimum(run, objective, f, args, _sides_of_pairs(bounds), rules, start, found.x, found.success)


# Any function


def _value(f: Any, args: Any, x: Array) -> Array:
    return np.sum(quietly(lambda: f(x.copy(), *args))) * np.float64(1.0)


def _first_value(f: Any, args: Any, x: Array) -> Array:
    """From a callback that gives its gradient too."""
    return np.sum(quietly(lambda: f(x.copy(), *args))[0]) * np.float64(1.0)


def _of_number(f: Any, args: Any, x: Array) -> Array:
    return np.sum(quietly(lambda: f(x[0], *args))) * np.float64(1.0)


def _bowl(x: Array, centre: Any) -> Array:
    return np.sum(np.exp(x) - centre * x)


@composite(
    optimize.minimize,
    typed=False,
    samples=[
        call(_bowl, np.zeros(2), (uniform(0.2, 0.8, 2),), "Nelder-Mead", tol=1e-14).then(lambda found: found.fun),
    ],
)
def minimize(
    fun: Any,
    x0: Array,
    args: Any = (),
    method: Option = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    given, objective = as_tuple(args), _first_value if jac is True else _value
    writes, _, _ = survey(objective, fun, given, typed(np.ravel(x0), np.float64, 1))
    arguments = x0, given, method, jac, hess, hessp, bounds, constraints, tol, callback, options
    run = plainly(Search, writes, optimize.minimize, fun, *arguments)
    if plainly(_ignores_limits, method, bounds, constraints):
        unsupported("with bounds or constraints that its method ignores")
    each = () if constraints is None else constraints if isinstance(constraints, (list, tuple)) else (constraints,)
    found, x = run.result, np.zeros(np.size(x0))
    x[:] = settled(_constrained, run, objective, fun, given, x0, bounds, *each)
    least = objective(fun, given, x)
    ended(run, writes, (jac, hess, hessp, callback), objective, fun, given, x)
    return followed("OptimizeResult", found, x=pinned(x, found.x), fun=pinned(least, found.fun))


def _ignores_limits(method: Any, bounds: Any, constraints: Any) -> bool:
    """SciPy only warns of that."""
    name = method.lower() if isinstance(method, str) else "slsqp"
    takes_constraints = name in ("slsqp", "cobyla", "cobyqa", "trust-constr")
    takes_bounds = takes_constraints or name in ("nelder-mead", "powell", "l-bfgs-b", "tnc")
    return (bounds is not None and not takes_bounds) or (bool(constraints) and not takes_constraints)


@composite(
    optimize.minimize_scalar,
    typed=False,
    samples=[call(_bowl, args=(uniform(0.2, 0.8),), tol=1e-14).then(lambda found: found.fun)],
)
def minimize_scalar(
    fun: Any, bracket: Any = None, bounds: Any = None, args: Any = (), *settings: Any, **options: Any
) -> Any:
    given = as_tuple(args)
    writes, _, _ = survey(_of_number, fun, given, np.zeros(1))
    run = plainly(Search, writes, optimize.minimize_scalar, fun, bracket, bounds, given, *settings, **options)
    found, sides = run.result, (-np.inf, np.inf) if bounds is None else bounds
    x = _minimum(run, _of_number, fun, given, sides, (), 0.0 if bracket is None else bracket, found.x, found.success)
    least = _of_number(fun, given, x)
    ended(run, writes, (), _of_number, fun, given, x)
    return followed("OptimizeResult", found, x=pinned(x[0], found.x), fun=pinned(least, found.fun))


# Sums of squares. Their `args` are the function that gives the residuals, its arguments, the loss and its scale.


def _cost(f: Any, args: Any, x: Array) -> Array:
    return _cost_of(args[0](f, args[1], x), args[2], args[3])


def _cost_of(residuals: Array, loss: Any, scale: Any) -> Array:
    return 0.5 * scale**2 * np.sum(loss((residuals / scale) ** 2))


def _linear(z: Array) -> Array:
    return z


def _soft_l1(z: Array) -> Array:
    return 2 * (np.sqrt(1 + z) - 1)


def _huber(z: Array) -> Array:
    return np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1.0)) - 1)


def _loss(given: Any) -> Any:
    """A function of the squares. The user's own gives its derivatives too."""
    if callable(given):
        return lambda z: given(z)[0]
    if given in ("cauchy", "arctan"):
        return np.log1p if given == "cauchy" else np.arctan
    return _linear if given == "linear" else _huber if given == "huber" else _soft_l1


def _residuals(f: Any, args: Any, x: Array) -> Array:
    return as_vector(quietly(lambda: f(x.copy(), *args)))


def _misfit(x: Array, y: Any) -> Array:
    return x[0] * np.exp(-x[1] * np.arange(4.0)) - y


DECAY = [uniform(0.9, 1.1), uniform(0.5, 0.6), 0.3, 0.2]
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


@composite(
    optimize.least_squares,
    typed=False,
    samples=[call(_misfit, [1.0, 0.5], "cs", args=(DECAY,), **TIGHT).then(lambda found: found.cost)],
)
def least_squares(
    fun: Any,
    x0: Array,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: Option = "trf",
    *,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    given, f = tuple(args), fun if kwargs is None else functools.partial(fun, **kwargs)
    held = _residuals, given, _loss(loss), f_scale
    writes, _, _ = survey(_cost, f, held, typed(np.ravel(x0), np.float64, 1))
    settings = {"loss": loss, "f_scale": f_scale, "args": given, "kwargs": {} if kwargs is None else kwargs}
    run = plainly(Search, writes, optimize.least_squares, fun, x0, jac, bounds, method, **settings, **options)
    found = run.result
    x = _minimum(run, _cost, f, held, _sides_of(bounds), (), x0, found.x, found.success)
    residuals = _residuals(f, given, x)
    ended(run, writes, (jac, options), _cost, f, held, x)
    return _fitted(found, x, residuals, _cost_of(residuals, held[2], f_scale))


def _fitted(found: Any, x: Array, residuals: Array, cost: Array) -> Any:
    parts = {"x": pinned(x, found.x), "fun": pinned(residuals, found.fun), "cost": pinned(cost, found.cost)}
    return followed("OptimizeResult", found, **parts)


def _deviations(f: Any, data: Any, x: Array) -> Array:
    """The residuals of a curve, in units of their errors."""
    xdata, ydata, sigma = data
    residuals = as_vector(quietly(lambda: f(xdata, *x)) - ydata)
    if sigma is None:
        return residuals
    return np.linalg.solve(np.linalg.cholesky(sigma), residuals) if sigma.ndim == 2 else residuals / sigma


def _covariance(found: Any, f: Any, held: Any, x: Array, is_absolute: Any) -> Array:
    if held[2] is not _linear:
        unsupported("in the covariance of a fit with a robust loss")
    residuals = _deviations(f, held[1], x)
    slopes = np.zeros((len(residuals), len(x)))
    slopes[...] = jacobian_of(_deviations, 2)(f, held[1], x)
    variance = 1.0 if is_absolute else np.sum(residuals**2) / np.float64(len(residuals) - len(x))
    return pinned(variance * np.linalg.inv(slopes.T @ slopes), found)


def _no_gradient(report: Any, cause: Any) -> Any:
    unsupported("in the report of its solver")


@composite(
    optimize.curve_fit,
    typed=False,
    samples=[call(lambda t, a, b: a + b * t, uniform(1, 2, 4), normal(4), jac=lambda t, a, b: np.c_[t**0, t])],
)
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Option = False,
    check_finite: Option = None,
    bounds: Any = (-np.inf, np.inf),
    method: Option = None,
    jac: Any = None,
    *,
    full_output: Option = False,
    nan_policy: Option = None,
    **options: Any,
) -> Any:
    if nan_policy == "omit":
        unsupported('with `nan_policy="omit"`')
    points = np.asarray(xdata, float) if isinstance(xdata, (list, tuple, np.ndarray)) else xdata
    data = points, np.asarray(ydata, float), None if sigma is None else np.asarray(sigma, float)
    held = _deviations, data, _loss(options.get("loss", "linear")), options.get("f_scale", 1.0)
    writes, _, _ = survey(_cost, f, held, typed(0.0 if p0 is None else np.ravel(p0), np.float64, 1))
    arguments = xdata, ydata, p0, sigma, absolute_sigma, check_finite, bounds, method, jac
    run = plainly(
        Fit, writes, optimize.curve_fit, f, *arguments, full_output=full_output, nan_policy=nan_policy, **options
    )
    found = run.result
    x = _minimum(run, _cost, f, held, _sides_of(bounds), (), 0.0 if p0 is None else p0, found[0], True)
    covariance = if_needed(found[1], _covariance, f, held, x, absolute_sigma)
    ended(run, writes, jac, _cost, f, held, x)
    if full_output:
        return pinned(x, found[0]), covariance, if_needed(found[2], _no_gradient, x), found[3], found[4]
    return pinned(x, found[0]), covariance


def _linear_residuals(A: Any, b: Any, x: Array) -> Array:
    return A @ x - b


def _as_matrix(A: Any) -> Any:
    return np.asarray(A, float) if isinstance(A, (list, tuple)) else A


TALL = [[uniform(1, 2), 0.0], [0.0, uniform(1, 2)], [0.3, 0.2]]


@composite(optimize.nnls, typed=False, samples=[call(TALL, [uniform(1, 2), uniform(-2, -1), 0.1])])
def nnls(A: Array, b: Array, *settings: Any, **options: Any) -> Any:
    found, matrix, right = plainly(optimize.nnls, A, b, *settings, **options), _as_matrix(A), as_vector(b)
    x = _minimum(None, _cost, matrix, (_linear_residuals, right, _linear, 1.0), (0.0, np.inf), (), 0.0, found[0], True)
    return pinned(x, found[0]), float(pinned(np.linalg.norm(matrix @ x - right), found[1]))


@composite(
    optimize.lsq_linear,
    typed=False,
    samples=[call(TALL, [uniform(1, 2), -2.0, 0.1], (uniform(-0.5, 0), 5.0), "bvls").then(lambda found: found.x)],
)
def lsq_linear(A: Any, b: Array, bounds: Any = (-np.inf, np.inf), *settings: Any, **options: Any) -> Any:
    found, matrix, right = plainly(optimize.lsq_linear, A, b, bounds, *settings, **options), _as_matrix(A), as_vector(b)
    held = _linear_residuals, right, _linear, 1.0
    x = _minimum(None, _cost, matrix, held, _sides_of(bounds), (), 0.0, found.x, found.success)
    residuals = matrix @ x - right
    return _fitted(found, x, residuals, 0.5 * np.sum(residuals**2))
