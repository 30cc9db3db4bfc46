"""`solve_ivp` and `odeint`, by their sensitivities.

The value is SciPy's. The derivatives are those of a second integration, whose steps `runtime.solvers.odes` chooses for
them. Its Runge-Kutta equations are differentiated like any others that a solver has solved, so all that the compiler
sees of it is one call of the right-hand side at each stage. Between the steps, the solution is a polynomial in time.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import as_vector, constants_in, finish, quietly, sites_for, survey, unpacked, workshop
from s2sgrad.rules.define import composite, order
from s2sgrad.rules.models import may_vary
from s2sgrad.rules.newton import inverse_of, stepped
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.rules.scipy.roots import Report
from s2sgrad.runtime.checkpoints import checkpointed
from s2sgrad.runtime.models import again, followed, pinned, plainly, typed
from s2sgrad.runtime.solvers.inverses import implied
from s2sgrad.runtime.solvers.odes import reports
from s2sgrad.runtime.solvers.odes.flow import Flow
from s2sgrad.runtime.solvers.odes.path import Trajectory
from s2sgrad.runtime.solvers.odes.polynomials import evaluated
from s2sgrad.runtime.solvers.probes import Callback

# The forms of a right-hand side. Each takes and gives a real vector, in which a complex number has two places.


def _time_first(f: Any, args: Any, t: Array, y: Array) -> Array:
    return as_vector(quietly(lambda: f(t, y.copy(), *args))) + np.zeros(len(y))


def _state_first(f: Any, args: Any, t: Array, y: Array) -> Array:
    return as_vector(quietly(lambda: f(y.copy(), t, *args))) + np.zeros(len(y))


def _as_column(f: Any, args: Any, t: Array, y: Array) -> Array:
    return as_vector(quietly(lambda: f(t, y[:, None].copy(), *args))) + np.zeros(len(y))


def _complex(f: Any, args: Any, t: Array, y: Array) -> Array:
    return _split(as_vector(quietly(lambda: f(t, _joined(y), *args))) + np.zeros(len(y) // 2, complex))


def _complex_column(f: Any, args: Any, t: Array, y: Array) -> Array:
    return _split(as_vector(quietly(lambda: f(t, _joined(y)[:, None], *args))) + np.zeros(len(y) // 2, complex))


def _split(z: Array) -> Array:
    y = np.zeros(2 * len(z))
    y[::2], y[1::2] = z.real, z.imag
    return y


def _joined(y: Array) -> Array:
    return y[..., ::2] + 1j * y[..., 1::2]


def _rates(form: Any, f: Any, args: Any, times: Array, states: Array) -> Array:
    """In the rows of the increments."""
    rates = np.zeros((len(states), states.shape[1] + 1, states.shape[2]))
    for k in range(len(states)):
        for n in range(states.shape[1]):
            rates[k, n + 1] = form(f, args, times[k, n], states[k, n])
    return rates


def _rows(form: Any, f: Any, args: Any, segment: Any, t0: Any, y0: Array, count: int) -> Array:
    """The rows of a segment's steps after so many Newton steps. Those that tie each step to the last are linear."""
    method, steps = segment.method, segment.steps
    known = typed(steps.rows, np.float64, 3)
    rows = known if count == 1 else _rows(form, f, args, segment, t0, y0, count - 1)
    wanted = _rates(form, f, args, typed(steps.times, np.float64, 2), typed(method.stages, np.float64, 2) @ rows)
    if count > 1:
        wanted[:, 1:] -= rows[:, 1:] / typed(steps.lengths, np.float64, 1)[:, None, None]
    if t0 is None:
        wanted[0, 0] = y0 if count == 1 else y0 - rows[0, 0]
    else:
        start = np.full(1, t0 if int(segment.first) == 0 else float(segment.start))
        wanted[0, 0] = y0 - evaluated(rows, start, segment.polynomials, 0)[0]
    return implied(wanted, segment, known) if count == 1 else rows + implied(wanted, segment, np.zeros(known.shape))


def _integrated(form: Any, f: Any, args: Any, flow: Any, t0: Array, y0: Array) -> Array:
    """The rows of the steps that hold a time which may be asked for."""
    if order() > 2:  # there is one segment, since each order would make the code of a checkpointed loop far longer
        segment = plainly(Flow.segment, flow, 0)
        return _rows(form, f, args, segment, t0 if may_vary(t0) else None, y0, order())[typed(segment.kept, np.intp, 1)]
    end = typed(flow.method.end, np.float64, 1)
    kept, y = np.zeros((int(flow.kept), len(end), len(y0))), y0
    for number in checkpointed(range(int(flow.count))):
        segment = again(Flow.segment, flow, number)
        rows = _rows(form, f, args, segment, t0 if may_vary(t0) else None, y, order())
        chosen, first = typed(segment.kept, np.intp, 1), int(segment.first)
        kept[first : first + len(chosen)] = rows[chosen]
        y = end @ rows[-1]
    return kept


def _at(solution: Any, times: Array) -> Array:
    return evaluated(solution[0], times, solution[1], 0)


def _solution(
    form: Any, f: Any, args: Any, run: Any, facts: Any, settings: Any, t0: Array, y0: Array, asked: Any
) -> Any:
    """What `_at` takes. `asked` has the times and the states of SciPy's result."""
    sites = sites_for(form, may_vary(f), may_vary(args), False, True)
    callback = plainly(Callback, sites, f, args, constants_in(f, args), order())
    needs = may_vary(y0) or may_vary(t0), facts[1], facts[2]
    flow = plainly(Flow, workshop(), form, callback, run, settings, needs, t0, y0, asked)
    return _integrated(form, f, unpacked(args, f, 2), flow, t0, y0), flow.polynomials


def _ended(form: Any, f: Any, args: Any, run: Any, writes: bool, others: Any, last: Array) -> None:
    """What the right-hand side writes is left as the solver's last call left it, and moves with the last state."""
    if writes:
        form(f, args, typed(run.last_time, np.float64, 0), pinned(last, run.last_state))
    finish(run, others, form, f, args, typed(0.0, np.float64, 0), last)


def _crossings(event: Any, held: Any, times: Array) -> Array:
    """The values of an event's function along the solution."""
    args, solution, as_state = held
    states, values = as_state(_at(solution, times)), np.zeros(len(times))
    for n in range(len(times)):
        values[n] = _value_of(event, args, times[n], states[n])
    return values


def _value_of(event: Any, args: Any, t: Array, y: Array) -> Array:
    return np.sum(quietly(lambda: event(t, y.copy(), *args)))


def _times_of(event: Any, held: Any, t0: Array, found: Array) -> Array:
    """Each time of an event is a root."""
    survey(_crossings, event, held, found)
    ground = plainly(reports.Ground, t0)
    reciprocals = typed(inverse_of(_crossings, ground, event, held, found, True, "separate"), np.float64, 1)
    return stepped(lambda times: reciprocals * _crossings(event, held, times), found, order())


def _as_is(y: Array) -> Array:
    return y


@dataclass
class OdeSolution:
    """Stands for SciPy's dense output, and gives its values."""

    original: Any
    solution: Any
    as_state: Any
    ts: Any
    t_min: Any
    t_max: Any

    def __call__(self, t: Array) -> Array:
        """SciPy extrapolates beyond the span, with an error that nothing bounds. There the slope is `nan`."""
        times = np.ravel(np.asarray(t, float))
        doubts = typed(plainly(reports.doubts, self.original, times), np.float64, 1)
        states = self.as_state(_at(self.solution, times) * (1 + doubts[:, None])).T
        return pinned(states if np.ndim(t) else states[:, 0], plainly(self.original, t))

    def __getattr__(self, name: str) -> Any:
        if name not in ("n_segments", "ascending"):
            raise AttributeError(f"the dense output of a solution that is differentiated has no `{name}`")
        return plainly(getattr, self.original, name)


def _in_shares(reached: Array, t0: Array, end: Array) -> Array:
    """The times of the solver's steps keep their shares of the span."""
    if not (may_vary(t0) or may_vary(end)):
        return reached
    return pinned(t0 + typed(plainly(reports.shares_of, reached), np.float64, 1) * (end - t0), reached)


def _pendulum(t: Array, y: Array, damping: Any) -> Array:
    return [y[1], np.cos(t) - damping * y[1] - np.sin(y[0])]


TIGHT = {"rtol": 1e-11, "atol": 1e-12}


@composite(
    integrate.solve_ivp,
    typed=False,
    samples=[
        call(
            _pendulum, (uniform(-0.1, 0), 0.5), normal(2), "DOP853", [uniform(0.1, 0.2), 0.5], args=(normal(),), **TIGHT
        ).then(lambda found: found.y)
    ],
)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Array,
    method: Option = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Array:
    given, initial = () if args is None else tuple(args), np.asarray(y0).flatten()
    if np.iscomplexobj(initial):
        form, as_state, start = _complex_column if vectorized else _complex, _joined, _split(initial)
    else:
        form, as_state, start = _as_column if vectorized else _time_first, _as_is, initial.astype(float)
    facts = survey(form, fun, given, typed(0.0, np.float64, 0), state=start)
    arguments = t_span, y0, method, t_eval, dense_output, events, vectorized, args
    run = plainly(Trajectory, True, start, facts[0], integrate.solve_ivp, fun, *arguments, **options)
    found, t0, end = run.result, t_span[0], t_span[1] * np.float64(1.0)
    settings, asked = plainly(reports.settings_of_ivp, found, method, options), plainly(reports.asked_of_ivp, found)
    solution = _solution(form, fun, given, run, facts, settings, t0, start, asked)
    t_events: Any = None
    y_events: Any = None
    sol = None
    if events is not None:
        t_events, y_events = [], []
        for event in [events] if callable(events) else events:
            held = unpacked(given, event, 2), solution, as_state
            own = _times_of(event, held, t0, typed(found.t_events[len(t_events)], np.float64, 1))
            end = own[-1] if plainly(reports.is_ended_by, found, len(t_events)) else end
            theirs = plainly(np.reshape, found.y_events[len(t_events)], (len(own), len(initial)))
            y_events.append(np.array([*pinned(as_state(_at(solution, own)), theirs)]))  # with no event, it has one axis
            t_events.append(own)
    if dense_output:
        ts = _in_shares(typed(found.sol.ts, np.float64, 1), t0, end)
        sol = OdeSolution(found.sol, solution, as_state, ts, min(ts[0], ts[-1]), max(ts[0], ts[-1]))
    reached = typed(found.t, np.float64, 1)
    times = _in_shares(reached, t0, end) if t_eval is None else np.asarray(t_eval, float)[: len(reached)]
    states = _at(solution, times)
    _ended(form, fun, given, run, facts[0], (events, options), states[-1] if len(states) else start)
    y = pinned(as_state(states).T, found.y)
    return followed("OdeResult", found, t=np.copy(times), y=y, t_events=t_events, y_events=y_events, sol=sol)


class OdeResult(Report):
    kind = "OdeResult"


@composite(
    integrate.odeint,
    typed=False,
    samples=[
        call(_pendulum, normal(2), [0.0, uniform(0.1, 0.2), 0.5], (normal(),), tfirst=True, rtol=1e-13, atol=1e-13)
    ],
)
def odeint(
    func: Any,
    y0: Array,
    t: Array,
    args: Any = (),
    Dfun: Any = None,
    *,
    full_output: Option = 0,
    tfirst: bool = False,
    **options: Any,
) -> Array:
    form, start, times = _time_first if tfirst else _state_first, np.asarray(y0, float).flatten(), np.asarray(t, float)
    facts = survey(form, func, args, typed(0.0, np.float64, 0), state=start)
    arguments = func, y0, t, args, Dfun
    run = plainly(
        Trajectory, tfirst, start, facts[0], integrate.odeint, *arguments, full_output=True, tfirst=tfirst, **options
    )
    found, report = run.result[0], run.result[1]
    settings, asked = plainly(reports.settings_of_odeint, report, options), plainly(reports.Asked, times, found, False)
    states = _at(_solution(form, func, args, run, facts, settings, times[0], start, asked), times)
    _ended(form, func, args, run, facts[0], Dfun, states[-1])
    return (pinned(states, found), report) if full_output else pinned(states, found)
