"""The exponential of a small matrix, real or complex, in double precision."""

from __future__ import annotations

from typing import Any

from s2sgrad.backends.numba.emit.emitter import separate
from s2sgrad.backends.numba.routines.instructions import lanes

MOST_ROWS, MOST_NORM = 24, 64.0
"""Beyond this norm, so many squarings would lose digits that SciPy's choice of them keeps."""
_SCALED_NORM = 0.5
_NEGLIGIBLE = 2.0**-56


@separate
def norm_of(a: Any) -> float:
    """A bound on the 1-norm, which is `nan` if an element is."""
    largest = 0.0
    for j in range(a.shape[1]):
        total = 0.0
        for i in range(a.shape[0]):
            total += abs(a[i, j].real) + abs(a[i, j].imag)
        largest = largest if total <= largest or largest != largest else total
    return largest


@separate
def _product(out: Any, a: Any, b: Any, factor: float, diagonal: float) -> None:
    """`out[...] = factor * a @ b + diagonal * eye`"""
    n = out.shape[0]
    for i in range(n):
        for j in lanes(n):
            out[i, j] = diagonal * (i == j)
        for k in range(n):
            scaled = a[i, k] * factor
            if scaled != 0:
                for j in lanes(n):
                    out[i, j] += scaled * b[k, j]


@separate
def expm(out: Any, spare: Any, a: Any, norm: float) -> None:
    """Taylor's series by Horner's scheme, for the matrix scaled by a power of two; then as many squarings."""
    scale, squarings = 1.0, 0
    while norm * scale > _SCALED_NORM:
        scale, squarings = 0.5 * scale, squarings + 1
    degree, term = 1, 1.0
    while term > _NEGLIGIBLE or degree < min(a.shape[0], 8):  # a term is judged against the first, which may be all
        degree += 1
        term *= norm * scale / degree
    this, other = (out, spare) if (degree + squarings) % 2 == 0 else (spare, out)
    _product(this, a, a, 0.0, 1.0)
    for k in range(degree, 0, -1):
        _product(other, a, this, scale / k, 1.0)
        this, other = other, this
    for _ in range(squarings):
        _product(other, this, this, 1.0, 0.0)
        this, other = other, this
