"""What decides which numbers flow where in a function, and so which entries of its Jacobian are surely zero."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import LAYOUT, is_written
from s2sgrad.ir.nodes import ContainerLiteral, Loop, Node, Op, Region, Role, Try, Value, merges, throws
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, NONE, NUMBER, OBJECT, TAINTED, TEXT
from s2sgrad.rules.registry import Custom
from s2sgrad.runtime import numbers

_UNKNOWN = ANY | FOREIGN | TAINTED


def calls_unseen_rules(function: Region) -> bool:
    """Whether its sweep runs a user's rule or a solver, which may raise or never end on `nan`."""
    return any(op.rule is Role.CALL or isinstance(op.rule, Custom) for op in function.ops())


def inputs_of_structure(function: Region) -> list[Value] | None:
    """The values from outside whose shapes and integers fix each branch, index and mask; `None` if floats do too."""
    failing = {inner for node in function.walk() for arm in node.regions if throws(arm) for inner in arm.walk()}
    nodes = [node for node in function.walk() if node not in failing]
    reads = {node for node in nodes if isinstance(node, Op) and _reads_outside(node)}
    inputs = [*function.params, *(each for node in nodes if node in reads for each in node.results)]
    free = _downstream(nodes, [each for each in inputs if each.type.may_be_inexact and each.type.known is None])
    if calls_unseen_rules(function) or any(_decides(node, free) for node in nodes if node not in reads):
        return None
    inputs = [each for each in inputs if each.type.known is None and not each.type.only(OBJECT)]
    visible = {*function.params, *(result for node in function.nodes for result in node.results)}
    if any(_is_discrete(each) and (each not in visible or is_written(each)) for each in inputs):
        return None
    if not all(each.type.only(NUMBER | NONE | TEXT) or each.type.cls in (range, slice) for each in inputs):
        return None
    return [each for each in inputs if each in visible and (_is_discrete(each) or each.type.may_be(ARRAY))]


def _is_discrete(value: Value) -> bool:
    return value.type.may_be_exact or not value.type.only(NUMBER)


def _reads_outside(op: Op) -> bool:
    if isinstance(op.function, Scoped):
        return True
    holders = (site for arg in op.args for site in arg.type.sites if site.cls is not np.ndarray)
    return not isinstance(op.rule, ContainerLiteral) and any(site.is_external or site.is_global for site in holders)


def _downstream(nodes: Sequence[Node], floats: Iterable[Value]) -> set[Value]:
    """What is computed from these. Other floats come from integers alone, as the side of a grid does from its size."""
    feeds: dict[Hashable, list[Hashable]] = defaultdict(list)
    for node in nodes:
        for target, source in merges(node):
            feeds[source].append(target)
        for value in (*node.results, *node.args, *(param for region in node.regions for param in region.params)):
            for site in value.type.sites:
                feeds[site].append(value)
        if isinstance(node, Op) and node.function not in LAYOUT:
            for arg in node.args:
                feeds[arg] += [*node.results, *node.effects.writes]
    found: set[Any] = set()
    pending: list[Hashable] = list(floats)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += feeds[each]
    return found


def _decides(node: Node, free: set[Value]) -> bool:
    """Whether it may turn such a float into a path, an integer or a Boolean, or choose among them as `max` does."""
    if isinstance(node, Try) or any(result.type.may_be(_UNKNOWN) for result in node.results):
        return True
    if isinstance(node, Loop):
        return node.sequence.type.may_be(_UNKNOWN | OBJECT) or not free.isdisjoint(node.carried[: node.conditional])
    if not isinstance(node, Op):
        return node.args[0] in free
    if node.effects.observable and any(each.type.may_be(NUMBER) for each in node.results):
        return True
    if node.function in LAYOUT or free.isdisjoint(node.args):
        return False
    if node.function is np.where:
        return node.args[0] in free
    if getattr(node.rule, "selects", False) and not getattr(node.rule, "linear", False):
        return node.function not in (numbers.repair, np.pad)
    return any(each.type.may_be(NUMBER) and not each.type.may_be_inexact for each in node.results)
