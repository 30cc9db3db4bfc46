"""Ops on whole arrays of a small, fixed shape, written out element by element.

NumPy itself works out where each element goes: the op is applied to arrays of objects that write the kernel's nodes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.native import arrays, checks, scalars
from s2sgrad.native.arrays import INTEGER, Display
from s2sgrad.native.builder import RAISES, Builder, Held
from s2sgrad.native.forms import Array, Cells, Fixed, Form, Number, Unsupported, small_shape
from s2sgrad.native.settled import IN_PLACE, ITEM_WRITES
from s2sgrad.runtime import numbers

_TOO_LARGE = "computes with whole arrays that are not of a small, fixed shape"
_UPDATES = {
    operator.setitem: None,
    syntax.add_item: operator.add,
    syntax.subtract_item: operator.sub,
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
}
_MOVES = (
    *(operator.getitem, np.array, np.asarray, np.copy, np.reshape, np.ravel, np.transpose, np.stack, np.concatenate),
    *(np.flip, np.roll, np.diag, np.expand_dims, np.broadcast_to, numbers.spread, Attribute("T")),
    *map(Method, ("copy", "reshape", "ravel", "flatten", "transpose")),
)
_SUMS = (
    *(np.sum, np.add.reduce, np.trace, np.dot, np.outer, np.matmul, operator.matmul, numbers.unbroadcast),
    *(np.mean, np.linalg.norm, *map(Method, ("sum", "dot", "mean"))),
)
_ONLY_ON_SCALARS = (min, max, operator.not_, syntax.either, syntax.both)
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


def lower(b: Builder, op: Op, operands: Sequence[Held], form: Form) -> Held | None:
    """The result, which has this `form` if it is made here; or `None` if this is no such op."""
    function, first = op.function, operands[0].form if operands else None
    if not isinstance(first, (Array, Cells)) and function in (operator.getitem, len, *ITEM_WRITES, *IN_PLACE):
        return None
    if function in IN_PLACE:
        return _update(b, op, operands[0], Held(Fixed(...)), operands[1])
    if function in ITEM_WRITES:
        by_element = isinstance(first, Array) and isinstance(operands[2].form, Number)
        return None if by_element else _update(b, op, *operands)
    if function is operator.getitem and isinstance(first, Array):
        return None
    if function is operator.getitem and not _is_constant(operands[1]):
        return _read_anywhere(b, op, *operands)
    if (measured := _measure(op)) is not None:
        return measured
    if (
        isinstance(form, Cells)
        and (fill := next((n for each, n in _FILLS.items() if each is function), None)) is not None
    ):
        return Held(form, (b.cast(Const(fill), form.dtype),) * len(form.parts))
    if function is numbers.repair_product:
        return _unrepaired(b, op, operands[0], form)
    if function in _MOVES or function in _SUMS:
        return _by_numpy(b, op, operands, form)
    if isinstance(form, (Array, Cells)) and scalars.has_rule(function) and function not in _ONLY_ON_SCALARS:
        return None if function is syntax.same or op.labels else _elementwise(b, op, operands, form)
    return None


def _measure(op: Op) -> Held | None:
    shape = small_shape(op.args[0].type) if len(op.args) == 1 else None
    if shape is None:
        return None
    lengths = tuple(Held(INTEGER, (Const(length),)) for length in shape)
    if op.function in (np.shape, Attribute("shape")):
        return Held(Display(tuple, lengths))
    if op.function in (np.size, Attribute("size")):
        return Held(INTEGER, (Const(int(np.prod(shape))),))
    return lengths[0] if op.function is len else None


def _is_constant(held: Held) -> bool:
    if isinstance(held.form, Display):
        return all(map(_is_constant, held.form.items))
    return isinstance(held.form, Fixed) or (isinstance(held.form, Number) and isinstance(held.value, Const))


def _constant(held: Held) -> Any:
    form = held.form
    if isinstance(form, Display):
        items = list(map(_constant, form.items))
        return slice(*items) if form.cls is slice else form.cls(items)
    if isinstance(form, Fixed):
        return form.value
    if not isinstance(form, Number) or not isinstance(held.value, Const):
        raise Unsupported(_TOO_LARGE)
    return held.value.value


def _grid(items: Sequence[Any], shape: tuple[int, ...]) -> Any:
    grid = np.empty(len(items), object)
    grid[:] = items
    return grid.reshape(shape)


def _spread(b: Builder, held: Held, value: Value, shape: tuple[int, ...]) -> list[Held]:
    """The elements of an operand, broadcast to `shape`. A length that is not fixed must turn out to be that one."""
    if not isinstance(held.form, (Array, Cells)):
        return [held] * int(np.prod(shape))
    dims = value.type.shape or ()
    if len(dims) > len(shape):
        raise Unsupported(_TOO_LARGE)
    own = tuple(dim if isinstance(dim, int) else length for dim, length in zip(dims, shape[-len(dims) :], strict=True))
    _require_shape(b, held, own, [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)])
    element = Number(frozenset({held.form.dtype}))
    grid = _grid([Held(element, (cell,)) for cell in b.cells(held, own)], own)
    try:
        return list(np.broadcast_to(grid, shape).flat)
    except ValueError:
        raise Unsupported("combines arrays whose shapes do not fit") from None


def _require_shape(b: Builder, array: Held, shape: tuple[int, ...], axes: Sequence[int]) -> None:
    for axis in axes:
        length = b.call(np.int64, operator.getitem, b.call(tuple, Attribute("shape"), array.value), Const(axis))
        b.check(np.int64, checks.between, length, Const(shape[axis]), Const(shape[axis]))


def _result(b: Builder, op: Op, cells: Sequence[Value], form: Form) -> Held:
    if isinstance(form, Number):
        return Held(form, b.convert(Held(Number(frozenset({form.widest})), tuple(cells)), form))
    shape = small_shape(op.result.type)
    assert shape is not None
    assert isinstance(form, (Array, Cells))
    if isinstance(form, Array) and op.result.type.places != {op.effects.allocates}:
        raise Unsupported("takes a view, other than a slice, of an array that is written or comes from outside")
    return Held(form, b.convert(Held(Cells(form.dtype, shape), tuple(cells)), form))


def _elementwise(b: Builder, op: Op, operands: Sequence[Held], form: Array | Cells) -> Held:
    shape = small_shape(op.result.type)
    if shape is None or (op.function is syntax.choose and not isinstance(operands[0].form, Number)):
        raise Unsupported(_TOO_LARGE)
    columns = [_spread(b, held, value, shape) for held, value in zip(operands, op.args, strict=True)]
    element = Number(frozenset({form.dtype}))
    return _result(b, op, [scalars.lower(b, op, row, element).value for row in zip(*columns, strict=True)], form)


def _by_numpy(b: Builder, op: Op, operands: Sequence[Held], form: Form) -> Held:
    shape = () if isinstance(form, Number) else small_shape(op.result.type)
    if shape is None or not isinstance(form, (Number, Array, Cells)):
        raise Unsupported(_TOO_LARGE)
    dtype = form.storage if isinstance(form, Number) else form.dtype
    if op.function in _SUMS and not issubclass(dtype, np.floating):
        raise Unsupported("sums an array of integers")

    def numbers_of(held: Held) -> Any:
        if isinstance(held.form, Display):
            return list(map(numbers_of, held.form.items))
        if not isinstance(held.form, (Array, Cells)):
            return _Cell(b, b.stored(held, dtype), dtype)
        own = held.form.shape
        if own is None:
            raise Unsupported(_TOO_LARGE)
        return _grid([_Cell(b, b.cast(cell, dtype), dtype) for cell in b.cells(held, own)], own)

    count = 2 if op.function in (np.dot, np.outer, np.matmul, operator.matmul, Method("dot")) else 1
    labels = op.labels or (None,) * len(operands)
    if any(labels[:count]) or set(labels) - {None, "axis", "keepdims", "dtype"}:
        raise Unsupported("computes with whole arrays in a form that is not compiled")
    given = list(map(numbers_of, operands[:count]))
    given = [np.array(each, object) if isinstance(each, _Cell) else each for each in given]
    rest = [(label, _constant(held)) for label, held in zip(labels[count:], operands[count:], strict=True)]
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


def _unrepaired(b: Builder, op: Op, product: Held, form: Form) -> Held:
    """A product that is finite needs no repair."""
    shape = () if isinstance(product.form, Number) else small_shape(op.args[0].type)
    if shape is None:
        raise Unsupported(_TOO_LARGE)
    for cell in _spread(b, product, op.args[0], shape):
        b.check(np.float64, checks.finite, cell.value)
    return product


def _read_anywhere(b: Builder, op: Op, array: Held, index: Held) -> Held | None:
    assert isinstance(array.form, Cells)
    dtype, rank = array.form.dtype, len(array.form.shape)
    if rank == 1 and isinstance(index.form, Number):
        row = b.call(tuple, syntax.make_tuple, *array.parts)
        item = b.call(dtype, operator.getitem, row, arrays.position(b, index), effects=RAISES)
        return Held(Number(frozenset({dtype})), (item,))
    return arrays.lower(b, op, [Held(Array(dtype, rank), b.convert(array, Array(dtype, rank))), index])


def _update(b: Builder, op: Op, target: Held, index: Held, new: Held) -> Held:
    """Every new element is computed before any is stored, as if the source had been copied."""
    assert isinstance(target.form, (Array, Cells))
    function, dtype = _UPDATES[op.function], target.form.dtype
    if function is not None and not issubclass(dtype, np.floating):
        raise Unsupported("updates a whole array of integers")

    def updated(old: Sequence[Value], shape: tuple[int, ...]) -> list[Value]:
        cells = [b.stored(each, dtype) for each in _spread(b, new, op.args[-1], shape)]
        return cells if function is None else [b.call(dtype, function, *pair) for pair in zip(old, cells, strict=True)]

    if isinstance(target.form, Cells):
        try:
            chosen = np.arange(len(target.parts)).reshape(target.form.shape)[_constant(index)]
        except (IndexError, ValueError):
            raise Unsupported("uses an index that does not fit its array") from None
        parts, positions = list(target.parts), np.ravel(chosen).tolist()
        for position, cell in zip(positions, updated([parts[n] for n in positions], np.shape(chosen)), strict=True):
            parts[position] = cell
        b.held[op.args[0]] = Held(target.form, tuple(parts))
        return Held(Fixed())
    whole = op.function in IN_PLACE
    view = target if whole else arrays.view(b, target, index)
    fixed = small_shape(op.args[0].type) if whole else None
    shape = fixed or small_shape(op.args[-1].type)
    if shape is None or view.form != Array(dtype, len(shape)):
        raise Unsupported(_TOO_LARGE)
    _require_shape(b, view, shape, () if fixed else range(len(shape)))
    old = b.cells(view, shape) if function is not None else ()
    for where, cell in zip(np.ndindex(shape), updated(old, shape), strict=True):
        b.do(operator.setitem, [view.value, b.index_of(where), cell], replace(op.effects, observable=True))
    return Held(Fixed())
