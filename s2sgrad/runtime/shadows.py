"""Adjoints that are found by identity, for memory whose aliases the compiler could not tell apart."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.errors import Refusal

Array = np.ndarray[Any, Any]


class Field(str):
    """The key of an attribute, which differs from the key of an item spelled the same."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is Field and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _slot(holder: Any, key: Hashable) -> tuple[Any, Hashable]:
    """An attribute shares its slot with the item of `__dict__` that it is."""
    return (holder.__dict__, str(key)) if type(key) is Field and hasattr(holder, "__dict__") else (holder, key)


class _Detached:
    """Lends the memory of an array, and ends the search for its owner."""

    def __init__(self, array: Array) -> None:
        self.__array_interface__ = array.__array_interface__
        self.keep_alive = array


def detached(value: Any) -> Any:
    """The same memory under another identity, so with an adjoint of its own."""
    return np.asarray(_Detached(value)) if isinstance(value, np.ndarray) else value


def copy_of(view: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `view(...)` gives, in memory of its own."""
    result = view(*args, **kwargs)
    return result.copy() if isinstance(result, np.ndarray) else result


def owner(array: Array) -> Array:
    """The array that this one is a view of, or itself."""
    found, link = array, array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            found = link
        link = getattr(link, "base", None)  # `as_strided` puts an object of its own in the chain
    return found


def is_copy(result: Any, *operands: Any) -> bool:
    """Whether an op that gives a view when it can had to make a copy."""
    if not isinstance(result, np.ndarray):
        return True
    return not any(isinstance(operand, np.ndarray) and owner(operand) is owner(result) for operand in operands)


class Shadows:
    """The adjoints of one backward sweep.

    Every allocation has one shadow, and a view finds its part by its own offset and strides. A number in a list,
    dict or object has its adjoint in a slot, under the key that it was stored with.
    """

    __slots__ = ("_memory", "_slots")

    def __init__(self) -> None:
        self._memory: dict[int, tuple[Array, Array, Array]] = {}
        self._slots: dict[int, tuple[Any, dict[Hashable, Any]]] = {}

    def open(self, array: Array) -> tuple[Array, Array]:
        """The shadow of an array, and a one-item flag that tells whether any adjoint has reached its memory."""
        if isinstance(array, np.inexact):
            raise Refusal("a NumPy scalar is indexed", "Make an array of it first, with np.atleast_1d or np.asarray.")
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fc":
            return np.zeros(np.shape(array)), np.zeros(1, bool)
        base = owner(array)
        entry = self._memory.get(id(base))
        if entry is None:
            low, high = (0, base.nbytes) if base.flags.forc else byte_bounds(base)
            entry = self._memory[id(base)] = base, np.zeros(high - low, np.uint8), np.zeros(1, bool)
        offset = 0 if array is base and base.flags.forc else array.__array_interface__["data"][0] - byte_bounds(base)[0]
        if array.size == 0:
            return np.zeros_like(array), entry[2]
        return np.ndarray(array.shape, array.dtype, entry[1], offset, array.strides), entry[2]

    def give(self, value: Any, d: Any) -> Any:
        """Add `d` to the shadow of an array. The adjoint of anything else comes back, for the caller to keep."""
        if not isinstance(value, np.ndarray):
            return d
        shadow, reached = self.open(value)
        shadow += d
        reached[0] = True
        return None

    def find(self, value: Any, d: Any) -> Any:
        """The shadow of an array, or `None` if nothing has reached it. For anything else, `d`."""
        if not isinstance(value, np.ndarray):
            return d
        shadow, reached = self.open(value)
        return shadow if reached[0] else None

    def add(self, holder: Any, key: Hashable, d: Any) -> None:
        """Add to the adjoint of the number that was read from `holder` under `key`."""
        if d is not None:
            holder, key = _slot(holder, key)
            entry = self._slots.get(id(holder)) or self._slots.setdefault(id(holder), (holder, {}))
            slots = entry[1]
            slots[key] = slots[key] + d if key in slots else d

    def take(self, holder: Any, key: Hashable) -> Any:
        """Remove and return the adjoint of the number that was stored there; `None` if nothing has reached it."""
        holder, key = _slot(holder, key)
        entry = self._slots.get(id(holder))
        return None if entry is None else entry[1].pop(key, None)

    def move(self, copy: Any, original: Any) -> None:
        """`copy` was made with the items of `original`, under the same keys."""
        for key, d in self._slots.pop(id(copy), (None, {}))[1].items():
            self.add(original, key, d)
