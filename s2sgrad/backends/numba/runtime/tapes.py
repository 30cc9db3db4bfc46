"""Typed tapes. The rows of one run of a loop lie together, and hold numbers and the addresses of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import Array, Form, Record
from s2sgrad.backends.numba.runtime.memory import Frame


@dataclass(frozen=True)
class Stored(Form):
    """An array in a row: its address, its lengths, and its strides unless it is `dense`."""

    array: Array
    dense: bool

    @property
    def parts(self) -> tuple[type, ...]:
        return (np.int64,) * (1 + self.array.rank * (1 if self.dense else 2))

    def names(self, name: str) -> list[str]:
        axes = [f"{name}_{what}{axis}" for what in ("length", "stride") for axis in range(self.array.rank)]
        return [f"{name}_address", *axes][: len(self.parts)]

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        address, *axes = islice(parts, len(self.parts))
        if self.dense:
            axes += [int(np.prod(axes[axis + 1 :])) for axis in range(self.array.rank)]
        return self.array.join(iter((address, *axes)), frame)


def _holds_arrays(form: Form) -> bool:
    return isinstance(form, Stored) or (isinstance(form, Record) and any(map(_holds_arrays, form.items)))


class Layout(Form):
    """The form of one loop's tape. Its parts are its address and how many rows it has."""

    def __init__(self, columns: Sequence[Form]) -> None:
        self.columns = columns
        self.holds_arrays = any(map(_holds_arrays, columns))
        classes = [cls for form in columns for cls in form.parts]
        self.order = sorted(range(len(classes)), key=lambda position: -np.dtype(classes[position]).itemsize)
        """The positions of the columns' parts as they lie in a row: the widest first, which leaves no gaps."""
        self.dtype = np.dtype([(str(n), classes[n]) for n in self.order] or [("unused", np.bool_)], align=True)

    @property
    def parts(self) -> tuple[type, ...]:
        return np.int64, np.int64

    def names(self, name: str) -> list[str]:
        return [name, f"{name}_rows"]

    def split(self, value: Any) -> tuple[Any, ...]:
        if value is None:
            return 0, 0
        if not isinstance(value, Tape):  # the forward loop ran in Python
            raise Deoptimize
        return value.address, value.count

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return Tape(self, frame, next(parts), next(parts))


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
