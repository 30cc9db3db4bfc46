"""Find what stands between a source and the target and cannot be differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from s2sgrad.analysis.flow import WRITES, Flow
from s2sgrad.analysis.heap import array_places
from s2sgrad.analysis.ownership import is_unsafe_view
from s2sgrad.analysis.storage import Storage
from s2sgrad.errors import Blocker
from s2sgrad.ir.nodes import Op, Region, Role, Value
from s2sgrad.ir.types import NUMBER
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
        why = _why(op, flow, sources, target) if op.rule.op else ""
        if (op.result in flow.certain and (why or not assuming or not op.rule.op)) or (
            op.result in flow.possible and not has_adjoint and not assuming
        ):
            yield replace(op.rule, advice=why + op.rule.advice)


def _why(op: Op, flow: Flow, sources: Mapping[Value, str | None], target: str) -> str:
    for position, arg in enumerate(op.args):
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
