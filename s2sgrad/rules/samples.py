"""Descriptions of the arguments that the rule checker tries an entry on. They cost nothing until it draws them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Draw:
    """A random array, or a float if the shape is empty. The checker differentiates with respect to each."""

    make: Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Partial:
    """A function that holds a source, as its first argument."""

    function: Callable[..., Any]
    first: Draw


@dataclass(frozen=True)
class Sample:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    after: Callable[[Any], Any] | None = None

    def then(self, after: Callable[[Any], Any]) -> Sample:
        """The sample for an op that gives an object: the checker differentiates the numbers that `after` gets from
        that.
        """
        return replace(self, after=after)


def call(*args: Any, **kwargs: Any) -> Sample:
    """Arguments are constants, draws, or lists and tuples of either."""
    return Sample(args, kwargs)


def normal(*shape: int) -> Draw:
    return Draw(lambda rng: rng.normal(size=shape or None))


def uniform(low: float, high: float, *shape: int) -> Draw:
    return Draw(lambda rng: rng.uniform(low, high, size=shape or None))


def complex_normal(*shape: int) -> Draw:
    return Draw(lambda rng: rng.normal(size=shape or None) + 1j * rng.normal(size=shape or None))


def by_columns(*shape: int) -> Draw:
    """A normal array in Fortran's layout."""
    return Draw(lambda rng: np.asfortranarray(rng.normal(size=shape)))


def positive_definite(*shape: int) -> Draw:
    """Well conditioned, so it also serves wherever a matrix must be invertible."""

    def make(rng: np.random.Generator) -> Any:
        root = rng.normal(size=shape)
        return root @ root.mT + shape[-1] * np.eye(shape[-1])

    return Draw(make)


MATRIX = call(normal(2, 3))
KNOTS = Draw(lambda rng: np.cumsum(rng.uniform(0.5, 1.0, 4)))
GAPPED = Draw(lambda rng: np.where(np.eye(3, 4), np.nan, rng.normal(size=(3, 4))))
POINTS = np.array([-0.4, 0.3, 1.1])
