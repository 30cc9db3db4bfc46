"""The table of ops on whole arrays, and those among them that work element by element or copy."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, is_length
from s2sgrad.backends.numba.lower import scalars, structure
from s2sgrad.backends.numba.routines import instructions, vector_math
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Array, Cells, Fixed, Form, Number, Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime import nests, numbers, shadows

OTHER_FORM = "computes with whole arrays in a form that is not compiled"
NONE, FALSE, TRUE = LoweredValue(Fixed()), LoweredValue(Fixed(False)), LoweredValue(Fixed(True))
FIRST = NOUGHT = maps.number(0)
LAST = maps.number(-1)
_MOST_FACTORS = 8


@dataclass(frozen=True)
class Case:
    """One use of an op. `dtype` is that of its result."""

    b: Builder
    op: Op
    dtype: type
    is_in_loop: bool = False
    by_python: Callable[[], LoweredValue] = lambda: NONE
    """Lowers the op as a call back into Python, for the operands on which that is better."""

    @property
    def may_copy(self) -> bool:
        """Whether nothing could tell a copy of its first argument from a view."""
        return not any(site.written or site.shared for site in self.op.result.type.sites)

    def array(self, given: LoweredValue) -> View:
        """An array keeps its dtype. A number or a list becomes an array with that of the result."""
        return maps.as_array(self.b, given, self.dtype)

    def require_floats(self) -> None:
        if not issubclass(self.dtype, np.inexact):
            raise Unsupported(OTHER_FORM)


Rule = Callable[..., View | LoweredValue | Sequence[View]]
"""Takes a `Case`, then the op's arguments as they are held."""

_R = TypeVar("_R", bound=Rule)
_RULES: dict[Any, tuple[Rule, bool]] = {}
_HOMES = ("numpy.fft", "scipy.fft", "scipy.linalg", "scipy.special")


def rule(*functions: Any, takes_complex: bool = False) -> Callable[[_R], _R]:
    """A function of a library that may not be imported yet is given by its path."""

    def register(lowering: _R) -> _R:
        keys = [function if isinstance(function, str) else key_of(function) for function in functions]
        _RULES.update(dict.fromkeys(keys, (lowering, takes_complex)))
        return lowering

    return register


any_rule = partial(rule, takes_complex=True)
"""For the ops that only move, add and multiply numbers."""


def _rule_for(op: Op, operands: Sequence[LoweredValue]) -> Rule | None:
    function, name = op.function, getattr(op.function, "__name__", "")
    paths = (f"{home}.{name}" for home in _HOMES if getattr(sys.modules.get(home), name, None) is function)
    lowering, takes_complex = _RULES.get(key_of(function)) or _RULES.get(next(paths, None)) or (None, True)
    if not takes_complex and (
        any(each.type.may_be_complex for each in op.results) or any(map(_holds_complex, operands))
    ):
        raise Unsupported(f"{OTHER_FORM} for complex numbers")
    return lowering


def _holds_complex(operand: LoweredValue) -> bool:
    return any(map(_holds_complex, operand.items)) if operand.items != (operand,) else operand.is_complex


def lower(c: Case, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
    """The result, or `None` if this is no such op."""
    op = c.op
    on_arrays = isinstance(form, (Array, Cells)) or any(item.is_array for each in operands for item in each.items)
    if isinstance(form, Fixed) or (scalars.has_rule(op.function) and not on_arrays):
        return None
    lowering = _rule_for(op, operands)
    if lowering is None and isinstance(form, (Array, Cells)) and scalars.has_rule(op.function) and not op.labels:
        gains = c.is_in_loop or scalars.is_written_out(op.function)
        lowering = _elementwise if gains and op.function not in scalars.ONLY_ON_SCALARS else None
    return lowering and as_result(c.b, op, applied(lowering, c, operands), form)


def dtype_of(form: Form) -> type:
    return form.storage if isinstance(form, Number) else getattr(form, "dtype", object)


def as_result(b: Builder, op: Op, result: Any, form: Form) -> LoweredValue:
    """What a rule gave, in the form that the op's type asks for."""
    if isinstance(result, View):
        result = (
            LoweredValue.array(result) if result.rank else LoweredValue.element(maps.read_out(b, result), result.dtype)
        )
    if not isinstance(result, LoweredValue):
        raise Unsupported(OTHER_FORM)
    if isinstance(form, Number):
        return LoweredValue(form, b.convert(result, form))
    if result.view is not None and (result.view.dtype, result.view.rank) != (dtype_of(form), op.result.type.rank):
        raise Unsupported(OTHER_FORM)
    return result


def lower_several(c: Case, operands: Sequence[LoweredValue]) -> list[LoweredValue] | None:
    """The results of an op that gives several arrays, or `None` if this is no such op."""
    if (lowering := _rule_for(op := c.op, operands)) is None:
        return None
    views = applied(lowering, c, operands)
    kinds = [(frozenset({view.dtype}), view.rank) for view in views]
    if kinds != [(result.type.dtypes, result.type.rank) for result in op.results]:
        raise Unsupported(OTHER_FORM)
    return list(map(LoweredValue.array, views))


def applied(lowering: Rule, c: Case, operands: Sequence[LoweredValue]) -> Any:
    labels = c.op.labels[: len(operands)] or (None,) * len(operands)
    positional = [each for each, label in zip(operands, labels, strict=True) if label is None]
    named = {label: each for each, label in zip(operands, labels, strict=True) if label is not None}
    try:
        bound = inspect.signature(lowering).bind(c, *positional, **named)
    except TypeError:
        raise Unsupported(OTHER_FORM) from None
    return lowering(*bound.args, **bound.kwargs)


def integers_in(b: Builder, given: LoweredValue) -> list[Affine]:
    """The integers in one integer, or in a tuple or a list of them."""
    return list(map(b.position, given.items))


def shape_in(b: Builder, given: LoweredValue) -> list[Affine]:
    shape = integers_in(b, given)
    for length in shape:
        b.require_natural(length)
        if not all(is_length(unknown) for unknown, _ in length.terms):
            b.require(b.compare(operator.le, b.spell(length), Const(LARGEST_INPUT)))
    return shape


# Element by element


def _elementwise(c: Case, *operands: LoweredValue) -> View:
    b, function, element = c.b, c.op.function, Number(frozenset({c.dtype}))
    is_real = element.is_float and not element.is_complex
    if function in (operator.add, operator.sub) and all(each.is_array for each in operands):
        first = structure.filled_in(b, operands[0], b.view(operands[1]))
        operands = first, structure.filled_in(b, operands[1], b.view(first))

    def compute(row: Sequence[LoweredValue]) -> Value:
        if is_real and function in vector_math.TWINS:
            return b.apply(c.dtype, vector_math.TWINS[function], b.stored(row[0], c.dtype))
        if is_real and function in (operator.pow, np.power, numbers.power) and row[1].is_constant:
            return _power(b, b.stored(row[0], c.dtype), row[1].constant, c.dtype)
        return scalars.lower(b, c.op, row, element, in_lanes=True).value

    return maps.elementwise(b, c.dtype, [structure.present(b, each) for each in operands], compute)


def _power(b: Builder, x: Value, exponent: float, dtype: type) -> Value:
    """Raise to a power with products and roots where they will do, since a call of `pow` takes one element at a
    time.
    """
    one, count = b.cast(Const(1), dtype), abs(exponent)
    if exponent == 0.5:
        return b.call(dtype, np.sqrt, x)
    if not count <= _MOST_FACTORS or count % 0.5:
        return b.call(dtype, operator.pow, x, b.cast(Const(exponent), dtype))
    if count % 1:  # `pow` ignores the sign of 0 and of infinity
        is_edge = b.call(np.bool_, operator.or_, *(b.compare(operator.eq, x, Const(edge)) for edge in (0.0, -math.inf)))
        x, count = (
            b.call(dtype, np.sqrt, b.call(dtype, instructions.select, is_edge, b.call(dtype, abs, x), x)),
            2 * count,
        )
    base = x if exponent >= 0 else b.call(dtype, operator.truediv, one, x)
    result = base if count else one
    for digit in f"{int(count):b}"[1:]:
        result = b.call(dtype, operator.mul, result, result)
        result = b.call(dtype, operator.mul, result, base) if digit == "1" else result
    return result


@rule(np.clip, Method("clip"))
def _clip(c: Case, a: LoweredValue, low: LoweredValue = NONE, high: LoweredValue = NONE) -> View:
    limits = [(function, each) for function, each in ((np.maximum, low), (np.minimum, high)) if each != NONE]

    def compute(row: Sequence[LoweredValue]) -> Value:
        x, *bounds = (c.b.stored(each, c.dtype) for each in row)
        for (function, _), bound in zip(limits, bounds, strict=True):
            x = c.b.apply(c.dtype, function, x, bound)
        return x

    return maps.elementwise(c.b, c.dtype, [a, *(each for _, each in limits)], compute)


@rule(np.round, np.around, Method("round"))
def _round(c: Case, a: LoweredValue, decimals: LoweredValue = NOUGHT) -> View:
    if decimals.constant != 0:
        raise Unsupported(OTHER_FORM)
    c.require_floats()
    return formula(c.b, c.dtype, lambda x: x.apply(np.rint), c.array(a))


# Copies


@any_rule(syntax.same, nests.stop_gradient)
def _same(c: Case, a: LoweredValue) -> LoweredValue:
    return a


@any_rule(np.real, Attribute("real"), np.imag, Attribute("imag"))
def _part(c: Case, a: LoweredValue) -> View | LoweredValue:
    if not a.is_complex and c.op.function in (np.real, Attribute("real")):
        return a
    if not c.may_copy:
        raise Unsupported("takes the real or the imaginary part of an array that is written")
    return _elementwise(c, a)


@any_rule(shadows.copy_of)
def _copy_of(c: Case, function: LoweredValue, *operands: LoweredValue) -> View:
    op = replace(c.op, function=function.constant, args=c.op.args[1:])
    if c.op.labels or (lowering := _rule_for(op, operands)) is None:
        raise Unsupported(OTHER_FORM)
    result = lowering(replace(c, op=op), *operands)
    if not isinstance(result, View):
        raise Unsupported(OTHER_FORM)
    return maps.copied(c.b, result)


@any_rule(np.copy, Method("copy"), nests.snapshot)
def _copy(c: Case, a: LoweredValue) -> View:
    return maps.copied(c.b, c.b.view(a))


@any_rule(Method("astype"))
def _astype(c: Case, a: LoweredValue, dtype: LoweredValue) -> View:
    view = c.b.view(a)
    if issubclass(c.dtype, np.integer) and not np.can_cast(view.dtype, c.dtype, "safe") and c.dtype is not np.int64:
        raise Unsupported(OTHER_FORM)
    return maps.copied(c.b, view, c.dtype)


@rule(numbers.as_gradient)
def _as_gradient(c: Case, d: LoweredValue, source: LoweredValue) -> View:
    return maps.copied(c.b, c.b.view(d), c.dtype)


@any_rule(np.array)
def _array(c: Case, object: LoweredValue, dtype: LoweredValue = NONE) -> View:
    return c.array(object) if isinstance(object.form, Aggregate) else _astype(c, object, dtype)


@any_rule(np.asarray, np.asanyarray)
def _asarray(c: Case, a: LoweredValue, dtype: LoweredValue = NONE) -> View | LoweredValue:
    return a if a.is_array and c.b.view(a).dtype is c.dtype else _array(c, a)
