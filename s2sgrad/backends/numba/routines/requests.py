"""How a kernel is entered, and how it asks Python for something while it runs.

Numbers pass both ways through the *mailbox*, a word for each; see `runtime.memory.Mail`. A kernel holds the GIL only
while Python answers a request, or NumPy makes an array.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.arithmetic import binary, cast
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.emit.loops import Asked
from s2sgrad.backends.numba.emit.values import PART_OF, Complex, Grid, GridKind, class_of
from s2sgrad.backends.numba.routines.instructions import address, grid_at, require, select
from s2sgrad.backends.numba.routines.machine import (
    call_at,
    listed,
    move,
    observe,
    of_numpy,
    of_python,
    on_stack,
    peek,
    poke,
    update,
)
from s2sgrad.backends.numba.runtime.failures import FAILURES, FIRST_CAUGHT, Deoptimize, Pending, Raised
from s2sgrad.backends.numba.runtime.memory import (
    CAUGHT,
    HEAD,
    INTERRUPTS,
    LEAST_SLAB,
    POOL_WORDS,
    SLAB,
    SLACK,
    WORD,
    in_words,
)

TOP, END, START, TAKEN, PARENT = range(POOL_WORDS)
"""The words of a pool: the free bytes of its latest slab, where that starts, how many it has handed out, and the pool
that gives it more.
"""
MAILBOX, WORK_QUEUE, STOPPED, SLABS, ANSWER, _OWNER, _ARRAYS, _THREAD, _CALLER, _BUDGET = range(PARENT + 1, PARENT + 11)
WORDS = _BUDGET + 1
"""A call's *memory* is the outermost pool, followed by these."""
_FIRST_BUDGET, _RAISED = 2**24, FAILURES.index(Raised)
_LONG = np.dtype(f"i{ctypes.sizeof(ctypes.c_long)}").type
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ // 8 + position for position in (0, 2, 3))
"""Words of an array, in NumPy's stable binary interface."""
_DESCR_FROM_TYPE, _EMPTY = 45, 184
"""Positions in the table of that interface's functions."""


def entry(block: int, answer: int, arrays: int, kernel: Any, kinds: Any) -> Any:
    """Run a kernel on the arguments in the mailbox, which is the start of the array `block`. Gives a status.

    It leaves there how many bytes it took, and then its results.
    """
    memory, mailbox = on_stack(WORDS), peek(block, _DATA)
    for position in (START, TAKEN, PARENT, WORK_QUEUE, STOPPED, SLABS):
        poke(memory, position, 0)
    poke(memory, MAILBOX, mailbox)
    poke(memory, TOP, (mailbox + peek(mailbox, 0) + 31) & -32)
    poke(memory, END, mailbox + peek(peek(block, _SHAPE)))
    poke(memory, ANSWER, answer)
    poke(memory, _ARRAYS, arrays)
    poke(memory, _BUDGET, _FIRST_BUDGET)
    poke(memory, _CALLER, _thread())
    poke(memory, _THREAD, call_at(of_python("PyEval_SaveThread"), np.int64))
    watch(memory)
    try:
        results = kernel(memory, *received(mailbox, kinds))
        send(mailbox, (peek(memory, TAKEN), *results))
        status: Any = 0
    except BaseException as failure:
        status = failure
    free_slabs(peek(memory, SLABS))
    call_at(of_python("PyEval_RestoreThread"), None, peek(memory, _THREAD))
    return status


def _thread() -> Any:
    return np.int64(call_at(of_python("PyThread_get_thread_ident"), _LONG))


def _words(e: Emitter, value: Any) -> Iterator[Any]:
    """A grid is its address, its lengths and its strides."""
    if isinstance(value, Grid):
        value = address(e, value), value.shape, value.strides
    if isinstance(value, (Complex, complex)):
        value = value.real, value.imag
    if type(value) is tuple:
        yield from (each for item in value for each in _words(e, item))
    else:
        yield cast(e, value, in_words(class_of(value)))


@instruction
def send(e: Emitter, mailbox: Any, values: tuple[Any, ...]) -> None:
    words = list(_words(e, values))
    e.module.mailbox = max(e.module.mailbox, HEAD + len(words))
    for position, each in enumerate([len(words), *words], start=HEAD - 1):
        poke(e, mailbox, position, each)


@instruction
def received(e: Emitter, mailbox: Any, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    """An array comes as the address of its Python object; or where there is none, as `send` gives a grid."""
    position = HEAD

    def take(kind: Any) -> Any:
        nonlocal position
        if kind in PART_OF:
            return Complex(kind, take(PART_OF[kind]), take(PART_OF[kind]))
        position += 1
        if isinstance(kind, GridKind) and e.module.is_alone:
            start, *axes = (peek(e, mailbox, position - 1), *(take(np.int64) for _ in range(2 * kind.rank)))
            return grid_at(
                e, start, kind.dtype, tuple(axes[: kind.rank]), None if kind.has_rows else tuple(axes[kind.rank :])
            )
        if isinstance(kind, GridKind):
            return _grid_of(e, peek(e, mailbox, position - 1), kind)
        return cast(e, peek(e, mailbox, position - 1, in_words(kind)), kind)

    values = tuple(map(take, kinds))
    e.module.mailbox = max(e.module.mailbox, position)
    return values


def _grid_of(e: Emitter, array: Any, kind: GridKind) -> Any:
    """With `has_rows`, the array must be in C order."""
    lengths, steps, width = peek(e, array, _SHAPE), peek(e, array, _STRIDES), np.dtype(kind.dtype).itemsize
    shape = tuple(peek(e, lengths, axis) for axis in range(kind.rank))
    shape = shape if kind.row is None else (*shape[:-1], kind.row)
    strides = (binary(e, operator.rshift, peek(e, steps, axis), width.bit_length() - 1) for axis in range(kind.rank))
    return grid_at(e, peek(e, array, _DATA), kind.dtype, shape, None if kind.has_rows else tuple(strides))


@instruction
def array_at(e: Emitter, array: Any, dtype: type, rank: int) -> Any:
    """The grid of a Python array in C order, which something else keeps alive."""
    return _grid_of(e, array, GridKind(dtype, rank))


@separate
def _answer(memory: int) -> None:
    if peek(memory, ANSWER) == 0:
        _answer_alone(memory)
        return
    call_at(of_python("PyEval_RestoreThread"), None, peek(memory, _THREAD))
    reply = call_at(of_python("PyObject_CallNoArgs"), np.int64, peek(memory, ANSWER))
    call_at(of_python("Py_DecRef"), None, reply)
    call_at(of_python("PyEval_SaveThread"), np.int64)
    if reply == 0:
        raise Pending
    status = peek(peek(memory, MAILBOX), 0)
    if status != 0:
        raise status


def memory_alone(mailbox: int, owner: int) -> Any:
    """Memory for code that cannot ask Python. Its slabs are C's, and the `owner`, if that is not 0, will free them."""
    memory = on_stack(WORDS)
    for position in (TOP, END, START, TAKEN, PARENT, SLABS, ANSWER):
        poke(memory, position, 0)
    poke(memory, MAILBOX, mailbox)
    poke(memory, _OWNER, select(owner != 0, owner, memory))
    return memory


def _answer_alone(memory: int) -> None:
    """Only a slab can be had. Its first word leads to the one before."""
    mailbox = peek(memory, MAILBOX)
    require(peek(mailbox, 0) == SLAB, Deoptimize)
    size = max(peek(mailbox, HEAD), peek(memory, TAKEN) // 4, LEAST_SLAB) + SLACK
    slab = call_at(of_python("PyMem_RawMalloc"), np.int64, size + WORD)
    require(slab != 0, MemoryError)
    poke(slab, 0, update("xchg", peek(memory, _OWNER), SLABS, slab))
    send(mailbox, (slab + WORD, size))


@separate
def free_slabs(slab: int) -> None:
    while slab != 0:
        before = peek(slab, 0)
        call_at(of_python("PyMem_RawFree"), None, slab)
        slab = before


def ask(memory: int, request: int, results: tuple[type, ...], *args: Any) -> Any:
    """Have the frame answer a request with numbers of these classes."""
    mailbox = peek(memory, MAILBOX)
    poke(mailbox, 0, request)
    send(mailbox, args)
    _answer(memory)
    numbers = received(mailbox, results)
    return numbers[0] if len(results) == 1 else numbers


def remembered(words: int) -> Any:
    """Room for the answer of `ask_once`."""
    cache = on_stack(1 + words)
    poke(cache, 0, 0)
    return cache


def ask_once(cache: int, words: int, memory: int, request: int, results: tuple[type, ...], *args: Any) -> Any:
    """`ask`, for a question that is the same every time."""
    if peek(cache, 0) == 0:
        ask(memory, request, results, *args)
        move(cache + WORD, peek(memory, MAILBOX) + HEAD * WORD, words * WORD)
        poke(cache, 0, 1)
    numbers = received(cache + (1 - HEAD) * WORD, results)
    return numbers[0] if len(results) == 1 else numbers


def stepped(memory: int, request: int, cls: type, iterator: int) -> Any:
    """The items of one of Python's iterators."""
    return asked_for(ask, memory, request, (np.bool_, cls), iterator)


@instruction
def asked_for(e: Emitter, *call: Any) -> Asked:
    return Asked(lambda: e.call(*call))


def caught(memory: int, status: Any) -> Any:
    """The handle of the exception with this status. Only what Python would have raised too can be caught."""
    if status == _RAISED:
        return ask(memory, CAUGHT, (np.int64,))
    if status < FIRST_CAUGHT:
        raise status
    return -status


def from_python(memory: int, position: int, dtype: type, shape: tuple[int, ...]) -> Any:
    """A new array of NumPy's own, which the frame keeps at this position among its arrays."""
    return array_at(_new_array(memory, position, _number_of(dtype), len(shape), listed(shape)), dtype, len(shape))


@instruction
def _number_of(e: Emitter, dtype: type) -> int:
    return np.dtype(dtype).num


@separate
def _new_array(memory: int, position: int, dtype: int, rank: int, lengths: int) -> Any:
    call_at(of_python("PyEval_RestoreThread"), None, peek(memory, _THREAD))
    descriptor = call_at(of_numpy(_DESCR_FROM_TYPE), np.int64, np.int32(dtype))
    array = call_at(of_numpy(_EMPTY), np.int64, np.int32(rank), lengths, descriptor, np.int32(0))
    if array == 0:
        call_at(of_python("PyErr_Clear"), None)
    else:
        call_at(of_python("PyList_SetItem"), np.int32, peek(memory, _ARRAYS), position, array)
    call_at(of_python("PyEval_SaveThread"), np.int64)
    require(array != 0, MemoryError)
    return array


# Interrupts


@instruction
def watch(e: Any, memory: Any) -> None:
    """From here on, loops `poll` now and then."""
    e.watch(memory)


def budget_of(memory: int) -> Any:
    return peek(memory, _BUDGET)


def leave_budget(memory: int, budget: int) -> None:
    poke(memory, _BUDGET, budget)


@separate
def poll(memory: int) -> Any:
    """Let Python handle signals, and give the work that may be done before the next time.

    A helper thread cannot, but it stops when the caller has been interrupted.
    """
    if _thread() != peek(memory, _CALLER):
        status = observe(memory, STOPPED)
        if status != 0:
            raise status
        return _FIRST_BUDGET
    try:
        return ask(memory, INTERRUPTS, (np.int64,))
    except BaseException as failure:
        update("xchg", memory, STOPPED, failure)
        raise failure from None
