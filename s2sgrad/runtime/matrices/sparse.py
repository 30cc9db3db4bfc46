"""Sparse Jacobians and Hessians. A pattern is kept between calls, and found again when a result does not fit it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from s2sgrad.errors import Refusal
from s2sgrad.runtime.matrices import blocks
from s2sgrad.runtime.matrices.dense import fill_by_units
from s2sgrad.runtime.matrices.patterns import Pattern, distinct, positions_of
from s2sgrad.runtime.matrices.probing import Transposed, find_entries
from s2sgrad.runtime.matrices.sweeps import Array, Sweep

FEW_DIRECTIONS = 24
"""So few cost less than a pattern does."""
_MOST_SHAPES = 4
_MOST_GROWTH = 3
"""A pattern takes in the last one if that leaves it at most so many times larger, so branches that flip settle down."""


class Patterns:
    """What one specialisation remembers: a pattern for each of the latest shapes."""

    hint = "patterns"

    def __init__(self, is_symmetric: bool, takes_nan: bool) -> None:
        self._is_symmetric, self._takes_nan = is_symmetric, takes_nan
        self._known: dict[tuple[int, int], Pattern] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Patterns, (self._is_symmetric, self._takes_nan)

    def matrix_of(self, sweep: Sweep, transposed: Transposed) -> Any:
        known = self._known.get((sweep.result.size, sweep.sources.size))
        if known is not None and (read := known.read(sweep, transposed)) is not None:
            matrix = _compressed(known, read[0])
            if known.misfit(matrix, read[1]) <= known.rounding:
                return matrix
        # A rule of the user's can make a Hessian that is not symmetric, which the check then shows.
        may_mirror = self._is_symmetric and (known is None or known.is_symmetric)
        for is_symmetric in (True, False)[not may_mirror :]:
            pattern = self._found(sweep, (lambda: sweep) if is_symmetric else transposed, known, is_symmetric)
            read = pattern.read(sweep, transposed)
            assert read is not None
            matrix = _compressed(pattern, read[0])
            pattern.allow_for(misfit := pattern.misfit(matrix, read[1]))
            if not misfit > pattern.rounding:
                break
        others = [each for each in self._known.items() if each[0] != pattern.shape]
        self._known = dict([*others[1 - _MOST_SHAPES :], (pattern.shape, pattern)])
        return matrix

    def _found(self, sweep: Sweep, transposed: Transposed, known: Pattern | None, is_symmetric: bool) -> Pattern:
        positions = positions_of(find_entries(sweep, transposed, takes_nan=self._takes_nan), sweep)
        if known is not None:
            both = distinct(np.concatenate([positions, known.positions]))
            positions = both if len(both) <= _MOST_GROWTH * (len(positions) + sweep.size) else positions
        return Pattern(positions, sweep, transposed, is_symmetric)


def _compressed(pattern: Pattern, values: Array) -> Any:
    indices, starts = pattern.layout
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    matrix = csr_array((values, indices.copy(), starts.copy()), shape=pattern.shape)
    matrix.has_canonical_format = True
    return matrix


def sparse_matrix(sweep: Sweep, zeros: bool, patterns: Patterns, other: Any = None, *args: Any) -> Any:
    """`other(*args)(*args)` runs the function again, and gives its sweep in the other mode."""
    shape = sweep.result.size, sweep.sources.size
    if sweep.seeded.size <= FEW_DIRECTIONS or 0 in shape:
        fill_by_units(dense := np.zeros(shape, np.promote_types(sweep.sources.dtype, np.float32)), sweep)
        return blocks.nested(csr_array(dense), sweep, zeros, _as_sparse)
    matrix = patterns.matrix_of(sweep, functools.cache(functools.partial(_in_other_mode, other, args)))
    if (matrix.data == 0).any():  # so the result does not depend on the calls before
        matrix.eliminate_zeros()
    return blocks.nested(matrix, sweep, zeros, _as_sparse)


def _in_other_mode(other: Callable[..., Any] | None, args: tuple[Any, ...]) -> Sweep | None:
    with contextlib.suppress(Refusal):  # an op may have a rule for one mode alone
        return None if other is None else other(*args)(*args)
    return None


def _as_sparse(block: Any, out: Array, source: Array, dtype: Any) -> Any:
    return block.astype(np.promote_types(dtype, np.float32), copy=False)
