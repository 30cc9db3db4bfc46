"""Turn a generator into a function that runs from one `yield` to the next.

    def ramp(x):            if state.stop == 0:  i = 0;   while i < 3: give(i * x, stop=1); i += 1
        i = 0         ->    if state.stop == 1:  i += 1;  while i < 3: give(i * x, stop=1); i += 1
        while i < 3:        return False
            yield i * x
            i += 1

`give` leaves the item and the number of its `yield` in the state, which is an `iterators.Suspended`, and returns true.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import lru_cache

from s2sgrad.frontend import language
from s2sgrad.frontend.language import Literal
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.frontend.reentry import call, copied, method, stepped, temporaries, walk
from s2sgrad.ir import syntax

STATE = "$state"


@dataclass(frozen=True)
class Resumable:
    function: language.Function
    """Its one parameter is `STATE`."""
    kept: tuple[str, ...]
    """The variables that must last from one call to the next."""


@lru_cache(maxsize=256)
def resumable(generator: language.Function, *, is_manager: bool = False) -> Resumable | None:
    """The resumable form of a generator, or `None` if it yields inside `except`, `finally` or `match`, which cannot be
    entered halfway.

    A context manager is always run to its end. So it may yield inside `try`, where its block's error is raised.
    """

    def prepared(step: language.Step) -> language.Body | None:
        if is_manager and isinstance(step, language.Refuse) and step.problem == language.GUARDED_YIELD:
            return [call(step.span, syntax.same, Literal(None))]
        if is_manager and isinstance(step, language.Yield):
            return [step, *method(step.span, STATE, "raise_pending")]
        return stepped(_yields, step)

    (body,) = copied([generator.body], prepared)
    assert isinstance(body, language.Block)
    attempts = [step for step in walk([body]) if isinstance(step, language.Attempt)]
    if any(_yields(step) for each in attempts for step in ([*each.handler, *each.otherwise] if is_manager else [each])):
        return None
    mark_liveness(body, generator.captured)
    stops = [step for step in walk([body]) if isinstance(step, language.Yield)]
    whole, span = language.Block(body.span, []), body.span

    def giving(step: language.Step) -> language.Body | None:
        if not isinstance(step, language.Yield):
            return None
        read, given = method(step.span, STATE, "give", step.value, Literal(stops.index(step) + 1))
        return [read, given, language.Assign(span, language.RESULT, Literal(True)), language.Leave(span, whole)]

    rests = [copied([body], giving, after=stop) for stop in (None, *stops)]
    if not all(map(_defines_its_temporaries, rests)):
        return None
    read, last = method(span, STATE, "wake")
    choice: language.Body = []
    for number in reversed(range(len(rests))):
        test = call(span, operator.eq, last.target, Literal(number))
        choice = [test, language.Branch(span, test.target, rests[number], choice)]
    whole.body += [read, last, *choice, language.Assign(span, language.RESULT, Literal(False))]
    mark_liveness(whole, generator.captured)
    return Resumable(replace(generator, body=whole), _kept(generator, body, stops))


def _kept(generator: language.Function, body: language.Block, stops: list[language.Yield]) -> tuple[str, ...]:
    """A variable that is captured counts as live everywhere, but that of a comprehension ends with it."""
    lines = [step for step in walk([body]) if isinstance(step, language.Line) and not _yields(step)]
    renewed = {step.name for step in walk(lines) if isinstance(step, language.Renew)}
    live = generator.captured.union(*(stop.live for stop in stops))
    return tuple(sorted(live - {*generator.code.co_freevars, *renewed, language.RESULT}))


def _yields(step: language.Step) -> bool:
    return any(isinstance(each, language.Yield) for each in walk([step]))


def _defines_its_temporaries(steps: language.Body) -> bool:
    found = list(map(temporaries, walk(steps)))
    return {each for _, used in found for each in used} <= {each for defined, _ in found for each in defined}
