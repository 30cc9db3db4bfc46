"""Copy the steps of a function so that it can stop in the middle, and go on from there later."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from s2sgrad.errors import Span
from s2sgrad.frontend import language
from s2sgrad.frontend.language import Literal, Operand
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.python import iterators


def call(span: Span, function: Any, *args: Operand) -> language.Call:
    return language.Call(span, language.Temporary(), Literal(function), list(args), [None] * len(args))


def method(span: Span, variable: str, name: str, *args: Operand) -> tuple[language.Read, language.Call]:
    read = language.Read(span, language.Temporary(), variable)
    return read, call(span, Method(name), read.target, *args)


def stepped(stops_in: Callable[[language.Step], bool], step: language.Step) -> language.Body | None:
    """A `for` loop around a stop becomes a `while` loop, which keeps its place in a variable."""
    if not (isinstance(step, language.For) and stops_in(step)):
        return None
    span, name = step.span, f"$steps.{sum(map(stops_in, walk(step.body)))}"  # more than for any loop inside it
    start = call(span, iterators.Steps, step.iterable)
    (read, more), (again, item) = method(span, name, "advance"), method(span, name, "latest")
    loop = language.While(span, [read, more], more.target, [again, replace(item, target=step.item), *step.body])
    return [start, language.Assign(span, name, start.target), loop]


def copied(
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
            return replace(step, **{name: inside(body) for name, body in bodies(step).items()})  # type: ignore[arg-type]
        block = blocks[step] = language.Block(step.span, [])
        block.body += inside(step.body)
        return block

    def rest(steps: language.Body) -> language.Body:
        at = next((n for n, step in enumerate(steps) if after in list(walk([step]))), None)
        return [] if at is None else [*finished(steps[at]), *copy(steps[at + 1 :])]

    def finished(step: language.Step) -> language.Body:
        if isinstance(step, language.Branch):
            return rest(step.then) + rest(step.otherwise)
        if isinstance(step, language.While):
            return rest(step.body) + copy([step])
        if isinstance(step, language.Attempt):
            return [replace(step, body=rest(step.body), handler=copy(step.handler), otherwise=copy(step.otherwise))]
        return [] if step is after else [rebuilt(step, rest)]

    return copy(steps) if after is None else rest(steps)


def bodies(step: language.Step) -> dict[str, language.Body]:
    names = ("test", "body", "then", "handler", "otherwise")
    return {name: getattr(step, name) for name in names if hasattr(step, name)}


def walk(steps: Sequence[language.Step]) -> Iterator[language.Step]:
    for step in steps:
        yield step
        for body in bodies(step).values():
            yield from walk(body)


def temporaries(step: language.Step) -> tuple[list[language.Temporary], list[language.Temporary]]:
    """Those that the step itself defines, and those that it reads."""
    defined: list[language.Temporary] = []
    used: list[language.Temporary] = []
    for name, part in vars(step).items():
        parts = part if isinstance(part, list) else part.values() if isinstance(part, dict) else [part]
        found = defined if name in ("target", "item", "error") else used
        found += [each for each in parts if isinstance(each, language.Temporary)]
    return defined, used
