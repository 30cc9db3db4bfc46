"""Pieces of the adjoints of linear algebra. None raises on a singular matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy.axes import product_of_others

_BLOCK = 64


def inverse(a: Any) -> Any:
    """The inverse of each matrix, or `nan` for one that has none."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.full(a.shape, np.nan) if a.ndim == 2 else np.stack([inverse(matrix) for matrix in a])


def cofactors(a: Any, determinant: Any) -> Any:
    size = np.abs(determinant)
    if np.all((size >= np.finfo(size.dtype).tiny) & (size < np.inf)) or not np.all(np.isfinite(a)):
        return np.expand_dims(determinant, (-2, -1)) * inverse(a).mT
    u, s, vh = np.linalg.svd(a)
    phase = np.expand_dims(np.linalg.det(u) * np.linalg.det(vh), (-2, -1))
    return phase * np.conj((u * product_of_others(s, -1)[..., None, :]) @ vh)


def smooth_cofactors(a: Any, determinant: Any) -> Any:
    """`cofactors` in a form for differentiating again.

    The slope of `det * inv` cancels to noise near a singular matrix.

    If `z` has rank `m`, the cofactors of `a + w * z` are a polynomial of degree `m` in `w`. So their mean over
    `m + 1` roots of unity is the value at 0, and `z` is chosen so that none of those matrices is singular.
    """
    found = plainly(_null_space_filler, a)
    if found is None:
        return np.expand_dims(determinant, (-2, -1)) * inverse(a).mT
    shifted = a + np.asarray(found)
    mean = np.mean(np.linalg.det(shifted)[..., None, None] * np.linalg.inv(shifted).mT, axis=0)
    return mean if np.iscomplexobj(a) else np.real(mean)


def _null_space_filler(a: Any) -> Any:
    """`w * z` for each root `w`, along a new first axis; `None` if every matrix is far from singular."""
    if np.size(a) == 0 or not np.all(np.isfinite(a)):
        return None
    u, s, vh = np.linalg.svd(a)
    small = s <= np.finfo(s.dtype).eps ** (1 / 3) * s[..., :1]
    if not small.any():
        return None
    level = np.min(s, -1, keepdims=True, where=~small, initial=np.inf)
    z = (u * (2 * small * np.where(level == np.inf, 1, level))[..., None, :]) @ vh
    count = np.max(np.sum(small, -1)) + 1
    return np.multiply.outer(np.exp(2j * np.pi * np.arange(count) / count), z).astype(np.result_type(a, 1j))


def rounding_of(values: Any) -> Any:
    """The relative error below which eigenvalues or singular values cannot be told apart."""
    eps = float(np.finfo(values.dtype).eps)
    return max(eps**0.8, values.shape[-1] * eps)


def resolution(values: Any) -> Any:
    """The rounding error of each row of values, which LAPACK finds no more exactly than the largest."""
    return rounding_of(values) * np.max(np.abs(values), -1, keepdims=True, initial=0.0)


def share_ties(d: Any, values: Any) -> Any:
    """Give tied values the mean of their slopes, which does not depend on how LAPACK chose their vectors.

    Small values are held against their own size, since those of a graded matrix are often exact.
    """
    bounds = rounding_of(values) * np.abs(values)
    if not np.count_nonzero(np.abs(values[..., 1:] - values[..., :-1]) <= bounds[..., 1:]):
        return d + np.zeros_like(values)
    tied = np.abs(values[..., None] - values[..., None, :]) <= np.maximum(bounds[..., None], bounds[..., None, :])
    tied |= np.eye(values.shape[-1], dtype=bool)
    return np.sum(np.where(tied, np.expand_dims(d, -2), 0), -1) / np.sum(tied, -1, values.dtype)


def with_ties(used: Any, values: Any) -> Any:
    """Which values are `used`, or tie with one that is."""
    return (
        np.ones(values.shape, bool)
        if np.ndim(used) == 0 and used
        else share_ties(used + np.zeros_like(values), values) != 0
    )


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


def cholesky_adjoint_by_blocks(d: Any, lower: Any) -> Any:
    """The same for one large real matrix, with a tenth of the arithmetic: undo a blocked factorisation."""
    size = len(lower)
    if size <= 2 * _BLOCK:
        return cholesky_adjoint(d, lower)
    result, both = np.zeros_like(lower), np.empty_like(lower)  # `both` is the result so far plus its transpose
    for start in reversed(range(0, size, _BLOCK)):
        own, rest = slice(start, start + _BLOCK), slice(start + _BLOCK, size)
        below = (d[rest, own] - both[rest, rest] @ lower[rest, own]) @ inverse(lower[own, own])
        corner = cholesky_adjoint(d[own, own] - below.T @ lower[rest, own], lower[own, own])
        result[own, own], both[own, own] = corner, corner + corner.T
        result[rest, own], both[rest, own], both[own, rest] = below, below, below.T
    return result


def from_triangle(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that one triangle of `a` stands for."""
    half = _lower_half(a) if lower else _lower_half(a.mT).mT
    return half + adjoint_of(half)


def cholesky_tangent(t: Any, lower: Any) -> Any:
    inverted = inverse(lower)
    return lower @ _lower_half(inverted @ from_triangle(t, True) @ adjoint_of(inverted))


def _shares(sizes: Any, order: Any, slack: Any) -> Any:
    """How much of a matrix norm each of these sizes makes up. Those that tie, to within `slack`, share equally."""
    if order == "nuc":
        return sizes > slack
    winners = np.abs(sizes - (np.max if order > 0 else np.min)(sizes, (-2, -1), keepdims=True)) <= slack
    return (sizes > 0) * winners / np.sum(winners, (-2, -1), sizes.dtype, keepdims=True)


def norm_slope(x: Any, order: Any, axes: Any) -> Any:
    """The slope of a matrix norm other than Frobenius."""
    axes = (0, 1) if axes is None else axes
    x = np.moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        u, sizes, vh = np.linalg.svd(x, full_matrices=False)
        shares = _singular_shares(sizes, order)
        return np.moveaxis(_singular_sum(u, shares, vh, (shares != 0) | (order == "nuc")), (-2, -1), axes)
    sums = np.sum(np.abs(x), -2 if abs(order) == 1 else -1, keepdims=True)
    return np.moveaxis(np.conj(np.sign(x)) * _shares(sums, order, 0.0), (-2, -1), axes)


def _singular_shares(sizes: Any, order: Any) -> Any:
    noise = sizes.shape[-1] * np.finfo(sizes.dtype).eps * sizes[..., :1]
    slack = noise if order == "nuc" else rounding_of(sizes) * (sizes[..., :1] if order == 2 else sizes[..., -1:])
    return _shares(stop_gradient(sizes)[..., None, :], order, stop_gradient(slack)[..., None])[..., 0, :]


def _singular_sum(u: Any, weights: Any, vh: Any, needed: Any) -> Any:
    """Vectors that are not `needed` are cut off, so that their ties do no harm at the next order."""
    return np.conj((np.where(needed[..., None, :], u, 0) * weights[..., None, :]) @ np.where(needed[..., None], vh, 0))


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


def truncated_inverse(a: Any, cutoff: Any) -> Any:
    """`np.linalg.pinv` with a cutoff that may drop more than noise."""
    return np.linalg.pinv(a, cutoff)


def truncated_tangent(t: Any, pseudo: Any, a: Any, cutoff: Any) -> Any:
    """What is kept changes as a matrix of fixed rank would, and also turns towards what is dropped.

    Only the gaps between kept and dropped singular values matter, so ties within either group do no harm.
    """
    if cuts_as_usual(a, cutoff, 1e-15):  # only noise is dropped, so the first term in it serves, and needs no vectors
        dropped, gram = adjoint_of(a - a @ pseudo @ a), pseudo @ adjoint_of(pseudo)
        turn = gram @ (pseudo @ t @ dropped) + (dropped @ t @ gram) @ pseudo
        return pinv_tangent(t, pseudo, a) + turn
    u, s, vh = np.linalg.svd(a, False)
    keep = s > np.expand_dims(cutoff, -1) * s[..., :1]
    across = keep[..., None] & ~keep[..., None, :]
    large, small = np.where(across, s[..., None], 1), np.where(across, s[..., None, :], 0)
    ratio, core = small / large, adjoint_of(u) @ t @ adjoint_of(vh)
    weights = ratio / ((large - small) * (large + small))
    turn = weights * (core + ratio * adjoint_of(core)) + weights.mT * (core + ratio.mT * adjoint_of(core))
    return pinv_tangent(t, pseudo, a) + adjoint_of(vh) @ turn @ adjoint_of(u)


def pinv_of_rank(a: Any, rank: Any) -> Any:
    """The pseudo-inverse from the singular values that `lstsq` kept."""
    sizes = np.append(np.linalg.svdvals(stop_gradient(a)), 0)
    if rank == 0:
        return np.zeros_like(a.T)
    return np.linalg.pinv(a, (sizes[rank - 1] + sizes[rank]) / (2 * sizes[0]))


def cuts_as_usual(a: Any, cutoff: Any, usual: float | None) -> bool:
    """Whether a cutoff drops the same singular values as the `usual` one, which for `None` is that of `lstsq`."""
    sizes = np.linalg.svdvals(a)
    eps = np.finfo(sizes.dtype).eps
    noise = eps * max(np.shape(a)[-2:]) if usual is None else usual
    is_ignored = usual is None and not 0 < cutoff < 1  # by LAPACK
    given = np.expand_dims(eps if is_ignored else cutoff, -1)
    return bool(np.all((sizes > given * sizes[..., :1]) == (sizes > noise * sizes[..., :1])))


def misfit_adjoint(d_residuals: Any, a: Any, b: Any, x: Any) -> Any:
    """The adjoint of `b - a @ x`, from that of its summed squares, which `lstsq` may leave empty."""
    return 2.0 * d_residuals * np.conj(b - a @ x) if np.size(d_residuals) else np.zeros_like(b, x.dtype)


def _as_columns(a: Any) -> Any:
    return a[:, None] if a.ndim == 1 else a


def lstsq_by_matrix(d_x: Any, d_misfit: Any, pseudo: Any, a: Any, b: Any, x: Any) -> Any:
    return pinv_adjoint(_as_columns(d_x) @ _as_columns(b).T, pseudo, a) - _as_columns(d_misfit) @ _as_columns(x).T


def singular_values_adjoint(d: Any, a: Any, used: Any = 1.0) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return _singular_sum(u, share_ties(d, stop_gradient(s)), vh, with_ties(used, s))
