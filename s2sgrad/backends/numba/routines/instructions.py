"""The instructions for grids, checks, choices and loops.

A *grid* is an array as a kernel holds it: an address, a `.shape`, and `.strides` counted in elements. Indexing one
checks nothing and no one counts references to it, so the kernel spells out each check.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit import memory
from s2sgrad.backends.numba.emit.arithmetic import binary, cast, choose, compare, inverted, word
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction
from s2sgrad.backends.numba.emit.loops import Steps
from s2sgrad.backends.numba.emit.values import PART_OF, Complex, Grid, Lanes, Scalar, class_of
from s2sgrad.backends.numba.runtime.failures import FAILURES

MISSING = -1
"""Each length of a grid that stands for no array, such as an adjoint that nothing has reached."""


# Grids


def _in_rows(e: Emitter, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """The strides of rows that follow each other."""
    strides: list[Any] = [1][: len(shape)]
    for length in shape[:0:-1]:
        strides.insert(0, binary(e, operator.mul, strides[0], length))
    return tuple(strides)


@instruction
def grid(e: Emitter, given: Grid, present: Any = True) -> Grid:
    """An argument of the kernel."""
    if present is True:
        return given
    return replace(given, shape=tuple(choose(e, present, length, MISSING) for length in given.shape))


@instruction
def grid_at(e: Emitter, start: Any, dtype: type, shape: tuple[Any, ...], strides: Any = None) -> Grid:
    """The grid at an address. Its rows follow each other unless `strides` say otherwise."""
    return Grid(dtype, memory.pointer_to(e, start), shape, strides or _in_rows(e, shape))


@instruction
def window(e: Emitter, whole: Grid, offset: Any, shape: tuple[Any, ...], strides: Any = None) -> Grid:
    """Part of a grid, which starts `offset` elements into it. If `strides` lack the last, it is that of the whole."""
    strides = _in_rows(e, shape) if strides is None else (*strides, *whole.strides[-1:])[: len(shape)]
    start = memory.advanced(e, whole.data, offset, np.dtype(whole.dtype).itemsize)
    return replace(whole, data=start, shape=shape, strides=strides)


@instruction
def address(e: Emitter, of: Grid) -> Scalar:
    """Where a grid starts."""
    return memory.address_in(e, of.data)


def element_or_zero(of: Any, index: tuple[int, ...]) -> Any:
    """An element that is read ahead of the check of its index."""
    is_inside = True
    for position, length in paired(index, of.shape):
        is_inside &= (position >= 0) & (position < length)
    return of[index] if is_inside else of.dtype(0)


@instruction
def paired(e: Emitter, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(zip(first, second, strict=True))


@instruction
def width_of(e: Emitter, dtype: type) -> int:
    return np.dtype(dtype).itemsize


# Checks and choices


@instruction
def require(e: Emitter, condition: Any, error: type[Exception]) -> None:
    """Raise unless the condition holds."""
    e.fail_unless(cast(e, condition, np.bool_), FAILURES.index(error))


@instruction
def is_within(e: Emitter, index: Any, length: Any) -> Any:
    """`0 <= index < length`"""
    return e.op(np.bool_, f"icmp ult {word(e, index)}, {word(e, length).text}")


@instruction
def check_index(e: Emitter, index: Any, length: Any, error: type[Exception] = IndexError) -> None:
    require(e, is_within(e, index, length), error)


def _from_front(e: Emitter, index: Any, length: Any) -> Any:
    return choose(e, compare(e, operator.lt, index, 0), binary(e, operator.add, index, length), index)


@instruction
def wrapped(e: Emitter, index: Any, length: Any, error: type[Exception] = IndexError) -> Any:
    """The position of an index that may count from the end, checked."""
    check_index(e, position := _from_front(e, index, length), length, error)
    return position


@instruction
def confined(e: Emitter, position: Any, length: Any) -> Any:
    """A position that is safe to use before it is checked, along an axis that is not empty."""
    return choose(e, is_within(e, position, length), position, 0)


@instruction
def wrapped_later(e: Emitter, index: Any, length: Any) -> Any:
    """`wrapped`, by `require_later`, along an axis that is not empty."""
    require_later(e, is_within(e, position := _from_front(e, index, length), length))
    return confined(e, position, length)


@instruction
def clamped(e: Emitter, bound: Any, length: Any, least: Any) -> Any:
    """The position of a slice's bound. `least` is -1 in a slice that runs backwards, and otherwise 0."""
    return e.call(min, e.call(max, _from_front(e, bound, length), least), binary(e, operator.add, length, least))


@instruction
def select(e: Emitter, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A choice with no branch."""
    return choose(e, condition, chosen, otherwise)


@instruction
def select_seldom(e: Emitter, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """In scalar code, LLVM makes a branch of this choice, so that what follows does not wait for the condition."""
    return choose(e, inverted(e, condition), otherwise, chosen, is_likely=True)


def zero_wins(product: Any, d: Any) -> Any:
    """`runtime.numbers.repair`, for scalars."""
    return select_seldom((product != product) & (d == 0), type(product)(0), product)


# Loops that may use vector instructions


@instruction
def lanes(e: Emitter, *limits: Any) -> Steps:
    """`range(*limits)` with no step, for a loop in which no trip touches an element that another writes."""
    start, stop = (0, *limits)[-2:]
    return Steps(start, stop, are_independent=True)


@instruction
def require_later(e: Any, condition: Any) -> None:
    """Raise `Deoptimize` unless the condition holds; inside a loop over `lanes`, only after it."""
    e.require_later(cast(e, condition, np.bool_))


@instruction
def seldom(e: Any) -> None:
    """The loops that follow are not worth the time that making them fast would take."""
    e.is_seldom = True


@instruction
def summed(e: Emitter, total: Any, term: Any) -> Any:
    """`total + term`, in a sum whose terms may be taken in any order."""
    cls = Lanes if class_of(term) is Lanes else class_of(total)
    total, term = cast(e, total, cls), cast(e, term, cls)
    if cls in PART_OF:
        return Complex(cls, summed(e, total.real, term.real), summed(e, total.imag, term.imag))
    return e.op(cls, f"fadd reassoc {total}, {term.text}")
