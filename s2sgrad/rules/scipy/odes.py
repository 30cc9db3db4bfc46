"""`solve_ivp` and `odeint`, by their sensitivities.

The value is SciPy's. A Runge-Kutta method, differentiated on fixed steps, is that method applied to the sensitivity
equations; so the derivatives are those of a second integration, on steps that `runtime.scipy.odes` chooses for them
and checks against SciPy's solution.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import may_vary, surely
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.rules.scipy.callbacks import constants_in, resolver_for, survey
from s2sgrad.rules.scipy.roots import Report
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import odes, sparse_solvers
from s2sgrad.runtime.scipy.probes import Callback


def _as_rate(given: Any, y: Array) -> Array:
    return np.ravel(np.asarray(given)) + np.zeros(len(y))


def _time_first(f: Any, args: Any, t: Array, y: Array) -> Array:
    return _as_rate(f(t, np.copy(y), *args), y)


def _state_first(f: Any, args: Any, t: Array, y: Array) -> Array:
    return _as_rate(f(np.copy(y), t, *args), y)


def _explicit_step(rate: Any, t: Array, y: Array, h: Array) -> Array:
    """The increments at the stages, and the state after the step."""
    a, c = typed(odes.DORMAND_PRINCE.a, np.float64, 2), typed(odes.DORMAND_PRINCE.c, np.float64, 1)
    increments, stage = np.zeros((len(c), len(y))), y
    for n in range(len(c)):
        stage = y + a[n] @ increments
        increments[n] = h * rate(t + c[n] * h, stage)
    return increments, stage


def _implicit_step(rate: Any, t: Array, y: Array, h: Array, solution: Any, factors: Any) -> Array:
    """The stages are known. Each Newton step on their equations makes one more order of their derivatives exact."""
    a, c = typed(odes.RADAU.a, np.float64, 2), typed(odes.RADAU.c, np.float64, 1)
    stages = typed(solution, np.float64, 2)
    for _ in range(order()):
        rates = np.zeros(stages.shape)
        for n in range(len(c)):
            rates[n] = rate(t + c[n] * h, stages[n])
        correction = sparse_solvers.solved_by(np.ravel(stages - y - h * (a @ rates)), factors, False)
        stages = pinned(np.asarray(stages - np.reshape(correction, stages.shape), float), solution)
    return stages - y, stages[-1]


def _march(rate: Any, y0: Array, steps: Any, explicit: bool) -> Array:
    """The solution, with a row for each output."""
    starts, lengths = typed(steps.starts, np.float64, 1), typed(steps.lengths, np.float64, 1)
    firsts, weights = typed(steps.firsts, np.intp, 1), typed(steps.weights, np.float64, 2)
    y, outputs = y0, np.zeros((len(weights), len(y0))) + y0
    for n in range(len(starts)):
        t, h = starts[n], lengths[n]
        if explicit or steps.stages is None:
            increments, following = _explicit_step(rate, t, y, h)
        else:
            increments, following = _implicit_step(rate, t, y, h, steps.stages[n], steps.factors[n])
        if firsts[n] < firsts[n + 1]:
            outputs[firsts[n] : firsts[n + 1]] = y + weights[firsts[n] : firsts[n + 1]] @ increments
        y = following
    return outputs


def _carried(rate: Any, t: Array, y: Array, sign: float) -> Array:
    """The state after a step of no length, from where the time `t` is to where it moves; or back."""
    here, moved = typed(t, np.float64, 0), pinned(t * np.float64(1.0), 0.0)
    if order() == 1:
        return y + sign * moved * rate(here, y)
    return _explicit_step(rate, here if sign > 0 else here + moved, y, sign * moved)[1]


def _solution(
    adapter: Any, f: Any, args: Any, run: Any, facts: Any, t0: Array, y0: Array, times: Array, states: Any, options: Any
) -> Any:
    """`states`, which has a row for each of the `times`, with the derivatives of the exact solution."""

    def rate(t: Array, y: Array) -> Array:
        return adapter(f, args, t, y)

    writes, switches, on_time = facts
    site = resolver_for(adapter, may_vary(f), may_vary(args), False, True)
    callback = plainly(Callback, site, f, args, constants_in(f, args), order())
    steps = plainly(odes.steps_for, callback, run, switches * order(), on_time, t0, y0, times, states, options)
    explicit = surely(options["method"] in ("RK23", "RK45", "DOP853"))
    outputs = _march(rate, _carried(rate, t0, y0, -1.0) if may_vary(t0) else y0, steps, explicit)
    if may_vary(times):
        for n in range(len(times)):
            outputs[n] = _carried(rate, times[n], outputs[n], 1.0)
    if writes and adapter is _time_first:
        f(run.last[0], pinned(outputs[-1], run.last[1]), *args)
    elif writes:
        f(pinned(outputs[-1], run.last[0]), run.last[1], *args)
    plainly(Method("check"), run, f, args)
    return pinned(outputs, states)


def _initial(y0: Array) -> Array:
    if np.iscomplexobj(y0):
        unsupported("for a complex state")
    return np.ravel(np.asarray(y0, float))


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
    if events is not None or vectorized:
        unsupported("with `events` or `vectorized=True`")
    given, start = () if args is None else tuple(args), _initial(y0)
    facts = survey(_time_first, fun, given, typed(0.0, np.float64, 0), state=start)
    run = plainly(
        odes.Trajectory,
        True,
        facts[0],
        integrate.solve_ivp,
        fun,
        t_span,
        y0,
        method,
        t_eval,
        dense_output,
        args=args,
        **options,
    )
    t0, reached = t_span[0], typed(run.result.t, np.float64, 1)
    if t_eval is not None:
        times = np.asarray(t_eval, float)[: len(reached)]
    elif may_vary(t0) or may_vary(t_span[1]):  # the solver's steps keep their shares of the span
        length = typed(t_span[1] - t0, np.float64, 0)
        times = pinned(t0 + (reached - reached[0]) / (length + (length == 0)) * (t_span[1] - t0), reached)
    else:
        times = reached
    settings = {
        "method": method,
        "rtol": options.get("rtol", 1e-3),
        "atol": options.get("atol", 1e-6),
        "max_step": options.get("max_step", np.inf),
        "tcrit": None,
    }
    states = typed(np.reshape(run.result.y, (len(start), -1)), np.float64, 2).T
    return followed(
        "OdeResult",
        run.result,
        t=np.copy(times),
        y=_solution(_time_first, fun, given, run, facts, t0, start, times, states, settings).T,
    )


class OdeResult(Report):
    kind = "OdeResult"
    constants = Report.constants | {"t_events", "y_events"}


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
    rtol: Any = None,
    atol: Any = None,
    hmax: float = 0.0,
    tfirst: bool = False,
    **options: Any,
) -> Array:
    adapter, start, times = _time_first if tfirst else _state_first, _initial(y0), np.asarray(t, float)
    facts = survey(adapter, func, args, typed(0.0, np.float64, 0), state=start)
    run = plainly(
        odes.Trajectory,
        tfirst,
        facts[0],
        integrate.odeint,
        func,
        y0,
        t,
        args,
        Dfun,
        full_output=full_output,
        rtol=rtol,
        atol=atol,
        hmax=hmax,
        tfirst=tfirst,
        **options,
    )
    settings = {
        "method": "LSODA",
        "rtol": 1.49e-8 if rtol is None else rtol,
        "atol": 1.49e-8 if atol is None else atol,
        "max_step": hmax or np.inf,
        "tcrit": options.get("tcrit"),
    }
    states = typed(run.result[0] if full_output else run.result, np.float64, 2)
    solution = _solution(adapter, func, args, run, facts, times[0], start, times, states, settings)
    return (solution, run.result[1]) if full_output else solution
