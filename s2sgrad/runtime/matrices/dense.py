"""Dense Jacobians and Hessians."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.matrices import blocks, probing
from s2sgrad.runtime.matrices.limits import memory_size
from s2sgrad.runtime.matrices.patterns import Pattern, positions_of
from s2sgrad.runtime.matrices.sweeps import Array, Sweep
from s2sgrad.runtime.numbers import is_inexact

_MANY_DIRECTIONS = 64
_GAIN = 4
"""A pattern is used if it needs so many times fewer directions."""


@dataclass
class _Sighting:
    """A structure, and what has been learnt about it."""

    key: list[Any]
    is_probed: bool = False
    pattern: Pattern | None = None


class FixedPattern:
    """The pattern of a function in which no float decides a branch or an index.

    It then follows from the shapes and the integers that the function is given. It is sought when those come a second
    time, so that neither a single call nor ever new indices pay for it.
    """

    hint = "pattern"

    def __init__(self) -> None:
        self._latest = _Sighting([])

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedPattern, ()

    def fill(self, matrix: Array, sweep: Sweep, inputs: tuple[Any, ...]) -> bool:
        """Whether it has given the matrix its entries."""
        key, sighting = [matrix.shape, *map(_structure_of, inputs)], self._latest
        if key != sighting.key:
            self._latest = _Sighting(key)
            return False
        is_new = not sighting.is_probed
        pattern = _pattern_if_sparse(sweep) if is_new else sighting.pattern
        fits = False
        if pattern is not None and (read := pattern.read(sweep, lambda: None)) is not None:
            matrix.ravel()[pattern.positions] = read[0]
            misfit = pattern.misfit(*read)
            if is_new:
                pattern.allow_for(misfit)
            fits = misfit <= pattern.rounding
        if is_new:
            sighting.pattern, sighting.is_probed = pattern if fits else None, True
        return fits


def _structure_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape if is_inexact(value) else (value.shape, value.dtype, value.tobytes())
    return None if is_inexact(value) else value


def _pattern_if_sparse(sweep: Sweep) -> Pattern | None:
    most = sweep.seeded.size // _GAIN
    with contextlib.suppress(probing.TooDense, ValueError, ArithmeticError):
        entries = probing.find_by_nan(sweep, lambda: None, min(most, _MANY_DIRECTIONS) - 1)
        pattern = Pattern(positions_of(entries, sweep), sweep, lambda: None, is_symmetric=False)
        return pattern if pattern.count <= most else None
    return None


def dense_matrix(sweep: Sweep, zeros: bool, pattern: FixedPattern | None = None, *inputs: Any) -> Any:
    """`inputs` are all that the pattern follows from."""
    matrix = _room_for(sweep)
    if pattern is None or sweep.seeded.size < _MANY_DIRECTIONS or not pattern.fill(matrix, sweep, inputs):
        fill_by_units(matrix, sweep)
    return blocks.nested(matrix, sweep, zeros, _as_array)


def _as_array(block: Array, out: Array, source: Array, dtype: Any) -> Array:
    return block.reshape(out.shape + source.shape).astype(dtype, copy=False)


def _room_for(sweep: Sweep) -> Array:
    shape, dtype = (sweep.result.size, sweep.sources.size), sweep.sources.dtype
    size = shape[0] * shape[1] * dtype.itemsize
    has_copies = len(sweep.result.arrays) * len(sweep.sources.arrays) > 1
    if size * (1 + has_copies) < memory_size():
        with contextlib.suppress(MemoryError):
            return np.zeros(shape, dtype)
    raise Refusal(
        f"a dense matrix of {shape[0]:,} by {shape[1]:,} takes {size / 1e9:,.1f} GB, which does not fit in memory",
        "If most of it is zero, pass `sparse=True`. Otherwise use `jvp`, `vjp` or `hvp` for its products with vectors.",
    )


def fill_by_units(matrix: Array, sweep: Sweep) -> None:
    """A direction for each column, or for each row."""
    lines = matrix.T if sweep.is_forward else matrix
    for block in sweep.blocks(0, len(lines) if matrix.size else 0):
        units = sweep.zeros(block.stop - block.start)
        np.fill_diagonal(units[:, block], 1)
        lines[block] = sweep(units)
