"""The right-hand side of a problem with its derivatives, in two forms that have the same methods.

| method               | gives                                                                               |
|----------------------|-------------------------------------------------------------------------------------|
| `rate(t, y)`         | the right-hand side                                                                 |
| `tangent(t, y, dy)`  | its Jacobian times `dy`                                                             |
| `pull(t, y, w)`      | `w` times its Jacobian                                                              |
| `slopes(t, y, w)`    | the gradient of `w @ rate`: some channels for the state, then those of parameters   |
| `driven(t, y, dy)`   | the tangent while the parameters move too, in the direction given to `along`        |
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.probes import CHANNELS, OUT_OF_DOMAIN, Callback, Linearised, nudged, scatter, sizes_of
from s2sgrad.runtime.solvers.workshop import Workshop

STATE_CHANNELS = 32


class Lifted(NamedTuple):
    """A function of `t`, `y` and `leaves` alone, which compiled code inlines together with its derivatives."""

    function: Any
    by_state: Any
    by_all: Any
    gradient_by_state: Any
    gradient_by_all: Any
    leaves: Any
    nudged: Any
    """The leaves at which the parameters are watched."""
    direction: Any
    channels: Any
    steps: Any
    width: int

    def rate(self, t: Any, y: Any) -> Any:
        return self.function(t, y, *self.leaves)

    def tangent(self, t: Any, y: Any, dy: Any) -> Any:
        return self.by_state(t, y, *self.leaves, _direction=dy)

    def driven(self, t: Any, y: Any, dy: Any) -> Any:
        return self.by_all(t, y, *self.nudged, _direction=(dy, *self.direction))

    def pull(self, t: Any, y: Any, w: Any) -> Any:
        return self.gradient_by_state(self.function, w, t, y, *self.leaves)

    def slopes(self, t: Any, y: Any, w: Any) -> Any:
        found, done = np.zeros(self.width), 0
        for gradient in self.gradient_by_all(self.function, w, t, y, *self.nudged):
            for slope in gradient.flatten() if np.ndim(gradient) else (gradient,):
                found[self.channels[done]] += self.steps[done] * slope
                done += 1
        return found

    def along(self, amounts: Any) -> Lifted:
        """`amounts` has a number for each channel."""
        left, direction = (amounts[self.channels] * self.steps)[::-1], []
        for like in self.direction[::-1]:
            own, left = left[: np.size(like)][::-1], left[np.size(like) :]
            direction.append(own.reshape(like.shape).copy() if isinstance(like, np.ndarray) else type(like)(own[0]))
        return self._replace(direction=tuple(direction[::-1]))


def weighted(function: Any, weights: Any, t: Any, y: Any, *leaves: Any) -> Any:
    return np.sum(weights * function(t, y, *leaves))


def lifted(workshop: Workshop, function: Any, callback: Callback, t: float, y: Any) -> Lifted | None:
    """`None` if the parameters are not just some doubles and arrays of them, each in a place of its own."""
    found = workshop.lift(function, (callback.function, callback.args), (np.float64(t), y), callback.constants)
    if found is None:
        return None
    body, leaves, moving = found
    parameters = tuple(leaves[n] for n in moving)
    if not all(
        type(each) in (float, np.float64, np.ndarray) and np.result_type(each) == np.float64 for each in parameters
    ):
        return None
    steps = np.concatenate([np.ones(len(y)), *map(np.ravel, map(sizes_of, parameters))])
    channels, mixture, width = _channels(len(y), len(steps) - len(y))
    positions = tuple(n + 2 for n in moving)
    return Lifted(
        body,
        workshop.tangent(body, 1),
        workshop.tangent(body, (1, *positions)),
        workshop.gradient(weighted, 3),
        workshop.gradient(weighted, (3, *(n + 2 for n in positions))),
        leaves,
        tuple(nudged(each) if n in moving else each for n, each in enumerate(leaves)) if callback.order > 1 else leaves,
        parameters,
        channels,
        steps * mixture,
        width,
    )


@functools.lru_cache(maxsize=16)
def _channels(states: int, parameters: int) -> tuple[Any, Any, int]:
    """The channel of each, its weight there, and how many channels there are."""
    first = min(states, STATE_CHANNELS)
    channels = np.append(np.arange(states) % first, first + np.arange(parameters) % CHANNELS)
    return channels, np.abs(scatter(len(channels))), first + min(parameters, CHANNELS)


class General:
    """Any callback, whose parameters the table of shadows finds. The code that calls it runs in Python."""

    def __init__(self, callback: Callback, count: int) -> None:
        self.callback, self.width = callback, min(count, STATE_CHANNELS) + CHANNELS
        self._watched, self._channels = callback.twin or callback, np.arange(count) % STATE_CHANNELS
        self._drive: Any = None
        self._latest: tuple[Any, ...] = (None, None, None)

    def rate(self, t: float, y: Any) -> Any:
        return self.forward(t, y).value

    def tangent(self, t: float, y: Any, dy: Any) -> Any:
        return self.forward(t, y).push(dy)

    def driven(self, t: float, y: Any, dy: Any) -> Any:
        here = self.forward(t, y) if self._watched is self.callback else self._watched.forward(np.float64(t), y.copy())
        return here.push(dy, self._drive)

    def pull(self, t: float, y: Any, w: Any) -> Any:
        return self.callback.backward(np.float64(t), y.copy()).pull(w)[0]

    def slopes(self, t: float, y: Any, w: Any) -> Any:
        by_state, shadows = self._watched.backward(np.float64(t), y.copy()).pull(w)
        return np.append(np.bincount(self._channels, by_state), self._watched.by_parameters(shadows))

    def along(self, amounts: Any) -> General:
        self._drive = self._watched.drive(amounts[-CHANNELS:])
        return self

    def forward(self, t: float, y: Any) -> Linearised:
        """Several tangents at one point share one call of the callback."""
        key = t, y.tobytes()
        if key != self._latest[:2]:
            self._latest = *key, self.callback.forward(np.float64(t), y.copy())
        return self._latest[2]  # type: ignore[no-any-return]


class Forgiving:
    """A system that gives `nan` where it has no value. The user's program never went there, so no error may escape."""

    def __init__(self, system: Lifted | General) -> None:
        self._system, self.width = system, system.width

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._system, name)

        def forgiving(t: float, y: Any, *args: Any) -> Any:
            try:
                return method(t, y, *args)
            except OUT_OF_DOMAIN:
                return np.full(self.width if name == "slopes" else len(y), np.nan)

        return forgiving


System = Lifted | General | Forgiving


# Each method at many points, which is one call of compiled code


def rates_along(system: System, times: Any, states: Any) -> Any:
    found = np.empty(states.shape)
    for n in range(len(times)):
        found[n] = system.rate(times[n], states[n])
    return found


def tangents_along(system: System, times: Any, states: Any, changes: Any, is_driven: bool) -> Any:
    found = np.empty(states.shape)
    for n in range(len(times)):
        if is_driven:
            found[n] = system.driven(times[n], states[n], changes[n])
        else:
            found[n] = system.tangent(times[n], states[n], changes[n])
    return found


def pulls_along(system: System, times: Any, states: Any, weights: Any) -> Any:
    found = np.empty(states.shape)
    for n in range(len(times)):
        found[n] = system.pull(times[n], states[n], weights[n])
    return found


def slopes_along(system: System, times: Any, states: Any, weights: Any) -> Any:
    found = np.empty((len(times), system.width))
    for n in range(len(times)):
        found[n] = system.slopes(times[n], states[n], weights)
    return found
