"""Adjoints of products between arrays of any rank."""

from __future__ import annotations

import functools
import string
from typing import Any

import numpy as np

from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.numbers import unbroadcast
from s2sgrad.runtime.numpy.axes import inverse_order


def are_plain(a: Any, b: Any) -> bool:
    """Whether each is a vector or a matrix."""
    return np.ndim(a) in (1, 2) and np.ndim(b) in (1, 2)


def stack_times_matrix(stack: Any, matrix: Any) -> Any:
    if not (stack.flags.c_contiguous and stack.size and matrix.size and stack.shape[-1] == len(matrix)):
        return stack @ matrix
    product = np.empty((*stack.shape[:-1], matrix.shape[1]), np.result_type(stack, matrix))
    np.matmul(stack.reshape(-1, len(matrix)), matrix, out=product.reshape(-1, matrix.shape[1]))
    return product


def _as_matrices(d: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    if b.ndim == 1:
        d, b = np.expand_dims(d, -1), b[:, None]
    if a.ndim == 1:
        d, a = np.expand_dims(d, -2), a[None]
    return d, a, b


def matmul_by_first(d: Any, a: Any, b: Any) -> Any:
    d, left, right = _as_matrices(d, a, b)
    return unbroadcast(d @ right.mT, left.shape).reshape(a.shape)


def matmul_by_second(d: Any, a: Any, b: Any) -> Any:
    d, left, right = _as_matrices(d, a, b)
    if right.ndim == 2 and left.size and d.size:  # one product over the whole stack, not one for each matrix in it
        left, d = left.reshape(-1, left.shape[-1]), d.reshape(-1, d.shape[-1])
    return unbroadcast(left.mT @ d, right.shape).reshape(b.shape)


def _split_axes(a: Any, b: Any, axes: Any) -> tuple[list[int], list[int], list[int], list[int]]:
    """The axes of `a` that are summed and those that are kept, then the same for `b`."""
    ranks = np.ndim(a), np.ndim(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    summed = [[int(axis) % rank for axis in np.atleast_1d(side)] for side, rank in zip(pair, ranks, strict=True)]
    kept = [[axis for axis in range(rank) if axis not in side] for side, rank in zip(summed, ranks, strict=True)]
    return summed[0], kept[0], summed[1], kept[1]


def _meeting_axes(a: Any, b: Any, axes: Any, by_first: bool) -> Any:
    """The axes over which the adjoint is summed with the other operand."""
    _, kept_a, _, kept_b = _split_axes(a, b, axes)
    return (range(len(kept_a), len(kept_a) + len(kept_b)), kept_b) if by_first else (kept_a, range(len(kept_a)))


def _own_order(a: Any, b: Any, axes: Any, by_first: bool) -> tuple[int, ...]:
    """The order that takes the axes of that sum to those of this operand."""
    summed_a, kept_a, summed_b, kept_b = _split_axes(a, b, axes)
    if by_first:
        return inverse_order(kept_a + [summed_a[summed_b.index(axis)] for axis in sorted(summed_b)])
    return inverse_order([summed_b[summed_a.index(axis)] for axis in sorted(summed_a)] + kept_b)


def tensordot_by_first(d: Any, a: Any, b: Any, axes: Any) -> Any:
    product = np.tensordot(d, b, plainly(_meeting_axes, a, b, axes, True))
    return np.transpose(product, plainly(_own_order, a, b, axes, True))


def tensordot_by_second(d: Any, a: Any, b: Any, axes: Any) -> Any:
    product = np.tensordot(a, d, plainly(_meeting_axes, a, b, axes, False))
    return np.transpose(product, plainly(_own_order, a, b, axes, False))


def kron_blocks(d: Any, a: Any, b: Any) -> Any:
    """`d` as a matrix, with a row for each element of `a` and a column for each of `b`."""
    rank = np.ndim(d)
    left, right = ((1,) * (rank - np.ndim(each)) + np.shape(each) for each in (a, b))
    paired = np.reshape(d, [length for pair in zip(left, right, strict=True) for length in pair])
    return paired.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]).reshape(np.size(a), np.size(b))


def cross_by_first(d: Any, a: Any, b: Any, axis: int) -> Any:
    """A vector of two components lies in the plane, and the product of two such is its third component alone."""
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        part = np.expand_dims(d, -1) * np.stack([b[..., 1], -b[..., 0]], axis=-1)
    else:
        solid = b if b.shape[-1] == 3 else np.concatenate([b, np.zeros_like(b[..., :1])], axis=-1)
        part = np.cross(solid, np.moveaxis(d, axis, -1))[..., : a.shape[-1]]
    return np.moveaxis(unbroadcast(part, a.shape), -1, axis)


def einsum(*operands: Any, subscripts: str, optimize: Any = False) -> Any:
    return np.einsum(subscripts, *operands, optimize=optimize)


def einsum_of_one(a: Any, subscripts: str) -> Any:
    return np.einsum(subscripts, a)


_LABELS = string.ascii_uppercase + string.ascii_lowercase
_WORTH_A_PATH = 20_000
"""Elements in all the operands. Below this, choosing an order of contraction costs more than it saves."""


def spell_subscripts(count: int, *lists: Any) -> str:
    """The subscripts of `einsum`, from the lists of labels of `count` operands, and then perhaps of the result."""
    terms = ["".join("..." if label is ... else _LABELS[label] for label in labels) for labels in lists]
    return "->".join([",".join(terms[:count]), *terms[count:]])


@functools.lru_cache(maxsize=1024)
def explicit_labels(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """The labels of each operand and of the result, with a letter for every axis."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(label for label in _LABELS if label not in subscripts)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(label for label in _LABELS if given.count(label) == 1)
    named = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return tuple(named), result.replace("...", spare)


def einsum_by(position: int, d: Any, subscripts: str, *operands: Any) -> Any:
    """The gradient of the operand at this position."""
    terms, result = explicit_labels(subscripts, tuple(map(np.ndim, operands)))
    own, shape = terms[position], np.shape(operands[position])
    others, factors = (
        [result, *terms[:position], *terms[position + 1 :]],
        [d, *operands[:position], *operands[position + 1 :]],
    )
    lengths = dict(zip(own, shape, strict=True))
    met = "".join(label for label, length in lengths.items() if length != 1 and label in "".join(others))
    large = len(factors) > 1 and sum(map(np.size, factors)) > _WORTH_A_PATH
    part = np.einsum(f"{','.join(others)}->{met}", *factors, optimize=large)
    if met == own and np.shape(part) == shape and len(factors) > 1:
        return part
    total = np.zeros(shape, np.result_type(part))
    written = np.einsum(f"{own}->{''.join(lengths)}", total) if own else total  # a view of the diagonal, if any
    written[...] = np.expand_dims(part, [axis for axis, label in enumerate(lengths) if label not in met])
    return total
