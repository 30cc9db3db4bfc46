"""The factorisations of `numpy.linalg` that give several results, and what is built on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, order, reverse, unsupported
from s2sgrad.rules.numpy.linalg import OBLONG
from s2sgrad.rules.samples import call, complex_normal, normal, positive_definite
from s2sgrad.rules.singularities import used
from s2sgrad.runtime.numpy import decompositions, linalg

_RESULTS: Any = np.linalg._linalg
HERMITIAN = [
    call(normal(3, 3)),
    call(normal(2, 3, 3), "U"),
    call(complex_normal(3, 3)),
    call(complex_normal(3, 3), "U"),
]
GENERAL = [call(normal(4, 4)), call(positive_definite(3, 3)), call(normal(2, 3, 3)), call(complex_normal(3, 3))]


def _is_lower(UPLO: Option) -> Any:
    return UPLO == "L" or UPLO == "l"


def _eigh_tangent(t: Array, out: Array, a: Array, UPLO: str = "L") -> Array:
    lower = _is_lower(UPLO)
    t_values = decompositions.eigh_values_tangent(t, out[0], out[1], lower)
    return t_values, decompositions.eigh_vectors_tangent(t, out[0], out[1], lower)


@reverse(np.linalg.eigh, outputs=_RESULTS.EighResult, tangent=_eigh_tangent, samples=HERMITIAN)
def eigh(d: Array, out: Array, a: Array, UPLO: str = "L") -> Array:
    lower = _is_lower(UPLO)
    if order() > 1:
        return decompositions.eigh_adjoint_beside_ties(d[0], d[1], out[0], out[1], a, lower, used(out[1]), used(out[0]))
    return decompositions.eigh_adjoint(d[0], d[1], out[0], out[1], lower, used(out[1]))


@reverse(
    np.linalg.eigvalsh,
    tangent=lambda t, out, a, UPLO="L": decompositions.eigvalsh_tangent(t, a, _is_lower(UPLO)),
    samples=HERMITIAN,
)
def eigvalsh(d: Array, out: Array, a: Array, UPLO: Option = "L") -> Array:
    return decompositions.eigvalsh_adjoint(d, a, _is_lower(UPLO), used(out) if order() > 1 else 1.0)


def _unsigned(result: Any) -> Any:
    """The sign that LAPACK gives a vector may change with the least change to the matrix."""
    return result[0], result[1] ** 2


def _eig_tangent(t: Array, out: Array, a: Array) -> Array:
    return decompositions.eig_values_tangent(t, out[0], out[1]), decompositions.eig_vectors_tangent(t, out[0], out[1])


# Whether these give real or complex numbers depends on the matrix, so no stand-in tells their types.
@reverse(
    np.linalg.eig,
    outputs=_RESULTS.EigResult,
    typed=False,
    tangent=_eig_tangent,
    samples=[each.then(_unsigned) for each in GENERAL],
)
def eig(d: Array, out: Array, a: Array) -> Array:
    return decompositions.eig_adjoint(d[0], d[1], out[0], out[1], used(out[1]), used(out[0]))


@composite(np.linalg.eigvals, typed=False, samples=GENERAL)
def eigvals(a: Array) -> Array:
    return np.linalg.eig(a)[0]


def _svd_tangent(t: Array, out: Array, a: Array, full_matrices: bool = True) -> Array:
    return (
        decompositions.singular_vectors_tangent(t, out[0], out[1], out[2], True),
        decompositions.singular_values_tangent(t, out[0], out[1], out[2]),
        decompositions.singular_vectors_tangent(t, out[0], out[1], out[2], False),
    )


@reverse(
    np.linalg.svd,
    outputs=_RESULTS.SVDResult,
    tangent=_svd_tangent,
    samples=[
        call(normal(3, 3)),
        call(normal(4, 2), False),
        call(normal(2, 2, 3), full_matrices=False),
        *(call(complex_normal(*shape), False) for shape in [(3, 3), (3, 2), (2, 3), (2, 6)]),
    ],
)
def svd(d: Array, out: Array, a: Array, full_matrices: bool = True) -> Array:
    return decompositions.svd_adjoint(d[0], d[1], d[2], out[0], out[1], out[2], used(out[0]), used(out[2]))


def _hermitian_svd(a: Array) -> Array:
    values, vectors = np.linalg.eigh(a)
    order = np.argsort(np.abs(values))[..., ::-1]
    signed, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)
    return _RESULTS.SVDResult(u, np.abs(signed), np.conj(u * np.copysign(1.0, signed)[..., None, :]).mT)


@composite(
    np.linalg.svd,
    samples=[call(normal(3, 2), compute_uv=False), call(normal(3, 2), False, True), call(normal(3, 3), hermitian=True)],
)
def svd_with_options(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Array:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(np.abs(np.linalg.eigvalsh(a)))[..., ::-1]
    return np.linalg.svd(a, full_matrices) if compute_uv else np.linalg.svdvals(a)


@reverse(np.linalg.svdvals, tangent=lambda t, out, x, /: decompositions.svdvals_tangent(t, x), samples=OBLONG)
def svdvals(d: Array, out: Array, x: Array, /) -> Array:
    return linalg.singular_values_adjoint(d, x, used(out) if order() > 1 else 1.0)


@composite(np.linalg.cond, samples=[call(normal(3, 3)), call(normal(3, 2), -2), call(normal(2, 2, 2), 1)])
def cond(x: Array, p: Array = None) -> Array:
    if p is None or p == 2 or p == -2:
        values = np.linalg.svdvals(x)
        return (values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1])[()]
    return np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(np.linalg.inv(x), p, (-2, -1))


def _qr_tangent(t: Array, out: Array, a: Array, mode: str = "reduced") -> Array:
    t_q = decompositions.q_tangent(t, out[0], out[1])
    return t_q, decompositions.r_tangent(t, t_q, out[0], a)


@reverse(
    np.linalg.qr,
    outputs=_RESULTS.QRResult,
    when=lambda a, mode="reduced": mode in ("reduced", "complete"),
    tangent=_qr_tangent,
    samples=[*OBLONG, call(complex_normal(2, 3), "complete")],
)
def qr(d: Array, out: Array, a: Array, mode: str = "reduced") -> Array:
    return decompositions.qr_adjoint(d[0], d[1], out[0], out[1], a)


@composite(np.linalg.qr, samples=[call(normal(3, 2), mode="r")])
def qr_in_mode(a: Array, mode: str) -> Array:
    if mode == "r":
        return np.linalg.qr(a)[1]
    if mode != "reduced" and mode != "complete":
        unsupported("with this `mode`")
    return np.linalg.qr(a) if mode == "reduced" else np.linalg.qr(a, "complete")
