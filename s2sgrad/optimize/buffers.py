"""Make fewer arrays in the backward sweep: start a buffer from its first term, and compute into dead arrays.

d_x = np.zeros_like(x)   ->   d_x = np.cos(x)
d_x += d * np.cos(x)          d_x *= d
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.ownership import LAYOUT, base_of, only_computes
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, count_uses, is_backward, is_call
from s2sgrad.ir.nodes import Effects, Node, Op, Region, Value, link_definitions
from s2sgrad.ir.types import ARRAY, SCALAR, AllocationSite, join
from s2sgrad.optimize.queries import MissingAdjoints
from s2sgrad.rules import shapes
from s2sgrad.runtime import numbers

_IN_PLACE = {
    operator.add: operator.iadd,
    operator.sub: operator.isub,
    operator.mul: operator.imul,
    operator.truediv: operator.itruediv,
}
_ITEM_UPDATES = (syntax.add_item, syntax.subtract_item)


def reuse_buffers(function: Region) -> Region:
    uses, adjoints = count_uses(function), MissingAdjoints(function)

    def visit(region: Region) -> Region:
        region = replace(region, nodes=tuple(_declaring_reads(node.map_regions(visit)) for node in region.nodes))
        link_definitions(region)
        region = _started_from_terms(region, uses, adjoints)
        link_definitions(region)
        region = _in_place(region, uses, adjoints)
        link_definitions(region)
        return _joined_updates(region)

    return visit(function)


def _declaring_reads(node: Node) -> Node:
    """An array that nothing wrote could be read without saying so. From here on, the order of reads matters."""
    if not isinstance(node, Op) or not is_backward(node) or node.function in LAYOUT:
        return node
    reads = node.effects.reads.union(*(arg.type.sites for arg in node.args if arg.type.may_be(ARRAY)))
    is_view = bool(node.results) and base_of(node.result) is not None
    return node if is_view or reads == node.effects.reads else replace(node, effects=replace(node.effects, reads=reads))


def _is_own_array(value: Value, adjoints: MissingAdjoints) -> bool:
    """Whether it is an array that the backward sweep has computed, and that may be written."""
    op = value.op
    if op is None or not is_backward(op) or not adjoints.is_array(value) or len(value.type.dtypes or ()) != 1:
        return False
    if op.function is numbers.repair:
        return _is_own_array(op.args[0], adjoints)
    is_new = value.type.sites == {op.effects.allocates}
    return is_new and (op.function in (*_IN_PLACE, operator.neg, operator.matmul) or isinstance(op.function, np.ufunc))


def _is_like(value: Value, model: Value) -> bool:
    """Whether a value that broadcasts to the shape of `model` has that shape, and that dtype."""
    return (
        bool(value.type.rank)
        and shapes.fills(value.type.shape, model.type.shape)
        and value.type.dtypes == model.type.dtypes
    )


def _started_from_terms(region: Region, uses: Counter[Value], adjoints: MissingAdjoints) -> Region:
    """`d = zeros_like(a); d += term` is `d = term`."""
    makers = {node.result: node for node in region.nodes if isinstance(node, Op) and len(node.results) == 1}
    untouched: set[Value] = set()
    changes: dict[Node, list[Node]] = {}

    def can_start(buffer: Value, term: Value) -> bool:
        is_made_here = term in makers and makers[term].function is not numbers.repair
        return is_made_here and uses[term] == 1 and _is_own_array(term, adjoints) and _is_like(term, buffer)

    for node in region.nodes:
        if is_call(node, operator.iadd) and node.args[0] in untouched and can_start(*node.args):
            zeros, term = (makers[arg] for arg in node.args)
            effects = replace(term.effects, allocates=zeros.effects.allocates)
            changes |= {zeros: [], node: [], term: [replace(term, results=zeros.results, effects=effects)]}
        untouched.difference_update(node.free)
        if is_call(node, np.zeros, np.zeros_like) and is_backward(node):
            untouched.add(node.result)
    return replace(region, nodes=tuple(each for node in region.nodes for each in changes.get(node, [node])))


def _in_place(region: Region, uses: Counter[Value], adjoints: MissingAdjoints) -> Region:
    """`d = d + term` is `d += term`, if nothing else can see the old array. Within an expression NumPy does this."""
    last_use = _last_uses(region)
    names: dict[Value, Value] = {}

    def may_overwrite(op: Op, position: int) -> bool:
        old, term = op.args
        array = names.get(old, old)
        if any(last_use.get(site) != position for site in old.type.sites) or old.type.sites & term.type.sites:
            return False
        has_variable = (old.name is not None or uses[old] > 1) and array.name in (None, op.result.name)
        return has_variable and _is_own_array(array, adjoints) and _is_like(old, op.result)

    nodes: list[Node] = []
    for position, original in enumerate(region.nodes):
        node = original.substitute(names)
        if is_call(original, *_IN_PLACE) and is_backward(original) and may_overwrite(original, position):
            names[node.result] = node.args[0]
            node = _as_write(node, original.args[0])
        nodes.append(node)
    return replace(region, nodes=tuple(nodes), results=tuple(names.get(value, value) for value in region.results))


def _as_write(op: Op, old: Value) -> Op:
    """The memory of the result is now that of the operand, so reads of both must keep their order with this write."""
    sites = op.args[0].type.sites | old.type.sites | op.result.type.sites
    for site in sites:
        site.written = True
    op.args[0].name = op.args[0].name or op.result.name
    effects = Effects(reads=op.effects.reads, writes=sites)
    return replace(op, function=_IN_PLACE[op.function], results=(), effects=effects, rule=None)


def _last_uses(region: Region) -> dict[AllocationSite | None, int]:
    """For the memory that the region's own ops allocate: the position of the last node that can see it."""
    last: dict[AllocationSite | None, int] = {}
    kept = {site for value in region.results for site in value.type.sites}
    for position, node in enumerate(region.nodes):
        sites = {site for value in node.free for site in value.type.sites}
        last.update(dict.fromkeys(sites & last.keys(), position))
        if not isinstance(node, Op) or not (only_computes(node) or is_call(node, *_IN_PLACE.values(), *_ITEM_UPDATES)):
            kept |= sites
        if isinstance(node, Op):
            last[node.effects.allocates] = position
    return {site: position for site, position in last.items() if site not in kept}


def _joined_updates(region: Region) -> Region:
    """Several additions to one element, with no read between them, become one: an element costs four numbers' time."""
    groups: list[list[Op]] = []
    open_groups: dict[Value, dict[int, list[Op]]] = defaultdict(dict)
    for node in region.nodes:
        if isinstance(node, Op) and _updates_element(node):
            group = open_groups[node.args[0]].setdefault(node.args[1].type.constant, [])
            groups += [group] * (not group)
            group.append(node)
        else:
            touched = {site for value in node.free for site in value.type.sites}
            for array in [array for array in open_groups if touched & array.type.sites]:
                del open_groups[array]
    changes = {op.key: _joined(group) if op is group[-1] else [] for group in groups if len(group) > 2 for op in group}
    return replace(region, nodes=tuple(each for node in region.nodes for each in changes.get(node.key, [node])))


def _updates_element(op: Op) -> bool:
    if op.function not in _ITEM_UPDATES or not is_backward(op) or any(site.shared for site in op.effects.writes):
        return False
    array, index, amount = op.args
    return base_of(array) is None and type(index.type.constant) is int and amount.type.only(SCALAR)


def _joined(updates: list[Op]) -> list[Node]:
    first, *others = updates
    run, total = Run(updates[-1]), first.args[2]
    for op in others:
        function = operator.add if op.function is first.function else operator.sub
        total = run.make(function, [total, op.args[2]], join(total.type, op.args[2].type).widened())
    return [*run.nodes, replace(updates[-1], function=first.function, args=(*first.args[:2], total))]
