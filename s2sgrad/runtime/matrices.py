"""Pieces of the adjoints of linear algebra. None raises on a singular matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.axes import product_of_others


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


def _lower_half(a: Any) -> Any:
    return np.tril(a) - 0.5 * a * np.eye(a.shape[-1], dtype=bool)


def cholesky_adjoint(d: Any, lower: Any) -> Any:
    """The factorisation reads only the lower triangle, so all of the gradient is put there."""
    inverted = inverse(lower)
    whole = inverted.mT @ _lower_half(lower.mT @ np.tril(d)) @ np.conj(inverted)
    return _lower_half(whole + np.conj(whole.mT))
