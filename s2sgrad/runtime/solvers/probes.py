"""Look at a solver's callback and its slopes, at points that the solver did not choose."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.models import pinned
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.runtime.solvers.callbacks import Globals, behind, held, holding
from s2sgrad.runtime.variables import anchor_of

CHANNELS = 256
"""The slope by each parameter is watched in a channel of its own. Beyond this many, parameters share channels."""
_NUDGE = 1e-30
OUT_OF_DOMAIN = (ArithmeticError, ValueError)
"""What a callback raises where it has no value. The user's program never went there, so these must not escape."""


class Drive(NamedTuple):
    """A direction of the parameters: an amount for each channel, and the tangents that those come to."""

    amounts: Any
    tangents: Shadows


class Linearised:
    """A callback at one point: its value, and products with its Jacobians. This one has the pullback."""

    def __init__(self, callback: Callback, point: tuple[Any, ...], value: Any, sweep: Callable[..., Any]) -> None:
        self.callback, self.point, self.value, self._sweep = callback, point, value, sweep

    def pull(self, weights: Any) -> tuple[Any, Shadows]:
        """The gradient by the last argument, and the shadows that hold the others."""
        shadows = Shadows()
        d = self._sweep(shadows, shadows.give(self.value, weights))[-1]
        found = shadows.find(self.point[-1], d)
        return np.zeros_like(self.point[-1]) if found is None else found, shadows

    def push(self, direction: Any, drive: Drive | None = None) -> Any:
        """The tangent, for a `direction` of the last argument, which is a vector. Here it takes a pull for each row."""
        rows = map(self.pull, np.eye(len(self.value)))
        return np.array(
            [
                row @ direction + (self.callback.by_parameters(rest) @ drive.amounts if drive else 0)
                for row, rest in rows
            ]
        )

    def jacobian(self) -> Any:
        count = len(self.value)
        return np.array([self.pull(np.eye(1, count, row)[0])[0] for row in range(count)]).reshape(
            count, self.point[-1].size
        )


class _Forward(Linearised):
    """This one has the pushforward instead, and can only push."""

    def push(self, direction: Any, drive: Drive | None = None) -> Any:
        shadows = Shadows() if drive is None else drive.tangents
        shadows.assign(self.point[-1], direction)
        self._sweep(shadows, (None,) * (3 + len(self.point)))
        found = shadows.find(self.value, None)
        return np.zeros_like(self.value) if found is None else found.copy()


class Callback:
    """A function with its arguments, and the `sites` that compile its pullback and its pushforward.

    Its parameters are the floats that the two hold, but for those at the paths in `constants`. It is watched for
    derivatives up to this `order`.
    """

    def __init__(self, sites: Any, function: Any, args: Any, constants: tuple[str, ...] = (), order: int = 1) -> None:
        self.sites, self.function, self.args, self.order = sites, function, args, order
        self.constants = frozenset(constants)
        self._parameters: list[tuple[Any, Hashable, Any]] | None = None
        self._channels: dict[int, tuple[Any, Any]] = {}
        self._goes_forward = True

    @functools.cached_property
    def twin(self) -> Callback | None:
        """The slope of `u**2` at 0 shows nothing of its second derivative. That of a twin with nudged zeros does."""
        given = self.function, self.args
        if self.order == 1 or (moved := nudged(given)) is given:
            return None
        twin = Callback(self.sites, *moved)
        twin._channels = self._channels
        return twin

    def backward(self, *point: Any) -> Linearised:
        given = (None, self.function, self.args, *point)
        return Linearised(self, point, *self.sites[0](*given)(*given))

    def forward(self, *point: Any) -> Linearised:
        """Something that can push."""
        given = (None, self.function, self.args, *point)
        if self._goes_forward:
            try:
                return _Forward(self, point, *self.sites[1](*given)(*given))
            except Refusal:  # an op may have a rule for reverse mode alone
                self._goes_forward = False
        return self.backward(*point)

    def at(self, *point: Any) -> Linearised | None:
        """Something that can pull; or `None`, if the callback has no value there."""
        try:
            return self.backward(*point)
        except OUT_OF_DOMAIN:
            return None

    def slopes(self, here: Linearised, weights: Any) -> tuple[Any, Any]:
        """The gradient of a weighted sum of the values: by the last argument, and by each channel of parameters.

        A slope that is zero gives way to that of the twin.
        """
        by_last, shadows = here.pull(weights)
        slopes = self.by_parameters(shadows)
        if self.twin and not np.all(slopes[: self._used()]) and (there := self.twin.at(*here.point)):
            slopes = np.where(slopes == 0, finite(self.twin.slopes(there, weights)[1] / _NUDGE), slopes)
        return by_last, slopes

    def by_parameters(self, shadows: Shadows) -> Any:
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

    def drive(self, amounts: Any) -> Drive:
        """Move each parameter that has shown a slope."""
        tangents = Shadows()
        for n, (holder, key, part) in enumerate(self._parameters or ()):
            if n in self._channels:
                channels, steps = self._channels[n]
                tangent = np.reshape(amounts[channels], steps.shape) * steps
                tangents.put(holder, key, tangents.assign(anchor_of(part), tangent[()]))
        return Drive(amounts, tangents)

    def _find_parameters(self) -> Iterator[tuple[Any, Hashable, Any]]:
        pending = [(str(n), root) for n, root in enumerate((self.function, self.args))]
        seen = {}
        while pending:
            path, holder = pending.pop()
            if path in self.constants or id(holder) in seen:
                continue
            seen[id(holder)] = holder
            pending += [(f"{path}/", each) for each in behind(holder)]
            for key, part in held(holder).items():
                if not is_inexact(anchor_of(part)):
                    pending.append((f"{path}/{key}", part))
                elif f"{path}/{key}" not in self.constants:
                    yield holder.home if isinstance(holder, Globals) else holder, key, part

    def _used(self) -> int:
        return sum(steps.size for _, steps in self._channels.values())

    def _assign(self, n: int, part: Any) -> tuple[Any, Any]:
        """Channels are handed out as gradients arrive, so data that none reaches takes up none."""
        steps = sizes_of(part) * np.random.default_rng(n).uniform(0.5, 1.0, np.shape(part))
        channels = (self._used() + np.arange(steps.size)) % CHANNELS
        self._channels[n] = (
            channels if steps.ndim else channels.item(),
            steps * (1 + 1j if np.iscomplexobj(part) else 1),
        )
        return self._channels[n]


def sizes_of(parameter: Any) -> Any:
    """A size for each element. One that has none of its own takes that of the largest."""
    sizes = np.abs(np.asarray(parameter)).astype(float)
    has_size = (sizes > _NUDGE * (1 + 1e-6)) & (sizes < np.inf)
    return sizes if has_size.all() else np.where(has_size, sizes, np.max(sizes, initial=0.0, where=has_size) or 1.0)


@functools.lru_cache(maxsize=32)
def scatter(count: int) -> Any:
    """Random numbers of either sign, with sizes from 1/2 to 1. They are the same in each call, and must stay so."""
    random = np.random.default_rng(count)
    return random.uniform(0.5, 1.0, count) * random.choice([-1.0, 1.0], count)


def nudged(value: Any, made: dict[int, tuple[Any, Any]] | None = None) -> Any:
    """A copy of a callback or a nest whose zeros are `_NUDGE`; or the same object, if it holds none."""
    made = {} if made is None else made
    if id(value) in made:
        return made[id(value)][1]
    made[id(value)], result = (value, value), value
    if is_inexact(value):
        result = value if np.all(value) else pinned(value, np.where(value == 0, _NUDGE, value))
    else:
        parts = held(value)
        moved = {key: nudged(part, made) for key, part in parts.items()}
        result = value if all(moved[key] is part for key, part in parts.items()) else holding(value, moved)
    made[id(value)] = value, result
    return result


def finite(values: Any) -> Any:
    """The values, with zeros for those that are not finite. No choice of steps or nodes would mend these."""
    return np.where(np.isfinite(values), values, 0.0)


def require_real(value: Any) -> None:
    if np.iscomplexobj(value):
        raise Refusal("this solver has no gradient for complex unknowns", "Solve for the real and imaginary parts.")


def jumps(function: Callable[[Any], Any], points: Any) -> tuple[Any, Any]:
    """The two sides of each jump of a function, given the ascending points that an adaptive method resolved it by.

    The function takes many points, and gives a row for each. Halving an interval quarters the distance of a smooth
    function from its chord, and halves that of a kink. At a jump, the distance stays.
    """
    values = function(points)
    sizes = np.max(np.abs(values), axis=0, initial=0.0) + np.finfo(float).tiny

    def halved(a: Any, b: Any, left: Any, right: Any) -> list[Any]:
        middle = function((a + b) / 2)
        return [np.max(np.abs(middle - (left + right) / 2) / sizes, axis=1), a, b, left, middle, right]

    intervals = halved(points[:-1], points[1:], values[:-1], values[1:])
    least = np.maximum(intervals[0] / 3, 5e-7)
    for _ in range(64):
        is_bent = intervals[0] > least
        least, _, a, b, left, middle, right = (each[is_bent] for each in (least, *intervals))
        if not len(least):
            break
        pairs = (a, (a + b) / 2), ((a + b) / 2, b), (left, middle), (middle, right)
        halves = halved(*map(np.concatenate, pairs))
        worse = np.arange(len(a)) + len(a) * (halves[0][len(a) :] > halves[0][: len(a)])
        intervals = [each[worse] for each in halves]
    return a, b
