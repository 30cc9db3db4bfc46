"""Compute before a loop what is the same on every trip. It then needs no place on the tape either."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from s2sgrad.analysis.flow import WRITES
from s2sgrad.analysis.ownership import base_of
from s2sgrad.analysis.storage import Storage
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Const, Loop, Node, Op, Region, Value, merges
from s2sgrad.ir.types import NUMBER, Place
from s2sgrad.optimize.editing import elementwise_entry, is_backward, only_computes
from s2sgrad.runtime.nests import snapshot

_DISPLAYS = (syntax.make_tuple, slice)
_TRANSPOSES = (syntax.Attribute("T"), syntax.Attribute("mT"))


def hoist_invariants(function: Region, storage: Storage) -> Region:
    """An op moves only if it cannot raise, since the loop may make no trip."""
    if not any(isinstance(node, Loop) for node in function.walk()):
        return function
    return _Hoister(function, storage).visit(function)


class _Hoister:
    def __init__(self, function: Region, storage: Storage) -> None:
        self.storage = storage
        self.unsure: set[Value] = set()
        """What may have no value on a path where no trip would read it."""
        self.passed_on: set[Value] = set(function.results)
        """The arrays whose identity could be seen, so that each trip needs its own."""
        for node in function.walk():
            self.unsure.update(target for target, _ in merges(node))
            self.passed_on.update(*(region.results for region in node.regions))
            self.passed_on.update(_passes_on(node))

    def visit(self, region: Region, visible: frozenset[Value] = frozenset()) -> Region:
        """A backward loop also reads values of the loop that it mirrors. They are not `visible`, and differ by trip."""
        nodes: list[Node] = []
        if any(node.regions for node in region.nodes):
            visible = visible.union(region.params, *(node.results for node in region.nodes))
        for node in region.nodes:
            node = node.map_regions(lambda inner: self.visit(inner, visible))
            nodes += self._hoisted(node, visible) if isinstance(node, Loop) else [node]
        return replace(region, nodes=tuple(nodes))

    def _hoisted(self, loop: Loop, visible: frozenset[Value]) -> list[Node]:
        written = frozenset().union(*(op.effects.writes for op in loop.ops()))
        ready = {value for value in loop.body.free if value in visible and value not in self.unsure}
        movable: list[Op] = []
        for node in loop.body.nodes:
            if isinstance(node, Op) and ready.issuperset(node.free) and self._may_move(node, written):
                movable.append(node)
                ready.update(node.results)
        needed: set[Value] = set()
        moved: list[Op] = []
        for op in reversed(movable):  # an index or a count reads better in place, unless its user moves
            if op.result in needed or not (op.function in _DISPLAYS or op.result.type.is_integer):
                moved.insert(0, op)
                needed.update(op.args)
                if op.function in _TRANSPOSES and op.args[0].name:
                    op.result.name = op.result.name or f"{op.args[0].name}_transposed"
        staying = tuple(node for node in loop.body.nodes if node not in moved)
        return [*moved, replace(loop, regions=(replace(loop.body, nodes=staying),))] if moved else [loop]

    def _may_move(self, op: Op, written: frozenset[Place]) -> bool:
        effects = op.effects
        if effects.raises or effects.changes_state or len(op.results) != 1 or any(arg is UNDEFINED for arg in op.args):
            return False
        if op.function is snapshot:
            return op.args[0].type.only(NUMBER) and self._is_steady(op.args[0], written) and not _is_written(op.result)
        if is_backward(op):  # it is only known not to raise once the forward sweep has made a trip
            return op.function in _TRANSPOSES
        if op.function in _DISPLAYS:
            return all(isinstance(arg, Const) or arg.type.is_integer for arg in op.args)
        if base_of(op.result) is not None:
            return op.result not in self.passed_on and not self.storage.by_identity(op.result.type.places)
        is_fresh = bool(op.result.type.places)
        if elementwise_entry(op) is None or (is_fresh and (op.result in self.passed_on or _is_written(op.result))):
            return False
        return not self.storage.by_identity(op.result.type.places) and all(self._is_steady(a, written) for a in op.args)

    def _is_steady(self, value: Value, written: frozenset[Place]) -> bool:
        return not any(place in written or self.storage.is_written_unseen(place) for place in value.type.places)


def _is_written(value: Value) -> bool:
    return any(place.written for place in value.type.places)


def _passes_on(node: Node) -> Sequence[Value]:
    """The arguments whose memory may be reached afterwards through something else."""
    if not isinstance(node, Op):
        return node.args
    if only_computes(node):
        return [arg for arg in node.args if any(arg.type.places & result.type.places for result in node.results)]
    return node.args[:-1] if node.rule in WRITES else node.args
