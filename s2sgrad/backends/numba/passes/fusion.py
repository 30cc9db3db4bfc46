"""Gather maps into nests of loops, so that what one computes for another need not pass through memory.

map i: t[i] = sin(x[i])     ->   nest i: t[i] = sin(x[i]); y[i] = t[i] * t[i]
map i: y[i] = t[i] * t[i]
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from s2sgrad.analysis.affine import Equalities
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.maps import Map
from s2sgrad.backends.numba.passes.dependence import Dependences
from s2sgrad.backends.numba.routines import vector_math
from s2sgrad.ir.nodes import Node


@dataclass(frozen=True, eq=False)
class Nest:
    """The loop at one depth that some maps share."""

    maps: list[Map]
    items: list[Node | Nest]
    """What each trip does: the maps that have no further axis, and the loops of those that do."""


def fuse(nodes: Sequence[Node], aliases: Aliases, equalities: Equalities, depth: int = 0) -> list[Node | Nest]:
    """The nodes in an order that keeps their meaning, with each map that has an axis at this depth inside a nest."""
    groups = _Groups(nodes, depth, Dependences(nodes, depth, aliases), equalities)
    scheduled: list[Node | Nest] = []
    for members in groups.in_order():
        maps = [node for node in members if isinstance(node, Map) and len(node.shape) > depth]
        scheduled += [Nest(maps, fuse(maps, aliases, equalities, depth + 1))] if maps else members
    return scheduled


def _positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _union(masks: Sequence[int], members: int) -> int:
    total = 0
    for position in _positions(members):
        total |= masks[position]
    return total


class _Groups:
    """Greedy fusion: pairs of maps are joined in the order of the memory that this saves, with all between them."""

    def __init__(self, nodes: Sequence[Node], depth: int, dependences: Dependences, equalities: Equalities) -> None:
        self._nodes, self._dependences = nodes, dependences
        self._group = [1 << position for position in range(len(nodes))]
        self._before: list[int] = []
        """For each node, all that must come before its group."""
        for needs in dependences.needs:
            self._before.append(needs | _union(self._before, needs))

        maps = {n: node for n, node in enumerate(nodes) if isinstance(node, Map) and len(node.shape) > depth}
        lengths = {n: equalities.simplest(each.shape[depth]) for n, each in maps.items()}
        self._alike = {n: sum(1 << m for m in maps if lengths[m] == lengths[n]) for n in maps}
        self._deep = sum(1 << n for n, each in maps.items() if len(each.shape) > depth + 1)
        self._costly = sum(1 << n for n, each in maps.items() if _is_costly(each)) & ~self._deep
        self._scatters = sum(1 << n for n, each in maps.items() if each.scattered is not None) & ~self._deep

        pairs = [
            (-writes * sum(track.axis is not None for track in access.tracks or ()), first, second)
            for first, second, access, writes in dependences.shared
            if first in maps and second in maps
        ]
        for rank, first, second in sorted(set(pairs)):
            self._join(first, second, saves_rows=-rank > depth + 1)

    def _join(self, first: int, second: int, *, saves_rows: bool) -> None:
        ends = self._group[first] | self._group[second]
        if ends == self._group[first] or not self._alike[first] >> second & 1:
            return
        ancestors = self._before[first] | self._before[second]
        members = ends | sum(1 << n for n in _positions(ancestors & ~ends) if self._before[n] & ends)
        members = _union(self._group, members)
        if members & ~self._alike[first] or members & _union(self._dependences.apart, members):
            return
        if members & self._costly and members & self._scatters:  # which would take the elements one by one
            return
        if not saves_rows and members & self._deep and any(self._is_vector_loop(n) for n in _positions(members)):
            return
        before = _union(self._before, members) & ~members
        for position, own in enumerate(self._before):
            if members >> position & 1:
                self._group[position], self._before[position] = members, before
            elif own & members:
                self._before[position] = own | before | members

    def _is_vector_loop(self, position: int) -> bool:
        """An innermost loop that computes elementary functions, which an inner loop would make it do one by one."""
        group = self._group[position]
        return bool(group & self._costly) and not group & self._deep

    def in_order(self) -> Iterator[list[Node]]:
        """The groups, each as early as it can come, in the order of the last of their members."""
        groups = sorted(set(self._group))
        waiting = {group: _union(self._dependences.needs, group) & ~group for group in groups}
        followers: dict[int, list[int]] = {group: [] for group in groups}
        for group, needs in waiting.items():
            for needed in {self._group[position] for position in _positions(needs)}:
                followers[needed].append(group)
        ready = [group for group in groups if not waiting[group]]
        while ready:
            group = heapq.heappop(ready)
            yield [self._nodes[position] for position in _positions(group)]
            for follower in followers[group]:
                waiting[follower] &= ~group
                if not waiting[follower]:
                    heapq.heappush(ready, follower)


def _is_costly(node: Map) -> bool:
    return any(op.function in vector_math.TWINS.values() for op in node.body.ops())
