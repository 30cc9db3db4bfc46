"""The root finders of `scipy.optimize`, by the implicit function theorem.

SciPy finds the root, and the inverse of the Jacobian there is taken as a constant. A Newton step with it leaves the
root where it is, and makes one more order of its derivatives exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import Model, may_vary
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.callbacks import as_tuple, constants_in, resolver_for, survey
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.scipy.probes import Callback
from s2sgrad.runtime.scipy.roots import Search, all_converged, inverse_jacobian

LEVEL, LEVELS = uniform(1, 2), uniform(1, 2, 2)


def _number(f: Any, args: Any, x: Array) -> Array:
    return np.sum(f(x, *args))


def _array(f: Any, args: Any, x: Array) -> Array:
    return np.asarray(f(x, *args))


def _vector(f: Any, args: Any, x: Array) -> Array:
    return np.ravel(np.asarray(f(np.copy(x), *args)))


def _first_vector(f: Any, args: Any, x: Array) -> Array:
    """The residual alone, from a callback that gives its Jacobian too."""
    return np.ravel(np.asarray(f(np.copy(x), *args)[0]))


def _stepped(step: Any, root: Any, times: int) -> Any:
    x = root if times == 1 else _stepped(step, root, times - 1)
    return pinned(x - step(x), root)


def _ended(run: Any, writes: bool, f: Any, args: Any, x: Array) -> Array:
    """What the callback writes is left as the solver's last call left it, and moves with the root."""
    if writes:
        f(pinned(x, run.last[0]), *args)
    plainly(Method("check"), run, f, args)
    return x


def _inverse(residual: Any, run: Any, f: Any, args: Any, found: Any, converged: Any, kind: Option) -> Any:
    callback = plainly(Callback, resolver_for(residual, False, False, True), f, args)
    site = resolver_for(residual, may_vary(f), may_vary(args), True)
    with_parameters = plainly(Callback, site, f, args, constants_in(f, args))
    return plainly(inverse_jacobian, callback, with_parameters, run, found, converged, kind)


def _unknown(value: Array, cause: Any) -> Array:
    """The value, with a slope of `nan` by its cause."""
    return pinned(value + np.nan * np.sum(np.asarray(cause, float)), value)


def _from(start: Array, x: Array, inverse: Any) -> Array:
    """A point that is no root depends on where the search began, too."""
    if may_vary(start) and np.all(np.isnan(inverse)):
        return _unknown(x, start)
    return x


def _moving_number(run: Any, f: Any, args: Any, start: Array, found: Any, converged: Any, kind: Option) -> Any:
    reciprocal = typed(_inverse(_number, run, f, args, found, converged, kind), np.float64, 0)
    x = _stepped(lambda x: reciprocal * _number(f, args, x), typed(found, np.float64, 0), order())
    return _from(start, x, reciprocal)


def _moving_vector(
    run: Any, writes: bool, residual: Any, f: Any, args: Any, start: Array, found: Any, converged: Any
) -> Any:
    """The root, and the slope of its residual: that stays zero as a root moves, and is `nan` where there is none."""
    inverse = typed(_inverse(residual, run, f, args, found, converged, "coupled"), np.float64, 2)
    x = _stepped(lambda x: inverse @ residual(f, args, x), typed(found, np.float64, 1), order())
    return _ended(run, writes, f, args, _from(start, x, inverse)), 0.0 * np.sum(inverse)


def _with_report(root: Any, report: Any) -> Any:
    return root, followed("RootResults", report, root=root)


def _cubic(x: Array, level: Any) -> Array:
    return x**3 + x - level


def _bracketing(solver: Any) -> None:
    @composite(
        solver,
        typed=False,
        samples=[call(_cubic, 0.0, 2.0, (LEVEL,), 1e-15), call(_cubic, 2, 0, args=LEVEL, xtol=1e-15)],
    )
    def bracketed(
        f: Any, a: Array, b: Array, args: Any = (), *tolerances: Any, full_output: bool = False, **options: Any
    ) -> Array:
        if len(tolerances) > 3:
            rest = {"disp": tolerances[4]} if len(tolerances) > 4 else {}
            return solver(f, a, b, args, *tolerances[:3], full_output=tolerances[3], **rest, **options)
        given = as_tuple(args)
        writes, _, _ = survey(_number, f, given, np.float64(0.0) + a)
        run = plainly(Search, writes, solver, f, a, b, given, *tolerances, full_output=True, **options)
        found, report = run.result[0], run.result[1]
        root = float(_moving_number(run, f, given, (a, b), found, report.converged, "bracketed"))
        root = _ended(run, writes, f, given, root)
        return _with_report(root, report) if full_output else root


for _solver in (optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder):
    _bracketing(_solver)


@composite(
    optimize.newton,
    typed=False,
    samples=[
        call(_cubic, 1.0, args=(LEVEL,), tol=1e-14),
        call(_cubic, np.ones(2), lambda x, _: 3 * x * x + 1, (LEVELS,)),
    ],
)
def newton(
    func: Any,
    x0: Array,
    fprime: Any = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    *,
    full_output: bool = False,
    **options: Any,
) -> Array:
    given, start = tuple(args), np.asarray(x0, float)
    writes, _, _ = survey(_array, func, given, start[()])
    run = plainly(Search, writes, optimize.newton, func, x0, fprime, args, tol, maxiter, full_output=True, **options)
    found, report = run.result[0], run.result[1]
    if start.ndim == 0:
        root = _ended(
            run, writes, func, given, _moving_number(run, func, given, start, found, report.converged, "separate")
        )
        return _with_report(root, report) if full_output else root
    if full_output:
        unsupported("with `full_output` for an array of equations")
    reciprocals = pinned(
        np.zeros(start.shape), _inverse(_array, run, func, given, found, plainly(all_converged, report), "separate")
    )
    roots = _stepped(lambda x: reciprocals * _array(func, given, x), pinned(np.zeros(start.shape), found), order())
    return _ended(run, writes, func, given, _from(start, roots, reciprocals))


@composite(
    optimize.root_scalar,
    typed=False,
    samples=[call(_cubic, (LEVEL,), bracket=[0.0, 2.0], xtol=1e-15).then(lambda found: found.root)],
)
def root_scalar(f: Any, args: Any = (), method: Option = None, bracket: Any = None, **options: Any) -> Any:
    if options.get("fprime") is True or options.get("fprime2") is True:
        unsupported("for a callback that gives its own derivatives too")
    given = as_tuple(args)
    writes, _, _ = survey(_number, f, given, typed(0.0, np.float64, 0))
    run = plainly(Search, writes, optimize.root_scalar, f, given, method, bracket, **options)
    start, kind = (options.get("x0", 0.0), "separate") if bracket is None else (bracket, "bracketed")
    root = float(_moving_number(run, f, given, start, run.result.root, run.result.converged, kind))
    return followed("RootResults", run.result, root=_ended(run, writes, f, given, root))


def _coupled(x: Array, levels: Any) -> Array:
    return [_cubic(x[0], levels[0]) + 0.3 * x[1], _cubic(x[1], levels[1])]


@composite(
    optimize.fsolve,
    typed=False,
    samples=[call(_coupled, [1.0, 1.0], (LEVELS,), xtol=1e-13), call(_cubic, LEVEL, args=LEVEL, xtol=1e-13)],
)
def fsolve(
    func: Any, x0: Array, args: Any = (), fprime: Any = None, full_output: Option = False, **options: Any
) -> Array:
    given = as_tuple(args)
    writes, _, _ = survey(_vector, func, given, typed(np.ravel(x0), np.float64, 1))
    run = plainly(Search, writes, optimize.fsolve, func, x0, given, fprime, full_output, **options)
    if not full_output:
        return _moving_vector(run, writes, _vector, func, given, x0, run.result, False)[0]
    report, status = run.result[1], int(run.result[2])
    x, slope = _moving_vector(run, writes, _vector, func, given, x0, run.result[0], status == 1)
    moving = {
        "nfev": int(report["nfev"]),
        "fjac": _unknown(typed(report["fjac"], np.float64, 2), x),
        "r": _unknown(typed(report["r"], np.float64, 1), x),
        "qtf": _unknown(typed(report["qtf"], np.float64, 1), x),
        "fvec": pinned(slope * x, report["fvec"]),
    }
    return x, moving if fprime is None else {**moving, "njev": int(report["njev"])}, status, run.result[3]


@composite(
    optimize.root,
    typed=False,
    samples=[
        call(_coupled, [1.0, 1.0], (LEVELS,), method, tol=1e-13).then(lambda found: found.x)
        for method in ("hybr", "lm")
    ],
)
def root(
    fun: Any, x0: Array, args: Any = (), method: str = "hybr", jac: Any = None, tol: Any = None, **options: Any
) -> Array:
    given, residual = as_tuple(args), _first_vector if jac is True else _vector
    writes, _, _ = survey(residual, fun, given, typed(np.ravel(x0), np.float64, 1))
    run = plainly(Search, writes, optimize.root, fun, x0, given, method, jac, tol, **options)
    if np.ndim(run.result.x) != 1:
        unsupported("unless the unknowns are a vector")
    x, slope = _moving_vector(run, writes, residual, fun, given, x0, run.result.x, run.result.success)
    return followed("OptimizeResult", run.result, x=x, fun=pinned(slope * x, run.result.fun))


class Report(Model):
    """What a solver returns, which is a dict too."""

    constants = frozenset(
        "success status message method flag converged iterations function_calls nit nfev njev nlu".split()  # noqa: SIM905
    )

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class RootResults(Report):
    kind = "RootResults"


class OptimizeResult(Report):
    kind = "OptimizeResult"
