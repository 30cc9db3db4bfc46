"""The memory of one call of a kernel, and the way back from its addresses to NumPy's arrays."""

from __future__ import annotations

import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.backends.numba.runtime.failures import FAILURES, Deoptimize, Raised

Array = np.ndarray[Any, Any]
Request = Callable[["Frame"], None]
"""Reads its question from the mailbox, and leaves its answer there."""
INTERRUPTS, SLAB = -1, 0
"""The requests that every kernel may make. Its own count from 1."""
HEAD = 2
"""The first words of the mailbox: the request or the status, and how many words the kernel has sent."""
_HEAD = struct.Struct(f"{HEAD}q")
_BETWEEN_POLLS = 0.05
"""Seconds."""

_SLACK = 64
"""A slab has this many bytes to spare, so that the kernel can align what it takes from it."""
_LEAST_SLAB = 2**16
_MOST_KEPT = 2**25
_spare: list[Array] = []
"""At most one block, kept for the next call of any kernel. Fresh pages can cost ten times what filling them does."""


def new_block(size: int) -> Array:
    return np.empty(size + _SLACK, np.uint8)


def borrow_block(size: int) -> Array:
    try:
        block = _spare.pop()
    except IndexError:
        return new_block(size)
    return block if len(block) >= size + _SLACK else new_block(size)


def return_block(block: Array) -> None:
    """Nothing may refer to its bytes any more."""
    if len(block) <= _MOST_KEPT:
        _spare[:] = [block]


class Mail:
    """How numbers of some classes lie in the mailbox: a word for each, and two for a complex one."""

    def __init__(self, classes: Sequence[type]) -> None:
        self.classes = classes
        codes = [
            "d" * (1 + issubclass(cls, np.complexfloating)) * issubclass(cls, np.inexact) or "q" for cls in classes
        ]
        self._struct = struct.Struct("".join(codes))
        self._complex = [n for n, code in enumerate(codes) if code == "dd"]
        self._arrays = [n for n, cls in enumerate(classes) if cls is np.ndarray]

    def __reduce__(self) -> tuple[Any, ...]:
        return Mail, (self.classes,)

    def write(self, block: Array, numbers: Sequence[Any]) -> None:
        """The caller keeps the arrays among them alive."""
        words = list(numbers)
        for n in self._arrays:
            words[n] = id(words[n])
        for n in reversed(self._complex):
            words[n : n + 1] = words[n].real, words[n].imag
        self._struct.pack_into(block, _HEAD.size, *words)

    def read(self, block: Array) -> Iterator[Any]:
        words: Any = self._struct.unpack_from(block, _HEAD.size)
        for n in self._complex:
            words = *words[:n], complex(*words[n : n + 2]), *words[n + 2 :]
        return iter(words)


class _Memory:
    """Shows NumPy the elements at an address, and keeps their owner alive."""

    def __init__(self, base: Array, address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.base = base
        self.__array_interface__ = {
            "data": (address, not base.flags.writeable),
            "typestr": dtype.str,
            "shape": shape,
            "strides": strides,
            "version": 3,
        }


class Frame:
    """The memory of one call of a kernel, which lives as long as a tape that the call recorded does."""

    __slots__ = ("_budget", "_polled", "_starts", "arrays", "block", "earlier", "error", "latest", "requests", "slabs")

    def __init__(self, block: Array, requests: Sequence[Request], arrays: list[Array]) -> None:
        self.block, self.slabs = block, [block]
        """What the pools hand out. The first block starts with the mailbox."""
        self.arrays = arrays
        """The arguments, and the arrays that the kernel made in order to return them."""
        self.earlier: list[Frame] = []
        """The frames of the tapes among the arguments."""
        self.latest: dict[object, Any] = {}
        """What each request gave last."""
        self.requests = requests
        self.error: BaseException | None = None
        """What Python raised in its latest answer."""
        self._starts: dict[int, int] = {}
        self._budget, self._polled = 0, 0.0

    def run(self, entry: Callable[..., int], mailbox: int) -> type[Exception] | None:
        """Run a kernel on the arguments in a mailbox of so many bytes. Gives how it failed."""
        _HEAD.pack_into(self.block, 0, mailbox, 0)
        return FAILURES[entry(self.block, self.answer)]

    def answer(self) -> None:
        """The kernel calls this."""
        request, failure = _HEAD.unpack_from(self.block)[0], None
        try:
            if request > 0:
                self.requests[request - 1](self)
            elif request == SLAB:
                self._add_slab()
            else:
                self._renew_budget()
        except Deoptimize:
            failure = Deoptimize
        except BaseException as error:
            self.error, failure = error, Raised  # type: ignore[assignment]
        _HEAD.pack_into(self.block, 0, FAILURES.index(failure), 0)

    def question(self) -> tuple[int, ...]:
        """The integers that the kernel has sent."""
        return struct.unpack_from(f"{_HEAD.unpack_from(self.block)[1]}q", self.block, _HEAD.size)

    def reply(self, *integers: int) -> None:
        struct.pack_into(f"{len(integers)}q", self.block, _HEAD.size, *integers)

    def _add_slab(self) -> None:
        self.slabs.append(slab := new_block(max(*self.question(), sum(map(len, self.slabs)) // 4, _LEAST_SLAB)))
        self.reply(self._start(slab), len(slab))

    def _renew_budget(self) -> None:
        """Python handles signals by running at all, but only in the main thread. Polls come evenly in time."""
        before, self._polled = self._polled, time.perf_counter()
        growth = min(_BETWEEN_POLLS / max(self._polled - before, 1e-6), 2.0)
        self._budget = int(min(max(self._budget * growth, 2**22), 2**28))
        self.reply(self._budget if threading.current_thread() is threading.main_thread() else 2**62)

    def find(self, dtype: np.dtype[Any], address: int, shape: tuple[int, ...], steps: Sequence[int]) -> Array:
        """The array with these elements: the very object, if the kernel was given it or made it for its caller."""
        if 0 in shape:
            return np.empty(shape, dtype)
        strides = tuple([step * dtype.itemsize for step in steps])
        for array in reversed(self.arrays):
            if array.shape == shape and array.strides == strides and array.dtype == dtype:  # noqa: SIM102
                if self._start(array) == address:
                    return array
        for frame in self._all():
            for slab in frame.slabs:
                if 0 <= (offset := address - self._start(slab)) < len(slab):
                    return np.ndarray(shape, dtype, slab, offset, strides)
        for frame in self._all():
            for array in frame.arrays:
                if array.flags.forc:  # the quick way, which BLAS calls in a loop depend on
                    if 0 <= (offset := address - self._start(array)) < array.nbytes:
                        return np.ndarray(shape, dtype, array, offset, strides)
                elif (bounds := byte_bounds(array))[0] <= address < bounds[1]:
                    return np.asarray(_Memory(array, address, dtype, shape, strides))
        raise AssertionError("a kernel gave an address outside its memory")

    def _start(self, array: Array) -> int:
        if id(array) not in self._starts:
            self._starts[id(array)] = array.ctypes.data
        return self._starts[id(array)]

    def is_pooled(self, array: Array) -> bool:
        """Whether it lies in a slab, and so would keep all else in that slab alive."""
        return array.base is not None and any(array.base is slab for frame in self._all() for slab in frame.slabs)

    def _all(self) -> list[Frame]:
        return [self, *(each for frame in self.earlier for each in frame._all())] if self.earlier else [self]


class NewArray:
    """The request for an array that the kernel will return."""

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype

    def __call__(self, frame: Frame) -> None:
        array: Array = np.empty(frame.question(), self.dtype)
        frame.latest[self] = array
        frame.arrays.append(array)
        frame.reply(id(array))
