"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import dims
from s2sgrad.rules.define import composite, reverse
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.runtime import contractions
from s2sgrad.runtime.numbers import unbroadcast

MATRICES = [
    call(normal(3), normal(3)),
    call(normal(2, 3), normal(3)),
    call(normal(2), normal(2, 3)),
    call(complex_normal(2, 3), normal(3, 4)),
    call(normal(4, 2, 3), normal(3, 2)),
    call(normal(3), normal(2, 3, 4)),
    call(normal(2, 4, 3), normal(3)),
]


def _plain_matmul(d: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return (d * b, d * a) if a.ndim == 1 else (d[:, None] * b, a.T @ d)
    return (b @ d, a[:, None] * d) if a.ndim == 1 else (d @ b.T, a.T @ d)


@reverse(
    np.matmul,
    operator.matmul,
    inputs=2,
    multilinear=True,
    shape=dims.multiplied,
    samples=[*MATRICES, call(normal(2, 1, 2, 3), normal(4, 3, 2))],
)
def matmul(d: Any, out: Any, a: Any, b: Any, /) -> Any:
    if contractions.are_plain(a, b):
        return _plain_matmul(d, a, b)
    return contractions.matmul_by_first(d, a, b), contractions.matmul_by_second(d, a, b)


@reverse(
    np.dot,
    Method("dot"),
    inputs=2,
    multilinear=True,
    shape=lambda a, b: dims.multiplied(a, b) if {a.rank, b.rank} <= {1, 2} else None,
    samples=[*MATRICES, call(normal(3), normal()), call(normal(2, 2, 3), normal(4, 3, 2))],
)
def dot(d: Any, out: Any, a: Any, b: Any) -> Any:
    if contractions.are_plain(a, b):
        return _plain_matmul(d, a, b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(d * b, np.shape(a)), unbroadcast(d * a, np.shape(b))
    return tensordot(d, out, a, b, (-1, -1 if b.ndim == 1 else -2))


@reverse(
    np.tensordot,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2, 3, 4), normal(3, 4)), call(normal(2, 3, 4), normal(4, 2, 3), axes=([-1, 1], [0, 2]))],
)
def tensordot(d: Any, out: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    return contractions.tensordot_by_first(d, a, b, axes), contractions.tensordot_by_second(d, a, b, axes)


@reverse(np.outer, inputs=2, multilinear=True, samples=[call(normal(2), normal(3)), call(normal(2, 2), normal())])
def outer(d: Any, out: Any, a: Any, b: Any) -> Any:
    return np.reshape(d @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ d, np.shape(b))


@composite(np.inner, samples=[call(normal(3), normal(3)), call(normal(2, 3), normal(4, 3)), call(normal(), normal(2))])
def inner(a: Any, b: Any, /) -> Any:
    return np.multiply(a, b) if np.ndim(a) == 0 or np.ndim(b) == 0 else np.tensordot(a, b, (-1, -1))[()]


@composite(np.vdot, samples=[call(complex_normal(2, 3), complex_normal(2, 3))])
def vdot(a: Any, b: Any, /) -> Any:
    return np.conj(np.ravel(a)) @ np.ravel(b)
