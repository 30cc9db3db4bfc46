"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Option
from s2sgrad.rules.define import composite, is_literal, mark, reverse
from s2sgrad.rules.numpy.creation import as_array, cast
from s2sgrad.rules.registry import Trait, View
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import unbroadcast
from s2sgrad.runtime.numpy import products

MATRICES = [
    call(normal(3), normal(3)),
    call(normal(2, 3), normal(3)),
    call(normal(2), normal(2, 3)),
    call(complex_normal(2, 3), normal(3, 4)),
    call(normal(4, 2, 3), normal(3, 2)),
    call(normal(3), normal(2, 3, 4)),
    call(normal(2, 4, 3), normal(3)),
]


def _plain_matmul(d: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return (d * b, d * a) if a.ndim == 1 else (d[:, None] * b, a.T @ d)
    return (b @ d, a[:, None] * d) if a.ndim == 1 else (d @ b.T, a.T @ d)


@reverse(
    np.matmul,
    np.linalg.matmul,
    operator.matmul,
    inputs=2,
    multilinear=True,
    shape=shapes.multiplied,
    samples=[*MATRICES, call(normal(2, 1, 2, 3), normal(4, 3, 2))],
)
def matmul(d: Array, out: Array, a: Array, b: Array, /) -> Array:
    if products.are_plain(a, b):
        return _plain_matmul(d, a, b)
    return products.matmul_by_first(d, a, b), products.matmul_by_second(d, a, b)


@reverse(
    np.dot,
    Method("dot"),
    inputs=2,
    multilinear=True,
    shape=shapes.dotted,
    samples=[*MATRICES, call(normal(3), normal()), call(normal(2, 2, 3), normal(4, 3, 2))],
)
def dot(d: Array, out: Array, a: Array, b: Array) -> Array:
    if products.are_plain(a, b):
        return _plain_matmul(d, a, b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(d * b, np.shape(a)), unbroadcast(d * a, np.shape(b))
    return tensordot(d, out, a, b, (-1, -1 if b.ndim == 1 else -2))


def _is_short_sequence(axes: Axes) -> bool:
    return is_literal(isinstance(axes, (list, tuple))) and isinstance(axes, (list, tuple)) and is_literal(len(axes))


def _as_tuple(axes: Axes) -> Any:
    """Constants stay constants in a tuple, while a list would go on the tape."""
    return (*axes,) if _is_short_sequence(axes) else axes


@reverse(
    np.tensordot,
    np.linalg.tensordot,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2, 3, 4), normal(3, 4)), call(normal(2, 3, 4), normal(4, 2, 3), axes=([-1, 1], [0, 2]))],
)
def tensordot(d: Array, out: Array, a: Array, b: Array, axes: Axes = 2) -> Array:
    pair = (_as_tuple(axes[0]), _as_tuple(axes[1])) if _is_short_sequence(axes) else axes
    return products.tensordot_by_first(d, a, b, pair), products.tensordot_by_second(d, a, b, pair)


@reverse(np.linalg.outer, inputs=2, multilinear=True, samples=[call(normal(2), normal(3))])
@reverse(
    np.outer,
    inputs=2,
    multilinear=True,
    shape=shapes.outer,
    samples=[call(normal(2), normal(3)), call(normal(2, 2), normal())],
)
def outer(d: Array, out: Array, a: Array, b: Array) -> Array:
    return np.reshape(d @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ d, np.shape(b))


@composite(np.inner, samples=[call(normal(3), normal(3)), call(normal(2, 3), normal(4, 3)), call(normal(), normal(2))])
def inner(a: Array, b: Array, /) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(as_array(a), as_array(b))
    return np.dot(a, b if np.ndim(b) == 1 else np.swapaxes(b, -1, -2))


@composite(np.vdot, samples=[call(complex_normal(2, 3), complex_normal(2, 3))])
def vdot(a: Array, b: Array, /) -> Array:
    return np.conj(np.ravel(a)) @ np.ravel(b)


@composite(
    np.vecdot, np.linalg.vecdot, samples=[call(complex_normal(2, 3), normal(3)), call(normal(2, 3), normal(2), axis=0)]
)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1, keepdims: bool = False) -> Array:
    left, right = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    total = (np.conj(left)[..., None, :] @ right[..., None])[..., 0, 0][()]
    return np.expand_dims(total, axis) if keepdims else total


if hasattr(np, "matvec"):

    @composite(np.matvec, samples=[call(normal(2, 2, 3), complex_normal(3))])
    def matvec(x1: Array, x2: Array, /) -> Array:
        return (x1 @ as_array(x2)[..., None])[..., 0]

    @composite(np.vecmat, samples=[call(complex_normal(2, 2), normal(2, 3))])
    def vecmat(x1: Array, x2: Array, /) -> Array:
        return (np.conj(x1)[..., None, :] @ x2)[..., 0, :]


@composite(np.linalg.multi_dot, samples=[call([normal(2), normal(2, 3), normal(3, 2)])])
def multi_dot(arrays: Array) -> Array:
    product = np.dot(arrays[-2], arrays[-1])
    for i in range(len(arrays) - 3, -1, -1):
        product = np.dot(arrays[i], product)
    return product


def _kron_blocks(d: Array, a: Array, b: Array) -> Array:
    """Vectors and matrices are spelled out, so that the compiler knows the type."""
    if not products.are_plain(a, b) or a.ndim != b.ndim:
        return products.kron_blocks(d, a, b)
    paired = d if a.ndim == 1 else np.swapaxes(np.reshape(d, (a.shape[0], b.shape[0], a.shape[1], b.shape[1])), 1, 2)
    return np.reshape(paired, (a.size, b.size))


@reverse(
    np.kron,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2, 3), normal(2, 2)), call(normal(2), complex_normal(2, 3)), call(normal(2), normal())],
)
def kron(d: Array, out: Array, a: Array, b: Array) -> Array:
    blocks = _kron_blocks(d, a, b)
    return np.reshape(blocks @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ blocks, np.shape(b))


CROSSED = [call(normal(3), normal(3)), call(normal(2, 3), normal(3)), call(normal(3), normal(3, 2), axis=0)]


@reverse(np.linalg.cross, inputs=2, multilinear=True, samples=CROSSED)
@reverse(np.cross, inputs=2, multilinear=True, ranked=False, shape=shapes.crossed, samples=CROSSED)
def cross(d: Array, out: Array, a: Array, b: Array, *, axis: int = -1) -> Array:
    return products.cross_by_first(d, a, b, axis), -products.cross_by_first(d, b, a, axis)


@composite(np.cross, typed=False, samples=[call(normal(3, 2), normal(2, 3), 0, axisc=0)])
def cross_along(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Axes = None) -> Array:
    if axis is not None:
        return np.cross(a, b, axis=axis)
    left, right = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    product = np.cross(left, right)
    return product if left.shape[-1] == right.shape[-1] == 2 else np.moveaxis(product, -1, axisc)


# `einsum`


@reverse(
    products.einsum_of_one,
    view=View.MAYBE,
    selects=True,
    linear=True,
    samples=[call(normal(3, 3), "ii->i"), call(normal(2, 3), "ij->")],
)
def einsum_of_one(d: Array, out: Array, a: Array, subscripts: str) -> Array:
    """The result may be a view, and the compiler looks for the base of a view in the first argument."""
    return products.einsum_by(0, d, subscripts, a)


def _einsum_by_each(first: int, d: Array, subscripts: str, operands: Array) -> Array:
    """The gradient for each operand, with no loop, so that one that nobody needs is dropped."""
    gradient = products.einsum_by(first, d, subscripts, *operands)
    return (
        (gradient,) if first + 1 == len(operands) else (gradient, *_einsum_by_each(first + 1, d, subscripts, operands))
    )


@reverse(
    products.einsum,
    inputs=-1,
    multilinear=True,
    selects=True,
    samples=[call(*[normal(2)] * count, subscripts=",".join("ijij"[:count])) for count in (2, 3, 4)],
)
def einsum_of_many(d: Array, out: Array, *operands: Array, subscripts: str, optimize: Option = False) -> Array:
    if is_literal(len(operands)) and len(operands) <= 5:
        return _einsum_by_each(0, d, subscripts, operands)
    return [products.einsum_by(position, d, subscripts, *operands) for position in range(len(operands))]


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
        call(normal(2), [0], normal(2, 3), [0, 1], normal(3), [1]),
    ],
)
def einsum(first: Array, /, *rest: Any, optimize: Option = False) -> Array:
    if not isinstance(first, str):
        return _einsum_by_lists((first, *rest), optimize)
    subscripts = stop_gradient(first)  # before the types are known, it may be a source
    if len(rest) == 1:
        return products.einsum_of_one(rest[0], subscripts)
    return products.einsum(*rest, subscripts=subscripts, optimize=optimize)


@composite(np.einsum, samples=[call("ij,j", normal(2, 2), normal(2), dtype=complex, order="F", casting="same_kind")])
def einsum_as(
    *operands: Array, dtype: DType = None, order: Option = "K", casting: Option = "safe", optimize: Option = False
) -> Array:
    result = np.einsum(*operands, optimize=optimize)
    return np.asarray(result if dtype is None else cast(result, dtype, casting), None, order)[()]


def _einsum_by_lists(parts: Any, optimize: Option) -> Any:
    """Operands and their labels take turns, and the labels of the result may follow."""
    count = len(parts) // 2
    operands = parts[: 2 * count : 2]
    subscripts = plainly(products.spell_subscripts, count, *parts[1::2], *parts[2 * count :])
    if count == 1:
        return products.einsum_of_one(operands[0], subscripts)
    return products.einsum(*operands, subscripts=subscripts, optimize=optimize)


mark(Trait.INNER_PRODUCT, operator.matmul, np.matmul, np.dot, np.inner)
mark(Trait.IN_C_ORDER, operator.matmul, np.matmul, np.dot, Method("dot"), np.outer)
