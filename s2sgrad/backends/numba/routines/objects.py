"""Objects, lists and dicts in native memory, laid out as `runtime.shapes` says.

They come from the *heap*, a pool that is never rewound. A `width` is the words of one item.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.arithmetic import cast
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.emit.values import class_of
from s2sgrad.backends.numba.routines.instructions import address, paired, require, select, width_of, wrapped
from s2sgrad.backends.numba.routines.machine import clear, highest_bit, move, peek, poke
from s2sgrad.backends.numba.routines.pools import take
from s2sgrad.backends.numba.routines.requests import END, PARENT, START, TAKEN, TOP
from s2sgrad.backends.numba.runtime import objects
from s2sgrad.backends.numba.runtime.adjoints import ARRAY_WORDS
from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.memory import WORD, in_words
from s2sgrad.backends.numba.runtime.shapes import (
    DATA,
    FRONT,
    IDENTITY,
    INDEX,
    INDEX_SIZE,
    LENGTH,
    MOST,
    PRESENT,
    ROOM,
    SEQUENCE,
    VARIANT,
    VECTOR,
)

MOST_GARBAGE = 2**28
"""Python frees what a kernel cannot. So it takes over if the heap exceeds this by far more than the tapes hold."""
_LEAST_ROOM, _MOST_SEARCHED = 4, 8
_SCRAMBLE = 0x9E3779B97F4A7C15 - 2**64


def open_heap(memory: int, heap: int) -> int:
    for position in (TOP, END, START, TAKEN):
        poke(heap, position, 0)
    poke(heap, PARENT, memory)
    return heap


@separate
def _identified(heap: int, words: int, adjoint_words: int) -> Any:
    if peek(heap, TAKEN) > MOST_GARBAGE:
        others = peek(peek(heap, PARENT), TAKEN) - 2 * (peek(heap, END) - peek(heap, START))
        require(peek(heap, TAKEN) < MOST_GARBAGE + 8 * others, Deoptimize)
    record = take(heap, words * WORD)
    poke(record, IDENTITY, peek(heap, objects.COUNTER))
    poke(heap, objects.COUNTER, peek(heap, objects.COUNTER) + max(adjoint_words, 1))
    return record


def own(heap: int, whole: Any) -> Any:
    """The header that gives an identity to a new array."""
    header, size = _identified(heap, objects.OWNER_WORDS, ARRAY_WORDS), width_of(whole.dtype)
    for length in whole.shape:
        size *= length
    poke(header, objects.START, address(whole))
    poke(header, objects.SIZE, size)
    return header


def _positions(start: int, classes: Any) -> Iterator[tuple[int, type]]:
    for cls in classes:
        yield start, in_words(cls)
        start += np.dtype(in_words(cls)).itemsize // WORD


@instruction
def fetch(e: Emitter, record: Any, start: int, *classes: type) -> Any:
    """The numbers that follow each other from a word on."""
    pairs = zip(_positions(start, classes), classes, strict=True)
    numbers = tuple(cast(e, peek(e, record, *place), cls) for place, cls in pairs)
    return numbers[0] if len(numbers) == 1 else numbers


@instruction
def put(e: Emitter, record: Any, start: int, *numbers: Any) -> None:
    for (position, cls), number in zip(_positions(start, map(class_of, numbers)), numbers, strict=True):
        poke(e, record, position, cast(e, number, cls))


def variant_of(record: int) -> Any:
    return peek(record, VARIANT)


def identity_of(record: int) -> Any:
    """An object has another record in each kernel that it enters. `None` has none."""
    return -1 if record == 0 else peek(record, IDENTITY)


def length_of(record: int) -> Any:
    return peek(record, LENGTH)


# Fixed keys


def new_object(heap: int, variant: int, length: int, present: int, words: int, adjoint_words: int) -> Any:
    record = _identified(heap, words, adjoint_words)
    put(record, VARIANT, variant, length, present)
    return record


def has_field(record: int, bit: int) -> Any:
    return peek(record, PRESENT) & bit != 0


def set_field(record: int, bit: int, start: int, *numbers: Any) -> None:
    poke(record, PRESENT, peek(record, PRESENT) | bit)
    put(record, start, *numbers)


# Sequences


def new_sequence(heap: int, variant: int, width: int, room: int, most: int) -> Any:
    room = max(room, _LEAST_ROOM)
    record = _identified(heap, SEQUENCE + room * width, VECTOR)
    put(record, VARIANT, variant, 0, record + SEQUENCE * WORD, room, 0, most, 0, 0)
    return record


def item_at(record: int, width: int, position: int) -> Any:
    """The address of an item, whose position is known to be right."""
    return peek(record, DATA) + position * (width * WORD)


def item(record: int, width: int, index: int) -> Any:
    return item_at(record, width, wrapped(index, peek(record, LENGTH)))


@separate
def _make_room(heap: int, record: int, width: int, front: int) -> None:
    """A queue slides back to the start of its memory, if that leaves as much room as it fills."""
    length, size = peek(record, LENGTH), width * WORD
    room, start = peek(record, FRONT) + peek(record, ROOM), peek(record, DATA) - peek(record, FRONT) * size
    if room < front + 2 * length + 1:
        room = front + 2 * length + _LEAST_ROOM
        start = take(heap, room * size)
    move(start + front * size, peek(record, DATA), length * size)
    put(record, DATA, start + front * size, room - front, front)


def appended(heap: int, record: int, width: int) -> Any:
    """The address of a new last item."""
    length = peek(record, LENGTH)
    if length == peek(record, ROOM):
        _make_room(heap, record, width, 0)
    poke(record, LENGTH, length + 1)
    return item_at(record, width, length)


def shift(heap: int, record: int, width: int, count: int) -> None:
    """`runtime.python.shift`"""
    if count < 0 and peek(record, FRONT) == 0:
        _make_room(heap, record, width, peek(record, LENGTH) + 1)
    require(peek(record, LENGTH) >= count, IndexError)
    put(record, LENGTH, peek(record, LENGTH) - count, item_at(record, width, count))
    put(record, ROOM, peek(record, ROOM) - count, peek(record, FRONT) + count)
    if count < 0:
        clear(peek(record, DATA), width * WORD)


def shorten(record: int, length: int) -> None:
    require(length >= 0, IndexError)
    poke(record, LENGTH, length)


def is_full(record: int) -> Any:
    return peek(record, LENGTH) == peek(record, MOST)


def copied(heap: int, record: int, variant: int, width: int) -> Any:
    length = peek(record, LENGTH)
    copy = new_sequence(heap, variant, width, length, -1)
    move(peek(copy, DATA), peek(record, DATA), length * width * WORD)
    poke(copy, LENGTH, length)
    return copy


def position_in(record: int, index: int) -> Any:
    """`runtime.python.slot`"""
    return select(index < 0, index + peek(record, LENGTH), index)


# Dicts. A large one has an index with open addressing, whose cells hold a position plus 1.


@instruction
def _key_at(e: Emitter, entry: Any, like: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(peek(e, entry, position) for position in range(len(like)))


def _holds(entry: int, key: tuple[int, ...]) -> Any:
    matches = True
    for own, other in paired(_key_at(entry, key), key):
        matches &= own == other
    return matches


def _cell_for(record: int, width: int, key: tuple[int, ...]) -> Any:
    """The cell of the index that holds the key, or the empty one that would."""
    index, mask, code = peek(record, INDEX), peek(record, INDEX_SIZE) - 1, 0
    for number in key:
        code = (code + number) * _SCRAMBLE
    cell = (code >> 32) & mask
    while peek(index, cell) != 0 and not _holds(item_at(record, width, peek(index, cell) - 1), key):
        cell = (cell + 1) & mask
    return cell


@separate
def _look_up(heap: int, record: int, width: int, key: tuple[int, ...]) -> Any:
    length = peek(record, LENGTH)
    if 2 * length >= peek(record, INDEX_SIZE):
        size = 8 << highest_bit(length)
        put(record, INDEX, take(heap, size * WORD), size)
        clear(peek(record, INDEX), size * WORD)
        for position in range(length):
            cell = _cell_for(record, width, _key_at(item_at(record, width, position), key))
            poke(peek(record, INDEX), cell, position + 1)
    return peek(peek(record, INDEX), _cell_for(record, width, key)) - 1


@separate
def find(heap: int, record: int, width: int, *key: int) -> Any:
    """The position of a key, or -1."""
    if peek(record, LENGTH) > _MOST_SEARCHED:
        return _look_up(heap, record, width, key)
    for position in range(peek(record, LENGTH)):
        if _holds(item_at(record, width, position), key):
            return position
    return -1


def entry(heap: int, record: int, width: int, *key: int) -> Any:
    position = find(heap, record, width, *key)
    require(position >= 0, KeyError)
    return item_at(record, width, position)


def entry_for(heap: int, record: int, width: int, *key: int) -> Any:
    """The address of the entry with this key, which is added if there is none."""
    position = find(heap, record, width, *key)
    if position < 0:
        position = peek(record, LENGTH)
        if position > _MOST_SEARCHED:
            poke(peek(record, INDEX), _cell_for(record, width, key), position + 1)
        put(appended(heap, record, width), 0, *key)
    return item_at(record, width, position)
