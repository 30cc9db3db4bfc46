"""What must hold for the slopes of our solution to be those of the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.solvers.odes.course import Problem
from s2sgrad.runtime.solvers.probes import finite, jumps

_WIDEST = 0.25
Solution = Callable[[Any], Any]
"""Takes places to the states there."""


def cannot_pass(t: float) -> Refusal:
    return Refusal(
        f"the sensitivities of this problem cannot be integrated past t = {t:.6g}",
        "They may grow without bound there. Stop the integration earlier, or smooth the right-hand side.",
    )


def require_smooth(problem: Problem, solution: Solution, rates: Any, mesh: Any, on_time: bool) -> None:
    """The `rates` must have no jump that moves with a source. One that time alone sets off can only if `on_time`."""

    def along(places: Any, reached: Any = None) -> Any:
        states = solution(places if reached is None else reached)
        return finite(rates(problem.times(places), states))

    before, after = jumps(along, mesh)
    if not len(before):
        return
    at_first = along(before)
    whole, by_state = np.abs(along(after) - at_first), np.abs(along(before, after) - at_first)
    for n in np.flatnonzero(on_time | np.any((by_state > whole / 2) & (by_state > 1e-6 * np.abs(at_first)), axis=1)):
        raise Refusal(
            f"the right-hand side, or its slope, jumps near t = {problem.sign * before[n]:.6g}, "
            "a time that may move with a source",
            "Integrate up to the switch, or stop there with an event, and start again; or smooth it, as with np.tanh.",
        )


def require_agreement(problem: Problem, solution: Solution, mesh: Any, places: Any, theirs: Any) -> None:
    """The slopes of one solution say nothing about another.

    Errors add up over the steps, so the margin is wide. As long as the solver's path keeps to the same course, an
    oscillation may also drift in phase, and what it interpolates between long steps may be further off.
    """
    ours = solution(places)
    sizes = np.maximum(np.abs(ours).max(axis=0, initial=0.0), problem.peaks)
    margins = min(max(1e3 * problem.asked, 0.01), _WIDEST) * sizes + 1e2 * problem.atol
    is_close = np.abs(ours - theirs) <= margins
    if is_close.all():
        return
    drifts = min(40 * problem.asked, 0.04) * np.linspace(-1, 1, 33)

    def keeps_course(place: float, state: Any, margin: Any) -> bool:
        window = np.clip(place + (place - problem.start) * drifts, mesh[0], mesh[-1])
        nearby = solution(np.append(window, mesh[mesh.searchsorted(window[0]) : mesh.searchsorted(window[-1])]))
        return bool(np.all((nearby.min(axis=0) - margin <= state) & (state <= nearby.max(axis=0) + margin)))

    apart, wide = np.argwhere(~is_close), _WIDEST * sizes + 1e2 * problem.atol
    path = np.flatnonzero((mesh[0] <= problem.places) & (problem.places <= mesh[-1]))[::-5]
    doubted = [(problem.places[n], problem.states[n], margins) for n in path]
    doubted += [(places[n], theirs[n], wide if places[n] < problem.places[-1] else margins) for n in set(apart[:, 0])]
    if not all(keeps_course(*each) for each in doubted):
        n, state = apart[0]
        raise Refusal(
            f"the solver gives {theirs[n, state]:.6g} for state {state} at t = {problem.sign * places[n]:.6g}, "
            f"where the more accurate integration for its derivative gives {ours[n, state]:.6g}",
            "It may have stepped over a pulse, lost its accuracy or given up. "
            "Limit its step (`max_step` or `hmax`), tighten `rtol` and `atol`, or integrate over a shorter span.",
        )
