"""The pattern of a matrix, with the directions that give its entries and the check that it still holds."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from s2sgrad.runtime.matrices.colouring import Compression
from s2sgrad.runtime.matrices.probing import Entries, Transposed, long_among
from s2sgrad.runtime.matrices.sweeps import Array, Sweep

_LEAST_ROUNDING, _MOST_ROUNDING = 2**6, 2**20
"""In units of the last place: how far the two ways to a row's product with the witness may differ."""


def positions_of(entries: Entries, sweep: Sweep) -> Array:
    """Where the entries lie in the matrix, read by rows."""
    rows, columns = (entries.rows, entries.columns) if sweep.is_forward else (entries.columns, entries.rows)
    return distinct(rows.astype(np.int64) * sweep.sources.size + columns)


def distinct(positions: Array) -> Array:
    ordered = np.sort(positions)
    return ordered[np.diff(ordered, prepend=-1) != 0]  # type: ignore[no-any-return]


class Pattern:
    """It is never changed but for its `rounding`, so threads may share it."""

    def __init__(self, positions: Array, sweep: Sweep, transposed: Transposed, is_symmetric: bool) -> None:
        self.shape = height, width = sweep.result.size, sweep.sources.size
        if is_symmetric:
            positions = distinct(np.concatenate([positions, positions % width * width + positions // width]))
        self.positions, self.is_symmetric = positions, is_symmetric
        self.rounding: float = _LEAST_ROUNDING
        self._unit = max(float(np.finfo(dtype).eps) for dtype in sweep.result.dtypes | sweep.sources.dtypes)
        self._is_forward = sweep.is_forward
        rows, columns = np.divmod(positions, width)
        rows, columns, shape = (rows, columns, self.shape) if sweep.is_forward else (columns, rows, (width, height))
        lengths = np.bincount(rows, minlength=shape[0])
        self._is_long = long_among(lengths, (lambda: None) if is_symmetric else transposed)[rows]
        self._other = None
        if self._is_long.any():
            self._other = Compression(Entries(columns[self._is_long], rows[self._is_long]), shape[::-1])
            rows, columns = rows[~self._is_long], columns[~self._is_long]
        self._own = Compression(Entries(rows, columns), shape, is_symmetric=is_symmetric)

    @property
    def count(self) -> int:
        """Of directions."""
        return self._own.count + (self._other.count if self._other else 0)

    @functools.cached_property
    def layout(self) -> tuple[Array, Array]:
        """The `indices` and the `indptr` of compressed rows."""
        height, width = self.shape
        dtype = np.int32 if max(height, width, len(self.positions)) < 2**31 else np.int64
        starts = np.searchsorted(self.positions, np.arange(height + 1) * width)
        return (self.positions % width).astype(dtype), starts.astype(dtype)

    def read(self, sweep: Sweep, transposed: Transposed) -> tuple[Array, Array] | None:
        """The entries, and what the sweep makes of the witness; `None` if a mode that it needs is not to be had."""
        values, seen = self._own.read(sweep)
        if self._other is None:
            return values, seen
        if (other := transposed()) is None:
            return None
        every = np.empty(len(self.positions), values.dtype)
        every[~self._is_long], every[self._is_long] = values, self._other.read(other)[0]
        return every, seen

    def misfit(self, entries: Any, seen: Array) -> float:
        """How far the entries are from the sweep along the witness: in the worst row, in units of the last place.

        They are the values that were read; or, which is quicker for many, a sparse matrix of those.
        """
        witness = self._own.witness
        with np.errstate(all="ignore"):
            if isinstance(entries, np.ndarray):
                rows, weights = self._along_witness
                terms = np.multiply(entries, weights, dtype=float)
                error = np.abs(np.bincount(rows, terms, len(seen)) - seen)
                scale = np.bincount(rows, np.abs(terms), len(seen))
            else:
                lines = entries if self._is_forward else entries.T
                error = np.abs(lines @ witness - seen)
                doubtful = np.flatnonzero(~(error < self.rounding * self._unit * np.abs(seen)) & (error != 0))
                error, scale = error[doubtful], abs(lines[doubtful]) @ np.abs(witness)
            return float((error / scale).max(initial=0.0, where=error != 0)) / self._unit

    @functools.cached_property
    def _along_witness(self) -> tuple[Array, Array]:
        """For each entry: the coordinate that the sweep finds it in, and its weight there."""
        found, seeded = np.divmod(self.positions, self.shape[1])[:: 1 if self._is_forward else -1]
        return found, self._own.witness[seeded]

    def allow_for(self, misfit: float) -> None:
        """A misfit of a pattern that was only just found is rounding, such as that of a long loop."""
        if misfit < _MOST_ROUNDING:
            self.rounding = max(self.rounding, min(8 * misfit, _MOST_ROUNDING))
