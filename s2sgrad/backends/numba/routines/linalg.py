"""Products and systems of matrices, on grids. Large ones go to BLAS and LAPACK."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import separate
from s2sgrad.backends.numba.routines.instructions import grid_at, require
from s2sgrad.backends.numba.routines.machine import on_stack
from s2sgrad.backends.numba.routines.ufuncs import gufunc
from s2sgrad.backends.numba.runtime.failures import Deoptimize

MOST_PRODUCTS, MOST_ROWS = 8000, 16


_PRODUCTS = {np.dtype(code).type: f"{code}{code}->{code}" for code in "fdFD"}


@separate
def multiply(out: Any, a: Any, b: Any) -> None:
    """`out[...] = a @ b`"""
    (rows, inner), columns = a.shape, b.shape[1]
    if rows * columns > MOST_PRODUCTS or rows * columns * inner > MOST_PRODUCTS:
        gufunc("numpy.matmul", _PRODUCTS[out.dtype], (rows, inner, columns), a, b, out)
    else:
        multiply_small(out, a, b)


def multiply_small(out: Any, a: Any, b: Any) -> None:
    """The same, written where it is called, so that the lengths that are known there unroll its loops."""
    (rows, inner), columns = a.shape, b.shape[1]
    for i in range(rows):
        for j in range(columns):
            total = out.dtype(0) * 1.0  # in double precision
            for k in range(inner):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def _by_lapack(b: Any, a: Any, with_determinant: bool) -> tuple[float, float]:
    sign, logarithm = grid_at(on_stack(1), np.float64, ()), grid_at(on_stack(1), np.float64, ())
    sign[()] = logarithm[()] = 0.0
    if b.shape[1] > 0:
        gufunc("numpy.linalg._umath_linalg.solve", "dd->d", b.shape, a, b, b)
        require(b[0, 0] == b[0, 0], Deoptimize)
    if with_determinant:
        gufunc("numpy.linalg._umath_linalg.slogdet", "d->dd", (a.shape[0],), a, sign, logarithm)
    return sign[()], logarithm[()]


@separate
def solve(b: Any, a: Any, with_determinant: bool) -> tuple[float, float]:
    """Overwrite `b` with the solution of `a @ x == b`, using up `a`. Gives the determinant, for `scaled`.

    What is singular to rounding, or not finite, is left to Python, where LAPACK decides whether it is an error.
    """
    return _by_lapack(b, a, with_determinant) if b.shape[0] > MOST_ROWS else solve_small(b, a)


def solve_small(b: Any, a: Any) -> tuple[float, float]:
    n, columns = b.shape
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
        require(abs(determinant) > 1e-290 and math.isfinite(determinant), Deoptimize)  # lost digits do not come back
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
    return determinant, 0.0


def scaled(factor: float, logarithm: float) -> float:
    return factor if logarithm == 0.0 else factor * math.exp(logarithm)


def signed_logarithm(factor: float, logarithm: float) -> tuple[float, float]:
    """What `slogdet` gives for the determinant `scaled(factor, logarithm)`."""
    return np.sign(factor), logarithm + math.log(abs(factor))
