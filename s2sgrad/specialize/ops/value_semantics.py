"""Treat what may be a number or an array as a number, wherever the function could not tell the difference.

    total += x[i]     # if these are arrays, `x[i]` is a view and `+=` writes to memory that may have other names

Without types, the adjoint of each such line must be found by identity at run time, which is right and hard to read.
So an update is first taken for `total = total + x[i]`, and an element for a copy. The finished function is then
searched for a name that is still to be read when its memory changes. Where there is one, that program point gets its
general form back, and the function is specialised again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from s2sgrad.analysis import kinds_by_use
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir.nodes import Loop, Op, Region, Try, Value
from s2sgrad.ir.types import NUMBER, AllocationSite
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer


@dataclass
class Decisions:
    general: set[int] = field(default_factory=set)
    """The points at which the difference would show."""
    arrays: set[int] = field(default_factory=set)
    """The points at which an op gives an array, since the function goes on to index it."""


@dataclass
class Shortcuts:
    """The shortcuts that one pass has taken, each with its program point."""

    updates: dict[Value, tuple[int, Value]] = field(default_factory=dict)
    """For each result: the value that it stands for from then on, too."""
    elements: dict[AllocationSite, tuple[int, Value]] = field(default_factory=dict)
    """For the site of each element: the array that it was read from, too."""
    unwritten: set[AllocationSite] = field(default_factory=set)
    """The arguments that the function would update in place, if they were arrays."""


def point_for_shortcut(s: Specializer) -> int | None:
    """The program point here, if a shortcut may be tried at it."""
    if s.backward or not s.is_untyped:
        return None
    point = s.point("shortcut")
    return None if point in s.setting.decisions.of(Decisions).general else point


def revise(program: Program) -> bool:
    """Tells whether the function must be specialised again."""
    decisions = program.setting.decisions.of(Decisions)
    points = {site: key[0] for key, site in program.heap.sites.items() if isinstance(key, tuple)}
    made = (value.op for value in kinds_by_use.arrays(program.body) if value.type.kinds == NUMBER)
    arrays = {points[op.effects.allocates] for op in made if op and op.effects.allocates in points} - decisions.arrays
    if arrays:
        decisions.arrays |= arrays
        return True
    failed = set(_Search(program).failures())
    decisions.general |= failed
    return bool(failed)


class _Search:
    def __init__(self, program: Program) -> None:
        self._program, self._heap, self._taken = program, program.heap, program.notes.of(Shortcuts)

    def failures(self) -> Iterator[int]:
        for site, (point, array) in self._taken.elements.items():
            if site.written or site.shared or not all(map(self._is_in_sight, self._memory(array))):
                yield point
        yield from self._in(self._program.as_written, set())

    def _is_in_sight(self, site: AllocationSite) -> bool:
        return not (site.escaped or site.cls is None or self._heap.is_exposed(site))

    def _memory(self, value: Value) -> set[AllocationSite]:
        """All that the value would show or hold, if no shortcut were taken."""
        found = list(self._heap.reachable([value.type]))
        for site in found:
            shown = array_sites(self._taken.elements[site][1].type) if site in self._taken.elements else ()
            found += [each for each in (*shown, *site.may_alias) if each not in found]
        return set(found)

    def _in(self, region: Region, later: set[Value]) -> Iterator[int]:
        """`later` are the values from outside the region that are read after it."""
        live = later | set(region.results)
        for node in reversed(region.nodes):
            live -= set(node.results)
            if isinstance(node, Op):
                yield from self._at(node, live)
            again = {node.sequence, *node.body.free} if isinstance(node, Loop) else set()
            others = {value for inner in node.regions for value in inner.free} if isinstance(node, Try) else set()
            for inner in node.regions:
                yield from self._in(inner, live | again | others)
            live |= set(node.args).union(node.free)

    def _at(self, op: Op, live: set[Value]) -> Iterator[int]:
        if op.results and op.result in self._taken.updates:
            point, old = self._taken.updates[op.result]
            memory = self._memory(old)
            given = {site for site in memory if site.is_external}
            is_callers = any(site.is_global for site in memory) or (given and self._program.request.order > 1)
            is_shared = any(not memory.isdisjoint(self._memory(value)) for value in live)
            if is_callers or is_shared or not all(map(self._is_in_sight, memory)):
                yield point
            self._taken.unwritten |= given
        if op.effects.writes:
            for site in self._taken.elements.keys() & self._heap.reachable(value.type for value in live):
                point, array = self._taken.elements[site]
                if not op.effects.writes.isdisjoint(self._memory(array)):
                    yield point
