"""Ops on whole arrays that gather many elements into one: reductions, running sums and products of tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.syntax import Method
from s2sgrad.native import machine, maps
from s2sgrad.native.affine import ONE, ZERO, Affine
from s2sgrad.native.builder import DEVIATES, Builder, LateCheck
from s2sgrad.native.checks import Deviation
from s2sgrad.native.forms import Unsupported
from s2sgrad.native.held import Held
from s2sgrad.native.moves import axes_in, axis_in
from s2sgrad.native.views import View
from s2sgrad.native.wholes import FALSE, FIRST, NONE, OTHER_FORM, Case, as_view, rule, shape_in
from s2sgrad.runtime import contractions, numbers, slopes

PRODUCTS = (operator.matmul, np.matmul, np.linalg.matmul, np.dot, Method("dot"))
CONTRACTIONS = (*PRODUCTS, contractions.einsum, contractions.einsum_by)

Labels = Sequence[Hashable]
"""A name for each axis of an array. Axes with the same name move together."""


def _wide(dtype: type) -> type:
    """A sum of floats is kept in double precision, so that a long one is as accurate as NumPy's."""
    return np.float64 if issubclass(dtype, np.floating) else dtype


def _start(combine: Any, dtype: type) -> Any:
    if combine not in (np.maximum, np.minimum):
        return int(combine in (operator.mul, operator.and_))
    low, high = (-math.inf, math.inf) if issubclass(dtype, np.floating) else (False, True)
    if issubclass(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if combine is np.maximum else high


def contract(
    b: Builder,
    dtype: type,
    operands: Sequence[tuple[View, Labels]],
    kept: Labels,
    combine: Any = operator.add,
    term: Callable[[Sequence[Value]], Value] | None = None,
) -> View:
    """Join, along the labels that are not `kept`, the products of the elements. A label of no operand has length 1."""
    lengths: dict[Hashable, Affine] = {}
    for view, labels in operands:
        for label, length in zip(labels, view.shape, strict=True):
            b.equate(lengths.setdefault(label, length), length)
    order = [*kept, *(label for label in lengths if label not in kept)]
    shape = [lengths.get(label, ONE) for label in order]
    reduces = any(length != ONE for length in shape[len(kept) :])
    wide = _wide(dtype) if combine is operator.add and reduces else dtype

    def compute(elements: Sequence[Held], _: object) -> Value:
        factors = [b.stored(each, dtype) for each in elements]
        return b.cast(term(factors) if term else reduce(partial(b.apply, dtype, operator.mul), factors), wide)

    result = b.allocate(wide, shape[: len(kept)])
    if reduces:
        maps.write(b, result, maps.number(_start(combine, wide)))
    spread = [Held.array(view.laid_over(list(map(order.index, labels)), shape)) for view, labels in operands]
    maps.add_map(b, shape, spread, compute, result.laid_over(range(len(kept)), shape), combine if reduces else None)
    return result if wide is dtype else maps.copied(b, result, dtype)


# Reductions


def _reduced(c: Case, view: View, axes: Sequence[int], keepdims: Held, combine: Any, term: Any = None) -> View:
    labels = range(view.rank)
    kept = [~axis if axis in axes else axis for axis in labels if keepdims.constant or axis not in axes]
    return contract(c.b, c.dtype, [(view, labels)], kept, combine, term)


def _total(combine: Any, c: Case, a: Held, axis: Held = NONE, dtype: Held = NONE, *, keepdims: Held = FALSE) -> View:
    view = as_view(c.b, a, c.dtype)
    return _reduced(c, view, axes_in(axis, view.rank), keepdims, combine)


def _extreme(combine: Any, c: Case, a: Held, axis: Held = NONE, *, keepdims: Held = FALSE) -> View:
    view = as_view(c.b, a, c.dtype)
    for n in axes_in(axis, view.rank) if combine in (np.maximum, np.minimum) else ():
        c.b.require_natural(view.shape[n] - 1)
    return _reduced(c, view, axes_in(axis, view.rank), keepdims, combine)


rule(np.sum, Method("sum"))(partial(_total, operator.add))
rule(np.prod, Method("prod"))(partial(_total, operator.mul))
rule(np.max, np.amax, Method("max"))(partial(_extreme, np.maximum))
rule(np.min, np.amin, Method("min"))(partial(_extreme, np.minimum))
rule(np.any, Method("any"))(partial(_extreme, operator.or_))
rule(np.all, Method("all"))(partial(_extreme, operator.and_))


@rule(np.add.reduce)
def _add_reduce(c: Case, array: Held, axis: Held = FIRST, dtype: Held = NONE, *, keepdims: Held = FALSE) -> View:
    return _total(operator.add, c, array, axis, keepdims=keepdims)


def _each(c: Case, view: View, function: Any, *others: Value) -> View:
    return maps.elementwise(
        c.b, c.dtype, [Held.array(view)], lambda row: c.b.call(c.dtype, function, row[0].value, *others)
    )


def _averaged(c: Case, total: View, view: View, axes: Sequence[int], fewer: Affine = ZERO) -> View:
    if not issubclass(c.dtype, np.floating):
        raise Unsupported(OTHER_FORM)
    count = c.b.product([view.shape[n] for n in axes]) - fewer
    c.b.require_natural(count)
    return _each(c, total, operator.truediv, c.b.cast(c.b.spell(count), c.dtype))


@rule(np.mean, Method("mean"))
def _mean(c: Case, a: Held, axis: Held = NONE, dtype: Held = NONE, *, keepdims: Held = FALSE) -> View:
    view = as_view(c.b, a, c.dtype)
    axes = axes_in(axis, view.rank)
    return _averaged(c, _reduced(c, view, axes, keepdims, operator.add), view, axes)


def _square(c: Case, factors: Sequence[Value]) -> Value:
    return c.b.call(c.dtype, operator.mul, factors[0], factors[0])


@rule(np.var, Method("var"))
def _var(c: Case, a: Held, axis: Held = NONE, *, ddof: Held = NONE, keepdims: Held = FALSE) -> View:
    b, view = c.b, c.b.view(a)
    axes = axes_in(axis, view.rank)
    mean = _averaged(c, _reduced(c, view, axes, maps.number(True), operator.add), view, axes)

    def deviation(row: Sequence[Held]) -> Value:
        return b.call(c.dtype, operator.sub, *(b.stored(each, c.dtype) for each in row))

    deviations = maps.elementwise(b, c.dtype, [a, Held.array(mean)], deviation)
    total = _reduced(c, deviations, axes, keepdims, operator.add, partial(_square, c))
    return _averaged(c, total, view, axes, ZERO if ddof == NONE else b.position(ddof))


@rule(np.std, Method("std"))
def _std(c: Case, a: Held, axis: Held = NONE, *, ddof: Held = NONE, keepdims: Held = FALSE) -> View:
    return _each(c, _var(c, a, axis, ddof=ddof, keepdims=keepdims), np.sqrt)


@rule(np.linalg.norm)
def _norm(c: Case, x: Held, ord: Held = NONE, axis: Held = NONE, keepdims: Held = FALSE) -> View:
    view = c.b.view(x)
    axes = axes_in(axis, view.rank)
    if not (ord == NONE or (ord.constant == 2 and len(axes) == 1)) or (axis != NONE and len(axes) not in (1, 2)):
        raise Unsupported(OTHER_FORM)
    return _each(c, _reduced(c, view, axes, keepdims, operator.add, partial(_square, c)), np.sqrt)


@rule(numbers.unbroadcast)
def _unbroadcast(c: Case, d: Held, shape: Held) -> View | Held:
    lengths = shape_in(c.b, shape)
    if not d.is_array and not lengths:
        return d
    view = as_view(c.b, d, c.dtype)
    while view.rank < len(lengths):
        view = view.with_axis(0)
    kept = []
    for axis, length in enumerate(lengths, start=view.rank - len(lengths)):
        kept.append(~axis if length == ONE != view.shape[axis] else axis)
        if length != ONE:
            c.b.equate(view.shape[axis], length)
    return view if kept == list(range(view.rank)) else contract(c.b, c.dtype, [(view, range(view.rank))], kept)


@rule(np.cumsum, Method("cumsum"))
def _cumsum(c: Case, a: Held, axis: Held = NONE) -> View:
    b, view = c.b, c.b.view(a)
    along = 0 if axis == NONE and view.rank == 1 else axis_in(axis, view.rank)
    result, steps = maps.copied(b, view, c.dtype), view.shape[along] - 1
    if steps != ZERO:
        before, after = result.part(along, ZERO, steps), result.part(along, ONE, steps)
        maps.add_map(
            b, after.shape, [Held.array(before)], lambda row, _: row[0].value, after, operator.add, ordered=True
        )
    return result


@rule(slopes.share_among_ties)
def _share_among_ties(c: Case, d: Held, a: Held, extreme: Held, axis: Held) -> View:
    b, view = c.b, c.b.view(a)
    zero, choose = b.cast(Const(0), c.dtype), partial(b.call, c.dtype, machine.select)

    def wins(row: Sequence[Held]) -> Value:
        x, top = (each.value for each in row)
        return b.call(np.bool_, operator.or_, b.compare(operator.eq, x, top), b.compare(operator.ne, top, top))

    def share(row: Sequence[Held]) -> Value:
        given, top, count = (b.stored(each, c.dtype) for each in row)
        is_lost = b.call(np.bool_, operator.and_, b.compare(operator.ne, top, top), b.compare(operator.ne, given, zero))
        return b.call(c.dtype, operator.truediv, choose(is_lost, top, given), count)

    winners = maps.elementwise(b, np.bool_, [a, extreme], wins)
    counts = _reduced(c, winners, axes_in(axis, view.rank), maps.number(True), operator.add)
    shares = maps.elementwise(b, c.dtype, [d, extreme, Held.array(counts)], share)
    operands = [Held.array(winners), Held.array(shares)]
    return maps.elementwise(b, c.dtype, operands, lambda row: choose(row[0].value, row[1].value, zero))


@rule(numbers.repair_product)
def _unrepaired(c: Case, product: Held) -> Held:
    """A product with no `nan` needs no repair."""
    b, view = c.b, c.b.view(product)
    invalid = maps.elementwise(b, np.bool_, [product], lambda row: b.compare(operator.ne, row[0].value, row[0].value))
    found = contract(b, np.bool_, [(invalid, range(view.rank))], [], operator.or_)
    is_valid = b.call(np.bool_, operator.not_, maps.read_out(b, found))
    b.nodes.append(LateCheck(function=machine.require, args=(is_valid, Const(Deviation)), effects=DEVIATES))
    return product


# Products


def _product(c: Case, first: View, second: View) -> View:
    """Matrices, vectors, and stacks of matrices."""
    if not first.rank or not second.rank:
        raise Unsupported(OTHER_FORM)
    left, right = ["row", "inner"][-first.rank :], ["inner", "column"][: second.rank]
    stack = maps.common_shape(c.b, [first.shape[:-2], second.shape[:-2]])

    def stacked(view: View, labels: list[str]) -> tuple[View, Labels]:
        if len(labels) == 1:
            return view, labels
        return view.broadcast([*stack, *view.shape[-2:]]), [*range(len(stack)), *labels]

    kept = [*range(len(stack)), *left[:-1], *right[1:]]
    return contract(c.b, c.dtype, [stacked(first, left), stacked(second, right)], kept)


@rule(operator.matmul, np.matmul, np.linalg.matmul)
def _matmul(c: Case, a: Held, b: Held, /) -> View:
    return _product(c, c.b.view(a), c.b.view(b))


@rule(np.dot, Method("dot"))
def _dot(c: Case, a: Held, b: Held) -> View:
    if c.b.view(b).rank > 2:
        raise Unsupported(OTHER_FORM)
    return _product(c, c.b.view(a), c.b.view(b))


@rule(np.outer, np.linalg.outer)
def _outer(c: Case, a: Held, b: Held) -> View:
    first, second = c.b.view(a), c.b.view(b)
    if (first.rank, second.rank) != (1, 1):
        raise Unsupported(OTHER_FORM)
    return contract(c.b, c.dtype, [(first, "i"), (second, "j")], "ij")


def _subscripts(c: Case, text: Held, operands: Sequence[Held]) -> tuple[list[tuple[View, Labels]], str]:
    """Only the explicit form, with no dots."""
    inputs, arrow, output = str(text.constant).replace(" ", "").partition("->")
    labelled = list(zip(map(c.b.view, operands), inputs.split(","), strict=False))
    fits = len(operands) == inputs.count(",") + 1 and all(view.rank == len(labels) for view, labels in labelled)
    if not (arrow and fits and inputs.replace(",", "").isalpha() and len(set(output) & set(inputs)) == len(output)):
        raise Unsupported(OTHER_FORM)
    return list(labelled), output


@rule(contractions.einsum)
def _einsum(c: Case, first: Held, second: Held, /, *, subscripts: Held, optimize: Held = FALSE) -> View:
    return contract(c.b, c.dtype, *_subscripts(c, subscripts, [first, second]))


@rule(contractions.einsum_by)
def _einsum_by(c: Case, position: Held, d: Held, subscripts: Held, first: Held, second: Held) -> View:
    labelled, output = _subscripts(c, subscripts, [first, second])
    view, labels = labelled.pop(position.constant)
    if len(set(labels)) < len(labels):
        raise Unsupported(OTHER_FORM)
    result = contract(c.b, c.dtype, [(as_view(c.b, d, c.dtype), output), *labelled], labels)
    return c.b.view(maps.stretched(c.b, Held.array(result), view.shape))
