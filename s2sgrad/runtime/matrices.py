"""Pieces of the adjoints of linear algebra. None raises on a singular matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.axes import product_of_others
from s2sgrad.runtime.nests import stop_gradient


def inverse(a: Any) -> Any:
    """The inverse of each matrix, or `nan` for one that has none."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.full(a.shape, np.nan) if a.ndim == 2 else np.stack([inverse(matrix) for matrix in a])


def cofactors(a: Any, determinant: Any) -> Any:
    if np.all(determinant != 0) or not np.all(np.isfinite(a)):
        return np.expand_dims(determinant, (-2, -1)) * inverse(a).mT
    u, s, vh = np.linalg.svd(a)
    phase = np.expand_dims(np.linalg.det(u) * np.linalg.det(vh), (-2, -1))
    return phase * np.conj((u * product_of_others(s, -1)[..., None, :]) @ vh)


def adjoint_of(a: Any) -> Any:
    """The conjugate transpose."""
    return np.conj(a.mT)


def _lower_half(a: Any) -> Any:
    return np.tril(a) - 0.5 * a * np.eye(a.shape[-1], dtype=bool)


def onto_triangle(d: Any, lower: bool) -> Any:
    """The adjoint of a Hermitian matrix, given to the triangle that it was read from."""
    both = d + adjoint_of(d)
    return _lower_half(both) if lower else _lower_half(both.mT).mT


def cholesky_adjoint(d: Any, lower: Any) -> Any:
    """The factorisation reads only the lower triangle, so all of the gradient is put there."""
    inverted = inverse(lower)
    whole = inverted.mT @ _lower_half(lower.mT @ np.tril(d)) @ np.conj(inverted)
    return onto_triangle(whole, True)


def from_triangle(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that one triangle of `a` stands for."""
    half = _lower_half(a) if lower else _lower_half(a.mT).mT
    return half + adjoint_of(half)


def cholesky_tangent(t: Any, lower: Any) -> Any:
    inverted = inverse(lower)
    return lower @ _lower_half(inverted @ from_triangle(t, True) @ adjoint_of(inverted))


def _shares(sizes: Any, order: Any) -> Any:
    """How much of a matrix norm each of these sizes makes up. Ties share equally."""
    if order == "nuc":
        return sizes > 0
    winners = sizes == (np.max if order > 0 else np.min)(sizes, (-2, -1), keepdims=True)
    return (sizes > 0) * winners / np.sum(winners, (-2, -1), keepdims=True)


def norm_slope(x: Any, order: Any, axes: Any) -> Any:
    """Of a matrix norm other than Frobenius."""
    axes = (0, 1) if axes is None else axes
    x = np.moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        u, sizes, vh = np.linalg.svd(x, full_matrices=False)
        return np.moveaxis(np.conj((u * _shares(sizes[..., None, :], order)) @ vh), (-2, -1), axes)
    sums = np.sum(np.abs(x), -2 if abs(order) == 1 else -1, keepdims=True)
    return np.moveaxis(np.conj(np.sign(x)) * _shares(sums, order), (-2, -1), axes)


def power_adjoint(d: Any, a: Any, n: int) -> Any:
    """The sum of `b**i @ d @ b**(n-1-i)` with `b` the transpose, by repeated squaring."""
    if n < 0:
        inverted = inverse(a)
        return -(inverted.mT @ power_adjoint(d, inverted, -n) @ inverted.mT)
    if n < 2:
        return d if n else np.zeros_like(d)
    if n % 2:
        return d @ np.linalg.matrix_power(a, n - 1).mT + power_adjoint(a.mT @ d, a, n - 1)
    d_square = power_adjoint(d, a @ a, n // 2)
    return d_square @ a.mT + a.mT @ d_square


def pinv_adjoint(d: Any, pseudo: Any, a: Any) -> Any:
    g, p = adjoint_of(d), np.conj(pseudo)
    left, right = g @ p @ pseudo.mT, pseudo.mT @ p @ g
    return left - np.conj(a) @ (p @ left) + right - (right @ p) @ np.conj(a) - pseudo.mT @ d @ pseudo.mT


def pinv_tangent(t: Any, pseudo: Any, a: Any) -> Any:
    left, right = pseudo @ adjoint_of(pseudo) @ adjoint_of(t), adjoint_of(t) @ adjoint_of(pseudo) @ pseudo
    return left - (left @ a) @ pseudo + right - pseudo @ (a @ right) - pseudo @ t @ pseudo


def pinv_of_rank(a: Any, rank: Any) -> Any:
    """With the singular values that `lstsq` kept."""
    sizes = np.append(np.linalg.svdvals(stop_gradient(a)), 0)
    if rank == 0:
        return np.zeros_like(a.T)
    return np.linalg.pinv(a, (sizes[rank - 1] + sizes[rank]) / (2 * sizes[0]))


def cuts_as_usual(a: Any, cutoff: Any, usual: float | None) -> bool:
    """Whether a cutoff drops the same singular values as the `usual` one, which for `None` is that of `lstsq`."""
    sizes = np.linalg.svdvals(a)
    eps = np.finfo(sizes.dtype).eps
    noise = eps * max(np.shape(a)[-2:]) if usual is None else usual
    given = np.where(np.less(cutoff, 0), eps, cutoff)[..., None]
    return bool(np.all((sizes > given * sizes[..., :1]) == (sizes > noise * sizes[..., :1])))


def misfit_adjoint(d_residuals: Any, a: Any, b: Any, x: Any) -> Any:
    """Of `b - a @ x`, from that of its summed squares, which `lstsq` may leave empty."""
    return 2.0 * d_residuals * np.conj(b - a @ x) if np.size(d_residuals) else np.zeros_like(b, x.dtype)


def _as_columns(a: Any) -> Any:
    return a[:, None] if a.ndim == 1 else a


def lstsq_by_matrix(d_x: Any, d_misfit: Any, pseudo: Any, a: Any, b: Any, x: Any) -> Any:
    return pinv_adjoint(_as_columns(d_x) @ _as_columns(b).T, pseudo, a) - _as_columns(d_misfit) @ _as_columns(x).T


def singular_values_adjoint(d: Any, a: Any) -> Any:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return np.conj((u * d[..., None, :]) @ vh)
