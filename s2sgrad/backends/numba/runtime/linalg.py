"""Products and systems of matrices, on grids. Numba compiles these into the kernels that call them.

Each hands large matrices to NumPy, by a `request` to the frame that `memory` belongs to.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.checks import Deoptimize
from s2sgrad.backends.numba.runtime.instructions import from_python, require

MOST_PRODUCTS, MOST_ROWS = 8000, 16


def multiply(out: Any, a: Any, b: Any, memory: Any, request: int) -> None:
    """`out[...] = a @ b`"""
    (rows, inner), columns = a.shape, b.shape[1]
    if rows * columns > MOST_PRODUCTS or rows * columns * inner > MOST_PRODUCTS:
        from_python(memory, request, np.float64, (0,), out, a, b)
        return
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def solve(b: Any, a: Any, memory: Any, request: int) -> tuple[float, float]:
    """Overwrite `b` with the solution of `a @ x == b`, using up `a`. Gives what `slogdet` does.

    What is singular to rounding, or not finite, is left to Python, where LAPACK decides whether it is an error.
    """
    n, columns = b.shape
    if n > MOST_ROWS:
        answer = from_python(memory, request, np.float64, (0,), b, a)
        return answer[0], answer[1]
    determinant, largest = 1.0, 0.0
    for k in range(n):
        best = k
        for i in range(k, n):
            largest = max(largest, abs(a[k, i]))
            if abs(a[i, k]) > abs(a[best, k]):
                best = i
        pivot = a[best, k]
        require(abs(pivot) > 1e-13 * largest, Deoptimize)
        determinant *= pivot if best == k else -pivot
        require(1e-290 < abs(determinant) < math.inf, Deoptimize)  # digits that it loses now do not come back
        for j in range(k, n):
            a[best, j], a[k, j] = a[k, j], a[best, j]
        for j in range(columns):
            b[best, j], b[k, j] = b[k, j], b[best, j]
        for i in range(k + 1, n):
            factor = a[i, k] / pivot
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            for j in range(columns):
                b[i, j] -= factor * b[k, j]
    for k in range(n - 1, -1, -1):
        for j in range(columns):
            total = b[k, j]
            for i in range(k + 1, n):
                total -= a[k, i] * b[i, j]
            b[k, j] = total / a[k, k]
    return math.copysign(1.0, determinant), math.log(abs(determinant))
