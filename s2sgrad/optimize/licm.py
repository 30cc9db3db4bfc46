"""Loop-invariant motion: compute before a loop what is the same on every trip. The tape is then spared it.

    for t in range(n):              rate = k * dt
        x = x - (k * dt) * x   ->   for t in range(n):
                                        x = x - rate * x

An op moves only if it cannot raise, since the loop may make no trip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from s2sgrad.analysis.activity import WRITES
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.identity import comparison_of_floats_or_views
from s2sgrad.analysis.ownership import base_of, only_computes
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward, spliced
from s2sgrad.ir.nodes import UNDEFINED, Const, If, Loop, Node, Op, Region, Role, Value, merges, throws
from s2sgrad.ir.types import NUMBER, OBJECT, AllocationSite
from s2sgrad.optimize.queries import elementwise_entry
from s2sgrad.rules.registry import Trait, has_trait
from s2sgrad.runtime.nests import snapshot

_DISPLAYS = (syntax.make_tuple, slice)


def hoist_invariants(function: Region, storage: AdjointStorage, *, loads: bool = False) -> Region:
    """Move the invariant ops out of each loop.

    With `loads`, globals, attributes and items move too, so that a kernel gets them as arguments.
    """
    if not any(isinstance(node, Loop) for node in function.walk()) or comparison_of_floats_or_views(function):
        return function
    return _Hoister(function, storage, loads).visit(function)


class _Hoister:
    def __init__(self, function: Region, storage: AdjointStorage, loads: bool) -> None:
        self.storage, self.loads, self.params = storage, loads, function.params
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
        ready = {value for value in loop.body.free if value in visible}
        completing, own = list(_completing(loop.body)), set(loop.body.nodes)
        changes = frozenset().union(*(op.effects.writes for op, _ in completing))
        takes_loads = self.loads and loop.mirror is None and not any(op.effects.observable for op, _ in completing)
        movable: list[Op] = []
        for op, is_plain in completing:
            if is_plain and ready.issuperset(op.free):
                is_sure = op in own and self.unsure.isdisjoint(op.free)
                if (is_sure and self._may_move(op, written)) or (takes_loads and self._may_load(op, changes)):
                    movable.append(op)
                    ready.update(op.results)
        needed: set[Value] = set()
        moved: list[Op] = []
        for op in reversed(movable):  # an index or a count reads better in place, unless its user moves
            is_short = op.function in _DISPLAYS or (op.result.type.is_integer and not _is_load(op))
            if op.result in needed or not is_short:
                moved.insert(0, op)
                needed.update(op.args)
                if has_trait(op.function, Trait.TRANSPOSE) and op.args[0].name:
                    op.result.name = op.result.name or f"{op.args[0].name}_transposed"
        gone: dict[object, Sequence[Node]] = {op.key: () for op in moved}
        return [*moved, loop.map_regions(lambda body: spliced(body, gone))] if moved else [loop]

    def _may_load(self, op: Op, written: frozenset[AllocationSite]) -> bool:
        """A merge may give `UNDEFINED` on the paths where the loop would not have read it."""
        if op.effects.raises or is_backward(op) or not _is_load(op) or not written.isdisjoint(op.effects.reads):
            return False
        if any(map(self.storage.is_written_unseen, op.effects.reads)):  # an iterator runs between the trips
            return False
        return all(
            holder.type.only(OBJECT) and (holder.op is not None or isinstance(holder, Const) or holder in self.params)
            for holder in op.args[:1]
        )

    def _may_move(self, op: Op, written: frozenset[AllocationSite]) -> bool:
        effects = op.effects
        if effects.raises or effects.changes_state or len(op.results) != 1 or any(arg is UNDEFINED for arg in op.args):
            return False
        if op.function is snapshot:
            return op.args[0].type.only(NUMBER) and self._is_steady(op.args[0], written) and not _is_written(op.result)
        if is_backward(op):  # it is only known not to raise once the forward sweep has made a trip
            return has_trait(op.function, Trait.TRANSPOSE)
        if op.function in _DISPLAYS:
            return all(isinstance(arg, Const) or arg.type.is_integer for arg in op.args)
        if base_of(op.result) is not None:
            return op.result not in self.passed_on and not self.storage.by_identity(op.result.type.sites)
        is_fresh = bool(op.result.type.sites)
        if elementwise_entry(op) is None or (is_fresh and (op.result in self.passed_on or _is_written(op.result))):
            return False
        return not self.storage.by_identity(op.result.type.sites) and all(self._is_steady(a, written) for a in op.args)

    def _is_steady(self, value: Value, written: frozenset[AllocationSite]) -> bool:
        return not any(site in written or self.storage.is_written_unseen(site) for site in value.type.sites)


def _completing(region: Region, is_plain: bool = True) -> Iterator[tuple[Op, bool]]:
    """The ops that are not on the way to a `raise`, each with whether only branches and loops lie around it."""
    for node in region.nodes:
        if isinstance(node, Op):
            yield node, is_plain
        for inner in node.regions:
            is_control = is_plain and isinstance(node, (If, Loop))
            if not (is_control and throws(inner)):
                yield from _completing(inner, is_control)


def _is_load(op: Op) -> bool:
    return op.rule is Role.LOAD or (op.function is len and op.args[0].type.only(OBJECT))


def _is_written(value: Value) -> bool:
    return any(site.written for site in value.type.sites)


def _passes_on(node: Node) -> Sequence[Value]:
    """The arguments whose memory may be reached afterwards through something else."""
    if not isinstance(node, Op):
        return node.args
    if only_computes(node):
        return [arg for arg in node.args if any(arg.type.sites & result.type.sites for result in node.results)]
    return node.args[:-1] if node.rule in WRITES else node.args
