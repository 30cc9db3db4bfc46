"""`numpy.linalg`. Every rule works on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import dims
from s2sgrad.rules.conversions import as_array
from s2sgrad.rules.define import chain, composite, cut, is_reached, reverse
from s2sgrad.rules.reductions import as_kept, kept
from s2sgrad.rules.registry import View
from s2sgrad.rules.samples import call, complex_normal, normal, positive_definite
from s2sgrad.runtime import axes, factors, matrices
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import unbroadcast, zeros_for

SQUARE = [call(positive_definite(3, 3)), call(positive_definite(2, 3, 3)), call(complex_normal(2, 2))]


def _per_matrix(d: Any) -> Any:
    return d if np.ndim(d) == 0 else d[..., None, None]


def _solve_tangent(t: Any, out: Any, a: Any, b: Any) -> Any:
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
def solve(d: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        d_b = np.linalg.solve(a.mT, d[..., None])
        return -d_b * out[..., None, :], unbroadcast(d_b[..., 0], b.shape)
    d_b = np.linalg.solve(a.mT, d)
    return unbroadcast(-d_b @ out.mT, a.shape), unbroadcast(d_b, b.shape)


@reverse(np.linalg.inv, shape=dims.unchanged, tangent=lambda t, out, a: -(out @ t @ out), samples=SQUARE)
def inv(d: Any, out: Any, a: Any) -> Any:
    return -(out.mT @ d @ out.mT)


def _det_tangent(t: Any, out: Any, a: Any) -> Any:
    return np.sum(t * matrices.cofactors(a, out), (-2, -1))


@reverse(np.linalg.det, tangent=_det_tangent, samples=SQUARE)
def det(d: Any, out: Any, a: Any) -> Any:
    return chain(_per_matrix(d), matrices.cofactors(a, out))


def _slogdet_tangent(t: Any, out: Any, a: Any) -> Any:
    growth = np.sum(chain(t, matrices.inverse(a).mT), (-2, -1))
    return (1j * np.imag(growth) * out[0], np.real(growth)) if np.iscomplexobj(a) else (np.zeros_like(growth), growth)


@reverse(np.linalg.slogdet, outputs=type(np.linalg.slogdet(np.eye(1))), tangent=_slogdet_tangent, samples=SQUARE)
def slogdet(d: Any, out: Any, a: Any) -> Any:
    scale = d[1] + 1j * np.imag(d[0] * out[0]) if np.iscomplexobj(a) else d[1]
    return chain(_per_matrix(scale), matrices.inverse(a).mT)


def _cholesky_tangent(t: Any, out: Any, a: Any, /, *, upper: bool = False) -> Any:
    return matrices.cholesky_tangent(t.mT, out.mT).mT if upper else matrices.cholesky_tangent(t, out)


@reverse(
    np.linalg.cholesky,
    shape=dims.unchanged,
    tangent=_cholesky_tangent,
    samples=[*SQUARE[:2], call(positive_definite(3, 3), upper=True)],
)
def cholesky(d: Any, out: Any, a: Any, /, *, upper: bool = False) -> Any:
    return matrices.cholesky_adjoint(d.mT, out.mT).mT if upper else matrices.cholesky_adjoint(d, out)


def _norm_slope(x: Any, size: Any, ord: Any, axis: Any) -> Any:
    if ord is None or ord == "fro":
        return np.conj(x) / (size + (size == 0))
    if len(axis) == 2 if isinstance(axis, tuple) else axis is None and x.ndim == 2:
        return matrices.norm_slope(x, ord, axis)
    if ord == 2:
        return np.conj(x) / (size + (size == 0))
    if ord == np.inf or ord == -np.inf:
        winners = np.abs(x) == size
        return np.conj(np.sign(x)) * winners / np.sum(winners, axis, size.dtype, keepdims=True)
    return np.conj(np.sign(x)) * (ord != 0) * ((np.abs(x) + (x == 0)) / (size + (size == 0))) ** (ord - 1)


def _norm_tangent(t: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return np.real(np.sum(t * _norm_slope(x, kept(out, axis, keepdims), ord, axis), axis, keepdims=keepdims))


@reverse(
    np.linalg.norm,
    selects=True,
    tangent=_norm_tangent,
    samples=[
        call(normal(3)),
        call(complex_normal(2, 3)),
        call(normal(2, 3), "fro"),
        call(normal(2, 3), axis=1, keepdims=True),
        *(call(normal(4, 3), order, 0) for order in (0, 1, 2, 3, np.inf, -np.inf)),
        *(call(normal(2, 3), order) for order in (1, -1, 2, -2, np.inf, "nuc")),
        call(complex_normal(2, 3, 2), 1, (2, 0), True),
    ],
)
def norm(d: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return chain(kept(d, axis, keepdims), _norm_slope(x, kept(out, axis, keepdims), ord, axis))


@composite(
    np.linalg.vector_norm,
    samples=[call(normal(2, 3), ord=1), call(normal(2, 3), axis=0, keepdims=True), call(normal(2, 2, 2), axis=(0, 2))],
)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if axis is None or isinstance(axis, tuple):
        return as_kept(np.linalg.norm(axes.rows_of(x, axis), ord, -1), x, axis, keepdims)
    return np.linalg.norm(x, ord, axis, keepdims)


@composite(np.linalg.matrix_norm, samples=[call(normal(2, 2, 3)), call(normal(2, 3), ord=2)])
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@reverse(
    np.linalg.matrix_power,
    view=View.MAYBE,
    shape=dims.unchanged,
    tangent=lambda t, out, a, n: matrices.power_adjoint(t, a.mT, n),
    samples=[*(call(normal(2, 2), n) for n in (0, 1, 2, 5)), call(positive_definite(2, 2, 2), -2)],
)
def matrix_power(d: Any, out: Any, a: Any, n: int) -> Any:
    return matrices.power_adjoint(d, a, n)


@composite(np.linalg.diagonal, samples=[call(normal(2, 2, 3), offset=1)])
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.trace, samples=[call(normal(2, 2, 3), offset=1)])
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)


@composite(np.linalg.tensorinv, typed=False, samples=[call(normal(2, 2, 4)), call(normal(4, 2, 2), ind=1)])
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    shape = np.shape(a)
    return np.reshape(np.linalg.inv(np.reshape(a, (-1, np.prod(shape[ind:], dtype=int)))), shape[ind:] + shape[:ind])


@composite(
    np.linalg.tensorsolve,
    typed=False,
    samples=[call(normal(2, 2, 4), normal(2, 2)), call(normal(2, 4, 2), normal(4), axes=(0,))],
)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    moved = as_array(a) if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    solution = np.linalg.solve(np.reshape(moved, (np.size(b), -1)), np.ravel(b))
    return np.reshape(solution, moved.shape[np.ndim(b) :])


OBLONG = [call(normal(4, 2)), call(normal(2, 2, 3)), call(complex_normal(3, 2))]


# Least squares. With the default cutoff, the gradient is that among matrices of the same rank.


@reverse(np.linalg.pinv, tangent=lambda t, out, a: matrices.pinv_tangent(t, out, a), samples=OBLONG)
def pinv(d: Any, out: Any, a: Any) -> Any:
    return matrices.pinv_adjoint(d, out, a)


def _truncated_inverse(a: Any, cutoff: Any) -> Any:
    u, s, vh = np.linalg.svd(a, False)
    kept = s > np.asarray(cutoff)[..., None] * s[..., :1]
    return np.conj(vh.mT) @ (np.where(kept, 1 / np.where(kept, s, 1), 0)[..., None] * np.conj(u.mT))


@composite(
    np.linalg.pinv,
    samples=[call(normal(3, 2), 1e-10), call(normal(4, 3), rtol=0.6), call(normal(3, 3), hermitian=True)],
)
def pinv_with_options(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    given = as_array(a)
    matrix = matrices.from_triangle(given, True) if hermitian else given
    cutoff = rtol if rcond is None else rcond
    if cutoff is None or matrices.cuts_as_usual(matrix, cutoff, 1e-15):
        return np.linalg.pinv(matrix)
    return _truncated_inverse(matrix, cutoff)


@reverse(matrices.from_triangle, linear=True, samples=[call(complex_normal(2, 2), True), call(normal(2, 2), False)])
def from_triangle(d: Any, out: Any, a: Any, lower: bool) -> Any:
    return matrices.onto_triangle(d, lower)


cut(matrices.cuts_as_usual, pure=True, numeric=True)


def _lstsq_tangent(t: Any, out: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    pseudo, unexplained = matrices.pinv_of_rank(a, out[2]), t[1] - t[0] @ out[0]
    t_x = matrices.pinv_tangent(t[0], pseudo, a) @ b + pseudo @ t[1]
    t_residuals = 2.0 * np.real(np.sum(np.conj(b - a @ out[0]) * unexplained, 0))
    return t_x, np.resize(t_residuals, out[1].shape), zeros_for(out[2]), factors.svdvals_tangent(t[0], a)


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
def lstsq(d: Any, out: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    pseudo = matrices.pinv_of_rank(a, out[2])
    d_misfit = matrices.misfit_adjoint(d[1], a, b, out[0])
    d_a = matrices.lstsq_by_matrix(d[0], d_misfit, pseudo, a, b, out[0])
    return d_a + matrices.singular_values_adjoint(d[3], a) if is_reached(d[3]) else d_a, pseudo.T @ d[0] + d_misfit


@composite(np.linalg.lstsq, samples=[call(normal(4, 2), normal(4), 1e-10), call(normal(4, 3), normal(4), 0.6)])
def lstsq_with_cutoff(a: Any, b: Any, rcond: Any) -> Any:
    if rcond is None or matrices.cuts_as_usual(a, rcond, None):
        return np.linalg.lstsq(a, b)
    _, residuals, rank, _ = np.linalg.lstsq(stop_gradient(a), stop_gradient(b), stop_gradient(rcond))
    solution = _truncated_inverse(a, rcond) @ b
    misfit = np.abs(b - a @ solution) ** 2
    return solution, np.resize(np.sum(misfit, 0), residuals.shape), rank, np.linalg.svdvals(a)
