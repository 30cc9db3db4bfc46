"""Ops on whole arrays of a small, fixed shape, written out element by element.

NumPy itself works out where each element goes: the op is applied to arrays of objects that write the kernel's nodes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.values import INTEGER, Aggregate, LoweredValue
from s2sgrad.backends.numba.lower import indexing, scalars, structure
from s2sgrad.backends.numba.lower.small_array_analysis import IN_PLACE, ITEM_WRITES
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Fixed, Form, Number, Unsupported, if_small, small_shape
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.runtime import numbers

_TOO_LARGE = "computes with whole arrays that are not of a small, fixed shape"
_MOVES = (
    *(operator.getitem, np.array, np.asarray, np.copy, np.reshape, np.ravel, np.transpose, np.stack, np.concatenate),
    *(np.flip, np.roll, np.diag, np.expand_dims, np.broadcast_to, numbers.spread, Attribute("T")),
    *map(Method, ("copy", "reshape", "ravel", "flatten", "transpose")),
)
_SUMS = (
    *(np.sum, np.add.reduce, np.trace, np.dot, np.outer, np.matmul, operator.matmul, numbers.unbroadcast),
    *(np.mean, np.linalg.norm, *map(Method, ("sum", "dot", "mean"))),
)
_VIEWS_OF_PARTS = (np.real, np.imag, Attribute("real"), Attribute("imag"))
_FILLS = {
    np.zeros: 0,
    np.zeros_like: 0,
    np.empty: 0,
    np.empty_like: 0,
    numbers.zeros_for: 0,
    np.ones: 1,
    np.ones_like: 1,
}


@dataclass(frozen=True)
class _Cell:
    b: Builder
    value: Value
    cls: type

    def __add__(self, other: _Cell) -> _Cell:
        return replace(self, value=self.b.call(self.cls, operator.add, self.value, other.value))

    def __mul__(self, other: _Cell) -> _Cell:
        return replace(self, value=self.b.call(self.cls, operator.mul, self.value, other.value))

    def __truediv__(self, count: int) -> _Cell:
        divisor = self.b.cast(Const(int(count)), self.cls)
        return replace(self, value=self.b.call(self.cls, operator.truediv, self.value, divisor))

    def sqrt(self) -> _Cell:
        return replace(self, value=self.b.call(self.cls, np.sqrt, self.value))


def lower(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
    """The result, which has this `form` if it is made here; or `None` if this is no such op."""
    function, first = op.function, operands[0].form if operands else None
    if not isinstance(first, (Array, Cells)) and function in (operator.getitem, len, *ITEM_WRITES, *IN_PLACE):
        return None
    if function in IN_PLACE:
        return _update(b, op, operands[0], LoweredValue(Fixed(...)), operands[1])
    if function in ITEM_WRITES:
        by_element = isinstance(first, Array) and isinstance(operands[2].form, Number)
        return None if by_element else _update(b, op, *operands)
    if function is operator.getitem and isinstance(first, Array):
        return None
    if function is operator.getitem and not operands[1].is_constant:
        return _read_anywhere(b, op, *operands)
    if (measured := _measure(op)) is not None:
        return measured
    if (
        isinstance(form, Cells)
        and (fill := next((n for each, n in _FILLS.items() if each is function), None)) is not None
    ):
        return LoweredValue(form, (b.cast(Const(fill), form.dtype),) * len(form.parts))
    if function is numbers.repair_product:
        return _unrepaired(b, op, operands[0], form)
    if function in _MOVES or function in _SUMS:
        return _by_numpy(b, op, operands, form)
    if isinstance(form, (Array, Cells)) and scalars.has_rule(function) and _is_elementwise(op, operands):
        is_view = function in _VIEWS_OF_PARTS and not isinstance(form, Cells)
        return None if function is syntax.same or op.labels or is_view else _elementwise(b, op, operands, form)
    return None


def _is_elementwise(op: Op, operands: Sequence[LoweredValue]) -> bool:
    """A choice between two whole arrays may as well choose each element."""
    is_choice = op.function is syntax.choose and isinstance(operands[0].form, Number)
    return is_choice or op.function not in scalars.ONLY_ON_SCALARS


def _measure(op: Op) -> LoweredValue | None:
    shape = small_shape(op.args[0].type) if len(op.args) == 1 else None
    if shape is None:
        return None
    lengths = tuple(LoweredValue(INTEGER, (Const(length),)) for length in shape)
    if op.function in (np.shape, Attribute("shape")):
        return LoweredValue(Aggregate(tuple, lengths))
    if op.function in (np.size, Attribute("size")):
        return LoweredValue(INTEGER, (Const(int(np.prod(shape))),))
    return lengths[0] if op.function is len else None


def _grid(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    grid = np.empty(len(items), object)
    grid[:] = items
    return grid.reshape(shape)


def _spread(b: Builder, lowered: LoweredValue, shape: tuple[int, ...]) -> list[LoweredValue]:
    """The elements of an operand, broadcast to `shape`. A length that is not fixed must turn out to be that one."""
    if not isinstance(lowered.form, (Array, Cells)):
        return [lowered] * int(np.prod(shape))
    dims = (
        lowered.form.shape if isinstance(lowered.form, Cells) else [length.literal for length in b.view(lowered).shape]
    )
    if len(dims) > len(shape):
        raise Unsupported(_TOO_LARGE)
    own = tuple(dim or length for dim, length in zip(dims, shape[-len(dims) :], strict=True))
    element = Number(frozenset({lowered.form.dtype}))
    grid = _grid([LoweredValue(element, (cell,)) for cell in b.cells(lowered, own)], own)
    try:
        return list(np.broadcast_to(grid, shape).flat)
    except ValueError:
        raise Unsupported("combines arrays whose shapes do not fit") from None


def _result(b: Builder, op: Op, cells: Sequence[Value], form: Form) -> LoweredValue:
    if isinstance(form, Number):
        return LoweredValue(form, b.convert(LoweredValue(Number(frozenset({form.widest})), tuple(cells)), form))
    shape = small_shape(op.result.type)
    assert shape is not None
    assert isinstance(form, (Array, Cells))
    if isinstance(form, Array) and op.result.type.sites != {op.effects.allocates}:
        raise Unsupported("takes a view, other than a slice, of an array that is written or comes from outside")
    made = LoweredValue(Cells(form.dtype, shape), tuple(cells))
    return made if isinstance(form, Cells) else LoweredValue.array(b.view(made))


def _elementwise(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Array | Cells) -> LoweredValue:
    shape = small_shape(op.result.type)
    if shape is None:
        raise Unsupported(_TOO_LARGE)
    columns = [_spread(b, lowered, shape) for lowered in operands]
    element = Number(frozenset({form.dtype}))
    return _result(b, op, [scalars.lower(b, op, row, element).value for row in zip(*columns, strict=True)], form)


def _by_numpy(b: Builder, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue:
    shape = () if isinstance(form, Number) else small_shape(op.result.type)
    if shape is None or not isinstance(form, (Number, Array, Cells)):
        raise Unsupported(_TOO_LARGE)
    dtype = form.storage if isinstance(form, Number) else form.dtype
    if op.function in _SUMS and not issubclass(dtype, np.inexact):
        raise Unsupported("sums an array of integers")

    def numbers_of(lowered: LoweredValue) -> Any:
        if isinstance(lowered.form, Aggregate):
            return list(map(numbers_of, lowered.form.items))
        if not isinstance(lowered.form, (Array, Cells)):
            return _Cell(b, b.stored(lowered, dtype), dtype)
        own = lowered.form.shape
        if own is None:
            raise Unsupported(_TOO_LARGE)
        return _grid([_Cell(b, b.cast(cell, dtype), dtype) for cell in b.cells(lowered, own)], own)

    count = 2 if op.function in (np.dot, np.outer, np.matmul, operator.matmul, Method("dot")) else 1
    labels = op.labels or (None,) * len(operands)
    if any(labels[:count]) or set(labels) - {None, "axis", "keepdims", "dtype"}:
        raise Unsupported("computes with whole arrays in a form that is not compiled")
    given = list(map(numbers_of, operands[:count]))
    given = [np.array(each, object) if isinstance(each, _Cell) else each for each in given]
    rest = [(label, lowered.constant) for label, lowered in zip(labels[count:], operands[count:], strict=True)]
    function = np.broadcast_to if op.function is numbers.spread else op.function
    try:
        grid = np.array(
            function(
                *given,
                *(option for label, option in rest if label is None),
                **{label: option for label, option in rest if label not in (None, "dtype")},
            ),
            object,
        )
    except (TypeError, ValueError, IndexError, AttributeError):
        raise Unsupported("computes with whole arrays in a form that is not compiled") from None
    if grid.shape != shape:
        raise Unsupported(_TOO_LARGE)
    cells = [each.value if isinstance(each, _Cell) else b.cast(Const(each), dtype) for each in grid.flat]
    return _result(b, op, cells, form)


def _unrepaired(b: Builder, op: Op, product: LoweredValue, form: Form) -> LoweredValue:
    """A product that is finite needs no repair."""
    shape = () if isinstance(product.form, Number) else small_shape(op.args[0].type)
    if shape is None:
        raise Unsupported(_TOO_LARGE)
    for cell in _spread(b, product, shape):
        b.require(b.call(np.bool_, np.isfinite, cell.value))
    return product


def _read_anywhere(b: Builder, op: Op, array: LoweredValue, index: LoweredValue) -> LoweredValue | None:
    assert isinstance(array.form, Cells)
    if len(array.form.shape) > 1 or not isinstance(index.form, Number):
        return None
    position = b.spell(indexing.checked(b, b.position(index), Affine(len(array.parts))))
    item = array.parts[0]
    for n, cell in enumerate(array.parts[1:], start=1):
        item = b.call(array.form.dtype, instructions.select, b.compare(operator.eq, position, Const(n)), cell, item)
    return LoweredValue.element(item, array.form.dtype)


def _update(b: Builder, op: Op, target: LoweredValue, index: LoweredValue, new: LoweredValue) -> LoweredValue:
    """Write into a small array.

    Every new element is computed before any is stored, as if the source had been copied.
    """
    assert isinstance(target.form, (Array, Cells))
    function, dtype = structure.WRITES[op.function], target.form.dtype
    if function is not None and not issubclass(dtype, np.inexact):
        raise Unsupported("updates a whole array of integers")

    def updated(old: Sequence[Value], shape: tuple[int, ...]) -> list[Value]:
        cells = [b.stored(each, dtype) for each in _spread(b, new, shape)]
        return cells if function is None else [b.call(dtype, function, *pair) for pair in zip(old, cells, strict=True)]

    if isinstance(target.form, Cells):
        try:
            chosen = np.arange(len(target.parts)).reshape(target.form.shape)[index.constant]
        except (IndexError, ValueError):
            raise Unsupported("uses an index that does not fit its array") from None
        parts, positions = list(target.parts), np.ravel(chosen).tolist()
        for position, cell in zip(positions, updated([parts[n] for n in positions], np.shape(chosen)), strict=True):
            parts[position] = cell
        b.lowered[op.args[0]] = LoweredValue(target.form, tuple(parts))
        return LoweredValue(Fixed())
    view = indexing.basic(b, b.view(target), index)
    fixed = tuple(length.literal for length in view.shape)
    stretches = any(length == 1 for length in small_shape(op.args[-1].type) or ())
    shape = if_small(fixed) or (None if stretches else small_shape(op.args[-1].type))
    if shape is None or view.rank != len(shape):
        raise Unsupported(_TOO_LARGE)
    b.require_shape(view, shape)
    old = b.cells(LoweredValue.array(view), shape) if function is not None else ()
    for where, cell in zip(np.ndindex(shape), updated(old, shape), strict=True):
        b.store(view, list(map(Affine, where)), cell)
    return LoweredValue(Fixed())
