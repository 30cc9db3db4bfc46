"""Find what a backward region could be given in place of an array: its shape, or a mask such as ReLU's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.ownership import LAYOUT
from s2sgrad.ir.editing import Run, spliced
from s2sgrad.ir.nodes import TRUE, Const, Node, Op, Region, Value
from s2sgrad.ir.types import ARRAY, NUMBER, Type
from s2sgrad.runtime.numpy import elementwise

_OF_ANY_NUMBER = (np.shape, np.size, np.ndim)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def take_measures(region: Region, is_stored: Callable[[Value], bool], *, masks: bool) -> tuple[Region, list[Op]]:
    """The region without the ops that the forward sweep should run instead, and those ops.

    A mask is only taken if the arrays that it compares are then not needed at all.
    """
    shapes = [op for op in region.ops() if op.function in LAYOUT and _is_measurable(op, is_stored)]
    region = _without(region, shapes)
    guarded = {op.key for node in region.walk() if node.mirror is not None for op in node.ops()}

    def is_mask(op: Op) -> bool:
        """Two arrays that only a branch or an inner loop compares need not fit each other on the other paths."""
        return 0 < len(_compared_arrays(op, is_stored)) <= (1 if op.key in guarded else 2)

    if masks and (compared := list(filter(is_mask, region.ops()))):
        plain = spliced(region, {op.key: _with_ties(op) for op in compared if op.function is elementwise.halve_ties})
        found = [op for op in plain.ops() if op.function in _COMPARISONS and is_mask(op)]
        rest = _without(plain, found)
        if rest.free.keys().isdisjoint(arg for op in found for arg in op.args):
            return rest, [*shapes, *found]
    return region, shapes


def _without(region: Region, ops: list[Op]) -> Region:
    return spliced(region, {op.key: () for op in ops}) if ops else region


def _is_measurable(op: Op, is_stored: Callable[[Value], bool]) -> bool:
    return is_stored(op.args[0]) and op.args[0].type.only(NUMBER if op.function in _OF_ANY_NUMBER else ARRAY)


def _compared_arrays(op: Op, is_stored: Callable[[Value], bool]) -> list[Value]:
    """The arrays that the op only compares, if all its operands are stored and never change."""
    operands = op.args[2:] if op.function is elementwise.halve_ties else op.args if op.function in _COMPARISONS else ()
    arrays = [arg for arg in operands if not isinstance(arg, Const)]
    is_settled = not any(site.written for arg in arrays for site in arg.type.sites)
    return arrays if is_settled and all(is_stored(arg) and arg.type.only(ARRAY) for arg in arrays) else []


def _with_ties(op: Op) -> list[Node]:
    """`halve_ties` only compares its last two arguments, so it can be given the outcome and `True`."""
    run = Run(op)
    ties = run.make(operator.eq, op.args[2:], Type(ARRAY, frozenset({np.bool_}), op.result.type.shape))
    return [*run.nodes, replace(op, args=(*op.args[:2], ties, TRUE))]
