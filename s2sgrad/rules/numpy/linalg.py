"""`numpy.linalg`. Every rule works on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Option
from s2sgrad.rules.define import chain, composite, cut, is_literal, is_reached, mark, order, reverse
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.numpy.reductions import as_kept, kept
from s2sgrad.rules.registry import Trait, View
from s2sgrad.rules.samples import call, complex_normal, normal, positive_definite
from s2sgrad.rules.singularities import along_vector, square_of, squared_size, used
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import unbroadcast, zeros_for
from s2sgrad.runtime.numpy import axes, decompositions, linalg

SQUARE = [call(positive_definite(3, 3)), call(positive_definite(2, 3, 3)), call(complex_normal(2, 2))]


def _per_matrix(d: Array) -> Array:
    return d if np.ndim(d) == 0 else d[..., None, None]


def _solve_tangent(t: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return np.linalg.solve(a, t[1][..., None] - t[0] @ out[..., None])[..., 0]
    return np.linalg.solve(a, t[1] - t[0] @ out)


@reverse(
    np.linalg.solve,
    inputs=2,
    tangent=_solve_tangent,
    samples=[
        call(positive_definite(3, 3), normal(3)),
        call(complex_normal(3, 3), normal(2, 3, 2)),
        call(positive_definite(2, 3, 3), normal(3)),
    ],
)
def solve(d: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        d_b = np.linalg.solve(a.mT, d[..., None])
        return -d_b * out[..., None, :], unbroadcast(d_b[..., 0], b.shape)
    d_b = np.linalg.solve(a.mT, d)
    return unbroadcast(-d_b @ out.mT, a.shape), unbroadcast(d_b, b.shape)


@reverse(np.linalg.inv, shape=shapes.unchanged, tangent=lambda t, out, a: -(out @ t @ out), samples=SQUARE)
def inv(d: Array, out: Array, a: Array) -> Array:
    return -(out.mT @ d @ out.mT)


def _cofactors(a: Array, determinant: Any) -> Array:
    return linalg.smooth_cofactors(a, determinant) if order() > 1 else linalg.cofactors(a, determinant)


def det_tangent(t: Array, out: Array, a: Array) -> Array:
    return np.sum(t * _cofactors(a, out), (-2, -1))


@reverse(np.linalg.det, tangent=det_tangent, samples=SQUARE)
def det(d: Array, out: Array, a: Array) -> Array:
    return chain(_per_matrix(d), _cofactors(a, out))


def _slogdet_tangent(t: Array, out: Array, a: Array) -> Array:
    growth = np.sum(chain(t, linalg.inverse(a).mT), (-2, -1))
    return (1j * np.imag(growth) * out[0], np.real(growth)) if np.iscomplexobj(a) else (np.zeros_like(growth), growth)


@reverse(np.linalg.slogdet, outputs=type(np.linalg.slogdet(np.eye(1))), tangent=_slogdet_tangent, samples=SQUARE)
def slogdet(d: Array, out: Array, a: Array) -> Array:
    scale = d[1] + 1j * np.imag(d[0] * out[0]) if np.iscomplexobj(a) else d[1]
    return chain(_per_matrix(scale), linalg.inverse(a).mT)


def _cholesky_tangent(t: Array, out: Array, a: Array, /, *, upper: bool = False) -> Array:
    return linalg.cholesky_tangent(t.mT, out.mT).mT if upper else linalg.cholesky_tangent(t, out)


@reverse(
    np.linalg.cholesky,
    shape=shapes.unchanged,
    tangent=_cholesky_tangent,
    samples=[*SQUARE[:2], call(positive_definite(3, 3), upper=True)],
)
def cholesky(d: Array, out: Array, a: Array, /, *, upper: bool = False) -> Array:
    is_plain = order() == 1 and is_literal(out.ndim) and out.ndim == 2 and not np.iscomplexobj(out)
    adjoint = linalg.cholesky_adjoint_by_blocks if is_plain else linalg.cholesky_adjoint
    return adjoint(d.mT, out.mT).mT if upper else adjoint(d, out)


def _is_euclidean(x: Array, ord: Option, axis: Axes) -> Array:
    return ord is None or ord == "fro" or (not _is_of_matrices(x, axis) and ord == 2)


def _is_of_matrices(x: Array, axis: Axes) -> Any:
    return len(axis) == 2 if isinstance(axis, tuple) else axis is None and x.ndim == 2


def _times_norm_slope(d: Array, x: Array, out: Array, ord: Option, axis: Axes, keepdims: bool) -> Array:
    size = kept(out, axis, keepdims)
    if _is_euclidean(x, ord, axis):
        return along_vector(d, np.conj(x), size, kept(used(out), axis, keepdims) if order() > 1 else 1.0)
    if _is_of_matrices(x, axis):
        return chain(d, linalg.norm_slope(x, ord, axis))
    if ord == np.inf or ord == -np.inf:
        winners = np.abs(x) == size
        return chain(d, np.conj(np.sign(x)) * winners / np.sum(winners, axis, size.dtype, keepdims=True))
    return chain(d, np.conj(np.sign(x)) * (ord != 0) * ((np.abs(x) + (x == 0)) / (size + (size == 0))) ** (ord - 1))


def _norm_tangent(
    t: Array, out: Array, x: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    return np.real(np.sum(_times_norm_slope(t, x, out, ord, axis, keepdims), axis, keepdims=keepdims))


@reverse(
    np.linalg.norm,
    selects=True,
    tangent=_norm_tangent,
    samples=[
        call(normal(3)),
        call(complex_normal(2, 3)),
        call(normal(2, 3), "fro"),
        call(normal(2, 3), axis=1, keepdims=True),
        *(call(normal(4, 3), ord, 0) for ord in (0, 1, 2, 3, np.inf, -np.inf)),
        *(call(normal(2, 3), ord) for ord in (1, -1, 2, -2, np.inf, "nuc")),
        call(complex_normal(2, 3, 2), 1, (2, 0), True),
    ],
)
def norm(d: Array, out: Array, x: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False) -> Array:
    return _times_norm_slope(kept(d, axis, keepdims), x, out, ord, axis, keepdims)


@square_of(np.linalg.norm)
def _squared_norm(x: Array, ord: Option = None, axis: Axes = None, keepdims: bool = False) -> Array:
    is_known = is_literal(ord) and (ord is None or is_literal(_is_of_matrices(x, axis)))
    if not (is_known and _is_euclidean(x, ord, axis)):
        return None
    return np.sum(squared_size(x), axis, keepdims=keepdims)


@composite(
    np.linalg.vector_norm,
    samples=[call(normal(2, 3), ord=1), call(normal(2, 3), axis=0, keepdims=True), call(normal(2, 2, 2), axis=(0, 2))],
)
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: Option = 2) -> Array:
    if axis is None or isinstance(axis, tuple):
        return as_kept(np.linalg.norm(axes.rows_of(x, axis), ord, -1), x, axis, keepdims)
    return np.linalg.norm(x, ord, axis, keepdims)


@composite(np.linalg.matrix_norm, samples=[call(normal(2, 2, 3)), call(normal(2, 3), ord=2)])
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Option = "fro") -> Array:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@reverse(
    np.linalg.matrix_power,
    view=View.MAYBE,
    shape=shapes.unchanged,
    tangent=lambda t, out, a, n: linalg.power_adjoint(t, a.mT, n),
    samples=[*(call(normal(2, 2), n) for n in (0, 1, 2, 5)), call(positive_definite(2, 2, 2), -2)],
)
def matrix_power(d: Array, out: Array, a: Array, n: int) -> Array:
    return linalg.power_adjoint(d, a, n)


@composite(np.linalg.diagonal, samples=[call(normal(2, 2, 3), offset=1)])
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.trace, samples=[call(normal(2, 2, 3), offset=1)])
def trace(x: Array, /, *, offset: int = 0, dtype: DType = None) -> Array:
    return np.trace(x, offset, -2, -1, dtype)


@composite(np.linalg.tensorinv, typed=False, samples=[call(normal(2, 2, 4)), call(normal(4, 2, 2), ind=1)])
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    shape = np.shape(a)
    return np.reshape(np.linalg.inv(np.reshape(a, (-1, np.prod(shape[ind:], dtype=int)))), shape[ind:] + shape[:ind])


@composite(
    np.linalg.tensorsolve,
    typed=False,
    samples=[call(normal(2, 2, 4), normal(2, 2)), call(normal(2, 4, 2), normal(4), axes=(0,))],
)
def tensorsolve(a: Array, b: Array, axes: Axes = None) -> Array:
    moved = as_array(a) if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    solution = np.linalg.solve(np.reshape(moved, (np.size(b), -1)), np.ravel(b))
    return np.reshape(solution, moved.shape[np.ndim(b) :])


OBLONG = [call(normal(4, 2)), call(normal(2, 2, 3)), call(complex_normal(3, 2))]


# Least squares. With the default cutoff, the gradient is that among matrices of the same rank.


@reverse(np.linalg.pinv, tangent=lambda t, out, a: linalg.pinv_tangent(t, out, a), samples=OBLONG)
def pinv(d: Array, out: Array, a: Array) -> Array:
    return linalg.pinv_adjoint(d, out, a)


@reverse(
    linalg.truncated_inverse,
    tangent=lambda t, out, a, cutoff: linalg.truncated_tangent(t, out, a, cutoff),
    samples=[call(normal(4, 3), 0.6), call(complex_normal(2, 3, 4), 0.6)],
)
def truncated_inverse(d: Array, out: Array, a: Array, cutoff: Any) -> Array:
    """The transpose of the derivative at a matrix is the derivative at its transpose."""
    return linalg.truncated_tangent(d, out.mT, a.mT, cutoff)


def _is_immaterial(cutoff: Any, a: Array, usual: Any) -> Array:
    """Even where it drops only zeros, a cutoff shows at second order, since it goes on dropping them as they grow."""
    return linalg.cuts_as_usual(a, cutoff, usual) and (order() == 1 or linalg.cuts_as_usual(a, cutoff, -1.0))


@composite(
    np.linalg.pinv,
    samples=[
        call(normal(3, 2), 1e-10),
        call(normal(4, 3), rtol=0.6),
        call(normal(4, 3), rtol=None),
        call(normal(3, 3), hermitian=True),
    ],
)
def pinv_with_options(a: Array, rcond: Array = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Array:
    given = as_array(a)
    matrix = linalg.from_triangle(given, True) if hermitian else given
    standard = max(matrix.shape[-2], matrix.shape[-1]) * np.finfo(matrix.dtype).eps if rtol is None else rtol
    cutoff = stop_gradient(standard if rcond is None else rcond)
    if _is_immaterial(cutoff, matrix, 1e-15):
        return np.linalg.pinv(matrix)
    return linalg.truncated_inverse(matrix, cutoff)


@reverse(linalg.share_ties, linear=True, total=True, samples=[call(normal(2, 3), np.array([[1.0, 1.0, 2.0]] * 2))])
def share_ties(d: Array, out: Array, slopes: Array, values: Array) -> Array:
    return linalg.share_ties(d, values)


@reverse(linalg.from_triangle, linear=True, samples=[call(complex_normal(2, 2), True), call(normal(2, 2), False)])
def from_triangle(d: Array, out: Array, a: Array, lower: bool) -> Array:
    return linalg.onto_triangle(d, lower)


cut(linalg.cuts_as_usual, linalg.resolution, linalg.rounding_of, linalg.with_ties, pure=True, numeric=True)


def _lstsq_tangent(t: Array, out: Array, a: Array, b: Array, rcond: Array = None) -> Array:
    pseudo, unexplained = linalg.pinv_of_rank(a, out[2]), t[1] - t[0] @ out[0]
    t_x = linalg.pinv_tangent(t[0], pseudo, a) @ b + pseudo @ t[1]
    t_residuals = 2.0 * np.real(np.sum(np.conj(b - a @ out[0]) * unexplained, 0))
    return t_x, np.resize(t_residuals, out[1].shape), zeros_for(out[2]), decompositions.svdvals_tangent(t[0], a)


@reverse(
    np.linalg.lstsq,
    inputs=2,
    outputs=4,
    when=lambda a, b, rcond=None: rcond is None or rcond == -1,
    tangent=_lstsq_tangent,
    samples=[
        call(normal(4, 2), normal(4), rcond=None),
        call(normal(2, 3), normal(2, 2)),
        call(complex_normal(4, 2), normal(4, 2)),
    ],
)
def lstsq(d: Array, out: Array, a: Array, b: Array, rcond: Array = None) -> Array:
    pseudo = linalg.pinv_of_rank(a, out[2])
    d_misfit = linalg.misfit_adjoint(d[1], a, b, out[0])
    d_a = linalg.lstsq_by_matrix(d[0], d_misfit, pseudo, a, b, out[0])
    return d_a + linalg.singular_values_adjoint(d[3], a) if is_reached(d[3]) else d_a, pseudo.T @ d[0] + d_misfit


@composite(
    np.linalg.lstsq,
    samples=[
        call(normal(4, 2), normal(4), 1e-10),
        call(normal(4, 3), normal(4), 0.6),
        call(normal(3, 2), normal(3), 2.0),
    ],
)
def lstsq_with_cutoff(a: Array, b: Array, rcond: Array) -> Array:
    if rcond is None or _is_immaterial(rcond, a, None):
        return np.linalg.lstsq(a, b)
    _, residuals, rank, _ = np.linalg.lstsq(stop_gradient(a), stop_gradient(b), stop_gradient(rcond))
    solution = linalg.pinv_of_rank(as_array(a), rank) @ b
    misfit = np.abs(b - a @ solution) ** 2
    return solution, np.resize(np.sum(misfit, 0), residuals.shape), rank, np.linalg.svdvals(a)


mark(Trait.IN_C_ORDER, np.linalg.solve, np.linalg.inv)
