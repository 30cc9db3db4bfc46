"""One LU factorisation of a matrix, for all that a function and its adjoint ask of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.numpy.lapack import find_lapack
from s2sgrad.runtime.numpy.linalg import inverse

_SMALLEST = 24
"""Below this order a factorisation costs less than the calls around it."""


class Factorisation:
    """Stands for `numpy.linalg` on one matrix of float64, and factors it on first use.

    A small, singular, oblong or non-finite matrix goes to NumPy each time, which gives its own errors and values.
    """

    __slots__ = ("_factors", "_inverse", "matrix")

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self._factors: Any = None
        self._inverse: Any = None

    def _factored(self) -> Any:
        """LAPACK's factors and pivots, or an empty tuple."""
        if self._factors is None:
            a, factors = self.matrix, ()
            if _SMALLEST <= len(a) == a.shape[1] and (lapack := find_lapack()) is not None:
                pivots = lapack.factor(lu := np.array(a, np.float64, order="F"))
                factors = (lu, pivots) if pivots is not None and np.isfinite(lu.diagonal()).all() else ()  # type: ignore[assignment]
            self._factors = factors
        return self._factors

    def _solved(self, columns: Any, transposed: bool) -> Any:
        lapack: Any = find_lapack()
        return lapack.solve(*self._factors, columns, transposed=transposed)

    def solve(self, b: Any, transposed: bool = False) -> Any:
        """Solve for a matrix or a vector `b` of float64."""
        if len(b) != len(self.matrix) or not b.size or not self._factored():
            return np.linalg.solve(self.matrix.T if transposed else self.matrix, b)
        return np.ascontiguousarray(self._solved(np.array(b, np.float64, order="F"), transposed))

    def inv(self) -> Any:
        """The inverse, computed as NumPy does it.

        LAPACK's `getri` does less arithmetic, but is far slower on a busy machine.
        """
        if not self._factored():
            return np.linalg.inv(self.matrix)
        return self._solved(np.eye(len(self.matrix), order="F"), transposed=True).T

    def inverse(self) -> Any:
        """The inverse for an adjoint, which never raises and never writes to it."""
        if self._inverse is None:
            self._inverse = self.inv() if self._factored() else inverse(self.matrix)
        return self._inverse

    def slogdet(self) -> tuple[Any, Any]:
        if not self._factored():
            return np.linalg.slogdet(self.matrix)
        lu, pivots = self._factors
        diagonal = lu.diagonal()
        flips = np.count_nonzero(pivots != np.arange(1, len(lu) + 1)) + np.count_nonzero(diagonal < 0)
        return np.float64(-1.0 if flips % 2 else 1.0), np.log(np.abs(diagonal)).sum()
