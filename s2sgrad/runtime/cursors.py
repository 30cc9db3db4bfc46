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

    def __init__(self, items: Any, real: Any = None) -> None:
        self.items, self.real, self.index = items, real, 0

    def positions(self) -> Iterator[tuple[Any, int]]:
        if self.real is None and not isinstance(self.items, (*SEQUENCES, np.ndarray)):
            self.items = self.items if isinstance(self.items, (Cursor, Iterator)) else iter(self.items)
            yield from self.items.positions() if isinstance(self.items, Cursor) else (((x,), 0) for x in self.items)
            return
        if self.real is not None and not isinstance(self.real, Iterator):  # a dict's view starts again each time
            yield from Cursor(self.items, iter(self.real)).positions()
            return
        while True:
            item = self.items[self.index] if self.index < len(self.items) else _END
            if self.real is not None and not _alike(item, next(self.real, _END)):
                raise Refusal(
                    "a stored iterator reads values that changed after it was made",
                    "Loop over it where it is made, or turn it into a list there.",
                )
            if item is _END:
                return
            self.index += 1
            yield self.items, self.index - 1

    def __iter__(self) -> Iterator[Any]:
        return (items[index] for items, index in self.positions())

    def __next__(self) -> Any:
        return next(iter(self))

    def __len__(self) -> int:
        return len(self.real)

    def __bool__(self) -> bool:
        return self.real is None or bool(self.real)


def _alike(ahead: Any, real: Any) -> bool:
    if ahead is real or ahead is _END or real is _END:
        return ahead is real
    first, second = ([nest.value for nest in Nest(value).walk() if is_inexact(nest.value)] for value in (ahead, real))
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for a, b in pairs)
