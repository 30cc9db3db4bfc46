"""The forms of what a kernel holds by reference. Each stands for `None` by 0, and needs the call's `Crossing`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import Array, Form
from s2sgrad.backends.numba.runtime.memory import Frame


class Reference(Form):
    @property
    def parts(self) -> tuple[type, ...]:
        return (np.int64,)


@dataclass(frozen=True)
class Handle(Reference):
    """Any object of Python's, as its number in a table. Equal strings have one number.

    A negative one is an exception that native code has raised, by its status. Python never gets to see it.
    """

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        return (0 if value is None else frame.crossing.objects.handle_of(value),)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        if (number := next(parts)) < 0:
            raise Deoptimize
        return frame.crossing.objects.handles[number]


@dataclass(frozen=True)
class Stream(Handle):
    """A random generator of NumPy's: its handle, and the address of the words that `runtime.streams` keeps for it."""

    is_legacy: bool

    @property
    def parts(self) -> tuple[type, ...]:
        return np.int64, np.int64

    def names(self, name: str) -> list[str]:
        return [name, f"{name}_state"]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        return *super().split(value, frame), 0 if value is None else frame.crossing.streams.open(value)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return super().join(iter(list(islice(parts, 2))), frame)


@dataclass(frozen=True)
class Ref(Reference):
    """An object, a list or a dict, as the address of its record. `shape` is a position among the function's shapes."""

    shape: int
    needs_memory = True

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        return (0 if value is None else frame.crossing.enter(value, self.shape),)

    def split_all(self, values: Sequence[Any], frame: Frame) -> Sequence[Sequence[Any]]:
        return [frame.crossing.enter_all(values, self.shape)]

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return frame.crossing.leave(address, self.shape) if (address := next(parts)) else None


@dataclass(frozen=True)
class Owned(Array):
    """An array whose memory has an identity. Its second part is the address of the header of that memory."""

    has_adjoint: bool = field(default=False, compare=False)
    is_written: bool = field(default=False, compare=False)
    needs_memory = True

    @property
    def parts(self) -> tuple[type, ...]:
        return np.ndarray, np.int64

    @property
    def entering(self) -> tuple[type, ...]:
        return self.parts

    @property
    def leaving(self) -> tuple[type, ...]:
        return (*super().leaving, np.int64)

    def names(self, name: str) -> list[str]:
        return [name, f"{name}_owner"]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        array = super().split(value, frame)[0]
        return array, 0 if value is None else frame.crossing.enter_array(array, self)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        address, *axes, owner = islice(parts, len(self.leaving))
        shape, strides = tuple(axes[: self.rank]), tuple(axes[self.rank :])
        return frame.crossing.leave_array(owner, address, shape, strides, self) if owner else None


@dataclass(frozen=True)
class Table(Reference):
    """The `Shadows` of a sweep, as the address of its native adjoints."""

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        return (0 if value is None else frame.crossing.enter_table(value),)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return frame.crossing.tables.get(next(parts), (None,))[0]
