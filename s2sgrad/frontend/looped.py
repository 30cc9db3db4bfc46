"""Turn functions that call themselves or each other into one loop, which keeps the unfinished calls on lists.

    def power(x, n):                    while True:
        if n == 0:                          if stop == 0:
            return 1.0                          if n == 0:  result = 1.0
        return power(x, n - 1) * n   ->         else:       kept.append(n); stops.append(1); n -= 1; continue
                                            if stop == 1:   n = kept.pop(); result = result * n
                                            if not stops:   return result
                                            stop = stops.pop()

Each recursive call is a *stop*. It has a list for each variable that is read after it, so that a list has one type.
Stops count from 1, and the starts of the functions from 0 downwards.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from types import CodeType

from s2sgrad.frontend import language
from s2sgrad.frontend.language import RESULT, Assign, Literal, Read, Temporary
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.frontend.reentry import call, copied, method, stepped, temporaries, walk
from s2sgrad.ir.syntax import make_list
from s2sgrad.rules.python import protocols

STOP, _STOPS, _FLAGS = "$stop", "$stops", ".flags"


@dataclass(frozen=True)
class Recursion:
    """What the specializer has found out about a function."""

    functions: tuple[language.Function, ...]
    """Itself, and the others through which it calls itself."""
    calls: frozenset[Temporary] = frozenset()
    """The results of the steps at which one of those may call another."""
    steady: frozenset[str] = frozenset()
    """The parameters that each of those calls passes on as they are."""
    doubtful: frozenset[str] = frozenset()
    """The variables that are read after such a call, and that some path to it does not assign."""

    def holder_of(self, function: language.Function, parameter: str) -> str:
        """The variable that passes an argument on. Each function has its own, so that their types stay apart."""
        return parameter if len(self.functions) == 1 else f"${parameter}.{self.functions.index(function)}"

    def holders(self, function: language.Function) -> dict[str, str]:
        return {name: self.holder_of(function, name) for name in parameters(function.code) if name not in self.steady}


@dataclass(eq=False)
class Recur(language.Step):
    """Make a call, unless it turns out to be recursive. In that case, only find its arguments, and its `STOP`."""

    call: language.Call
    target: Temporary
    """Whether it was."""
    arguments: dict[str, Temporary]
    kept: dict[str, Temporary]
    """Whether each variable that is read later has a value."""


def assigned_in(function: language.Function) -> set[str]:
    return {step.name for step in walk([function.body]) if isinstance(step, Assign)}


def parameters(code: CodeType) -> tuple[str, ...]:
    stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


@lru_cache(maxsize=256)
def looped(recursion: Recursion) -> language.Function | None:
    """`None` if a call is in a `try`, a `with` or the test of a `while`, or closures may outlive their call."""
    bodies = [_resumable(function, recursion.calls) for function in recursion.functions]
    if None in bodies:
        return None
    return replace(recursion.functions[0], body=_Loop(recursion, [body for body in bodies if body]).whole())


def _stops_in(step: language.Step, calls: frozenset[Temporary]) -> list[language.Call]:
    return [each for each in walk([step]) if isinstance(each, language.Call) and each.target in calls]


def _resumable(function: language.Function, calls: frozenset[Temporary]) -> language.Block | None:
    """Its body, with all in variables that outlasts a stop."""

    def has_stop(step: language.Step) -> bool:
        return bool(_stops_in(step, calls))

    def is_closed(step: language.Step) -> bool:
        closed = step.test if isinstance(step, language.While) else [step] * isinstance(step, language.Attempt)
        return any(map(has_stop, closed))

    if function.captured - {*function.code.co_freevars} or any(map(is_closed, walk([function.body]))):
        return None
    steps = copied([function.body], partial(stepped, has_stop))
    barriers = [step for step in walk(steps) if isinstance(step, (language.Call, language.While)) and has_stop(step)]
    (body,) = copied(steps, partial(_spilled, _crossing(steps, barriers)))
    assert isinstance(body, language.Block)
    return body


def _crossing(steps: language.Body, barriers: Collection[language.Step]) -> dict[Temporary, str]:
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
    def __init__(self, recursion: Recursion, bodies: list[language.Block]) -> None:
        self.functions, self.bodies, self.span = recursion.functions, bodies, bodies[0].span
        self.homes = {stop: body for body in bodies for stop in _stops_in(body, recursion.calls)}
        self.stops, self.doubtful = list(self.homes), recursion.doubtful
        self.lasting = {*self.functions[0].code.co_freevars, *recursion.steady, RESULT}
        self.holders = {function: recursion.holders(function) for function in self.functions}
        self.varying = [holder for own in self.holders.values() for holder in own.values()]
        self.lists = {
            stop: {name: f"$kept_{name.strip('$')}.{number}" for name in sorted(_read_after(stop, body) - self.lasting)}
            for number, (stop, body) in enumerate(self.homes.items())
        }
        self.trip = language.Block(self.span, [])

    def whole(self) -> language.Block:
        span, whole = self.span, language.Block(self.span, [])
        arms = {
            -number: self._starting(*pair) for number, pair in enumerate(zip(self.functions, self.bodies, strict=True))
        }
        arms.update(enumerate((list(self._resuming(stop)) for stop in self.stops), start=1))
        choice = arms.pop(0)
        for number, arm in arms.items():
            test = call(span, operator.eq, (read := Read(span, Temporary(), STOP)).target, Literal(number))
            choice = [read, test, language.Branch(span, test.target, arm, choice)]
        size = call(span, len, (read := Read(span, Temporary(), _STOPS)).target)
        is_over = call(span, operator.eq, size.target, Literal(0))
        leaving = language.Branch(span, is_over.target, [language.Leave(span, whole)], [])
        self.trip.body += [*choice, read, size, is_over, leaving, *self._popped(_STOPS, STOP)]
        stacks = [pair for lists in self.lists.values() for pair in lists.items()]
        flags = [stack + _FLAGS for variable, stack in stacks if variable in self.doubtful]
        for name in (_STOPS, *(stack for _, stack in stacks), *flags):
            whole.body += [made := call(span, make_list), Assign(span, name, made.target)]
        whole.body += self._copies((holder, name) for name, holder in self.holders[self.functions[0]].items())
        whole.body += [Assign(span, STOP, Literal(0)), language.While(span, [], Literal(True), [self.trip])]
        mark_liveness(whole, self.functions[0].captured)
        return whole

    def _starting(self, function: language.Function, body: language.Block) -> language.Body:
        own = sorted(assigned_in(function) - self.lasting - set(parameters(function.code)))
        taken = self._copies(self.holders[function].items())
        return [*(Assign(self.span, name, None) for name in own), *taken, *copied([body], self._stopping)]

    def _copies(self, pairs: Iterable[tuple[str, str]]) -> Iterator[language.Step]:
        for target, source in (pair for pair in pairs if pair[0] != pair[1]):
            yield (read := Read(self.span, Temporary(), source))
            yield Assign(self.span, target, read.target)

    def _popped(self, stack: str, variable: str) -> language.Body:
        read, popped = method(self.span, stack, "pop")
        return [read, popped, Assign(self.span, variable, popped.target)]

    def _resuming(self, stop: language.Call) -> Iterator[language.Step]:
        for variable, stack in self.lists[stop].items():
            steps = self._popped(stack, variable)
            if variable in self.doubtful:
                read, flag = method(stop.span, stack + _FLAGS, "pop")
                steps = [
                    read,
                    flag,
                    language.Branch(stop.span, flag.target, steps, [Assign(stop.span, variable, None)]),
                ]
            yield from steps
        yield Read(stop.span, stop.target, RESULT)
        yield from copied([self.homes[stop]], self._stopping, after=stop)

    def _stopping(self, stop: language.Step) -> language.Body | None:
        if not isinstance(stop, language.Call) or stop not in self.lists:
            return None
        span, lists = stop.span, self.lists[stop]
        arguments, kept = ({name: Temporary() for name in names} for names in ((*self.varying, STOP), lists))
        recur = Recur(span, stop, Temporary(), arguments, kept)
        descent: language.Body = []
        for variable, stack in lists.items():
            read = Read(span, Temporary(), variable)
            steps = [read, *method(span, stack, "append", read.target)]
            if variable in self.doubtful:
                flag = kept[variable]
                steps = [*method(span, stack + _FLAGS, "append", flag), language.Branch(span, flag, steps, [])]
            descent += steps
        read, number = Read(span, Temporary(), _STOPS), Literal(self.stops.index(stop) + 1)
        descent += [read, call(span, protocols.descend, read.target, number)]
        descent += [
            *(Assign(span, *pair) for pair in recur.arguments.items()),
            Assign(span, RESULT, None),
            language.Leave(span, self.trip),
        ]
        return [recur, language.Branch(span, recur.target, descent, [])]
