"""The root finders of `scipy.optimize`. `rules.newton` tells how they are differentiated."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import as_tuple, as_vector, quietly, survey
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import Model
from s2sgrad.rules.newton import doubt_of, ended, from_start, inverse_of, moving, stepped, unknown
from s2sgrad.rules.samples import call, uniform
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.solvers.roots import Search, all_converged

LEVEL, LEVELS = uniform(1, 2), uniform(1, 2, 2)


def _number(f: Any, args: Any, x: Array) -> Array:
    return np.sum(quietly(lambda: f(x, *args)))


def _array(f: Any, args: Any, x: Array) -> Array:
    return np.asarray(quietly(lambda: f(x, *args)))


def _vector(f: Any, args: Any, x: Array) -> Array:
    return as_vector(quietly(lambda: f(np.copy(x), *args)))


def _first_vector(f: Any, args: Any, x: Array) -> Array:
    """The residual alone, from a callback that gives its Jacobian too."""
    return as_vector(quietly(lambda: f(np.copy(x), *args))[0])


def _shaped(f: Any, args: Any, x: Array) -> Array:
    """The first of `args` is the shape of the unknowns."""
    return as_vector(quietly(lambda: f(np.reshape(np.copy(x), args[0]), *args[1])))


def _unfixed(f: Any, args: Any, x: Array) -> Array:
    return _shaped(f, args, x) - x


def _moving_number(run: Any, f: Any, args: Any, start: Array, found: Any, converged: Any, kind: Option) -> Any:
    reciprocal = typed(inverse_of(_number, run, f, args, found, converged, kind), np.float64, 0)
    x = stepped(lambda x: reciprocal * _number(f, args, x), typed(found, np.float64, 0), order())
    return from_start(start, x, reciprocal)


def _moving_vector(
    run: Any, writes: bool, others: Any, residual: Any, f: Any, args: Any, start: Array, found: Any, converged: Any
) -> Any:
    """The root, and the slope of its residual: that stays zero as a root moves, and is `nan` where there is none."""
    inverse = inverse_of(residual, run, f, args, found, converged, "coupled")
    x = moving(lambda x: residual(f, args, x), inverse, typed(plainly(np.ravel, found), np.float64, 1))
    return ended(run, writes, others, residual, f, args, from_start(start, x, doubt_of(inverse))), doubt_of(inverse)


def _flat(x0: Array) -> Array:
    return typed(np.ravel(x0), np.float64, 1)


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
        root = ended(run, writes, (), _number, f, given, root)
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
        root = _moving_number(run, func, given, start, found, report.converged, "separate")
        root = ended(run, writes, (fprime, options), _array, func, given, root)
        return _with_report(root, report) if full_output else root
    if full_output:
        unsupported("with `full_output` for an array of equations")
    reciprocals = pinned(
        np.zeros(start.shape), inverse_of(_array, run, func, given, found, plainly(all_converged, report), "separate")
    )
    roots = stepped(lambda x: reciprocals * _array(func, given, x), pinned(np.zeros(start.shape), found), order())
    return ended(run, writes, (fprime, options), _array, func, given, from_start(start, roots, reciprocals))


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
    return followed("RootResults", run.result, root=ended(run, writes, options, _number, f, given, root))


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
    writes, _, _ = survey(_vector, func, given, _flat(x0))
    run = plainly(Search, writes, optimize.fsolve, func, x0, given, fprime, full_output, **options)
    if not full_output:
        return _moving_vector(run, writes, fprime, _vector, func, given, x0, run.result, False)[0]
    report, status = run.result[1], int(run.result[2])
    x, slope = _moving_vector(run, writes, fprime, _vector, func, given, x0, run.result[0], status == 1)
    parts = {
        "nfev": int(report["nfev"]),
        "fjac": unknown(typed(report["fjac"], np.float64, 2), x),
        "r": unknown(typed(report["r"], np.float64, 1), x),
        "qtf": unknown(typed(report["qtf"], np.float64, 1), x),
        "fvec": pinned(slope * x, report["fvec"]),
    }
    return x, parts if fprime is None else {**parts, "njev": int(report["njev"])}, status, run.result[3]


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
    is_shaped = np.asarray(x0).ndim > 1 and method not in ("hybr", "lm")  # those two flatten the unknowns
    given, residual = as_tuple(args), _shaped if is_shaped else _first_vector if jac is True else _vector
    held = (np.shape(x0), given) if is_shaped else given
    writes, _, _ = survey(residual, fun, held, _flat(x0))
    run = plainly(Search, writes, optimize.root, fun, x0, given, method, jac, tol, **options)
    found = run.result
    x, slope = _moving_vector(run, writes, (jac, options), residual, fun, held, x0, found.x, found.success)
    x = np.reshape(x, np.shape(x0)) if is_shaped else x
    return followed("OptimizeResult", found, x=x, fun=pinned(slope * x, found.fun))


def _large(solver: Any) -> None:
    """These raise an error unless they converge."""

    @composite(solver, typed=False, samples=[call(_tilted, [uniform(1, 2), 1.0], f_tol=1e-13)])
    def iterated(F: Any, xin: Array, *args: Any, **options: Any) -> Array:
        held = np.shape(xin), ()
        writes, _, _ = survey(_shaped, F, held, _flat(xin))
        run = plainly(Search, writes, solver, F, xin, *args, **options)
        is_whole = options.get("iter") is None and not args  # else it stops after so many steps, wherever it is
        x = _moving_vector(run, writes, options, _shaped, F, held, xin, run.result, is_whole)[0]
        return np.reshape(x, held[0])


def _tilted(x: Array) -> Array:
    return _coupled(x, (1.0, 2.0))


for _solver in (optimize.newton_krylov, optimize.broyden1, optimize.broyden2, optimize.anderson):
    _large(_solver)


@composite(
    optimize.fixed_point,
    typed=False,
    samples=[call(lambda x, level: np.cos(x) / level, np.ones(2), (LEVELS,), 1e-14), call(np.cos, LEVEL, xtol=1e-14)],
)
def fixed_point(func: Any, x0: Array, args: Any = (), *tolerances: Any, **options: Any) -> Array:
    held = np.shape(x0), tuple(args)
    writes, _, _ = survey(_unfixed, func, held, _flat(x0))
    run = plainly(Search, writes, optimize.fixed_point, func, x0, args, *tolerances, **options)
    return np.reshape(_moving_vector(run, writes, (), _unfixed, func, held, x0, run.result, True)[0], held[0])


class Report(Model):
    """What a solver returns, which is a dict too."""

    constants = frozenset(("success", "status", "message", "method", "flag", "converged", "active_mask")) | frozenset(
        ("iterations", "function_calls", "nit", "nfev", "njev", "nhev", "nlu")
    )

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class RootResults(Report):
    kind = "RootResults"


class OptimizeResult(Report):
    kind = "OptimizeResult"
