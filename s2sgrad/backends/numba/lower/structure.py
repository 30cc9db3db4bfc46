"""Ops that index, write or measure arrays, and those that make ranges, slices and tuples."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, Affine, Length
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import ALLOCATES, RAISES, UNBOUNDED, Builder, unchosen_pool
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import INTEGER, Aggregate, LoweredValue, literal
from s2sgrad.backends.numba.lower import indexing
from s2sgrad.backends.numba.lower.small_array_analysis import IN_PLACE
from s2sgrad.backends.numba.routines import instructions, pools
from s2sgrad.backends.numba.runtime.forms import LARGEST_INPUT, Array, Cells, Fixed, Form, Number, Range, Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Op, Value
from s2sgrad.ir.types import PYTHON_NUMBERS
from s2sgrad.runtime import numbers, python
from s2sgrad.runtime.numpy import axes

_NO_INDEX = (LoweredValue(Fixed(())), LoweredValue(Aggregate(tuple, ())))
_LIMITS = ("start", "stop", "step")
DISPLAYS: dict[Any, type] = {syntax.make_tuple: tuple, syntax.make_list: list, slice: slice}
WRITES: dict[Any, Any] = {
    operator.setitem: None,
    syntax.add_item: operator.add,
    syntax.subtract_item: operator.sub,
    numbers.add_at: operator.add,
    np.add.at: operator.add,
    np.subtract.at: operator.sub,
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
}
"""How each joins the old element with the new."""
ELEMENT_WRITES = {None: operator.setitem, operator.add: syntax.add_item, operator.sub: syntax.subtract_item}
COMBINES = {function: combine for combine, function in ELEMENT_WRITES.items()}
"""How each write combines an element with its new value, if it does."""


def lower(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
    """The result, or `None` if this is no such op."""
    function, first = op.function, operands[0].form if operands else None
    if function in DISPLAYS:
        return LoweredValue(Aggregate(DISPLAYS[function], tuple(operands)))
    if is_namedtuple_made(op):
        return LoweredValue(Aggregate(function, tuple(operands)))
    if function is range:
        return _range(b, operands)
    if function is python.check_count and len(operands) == 2:
        b.require(b.compare(operator.eq, *(each.value for each in operands)))
        return LoweredValue(Fixed())
    if function is python.check_lengths and operands[0].is_constant:
        for other in operands[2:] if operands[0].constant else ():
            b.require(b.compare(operator.eq, operands[1].value, other.value))
        return LoweredValue(Fixed())
    if function is axes.check_mask:
        for pair in zip(*(b.view(each).shape for each in operands), strict=True):
            b.equate(*pair)
        return LoweredValue(Fixed())
    if isinstance(first, Aggregate) and first.cls is not slice:
        return _are_equal(b, op, operands) if function in (operator.eq, operator.ne) else _of_tuple(op, first, operands)
    if isinstance(first, Range):
        return _of_range(b, function, operands)
    if isinstance(first, Number) and function in (np.shape, syntax.Attribute("shape")):
        return LoweredValue(Aggregate(tuple, ()))
    is_unboxing = function is operator.getitem and operands[1] in _NO_INDEX
    if is_unboxing and isinstance(first, Number) and isinstance(form, Number) and not first.classes & PYTHON_NUMBERS:
        return LoweredValue(form, b.convert(operands[0], form))
    if not operands or not operands[0].is_array:
        return None
    if function is operator.getitem:
        return _read(b, b.view(operands[0]), operands[1], form)
    if function in WRITES and not isinstance(first, Cells):
        index = LoweredValue(Fixed(...)) if function in IN_PLACE else operands[1]
        _write(b, op, b.view(operands[0]), index, operands[-1])
        return LoweredValue(Fixed())
    return _measure(b, function, operands[0]) if len(operands) == 1 else None


def is_namedtuple_made(op: Op) -> bool:
    return isinstance(op.rule, ContainerLiteral) and isinstance(op.function, type) and issubclass(op.function, tuple)


def _length(b: Builder, length: Affine, bound: int = LARGEST_INPUT) -> LoweredValue:
    return LoweredValue(INTEGER, (b.bounded(b.spell(length), bound),))


def _measure(b: Builder, function: Any, array: LoweredValue) -> LoweredValue | None:
    if function is len:
        return _length(b, b.view(array).shape[0])
    if function in (np.shape, syntax.Attribute("shape")):
        return LoweredValue(Aggregate(tuple, tuple(_length(b, length) for length in b.view(array).shape)))
    if function in (np.ndim, syntax.Attribute("ndim")):
        return LoweredValue(INTEGER, (Const(array.rank),))
    if function in (np.size, syntax.Attribute("size")):
        return _length(b, b.product(b.view(array).shape), 2**46)
    return None


def _of_tuple(op: Op, display: Aggregate, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    count = len(display.items)
    if op.function is len:
        return LoweredValue(INTEGER, (Const(count),))
    if op.function is syntax.same:
        return operands[0]
    by_number = op.function is operator.getitem and isinstance(operands[1].form, Number)
    key = literal(operands[1].value) if by_number else None
    return display.items[key] if type(key) is int and -count <= key < count else None


def _are_equal(b: Builder, op: Op, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    """Compare two tuples of integers, such as shapes."""
    if not all(isinstance(each.form, Aggregate) and each.form.cls is tuple for each in operands):
        return None
    first, second = ([b.spell(b.position(item)) for item in each.items] for each in operands)
    result: Value = Const(len(first) == len(second))
    for pair in zip(first, second, strict=False):
        result = b.call(np.bool_, operator.and_, result, b.compare(operator.eq, *pair))
    return LoweredValue.element(result if op.function is operator.eq else b.call(np.bool_, operator.not_, result), bool)


def _range(b: Builder, operands: Sequence[LoweredValue]) -> LoweredValue:
    for each in operands:
        b.position(each)
    parts = [b.stored(each, np.int64) for each in operands]
    start, stop, step = (Const(0), *parts, Const(1)) if len(parts) == 1 else (*parts, Const(1))[:3]
    if not literal(step):
        b.call(range, range, start, stop, step, effects=RAISES)
    return LoweredValue(Range(), (start, stop, step))


def _of_range(b: Builder, function: Any, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    start, _, step = parts = operands[0].parts
    if isinstance(function, syntax.Attribute) and function.name in _LIMITS:
        return LoweredValue(INTEGER, (parts[_LIMITS.index(function.name)],))
    if function not in (len, operator.getitem):
        return None
    length = b.natural(len, b.call(range, range, *parts))
    if function is len:
        return _length(b, length)

    def item(position: Affine) -> Value:
        return b.bounded(b.spell(b.affine(start) + b.product([position, b.affine(step)])), max(map(b.bound, parts)))

    if isinstance(operands[1].form, Number):
        return LoweredValue(INTEGER, (item(indexing.checked(b, b.position(operands[1]), length)),))
    first, last, stride = indexing.of_slice(b, operands[1], length)
    return LoweredValue(Range(), (item(first), item(last), b.integer(operator.mul, step, Const(stride))))


def _read(b: Builder, array: View, index: LoweredValue, form: Form) -> LoweredValue:
    if not indexing.is_basic(index):
        return LoweredValue.array(indexing.gather(b, indexing.select(b, array, index)))
    view = indexing.basic(b, array, index)
    if view.rank:
        return LoweredValue.array(view)
    if not isinstance(form, Number) or form.boxed:
        raise Unsupported("takes a view with no axes")
    item = b.load(view)
    if view.dtype is np.int64:
        b.bounds[item] = 2 * UNBOUNDED  # it may be the very largest, as a sentinel is
    return LoweredValue(form, (item,))


def _write(b: Builder, op: Op, array: View, index: LoweredValue, new: LoweredValue) -> None:
    combine, dtype = WRITES[op.function], array.dtype
    if combine is not None and not issubclass(dtype, np.inexact):
        own = b.view(new).dtype if new.is_array else new.number.storage
        fits = np.can_cast(own, dtype) or (isinstance(new.form, Number) and new.form.classes == {int})
        if dtype is np.bool_ or not fits or combine is operator.truediv:
            raise Unsupported("adds to an array of integers a number of another type")
    if indexing.is_basic(index):
        view = indexing.basic(b, array, index)
        if view.rank or new.is_array:
            maps.write(b, view, filled_in(b, new, view), combine)
        else:
            b.store(view, (), b.stored(new, dtype), ELEMENT_WRITES[combine])
    elif index.is_array and (b.view(index).dtype, b.view(index).rank) == (np.bool_, array.rank) and not new.is_array:
        _write_where(b, array, b.view(index), b.stored(new, dtype), combine)
    else:
        chosen = indexing.select(b, array, index)
        if combine is not None and op.function in (
            syntax.add_item,
            syntax.subtract_item,
        ):  # a repeated index counts once
            operands = [LoweredValue.array(indexing.gather(b, chosen)), maps.stretched(b, new, chosen.shape)]
            both = maps.elementwise(
                b, dtype, operands, lambda row: b.apply(dtype, combine, *(b.stored(each, dtype) for each in row))
            )
            new, combine = LoweredValue.array(both), None
        indexing.scatter(b, chosen, new, ELEMENT_WRITES[combine])


def _write_where(b: Builder, array: View, mask: View, new: Any, combine: Any) -> None:
    for length, whole in zip(mask.shape, array.shape, strict=True):
        b.equate(whole, length)

    def element(row: Sequence[LoweredValue]) -> Any:
        chosen, old = (each.value for each in row)
        updated = new if combine is None else b.apply(array.dtype, combine, old, new)
        return b.call(array.dtype, instructions.select, chosen, updated, old)

    maps.write(
        b,
        array,
        LoweredValue.array(
            maps.elementwise(b, array.dtype, [LoweredValue.array(mask), LoweredValue.array(array)], element)
        ),
    )


def filled_in(b: Builder, operand: LoweredValue, partner: View) -> LoweredValue:
    """An adjoint that may be missing, about to be added to an array. If it is, zeros of that shape stand for it."""
    view, form = operand.view, operand.form
    if view is None or not isinstance(form, Array) or not form.optional:
        return operand
    fixed = form.lengths
    if partner.rank < view.rank:
        return present(b, operand)
    others = partner.shape[-view.rank :]
    if any(own is None and other == ONE for own, other in zip(fixed, others, strict=True)):
        return present(b, operand)
    shape = b.shape_of([other if own is None else Affine(own) for own, other in zip(fixed, others, strict=True)])
    grid = b.call(np.ndarray, pools.or_zeros, unchosen_pool(), view.grid, shape, effects=ALLOCATES, name=view.grid.name)
    return _with_fixed_lengths(
        b, View.of(grid, view.dtype, [Affine.of(Length(grid, n)) for n in range(view.rank)]), fixed
    )


def present(b: Builder, operand: LoweredValue) -> LoweredValue:
    """An adjoint that may be missing, where it must not be."""
    if operand.view is None or not isinstance(operand.form, Array) or not operand.form.optional:
        return operand
    for length in operand.view.shape:
        b.require(b.compare(operator.ge, b.spell(length), Const(0)))
    return _with_fixed_lengths(b, operand.view, operand.form.lengths)


def _with_fixed_lengths(b: Builder, whole: View, fixed: Sequence[int | None]) -> LoweredValue:
    b.require_lengths(whole, fixed)
    shape = [length if own is None else Affine(own) for length, own in zip(whole.shape, fixed, strict=True)]
    return LoweredValue.array(View.of(whole.grid, whole.dtype, shape))
