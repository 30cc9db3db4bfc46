"""Ops that only ask which object a value is, or choose between two: `is`, `None`, equal strings, and exceptions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.ir.values import NOTHING_HELD, LoweredValue, Optional, assemble
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import complex_math, instructions
from s2sgrad.backends.numba.runtime.failures import FAILURES, FIRST_CAUGHT
from s2sgrad.backends.numba.runtime.forms import TAGS, Fixed, Form, Maybe, Number
from s2sgrad.backends.numba.runtime.references import Handle, Ref, Reference
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.types import NONE, TEXT
from s2sgrad.runtime import numbers

_OF_CLASS: dict[Any, Callable[[type], object]] = {
    type: lambda cls: cls,
    np.result_type: np.dtype,
    syntax.Attribute("dtype"): np.dtype,
}
_SAME = {operator.is_: operator.eq, operator.is_not: operator.ne}


def lower(b: Holding, op: Op, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    """The result, or `None` if this is no such op."""
    function = op.function
    if function in _SAME or function in (operator.eq, operator.ne):
        answer = _compared(b, op, *operands) if len(operands) == 2 else None
        return None if answer is None else LoweredValue.element(answer, bool)
    if (
        function in (*_OF_CLASS,)
        and len(operands) == 1
        and isinstance(form := operands[0].form, Number)
        and not form.boxed
    ):
        return _by_class(b, _OF_CLASS[function], form, operands[0].parts[-1])
    if function is numbers.in_kind and isinstance(operands[1].form, Handle):
        return _in_kind(b, operands[0], operands[1], b.form(op.result))
    if not any(isinstance(each.form, (Optional, Reference)) or each == NOTHING_HELD for each in operands):
        return None
    if function is syntax.same and op.results:
        is_present, value = b.optional(operands[0])
        if op.result.type.may_be(NONE) or not op.args[0].type.may_be(NONE):
            return operands[0]
        b.require(is_present)
        return value
    if function is syntax.choose and isinstance(operands[0].form, Number):
        return _chosen(b, b.stored(operands[0], np.bool_), operands[1:], b.form(op.result))
    return None


def _by_class(b: Holding, answer: Callable[[type], object], form: Number, tag: Value) -> LoweredValue:
    def handle(cls: type) -> Value:
        return b.given(answer(cls), Handle(), "cls").parts[0]

    found = handle(form.widest)
    for cls in (cls for cls in TAGS if form.is_tagged and cls in form.classes and cls is not form.widest):
        found = b.call(np.int64, instructions.select, b.compare(operator.eq, tag, Const(TAGS[cls])), handle(cls), found)
    return LoweredValue(Handle(), (found,))


def _in_kind(b: Holding, d: LoweredValue, dtype: LoweredValue, form: Form) -> LoweredValue | None:
    """The adjoint of a number that is real on some trips and complex on others."""
    if not (isinstance(d.form, Number) and isinstance(form, Number) and form.storage is np.complex128):
        return None
    is_complex, is_real = (
        b.compare(operator.eq, dtype.parts[0], b.given(np.dtype(cls), Handle(), "dtype").parts[0])
        for cls in (complex, float)
    )
    b.require(b.call(np.bool_, operator.or_, is_complex, is_real))
    real = LoweredValue.element(b.call(np.float64, complex_math.real, d.value), np.float64)
    return _chosen(b, is_complex, [d, real], form)


def _compared(b: Holding, op: Op, first: LoweredValue, second: LoweredValue) -> Value | None:
    function = _SAME.get(op.function, op.function)
    if op.function in _SAME and NOTHING_HELD in (first, second):
        is_present = b.optional(second if first == NOTHING_HELD else first)[0]
        return b.compare(function, is_present, Const(False))
    are_text = [arg.type.only(TEXT | NONE) and arg.type.cls is str for arg in op.args]
    if op.function not in _SAME:
        form: Form | None = Handle() if all(are_text) else None
    elif isinstance(first.form, Ref):
        form = first.form if second.form == first.form else None
    else:
        are_handles = all(isinstance(each.form, (Handle, Fixed)) for each in (first, second))
        form = Handle() if are_handles and not any(arg.type.may_be(TEXT) for arg in op.args) else None
    if form is None:
        return None
    words = [b.convert(each, form)[0] for each in (first, second)]
    return b.compare(function, *(map(b.identity, words) if isinstance(form, Ref) else words))


def _chosen(b: Holding, condition: Value, options: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
    if not all(isinstance(each, (Number, Maybe, Reference)) for each in form.walk()):
        return None
    pairs = zip(form.parts, *(b.convert(each, form) for each in options), strict=True)
    return assemble(form, [b.call(cls, instructions.select, condition, *pair) for cls, *pair in pairs])


def is_raised_as(b: Holding, error: Value, classes: type | tuple[type, ...]) -> Value:
    """`isinstance`, for the handle of an exception that native code has raised."""
    mask = sum(1 << n for n, cls in enumerate(FAILURES) if n >= FIRST_CAUGHT and cls and issubclass(cls, classes))
    bits = b.integer(operator.rshift, Const(mask), b.integer(operator.neg, error))
    return b.cast(b.integer(operator.and_, bits, Const(1)), np.bool_)
