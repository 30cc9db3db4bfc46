"""Dead code elimination: remove what nobody reads.

    y = np.sin(x)          d_x = np.cos(x)
    d_x = np.cos(x)   ->   return d_x
    return d_x

A node that may write, print or raise stays.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace

from s2sgrad.ir.nodes import UNDEFINED, Closure, Loop, Node, Op, Region, Try, Value, merges
from s2sgrad.ir.types import AllocationSite


def drop_dead_code(function: Region, keep: Iterable[Value] = (), scratch: Set[AllocationSite] = frozenset()) -> Region:
    """An op that may write, print or raise stays, as does a loop that may consume an iterator or never end.

    A write to `scratch` memory stays only if something reads that memory.
    """
    needs: dict[object, list[object]] = defaultdict(list)
    pending: list[object] = [*function.results, *keep]

    def link(region: Region, parent: Node | None) -> None:
        for node in region.nodes:
            needs[node.key] += [parent and parent.key, node.mirror, *_controls(node)]
            for value in (*node.results, *(param for inner in node.regions for param in inner.params)):
                needs[value] += [node.key, *(scratch and scratch & value.type.sites)]
            for target, source in merges(node):
                needs[target].append(source)
            if isinstance(node, Op) and node.effects.writes and node.effects.writes <= scratch:
                for site in node.effects.writes:
                    needs[site].append(node.key)
            elif _must_run(node):
                pending.append(node.key)
            for inner in node.regions:
                link(inner, node)

    link(function, None)
    live: set[object] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    return _prune(function, live)


def _controls(node: Node) -> list[Value]:
    """What a node needs whichever of its results are read."""
    if isinstance(node, Loop):
        return [node.sequence, node.tape, *node.carried[: node.conditional], *node.recorded]
    if isinstance(node, Closure):
        return list(node.regions[0].results)
    return list(node.args)


def _must_run(node: Node) -> bool:
    if isinstance(node, Op):
        return node.effects.changes_state or node.effects.raises
    forward_loop = isinstance(node, Loop) and node.mirror is None
    return forward_loop and (node.args[0] is UNDEFINED or node.args[0].type.cls is not range)


def _prune(region: Region, live: set[object]) -> Region:
    return replace(region, nodes=tuple(_pruned(node, live) for node in region.nodes if node.key in live))


def _pruned(node: Node, live: set[object]) -> Node:
    if not node.regions:
        return node
    regions = [_prune(region, live) for region in node.regions]
    if isinstance(node, Closure):
        return replace(node, regions=tuple(regions))
    if isinstance(node, Loop):
        kept = [n for n, value in enumerate(node.carried) if value in live]
        body = Region(
            regions[0].nodes,
            (*(node.following[n] for n in kept), *node.recorded),
            (node.item, *(node.carried[n] for n in kept), *node.replayed),
        )
        results = (*(node.results[n] for n in kept), *node.results[len(node.initial) :])
        return replace(node, args=(*node.args[:2], *(node.initial[n] for n in kept)), regions=(body,), results=results)
    kept = [n for n, value in enumerate(node.results) if value in live or (n == 0 and isinstance(node, Try))]
    arms = tuple(replace(arm, results=tuple(arm.results[n] for n in kept)) for arm in regions)
    return replace(node, regions=arms, results=tuple(node.results[n] for n in kept))
