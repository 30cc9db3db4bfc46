"""Ops that a kernel has Python run, and the journal that keeps their side effects from happening twice.

A kernel that gives up is run again from its start, in Python. What it had Python do by then cannot be undone, so that
second run takes those results from the journal, and does only the rest.
"""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize, raises_nothing
from s2sgrad.backends.numba.runtime.forms import Array, Form
from s2sgrad.backends.numba.runtime.listings import function_of
from s2sgrad.backends.numba.runtime.memory import Frame, Mail
from s2sgrad.backends.numba.runtime.streams import set_state


class Acts(enum.Enum):
    """What an op does besides giving its results."""

    NOTHING = enum.auto()
    DRAWS = enum.auto()
    """It draws from a generator that the kernel holds. A restart rewinds that, and draws again."""
    SHOWS = enum.auto()
    """It has a side effect, or its result may differ next time."""
    ANYTHING = enum.auto()
    """It runs code that is out of sight, which may draw too."""


_Entry = tuple["Callback", Any, Sequence[Any], Sequence[tuple[Any, Any]]]
"""A callback; its results or its exception; the arrays that it wrote; and the states of the generators after it."""


@dataclass(eq=False)
class Callback:
    """The request to run one op."""

    listing: Any
    inputs: Sequence[Form]
    outputs: Sequence[Form]
    acts: Acts
    written: Sequence[int] = ()
    """The positions of the arrays that it may write to."""
    may_keep: bool = False
    """Whether it may hold on to an array, which must then be a copy of the kernel's."""
    may_set_errors: bool = False
    """Whether it may change `np.errstate`, which takes longer to ask than most ops do to run."""

    @cached_property
    def function(self) -> Callable[..., Any]:
        return function_of(self.listing)

    @cached_property
    def _question(self) -> Mail:
        return Mail([cls for form in self.inputs for cls in form.leaving])

    @cached_property
    def _answer(self) -> Mail:
        return Mail([cls for form in self.outputs for cls in form.entering])

    @cached_property
    def _shows_objects(self) -> bool:
        return any(each.needs_memory and not isinstance(each, Array) for form in self.inputs for each in form.walk())

    @cached_property
    def _kept(self) -> list[int]:
        """The positions of the operands whose arrays must be copied."""
        holding = [n for n, form in enumerate(self.inputs) if any(isinstance(each, Array) for each in form.walk())]
        return [n for n in holding if self.may_keep and n not in self.written]

    def __call__(self, frame: Frame) -> None:
        if self._shows_objects:
            with frame.crossing.showing():
                operands = self._operands(frame)
        else:
            operands = self._operands(frame)
        if self.acts is Acts.NOTHING:
            results = self.function(*operands)
        elif self.acts is Acts.SHOWS or "streams" not in vars(frame.crossing):
            results = self._run(frame, operands, tuple)
        else:
            with frame.crossing.streams.lent():
                results = self._run(frame, operands, frame.crossing.streams.states)
        if self.may_set_errors and not raises_nothing():
            raise Deoptimize
        numbers: list[Any] = []
        for form, result in zip(self.outputs, results):  # noqa: B905, since a keyword makes it slower
            numbers += form.split(np.require(result, None, ("C", "O")) if type(form) is Array else result, frame)
        frame.latest[self] = numbers
        self._answer.write(frame.block, numbers)

    def _operands(self, frame: Frame) -> list[Any]:
        parts = self._question.read(frame.block)
        operands = [form.join(parts, frame) for form in self.inputs]
        for position in self._kept:
            operands[position] = _unpooled(operands[position], frame)
        return operands

    def _run(self, frame: Frame, operands: Sequence[Any], states: Callable[[], Any]) -> Any:
        outcome: Any = None
        try:
            outcome = self.function(*operands)
        except BaseException as error:
            outcome = error
            raise
        finally:
            if self.acts is not Acts.DRAWS:
                written = self.written and [operands[n].copy() for n in self.written]
                frame.journal.append((self, outcome, written, states()))
        return outcome


def _unpooled(operand: Any, frame: Frame) -> Any:
    if type(operand) in (tuple, list):
        return type(operand)(_unpooled(item, frame) for item in operand)
    return operand.copy() if type(operand) is np.ndarray and frame.is_pooled(operand) else operand


def replayed(journal: deque[_Entry], callback: Callback, *operands: Any) -> Any:
    """Run an op, unless the kernel has. If rounding has led Python along another path, the journal ends there."""
    if journal and journal[0][0] is not callback:
        journal.clear()
    if not journal:
        results = callback.function(*operands)
    else:
        _, results, written, states = journal.popleft()
        for position, contents in zip(callback.written, written, strict=True):
            operands[position][...] = contents
        for pair in states:
            set_state(*pair)
        if isinstance(results, BaseException):
            raise results
    return results[0] if len(results) == 1 else results


def step(iterator: Any) -> tuple[bool, Any]:
    """Whether there is another item, and that item."""
    item = next(iterator, step)
    return (False, None) if item is step else (True, item)


def replayed_items(journal: deque[_Entry], callback: Callback, iterator: Any) -> Iterator[Any]:
    """The items for a loop, each of which `callback` takes with `step`."""
    while (pair := replayed(journal, callback, iterator))[0]:
        yield pair[1]
