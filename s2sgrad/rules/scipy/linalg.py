"""`scipy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.rules import dims
from s2sgrad.rules import linalg as plain
from s2sgrad.rules.conversions import as_array
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.samples import Draw, call, complex_normal, normal, positive_definite, uniform
from s2sgrad.runtime import axes, factors, matrices, systems
from s2sgrad.runtime.numbers import zeros_for

DEFINITE = positive_definite(3, 3)
TRIANGLES = [call(DEFINITE), call(DEFINITE, lower=True)]


def _require_matrix(a: Any) -> None:
    if np.ndim(a) != 2:
        unsupported("for a stack of matrices")


def _require_one_system(a: Any, b: Any) -> None:
    if np.ndim(a) != 2 or np.ndim(b) > 2:
        unsupported("for a stack of systems")


@reverse(linalg.solve, inputs=2, samples=[call(normal(3, 3), normal(3)), call(complex_normal(2, 2), normal(2, 3))])
def solve(d: Any, out: Any, a: Any, b: Any, *, check_finite: bool = True) -> Any:
    _require_one_system(a, b)
    return plain.solve(d, out, a, b)


@composite(
    linalg.solve,
    samples=[
        call(DEFINITE, normal(3), assume_a="pos"),
        call(complex_normal(3, 3), normal(3, 2), True, assume_a="sym"),
        call(normal(3, 3), normal(3), assume_a="gen"),
    ],
)
def solve_with_structure(
    a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None
) -> Any:
    """Only one triangle of a symmetric matrix is read."""
    if assume_a is None or assume_a == "gen" or assume_a == "general":
        return linalg.solve(a, b, check_finite=check_finite)
    if assume_a == "pos" or assume_a == "positive definite":
        return cho_solve((linalg.cholesky(a, lower, check_finite=check_finite), lower), b, check_finite=check_finite)
    if assume_a != "sym" and assume_a != "symmetric":
        unsupported("with this `assume_a`")
    whole = np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    return linalg.solve(whole, b, check_finite=check_finite)


@reverse(
    linalg.solve_triangular,
    inputs=2,
    selects=True,
    samples=[
        call(DEFINITE, normal(3), lower=True),
        call(DEFINITE, normal(3, 2), "T"),
        call(complex_normal(3, 3), complex_normal(3), 2, True, True),
    ],
)
def solve_triangular(
    d: Any,
    out: Any,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: bool = True,
) -> Any:
    _require_one_system(a, b)
    d_b = systems.solve_transposed(a, d, trans, lower, unit_diagonal)
    return systems.triangular_by_matrix(d_b, out, trans, lower, unit_diagonal), d_b


@reverse(linalg.cholesky, shape=dims.unchanged, samples=TRIANGLES)
def cholesky(d: Any, out: Any, a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return plain.cholesky(d, out, a, upper=not lower)


@reverse(linalg.cho_factor, outputs=2, samples=TRIANGLES)
def cho_factor(d: Any, out: Any, a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return systems.cho_factor_adjoint(d[0], out[0], a, lower)


@composite(linalg.cho_solve, samples=[call((DEFINITE, True), normal(3)), call((DEFINITE, False), complex_normal(3, 2))])
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Any:
    c, given = c_and_lower
    lower = bool(given)
    half = linalg.solve_triangular(c, b, 0 if lower else 2, lower, check_finite=check_finite)
    return linalg.solve_triangular(c, half, 2 if lower else 0, lower, check_finite=False)


_LU, _PIVOTS = np.array([[2.0, 1.0], [0.5, 3.0]]), np.array([1, 1], np.int32)


@reverse(
    systems.lu_solve,
    shape=dims.unchanged,
    samples=[call(normal(2), _LU, _PIVOTS, 0), call(normal(2, 3), _LU, _PIVOTS, 1)],
)
def lu_solve_by_right_side(d: Any, out: Any, b: Any, lu: Any, pivots: Any, trans: int) -> Any:
    _require_one_system(lu, b)
    return linalg.lu_solve((np.conj(lu) if trans == 2 else lu, pivots), d, 1 if trans == 0 else 0, check_finite=False)


@composite(linalg.lu_solve, samples=[call((_LU, _PIVOTS), normal(2))])
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0) -> Any:
    """For the factors of a constant matrix."""
    return systems.lu_solve(b, lu_and_piv[0], lu_and_piv[1], trans)


_BANDS = Draw(lambda rng: rng.normal(size=(4, 5)) + np.array([[0], [5], [0], [0]]))


@reverse(
    linalg.solve_banded,
    inputs=3,
    selects=True,
    samples=[call((2, 1), _BANDS, normal(5)), call((1, 1), uniform(1, 2, 3, 2), normal(2, 2))],
)
def solve_banded(d: Any, out: Any, l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    _require_one_system(ab, b)
    d_b = systems.solve_banded_transposed(l_and_u, ab, d)
    return zeros_for(l_and_u), systems.banded_by_matrix(l_and_u, d_b, out), d_b


@reverse(linalg.inv, shape=dims.unchanged, samples=[call(normal(3, 3))])
def inv(d: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return plain.inv(d, out, a)


@reverse(linalg.det, samples=[call(normal(3, 3))])
def det(d: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return plain.det(d, out, a)


reverse(linalg.pinv, samples=[call(normal(3, 2))])(plain.pinv)
reverse(linalg.norm, selects=True, samples=[call(normal(3)), call(normal(2, 3), 1, 0)])(plain.norm)


# The default driver may flip a vector's sign at the smallest change, which differences cannot follow.
@reverse(linalg.eigh, outputs=2, samples=[call(normal(3, 3), lower=lower, driver="evd") for lower in (True, False)])
def eigh(d: Any, out: Any, a: Any, *, lower: bool = True, driver: Any = None, check_finite: bool = True) -> Any:
    if np.iscomplexobj(a):
        unsupported("for a complex matrix, unlike `numpy.linalg.eigh`")
    return factors.eigh_adjoint(d[0], d[1], out[0], out[1], lower)


@reverse(linalg.eigvalsh, samples=[call(normal(3, 3)), call(complex_normal(3, 3), lower=False)])
def eigvalsh(d: Any, out: Any, a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return factors.eigvalsh_adjoint(d, a, lower)


@reverse(linalg.svd, outputs=3, samples=[call(normal(3, 2), full_matrices=False)])
def svd(d: Any, out: Any, a: Any, full_matrices: bool = True, *, check_finite: bool = True) -> Any:
    return factors.svd_adjoint(d[0], d[1], d[2], out[0], out[1], out[2])


@reverse(linalg.svdvals, samples=[call(normal(3, 2))])
def svdvals(d: Any, out: Any, a: Any, *, check_finite: bool = True) -> Any:
    return matrices.singular_values_adjoint(d, a)


@reverse(linalg.expm, shape=dims.unchanged, samples=[call(normal(3, 3)), call(complex_normal(2, 2, 2))])
def expm(d: Any, out: Any, A: Any) -> Any:
    return systems.expm_adjoint(d, A)


@reverse(linalg.sqrtm, typed=False, samples=[call(DEFINITE)])
def sqrtm(d: Any, out: Any, A: Any) -> Any:
    _require_matrix(A)
    return linalg.solve_sylvester(out.T, out.T, d)


@reverse(linalg.block_diag, inputs=-1, samples=[call(normal(2, 2), normal(), normal(3))])
def block_diag(d: Any, out: Any, *arrs: Any) -> Any:
    _require_matrix(d)
    return systems.diagonal_blocks(d, *arrs)


@composite(linalg.toeplitz, samples=[call(complex_normal(3)), call(normal(2), normal(3))])
def toeplitz(c: Any, r: Any = None) -> Any:
    column = as_array(c)
    row = np.conj(column) if r is None else as_array(r)
    if column.ndim != 1 or row.ndim != 1:
        unsupported("unless it is given vectors")
    return np.concatenate((row[:0:-1], column))[np.arange(len(column))[:, None] + np.arange(len(row) - 1, -1, -1)]


@reverse(linalg.circulant, samples=[call(normal(3))])
def circulant(d: Any, out: Any, c: Any) -> Any:
    return axes.gather_back(d, linalg.circulant(axes.numbered(c)), c.shape)
