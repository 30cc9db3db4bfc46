"""Indices into arrays: integers and slices, which give views, and arrays of integers, which gather and scatter."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine, Length
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import RAISES, Builder
from s2sgrad.backends.numba.ir.formulas import Term
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, literal
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.backends.numba.runtime.forms import Fixed, Number, Unsupported
from s2sgrad.ir.nodes import Const, Value

_EVERYTHING = LoweredValue(Fixed(slice(None)))


def checked(b: Builder, index: Affine, length: Affine) -> Affine:
    """The position that an index stands for. A bad one raises `IndexError`."""
    if index.literal is not None and index.literal < 0:
        index += length
    elif not b.is_natural(index):
        return b.affine(b.call(np.int64, instructions.wrapped, b.spell(index), b.spell(length), effects=RAISES))
    if index.literal is None or length.literal is None or not 0 <= index.literal < length.literal:
        b.do(instructions.check_index, [b.spell(index), b.spell(length)], RAISES)
    return index


def _items(index: LoweredValue, rank: int) -> list[LoweredValue]:
    """The index with one item for each axis, and those that add an axis among them."""
    items = list(index.items if isinstance(index.form, Aggregate) and index.form.cls is tuple else [index])
    rest = rank - sum(item.form not in (Fixed(), Fixed(...)) for item in items)
    dots = [position for position, item in enumerate(items) if item.form == Fixed(...)] or [len(items)]
    if rest < 0 or len(dots) > 1:
        raise Unsupported("uses an index that does not fit its array")
    return [*items[: dots[0]], *[_EVERYTHING] * rest, *items[dots[0] + 1 :]]


def _limits(b: Builder, item: LoweredValue) -> list[Affine | None] | None:
    """The start, the stop and the step, if it is a slice."""
    if isinstance(item.form, Aggregate) and item.form.cls is slice:
        given = [None if each.form == Fixed() else b.position(each) for each in item.form.items]
        return [None, *given, None] if len(given) == 1 else [*given, None][:3]
    if isinstance(item.form, Fixed) and isinstance(whole := item.form.value, slice):
        if not all(type(each) is int or each is None for each in (whole.start, whole.stop, whole.step)):
            raise Unsupported("uses an index or a length that is not an integer")
        return [None if each is None else Affine(each) for each in (whole.start, whole.stop, whole.step)]
    return None


def of_slice(b: Builder, item: LoweredValue, length: Affine) -> tuple[Affine, Affine, int]:
    """`slice.indices`"""
    start, stop, step = _limits(b, item) or (None, None, ZERO)
    if not (stride := (step or ONE).literal):
        raise Unsupported("slices a list or a range with a step that varies")
    ends = [ZERO, length] if stride > 0 else [length - 1, Affine(-1)]
    for position, bound in enumerate((start, stop)):
        if bound is not None:
            args = b.spell(bound), b.spell(length), Const(-(stride < 0))
            ends[position] = b.affine(b.call(np.int64, instructions.clamped, *args))
    return ends[0], ends[1], stride


def _is_sequence(item: LoweredValue) -> bool:
    return isinstance(item.form, Aggregate) and item.form.cls is not slice


def is_basic(index: LoweredValue) -> bool:
    is_list = isinstance(index.form, Aggregate) and index.form.cls is list
    return not is_list and not any(item.is_array or _is_sequence(item) for item in index.items)


def basic(b: Builder, view: View, index: LoweredValue) -> View:
    if not is_basic(index):
        raise Unsupported("indexes an array with an array")
    axis = 0
    for item in _items(index, view.rank):
        if isinstance(item.form, Number):
            view = view.at(axis, checked(b, b.position(item), view.shape[axis]))
            continue
        if item.form == Fixed():
            view = view.with_axis(axis)
        elif (limits := _limits(b, item)) is None:
            raise Unsupported("uses an index or a length that is not an integer")
        else:
            view = _sliced(b, view, axis, *limits)
        axis += 1
    return view


def _sliced(b: Builder, view: View, axis: int, start: Affine | None, stop: Affine | None, step: Affine | None) -> View:
    step, length = step or ONE, view.shape[axis]
    if step.literal is None:
        return _strided(b, view, axis, start, stop, step)
    if step.literal == 0:
        raise Unsupported("slices with a step of 0")
    fixed = [None if each is None else each.literal for each in (start, stop)]
    if length.literal is not None and all(each is None or each.literal is not None for each in (start, stop)):
        chosen = range(length.literal)[fixed[0] : fixed[1] : step.literal]
        return view.part(axis, Affine(chosen.start), Affine(len(chosen)), chosen.step)
    first, span = (_forwards if step.literal > 0 else _backwards)(b, length, start, stop)
    return view.part(axis, first, _count(b, span, Affine(abs(step.literal))), step.literal)


def _forwards(b: Builder, length: Affine, start: Affine | None, stop: Affine | None) -> tuple[Affine, Affine]:
    """Where a slice starts, and how far it reaches. An empty one may start beyond the end."""
    start = start or ZERO
    if (stop or ZERO) - start == ONE and (stop is None or stop.literal != 0):
        position = start + length if start.literal is not None and start.literal < 0 else start
        b.require_natural(position)  # the slice is taken to have length 1, so that it broadcasts
        b.require_natural(length - position - 1)
        return position, ONE
    if not b.is_natural(start):
        start = b.natural(instructions.clamped, b.spell(start), b.spell(length), Const(0))
    if stop is None or (stop.literal is not None and stop.literal < 0):
        stop = length + (stop or 0)
    else:
        stop = b.natural(instructions.clamped, b.spell(stop), b.spell(length), Const(0))
    return start, _at_least_zero(b, stop - start)


def _backwards(b: Builder, length: Affine, start: Affine | None, stop: Affine | None) -> tuple[Affine, Affine]:
    def clamped(bound: Affine) -> Affine:
        return b.affine(b.call(np.int64, instructions.clamped, b.spell(bound), b.spell(length), Const(-1)))

    first = length - 1 if start is None else clamped(start)
    return first, _at_least_zero(b, first - (Affine(-1) if stop is None else clamped(stop)))


def _at_least_zero(b: Builder, span: Affine) -> Affine:
    """An array is taken to be long enough for `x[1:-1]`, so that such slices have lengths that can be compared."""
    if all(isinstance(unknown, Length) and factor > 0 for unknown, factor in span.terms) and span.terms:
        b.require_natural(span)
        return span
    return span if b.is_natural(span) else b.natural(max, b.spell(span), Const(0))


def _count(b: Builder, span: Affine, step: Affine) -> Affine:
    return span if step == ONE else b.natural(operator.floordiv, b.spell(span + step - 1), b.spell(step))


def _strided(b: Builder, view: View, axis: int, start: Affine | None, stop: Affine | None, step: Affine) -> View:
    """A slice whose step is known only at run time."""
    b.require_natural(step - 1)
    view = view.part(axis, *_forwards(b, view.shape[axis], start, stop))
    (offset, strides), shape = b.layout_of(view), list(view.shape)
    shape[axis] = _count(b, shape[axis], step)
    strides[axis] = b.affine(b.integer(operator.mul, b.spell(strides[axis]), b.spell(step)))
    return b.window(view, offset, shape, strides)


@dataclass(frozen=True)
class Selection:
    """The elements that arrays of integers choose."""

    view: View
    axes: list[int]
    """The axes of the view that the arrays index."""
    indices: list[LoweredValue]
    """The arrays of integers in the index, spread over `shape`."""
    shape: list[Affine]
    others: list[int]
    """For each other axis of the view, its position in `shape`."""

    def position(self, b: Builder, chosen: Sequence[LoweredValue], point: Sequence[Affine]) -> list[Affine]:
        position = [point[n] for n in self.others]
        for axis, index in zip(self.axes, chosen, strict=True):
            position.insert(axis, Term.of(b, index).within(self.view.shape[axis]).position)
        return position


def require_items(b: Builder, length: Affine, indices: Sequence[Affine]) -> None:
    """What `Term.within` needs: an axis is not empty, unless the shape of its indices is."""
    is_empty = b.compare(operator.eq, b.spell(b.product(indices)), Const(0))
    if not b.is_natural(length - 1) and literal(is_empty) is not True:
        b.require(b.call(np.bool_, operator.or_, b.compare(operator.gt, b.spell(length), Const(0)), is_empty))


def positions_of(b: Builder, mask: View) -> list[View]:
    """`np.nonzero`. Every point is written at the cursor, which moves on where the mask holds, so nothing branches."""
    cursor, room = maps.filled(b, np.int64, [ONE], maps.number(0)), b.product(mask.shape) + 1
    found = [b.allocate(np.int64, [room]) for _ in mask.shape]

    def note(elements: Sequence[LoweredValue], point: Sequence[Affine]) -> None:
        count = b.load(cursor, [ZERO])
        for positions, position in zip(found, point, strict=True):
            b.store(positions, [b.affine(count)], b.spell(position))
        b.store(cursor, [ZERO], b.integer(operator.add, count, b.cast(b.stored(elements[0], np.bool_), np.int64)))

    maps.add_map(b, mask.shape, [LoweredValue.array(mask)], note, None, ordered=True)
    count = b.load(cursor, [ZERO])
    b.floors[count] = 0
    return [positions.part(0, ZERO, b.affine(count)) for positions in found]


def _without_masks(b: Builder, index: LoweredValue) -> tuple[LoweredValue, dict[LoweredValue, Affine]]:
    """The same index with arrays of positions for its lists and masks, and the lengths that the masks ask for."""
    items: list[LoweredValue] = []
    lengths: dict[LoweredValue, Affine] = {}
    for item in index.items if isinstance(index.form, Aggregate) and index.form.cls is tuple else [index]:
        if not item.is_array and not _is_sequence(item):
            items.append(item)
        elif (array := maps.as_array(b, item)).dtype is np.bool_:
            items += (own := list(map(LoweredValue.array, positions_of(b, array))))
            lengths.update(zip(own, array.shape, strict=True))
        else:
            items.append(LoweredValue.array(array))
    return LoweredValue(Aggregate(tuple, tuple(items))), lengths


def select(b: Builder, view: View, index: LoweredValue) -> Selection:
    index, masked = _without_masks(b, index)
    items = _items(index, view.rank)
    arrays = [b.view(item) for item in items if item.is_array]
    if not arrays or not all(issubclass(each.dtype, np.integer) for each in arrays):
        raise Unsupported("uses an index or a length that is not an integer")
    view = basic(
        b, view, LoweredValue(Aggregate(tuple, tuple(_EVERYTHING if item.is_array else item for item in items)))
    )
    kept = [item for item in items if not isinstance(item.form, Number)]
    axes = [axis for axis, item in enumerate(kept) if item.is_array]
    for axis in axes:
        b.equate(view.shape[axis], masked.get(kept[axis], view.shape[axis]))
    written = [n for n, item in enumerate(index.items) if item.is_array or isinstance(item.form, Number)]
    first = axes[0] if written[-1] - written[0] < len(written) else 0

    chosen = maps.common_shape(b, [each.shape for each in arrays])
    rest = [length for axis, length in enumerate(view.shape) if axis not in axes]
    shape = [*rest[:first], *chosen, *rest[first:]]
    for axis in axes:
        require_items(b, view.shape[axis], shape)
    spread = [each.broadcast(chosen).laid_over(range(first, first + len(chosen)), shape) for each in arrays]
    others = [n if n < first else n + len(chosen) for n in range(len(rest))]
    return Selection(view, axes, list(map(LoweredValue.array, spread)), shape, others)


def gather(b: Builder, chosen: Selection) -> View:
    def element(indices: Sequence[LoweredValue], point: Sequence[Affine]) -> Value:
        return b.load(chosen.view, chosen.position(b, indices, point))

    return maps.tabulate(b, chosen.view.dtype, chosen.shape, chosen.indices, element)


def scatter(b: Builder, chosen: Selection, new: LoweredValue, function: Any) -> None:
    """`function` stores or adds one element. The operands are copied, since they may overlap the target."""

    def store(elements: Sequence[LoweredValue], point: Sequence[Affine]) -> None:
        position = chosen.position(b, elements[1:], point)
        b.store(chosen.view, position, b.stored(elements[0], chosen.view.dtype), function)

    operands = [new, *chosen.indices]
    copies = [
        LoweredValue.array(maps.copied(b, b.view(each))) if _may_overlap(each, chosen.view) else each
        for each in operands
    ]
    maps.add_map(b, chosen.shape, [maps.stretched(b, each, chosen.shape) for each in copies], store, None, ordered=True)


def _may_overlap(operand: LoweredValue, target: View) -> bool:
    return operand.view is not None and operand.view.dtype is target.dtype
