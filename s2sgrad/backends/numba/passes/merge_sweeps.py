"""Run both sweeps of a loop in one pass, where it only adds up terms. It then needs no tape.

    for i in range(n):                  for i in range(n):
        total += sin(x[i])         ->       total += sin(x[i])
    for i in reversed(range(n)):            d_x[i] += d * cos(x[i])
        d_x[i] += d * cos(x[i])

The adjoint of each term is known before the loop starts, and the trips of the backward loop may run in any order.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from s2sgrad.analysis.ownership import LAYOUT
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Loop, Node, Op, Region, Value, is_constant, merges
from s2sgrad.ir.types import ARRAY
from s2sgrad.runtime import numbers

_ACCUMULATIONS = (syntax.add_item, syntax.subtract_item, operator.iadd, operator.isub, numbers.add_at)


def merge_sweeps(function: Region) -> Region:
    """Runs while the backward sweep still reads the forward sweep's values wherever they are defined."""
    mirrors = Counter(node.mirror for node in function.walk())

    def visit(region: Region) -> Region:
        nodes = list(region.nodes)
        for backward in region.nodes:
            forward = next((node for node in nodes if node.key is backward.mirror), None) if backward.mirror else None
            if isinstance(backward, Loop) and isinstance(forward, Loop) and mirrors[forward.key] == 1:
                start, stop = nodes.index(forward), nodes.index(backward)
                nodes[start : stop + 1] = _merged(forward, nodes[start + 1 : stop], backward) or nodes[start : stop + 1]
        return replace(region, nodes=tuple(node.map_regions(visit) for node in nodes))

    return visit(function)


def _merged(forward: Loop, between: Sequence[Node], backward: Loop) -> list[Node] | None:
    is_counted = forward.sequence.type.cls is range and not forward.conditional and forward.mirror is None
    if not is_counted or not backward.reverse or any(op.effects.changes_state for op in forward.ops()):
        return None
    if not _only_adds_to_memory(backward) or not all(_only_grows(backward, value) for value in backward.carried):
        return None

    needed = set(backward.free)
    before: list[Node] = []
    after: list[Node] = []
    for node in reversed(between):
        is_adjoint = node.statement is not None and node.statement.undone
        if any(op.effects.observable or (op.effects.writes and not is_adjoint) for op in node.ops()):
            return None
        if not is_adjoint and needed.isdisjoint(node.results):
            after.append(node)
        elif isinstance(node, Op) and (is_adjoint or not node.effects.raises):
            before.append(node)
            needed.update(node.free)
        else:
            return None
    if not needed.isdisjoint(forward.results):
        return None

    body = Region(
        (*forward.body.nodes, *backward.body.nodes),
        (*forward.following, *backward.following),
        (*forward.body.params, *backward.carried),
    )
    args = forward.sequence, UNDEFINED, *forward.initial, *backward.initial
    both = replace(forward, args=args, regions=(body,), results=(*forward.results, *backward.results))
    return [*before[::-1], both, *after[::-1]]


def _only_adds_to_memory(loop: Loop) -> bool:
    """Whether it never reads, and only adds to, the arrays from outside that it writes."""
    ops = list(loop.ops())
    written = frozenset().union(*(op.effects.writes for op in ops)) - {op.effects.allocates for op in ops}

    def is_harmless(op: Op) -> bool:
        is_view = op.effects.allocates is None and op.function is operator.getitem and op.result.type.only(ARRAY)
        read = op.args[1:] if is_view or op.function in (*_ACCUMULATIONS, *LAYOUT) else op.args
        return not op.effects.observable and all(written.isdisjoint(arg.type.sites) for arg in read)

    return all(map(is_harmless, ops))


def _only_grows(loop: Loop, carried: Value) -> bool:
    """Whether each trip only adds to this value, or sets it if it is a flag, and nothing else looks at it."""
    nodes = list(loop.body.walk())
    passed = [pair for node in nodes for pair in merges(node)]
    sums = [
        node for node in nodes if isinstance(node, Op) and node.function in (operator.add, operator.sub, syntax.either)
    ]
    own = {carried}
    while (
        new := (
            {target for target, source in passed if source in own} | {op.result for op in sums if own & set(op.args)}
        )
        - own
    ):
        own |= new

    def keeps(source: Value) -> bool:
        return source in own or is_constant(source, True)

    def only_adds(node: Node) -> bool:
        if node in sums:
            is_subtracted = getattr(node, "function", None) is operator.sub and node.args[1] in own
            return not is_subtracted and not own.issuperset(node.args)
        controls = (*node.args[:2], *node.carried[: node.conditional]) if isinstance(node, Loop) else node.args
        return own.isdisjoint(controls)

    slots = zip(loop.carried, loop.following, strict=True)
    return (
        all(keeps(following) if value is carried else following not in own for value, following in slots)
        and all(keeps(source) for target, source in passed if target in own)
        and all(map(only_adds, nodes))
    )
