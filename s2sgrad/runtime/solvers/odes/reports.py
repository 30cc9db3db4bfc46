"""What `solve_ivp` and `odeint` were told and have found, in one form."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.runtime.solvers.odes.path import as_real


class Settings(NamedTuple):
    method: Any
    rtol: Any
    atol: Any
    max_step: Any
    tcrit: Any
    is_stiff: Any
    """Whether the solver took the problem for stiff."""
    pattern: Any = None


class Asked(NamedTuple):
    times: Any
    """Those that the result has, in any order."""
    states: Any
    """The solver's row for each."""
    is_dense: bool
    """Whether any other time may be asked for."""


def settings_of_ivp(found: Any, method: Any, options: dict[str, Any]) -> Settings:
    tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)
    pattern = None if np.iscomplexobj(found.y) else options.get("jac_sparsity")
    return Settings(getattr(method, "__name__", method), *tolerances, None, found.nlu > 0, pattern)


def settings_of_odeint(report: dict[str, Any], options: dict[str, Any]) -> Settings:
    rtol, atol = (1.49e-8 if options.get(name) is None else options[name] for name in ("rtol", "atol"))
    return Settings("LSODA", rtol, atol, options.get("hmax") or np.inf, options.get("tcrit"), report["nje"].any())


def asked_of_ivp(found: Any) -> Asked:
    times, states = [np.asarray(found.t, float)], [np.transpose(found.y)]
    if found.t_events is not None:
        times, states = times + found.t_events, states + found.y_events
    if found.sol is not None:
        times, states = [*times, found.sol.ts], [*states, found.sol(found.sol.ts).T]
    states = [each for each in states if len(each)] or [np.zeros((0, 0))]
    return Asked(np.concatenate(times), as_real(np.concatenate(states)), found.sol is not None)


def is_ended_by(found: Any, number: int) -> bool:
    """Whether it is this event at which the solver stopped. Only the times of the solver's own steps depend on that."""
    own, steps = found.t_events[number], found.t if found.sol is None else found.sol.ts
    return bool(found.status == 1 and len(own) and len(steps) and own[-1] == steps[-1])


def shares_of(times: Any) -> Any:
    """How far along the span each time is."""
    length = times[-1] - times[0]
    return (times - times[0]) / length if length else np.linspace(0.0, 1.0, len(times))


def doubts(solution: Any, times: Any) -> Any:
    """Zero for each time within the span of a dense output, and `nan` for any other."""
    margin = 1e-9 * (solution.t_max - solution.t_min)
    return np.where((solution.t_min - margin <= times) & (times <= solution.t_max + margin), 0.0, np.nan)


class Ground:
    """Stands for the search for the times of an event."""

    def __init__(self, start: float) -> None:
        self._start = start

    def spread(self, times: Any) -> Any:
        return np.abs(times - self._start)

    def undone(self, *_: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
