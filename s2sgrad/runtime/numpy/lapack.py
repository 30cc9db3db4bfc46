"""LU factors from the LAPACK that NumPy itself calls, which `numpy.linalg` does not give out.

SciPy does, but from a second copy of the library. The threads of the two then compete, and a solve can take ten times
as long.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

_SPELLINGS = {
    np.int64: ("scipy_{}_64_", "{}_64_", "{}64_", "{}$NEWLAPACK$ILP64"),
    np.int32: ("scipy_{}_", "{}$NEWLAPACK", "{}_"),
}
"""The names that builds give to a routine, by the class of their integers."""


class Lapack:
    """The routines of LAPACK, which overwrite matrices of float64 that are stored by columns. They are overwritten."""

    def __init__(self, getrf: Any, getrs: Any, integer: type) -> None:
        self._getrf, self._getrs, self._integer = getrf, getrs, integer
        getrf.argtypes, getrs.argtypes = [ctypes.c_void_p] * 6, [*[ctypes.c_void_p] * 9, ctypes.c_size_t]
        getrf.restype = getrs.restype = None

    def _numbers(self, *numbers: int) -> tuple[Any, list[int]]:
        """An array of them, and the address of each."""
        array: Any = np.array(numbers, self._integer)
        start = array.ctypes.data
        return array, list(range(start, start + array.nbytes, array.itemsize))

    def factor(self, a: Any) -> Any:
        """Gives the pivots, counted from 1; or `None` if one of them is zero."""
        pivots: Any = np.empty(len(a), self._integer)
        numbers, (order, status) = self._numbers(len(a), 0)
        self._getrf(order, order, a.ctypes.data, order, pivots.ctypes.data, status)
        return None if numbers[-1] else pivots

    def solve(self, lu: Any, pivots: Any, b: Any, *, transposed: bool) -> Any:
        _numbers, (order, columns, status) = self._numbers(len(lu), b.size // len(lu), 0)
        arrays = lu.ctypes.data, order, pivots.ctypes.data, b.ctypes.data, order
        self._getrs(b"T" if transposed else b"N", order, columns, *arrays, status, 1)
        return b


@functools.cache
def find_lapack() -> Lapack | None:
    """NumPy's LAPACK, or `None` where its routines cannot be reached through NumPy's own module, as on Windows."""
    try:
        module = vars(np.linalg)["_umath_linalg"]
        library, integer = ctypes.CDLL(module.__file__), np.int64 if module._ilp64 else np.int32
    except (KeyError, AttributeError, OSError):
        return None
    for spelling in _SPELLINGS[integer]:
        getrf, getrs = (getattr(library, spelling.format(name), None) for name in ("dgetrf", "dgetrs"))
        if getrf is not None and getrs is not None:
            return Lapack(getrf, getrs, integer)
    return None
