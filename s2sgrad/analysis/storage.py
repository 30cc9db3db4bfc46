"""Where each array's adjoint lives, and whether what an op has read is overwritten later.

There are three homes, from the cheapest:

- a *value*, summed like any number;
- a *buffer*, for an array that is indexed or written and has one definition: its views find their parts by repeating
  on the buffer the op that made them;
- the *table* of shadows, found by identity at run time. This one is always right.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from s2sgrad.analysis.flow import Flow
from s2sgrad.analysis.heap import Heap, array_places
from s2sgrad.ir.nodes import Const, Display, Loop, Node, Op, Region, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, OBJECT, Place
from s2sgrad.rules.registry import Primitive, View


def base_of(value: Value) -> Value | None:
    """The array that this one is a view of, if the op that made it would give the same view of any array."""
    op = value.op
    if op is None or op.effects.allocates is not None or not value.type.only(ARRAY):
        return None
    return (
        op.args[0]
        if op.rule is Role.INDEX or (isinstance(op.rule, Primitive) and op.rule.view is View.ALWAYS)
        else None
    )


def items_of(value: Value) -> dict[Any, Value] | None:
    """The entries of a container that was made in sight and never changes."""
    op = value.op
    if op is None or not isinstance(op.rule, Display) or any(place.written for place in value.type.places):
        return None
    return {key: item for key, item in zip(op.rule.keys, op.args, strict=True) if key is not None}


class Storage:
    def __init__(
        self,
        function: Region,
        heap: Heap,
        flow: Flow,
        entries: Iterable[Value],
        walked: Iterable[Value],
        exposed: Iterable[Place],
    ) -> None:
        """`entries` exist before the call; `walked` are nests that are walked at run time; `exposed` may be written
        between the two sweeps."""
        self._heap = heap
        self._table = {place for place in (heap.wild, *heap.places.values()) if place.shared}
        self._slotted: set[Place] = set()
        self._indexed: set[Value] = set()
        self.exposed = frozenset(exposed)
        self._definitions: dict[Place, list[Value]] = defaultdict(list)
        self._position: dict[object, int] = {}
        self._loops: dict[object, tuple[int, ...]] = {}
        self._last_write: dict[Place, int] = {}
        self._define(function.params)
        self._scan(function.nodes, (), flow)
        for value in walked:
            self._walk(value)
        roots = set(entries)
        self._private = {
            place
            for place, (value, *others) in self._definitions.items()
            if not others
            and len(value.type.places) == 1
            and (value in roots or (value.op and value.op.effects.allocates is place))
        }
        self._table.update(place for place in self._definitions if place.written and place not in self._private)
        pending = list(self._table)
        while pending:  # what may be a shadowed array is shadowed too
            for value in self._definitions.get(pending.pop(), ()):
                joined = [place for place in array_places(value.type) if place not in self._table]
                self._table.update(joined)
                pending += joined

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            for place in array_places(value.type) if base_of(value) is None else ():
                self._definitions[place].append(value)

    def _scan(self, nodes: Sequence[Node], loops: tuple[int, ...], flow: Flow) -> None:
        for node in nodes:
            here = self._position[node.key] = len(self._position)
            self._loops[node.key] = loops
            self._define(node.results)
            for region in node.regions:
                self._define(region.params)
                self._scan(region.nodes, (*loops, here) if isinstance(node, Loop) else loops, flow)
            if isinstance(node, Op):
                self._last_write.update(dict.fromkeys(node.effects.writes, here))
                self._note_uses(node, flow)

    def _note_uses(self, op: Op, flow: Flow) -> None:
        self._table.update(place for arg in op.args if isinstance(arg, Const) for place in array_places(arg.type))
        if not any(map(flow.needs_adjoint, op.results)):
            return
        if op.rule is Role.LOAD:
            self._table.update(array_places(op.result.type))
            self._slotted.update(op.effects.reads)
        elif op.rule is Role.COPY:
            self._slotted.update(op.args[0].type.places)
        elif op.rule is Role.INDEX:
            array: Value | None = op.args[0]
            while array is not None and array not in self._indexed:
                self._indexed.add(array)
                array = base_of(array)
        elif isinstance(op.rule, Primitive) and op.args[0].type.may_be(OBJECT):
            self._walk(op.args[0], in_sight=True)

    def _walk(self, nest: Value, in_sight: bool = False) -> None:
        if in_sight and (items := items_of(nest)) is not None:
            for item in items.values():
                self._walk(item, in_sight)
        elif nest.type.may_be(OBJECT | ANY) or not in_sight:
            self._table.update(self._heap.reachable([nest.type]))

    def in_table(self, value: Value) -> bool:
        return not self._table.isdisjoint(array_places(value.type))

    def in_memory(self, value: Value) -> bool:
        """Whether its adjoint is gathered in a buffer or in the table."""
        return (
            value in self._indexed or self.in_table(value) or any(place.written for place in array_places(value.type))
        )

    def by_identity(self, places: Iterable[Place]) -> bool:
        """Whether any of these arrays or containers has adjoints that are found at run time."""
        return any(place in self._table or place in self._slotted for place in places)

    def changes_after(self, op: Op, value: Value) -> bool:
        """Whether the contents of `value` may be different when the adjoint of `op` runs."""
        return any(self._written_after(op, place) for place in self._heap.reachable([value.type]))

    def _written_after(self, op: Op, place: Place) -> bool:
        if place in self.exposed or (
            place.written and (place.escaped or place.cls is None or place not in self._last_write)
        ):
            return True
        if not place.written:
            return False
        if place.is_global and self._heap.clobbered:
            return True
        loops, made = self._loops[op.key], self._definitions[place][0].op if place in self._private else None
        if made is not None:  # each trip of a loop around the allocation has an array of its own
            loops = tuple(loop for loop in loops if loop not in self._loops[made.key])
        return self._last_write[place] >= (loops[0] if loops else self._position[op.key])

    def written_between(self, first: Op, last: Op, places: Iterable[Place], function: Region) -> bool:
        start, stop, watched = self._position[first.key], self._position[last.key], set(places)
        if self._loops[first.key] != self._loops[last.key]:
            return True
        return any(start < self._position[op.key] < stop and op.effects.writes & watched for op in function.ops())
