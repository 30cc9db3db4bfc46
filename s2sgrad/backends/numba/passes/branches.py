"""Move work into the branches that need it. LLVM does not, since each read of an array may raise.

e = x[i]             if c:
if c:           ->       e = x[i]
    y = e * e            y = e * e
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from s2sgrad.ir.nodes import If, Node, Op, Region, Value


def fuse_branches(region: Region) -> Region:
    """Make one branch of neighbours that test the same value."""
    nodes: list[Node] = []
    for node in region.nodes:
        last = nodes[-1] if nodes else None
        if isinstance(node, If) and isinstance(last, If) and node.condition is last.condition:
            arms = []
            for first, second in zip(last.regions, node.regions, strict=True):
                then = second.substitute(dict(zip(last.results, first.results, strict=True)))
                arms.append(Region((*first.nodes, *then.nodes), (*first.results, *then.results)))
            nodes[-1] = replace(last, regions=tuple(arms), results=(*last.results, *node.results))
        else:
            nodes.append(node)
    return replace(region, nodes=tuple(node.map_regions(fuse_branches) for node in nodes))


def sink(region: Region) -> Region:
    """An op that cannot fail, and whose result only one arm of a branch reads, moves into that arm."""
    readers: Counter[Value] = Counter(region.results)
    arm_of: dict[Value, list[Node]] = {}
    moved: dict[tuple[object, int], list[Node]] = {}
    kept: list[Node] = []

    def note(values: Iterable[Value], arm: list[Node] | None) -> None:
        for value in values:
            if arm is None or arm_of.get(value) is not arm:
                readers[value] += 1
            if arm is not None:
                arm_of[value] = arm

    for node in reversed(region.nodes):
        if isinstance(node, If):
            note({node.condition: None}, None)
            for position, arm in enumerate(node.regions):
                note(arm.free, moved.setdefault((node.key, position), []))
        elif _is_movable(node) and readers[node.results[0]] == 1 and node.results[0] in arm_of:
            arm_of[node.results[0]].append(node)
            note(node.free, arm_of[node.results[0]])
            continue
        else:
            note(node.free, None)
        kept.append(node)

    def filled(node: Node) -> Node:
        arms = (
            sink(replace(arm, nodes=(*reversed(moved.get((node.key, position), [])), *arm.nodes)))
            for position, arm in enumerate(node.regions)
        )
        return replace(node, regions=tuple(arms)) if node.regions else node

    return replace(region, nodes=tuple(map(filled, reversed(kept))))


def _is_movable(node: Node) -> bool:
    return isinstance(node, Op) and len(node.results) == 1 and not (node.effects.raises or node.effects.is_volatile)
