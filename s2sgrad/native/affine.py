"""Lengths and positions as sums of multiples of unknowns, so that the compiler can tell when two are equal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from s2sgrad.ir.nodes import Value


class Length(NamedTuple):
    grid: Value
    axis: int


Unknown = Value | Length


@dataclass(frozen=True, eq=False)
class Affine:
    constant: int = 0
    terms: tuple[tuple[Unknown, int], ...] = ()

    @staticmethod
    def of(unknown: Unknown) -> Affine:
        return Affine(0, ((unknown, 1),))

    @property
    def literal(self) -> int | None:
        return None if self.terms else self.constant

    def values(self) -> Iterator[Value]:
        """What a kernel reads in order to compute it."""
        return (unknown.grid if isinstance(unknown, Length) else unknown for unknown, _ in self.terms)

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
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
    """The lengths that a region of a kernel has checked to be equal, with those of the regions around it."""

    def __init__(self, outer: Equalities | None = None) -> None:
        self._solved: dict[Unknown, Affine] = {} if outer is None else dict(outer._solved)

    def simplest(self, number: Affine) -> Affine:
        """The same for any two numbers that are known to be equal."""
        result = Affine(number.constant)
        for unknown, factor in number.terms:
            solved = self._solved.get(unknown)
            result += (Affine.of(unknown) if solved is None else self.simplest(solved)) * factor
        return result

    def knows(self, first: Affine, second: Affine) -> bool:
        return self.simplest(first - second) == ZERO

    def learn(self, first: Affine, second: Affine) -> bool:
        """Whether their being equal is news."""
        difference = self.simplest(first - second)
        for unknown, factor in reversed(difference.terms):
            if abs(factor) == 1:
                self._solved[unknown] = Affine.of(unknown) - difference * factor
                break
        return difference != ZERO
