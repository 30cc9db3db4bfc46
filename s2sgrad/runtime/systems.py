"""Adjoints of SciPy's solvers and matrix functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.runtime.matrices import cholesky_adjoint


def solve_transposed(a: Any, d: Any, trans: Any, lower: Any, unit_diagonal: Any) -> Any:
    """The adjoint of the right-hand side of `solve_triangular`."""
    matrix = np.conj(a) if trans in (2, "C") else a
    return linalg.solve_triangular(matrix, d, int(trans in (0, "N")), lower, unit_diagonal, check_finite=False)


def triangular_by_matrix(d_b: Any, x: Any, trans: Any, lower: Any, unit_diagonal: Any) -> Any:
    whole = -np.outer(d_b, x) if x.ndim == 1 else -(d_b @ x.T)
    whole = whole if trans in (0, "N") else whole.T if trans in (1, "T") else np.conj(whole.T)
    return np.tril(whole, -int(unit_diagonal)) if lower else np.triu(whole, int(unit_diagonal))


def cho_factor_adjoint(d: Any, c: Any, a: Any, lower: Any) -> Any:
    """The other triangle of the factor holds either zeros or what `a` had there."""
    if not lower:
        return cho_factor_adjoint(d.mT, c.mT, a.mT, True).mT
    return cholesky_adjoint(d, np.tril(c)) + np.triu(np.where(c == a, d, 0), 1)


def solve_banded_transposed(l_and_u: Any, ab: Any, d: Any) -> Any:
    below, above = l_and_u
    flipped = np.stack([np.roll(ab[above + offset], offset) for offset in range(below, -above - 1, -1)])
    return linalg.solve_banded((above, below), flipped, d, check_finite=False)


def banded_by_matrix(l_and_u: Any, d_b: Any, x: Any) -> Any:
    below, above = l_and_u
    n = len(x)
    d_b, x = d_b.reshape(n, -1), x.reshape(n, -1)
    bands = np.zeros((below + above + 1, n), np.result_type(d_b, x))
    for offset in range(-above, below + 1):
        columns = np.arange(max(-offset, 0), min(n - offset, n))
        bands[above + offset, columns] = -np.sum(d_b[columns + offset] * x[columns], axis=1)
    return bands


def lu_solve(b: Any, lu: Any, pivots: Any, trans: int) -> Any:
    return linalg.lu_solve((lu, pivots), b, trans)


def expm_adjoint(d: Any, a: Any) -> Any:
    if a.ndim > 2:
        return np.stack([expm_adjoint(*pair) for pair in zip(d, a, strict=True)])
    return linalg.expm_frechet(a.T, d, compute_expm=False, check_finite=False)


def diagonal_blocks(d: Any, *blocks: Any) -> list[Any]:
    pieces, row, column = [], 0, 0
    for block in blocks:
        height, width = np.atleast_2d(block).shape
        pieces.append(d[row : row + height, column : column + width].reshape(np.shape(block)))
        row, column = row + height, column + width
    return pieces
