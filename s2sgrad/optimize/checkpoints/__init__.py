"""Trade time for memory where the user asked: compute a stretch of the forward sweep again, just before its adjoint.

    for t in checkpointed(range(n)):        for each segment:
        x = step(x); record            ->       record x; run its steps
    for t in reversed(range(n)):            for each segment, last first:
        undo step                               run its steps again from x, recording; undo them

`segments` cuts a checkpointed loop into stretches, and `replay` copies a stretch into the backward sweep. What must not
run twice is left out of the copy, which reads its results from the forward sweep like any other stored value.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import TypeGuard

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.dependence import Writes
from s2sgrad.errors import Origin
from s2sgrad.ir import checkpoints, syntax
from s2sgrad.ir.editing import defined_in, followed_by, is_call, regions_of, spliced
from s2sgrad.ir.nodes import Loop, Node, Op, Region, Value, link_definitions
from s2sgrad.ir.types import AllocationSite
from s2sgrad.optimize.checkpoints.replay import Replay, Stretch
from s2sgrad.optimize.checkpoints.segments import cut_into_segments, is_checkpointed
from s2sgrad.optimize.checkpoints.trajectories import Trajectories, find_trajectories
from s2sgrad.optimize.dce import drop_dead_code
from s2sgrad.runtime.checkpoints import checkpointed


def apply_checkpoints(function: Region, storage: AdjointStorage, *, warn: bool) -> Region:
    """The sweeps must not be linked yet. With `warn`, a checkpoint that has to keep arrays after all says so."""
    if not any(op.function in (checkpointed, checkpoints.begin) for op in function.ops()):
        return function
    function = _without_torn_stretches(function)
    trajectories = _trajectories(function, storage)
    function, anchors = cut_into_segments(function)
    scratch: set[AllocationSite] = set()
    held: dict[Value, tuple[Origin | None, str]] = {}
    for begin in reversed([op for op in function.ops() if op.function is checkpoints.begin]):  # inner stretches first
        link_definitions(function)
        anchor = anchors.get(begin.result, begin.key)
        stretch = Stretch(_marked(function, begin, begin.result), anchor, storage, trajectories[anchor])
        for resume in [op for op in function.ops() if op.function is checkpoints.resume and op.args == begin.results]:
            function = _replayed(function, begin, resume, replay := Replay(stretch, resume))
            link_definitions(function)
            scratch.update(replay.sites.values())
        held |= stretch.held
    function = drop_dead_code(_unmarked(function), scratch=scratch)
    if warn:
        _warn_of(held, function)
    return _detached(function, {node.key: node for node in function.walk()})


def _without_torn_stretches(function: Region) -> Region:
    """What follows an op that may raise inside `try` is nested in its `Try`, which can part a mark from its end."""
    home = {node.key: region for region in regions_of(function) for node in region.nodes}
    opened = {op.result: home[op.key] for op in function.ops() if op.function is checkpoints.begin}
    ended = {
        op.args[0]: home[op.key] for op in reversed(list(function.ops())) if op.function is checkpoints.end
    }  # the first
    torn = {stretch for stretch, region in opened.items() if ended.get(stretch) is not region}
    marked = (op for op in function.ops() if op.function in (checkpoints.begin, checkpoints.end, checkpoints.resume))
    return spliced(function, {op.key: [] for op in marked if not torn.isdisjoint((*op.args, *op.results))})


def _trajectories(function: Region, storage: AdjointStorage) -> dict[object, Trajectories]:
    """The trajectories, by the key of each checkpointed loop and of each mark.

    The limits of a loop are plain only before it is cut.
    """
    writes = Writes(function, storage)
    found: dict[object, Trajectories] = defaultdict(Trajectories)
    for node in function.walk():
        if is_checkpointed(node):
            found[node.key] = find_trajectories([node], node, writes)
        elif is_call(node, checkpoints.begin) and (around := writes.loops.around[node.key]):
            found[node.key] = find_trajectories(_marked(function, node, node.result), around[-1], writes)
    return found


def _marked(function: Region, opening: Op, stretch: Value) -> tuple[Node, ...]:
    """The nodes between a mark and its end."""
    nodes = next(
        region.nodes for region in regions_of(function) if any(node.key is opening.key for node in region.nodes)
    )
    rest = list(dropwhile(lambda node: node.key is not opening.key, nodes))[1:]
    return tuple(takewhile(lambda node: not (is_call(node, checkpoints.end) and node.args[0] is stretch), rest))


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
        if op.function is checkpoints.end and op.key not in looped:
            changes[op.key] = [replace(op, function=syntax.release, args=())]
        elif op.function in (checkpoints.begin, checkpoints.end, checkpoints.resume):
            changes[op.key] = []
        elif op.function is checkpointed:
            changes[op.key] = [replace(op, function=syntax.same)]
    return spliced(function, changes)


def _detached(region: Region, nodes: dict[object, Node]) -> Region:
    """A copy of a counted loop that reads nothing from the original is a loop in its own right.

    A copy inside it that is still tied to its original will read a tape, if only to count its trips.
    """

    def detach(original: Node) -> Node:
        node: Node = original.map_regions(lambda inner: _detached(inner, nodes))
        if not _is_copy(node) or node.sequence.type.cls is not range or any(map(_is_copy, node.body.walk())):
            return node
        return replace(node, mirror=None) if defined_in([nodes[node.mirror]]).isdisjoint(node.free) else node

    return replace(region, nodes=tuple(map(detach, region.nodes)))


def _is_copy(node: Node) -> TypeGuard[Loop]:
    return isinstance(node, Loop) and node.mirror is not None and not node.reverse


def _warn_of(held: dict[Value, tuple[Origin | None, str]], function: Region) -> None:
    """Warn once, at the first line whose arrays are kept in spite of a checkpoint.

    It points at the first line whose arrays are kept.
    """
    for op in function.ops():
        origin, reason = held.get(op.args[0], (None, "")) if op.function is syntax.same else (None, "")
        if origin is not None:
            message = f"a checkpoint saves little memory here, because {reason}. The gradient is right all the same."
            warnings.warn_explicit(message, RuntimeWarning, origin.span.file, origin.span.line)
            return
