"""Check, after each call that the compiler does not see, that the broadcasts still to be read show what they did.

    m = np.broadcast_to(x, shape)        m = lent(np.broadcast_to, x, shape)
    unseen(x)                      ->    unseen(x); check_bases(m)
    return m.sum()                       return m.sum()

A broadcast travels as a copy, so a write to its base would otherwise go unseen. Those that a package makes are also
checked before each write in sight that may reach them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from s2sgrad.analysis.ownership import is_live_view
from s2sgrad.analysis.points_to import Heap, array_sites
from s2sgrad.errors import is_installed_file
from s2sgrad.ir.nodes import Effects, If, Loop, Node, Op, Region, Role, Try, Value
from s2sgrad.ir.types import ARRAY, AllocationSite
from s2sgrad.runtime import loans


def with_checks(function: Region, heap: Heap) -> Region:
    exposed, behind = _views_of_exposed_memory(function, heap), _views_in_packages(function, heap)
    views = exposed | behind.keys()

    def showing(*values: Value) -> list[Value]:
        return [value for value in dict.fromkeys(values) if not views.isdisjoint(heap.reachable([value.type]))]

    def check(op: Op, function: Any, sites: set[AllocationSite], *args: Value) -> Op:
        for site in sites:
            site.shared = True  # so that it is lent
        effects = Effects(observable=True)
        return Op(function=function, args=args, effects=effects, origin=op.origin, statement=op.statement)

    def around(op: Op, live: list[Value]) -> list[Node]:
        """An op that writes, with its checks."""
        nodes: list[Node] = [op]
        if op.rule is not Role.CALL and op.args and op.args[0].type.may_be(ARRAY):
            held = views.intersection(heap.reachable(value.type for value in (op.args[0], *live)))
            if at_risk := {view for view in held & behind.keys() if not op.effects.writes.isdisjoint(behind[view])}:
                nodes.insert(0, check(op, loans.check_apart, at_risk, op.args[0], *live))
        if heap.unknown in op.effects.writes and (held := exposed.intersection(heap.reachable(v.type for v in live))):
            nodes.append(check(op, loans.check_bases, held, *live))
        return nodes

    def checked(region: Region, later: Sequence[Value]) -> Region:
        """`later` are the values that hold such a view, and are read after the region."""
        nodes: list[Node] = []
        live = showing(*later, *region.results)
        for node in reversed(region.nodes):
            passing = [value for value in live if value not in node.results]
            if isinstance(node, (If, Loop)):
                again = (node.sequence, *node.body.free) if isinstance(node, Loop) else ()
                nodes.append(node.map_regions(partial(checked, later=(*passing, *again))))
            elif isinstance(node, Try):
                nodes.append(node.map_regions(partial(checked, later=(*passing, *node.free))))
            elif isinstance(node, Op) and node.effects.writes:
                nodes += reversed(around(node, live))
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


def is_checked_as_it_runs(view: Op) -> bool:
    """In a package, the types seldom tell the view from the arrays that other options would put in its place."""
    return is_live_view(view) and view.origin is not None and is_installed_file(view.origin.span.file)


def _views_in_packages(function: Region, heap: Heap) -> dict[AllocationSite, set[AllocationSite]]:
    """Each with all the memory that it is or shows."""
    found: dict[AllocationSite, set[AllocationSite]] = {}
    for op in function.ops():
        if is_checked_as_it_runs(op) and heap.is_active(op.result.type):
            bases = array_sites(op.args[0].type)
            memory = {*op.result.type.sites, *bases}.union(*(found.get(base, ()) for base in bases))
            found |= dict.fromkeys(op.result.type.sites, memory)
    return found
