"""Tell whether a part of an array that a loop has read can be written afterwards.

Indices and loop bounds are understood where they are an integer plus a constant, which covers triangular algorithms and
recurrences. The read and the write meet only if a system of facts of the form `x <= y + c` has a solution. Whatever is
not understood is left out, which can only make the answer "it may be".
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.affine import Affine, AtMost, affine_of, is_integer, is_satisfiable
from s2sgrad.analysis.ownership import base_of, writes_first_argument
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import index_items, is_call
from s2sgrad.ir.nodes import Const, Loop, Op, Region, Role, Value, is_constant
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime.checkpoints import checkpointed


@dataclass(frozen=True)
class Access:
    """An op that reads or writes a part of an array."""

    position: int
    loops: tuple[Loop, ...]
    items: Sequence[Value]
    """An integer or a slice for each of the first axes. The part lies within them."""


def leading_items(array: Value, index: Value | None) -> tuple[list[Value], bool]:
    """What `array[index]` takes along the first axes of the array's root, and whether that says all of it."""
    items: list[Value] = []
    if base_of(array) is not None and array.op is not None:
        is_index = array.op.rule is Role.INDEX
        items, exact = leading_items(array.op.args[0], array.op.args[1] if is_index else None)
        if index is None or not (exact and is_index and all(map(is_integer, items))):
            return items, index is None and exact and is_index
    for item in () if index is None else index_items(index):
        if not (is_integer(item) or item.type.cls is slice):
            return items, False
        items.append(item)
    return items, True


def index_of(op: Op, array: Value) -> Value | None:
    """The index by which an op reads or writes only a part of this argument."""
    is_indexed = op.rule is Role.INDEX or op.function in (operator.setitem, syntax.add_item, syntax.subtract_item)
    return op.args[1] if is_indexed and array is op.args[0] and array not in op.args[1:] else None


class Loops:
    """Where each op and each value of a function stands."""

    def __init__(self, function: Region) -> None:
        self.position: dict[object, int] = {}
        self.around: dict[object, tuple[Loop, ...]] = {}
        self._index(function, ())

    def _index(self, region: Region, loops: tuple[Loop, ...]) -> None:
        self.around.update(dict.fromkeys(region.params, loops))
        for node in region.nodes:
            self.position[node.key] = len(self.position)
            self.around.update(dict.fromkeys((node.key, *node.results), loops))
            for inner in node.regions:
                self._index(inner, (*loops, node) if isinstance(node, Loop) else loops)

    def access(self, op: Op, array: Value, index: Value | None) -> Access:
        return Access(self.position[op.key], self.around[op.key], leading_items(array, index)[0])

    def may_overwrite(self, read: Access, write: Access, depth: int) -> bool:
        """Whether the write may follow the read and meet it, while the first `depth` loops are on the same trip."""
        common = next(
            (n for n, pair in enumerate(zip(read.loops, write.loops, strict=False)) if pair[0] is not pair[1]), None
        )
        common = min(len(read.loops), len(write.loops)) if common is None else common
        if common < depth:
            return False
        levels = [*range(depth, common), *([common] * (write.position > read.position))]
        return any(self._may_meet(read, write, level, level < common) for level in levels)

    def _may_meet(self, read: Access, write: Access, level: int, on_later_trip: bool) -> bool:
        first, second = (_Moment(self, access, level) for access in (read, write))
        facts = [*first.facts, *second.facts]
        if on_later_trip and (step := _step(loop := read.loops[level])):
            trips = [moment.term(loop.item) for moment in (first, second)[::step]]
            facts.append((trips[0] + 1, trips[1]))
        for one, other in zip(read.items, write.items, strict=False):
            (low, high), (other_low, other_high) = first.extent(one), second.extent(other)
            facts += [(a, b) for a, b in ((low, other_high), (other_low, high)) if a and b]
        return is_satisfiable(facts)

    def is_natural(self, access: Access, item: Value) -> bool:
        """Whether an index is surely not negative."""
        return _Moment(self, access, 0).extent(item)[0] is not None


class Writes:
    """The writes to each array of a function."""

    def __init__(self, function: Region, storage: AdjointStorage) -> None:
        self.loops, self._storage = Loops(function), storage
        self._writers: dict[AllocationSite, list[Op]] = defaultdict(list)
        for op in function.ops():
            for site in op.effects.writes:
                self._writers[site].append(op)

    def are_known(self, root: Value) -> bool:
        """Whether every write to the array is in sight, with its index."""
        storage, written = self._storage, [site for site in root.type.sites if site.written]
        return all(storage.is_private(site) and storage.sole_name(site) is root for site in written) and all(
            map(writes_first_argument, (op for site in written for op in self._writers[site]))
        )

    def to(self, root: Value) -> list[Access]:
        writers = (op for site in root.type.sites for op in self._writers[site])
        return [self.loops.access(op, op.args[0], index_of(op, op.args[0])) for op in writers]

    def spare(self, read: Access, root: Value) -> bool:
        """Whether what is read of an array, whose writes are known, stays as it is until the last adjoint has run."""
        if not self._storage.exposed.isdisjoint(root.type.sites):
            return False
        return not any(self.loops.may_overwrite(read, write, len(self.loops.around[root])) for write in self.to(root))


class _Moment:
    """One run of an access. What is defined inside no more than `shared` loops is the same for both of two."""

    def __init__(self, loops: Loops, access: Access, shared: int) -> None:
        self._loops, self._shared = loops, shared
        self._own: dict[Value, Value] = {}
        self.facts = [fact for loop in access.loops for fact in self._bounds(loop)]

    def term(self, value: Value) -> Affine:
        return affine_of(value, self._unknown)

    def _unknown(self, value: Value) -> Value:
        """A value that may differ between the two runs is another unknown in each."""
        is_shared = len(self._loops.around[value]) <= self._shared
        return value if is_shared else self._own.setdefault(value, value.twin())

    def _bounds(self, loop: Loop) -> Iterator[AtMost]:
        if step := _step(loop):
            start, stop = (Const(0), *_limits(loop)[:2])[-2:]
            item = self.term(loop.item)
            low, high = (start, stop)[::step]
            yield from ((self.term(each) + (step < 0), item) for each in _among(low, max))
            yield from ((item, self.term(each) - (step > 0)) for each in _among(high, min))

    def _natural(self, value: Value) -> Affine | None:
        """A negative index counts from the end, and so tells nothing."""
        if not is_integer(value):
            return None
        term = self.term(value)
        return None if is_satisfiable([*self.facts, (term, Affine(-1))]) else term

    def extent(self, item: Value) -> tuple[Affine | None, Affine | None]:
        """The first and the last position that an integer or a slice may take, where they are known."""
        if is_integer(item):
            return (self._natural(item),) * 2
        parts = item.op.args if item.op is not None and item.op.function is slice else ()
        if isinstance(item, Const):
            parts = tuple(map(Const, (item.value.start, item.value.stop, item.value.step)))
        if len(parts) != 3 or not is_constant(parts[2], None):
            return None, None
        stop = self._natural(parts[1])
        return self._natural(parts[0]), stop and stop - 1


def _limits(loop: Loop) -> Sequence[Value]:
    """The arguments of the range that the loop runs over, if they are in sight."""
    made = loop.sequence.op
    while is_call(made, checkpointed):
        made = made.args[0].op
    return made.args if is_call(made, range) and all(map(is_integer, made.args)) else ()


def _step(loop: Loop) -> int:
    """1 for a range that counts up, -1 for one that counts down, and 0 for anything else."""
    if not (limits := _limits(loop)):
        return 0
    step = limits[2].type.constant if len(limits) == 3 else 1
    return 0 if not step else 1 if step > 0 else -1


def _among(value: Value, extreme: object) -> Sequence[Value]:
    """A `max` is at least each of its arguments, and a `min` at most."""
    op = value.op
    return op.args if op is not None and op.function is extreme and all(map(is_integer, op.args)) else [value]
