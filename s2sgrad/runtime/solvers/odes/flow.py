"""The second integration of a problem, cut into segments so that a long one needs little memory.

Only the latest few are kept. Any other is integrated again, from the progress that was saved at its start.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.callbacks import State
from s2sgrad.runtime.solvers.odes import checks, equations, methods, stepping, systems
from s2sgrad.runtime.solvers.odes.course import Problem, amounts_for, scan
from s2sgrad.runtime.solvers.odes.path import Trajectory
from s2sgrad.runtime.solvers.odes.polynomials import Polynomials, evaluated
from s2sgrad.runtime.solvers.odes.reports import Asked, Settings
from s2sgrad.runtime.solvers.odes.stepping import Progress, Steps
from s2sgrad.runtime.solvers.odes.stiff import Stiff
from s2sgrad.runtime.solvers.odes.systems import STATE_CHANNELS, Forgiving, General, Lifted, lifted
from s2sgrad.runtime.solvers.probes import OUT_OF_DOMAIN, Callback, scatter
from s2sgrad.runtime.solvers.workshop import Unworkable, Workshop

_TINY, _SMALL = 4, 24
"""Up to so many states, a step inverts its whole matrix: of any problem, and of a stiff one."""
_LARGE = 2000
"""With more, a factorisation takes as long as many steps."""
_SEGMENT, _MOST_KEPT = 2**21, 4
"""How many numbers the steps of a segment hold, and how many segments are kept."""
_FIRST_ROOM = 48


class Needs(NamedTuple):
    """What the compiler knows of the call."""

    is_free: bool
    """Whether the initial state or time may move."""
    switches: bool
    on_time: bool


class Segment(NamedTuple):
    steps: Steps
    kept: Any
    """The steps that hold a time that is asked for."""
    first: int
    """How many are kept before this segment."""
    flow: Flow

    @property
    def method(self) -> methods.Method:
        return self.flow.method

    @property
    def start(self) -> Any:
        return self.steps.starts[0]

    @property
    def polynomials(self) -> Polynomials:
        return Polynomials(self.steps.starts, self.steps.lengths, self.method.polynomial)

    def solve(self, vector: Any, transposed: bool) -> Any:
        """The linear map to the rows: from the start, which stands first, and from what is added to the rates."""
        lengths = self.steps.lengths[:, None, None]
        if transposed:
            found = self.flow.solve(self, np.ascontiguousarray(vector, float), True)
            found[:, 1:] *= lengths
            return found
        given = np.multiply(vector, lengths, order="C")
        given[:, 0] = vector[:, 0]
        return self.flow.solve(self, given, False)


class Flow:
    def __init__(
        self,
        workshop: Workshop | None,
        rate: Any,
        callback: Callback,
        run: Trajectory,
        settings: Settings,
        needs: tuple[bool, bool, bool],
        t0: Any,
        y0: Any,
        asked: Asked,
    ) -> None:
        t0, times = float(t0), asked.times
        end = float(times[np.abs(times - t0).argmax()]) if len(times) else t0
        if end == t0:  # a polynomial needs some length, to tell how the state moves with the time
            end = t0 + 1e-8 * max(abs(t0), 1.0)
        self._callback, self._needs, self._is_dense = callback, Needs(*needs), asked.is_dense
        self._state: State | None = None
        self._attempt: Callable[..., tuple[Any, Any]]
        with np.errstate(all="ignore"), run.undone(callback, np.float64(t0), y0.copy()):
            self._problem = problem = Problem(run, settings, t0, y0, end, callback.order)
            self._places, self._theirs = problem.sign * times, asked.states.reshape(len(times), len(y0))
            try:
                self._integrate(lifted(workshop, rate, callback, t0, y0) if workshop else None, workshop)
            except Unworkable:  # as when a rule of the user's is for reverse mode alone
                self._integrate(None, None)
        if self._attempt is not stepping.collocated or self.count > 1:
            system, reads = self._system, [callback.function, callback.args]
            is_dense = not isinstance(self._attempt, Stiff)
            self._state = State(system.leaves if isinstance(system, Lifted) and is_dense else reads)

    def _integrate(self, system: Lifted | General | None, workshop: Workshop | None) -> None:
        problem, size = self._problem, len(self._problem.y0)
        is_stiff = bool(problem.settings.is_stiff) or size <= _TINY
        if system is None:
            system, workshop = General(self._callback, size), None
        self._workshop, self._system = workshop, system
        marks, areas = scan(problem, functools.partial(self._run, systems.slopes_along))
        areas[: min(size, STATE_CHANNELS)] = 0.0
        self._system = system.along(amounts_for(areas, self._callback.order))
        course = problem.course(marks, self._needs.is_free)
        if not is_stiff:  # the sensitivities may be stiff even so
            self.method, self._attempt, self._note = methods.dormand_prince(), stepping.explicit, (0, 0)
            self._course = course._replace(patience=300 + 20 * len(marks) + 2 * problem.calls)
            if self._cut() is None:
                return
            problem.settings = problem.settings._replace(is_stiff=True)
            self._integrate(system, workshop)
            return
        count = _stages_for(problem.rtol, size)
        self.method, self._course = methods.radau(count), course
        if size <= _SMALL:
            self._attempt, self._note = stepping.collocated, (count * size, (count + 1) * size)
        else:
            self._course = course._replace(quantum=4.0 if size > _LARGE else 2.0)
            self._attempt = Stiff(
                functools.partial(_run, workshop, self._system),
                self._callback,
                self.method,
                self._course,
                problem.settings.pattern,
            )
            self._note = 1, 1
        if (stop := self._cut()) is not None:
            raise checks.cannot_pass(stop)

    def _cut(self) -> float | None:
        """Integrate and check each segment. Gives the time at which that failed, if it did."""
        problem, known = self._problem, np.zeros((3, 4, len(self._problem.y0)))
        known[0, 0] = problem.y0
        if self._needs.is_free:
            known[0, 2] = scatter(len(problem.y0)) * problem.units
        progress = Progress(problem.start, problem.end - problem.start, 0, 0, True, known)
        self._saved: list[tuple[Progress, Any, int]] = []
        self._recent: dict[int, Steps] = {}
        spans, total, is_done = [], 0, False
        while not is_done:
            steps, reached = self._steps(progress)
            is_done = reached.part + 1 == len(problem.edges)
            if not is_done and reached.tries >= self._course.patience:
                return problem.sign * reached.place
            is_inside = ((self._places > progress.place) | (not self._saved)) & (self._places <= reached.place)
            places = self._places[is_inside]
            whole = Polynomials(steps.starts, steps.lengths, self.method.polynomial)
            self._check(steps.rows, whole, reached.place, places, self._theirs[is_inside])
            is_kept = np.full(len(steps.starts), self._is_dense)
            is_kept[whole.located(problem.sign * places, 0)[0]] = True
            is_kept[0] |= not self._saved
            kept = np.flatnonzero(is_kept)
            self._saved.append((progress, kept, total))
            self._keep(len(self._saved) - 1, steps)
            spans.append((steps.starts[kept], steps.lengths[kept]))
            progress, total = reached, total + len(kept)
        self.count = len(self._saved)
        starts, lengths = spans[0] if self.count == 1 else map(np.concatenate, zip(*spans, strict=True))
        self.polynomials, self.kept = Polynomials(starts, lengths, self.method.polynomial), total
        return None

    def _steps(self, progress: Progress) -> tuple[Steps, Progress]:
        method, size, parts = self.method, len(self._problem.y0), []
        most = max(_SEGMENT // (len(method.end) * size + self._note[0] * self._note[1]), 8)
        most = most if self._callback.order <= 2 else sys.maxsize
        if isinstance(self._attempt, Stiff):
            self._attempt.is_old = True
        room = min(_FIRST_ROOM, most)
        while room and progress.part + 1 < len(self._course.edges) and progress.tries < self._course.patience:
            reached, steps = self._run(
                stepping.advance, self._attempt, method, self._course, progress, room, self._note
            )
            place, length, part, tries, is_fresh, known = reached
            progress = Progress(float(place), float(length), int(part), int(tries), bool(is_fresh), known)
            parts.append(steps)
            most -= room
            room = min(4 * room, most)
        return Steps(*(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True)))), progress

    def _check(self, rows: Any, whole: Polynomials, end: float, places: Any, theirs: Any) -> None:
        problem, needs = self._problem, self._needs

        def solution(places: Any) -> Any:
            return evaluated(rows, problem.sign * places, whole, 0)

        def rates(times: Any, states: Any) -> Any:
            found = self._run(systems.rates_along, times, states)
            if self._callback.order == 1:
                return found
            changes = np.tile(scatter(len(problem.y0)) * problem.units, (len(times), 1))
            return np.hstack((found, self._run(systems.tangents_along, times, states, changes, True)))

        mesh = np.append(problem.sign * whole.starts, end)
        if needs.switches:
            checks.require_smooth(problem, solution, rates, mesh, needs.on_time)
        checks.require_agreement(problem, solution, mesh, places, theirs)

    def _keep(self, number: int, steps: Steps) -> None:
        self._recent = dict([*self._recent.items(), (number, steps)][-_MOST_KEPT:])

    def segment(self, number: int) -> Segment:
        progress, kept, first = self._saved[number]
        if (steps := self._recent.get(number)) is None:
            with self._as_at_the_call():
                self._keep(number, steps := self._steps(progress)[0])
        return Segment(steps, kept, first, self)

    def solve(self, segment: Segment, given: Any, transposed: bool) -> Any:
        steps, method = segment.steps, self.method
        if self._attempt is stepping.collocated:
            run = self._workshop.run if self._workshop else operator.call
            return run(equations.by_matrices, steps.notes, method.end, given, transposed)
        with self._as_at_the_call():
            if isinstance(self._attempt, Stiff):
                return self._attempt.solve(steps, given, transposed)
            sweep = equations.explicit_backwards if transposed else equations.explicit_forwards
            return self._run(sweep, method, steps.lengths, steps.times, steps.rows, given)

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        return _run(None if isinstance(args[0], Stiff) else self._workshop, self._system, function, *args)

    @contextlib.contextmanager
    def _as_at_the_call(self) -> Iterator[None]:
        """The function may have changed what the callback reads, since it called the solver."""
        assert self._state is not None
        with np.errstate(all="ignore"), self._state.revisited():
            yield


def _stages_for(rtol: float, size: int) -> int:
    """A high order pays at a fine tolerance, unless it makes the matrix of a step large."""
    if rtol > 2e-7 or 2 * _TINY < size <= _SMALL:
        return 5
    return 9 if rtol < 2e-8 and size < _TINY else 7


def _run(workshop: Workshop | None, system: Lifted | General, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function of the system: compiled, if it can be, and if it stays where the system has a value."""
    if workshop is not None:
        with contextlib.suppress(*OUT_OF_DOMAIN):
            return workshop.run(function, system, *args)
    return function(Forgiving(system), *args)
