"""The derivatives of a solution, by the implicit function theorem. Every solver's rule ends here.

The solver has found the solution, and the inverse of the Jacobian there is taken as a constant. A Newton step with it
leaves the solution where it is, and makes one more order of its derivatives exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import constants_in, finish, sites_for
from s2sgrad.rules.define import order
from s2sgrad.rules.models import may_vary
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.solvers.inverses import implied
from s2sgrad.runtime.solvers.probes import Callback
from s2sgrad.runtime.solvers.roots import inverse_jacobian


def stepped(step: Any, solution: Any, times: int) -> Any:
    """`step(x)` is the inverse times the residual."""
    x = solution if times == 1 else stepped(step, solution, times - 1)
    return pinned(x - step(x), solution)


def moving(residual: Any, inverse: Any, solution: Array) -> Any:
    """The solution of `residual(x) == 0`, with its derivatives."""
    return stepped(lambda x: implied(residual(x), inverse, np.zeros_like(solution)), solution, order())


def inverse_of(residual: Any, run: Any, f: Any, args: Any, found: Any, converged: Any, kind: Option) -> Any:
    """See `inverse_jacobian`."""
    callback = plainly(Callback, sites_for(residual, False, False, True), f, args)
    sites = sites_for(residual, may_vary(f), may_vary(args), True)
    with_parameters = plainly(Callback, sites, f, args, constants_in(f, args))
    return plainly(inverse_jacobian, callback, with_parameters, run, found, converged, kind)


def unknown(value: Array, cause: Any) -> Array:
    """The value, with a slope of `nan` by its cause."""
    return pinned(value + np.nan * np.sum(np.asarray(cause, float)), value)


def from_start(start: Array, x: Array, doubt: Any) -> Array:
    """A point that is no solution, as a `doubt` of `nan` tells, depends on where the search began too."""
    if may_vary(start) and np.all(np.isnan(doubt)):
        return unknown(x, start)
    return x


def doubt_of(inverse: Any) -> Any:
    return typed(inverse.doubt, np.float64, 0)


def ended(run: Any, writes: bool, others: Any, residual: Any, f: Any, args: Any, x: Array) -> Array:
    """What the callback writes is left as the solver's last call left it, and moves with the solution."""
    if writes:
        residual(f, args, pinned(x, run.tried))
    finish(run, others, residual, f, args, x)
    return x
