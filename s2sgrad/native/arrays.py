"""Ops that index, measure or allocate arrays, and those that make ranges, slices and tuples."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.native import checks
from s2sgrad.native.builder import RAISES, UNBOUNDED, Builder, Held, literal
from s2sgrad.native.forms import LARGEST_INPUT, Array, Cells, Fixed, Form, Number, Range, Unsupported, form_of
from s2sgrad.runtime import numbers, python

INTEGER = Number(frozenset({int}))
_WRITES = {
    operator.setitem: operator.setitem,
    syntax.add_item: syntax.add_item,
    syntax.subtract_item: syntax.subtract_item,
    numbers.add_at: syntax.add_item,
}
_DISPLAYS: dict[Any, type] = {syntax.make_tuple: tuple, syntax.make_list: list, slice: slice}
_ALLOCATORS = {
    np.zeros: np.zeros,
    np.ones: np.ones,
    np.empty: np.empty,
    np.full: np.full,
    np.zeros_like: np.zeros,
    np.ones_like: np.ones,
    np.empty_like: np.empty,
    numbers.zeros_for: np.zeros,
}


@dataclass(frozen=True)
class Display(Form):
    """A tuple, a list or a slice, known by its items. It cannot leave the kernel."""

    cls: type
    items: tuple[Held, ...]


def lower(b: Builder, op: Op, operands: Sequence[Held]) -> Held | None:
    """The result, or `None` if this is no such op."""
    function, first = op.function, operands[0].form if operands else None
    if function in (syntax.make_tuple, syntax.make_list, slice):
        return Held(Display(_DISPLAYS[function], tuple(operands)))
    if function is range:
        return _range(b, operands)
    if function is python.check_count:
        return _check_count(b, operands)
    if any(function is each for each in _ALLOCATORS):
        return _allocate(b, op, operands)
    if isinstance(first, Display) and first.cls is not slice:
        return _of_tuple(op, first, operands)
    if isinstance(first, Range) and function is len:
        return _length(b.call(np.int64, len, b.call(range, range, *operands[0].parts)), b)
    if not isinstance(first, Array):
        return None
    if function is operator.getitem:
        return _read(b, op, *operands)
    if any(function is each for each in _WRITES):
        return _write(b, op, *operands)
    if function is len:
        return _length(b.call(np.int64, len, operands[0].value), b)
    if function is np.shape or function == syntax.Attribute("shape"):
        return _shape(b, operands[0])
    if function == syntax.Attribute("size") or (function is np.size and len(operands) == 1):
        size = b.call(np.int64, syntax.Attribute("size"), operands[0].value)
        return Held(INTEGER, (b.bounded(size, LARGEST_INPUT**first.rank),))
    if function is syntax.same:
        return operands[0]
    return None


def _length(value: Value, b: Builder) -> Held:
    return Held(INTEGER, (b.bounded(value, LARGEST_INPUT),))


def _shape(b: Builder, array: Held) -> Held:
    assert isinstance(array.form, Array)
    lengths = [
        b.call(np.int64, operator.getitem, b.call(tuple, syntax.Attribute("shape"), array.value), Const(axis))
        for axis in range(array.form.rank)
    ]
    return Held(Display(tuple, tuple(_length(length, b) for length in lengths)))


def _of_tuple(op: Op, display: Display, operands: Sequence[Held]) -> Held | None:
    count = len(display.items)
    if op.function is len:
        return Held(INTEGER, (Const(count),))
    by_number = op.function is operator.getitem and isinstance(operands[1].form, Number)
    key = literal(operands[1].value) if by_number else None
    return display.items[key] if type(key) is int and -count <= key < count else None


def position(b: Builder, held: Held) -> Value:
    if not isinstance(held.form, Number) or not issubclass(held.form.storage, np.integer):
        raise Unsupported("uses an index or a length that is not an integer")
    return b.stored(held, np.int64)


def _range(b: Builder, operands: Sequence[Held]) -> Held:
    parts = [position(b, each) for each in operands]
    start, stop, step = (Const(0), *parts, Const(1)) if len(parts) == 1 else (*parts, Const(1))[:3]
    if not literal(step):
        b.call(range, range, start, stop, step, effects=RAISES)
    return Held(Range(), (start, stop, step))


def _check_count(b: Builder, operands: Sequence[Held]) -> Held | None:
    if len(operands) != 2:
        return None
    length, count = (each.value for each in operands)
    b.check(np.int64, checks.between, length, count, count)
    return Held(Fixed())


def _index(b: Builder, index: Held, outermost: bool = True) -> Value:
    form = index.form
    if isinstance(form, Fixed) and (form.value is None or isinstance(form.value, slice)):
        return Const(form.value)
    if isinstance(form, Display) and form.cls is slice:
        limits = [Const(None) if each.form == Fixed() else position(b, each) for each in form.items]
        return b.call(slice, slice, *limits)
    if isinstance(form, Display) and form.cls is tuple and outermost:
        return b.call(tuple, syntax.make_tuple, *(_index(b, each, outermost=False) for each in form.items))
    if form == Fixed(...):
        raise Unsupported("indexes an array with `...`")
    if isinstance(form, (Array, Cells)):
        raise Unsupported("indexes an array with an array")
    return position(b, index)


def _read(b: Builder, op: Op, array: Held, index: Held) -> Held:
    form, where = form_of(op.result.type), _index(b, index)
    if not isinstance(form, (Number, Array)):
        raise Unsupported("uses an index that does not fit its array")
    item = b.call(form.parts[0], operator.getitem, array.value, where, effects=op.effects)
    if form.parts == (np.int64,):
        b.bounds[item] = 2 * UNBOUNDED  # it may be the very largest, as a sentinel is
    return Held(form, (item,))


def view(b: Builder, array: Held, index: Held) -> Held:
    """The part of an array that a write goes to."""
    assert isinstance(array.form, Array)
    items = index.form.items if isinstance(index.form, Display) and index.form.cls is tuple else (index,)
    added = sum((item.form == Fixed()) - isinstance(item.form, Number) for item in items)
    form = Array(array.form.dtype, array.form.rank + added)
    return Held(form, (b.call(np.ndarray, operator.getitem, array.value, _index(b, index), effects=RAISES),))


def _write(b: Builder, op: Op, array: Held, index: Held, new: Held) -> Held:
    assert isinstance(array.form, Array)
    function, dtype = _WRITES[op.function], array.form.dtype
    fits = dtype is not np.bool_ and (np.can_cast(new.number.storage, dtype) or new.number.classes == {int})
    if function is not operator.setitem and not (issubclass(dtype, np.floating) or fits):
        raise Unsupported("adds to an array of integers a number of another type")
    b.do(function, [array.value, _index(b, index), b.stored(new, dtype)], op.effects)
    return Held(Fixed())


def _allocate(b: Builder, op: Op, operands: Sequence[Held]) -> Held:
    form, given = form_of(op.result.type), operands[0]
    if not isinstance(form, Array) or set(op.labels) - {None, "dtype"}:
        raise Unsupported(f"calls `{op.function.__name__}` in a form that is not compiled")
    if _ALLOCATORS[op.function] is not op.function:
        if isinstance(given.form, Cells):
            given = Held(Display(tuple, tuple(Held(INTEGER, (Const(n),)) for n in given.form.shape)))
        elif isinstance(given.form, Array):
            given = _shape(b, given)
        else:
            raise Unsupported(f"calls `{op.function.__name__}` on what is no array")
    lengths: Any = given.form.items if isinstance(given.form, Display) else [given]
    shape = b.call(tuple, syntax.make_tuple, *(position(b, each) for each in lengths))
    fill = [b.stored(operands[1], form.dtype)] if op.function is np.full else []
    made = b.call(np.ndarray, _ALLOCATORS[op.function], shape, *fill, Const(form.dtype), effects=op.effects)
    return Held(form, (made,))
