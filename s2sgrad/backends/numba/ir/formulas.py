"""Scalar code, such as that of a map, written with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import CHECKS_LATER, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue, variable
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.ir.nodes import Const, Value


def _binary(function: Any, cls: type | None = None) -> Callable[[Term, Term | float], Term]:
    return lambda first, second: first.apply(function, second, cls=cls)


@dataclass(frozen=True, eq=False)
class Term:
    """A number in a kernel. What it is combined with is first cast to its class."""

    b: Builder
    value: Value
    cls: type

    @staticmethod
    def of(b: Builder, number: LoweredValue, cls: type | None = None) -> Term:
        cls = cls or number.number.storage
        return Term(b, b.stored(number, cls), cls)

    @staticmethod
    def integer(b: Builder, number: Affine) -> Term:
        return Term(b, b.spell(number), np.int64)

    @staticmethod
    def at(b: Builder, view: View, position: Sequence[Affine]) -> Term:
        """An element, whose position is not checked."""
        return Term(b, b.load(view, position), view.dtype)

    @property
    def position(self) -> Affine:
        return self.b.affine(self.value)

    def cast(self, cls: type) -> Term:
        return Term(self.b, self.b.cast(self.value, cls), cls)

    def like(self, other: Term | float) -> Term:
        return Term(self.b, self.b.cast(other.value if isinstance(other, Term) else Const(other), self.cls), self.cls)

    def apply(self, function: Any, *others: Term | float, cls: type | None = None) -> Term:
        args = [self.value, *(self.like(other).value for other in others)]
        result = self.b.apply(self.cls, function, *args) if cls is None else self.b.call(cls, function, *args)
        return Term(self.b, result, cls or self.cls)

    __add__, __sub__, __mul__ = _binary(operator.add), _binary(operator.sub), _binary(operator.mul)
    __truediv__, __floordiv__, __mod__ = _binary(operator.truediv), _binary(operator.floordiv), _binary(operator.mod)
    __and__, __or__ = _binary(operator.and_), _binary(operator.or_)
    __lt__, __le__ = _binary(operator.lt, np.bool_), _binary(operator.le, np.bool_)
    __gt__, __ge__ = _binary(operator.gt, np.bool_), _binary(operator.ge, np.bool_)
    equals, differs = _binary(operator.eq, np.bool_), _binary(operator.ne, np.bool_)
    at_least, at_most = _binary(max), _binary(min)

    def where(self, condition: Term, otherwise: Term | float) -> Term:
        args = condition.value, self.value, self.like(otherwise).value
        return Term(self.b, self.b.call(self.cls, instructions.select, *args), self.cls)

    def within(self, length: Affine) -> Term:
        """The position of an index that may count from the end. A bad one gives 0, and is then left to Python."""
        args = self.cast(np.int64).value, self.b.spell(length)
        return Term(self.b, self.b.call(np.int64, instructions.wrapped_later, *args, effects=CHECKS_LATER), np.int64)

    def pick(self, vector: View) -> Term:
        return Term.at(self.b, vector, [self.position])

    def require(self) -> None:
        self.b.require(self.value)


def _held(operands: Sequence[LoweredValue | View]) -> list[LoweredValue]:
    return [LoweredValue.array(each) if isinstance(each, View) else each for each in operands]


def formula(b: Builder, dtype: type, compute: Callable[..., Term], *operands: LoweredValue | View) -> View:
    """A new array of the results. `compute` takes an element of each operand, and these are broadcast together."""
    return maps.elementwise(
        b, dtype, _held(operands), lambda row: compute(*(Term.of(b, each) for each in row)).cast(dtype).value
    )


def at_each_point(
    b: Builder,
    shape: Sequence[Affine],
    compute: Callable[..., Term | None],
    *operands: LoweredValue | View,
    into: View | None = None,
    combine: Any = None,
    ordered: bool = False,
) -> None:
    """`compute` takes the point, then an element of each operand. With no target, it stores what it likes, in order."""

    def body(row: Sequence[LoweredValue], point: Sequence[Affine]) -> Value | None:
        result = compute(point, *(Term.of(b, each) for each in row))
        return None if result is None or into is None else result.cast(into.dtype).value

    spread = [maps.stretched(b, each, shape) for each in _held(operands)]
    maps.add_map(b, shape, spread, body, into, combine, ordered=ordered or into is None)


def table(
    b: Builder, dtype: type, shape: Sequence[Affine], compute: Callable[..., Term], *operands: LoweredValue | View
) -> View:
    """A new array of the results of `at_each_point`."""
    result = b.allocate(dtype, shape)
    at_each_point(b, shape, compute, *operands, into=result)
    return result


@contextmanager
def counting(b: Builder, count: Affine) -> Iterator[Affine]:
    """A loop outside all maps. It gives the counter."""
    counter = variable(np.int64)
    b.floors[counter] = 0
    with b.repeating(counter, range, b.spell(count)):
        yield Affine.of(counter)
