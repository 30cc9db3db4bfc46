"""Iterators over values that depend on a source, where the loop that consumes one is not in sight."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import SEQUENCES, Nest
from s2sgrad.runtime.numbers import is_inexact

_END = object()


class Cursor:
    """Hands out `items` by position, so that each has a slot for its adjoint.

    For a generator, `items` were computed ahead. The `real` one runs beside them, to prove that this changed nothing.
    """

    def __new__(cls, items: Any = None, real: Any = None) -> Cursor:
        return super().__new__(cls) if real is None or isinstance(real, Iterator) else View(items, real)  # type: ignore[return-value]

    def __init__(self, items: Any, real: Any = None) -> None:
        is_indexed = isinstance(items, SEQUENCES) or (isinstance(items, np.ndarray) and items.ndim)
        self.items, self.real, self.index = items if is_indexed else iter(items), real, 0

    def positions(self) -> Iterator[tuple[Any, int]]:
        if isinstance(self.items, Iterator):
            yield from self.items.positions() if isinstance(self.items, Cursor) else (((x,), 0) for x in self.items)
            return
        while True:
            item = self.items[self.index] if self.index < len(self.items) else _END
            if self.real is not None and not _alike(item, next(self.real, _END)):
                raise Refusal(
                    "a stored iterator reads values that changed after it was made",
                    "Loop over it where it is made, or turn it into a list there.",
                )
            if item is _END:
                self.items = ()  # it stays exhausted, even if its list grows
                return
            self.index += 1
            yield self.items, self.index - 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self if self.real is None else self.real)

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        items, index = next(self.positions())
        return items[index]


class View:
    """The values or the items of a dict, which each loop starts again."""

    def __init__(self, items: Any, real: Any) -> None:
        self.items, self.real = items, real

    def __iter__(self) -> Cursor:
        return Cursor(self.items, iter(self.real))

    def __reversed__(self) -> Cursor:
        return Cursor(self.items[::-1], reversed(self.real))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.real)

    def __len__(self) -> int:
        return len(self.real)

    def __repr__(self) -> str:
        return repr(self.real)


def _alike(ahead: Any, real: Any) -> bool:
    if ahead is real or ahead is _END or real is _END:
        return ahead is real
    first, second = ([nest.value for nest in Nest(value).walk() if nest.parts is None] for value in (ahead, real))
    return len(first) == len(second) and all(map(_agree, first, second))


def _agree(ahead: Any, real: Any) -> bool:
    """Whether two runs of an iterator gave the same item.

    Only numbers and text can be compared: two runs make two of any other object.
    """
    if is_inexact(ahead) and is_inexact(real):
        return np.shape(ahead) == np.shape(real) and np.allclose(ahead, real, rtol=1e-12, atol=0, equal_nan=True)
    is_data = any(isinstance(each, (int, float, str, bytes, np.generic, np.ndarray)) for each in (ahead, real))
    return not is_data or np.array_equal(ahead, real)
