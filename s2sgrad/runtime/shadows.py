"""Adjoints that are found by identity, for memory whose aliases the compiler could not tell apart."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.errors import Refusal

Array = np.ndarray[Any, Any]
_FIRST_SWEEP = 32


class Field(str):
    """The key of an attribute, which differs from the key of an item spelled the same."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is Field and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Detached:
    """Lends the memory of an array, and ends the search for its owner."""

    def __init__(self, array: Array) -> None:
        self.__array_interface__ = array.__array_interface__
        self.keep_alive = array


def detached(value: Any) -> Any:
    """The same memory under another identity, so with an adjoint of its own."""
    if not isinstance(value, np.ndarray):
        return value
    made = np.asarray(_Detached(value))
    if type(value) is not np.ndarray:  # such as a masked array, which keeps its mask
        made = made.view(type(value))
        getattr(made, "__dict__", {}).update(getattr(value, "__dict__", {}))
    return made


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
        # `as_strided` puts an object of its own in the chain, and an array of Cython's is its own base
        following = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
        link = None if following is link else following
    return found


def is_detached(array: Array) -> bool:
    return isinstance(owner(array).base, _Detached)


def is_copy(result: Any, *operands: Any) -> bool:
    """Whether an op that gives a view when it can had to make a copy."""
    if not isinstance(result, np.ndarray):
        return True
    return not any(isinstance(operand, np.ndarray) and owner(operand) is owner(result) for operand in operands)


class Shadows:
    """The adjoints of one backward sweep, or the tangents of a forward one.

    Every allocation has one shadow, and a view finds its part by its own offset and strides. A number in a list,
    dict or object has a slot, under the key that it was stored with.

    Only `open`, `address`, `shift`, `load` and `store` touch the table. To differentiate a derivative, the compiler
    knows those five, and reads the other methods as it would a user's.
    """

    __slots__ = ("__weakref__", "_holders", "_memory", "_room", "origins", "slots")

    def __init__(self) -> None:
        self._memory: dict[int, tuple[Array, Array, Array]] = {}
        self._holders: dict[int, Any] = {}
        self.slots: dict[int, dict[Hashable, Any]] = {}
        self.origins: dict[int, int] = {}
        self._room = _FIRST_SWEEP

    def open(self, array: Array) -> tuple[Array, Array]:
        """The shadow of an array, and a one-item flag that tells whether any adjoint has reached its memory."""
        if isinstance(array, np.inexact):
            raise Refusal("a NumPy scalar is indexed", "Make an array of it first, with np.atleast_1d or np.asarray.")
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fc":
            return np.zeros(np.shape(array)), np.zeros(1, bool)
        memory, offset, reached = self._place_of(array, 1)
        if array.size == 0:
            return np.zeros_like(array), reached
        return np.ndarray(array.shape, array.dtype, memory, offset, array.strides), reached

    def _place_of(self, array: Array, copies: int) -> tuple[Array, int, Array]:
        """The bytes that shadow its allocation so many times over, where it starts in them, and their flag."""
        base = owner(array)
        entry = self._memory.get(id(base))
        if entry is None:
            low, high = (0, base.nbytes) if base.flags.forc else byte_bounds(base)
            entry = self._memory[id(base)] = base, np.zeros((high - low) * copies, np.uint8), np.zeros(1, bool)
        offset = 0 if array is base and base.flags.forc else array.__array_interface__["data"][0] - byte_bounds(base)[0]
        return entry[1], offset, entry[2]

    def address(self, holder: Any, key: Hashable) -> tuple[int, Any]:
        """An attribute shares its slot with the item of `__dict__` that it is."""
        if type(key) is Field and hasattr(holder, "__dict__"):
            holder, key = holder.__dict__, str(key)
        if id(holder) not in self._holders:
            self._holders[id(holder)], self.slots[id(holder)] = holder, {}
        if self.origins and id(holder) in self.origins and isinstance(key, (int, np.integer)):
            key = int(key) + self.origins[id(holder)]
        return id(holder), key

    def shift(self, sequence: Any, count: int) -> None:
        """Move each item `count` positions towards the front. It keeps its slot, so a queue costs no copying."""
        holder, first = self.address(sequence, 0)
        for position in range(count):
            self.slots[holder].pop(first + position, None)
        self.origins[holder] = first + count

    def load(self, address: tuple[int, Hashable]) -> Any:
        return self.slots[address[0]].get(address[1])

    def store(self, address: tuple[int, Hashable], d: Any) -> None:
        self.slots[address[0]][address[1]] = d

    # The backward sweep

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
            address = self.address(holder, key)
            before = self.load(address)
            self.store(address, d if before is None else before + d)

    def take(self, holder: Any, key: Hashable, cls: Any = None) -> Any:
        """Remove and return the adjoint of the number that was stored there; `None` if nothing has reached it."""
        address = self.address(holder, key)
        d = self.load(address)
        self.store(address, None)
        return d if cls is None or d is None else cls(d)

    def move(self, copy: Any, original: Any) -> None:
        """`copy` was made with the items of `original`, in the same order."""
        for key in range(len(copy)):
            self.add(original, key, self.take(copy, key))

    # Forward mode

    def assign(self, value: Any, t: Any, reached: bool = True) -> Any:
        """Make `t` the tangent of a new array. That of anything else comes back, for the caller to keep."""
        if not isinstance(value, np.ndarray):
            return t if reached else None
        self.release()
        shadow, mark = self.open(value)
        shadow[...] = t
        mark[0] = reached
        return None

    def get(self, holder: Any, key: Hashable, cls: Any = None) -> Any:
        t = self.load(self.address(holder, key))
        return t if cls is None or t is None else cls(t)

    def put(self, holder: Any, key: Hashable, t: Any) -> None:
        self.release()
        self.store(self.address(holder, key), t)

    def copy(self, copy: Any, original: Any) -> None:
        for key in range(len(copy)):
            self.put(copy, key, self.get(original, key))

    def release(self) -> None:
        """Forget what only the table still holds, each time that it has doubled. So it never grows into a tape."""
        if len(self._memory) + len(self._holders) < self._room:
            return
        owners = {key: entry[0] for key, entry in self._memory.items()}
        for key in _held_only_by(self._holders, 1):
            del self._holders[key], self.slots[key]
            self.origins.pop(key, None)
        for key in _held_only_by(owners, 2):
            del self._memory[key]
        self._room = max(_FIRST_SWEEP, 2 * (len(self._memory) + len(self._holders)))


def _held_only_by(table: dict[int, Any], references: int) -> list[int]:
    """The keys of the objects that have no more references than these, the table's own among them."""
    unshared = {0: object()}
    most = sys.getrefcount(unshared[0]) + references - 1
    return [key for key in table if sys.getrefcount(table[key]) <= most]
