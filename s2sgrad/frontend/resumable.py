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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from s2sgrad.errors import Span
from s2sgrad.frontend import language
from s2sgrad.frontend.language import Literal, Operand
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.python import iterators

STATE = "$state"


@dataclass(frozen=True)
class Resumable:
    function: language.Function
    """Its one parameter is `STATE`."""
    kept: tuple[str, ...]
    """The variables that must last from one call to the next."""


@lru_cache(maxsize=256)
def resumable(generator: language.Function) -> Resumable | None:
    """The resumable form of a generator, or `None` if it yields inside `except`, `finally` or `match`, which cannot be
    entered halfway.
    """
    (body,) = _copied([generator.body], _stepped)
    assert isinstance(body, language.Block)
    if any(isinstance(step, language.Attempt) and _yields(step) for step in _walk([body])):
        return None
    mark_liveness(body, generator.captured)
    stops = [step for step in _walk([body]) if isinstance(step, language.Yield)]
    whole, span = language.Block(body.span, []), body.span

    def giving(step: language.Step) -> language.Body | None:
        if not isinstance(step, language.Yield):
            return None
        read, given = _method(step.span, STATE, "give", step.value, Literal(stops.index(step) + 1))
        return [read, given, language.Assign(span, language.RESULT, Literal(True)), language.Leave(span, whole)]

    rests = [_copied([body], giving, after=stop) for stop in (None, *stops)]
    if not all(map(_defines_its_temporaries, rests)):
        return None
    read, last = _method(span, STATE, "wake")
    choice: language.Body = []
    for number in reversed(range(len(rests))):
        test = _call(span, operator.eq, last.target, Literal(number))
        choice = [test, language.Branch(span, test.target, rests[number], choice)]
    whole.body += [read, last, *choice, language.Assign(span, language.RESULT, Literal(False))]
    mark_liveness(whole, generator.captured)
    return Resumable(replace(generator, body=whole), _kept(generator, body, stops))


def _kept(generator: language.Function, body: language.Block, stops: list[language.Yield]) -> tuple[str, ...]:
    """A variable that is captured counts as live everywhere, but that of a comprehension ends with it."""
    lines = [step for step in _walk([body]) if isinstance(step, language.Line) and not _yields(step)]
    renewed = {step.name for step in _walk(lines) if isinstance(step, language.Renew)}
    live = generator.captured.union(*(stop.live for stop in stops))
    return tuple(sorted(live - {*generator.code.co_freevars, *renewed, language.RESULT}))


def _call(span: Span, function: Any, *args: Operand) -> language.Call:
    return language.Call(span, language.Temporary(), Literal(function), list(args), [None] * len(args))


def _method(span: Span, variable: str, name: str, *args: Operand) -> tuple[language.Read, language.Call]:
    read = language.Read(span, language.Temporary(), variable)
    return read, _call(span, Method(name), read.target, *args)


def _stepped(step: language.Step) -> language.Body | None:
    """A `for` loop around a `yield` becomes a `while` loop, which keeps its place in a variable."""
    if not (isinstance(step, language.For) and _yields(step)):
        return None
    span, name = step.span, f"$steps.{sum(map(_yields, _walk(step.body)))}"  # more than for any loop inside it
    start = _call(span, iterators.Steps, step.iterable)
    (read, more), (again, item) = _method(span, name, "advance"), _method(span, name, "latest")
    loop = language.While(span, [read, more], more.target, [again, replace(item, target=step.item), *step.body])
    return [start, language.Assign(span, name, start.target), loop]


def _copied(
    steps: language.Body, change: Callable[[language.Step], language.Body | None], after: language.Step | None = None
) -> language.Body:
    """New steps that do the same, or only what is left to do `after` one of them. `change` may replace any."""
    blocks: dict[language.Block, language.Block] = {}

    def copy(steps: language.Body) -> language.Body:
        return [rebuilt(new, copy) for step in steps for new in change(step) or [step]]

    def rebuilt(step: language.Step, inside: Callable[[language.Body], language.Body]) -> language.Step:
        if isinstance(step, language.Leave):
            return replace(step, block=blocks.get(step.block, step.block))
        if not isinstance(step, language.Block):
            return replace(step, **{name: inside(body) for name, body in _bodies(step).items()})  # type: ignore[arg-type]
        block = blocks[step] = language.Block(step.span, [])
        block.body += inside(step.body)
        return block

    def rest(steps: language.Body) -> language.Body:
        at = next((n for n, step in enumerate(steps) if after in list(_walk([step]))), None)
        return [] if at is None else [*finished(steps[at]), *copy(steps[at + 1 :])]

    def finished(step: language.Step) -> language.Body:
        if isinstance(step, language.Branch):
            return rest(step.then) + rest(step.otherwise)
        if isinstance(step, language.While):
            return rest(step.body) + copy([step])
        return [] if step is after else [rebuilt(step, rest)]

    return copy(steps) if after is None else rest(steps)


def _bodies(step: language.Step) -> dict[str, language.Body]:
    names = ("test", "body", "then", "handler", "otherwise")
    return {name: getattr(step, name) for name in names if hasattr(step, name)}


def _walk(steps: Sequence[language.Step]) -> Iterator[language.Step]:
    for step in steps:
        yield step
        for body in _bodies(step).values():
            yield from _walk(body)


def _yields(step: language.Step) -> bool:
    return any(isinstance(each, language.Yield) for each in _walk([step]))


def _defines_its_temporaries(steps: language.Body) -> bool:
    parts = [(name, part) for step in _walk(steps) for name, part in vars(step).items()]
    defined = {part for name, part in parts if name in ("target", "item", "error")}
    used = [each for _, part in parts for each in (part if isinstance(part, list) else [part])]
    return all(each in defined for each in used if isinstance(each, language.Temporary))
