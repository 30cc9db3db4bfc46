"""Run lists of named passes, and let a person or a test see the IR after each.

A pass is a function from a region to a new region. A stage is a list of passes that share a context, such as the
analyses that they ask. `S2SGRAD_DUMP=cse,licm` prints the time of every pass to standard error, and the IR after those
that it names: by their own name, by their stage's, as `stage.pass`, or as `all`.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from s2sgrad.ir.nodes import Region, link_definitions
from s2sgrad.ir.printer import show

Context = TypeVar("Context")


@dataclass(frozen=True)
class Step:
    """One run of one pass."""

    stage: str
    name: str
    before: Region
    after: Region
    seconds: float
    is_linked: bool
    """False while a backward sweep still reads the values of the forward sweep wherever those are defined."""


OBSERVERS: list[Callable[[Step], None]] = []
"""The callables that are told of every step. The tests put the verifier here."""


def _always(context: Any) -> bool:
    return True


@dataclass(frozen=True)
class Pass(Generic[Context]):
    name: str
    rewrite: Callable[[Region, Context], Region]
    when: Callable[[Context], bool] = _always


@dataclass(frozen=True)
class Stage(Generic[Context]):
    name: str
    passes: Sequence[Pass[Context]]
    is_linked: bool = True

    def run(self, function: Region, context: Context) -> Region:
        for each in self.passes:
            if each.when(context):
                before, start = function, time.perf_counter()
                function = each.rewrite(before, context)
                link_definitions(function)
                step = Step(self.name, each.name, before, function, time.perf_counter() - start, self.is_linked)
                for observe in (_dump, *OBSERVERS):
                    observe(step)
        return function


def _dump(step: Step) -> None:
    if wanted := os.environ.get("S2SGRAD_DUMP"):
        title = f"{step.stage}.{step.name}"
        print(f"== {title}: {1000 * step.seconds:.1f} ms", file=sys.stderr)
        if not {"all", step.stage, step.name, title}.isdisjoint(map(str.strip, wanted.split(","))):
            print(show(step.after), file=sys.stderr)
