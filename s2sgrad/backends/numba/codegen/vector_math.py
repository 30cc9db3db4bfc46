"""The functions of `runtime.vector_math`, as polynomials in double precision after a reduction of the argument."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from s2sgrad.backends.numba.codegen.intrinsics import WORD, Call, instruction, word
from s2sgrad.backends.numba.runtime import vector_math

_DOUBLE = ir.DoubleType()
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
"""The leading bits of log 2, so few that a product with any exponent is exact."""
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to a whole number, and leaves that number in the low bits."""
_BIAS, _MANTISSA = 1023, 52


@dataclass(frozen=True)
class _Real:
    """Arithmetic on these writes instructions."""

    b: Any
    value: Any
    single: bool
    """The result will be rounded to single precision, so fewer terms are enough."""

    def like(self, other: Any) -> _Real:
        if isinstance(other, _Real):
            return other
        return _Real(self.b, _DOUBLE(other) if isinstance(other, (int, float)) else other, self.single)

    def __add__(self, other: Any) -> _Real:
        return self.like(self.b.fadd(self.value, self.like(other).value))

    def __sub__(self, other: Any) -> _Real:
        return self.like(self.b.fsub(self.value, self.like(other).value))

    def __mul__(self, other: Any) -> _Real:
        return self.like(self.b.fmul(self.value, self.like(other).value))

    def __truediv__(self, other: Any) -> _Real:
        return self.like(self.b.fdiv(self.value, self.like(other).value))

    def builtin(self, name: str, *others: Any) -> _Real:
        args = [self.like(each).value for each in (self, *others)]
        function = self.b.module.declare_intrinsic(name, [_DOUBLE], ir.FunctionType(_DOUBLE, [_DOUBLE] * len(args)))
        return self.like(self.b.call(function, args))

    def times_plus(self, factor: Any, term: Any) -> _Real:
        return self.builtin("llvm.fmuladd", factor, term)

    def when(self, comparison: str, other: Any, then: Any, otherwise: Any) -> _Real:
        """A `nan` takes the second choice."""
        holds = self.b.fcmp_ordered(comparison, self.value, self.like(other).value)
        return self.like(self.b.select(holds, self.like(then).value, self.like(otherwise).value))

    def clip(self, low: float, high: float) -> _Real:
        above = self.when("<", low, low, self)
        return above.when(">", high, high, above)

    @property
    def bits(self) -> Any:
        return self.b.bitcast(self.value, WORD)

    def from_bits(self, bits: Any) -> _Real:
        return self.like(self.b.bitcast(bits, _DOUBLE))


def _polynomial(x: _Real, coefficients: Sequence[float]) -> _Real:
    """Evaluate a polynomial by Estrin's scheme, whose chains of dependent steps are short.

    The constant term comes first.
    """
    terms = [x.like(each) for each in coefficients]
    while len(terms) > 1:
        pairs = [high.times_plus(x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _power_of_two(whole: _Real) -> _Real:
    return whole.from_bits(whole.b.shl((whole + (_ROUNDER + _BIAS)).bits, word(_MANTISSA)))


def _reduced_exp(x: _Real) -> tuple[_Real, _Real]:
    """A whole `k` and a small `q`, such that `exp(x)` is `2**k * (1 + q)`."""
    k = x.times_plus(1 / math.log(2), _ROUNDER) - _ROUNDER
    r = k.times_plus(-_LN2_LOW, k.times_plus(-_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, 9 if x.single else 14)])
    return k, (r * r).times_plus(series, r)


def _exp(x: _Real) -> _Real:
    k, q = _reduced_exp(x.clip(-746.0, 710.0))
    half = k.times_plus(0.5, _ROUNDER) - _ROUNDER  # in two steps, as `2**k` itself may be out of range
    return (q + 1.0) * _power_of_two(half) * _power_of_two(k - half)


def _expm1(x: _Real) -> _Real:
    k, q = _reduced_exp(x.clip(-40.0, 710.0))
    half = _power_of_two(k - 1.0)
    return k.when("==", 0.0, q, half.times_plus(q, half - 0.5) * 2.0).builtin("llvm.copysign", x)


def _tanh(x: _Real) -> _Real:
    k, q = _reduced_exp((x.builtin("llvm.fabs") * 2.0).clip(0.0, 40.0))
    scale = _power_of_two(k)
    grown = scale.times_plus(q, scale - 1.0)
    return (grown / (grown + 2.0)).builtin("llvm.copysign", x)


def _log(x: _Real) -> _Real:
    """`x` is `2**k * (1 + f)`, where `log(1 + f)` is twice the inverse hyperbolic tangent of `f / (2 + f)`."""
    b, tiny = x.b, 2.0**-1022
    normal = x.when("<", tiny, x * 2.0**54, x)
    shifted = b.add(normal.bits, b.sub(x.like(1.0).bits, x.like(math.sqrt(0.5)).bits))
    exponent = b.lshr(shifted, word(_MANTISSA))
    f = x.from_bits(b.sub(normal.bits, b.shl(b.sub(exponent, word(_BIAS)), word(_MANTISSA)))) - 1.0
    k = x.from_bits(b.or_(exponent, x.like(2.0**52).bits)) - x.when("<", tiny, 2.0**52 + _BIAS + 54, 2.0**52 + _BIAS)
    s = f / (f + 2.0)
    tail = s * s * _polynomial(s * s, [2 / n for n in range(3, 11 if x.single else 23, 2)])
    result = k.times_plus(_LN2_HIGH, k.times_plus(_LN2_LOW, s.times_plus(tail - f, f)))
    return x.when(">", 0.0, x.when("<", math.inf, result, x), x.when("==", 0.0, -math.inf, math.nan))


def _log1p(x: _Real) -> _Real:
    """The second term makes up for the rounding of `1 + x`."""
    u = x + 1.0
    correction = u.when(">", 0.0, u.when("<", math.inf, (x - (u - 1.0)) / u, 0.0), 0.0)
    return x.when("==", 0.0, x, _log(u) + correction)


def _teach(function: Any, formula: Callable[[_Real], _Real]) -> None:
    @instruction(function, lambda x: x)
    def write(c: Call, x: Any) -> Any:
        if x.type == _DOUBLE:
            return formula(_Real(c.b, x, single=False)).value
        return c.b.fptrunc(formula(_Real(c.b, c.b.fpext(x, _DOUBLE), single=True)).value, x.type)


_teach(vector_math.exp, _exp)
_teach(vector_math.expm1, _expm1)
_teach(vector_math.log, _log)
_teach(vector_math.log1p, _log1p)
_teach(vector_math.tanh, _tanh)
