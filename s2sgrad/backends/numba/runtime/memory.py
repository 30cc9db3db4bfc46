"""The memory of one call of a kernel, and the way back from its addresses to NumPy's arrays."""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.backends.numba.runtime.failures import FAILURES, Deoptimize, Raised

Array = np.ndarray[Any, Any]
Request = Callable[["Frame"], None]
"""Reads its question from the mailbox, and leaves its answer there."""
CAUGHT, ADJOINTS, INTERRUPTS, SLAB = range(-3, 1)
"""The requests that every kernel may make. Its own count from 1."""
WORD = 8
POOL_WORDS = 5
HEAD = 2
"""The first words of the mailbox: the request or the status, and how many words the kernel has sent."""
_HEAD = struct.Struct(f"{HEAD}q")
_BETWEEN_POLLS = 0.05
"""Seconds."""

SLACK = 64
"""A slab has this many bytes to spare, so that the kernel can align what it takes from it."""
LEAST_SLAB = 2**16
_MOST_KEPT = 2**25
_UNMADE = np.empty(0)
_spare: list[Array] = []
"""At most one block, kept for the next call of any kernel. Fresh pages can cost ten times what filling them does."""


def new_block(size: int) -> Array:
    return np.empty(size + SLACK, np.uint8)


def borrow_block(size: int) -> Array:
    try:
        block = _spare.pop()
    except IndexError:
        return new_block(size)
    return block if len(block) >= size + SLACK else new_block(size)


def return_block(block: Array) -> None:
    """Nothing may refer to its bytes any more."""
    if len(block) <= _MOST_KEPT:
        _spare[:] = [block]


def in_words(cls: type) -> type:
    """The class in which a number lies among words."""
    if issubclass(cls, np.inexact):
        return np.float64 if issubclass(cls, np.floating) else np.complex128
    return np.int64


def bytes_at(address: int, words: int) -> bytes:
    return ctypes.string_at(address, words * WORD)


def words_at(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", bytes_at(address, count))


def _halves(numbers: Iterable[complex]) -> Iterable[Sequence[float]]:
    return zip(*((each.real, each.imag) for each in numbers), strict=True)


class Mail:
    """How numbers of some classes lie in the words of a mailbox or a record. An array is the address of its object."""

    def __init__(self, classes: Sequence[type], count: int = 1) -> None:
        self.classes = classes
        codes = [{np.int64: "q", np.float64: "d", np.complex128: "dd"}[in_words(cls)] for cls in classes]
        self._struct = struct.Struct(f"{count}{codes[0]}" if codes in (["q"], ["d"]) else "".join(codes) * count)
        self._is_complex = [code == "dd" for code in codes] * count if "dd" in codes else None
        self._arrays = [n for n, cls in enumerate(classes) if cls is np.ndarray]
        self.words = self._struct.size // WORD

    def __reduce__(self) -> tuple[Any, ...]:
        return Mail, (self.classes,)

    def repeated(self, count: int) -> Mail:
        return Mail(self.classes, count)

    def write(self, block: Any, numbers: Sequence[Any], offset: int = _HEAD.size) -> None:
        """The caller keeps the arrays among them alive."""
        words: Any = list(numbers) if self._arrays else numbers
        for n in self._arrays:
            words[n] = id(words[n])
        if self._is_complex:
            pairs = zip(words, self._is_complex, strict=True)
            words = [part for each, is_complex in pairs for part in ((each.real, each.imag) if is_complex else [each])]
        self._struct.pack_into(block, offset, *words)

    def rows(self, columns: Sequence[Iterable[Any]]) -> bytes:
        """One row of these numbers after another. None of them is an array."""
        if self._is_complex:
            pairs = zip(columns, self._is_complex, strict=True)
            columns = [part for each, is_complex in pairs for part in (_halves(each) if is_complex else [each])]
        return b"".join(map(self._struct.pack, *columns))

    def read(self, block: Any, offset: int = _HEAD.size) -> Iterator[Any]:
        words = iter(self._struct.unpack_from(block, offset))
        if not self._is_complex:
            return words
        return (complex(next(words), next(words)) if is_complex else next(words) for is_complex in self._is_complex)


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


def view_of(base: Array, offset: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The elements that start so many bytes after the lowest of an array's."""
    if base.flags.forc and 0 not in shape:
        return np.ndarray(shape, dtype, base, offset, strides)
    return np.asarray(_Memory(base, byte_bounds(base)[0] + offset, dtype, shape, strides))


class Frame:
    """The memory of one call of a kernel, which lives as long as a tape that the call recorded does."""

    def __init__(self, requests: Sequence[Request], made: int = 0) -> None:
        self.requests = requests
        self.block: Any
        """Starts with the mailbox."""
        self.slabs: list[Array] = []
        """What the pools hand out."""
        self.arrays: list[Array] = [_UNMADE] * made
        """The arrays that the kernel makes in order to return them, and then the arguments."""
        self.earlier: list[Frame] = []
        """The frames of the tapes among the arguments."""
        self.latest: dict[object, Any] = {}
        """What each request gave last."""
        self.on_restart: list[Callable[[], object]] = []
        """What undoes the kernel's work, to be run from the last to the first."""
        self.on_exit: list[Callable[[], object]] = []
        self._starts: dict[int, int] = {}

    crossing: Any = None
    """The `runtime.objects.Crossing` of a kernel that holds references."""
    error: BaseException | None = None
    """What Python raised in its latest answer."""
    is_interrupted = False
    """Whether that came from the handler of a signal."""
    _budget, _polled = 0, 0.0

    @functools.cached_property
    def journal(self) -> deque[Any]:
        """See `runtime.callbacks`."""
        return deque()

    def save(self, array: Array) -> None:
        """Keep the elements of an array that the kernel may write to, for a restart."""
        if not array.flags.writeable:
            raise Deoptimize
        self.on_restart.append(functools.partial(np.copyto, array, array.copy()))

    def open(self, block: Array) -> None:
        self.block = block
        self.slabs = [block]

    def run(self, entry: Callable[..., int], mailbox: int) -> type[Exception] | None:
        """Run a kernel on the arguments in a mailbox of so many bytes. Gives how it failed."""
        _HEAD.pack_into(self.block, 0, mailbox, 0)
        return FAILURES[entry(self.block, self.answer, self.arrays)]

    def answer(self) -> None:
        """The kernel calls this."""
        request, failure = _HEAD.unpack_from(self.block)[0], None
        try:
            if request > 0:
                self.requests[request - 1](self)
            elif request == SLAB:
                self._add_slab()
            elif request == INTERRUPTS:
                self._renew_budget()
            elif request == ADJOINTS:
                self.crossing.grow_adjoints()
            else:
                self._catch()
        except Deoptimize:
            failure = Deoptimize
        except BaseException as error:
            self.error, self.is_interrupted, failure = error, request == INTERRUPTS, Raised  # type: ignore[assignment]
        _HEAD.pack_into(self.block, 0, 0 if failure is None else FAILURES.index(failure), 0)

    def question(self) -> tuple[int, ...]:
        """The integers that the kernel has sent."""
        return struct.unpack_from(f"{_HEAD.unpack_from(self.block)[1]}q", self.block, _HEAD.size)

    def reply(self, *integers: int) -> None:
        struct.pack_into(f"{len(integers)}q", self.block, _HEAD.size, *integers)

    def _add_slab(self) -> None:
        self.slabs.append(slab := new_block(max(*self.question(), sum(map(len, self.slabs)) // 4, LEAST_SLAB)))
        self.reply(self._start(slab), len(slab))

    def _catch(self) -> None:
        """A handler in the kernel takes the exception, as a handle."""
        error, self.error = self.error, None
        self.reply(self.crossing.objects.handle_of(error))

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
                    return view_of(array, address - bounds[0], dtype, shape, strides)
        raise Deoptimize  # it is the shadow of an array that the kernel made, which is not yet in Python's table

    def _start(self, array: Array) -> int:
        if id(array) not in self._starts:
            self._starts[id(array)] = array.ctypes.data
        return self._starts[id(array)]

    def is_pooled(self, array: Array) -> bool:
        """Whether it lies in a slab, and so would keep all else in that slab alive."""
        return array.base is not None and any(array.base is slab for frame in self._all() for slab in frame.slabs)

    def _all(self) -> list[Frame]:
        return [self, *(each for frame in self.earlier for each in frame._all())] if self.earlier else [self]
