"""Products of vectors, matrices and tensors, as contractions."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.analysis.affine import ONE, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.formulas import Term, at_each_point, formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FALSE, LAST, NOUGHT, OTHER_FORM, Case, any_rule
from s2sgrad.backends.numba.lower.joining import merged, paired
from s2sgrad.backends.numba.lower.reductions import Labels, contract, summed_to
from s2sgrad.backends.numba.lower.views import axis_in, flat
from s2sgrad.backends.numba.routines import complex_math
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.nodes import Op
from s2sgrad.ir.syntax import Method
from s2sgrad.runtime.numpy import products

PRODUCTS = (operator.matmul, np.matmul, np.linalg.matmul, np.dot, Method("dot"))
TENSORDOTS = (np.tensordot, np.linalg.tensordot, products.tensordot_by_first, products.tensordot_by_second)

Labelled = tuple[View, Labels]


def _product(c: Case, first: View, second: View) -> View:
    """Matrices, vectors, and stacks of matrices."""
    if not first.rank or not second.rank:
        raise Unsupported(OTHER_FORM)
    left, right = ["row", "inner"][-first.rank :], ["inner", "column"][: second.rank]
    stack = maps.common_shape(c.b, [first.shape[:-2], second.shape[:-2]])

    def stacked(view: View, labels: list[str]) -> Labelled:
        if len(labels) == 1:
            return view, labels
        return view.broadcast([*stack, *view.shape[-2:]]), [*range(len(stack)), *labels]

    kept = [*range(len(stack)), *left[:-1], *right[1:]]
    return contract(c.b, c.dtype, [stacked(first, left), stacked(second, right)], kept)


@any_rule(operator.matmul, np.matmul, np.linalg.matmul)
def _matmul(c: Case, a: LoweredValue, b: LoweredValue, /) -> View:
    return _product(c, c.b.view(a), c.b.view(b))


@any_rule(np.dot, Method("dot"))
def _dot(c: Case, a: LoweredValue, b: LoweredValue) -> View:
    if b.rank > 2:
        raise Unsupported(OTHER_FORM)
    return _product(c, c.b.view(a), c.b.view(b))


@any_rule(np.outer, np.linalg.outer)
def _outer(c: Case, a: LoweredValue, b: LoweredValue) -> View:
    if (a.rank, b.rank) != (1, 1):
        raise Unsupported(OTHER_FORM)
    return contract(c.b, c.dtype, [(c.b.view(a), "i"), (c.b.view(b), "j")], "ij")


@any_rule(np.vdot)
def _vdot(c: Case, a: LoweredValue, b: LoweredValue, /) -> View:
    first = formula(c.b, c.dtype, lambda z: z.apply(complex_math.conjugate), a) if a.is_complex else c.b.view(a)
    return _product(c, flat(c, first), flat(c, c.b.view(b)))


@any_rule(np.kron)
def _kron(c: Case, a: LoweredValue, b: LoweredValue) -> View:
    first, second = c.b.view(a), c.b.view(b)
    result, blocks = merged(c, paired(first.shape, second.shape))
    factors = [
        view.with_rank(result.rank).laid_over(range(start, blocks.rank, 2), blocks.shape)
        for start, view in enumerate((first, second))
    ]
    at_each_point(c.b, blocks.shape, lambda _, x, y: x.cast(c.dtype) * y, *factors, into=blocks)
    return result


# `cross`


def _crossed(c: Case, first: View, second: View, axis: LoweredValue) -> View:
    """The cross product, with its components along the last axis. Vectors in the plane are left to Python."""
    b, components = c.b, []
    c.require_floats()
    for view in (first, second):
        along = axis_in(axis, view.rank)
        b.equate(view.shape[along], Affine(3))
        components.append([view.at(along, Affine(n)) for n in range(3)])
    (u, v), stack = components, maps.common_shape(b, [each[0].shape for each in components])
    result = b.allocate(c.dtype, [*stack, Affine(3)])

    def determinant(_: object, p: Term, q: Term, r: Term, s: Term) -> Term:
        return p.cast(c.dtype) * q - r.cast(c.dtype) * s

    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        at_each_point(b, stack, determinant, u[j], v[k], u[k], v[j], into=result.at(len(stack), Affine(i)))
    return result


def _last_at(c: Case, view: View, axis: LoweredValue) -> View:
    order = list(range(view.rank - 1))
    order.insert(axis_in(axis, view.rank), view.rank - 1)
    return view.transposed(order)


@any_rule(np.cross, np.linalg.cross)
def _cross(c: Case, a: LoweredValue, b: LoweredValue, *, axis: LoweredValue = LAST) -> View:
    return _last_at(c, _crossed(c, c.array(a), c.array(b), axis), axis)


@any_rule(products.cross_by_first)
def _cross_by_first(c: Case, d: LoweredValue, a: LoweredValue, b: LoweredValue, axis: LoweredValue) -> View:
    own = c.array(a)
    stack = own.at(axis_in(axis, own.rank), Affine(0)).shape
    c.b.equate(own.shape[axis_in(axis, own.rank)], Affine(3))
    return _last_at(c, summed_to(c, _crossed(c, c.array(b), c.b.view(d), axis), [*stack, Affine(3)]), axis)


# `tensordot`


class Tensordot(NamedTuple):
    """A product of two operands, with a label for each axis of them and of the result."""

    first: LoweredValue
    second: LoweredValue
    left: Sequence[int]
    right: Sequence[int]
    kept: Sequence[int]

    @property
    def groups(self) -> tuple[list[int], list[int], list[int]]:
        """The labels of only the first, of both, and of only the second."""
        inner = [label for label in self.left if label in self.right]
        return [each for each in self.left if each not in inner], inner, [e for e in self.right if e not in inner]

    @property
    def is_matrix_product(self) -> bool:
        return all(self.groups)


def tensordot(op: Op, operands: Sequence[LoweredValue]) -> Tensordot:
    """What one of the `TENSORDOTS` computes."""
    is_adjoint = op.function in TENSORDOTS[2:]
    if any(op.labels[:2]) or set(op.labels) - {None, "axes"}:
        raise Unsupported(OTHER_FORM)
    a, b, *options = operands[is_adjoint:]
    axes = options[0].constant if options else 2
    left, right = list(range(a.rank)), list(range(a.rank, a.rank + b.rank))
    try:
        sides = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
        pairs = list(zip(*sides, strict=True))
        for own, other in pairs:
            right[other] = left[own]
    except (TypeError, ValueError, IndexError):
        raise Unsupported(OTHER_FORM) from None
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    if len(kept) != a.rank + b.rank - 2 * len(pairs) or len(set(right)) < len(right):
        raise Unsupported(OTHER_FORM)
    if not is_adjoint:
        return Tensordot(a, b, left, right, kept)
    if op.function is products.tensordot_by_first:
        return Tensordot(operands[0], b, kept, right, left)
    return Tensordot(a, operands[0], left, kept, right)


@any_rule(*TENSORDOTS)
def _tensordot(c: Case, *operands: LoweredValue, **named: LoweredValue) -> View:
    plan = tensordot(c.op, [*operands, *named.values()])
    return _contracted(c, [(c.array(plan.first), plan.left), (c.array(plan.second), plan.right)], plan.kept)


# `einsum`


def _contracted(c: Case, operands: Sequence[Labelled], kept: Labels) -> View:
    """Two operands are contracted first wherever that takes fewer loops than all of them together."""
    if any(view.rank != len(labels) for view, labels in operands):
        raise Unsupported(OTHER_FORM)

    def labels_of(positions: Any) -> dict[Hashable, None]:
        return dict.fromkeys(label for n in positions for label in operands[n][1])

    every = range(len(operands))
    for pair in sorted(itertools.combinations(every, 2), key=lambda pair: len(labels_of(pair))):
        rest = [n for n in every if n not in pair]
        needed = [label for label in labels_of(pair) if label in kept or label in labels_of(rest)]
        if len(needed) < len(labels_of(pair)) < len(labels_of(every)):
            part = contract(c.b, c.dtype, [operands[n] for n in pair], needed)
            return _contracted(c, [(part, needed), *(operands[n] for n in rest)], kept)
    return contract(c.b, c.dtype, operands, kept)


def _subscripts(c: Case, text: LoweredValue, operands: Sequence[LoweredValue]) -> tuple[list[Labelled], str]:
    views = list(map(c.array, operands))
    try:
        np.einsum(text.constant, *(np.ones((1,) * view.rank) for view in views))
    except (TypeError, ValueError):
        raise Unsupported(OTHER_FORM) from None
    terms, output = products.explicit_labels(text.constant, tuple(view.rank for view in views))
    return list(zip(views, terms, strict=True)), output


def _stretched(operands: Sequence[Labelled]) -> list[Labelled]:
    """An axis of length 1 is stretched to the length that its label has in the other operands."""
    lengths = {label: n for view, labels in operands for label, n in zip(labels, view.shape, strict=True) if n != ONE}

    def stretched(view: View, labels: Labels) -> View:
        if len(set(labels)) < len(labels):
            return view
        return view.broadcast([lengths.get(e, n) if n == ONE else n for e, n in zip(labels, view.shape, strict=True)])

    return [(stretched(view, labels), labels) for view, labels in operands]


@any_rule(products.einsum)
def _einsum(c: Case, *operands: LoweredValue, subscripts: LoweredValue, optimize: LoweredValue = FALSE) -> View:
    labelled, output = _subscripts(c, subscripts, operands)
    return _contracted(c, _stretched(labelled), output)


@any_rule(np.einsum)
def _einsum_of_constants(
    c: Case, subscripts: LoweredValue, /, *operands: LoweredValue, optimize: LoweredValue = FALSE
) -> View:
    if len(operands) == 1:
        return _einsum_of_one(c, operands[0], subscripts)
    return _einsum(c, *operands, subscripts=subscripts)


@any_rule(products.einsum_of_one)
def _einsum_of_one(c: Case, a: LoweredValue, subscripts: LoweredValue) -> View:
    """Lower an `einsum` of one operand. With nothing to sum, the result is a view."""
    ((view, labels),), output = _subscripts(c, subscripts, [a])
    if set(labels) != set(output):
        return contract(c.b, c.dtype, [(view, labels)], output)
    return _relabelled(c, view, labels, output)


def _relabelled(c: Case, view: View, labels: Labels, output: Labels) -> View:
    """The view with one axis for each label, so that axes with the same label give a diagonal."""
    shape = [view.shape[labels.index(label)] for label in output]
    for label, length in zip(labels, view.shape, strict=True):
        c.b.equate(shape[output.index(label)], length)
    return view.laid_over(list(map(output.index, labels)), shape)


@any_rule(products.einsum_by)
def _einsum_by(
    c: Case, position: LoweredValue, d: LoweredValue, subscripts: LoweredValue, *operands: LoweredValue
) -> View:
    labelled, output = _subscripts(c, subscripts, operands)
    view, labels = labelled.pop(position.constant)
    distinct = list(dict.fromkeys(labels))
    kept = [(label,) if view.shape[labels.index(label)] == ONE else label for label in distinct]
    part = LoweredValue.array(_contracted(c, _stretched([(c.array(d), output), *labelled]), kept))
    if len(distinct) == len(labels):
        return maps.filled(c.b, c.dtype, view.shape, part)
    total = maps.filled(c.b, c.dtype, view.shape, NOUGHT)
    maps.write(c.b, _relabelled(c, total, labels, distinct), part)
    return total
