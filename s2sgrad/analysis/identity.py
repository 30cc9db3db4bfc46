"""Find where a program asks whether two values are the same object."""

from __future__ import annotations

import operator
from collections import defaultdict

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Region, Role, Value, merges
from s2sgrad.ir.types import ARRAY, SCALAR

BY_IDENTITY = (id, operator.is_, operator.is_not)


def comparison_of_floats_or_views(function: Region) -> Op | None:
    """An `is` or `id` on what has no identity in machine code: a float, or a view that may cover all of its base."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    for node in function.walk():
        for target, source in merges(node):
            sources[target].append(source)
        if isinstance(node, Op) and node.function is syntax.same and node.results:
            sources[node.result].append(node.args[0])

    def may_be_view(value: Value) -> bool:
        found = [value]
        for each in found:
            found += set(sources[each]).difference(found)
        return any(map(_is_view, found))

    for op in function.ops():
        if op.function not in BY_IDENTITY:
            continue
        if all(arg.type.may_be(SCALAR) and arg.type.may_be_inexact for arg in op.args):
            return op
        if all(arg.type.may_be(ARRAY) for arg in op.args) and any(map(may_be_view, op.args)):
            return op
    return None


def _is_view(value: Value) -> bool:
    op = value.op
    if op is None or op.function is syntax.same or op.rule is Role.LOAD or op.effects.writes:
        return False
    return any(not arg.type.sites.isdisjoint(value.type.sites) for arg in op.args)
