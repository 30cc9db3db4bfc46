"""The linear systems of `scipy.linalg`, and the matrices that it builds."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.numpy import linalg as plain
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.numpy.elementwise import scaled_norm
from s2sgrad.rules.samples import Draw, call, complex_normal, normal, positive_definite, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.scipy import linalg as systems

DEFINITE = positive_definite(3, 3)


def require_matrix(a: Array) -> None:
    if np.ndim(a) != 2:
        unsupported("for a stack of matrices")


def _require_one_system(a: Array, b: Array) -> None:
    if np.ndim(a) != 2 or np.ndim(b) > 2:
        unsupported("for a stack of systems, unlike `numpy.linalg.solve`")


def _solve_tangent(t: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True) -> Array:
    _require_one_system(a, b)
    return np.linalg.solve(a, t[1] - t[0] @ out)


@reverse(
    linalg.solve,
    inputs=2,
    tangent=_solve_tangent,
    samples=[call(normal(3, 3), normal(3)), call(complex_normal(2, 2), normal(2, 3))],
)
def solve(d: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True) -> Array:
    _require_one_system(a, b)
    return plain.solve(d, out, a, b)


def _as_read(a: Array, lower: bool, structure: str) -> Array:
    """The matrix that SciPy takes `a` for."""
    if structure in ("sym", "symmetric"):
        return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    if structure in ("her", "hermitian"):
        strict = np.tril(a, -1) if lower else np.triu(a, 1)
        return strict + np.conj(strict.mT) + np.real(np.tril(np.triu(a)))
    if structure in ("diagonal", "tridiagonal"):
        reach = int(structure == "tridiagonal")
        return np.tril(np.triu(a, -reach), reach)
    if structure not in ("gen", "general", "banded"):
        unsupported("with this `assume_a`")
    return a


@composite(
    linalg.solve,
    samples=[
        call(DEFINITE, normal(3), assume_a="pos"),
        call(complex_normal(3, 3), normal(3, 2), True, assume_a="sym"),
        call(complex_normal(3, 3), normal(3), assume_a="her"),
        call(normal(3, 3), normal(3), assume_a="gen", transposed=True),
    ],
)
def solve_with_structure(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: Option = None,
    transposed: bool = False,
) -> Array:
    if assume_a in ("pos", "positive definite"):
        factor = linalg.cholesky(a, lower, check_finite=check_finite)
        return cho_solve((np.conj(factor) if transposed else factor, lower), b, check_finite=check_finite)
    if assume_a in ("lower triangular", "upper triangular"):
        return linalg.solve_triangular(a, b, int(transposed), assume_a == "lower triangular", check_finite=check_finite)
    whole = as_array(a) if assume_a is None else _as_read(as_array(a), lower, assume_a)
    return linalg.solve(whole.mT if transposed else whole, b, check_finite=check_finite)


def _triangular_tangent(
    t: Array,
    out: Array,
    a: Array,
    b: Array,
    trans: Option = 0,
    lower: Option = False,
    unit_diagonal: Option = False,
    *,
    check_finite: bool = True,
) -> Array:
    _require_one_system(a, b)
    moved = t[1] - systems.triangle_applied(t[0], trans, lower, unit_diagonal) @ out
    return linalg.solve_triangular(a, moved, trans, lower, unit_diagonal, check_finite=False)


@reverse(
    linalg.solve_triangular,
    inputs=2,
    selects=True,
    tangent=_triangular_tangent,
    samples=[
        call(DEFINITE, normal(3), lower=True),
        call(DEFINITE, normal(3, 2), "T"),
        call(complex_normal(3, 3), complex_normal(3), 2, True, True),
    ],
)
def solve_triangular(
    d: Array,
    out: Array,
    a: Array,
    b: Array,
    trans: Option = 0,
    lower: Option = False,
    unit_diagonal: Option = False,
    *,
    check_finite: bool = True,
) -> Array:
    _require_one_system(a, b)
    d_b = systems.solve_transposed(a, d, trans, lower, unit_diagonal)
    return systems.triangular_by_matrix(d_b, out, trans, lower, unit_diagonal), d_b


@composite(linalg.cho_solve, samples=[call((DEFINITE, True), normal(3)), call((DEFINITE, False), complex_normal(3, 2))])
def cho_solve(c_and_lower: Any, b: Array, *, check_finite: bool = True) -> Array:
    c, given = c_and_lower
    lower = bool(given)
    half = linalg.solve_triangular(c, b, 0 if lower else 2, lower, check_finite=check_finite)
    return linalg.solve_triangular(c, half, 2 if lower else 0, lower, check_finite=False)


_PIVOTS = np.array([2, 2, 2], np.int32)


@composite(
    linalg.lu_solve, samples=[call((DEFINITE, _PIVOTS), normal(3)), call((DEFINITE, _PIVOTS), complex_normal(3, 2), 2)]
)
def lu_solve(lu_and_piv: Any, b: Array, trans: int = 0, *, check_finite: bool = True) -> Array:
    lu, pivots = lu_and_piv
    rows = typed(plainly(systems.pivoted_rows, pivots), np.intp, 1)
    if trans == 0:
        half = linalg.solve_triangular(lu, as_array(b)[rows], 0, True, True, check_finite=check_finite)
        return linalg.solve_triangular(lu, half, check_finite=False)
    half = linalg.solve_triangular(lu, b, trans, check_finite=check_finite)
    return linalg.solve_triangular(lu, half, trans, True, True, check_finite=False)[np.argsort(rows)]


# Banded systems

_BANDS = Draw(lambda rng: rng.normal(size=(4, 5)) + np.array([[0], [5], [0], [0]]))


def _banded_tangent(t: Array, out: Array, ab: Array, b: Array, below: int, above: int, check_finite: bool) -> Array:
    _require_one_system(ab, b)
    return systems.solve_banded(ab, t[1] - systems.banded_product(t[0], out, below, above), below, above, False)


@reverse(
    systems.solve_banded,
    inputs=2,
    selects=True,
    tangent=_banded_tangent,
    samples=[call(_BANDS, normal(5), 2, 1, True), call(uniform(1, 2, 3, 2), complex_normal(2, 2), 1, 1, False)],
)
def solve_banded_back(d: Array, out: Array, ab: Array, b: Array, below: int, above: int, check_finite: bool) -> Array:
    _require_one_system(ab, b)
    d_b = systems.solve_banded(systems.transposed_bands(ab, below, above), d, above, below, False)
    return systems.banded_by_matrix(d_b, out, below, above), d_b


@composite(linalg.solve_banded, samples=[call((2, 1), _BANDS, normal(5))])
def solve_banded(l_and_u: Any, ab: Array, b: Array, *, check_finite: bool = True) -> Array:
    return systems.solve_banded(ab, b, int(l_and_u[0]), int(l_and_u[1]), check_finite)


def _half_bands(main: int) -> Draw:
    """A sample of the bands of a positive definite matrix, with its diagonal in row `main`."""
    return Draw(lambda rng: rng.uniform(-1, 1, (3, 4)) + 6.0 * (np.arange(3) == main)[:, None])


def _mirrored(half: Any, lower: bool) -> Any:
    """The bands of the conjugate transpose of a triangular matrix."""
    reach = len(half) - 1
    return np.conj(systems.transposed_bands(half, reach if lower else 0, 0 if lower else reach))


@composite(
    linalg.solveh_banded, samples=[call(_half_bands(2), normal(4)), call(_half_bands(0), normal(4, 2), lower=True)]
)
def solveh_banded(ab: Array, b: Array, *, lower: bool = False, check_finite: bool = True) -> Array:
    expected = plainly(linalg.solveh_banded, ab, b, lower=lower, check_finite=check_finite)
    half = as_array(ab)
    upper, under = (_mirrored(half, True), half) if lower else (half, _mirrored(half, False))
    whole = np.concatenate((upper[:-1], np.real(upper[-1:]), under[1:]))
    return pinned(systems.solve_banded(whole, b, len(half) - 1, len(half) - 1, False), expected)


@composite(
    linalg.cho_solve_banded, samples=[call((_half_bands(2), False), normal(4)), call((_half_bands(0), True), normal(4))]
)
def cho_solve_banded(cb_and_lower: Any, b: Array, *, check_finite: bool = True) -> Array:
    half, lower = as_array(cb_and_lower[0]), bool(cb_and_lower[1])
    upper, under = (_mirrored(half, True), half) if lower else (half, _mirrored(half, False))
    between = systems.solve_banded(under, b, len(half) - 1, 0, check_finite)
    return systems.solve_banded(upper, between, 0, len(half) - 1, False)


# Inverses, determinants and norms, whose rules are NumPy's


@reverse(
    linalg.inv,
    shape=shapes.unchanged,
    tangent=lambda t, out, a, *, check_finite=True: -(out @ t @ out),
    samples=[call(normal(3, 3))],
)
def inv(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return plain.inv(d, out, a)


@reverse(
    linalg.det,
    tangent=lambda t, out, a, *, check_finite=True: plain.det_tangent(t, out, a),
    samples=[call(normal(3, 3))],
)
def det(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return plain.det(d, out, a)


@composite(linalg.pinv, samples=[call(normal(3, 2))])
def pinv(a: Array, *, check_finite: bool = True) -> Array:
    matrix = as_array(a)
    return pinned(
        np.linalg.pinv(matrix, max(matrix.shape[-2:]) * np.finfo(matrix.dtype).eps),
        plainly(linalg.pinv, a, check_finite=check_finite),
    )


@composite(linalg.norm, samples=[call(normal(3)), call(normal(2, 3), 1, 0)])
def norm(a: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False, check_finite: bool = True) -> Array:
    if check_finite:
        plainly(np.asarray_chkfinite, a)
    if axis is None and not keepdims and np.ndim(a) == 1 and (ord is None or ord == 2):
        return float(scaled_norm(as_array(a)))
    return np.linalg.norm(a, ord, axis, keepdims)


@composite(linalg.lstsq, typed=False, samples=[call(normal(4, 2), normal(4)).then(lambda found: (found[0], found[3]))])
def lstsq(a: Array, b: Array, *, check_finite: bool = True) -> Array:
    expected = plainly(linalg.lstsq, a, b, check_finite=check_finite)
    x, residues, _, singular = np.linalg.lstsq(a, b, -1)
    residues = residues[0] if np.ndim(b) == 1 and len(residues) > 0 else residues
    return pinned(x, expected[0]), residues, int(expected[2]), singular


# Special matrices


@reverse(linalg.block_diag, inputs=-1, linear=True, samples=[call(normal(2, 2), normal(), normal(3))])
def block_diag(d: Array, out: Array, *arrs: Any) -> Array:
    require_matrix(d)
    return systems.diagonal_blocks(d, *arrs)


def _vector(given: Any) -> Any:
    if np.ndim(given) != 1:
        unsupported("unless it is given vectors")
    return as_array(given)


@composite(linalg.toeplitz, samples=[call(complex_normal(3)), call(normal(2), normal(3))])
def toeplitz(c: Array, r: Array = None) -> Array:
    column = _vector(c)
    row = np.conj(column) if r is None else _vector(r)
    return np.concatenate((row[:0:-1], column))[np.arange(len(column))[:, None] + np.arange(len(row) - 1, -1, -1)]


@composite(linalg.hankel, samples=[call(normal(3)), call(normal(2), normal(3))])
def hankel(c: Array, r: Array = None) -> Array:
    column = _vector(c)
    row = np.zeros_like(column) if r is None else _vector(r)
    return np.concatenate((column, row[1:]))[np.arange(len(column))[:, None] + np.arange(len(row))]


@composite(linalg.circulant, samples=[call(normal(3))])
def circulant(c: Array) -> Array:
    column = _vector(c)
    return column[np.arange(len(column))[:, None] - np.arange(len(column))]


@composite(
    linalg.solve_toeplitz,
    samples=[call(uniform(1, 2, 3), normal(3)), call((uniform(1, 2, 2), normal(2)), normal(2, 2))],
)
def solve_toeplitz(c_or_cr: Any, b: Array, check_finite: bool = True) -> Array:
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    return pinned(
        np.linalg.solve(matrix, b) * np.float64(1.0), plainly(linalg.solve_toeplitz, c_or_cr, b, check_finite)
    )
