"""The operands of an op as its rule gets them.

An op promotes integers and Booleans before it computes, so a rule must not square, negate or subtract them in the
dtype that they are stored in. Data reaches a rule as floats. Orders and counts reach it as wide, signed integers.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from s2sgrad.autodiff.operands import arguments_of
from s2sgrad.autodiff.sweep import Sweep
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.types import ARRAY, NUMBER, PYTHON_NUMBERS
from s2sgrad.rules import define
from s2sgrad.rules.registry import Elementwise, Primitive, Rule, Trait, has_trait
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.ops import numeric

_SINGLE = frozenset({np.float32, np.complex64})
_WIDE = frozenset({int, np.int64, np.int32})


def for_partial(r: Sweep, op: Op, entry: Elementwise, partial: Rule, d: Value) -> Arguments:
    """What a partial derivative names, of `d`, `out` and the operands."""
    operands = dict(zip(entry.partials, op.args, strict=True))
    data = [operand for name, operand in operands.items() if entry.partials[name] is not None]

    def argument(name: str) -> Value:
        if name in ("d", "out"):
            return d if name == "d" else r.as_read(op, op.result)
        if entry.selects or has_trait(
            op.function, Trait.PRODUCT | Trait.QUOTIENT
        ):  # scaling `d` by an operand promotes it without a copy
            return r.as_read(op, operands[name])
        if entry.partials[name] is None or _stays_integer(op.function, list(operands).index(name)):
            return _as_order(r, r.as_read(op, operands[name]))
        return _as_data(r, op, operands[name], data)

    return Arguments(list(map(argument, define.parameters(partial))))


def for_rule(r: Sweep, op: Op, entry: Primitive, unsaved: Value | None = None) -> Arguments:
    """The arguments of the op, for one of its rules. Of the one that is `unsaved`, only the shape counts."""
    given = arguments_of(op)
    inputs = [n for n in numeric.differentiated(entry, given) if n >= 0]
    data = [op.args[n] for n in inputs]
    bound = given.bind(entry.signature) or {}
    indices = [bound.get(name) for name in entry.indices]

    def argument(position: int, value: Value) -> Value:
        if value is unsaved:
            return value
        if position not in inputs or value in indices:
            return _as_count(r, r.as_read(op, value))
        return r.as_read(op, value) if entry.linear or entry.multilinear else _as_data(r, op, value, data)

    return given.with_values([argument(position, value) for position, value in enumerate(op.args)])


def _stays_integer(function: object, position: int) -> bool:
    """Whether it is a ufunc with a loop that computes floats from an integer at this position."""
    loops = function.types if isinstance(function, np.ufunc) else ()
    return any(loop[position] in np.typecodes["Integer"] and loop[-1] == "d" for loop in loops)


def _may_wrap(r: Sweep, value: Value) -> bool:
    """A small literal stays as it is written, for the rule to fold."""
    literal = value.type.constant
    is_small = type(literal) is int and abs(literal) < 2**31
    return value.type.only(NUMBER) and value.type.may_be_exact and not is_small


def _as_data(r: Sweep, op: Op, operand: Value, data: Sequence[Value]) -> Value:
    """An operand that may hold integers or Booleans, converted for the rule.

    If it is the only operand with a gradient, then it is no integer whenever that gradient matters.
    """
    value = r.as_read(op, operand)
    if not _may_wrap(r, value) or not any(other is not operand and r.activity.needs_adjoint(other) for other in data):
        return value
    computed, stored = op.results[0].type.dtypes, value.type.dtypes
    is_single = computed and computed <= _SINGLE and stored and not stored <= PYTHON_NUMBERS
    return r.s.call(operator.mul, Const(np.float32(1) if is_single else 1.0), value)


def _as_order(r: Sweep, value: Value) -> Value:
    """An operand with no gradient, such as the order of a Bessel function, which may be a float as well."""
    if not _may_wrap(r, value) or (value.type.dtypes and value.type.dtypes <= _WIDE | {float, np.float64}):
        return value
    return r.s.call(operator.add, value, Const(np.int64(0)))


def _as_count(r: Sweep, value: Value) -> Value:
    """A Boolean option is a flag or a mask, and stays one."""
    if not (_may_wrap(r, value) and value.type.is_integer) or (value.type.dtypes or _WIDE) <= _WIDE:
        return value
    if value.type.only(ARRAY):
        return r.s.call(syntax.Method("astype"), value, Const(np.int64))
    return r.s.call(np.int64, value)
