"""Pools, from which a kernel takes its arrays and tapes, and which it rewinds at the start of a trip.

All that memory belongs to the `runtime.memory.Frame` of the call.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.routines.instructions import address, grid_at, require, select, width_of
from s2sgrad.backends.numba.routines.machine import clear, move, on_stack, peek, poke
from s2sgrad.backends.numba.routines.requests import END, PARENT, START, TAKEN, TOP, ask
from s2sgrad.backends.numba.runtime.memory import SLAB, WORD

_ALIGNMENT = 32
_MOST_ON_STACK = 16
_MOST_BYTES = 2.0**46
_FIRST_ROWS = 4


def _aligned(number: int) -> int:
    return (number + _ALIGNMENT - 1) & -_ALIGNMENT


def pool(memory: int) -> Any:
    """A pool that gets its bytes from the call's memory."""
    own = on_stack(PARENT + 1)
    for position in (TOP, END, START, TAKEN):
        poke(own, position, 0)
    poke(own, PARENT, memory)
    return own


def rewind(pool: int) -> None:
    """Let a pool hand out its bytes again."""
    poke(pool, TOP, peek(pool, START))


def spare(pools: tuple[int, ...], *lowered: Any) -> int:
    """One of the pools from which none of these grids was taken, rewound. There is one more than there are grids."""
    chosen = pools[0]
    for each in pools:
        start, is_free = peek(each, START), True
        for grid in lowered:
            is_free &= (address(grid) < start) | (address(grid) >= peek(each, END))
        chosen = select(is_free, each, chosen)
    rewind(chosen)
    return chosen


def _bumped(pool: int, size: int) -> Any:
    start = peek(pool, TOP)
    poke(pool, TOP, start + size)
    poke(pool, TAKEN, peek(pool, TAKEN) + size)
    return start


def _begin(pool: int, start: int, end: int) -> None:
    poke(pool, START, start)
    poke(pool, TOP, start)
    poke(pool, END, end)


@separate
def _refill(pool: int, size: int) -> None:
    """Only the latest slab of an inner pool is used again, so each is twice the one before."""
    parent = peek(pool, PARENT)
    memory = select(parent != 0, parent, pool)
    size = max(size, select(parent != 0, 2 * (peek(pool, END) - peek(pool, START)), 0))
    if size > peek(memory, END) - peek(memory, TOP):
        start, length = ask(memory, SLAB, (np.int64, np.int64), size)
        _begin(memory, _aligned(start), start + length)
    if parent != 0:
        start = _bumped(memory, size)
        _begin(pool, start, start + size)


@separate
def take(pool: int, size: int) -> Any:
    """The address of so many new bytes."""
    size = _aligned(max(size, 1))
    if size > peek(pool, END) - peek(pool, TOP):
        _refill(pool, size)
    return _bumped(pool, size)


def size_of(width: int, shape: tuple[int, ...]) -> int:
    """The bytes that items of this width take."""
    size, estimate = width, float(width)
    for length in shape:
        size, estimate = size * max(length, 0), estimate * max(length, 0)
    if len(shape) > 1:
        require(estimate < _MOST_BYTES, MemoryError)
    return size


def empty(pool: int, dtype: type, shape: tuple[int, ...]) -> Any:
    """A new grid."""
    return grid_at(take(pool, size_of(width_of(dtype), shape)), dtype, shape)


@instruction
def brief(e: Emitter, pool: Any, dtype: type, shape: tuple[Any, ...]) -> Any:
    """`empty`, for a grid that ends with its trip and that Python never sees. A small one may stay in registers."""
    if not all(type(length) is int and length >= 0 for length in shape) or math.prod(shape) > _MOST_ON_STACK:
        return e.call(empty, pool, dtype, shape)
    words = math.prod(shape) * np.dtype(dtype).itemsize // WORD + 1
    return replace(e.call(grid_at, 0, dtype, shape), data=e.on_stack(words))


def or_zeros(pool: int, given: Any, shape: tuple[int, ...]) -> Any:
    """The given grid; or, if it is missing, new zeros of this shape."""
    if min(*given.shape, 0) < 0:
        given = empty(pool, given.dtype, shape)
        clear(address(given), size_of(width_of(given.dtype), shape))
    return given


def reserve(pool: int, rows: int, width: int) -> Any:
    """The address of a new tape, with room for so many rows of `width` bytes."""
    return take(pool, size_of(width, (rows, 1)))


def with_room(pool: int, tape: int, rows: int, width: int) -> int:
    """A tape of so many rows, with room for one more. It moves whenever they come to a power of two."""
    if rows & ((rows - 1) | (_FIRST_ROWS - 1)) == 0:
        before, tape = tape, take(pool, max(2 * rows, _FIRST_ROWS) * width)
        move(tape, before, rows * width)
    return tape
