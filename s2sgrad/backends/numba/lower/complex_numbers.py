"""Ops on complex numbers. Arithmetic is written out, and any other function is NumPy's own loop for one element."""

from __future__ import annotations

import cmath
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.ir.builder import DEOPTIMIZES_LATER, Builder
from s2sgrad.backends.numba.ir.values import LoweredValue, literal
from s2sgrad.backends.numba.lower import singularities, ufuncs
from s2sgrad.backends.numba.routines import complex_math
from s2sgrad.backends.numba.runtime.forms import COMPLEX, NUMPY, Number, Unsupported
from s2sgrad.ir.nodes import Const, Op, Value, is_constant
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.runtime import numbers
from s2sgrad.runtime.numpy import elementwise

_ARITHMETIC: dict[Any, Any] = {
    **dict.fromkeys((operator.add, np.add), operator.add),
    **dict.fromkeys((operator.sub, np.subtract), operator.sub),
    **dict.fromkeys((operator.mul, np.multiply), operator.mul),
    **dict.fromkeys((operator.truediv, np.divide, numbers.divide), operator.truediv),
    **dict.fromkeys((operator.neg, np.negative), operator.neg),
    **dict.fromkeys((np.conjugate, Method("conjugate"), Method("conj")), complex_math.conjugate),
    np.square: np.square,
    np.sign: complex_math.sign,
}
_PARTS: dict[Any, Any] = {
    **dict.fromkeys((np.real, Attribute("real")), complex_math.real),
    **dict.fromkeys((np.imag, Attribute("imag")), complex_math.imag),
    **dict.fromkeys((abs, operator.abs, np.absolute), complex_math.modulus),
}
_TESTS: dict[Any, Any] = {
    **dict.fromkeys((operator.eq, np.equal), operator.eq),
    **dict.fromkeys((operator.ne, np.not_equal), operator.ne),
    **{getattr(home, name): getattr(np, name) for name in ("isnan", "isinf", "isfinite") for home in (np, cmath)},
}
_POWERS = (operator.pow, pow, np.power, numbers.power)
_OF_CMATH = {
    getattr(cmath, name): getattr(np, name)
    for name in "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905
}
FUNCTIONS = (*_ARITHMETIC, *_PARTS, *_TESTS, *_OF_CMATH, complex, np.complex128, np.complex64, np.angle)
_HAS_MIXED_ARITHMETIC = sys.version_info >= (3, 14)
"""Whether Python leaves a real operand real, which shows in the signs of zeros."""
_MOST_FACTORS = 8


def lower(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number, *, in_lanes: bool) -> Value:
    function = op.function
    cls = np.result_type(
        np.complex64, form.storage, *(each.number.storage for each in operands if _is_strong(each))
    ).type
    cls = form.storage if form.is_complex else cls if any(map(_is_strong, operands)) else np.complex128
    if function in (complex, np.complex128, np.complex64):
        return _made(b, operands, cls)
    args = [b.stored(each, cls) for each in operands]
    if function in _TESTS:
        return b.call(np.bool_, _TESTS[function], *args)
    if function in _PARTS:
        part = b.call(np.finfo(cls).dtype.type, _PARTS[function], *args)
        if _PARTS[function] is complex_math.modulus and not is_constant(b.are_python(operands), False):
            b.require(b.call(np.bool_, np.isfinite, part))
        return b.cast(part, form.storage)
    if function is np.angle and len(args) == 1:
        parts = (b.call(form.storage, each, *args) for each in (complex_math.imag, complex_math.real))
        return b.call(form.storage, np.arctan2, *parts)
    if function in _ARITHMETIC:
        return _arithmetic(b, op, operands, args, cls)
    if function in singularities.RULES and function is not elementwise.finite_or_zero:
        return singularities.RULES[function](b, op, operands, form)
    _require_complex(b, op, operands, form)
    if function in _POWERS and type(count := literal(operands[1].value)) is int and 0 <= count <= _MOST_FACTORS:
        result = b.call(cls, operator.pow, args[0], Const(count))
    elif function in (np.exp, cmath.exp) and in_lanes:
        result = b.call(cls, complex_math.vector_exp, *args, effects=DEOPTIMIZES_LATER)
    elif function in (np.exp, cmath.exp):
        result = b.call(cls, complex_math.exp, *args)
    else:
        ufunc = np.power if function in _POWERS else _OF_CMATH.get(function, function)
        result = ufuncs.apply(b, ufunc, [LoweredValue.element(each, cls) for each in args], form.storage)
    if function in _OF_CMATH or (function in _POWERS and not is_constant(b.are_python(operands), False)):
        b.require(b.call(np.bool_, np.isfinite, result))  # Python may raise
    return result


def _is_strong(number: LoweredValue) -> bool:
    return all(issubclass(cls, np.generic) for cls in number.number.classes)


def _made(b: Builder, operands: Sequence[LoweredValue], cls: type) -> Value:
    if len(operands) == 1:
        return b.stored(operands[0], cls)
    if len(operands) != 2 or any(each.is_complex for each in operands):
        raise Unsupported("calls `complex` with other than one number, or two real ones")
    return b.call(cls, cls, *(b.stored(each, np.float64) for each in operands))


def _arithmetic(b: Builder, op: Op, operands: Sequence[LoweredValue], args: Sequence[Value], cls: type) -> Value:
    """An adjoint takes no side of a branch cut, so it may skip the products of a real factor's zero."""
    function, python = _ARITHMETIC[op.function], b.are_python(operands)
    if (
        function is operator.truediv
        and op.effects.raises
        and op.function is function
        and not is_constant(python, False)
    ):
        fails = b.call(np.bool_, operator.and_, python, b.call(np.bool_, operator.eq, args[1], Const(0)))
        b.require(b.call(np.bool_, operator.not_, fails), ZeroDivisionError)
    real = [position for position, each in enumerate(operands) if not each.is_complex]
    is_adjoint = op.statement is not None and op.statement.undone
    if real and (is_adjoint or (_HAS_MIXED_ARITHMETIC and is_constant(python, True))):
        factor = b.stored(operands[real[0]], np.finfo(cls).dtype.type)
        if function is operator.mul or (function is operator.truediv and real == [1]):
            routine = complex_math.scaled if function is operator.mul else complex_math.divided
            return b.call(cls, routine, args[1 - real[0]], factor)
        if function in (operator.add, operator.sub) and len(real) == 1:  # -0.0 is the zero that adds nothing
            zero = -0.0 if function is operator.add or real == [0] else 0.0
            args = list(args)
            args[real[0]] = b.call(cls, cls, factor, Const(zero))
    return b.call(cls, function, *args)


def _require_complex(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> None:
    """A function may mean another thing for a number that is real on this trip."""
    if form.is_tagged and any(not issubclass(each, (complex, np.complexfloating)) for each in form.classes):
        kind = b.integer(operator.and_, b.joint_tag(operands), Const(~NUMPY))
        b.require(b.compare(operator.eq, kind, Const(COMPLEX)))
