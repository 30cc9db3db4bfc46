"""Find the small arrays that may be held as scalars, because nothing could tell a copy from the original."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.identity import BY_IDENTITY
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Node, Op, Region, Value
from s2sgrad.ir.types import OBJECT, AllocationSite, Type

ITEM_WRITES = (operator.setitem, syntax.add_item, syntax.subtract_item)
IN_PLACE = (operator.iadd, operator.isub, operator.imul, operator.itruediv)


class Settled:
    """An array is settled if it is written only at constant positions, and only before it has a second name."""

    def __init__(self, function: Region, storage: AdjointStorage) -> None:
        self._storage = storage
        self._made = {result: op for op in function.ops() for result in op.results}
        self._restless: set[AllocationSite] = set()
        self.targets: set[Value] = set()
        """The arrays that are filled in that way."""
        for op in function.ops():
            if self._fills(op):
                self.targets.add(op.args[0])
            else:
                self._restless |= op.effects.writes
            if op.function in BY_IDENTITY and all(arg.type.sites for arg in op.args):
                self._restless.update(*(arg.type.sites for arg in op.args))
        self._filled = {site for target in self.targets for site in target.type.sites}
        for region in (function, *(region for node in function.walk() for region in node.regions)):
            self._find_late_writes(region)

    def has_identity(self, type: Type) -> bool:
        """Whether the backward sweep finds its adjoint by its address."""
        return self._storage.by_identity(type.sites)

    def holds_for(self, type: Type) -> bool:
        return not self.has_identity(type) and not any(
            site.escaped
            or site.is_external
            or site.is_global
            or site in self._restless
            or (site.written and site not in self._filled)
            for site in type.sites
        )

    def _fills(self, op: Op) -> bool:
        if op.function not in IN_PLACE and not (op.function in ITEM_WRITES and self._is_constant(op.args[1])):
            return False
        maker = self._made.get(op.args[0])
        return maker is not None and {maker.effects.allocates} == op.args[0].type.sites == op.effects.writes

    def _is_constant(self, index: Value) -> bool:
        maker = self._made.get(index)
        if maker is not None and maker.function in (slice, syntax.make_tuple):
            return all(map(self._is_constant, maker.args))
        return index.type.known is not None

    def _find_late_writes(self, region: Region) -> None:
        own = self.targets.intersection(result for node in region.nodes for result in node.results)
        renamed: set[Value] = set()
        for node in region.nodes if own else ():
            renamed |= own.intersection(_passed_on(node))
            for op in node.ops():
                if op.effects.writes and op.args and op.args[0] in renamed:
                    self._restless |= op.effects.writes


def _passed_on(node: Node) -> Iterator[Value]:
    """The values to which something in this node may give a second name."""
    for each in Region((node,)).walk():
        if not isinstance(each, Op):
            yield from each.args
            yield from (result for region in each.regions for result in region.results)
            continue
        holders = [value.type for value in (*each.results, *each.args[: bool(each.effects.writes)])]
        viewed = {site for result in each.results for site in result.type.sites}
        stores = any(type.may_be(OBJECT) for type in holders)
        yield from (arg for arg in each.args if stores or not viewed.isdisjoint(arg.type.sites))
