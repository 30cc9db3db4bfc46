"""One LU factorisation of a matrix, for all that a function and its adjoint ask of it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from s2sgrad.runtime.matrices import inverse

_SMALLEST = 24
"""Below this order a factorisation costs less than the calls around it."""


@functools.cache
def _lapack(dtype: np.dtype[Any]) -> Any:
    """NumPy does not give out its factors, so they are only kept where SciPy is installed."""
    try:
        from scipy.linalg import get_lapack_funcs
    except ImportError:
        return None
    return get_lapack_funcs(("getrf", "getrs"), dtype=dtype)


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
            if _SMALLEST <= len(a) == a.shape[1] and _lapack(a.dtype) is not None:
                lu, pivots, singular = _lapack(a.dtype)[0](a)
                factors = () if singular or not np.isfinite(lu.diagonal()).all() else (lu, pivots)  # type: ignore[assignment]
            self._factors = factors
        return self._factors

    def solve(self, b: Any, transposed: bool = False) -> Any:
        """With a matrix or a vector `b`, of float64."""
        if len(b) != len(self.matrix) or not b.size or not self._factored():
            return np.linalg.solve(self.matrix.T if transposed else self.matrix, b)
        return np.ascontiguousarray(_lapack(b.dtype)[1](*self._factors, b, trans=int(transposed))[0])

    def inv(self) -> Any:
        """As NumPy does it. LAPACK's `getri` does less arithmetic, but is far slower on a busy machine."""
        if not self._factored():
            return np.linalg.inv(self.matrix)
        identity = np.eye(len(self.matrix)).T  # in LAPACK's order, so that the inverse takes its place with no copy
        return _lapack(identity.dtype)[1](*self._factors, identity, trans=1, overwrite_b=True)[0].T

    def inverse(self) -> Any:
        """For an adjoint, which never raises and never writes to it."""
        if self._inverse is None:
            self._inverse = self.inv() if self._factored() else inverse(self.matrix)
        return self._inverse

    def slogdet(self) -> tuple[Any, Any]:
        if not self._factored():
            return np.linalg.slogdet(self.matrix)
        lu, pivots = self._factors
        diagonal = lu.diagonal()
        flips = np.count_nonzero(pivots != np.arange(len(lu))) + np.count_nonzero(diagonal < 0)
        return np.float64(-1.0 if flips % 2 else 1.0), np.log(np.abs(diagonal)).sum()
