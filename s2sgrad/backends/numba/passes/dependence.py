"""Which nodes of a region must keep their order, and which maps may still share a loop."""

from __future__ import annotations

import enum
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import CALLS_OUT, SOLVES, LateCheck, deoptimizes
from s2sgrad.backends.numba.ir.maps import ADDITIONS, Map
from s2sgrad.backends.numba.ir.strided import Track
from s2sgrad.backends.numba.ir.values import is_grid
from s2sgrad.backends.numba.routines import adjoints, instructions
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Node, Op, Value

_MEASURES = (syntax.Attribute("shape"), syntax.Attribute("strides"))


class Use(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    ADD = enum.auto()


_ITEM_WRITES: dict[Any, Use] = {operator.setitem: Use.WRITE, syntax.add_item: Use.ADD, syntax.subtract_item: Use.ADD}


class Access(NamedTuple):
    grid: Value
    use: Use
    tracks: tuple[Track, ...] | None = None
    """Which elements are accessed, or `None` if they could be any."""
    nested: bool = False
    """Whether the access is inside a branch or a loop."""


def accesses(node: Node) -> Iterator[Access]:
    if isinstance(node, Map):
        yield from (Access(view.grid, Use.READ, view.tracks) for view in node.sources)
        uses = {op.args[0]: _ITEM_WRITES[op.function] for op in node.body.ops() if op.effects.writes}
        yield from (Access(grid, uses.get(grid, Use.READ)) for grid in node.indexed)
        if node.target is not None:
            use = Use.ADD if node.combine in ADDITIONS and not node.ordered else Use.WRITE
            yield Access(node.target.grid, use, None if node.ordered else node.target.tracks)
    elif isinstance(node, Op):
        if node.function not in _MEASURES and node.function not in (instructions.grid, adjoints.moved):
            written = node.args if node.effects in (SOLVES, CALLS_OUT) else node.args[: bool(node.effects.writes)]
            yield from (Access(arg, Use.WRITE if arg in written else Use.READ) for arg in node.args if is_grid(arg))
    else:
        passed = [*node.args, *(result for region in node.regions for result in region.results)]
        inside = [each for region in node.regions for inner in region.nodes for each in accesses(inner)]
        every = [*((grid, Use.READ) for grid in passed if is_grid(grid)), *((each.grid, each.use) for each in inside)]
        yield from (Access(grid, use, nested=True) for grid, use in dict.fromkeys(every))


def are_disjoint(first: Sequence[Track], second: Sequence[Track], depth: int = 0) -> bool:
    """Whether two views of one grid share no element, within one trip of the loops outside `depth`."""
    for a, b in zip(first, second, strict=True):
        if not (gap := (b.start - a.start).literal):
            continue
        if a[1:] == b[1:] and (a.axis is None or a.axis < depth):
            return True
        if a.step * gap <= 0 <= b.step * gap or (a.step == b.step and gap % a.step):
            return True
    return False


def _in_step(first: Access, second: Access, depth: int) -> bool:
    """Whether the two meet only within one trip of the loop at this depth."""
    if first.grid is not second.grid or first.tracks is None or second.tracks is None:
        return False
    return any(a == b and a.axis == depth for a, b in zip(first.tracks, second.tracks, strict=True))


class Dependences:
    """Sets of nodes are bit masks over their positions. The nodes share the loops outside `depth`."""

    def __init__(self, nodes: Sequence[Node], depth: int, aliases: Aliases) -> None:
        self._nodes, self._depth, self._aliases = nodes, depth, aliases
        self.needs = [0] * len(nodes)
        """For each node, the earlier ones that must come first."""
        self.apart = [0] * len(nodes)
        """For each map, the earlier ones with which it cannot share the loop at `depth`."""
        self.shared: list[tuple[int, int, Access, bool]] = []
        """Pairs of maps that use one grid in step: their positions, the access, and whether either writes."""
        self._through_memory()
        if depth == 0:
            self._through_values()
            self._through_checks()

    def _through_values(self) -> None:
        made: dict[Value, int] = {}
        for position, node in enumerate(self._nodes):
            for value in node.free:
                self.needs[position] |= made.get(value, 0)
            made.update(dict.fromkeys(node.results, 1 << position))

    def _through_checks(self) -> None:
        """Memory is touched only after the checks before it, and an error finds the caller's arrays as in Python."""
        checked = outward = written = 0
        for position, node in enumerate(self._nodes):
            uses = list(accesses(node))
            is_check = bool(node.regions) or (isinstance(node, Op) and (node.effects.raises or node.effects.observable))
            if is_check or uses or (isinstance(node, Op) and node.effects.is_volatile):
                self.needs[position] |= checked
            if is_check and not isinstance(node, LateCheck):
                checked = 1 << position
                if any(op.effects.raises and not deoptimizes(op) for op in node.ops()):
                    self.needs[position] |= outward
                if any(op.effects is CALLS_OUT for op in node.ops()):
                    self.needs[position] |= written
            if any(use is not Use.READ for _, use, *_ in uses):
                written |= 1 << position
            if any(use is not Use.READ and self._aliases.is_given(grid) for grid, use, *_ in uses):
                outward |= 1 << position

    def _through_memory(self) -> None:
        earlier: dict[tuple[Value, bool], list[tuple[int, Access]]] = defaultdict(list)
        by_memory: dict[object, dict[tuple[Value, bool], None]] = defaultdict(dict)
        written: set[Value] = set()
        for position, node in enumerate(self._nodes):
            own = list(accesses(node))
            for access in own:
                near = {key: None for each in self._aliases.memories_of(access.grid) for key in by_memory[each]}
                for grid, nested in near:
                    matters = grid is access.grid or access.use is not Use.READ or grid in written
                    if matters and self._aliases.may_meet(grid, access.grid, nested=nested or access.nested):
                        for other in earlier[grid, nested]:
                            self._relate(*other, position, access)
            for access in own:
                earlier[access.grid, access.nested].append((position, access))
                for each in self._aliases.memories_of(access.grid):
                    by_memory[each][access.grid, access.nested] = None
            written.update(access.grid for access in own if access.use is not Use.READ)

    def _relate(self, before: int, first: Access, after: int, second: Access) -> None:
        conflict, in_step = {first.use, second.use} != {Use.READ}, _in_step(first, second, self._depth)
        if first.grid is second.grid and first.tracks is not None and second.tracks is not None:
            if in_step or first.use is second.use:
                self.shared.append((before, after, second, conflict))
            if are_disjoint(first.tracks, second.tracks, self._depth):
                return
        if conflict:
            self.needs[after] |= 1 << before
            if not in_step and not self._commute(before, first, after, second):
                self.apart[after] |= 1 << before

    def _commute(self, before: int, first: Access, after: int, second: Access) -> bool:
        """Additions may be interleaved, except in an innermost loop, whose trips must stay independent."""
        if first.use is not Use.ADD or second.use is not Use.ADD or (first.tracks is None) != (second.tracks is None):
            return False
        maps = [node for node in (self._nodes[before], self._nodes[after]) if isinstance(node, Map)]
        return first[:3] == second[:3] or all(len(each.shape) > self._depth + 1 for each in maps)
