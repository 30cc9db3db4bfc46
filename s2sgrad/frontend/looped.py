"""Turn a function that calls itself into one loop, which keeps the unfinished calls on lists.

    def power(x, n):                    while True:
        if n == 0:                          if stop == 0:
            return 1.0                          if n == 0:  result = 1.0
        return power(x, n - 1) * n   ->         else:       kept.append(n); stops.append(1); n -= 1; continue
                                            if stop == 1:   n = kept.pop(); result = result * n
                                            if not stops:   return result
                                            stop = stops.pop()

Each recursive call is a *stop*. It has a list for each variable that is read after it, so that a list has one type.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from s2sgrad.frontend import language
from s2sgrad.frontend.language import RESULT, Assign, Literal, Read, Temporary
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.frontend.reentry import call, copied, method, stepped, temporaries, walk
from s2sgrad.ir.syntax import make_list
from s2sgrad.rules.python import protocols

_STOP, _STOPS = "$stop", "$stops"


@dataclass(frozen=True)
class Recursion:
    """What the specializer has found out about a function."""

    calls: frozenset[Temporary] = frozenset()
    """The results of the steps at which it may call itself."""
    steady: frozenset[str] = frozenset()
    """The parameters that each of those calls passes on as they are."""


@dataclass(eq=False)
class Recur(language.Step):
    """Make a call, unless it turns out to be of this function. In that case, only find its arguments."""

    call: language.Call
    target: Temporary
    """Whether it was."""
    arguments: dict[str, Temporary]
    kept: list[str]
    """The variables that must have a value if it was."""


def assigned_in(function: language.Function) -> set[str]:
    return {step.name for step in walk([function.body]) if isinstance(step, Assign)}


@lru_cache(maxsize=256)
def looped(function: language.Function, parameters: tuple[str, ...], recursion: Recursion) -> language.Function | None:
    """`None` if a call is in a `try`, a `with` or the test of a `while`, or closures may outlive their call."""

    def is_stop(step: language.Step) -> bool:
        return isinstance(step, language.Call) and step.target in recursion.calls

    def stops_in(step: language.Step) -> bool:
        return any(map(is_stop, walk([step])))

    def is_closed(step: language.Step) -> bool:
        closed = step.test if isinstance(step, language.While) else [step] * isinstance(step, language.Attempt)
        return any(map(stops_in, closed))

    if function.captured - {*function.code.co_freevars} or any(map(is_closed, walk([function.body]))):
        return None
    steps = copied([function.body], partial(stepped, stops_in))
    barriers = [step for step in walk(steps) if is_stop(step) or (isinstance(step, language.While) and stops_in(step))]
    (body,) = copied(steps, partial(_spilled, _crossing(steps, barriers)))
    assert isinstance(body, language.Block)
    stops = [step for step in walk([body]) if isinstance(step, language.Call) and is_stop(step)]
    varying = [name for name in parameters if name not in recursion.steady]
    lasting = {*function.code.co_freevars, *recursion.steady, RESULT}
    own = sorted(assigned_in(function) - lasting - set(parameters))
    return replace(function, body=_Loop(body, stops, varying, lasting).whole(own, function.captured))


def _crossing(steps: language.Body, barriers: list[language.Step]) -> dict[Temporary, str]:
    """A variable for each temporary that is made before one of these steps, and read after its start."""
    made: dict[Temporary, int] = {}
    found: dict[Temporary, str] = {}
    passed = 0
    for step in walk(steps):
        defined, used = temporaries(step)
        for each in used:
            if made.get(each, passed) < passed:
                found.setdefault(each, f"$tmp.{len(found)}")
        passed += step in barriers
        made.update(dict.fromkeys(defined, passed))
    return found


def _spilled(variables: dict[Temporary, str], step: language.Step) -> language.Body:
    defined, used = ([each for each in found if each in variables] for found in temporaries(step))
    reads = [Read(step.span, each, variables[each]) for each in used]
    return [*reads, step, *(Assign(step.span, variables[each], each) for each in defined)]


def _read_after(stop: language.Call, body: language.Block) -> frozenset[str]:
    return mark_liveness(language.Block(body.span, copied([body], lambda _: None, after=stop)), frozenset())


class _Loop:
    def __init__(self, body: language.Block, stops: list[language.Call], varying: list[str], lasting: set[str]) -> None:
        self.body, self.span, self.stops, self.varying = body, body.span, stops, varying
        self.lists = {
            stop: {name: f"$kept_{name.strip('$')}.{number}" for name in sorted(_read_after(stop, body) - lasting)}
            for number, stop in enumerate(stops)
        }
        self.trip = language.Block(self.span, [])

    def whole(self, own: list[str], captured: frozenset[str]) -> language.Block:
        """`own` are the variables that a new call starts without."""
        span, whole = self.span, language.Block(self.span, [])
        choice: language.Body = [*(Assign(span, name, None) for name in own), *copied([self.body], self._stopping)]
        for number, stop in enumerate(self.stops, start=1):
            test = call(span, operator.eq, (read := Read(span, Temporary(), _STOP)).target, Literal(number))
            choice = [read, test, language.Branch(span, test.target, list(self._resuming(stop)), choice)]
        size = call(span, len, (read := Read(span, Temporary(), _STOPS)).target)
        is_over = call(span, operator.eq, size.target, Literal(0))
        leaving = language.Branch(span, is_over.target, [language.Leave(span, whole)], [])
        self.trip.body += [*choice, read, size, is_over, leaving, *self._popped(_STOPS, _STOP)]
        for name in (_STOPS, *(name for lists in self.lists.values() for name in lists.values())):
            whole.body += [made := call(span, make_list), Assign(span, name, made.target)]
        whole.body += [Assign(span, _STOP, Literal(0)), language.While(span, [], Literal(True), [self.trip])]
        mark_liveness(whole, captured)
        return whole

    def _popped(self, stack: str, variable: str) -> language.Body:
        read, popped = method(self.span, stack, "pop")
        return [read, popped, Assign(self.span, variable, popped.target)]

    def _resuming(self, stop: language.Call) -> Iterator[language.Step]:
        for variable, stack in self.lists[stop].items():
            yield from self._popped(stack, variable)
        yield Read(stop.span, stop.target, RESULT)
        yield from copied([self.body], self._stopping, after=stop)

    def _stopping(self, stop: language.Step) -> language.Body | None:
        if not isinstance(stop, language.Call) or stop not in self.lists:
            return None
        span, lists = stop.span, self.lists[stop]
        recur = Recur(span, stop, Temporary(), {name: Temporary() for name in self.varying}, list(lists))
        descent: language.Body = []
        for variable, stack in lists.items():
            read = Read(span, Temporary(), variable)
            descent += [read, *method(span, stack, "append", read.target)]
        read, number = Read(span, Temporary(), _STOPS), Literal(self.stops.index(stop) + 1)
        descent += [read, call(span, protocols.descend, read.target, number), Assign(span, _STOP, Literal(0))]
        descent += [
            *(Assign(span, *pair) for pair in recur.arguments.items()),
            Assign(span, RESULT, None),
            language.Leave(span, self.trip),
        ]
        return [recur, language.Branch(span, recur.target, descent, [])]
