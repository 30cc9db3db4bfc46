"""Implicit steps of a large system, and their linear equations.

All are solved by iteration, with exact products and the factors of a Jacobian that may be old. In the eigenvectors of
the method, those are the factors of a few matrices `I - h * eigenvalue * J`. Steps of one length share them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from s2sgrad.errors import Refusal
from s2sgrad.runtime.solvers.inverses import Inverse, factors_of
from s2sgrad.runtime.solvers.jacobians import Jacobians, jacobians_of
from s2sgrad.runtime.solvers.odes.course import Course
from s2sgrad.runtime.solvers.odes.methods import Method
from s2sgrad.runtime.solvers.odes.stepping import Steps
from s2sgrad.runtime.solvers.odes.systems import System, pulls_along, rates_along, tangents_along
from s2sgrad.runtime.solvers.probes import Callback, finite

_MOST_BYTES = 2**27
"""Of the factors that are kept."""
_PATIENCE, _SLOW = 10, 6
"""A step fails after so many iterations, and the next has a new Jacobian after so many."""


class Stiff:
    """`run` calls a function of the system, as `Flow` does. `callback` gives its Jacobians."""

    def __init__(
        self, run: Callable[..., Any], callback: Callback, method: Method, course: Course, pattern: Any
    ) -> None:
        self._run, self._callback, self._method, self._course = run, callback, method, course
        values, vectors = np.linalg.eig(method.a[1:, 1:])
        self._values = values[values.imag >= 0]  # each stands for its conjugate too
        chosen = zip(self._values, vectors.T[values.imag >= 0], strict=True)
        self._back = np.vstack([(each.real, -each.imag) if value.imag else each.real for value, each in chosen]).T
        """Its columns are the real eigenvector, and the two parts of each complex one."""
        self._into = np.linalg.inv(self._back)
        self._finder = jacobians_of(callback) if pattern is None else Jacobians(pattern)
        self._factors: dict[tuple[float, float], list[Inverse]] = {}
        self._jacobian: tuple[float, Any] = np.nan, None
        self._point: tuple[float, Any] = np.nan, None
        """Where the latest Jacobian is taken, which is at the start of some step."""
        self.is_old = True
        """Set this to make the next steps independent of those before, so that they can be taken again."""

    def __call__(
        self, _: System, method: Method, course: Course, times: Any, h: float, joint: Any, slopes: Any, is_fresh: bool
    ) -> tuple[Any, Any]:
        """Attempt a step. Its note is the time of its Jacobian."""
        y, a, run = joint[0], method.a[1:, 1:], self._run
        if is_fresh:
            once, slopes = (times[:1], joint[:1]), np.zeros_like(slopes)
            slopes[0], slopes[3] = run(rates_along, *once), run(tangents_along, *once, 0.0 * joint[:1], True)
            slopes[1], slopes[2] = (run(tangents_along, *once, joint[row : row + 1], row == 1) for row in (1, 2))
        increments = np.repeat(h * finite(slopes)[:, None], len(times), axis=1)
        if self.is_old:
            self._point = float(times[0]), y.copy()
        solve = self._preconditioner(*self._point, h, False)

        def tolerance(own: Any) -> Any:
            return 1e-2 * (course.atol + course.rtol * np.abs(y + a[-1] @ own))

        increments[0, 1:], most = _iterated(
            lambda own: h * run(rates_along, times[1:], y + a @ own), solve, increments[0, 1:], tolerance, _PATIENCE
        )
        if most <= _PATIENCE:
            points = times[1:], y + a @ increments[0, 1:]
            increments[3, 1:] = h * finite(run(tangents_along, *points, 0.0 * points[1], True))
            for row in range(1, 2 + course.is_free):
                given, guess = increments[3, 1:] * (row == 1), increments[row, 1:]
                increments[row, 1:], count = self._tangent(points, solve, h, joint[row], given, guess, _PATIENCE, 0.1)
                most = max(most, count)
        self.is_old = most > _SLOW
        if most > _PATIENCE:
            increments[0] = np.nan
        return increments, np.array([[self._point[0]]])

    def _tangent(
        self, points: Any, solve: Any, h: float, start: Any, given: Any, guess: Any, most: int, share: float
    ) -> tuple[Any, int]:
        a, units = self._method.a[1:, 1:], self._course.units

        def tangents(own: Any) -> Any:
            return given + h * self._run(tangents_along, *points, start + a @ own, False)

        def tolerance(own: Any) -> Any:
            return self._tolerance(np.abs(start) + np.abs(own).max(axis=0), units, share)

        return _iterated(tangents, solve, guess, tolerance, most)

    def _tolerance(self, sizes: Any, units: Any, share: float) -> Any:
        return share * self._course.rtol * (sizes + 1e-2 * units * (sizes / units).max()) + 1e-300

    def solve(self, steps: Steps, given: Any, transposed: bool) -> Any:
        """See `equations`."""
        method, rows, carried = self._method, given.copy(), np.zeros(given.shape[2])
        for k in range(len(rows))[:: -1 if transposed else 1]:
            if transposed:
                rows[k] += method.end[:, None] * carried
            else:
                rows[k, 0] += carried
            if not np.isfinite(rows[k]).all():
                rows[k] = np.nan
            elif rows[k].any():
                h, points = float(steps.lengths[k]), (steps.times[k], method.stages @ steps.rows[k])
                t = float(steps.notes[k, 0, 0])
                solve = self._preconditioner(t, steps.rows[np.abs(steps.starts - t).argmin(), 0], h, transposed)
                (self._step_back if transposed else self._step_on)(points, solve, h, rows[k])
            carried = rows[k, 0] if transposed else method.end @ rows[k]
        return rows

    def _step_on(self, points: Any, solve: Any, h: float, rows: Any) -> None:
        found, count = self._tangent(points, solve, h, rows[0], rows[1:], 0.0 * rows[1:], 4 * _PATIENCE, 0.03)
        rows[1:] = found if count <= 4 * _PATIENCE else np.nan

    def _step_back(self, points: Any, solve: Any, h: float, rows: Any) -> None:
        """What the stages pull back is read off the equations, since stiffness would inflate the error of a product."""
        a, units = self._method.a[1:, 1:], 1 / self._course.units

        def adjoints(own: Any) -> Any:
            return rows[1:] + h * a.T @ self._run(pulls_along, *points, own)

        def tolerance(own: Any) -> Any:
            return self._tolerance(np.abs(own).max(axis=0), units, 0.03)

        found, count = _iterated(adjoints, solve, solve(rows[1:]), tolerance, 4 * _PATIENCE)
        found = found if count <= 4 * _PATIENCE else np.nan * found
        rows[0] += np.linalg.solve(a, np.ones(len(a))) @ (found - rows[1:])
        rows[1:] = found

    def _preconditioner(self, t: float, y: Any, h: float, transposed: bool) -> Callable[[Any], Any]:
        key = t, float(f"{h:.3g}")
        factors = self._factors.pop(key, None) or self._factorised(t, y, key[1])
        while self._factors and sum(each.size for kept in self._factors.values() for each in kept) > _MOST_BYTES:
            del self._factors[next(iter(self._factors))]
        self._factors[key] = factors
        into, back = (self._back.T, self._into.T) if transposed else (self._into, self._back)
        turn = -1j if transposed else 1j

        def solve(residuals: Any) -> Any:
            parts, n = np.einsum("ij,jn->in", into, residuals), 0
            for value, each in zip(self._values, factors, strict=True):
                if value.imag:
                    found = each.solve(parts[n] + turn * parts[n + 1], transposed)
                    parts[n], parts[n + 1] = found.real, turn.imag * found.imag
                else:
                    parts[n] = each.solve(parts[n], transposed)
                n += 1 + bool(value.imag)
            return np.einsum("ij,jn->in", back, parts)

        return solve

    def _factorised(self, t: float, y: Any, h: float) -> list[Inverse]:
        if self._jacobian[0] != t:
            point, callback = (np.float64(t), y.copy()), self._callback
            jacobian = self._finder.matrix(callback.backward(*point), lambda: callback.forward(*point))
            if jacobian is None:
                raise Refusal(
                    f"this stiff problem has {len(y):,} states, and a Jacobian that is too dense to factorise",
                    "Give `solve_ivp` the pattern of its largest entries as `jac_sparsity`, or use an explicit method.",
                )
            np.nan_to_num(jacobian.data if sparse.issparse(jacobian) else jacobian, False, 0.0, 0.0, 0.0)
            self._jacobian = t, jacobian
        jacobian = self._jacobian[1]
        unit = (sparse.eye_array if sparse.issparse(jacobian) else np.eye)(jacobian.shape[0])
        return [factors_of(unit - h * (value if value.imag else value.real) * jacobian) for value in self._values]


def _iterated(right: Any, solve: Any, own: Any, tolerance: Any, most: int) -> tuple[Any, int]:
    """Solve `own = right(own)`. Also gives the number of iterations, which is above `most` if they failed."""
    before = np.inf
    for count in range(1, most + 1):
        change = solve(right(own) - own)
        own = own + change
        moved = float(np.sqrt(np.mean(np.square(change / tolerance(own)))))
        rate = moved / before if count > 1 else 0.5
        if moved < 0.1 or moved * rate < 1 - rate:
            return own, count
        if not rate < (2 if count == 2 else 1):
            return own, count if moved < 30 else most + 1  # it has come down to rounding, or has failed
        before = moved
    return own, most + 1
