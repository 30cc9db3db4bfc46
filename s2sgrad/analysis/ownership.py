"""Follow written arrays through branches and loops, to find those that have one name whenever they are written.

`previous, current = current, previous` gives each array a new name and retires the old one. Its adjoint can then be
handed from name to name like any value, and nothing has to be looked up by identity.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.activity import WRITES
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, ContainerLiteral, If, Loop, Node, Op, Region, Role, Value, merges
from s2sgrad.ir.types import ARRAY, NUMBER, AllocationSite
from s2sgrad.rules.registry import Primitive, View

LAYOUT = (len, np.shape, np.size, np.ndim, *map(syntax.Attribute, ("shape", "size", "ndim", "dtype")))
"""The ops that look at an array, and not at its numbers."""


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


def is_unsafe_view(op: Op) -> bool:
    """Whether it makes a view, such as a broadcast, that has a place of its own and yet shows a write to its base."""
    return isinstance(op.rule, Primitive) and op.rule.view is View.UNSAFE


def is_live_view(op: Op) -> bool:
    """Whether it is an unsafe view that shows later writes. What was read from a `Variable` stays as it is."""
    return isinstance(op.rule, Primitive) and op.rule.view is View.UNSAFE and op.rule.linear


def root_of(value: Value) -> Value:
    """The array at the end of a chain of views."""
    while (base := base_of(value)) is not None:
        value = base
    return value


def items_of(value: Value) -> dict[Any, Value] | None:
    """The entries of a container that was made in sight and never changes."""
    op = value.op
    if op is None or not isinstance(op.rule, ContainerLiteral) or any(site.written for site in value.type.sites):
        return None
    return {key: item for key, item in zip(op.rule.keys, op.args, strict=True) if key is not None}


def is_written(value: Value) -> bool:
    return any(site.written for site in array_sites(value.type))


def writes_first_argument(op: Op) -> bool:
    """Whether all that it does is to change that array, as `a[i] = b` and `a *= b` do."""
    plain = op.rule in WRITES or (bool(op.args) and not op.results and op.args[0].type.only(ARRAY))
    return plain and not op.effects.observable and op.effects.writes <= op.args[0].type.sites


class Timeline:
    """The order of the nodes of a function, and the loops around each."""

    def __init__(self, function: Region) -> None:
        self.start: dict[object, int] = {}
        self.end: dict[object, int] = {}
        """The position of the last node inside it."""
        self.loops: dict[object, tuple[int, ...]] = {}
        """Where each loop around a node, or around the definition of a value, starts. The outermost is first."""
        self._number(function, ())

    def _number(self, region: Region, loops: tuple[int, ...]) -> None:
        self.loops.update(dict.fromkeys(region.params, loops))
        for node in region.nodes:
            here = self.start[node.key] = len(self.start)
            self.loops.update(dict.fromkeys((node.key, *node.results), loops))
            for inner in node.regions:
                self._number(inner, (*loops, here) if isinstance(node, Loop) else loops)
            self.end[node.key] = len(self.start) - 1

    def earliest_after(self, position: int, loops: Sequence[int], value: Value | None = None) -> int:
        """The first node that may run after `position`, leaving out the trips that define `value` anew."""
        own = self.loops.get(value, ())
        return next((loop for loop in loops if loop not in own), position)


class Ownership:
    def __init__(self, function: Region, timeline: Timeline) -> None:
        self._timeline = timeline
        self.merged: set[Value] = set()
        """The arrays that a branch or a loop gives a new name."""
        self.undefined: set[Value] = set()
        """The values that are undefined on some path."""
        self.borrowed: dict[Value, Value] = {}
        """What `reshape` and the like make of a written array. It counts as a copy unless a write could tell."""
        self.confused: set[AllocationSite] = set()
        """Memory that may be written while it has two names, or by an op that does not say through which."""
        self._heirs: dict[Value, list[Value]] = defaultdict(list)
        self._last_write: dict[Value, int] = {}
        for node in function.walk():
            self._note(node)
        self.undefined = set(self._descendants(UNDEFINED))
        if self.borrowed or any(map(is_written, self.merged)):
            self._live_before(function.nodes, set(_names(function.results)))

    def _note(self, node: Node) -> None:
        for target, source in merges(node):
            if target.type.only(ARRAY):
                self.merged.add(target)
                self._heirs[root_of(source)].append(target)
        if isinstance(node, Op) and _may_be_view(node) and is_written(node.result):
            self.borrowed[node.result] = node.args[0]
        if isinstance(node, Op) and node.effects.writes:
            if writes_first_argument(node):
                self._last_write[root_of(node.args[0])] = self._timeline.start[node.key]
            else:
                self.confused |= node.effects.writes

    def _descendants(self, root: Value) -> Iterator[Value]:
        """Every name that the array may be given later."""
        seen: set[Value] = set()
        pending = list(self._heirs.get(root, ()))
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                yield name
                pending += self._heirs.get(name, ())

    def is_written_after(self, array: Value, position: int, loops: Sequence[int]) -> bool:
        """Whether it may be written from here on, under this name or a later one."""
        root = root_of(array)
        while root in self.borrowed:
            root = root_of(self.borrowed[root])
        if self._last_write.get(root, -1) >= self._timeline.earliest_after(position, loops, root):
            return True
        return any(name in self._last_write for name in self._descendants(root))

    # Liveness

    def _live_before(self, nodes: Sequence[Node], live: set[Value]) -> set[Value]:
        for node in reversed(nodes):
            live.difference_update(node.results)
            if isinstance(node, Op):
                live.update(_used_by(node))
                self._check_write(node, live)
            elif isinstance(node, Loop):
                live = self._live_before_loop(node, live)
            else:
                live = self._live_before_branch(node, live)
        return live

    def _check_write(self, op: Op, live: set[Value]) -> None:
        for name in live.intersection(self.borrowed) if op.effects.writes else ():
            if not op.effects.writes.isdisjoint(name.type.sites):
                self.confused.update(array_sites(name.type))

    def _live_before_branch(self, node: Node, live: set[Value]) -> set[Value]:
        after = live if isinstance(node, If) else live | _used_inside(node)  # a handler may run at any point
        end, loops = self._timeline.end[node.key] + 1, self._timeline.loops[node.key]
        before: set[Value] = set()
        for arm in node.regions:
            self._hand_over(arm.results, after, end, loops)
            before |= self._live_before(arm.nodes, after.union(_names(arm.results)))
        return before

    def _live_before_loop(self, loop: Loop, live: set[Value]) -> set[Value]:
        start, loops = self._timeline.start[loop.key], self._timeline.loops[loop.key]
        live |= _used_inside(loop)
        self._hand_over(loop.initial, live, start, loops)
        self._hand_over(loop.following, live, self._timeline.end[loop.key] + 1, (*loops, start))
        self._live_before(loop.body.nodes, live.union(_names(loop.following)))
        return live.union(_names(loop.initial))

    def _hand_over(self, sources: Sequence[Value], live: set[Value], position: int, loops: Sequence[int]) -> None:
        """An array that keeps its old name as well, or gets two, must not be written from here on."""
        count = Counter(map(root_of, sources))
        for source in filter(is_written, sources):
            root = root_of(source)
            is_retired = source is root and root not in live and count[root] == 1
            if root in self.borrowed or (not is_retired and self.is_written_after(root, position, loops)):
                self.confused.update(array_sites(source.type))


def _may_be_view(op: Op) -> bool:
    is_reshaping = isinstance(op.rule, Primitive) and op.rule.view is View.MAYBE and len(op.results) == 1
    return is_reshaping and op.result.type.only(ARRAY) and op.args[0].type.only(ARRAY)


def _names(values: Iterable[Value]) -> Iterator[Value]:
    """The written arrays among the values, or behind them."""
    for value in values:
        if (items := items_of(value)) is not None:
            yield from _names(items.values())
        elif is_written(value):
            yield root_of(value)


def _used_by(op: Op) -> Iterator[Value]:
    """A display counts where it is read, and a look at the shape does not count."""
    return _names(() if isinstance(op.rule, ContainerLiteral) or op.function in LAYOUT else op.args)


def _used_inside(node: Node) -> set[Value]:
    """The arrays from outside that the regions of a node use."""
    used: set[Value] = set()
    own: set[Value] = set()
    for inner in Region((node,)).walk():
        own.update(inner.results)
        used.update(_used_by(inner) if isinstance(inner, Op) else _names(() if inner is node else inner.args))
        for region in inner.regions:
            own.update(region.params)
            used.update(_names(region.results))
    return used - own


def only_computes(op: Op) -> bool:
    """Whether it keeps no hold on its arguments, but for what the types of its results show."""
    plain = op.function in LAYOUT or all(result.type.only(NUMBER) for result in op.results)
    return plain and bool(op.results) and not op.effects.changes_state
