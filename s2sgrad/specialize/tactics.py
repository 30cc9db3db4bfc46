"""Rewrites for the native back end that only a finished specialisation can call for, or can show to be wrong."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.memory_order import arrays_with_visible_order
from s2sgrad.analysis.ownership import Timeline
from s2sgrad.ir import syntax
from s2sgrad.ir.types import NOTHING, AllocationSite
from s2sgrad.specialize.packing import PackedList, Row

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer
    from s2sgrad.specialize.program import Program


@dataclass
class Tactics:
    """Both kinds are named by their sites, which stay the same when the function is specialised afresh."""

    peeled: set[int] = field(default_factory=set)
    """The loops whose first trip stands apart; see `carrying`."""
    packed: dict[int, Row] = field(default_factory=dict)
    """The lists that are kept as arrays; see `packing`."""
    _proposed: bool = False

    def revise(self, program: Program, s: Specializer) -> bool:
        """Whether the function must be specialised again."""
        if self._proposed:
            failed = _failed_lists(program, s)
            self.packed = {point: row for point, row in self.packed.items() if point not in failed}
            return bool(failed)
        if program.diagnostics or s.tapes is not None:
            return False
        self._proposed, self.peeled, self.packed = True, s.unlike_starts, _growing_lists(program, s)
        return bool(self.peeled or self.packed)


def _growing_lists(program: Program, s: Specializer) -> dict[int, Row]:
    """The lists of numbers, or of arrays, to which a loop appends."""
    appends = [op for op in program.body.ops() if op.function == syntax.Method("append")]
    if not appends:
        return {}
    loops, found = Timeline(program.body).loops, {}
    for op in appends:
        items = op.args[0]
        for site in items.type.sites & s.lists.keys():
            row = Row.of(site.rest or NOTHING)
            if row is not None and not site.escaped and items.op is not None and loops[op.key] != loops[items]:
                found[s.lists[site]] = row
    return found


def _failed_lists(program: Program, s: Specializer) -> set[int]:
    """Those that are needed after all, that would have seen a write to one of their items, or whose layout shows."""
    if not s.packed:
        return set()
    body, heap = program.body, s.heap
    ops = {op.key: op for op in body.ops()}
    made: set[AllocationSite | None] = {op.effects.allocates for op in ops.values()}
    storage = AdjointStorage(body, heap, Activity(body, heap, body.results, certain=False), program.entries, (), ())
    visible = arrays_with_visible_order(body, storage, ())

    def fails(site: AllocationSite, packed: PackedList) -> bool:
        writes = [op for op in packed.writes if op.key in ops]
        is_stale = any(storage.changes_after(op, op.args[-1]) for op in writes)
        return site in made or is_stale or (packed.is_stacked and any(op.args[0] in visible for op in writes))

    return {s.lists[site] for site, packed in s.packed.items() if fails(site, packed)}
