"""Check, after each call that the compiler does not see, that the broadcasts still to be read show what they did.

    m = np.broadcast_to(x, shape)        m = lent(np.broadcast_to, x, shape)
    unseen(x)                      ->    unseen(x); check_bases(m)
    return m.sum()                       return m.sum()

A broadcast travels as a copy, so a write to its base would otherwise go unseen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from s2sgrad.analysis.ownership import is_live_view
from s2sgrad.analysis.points_to import Heap, array_sites
from s2sgrad.ir.nodes import Effects, If, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime import loans


def with_checks(function: Region, heap: Heap) -> Region:
    views = _views_of_exposed_memory(function, heap)

    def showing(*values: Value) -> list[Value]:
        return [value for value in dict.fromkeys(values) if not views.isdisjoint(heap.reachable([value.type]))]

    def checked(region: Region, later: Sequence[Value]) -> Region:
        """`later` are the values that hold such a view, and are read after the region."""
        nodes: list[Node] = []
        live = showing(*later, *region.results)
        for node in reversed(region.nodes):
            passing = [value for value in live if value not in node.results]
            if isinstance(node, (If, Loop)):
                again = (node.sequence, *node.body.free) if isinstance(node, Loop) else ()
                nodes.append(node.map_regions(partial(checked, later=(*passing, *again))))
            elif live and any(heap.unknown in op.effects.writes for op in node.ops()):
                for site in views.intersection(heap.reachable(value.type for value in live)):
                    site.shared = True  # so that it is lent
                check = Op(function=loans.check_bases, args=tuple(live), effects=Effects(observable=True))
                nodes += replace(check, origin=node.origin, statement=node.statement), node
            else:
                nodes.append(node)
            live = showing(*passing, *node.free)
        return replace(region, nodes=tuple(reversed(nodes)))

    return checked(function, ()) if views else function


def _views_of_exposed_memory(function: Region, heap: Heap) -> set[AllocationSite]:
    """The views of memory that unseen code can reach, which have adjoints of their own."""
    views: set[AllocationSite] = set()
    for op in function.ops():
        if is_live_view(op) and heap.is_active(op.result.type):
            bases = array_sites(op.args[0].type)
            if any(site.escaped or heap.is_exposed(site) or site in views for site in bases):
                views |= op.result.type.sites
    return views
