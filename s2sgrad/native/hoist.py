"""Read globals, attributes and items before a loop, so that it gets them as arguments and no tape holds them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from s2sgrad.ir.nodes import Const, If, Loop, Node, Op, Region, Role, Value
from s2sgrad.ir.types import OBJECT
from s2sgrad.native.lower import throws


def hoist_loads(function: Region) -> Region:
    """A load moves only if it cannot fail and the loop cannot change what it reads."""

    def is_load(op: Op) -> bool:
        if op.effects.raises or (op.statement is not None and op.statement.undone):
            return False
        if op.rule is not Role.LOAD and op.function is not len:
            return False
        return not op.args or (op.args[0].type.only(OBJECT) and is_defined(op.args[0]))

    def is_defined(value: Value) -> bool:
        """A merge may give `UNDEFINED` on the paths where the loop would not have read it."""
        return value.op is not None or isinstance(value, Const) or value in function.params

    def hoisted(loop: Loop) -> list[Node]:
        effects = [op.effects for op in _completing(loop.body)]
        if loop.mirror is not None or any(each.observable for each in effects):
            return [loop]
        written = frozenset().union(*(each.writes for each in effects))
        ready, moved = set(loop.free), []

        def without(region: Region) -> Region:
            if throws(region):  # what it writes first is not counted above
                return region
            kept = []
            for node in region.nodes:
                invariant = isinstance(node, Op) and ready.issuperset(node.free)
                if isinstance(node, Op) and invariant and is_load(node) and written.isdisjoint(node.effects.reads):
                    moved.append(node)
                    ready.update(node.results)
                else:
                    kept.append(node.map_regions(without) if isinstance(node, (If, Loop)) else node)
            return replace(region, nodes=tuple(kept))

        rest = loop.map_regions(without)
        return [*moved, rest]

    def visit(region: Region) -> Region:
        nodes = [node.map_regions(visit) for node in region.nodes]
        groups = (hoisted(node) if isinstance(node, Loop) else [node] for node in nodes)
        return replace(region, nodes=tuple(node for group in groups for node in group))

    return visit(function)


def _completing(region: Region) -> Iterator[Op]:
    """The ops, but for those on the way to a `raise` that leaves the loop."""
    for node in region.nodes:
        if isinstance(node, Op):
            yield node
        for inner in node.regions:
            if not isinstance(node, (If, Loop)):
                yield from inner.ops()
            elif not throws(inner):
                yield from _completing(inner)
