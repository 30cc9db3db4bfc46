"""Look at a solver's callback and its slopes, at points that the solver did not choose."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.models import pinned
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.scipy.callbacks import Globals, held, holding
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.runtime.variables import anchor_of

CHANNELS = 256
"""The slope by each parameter is watched in a channel of its own. Beyond this many, parameters share channels."""
_NUDGE = 1e-30
OUT_OF_DOMAIN = (ArithmeticError, ValueError)
"""What a callback raises where it has no value. The user's program never went there, so these must not escape."""


class Linearised:
    """A callback at one point: its value, and products with its Jacobians."""

    def __init__(self, value: Any, pullback: Callable[..., Any], point: tuple[Any, ...]) -> None:
        self.value, self.point, self._pullback = value, point, pullback

    def pull(self, weights: Any) -> tuple[Any, Shadows]:
        """The gradient by the last argument, and the shadows that hold the others."""
        shadows = Shadows()
        d = self._pullback(shadows, shadows.give(self.value, weights))[-1]
        found = shadows.find(self.point[-1], d)
        return np.zeros_like(self.point[-1]) if found is None else found, shadows

    def jacobian(self) -> Any:
        return np.array([self.pull(row)[0] for row in np.eye(len(self.value))])


class Callback:
    """A function with its arguments, and the `site` that compiles its pullback.

    Its parameters are the floats that the two hold, but for those at the paths in `constants`. It is watched for
    derivatives up to this `order`.
    """

    def __init__(self, site: Any, function: Any, args: Any, constants: tuple[str, ...] = (), order: int = 1) -> None:
        self.site, self.function, self.args = site, function, args
        self._constants = frozenset(constants)
        self._parameters: list[tuple[Any, Hashable, Any]] | None = None
        self._channels: dict[int, tuple[Any, Any]] = {}
        self._twin: Callback | None = None
        if order > 1 and site is not None and (nudged := _nudged(given := (function, args), {})) is not given:
            self._twin = Callback(site, *nudged)
            self._twin._channels = self._channels

    def at(self, *point: Any) -> Linearised | None:
        """The callback linearised at a point, or `None` if it has no value there."""
        given = (None, self.function, self.args, *point)
        pair = self.site(*given)
        try:
            value, pullback = pair(*given)
        except OUT_OF_DOMAIN:
            return None
        return Linearised(value, pullback, point)

    def slopes(self, here: Linearised, weights: Any) -> tuple[Any, Any]:
        """The gradient of a weighted sum of the values: by the last argument, and by each channel of parameters.

        The slope of `u**2` at 0 shows nothing of its second derivative. So for a higher order, a slope that is zero
        gives way to that of a twin whose zeros are nudged.
        """
        by_last, shadows = here.pull(weights)
        slopes = self._by_parameters(shadows)
        if self._twin and not np.all(slopes[: self._used()]) and (there := self._twin.at(*here.point)):
            slopes = np.where(slopes == 0, finite(self._twin.slopes(there, weights)[1] / _NUDGE), slopes)
        return by_last, slopes

    def _by_parameters(self, shadows: Shadows) -> Any:
        """The slopes of the callback, each for a relative change in one parameter."""
        if self._parameters is None:
            self._parameters = list(self._find_parameters())
        slopes = np.zeros(CHANNELS)
        for n, (holder, key, part) in enumerate(self._parameters):
            if (d := shadows.find(anchor_of(part), shadows.take(holder, key))) is None:
                continue
            channels, steps = self._channels.get(n) or self._assign(n, part)
            if isinstance(channels, int):
                slopes[channels] += (d * steps).real
            else:
                slopes += np.bincount(channels, np.ravel(d * steps).real, CHANNELS)
        return slopes

    def _find_parameters(self) -> Iterator[tuple[Any, Hashable, Any]]:
        pending = [(str(n), root) for n, root in enumerate((self.function, self.args))]
        seen = {}
        while pending:
            path, holder = pending.pop()
            if path in self._constants or id(holder) in seen:
                continue
            seen[id(holder)] = holder
            for key, part in held(holder, with_globals=True).items():
                if not is_inexact(anchor_of(part)):
                    pending.append((f"{path}/{key}", part))
                elif f"{path}/{key}" not in self._constants:
                    yield holder.namespace if isinstance(holder, Globals) else holder, key, part

    def _used(self) -> int:
        return sum(steps.size for _, steps in self._channels.values())

    def _assign(self, n: int, part: Any) -> tuple[Any, Any]:
        """Channels are handed out as gradients arrive, so data that none reaches takes up none."""
        sizes = finite(np.abs(np.asarray(part))).astype(float)
        steps = np.where(sizes > 0, sizes, np.max(sizes, initial=0.0) or 1.0)
        steps = (
            steps * np.random.default_rng(n).uniform(0.5, 1.0, steps.shape) * (1 + 1j if np.iscomplexobj(part) else 1)
        )
        channels = (self._used() + np.arange(sizes.size)) % CHANNELS
        self._channels[n] = channels if sizes.ndim else channels.item(), steps
        return self._channels[n]


def _nudged(value: Any, made: dict[int, tuple[Any, Any]]) -> Any:
    """A copy of a callback or a nest whose zeros are `_NUDGE`; or the same object, if it holds none."""
    if id(value) in made:
        return made[id(value)][1]
    made[id(value)], result = (value, value), value
    if is_inexact(value):
        result = value if np.all(value) else pinned(value, np.where(value == 0, _NUDGE, value))
    else:
        parts = held(value)
        moved = {key: _nudged(part, made) for key, part in parts.items()}
        result = value if all(moved[key] is part for key, part in parts.items()) else holding(value, moved)
    made[id(value)] = value, result
    return result


def finite(values: Any) -> Any:
    """The values, with zeros for those that are not finite. No choice of steps or nodes would mend these."""
    return np.where(np.isfinite(values), values, 0.0)


def require_real(value: Any) -> None:
    if np.iscomplexobj(value):
        raise Refusal("this solver has no gradient for complex unknowns", "Solve for the real and imaginary parts.")


def jumps(function: Callable[[float], Any], points: Any) -> Iterator[tuple[float, float]]:
    """The two sides of each jump of a function, given the ascending points that an adaptive method resolved it by.

    Halving an interval quarters the distance of a smooth function from its chord, and halves that of a kink.
    At a jump, the distance stays.
    """
    values = np.array([function(point) for point in points])
    sizes = np.max(np.abs(values), axis=0, initial=0.0) + np.finfo(float).tiny

    def halved(a: float, b: float, left: Any, right: Any) -> tuple[float, float, float, Any, Any, Any]:
        middle = function((a + b) / 2)
        return np.max(np.abs(middle - (left + right) / 2) / sizes), a, b, left, middle, right

    for n in range(len(points) - 1):
        bend, a, b, left, middle, right = halved(points[n], points[n + 1], values[n], values[n + 1])
        least = max(bend / 3, 5e-7)
        for _ in range(64):
            if not bend > least:
                break
            halves = halved(a, (a + b) / 2, left, middle), halved((a + b) / 2, b, middle, right)
            bend, a, b, left, middle, right = max(halves, key=lambda half: half[0])
        else:
            yield float(a), float(b)
