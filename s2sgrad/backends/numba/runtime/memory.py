"""The memory of one call of a kernel, and the way back from its addresses to NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.backends.numba.runtime.checks import Deoptimize

Array = np.ndarray[Any, Any]
Request = Callable[["Frame", Sequence[Any]], Array]

_SLACK = 64
"""A slab has this many bytes to spare, so that the kernel can align what it takes from it."""
_LEAST_SLAB = 2**16
_NO_NUMBERS = np.zeros(0)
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

    __slots__ = ("_starts", "arrays", "earlier", "latest", "requests", "slabs")

    def __init__(self, block: Array, requests: Sequence[Request], arrays: list[Array]) -> None:
        self.slabs = [block]
        """What the pools hand out."""
        self.arrays = arrays
        """The arguments, and the arrays that the kernel made in order to return them."""
        self.earlier: list[Frame] = []
        """The frames of the tapes among the arguments."""
        self.latest: dict[object, Any] = {}
        """What each request gave last."""
        self.requests = requests
        self._starts: dict[int, int] = {}

    def answer(self, request: int, *numbers: Any) -> Array:
        """The kernel calls this. Request 0 is for a further slab of at least so many bytes."""
        if request:
            return self.requests[request - 1](self, numbers)
        size = max(numbers[0], sum(map(len, self.slabs)) // 4, _LEAST_SLAB)
        self.slabs.append(new_block(size))
        return self.slabs[-1]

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

    def __call__(self, frame: Frame, shape: Sequence[int]) -> Array:
        array: Array = np.empty(shape, self.dtype)
        frame.latest[self] = array
        frame.arrays.append(array)
        return array


def _found(frame: Frame, dtype: np.dtype[Any], grids: Sequence[Any]) -> list[Array]:
    return [frame.find(dtype, grid[0], grid[1:3], grid[3:]) for grid in grids]


class Product:
    """The request of `linalg.multiply`."""

    def __init__(self, dtype: type) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)

    def __call__(self, frame: Frame, grids: Sequence[Any]) -> Array:
        out, a, b = _found(frame, self.dtype, grids)
        np.matmul(a, b, out=out)
        return _NO_NUMBERS


class Solution:
    """The request of `linalg.solve`."""

    def __init__(self, *, with_determinant: bool) -> None:
        self.with_determinant = with_determinant

    def __call__(self, frame: Frame, grids: Sequence[Any]) -> Array:
        b, a = _found(frame, np.dtype(np.float64), grids)
        try:
            b[...] = np.linalg.solve(a, b) if b.size else 0.0
        except np.linalg.LinAlgError:
            raise Deoptimize from None
        answer = np.array(np.linalg.slogdet(a) if self.with_determinant else (1.0, 0.0))
        frame.latest[self] = answer
        return answer
