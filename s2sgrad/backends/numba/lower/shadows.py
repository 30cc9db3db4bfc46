"""The methods of `Shadows`, on the objects and arrays that have an identity in the kernel."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from s2sgrad.analysis.affine import ONE
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import CHANGES_OBJECTS
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import NOTHING_HELD, LoweredValue, assemble, variable
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.lower.object_layouts import key_in
from s2sgrad.backends.numba.lower.objects import Held
from s2sgrad.backends.numba.routines import adjoints, instructions, objects
from s2sgrad.backends.numba.runtime.forms import Maybe, Number, Unsupported
from s2sgrad.backends.numba.runtime.references import Ref
from s2sgrad.backends.numba.runtime.shapes import Entries, Fields
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, If, Op, Region, Value

_IN_PYTHON = "needs the gradient of something that only Python holds"


def lower(b: Holding, op: Op) -> list[LoweredValue]:
    assert isinstance(op.function, syntax.Method)
    table, method = b.get(op.args[0]).parts[0], op.function.name
    if method in ("open", "assign"):
        return _on_array(b, op, table)
    holder = op.args[1]
    held = Held.scope(b, holder.value) if isinstance(holder, Const) and holder.name == "scope" else None
    if held is None and not isinstance(b.get(holder).form, Ref):
        raise Unsupported(_IN_PYTHON)
    held = held or Held.of(b, b.get(holder))
    if held.shape.slot is None:  # nothing in it depends on a source
        return [NOTHING_HELD for _ in op.results]
    width, cls = Const(held.shape.slot_words), held.shape.slot
    if method == "shift":
        b.do(adjoints.shift_slots, [table, held.record, op.args[2], width], CHANGES_OBJECTS)
    elif method in ("move", "copy"):
        routine = adjoints.move_slots if method == "move" else adjoints.copy_slots
        b.do(routine, [table, held.record, b.get(op.args[2]).parts[0], width, Const(cls)], CHANGES_OBJECTS)
    elif method in ("add", "put"):
        is_reached, d = b.optional(b.get(op.args[3]))
        number = b.cast(Const(0), cls) if d == NOTHING_HELD else b.stored(d, cls)
        with b.into([]) as nodes:
            slot = _slot(held, table, op.args[2])
            args = [slot, number] if method == "add" else [slot, is_reached, number]
            b.do(adjoints.add_to if method == "add" else adjoints.hold, args, CHANGES_OBJECTS)
        is_sure = method == "put" or isinstance(is_reached, Const)
        b.nodes += nodes if is_sure else [If(args=(is_reached,), regions=(Region(tuple(nodes)), Region()))]
    elif method in ("take", "get"):
        results = variable(np.bool_, "reached"), variable(cls, op.result.name)
        reader = adjoints.take_from if method == "take" else adjoints.held_in
        b.do(reader, [_slot(held, table, op.args[2]), Const(cls)], CHANGES_OBJECTS, results)
        return [assemble(Maybe(Number(frozenset({cls}))), results)]
    else:
        raise Unsupported(_IN_PYTHON)
    return []


def _slot(held: Held, table: Value, key: Value) -> Value:
    b, shape = held.b, held.shape
    width = Const(shape.slot_words)
    if isinstance(shape, Fields):
        if key_in(key) not in shape.columns:
            raise Unsupported(_IN_PYTHON)
        offset = list(shape.columns).index(key_in(key)) * shape.slot_words
        return held.changes(adjoints.field_slot, table, held.record, Const(offset), width)
    if isinstance(shape, Entries):
        position = held.changes(objects.find, b.heap, held.record, held.width, *held.key_parts(b.get(key), key.type))
        b.require(b.compare(operator.ge, position, Const(0)))
    else:
        position = b.spell(b.position(b.get(key)))
    return held.changes(adjoints.item_slot, table, held.record, position, width)


def _on_array(b: Holding, op: Op, table: Value) -> list[LoweredValue]:
    """An array's shadow is the same view of other memory."""
    array = b.get(op.args[1])
    if array.view is None or array.owner is None or not issubclass(array.view.dtype, np.inexact):
        raise Unsupported(_IN_PYTHON)
    distance, marked = variable(np.int64, "distance"), variable(np.int64, "mark")
    b.do(adjoints.shadow_of, [table, array.owner], CHANGES_OBJECTS, (distance, marked))
    grid = b.call(np.ndarray, adjoints.moved, distance, b.grid_of(array.view))
    shadow = View.of(grid, array.view.dtype, array.view.shape)
    b.dense.update([grid] * b.is_dense(array.view))
    mark = View.of(
        b.call(np.ndarray, instructions.grid_at, marked, Const(np.bool_), b.shape_of([ONE])), np.bool_, [ONE]
    )
    b.sites[grid], b.sites[mark.grid] = b.layouts.shadows_of(op.args[1].type.sites)
    if op.function == syntax.Method("open"):
        return [LoweredValue.array(shadow), LoweredValue.array(mark)]
    maps.write(b, shadow, b.present(b.get(op.args[2])))
    maps.write(b, mark, b.get(op.args[3]))
    return [NOTHING_HELD]


def is_copy(b: Holding, operands: Sequence[LoweredValue]) -> LoweredValue:
    """`runtime.shadows.is_copy`"""
    result, *others = operands
    if result.owner is None:
        raise Unsupported(_IN_PYTHON)
    answer: Value = Const(True)
    for other in (each.owner for each in others if each.owner is not None):
        answer = b.call(
            np.bool_, operator.and_, answer, b.compare(operator.ne, *map(b.identity, (result.owner, other)))
        )
    return LoweredValue.element(answer, bool)
