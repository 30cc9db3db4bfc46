"""What decides which numbers flow where in a function, and so which entries of its Jacobian are surely zero."""

from __future__ import annotations

import numpy as np

from s2sgrad.analysis.ownership import LAYOUT, is_written
from s2sgrad.ir.nodes import ContainerLiteral, If, Loop, Op, Region, Role, Try, Value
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
    if calls_unseen_rules(function):
        return None
    visible = {*function.params, *(result for node in function.nodes for result in node.results)}
    inputs = list(function.params)
    steady: set[Value] = set()
    """The floats that are computed from integers alone, as a grid's side is from its size."""

    def is_free(value: Value) -> bool:
        return value.type.may_be_inexact and value.type.known is None and value not in steady

    for node in function.walk():
        if isinstance(node, Try) or any(result.type.may_be(_UNKNOWN) for result in node.results):
            return None
        if isinstance(node, If) and is_free(node.condition):
            return None
        if isinstance(node, Loop) and (node.sequence.type.may_be(_UNKNOWN | OBJECT) or _ends_on_float(node)):
            return None
        if not isinstance(node, Op):
            continue
        if _reads_outside(node):
            inputs += node.results
        elif node.function not in LAYOUT and any(is_free(arg) or arg.type.may_be(OBJECT) for arg in node.args):
            if _decides(node, any(map(is_free, node.args))):
                return None
        elif node.effects.observable and node.results:
            return None
        else:
            steady.update(result for result in node.results if not is_written(result))
    inputs = [each for each in inputs if each.type.known is None and not each.type.only(OBJECT)]
    if any(_is_discrete(each) and (each not in visible or is_written(each)) for each in inputs):
        return None
    if not all(each.type.only(NUMBER | NONE | TEXT) or each.type.cls in (range, slice) for each in inputs):
        return None
    return [each for each in inputs if each in visible and (_is_discrete(each) or each.type.may_be(ARRAY))]


def _ends_on_float(loop: Loop) -> bool:
    return loop.conditional and loop.carried[0].type.may_be_inexact


def _is_discrete(value: Value) -> bool:
    return value.type.may_be_exact or not value.type.only(NUMBER)


def _reads_outside(op: Op) -> bool:
    if isinstance(op.function, Scoped):
        return True
    holders = (site for arg in op.args for site in arg.type.sites if site.cls is not np.ndarray)
    return not isinstance(op.rule, ContainerLiteral) and any(site.is_external or site.is_global for site in holders)


def _decides(op: Op, on_floats: bool) -> bool:
    """Whether it makes an integer or a Boolean of floats, or chooses among them as `max` does."""
    if op.function is np.where:
        return not op.args[0].type.is_boolean
    if getattr(op.rule, "selects", False) and not getattr(op.rule, "linear", False):
        return op.function is not numbers.repair
    if op.rule is Role.LOAD or not (on_floats or op.rule is None) or op.function is len:
        return False
    return any(
        each.type.may_be(NUMBER) and (op.effects.observable or not each.type.may_be_inexact) for each in op.results
    )
