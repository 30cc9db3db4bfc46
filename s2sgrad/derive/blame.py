"""Find what stands between a source and the target and cannot be differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.flow import WRITES, Flow
from s2sgrad.analysis.heap import Heap, array_places
from s2sgrad.analysis.ownership import Timeline, is_unsafe_view
from s2sgrad.analysis.storage import Storage
from s2sgrad.errors import Blocker
from s2sgrad.ir.nodes import Op, Region, Role, Value
from s2sgrad.ir.types import NUMBER, Place
from s2sgrad.rules.registry import Elementwise, View
from s2sgrad.runtime.loans import ACROSS_A_WRITE

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


def missing_rules(
    function: Region, flow: Flow, sources: Mapping[Value, str | None], target: str, *, assuming: bool
) -> Iterator[Blocker]:
    """Where only running the code can tell whether a number matters, its adjoint raises the error instead."""
    for op in function.ops():
        if not isinstance(op.rule, Blocker):
            continue
        has_adjoint = op.result.type.only(NUMBER)
        why = _why(op, flow, sources, target)
        if (op.result in flow.certain and (why or not assuming or not op.rule.op)) or (
            op.result in flow.possible and not has_adjoint and not assuming
        ):
            yield replace(op.rule, advice=why + op.rule.advice)


def _why(op: Op, flow: Flow, sources: Mapping[Value, str | None], target: str) -> str:
    for position, arg in enumerate(op.args if op.rule.op else ()):
        if flow.is_active(arg) and (source := flow.first_source(arg, list(sources))) is not None:
            label = op.labels[position] if op.labels else None
            ordinal = _ORDINALS[position] if position < len(_ORDINALS) else f"{position + 1}th"
            which = f"argument `{label}`" if label else "argument" if len(op.args) == 1 else f"{ordinal} argument"
            return f"Its {which} depends on `{sources[source]}`, and its result reaches {target}.\n"
    return ""


def unsafe_views(function: Region, flow: Flow, storage: Storage) -> Iterator[Blocker]:
    """Views whose adjoints are not kept with their bases are right only as long as no write passes between the two."""
    ops = list(function.ops())
    targets = {
        place
        for op in ops
        if op.rule in (*WRITES, Role.STORE) or op.effects.writes
        for arg in op.args[:1]
        for place in arg.type.places & op.effects.writes
    }
    for op in ops:
        if op.origin is None or not op.results:
            continue
        if op.rule is Role.STOP and not targets.isdisjoint(op.result.type.places):
            advice = "It is the same memory as the original, whose gradient would not see the write. Write to a copy."
            yield Blocker("the result of `stop_gradient` is written to", op.origin, advice)
        elif (
            is_unsafe_view(op)
            and flow.is_active(op.result)
            and (not targets.isdisjoint(op.result.type.places) or _outlives_a_write(op, ops, function, storage))
        ):
            yield Blocker(ACROSS_A_WRITE[0], op.origin, ACROSS_A_WRITE[1])


def stale_copies(function: Region, heap: Heap) -> Iterator[Blocker]:
    """`stop_gradient` copies containers, which shows if a copy is read after its original has changed."""
    cuts = [op for op in function.ops() if op.rule is Role.STOP and op.result.type.places & heap.users_cuts]
    cuts = [op for op in cuts if any(map(_is_changed, op.effects.reads))]
    if not cuts:
        return
    ops, timeline = list(function.ops()), Timeline(function)

    def may_follow(later: Op, earlier: Op, about: Value | None) -> bool:
        start = timeline.start[earlier.key]
        return timeline.start[later.key] > timeline.earliest_after(start, timeline.loops[earlier.key], about)

    for cut in cuts:
        originals = set(filter(_is_changed, cut.effects.reads))
        copies = {place for place in heap.reachable([cut.result.type]) if place.cls is not np.ndarray}
        writes = [op for op in ops if op.effects.writes & originals and may_follow(op, cut, _made_here(op.args))]
        readers = [op for op in ops if op.effects.reads & copies]
        is_returned = not copies.isdisjoint(heap.reachable(value.type for value in function.results))
        for write in writes:
            held = ((op, _made_here(op.args)) for op in readers if not _are_apart(op, write))
            if is_returned or any(may_follow(write, cut, copy) and may_follow(op, write, copy) for op, copy in held):
                what = "a container is changed here, and what `stop_gradient` made of it is read afterwards"
                advice = "To keep the old contents, stop a `copy.deepcopy` of it. For the new ones, stop it again."
                assert write.origin is not None
                yield Blocker(what, write.origin, advice)
                break


def _are_apart(reader: Op, write: Op) -> bool:
    """Whether they name different attributes or items. A negative index may be another name for any."""
    if reader.rule is not Role.LOAD or write.rule is not Role.STORE or (len(reader.args), len(write.args)) != (2, 3):
        return False
    first, second = keys = [op.args[1].type.constant for op in (reader, write)]
    are_names = all(isinstance(key, str) for key in keys) and str(first) != str(second)
    return are_names or (all(type(key) is int and key >= 0 for key in keys) and first != second)


def _is_changed(place: Place) -> bool:
    return place.written and place.cls is not np.ndarray


def _made_here(operands: Sequence[Value]) -> Value | None:
    """The new container that the first operand is, or was loaded from. Each trip of a loop has its own."""
    op = operands[0].op if operands else None
    while op is not None and op.rule in (Role.LOAD, Role.SAME):
        op = op.args[0].op
    return op.result if op is not None and (op.rule is Role.STOP or op.effects.allocates is not None) else None


def _outlives_a_write(view: Op, ops: Sequence[Op], function: Region, storage: Storage) -> bool:
    base = [place for place in array_places(view.args[0].type) if any(place in op.effects.writes for op in ops)]
    if not base or not storage.changes_after(view, view.args[0]):
        return False
    readers = [
        node
        for node in function.walk()
        if view.result in node.args or any(view.result in r.results for r in node.regions)
    ]
    return not all(
        isinstance(node, Op)
        and (isinstance(node.rule, Elementwise) or getattr(node.rule, "view", None) is View.NEVER or not node.results)
        and node.rule is not Role.STORE
        and not storage.written_between(view, node, base, function)
        for node in readers
    )
