"""Choose the steps on which the sensitivities of an initial value problem are integrated.

The user's solver controls the error of the solution alone, and strides over an equilibrium whose sensitivities are
busy. So the problem is solved again beside a probe: a linear system with the same rates, driven as the sensitivities
are. The steps of that solution serve the derivatives in every direction.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from s2sgrad.errors import Refusal
from s2sgrad.runtime.scipy.callbacks import Direction, Linearised, Run, find_jump, require_real
from s2sgrad.runtime.scipy.factored import factorised

_EXPLICIT = ("RK23", "RK45", "DOP853")
_LOOSEST, _TIGHTEST = 1e-6, 1e-10
_PATIENCE, _MOST_CALLS = 1500, 30000
"""An explicit method is given up once it is this many calls behind a pace of that many for the whole span."""


class Tableau(NamedTuple):
    a: Any
    c: Any


def _dormand_prince() -> Tableau:
    """Its last stage is at the end of the step."""
    a = np.zeros((7, 7))
    a[:6, :5], a[6, :6] = integrate.RK45.A, integrate.RK45.B
    return Tableau(a, np.append(integrate.RK45.C, 1.0))


def _radau() -> Tableau:
    c, powers = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0]), np.arange(1, 4)
    return Tableau((c[:, None] ** powers / powers) @ np.linalg.inv(c[:, None] ** (powers - 1)), c)


DORMAND_PRINCE, RADAU = _dormand_prince(), _radau()


class Steps(NamedTuple):
    times: Any
    firsts: Any
    """For each step, and one more: the first of the outputs that lie in it."""
    weights: Any
    """For each output, the weights of the increments of its step."""
    stages: Any = None
    """For a stiff problem: the solution at the stages of each step, and the factors of its Newton matrix."""
    factors: Any = None


class _Probe:
    def __init__(self, site: Any, callback: Any, args: Any, times: Any, states: Any) -> None:
        self._problem = site, callback, args
        self._direction, rng = Direction([callback, args]), np.random.default_rng(0)
        self.start = rng.uniform(0.5, 1.0, len(states)) * rng.choice([-1.0, 1.0], len(states))
        span, samples = times[-1] - times[0], rng.uniform(size=8)
        nearest = np.searchsorted((times - times[0]) / span, samples)
        drives = [
            self._drive(self._linearised(times[0] + span * u, states[:, n]))
            for u, n in zip(samples, nearest, strict=True)
        ]
        self._gain = self.start / (abs(span) * (np.max(np.abs(drives)) or 1.0))

    def _linearised(self, t: float, y: Any) -> Linearised:
        return Linearised(*self._problem, np.float64(t), np.array(y))

    def _drive(self, here: Linearised) -> float:
        return self._direction.slope(here.pull(self.start)[1])

    def rate(self, t: float, both: Any) -> Any:
        y, probe = both[: len(self.start)], both[len(self.start) :]
        here = self._linearised(t, y)
        change = np.nan_to_num(here.pull(probe)[0], posinf=0.0, neginf=0.0)
        overgrowth = probe * (probe @ change) / (probe @ probe + 1e8)
        return np.concatenate((here.value, change - overgrowth + self._gain * self._drive(here)))

    def jacobian(self, t: float, y: Any) -> Any:
        return self._linearised(t, y).jacobian()

    def joint_jacobian(self, t: float, both: Any) -> Any:
        """Without the coupling of the two halves, which Newton's method can do without."""
        block = sparse.csc_array(np.nan_to_num(self.jacobian(t, both[: len(self.start)]), posinf=0.0, neginf=0.0))
        whole = sparse.block_diag((block, block.T), "csc")
        return whole if len(both) > 60 else whole.toarray()


def steps_for(
    site: Any,
    run: Run,
    callback: Any,
    args: Any,
    smoothness: int,
    t0: Any,
    y0: Any,
    times: Any,
    states: Any,
    options: Any,
) -> Steps:
    """`states` has a column for each of the `times` that the user's solver reached."""
    require_real(states)
    if len(times) == 0 or times[-1] == t0:
        return Steps(np.array([t0]), np.zeros(1, int), np.zeros((len(times), 7)))
    with np.errstate(all="ignore"):
        probe = _Probe(site, callback, args, np.append(t0, times), np.column_stack((y0, states)))
        solution, stiff = _solve(probe, (t0, times[-1]), y0, options)
        if smoothness:
            _require_smooth(probe, solution, smoothness > 1)
        steps = _steps(probe, solution, times, stiff)
    run.restore()
    return steps


def _solve(probe: _Probe, span: Any, y0: Any, given: Any) -> tuple[Any, bool]:
    asked = np.min(given["rtol"])
    rtol = float(np.clip(asked, _TIGHTEST, _LOOSEST))
    atol = np.broadcast_to(given["atol"], y0.shape) * min(rtol / max(asked, 1e-14), 100.0)
    both = np.concatenate((y0, probe.start))
    options = {"rtol": rtol, "atol": np.append(atol, np.full(len(y0), 1e-2 * rtol)), "max_step": given["max_step"]}
    solution = (
        None
        if given["method"] in ("Radau", "BDF")
        else _explicitly(probe, span, both, options, given["method"] in _EXPLICIT)
    )
    stiff = solution is None
    if solution is None:
        solution = integrate.solve_ivp(probe.rate, span, both, "Radau", None, True, jac=probe.joint_jacobian, **options)
    if not solution.success:
        raise Refusal(
            f"the sensitivities of this problem cannot be integrated past t = {solution.t[-1]:.6g}",
            "They may grow without bound there. Stop the integration earlier, or smooth the right-hand side.",
        )
    return solution, stiff


class _Stiff(Exception):
    """An explicit method would take too many steps."""


def _explicitly(probe: _Probe, span: Any, both: Any, options: Any, chosen: bool) -> Any:
    """`None` if the pace shows that it would need very many steps, unless the user has `chosen` such a method."""
    calls, furthest = 0, 0.0

    def rate(t: float, state: Any) -> Any:
        nonlocal calls, furthest
        calls, furthest = calls + 1, (t - span[0]) / (span[1] - span[0])
        if not chosen and calls > _PATIENCE + _MOST_CALLS * furthest:
            raise _Stiff
        return probe.rate(t, state)

    try:
        return integrate.solve_ivp(rate, span, both, "RK45", None, True, **options)
    except _Stiff:
        return None


def _require_smooth(probe: _Probe, solution: Any, with_slopes: bool) -> None:
    count = len(probe.start)

    def rate(t: float) -> Any:
        both = np.concatenate((solution.sol(t)[:count], probe.start))
        return probe.rate(t, both)[: None if with_slopes else count]

    jump = find_jump(rate, solution.t)
    if jump is not None:
        raise Refusal(
            f"the right-hand side, or its slope, jumps near t = {jump:.6g}, at a time that may move with a source",
            "Integrate up to the switch and start again from there, or smooth it, as with np.tanh.",
        )


def _steps(probe: _Probe, solution: Any, times: Any, stiff: bool) -> Steps:
    grid, count = solution.t, len(probe.start)
    sign, lengths = np.sign(grid[-1] - grid[0]), np.diff(grid)
    within = np.clip(np.searchsorted(sign * grid, sign * times) - 1, 0, len(lengths) - 1)
    firsts, along = np.searchsorted(within, np.arange(len(grid))), ((times - grid[within]) / lengths[within])[:, None]
    if not stiff:
        return Steps(grid, firsts, along ** np.arange(1, 5) @ integrate.RK45.P.T)
    stage_times = grid[:-1, None] + lengths[:, None] * RADAU.c
    stages = solution.sol(stage_times.ravel())[:count].T.reshape(-1, 3, count)
    factors = [_newton_factors(probe, *step) for step in zip(lengths, stage_times, stages, strict=True)]
    powers = np.arange(1, 4)
    return Steps(grid, firsts, along**powers @ np.linalg.inv(RADAU.c[:, None] ** powers), stages, factors)


def _newton_factors(probe: _Probe, length: float, times: Any, stages: Any) -> Any:
    jacobians = np.array(list(map(probe.jacobian, times, stages)))
    blocks = np.einsum("ij,jmn->imjn", length * RADAU.a, jacobians).reshape(stages.size, stages.size)
    try:
        return factorised(sparse.csc_array(np.eye(stages.size) - blocks))
    except RuntimeError:
        raise Refusal(f"the right-hand side has no finite derivative near t = {times[0]:.6g}", "Smooth it.") from None
