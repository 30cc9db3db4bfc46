"""The factorisations of `scipy.linalg`. Where NumPy has the same one, its derivatives serve, with SciPy's values."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.numpy import linalg as plain
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.samples import Draw, call, complex_normal, normal
from s2sgrad.rules.scipy.linalg import DEFINITE, require_matrix
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.numpy.linalg import cholesky_tangent, from_triangle
from s2sgrad.runtime.scipy.linalg import lu_adjoint, lu_tangent, pivoted_rows, transposed_bands

TRIANGLES = [call(DEFINITE), call(DEFINITE, lower=True)]


def _cholesky_tangent(t: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    return cholesky_tangent(t, out) if lower else cholesky_tangent(t.mT, out.mT).mT


@reverse(linalg.cholesky, shape=shapes.unchanged, tangent=_cholesky_tangent, samples=TRIANGLES)
def cholesky(d: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    return plain.cholesky(d, out, a, upper=not lower)


@composite(linalg.cho_factor, typed=False, samples=TRIANGLES)
def cho_factor(a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    """The other triangle of the factor holds what `a` had there."""
    require_matrix(a)
    return linalg.cholesky(a, lower, check_finite=check_finite) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@composite(
    linalg.cholesky_banded,
    samples=[
        call(Draw(lambda rng: rng.uniform(-1, 1, (2, 3)) + np.array([[0.0], [4.0]]))),
        call(Draw(lambda rng: rng.uniform(-1, 1, (3, 4)) + np.array([[6.0], [0.0], [0.0]])), lower=True),
    ],
)
def cholesky_banded(ab: Array, *, lower: bool = False, check_finite: bool = True) -> Array:
    """The factor is made one column at a time, so that the cost stays that of a band.

    The unused corner keeps what `ab` has there.
    """
    expected, given = plainly(linalg.cholesky_banded, ab, lower=lower, check_finite=check_finite), as_array(ab)
    reach, size = len(given) - 1, given.shape[1]
    bands = np.array(given if lower else transposed_bands(given, 0, reach))
    for column in range(size):
        count = min(reach + 1, size - column)
        root = np.sqrt(np.real(bands[0, column]))
        bands[0, column], bands[1:count, column] = root, bands[1:count, column] / root
        for step in range(1, count):
            bands[: count - step, column + step] -= bands[step:count, column] * np.conj(bands[step, column])
    return pinned(bands if lower else transposed_bands(bands, reach, 0), expected)


def _require_square(a: Array) -> None:
    if np.ndim(a) != 2 or a.shape[0] != a.shape[1]:
        unsupported("unless the matrix is square")


def _lu_tangent(t: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    _require_square(a)
    return lu_tangent(t[_rows(out[1])], out[0]), np.zeros(out[1].shape)


def _rows(pivots: Any) -> Any:
    return typed(plainly(pivoted_rows, pivots), np.intp, 1)


@reverse(linalg.lu_factor, outputs=2, tangent=_lu_tangent, samples=[call(normal(3, 3)), call(complex_normal(3, 3))])
def lu_factor(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    _require_square(a)
    return lu_adjoint(d[0], out[0])[np.argsort(_rows(out[1]))]


@composite(linalg.lu, typed=False, samples=[call(normal(3, 3)), call(normal(3, 3), permute_l=True)])
def lu(a: Array, permute_l: bool = False, *, check_finite: bool = True) -> Array:
    packed, pivots = linalg.lu_factor(a, check_finite=check_finite)
    identity, back = np.eye(len(packed), dtype=np.real(packed).dtype), np.argsort(_rows(pivots))
    lower, upper = np.tril(packed, -1) + identity, np.triu(packed)
    return (lower[back], upper) if permute_l else (identity[back], lower, upper)


@composite(linalg.qr, typed=False, samples=[call(normal(3, 2), mode="economic"), call(normal(2, 3))])
def qr(a: Array, *, mode: str = "full", check_finite: bool = True) -> Array:
    matrix, expected = as_array(a), plainly(linalg.qr, a, mode=mode, check_finite=check_finite)
    if mode != "economic" and (mode != "full" or matrix.shape[-2] > matrix.shape[-1]):
        unsupported('for a tall matrix, or in another mode, without mode="economic"')
    q, r = np.linalg.qr(matrix)
    return pinned(q, expected[0]), pinned(r, expected[1])


@composite(
    linalg.svd,
    typed=False,
    samples=[call(normal(3, 2), full_matrices=False), call(complex_normal(2, 3), compute_uv=False)],
)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True) -> Array:
    """NumPy's rule serves, since both libraries call the same routine of LAPACK."""
    if check_finite:
        plainly(np.asarray_chkfinite, a)
    if not compute_uv:
        return np.linalg.svdvals(a)
    u, s, vh = np.linalg.svd(a, full_matrices)
    return u, s, vh


@composite(linalg.svdvals, samples=[call(normal(3, 2))])
def svdvals(a: Array, *, check_finite: bool = True) -> Array:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _standard_form(a: Array, b: Array, lower: bool) -> Array:
    """A matrix with the eigenvalues of the pair, and the Cholesky factor of `b` that made it."""
    require_matrix(a)
    root = np.linalg.cholesky(b if lower else np.conj(as_array(b).T))
    half = linalg.solve_triangular(root, from_triangle(as_array(a), lower), lower=True)
    return linalg.solve_triangular(root, np.conj(half.T), lower=True), root


def _chosen(values: Array, subset: Any) -> Array:
    return values if subset is None else values[..., int(subset[0]) : int(subset[1]) + 1]


@composite(
    linalg.eigvalsh,
    samples=[call(normal(3, 3)), call(complex_normal(3, 3), DEFINITE, lower=False, subset_by_index=(0, 1))],
)
def eigvalsh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Option = None,
) -> Array:
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    expected = plainly(linalg.eigvalsh, a, b, **options)
    values = (
        np.linalg.eigvalsh(a, "L" if lower else "U")
        if b is None
        else np.linalg.eigvalsh(_standard_form(a, b, lower)[0])
    )
    return pinned(_chosen(values, subset_by_index), expected)


def _eigenpairs(values: Array, vectors: Array, subset: Any, expected: Any) -> Array:
    chosen = _chosen(vectors, subset)
    if np.iscomplexobj(chosen):
        unsupported("for the vectors of a complex matrix, unlike `numpy.linalg.eigh`")
    signs = np.sign(np.sum(chosen * pinned(np.zeros_like(chosen), expected[1]), -2, keepdims=True))
    return pinned(_chosen(values, subset), expected[0]), pinned(chosen * signs, expected[1])


def _squares(found: Any) -> Any:
    """A vector may change its sign at the smallest step, which differences cannot follow."""
    return found[0], found[1] * found[1][:1]


@composite(
    linalg.eigh,
    typed=False,
    samples=[
        call(normal(3, 3)).then(_squares),
        call(normal(3, 3), DEFINITE, lower=False, subset_by_index=[1, 2]).then(_squares),
        call(normal(3, 3), eigvals_only=True),
    ],
)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Option = None,
) -> Array:
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    if eigvals_only:
        return eigvalsh(a, b, **options)
    expected = plainly(linalg.eigh, a, b, **options)
    if b is None:
        values, vectors = np.linalg.eigh(a, "L" if lower else "U")
        return _eigenpairs(values, vectors, subset_by_index, expected)
    standard, root = _standard_form(a, b, lower)
    values, vectors = np.linalg.eigh(standard)
    return _eigenpairs(values, linalg.solve_triangular(root, vectors, "C", lower=True), subset_by_index, expected)


@composite(
    linalg.eigh_tridiagonal,
    typed=False,
    samples=[call(normal(3), normal(2)).then(_squares), call(normal(4), normal(3), True, "i", (0, 1))],
)
def eigh_tridiagonal(
    d: Array, e: Array, eigvals_only: bool = False, select: str = "a", select_range: Any = None
) -> Array:
    """The derivatives cost as much as those of a dense matrix."""
    if select != "a" and select != "i":
        unsupported("for eigenvalues that are selected by value")
    expected = plainly(linalg.eigh_tridiagonal, d, e, eigvals_only, select, select_range)
    matrix, subset = np.diag(d) + np.diag(e, -1), select_range if select == "i" else None
    if eigvals_only:
        return pinned(_chosen(np.linalg.eigvalsh(matrix), subset), expected)
    values, vectors = np.linalg.eigh(matrix)
    return _eigenpairs(values, vectors, subset, expected)
