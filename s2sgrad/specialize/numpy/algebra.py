"""Simplify the arithmetic of rules as it is built, so that derivatives read as a person would write them."""

from __future__ import annotations

import operator
from typing import Any

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.specialize.core.specializer import Specializer


def simplify(s: Specializer, function: Any, operands: list[Value]) -> Value | None:
    """Algebra for rules. The user's own arithmetic is left exactly as it is."""

    def literal(value: Value) -> Any:
        return (
            value.type.known.value
            if value.type.known is not None and type(value.type.known.value) in (int, float)
            else None
        )

    def made_by(value: Value, maker: Any) -> tuple[Value, ...]:
        op = value.op
        return op.args if op and op.function is maker and op.statement and op.statement.undone else ()

    first, last = operands[0], operands[-1]
    if function is operator.neg and (negated := made_by(first, operator.neg)):
        return negated[0]
    if function is operator.neg and (factors := made_by(first, operator.mul)) and literal(factors[0]) is not None:
        return s.call(operator.mul, Const(-literal(factors[0])), factors[1])
    if function is operator.pow and literal(last) == 1:
        return first
    if function is operator.add and (negated := made_by(last, operator.neg)):
        return s.call(operator.sub, first, negated[0])
    if function in (operator.mul, operator.truediv):  # a sign moves outwards, to where a subtraction absorbs it
        if negated := made_by(first, operator.neg):
            return s.call(operator.neg, s.call(function, negated[0], last))
        if negated := made_by(last, operator.neg):
            return s.call(operator.neg, s.call(function, first, negated[0]))
    if function is operator.mul and literal(last) is not None and literal(first) is None:
        return s.call(function, last, first)
    if function is operator.mul:
        if literal(first) in (1, -1) and not last.type.may_be_exact and not last.type.is_boolean:
            return last if literal(first) == 1 else s.call(operator.neg, last)
        for inner in (operator.mul, operator.truediv):
            if literal(first) is not None and (factors := made_by(last, inner)) and literal(factors[0]) is not None:
                return s.call(inner, Const(literal(first) * literal(factors[0])), factors[1])
    return None
