"""Trade time for memory where the user asked: compute a stretch of the forward sweep again, just before its adjoint.

`segments` cuts a checkpointed loop into stretches, and `replay` copies a stretch into the backward sweep. What must not
run twice is left out of the copy, which reads its results from the forward sweep like any other stored value.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from itertools import dropwhile, takewhile

from s2sgrad.analysis.storage import Storage
from s2sgrad.errors import Origin
from s2sgrad.ir import checkpoints as marks
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Loop, Node, Op, Region, Value
from s2sgrad.ir.types import Place
from s2sgrad.optimize.checkpoints.replay import Replay, Stretch
from s2sgrad.optimize.checkpoints.segments import cut_into_segments
from s2sgrad.optimize.dead_code import drop_dead_code
from s2sgrad.optimize.editing import defined_in, followed_by, is_call, regions_of, spliced
from s2sgrad.runtime.checkpoints import checkpointed


def apply_checkpoints(function: Region, storage: Storage, *, warn: bool) -> Region:
    """The sweeps must not be linked yet. With `warn`, a checkpoint that has to keep arrays after all says so."""
    if not any(op.function in (checkpointed, marks.begin) for op in function.ops()):
        return function
    function, anchors = cut_into_segments(function)
    scratch: set[Place] = set()
    held: dict[Value, tuple[Origin | None, str]] = {}
    for begin in reversed([op for op in function.ops() if op.function is marks.begin]):  # inner stretches first
        stretch = Stretch(_marked(function, begin, begin.result), anchors.get(begin.result, begin.key), storage)
        for resume in [op for op in function.ops() if op.function is marks.resume and op.args == begin.results]:
            function = _replayed(function, begin, resume, replay := Replay(stretch, resume))
            scratch.update(replay.places.values())
        held |= stretch.held
    function = drop_dead_code(_unmarked(function), scratch=scratch)
    if warn:
        _warn_of(held, function)
    return _detached(function, {node.key: node for node in function.walk()})


def _marked(function: Region, opening: Op, stretch: Value) -> tuple[Node, ...]:
    """The nodes between a mark and its end."""
    nodes = next(
        region.nodes for region in regions_of(function) if any(node.key is opening.key for node in region.nodes)
    )
    rest = list(dropwhile(lambda node: node.key is not opening.key, nodes))[1:]
    return tuple(takewhile(lambda node: not (is_call(node, marks.end) and node.args[0] is stretch), rest))


def _replayed(function: Region, begin: Op, resume: Op, replay: Replay) -> Region:
    adjoint = _marked(function, resume, begin.result)
    again, redirected = replay.serve(adjoint)
    changes = {node.key: [new] for node, new in zip(adjoint, redirected, strict=True)}
    function = spliced(function, {**changes, resume.key: again, begin.key: [begin, *replay.saved_on_entry]})
    return followed_by(function, replay.saved_after)


def _unmarked(function: Region) -> Region:
    """Outside loops, the end of a stretch becomes a place to delete variables."""
    looped = {op.key for node in function.walk() if isinstance(node, Loop) for op in node.ops()}
    changes: dict[object, list[Node]] = {}
    for op in function.ops():
        if op.function is marks.end and op.key not in looped:
            changes[op.key] = [replace(op, function=syntax.release, args=())]
        elif op.function in (marks.begin, marks.end, marks.resume):
            changes[op.key] = []
        elif op.function is checkpointed:
            changes[op.key] = [replace(op, function=syntax.same)]
    return spliced(function, changes)


def _detached(region: Region, nodes: dict[object, Node]) -> Region:
    """A copy of a counted loop that reads nothing from the original is a loop in its own right."""

    def detach(original: Node) -> Node:
        node: Node = original.map_regions(lambda inner: _detached(inner, nodes))
        is_copy = isinstance(node, Loop) and node.mirror is not None and not node.reverse
        if is_copy and node.args[0].type.cls is range and defined_in([nodes[node.mirror]]).isdisjoint(node.free):
            return replace(node, mirror=None)
        return node

    return replace(region, nodes=tuple(map(detach, region.nodes)))


def _warn_of(held: dict[Value, tuple[Origin | None, str]], function: Region) -> None:
    """One warning is enough. It points at the first line whose arrays are kept."""
    for op in function.ops():
        origin, reason = held.get(op.args[0], (None, "")) if op.function is syntax.same else (None, "")
        if origin is not None:
            message = f"a checkpoint saves little memory here, because {reason}. The gradient is right all the same."
            warnings.warn_explicit(message, RuntimeWarning, origin.span.file, origin.span.line)
            return
