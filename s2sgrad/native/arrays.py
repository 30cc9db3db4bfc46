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
from s2sgrad.native.forms import LARGEST_INPUT, Array, Fixed, Form, Number, Range, Unsupported, form_of
from s2sgrad.runtime import numbers, python

INTEGER = Number(frozenset({int}))
_WRITES = {
    operator.setitem: operator.setitem,
    syntax.add_item: syntax.add_item,
    syntax.subtract_item: syntax.subtract_item,
    numbers.add_at: syntax.add_item,
}
_ALLOCATORS = {
    np.zeros: np.zeros,
    np.ones: np.ones,
    np.empty: np.empty,
    np.zeros_like: np.zeros,
    np.ones_like: np.ones,
    np.empty_like: np.empty,
    numbers.zeros_for: np.zeros,
}


@dataclass(frozen=True)
class Display(Form):
    """A tuple or a slice, known by its items. It cannot leave the kernel."""

    cls: type
    items: tuple[Held, ...]


def lower(b: Builder, op: Op, operands: Sequence[Held]) -> Held | None:
    """The result, or `None` if this is no such op."""
    function, first = op.function, operands[0].form if operands else None
    if function is syntax.make_tuple or function is slice:
        return Held(Display(slice if function is slice else tuple, tuple(operands)))
    if function is range:
        return _range(b, operands)
    if function is python.check_count:
        return _check_count(b, operands)
    if any(function is each for each in _ALLOCATORS):
        return _allocate(b, op, operands)
    if isinstance(first, Display) and first.cls is tuple:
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
    position = literal(operands[1].value) if op.function is operator.getitem and operands[1].parts else None
    return display.items[position] if type(position) is int and -count <= position < count else None


def _position(b: Builder, held: Held) -> Value:
    if not isinstance(held.form, Number) or not issubclass(held.form.storage, np.integer):
        raise Unsupported("uses an index or a length that is not an integer")
    return b.stored(held, np.int64)


def _range(b: Builder, operands: Sequence[Held]) -> Held:
    parts = [_position(b, each) for each in operands]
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
    if isinstance(form, Fixed) and isinstance(form.value, slice):
        return Const(form.value)
    if isinstance(form, Display) and form.cls is slice:
        limits = [Const(None) if each.form == Fixed() else _position(b, each) for each in form.items]
        return b.call(slice, slice, *limits)
    if isinstance(form, Display) and outermost:
        return b.call(tuple, syntax.make_tuple, *(_index(b, each, outermost=False) for each in form.items))
    if isinstance(form, Array):
        raise Unsupported("indexes an array with an array")
    return _position(b, index)


def _read(b: Builder, op: Op, array: Held, index: Held) -> Held:
    form, where = form_of(op.result.type), _index(b, index)
    if not isinstance(form, (Number, Array)):
        raise Unsupported("uses an index that does not fit its array")
    item = b.call(form.parts[0], operator.getitem, array.value, where, effects=op.effects)
    if form.parts == (np.int64,):
        b.bounds[item] = 2 * UNBOUNDED  # it may be the very largest, as a sentinel is
    return Held(form, (item,))


def _write(b: Builder, op: Op, array: Held, index: Held, new: Held) -> Held:
    assert isinstance(array.form, Array)
    function, dtype = _WRITES[op.function], array.form.dtype
    if function is not operator.setitem and not issubclass(dtype, np.floating):
        if (
            new.number.is_float
            or dtype is np.bool_
            or (not np.can_cast(new.number.storage, dtype)
            and new.form != INTEGER)
        ):
            raise Unsupported("adds to an array of integers a number of another type")
    b.do(function, [array.value, _index(b, index), b.stored(new, dtype)], op.effects)
    return Held(Fixed())


def _allocate(b: Builder, op: Op, operands: Sequence[Held]) -> Held:
    form, given = form_of(op.result.type), operands[0]
    if not isinstance(form, Array) or set(op.labels) - {None, "dtype"}:
        raise Unsupported(f"calls `{op.function.__name__}` in a form that is not compiled")
    if _ALLOCATORS[op.function] is not op.function:
        if not isinstance(given.form, Array):
            raise Unsupported(f"calls `{op.function.__name__}` on what is no array")
        given = _shape(b, given)
    lengths: Any = given.form.items if isinstance(given.form, Display) else [given]
    shape = b.call(tuple, syntax.make_tuple, *(_position(b, each) for each in lengths))
    return Held(form, (b.call(np.ndarray, _ALLOCATORS[op.function], shape, Const(form.dtype), effects=op.effects),))
