"""Rewrites for the native back end that only a finished specialisation can call for, or can show to be wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.memory_order import arrays_with_visible_order
from s2sgrad.analysis.ownership import Timeline
from s2sgrad.ir import syntax
from s2sgrad.ir.types import NOTHING, AllocationSite
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.python.carrying import Peeled, UnlikeStarts
from s2sgrad.specialize.python.packing import Lists, Packed, PackedList, Row, joins


@dataclass
class _Proposal:
    is_made: bool = False


def revise(program: Program) -> bool:
    """Propose the tactics once, then withdraw those that fail. Tells whether the function must be specialised again."""
    decisions = program.setting.decisions
    proposal, peeled, packed = decisions.of(_Proposal), decisions.of(Peeled), decisions.of(Packed)
    if proposal.is_made:
        failed = _failed_lists(program)
        for point in failed:
            packed.pop(point, None)
        return bool(failed)
    if program.diagnostics or program.request.taping:
        return False
    proposal.is_made = True
    peeled.update(program.notes.of(UnlikeStarts))
    packed.update(_growing_lists(program))
    return bool(peeled or packed)


def _growing_lists(program: Program) -> dict[int, Row]:
    """The lists of numbers, or of arrays, to which a loop appends."""
    appends = [op for op in program.body.ops() if op.function == syntax.Method("append")]
    if not appends:
        return {}
    points = program.notes.of(Lists).points
    loops, found = Timeline(program.body).loops, {}
    for op in appends:
        items = op.args[0]
        for site in items.type.sites & points.keys():
            row = Row.of(site.rest or NOTHING)
            if row is not None and not site.escaped and items.op is not None and loops[op.key] != loops[items]:
                uses = (each for each in program.body.ops() if each.args and site in each.args[0].type.sites)
                found[points[site]] = replace(
                    row, is_joined=any(joins(each.function, row, each.args[1:]) for each in uses)
                )
    return found


def _failed_lists(program: Program) -> set[int]:
    """Those that are needed after all, that would have seen a write to one of their items, or whose layout shows."""
    lists = program.notes.of(Lists)
    if not lists.packed:
        return set()
    body, heap = program.body, program.heap
    ops = {op.key: op for op in body.ops()}
    made: set[AllocationSite | None] = {op.effects.allocates for op in ops.values()}
    storage = AdjointStorage(body, heap, Activity(body, heap, body.results, certain=False), program.entries, (), ())
    visible = arrays_with_visible_order(body, storage, ())

    def fails(site: AllocationSite, packed: PackedList) -> bool:
        writes = [op for op in packed.writes if op.key in ops]
        is_stale = any(storage.changes_after(op, op.args[-1]) for op in writes)
        return site in made or is_stale or (packed.is_stacked and any(op.args[0] in visible for op in writes))

    return {lists.points[site] for site, packed in lists.packed.items() if fails(site, packed)}
