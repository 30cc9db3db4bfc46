"""Derivatives of factorisations. Each works on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy.linalg import (
    adjoint_of,
    from_triangle,
    inverse,
    onto_triangle,
    resolution,
    rounding_of,
    share_ties,
    with_ties,
)
from s2sgrad.runtime.refusals import AdjointRefusal


def _diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def _as_diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def _ties(values: Any, conditions: Any = None) -> Any:
    """Which pairs of values differ by no more than rounding, magnified by the smaller of their condition numbers."""
    fixed, error = stop_gradient(values), resolution(values)[..., None]
    magnified = error if conditions is None else error * np.minimum(conditions[..., None, :], conditions[..., None])
    return np.abs(fixed[..., None, :] - fixed[..., None]) <= magnified


def _over_gaps(turns: Any, values: Any, tied: Any, used: Any) -> Any:
    """`turns[i, j] / (values[j] - values[i])` off the diagonal.

    Tied vectors have no derivative, so a tie gives `nan`, unless `used` says that nothing needs either of them.
    """
    gaps = values[..., None, :] - values[..., None]
    loud = tied & (used[..., None, :] | used[..., None]) & ~np.eye(values.shape[-1], dtype=bool)
    return np.where(loud, np.nan, np.where(tied, 0, turns / np.where(tied, 1, gaps)))


def _turns_of_tangent(turns: Any, values: Any, tied: Any) -> Any:
    """Divide by the gaps, as `_over_gaps` does.

    The `nan` stays in the columns of the tied vectors, and goes if they are not selected.
    """
    return _over_gaps(turns, values, tied, np.ones(values.shape, bool))


def _columns(used: Any, vectors: Any) -> Any:
    """Which of the vectors the target may use, from the same of their elements."""
    return np.any(np.broadcast_to(used, vectors.shape) != 0, axis=-2)


# LAPACK turns each complex vector so that one of its elements is real. `real` marks that element in each column.


def _row(vectors: Any, row: int) -> Any:
    count = vectors.shape[-2]
    return np.arange(count)[:, None] == row % count


def _largest_real(vectors: Any) -> Any:
    chosen = np.argmax(np.where(np.imag(vectors) == 0, np.abs(vectors), -1), axis=-2)
    return np.arange(vectors.shape[-2])[:, None] == chosen[..., None, :]


def _over_marked(amounts: Any, vectors: Any, real: Any) -> Any:
    """One amount for each column, divided by its marked element. Where that is 0, the phase is not fixed at all."""
    marked = np.sum(np.where(real, np.real(vectors), 0), axis=-2)
    loose = np.abs(marked) < 1e3 * np.finfo(marked.dtype).eps
    return np.where(loose, 0, amounts / np.where(loose, 1, marked))[..., None, :]


def _turn_back(t: Any, vectors: Any, real: Any) -> Any:
    """The turn of each vector that keeps its marked element real, as a factor."""
    return -1j * _over_marked(np.sum(np.where(real, np.imag(t), 0), axis=-2), vectors, real)


def _hold_phases(d: Any, twist: Any, vectors: Any, real: Any) -> Any:
    """Add the adjoint of that turn. `twist` is how much the target changes with the phase of each vector."""
    return d - np.where(real, 1j * _over_marked(twist, vectors, real), 0)


def _twist(d: Any, vectors: Any) -> Any:
    return np.imag(np.sum(d * vectors, axis=-2))


# Eigenvalues


def eigvalsh_adjoint(d: Any, a: Any, lower: bool, used: Any) -> Any:
    """Vectors whose values are not `used` are cut off, so that their ties do no harm at the next order."""
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    needed = np.where(with_ties(used, values)[..., None, :], vectors, 0)
    return onto_triangle((np.conj(needed) * share_ties(d, stop_gradient(values))[..., None, :]) @ needed.mT, lower)


def eigvalsh_tangent(t: Any, a: Any, lower: bool) -> Any:
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    return eigh_values_tangent(t, values, vectors, lower)


def eigh_adjoint(d_values: Any, d_vectors: Any, values: Any, vectors: Any, lower: bool, used: Any) -> Any:
    if np.iscomplexobj(vectors):
        d_vectors = _hold_phases(d_vectors, _twist(d_vectors, vectors), vectors, _row(vectors, 0 if lower else -1))
    turns = _over_gaps(vectors.mT @ d_vectors, values, _ties(values), _columns(used, vectors))
    inner = turns + _as_diagonal(share_ties(d_values, stop_gradient(values)))
    return onto_triangle(np.conj(vectors) @ inner @ vectors.mT, lower)


def eigh_adjoint_beside_ties(
    d_values: Any, d_vectors: Any, values: Any, vectors: Any, a: Any, lower: bool, used: Any, used_values: Any
) -> Any:
    """`eigh_adjoint` in a form for differentiating again.

    Where that would read unused tied vectors, this solves with `a`.
    """
    found = plainly(_unused_ties, stop_gradient(values), stop_gradient(vectors), used, used_values)
    idle = np.reshape(np.asarray(found, bool), np.shape(values)[-1])
    others = np.where(idle, 0, vectors)
    if not np.any(idle):
        return eigh_adjoint(d_values, d_vectors, values, others, lower, used)
    whole, total = from_triangle(a, lower), np.zeros(np.shape(vectors))
    for column in range(len(idle)):
        if not idle[column]:
            vector, d = others[:, column], d_vectors[:, column]
            border = np.max(np.abs(stop_gradient(values))) * np.outer(vector, vector)
            turned = np.linalg.solve(values[column] * np.eye(len(vector)) - whole + border, d - vector * (vector @ d))
            total = total + np.outer(turned + d_values[column] * vector, vector)
    return onto_triangle(total, lower)


def _unused_ties(values: Any, vectors: Any, used: Any, used_values: Any) -> Any:
    """The columns of the tied eigenvalues of one real matrix, if nothing depends on any of those."""
    tied = np.sum(_ties(values), axis=-1) > 1
    needed = _columns(used, vectors) | (used_values != 0)
    is_plain = vectors.ndim == 2 and not np.iscomplexobj(vectors)
    return tied if is_plain and not (tied & needed).any() else np.zeros(values.shape[-1], bool)


def eigh_values_tangent(t: Any, values: Any, vectors: Any, lower: bool) -> Any:
    slopes = np.real(np.sum(np.conj(vectors) * (from_triangle(t, lower) @ vectors), axis=-2))
    return share_ties(slopes, stop_gradient(values))


def eigh_vectors_tangent(t: Any, values: Any, vectors: Any, lower: bool) -> Any:
    moved = vectors @ _turns_of_tangent(adjoint_of(vectors) @ from_triangle(t, lower) @ vectors, values, _ties(values))
    if np.iscomplexobj(vectors):
        return moved + vectors * _turn_back(moved, vectors, _row(vectors, 0 if lower else -1))
    return moved


def _conditions(inverted: Any) -> Any:
    """The condition number of each eigenvalue, from the inverse of the unit vectors."""
    return np.sqrt(np.sum(np.abs(stop_gradient(inverted)) ** 2, axis=-1))


def _is_defective(values: Any, conditions: Any) -> Any:
    """Whether the vector is parallel to another, to rounding. Then even the value has no derivative."""
    return ~(conditions * rounding_of(values) < 1)


def eig_adjoint(d_values: Any, d_vectors: Any, values: Any, vectors: Any, used: Any, used_values: Any) -> Any:
    """The adjoint of `eig`, each of whose vectors has length 1 and a real largest element."""
    inverted = inverse(vectors)
    conditions = _conditions(inverted)
    held = d_vectors - np.conj(vectors) * np.real(np.sum(d_vectors * vectors, axis=-2, keepdims=True))
    if np.iscomplexobj(vectors):
        held = _hold_phases(held, _twist(d_vectors, vectors), vectors, _largest_real(vectors))
    turns = _over_gaps(vectors.mT @ held, values, _ties(values, conditions), _columns(used, vectors))
    stretches = np.where(_is_defective(values, conditions) & (used_values != 0), np.nan, d_values)
    return inverted.mT @ (turns + _as_diagonal(stretches)) @ vectors.mT


def eig_values_tangent(t: Any, values: Any, vectors: Any) -> Any:
    inverted = inverse(vectors)
    slopes = np.sum(inverted.mT * (t @ vectors), axis=-2)
    return np.where(_is_defective(values, _conditions(inverted)), np.nan, slopes)


def eig_vectors_tangent(t: Any, values: Any, vectors: Any) -> Any:
    inverted = inverse(vectors)
    moved = vectors @ _turns_of_tangent(inverted @ t @ vectors, values, _ties(values, _conditions(inverted)))
    moved = moved - vectors * np.real(np.sum(np.conj(vectors) * moved, axis=-2, keepdims=True))
    return moved + vectors * _turn_back(moved, vectors, _largest_real(vectors)) if np.iscomplexobj(vectors) else moved


# Singular values. LAPACK makes the first column of `vh` real, or for a wide matrix the first row of `u`.


def _refuse_extra(d_extra: Any, factorisation: str, instead: str) -> None:
    if np.any(d_extra != 0):
        raise AdjointRefusal(
            f"the extra vectors of a full `{factorisation}` are not unique, and so have no gradient",
            f"Pass {instead}, or wrap those vectors in stop_gradient(...).",
        )


def _with_extra(t: Any, vectors: Any) -> Any:
    """The tangent of the extra columns is `nan`, which goes if they are not selected."""
    return np.concatenate((t, np.full_like(vectors[..., t.shape[-1] :], np.nan)), -1)


def svd_adjoint(d_u: Any, d_s: Any, d_vh: Any, u: Any, s: Any, vh: Any, used_u: Any, used_vh: Any) -> Any:
    k = s.shape[-1]
    used = _columns(used_u, u)[..., :k] | _columns(np.broadcast_to(used_vh, vh.shape).mT, vh.mT)[..., :k]
    if u.shape[-2] < vh.shape[-1]:
        return _tall_svd_adjoint(d_vh.mT, d_s, d_u, vh.mT, s, u, used).mT
    return _tall_svd_adjoint(d_u, d_s, d_vh.mT, u, s, vh.mT, used)


def _over_sizes(s: Any, used: Any) -> Any:
    """A row of `1 / s`. A vector whose value is 0 to rounding ties with those that the shape leaves out."""
    null = s <= resolution(s)
    return np.where(null & used, np.nan, 1 / np.where(null, 1, s))[..., None, :]


def _largest(s: Any) -> Any:
    """A scale for singular values that keeps their squares in range."""
    top = stop_gradient(s[..., :1])
    return top + (top == 0)


def _tall_svd_adjoint(d_u: Any, d_s: Any, d_w: Any, u: Any, s: Any, w: Any, used: Any) -> Any:
    """The adjoint of `a = (u * s) @ w.T`, with a square `w`."""
    k, scaled = s.shape[-1], s / _largest(s)
    _refuse_extra(d_u[..., k:], "svd", "full_matrices=False")
    d_u, u, row, over_sizes = d_u[..., :k], u[..., :k], scaled[..., None, :], _over_sizes(s, used)
    spin = _as_diagonal(share_ties(d_s, stop_gradient(s)))
    if np.iscomplexobj(u):
        d_w = _hold_phases(d_w, _twist(d_w, w) - _twist(d_u, u), w, _row(w, 0))
        spin = spin + 1j * _as_diagonal(_twist(d_u, u) * over_sizes[..., 0, :])
    left, right = u.mT @ d_u, np.conj(w.mT @ d_w)
    inner = _over_gaps(
        (left - adjoint_of(left)) * row + row.mT * (right - adjoint_of(right)), scaled * s, _ties(s), used
    )
    total = np.conj(u) @ (inner + spin)
    if u.shape[-2] > k:
        total = total + (d_u - np.conj(u) @ left) * over_sizes
    return total @ adjoint_of(w)


def singular_values_tangent(t: Any, u: Any, s: Any, vh: Any) -> Any:
    k = min(t.shape[-2], t.shape[-1])
    slopes = np.real(np.sum(np.conj(u[..., :k]) * (t @ adjoint_of(vh[..., :k, :])), axis=-2))
    return share_ties(slopes, stop_gradient(s))


def svdvals_tangent(t: Any, a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, False)
    return singular_values_tangent(t, u, s, vh)


def singular_vectors_tangent(t: Any, u: Any, s: Any, vh: Any, left: bool) -> Any:
    if u.shape[-2] < vh.shape[-1]:
        moved = _tall_svd_tangent(t.mT, vh.mT, s, u)
        return moved[1] if left else moved[0].mT
    moved = _tall_svd_tangent(t, u, s, vh.mT)
    return moved[0] if left else moved[1].mT


def _tall_svd_tangent(t: Any, whole: Any, s: Any, w: Any) -> tuple[Any, Any]:
    k, scaled, tied = s.shape[-1], s / _largest(s), _ties(s)
    row, over_sizes = scaled[..., None, :], _over_sizes(s, True)
    u, pushed = whole[..., :k], t @ np.conj(w)
    core = adjoint_of(u) @ pushed
    t_u = u @ _turns_of_tangent(core * row + adjoint_of(core * row), scaled * s, tied)
    t_w = w @ np.conj(_turns_of_tangent(row.mT * core + adjoint_of(row.mT * core), scaled * s, tied))
    if u.shape[-2] > k:
        t_u = t_u + (pushed - u @ core) * over_sizes
    if np.iscomplexobj(u):
        turn = _turn_back(t_w, w, _row(w, 0))
        t_u, t_w = t_u + u * (1j * np.imag(_diagonal(core))[..., None, :] * over_sizes - turn), t_w + w * turn
    return _with_extra(t_u, whole), t_w


# QR. The columns past the square part of a wide matrix are only multiplied by `q`.


def qr_adjoint(d_q: Any, d_r: Any, q: Any, r: Any, a: Any) -> Any:
    k = min(a.shape[-2], a.shape[-1])
    _refuse_extra(d_q[..., k:], "qr", 'mode="reduced"')
    d_q, q, d_r, r = d_q[..., :k], q[..., :k], d_r[..., :k, :], r[..., :k, :]
    d_q = d_q + np.conj(a[..., k:] @ d_r[..., k:].mT)
    inner = np.conj(r[..., :k]) @ adjoint_of(np.triu(d_r[..., :k])) - adjoint_of(d_q) @ np.conj(q)
    mirrored = np.tril(inner, -1) + adjoint_of(np.tril(inner, -1)) + _as_diagonal(np.real(_diagonal(inner)))
    d_square = (d_q + np.conj(q) @ mirrored) @ inverse(r[..., :k]).mT
    return np.concatenate((d_square, np.conj(q) @ d_r[..., k:]), -1)


def q_tangent(t: Any, whole: Any, r: Any) -> Any:
    k = min(t.shape[-2], t.shape[-1])
    q, pushed = whole[..., :k], t[..., :k] @ inverse(r[..., :k, :k])
    core = adjoint_of(q) @ pushed
    upper = np.triu(core, 1) + adjoint_of(np.tril(core, -1)) + _as_diagonal(np.real(_diagonal(core)))
    return _with_extra(pushed - q @ upper, whole)


def r_tangent(t: Any, t_q: Any, q: Any, a: Any) -> Any:
    """What lies below the diagonal is dropped, and with it the `nan` of any extra vectors."""
    return np.triu(adjoint_of(t_q) @ a + adjoint_of(q) @ t)
