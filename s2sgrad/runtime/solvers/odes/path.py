"""Where the user's solver went: the times and states at which it called back, in the steps that it kept."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.runtime.solvers.callbacks import Run

_MOST_CALLS, _MOST_NUMBERS = 2**15, 2**21
"""A longer path is thinned evenly."""


def as_real(states: Any) -> Any:
    """A complex state as its real and imaginary parts, by turns."""
    return np.ascontiguousarray(states, complex if np.iscomplexobj(states) else float).view(float)


class Trajectory(Run):
    def __init__(self, is_time_first: bool, start: Any, /, *args: Any, **kwargs: Any) -> None:
        self._is_time_first, self._count = is_time_first, len(start)
        self._room = min(_MOST_CALLS, max(_MOST_NUMBERS // max(len(start), 1), 64))
        self._latest: list[Any] = []
        self._times, self._states = np.zeros(0), np.zeros((0, len(start)))
        self._stride, self._sign, self.calls = 1, 0.0, 0
        super().__init__(*args, **kwargs)

    def watching(self, original: Any, callback: Callable[..., Any]) -> Callable[..., Any]:
        latest, room = self._latest, 2 * self._room

        def time_first(t: float, y: Any, *args: Any) -> Any:
            latest.append(t)
            latest.append(y.tobytes())
            if len(latest) > room:
                self._file()
            return callback(t, y, *args)

        def state_first(y: Any, t: float, *args: Any) -> Any:
            latest.append(t)
            latest.append(y.tobytes())
            if len(latest) > room:
                self._file()
            return callback(y, t, *args)

        return time_first if self._is_time_first else state_first

    def _file(self) -> None:
        """Add the latest calls to the path, less those from which the solver went back."""
        times, given, size = np.array(self._latest[::2], float), self._latest[1::2], 8 * self._count
        self._latest.clear()
        self.calls += len(times)
        if not len(times):
            return
        if len(joined := b"".join(given)) != size * len(times):  # a vectorized call may have many states
            joined = b"".join([each if len(each) == size else np.full(self._count, np.nan).tobytes() for each in given])
        self._sign = self._sign or float(np.sign(times[-1] - times[0]))
        ahead = self._sign * times
        lowest = np.minimum.accumulate(ahead[::-1])[::-1]
        chosen = (ahead < np.concatenate((lowest[1:], (np.inf,)))).nonzero()[0][:: -self._stride][::-1]
        times, states = times[chosen], np.frombuffer(joined).reshape(len(ahead), self._count)[chosen]
        if len(self._times):
            is_before = self._sign * self._times < lowest[0]
            times, states = np.append(self._times[is_before], times), np.vstack((self._states[is_before], states))
        if len(times) > self._room:
            times, states, self._stride = times[::2], states[::2], 2 * self._stride
        self._times, self._states = times, states

    def path(self, t0: float, y0: Any, sign: float) -> tuple[Any, Any]:
        """The times, times their `sign` so that they rise, and the states."""
        self._file()
        places, states = sign * self._times, self._states
        if not math.isfinite(states.sum()):
            is_kept = np.isfinite(states).all(axis=1)
            places, states = places[is_kept], states[is_kept]
        first = places.searchsorted(sign * t0, "right")
        return np.concatenate(((sign * t0,), places[first:])), np.concatenate((y0[None], states[first:]))

    @property
    def last_time(self) -> Any:
        return self.last[not self._is_time_first]

    @property
    def last_state(self) -> Any:
        return as_real(np.reshape(state := self.last[self._is_time_first], (len(state), -1))[:, -1])
