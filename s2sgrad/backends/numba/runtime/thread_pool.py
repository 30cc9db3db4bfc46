"""The threads that help kernels with the chunks of their large loops.

A kernel posts a loop on the work queue and starts on its first chunk. A helper that is awake takes chunks from the
other end, and goes back to sleep when none has come for a while. A kernel never waits for a chunk that nobody has
begun, so it needs no helper: one that is late, resting, or busy for another kernel only costs time.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
import time
from typing import Any

import numpy as np

MOST_CHUNKS = 8
JOB, OPEN, LEFT, AWAKE = range(4)
"""The words of the work queue: the address of the posted loop, a bit for each chunk that nobody has taken, the number
of chunks that are not finished, and whether the helpers are awake."""
_LIMITS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_NAP, _LEAST_REST, _MOST_REST = 2e-5, 5e-4, 0.25
_CROWDED = 100
"""Preemptions per second beyond which there are taken to be more threads than cores."""


def count_threads() -> int:
    """The number of threads that may run a kernel, counting the caller's own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [int(text) for name in _LIMITS if (text := os.environ.get(name, "").partition(",")[0]).isdecimal()]
    return min(cores, MOST_CHUNKS, *limits[:1])


def _count_preemptions() -> int:
    """How often a thread of this process has had to give up its core. Windows does not tell."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


class _ThreadPool:
    def __init__(self) -> None:
        self.work_queue = np.zeros(AWAKE + 1, np.int64)
        self._helpers: list[queue.SimpleQueue[tuple[int, int]]] = []
        with contextlib.suppress(RuntimeError):  # the process may start no more threads
            for _ in range(count_threads() - 1):
                calls: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
                threading.Thread(target=self._help, args=[calls], name="s2sgrad", daemon=True).start()
                self._helpers.append(calls)
        self.work_queue[JOB] = not self._helpers

    def wake(self, entry: int) -> None:
        self.work_queue[AWAKE] = True
        for calls in self._helpers:
            if calls.empty():
                calls.put((entry, _count_preemptions()))

    def _help(self, calls: queue.SimpleQueue[tuple[int, int]]) -> None:
        """The loop of a helper thread.

        Where threads compete for cores, a helper takes more time than it saves. So it then rests, ever longer.
        """
        watcher, address, rest = (
            ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p),
            self.work_queue.ctypes.data,
            _LEAST_REST,
        )
        while True:
            entry, before = calls.get()
            self.work_queue[AWAKE] = is_needed = True
            while is_needed:
                start = time.perf_counter()
                is_needed = watcher(entry)(address)
                if (now := _count_preemptions()) - before > _CROWDED * (time.perf_counter() - start):
                    time.sleep(rest := min(2 * rest, _MOST_REST))
                    with contextlib.suppress(queue.Empty):
                        calls.get_nowait()
                    break
                before, rest = now, max(rest / 2, _LEAST_REST)
            self.work_queue[AWAKE] = False


@functools.cache
def _pool_of(process: int) -> _ThreadPool:
    return _ThreadPool()


def answer(frame: Any) -> None:
    """The request for the work queue, with the address of the code that watches it; or, with none, to wait for its
    loop.
    """
    thread_pool, numbers = _pool_of(os.getpid()), frame.question()
    if numbers:
        thread_pool.wake(*numbers)
    while not numbers and thread_pool.work_queue[LEFT]:
        time.sleep(_NAP)  # the helper may need this core
    frame.reply(thread_pool.work_queue.ctypes.data)
