"""Make a kernel shorter, and so quicker to compile: check and compute nothing twice."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Node, Op, Region, Value
from s2sgrad.native import machine


def drop_repeats(kernel: Region) -> Region:
    renamed: dict[Value, Value] = {}

    def visit(region: Region, seen: ChainMap[Hashable, Op]) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            if any(arg in renamed for arg in node.args):
                node = replace(node, args=tuple(renamed.get(arg, arg) for arg in node.args))
            if not isinstance(node, Op):
                nodes.append(node.map_regions(lambda inner: visit(inner, seen.new_child())))
            elif node.function is syntax.same:
                renamed[node.result] = node.args[0]
            elif not _is_repeatable(node) or (earlier := seen.setdefault(_fingerprint(node), node)) is node:
                nodes.append(node)
            else:
                renamed.update(zip(node.results, earlier.results, strict=True))
                if earlier.function is operator.getitem:
                    earlier.result.name = earlier.result.name or "n"
        return Region(tuple(nodes), tuple(renamed.get(value, value) for value in region.results), region.params)

    return visit(kernel, ChainMap())


def _is_repeatable(op: Op) -> bool:
    is_used_up = op.function in (range, machine.lanes, machine.pieces)
    return not (op.effects.is_volatile or op.effects.allocates is not None or is_used_up or _reads_better_in_place(op))


def _reads_better_in_place(op: Op) -> bool:
    """A tuple, `x.shape`, or an index such as `i + 1`."""
    if op.function in (operator.add, operator.sub) and op.result.type.is_integer:
        return isinstance(op.args[1], Const) and op.result.name is None
    return op.function is syntax.make_tuple or isinstance(op.function, syntax.Attribute)


def _fingerprint(op: Op) -> Hashable:
    def of(value: Value) -> Hashable:
        if value.op is not None and _reads_better_in_place(value.op):
            return _fingerprint(value.op)
        return value.type.known if isinstance(value, Const) else value

    function = op.function if isinstance(op.function, (syntax.Method, syntax.Attribute)) else id(op.function)
    return function, *map(of, op.args)
