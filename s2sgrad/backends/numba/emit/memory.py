"""Loads and stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.arithmetic import cast, word
from s2sgrad.backends.numba.emit.emitter import ACCESS, Emitter
from s2sgrad.backends.numba.emit.values import PART_OF, SPELLED, Complex, Grid, Lanes, Pointer, Scalar


def pointer_to(e: Emitter, address: Any) -> Scalar:
    return e.op(Pointer, f"inttoptr {word(e, address)} to ptr")


def address_in(e: Emitter, pointer: Scalar) -> Scalar:
    return e.op(np.int64, f"ptrtoint {pointer} to i64")


def advanced(e: Emitter, pointer: Scalar, count: Any, width: int) -> Scalar:
    """The pointer so many items of `width` bytes further on."""
    return e.op(Pointer, f"getelementptr [{width} x i8], {pointer}, {word(e, count)}")


def element(e: Emitter, grid: Grid, index: Any) -> Scalar:
    offset = None
    for position, stride in zip(index if type(index) is tuple else [index], grid.strides, strict=True):
        step = word(e, position)
        step = step if stride == 1 else e.op(np.int64, f"mul nsw {step}, {word(e, stride).text}")
        offset = step if offset is None else e.op(np.int64, f"add nsw {offset}, {step.text}")
    width = np.dtype(grid.dtype).itemsize
    return e.op(Pointer, f"getelementptr inbounds [{width} x i8], {grid.data}, {offset or word(e, 0)}")


def _parts(e: Emitter, pointer: Scalar, cls: type) -> tuple[Scalar, Scalar]:
    return pointer, advanced(e, pointer, 1, np.dtype(PART_OF[cls]).itemsize)


def _hints(cls: type) -> str:
    return f"align 8, {ACCESS}" if cls is Lanes else ACCESS


def load(e: Emitter, pointer: Scalar, cls: type) -> Any:
    if cls in PART_OF:
        return Complex(cls, *(load(e, each, PART_OF[cls]) for each in _parts(e, pointer, cls)))
    held = np.uint8 if cls is np.bool_ else cls
    return cast(e, e.op(held, f"load {SPELLED[held]}, {pointer}, {_hints(cls)}"), cls)


def store(e: Emitter, pointer: Scalar, number: Any, cls: type) -> None:
    number = cast(e, number, cls)
    if cls in PART_OF:
        for each, part in zip(_parts(e, pointer, cls), (number.real, number.imag), strict=True):
            store(e, each, part, part.cls)
    else:
        e.do(f"store {cast(e, number, np.uint8) if cls is np.bool_ else number}, {pointer}, {_hints(cls)}")
