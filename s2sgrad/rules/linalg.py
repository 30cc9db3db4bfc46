"""`numpy.linalg`. Every rule works on stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import dims
from s2sgrad.rules.define import chain, reverse, unsupported
from s2sgrad.rules.reductions import kept
from s2sgrad.rules.samples import call, complex_normal, normal, positive_definite
from s2sgrad.runtime import matrices
from s2sgrad.runtime.numbers import unbroadcast

SQUARE = [call(positive_definite(3, 3)), call(positive_definite(2, 3, 3)), call(complex_normal(2, 2))]


def _per_matrix(d: Any) -> Any:
    return d if np.ndim(d) == 0 else d[..., None, None]


@reverse(
    np.linalg.solve,
    inputs=2,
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


@reverse(np.linalg.inv, shape=dims.unchanged, samples=SQUARE)
def inv(d: Any, out: Any, a: Any) -> Any:
    return -(out.mT @ d @ out.mT)


@reverse(np.linalg.det, samples=SQUARE)
def det(d: Any, out: Any, a: Any) -> Any:
    return chain(_per_matrix(d), matrices.cofactors(a, out))


@reverse(np.linalg.slogdet, outputs=type(np.linalg.slogdet(np.eye(1))), samples=SQUARE)
def slogdet(d: Any, out: Any, a: Any) -> Any:
    scale = d[1] + 1j * np.real(1j * d[0] * out[0]) * -1 if np.iscomplexobj(a) else d[1]
    return chain(_per_matrix(scale), matrices.inverse(a).mT)


@reverse(np.linalg.cholesky, shape=dims.unchanged, samples=[*SQUARE[:2], call(positive_definite(3, 3), upper=True)])
def cholesky(d: Any, out: Any, a: Any, /, *, upper: bool = False) -> Any:
    return matrices.cholesky_adjoint(d.mT, out.mT).mT if upper else matrices.cholesky_adjoint(d, out)


@reverse(
    np.linalg.norm,
    selects=True,
    samples=[
        call(normal(3)),
        call(complex_normal(2, 3)),
        call(normal(2, 3), "fro"),
        call(normal(2, 3), axis=1, keepdims=True),
        *(call(normal(4, 3), order, 0) for order in (1, 2, 3, np.inf, -np.inf)),
    ],
)
def norm(d: Any, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    d, size = kept(d, axis, keepdims), kept(out, axis, keepdims)
    if ord is None or ord == "fro":
        return chain(d, np.conj(x) / (size + (size == 0)))
    if isinstance(axis, tuple) or (axis is None and x.ndim != 1):
        unsupported("as a matrix norm other than Frobenius")
    if ord == np.inf or ord == -np.inf:
        winners = np.abs(x) == size
        return chain(d, np.conj(np.sign(x)) * winners / np.sum(winners, axis, keepdims=True))
    return chain(d, np.conj(np.sign(x)) * (ord != 0) * ((np.abs(x) + (x == 0)) / (size + (size == 0))) ** (ord - 1))
