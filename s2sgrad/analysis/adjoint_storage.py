"""Where each array's adjoint lives, and whether what an op has read is overwritten later.

There are three homes, from the cheapest:

- a *value*, summed like any number;
- a *buffer*, for an array that is indexed or written and has one name at a time: its views find their parts by
  repeating on the buffer the op that made them, and branches and loops hand the buffer from name to name;
- the *table* of shadows, found by identity at run time. This one is always right.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.ownership import Ownership, Timeline, base_of, is_unsafe_view, is_written, items_of
from s2sgrad.analysis.points_to import Heap, array_sites
from s2sgrad.ir.nodes import Const, Op, Region, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, OBJECT, AllocationSite
from s2sgrad.rules.registry import Primitive


class AdjointStorage:
    def __init__(
        self,
        function: Region,
        heap: Heap,
        activity: Activity,
        entries: Iterable[Value],
        walked: Iterable[Value],
        exposed: Iterable[AllocationSite],
    ) -> None:
        """`entries` exist before the call; `walked` are nests that are walked at run time; `exposed` may be written
        between the two sweeps."""
        self.function, self.heap = function, heap
        self._table = {site for site in (heap.unknown, *heap.sites.values()) if site.shared}
        self._slotted: set[AllocationSite] = set()
        self._indexed: set[Value] = set()
        self._bases = {
            op.effects.allocates: op.args[0]
            for op in function.ops()
            if is_unsafe_view(op) or (op.effects.allocates is not None and op.effects.allocates.shows_base)
        }
        """For the site of each broadcast or the like, the array whose changes it shows."""
        given = frozenset(exposed)
        self.exposed = given.union(view for view in self._bases if view and not given.isdisjoint(self._behind(view)))
        self._definitions: dict[AllocationSite, list[Value]] = defaultdict(list)
        self._timeline = Timeline(function)
        self._ownership = Ownership(function, self._timeline)
        self._last_write: dict[AllocationSite, int] = {}
        self._scan(function, activity)
        for value in walked:
            self._walk(value)
        roots = set(entries)
        self._owned = {site for site in self._definitions if self._is_owned(site, roots)}
        self._table.update(site for site in self._definitions if site.written and site not in self._owned)
        pending = list(self._table)
        while pending:  # what may be a shadowed array is shadowed too
            for value in self._definitions.get(pending.pop(), ()):
                joined = [site for site in array_sites(value.type) if site not in self._table]
                self._table.update(joined)
                pending += joined
        self._picks: set[object] = set()
        self._reshaped: dict[Value, Value] = {}
        self._by_rows: set[Value] = set()
        for op in reversed(list(function.ops())):
            if isinstance(op.rule, Primitive) and activity.needs_adjoint(op.results[0]):
                self._note_partial_read(op, op.rule)

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            for site in array_sites(value.type) if base_of(value) is None else ():
                self._definitions[site].append(value)

    def _scan(self, function: Region, activity: Activity) -> None:
        self._define(function.params)
        for node in function.walk():
            self._define(node.results)
            for region in node.regions:
                self._define(region.params)
            if isinstance(node, Op):
                self._last_write.update(dict.fromkeys(node.effects.writes, self._timeline.start[node.key]))
                self._note_uses(node, activity)

    def _is_owned(self, site: AllocationSite, entries: set[Value]) -> bool:
        """Whether the memory has one origin, and one name whenever it is written."""
        names = self._definitions[site]
        origins = [name for name in names if name not in self._ownership.merged and not self._borrows(name, site)]
        if len(origins) != 1 or (len(names) > 1 and site in self._ownership.confused):
            return False
        (origin,) = origins
        is_made = origin in entries or (origin.op is not None and origin.op.effects.allocates is site)
        return is_made and len(origin.type.sites) == 1

    def _borrows(self, name: Value, site: AllocationSite) -> bool:
        return name in self._ownership.borrowed and name.op is not None and name.op.effects.allocates is not site

    def _note_uses(self, op: Op, activity: Activity) -> None:
        self._table.update(site for arg in op.args if isinstance(arg, Const) for site in array_sites(arg.type))
        if not any(map(activity.needs_adjoint, op.results)):
            return
        if op.rule is Role.LOAD:
            self._table.update(array_sites(op.result.type))
            self._slotted.update(op.effects.reads)
        elif op.rule is Role.COPY:
            self._slotted.update(op.args[0].type.sites)
        elif op.rule is Role.INDEX:
            self._index(op.args[0])
        elif isinstance(op.rule, Primitive) and op.args[0].type.may_be(OBJECT):
            self._walk(op.args[0], in_sight=True)

    def _index(self, array: Value | None) -> None:
        while array is not None and array not in self._indexed:
            self._indexed.add(array)
            array = base_of(array)

    def _note_partial_read(self, op: Op, entry: Primitive) -> None:
        """A loop that reads a few elements of an array must not make a whole adjoint for it in each trip.

        So `np.take(x, k)` adds to the buffer of `x` as `x[k]` does. So does `x.ravel()[k]`: unless a write could tell
        a view from a copy, and then both arrays are in the table.
        """
        array, result = op.args[0], op.results[0]
        if not array.type.only(ARRAY) or array.type.rank == 0 or (op.labels and op.labels[0] is not None):
            return
        if entry.picks is not None and (self.in_memory(array) or self._outlives_trip(array, op)):
            self._picks.add(op.key)
            self._index(array)
        elif _is_regrouped(result) and result in self._indexed and not self.in_table(result):
            while array.op is not None and _is_regrouped(array):
                array = array.op.args[0]
            is_carried = is_written(array) and array in self._ownership.merged
            if (is_carried or self._outlives_trip(array, op)) and self._can_have_one_stride(array):
                self._reshaped[result] = array
                self._by_rows.add(array)
                self._index(array)

    def _can_have_one_stride(self, array: Value) -> bool:
        """Whether its adjoint is a vector, or a buffer whose layout is free: no view, and not handed on by a loop."""
        has_one_name = not is_written(array) or all(self.sole_name(site) is array for site in array.type.sites)
        return array.type.rank == 1 or (base_of(array) is None and has_one_name)

    def _outlives_trip(self, array: Value, op: Op) -> bool:
        """Whether its memory was made outside the innermost loop around `op`."""
        while array.op is not None and (base_of(array) is not None or _is_regrouped(array)):
            array = array.op.args[0]
        return len(self._timeline.loops.get(array, ())) < len(self._timeline.loops[op.key])

    def is_pick(self, op: Op) -> bool:
        """Whether its adjoint goes straight to the elements that its entry `picks`."""
        return op.key in self._picks

    def reshaped_from(self, value: Value) -> Value | None:
        """The array whose buffer, in another shape, is this one's."""
        return self._reshaped.get(value)

    def is_by_rows(self, array: Value) -> bool:
        """Whether its buffer must be a vector underneath, so that any other shape is a view of it."""
        return array in self._by_rows and array.type.rank != 1

    def _walk(self, nest: Value, in_sight: bool = False) -> None:
        if in_sight and (items := items_of(nest)) is not None:
            for item in items.values():
                self._walk(item, in_sight)
        elif nest.type.may_be(OBJECT | ANY) or not in_sight:
            self._table.update(self.heap.reachable([nest.type]))

    def in_table(self, value: Value) -> bool:
        return not self._table.isdisjoint(array_sites(value.type))

    def in_memory(self, value: Value) -> bool:
        """Whether its adjoint is gathered in a buffer or in the table."""
        return value in self._indexed or self.in_table(value) or is_written(value)

    def is_handed_on(self, merged: Value) -> bool:
        """Whether a branch or loop passes this array's adjoint on as a buffer, with no copy."""
        is_array = merged in self._ownership.merged and merged not in self._ownership.undefined
        return is_array and is_written(merged) and not self.in_table(merged)

    def by_identity(self, sites: Iterable[AllocationSite]) -> bool:
        """Whether any of these arrays or containers has adjoints that are found at run time."""
        return any(site in self._table or site in self._slotted for site in sites)

    def changes_after(self, op: Op, value: Value) -> bool:
        """Whether the contents of `value` may be different when the adjoint of `op` runs."""
        position, loops = self._timeline.start[op.key], self._timeline.loops[op.key]
        sites = list(self.heap.reachable([value.type]))
        if any(site in self.exposed or self.is_written_unseen(site) for site in sites):
            return True
        if self._bases and any(self.changes_from(op.key, base) for site in sites for base in self._behind(site)):
            return True
        written = [site for site in sites if site.written]
        if value.type.only(ARRAY) and self._owned.issuperset(written) and self._ownership.confused.isdisjoint(written):
            return bool(written) and self._ownership.is_written_after(value, position, loops)
        return any(
            self._last_write[site] >= self._timeline.earliest_after(position, loops, self.sole_name(site))
            for site in written
        )

    def changes_from(self, key: object, site: AllocationSite) -> bool:
        """Whether the memory may change between the node with this key and its adjoint."""
        sites = site, *self._behind(site)
        if any(each in self.exposed or self.is_written_unseen(each) for each in sites):
            return True
        first = self._timeline.earliest_after(self._timeline.start[key], self._timeline.loops[key])
        return any(self._last_write.get(each, -1) >= first for each in sites)

    def _behind(self, site: AllocationSite) -> list[AllocationSite]:
        """The memory that it shows, if it is that of a broadcast or the like."""
        found = [site]
        for each in found:
            if each in self._bases:
                found += [base for base in self._bases[each].type.sites if base not in found]
        return found[1:]

    def is_written_unseen(self, site: AllocationSite) -> bool:
        """Whether it may change during an op that does not declare so."""
        by_others = site.escaped or self.heap.is_exposed(site)
        return site.written and (by_others or site.cls is None or site not in self._last_write)

    def is_private(self, site: AllocationSite) -> bool:
        """Whether each write to this array is in sight, and is made through its only name."""
        if site not in self._owned or site in self._table or site in self._ownership.confused:
            return False
        return not self.is_written_unseen(site)

    def reachable(self, values: Iterable[Value]) -> Iterator[AllocationSite]:
        return self.heap.reachable(value.type for value in values)

    def sole_name(self, site: AllocationSite) -> Value | None:
        """The array itself, if no branch or loop gives it another name."""
        names = [name for name in self._definitions[site] if name not in self._ownership.borrowed]
        names = names if site in self._owned else []
        return names[0] if len(names) == 1 else None

    def written_between(self, first: Op, last: Op, sites: Iterable[AllocationSite], function: Region) -> bool:
        position, loops, watched = self._timeline.start, self._timeline.loops, set(sites)
        if loops[first.key] != loops[last.key]:
            return True
        between = range(position[first.key] + 1, position[last.key])
        return any(position[op.key] in between and op.effects.writes & watched for op in function.ops())


def _is_regrouped(value: Value) -> bool:
    """Whether it is an array with just the elements of the one that it was made from, in the same order."""
    op = value.op
    if op is None or not (isinstance(op.rule, Primitive) and op.rule.reshapes) or (op.labels and op.labels[0]):
        return False
    made, given = value.type, op.args[0].type
    return made.only(ARRAY) and given.only(ARRAY) and made.dtypes == given.dtypes and len(made.dtypes or ()) == 1
