"""Find the arrays that a loop fills or visits a part at a time, as `out[t] = step(out[t - 1])` does.

A snapshot of such an array at each checkpoint would take more than the whole tape. So the copy of a stretch leaves the
array alone. It reads the finished array where nothing has overwritten that part, and is given the other results.
Only the first of these decides whether the gradient is right; the rest of this module is a guess at costs.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from s2sgrad.analysis.affine import is_integer
from s2sgrad.analysis.dependence import Writes, index_of
from s2sgrad.analysis.ownership import LAYOUT, base_of, root_of, writes_first_argument
from s2sgrad.ir.editing import defined_in, index_items, is_call
from s2sgrad.ir.nodes import If, Loop, Node, Op, Region, Role, Value, merges
from s2sgrad.ir.types import ARRAY, AllocationSite

_CYCLIC = (operator.mod, operator.and_, operator.xor)
"""An index that comes from one of these goes round a ring buffer, of which a snapshot is cheap."""


@dataclass(frozen=True)
class Trajectories:
    sites: set[AllocationSite] = field(default_factory=set)
    intact: set[tuple[object, Value]] = field(default_factory=set)
    """The key of an op, and an argument of which it reads only what is never written afterwards."""


def find_trajectories(nodes: Sequence[Node], loop: Loop, writes: Writes) -> Trajectories:
    """The nodes are the steps of the loop, or a part of each step."""
    stretch, steps, found = Region(tuple(nodes)), _Steps(loop), Trajectories()
    written = frozenset().union(*(op.effects.writes for op in loop.ops()))
    uses = [(op, arg) for op in stretch.ops() for arg in _arrays_used(op) if arg.type.sites & written]
    for given in stretch.free:
        related = [arg.type.sites for _, arg in uses if given.type.only(ARRAY) and arg.type.sites & given.type.sites]
        sites = frozenset().union(*related)
        is_written_here = any(op.effects.writes & sites for op, _ in uses)
        if not sites or not (is_written_here or base_of(given) is None):
            continue
        accesses = [(op, arg) for op, arg in uses if arg.type.sites & sites]
        intact = {(op.key, arg) for op, arg in accesses if _stays_intact(op, arg, writes)}
        seldom = _enlarging(stretch, sites)
        parts = [[*_indices(op, arg)] for op, arg in accesses if (op.key, arg) not in intact and op.key not in seldom]
        moves = not parts or any(steps.moves(item) for part in parts for item in part)
        if moves and all(any(map(steps.narrows, part)) for part in parts):
            found.sites.update(sites)
            found.intact.update(intact)
    return found


def _arrays_used(op: Op) -> Iterator[Value]:
    """Taking a view of an array does not use it yet."""
    is_view = bool(op.results) and base_of(op.result) is not None
    return (arg for arg in op.args[is_view:] if arg.type.only(ARRAY))


def _stays_intact(op: Op, array: Value, writes: Writes) -> bool:
    if op.function in LAYOUT:
        return True
    if not writes.are_known(root_of(array)) or (writes_first_argument(op) and array is op.args[0]):
        return False
    return writes.spare(writes.loops.access(op, array, index_of(op, array)), root_of(array))


def _enlarging(stretch: Region, sites: frozenset[AllocationSite]) -> set[object]:
    """The keys of the ops in the branches that move the array to new memory, as one that has run out of room does."""
    branches = (node for node in stretch.walk() if isinstance(node, If))
    arms = (arm for node in branches if any(each.type.sites & sites for each in node.results) for arm in node.regions)
    return {op.key for arm in arms if any(op.effects.allocates in sites for op in arm.ops()) for op in arm.ops()}


def _indices(op: Op, array: Value) -> Iterator[Value]:
    """The items of all the indices that lead from the whole array to the part that the op touches."""
    if (index := index_of(op, array)) is not None:
        yield from index_items(index)
    if (base := base_of(array)) is not None and array.op is not None:
        yield from _indices(array.op, base)


class _Steps:
    """How the integers in a loop change from one trip to the next."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._inner = loop, defined_in([loop])
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for node in Region((loop,)).walk():
            for target, source in merges(node):
                self._sources[target].append(source)

    def narrows(self, item: Value) -> bool:
        """Whether one trip comes to only a little of the axis that this indexes."""
        return self.moves(item) or (is_integer(item) and item not in self._inner)

    def moves(self, item: Value) -> bool:
        """Whether it follows the count of trips, a counter of the user's, or a random draw."""
        if is_call(item.op, slice):
            return len(item.op.args) > 1 and all(map(self.moves, item.op.args[:2]))
        if not (is_integer(item) or (item.type.is_integer and item.op is not None and item.op.rule is Role.INDEX)):
            return False
        causes = self._causes(item)
        ops = [value.op for value in causes if value.op is not None]
        counts = not causes.isdisjoint(self._loop.carried) and any(map(_steps_on, ops))
        return counts or self._loop.item in causes or any(op.effects.observable for op in ops)

    def _causes(self, item: Value) -> set[Value]:
        causes, pending = set(), [item]
        while pending:
            value = pending.pop()
            if value in self._inner and value not in causes and not is_call(value.op, *_CYCLIC):
                causes.add(value)
                pending += self._sources[value] if value.op is None else value.op.args
        return causes


def _steps_on(op: Op) -> bool:
    """`k + 1` and `k - 1` count, whereas `1 - k` goes to and fro."""
    return op.function is operator.add or (op.function is operator.sub and op.args[0].type.known is None)
