"""The instructions that routines are made of: words in memory, atomic operations, bits, and calls of C."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit import memory
from s2sgrad.backends.numba.emit.arithmetic import cast, intrinsic, word
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction
from s2sgrad.backends.numba.emit.values import Scalar, class_of, kind_of
from s2sgrad.backends.numba.runtime.forms import offsets_in_row
from s2sgrad.backends.numba.runtime.memory import WORD


def _at(e: Emitter, start: Any, position: Any) -> Scalar:
    return memory.advanced(e, memory.pointer_to(e, start), position, WORD)


@instruction
def on_stack(e: Emitter, words: int) -> Scalar:
    """The address of words that last until the function returns."""
    return memory.address_in(e, e.on_stack(words))


@instruction
def peek(e: Emitter, start: Any, position: Any = 0, cls: type = np.int64) -> Any:
    """The number that lies so many words after an address."""
    return memory.load(e, _at(e, start, position), cls)


@instruction
def poke(e: Emitter, start: Any, position: Any, number: Any) -> None:
    memory.store(e, _at(e, start, position), number, class_of(number))


@instruction
def listed(e: Emitter, words: Sequence[Any]) -> Scalar:
    """The address of a copy of these numbers on the stack."""
    start: Scalar = on_stack(e, len(words))
    for position, each in enumerate(words):
        poke(e, start, position, each)
    return start


def _cells(e: Emitter, start: Any, row: Any, classes: Sequence[type]) -> Iterator[tuple[Scalar, type]]:
    *offsets, width = offsets_in_row(classes)
    first = memory.advanced(e, memory.pointer_to(e, start), row, width)
    return ((memory.advanced(e, first, offset, 1), cls) for offset, cls in zip(offsets, classes, strict=True))


@instruction
def record(e: Emitter, start: Any, row: Any, *numbers: Any) -> None:
    """Write one of the rows that follow an address, each laid out as C lays out a structure."""
    for (cell, cls), number in zip(_cells(e, start, row, list(map(class_of, numbers))), numbers, strict=True):
        memory.store(e, cell, number, cls)


@instruction
def recall(e: Emitter, start: Any, row: Any, *classes: type) -> Any:
    """The numbers in a row."""
    numbers = tuple(memory.load(e, *cell) for cell in _cells(e, start, row, classes))
    return numbers if len(numbers) > 1 else numbers[0]


def _on_bytes(e: Emitter, name: str, *args: Scalar) -> None:
    params = ", ".join(str(arg).split()[0] for arg in args)
    e.module.declarations[name] = f"declare void @{name}({params}, i1)"
    e.invoke(f"@{name}", [], [*args, cast(e, False, np.bool_)])


@instruction
def clear(e: Emitter, start: Any, size: Any) -> None:
    _on_bytes(e, "llvm.memset.p0.i64", memory.pointer_to(e, start), cast(e, 0, np.int8), word(e, size))


@instruction
def move(e: Emitter, target: Any, source: Any, size: Any) -> None:
    """Copy bytes, which may overlap."""
    _on_bytes(e, "llvm.memmove.p0.p0.i64", memory.pointer_to(e, target), memory.pointer_to(e, source), word(e, size))


# Words that threads share


@instruction
def observe(e: Emitter, start: Any, position: int) -> Scalar:
    return e.op(np.int64, f"load atomic i64, {_at(e, start, position)} acquire, align 8")


@instruction
def update(e: Emitter, how: str, start: Any, position: int, operand: Any) -> Scalar:
    """`how` is one of LLVM's atomic operations. Gives what the word was before."""
    return e.op(np.int64, f"atomicrmw {how} {_at(e, start, position)}, {word(e, operand)} acq_rel")


@instruction
def claim(e: Emitter, start: Any, position: int, new: Any) -> Scalar:
    """Set a word if it is 0. Gives whether it was."""
    outcome = e.op(np.bool_, f"cmpxchg {_at(e, start, position)}, i64 0, {word(e, new)} acq_rel monotonic")
    return e.op(np.bool_, f"extractvalue {{i64, i1}} {outcome.text}, 1")


# Bits


@instruction
def lowest_bit(e: Emitter, bits: Any) -> Scalar:
    return intrinsic(e, "cttz", word(e, bits), cast(e, False, np.bool_))


@instruction
def highest_bit(e: Emitter, bits: Any) -> Scalar:
    return e.op(np.int64, f"sub i64 63, {intrinsic(e, 'ctlz', word(e, bits), cast(e, False, np.bool_)).text}")


@instruction
def bits_of(e: Emitter, x: Any) -> Scalar:
    return e.op(np.int64, f"bitcast {cast(e, x, np.float64)} to i64")


@instruction
def from_bits(e: Emitter, bits: Any) -> Scalar:
    return e.op(np.float64, f"bitcast {word(e, bits)} to double")


@instruction
def times_plus(e: Emitter, *operands: Any) -> Scalar:
    """`x * y + z` in double precision, with one rounding where the processor has that."""
    return intrinsic(e, "fmuladd", *(cast(e, each, np.float64) for each in operands))


@instruction
def fused(e: Emitter, *operands: Any) -> Scalar:
    """`x * y + z` in double precision, with one rounding on any processor."""
    return intrinsic(e, "fma", *(cast(e, each, np.float64) for each in operands))


# Calls


@instruction
def call_at(e: Emitter, function: Any, result: type | None, *args: Any) -> Any:
    """Call the function of C at an address. Pointers pass as integers."""
    given = [cast(e, arg, class_of(arg)) for arg in args]
    return (*e.invoke(memory.pointer_to(e, function).text, [result] if result else [], given), None)[0]


@instruction
def of_python(e: Emitter, name: str) -> Scalar:
    """The address of a function in CPython's interface."""
    return e.linked(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)


@instruction
def of_numpy(e: Emitter, position: int) -> Scalar:
    """The address of a function in NumPy's interface."""
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(vars(np)["_core"].multiarray._ARRAY_API, None)
    return e.linked(table[position])


@instruction
def address_of(e: Any, routine: Any, *args: Any) -> Any:
    """The address of a separate routine that cannot fail, for arguments like these."""
    return e.op(np.int64, f"ptrtoint ptr {e.function_of(routine, kind_of(args)).name} to i64")
