"""Find the strict local minimum that an optimiser has come close to, and the inverse Jacobian of its conditions.

The unknowns are `x` and a multiplier for each *limit*, which is a bound or a row of a constraint. Each limit has a
*side*: -1 or 1 if it holds at its lower or its upper value, and 0 if it is slack, so that its multiplier is zero.

An optimiser stops short, and need not say which limits hold. Newton's method on the conditions settles both. There is
no derivative unless it converges quickly, close by, and to a minimum at which no limit is about to change its side.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.inverses import Inverse
from s2sgrad.runtime.solvers.jacobians import inverse_at
from s2sgrad.runtime.solvers.probes import Callback, require_real, scatter
from s2sgrad.runtime.solvers.roots import Search

_TRUSTED, _DOUBTED = 2e-2, 1e-4
"""How far the minimum may be, as a share of the scale, if the optimiser says that it converged, and if not."""
_GUESSES = 1e-6, 1e-3
"""A limit is first taken to hold if it is this near."""
_EXACT, _CLOSE, _DEGENERATE = 1e-12, 1e-6, 1e-9
_MOST_STEPS = 16
_FEW, _SUBSPACE = 400, 8


class Optimum(NamedTuple):
    unknowns: Any
    sides: Any
    inverse: Inverse


class Fit(Search):
    """A run of `curve_fit`, whose model takes each unknown as an argument, after the data."""

    def record(self, *given: Any) -> None:
        super().record(np.array(given[1:], float))

    @property
    def tried(self) -> Any:
        return np.array(self.last[1:], float)


class _Candidate:
    """`conditions` takes `(problem, low, high, sides)` and the unknowns. `limits` takes `x`."""

    def __init__(self, conditions: Callback, limits: Callback, x: Any, spread: Any) -> None:
        self._conditions, self._limits, self._x = conditions, limits, x
        self._problem, self._low, self._high, _ = conditions.args
        scale = np.maximum(np.abs(x), spread)
        self._scale = np.maximum(scale, 1e-3 * scale.max(initial=0.0) or 1.0)
        self._values = self._latest = self._reach = np.zeros(0)
        if len(self._low):
            here, signs = limits.forward(x), scatter(4 * len(x)).reshape(4, -1)
            self._values = here.value
            self._reach = np.max([np.abs(here.push(each * self._scale)) for each in signs], axis=0)
            """How far each limit moves, if `x` does by its scale."""

    def optimum(self, tolerance: float) -> Optimum | None:
        tried: list[Any] = []
        for near in _GUESSES:
            below, above = self._values - self._low, self._high - self._values
            sides = np.where(np.minimum(below, above) <= near * self._reach, np.where(below <= above, -1, 1), 0)
            sides[self._low == self._high] = -1
            if not any(np.array_equal(sides, each) for each in tried):
                tried.append(sides)
                found = self._converged(sides)
                if (
                    found
                    and self._size(found.unknowns[: len(self._x)] - self._x) <= tolerance
                    and self._is_strict(found)
                ):
                    return found
        return None

    def _size(self, step: Any) -> float:
        return float(np.max(np.abs(step[: len(self._x)]) / self._scale, initial=0.0))

    def _converged(self, sides: Any) -> Optimum | None:
        """The first multipliers need only bring the curvature of their constraints in: the first step finds them."""
        count, before = len(self._x), None
        unknowns = np.concatenate((self._x, sides * np.abs(scatter(len(sides)))))
        for _ in range(_MOST_STEPS):
            conditions = self._conditions
            callback = Callback(conditions.sites, conditions.function, (self._problem, self._low, self._high, sides))
            if (here := callback.at(unknowns)) is None:
                return None
            inverse = inverse_at(callback, here)
            step = inverse.solve(here.value)
            if not np.isfinite(step).all():
                return None
            unknowns, size = unknowns - step, self._size(step)
            if not np.array_equal(revised := self._revised(sides, unknowns), sides):
                sides, before = revised, None
                continue
            shifts, multipliers = np.abs(step[count:]) * self._reach, np.abs(unknowns[count:]) * self._reach
            if size <= _CLOSE and shifts.max(initial=0.0) <= _CLOSE * multipliers.max(initial=0.0):
                is_exact = np.all(np.abs(step[:count]) <= _EXACT * np.abs(unknowns[:count]))
                if is_exact or (before and self._size(before.solve(here.value) - step) <= _TRUSTED * size):
                    return Optimum(unknowns, sides, inverse)
            before = inverse
        return None

    def _revised(self, sides: Any, unknowns: Any) -> Any:
        """A limit that pulls is let go, and one that is passed is made to hold. The point is kept within the bounds."""
        if not len(sides):
            return sides
        x, multipliers, bounded = unknowns[: len(self._x)], unknowns[len(self._x) :], self._problem[-1]
        passed, first = x[bounded], slice(len(bounded))
        x[bounded] = np.clip(passed, self._low[first], self._high[first])
        here = self._limits.at(x.copy())
        self._latest = values = np.full(len(sides), np.nan) if here is None else here.value.copy()
        values[first] = passed
        is_pulling = (sides * multipliers < 0) & (self._low != self._high)
        return np.where(sides == 0, 1 * (values > self._high) - (values < self._low), np.where(is_pulling, 0, sides))

    def _is_strict(self, found: Optimum) -> bool:
        count, sides = len(self._x), found.sides
        if len(sides):
            slack = np.minimum(self._latest - self._low, self._high - self._latest)
            moved = np.concatenate((np.zeros(count), (sides != 0) * scatter(len(sides)) * self._reach))
            forces, changes = (
                np.abs(each[count:]) * self._reach for each in (found.unknowns, found.inverse.solve(moved))
            )
            is_firm = (forces > _DEGENERATE * (changes + 1e-3 * forces.max())) | (self._low == self._high)
            if not np.all(np.where(sides == 0, slack > _DEGENERATE * self._reach, is_firm)):
                return False
        return int(np.count_nonzero(sides)) >= count or self._curves_upwards(found.inverse, len(sides))

    def _curves_upwards(self, inverse: Inverse, limits: int) -> bool:
        """Whether a force moves the point its own way. With many unknowns, only some directions are tried."""
        count = len(self._x)

        def response(force: Any) -> Any:
            return inverse.solve(np.concatenate((force / self._scale, np.zeros(limits))))[:count] / self._scale

        basis = np.eye(count) if count <= _FEW else np.zeros((_SUBSPACE, count))
        responses, following = [], scatter(count)
        for n in range(len(basis)):
            if count > _FEW:
                following = following - basis.T @ (basis @ following)
                basis[n] = following / (np.linalg.norm(following) or 1.0)
            responses.append(following := response(basis[n]))
        projected = np.reshape(responses, basis.shape) @ basis.T
        if not np.isfinite(projected).all():
            return False
        values = np.linalg.eigvalsh(projected + projected.T)
        return bool(values.min(initial=0.0) >= -_DEGENERATE * values.max(initial=0.0))


def optimum_near(conditions: Callback, limits: Callback, run: Search | None, found: Any, converged: Any) -> Optimum:
    """If there is none, the result has the optimiser's point, and an inverse that gives `nan`."""
    require_real(found)
    x, sides = np.array(np.ravel(found), float), conditions.args[-1]
    start = np.concatenate((x, np.zeros(len(sides))))
    with np.errstate(all="ignore"), contextlib.nullcontext() if run is None else run.undone(conditions, start):
        candidate = _Candidate(conditions, limits, x, 0.0 if run is None else run.spread(x))
        optimum = candidate.optimum(_TRUSTED if converged else _DOUBTED) if np.isfinite(x).all() else None
    return optimum or Optimum(start, sides, Inverse())


def bounded_among(low: Any, high: Any) -> Any:
    return np.flatnonzero(np.isfinite(low) | np.isfinite(high))
