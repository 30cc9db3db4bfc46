"""The root finders of `scipy.optimize`, by the implicit function theorem.

SciPy finds the root, and the inverse of the Jacobian there is taken as a constant. A Newton step with it leaves the
root where it is, and makes one more order of its derivatives exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import Model
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.callbacks import as_tuple, pair_site, survey
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import roots
from s2sgrad.runtime.scipy.callbacks import Run

LEVEL, LEVELS = uniform(1, 2), uniform(1, 2, 2)


def _number(f: Any, args: Any, x: Any) -> Any:
    return np.sum(f(x, *args))


def _array(f: Any, args: Any, x: Any) -> Any:
    return np.asarray(f(x, *args))


def _vector(f: Any, args: Any, x: Any) -> Any:
    return np.ravel(np.asarray(f(np.copy(x), *args)))


def _first_vector(f: Any, args: Any, x: Any) -> Any:
    """For a callback that gives its Jacobian too."""
    return np.ravel(np.asarray(f(np.copy(x), *args)[0]))


def _stepped(step: Any, root: Any, times: int) -> Any:
    x = root if times == 1 else _stepped(step, root, times - 1)
    return pinned(x - step(x), root)


def _ended(run: Any, writes: bool, f: Any, args: Any, x: Any) -> Any:
    """What the callback writes is left as the solver's last call left it, and moves with the root."""
    if writes:
        f(pinned(x, run.last[0]), *args)
    plainly(Method("check"), run, f, args)
    return x


def _moving_number(run: Any, f: Any, args: Any, found: Any) -> Any:
    root = typed(found, np.float64, 0)
    reciprocal = plainly(roots.reciprocal_slopes, pair_site(_number, False, False, True), run, f, args, root)
    return _stepped(lambda x: typed(reciprocal, np.float64, 0) * _number(f, args, x), root, order())


def _moving_array(run: Any, writes: bool, f: Any, args: Any, root: Any) -> Any:
    reciprocals = plainly(roots.reciprocal_slopes, pair_site(_array, False, False, True), run, f, args, root)
    return _ended(run, writes, f, args, _stepped(lambda x: reciprocals * _array(f, args, x), root, order()))


def _moving_vector(run: Any, writes: bool, residual: Any, f: Any, args: Any, root: Any) -> Any:
    site = pair_site(residual, False, False, True)
    inverse = typed(plainly(roots.inverse_jacobian, site, run, f, args, root), np.float64, 2)
    return _ended(
        run, writes, f, args, _stepped(lambda x: np.reshape(inverse @ residual(f, args, x), x.shape), root, order())
    )


def _with_report(root: Any, report: Any) -> Any:
    return root, followed("RootResults", report, root=root)


def _cubic(x: Any, level: Any) -> Any:
    return x**3 + x - level


def _bracketing(solver: Any) -> None:
    @composite(
        solver,
        typed=False,
        samples=[call(_cubic, 0.0, 2.0, (LEVEL,), 1e-15), call(_cubic, 2, 0, args=LEVEL, xtol=1e-15)],
    )
    def bracketed(
        f: Any, a: Any, b: Any, args: Any = (), *tolerances: Any, full_output: bool = False, **options: Any
    ) -> Any:
        if len(tolerances) > 3:
            unsupported("with `full_output` given by position")
        given = as_tuple(args)
        writes, _ = survey(_number, f, given, np.float64(0.0) + a)
        run = plainly(Run, writes, solver, f, a, b, given, *tolerances, full_output=full_output, **options)
        found = run.result[0] if full_output else run.result
        root = _ended(run, writes, f, given, float(_moving_number(run, f, given, found)))
        return _with_report(root, run.result[1]) if full_output else root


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
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    *,
    full_output: bool = False,
    **options: Any,
) -> Any:
    given, start = as_tuple(args), np.asarray(x0, float)
    writes, _ = survey(_array, func, given, start[()])
    run = plainly(
        Run, writes, optimize.newton, func, x0, fprime, args, tol, maxiter, full_output=full_output, **options
    )
    if start.ndim == 0:
        found = run.result[0] if full_output else run.result
        root = _ended(run, writes, func, given, _moving_number(run, func, given, found))
        return _with_report(root, run.result[1]) if full_output else root
    if full_output:
        unsupported("with `full_output` for an array of equations")
    return _moving_array(run, writes, func, given, pinned(np.zeros(start.shape), run.result))


@composite(
    optimize.root_scalar,
    typed=False,
    samples=[call(_cubic, (LEVEL,), bracket=[0.0, 2.0], xtol=1e-15).then(lambda found: found.root)],
)
def root_scalar(f: Any, args: Any = (), method: Any = None, bracket: Any = None, **options: Any) -> Any:
    if options.get("fprime") is True or options.get("fprime2") is True:
        unsupported("for a callback that gives its own derivatives too")
    given = as_tuple(args)
    writes, _ = survey(_number, f, given, typed(0.0, np.float64, 0))
    run = plainly(Run, writes, optimize.root_scalar, f, given, method, bracket, **options)
    root = _ended(run, writes, f, given, float(_moving_number(run, f, given, run.result.root)))
    return followed("RootResults", run.result, root=root)


def _coupled(x: Any, levels: Any) -> Any:
    return [_cubic(x[0], levels[0]) + 0.3 * x[1], _cubic(x[1], levels[1])]


@composite(
    optimize.fsolve,
    typed=False,
    samples=[call(_coupled, [1.0, 1.0], (LEVELS,), xtol=1e-13), call(_cubic, LEVEL, args=LEVEL, xtol=1e-13)],
)
def fsolve(func: Any, x0: Any, args: Any = (), fprime: Any = None, full_output: Any = False, **options: Any) -> Any:
    given = as_tuple(args)
    writes, _ = survey(_vector, func, given, typed(np.ravel(x0), np.float64, 1))
    run = plainly(Run, writes, optimize.fsolve, func, x0, given, fprime, full_output, **options)
    root = typed(run.result[0] if full_output else run.result, np.float64, 1)
    x = _moving_vector(run, writes, _vector, func, given, root)
    if full_output:
        return x, run.result[1], int(run.result[2]), run.result[3]
    return x


@composite(
    optimize.root,
    typed=False,
    samples=[
        call(_coupled, [1.0, 1.0], (LEVELS,), method, tol=1e-13).then(lambda found: found.x)
        for method in ("hybr", "lm")
    ],
)
def root(
    fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, tol: Any = None, **options: Any
) -> Any:
    given, residual = as_tuple(args), _first_vector if jac is True else _vector
    writes, _ = survey(residual, fun, given, typed(np.ravel(x0), np.float64, 1))
    run = plainly(Run, writes, optimize.root, fun, x0, given, method, jac, tol, **options)
    if np.ndim(run.result.x) != 1:
        unsupported("unless the unknowns are a vector")
    x = _moving_vector(run, writes, residual, fun, given, typed(run.result.x, np.float64, 1))
    return followed("OptimizeResult", run.result, x=x)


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
    constants = Report.constants | {"fun"}  # it stays zero as the root moves
