"""Typed tapes. The rows of one run of a loop lie together, and hold numbers and the addresses of arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import Array, Form
from s2sgrad.backends.numba.runtime.memory import Frame
from s2sgrad.backends.numba.runtime.references import Reference


@dataclass(frozen=True)
class Stored(Form):
    """An array among numbers: its address, its lengths, its strides unless it is `dense`, and any owner."""

    array: Array
    dense: bool
    needs_memory = True

    @property
    def parts(self) -> tuple[type, ...]:
        return (np.int64,) * (len(self.array.leaving) - self.array.rank * self.dense)

    def names(self, name: str) -> list[str]:
        kinds = ("length", "stride")[: 2 - self.dense]
        axes = [f"{name}_{kind}{axis}" for kind in kinds for axis in range(self.array.rank)]
        return [f"{name}_address", *axes, *self.array.names(name)[1:]]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        array, *owner = self.array.split(value, frame)
        if not array.flags.aligned or (self.dense and not array.flags.c_contiguous):
            raise Deoptimize
        strides = () if self.dense else [stride // array.itemsize for stride in array.strides]
        return array.ctypes.data, *array.shape, *strides, *owner

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        numbers, rank = list(islice(parts, len(self.parts))), self.array.rank
        if self.dense:
            numbers[1 + rank : 1 + rank] = [math.prod(numbers[2 + axis : 1 + rank]) for axis in range(rank)]
        return self.array.join(iter(numbers), frame)

    def walk(self) -> Iterator[Form]:
        yield self
        yield self.array


class Layout(Form):
    """The form of one loop's tape. Its parts are its address and how many rows it has."""

    needs_memory = True

    def __init__(self, columns: Sequence[Form]) -> None:
        self.columns = columns
        inner = (each for form in columns for each in form.walk() if not isinstance(each, Layout))
        self.holds_arrays = any(isinstance(each, (Stored, Reference)) for each in inner)
        """Or anything else that is more than numbers."""
        classes = [cls for form in columns for cls in form.parts]
        self.order = sorted(range(len(classes)), key=lambda position: -np.dtype(classes[position]).itemsize)
        """The positions of the columns' parts as they lie in a row: the widest first, which leaves no gaps."""
        self.dtype = np.dtype([(str(n), classes[n]) for n in self.order] or [("unused", np.bool_)], align=True)

    @property
    def parts(self) -> tuple[type, ...]:
        return np.int64, np.int64

    def names(self, name: str) -> list[str]:
        return [name, f"{name}_rows"]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        if value is None:
            return 0, 0
        if not isinstance(value, Tape) or value.layout.dtype != self.dtype:  # the forward loop ran in Python
            raise Deoptimize
        frame.earlier.append(value.frame)
        return value.address, value.count

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return Tape(self, frame, next(parts), next(parts))

    def walk(self) -> Iterator[Form]:
        yield self
        yield from (each for form in self.columns for each in form.walk())


@dataclass(eq=False, slots=True)
class Tape:
    """The rows of one run of a loop. A loop in Python reads it as it would read a list."""

    layout: Layout
    frame: Frame
    address: int
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self._rows(1)

    def __reversed__(self) -> Iterator[Any]:
        return self._rows(-1)

    def _rows(self, step: int) -> Iterator[Any]:
        layout = self.layout
        rows = self.frame.find(layout.dtype, self.address, (self.count,), (1,))[::step]
        columns = [rows[str(position)].tolist() for position in range(len(layout.order))]
        for flat in zip(*columns, strict=True) if columns else [()] * self.count:
            parts = iter(flat)
            row = tuple(form.join(parts, self.frame) for form in layout.columns)
            yield row[0] if len(row) == 1 else row
