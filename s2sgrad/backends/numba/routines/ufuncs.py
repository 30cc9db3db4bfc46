"""Call the compiled inner loops of NumPy's and SciPy's ufuncs, which gives their very results without Python.

That serves for special functions on numbers, and through generalised ufuncs for BLAS, LAPACK and FFTs on grids.
"""

from __future__ import annotations

import ctypes
import importlib
import operator
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.arithmetic import binary
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction
from s2sgrad.backends.numba.emit.values import Grid
from s2sgrad.backends.numba.routines.instructions import address
from s2sgrad.backends.numba.routines.machine import call_at, listed, on_stack, peek, poke

_WORK = 400
"""What a call on grids is taken to cost for each element of the largest, towards the next poll."""


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, in NumPy's stable binary interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


def find_loop(path: str, types: str) -> tuple[int, int] | None:
    """The address of a ufunc's loop for types such as `"dd->d"`, and that of its data; if it shows such a loop."""
    module, _, name = path.rpartition(".")
    ufunc = getattr(importlib.import_module(module), name, None)
    if not isinstance(ufunc, np.ufunc) or types not in ufunc.types:
        return None
    inside, position = _Ufunc.from_address(id(ufunc)), ufunc.types.index(types)
    if not inside.functions or not inside.functions[position]:
        return None
    return inside.functions[position], inside.data[position] if inside.data else 0


def _run(e: Emitter, path: str, types: str, starts: list[Any], lengths: list[Any], steps: list[Any]) -> None:
    found = find_loop(path, types)
    assert found is not None
    lists = (listed(e, each) for each in (starts, [1, *lengths], [*[0] * len(starts), *steps]))
    call_at(e, e.linked(found[0]), None, *lists, e.linked(found[1]))


@instruction
def ufunc(e: Emitter, path: str, types: str, *numbers: Any) -> Any:
    """The results of a ufunc on numbers, which have the classes that `types` names."""
    results = [np.dtype(code).type for code in types.partition("->")[2]]
    cells = [on_stack(e, 2) for _ in (*numbers, *results)]
    for cell, number in zip(cells, numbers, strict=False):
        poke(e, cell, 0, number)
    _run(e, path, types, cells, [], [])
    given = tuple(peek(e, cell, 0, cls) for cell, cls in zip(cells[len(numbers) :], results, strict=True))
    return given if len(given) > 1 else given[0]


@instruction
def gufunc(e: Any, path: str, types: str, lengths: tuple[Any, ...], *grids: Grid) -> None:
    """Run a generalised ufunc once. `lengths` are those of its named axes, and the last grids take its results."""
    steps = [binary(e, operator.mul, step, np.dtype(each.dtype).itemsize) for each in grids for step in each.strides]
    _run(e, path, types, [address(e, each) for each in grids], list(lengths), steps)
    work: Any = _WORK
    for length in lengths[:2]:
        work = binary(e, operator.mul, work, length)
    e.spend(work)
