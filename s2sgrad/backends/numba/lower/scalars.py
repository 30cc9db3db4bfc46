"""Ops on numbers, with the casts and checks under which a kernel computes what Python and NumPy do."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from s2sgrad.backends.numba.ir.builder import DEOPTIMIZES, RAISES, UNBOUNDED, Builder
from s2sgrad.backends.numba.ir.values import LoweredValue, literal
from s2sgrad.backends.numba.lower import complex_numbers, singularities, ufuncs
from s2sgrad.backends.numba.routines import checks, complex_math, instructions
from s2sgrad.backends.numba.runtime.forms import COMPLEX, FLOAT, LARGEST_WHOLE, NUMPY, TAGS, Number, Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value, is_constant
from s2sgrad.runtime import nests, numbers
from s2sgrad.runtime.numpy import elementwise

Rule = Callable[[Builder, Op, Sequence[LoweredValue], Number], Value | LoweredValue]
"""Gives the result, or only its value if its class follows from those of the operands."""

_RULES: dict[Any, Rule] = {}
ONLY_ON_SCALARS = (min, max, bool, int, float, operator.not_, operator.truth, syntax.either, syntax.both, syntax.choose)
"""The ops that do not work element by element on arrays."""
_ONLY_MOVE = (
    *(syntax.choose, np.where, syntax.either, syntax.both, syntax.same, nests.stop_gradient, nests.snapshot),
    *(bool, operator.truth, operator.not_, operator.pos, np.positive, syntax.Method("item"), numbers.mend),
)
"""The ops whose rules serve for complex numbers too."""
_SAFE = 3 << 61
"""An integer that is known to be smaller cannot have wrapped."""


def has_rule(function: Any) -> bool:
    return _rule_for(function) is not None or function in complex_numbers.FUNCTIONS or bool(ufuncs.path_of(function))


def is_written_out(function: Any) -> bool:
    """Whether it needs no call of a ufunc's loop for each real element."""
    return _rule_for(function) is not None or function in complex_numbers.FUNCTIONS


def _rule_for(function: Any) -> Rule | None:
    return _RULES.get(function if isinstance(function, (syntax.Method, syntax.Attribute)) else id(function))


def lower(
    b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number, *, in_lanes: bool = False
) -> LoweredValue:
    rule, is_complex = _rule_for(op.function), form.is_complex or any(each.is_complex for each in operands)
    result: Value | LoweredValue
    if (is_complex and op.function not in _ONLY_MOVE) or (rule is None and op.function in complex_numbers.FUNCTIONS):
        result = complex_numbers.lower(b, op, operands, form, in_lanes=in_lanes)
    else:
        result = rule(b, op, operands, form) if rule else ufuncs.apply(b, op.function, operands, form.storage)
    if isinstance(result, LoweredValue):
        return result
    return _computed(b, result, b.joint_tag(operands) if form.is_tagged else None, operands, form)


def _computed(
    b: Builder, result: Value, tag: Value | None, operands: Sequence[LoweredValue], form: Number
) -> LoweredValue:
    """A number whose class varies was computed in the widest. Where its own would give another, Python takes over."""
    tag = tag and _fit_tag(b, tag, form)
    if tag and form.is_complex:
        return _of_mixed_kind(b, result, tag, form)
    for cls, (low, high) in form.limits.items():
        whole = [
            each.value for each in operands if not each.is_complex and (each.number.limits or not each.number.is_float)
        ]
        tests = [
            b.compare(comparison, value, Const(limit))
            for value in (*whole, result)
            for comparison, limit in ((operator.ge, low), (operator.le, high))
        ]
        fits = reduce(partial(b.call, np.bool_, operator.and_), (test for test in tests if not is_constant(test, True)))
        b.require(b.call(np.bool_, operator.or_, fits, b.compare(operator.ne, tag, Const(TAGS[cls]))) if tag else fits)
    if tag and form.is_float and form.limits:  # no integer is -0.0
        is_float = b.compare(operator.eq, b.integer(operator.and_, tag, Const(FLOAT)), Const(FLOAT))
        unsigned = b.call(form.storage, operator.add, result, b.cast(Const(0), form.storage))
        result = b.call(form.storage, instructions.select, is_float, result, unsigned)
    return LoweredValue(form, (result, tag) if tag else (result,))


def _of_mixed_kind(b: Builder, result: Value, tag: Value, form: Number) -> LoweredValue:
    """A number that is real on this trip has no imaginary part, not even -0.0. An integer is left to Python."""
    kind = b.integer(operator.and_, tag, Const(COMPLEX))
    b.require(b.compare(operator.ge, kind, Const(FLOAT)))
    real = b.call(form.storage, form.storage, b.call(np.float64, complex_math.real, result))
    chosen = b.call(form.storage, instructions.select, b.compare(operator.eq, kind, Const(COMPLEX)), result, real)
    return LoweredValue(form, (chosen, tag))


def _fit_tag(b: Builder, tag: Value, form: Number) -> Value:
    """Set the bits that all classes of the form have, and clear those that none has."""
    tags = [TAGS[cls] for cls in form.classes]
    always, ever = reduce(operator.and_, tags), reduce(operator.or_, tags)
    tag = tag if ever == NUMPY | COMPLEX else b.integer(operator.and_, tag, Const(ever))
    return b.integer(operator.or_, tag, Const(always)) if always else tag


def _register(rule: Rule, *functions: Any) -> None:
    for function in functions:
        _RULES[function if isinstance(function, (syntax.Method, syntax.Attribute)) else id(function)] = rule


def _named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


def _in_common(b: Builder, operands: Sequence[LoweredValue], form: Number) -> list[Value]:
    return [b.stored(operand, form.storage) for operand in operands]


def _is_python_integer(form: Number) -> bool:
    return int in form.classes and not form.is_float


def _unwrapped(b: Builder, function: Any, args: Sequence[Value], bound: int) -> Value:
    result = b.call(np.int64, function, *args)
    if bound <= _SAFE:
        return b.bounded(result, bound)
    estimate = b.call(np.float64, function, *(b.cast(arg, np.float64) for arg in args))
    return b.check(np.int64, checks.unwrapped, result, estimate)


def _arithmetic(function: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    args = _in_common(b, operands, form)
    if not _is_python_integer(form):
        return b.apply(form.storage, function, *args)
    bounds = list(map(b.bound, args))
    is_step = function is not operator.mul and (len(args) == 1 or min(bounds) <= 1024)
    if is_step and max(bounds) <= UNBOUNDED:
        result = b.bounded(b.call(np.int64, function, *args), sum(bounds))
    else:
        result = _unwrapped(b, function, args, math.prod(bounds) if function is operator.mul else sum(bounds))
    _note_sum(b, function, args, result)
    return result


def _note_sum(b: Builder, function: Any, args: Sequence[Value], result: Value) -> None:
    """What is known of an integer tells which slices are alike, and which indices do not count from the end."""
    terms = list(map(b.affine, args))
    if function in (operator.add, operator.sub):
        b.sums[result] = function(*terms)
    elif function is operator.neg:
        b.sums[result] = terms[0] * -1
    elif function is operator.mul and any(isinstance(arg, Const) for arg in args):
        b.sums[result] = b.product(terms)
    elif function is abs or all(map(b.is_natural, terms)):
        b.floors[result] = 0


def _division(function: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    if function is not operator.truediv and form.is_float and int in form.classes:
        raise Unsupported("divides with a remainder a number that is sometimes an integer and sometimes a float")
    x, y = _in_common(b, operands, form)
    bound = UNBOUNDED if form.is_float else b.bound(y if function is operator.mod else x)
    if op.effects.raises and not literal(y) and not isinstance(op.function, np.ufunc):
        python = b.are_python(operands)
        if not is_constant(python, False):
            fails = b.compare(operator.eq, y, Const(0))
            fails = fails if is_constant(python, True) else b.call(np.bool_, operator.and_, fails, python)
            b.require(b.call(np.bool_, operator.not_, fails), ZeroDivisionError)
    result = b.apply(form.storage, function, x, y)
    if function is operator.floordiv and int in form.classes and literal(y) in (None, -1) and bound > UNBOUNDED:
        b.require_between(x, -_SAFE, _SAFE)  # `-(2**63) // -1` would wrap
    return b.bounded(result, bound)


def _power(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value | LoweredValue:
    base, exponent = operands
    x, count = b.stored(base, form.storage), literal(exponent.value)
    small = type(count) is int and 0 <= count <= 64
    if not form.is_float:
        if not small:
            raise Unsupported("raises a NumPy integer to a power that varies")
        if _is_python_integer(form):
            return _unwrapped(b, operator.pow, [x, exponent.value], b.bound(x) ** count)
        return b.apply(form.storage, operator.pow, x, exponent.value)
    y = exponent.value if small and count <= 16 and form.storage is np.float64 else b.stored(exponent, form.storage)
    result = b.call(form.storage, operator.pow, x, y)
    if int in form.classes:  # which does not overflow
        b.require(b.call(np.bool_, np.isfinite, result))
    if form.limits.keys() - {int} and not small:  # NumPy's integers have no negative powers
        b.require(b.compare(operator.ge, y, Const(0)))
    if op.effects.raises and op.function in (operator.pow, pow):
        python = b.are_python(operands)
        if not is_constant(python, False):
            effects = DEOPTIMIZES if exponent.number.is_float else RAISES
            result = b.call(form.storage, checks.real_power, result, x, y, python, effects=effects)
    if small or not form.is_tagged or int not in form.classes:
        return result
    inverted = b.call(np.int64, instructions.select, b.call(np.bool_, operator.lt, y, Const(0)), Const(FLOAT), Const(0))
    return _computed(b, result, b.integer(operator.or_, b.joint_tag(operands), inverted), operands, form)


def _shift(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    x, count = _in_common(b, operands, form)
    if form.storage is not np.int64:
        raise Unsupported("shifts an integer of fewer than 64 bits")
    if not (isinstance(count, Const) and 0 <= count.value <= 62):
        b.require_between(count, 0, 62)
    if op.function is operator.rshift:
        return b.bounded(b.call(np.int64, operator.rshift, x, count), b.bound(x))
    return _unwrapped(b, operator.mul, [x, b.integer(operator.lshift, Const(1), count)], UNBOUNDED)


def _uniform(function: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    """An op whose operands and result are all of one class."""
    return b.apply(form.storage, function or op.function, *_in_common(b, operands, form))


def _fmod(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    """The remainder has the sign of the dividend."""
    x, y = _in_common(b, operands, form)
    if form.is_float:
        return b.call(form.storage, np.fmod, x, y)
    x, y = b.cast(x, np.int64), b.cast(y, np.int64)
    floored = b.call(np.int64, operator.mod, x, y)
    differ = b.compare(operator.lt, b.call(np.int64, operator.xor, x, y), Const(0))
    is_past = b.call(np.bool_, operator.and_, differ, b.compare(operator.ne, floored, Const(0)))
    return b.apply(form.storage, instructions.select, is_past, b.call(np.int64, operator.sub, floored, y), floored)


def _rounding(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    (x,) = _in_common(b, operands, form)
    return b.call(form.storage, op.function, x) if form.is_float else x


def _math(check: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    if len(operands) != (2 if op.function in (math.pow, math.atan2, math.hypot, math.copysign, math.fmod) else 1):
        raise Unsupported(f"calls `math.{op.function.__name__}` with {len(operands)} arguments")
    args = _in_common(b, operands, form)
    if op.effects.raises and op.function in _DOMAINS:
        _check_domain(b, op.function, args[0])
    result = b.call(np.float64, op.function, *args)
    if check is None or not op.effects.raises:
        return result
    if check is checks.finite:
        return b.check(np.float64, check, result)
    return b.call(np.float64, check, result, *args, effects=RAISES)


def _check_domain(b: Builder, function: Any, x: Value) -> None:
    """The check looks at the argument alone, so a result that nobody reads is not computed."""
    error, *outside = _DOMAINS[function]
    x = b.call(np.float64, abs, x) if function in _SYMMETRIC else x
    tests = [b.compare(comparison, x, Const(limit)) for comparison, limit in outside]
    fails = reduce(partial(b.call, np.bool_, operator.and_), tests)
    b.require(b.call(np.bool_, operator.not_, fails), error)


def _test(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    return _tested(b, op.function, operands)


def _tested(b: Builder, function: Any, operands: Sequence[LoweredValue]) -> Value:
    """Python's numbers take the precision of a NumPy float that they are compared with."""
    for own, other in zip(operands, operands[::-1], strict=True):  # Python compares an `int` with a `float` exactly
        is_large = not isinstance(other.value, Const) or abs(other.value.value) > LARGEST_WHOLE
        if _is_python_integer(own.number) and float in other.number.classes and is_large:
            b.require_exact(own.value)
    strong = [each.number.storage for each in operands if TAGS[each.number.widest] & NUMPY]
    weak = [each.number.storage(0).item() for each in operands]
    cls = np.result_type(*strong, *weak).type
    as_lowered = b.call(np.bool_, function, *(each.value for each in operands))
    if cls is not np.float32:
        return as_lowered
    rounded, python = b.call(np.bool_, function, *(b.stored(each, cls) for each in operands)), b.are_python(operands)
    return rounded if is_constant(python, False) else b.call(np.bool_, instructions.select, python, as_lowered, rounded)


def _logical(function: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> Value:
    return b.call(np.bool_, function, *(b.stored(each, np.bool_) for each in operands))


def _conversion(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> LoweredValue:
    if len(operands) != 1:
        raise Unsupported(f"calls `{op.function.__name__}` with {len(operands)} arguments")
    return LoweredValue(form, b.convert(operands[0], form))


def _to_integer(rounding: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> LoweredValue:
    if len(operands) == 1 and operands[0].number.is_float:
        own = operands[0].number
        operands = [LoweredValue(Number(frozenset({own.storage})), (b.call(own.storage, rounding, operands[0].value),))]
    elif len(operands) == 1 and op.function is not round and np.int64 in operands[0].number.classes:
        b.require_exact(operands[0].value)  # `math` takes NumPy's integers for floats
    return _conversion(b, op, operands, form)


def _pick(b: Builder, condition: Value, chosen: LoweredValue, otherwise: LoweredValue, form: Number) -> LoweredValue:
    pairs = zip(form.parts, b.convert(chosen, form), b.convert(otherwise, form), strict=True)
    picked = LoweredValue(form, tuple(b.call(cls, instructions.select, condition, *pair) for cls, *pair in pairs))
    if not form.is_float and chosen.parts and otherwise.parts:
        b.bounded(picked.value, max(b.bound(chosen.value), b.bound(otherwise.value)))
    return picked


def _choice(
    positions: tuple[int, int], b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number
) -> LoweredValue:
    chosen, otherwise = (operands[position] for position in positions)
    return _pick(b, b.stored(operands[0], np.bool_), chosen, otherwise, form)


def _extreme(beats: Any, b: Builder, op: Op, operands: Sequence[LoweredValue], form: Number) -> LoweredValue:
    """Python's `min` and `max` keep the first of equals, and a `nan` only if it comes first."""
    if len(operands) < 2:
        raise Unsupported(f"calls `{op.function.__name__}` on a sequence")
    return reduce(
        lambda best, other: _pick(b, _tested(b, beats, [other, best]), other, best, form),
        [each for each in operands if each.number],
    )


_DOMAINS: dict[Any, tuple[Any, ...]] = {
    **dict.fromkeys((math.log, math.log2, math.log10), (ValueError, (operator.le, 0.0))),
    math.log1p: (ValueError, (operator.le, -1.0)),
    math.sqrt: (ValueError, (operator.lt, 0.0)),
    math.acosh: (ValueError, (operator.lt, 1.0)),
    **dict.fromkeys((math.sin, math.cos, math.tan), (ValueError, (operator.eq, math.inf))),
    **dict.fromkeys((math.asin, math.acos), (ValueError, (operator.gt, 1.0))),
    math.atanh: (ValueError, (operator.ge, 1.0)),
    math.exp: (OverflowError, (operator.gt, math.log(sys.float_info.max)), (operator.lt, math.inf)),
}
"""The error that a function raises where all of the comparisons with its argument hold."""
_SYMMETRIC = (math.sin, math.cos, math.tan, math.asin, math.acos, math.atanh)
"""For these, it is the absolute value that is compared."""

for _spelled, _ufunc in [
    (operator.add, np.add),
    (operator.sub, np.subtract),
    (operator.mul, np.multiply),
    (operator.neg, np.negative),
    (abs, np.absolute),
]:
    _register(partial(_arithmetic, _spelled), _spelled, _ufunc)
_register(partial(_arithmetic, abs), operator.abs)
_register(partial(_division, operator.truediv), operator.truediv, np.divide, numbers.divide)
_register(partial(_division, operator.floordiv), operator.floordiv, np.floor_divide)
_register(partial(_division, operator.mod), operator.mod, np.remainder)
_register(_power, operator.pow, pow, np.power, np.float_power, numbers.power)
_register(_shift, operator.lshift, operator.rshift)
_register(
    partial(_uniform, None),
    *_named(operator, "and_ or_ xor invert"),
    *_named(np, "sqrt cbrt square exp expm1 log log10 log1p logaddexp logaddexp2 sin cos tan sinh cosh tanh"),
    *_named(np, "arcsin arccos arctan arctan2 arcsinh arccosh arctanh hypot deg2rad rad2deg radians degrees"),
    *_named(np, "fabs copysign maximum minimum fmax fmin reciprocal sign exp2 log2"),
)
_register(partial(_uniform, checks.mended), numbers.mend)
_register(partial(_uniform, checks.tie_halved), elementwise.halve_ties)
_register(partial(_uniform, checks.softmax_share), elementwise.share)
for _helper, _rule in singularities.RULES.items():
    _register(_rule, _helper)
_register(_fmod, np.fmod)
_register(_rounding, *_named(np, "floor ceil trunc rint"))
_register(
    partial(_math, None), *_named(math, "atan atan2 tanh asinh erf erfc fabs copysign cbrt radians degrees hypot")
)
_register(partial(_math, None), *_DOMAINS)
_register(partial(_math, checks.in_domain), math.fmod)
_register(partial(_math, checks.in_range), *_named(math, "exp2 expm1 sinh cosh pow"))
_register(partial(_math, checks.finite), math.gamma, math.lgamma)
_register(
    _test,
    *_named(operator, "lt le gt ge eq ne"),
    *_named(np, "less less_equal greater greater_equal equal not_equal isnan isinf isfinite signbit"),
    *_named(math, "isnan isinf isfinite"),
)
_register(partial(_logical, operator.not_), operator.not_, np.logical_not)
_register(partial(_logical, operator.and_), np.logical_and)
_register(partial(_logical, operator.or_), np.logical_or)
_register(partial(_logical, operator.xor), np.logical_xor)
_register(
    _conversion,
    *(bool, int, float, operator.truth, operator.pos, np.positive, np.bool_, np.int64, np.float32),
    *(np.float64, np.conjugate, np.real, syntax.same, nests.stop_gradient, nests.snapshot, math.trunc),
    *(syntax.Method("item"), syntax.Method("conjugate"), syntax.Attribute("real")),
)
_register(partial(_to_integer, np.floor), math.floor)
_register(partial(_to_integer, np.ceil), math.ceil)
_register(partial(_to_integer, np.rint), round)
_register(partial(_choice, (1, 2)), syntax.choose, np.where)
_register(partial(_choice, (0, 1)), syntax.either)
_register(partial(_choice, (1, 0)), syntax.both)
_register(partial(_extreme, operator.lt), min)
_register(partial(_extreme, operator.gt), max)
