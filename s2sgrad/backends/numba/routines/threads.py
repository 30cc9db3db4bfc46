"""Share the chunks of a loop between threads, by the work queue of `runtime.thread_pool`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.emit.loops import Chunks, Steps
from s2sgrad.backends.numba.routines.instructions import select
from s2sgrad.backends.numba.routines.machine import (
    address_of,
    call_at,
    claim,
    highest_bit,
    lowest_bit,
    observe,
    on_stack,
    peek,
    poke,
    update,
)
from s2sgrad.backends.numba.routines.requests import ANSWER, STOPPED, WORK_QUEUE, ask, budget_of, memory_alone
from s2sgrad.backends.numba.runtime.memory import HEAD
from s2sgrad.backends.numba.runtime.thread_pool import AWAKE, JOB, LEFT, MOST_CHUNKS, OPEN

_PART, _STATUS = range(2)
"""The first words of a job."""
GRAIN = 2**16
"""The least work for a chunk, in additions: some microseconds."""
_PATIENCE = 400_000
"""How often a thread looks at the work queue before it sleeps: for some hundreds of microseconds."""
_STINT = 256
"""After so many chunks, a helper looks whether it is in the way of other threads."""


@instruction
def chunks(e: Emitter, memory: Any, request: int, count: Any) -> Chunks | Steps | tuple[int]:
    """`range(count)`, for a loop whose trips other threads may run. They assign to no variable that outlives them."""
    if type(count) is int and count == 1:
        return (0,)
    return Steps(0, count) if e.module.is_alone else Chunks(lambda job: e.call(_share, job, count, memory, request))


@instruction
def count_chunks(e: Emitter, grains: Any, most: Any) -> Any:
    """Into how many chunks a loop is cut: a power of two, and where that can be, no more than either number."""
    return 1 if type(grains) is int and grains < 2 else e.call(_count_chunks, grains, most)


def _count_chunks(grains: int, most: int) -> Any:
    return 1 << highest_bit(max(min(grains, most, MOST_CHUNKS), 1))


@instruction
def border(e: Emitter, length: Any, chunk: Any, count: Any) -> Any:
    """Where a chunk starts: `length * chunk // count`, for a count that is a power of two."""
    is_whole = type(count) is type(chunk) is int and count == 1
    return (0, length)[chunk] if is_whole else e.call(_border, length, chunk, count)


def _border(length: int, chunk: int, count: int) -> Any:
    return (length * chunk) >> lowest_bit(count)


def _run(job: int, chunk: int) -> None:
    status = call_at(peek(job, _PART), np.int64, job, chunk)
    if status != 0:
        update("xchg", job, _STATUS, status)


def _take_one(work_queue: int, choose: Any) -> Any:
    """Run a chunk, unless another thread is quicker to take it. Gives whether there was any."""
    untaken = observe(work_queue, OPEN)
    if untaken != 0:
        chunk = choose(untaken)
        if update("and", work_queue, OPEN, ~(1 << chunk)) & (1 << chunk):
            _run(observe(work_queue, JOB), chunk)
            update("sub", work_queue, LEFT, 1)
    return untaken != 0


@separate
def _help(work_queue: int) -> int:
    """One stint of a helper. Gives 0 if it ended for lack of work."""
    patience, stint = _PATIENCE, _STINT
    while patience != 0 and stint != 0:
        found = _take_one(work_queue, highest_bit)
        patience, stint = select(found, _PATIENCE, patience - 1), stint - found
    return patience


@separate
def _share(job: int, count: int, memory: int, request: int) -> None:
    poke(job, _STATUS, 0)
    if count > 1 and peek(memory, ANSWER) != 0 and claim(_work_queue(memory, request), JOB, job):
        work_queue = peek(memory, WORK_QUEUE)
        poke(memory, STOPPED, 0)
        update("xchg", work_queue, LEFT, count)
        update("xchg", work_queue, OPEN, (1 << count) - 1)
        while _take_one(work_queue, lowest_bit):
            pass
        _wait(work_queue, memory, request)
        update("xchg", work_queue, JOB, 0)
        status = observe(memory, STOPPED) or observe(job, _STATUS)
    else:
        for chunk in range(count):
            if peek(job, _STATUS) == 0:
                _run(job, chunk)
        status = peek(job, _STATUS)
    if status != 0:
        raise status


def _work_queue(memory: int, request: int) -> Any:
    """Python is asked for it by each call of a kernel, and again whenever the helpers have gone to sleep."""
    known = peek(memory, WORK_QUEUE)
    if known == 0 or observe(known, AWAKE) == 0:
        poke(memory, WORK_QUEUE, ask(memory, request, (np.int64,), address_of(_help, 0)))
    return peek(memory, WORK_QUEUE)


def _wait(work_queue: int, memory: int, request: int) -> None:
    """The helpers use this thread's stack, so it stays here even if Python is interrupted."""
    looks = 0
    while observe(work_queue, LEFT) != 0:
        looks += 1
        if looks == _PATIENCE and observe(memory, STOPPED) == 0:
            try:
                ask(memory, request, ())
            except BaseException as failure:
                update("xchg", memory, STOPPED, failure)


# Loops whose trips are independent. The first runs by itself, and its work tells how to cut the rest.

_FIRST, _TRIPS, _BUDGET_BEFORE, _FLAGS = range(4)
"""The words of a *schedule*: where the present round starts, its length, the budget before it, and the loop's flags."""


def new_schedule(flags: int) -> Any:
    schedule = on_stack(_FLAGS + flags)
    for position in range(_FLAGS + flags):
        poke(schedule, position, 0)
    return schedule


def next_round(schedule: int, memory: int, trips: int, fewest: int) -> Any:
    """Gives its number of chunks, which is 1 for fewer trips than `fewest`."""
    first = peek(schedule, _TRIPS)
    length, work = select(first == 0, min(trips, 1), trips - first), peek(schedule, _BUDGET_BEFORE) - budget_of(memory)
    poke(schedule, _FIRST, first)
    poke(schedule, _TRIPS, length)
    poke(schedule, _BUDGET_BEFORE, budget_of(memory))
    return _count_chunks(min(abs(work), 2**30) * length // GRAIN, select(length < fewest, 1, length))


def trip_at(schedule: int, chunk: int, count: int) -> Any:
    return peek(schedule, _FIRST) + _border(peek(schedule, _TRIPS), chunk, count)


def memory_of_chunk(memory: int, count: int) -> Any:
    """An only chunk runs on the caller's thread, and may share its inner loops. Any other runs them by itself."""
    return select(count == 1, memory, memory_alone(on_stack(HEAD + 2), memory))


def raise_flag(schedule: int, position: int, flag: Any) -> None:
    update("or", schedule, _FLAGS + position, flag)


def flag_of(schedule: int, position: int) -> Any:
    return observe(schedule, _FLAGS + position) != 0
