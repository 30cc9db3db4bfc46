"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import dims
from s2sgrad.rules.conversions import as_array
from s2sgrad.rules.define import composite, peek, reverse, unsupported
from s2sgrad.rules.registry import View
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime import contractions
from s2sgrad.runtime.nests import stop_gradient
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
    np.linalg.matmul,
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
    np.linalg.tensordot,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2, 3, 4), normal(3, 4)), call(normal(2, 3, 4), normal(4, 2, 3), axes=([-1, 1], [0, 2]))],
)
def tensordot(d: Any, out: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    return contractions.tensordot_by_first(d, a, b, axes), contractions.tensordot_by_second(d, a, b, axes)


@reverse(np.linalg.outer, inputs=2, multilinear=True, samples=[call(normal(2), normal(3))])
@reverse(
    np.outer,
    inputs=2,
    multilinear=True,
    shape=dims.outer,
    samples=[call(normal(2), normal(3)), call(normal(2, 2), normal())],
)
def outer(d: Any, out: Any, a: Any, b: Any) -> Any:
    return np.reshape(d @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ d, np.shape(b))


@composite(np.inner, samples=[call(normal(3), normal(3)), call(normal(2, 3), normal(4, 3)), call(normal(), normal(2))])
def inner(a: Any, b: Any, /) -> Any:
    return np.multiply(a, b) if np.ndim(a) == 0 or np.ndim(b) == 0 else np.tensordot(a, b, (-1, -1))[()]


@composite(np.vdot, samples=[call(complex_normal(2, 3), complex_normal(2, 3))])
def vdot(a: Any, b: Any, /) -> Any:
    return np.conj(np.ravel(a)) @ np.ravel(b)


@composite(
    np.vecdot, np.linalg.vecdot, samples=[call(complex_normal(2, 3), normal(3)), call(normal(2, 3), normal(2), axis=0)]
)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    left, right = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    return (np.conj(left)[..., None, :] @ right[..., None])[..., 0, 0][()]


@composite(np.linalg.multi_dot, samples=[call([normal(2), normal(2, 3), normal(3, 2)])])
def multi_dot(arrays: Any) -> Any:
    product = np.dot(arrays[-2], arrays[-1])
    for i in range(len(arrays) - 3, -1, -1):
        product = np.dot(arrays[i], product)
    return product


def _outer_of(ufunc: Any) -> None:
    @composite(
        ufunc.outer, samples=[call(uniform(1, 2, 2), uniform(1, 2, 3)), call(uniform(1, 2), uniform(1, 2, 2, 3))]
    )
    def outer(a: Any, b: Any, /) -> Any:
        left, right = as_array(a), as_array(b)
        return ufunc(left[..., None] if right.ndim == 1 else np.reshape(left, left.shape + (1,) * right.ndim), right)


for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.hypot, np.logaddexp):
    _outer_of(_ufunc)


@reverse(
    np.kron,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2, 3), normal(2, 2)), call(normal(2), complex_normal(2, 3)), call(normal(2), normal())],
)
def kron(d: Any, out: Any, a: Any, b: Any) -> Any:
    blocks = contractions.kron_blocks(d, a, b)
    return np.reshape(blocks @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ blocks, np.shape(b))


@reverse(
    np.cross,
    np.linalg.cross,
    inputs=2,
    multilinear=True,
    samples=[call(normal(3), normal(3)), call(normal(2, 3), normal(3)), call(normal(3), normal(3, 2), axis=0)],
)
def cross(d: Any, out: Any, a: Any, b: Any, *, axis: int = -1) -> Any:
    return contractions.cross_by_first(d, a, b, axis), -contractions.cross_by_first(d, b, a, axis)


# `einsum`


@reverse(
    contractions.einsum_of_one,
    view=View.MAYBE,
    selects=True,
    linear=True,
    samples=[call(normal(3, 3), "ii->i"), call(normal(2, 3), "ij->")],
)
def einsum_of_one(d: Any, out: Any, a: Any, subscripts: str) -> Any:
    """The result may be a view, and the compiler looks for the base of a view in the first argument."""
    return contractions.einsum_by(0, d, subscripts, a)


@reverse(
    contractions.einsum,
    inputs=-1,
    multilinear=True,
    selects=True,
    samples=[call(*[normal(2)] * count, subscripts=",".join("ijij"[:count])) for count in (2, 3, 4)],
)
def einsum_of_many(d: Any, out: Any, *operands: Any, subscripts: str, optimize: Any = False) -> Any:
    by = contractions.einsum_by
    if len(operands) == 2:  # spelled out, so that a gradient that nobody needs is dropped
        return by(0, d, subscripts, *operands), by(1, d, subscripts, *operands)
    return [by(position, d, subscripts, *operands) for position in range(len(operands))]


@composite(
    np.einsum,
    samples=[
        call("ij,jk->ik", normal(2, 3), normal(3, 2)),
        call("ji", normal(2, 3)),
        call("...ii", normal(2, 3, 3)),
        call("iji->ji", normal(2, 3, 2)),
        call("bA, Ac", normal(2, 3), complex_normal(3, 2)),
        call("bii,i->b", normal(2, 3, 3), normal(3)),
        call("...j,...jk", normal(4, 1, 3), normal(2, 3, 2)),
        call("ij,ik->i", normal(1, 3), normal(2, 2), optimize=True),
        call("ij,ij->", normal(2, 1), normal(2, 3)),
        call(",i,ij->j", normal(), normal(2), normal(2, 3)),
        call(normal(3, 3), [0, 0]),
        call(normal(2, 3), [..., 30], normal(3, 2), [30, 1], [1, ...]),
    ],
)
def einsum(first: Any, /, *rest: Any, optimize: Any = False) -> Any:
    if not isinstance(first, str):
        return _einsum_by_lists(first, *rest, optimize=optimize)
    subscripts = stop_gradient(first)  # before the types are known, it may be a source
    if len(rest) == 1:
        return contractions.einsum_of_one(rest[0], subscripts)
    return contractions.einsum(*rest, subscripts=subscripts, optimize=optimize)


def _einsum_by_lists(a: Any, labels: Any, *rest: Any, optimize: Any) -> Any:
    spell = contractions.spell_subscripts
    if len(rest) < 2:
        return contractions.einsum_of_one(a, peek(spell, 1, labels, *rest))
    if len(rest) < 4:
        return contractions.einsum(a, rest[0], subscripts=peek(spell, 2, labels, *rest[1:]), optimize=optimize)
    unsupported("with lists of labels for more than two operands")
