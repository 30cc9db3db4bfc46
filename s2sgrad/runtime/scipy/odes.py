"""Choose the steps on which the sensitivities of an initial value problem are integrated.

The user's solver controls the error of the solution alone, and strides over an equilibrium whose sensitivities are
busy. So the problem is solved again beside a probe: a linear system with the same rates, driven as the sensitivities
are. The steps of that solution serve the derivatives in every direction.

No error estimate notices a pulse that lies between its samples. So the steps are also short wherever the user's solver
took short ones, or a scan along its path finds the drive of some parameter. The two solutions must then agree.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from s2sgrad.errors import Refusal
from s2sgrad.runtime.scipy.callbacks import Run
from s2sgrad.runtime.scipy.probes import CHANNELS, Callback, finite, jumps, require_real
from s2sgrad.runtime.scipy.sparse_solvers import factorised

_EXPLICIT = ("RK23", "RK45", "DOP853")
_LOOSEST, _TIGHTEST = 1e-6, 1e-10
_PATIENCE, _MOST_CALLS = 1500, 30000
"""An explicit method is given up once it is this many calls behind a pace of that many for the whole span."""
_FEWEST_SAMPLES, _COARSEST_SCAN = 32, 0.03
"""A scan has at least this many samples, and between two of them a drive changes by at most this share of its area."""
_STRIDE = 5
"""A step passes at most as many samples of the scan as it has stages to put in their place."""


class Tableau(NamedTuple):
    a: Any
    c: Any


def _dormand_prince() -> Tableau:
    """The Dormand-Prince method, whose last stage is at the end of the step."""
    a = np.zeros((7, 7))
    a[:6, :5], a[6, :6] = integrate.RK45.A, integrate.RK45.B
    return Tableau(a, np.append(integrate.RK45.C, 1.0))


def _radau() -> Tableau:
    c, powers = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0]), np.arange(1, 4)
    return Tableau((c[:, None] ** powers / powers) @ np.linalg.inv(c[:, None] ** (powers - 1)), c)


DORMAND_PRINCE, RADAU = _dormand_prince(), _radau()


class _Wary(integrate.RK45):  # type: ignore[misc]
    """Dormand and Prince's method, whose own estimate is a hundred times too small for a step across a jump or a kink.

    So the distance of the stages from their chord counts as an error too, unless the estimate is as small beside it as
    on a smooth stretch. That costs steps, and is done only for a `piecewise` problem or where a step has failed by far.
    """

    def __init__(self, *args: Any, piecewise: bool, **options: Any) -> None:
        super().__init__(*args, **options)
        self._doubted_until = self.t_bound if piecewise else self.t

    def _estimate_error_norm(self, K: Any, h: float, scale: Any) -> Any:
        estimate = np.abs(self.E @ K)
        norm = abs(h) * np.sqrt(np.mean((estimate / scale) ** 2))
        if (self._doubted_until - self.t) * h <= 0:
            self._doubted_until = self.t + h if norm > 5 else self.t
            return norm
        bend = np.max(np.abs(K[2:5] - K[0] - np.outer(self.C[2:5], K[5] - K[0])), axis=0)
        return np.maximum(norm, abs(h) * np.max(0.1 * bend * (estimate > 1e-3 * bend) / scale))


class Steps(NamedTuple):
    starts: Any
    lengths: Any
    firsts: Any
    """For each step, and one more: the first of the outputs that lie in it."""
    weights: Any
    """For each output, the weights of the increments of its step."""
    stages: Any = None
    """For a stiff problem: the solution at the stages of each step, and the factors of its Newton matrix."""
    factors: Any = None


class Trajectory(Run):
    """A run of an integrator, with the times and states at which it called back in the steps that it kept."""

    def __init__(self, time_first: bool, /, *args: Any, **kwargs: Any) -> None:
        self._time_first = time_first
        self.path: list[tuple[float, Any]] = []
        super().__init__(*args, **kwargs)

    def record(self, *given: Any) -> None:
        t, y = given[:2] if self._time_first else given[1::-1]
        path = self.path
        while len(path) > 1 and abs(path[-1][0] - path[0][0]) >= abs(t - path[0][0]):
            path.pop()  # the solver has gone back, so this was a trial
        path.append((t, np.array(y)))


class _Problem:
    """What the user's solver was given and what it found. A `distance` is the time that has passed since the start."""

    def __init__(self, run: Trajectory, t0: float, y0: Any, end: float, options: Any) -> None:
        self.t0, self.y0, self.end = t0, y0, end
        self.method, self.max_step, tcrit = options["method"], options["max_step"], options["tcrit"]
        self.asked, self.atol = max(np.min(options["rtol"]), 1e-14), np.broadcast_to(options["atol"], len(y0))
        self.rtol = float(np.clip(self.asked, _TIGHTEST, _LOOSEST))
        """The tolerance of the second integration, where the user `asked` for another."""
        self.sign, self.span = np.sign(end - t0), abs(end - t0)
        path = [(t0, y0), *((t, y) for t, y in run.path if t != t0 and np.all(np.isfinite(y)))]
        self.distances, self.states = self.distance(np.array([t for t, _ in path])), np.array([y for _, y in path])
        self.peaks = np.max(np.abs(self.states), axis=0)
        stops = np.unique(() if tcrit is None else tcrit)[:: int(self.sign)]
        self.stops = stops[(self.distance(stops) > 0) & (self.distance(stops) < self.span)]

    def distance(self, t: Any) -> Any:
        return (t - self.t0) * self.sign

    def time(self, distance: Any) -> Any:
        return np.clip(self.t0 + self.sign * distance, min(self.t0, self.end), max(self.t0, self.end))

    def state(self, distance: float) -> Any:
        """The solution, roughly."""
        after = min(int(np.searchsorted(self.distances, distance)), len(self.distances) - 1)
        if after == 0 or self.distances[after] <= distance:
            return self.states[after]
        share = (self.distances[after] - distance) / (self.distances[after] - self.distances[after - 1])
        return self.states[after] + share * (self.states[after - 1] - self.states[after])

    def beside(self, t: float, side: int) -> float:
        """A time just after `t`, or just before it, by a margin that rounding does not cross."""
        return float(t + side * self.sign * 16 * np.spacing(max(abs(t), abs(self.t0))))

    def landmarks(self) -> Any:
        """The distances that the solver visited, less those that only a lower order or a finer tolerance made it."""
        excess = self.asked ** (-1 / (3 if self.method == "RK23" else 5)) * self.rtol ** (1 / 5)
        return self.distances[:: max(int(0.7 * excess), 1)]

    def segments(self) -> Iterator[tuple[float, float]]:
        """The spans between the times at which the right-hand side is declared to jump, without those times."""
        starts = [self.t0, *(self.beside(stop, 1) for stop in self.stops)]
        ends = [*(self.beside(stop, -1) for stop in self.stops), self.end]
        return ((start, end) for start, end in zip(starts, ends, strict=True) if (end - start) * self.sign > 0)


def _scan(callback: Callback, problem: _Problem, weights: Any) -> tuple[Any, Any, bool]:
    """Sample the slopes of a weighted sum of the rates along the solver's path, until none has a feature unresolved.

    Each slope is judged against the area under its own size, so units do not matter. The results are the distances of
    the samples, that area for each channel of parameters, and whether any slope is zero for a part of the span only.
    """

    def slopes(distance: float) -> Any:
        here = callback.at(np.float64(problem.time(distance)), np.array(problem.state(distance)))
        if here is None:
            return np.zeros(len(weights) + CHANNELS)
        return finite(np.concatenate(callback.slopes(here, weights)))

    even = (np.arange(_FEWEST_SAMPLES) + np.random.default_rng(0).uniform(size=_FEWEST_SAMPLES)) / _FEWEST_SAMPLES
    middles = [problem.distance(start / 2 + end / 2) for start, end in problem.segments()]
    distances = np.unique(
        np.minimum([*problem.landmarks(), *even * problem.span, *middles, problem.span], problem.span)
    )
    samples = np.array([slopes(each) for each in distances])
    while True:
        gaps = np.diff(distances)
        areas = gaps @ (np.abs(samples[:-1]) + np.abs(samples[1:])) / 2
        rough = np.any(gaps[:, None] * np.abs(np.diff(samples, axis=0)) > _COARSEST_SCAN * areas + 1e-300, axis=1)
        places = np.flatnonzero(rough & (gaps > 1e-13 * (distances[1:] + abs(problem.t0) + 1e-9 * problem.span)))
        if not len(places):
            piecewise = np.any((areas > 0) & np.any(samples[1:-1] == 0, axis=0))
            return distances, areas[len(weights) :], bool(piecewise)
        added = distances[places] + gaps[places] / 2
        distances = np.insert(distances, places + 1, added)
        samples = np.insert(samples, places + 1, [slopes(each) for each in added], axis=0)


class _Probe:
    """The user's system, followed by the probe, and then by the integral of its drive.

    An implicit method takes long steps on a stiff state however it is driven, and would interpolate badly between
    them. The integral is not stiff, and prevents that.
    """

    def __init__(self, callback: Callback, problem: _Problem) -> None:
        self.callback, self.count = callback, len(problem.y0)
        rng, largest = np.random.default_rng(0), np.max(problem.peaks) or 1.0

        def mixture(count: int) -> Any:
            return rng.uniform(0.5, 1.0, count) * rng.choice([-1.0, 1.0], count)

        self.weights = mixture(self.count) / np.where(problem.peaks > 1e-30 * largest, problem.peaks, largest)
        self.landmarks, drives, self.piecewise = _scan(callback, problem, self.weights)
        # All parameters drive alike, but for one so faint beside the others that its slope may be mere rounding.
        self._direction = mixture(CHANNELS) / np.maximum(drives, 1e-8 * np.max(drives) + 1e-200) * (drives > 0)
        self.start = np.concatenate((problem.y0, self.weights, [0.0]))

    def rate(self, t: float, joint: Any) -> Any:
        y, probe = joint[: self.count], joint[self.count : -1]
        here = self.callback.at(np.float64(t), np.array(y))
        if here is None:
            return np.full(len(joint), np.nan)  # the step is tried again, shorter
        change, size = finite(here.pull(probe)[0]), probe / self.weights
        overgrowth = probe * (size @ (change / self.weights)) / (size @ size + 1e100)
        drive = self._direction @ finite(self.callback.slopes(here, self.weights)[1])
        return np.concatenate((here.value, change - overgrowth + self.weights * drive, [drive]))

    def jacobian(self, t: float, y: Any) -> Any:
        here = self.callback.at(np.float64(t), np.array(y))
        return np.full((self.count, self.count), np.nan) if here is None else here.jacobian()

    def joint_jacobian(self, t: float, joint: Any) -> Any:
        """The Jacobian without the coupling of the parts, which Newton's method can do without."""
        block = sparse.csc_array(finite(self.jacobian(t, joint[: self.count])))
        whole = sparse.block_diag((block, block.T, np.zeros((1, 1))), "csc")
        return whole if len(joint) > 60 else whole.toarray()


def steps_for(
    callback: Callback,
    run: Trajectory,
    smoothness: int,
    on_time: bool,
    t0: Any,
    y0: Any,
    times: Any,
    states: Any,
    options: Any,
) -> Steps:
    """`states` has a row for each of the `times` that the user's solver reached.

    The rates, and for a `smoothness` of 2 their slopes, must have no jump that moves with a source. One that time
    alone sets off may move only if the callback switches `on_time`.
    """
    require_real(states)
    if states.size == 0 or times[-1] == t0:
        return Steps(np.zeros(0), np.zeros(0), np.zeros(1, int), np.zeros((len(times), 7)))
    with np.errstate(all="ignore"):
        problem = _Problem(run, float(t0), y0, float(times[-1]), options)
        probe = _Probe(callback, problem)
        pieces = None if problem.method in ("Radau", "BDF") else _solve(_Wary, probe, problem)
        stiff = pieces is None
        pieces = pieces or _solve(integrate.Radau, probe, problem)
        solution = integrate.OdeSolution([t0, *(piece.t for piece in pieces)], pieces)
        if smoothness:
            _require_smooth(probe, problem, solution, smoothness > 1, on_time)
        _require_agreement(problem, solution, times, states)
        steps = _steps(probe, problem, pieces, times, stiff)
    run.restore()
    return steps


def _options(probe: _Probe, problem: _Problem, implicit: bool) -> dict[str, Any]:
    rtol, peaks = problem.rtol, problem.peaks
    atol = problem.atol * min(rtol / problem.asked, 100.0)
    if np.any(peaks):  # a default `atol` is no control at all on a state in small units
        atol = np.minimum(atol, rtol * np.maximum(peaks, 1e-5 * np.max(peaks)))
    atol = np.concatenate((atol + 1e-300, 1e-2 * rtol * np.abs(probe.weights), [10 * rtol if implicit else np.inf]))
    return {"rtol": rtol, "atol": atol} | (
        {"jac": probe.joint_jacobian} if implicit else {"piecewise": probe.piecewise}
    )


def _solve(method: Any, probe: _Probe, problem: _Problem) -> Any:
    """The interpolant of each step; or `None`, if the problem is stiff and the user did not choose to ignore that."""
    options = _options(probe, problem, method is integrate.Radau)
    impatient, marks = method is _Wary and problem.method not in _EXPLICIT, probe.landmarks
    pieces, joint, calls = [], probe.start, 0

    def rate(t: float, state: Any) -> Any:
        nonlocal calls
        calls += 1
        return probe.rate(t, state)

    for t, end in problem.segments():
        solver, stalled = None, -np.inf
        while (end - t) * problem.sign > 0:
            distance = problem.distance(t)
            passed = int(np.searchsorted(marks, distance, side="right"))
            if impatient and calls > _PATIENCE + _MOST_CALLS * distance / problem.span + 4 * passed:
                return None
            reach = marks[passed + _STRIDE - 1] - distance if passed + _STRIDE <= len(marks) else np.inf
            longest = max(min(reach, problem.max_step), abs(problem.beside(t, 1) - t))
            solver = solver or method(rate, t, joint, end, first_step=min(longest, abs(end - t)), **options)
            solver.max_step = longest
            if longest < solver.h_abs:
                solver.LU_real = solver.LU_complex = None  # Radau's factors are those of the step that it had planned
            solver.step()
            if solver.status != "failed":
                pieces.append(solver.dense_output())
                t, joint = solver.t, solver.y
            elif distance - stalled > 1e4 * abs(problem.beside(t, 1) - t):  # a jump too high for the shortest step
                solver, stalled, t = None, distance, problem.beside(t, 4)
            else:
                raise _cannot_pass(t)
    if not pieces:
        raise _cannot_pass(problem.t0)
    return pieces


def _cannot_pass(t: float) -> Refusal:
    return Refusal(
        f"the sensitivities of this problem cannot be integrated past t = {t:.6g}",
        "They may grow without bound there. Stop the integration earlier, or smooth the right-hand side.",
    )


def _require_smooth(probe: _Probe, problem: _Problem, solution: Any, with_slopes: bool, on_time: bool) -> None:
    def rate(t: float, reached: float | None = None) -> Any:
        joint = np.concatenate((solution(t if reached is None else reached)[: probe.count], probe.weights, [0.0]))
        if with_slopes:
            return finite(probe.rate(t, joint))
        here = probe.callback.at(np.float64(t), joint[: probe.count])
        return np.zeros(probe.count) if here is None else finite(here.value)

    points = np.unique([*solution.ts, *(start for start, _ in problem.segments())])
    for before, after in jumps(rate, points):
        at_first = rate(before)
        whole, by_state = np.abs(rate(after) - at_first), np.abs(rate(before, after) - at_first)
        if on_time or np.any((by_state > whole / 2) & (by_state > 1e-6 * np.abs(at_first))):
            raise Refusal(
                f"the right-hand side, or its slope, jumps near t = {before:.6g}, a time that may move with a source",
                "Integrate up to the switch and start again from there, or smooth it, as with np.tanh.",
            )


def _require_agreement(problem: _Problem, solution: Any, times: Any, theirs: Any) -> None:
    """The slopes of one solution say nothing about another.

    Errors add up over the steps, so the margin is wide. At a loose tolerance, an oscillation may also drift in phase,
    as long as the solver's whole path keeps to the same course.
    """
    count = len(problem.y0)
    ours = solution(times)[:count].T
    sizes = np.maximum(np.max(np.abs(ours), axis=0), problem.peaks)
    margins = np.clip(1e3 * problem.asked, 0.01, 0.25) * sizes + 1e2 * problem.atol

    def keeps_course(distance: float, state: Any) -> bool:
        nearby = solution(problem.time(distance * (1 + min(40 * problem.asked, 0.04) * np.linspace(-1, 1, 33))))[:count]
        return bool(np.all((np.min(nearby, axis=1) - margins <= state) & (state <= np.max(nearby, axis=1) + margins)))

    apart = np.argwhere(~(np.abs(ours - theirs) <= margins))
    rows, path = np.unique(apart[:, 0]), np.flatnonzero(problem.distances <= problem.span)[::_STRIDE]
    distances = np.concatenate((problem.distance(times[rows]), problem.distances[path]))
    if len(apart) and not all(map(keeps_course, distances, np.concatenate((theirs[rows], problem.states[path])))):
        n, state = apart[0]
        raise Refusal(
            f"the solver gives {theirs[n, state]:.6g} for state {state} at t = {times[n]:.6g}, "
            f"where the more accurate integration for its derivative gives {ours[n, state]:.6g}",
            "It may have stepped over a pulse, lost its accuracy or given up. "
            "Limit its step (`max_step` or `hmax`), tighten `rtol` and `atol`, or integrate over a shorter span.",
        )


def _steps(probe: _Probe, problem: _Problem, pieces: list[Any], times: Any, stiff: bool) -> Steps:
    starts, ends = np.array([(piece.t_old, piece.t) for piece in pieces]).T
    lengths = ends - starts
    within = np.minimum(np.searchsorted(problem.sign * ends, problem.sign * times), len(pieces) - 1)
    firsts = np.searchsorted(within, np.arange(len(pieces) + 1))
    along = np.clip((times - starts[within]) / lengths[within], 0.0, 1.0)[:, None]
    if not stiff:
        return Steps(starts, lengths, firsts, along ** np.arange(1, 5) @ integrate.RK45.P.T)
    stage_times, powers = starts[:, None] + lengths[:, None] * RADAU.c, np.arange(1, 4)
    stages = np.array([piece(each)[: probe.count].T for piece, each in zip(pieces, stage_times, strict=True)])
    factors = [_newton_factors(probe, *step) for step in zip(lengths, stage_times, stages, strict=True)]
    return Steps(starts, lengths, firsts, along**powers @ np.linalg.inv(RADAU.c[:, None] ** powers), stages, factors)


def _newton_factors(probe: _Probe, length: float, times: Any, stages: Any) -> Any:
    jacobians = np.array(list(map(probe.jacobian, times, stages)))
    blocks = np.einsum("ij,jmn->imjn", length * RADAU.a, jacobians).reshape(stages.size, stages.size)
    try:
        return factorised(sparse.csc_array(np.eye(stages.size) - blocks))
    except RuntimeError:
        raise Refusal(f"the right-hand side has no finite derivative near t = {times[0]:.6g}", "Smooth it.") from None
