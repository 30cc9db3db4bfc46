"""The values of machine code while it is written.

A value is a `Scalar`, a `Complex`, a `Grid`, or a tuple of values. Python's own numbers are literals. Anything else,
such as a class or a function, is *static*: it is known while the code is written, and leaves no trace in it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


class Pointer:
    """The class of a grid's address."""


LANES = 8


class Lanes:
    """The class of a vector of doubles, which stands for one number in so many directions."""

    dtype = np.dtype((np.float64, LANES))


class LaneFlags:
    """The class of a comparison of `Lanes`."""


SPELLED: dict[type, str] = {
    Lanes: f"<{LANES} x double>",
    LaneFlags: f"<{LANES} x i1>",
    np.bool_: "i1",
    **dict.fromkeys((np.int8, np.uint8), "i8"),
    **dict.fromkeys((np.int16, np.uint16), "i16"),
    **dict.fromkeys((np.int32, np.uint32), "i32"),
    np.int64: "i64",
    np.float32: "float",
    np.float64: "double",
    Pointer: "ptr",
}
PART_OF: dict[type, type] = {np.complex64: np.float32, np.complex128: np.float64}
LITERALS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


@dataclass(slots=True, eq=False)
class Scalar:
    cls: type
    text: str

    def __str__(self) -> str:
        return f"{SPELLED[self.cls]} {self.text}"


@dataclass(slots=True, eq=False)
class Complex:
    cls: type
    real: Scalar
    imag: Scalar


@dataclass(slots=True, eq=False)
class Grid:
    """An array as an address, lengths, and strides that count elements. Indexing it checks nothing."""

    dtype: type
    data: Scalar
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]


@dataclass(frozen=True)
class GridKind:
    dtype: type
    rank: int
    has_rows: bool = True
    """Whether the last stride is known to be 1."""
    row: int | None = None
    """The length of the last axis, if an argument is compiled for that one."""


@dataclass(frozen=True)
class Static:
    value: Any


Kind = Any
"""What the paths that meet must agree on: the class of a number, a `GridKind`, a `Static`, or a tuple of kinds."""


def constant(number: Any, cls: type) -> Scalar:
    if cls is np.bool_:
        return Scalar(cls, "true" if number else "false")
    if issubclass(cls, np.floating):
        with np.errstate(over="ignore"):
            return Scalar(cls, f"0x{struct.pack('>d', cls(number)).hex()}")
    return Scalar(cls, str(np.array(int(number)).astype(cls).astype(SPELLED[cls].replace("i", "int"))))


def class_of(number: Any) -> type:
    return LITERALS.get(type(number)) or number.cls


def kind_of(value: Any) -> Kind:
    if isinstance(value, (Scalar, Complex)) or type(value) in LITERALS:
        return class_of(value)
    if isinstance(value, Grid):
        return GridKind(value.dtype, len(value.shape), value.strides[-1:] in ((), (1,)))
    return tuple(map(kind_of, value)) if type(value) is tuple else Static(value)


def unified(first: Kind, second: Kind) -> Kind | None:
    """The kind that holds both, if there is one. A number keeps its class, so that no cast is ever implied."""
    if first == second:
        return first
    if (first, second) in ((Lanes, np.float64), (np.float64, Lanes)):
        return Lanes
    if isinstance(first, GridKind) and isinstance(second, GridKind):
        is_alike = (first.dtype, first.rank) == (second.dtype, second.rank)
        return GridKind(first.dtype, first.rank, has_rows=False) if is_alike else None
    if type(first) is type(second) is tuple and len(first) == len(second):
        items = tuple(map(unified, first, second))
        return None if None in items else items
    return None


def classes_of(kind: Kind) -> list[type]:
    """The class of each scalar that holds a value of this kind."""
    if isinstance(kind, type):
        return [PART_OF[kind]] * 2 if kind in PART_OF else [kind]
    if isinstance(kind, GridKind):
        return [Pointer, *[np.int64] * (kind.rank + _count_strides(kind))]
    return [cls for item in kind for cls in classes_of(item)] if type(kind) is tuple else []


def assembled(kind: Kind, scalars: Iterator[Scalar]) -> Any:
    """The value that as many scalars hold as it takes."""
    if isinstance(kind, type):
        return Complex(kind, next(scalars), next(scalars)) if kind in PART_OF else next(scalars)
    if isinstance(kind, GridKind):
        data, *axes = (next(scalars) for _ in classes_of(kind))
        return Grid(kind.dtype, data, tuple(axes[: kind.rank]), (*axes[kind.rank :], 1)[: kind.rank])
    return tuple(assembled(item, scalars) for item in kind) if type(kind) is tuple else kind.value


def held_by(grid: Grid, kind: GridKind) -> tuple[Any, ...]:
    """The integers that hold a grid, beside its address."""
    return *grid.shape, *grid.strides[: _count_strides(kind)]


def _count_strides(kind: GridKind) -> int:
    return max(kind.rank - kind.has_rows, 0)
