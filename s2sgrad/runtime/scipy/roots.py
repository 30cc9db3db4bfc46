"""The inverse of a residual's Jacobian at its root. It is `nan` where the solver has not found one.

No size of the residual or of a step tells a root from a near miss in every unit. Newton's method does: from a root,
its step is short beside the ground that the solver covered, cuts the residual or leaves it at rounding, and barely
changes the slopes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.numpy.linalg import inverse
from s2sgrad.runtime.scipy.callbacks import Run
from s2sgrad.runtime.scipy.probes import Callback, Linearised, require_real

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

    def spread(self, x: Any) -> Any:
        return np.reshape(np.fmax(self._high, x) - np.fmin(self._low, x), np.shape(x))


def all_converged(report: Any) -> bool:
    """`newton` reports on a single equation with an object, and on several with an array of flags."""
    return bool(np.all(getattr(report, "converged", report)))


class _Candidate:
    """A point that may be a root of separate equations, with one unknown each. Each is judged by itself."""

    def __init__(self, callback: Callback, x: Any, here: Linearised, spread: Any) -> None:
        self.callback, self.x, self.here = callback, x, here
        self.jacobian, self.inverse = self._linearise()
        self.step = self.times(self.inverse, here.value)
        self.scale = np.maximum(np.maximum(np.abs(x), spread), np.abs(self.step)) + np.finfo(float).tiny
        self.noise = _NOISE * np.abs(x) + np.maximum(1e-14 * spread, np.minimum(1e-12, _NOISE * spread))
        """The rounding error of the unknowns. One whose root is zero has no size of its own."""

    def _linearise(self) -> tuple[Any, Any]:
        slopes = self.here.pull(np.ones_like(self.here.value)[()])[0]
        if np.size(self.x) > 1:
            weights = np.random.default_rng(0).uniform(1.0, 2.0, np.shape(self.x))
            if not np.allclose(self.here.pull(weights)[0], weights * slopes, atol=0.0, equal_nan=True):
                raise Refusal("the equations given to `newton` share unknowns", "Solve them with `fsolve` or `root`.")
        return slopes, np.divide(1.0, slopes)

    def times(self, matrix: Any, vector: Any) -> Any:
        return matrix * vector

    def weights(self, wanted: Any) -> Any:
        """The weights of the residuals that measure this combination of the unknowns."""
        return self.inverse * wanted

    def pooled(self, terms: Any) -> Any:
        """The sum over each set of unknowns that are judged together."""
        return terms

    def _moved(self, by: Any) -> Linearised | None:
        return self.callback.at(np.where(np.isfinite(by), self.x + by, self.x)[()])

    def verdict(self, with_parameters: Callback, tolerance: float) -> tuple[Any, Any]:
        """Whether the residual vanishes here, and whether its slopes are those at the root."""
        value, sizes = self.here.value, np.abs(self.jacobian)
        if not np.any(value):
            return True, True
        floor, ahead = self.times(sizes, self.noise), self._moved(-self.step)
        holds = np.abs(value) <= floor
        if ahead is not None:
            falls = np.abs(ahead.value) <= _CONTRACTION * self.times(sizes, np.abs(self.step)) + floor
            absorbed = (ahead.value == value) & (np.abs(self.step) <= 1e-14 * (1 + np.abs(self.x)))
            holds = holds | absorbed | (falls & (self.pooled(np.abs(self.step) > tolerance * self.scale) == 0))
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
        weights = self.weights(wanted)
        change = (there.pull(weights)[0] - self.here.pull(weights)[0]) * self.step
        return np.abs(self.pooled(change)) <= tolerance * self.pooled(wanted * self.step)

    def _keeps_its_gradient(self, callback: Callback, chosen: Any, tolerance: float) -> Any:
        """The slopes vanish together at a multiple root that stays one, as in `(x - p) ** 3`, and their ratios hold."""
        gradients = []
        for point in (self.x, np.where(chosen, self.x + self.step, self.x)[()]):
            if (here := callback.at(point)) is None:
                return False
            weights = type(self)(callback, point, here, 0.0).weights(1 / self.scale)
            gradients.append(callback.slopes(here, np.where(chosen, weights, 0.0)[()])[1])
        changes = np.abs(gradients[1] - gradients[0])
        return np.any(gradients[0]) and np.all(changes <= tolerance * np.max(np.abs(gradients[0])))


class _Coupled(_Candidate):
    """A point that may be a root of a system."""

    def _linearise(self) -> tuple[Any, Any]:
        if len(self.here.value) != self.x.size:
            raise Refusal(
                f"a root of {len(self.here.value)} equations in {self.x.size} unknowns has no gradient",
                "Give as many equations as unknowns, such as the gradient of the sum of squares.",
            )
        jacobian = self.here.jacobian().reshape(self.x.size, self.x.size)
        inverted = inverse(jacobian)
        condition = np.sum(np.abs(inverted * jacobian.T), axis=1)  # no scaling of rows or columns changes it
        return jacobian, inverted if np.all(condition < 1e14) else np.full_like(inverted, np.nan)

    def times(self, matrix: Any, vector: Any) -> Any:
        return matrix @ vector

    def weights(self, wanted: Any) -> Any:
        return wanted @ self.inverse

    def pooled(self, terms: Any) -> Any:
        return np.sum(terms)


def inverse_jacobian(
    callback: Callback, with_parameters: Callback, run: Search, found: Any, converged: Any, kind: str
) -> Any:
    """The `kind` is "coupled" for a system, "separate" for equations in one unknown each, or "bracketed" for one such
    equation that is known to change its sign. For the last two, the result has the shape of the root.

    `callback` gives the slopes by the unknowns, and `with_parameters` gives all slopes.
    """
    require_real(found)
    x = np.array(found, float)[()]
    with np.errstate(all="ignore"):
        if (here := callback.at(x)) is None:
            run.restore()
            return np.full(x.shape * (1 + (kind == "coupled")), np.nan)
        candidate = (_Coupled if kind == "coupled" else _Candidate)(callback, x, here, run.spread(x))
        vanishes, steady = candidate.verdict(with_parameters, _TRUSTED if converged else _DOUBTED)
    run.restore()
    if kind == "bracketed" and converged and not vanishes:
        raise Refusal(
            f"the function changes its sign near {x:.6g}, but is {here.value:.6g} there and has no root",
            "If it jumps there, solve for the place of the jump, or smooth it. Otherwise lower `xtol`.",
        )
    return np.where(vanishes & steady, candidate.inverse, np.nan)
