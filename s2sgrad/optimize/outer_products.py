"""Add up a loop's outer products with one matrix product.

    for h in reversed(tape):         for h in reversed(tape):
        d_w += np.outer(d, h)   ->       left.append(d); right.append(h)
                                     d_w += np.array(left).T @ np.array(right)

The adjoint of `w @ h` adds an outer product to `d_w` on every trip. Collecting the vectors instead, and multiplying
them as two matrices, does the same arithmetic at the speed of BLAS and never makes the products.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, index_items, is_new_axis, renamed, spliced
from s2sgrad.ir.nodes import Const, Effects, Loop, Mark, Node, Op, Region, Value, merges
from s2sgrad.ir.types import ARRAY, INERT, Type
from s2sgrad.optimize.queries import holds
from s2sgrad.runtime import numbers
from s2sgrad.runtime.numpy.batched_products import OuterProducts

_OBSERVABLE = Effects(observable=True)


def batch_outer_products(region: Region) -> Region:
    nodes: list[Node] = []
    for node in region.nodes:
        before, after = Run(node), Run(node)
        if isinstance(node, Loop) and node.reverse:
            for column in range(len(node.carried)):
                node = _batched(node, column, before, after)
        nodes += [*before.nodes, node.map_regions(batch_outer_products), *after.nodes]
    return replace(region, nodes=tuple(nodes))


def _batched(loop: Loop, column: int, before: Run, after: Run) -> Loop:
    final = loop.final[column]
    if not final.type.only(ARRAY) or final.type.rank != 2 or not holds(final, np.float64, np.float32):
        return loop
    terms = [(op, found) for op in _additions_to(loop, column) if (found := _outer_product(op.args[1]))]
    if not terms:
        return loop
    batch = before.make(OuterProducts, [], Type(INERT), f"{final.name or 'd'}_terms", effects=_OBSERVABLE)
    notes = {}
    for op, (left, right, gate) in terms:
        sign = [Const(-1.0)] if op.function is operator.sub else []
        labels = [None] * 3 + ["sign"] * len(sign) + ["gate"] * len(gate)
        args = [batch, left, right, *sign, *gate]
        notes[op.key] = [Run(op).do(syntax.Method("add"), *args, labels=tuple(labels), effects=_OBSERVABLE), op]
    body = renamed(spliced(loop.body, notes), {op.result: op.args[0] for op, _ in terms})
    rest = final.twin()
    after.do(syntax.Method("added_to"), batch, rest, results=(final,), effects=_OBSERVABLE)
    return replace(loop, regions=(body,), results=tuple(rest if each is final else each for each in loop.results))


def _additions_to(loop: Loop, column: int) -> list[Op]:
    """The ops that add to a carried value, if nothing else in the loop looks at the running total or resets it."""
    carried = loop.carried[column]
    sources: dict[Value, list[Value]] = defaultdict(list)
    sources[carried].append(loop.following[column])
    additions: dict[Value, Op] = {}
    for node in loop.body.walk():
        for target, source in merges(node):
            sources[target].append(source)
        if isinstance(node, Op) and node.rule is Mark.ACCUMULATION:
            sources[node.result].append(node.args[0])
            additions[node.result] = node
    totals, pending = set(), [carried]
    while pending:
        if (value := pending.pop()) not in totals:
            totals.add(value)
            pending += sources.get(value, ())
    if not all(value in sources for value in totals):
        return []
    flows = [pair for node in Region((loop,)).walk() for pair in merges(node)]
    if any(source in totals and target not in totals and target is not loop.final[column] for target, source in flows):
        return []
    for op in loop.ops():
        if not totals.isdisjoint(op.args[1:] if op.results and op.result in totals else op.args):
            return []
    return [op for result, op in additions.items() if result in totals and totals.isdisjoint(loop.recorded)]


def _outer_product(value: Value) -> tuple[Value, Value, list[Value]] | None:
    """The two vectors; and, if zeros in one of them must win over `inf` in the other, which one that is."""
    op = value.op
    if op is not None and op.function is numbers.repair_product and (found := _outer_product(op.args[0])):
        gates: list[Value] = [Const(side) for side in (0, 1) if found[side] is op.args[3]]
        return (found[0], found[1], gates[:1]) if gates else None
    if op is None or op.function not in (np.outer, operator.mul) or len(op.args) != 2:
        return None
    left, right = op.args
    if op.function is operator.mul:
        if left.op is None or not is_new_axis(left.op) or not _adds_last_axis(left.op):
            return None
        left = left.op.args[0]
    fits = all(_is_settled_vector(each, value) for each in (left, right)) and value.type.rank == 2
    return (left, right, []) if fits else None


def _adds_last_axis(op: Op) -> bool:
    """`a[:, None]` does, and `a[None]` does not."""
    *first, last = index_items(op.args[1])
    return bool(first) and last.type.constant is None


def _is_settled_vector(vector: Value, product: Value) -> bool:
    """Whether a vector keeps its elements until after the loop, where the product reads it."""
    type = vector.type
    is_vector = type.only(ARRAY) and type.rank == 1 and type.dtypes == product.type.dtypes
    return is_vector and not any(site.written for site in type.sites)
