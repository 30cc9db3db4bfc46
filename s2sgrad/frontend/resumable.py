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
from s2sgrad.frontend import core
from s2sgrad.frontend.core import Literal, Operand
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.python import iterators

STATE = "$state"


@dataclass(frozen=True)
class Resumable:
    function: core.Function
    """Its one parameter is `STATE`."""
    kept: tuple[str, ...]
    """The variables that must last from one call to the next."""


@lru_cache(maxsize=256)
def resumable(generator: core.Function) -> Resumable | None:
    """`None` if it yields inside a statement that cannot be entered halfway: `except`, `finally` or `match`."""
    (body,) = _copied([generator.body], _stepped)
    assert isinstance(body, core.Block)
    if any(isinstance(step, core.Attempt) and _yields(step) for step in _walk([body])):
        return None
    mark_liveness(body, generator.captured)
    stops = [step for step in _walk([body]) if isinstance(step, core.Yield)]
    whole, span = core.Block(body.span, []), body.span

    def giving(step: core.Step) -> core.Body | None:
        if not isinstance(step, core.Yield):
            return None
        read, given = _method(step.span, STATE, "give", step.value, Literal(stops.index(step) + 1))
        return [read, given, core.Assign(span, core.RESULT, Literal(True)), core.Leave(span, whole)]

    rests = [_copied([body], giving, after=stop) for stop in (None, *stops)]
    if not all(map(_defines_its_temporaries, rests)):
        return None
    read, last = _method(span, STATE, "wake")
    choice: core.Body = []
    for number in reversed(range(len(rests))):
        test = _call(span, operator.eq, last.target, Literal(number))
        choice = [test, core.Branch(span, test.target, rests[number], choice)]
    whole.body += [read, last, *choice, core.Assign(span, core.RESULT, Literal(False))]
    mark_liveness(whole, generator.captured)
    return Resumable(replace(generator, body=whole), _kept(generator, body, stops))


def _kept(generator: core.Function, body: core.Block, stops: list[core.Yield]) -> tuple[str, ...]:
    """A variable that is captured counts as live everywhere, but that of a comprehension ends with it."""
    lines = [step for step in _walk([body]) if isinstance(step, core.Line) and not _yields(step)]
    renewed = {step.name for step in _walk(lines) if isinstance(step, core.Renew)}
    live = generator.captured.union(*(stop.live for stop in stops))
    return tuple(sorted(live - {*generator.code.co_freevars, *renewed, core.RESULT}))


def _call(span: Span, function: Any, *args: Operand) -> core.Call:
    return core.Call(span, core.Temporary(), Literal(function), list(args), [None] * len(args))


def _method(span: Span, variable: str, name: str, *args: Operand) -> tuple[core.Read, core.Call]:
    read = core.Read(span, core.Temporary(), variable)
    return read, _call(span, Method(name), read.target, *args)


def _stepped(step: core.Step) -> core.Body | None:
    """A `for` loop around a `yield` becomes a `while` loop, which keeps its place in a variable."""
    if not (isinstance(step, core.For) and _yields(step)):
        return None
    span, name = step.span, f"$steps.{sum(map(_yields, _walk(step.body)))}"  # more than for any loop inside it
    start = _call(span, iterators.Steps, step.iterable)
    (read, more), (again, item) = _method(span, name, "advance"), _method(span, name, "latest")
    loop = core.While(span, [read, more], more.target, [again, replace(item, target=step.item), *step.body])
    return [start, core.Assign(span, name, start.target), loop]


def _copied(
    steps: core.Body, change: Callable[[core.Step], core.Body | None], after: core.Step | None = None
) -> core.Body:
    """New steps that do the same, or only what is left to do `after` one of them. `change` may replace any."""
    blocks: dict[core.Block, core.Block] = {}

    def copy(steps: core.Body) -> core.Body:
        return [rebuilt(new, copy) for step in steps for new in change(step) or [step]]

    def rebuilt(step: core.Step, inside: Callable[[core.Body], core.Body]) -> core.Step:
        if isinstance(step, core.Leave):
            return replace(step, block=blocks.get(step.block, step.block))
        if not isinstance(step, core.Block):
            return replace(step, **{name: inside(body) for name, body in _bodies(step).items()})  # type: ignore[arg-type]
        block = blocks[step] = core.Block(step.span, [])
        block.body += inside(step.body)
        return block

    def rest(steps: core.Body) -> core.Body:
        at = next((n for n, step in enumerate(steps) if after in list(_walk([step]))), None)
        return [] if at is None else [*finished(steps[at]), *copy(steps[at + 1 :])]

    def finished(step: core.Step) -> core.Body:
        if isinstance(step, core.Branch):
            return rest(step.then) + rest(step.otherwise)
        if isinstance(step, core.While):
            return rest(step.body) + copy([step])
        return [] if step is after else [rebuilt(step, rest)]

    return copy(steps) if after is None else rest(steps)


def _bodies(step: core.Step) -> dict[str, core.Body]:
    names = ("test", "body", "then", "handler", "otherwise")
    return {name: getattr(step, name) for name in names if hasattr(step, name)}


def _walk(steps: Sequence[core.Step]) -> Iterator[core.Step]:
    for step in steps:
        yield step
        for body in _bodies(step).values():
            yield from _walk(body)


def _yields(step: core.Step) -> bool:
    return any(isinstance(each, core.Yield) for each in _walk([step]))


def _defines_its_temporaries(steps: core.Body) -> bool:
    parts = [(name, part) for step in _walk(steps) for name, part in vars(step).items()]
    defined = {part for name, part in parts if name in ("target", "item", "error")}
    used = [each for _, part in parts for each in (part if isinstance(part, list) else [part])]
    return all(each in defined for each in used if isinstance(each, core.Temporary))
