"""Pieces of the derivatives of SciPy's solvers and matrix functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy.linalg import inverse


def solve_transposed(a: Any, d: Any, trans: Any, lower: Any, unit_diagonal: Any) -> Any:
    """The adjoint of the right-hand side of `solve_triangular`."""
    matrix = np.conj(a) if trans in (2, "C") else a
    return linalg.solve_triangular(matrix, d, int(trans in (0, "N")), lower, unit_diagonal, check_finite=False)


def _triangle(a: Any, lower: Any, unit_diagonal: Any) -> Any:
    return np.tril(a, -int(unit_diagonal)) if lower else np.triu(a, int(unit_diagonal))


def _turned(a: Any, trans: Any) -> Any:
    return a if trans in (0, "N") else a.T if trans in (1, "T") else np.conj(a.T)


def triangle_applied(a: Any, trans: Any, lower: Any, unit_diagonal: Any) -> Any:
    """The part of `a` that `solve_triangular` reads, as it multiplies the solution."""
    return _turned(_triangle(a, lower, unit_diagonal), trans)


def triangular_by_matrix(d_b: Any, x: Any, trans: Any, lower: Any, unit_diagonal: Any) -> Any:
    return _triangle(_turned(-np.outer(d_b, x) if x.ndim == 1 else -(d_b @ x.T), trans), lower, unit_diagonal)


def solve_banded(ab: Any, b: Any, below: int, above: int, check_finite: bool) -> Any:
    """`scipy.linalg.solve_banded`, with the arguments that have gradients first."""
    return linalg.solve_banded((below, above), ab, b, check_finite=check_finite)


def _band_rows(size: int, below: int, above: int) -> tuple[Any, Any]:
    """The row of the matrix that each element of its bands lies in, and whether there is such a row."""
    rows = np.arange(-above, below + 1)[:, None] + np.arange(size)
    return rows % size, (rows >= 0) & (rows < size)


def transposed_bands(ab: Any, below: int, above: int) -> Any:
    """The unused corners go to the unused corners."""
    return np.take_along_axis(ab[::-1], _band_rows(ab.shape[1], above, below)[0], 1)


def banded_product(ab: Any, x: Any, below: int, above: int) -> Any:
    columns, used = _band_rows(len(x), above, below)
    by_row = np.where(used, transposed_bands(ab, below, above), 0.0)
    return np.sum((by_row if x.ndim == 1 else by_row[:, :, None]) * x[columns], axis=0)


def banded_by_matrix(d_b: Any, x: Any, below: int, above: int) -> Any:
    rows, used = _band_rows(len(x), below, above)
    terms = d_b[rows] * x
    return np.where(used, -(terms if x.ndim == 1 else np.sum(terms, axis=2)), 0.0)


def pivoted_rows(pivots: Any) -> Any:
    """The order that LAPACK's swaps leave the rows in."""
    rows = list(range(len(pivots)))
    for row, other in enumerate(pivots):
        rows[row], rows[other] = rows[other], rows[row]
    return rows


def check_solved(newton_step: Any, solution: Any) -> None:
    if not np.max(np.abs(newton_step), initial=0.0) <= 1e-3 * np.max(np.abs(solution), initial=0.0) + 1e-12:
        raise Refusal("what SciPy gives here does not solve the equation", "Give it floats, scaled to be nearer to 1.")


def _unit_lower(lu: Any) -> Any:
    return np.tril(lu, -1) + np.eye(len(lu), dtype=lu.dtype)


def _pivots_inverted(lu: Any) -> Any:
    """The inverse of the upper factor, but for its last column. The last pivot divides nothing, and may be 0."""
    is_last = np.arange(len(lu)) == len(lu) - 1
    return inverse(np.where(is_last[:, None] & is_last, 1, np.triu(lu)))


def lu_tangent(t: Any, lu: Any) -> Any:
    """`t` has its rows in the order of the factors."""
    half = linalg.solve_triangular(lu, t, 0, True, True, check_finite=False)
    below = np.tril(half @ _pivots_inverted(lu), -1)
    return _unit_lower(lu) @ below + np.triu(half - below @ np.triu(lu))


def lu_adjoint(d: Any, lu: Any) -> Any:
    d_below = np.tril(_unit_lower(lu).T @ np.tril(d, -1) - np.triu(d) @ np.triu(lu).T, -1)
    d_half = np.triu(d) + d_below @ _pivots_inverted(lu).T
    return linalg.solve_triangular(lu, d_half, 1, True, True, check_finite=False)


def derivative_of(function: Any, a: Any, direction: Any) -> Any:
    """That of an analytic function is the corner of its value at a block triangle.

    The direction is scaled to about 1 first, since a large corner would cost accuracy.
    """
    size = stop_gradient(np.max(np.abs(direction), (-2, -1), keepdims=True, initial=0.0))
    scale, n = np.where(size > 0, size, 1.0), a.shape[-1]
    top, bottom = np.concatenate((a, direction / scale), -1), np.concatenate((np.zeros_like(a), a), -1)
    return function(np.concatenate((top, bottom), -2))[..., :n, n:] * scale


def diagonal_blocks(d: Any, *blocks: Any) -> list[Any]:
    pieces, row, column = [], 0, 0
    for block in blocks:
        height, width = np.atleast_2d(block).shape
        pieces.append(d[row : row + height, column : column + width].reshape(np.shape(block)))
        row, column = row + height, column + width
    return pieces
