"""The native half of a table of `Shadows`: the adjoints that a sweep finds by identity, while a kernel runs.

They are words that start at each object's identity. A *slot* is a word that tells whether it was reached, and then a
number. An object with fixed keys has a slot for each, a sequence describes a vector of slots, and an array's memory has
the addresses of its shadow and of the mark that tells whether that was reached.

Between kernels, the adjoints of the objects that Python holds are in Python's table.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.memory import WORD, Frame, view_of
from s2sgrad.backends.numba.runtime.shapes import VECTOR, Entries, Fields, Shape

SLOTS, CAPACITY, FREE, LAST, CALL = range(5)
"""The words of a table: where the adjoints are and for how many words there is room; the zeros that are left for
vectors and shadows; and the memory of the present call.
"""
BASE, LOW, HIGH, ORIGIN = range(VECTOR)
"""A vector has slots for the positions from `LOW` to `HIGH`. That of 0 would be at `BASE`. Keys add `ORIGIN`."""
SHADOW, MARK, ARRAY_WORDS = range(3)
_FIRST_SLAB = 2**12


@dataclass(slots=True)
class Known:
    """An object that Python holds. With no shape, it is the array that owns some memory."""

    value: Any
    shape: Shape | None
    has_adjoint: bool = False
    keys: tuple[Hashable, ...] = ()
    """For a dict: the key of each slot."""

    def keep_order(self, entries: Mapping[Hashable, Any]) -> None:
        """A tape may refer to an entry by its position, so Python must not have moved any."""
        keys = tuple(entries)
        if keys[: len(self.keys)] != self.keys:
            raise Deoptimize
        self.keys = keys


class Adjoints:
    def __init__(self) -> None:
        self._root = np.zeros(CALL + 1, np.int64)
        self.address: int = self._root.ctypes.data
        self._words: Any = np.zeros(0, np.int64)
        self._slabs: list[Any] = []

    def grow(self, identities: int, size: int) -> int:
        """Make room for all identities so far; or, given a size, give the address of so many zero bytes."""
        root = self._root
        if not size:
            self._words = np.concatenate([self._words, np.zeros(max(identities, len(self._words)) + VECTOR, np.int64)])
            root[SLOTS], root[CAPACITY] = self._words.ctypes.data, len(self._words)
            return 0
        if size > root[LAST] - root[FREE]:
            self._slabs.append(slab := np.zeros(max(size, _FIRST_SLAB, sum(map(len, self._slabs))), np.uint8))
            root[FREE], root[LAST] = byte_bounds(slab)
        root[FREE] += size
        return int(root[FREE]) - size

    def _save(self, frame: Frame) -> None:
        state = self._root.copy(), self._words, list(self._slabs)

        def restore() -> None:
            self._root[:], self._words, self._slabs = state

        frame.on_restart.append(restore)
        for array in (self._words, *self._slabs):
            frame.save(array)

    def _own(self, identity: int, count: int) -> Any:
        if identity + count > len(self._words):
            self.grow(identity + count, 0)
        return self._words[identity : identity + count]

    def _slots(self, identity: int, shape: Shape, span: range | None = None) -> tuple[Any, Any, range]:
        """The marks of an object's slots, their numbers, and their positions. A `span` makes a vector anew."""
        width = shape.slot_words
        if isinstance(shape, Fields):
            words, span = self._own(identity, shape.adjoint_words), range(len(shape.columns))
        else:
            vector = self._own(identity, VECTOR)
            if span is not None:
                start = self.grow(0, len(span) * width * WORD) if span else 0
                vector[:ORIGIN] = start - span.start * width * WORD, span.start, span.stop
            span = range(vector[LOW], vector[HIGH])
            cells: Any = (ctypes.c_int64 * (len(span) * width)).from_address(
                int(vector[BASE]) + span.start * width * WORD
            )
            words = np.frombuffer(cells, np.int64) if span else self._words[:0]
        rows = words.reshape(len(span), width)
        return rows[:, 0], rows[:, 1:].view(shape.slot)[:, 0], span

    def take_over(self, shadows: Any, objects: Mapping[int, Known], frame: Frame) -> None:
        """Copy from Python's table, which stays as it is in case the kernel must restart."""
        self._save(frame)
        for identity, known in objects.items():
            if known.shape is None and known.has_adjoint and known.value.size:
                shadow, mark = shadows.open(known.value)
                frame.save(shadow)
                frame.save(mark)
                frame.arrays += [shadow, mark]
                self._own(identity, ARRAY_WORDS)[:] = byte_bounds(shadow)[0], mark.ctypes.data
            elif known.shape is not None and known.shape.slot is not None and (shadows.slots or len(self._words)):
                self._take_slots(shadows, identity, known, known.shape)

    def _take_slots(self, shadows: Any, identity: int, known: Known, shape: Shape) -> None:
        if (keys := _keys_of(known)) is not None:
            found = {position: shadows.get(known.value, key) for position, key in enumerate(keys)}
        else:
            found = shadows.slots.get(id(known.value), {})
        found = {int(position): d for position, d in found.items() if d is not None}
        marks, numbers, span = self._slots(identity, shape, range(min(found, default=0), max(found, default=-1) + 1))
        marks[:], numbers[:], positions = 0, 0, [position - span.start for position in found]
        marks[positions], numbers[positions] = 1, list(found.values())
        if not isinstance(shape, Fields):
            self._own(identity, VECTOR)[ORIGIN] = shadows.origins.get(id(known.value), 0)

    def give(self, shadows: Any, identity: int, known: Known) -> None:
        """Put an object's adjoints in Python's table."""
        if identity >= len(self._words):
            return
        if known.shape is None:
            self._give_shadow(shadows, identity, known.value)
        elif known.shape.slot is not None:
            marks, numbers, span = self._slots(identity, known.shape)
            found = {span[row]: numbers[row] for row in np.flatnonzero(marks).tolist()}
            if (keys := _keys_of(known)) is not None:
                for position, key in enumerate(keys):
                    shadows.store(shadows.address(known.value, key), found.get(position))
            else:
                shadows.address(known.value, 0)
                shadows.slots[id(known.value)] = found
                shadows.origins[id(known.value)] = int(self._own(identity, VECTOR)[ORIGIN])

    def _give_shadow(self, shadows: Any, identity: int, base: Any) -> None:
        """The shadow of an array that Python knew beforehand is Python's own already."""
        start, marked = self._own(identity, ARRAY_WORDS).tolist()
        slab = next((each for each in self._slabs if 0 <= marked - each.ctypes.data < len(each)), None)
        if slab is not None:
            shadow, mark = shadows.open(base)
            shadow[...] = view_of(slab, start - slab.ctypes.data, base.dtype, base.shape, base.strides)
            mark[0] = slab[marked - slab.ctypes.data]
            self._own(identity, ARRAY_WORDS)[:] = 0


def _keys_of(known: Known) -> tuple[Hashable, ...] | None:
    """The key of each slot; `None` for a sequence."""
    if isinstance(known.shape, Fields):
        return tuple(known.shape.columns)
    return known.keys if isinstance(known.shape, Entries) else None
