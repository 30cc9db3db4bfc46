"""Set aside the few trips at the ends of a loop on which a test of its counter comes out otherwise.

    for i in range(n):                      v[0] = u[-1]
        v[i] = u[i - 1]               ->    for i in range(1, n):
                                                v[i] = u[i - 1], which never counts from the end

This is index set splitting. It serves indices that wrap around, clamped ones, and branches for boundary conditions.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir.builder import ACTS, Builder
from s2sgrad.backends.numba.ir.strided import Track
from s2sgrad.backends.numba.passes.steps import Axis, Margins, extent, limits_of
from s2sgrad.backends.numba.routines import instructions, pools
from s2sgrad.ir.editing import copy_of
from s2sgrad.ir.nodes import If, Loop, Op, Region, Value

_WIDEST = 3
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


class Narrower(Exception):
    """A nest must be read again, with these margins for one of its loops."""

    def __init__(self, axis: Axis, margins: Margins) -> None:
        self.key, self.margins = axis.key, margins


def _widen(axis: Axis, *, low: int = 0, high: int = 0) -> None:
    margins = Margins(axis.margins.low + max(low, 0), axis.margins.high + max(high, 0))
    if margins != axis.margins and max(margins) <= _WIDEST and axis.key is not None:
        raise Narrower(axis, margins)


def is_natural(number: Track, path: Sequence[Axis]) -> bool | None:
    """Whether a number is at least 0, if that is the same on all trips between the margins."""
    least, most = (each.literal for each in extent(number, path))
    if (least is not None and least >= 0) or (most is not None and most < 0):
        return least is not None and least >= 0
    if number.axis is not None and abs(number.step) == 1:
        negative, natural = ("low", "high") if number.step > 0 else ("high", "low")
        _widen(path[number.axis], **{negative: -(least or 0)})
        _widen(path[number.axis], **{natural: 0 if most is None else most + 1})
    return None


def outcome(comparison: Any, difference: Track, path: Sequence[Axis]) -> bool | None:
    """The result of comparing two integers, if it is the same on all trips between the margins."""
    signs = {-1, 0, 1}
    for least in (0, 1):
        if comparison(least - 1, 0) != comparison(least, 0):
            holds = is_natural(difference._replace(start=difference.start - least), path)
            signs = signs if holds is None else {sign for sign in signs if (sign >= least) == holds}
    outcomes = {comparison(sign, 0) for sign in signs}
    return outcomes.pop() if len(outcomes) == 1 else None


def wraps_at_ends(index: Affine, track: Track, path: Sequence[Axis]) -> bool:
    """Whether the remainder of an index looks like that of a periodic grid, which is as long as the loop."""
    if track.axis is None or track.step != 1 or (shift := (index - path[track.axis].item).literal) is None:
        return False
    axis = path[track.axis]
    _widen(axis, low=-shift - axis.margins.low, high=shift - axis.margins.high)
    return 0 < abs(shift) <= _WIDEST


def seldom(loop: Loop) -> Region:
    """The loop as it was written, with results of its own, which is not worth making fast."""
    slow = replace(loop, results=tuple(result.twin() for result in loop.results))
    return Region((Op(function=instructions.seldom, effects=ACTS, origin=loop.origin), slow), slow.results)


class Split:
    """A loop as three. The first is written at once, and the last by `finish`."""

    def __init__(self, b: Builder, loop: Loop, margins: Margins) -> None:
        self.b, self.loop, self.middle = b, loop, loop
        self.taped: list[tuple[Value, Value]] = []
        self._last: tuple[Value, Value] | None = None
        if margins == Margins():
            return
        assert loop.sequence.op is not None
        (start, step), stop = limits_of(loop), loop.sequence.op.args[:2][-1]
        before, after = margins if step > 0 else margins[::-1]
        earlier, later = (min, max) if step > 0 else (max, min)
        first, last = b.spell(b.affine(start) + before * step), b.spell(b.affine(stop) - after * step)
        initial, results = loop.initial, loop.results
        if before:
            initial = tuple(result.twin() for result in results)
            self._edge(start, b.integer(earlier, first, stop), loop.initial, initial)
        if after:
            results, self._last = tuple(result.twin() for result in results), (b.integer(later, first, last), stop)
        self.middle = replace(loop, args=(self._range(first, last), loop.tape, *initial), results=results)

    def finish(self) -> None:
        if self._last is not None:
            self._edge(*self._last, self.middle.results, self.loop.results)

    def _range(self, start: Value, stop: Value) -> Value:
        assert self.loop.sequence.op is not None
        return self.b.call(range, range, start, stop, *self.loop.sequence.op.args[2:])

    def _edge(self, start: Value, stop: Value, initial: Sequence[Value], results: tuple[Value, ...]) -> None:
        b, loop, body = self.b, self.loop, copy_of(self.loop.body)
        pairs = zip(body.ops(), loop.body.ops(), strict=True)
        self.taped += [(own.result, model.result) for own, model in pairs if own.function is pools.reserve]
        edge = replace(loop, args=(self._range(start, stop), loop.tape, *initial), regions=(body,), key=object())
        has_trips = b.call(np.bool_, operator.ne, start, stop)
        arms = seldom(edge), Region((), tuple(initial))
        b.nodes.append(If(args=(has_trips,), regions=arms, results=results, origin=loop.origin))
