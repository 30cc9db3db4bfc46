"""The inverse of a residual's Jacobian at its root. It is `nan` where the solver has not found one.

No size of the residual or of a step tells a root from a near miss in every unit. Newton's method does: from a root,
its step is short beside the ground that the solver covered, cuts the residual or leaves it at rounding, and barely
changes the slopes.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.solvers.callbacks import Run
from s2sgrad.runtime.solvers.inverses import Inverse
from s2sgrad.runtime.solvers.jacobians import inverse_at
from s2sgrad.runtime.solvers.probes import Callback, Linearised, require_real

_TRUSTED, _DOUBTED = 2e-2, 1e-3
"""How far the root and its slopes may be off, if the solver says that it met the user's tolerance, and if not."""
_CONTRACTION = 0.4
"""Newton's step leaves at most 1/e of the residual, even at a multiple root."""
_NOISE = 1e-6
"""The share of its terms that a residual may keep at a root, since it may be in single precision or run a solver."""


class Search(Run):
    """A run of a root finder, with the least and the greatest value that it tried for each unknown."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._low: Any = np.inf
        self._high: Any = -np.inf
        super().__init__(*args, **kwargs)

    def record(self, *given: Any) -> None:
        x = given[0]
        if isinstance(x, float):
            self._low, self._high = min(self._low, x), max(self._high, x)
        else:
            self._low, self._high = np.fmin(self._low, np.real(x)), np.fmax(self._high, np.real(x))

    @property
    def tried(self) -> Any:
        """The unknowns of the last call."""
        return self.last[0]

    def spread(self, x: Any) -> Any:
        high, low = (np.reshape(each, np.shape(x)) if np.size(each) > 1 else each for each in (self._high, self._low))
        return np.reshape(np.fmax(high, x) - np.fmin(low, x), np.shape(x))


def all_converged(report: Any) -> bool:
    """`newton` reports on a single equation with an object, and on several with an array of flags."""
    return bool(np.all(getattr(report, "converged", report)))


class _Candidate:
    """A point that may be a root of separate equations, with one unknown each. Each is judged by itself."""

    def __init__(self, callback: Callback, x: Any, here: Linearised, spread: Any) -> None:
        self.callback, self.x, self.here = callback, x, here
        self.inverse = self._inverted()
        self.step = self.solved(here.value)
        self.scale = np.maximum(np.maximum(np.abs(x), spread), np.abs(self.step)) + np.finfo(float).tiny
        self.noise = _NOISE * np.abs(x) + np.maximum(1e-14 * spread, np.minimum(1e-12, _NOISE * spread))
        """The rounding error of the unknowns. One whose root is zero has no size of its own."""

    def _inverted(self) -> Any:
        slopes = self.here.pull(np.ones_like(self.here.value)[()])[0]
        if np.size(self.x) > 1:
            weights = np.random.default_rng(0).uniform(1.0, 2.0, np.shape(self.x))
            if not np.allclose(self.here.pull(weights)[0], weights * slopes, atol=0.0, equal_nan=True):
                raise Refusal("the equations given to `newton` share unknowns", "Solve them with `fsolve` or `root`.")
        return np.divide(1.0, slopes)

    def solved(self, vector: Any, transposed: bool = False) -> Any:
        return self.inverse * vector

    def bound(self, sizes: Any) -> Any:
        """How far the residual moves if the unknowns move so far."""
        return sizes / np.abs(self.inverse)

    def pooled(self, terms: Any) -> Any:
        """The sum over each set of unknowns that are judged together."""
        return terms

    def _moved(self, by: Any) -> Linearised | None:
        return self.callback.at(np.where(np.isfinite(by), self.x + by, self.x)[()])

    def verdict(self, with_parameters: Callback, tolerance: float, is_blind: bool) -> tuple[Any, Any]:
        """Whether the residual vanishes here, and whether its slopes are those at the root.

        `is_blind`: the ground that the solver covered is not known, so a step may be long if it keeps the gradient.
        """
        value = self.here.value
        if not np.any(value):
            return True, True
        floor, ahead = self.bound(self.noise), self._moved(-self.step)
        holds = np.abs(value) <= floor
        if ahead is not None:
            falls = np.abs(ahead.value) <= _CONTRACTION * self.bound(np.abs(self.step)) + floor
            absorbed = (ahead.value == value) & (np.abs(self.step) <= 1e-14 * (1 + np.abs(self.x)))
            is_near = self.pooled(np.abs(self.step) > tolerance * self.scale) == 0
            if is_blind and not is_near:
                is_near = self._keeps_its_gradient(with_parameters, True, tolerance)
            holds = holds | absorbed | (falls & is_near)
        vanishes = self.pooled(~(holds & np.isfinite(self.step) | (value == 0))) == 0
        steady = self._is_steady(ahead, tolerance)
        if np.any(vanishes & ~steady):  # the step may cross a kink, or leave the domain
            steady = steady | self._is_steady(self._moved(self.step), tolerance)
        if np.any(vanishes & ~steady):
            steady = steady | self._keeps_its_gradient(with_parameters, vanishes & ~steady, tolerance)
        return vanishes, steady

    def _is_steady(self, there: Linearised | None, tolerance: float) -> Any:
        """Whether the Jacobian there maps the step as this one does."""
        if there is None:
            return np.False_
        wanted = np.sign(self.step) / self.scale
        weights = self.solved(wanted, True)
        change = (there.pull(weights)[0] - self.here.pull(weights)[0]) * self.step
        return np.abs(self.pooled(change)) <= tolerance * self.pooled(wanted * self.step)

    def _keeps_its_gradient(self, callback: Callback, chosen: Any, tolerance: float) -> Any:
        """The slopes vanish together at a multiple root that stays one, as in `(x - p) ** 3`, and their ratios hold."""
        gradients = []
        for point in (self.x, np.where(chosen, self.x + self.step, self.x)[()]):
            if (here := callback.at(point)) is None:
                return False
            weights = type(self)(callback, point, here, 0.0).solved(1 / self.scale, True)
            gradients.append(callback.slopes(here, np.where(chosen, weights, 0.0)[()])[1])
        changes = np.abs(gradients[1] - gradients[0])
        return np.any(gradients[0]) and np.all(changes <= tolerance * np.max(np.abs(gradients[0])))


class _Coupled(_Candidate):
    """A point that may be a root of a system."""

    def _inverted(self) -> Inverse:
        if len(self.here.value) != self.x.size:
            raise Refusal(
                f"a root of {len(self.here.value)} equations in {self.x.size} unknowns has no gradient",
                "Give as many equations as unknowns, such as the gradient of the sum of squares.",
            )
        return inverse_at(self.callback, self.here)

    def solved(self, vector: Any, transposed: bool = False) -> Any:
        return self.inverse.solve(np.asarray(vector, float), transposed)

    def bound(self, sizes: Any) -> Any:
        return self.inverse.bound(sizes)

    def pooled(self, terms: Any) -> Any:
        return np.sum(terms)


def inverse_jacobian(
    callback: Callback, with_parameters: Callback, run: Search | None, found: Any, converged: Any, kind: str
) -> Any:
    """The `kind` is "coupled" for a system, whose result is an `Inverse`. It is "separate" for equations in one unknown
    each, or "bracketed" for one such equation that is known to change its sign; their result has the shape of the root.

    `callback` gives the slopes by the unknowns, and `with_parameters` gives all slopes.
    """
    require_real(found)
    x = np.array(np.ravel(found) if kind == "coupled" else found, float)[()]
    unknown: Any = Inverse() if kind == "coupled" else np.full(x.shape, np.nan)
    with np.errstate(all="ignore"), contextlib.nullcontext() if run is None else run.undone(callback, x):
        if (here := callback.at(x)) is None:
            return unknown
        spread = 0.0 if run is None else run.spread(x)
        candidate = (_Coupled if kind == "coupled" else _Candidate)(callback, x, here, spread)
        vanishes, steady = candidate.verdict(with_parameters, _TRUSTED if converged else _DOUBTED, run is None)
    if kind == "bracketed" and converged and not vanishes:
        raise Refusal(
            f"the function changes its sign near {x:.6g}, but is {here.value:.6g} there and has no root",
            "If it jumps there, solve for the place of the jump, or smooth it. Otherwise lower `xtol`.",
        )
    if kind == "coupled":
        return candidate.inverse if vanishes and steady else unknown
    return np.where(vanishes & steady, candidate.inverse, unknown)
