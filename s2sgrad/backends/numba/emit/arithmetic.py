"""Casts and Python's operators, on the numbers of machine code.

Both operands are first widened to one class. For integers and Booleans that is `int64`, unless two Booleans are
combined bit by bit. A division of integers by zero gives zero, as in NumPy.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import LIKELY, Emitter
from s2sgrad.backends.numba.emit.values import (
    LANES,
    LITERALS,
    PART_OF,
    SPELLED,
    Complex,
    GridKind,
    Kind,
    LaneFlags,
    Lanes,
    Scalar,
    class_of,
    constant,
    held_by,
)

_OF_INTEGERS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and",
    operator.or_: "or",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "ashr",
}
_OF_FLOATS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
_IN_ONE_LANE: dict[type, type] = {Lanes: np.float64, LaneFlags: np.bool_}
_BITWISE = (operator.and_, operator.or_, operator.xor)
COMPARISONS = {
    operator.lt: ("slt", "olt"),
    operator.le: ("sle", "ole"),
    operator.gt: ("sgt", "ogt"),
    operator.ge: ("sge", "oge"),
    operator.eq: ("eq", "oeq"),
    operator.ne: ("ne", "une"),
}
"""The predicates for integers and for floats."""


def is_float(cls: type) -> bool:
    return cls is np.float64 or cls is np.float32 or cls is Lanes


def cast(e: Emitter, number: Any, cls: type) -> Any:
    if cls in PART_OF:
        real, imag = (number.real, number.imag) if isinstance(number, (Complex, complex)) else (number, 0)
        return Complex(cls, cast(e, real, PART_OF[cls]), cast(e, imag, PART_OF[cls]))
    if cls in _IN_ONE_LANE:
        return number if class_of(number) is cls else _in_every_lane(e, cast(e, number, _IN_ONE_LANE[cls]), cls)
    if _IN_ONE_LANE.get(class_of(number)) is cls:
        return number
    if type(number) in LITERALS:
        return Scalar(cls, str(number)) if cls is np.int64 and type(number) is int else constant(number, cls)
    if (own := number.cls) is cls:
        return number
    if cls is np.bool_:
        return compare(e, operator.ne, number, 0)
    if isinstance(number, Complex):
        return cast(e, number.real, cls)
    if SPELLED[own] == SPELLED[cls]:
        return Scalar(cls, number.text)
    converted = e.op(cls, f"{_conversion(own, cls)} {number} to {SPELLED[cls]}")
    return e.op(cls, f"freeze {converted}") if is_float(own) and not is_float(cls) else converted


def _in_every_lane(e: Emitter, number: Scalar, cls: type) -> Scalar:
    first = e.op(cls, f"insertelement {SPELLED[cls]} poison, {number}, i32 0")
    return e.op(cls, f"shufflevector {first}, {SPELLED[cls]} poison, <{LANES} x i32> zeroinitializer")


def _conversion(own: type, cls: type) -> str:
    is_signed = issubclass(own, np.signedinteger)
    widens = own is np.bool_ or np.dtype(own).itemsize < np.dtype(cls).itemsize
    if is_float(own):
        return "fptosi" if not is_float(cls) else "fpext" if widens else "fptrunc"
    if is_float(cls):
        return "sitofp" if is_signed else "uitofp"
    return "trunc" if not widens else "sext" if is_signed else "zext"


def word(e: Emitter, number: Any) -> Scalar:
    result: Scalar = cast(e, number, np.int64)
    return result


def scalars_of(e: Emitter, value: Any, kind: Kind) -> list[Scalar]:
    """The scalars that hold a value, as one of this kind."""
    if isinstance(kind, type):
        number = cast(e, value, kind)
        return [number.real, number.imag] if isinstance(number, Complex) else [number]
    if isinstance(kind, GridKind):
        return [value.data, *(word(e, each) for each in held_by(value, kind))]
    pairs = zip(value, kind, strict=True) if type(kind) is tuple else ()
    return [scalar for item, own in pairs for scalar in scalars_of(e, item, own)]


@functools.cache
def common_class(first: type, second: type) -> type:
    if Lanes in (first, second):
        return Lanes
    first, second = (cls if issubclass(cls, np.inexact) else np.int64 for cls in (first, second))
    return np.promote_types(first, second).type


def compare(e: Emitter, function: Any, x: Any, y: Any) -> Any:
    cls = common_class(class_of(x), class_of(y))
    x, y = cast(e, x, cls), cast(e, y, cls)
    if cls in PART_OF:
        parts = compare(e, function, x.real, y.real), compare(e, function, x.imag, y.imag)
        return binary(e, {operator.eq: operator.and_, operator.ne: operator.or_}[function], *parts)
    of_integers, of_floats = COMPARISONS[function]
    return e.op(
        LaneFlags if cls is Lanes else np.bool_,
        f"fcmp {of_floats} {x}, {y.text}" if is_float(cls) else f"icmp {of_integers} {x}, {y.text}",
    )


def choose(e: Emitter, condition: Any, chosen: Any, otherwise: Any, *, is_likely: bool = False) -> Any:
    """A choice with no branch, in the class of `chosen`."""
    if type(condition) is bool:
        return cast(e, chosen if condition else otherwise, class_of(chosen))
    cls = Lanes if class_of(otherwise) is Lanes or class_of(condition) is LaneFlags else class_of(chosen)
    chosen, otherwise = cast(e, chosen, cls), cast(e, otherwise, cls)
    if cls in PART_OF:
        real, imag = (
            choose(e, condition, chosen.real, otherwise.real),
            choose(e, condition, chosen.imag, otherwise.imag),
        )
        return Complex(cls, real, imag)
    return e.op(cls, f"select {cast(e, condition, np.bool_)}, {chosen}, {otherwise}" + f", {LIKELY}" * is_likely)


def binary(e: Emitter, function: Any, x: Any, y: Any) -> Any:
    if function is operator.pow and type(y) is int and y >= 0:
        return _power(e, cast(e, x, common_class(class_of(x), class_of(x))), y)
    are_booleans = class_of(x) is class_of(y) is np.bool_ and function in _BITWISE
    cls = np.bool_ if are_booleans else common_class(class_of(x), class_of(y))
    cls = LaneFlags if LaneFlags in (class_of(x), class_of(y)) else cls
    cls = np.float64 if cls is np.int64 and function is operator.truediv else cls
    x, y = cast(e, x, cls), cast(e, y, cls)
    if cls in PART_OF:
        return _of_complex(e, function, x, y)
    if is_float(cls) and function is operator.pow:
        return intrinsic(e, "pow", x, y)
    if is_float(cls):
        return e.op(cls, f"{_OF_FLOATS[function]} {x}, {y.text}")
    if function in (operator.floordiv, operator.mod):
        return _divided(e, x, y)[function is operator.mod]
    return e.op(cls, f"{_OF_INTEGERS[function]} {x}, {y.text}")


def negated(e: Emitter, x: Any) -> Any:
    if isinstance(x, Complex):
        return Complex(x.cls, negated(e, x.real), negated(e, x.imag))
    if type(x) in LITERALS:
        return -x
    return e.op(x.cls, f"fneg {x}") if is_float(x.cls) else binary(e, operator.sub, 0, x)


def inverted(e: Emitter, x: Any) -> Any:
    return binary(e, operator.xor, x, True if class_of(x) in (np.bool_, LaneFlags) else -1)


def intrinsic(e: Emitter, name: str, *args: Scalar) -> Scalar:
    """One of LLVM's functions whose result has the class of its first argument."""
    cls = args[0].cls
    return e.pure(f"llvm.{name}.{'f' if is_float(cls) else 'i'}{8 * np.dtype(cls).itemsize}", cls, *args)


def _power(e: Emitter, base: Any, count: int) -> Any:
    result = base if count else cast(e, 1, base.cls)
    for digit in f"{count:b}"[1:]:
        result = binary(e, operator.mul, result, result)
        result = binary(e, operator.mul, result, base) if digit == "1" else result
    return result


def _divided(e: Emitter, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The quotient rounded down, and the remainder. The processor would trap on a divisor of 0, and may on -1."""
    traps = e.op(np.bool_, f"icmp ule {binary(e, operator.add, y, 1)}, 1")
    divisor = choose(e, traps, 1, y)
    quotient, rest = (e.op(np.int64, f"{name} {x}, {divisor.text}") for name in ("sdiv", "srem"))
    differ = compare(e, operator.lt, binary(e, operator.xor, rest, divisor), 0)
    is_past = binary(e, operator.and_, differ, compare(e, operator.ne, rest, 0))
    quotient = choose(e, traps, binary(e, operator.mul, x, y), binary(e, operator.sub, quotient, is_past))
    return quotient, choose(e, is_past, binary(e, operator.add, rest, y), rest)


def _of_complex(e: Emitter, function: Any, x: Complex, y: Complex) -> Complex:
    add, sub, mul, div = (functools.partial(binary, e, each) for each in _OF_FLOATS)
    a, b, c, d = x.real, x.imag, y.real, y.imag
    if function in (operator.add, operator.sub):
        return Complex(x.cls, binary(e, function, a, c), binary(e, function, b, d))
    if function is operator.mul:
        return Complex(x.cls, sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c)))
    assert function is operator.truediv
    # Smith's method, which divides by the larger part so that no square overflows
    lies_flat = compare(e, operator.ge, intrinsic(e, "fabs", c), intrinsic(e, "fabs", d))
    pairs = (c, d), (d, c), (a, b), (b, a)
    large, small, first, second = (choose(e, lies_flat, *pair) for pair in pairs)
    ratio = choose(e, compare(e, operator.ne, large, 0), div(small, large), 0)
    scale = add(large, mul(small, ratio))
    imag = div(sub(second, mul(first, ratio)), scale)
    return Complex(x.cls, div(add(first, mul(second, ratio)), scale), choose(e, lies_flat, imag, negated(e, imag)))
