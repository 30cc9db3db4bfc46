"""Whether a function sees a value only through its square, however that value is stored and moved on the way."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from s2sgrad.analysis.activity import inputs_of
from s2sgrad.analysis.points_to import Heap
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import ContainerLiteral, Op, Region, Role, Value, merges, same_value
from s2sgrad.ir.types import AllocationSite
from s2sgrad.rules.registry import Primitive, Trait, View, has_trait

_KEEP_PARITY = Trait.COPIES | Trait.JOINS | Trait.NEGATION | Trait.PRODUCT
_ROLES = (Role.SAME, Role.INDEX, Role.LOAD, Role.WRITE, Role.STORE, Role.COPY)


def is_only_squared(function: Region, heap: Heap, value: Value) -> bool:
    """Whether the function sees the value only through its square.

    Then its adjoint is zero wherever it is. What cannot be followed counts as another use.
    """
    multiples = {value}
    memory: set[AllocationSite] = set(value.type.sites)

    def carries(each: Value) -> bool:
        return each in multiples or not memory.isdisjoint(heap.reachable([each.type]))

    size = 0
    while size < len(multiples) + len(memory):
        size = len(multiples) + len(memory)
        for node in function.walk():
            found = [target for target, source in merges(node) if carries(source)]
            if isinstance(node, Op) and node.rule not in (None, Role.STOP) and any(map(carries, inputs_of(node))):
                if _is_even(node):
                    continue
                if not _scales(node, [carries(arg) for arg in node.args]):
                    return False
                found += node.results
                memory |= node.effects.writes
            multiples.update(found)
            memory.update(site for each in found for site in each.type.sites)
    return not any(map(carries, function.results)) and not any(site.escaped or site.is_global for site in memory)


def _is_even(op: Op) -> bool:
    """Whether its slope is zero in an operand that is."""
    if has_trait(op.function, Trait.POWER):
        return type(exponent := op.args[1].type.constant) in (int, float) and exponent >= 2
    if has_trait(op.function, Trait.INNER_PRODUCT):
        return op.args[0] is op.args[1] and op.args[0].type.rank == 1
    if has_trait(op.function, Trait.PRODUCT):
        return any(_are_equal(each, op.args[1]) for each in _factors(op.args[0]))
    return has_trait(op.function, Trait.EVEN)


def _scales(op: Op, carrying: list[bool]) -> bool:
    """Whether it only moves its operands, or multiplies them by something."""
    if op.function in (operator.truediv, np.divide):
        return not carrying[1]
    is_view = isinstance(op.rule, Primitive) and op.rule.linear and op.rule.view is not View.NEVER
    return is_view or op.rule in _ROLES or isinstance(op.rule, ContainerLiteral) or has_trait(op.function, _KEEP_PARITY)


def _factors(value: Value) -> Iterator[Value]:
    yield value
    if value.op is not None and has_trait(value.op.function, Trait.PRODUCT):
        yield from value.op.args


def _are_equal(a: Value, b: Value) -> bool:
    """Whether these are one value, or the same item read twice in one statement."""
    if same_value(a, b) or a.op is None or b.op is None:
        return same_value(a, b)
    is_read = a.op.rule in (Role.INDEX, Role.LOAD) or a.op.function is syntax.make_tuple
    alike = is_read and a.op.function == b.op.function and a.op.statement is b.op.statement
    return alike and len(a.op.args) == len(b.op.args) and all(map(_are_equal, a.op.args, b.op.args))
