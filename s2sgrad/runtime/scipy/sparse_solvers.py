"""Sparse systems that are factorised once, for the solution and for all its derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from s2sgrad.runtime.sparse_storage import filled


def factorised(matrix: Any, *args: Any, **kwargs: Any) -> Any:
    """SuperLU sorts what it is given, so it is given a copy."""
    return linalg.splu(matrix.tocsc(copy=True), *args, **kwargs)


def factorised_for(matrix: Any, b: Any, ordering: Any) -> Any:
    """The factors in the precision that `spsolve` would use; `None` for a singular matrix, where that only warns."""
    precision = np.finfo(np.result_type(matrix.dtype, b.dtype, np.float32)).dtype
    try:
        return factorised(matrix.astype(np.result_type(matrix.dtype, precision), copy=False), ordering)
    except RuntimeError:
        return None


def solved_by(b: Any, factors: Any, transposed: bool) -> Any:
    """SuperLU takes only what it can cast safely, and an adjoint may be wider than the matrix."""
    trans = "T" if transposed else "N"
    try:
        return factors.solve(b, trans)
    except TypeError:
        dtype = factors.U.dtype
        if np.iscomplexobj(b) and dtype.kind != "c":
            return solved_by(b.real, factors, transposed) + 1j * solved_by(b.imag, factors, transposed)
        return factors.solve(b.astype(dtype), trans)


def solved(data: Any, b: Any, layout: Any, factors: Any, transposed: bool) -> Any:
    """Solve with the matrix that holds `data` at the positions of `layout`, or with its `factors` if it has them."""
    if factors is not None:
        return solved_by(b, factors, transposed)
    matrix = filled(layout, data).tocsc(copy=True)
    return linalg.spsolve(matrix.T if transposed else matrix, b).reshape(b.shape)
