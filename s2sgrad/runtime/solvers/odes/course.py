"""What the steps must keep to: the tolerances, the times at which the rates jump, and where steps must be short.

No estimate of the error notices a pulse that lies between its samples. So steps are short wherever the solver's were,
and wherever a scan along its path finds that the slope by some parameter changes quickly.

A *place* is a time, times the sign of the direction in which the problem runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.odes.path import Trajectory
from s2sgrad.runtime.solvers.odes.reports import Settings
from s2sgrad.runtime.solvers.probes import finite, scatter

_LOOSEST, _TIGHTEST = 1e-6, 1e-11
_SLACK = 8
"""Our estimate bounds the error inside a step, which does not add up over the steps as that of the solver does."""
STRIDE = 8
"""A step passes at most so many marks."""
_EVEN = (np.arange(32) + np.abs(scatter(32)) - 0.25) / 32
_COARSEST = 0.1
"""Between two samples of a scan, a slope changes by at most this share of its area."""
_MOST_SAMPLES, _MOST_NUMBERS = 2**15, 2**20


class Course(NamedTuple):
    sign: float
    edges: Any
    """The places at which the problem starts, is declared to jump, and ends."""
    margins: Any
    """The rates are not evaluated closer to each edge than this."""
    marks: Any
    longest: float
    quantum: float
    """Unless it is zero, each step is the span divided by a power of this, so that many share factorisations."""
    rtol: float
    atol: Any
    units: Any
    """The size of each state."""
    jitter: Any
    """A change of the state that is far below the tolerance."""
    is_free: bool
    """Whether the initial state may move."""
    patience: int


class Problem:
    """What the user's solver was given and what it found."""

    def __init__(self, run: Trajectory, settings: Settings, t0: float, y0: Any, end: float, order: int) -> None:
        self.settings, self.y0, self.sign = settings, y0, math.copysign(1.0, end - t0)
        self.start, self.end = self.sign * t0, self.sign * end
        self.asked = max(float(np.asarray(settings.rtol).min()), 1e-14)
        self.rtol = min(max(_SLACK * self.asked, _TIGHTEST), _LOOSEST) / (1 if order == 1 else 4)
        """The tolerance of the second integration, where the user `asked` for another."""
        atol = np.asarray(settings.atol, float)
        self.atol = atol.repeat(len(y0) // atol.size)
        places, states = run.path(t0, y0, self.sign)
        count = places.searchsorted(self.end) + 1  # the solver may have gone on, and failed there
        self.places, self.states = places[:count], states[:count]
        self.calls = run.calls
        self.peaks = np.abs(self.states).max(axis=0)
        self.largest = float(self.peaks.max())
        self.units = np.where(self.peaks > 1e-30 * self.largest, self.peaks, self.largest or 1.0)
        stops = [] if settings.tcrit is None else np.unique(self.sign * np.asarray(settings.tcrit, float)).tolist()
        self.edges = np.array([self.start, *(stop for stop in stops if self.start < stop < self.end), self.end])
        self.margins = 16 * np.spacing(np.maximum(np.abs(self.edges), abs(t0))) + 1e-200

    def states_at(self, places: Any) -> Any:
        """The solution, roughly."""
        along = np.interp(places, self.places, np.arange(len(self.places)))
        before = along.astype(int)
        states = self.states.take(before, axis=0)
        return states + (along - before)[:, None] * (self.states.take(before + 1, axis=0, mode="clip") - states)

    def times(self, places: Any) -> Any:
        return self.sign * np.minimum(np.maximum(places, self.start + self.margins[0]), self.end - self.margins[-1])

    def landmarks(self) -> Any:
        """The places that the solver visited, less those that only a low order or a fine tolerance made it visit."""
        excess = self.asked ** (-1 / 3) / 30 if self.settings.method == "RK23" else -math.log10(self.asked) / 2.5
        marks = self.places[:: max(int(excess), 1)]
        return marks[marks < self.end]

    def course(self, marks: Any, is_free: bool) -> Course:
        atol = self.atol * min(self.rtol / self.asked, 100.0)
        if self.largest:  # a default `atol` is no control at all on a state in small units
            atol = np.minimum(atol, self.rtol * np.maximum(self.peaks, 1e-5 * self.largest))
        atol = atol + 1e-300
        jitter = 1e-4 * self.rtol * scatter(len(atol))
        marks = np.concatenate((marks, np.full(STRIDE + 1, np.inf)))
        patience = 5000 + 40 * (len(marks) + self.calls)
        longest = float(self.settings.max_step)
        return Course(
            self.sign,
            self.edges,
            self.margins,
            marks,
            longest,
            0.0,
            self.rtol,
            atol,
            self.units,
            jitter,
            is_free,
            patience,
        )


def scan(problem: Problem, slopes: Callable[[Any, Any, Any], Any]) -> tuple[Any, Any]:
    """Sample the slopes of a weighted sum of the rates along the solver's path, until none has a feature unresolved.

    Each slope is judged against the area under its own size, so units do not matter. The results are the places of
    the samples, and that area for each channel.
    """
    weights, edges = scatter(len(problem.y0)) / problem.units, problem.edges
    most = max(_MOST_NUMBERS // len(weights), 1)

    def sampled(places: Any) -> Any:
        blocks = (places[first : first + most] for first in range(0, len(places), most))
        return finite(
            np.concatenate([slopes(problem.times(each), problem.states_at(each), weights) for each in blocks])
        )

    span = problem.end - problem.start
    even, middles = problem.start + span * _EVEN, edges[:-1] / 2 + edges[1:] / 2
    places = np.sort(np.concatenate((problem.landmarks(), even, middles, edges[-1:])))
    samples, least = sampled(places), 1e-13 * max(abs(problem.start), abs(problem.end))
    while True:
        gaps, sizes = places[1:] - places[:-1], np.abs(samples)
        areas = gaps @ (sizes[:-1] + sizes[1:]) / 2
        is_rough = (gaps[:, None] * np.abs(samples[1:] - samples[:-1]) > _COARSEST * areas + 1e-300).any(axis=1)
        rough = np.flatnonzero(is_rough & (gaps > least))
        if not len(rough) or len(places) > _MOST_SAMPLES:
            return places, areas
        added = places[rough] + gaps[rough] / 2
        places, samples = np.insert(places, rough + 1, added), np.insert(samples, rough + 1, sampled(added), axis=0)


def amounts_for(areas: Any, order: int) -> Any:
    """How far each channel of parameters moves so that all drive alike.

    One that is very faint beside the others may be mere rounding, and moves less. A far fainter one has been `nudged`.
    """
    strongest = areas.max(initial=0.0)
    floors = 1e-8 * strongest * (areas > 1e-24 * strongest if order > 1 else 1.0)
    return scatter(len(areas)) / (np.maximum(areas, floors) + 1e-200) * (areas > 0)
