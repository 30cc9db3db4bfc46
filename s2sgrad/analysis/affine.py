"""Index arithmetic: lengths and positions as sums of multiples of unknowns, and what can be proved about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import SCALAR


class Length(NamedTuple):
    """The length of one axis of an array."""

    grid: Value
    axis: int


Unknown = Value | Length


@dataclass(frozen=True, eq=False)
class Affine:
    """`constant + sum(factor * unknown for unknown, factor in terms)`"""

    constant: int = 0
    terms: tuple[tuple[Unknown, int], ...] = ()

    @staticmethod
    def of(unknown: Unknown) -> Affine:
        return Affine(0, ((unknown, 1),))

    @property
    def literal(self) -> int | None:
        return None if self.terms else self.constant

    def values(self) -> Iterator[Value]:
        """The values that it is computed from."""
        return (unknown.grid if isinstance(unknown, Length) else unknown for unknown, _ in self.terms)

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return Affine(self.constant + other.constant, self.terms or other.terms)
        factors = dict(self.terms)
        for unknown, factor in other.terms:
            factors[unknown] = factors.get(unknown, 0) + factor
        return Affine(self.constant + other.constant, tuple(term for term in factors.items() if term[1]))

    def __mul__(self, scale: int) -> Affine:
        terms = tuple((unknown, factor * scale) for unknown, factor in self.terms)
        return Affine(self.constant * scale, terms if scale else ())

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine) and self.constant == other.constant and set(self.terms) == set(other.terms)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms)))


ZERO, ONE = Affine(0), Affine(1)


class Equalities:
    """The numbers that a region has checked to be equal, with those of the regions around it."""

    def __init__(self, outer: Equalities | None = None) -> None:
        self._solved: dict[Unknown, Affine] = {} if outer is None else dict(outer._solved)

    def simplest(self, number: Affine) -> Affine:
        """A normal form, which is the same for any two numbers that are known to be equal."""
        result = Affine(number.constant)
        for unknown, factor in number.terms:
            solved = self._solved.get(unknown)
            result += (Affine.of(unknown) if solved is None else self.simplest(solved)) * factor
        return result

    def knows(self, first: Affine, second: Affine) -> bool:
        return self.simplest(first - second) == ZERO

    def learn(self, first: Affine, second: Affine) -> bool:
        """Record that they are equal, and tell whether that is news."""
        difference = self.simplest(first - second)
        for unknown, factor in reversed(difference.terms):
            if abs(factor) == 1:
                self._solved[unknown] = Affine.of(unknown) - difference * factor
                break
        return difference != ZERO


def is_integer(value: Value) -> bool:
    return value.type.only(SCALAR) and value.type.is_integer


def affine_of(value: Value, unknown: Callable[[Value], Unknown]) -> Affine:
    """An integer as another plus or minus constants. `unknown` names each value that is no such sum."""
    if isinstance(value, Const):
        return Affine(int(value.value))
    op = value.op
    is_sum = op is not None and op.function in (operator.add, operator.sub) and all(map(is_integer, op.args))
    if op is None or not is_sum or not any(isinstance(arg, Const) for arg in op.args):
        return Affine.of(unknown(value))
    left, right = (affine_of(arg, unknown) for arg in op.args)
    return left + right if op.function is operator.add else left - right


AtMost = tuple[Affine, Affine]
"""The fact that the first number is at most the second."""


def is_satisfiable(facts: Sequence[AtMost]) -> bool:
    """Whether all the facts may hold at once.

    Each sum of unknowns counts as one variable, so a fact reads `x <= y + c`. Such a system has no solution exactly
    when its graph has a negative cycle, which the method of Bellman and Ford finds.
    """
    edges = [(frozenset(low.terms), frozenset(high.terms), high.constant - low.constant) for low, high in facts]
    value = {variable: 0 for low, high, _ in edges for variable in (low, high)}
    for _ in range(len(value) + 1):
        settled = True
        for low, high, slack in edges:
            if value[low] > value[high] + slack:
                value[low], settled = value[high] + slack, False
        if settled:
            return True
    return False
