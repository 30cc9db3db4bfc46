"""Which values of a kernel may point to the memory of which others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from s2sgrad.backends.numba.ir.values import is_grid
from s2sgrad.backends.numba.routines import adjoints, instructions, pools, requests
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Value, merges
from s2sgrad.ir.types import AllocationSite

Edge = tuple[Value, Value]
"""A value, and one that may hold on to its memory."""

_NEW = (pools.empty, requests.from_python, requests.array_at)
_POINTS_TO = {
    instructions.window: 0,
    pools.or_zeros: 1,
    instructions.grid_at: 0,
    instructions.address: 0,
    pools.with_room: 1,
}
"""The argument into whose memory the result of each instruction points."""


def holders_in(kernel: Region, taped: Iterable[Edge]) -> dict[Value, list[Value]]:
    """For each value, those that are made from it and keep its memory in use. `taped` tells what tapes pass on."""
    edges = list(taped)
    for node in kernel.walk():
        edges += [(source, target) for target, source in merges(node)]
        if isinstance(node, Op) and (position := _POINTS_TO.get(node.function)) is not None:
            edges.append((node.args[position], node.result))
    holders: dict[Value, list[Value]] = defaultdict(list)
    for value, holder in edges:
        holders[value].append(holder)
    return holders


def reached_from(start: Value, holders: Mapping[Value, Sequence[Value]]) -> set[Value]:
    reached, pending = {start}, [start]
    while pending:
        new = set(holders.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached


class Aliases:
    def __init__(
        self, kernel: Region, sites: Mapping[Value, frozenset[AllocationSite]], apart: Collection[frozenset[Value]]
    ) -> None:
        """`sites` are those of the arrays that a grid holds, if it is given, made, or recalled from a tape."""
        self._sites, self._apart = sites, apart
        self._makers: dict[Value, Op] = {}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._born: dict[Value, int] = {}
        """Counts up through the kernel. The parameters of one loop are born together, as are the results of a node."""
        self._index(kernel)
        self.may_overlap = cache(lambda first, second: not self._are_distinct(first, second, set()))
        self.may_ever_overlap = cache(self._may_ever_overlap)
        self._origins, self.memories_of = cache(self._find_origins), cache(self._find_memories)

    def learn(self, nodes: Sequence[Node]) -> None:
        """Take in further nodes, which make grids and windows."""
        self._index(Region(tuple(nodes)))

    def _index(self, region: Region) -> None:
        self._born.update(dict.fromkeys(region.params, len(self._born)))
        for node in region.nodes:
            for inner in node.regions:
                self._index(inner)
            self._born.update(dict.fromkeys(node.results, len(self._born)))
            if isinstance(node, Op):
                self._makers.update(dict.fromkeys(node.results, node))
            for target, source in merges(node):
                self._sources[target].append(source)

    def _base(self, grid: Value) -> Value:
        while (op := self._makers.get(grid)) is not None and op.function in (
            instructions.window,
            pools.or_zeros,
        ):
            grid = op.args[_POINTS_TO[op.function]]
        return grid

    def _find_origins(self, grid: Value) -> set[Value]:
        """The grids, other than merges and windows, that it may be a part of."""
        seen, pending = set(), [self._base(grid)]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += map(self._base, self._sources.get(each, ()))
        return {each for each in seen if each not in self._sources}

    def _find_memories(self, grid: Value) -> list[Value | AllocationSite]:
        """Two grids may overlap only if they have one of these in common."""
        return [each for origin in self._origins(grid) for each in (origin, *self._sites.get(origin, ()))]

    def _is_new(self, grid: Value) -> bool:
        return grid in self._makers and self._makers[grid].function in _NEW

    def is_given(self, grid: Value) -> bool:
        """Whether it may be memory that was there before the call."""
        return any(
            not self._is_new(origin) and not isinstance(self._makers[origin].args[0], Const)
            for origin in self._origins(grid)
        )

    def _may_ever_overlap(self, first: Value, second: Value) -> bool:
        """Whether two grids may overlap, even if they are never in sight together."""
        return any(self._origins_meet(a, b) for a in self._origins(first) for b in self._origins(second))

    def may_meet(self, first: Value, second: Value, *, nested: bool) -> bool:
        """`nested`: one of them is used inside a branch or a loop."""
        return self.may_ever_overlap(first, second) if nested else self.may_overlap(first, second)

    def _origins_meet(self, first: Value, second: Value) -> bool:
        if first is second:
            return True
        kinds = {self._makers[origin].function for origin in (first, second)}
        if (kinds.isdisjoint((instructions.grid_at, adjoints.moved)) and kinds != {instructions.grid}) or frozenset(
            (first, second)
        ) in self._apart:
            return False
        return not self._sites.get(first, frozenset()).isdisjoint(self._sites.get(second, ()))

    def _are_distinct(self, first: Value, second: Value, assumed: set[Edge]) -> bool:
        """Whether two grids never overlap.

        Induction over trips shows that two buffers stay apart however often they are swapped.
        """
        earlier, later = sorted((self._base(first), self._base(second)), key=self._born.__getitem__)
        if earlier is later:
            return False
        if (earlier, later) in assumed or self._is_new(later) or not self.may_ever_overlap(earlier, later):
            return True
        if later not in self._sources:
            return False
        assumed.add((earlier, later))
        together = self._born[earlier] == self._born[later]
        others = self._sources[earlier] if together else [earlier] * len(self._sources[later])
        return all(self._are_distinct(a, b, assumed) for a, b in zip(others, self._sources[later], strict=True))


def carried_grids(loops: Iterable[Node]) -> list[Value]:
    return [value for loop in loops if isinstance(loop, Loop) for value in loop.carried if is_grid(value)]
