"""Cut a checkpointed loop, and its adjoint, into an outer loop over segments and an inner loop over steps."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from s2sgrad.ir import checkpoints
from s2sgrad.ir.editing import Run, defined_in, spliced
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Loop, Node, Region, Value
from s2sgrad.ir.types import ARRAY, INERT, INT, Type
from s2sgrad.runtime.checkpoints import checkpointed

_RANGE = Type(INERT, cls=range)
_MARK = Effects(observable=True)


def cut_into_segments(function: Region) -> tuple[Region, dict[Value, object]]:
    """Cut the checkpointed loops, and mark each segment as a stretch.

    Also gives, for the name of each, the key of the loop that it came from.
    """
    anchors: dict[Value, object] = {}
    for key in [node.key for node in function.walk() if is_checkpointed(node)]:
        loops = [node for node in function.walk() if isinstance(node, Loop)]
        (loop,) = (each for each in loops if each.key is key)
        adjoints = [each for each in loops if each.mirror is key and each.reverse]
        stored = defined_in([loop]).difference([loop.item], loop.results)
        stored.intersection_update(value for adjoint in adjoints for value in adjoint.free)
        if stored:
            stretch = Value(Type(INERT))
            anchors[stretch] = key
            function = spliced(function, _cut(loop, adjoints, stretch, _state_per_step(loop, stored)))
    return function, anchors


def is_checkpointed(node: Node) -> TypeGuard[Loop]:
    return isinstance(node, Loop) and node.mirror is None and node.sequence.type.cls is range and _marked(node.sequence)


def _marked(value: Value) -> bool:
    """Whether this is a checkpointed range, or counts the items of one as `enumerate`, `zip` and `reversed` do."""
    op = value.op
    if op is None or op.function not in (checkpointed, range, len, min, operator.getitem):
        return False
    if op.function is operator.getitem:
        return value.type.cls is range and _marked(op.args[0])
    return op.function is checkpointed or any(map(_marked, op.args))


def _state_per_step(loop: Loop, stored: set[Value]) -> float:
    """How many steps store as much as one checkpoint does, were all arrays of one size."""
    written = frozenset().union(*(op.effects.writes for op in loop.ops()))
    state = [*loop.carried, *(value for value in loop.body.free if value.type.sites & written)]
    arrays = [sum(value.type.may_be(ARRAY) for value in values) for values in (state, stored)]
    return round(max(arrays[0], 1) / max(arrays[1], 1), 2)


def _cut(loop: Loop, adjoints: Sequence[Loop], stretch: Value, ratio: float) -> dict[object, list[Node]]:
    """Segments of sqrt(ratio * n) steps make the checkpoints, and the tape of one segment, take the least together."""
    before, inside = Run(loop), Run(loop)
    count = before.make(len, [loop.sequence], INT)
    scaled = count if ratio == 1 else before.make(operator.mul, [Const(ratio), count], Const(ratio).type.widened())
    root = before.make(int, [before.make(math.sqrt, [scaled], Const(ratio).type.widened())], INT)
    stride = before.make(operator.add, [root, Const(1)], INT, "stride")
    starts = before.make(range, [Const(0), count, stride], _RANGE, "starts")

    start = Value(INT, "start")
    bounds = [start, inside.make(operator.add, [start, stride], INT), Const(None)]
    part = inside.make(slice, bounds, Type(INERT, cls=slice))
    segment = inside.make(operator.getitem, [loop.sequence, part], _RANGE, "segment")
    inside.do(checkpoints.begin, results=(stretch,), effects=_MARK)
    outer = _around(loop, starts, start, segment, inside.nodes, stretch)
    changes: dict[object, list[Node]] = {loop.key: [*before.nodes, outer]}

    for adjoint in adjoints:
        first = Run(adjoint)
        first.do(checkpoints.resume, stretch, effects=_MARK)
        sequences = (adjoint.sequence,) * 2 if loop.conditional else (starts, segment)
        nested = _around(adjoint, sequences[0], start.twin(), sequences[1], first.nodes, stretch)
        changes[adjoint.key] = [replace(nested, mirror=outer.key)]
    return changes


def _around(loop: Loop, sequence: Value, item: Value, steps: Value, first: list[Node], stretch: Value) -> Loop:
    """An outer loop that carries the same values, and runs this one over `steps` on each trip."""
    carried, final = (tuple(value.twin() for value in values) for values in (loop.carried, loop.final))
    inner = replace(loop, args=(steps, UNDEFINED, *carried), results=final)
    last = Run(loop).do(checkpoints.end, stretch, effects=_MARK)
    body = Region((*first, inner, last), final, (item, *carried))
    return replace(loop, args=(sequence, UNDEFINED, *loop.initial), regions=(body,), key=object())
