"""Adjoints of factorisations. Each works on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.matrices import adjoint_of, inverse, onto_triangle
from s2sgrad.runtime.numbers import repair
from s2sgrad.runtime.refusals import AdjointRefusal


def _over_gaps(turns: Any, values: Any, used: Any) -> Any:
    """`turns[i, j] / (values[j] - values[i])` off the diagonal. A tie between two unused vectors does no harm."""
    matters = (used[..., None, :] | used[..., None]) & ~np.eye(values.shape[-1], dtype=bool)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(matters, turns / (values[..., None, :] - values[..., None]), 0)


def _hold_phases(d: Any, vectors: Any, row: int) -> Any:
    """LAPACK turns each complex eigenvector so that one row is real. This adds the adjoint of that turn."""
    twist = np.sum(d * vectors, axis=-2).imag
    felt = np.abs(twist) > 100 * np.finfo(twist.dtype).eps * np.linalg.norm(d, axis=-2)
    held = d.astype(vectors.dtype)
    held[..., row, :] -= 1j * twist * felt / np.where(felt, vectors[..., row, :].real, 1)
    return held


def eigvalsh_adjoint(d: Any, a: Any, lower: bool) -> Any:
    _, vectors = np.linalg.eigh(a, "L" if lower else "U")
    return onto_triangle((np.conj(vectors) * d[..., None, :]) @ vectors.mT, lower)


def eigh_adjoint(d_values: Any, d_vectors: Any, values: Any, vectors: Any, lower: bool) -> Any:
    if np.iscomplexobj(vectors):
        d_vectors = _hold_phases(d_vectors, vectors, 0 if lower else -1)
    inner = _over_gaps(vectors.mT @ d_vectors, values, np.any(d_vectors != 0, axis=-2))
    inner = inner + d_values[..., None] * np.eye(values.shape[-1], dtype=bool)
    return onto_triangle(np.conj(vectors) @ inner @ vectors.mT, lower)


def svd_adjoint(d_u: Any, d_s: Any, d_vh: Any, u: Any, s: Any, vh: Any) -> Any:
    k, row = s.shape[-1], s[..., None, :]
    if np.any(d_u[..., k:]) or np.any(d_vh[..., k:, :]):
        raise AdjointRefusal(
            "the extra vectors of a full `svd` are not unique, and so have no gradient",
            "Pass full_matrices=False, or wrap those vectors in stop_gradient(...).",
        )
    d_u, u, d_v, v = d_u[..., :k], u[..., :k], d_vh.mT[..., :k], vh.mT[..., :k]
    left, right = u.mT @ d_u, v.mT @ d_v
    if np.iscomplexobj(u):
        if np.any(d_u) or np.any(d_v):
            raise AdjointRefusal(
                "the singular vectors of a complex matrix have no gradient here",
                "Use the singular values alone, or `eigh` of the matrix times its conjugate transpose.",
            )
        return np.conj((u * d_s[..., None, :]) @ v.mT)
    used = np.any(d_u != 0, axis=-2) | np.any(d_v != 0, axis=-2)
    inner = _over_gaps((left - left.mT) * row + row.mT * (right - right.mT), s * s, used)
    total = u @ (inner + d_s[..., None] * np.eye(k, dtype=bool)) @ v.mT
    if u.shape[-2] > k:
        total = total + repair((d_u - u @ left) / row, used[..., None, :]) @ v.mT
    if v.shape[-2] > k:
        total = total + u @ repair((d_v - v @ right) / row, used[..., None, :]).mT
    return total


def qr_adjoint(d_q: Any, d_r: Any, q: Any, r: Any, a: Any) -> Any:
    """Of the reduced factorisation. The columns past the square part of a wide matrix are only multiplied by `q`."""
    k = q.shape[-1]
    if r.shape[-1] > k:
        d_square = qr_adjoint(d_q + np.conj(a[..., k:] @ d_r[..., k:].mT), d_r[..., :k], q, r[..., :k], a[..., :k])
        return np.concatenate([d_square, np.conj(q) @ d_r[..., k:]], axis=-1)
    inner = np.conj(r) @ adjoint_of(np.triu(d_r)) - adjoint_of(d_q) @ np.conj(q)
    mirrored = np.tril(inner, -1) + adjoint_of(np.tril(inner, -1)) + inner.real * np.eye(k, dtype=bool)
    return (d_q + np.conj(q) @ mirrored) @ inverse(r).mT
