"""The adjoints that a sweep finds by identity, laid out as `runtime.adjoints` says. A `width` is a slot's words."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit import memory
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.emit.values import Grid
from s2sgrad.backends.numba.routines.machine import clear, move, on_stack, peek, poke
from s2sgrad.backends.numba.routines.objects import length_of, put
from s2sgrad.backends.numba.routines.requests import ask
from s2sgrad.backends.numba.runtime import objects
from s2sgrad.backends.numba.runtime.adjoints import (
    ARRAY_WORDS,
    BASE,
    CALL,
    CAPACITY,
    FREE,
    HIGH,
    LAST,
    LOW,
    MARK,
    ORIGIN,
    SHADOW,
    SLOTS,
)
from s2sgrad.backends.numba.runtime.memory import ADJOINTS, WORD
from s2sgrad.backends.numba.runtime.shapes import IDENTITY, VECTOR

_MARK_BYTES = 16
"""A shadow that the kernel makes follows its mark."""


def open_table(memory: int, table: int) -> int:
    poke(table, CALL, memory)
    return table


@separate
def _grow(table: int, size: int) -> Any:
    return ask(peek(table, CALL), ADJOINTS, (np.int64,), table, size)


def _zeros(table: int, size: int) -> Any:
    size, start = (size + 15) & -16, peek(table, FREE)
    if size > peek(table, LAST) - start:
        return _grow(table, size)
    poke(table, FREE, start + size)
    return start


def field_slot(table: int, record: int, offset: int, width: int) -> Any:
    """The address of the adjoint that lies so many words after the first of an object. It lasts until the next one."""
    position = peek(record, IDENTITY) + offset
    if position + width > peek(table, CAPACITY):
        _grow(table, 0)
    return peek(table, SLOTS) + position * WORD


@separate
def _widen(table: int, vector: int, width: int, position: int, length: int) -> None:
    before, low, high, size = peek(vector, BASE), peek(vector, LOW), peek(vector, HIGH), width * WORD
    if low == high:
        first, last = min(position, peek(vector, ORIGIN)), max(position + 1, peek(vector, ORIGIN) + length)
    elif position < low:
        first, last = position - (high - low), high
    else:
        first, last = low, position + (high - low)
    base = _zeros(table, (last - first) * size) - first * size
    move(base + low * size, before + low * size, (high - low) * size)
    put(vector, BASE, base, first, last)


def item_slot(table: int, record: int, key: int, width: int) -> Any:
    vector = field_slot(table, record, 0, VECTOR)
    position = key + peek(vector, ORIGIN)
    if (position < peek(vector, LOW)) | (position >= peek(vector, HIGH)):
        _widen(table, vector, width, position, length_of(record))
    return peek(vector, BASE) + position * (width * WORD)


def shift_slots(table: int, record: int, count: int, width: int) -> None:
    """`Shadows.shift`"""
    if count > 0:
        clear(item_slot(table, record, 0, width), width * WORD)
    vector = field_slot(table, record, 0, VECTOR)
    poke(vector, ORIGIN, peek(vector, ORIGIN) + count)


def add_to(slot: int, d: Any) -> None:
    poke(slot, 0, 1)
    poke(slot, 1, peek(slot, 1, type(d)) + d)


def held_in(slot: int, cls: type) -> tuple[Any, Any]:
    """Whether it was reached, and its number."""
    return peek(slot, 0) != 0, peek(slot, 1, cls)


def hold(slot: int, is_reached: bool, d: Any) -> None:
    put(slot, 0, is_reached, d if is_reached else type(d)(0))


def take_from(slot: int, cls: type) -> tuple[Any, Any]:
    is_reached, d = held_in(slot, cls)
    put(slot, 0, 0, cls(0))
    return is_reached, d


@separate
def move_slots(table: int, copy: int, original: int, width: int, cls: type) -> None:
    """`Shadows.move`"""
    for key in range(length_of(copy)):
        is_reached, d = take_from(item_slot(table, copy, key, width), cls)
        if is_reached:
            add_to(item_slot(table, original, key, width), d)


@separate
def copy_slots(table: int, copy: int, original: int, width: int, cls: type) -> None:
    """`Shadows.copy`"""
    for key in range(length_of(copy)):
        is_reached, t = held_in(item_slot(table, original, key, width), cls)
        hold(item_slot(table, copy, key, width), is_reached, t)


@separate
def _shadow_of(table: int, owner: int) -> tuple[Any, Any]:
    words = field_slot(table, owner, 0, ARRAY_WORDS)
    if peek(words, MARK) == 0:
        mark = _zeros(table, _MARK_BYTES + peek(owner, objects.SIZE))
        put(words, SHADOW, mark + _MARK_BYTES, mark)
    return peek(words, SHADOW) - peek(owner, objects.START), peek(words, MARK)


def shadow_of(table: int, owner: int) -> tuple[Any, Any]:
    """How many bytes after an array's memory its shadow lies, and the address of its mark.

    A path that makes no array may yet ask, and then never uses the answer.
    """
    if owner != 0:
        return _shadow_of(table, owner)
    unreached = on_stack(1)
    poke(unreached, 0, 0)
    return 0, unreached


@instruction
def moved(e: Emitter, distance: Any, grid: Grid) -> Grid:
    """The same grid, so many bytes further on, in other memory."""
    start = e.op(np.int64, f"add {memory.address_in(e, grid.data)}, {distance.text}")
    return replace(grid, data=memory.pointer_to(e, start))
