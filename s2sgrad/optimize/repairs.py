"""Drop the repairs that have nothing to repair.

    d_y = d + np.where(mask, d, 0.0)     ->   d_y = d + np.where(mask, d, 0.0)
    d_x = repair(d_y * np.exp(x), d_y)        d_x = d_y * np.exp(x)

A repair turns `0 * inf` into zero where a selection left a *gap*: an element that nothing selected. The derivation adds
one behind every selection, but an adjoint that also gets a share from something that selects nothing has no gaps left.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward, renamed
from s2sgrad.ir.nodes import Closure, Const, Mark, Op, Region, Value, merges
from s2sgrad.optimize.queries import elementwise_entry
from s2sgrad.runtime import numbers

_PRODUCTS = (operator.mul, operator.truediv, operator.neg, numbers.divide)
_SPREADING = (numbers.spread, numbers.unbroadcast, numbers.repair, operator.getitem, syntax.Method("sum"))
"""The ops whose results have gaps only if their first argument has."""


def drop_needless_repairs(function: Region) -> Region:
    repairs = [op for op in function.ops() if op.function is numbers.repair and is_backward(op)]
    if not repairs:
        return function
    gapped = _with_gaps(function)
    needless = [op for op in repairs if op.args[1] not in gapped and op.rule is not Mark.OVERFLOW]
    return renamed(function, {op.result: op.args[0] for op in needless})


def _with_gaps(function: Region) -> set[Value]:
    readers: dict[Value, list[Value]] = defaultdict(list)
    awaited: dict[Value, int] = {}
    for value, sources, count in _conditions(function):
        awaited[value] = count
        for source in sources:
            readers[source].append(value)
    pending = [*filter(_is_mask, readers), *(value for value, count in awaited.items() if not count)]
    gapped: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in gapped:
            gapped.add(value)
            for reader in readers[value]:
                awaited[reader] -= 1
                pending += [reader] * (awaited[reader] == 0)
    return gapped


def _is_mask(value: Value) -> bool:
    if isinstance(value, Const):
        return type(value.value) not in (int, float) or value.value == 0
    return value.type.may_be_exact and not value.type.is_integer


def _conditions(function: Region) -> Iterator[tuple[Value, Sequence[Value], int]]:
    """Each value that can have gaps, with some others, and how many of those must have gaps for it to have any."""
    for node in function.walk():
        for target, source in merges(node):
            yield target, [source], 1
        if isinstance(node, Closure):
            yield from ((cotangent, [], 0) for cotangent in node.regions[0].params)
        elif isinstance(node, Op) and is_backward(node):
            yield from ((result, *_condition(node)) for result in node.results)


def _condition(op: Op) -> tuple[Sequence[Value], int]:
    """A buffer starts as zeros and what is added to it is not followed, so it may always have gaps."""
    entry = elementwise_entry(op)
    if op.rule is Mark.ACCUMULATION:
        return op.args, len(op.args)
    if op.function in _SPREADING:
        return op.args[:1], 1
    if op.function in _PRODUCTS or (entry is not None and not entry.selects):
        return op.args, 1
    return [], int(op.result.type.is_integer and op.result.type.shape == ())  # a count is no gap; anything else may be
