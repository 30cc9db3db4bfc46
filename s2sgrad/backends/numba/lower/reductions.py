"""Ops on whole arrays that gather many elements into one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import DEOPTIMIZES, Builder, LateCheck
from s2sgrad.backends.numba.ir.formulas import Term, formula, table
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import (
    FALSE,
    FIRST,
    LAST,
    NONE,
    OTHER_FORM,
    TRUE,
    Case,
    Rule,
    any_rule,
    rule,
    shape_in,
)
from s2sgrad.backends.numba.lower.views import axes_in, axis_in, flat_position, shown_diagonal
from s2sgrad.backends.numba.routines import complex_math, instructions
from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.syntax import Method
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime import numbers
from s2sgrad.runtime.numpy import axes, elementwise

Labels = Sequence[Hashable]
"""A name for each axis of an array. Axes with the same name move together."""


def wide_for(dtype: type) -> type:
    """A sum of floats is kept in double precision, so that a long one is as accurate as NumPy's."""
    return np.promote_types(dtype, np.float64).type if issubclass(dtype, np.inexact) else dtype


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
    wide = wide_for(dtype) if combine is operator.add and reduces else dtype

    def compute(elements: Sequence[LoweredValue], _: object) -> Value:
        factors = [b.stored(each, dtype) for each in elements]
        return b.cast(term(factors) if term else reduce(partial(b.apply, dtype, operator.mul), factors), wide)

    result = b.allocate(wide, shape[: len(kept)])
    if reduces:
        maps.write(b, result, maps.number(_start(combine, wide)))
    spread = [LoweredValue.array(view.laid_over(list(map(order.index, labels)), shape)) for view, labels in operands]
    maps.add_map(b, shape, spread, compute, result.laid_over(range(len(kept)), shape), combine if reduces else None)
    return result if wide is dtype else maps.copied(b, result, dtype)


def require_all(b: Builder, conditions: View) -> None:
    b.require(maps.read_out(b, contract(b, np.bool_, [(conditions, range(conditions.rank))], [], operator.and_)))


# Reductions


def reduced(c: Case, view: View, axes: Sequence[int], keepdims: LoweredValue, combine: Any, term: Any = None) -> View:
    labels = range(view.rank)
    kept = [~axis if axis in axes else axis for axis in labels if keepdims.constant or axis not in axes]
    return contract(c.b, c.dtype, [(view, labels)], kept, combine, term)


def _total(
    combine: Any,
    c: Case,
    a: LoweredValue,
    axis: LoweredValue = NONE,
    dtype: LoweredValue = NONE,
    *,
    keepdims: LoweredValue = FALSE,
) -> View:
    view = c.array(a)
    return reduced(c, view, axes_in(axis, view.rank), keepdims, combine)


def _extreme(
    combine: Any,
    c: Case,
    a: LoweredValue,
    axis: LoweredValue = NONE,
    *,
    keepdims: LoweredValue = FALSE,
    initial: LoweredValue = NONE,
) -> View:
    view = c.array(a)
    for n in axes_in(axis, view.rank) if combine in (np.maximum, np.minimum) else ():
        c.b.require_natural(view.shape[n] - 1)
    found = reduced(c, view, axes_in(axis, view.rank), keepdims, combine)
    return found if initial == NONE else _each(c, found, combine, c.b.stored(initial, c.dtype))


any_rule(np.sum, Method("sum"))(partial(_total, operator.add))
any_rule(np.prod, Method("prod"))(partial(_total, operator.mul))
rule(np.max, np.amax, Method("max"))(partial(_extreme, np.maximum))
rule(np.min, np.amin, Method("min"))(partial(_extreme, np.minimum))
rule(np.any, Method("any"))(partial(_extreme, operator.or_))
rule(np.all, Method("all"))(partial(_extreme, operator.and_))


@any_rule(np.add.reduce)
def _add_reduce(
    c: Case,
    array: LoweredValue,
    axis: LoweredValue = FIRST,
    dtype: LoweredValue = NONE,
    *,
    keepdims: LoweredValue = FALSE,
) -> View:
    return _total(operator.add, c, array, axis, keepdims=keepdims)


def _each(c: Case, view: View, function: Any, *others: Value) -> View:
    return maps.elementwise(
        c.b, c.dtype, [LoweredValue.array(view)], lambda row: c.b.call(c.dtype, function, row[0].value, *others)
    )


def _averaged(c: Case, total: View, view: View, axes: Sequence[int], fewer: Affine = ZERO) -> View:
    c.require_floats()
    count = c.b.product([view.shape[n] for n in axes]) - fewer
    c.b.require_natural(count)
    return _each(c, total, operator.truediv, c.b.cast(c.b.spell(count), c.dtype))


@any_rule(np.mean, Method("mean"))
def _mean(
    c: Case, a: LoweredValue, axis: LoweredValue = NONE, dtype: LoweredValue = NONE, *, keepdims: LoweredValue = FALSE
) -> View:
    view = c.array(a)
    axes = axes_in(axis, view.rank)
    return _averaged(c, reduced(c, view, axes, keepdims, operator.add), view, axes)


def _square(c: Case, factors: Sequence[Value]) -> Value:
    return c.b.call(c.dtype, operator.mul, factors[0], factors[0])


@rule(np.var, Method("var"))
def _var(
    c: Case, a: LoweredValue, axis: LoweredValue = NONE, *, ddof: LoweredValue = NONE, keepdims: LoweredValue = FALSE
) -> View:
    b, view = c.b, c.b.view(a)
    axes = axes_in(axis, view.rank)
    mean = _averaged(c, reduced(c, view, axes, TRUE, operator.add), view, axes)

    def deviation(row: Sequence[LoweredValue]) -> Value:
        return b.call(c.dtype, operator.sub, *(b.stored(each, c.dtype) for each in row))

    deviations = maps.elementwise(b, c.dtype, [a, LoweredValue.array(mean)], deviation)
    total = reduced(c, deviations, axes, keepdims, operator.add, partial(_square, c))
    return _averaged(c, total, view, axes, ZERO if ddof == NONE else b.position(ddof))


@rule(np.std, Method("std"))
def _std(
    c: Case, a: LoweredValue, axis: LoweredValue = NONE, *, ddof: LoweredValue = NONE, keepdims: LoweredValue = FALSE
) -> View:
    return _each(c, _var(c, a, axis, ddof=ddof, keepdims=keepdims), np.sqrt)


@any_rule(np.linalg.norm)
def _norm(
    c: Case, x: LoweredValue, ord: LoweredValue = NONE, axis: LoweredValue = NONE, keepdims: LoweredValue = FALSE
) -> View:
    view = c.b.view(x)
    if x.is_complex:
        view = formula(c.b, c.dtype, lambda z: z.apply(complex_math.modulus, cls=c.dtype), view)
    axes = axes_in(axis, view.rank)
    order = ord.constant
    if axis != NONE and len(axes) not in (1, 2):
        raise Unsupported(OTHER_FORM)
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return _each(c, reduced(c, view, axes, keepdims, operator.add, partial(_square, c)), np.sqrt)
    if len(axes) != 1 or order not in (1, math.inf, -math.inf):
        raise Unsupported(OTHER_FORM)
    sizes = LoweredValue.array(formula(c.b, c.dtype, lambda each: each.cast(c.dtype).apply(abs), view))
    if order == 1:
        return _total(operator.add, c, sizes, axis, keepdims=keepdims)
    return _extreme(np.maximum if order > 0 else np.minimum, c, sizes, axis, keepdims=keepdims)


@any_rule(np.trace, Method("trace"))
def _trace(c: Case, a: LoweredValue, *options: LoweredValue) -> View:
    if len(options) > 3:
        raise Unsupported(OTHER_FORM)
    return _total(operator.add, c, LoweredValue.array(shown_diagonal(c, a, *options)), LAST)


@rule(np.count_nonzero)
def _count_nonzero(c: Case, a: LoweredValue, axis: LoweredValue = NONE, *, keepdims: LoweredValue = FALSE) -> View:
    return _total(operator.add, c, LoweredValue.array(maps.copied(c.b, c.b.view(a), np.bool_)), axis, keepdims=keepdims)


def _place_of(
    combine: Any, c: Case, a: LoweredValue, axis: LoweredValue = NONE, *, keepdims: LoweredValue = FALSE
) -> View:
    """The first element that equals the extreme, or the first `nan`."""
    b, view = c.b, c.b.view(a)
    axes = range(view.rank) if axis == NONE else [axis_in(axis, view.rank)]
    extreme = _extreme(combine, replace(c, dtype=view.dtype), a, axis, keepdims=TRUE)

    def candidate(at: Sequence[Affine], x: Term, top: Term) -> Term:
        place = Term.integer(b, flat_position(b, [at[n] for n in axes], [view.shape[n] for n in axes]))
        return place.where(x.equals(top) | x.differs(x), np.iinfo(np.int64).max)

    return reduced(c, table(b, np.int64, view.shape, candidate, view, extreme), axes, keepdims, np.minimum)


PLACES: dict[Any, Rule] = {
    **dict.fromkeys((key_of(np.argmax), Method("argmax")), partial(_place_of, np.maximum)),
    **dict.fromkeys((key_of(np.argmin), Method("argmin")), partial(_place_of, np.minimum)),
}


@any_rule(axes.sum_of_other_axes)
def _sum_of_other_axes(c: Case, d: LoweredValue, axis: LoweredValue) -> View:
    view = c.b.view(d)
    return contract(c.b, c.dtype, [(view, range(view.rank))], [axis_in(axis, view.rank)])


@any_rule(numbers.unbroadcast)
def _unbroadcast(c: Case, d: LoweredValue, shape: LoweredValue) -> View | LoweredValue:
    lengths = shape_in(c.b, shape)
    if not d.is_array and not lengths:
        return d
    return summed_to(c, c.array(d), lengths)


def summed_to(c: Case, view: View, lengths: Sequence[Affine]) -> View:
    view, kept = view.with_rank(len(lengths)), []
    for axis, length in enumerate(lengths, start=view.rank - len(lengths)):
        kept.append(~axis if length == ONE != view.shape[axis] else axis)
        if length != ONE:
            c.b.equate(view.shape[axis], length)
    return view if kept == list(range(view.rank)) else contract(c.b, c.dtype, [(view, range(view.rank))], kept)


@rule(elementwise.share_among_ties)
def _share_among_ties(c: Case, d: LoweredValue, a: LoweredValue, extreme: LoweredValue, axis: LoweredValue) -> View:
    b, view = c.b, c.b.view(a)
    zero, choose = b.cast(Const(0), c.dtype), partial(b.call, c.dtype, instructions.select)

    def wins(row: Sequence[LoweredValue]) -> Value:
        x, top = (each.value for each in row)
        return b.call(np.bool_, operator.or_, b.compare(operator.eq, x, top), b.compare(operator.ne, top, top))

    def share(row: Sequence[LoweredValue]) -> Value:
        given, top, count = (b.stored(each, c.dtype) for each in row)
        is_lost = b.call(np.bool_, operator.and_, b.compare(operator.ne, top, top), b.compare(operator.ne, given, zero))
        return b.call(c.dtype, operator.truediv, choose(is_lost, top, given), count)

    winners = maps.elementwise(b, np.bool_, [a, extreme], wins)
    counts = reduced(c, winners, axes_in(axis, view.rank), TRUE, operator.add)
    shares = maps.elementwise(b, c.dtype, [d, extreme, LoweredValue.array(counts)], share)
    operands = [LoweredValue.array(winners), LoweredValue.array(shares)]
    return maps.elementwise(b, c.dtype, operands, lambda row: choose(row[0].value, row[1].value, zero))


@any_rule(numbers.repair_product)
def _unrepaired(c: Case, product: LoweredValue) -> LoweredValue:
    """A product with no `nan` needs no repair."""
    b, view = c.b, c.b.view(product)
    invalid = maps.elementwise(b, np.bool_, [product], lambda row: b.compare(operator.ne, row[0].value, row[0].value))
    found = contract(b, np.bool_, [(invalid, range(view.rank))], [], operator.or_)
    is_valid = b.call(np.bool_, operator.not_, maps.read_out(b, found))
    b.nodes.append(LateCheck(function=instructions.require, args=(is_valid, Const(Deoptimize)), effects=DEOPTIMIZES))
    return product
