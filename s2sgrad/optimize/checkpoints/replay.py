"""Copy a stretch of the forward sweep into the backward one.

The copy writes only to copies of the arrays, made from snapshots taken on entry. An op stays out of it if it has a side
effect, or reads something that changes and cannot be put back; the copy then uses the result of the original.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.identity import BY_IDENTITY
from s2sgrad.analysis.memory_order import shows_order
from s2sgrad.analysis.ownership import base_of, items_of
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, defined_in
from s2sgrad.ir.nodes import (
    UNDEFINED,
    Const,
    Effects,
    If,
    Loop,
    Node,
    Op,
    Region,
    Role,
    Statement,
    Try,
    Value,
    defining,
)
from s2sgrad.ir.types import ARRAY, NONE, NUMBER, AllocationSite, Type
from s2sgrad.optimize.checkpoints.trajectories import Trajectories
from s2sgrad.optimize.queries import saved_copy
from s2sgrad.runtime.nests import snapshot

_BY_ADDRESS = (*BY_IDENTITY, np.shares_memory, np.may_share_memory)
_HELD_OUTSIDE = "an array that changes is also held in an object or a container, or has two names. Use plain variables"
_NOT_INLINED = "this call is resolved at run time, as a recursive one is. Put the checkpoint inside the callee"


class Stretch:
    """Some nodes of the forward sweep, and which of their ops can run again."""

    def __init__(
        self, nodes: Sequence[Node], anchor: object, storage: AdjointStorage, trajectories: Trajectories
    ) -> None:
        """`anchor` is the key under which `storage` knows the first node."""
        self.region, self.storage, self._anchor = Region(tuple(nodes)), storage, anchor
        self.own, self._trajectories = defined_in(nodes), trajectories
        ops = list(self.region.ops())
        self.written = frozenset().union(*(op.effects.writes for op in ops))
        self._protected = {op.key for node in self.region.walk() if isinstance(node, Try) for op in node.ops()}
        self._lost = {site for site in self.written if not storage.is_private(site)} | trajectories.sites
        while spoiled := {site for op in ops if not self.can_repeat(op) for site in op.effects.writes} - self._lost:
            self._lost |= spoiled
        self._allocated = {op.effects.allocates for op in ops}
        self.held = {value: (op.origin, reason) for op in ops for value, reason in self._held_by(op)}
        """The results that take much memory if the copy needs them, each with its line and the reason."""

    def changes(self, sites: Iterable[AllocationSite]) -> bool:
        """Whether any of them may change between the start of the stretch and its adjoint."""
        return any(self.storage.changes_from(self._anchor, site) for site in sites)

    def is_lost(self, value: Value) -> bool:
        """Whether its contents change during the stretch, in a way that the copy cannot follow."""
        return any(site in self._lost or self.storage.is_written_unseen(site) for site in value.type.sites)

    def can_repeat(self, op: Op) -> bool:
        if op.effects.observable or op.key in self._protected or not self._lost.isdisjoint(op.effects.writes):
            return False
        if _tells_copies_apart(op):
            return False
        if op.rule is Role.LOAD or not all(map(_is_array_or_plain, op.results)):
            made = items_of(op.result) is not None
            return made or not self.changes([*op.effects.reads, *self.storage.reachable((*op.args, *op.results))])
        others = () if op.function is snapshot else op.effects.reads.difference(self.storage.reachable(op.args))
        is_view = bool(op.results) and base_of(op.result) is not None
        if not is_view and any(map(self.is_lost, op.results)):  # a copy would lack what is written to it later
            return False
        read = (arg for arg in op.args[is_view:] if (op.key, arg) not in self._trajectories.intact)
        return all(map(self._is_faithful, read)) and not self.changes(others)

    def _is_faithful(self, value: Value) -> bool:
        """Whether the copy has what the original had here."""
        if _is_array_or_plain(value):
            return not self.is_lost(value)
        if value in self.own and (items := items_of(value)) is not None:
            return all(map(self._is_faithful, items.values()))
        return not self.changes(self.storage.reachable([value]))

    def _held_by(self, op: Op) -> Iterator[tuple[Value, str]]:
        if op.rule is Role.CALL:
            yield op.results[1], _NOT_INLINED
        elif op.results and op.result.type.only(ARRAY) and not op.effects.observable:
            is_state = op.rule is Role.LOAD and not self._allocated.isdisjoint(op.result.type.sites)
            arrays = (arg for arg in op.args if arg.type.only(ARRAY) and not arg.type.sites <= self._trajectories.sites)
            if is_state or (op.effects.allocates and any(map(self.is_lost, arrays))):
                yield op.result, _HELD_OUTSIDE


def _tells_copies_apart(op: Op) -> bool:
    """Whether it looks at the identity or the layout of an array, which a snapshot does not have."""
    looks = shows_order(op) or (op.function in _BY_ADDRESS and all(arg.type.sites for arg in op.args))
    return looks and bool(op.results) and not any(result.type.may_be(ARRAY) for result in op.results)


def _is_array_or_plain(value: Value) -> bool:
    return value.type.only(NUMBER | NONE) or not value.type.sites


class Replay:
    """One copy of a stretch."""

    def __init__(self, stretch: Stretch, resume: Op) -> None:
        self.sites = {
            site: AllocationSite(np.ndarray, written=True)
            for site in stretch.written
            if stretch.storage.is_private(site)
        }
        """The memory that the copy writes, in place of the original."""
        self.saved_on_entry: list[Node] = []
        self.saved_after: dict[object, list[Node]] = defaultdict(list)
        """Snapshots for the forward sweep to take, after the node with each key."""
        self._stretch = stretch
        self._entry = Run(resume)
        self._entry.statement = Statement("(run again from the checkpoint)", undone=True)
        self._copies: dict[Value, Value] = {}
        self._originals: dict[Value, Value] = {}
        """Each value of the stretch itself, under a name in the copy."""
        self._keys: dict[object, object] = {}

    def serve(self, adjoint: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """The copy, and the `adjoint` reading from it. What adjoints find by identity is still the original."""
        nodes = self._nodes(self._stretch.region.nodes)
        by_identity = self._stretch.storage.by_identity
        names = {
            value: self._originals[value] if by_identity(value.type.sites) else self._copies[value]
            for value in self._stretch.own
        }
        return [*self._entry.nodes, *nodes], [self._mirrored(node.substitute(names)) for node in adjoint]

    def _mirrored(self, node: Node) -> Node:
        if not node.regions:
            return node
        regions = (replace(region, nodes=tuple(map(self._mirrored, region.nodes))) for region in node.regions)
        return replace(node, regions=tuple(regions), mirror=self._keys.get(node.mirror, node.mirror))

    # Values

    def _moved(self, sites: frozenset[AllocationSite]) -> frozenset[AllocationSite]:
        return frozenset(self.sites.get(site, site) for site in sites)

    def _retyped(self, type: Type) -> Type:
        return replace(type, sites=self._moved(type.sites))

    def _define(self, values: Iterable[Value]) -> tuple[Value, ...]:
        twins = {value: Value(self._retyped(value.type), value.name) for value in values}
        self._copies |= twins
        return tuple(twins.values())

    def _keep(self, values: Iterable[Value], run: Run) -> None:
        for value in values:
            self._originals[value] = run.make(syntax.same, [value], value.type, value.name)

    def _read(self, value: Value) -> Value:
        if isinstance(value, Const) and not value.type.sites:
            return value
        if value not in self._copies:
            if value.op is not None and base_of(value) is not None and self._is_rewritten(value):
                self._entry.nodes.append(self._op(value.op))  # a view of the copy
            else:
                self._copies[value] = self._restored(value, value, self.saved_on_entry, self._entry)
        return self._copies[value]

    def _is_rewritten(self, value: Value) -> bool:
        return not value.type.sites.isdisjoint(self.sites)

    def _restored(self, value: Value, unchanged: Value, saves: list[Node], run: Run) -> Value:
        """What the copy uses for a value that it does not compute. Snapshots stay intact, for the next pullback."""
        stretch = self._stretch
        if not _is_array_or_plain(value) or stretch.is_lost(value) or not stretch.changes(value.type.sites):
            return unchanged
        saving = Run(stretch.region.nodes[0])
        saved = saved_copy(saving, value)
        saves += saving.nodes
        if not self._is_rewritten(value):
            return run.make(syntax.same, [saved], saved.type, saved.name)
        site = next(self.sites[site] for site in value.type.sites if site in self.sites)
        copy = saved_copy(run, saved, value.name, site)
        copy.type = self._retyped(value.type)
        return copy

    # Nodes

    def _nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [each for node in nodes for each in self._node(node)]

    def _node(self, node: Node) -> list[Node]:
        run = Run(node)
        repeats = self._stretch.can_repeat(node) if isinstance(node, Op) else not isinstance(node, Try)
        if node.regions:
            self._keys[node.key] = object()
            run.nodes.append(self._loop(node) if isinstance(node, Loop) else self._branch(node))
        elif repeats and isinstance(node, Op):
            run.nodes.append(self._op(node))
        self._keep(node.results, run)
        for result in () if repeats else node.results:
            self._copies[result] = self._restored(result, self._originals[result], self.saved_after[node.key], run)
        return run.nodes

    def _op(self, op: Op) -> Op:
        """Copy an op. It did not raise the first time, so the copy may be dropped if nothing reads it."""
        old, args = op.effects, tuple(map(self._read, op.args))
        allocates = old.allocates and self.sites.get(old.allocates, old.allocates)
        effects = Effects(self._moved(old.reads), self._moved(old.writes), allocates)
        return defining(replace(op, args=args, results=self._define(op.results), effects=effects, key=object()))

    def _branch(self, node: Node) -> If:
        """Nothing in a `try` runs again, so its copy is a branch that only passes on what the adjoint reads."""
        if isinstance(node, Try):
            args = (node.condition,)
            arms = [replace(self._region(node, arm, arm.params), results=()) for arm in node.regions]
        else:
            args = (self._read(node.args[0]),)
            arms = [self._region(node, arm, ()) for arm in node.regions]
        made = If(args=args, regions=tuple(arms), results=() if isinstance(node, Try) else self._define(node.results))
        return replace(made, origin=node.origin, statement=node.statement, key=self._keys[node.key], mirror=node.key)

    def _loop(self, loop: Loop) -> Loop:
        """A loop that is not counted makes as many trips as the original recorded."""
        counted = loop.sequence.type.cls is range and not loop.conditional
        args = (self._read(loop.sequence) if counted else Const(None), UNDEFINED, *map(self._read, loop.initial))
        params = self._define(loop.body.params)
        body = replace(self._region(loop, loop.body, () if counted else [loop.item]), params=params)
        results, key = self._define(loop.results), self._keys[loop.key]
        return replace(loop, args=args, regions=(body,), results=results, conditional=False, key=key, mirror=loop.key)

    def _region(self, node: Node, region: Region, given: Sequence[Value]) -> Region:
        """The `given` parameters are not computed again."""
        head = Run(node)
        self._keep(region.params, head)
        self._copies |= {value: self._originals[value] for value in given}
        return Region((*head.nodes, *self._nodes(region.nodes)), tuple(map(self._read, region.results)))
