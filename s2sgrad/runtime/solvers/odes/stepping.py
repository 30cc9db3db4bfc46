"""Integrate the state beside its probes. This code is compiled together with the user's right-hand side.

The *joint* state has four rows:

0. the state;
1. its tangent while the parameters move;
2. its tangent while the initial state moves;
3. the integral of what the parameters add to the rates. A stiff state follows its drive so closely that its tangent is
   too small to show how rough that is.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.odes.course import STRIDE, Course
from s2sgrad.runtime.solvers.odes.methods import Method
from s2sgrad.runtime.solvers.odes.systems import System

_MOST_ITERATIONS = 12
_ROUGH = 2e-3
"""An estimate that is this share of the change in the rates tells of a jump or a kink, where it falls short."""
_MOST_FORCED = 50
"""So many steps in a row may be of the shortest length, whatever their error. That crosses a very high jump."""


class Progress(NamedTuple):
    place: float
    length: float
    part: int
    """How many edges have been passed, after the first."""
    tries: int
    is_fresh: bool
    """Whether the slopes are still to be found, as after an edge."""
    known: Any
    """The joint state, its slopes, and the largest size that each of its elements has had."""


class Steps(NamedTuple):
    spans: Any
    """For each step: its start, its length, and the times of its stages."""
    rows: Any
    notes: Any
    """What the linear equations of each step need to know of it."""

    @property
    def starts(self) -> Any:
        return self.spans[:, 0]

    @property
    def lengths(self) -> Any:
        return self.spans[:, 1]

    @property
    def times(self) -> Any:
        return self.spans[:, 2:]


def advance(
    system: System, attempt: Any, method: Method, course: Course, progress: Progress, room: int, note: tuple[int, int]
) -> tuple[Any, ...]:
    """Take steps until the end, or until there is no more `room` or patience. Gives the new progress, and the steps."""
    place, wanted, part, tries, is_fresh, known = progress
    joint, slopes, peaks = known[0], known[1], known[2]
    edges, margins, marks, patience = course.edges, course.margins, course.marks, course.patience
    first, last, size = method.first, method.last, joint.shape[1]
    spans, rows = np.empty((room, 2 + last - first)), np.empty((room, 1 + last - first, size))
    notes = np.empty((room, note[0], note[1]))
    noise, count, forced, growth, passed = np.zeros(size), 0, 0, 6.0, int(np.searchsorted(marks, place))
    while (count < room) & (part + 1 < len(edges)) & (tries < patience) & (forced < _MOST_FORCED):
        tries += 1
        while marks[passed] <= place:
            passed += 1
        shortest, left = 4e-15 * max(abs(place), abs(edges[0])) + 1e-200, edges[part + 1] - place
        length = min(wanted, marks[passed + STRIDE - 1] - place, course.longest)
        if course.quantum:
            span = edges[-1] - edges[0]
            length = span * course.quantum ** math.floor(math.log(1.15 * length / span) / math.log(course.quantum))
        length = max(length, shortest)
        is_last = left <= 1.05 * length
        length = left if is_last else (place + length) - place
        inside = np.minimum(place + length * method.c, edges[part + 1] - margins[part + 1])
        at, h = course.sign * np.maximum(inside, edges[part] + margins[part]), course.sign * length
        increments, noted = attempt(system, method, course, at, h, joint, slopes, is_fresh)
        increments[1:] = np.where(np.isfinite(increments[1:]), increments[1:], 0.0)
        following = joint + method.a[method.ending] @ increments
        sizes = np.maximum(np.abs(joint), np.abs(following))
        defects, change = method.defects @ increments, np.abs(increments[:, method.ending] - increments[:, 0])
        defects *= np.where(np.abs(defects) > _ROUGH * change[:, None], 16.0, 1.0)
        error = _error(defects, sizes, peaks, length * noise, course)
        if error > 1 and growth == 1:
            noise = _noise(system, at[0], joint[0], course.jitter)
        is_forced = length <= 2 * shortest and error > 1
        forced = (forced + 1 if error < math.inf else _MOST_FORCED) if is_forced else 0
        if error <= 1 or is_forced:
            spans[count, 0], spans[count, 1], spans[count, 2:] = course.sign * place, h, at[first:last]
            rows[count, 0], rows[count, 1:], notes[count] = joint[0], increments[0, first:last], noted
            joint, slopes, peaks = following, increments[:, method.ending] / h, np.maximum(peaks, sizes)
            count, is_fresh = count + 1, is_last
            place, part = (edges[part + 1], part + 1) if is_last else (place + length, part)
            factor = min(0.85 * (min(error, 1.0) + 1e-30) ** (-1 / method.exponent), growth)
            wanted, growth = max(length * factor, wanted if factor == growth else 0.0), 6.0
        else:
            factor = max(0.8 * error ** (-1 / method.exponent), 0.1) if error < math.inf else 0.3
            wanted, growth = length * factor, 1.0
    tries, part = (patience, 0) if forced >= _MOST_FORCED else (tries, part)
    reached = place, wanted, part, tries, is_fresh, np.stack((joint, slopes, peaks))
    return reached, (spans[:count].copy(), rows[:count].copy(), notes[:count].copy())


def _error(defects: Any, sizes: Any, peaks: Any, noise: Any, course: Course) -> float:
    """The largest error of a row, in units of its tolerance.

    Each probe is judged by its own size. What it once was counts a little, and less as the state too dies away.
    """
    known = np.maximum(peaks, sizes)
    own = course.atol + course.rtol * sizes[0] + 1e-15 * known[0]
    recent = sizes + 1e-4 * known
    floors = 1e-2 * (recent / course.units).max(axis=1)[:, None] + 1e-9
    fading = np.minimum(own / (course.rtol * known[0] + 1e-300), 1.0)
    scales = course.rtol * (sizes + fading * (1e-4 * known + floors * course.units)) + 30 * noise + 1e-300
    scales[0] = own
    scales[3] *= 10
    shares = defects / scales[:, None]
    error = float((shares * shares).sum(axis=2).max() / len(noise))
    return math.sqrt(error) if error < math.inf else math.inf


def _noise(system: System, t: float, y: Any, jitter: Any) -> Any:
    """How far the drive is from being known. Near an equilibrium, it is a small difference of large terms."""
    change, zeros = np.zeros(len(y)), np.zeros(len(y))
    for n in range(2):
        change = system.driven(t, y + n * jitter * y, zeros) - change
    return np.where(np.isfinite(change), np.abs(change), 0.0)


def explicit(
    system: System, method: Method, course: Course, times: Any, h: float, joint: Any, slopes: Any, is_fresh: bool
) -> tuple[Any, Any]:
    increments = np.zeros((4, len(times), joint.shape[1]))
    increments[:, 0] = h * slopes
    for n in range(0 if is_fresh else 1, len(times)):
        weights = method.a[n, : n + 1]
        state = joint[0] + weights @ increments[0, : n + 1]
        increments[0, n] = h * system.rate(times[n], state)
        increments[1, n] = h * system.driven(times[n], state, joint[1] + weights @ increments[1, : n + 1])
        if course.is_free:
            increments[2, n] = h * system.tangent(times[n], state, joint[2] + weights @ increments[2, : n + 1])
    return increments, np.zeros((0, 0))


def collocated(
    system: System, method: Method, course: Course, times: Any, h: float, joint: Any, slopes: Any, is_fresh: bool
) -> tuple[Any, Any]:
    """An implicit step of a small system, by Newton's method.

    It goes on far below `atol`, since the Jacobian may turn on a small state. Its note is the matrix that takes a
    change of the start, and what is added to the increments, to their change.
    """
    y, size, count, skipped = joint[0], joint.shape[1], len(times) - 1, 0 if is_fresh else 1
    increments = np.zeros((4, count + 1, size)) + h * slopes[:, None]
    own, a, units = increments[0], method.a, np.eye(size)
    rates, jacobians = own.copy(), np.zeros((count + 1, size, size))
    inverse, scale = np.eye(count * size), 1e-4 * course.atol + course.rtol * np.abs(y)
    stages, is_renewed, before, is_done = y + a @ own, True, math.inf, False
    for _ in range(_MOST_ITERATIONS):
        for n in range(skipped, count + 1):
            rates[n] = h * system.rate(times[n], stages[n])
            for column in range(size if is_renewed else 0):
                jacobians[n, :, column] = h * system.tangent(times[n], stages[n], units[column])
        if is_renewed:
            blocks = np.where(np.isfinite(jacobians[1:]), jacobians[1:], 0.0)[:, :, None] * a[1:, None, 1:, None]
            # Row by row, so that its product with a vector whose terms cancel, as fast reactions do, is accurate
            inverse = np.linalg.inv(np.eye(count * size) - blocks.reshape(count * size, count * size).T).T.copy()
        change = (inverse @ (rates[1:] - own[1:]).ravel()).reshape(count, size)
        own[1:] += change
        stages = y + a @ own
        moved = float((np.abs(change) / (scale + course.rtol * np.abs(stages[1:]))).max())
        is_stalled = moved > 0.2 * before
        is_done = is_renewed and moved < 10
        if is_renewed and is_stalled:  # by rounding, in a state far below `atol`
            is_done = bool((np.abs(change) < 10 * (course.atol + course.rtol * np.abs(stages[1:]))).all())
        if is_done or not moved < 1e5 + 2 * before:
            break
        left = moved * moved * (course.rtol if is_renewed else 1 / before)
        is_renewed, before = left < 3 or is_stalled, moved + 1e-30
    own[0] = rates[0] * (1.0 if is_done else math.nan)
    zeros = np.zeros(size)
    for n in range(skipped, count + 1 if is_done else 0):
        increments[3, n] = h * system.driven(times[n], stages[n], zeros)
    coupling = inverse @ jacobians[1:].copy().reshape(count * size, size)
    increments[1, 1:] = (coupling @ joint[1] + inverse @ increments[3, 1:].flatten()).reshape(count, size)
    increments[2, 1:] = (coupling @ joint[2]).reshape(count, size)
    if is_fresh:
        increments[1, 0], increments[2, 0] = jacobians[0] @ joint[1] + increments[3, 0], jacobians[0] @ joint[2]
    return increments, np.concatenate((coupling, inverse), axis=1)
