"""The core language: Python with one operation to a statement, and one way to leave a block.

Operands are temporaries, each assigned once, or literals. Variables are read and assigned by statements of their own.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from s2sgrad.errors import Span


@dataclass(frozen=True, eq=False)
class Temporary:
    pass


@dataclass(frozen=True, eq=False)
class Literal:
    value: Any


Operand = Temporary | Literal


@dataclass(eq=False)
class Step:
    span: Span
    live: frozenset[str] = field(default=frozenset(), init=False)
    """The variables that may be read after it. For a loop, also those that its next trip may read."""


Body = list[Step]


@dataclass(eq=False)
class Read(Step):
    target: Temporary
    name: str


@dataclass(eq=False)
class Assign(Step):
    name: str
    value: Operand | None
    """`None` unbinds the name."""


@dataclass(eq=False)
class ReadGlobal(Step):
    target: Temporary
    name: str


@dataclass(eq=False)
class AssignGlobal(Step):
    name: str
    value: Operand


@dataclass(eq=False)
class Renew(Step):
    """Start a comprehension's variable afresh, so that closures made by an earlier run keep their own."""

    name: str


@dataclass(eq=False)
class Call(Step):
    """A call.

    Operators, subscripts, attributes and literals of containers are calls too, to `operator` and `ir.syntax`.
    """

    target: Temporary
    callee: Operand
    args: list[Operand]
    labels: list[str | None]


@dataclass(eq=False)
class MakeFunction(Step):
    target: Temporary
    code: CodeType
    captured: list[str]
    defaults: list[Operand]
    keyword_defaults: dict[str, Operand]


@dataclass(eq=False)
class Line(Step):
    """One statement of the source. Its temporaries end with it."""

    text: str
    body: Body


@dataclass(eq=False)
class Branch(Step):
    condition: Operand
    then: Body
    otherwise: Body


@dataclass(eq=False)
class Block(Step):
    body: Body


@dataclass(eq=False)
class Leave(Step):
    """Go to the end of an enclosing block: `break`, `continue` and `return`."""

    block: Block


@dataclass(eq=False)
class For(Step):
    item: Temporary
    iterable: Operand
    body: Body
    fills: Operand | None = None
    """An empty list, if each trip ends by appending one item to it."""


@dataclass(eq=False)
class While(Step):
    test: Body
    condition: Operand
    body: Body


@dataclass(eq=False)
class Yield(Step):
    value: Operand


@dataclass(eq=False)
class Attempt(Step):
    """Run `body`; then `handler` if it raised `error`, or else `otherwise`."""

    body: Body
    error: Temporary
    handler: Body
    otherwise: Body
    manager: Operand | None = None
    """The context manager, if this stands for a `with` statement."""
    rescued: frozenset[str] = field(default=frozenset(), init=False)
    """The variables that the handler, or what follows it, may read."""


@dataclass(eq=False)
class Refuse(Step):
    problem: str
    advice: str


RESULT = "$result"
GUARDED_YIELD = "`yield` inside `try` or `with` is not supported"
"""A generator that is dropped there runs its clean-up at a time that nobody can tell."""


@dataclass(eq=False)
class Function:
    code: CodeType
    body: Block
    captured: frozenset[str]
    """The variables that inner functions see."""
    size: int
    refusals: list[Refuse]
    handles_errors: bool
    is_whole: bool = True
    """Otherwise the body holds only some statements of the code."""
