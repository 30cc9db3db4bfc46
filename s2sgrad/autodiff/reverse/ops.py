"""The adjoint of one op."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from s2sgrad.analysis import indexing, result_types
from s2sgrad.analysis.activity import WRITES
from s2sgrad.analysis.indexing import Indexing
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.autodiff import promotion
from s2sgrad.autodiff.operands import (
    are_empty,
    arguments_of,
    empties_slot,
    helper,
    in_kind,
    inline,
    keeps_fractions,
    part_for,
    shaped,
    shaped_as,
    slot_of,
)
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR, Adjoint, narrow
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import checkpoints, syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Op, Role, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, BOOL, INERT, NUMBER, SCALAR, Type
from s2sgrad.rules import define, shapes
from s2sgrad.rules.registry import Custom, Elementwise, Primitive
from s2sgrad.runtime import numbers, pairs, python, shadows
from s2sgrad.runtime.nests import Nest
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.ops import layout, numeric

if TYPE_CHECKING:
    from s2sgrad.autodiff.reverse.mode import ReverseMode


def emit_adjoint(r: ReverseMode, op: Op) -> None:
    rule = op.rule
    if rule in WRITES:
        if r.activity.needs_adjoint(op.args[0]):
            r.when(r.memory_reached(op.args[0]), lambda: _write(r, op))
    elif isinstance(rule, ContainerLiteral):
        for key, item in zip(rule.keys, op.args, strict=True):
            if key is not None:
                take_slot(r, op.result, Const(key), item)
    elif rule is Role.STORE:
        _store(r, op)
    elif rule is Role.CALL:
        _call(r, op)
    elif rule is Role.COPY:
        r.on_table("move", op.result, op.args[0])
    elif rule is Role.SHIFT:
        r.on_table("shift", op.args[0], Const(-op.args[1].type.constant))
    elif rule is Role.SAME:
        r.pass_back(op.args[0], r.take(op.result))
    elif rule is Role.LOAD:
        adjoint = r.take(op.result)
        r.when(adjoint.reached, lambda: r.on_table("add", *slot_of(r, op), adjoint.value))
    elif rule is Role.INDEX or isinstance(rule, (Elementwise, Primitive, Custom, Diagnostic)):
        if not any(map(r.is_alias, op.results)) and any(map(r.activity.needs_adjoint, op.results)):
            _compute(r, op)
    elif op.function is checkpoints.end:
        r.s.emit_many(checkpoints.resume, op.args, [], effects=op.effects)
    elif op.function is checkpoints.begin:
        r.s.emit_many(checkpoints.end, op.results, [], effects=op.effects)
    elif rule is not Role.ENTRY:
        r.forget(op.results)


# Ops that compute


def _compute(r: ReverseMode, op: Op) -> None:
    gate = r.take_gate(op.result) if isinstance(op.rule, Elementwise) and not r.storage.in_memory(op.result) else None
    adjoints = list(map(r.take_whole, op.results))
    reached = reduce(r.either, (adjoint.reached for adjoint in adjoints))
    if r.storage.in_table(op.result) and len(array_sites(op.result.type)) > 1:  # a view leaves nothing to do
        copied = r.s.emit(shadows.is_copy, [op.result, op.args[0]], BOOL)
        reached = copied if is_constant(reached, True) else r.s.emit(syntax.both, [reached, copied], BOOL)
    starts_run = isinstance(op.rule, Elementwise) and (op.rule.overflows or op.rule.selects)
    if gate is not None and (starts_run or not is_constant(reached, True)):
        adjoints, gate = [Adjoint(r.repaired(adjoints[0].value, gate), reached)], None

    def undo_reached() -> None:
        d = adjoints[0].value if len(adjoints) > 1 else shaped(r, adjoints[0].value, op.result)
        if isinstance(op.rule, Elementwise):
            if not isinstance(d, Const):
                layout.note_same_shape(r.s, d, op.result)
            _elementwise(r, op, op.rule, d, gate)
        elif r.storage.is_pick(op):
            _pick(r, op, d)
        elif isinstance(op.rule, Primitive):
            _primitive(r, op, op.rule, d if len(adjoints) == 1 else r.s.tuple_of(_filled(r, op, adjoints)))
        elif isinstance(op.rule, Custom):
            _custom(r, op, op.rule, d)
        elif isinstance(op.rule, Diagnostic):
            r.s.emit_many(
                python.no_rule, [Const(op.rule.op), Const(op.rule.advice)], [], effects=Effects(observable=True)
            )
        else:
            _index(r, op.args[0], r.as_read(op, op.args[1]), d)

    r.when(reached, undo_reached)


def _filled(r: ReverseMode, op: Op, adjoints: Sequence[Adjoint]) -> list[Value]:
    """The adjoints of several results, with zeros for those that were not reached."""

    def filled(result: Value, adjoint: Adjoint) -> Value:
        zeros = lambda: r.s.call(numbers.spread, Const(0.0), r.s.call(np.shape, result))  # noqa: E731
        return shaped(r, r.s.select(adjoint.reached, lambda: adjoint.value, zeros), result)

    return list(map(filled, op.results, adjoints))


def _elementwise(r: ReverseMode, op: Op, entry: Elementwise, d: Value, gate: Value | None) -> None:
    s, out, d = r.s, op.result, narrow(d)
    unsigned = _without_sign(d)
    unselected = out in r.activity.selected or (entry.overflows and not out.type.may_be_python_number)
    for operand, slope in zip(op.args, entry.partials.values(), strict=True):
        if slope is None or not r.activity.needs_adjoint(operand):
            continue
        part = inline(r, op, slope, promotion.for_partial(r, op, entry, slope, d))
        if entry.selects and part.op is not None and entry.partials.keys() <= set(define.parameters(slope)):
            layout.note_same_shape(s, part, out)  # it compares all the operands
        risk = gate or (unsigned if unselected and not entry.selects and not _is_multiple(part, unsigned) else None)
        if risk is not None and entry.overflows:
            r.overflowing.add(risk)
        whole = all(other is operand or other.type.shape == () for other in op.args) or layout.covers(s, operand, out)
        if risk is not None and not (whole and layout.covers(s, part, operand)):
            part, risk = r.repaired(part, risk), None
        if whole:
            part = s.call(numbers.spread, part, s.call(np.shape, operand))
        else:
            part = summed_to(r, s.call(numbers.spread, part, s.call(np.shape, out)), operand, out.type)
        r.add(operand, in_kind(r, part, operand, op), risk)


def _without_sign(d: Value) -> Value:
    while d.op is not None and d.op.function is operator.neg:
        d = d.op.args[0]
    return d


def _is_multiple(product: Value, d: Value) -> bool:
    """Whether it is `d` times constants."""
    op = product.op
    if product is d or isinstance(product, Const):
        return True
    return (
        op is not None and op.function in (operator.neg, operator.mul) and all(_is_multiple(arg, d) for arg in op.args)
    )


def summed_to(r: ReverseMode, d: Value, operand: Value, whole: Type) -> Value:
    """Undo the broadcast of `operand` to a shape that `d` has."""
    s, shape, full = r.s, operand.type.shape, whole.shape
    if shapes.fills(shape, full) and (full != () or shape == ()):
        return d
    if shape is not None and full is not None and len(shape) <= len(full):
        d, extra = shaped_as(r, d, whole), len(full) - len(shape)
        if not shape:
            return s.call(syntax.Method("sum"), d)
        ones = [axis for axis, dim in enumerate(shape) if dim == 1 and full[extra + axis] != 1]
        if shapes.fills(shape, tuple(1 if axis in ones else dim for axis, dim in enumerate(full[extra:]))):
            for axes, keep in ((list(range(extra)), {}), (ones, {"keepdims": Const(True)})):
                if axes:
                    d = s.call(
                        syntax.Method("sum"), d, axis=s.constant(axes[0] if len(axes) == 1 else tuple(axes)), **keep
                    )
            return d
    return helper(r, numbers.unbroadcast, d, [s.call(np.shape, operand)], operand.type)


def _primitive(r: ReverseMode, op: Op, entry: Primitive, d: Value) -> None:
    if are_empty(sources := list(filter(r.activity.needs_adjoint, op.args))):
        for source in sources:
            r.add(source, r.s.call(np.zeros_like, source))
        return
    s, given, read = r.s, arguments_of(op), promotion.for_rule(r, op, entry)
    outs = [r.as_read(op, result) for result in op.results]
    gradients = inline(r, op, entry.rule, read.after(d, outs[0] if len(outs) == 1 else s.tuple_of(outs)))
    for n, position in enumerate(numeric.differentiated(entry, given)):
        if position < 0 or not r.activity.needs_adjoint(op.args[position]):
            continue
        gradient = gradients if entry.inputs == 1 else protocol.get_item(s, gradients, Const(n))
        if entry.multilinear and op.result in r.activity.selected:
            args = [Const(entry.rule), Const(n), d, *read.positional]
            gradient = helper(r, numbers.repair_product, gradient, args, op.args[position].type, **read.named)
        _distribute(r, op, op.args[position], gradient)


def _distribute(r: ReverseMode, op: Op, value: Value, d: Value) -> None:
    """Add to a number or an array, or to each item of a sequence that the op read as an array."""
    if not r.activity.needs_adjoint(value) or not d.type.kinds:
        return
    if value.type.only(NUMBER):
        r.add(value, in_kind(r, shaped(r, d, value), value, op))
    elif (items := items_of(value)) is not None:
        for key, item in items.items():
            if r.activity.needs_adjoint(item):
                _distribute(r, op, item, protocol.get_item(r.s, d, Const(key)))
    else:
        nest = r.in_forward(op, Nest, [value], Type(INERT))
        effects = Effects(observable=True)
        r.add_optional(
            value, r.s.emit(syntax.Method("scatter"), [nest, r.shadows, d], OPTIONAL_SCALAR, effects=effects)
        )


def _custom(r: ReverseMode, op: Op, entry: Custom, d: Value) -> None:
    s = r.s
    args = [Const(entry.op), Const(entry.rule), d, *(r.as_read(op, value) for value in (op.result, *op.args))]
    gradients = s.emit(pairs.by_elementwise_rule, args, Type(INERT), effects=Effects(observable=True))
    unknown = replace(result_types.UNKNOWN_NUMBER, sites=frozenset({s.heap.unknown}))
    for position, arg in enumerate(op.args):
        if r.activity.needs_adjoint(arg):
            part = s.emit(operator.getitem, [gradients, Const(position)], unknown)
            r.when(s.emit(operator.is_not, [part, Const(None)], BOOL), partial(_distribute, r, op, arg, part))


# Ops that move numbers about


def _is_basic(r: ReverseMode, index: Value) -> bool:
    return numeric.kind_of_index(r.s, index) is Indexing.BASIC


def _pick(r: ReverseMode, op: Op, d: Value) -> None:
    """The index needs only the shape of the array, so that is not saved from later writes."""
    assert isinstance(op.rule, Primitive) and op.rule.picks is not None
    options = promotion.for_rule(r, op, op.rule, unsaved=op.args[0])
    _index(r, op.args[0], inline(r, op, op.rule.picks, options), d)


def _index(r: ReverseMode, array: Value, index: Value, d: Value) -> None:
    d = narrow(d)
    if not _is_basic(r, index):
        r.write(numbers.add_at, r.shadow(array), index, d)
    elif d.op is not None and d.op.function is operator.neg and d.name is None:
        r.write(syntax.subtract_item, r.shadow(array), index, d.op.args[0])
    else:
        r.write(syntax.add_item, r.shadow(array), index, d)
    r.reach(array)


def _write(r: ReverseMode, op: Op) -> None:
    s, array, value = r.s, op.args[0], op.args[-1]
    shadow = d = r.shadow(array)
    index = r.as_read(op, op.args[1]) if len(op.args) == 3 else None
    needed, written = r.activity.needs_adjoint(value), array.type
    if needed:
        if index is not None:
            written = indexing.indexed_type(array.type, indexing.index_items(s.heap, op.args[1].type))
            d = protocol.index_array(s, shadow, index)
            if op.rule is Role.WRITE and not _is_basic(r, op.args[1]) and not op.args[1].type.is_boolean:
                d = helper(r, numbers.last_writes, d, [s.call(np.shape, array), index], written)
        d = summed_to(r, d, value, written)
        if array.type.may_be_exact:
            d = part_for(r, d, s.emit(np.result_type, [array], Type(INERT)), value.type)
        d = in_kind(r, d, value, op)
        added_at_once = op.rule is not Role.WRITE and r.storage.in_memory(value) and value.type.only(ARRAY)
        if not (shadow.type.sites.isdisjoint(d.type.sites) or added_at_once):
            d = s.call(syntax.Method("copy"), d)
        if op.rule is Role.SUBTRACT:  # after the copy, since later ops may look through the sign
            d = s.call(operator.neg, d)
    if op.rule is Role.WRITE and index is not None:
        r.write(operator.setitem, shadow, index, Const(0.0))
    if needed:
        r.when(keeps_fractions(r, array), partial(r.add, value, d))


def take_slot(r: ReverseMode, holder: Value, key: Value, value: Value) -> None:
    """Take the adjoint of a field that has held `value` from the start."""
    if r.storage.by_identity(holder.type.sites) and r.activity.needs_adjoint(value) and value.type.may_be(SCALAR | ANY):
        r.add_optional(value, r.from_slot("take", holder, key, value))


def _store(r: ReverseMode, op: Op) -> None:
    if empties_slot(r, op):
        r.add_optional(op.args[-1], r.from_slot("take", *slot_of(r, op), op.args[-1]))


def _call(r: ReverseMode, op: Op) -> None:
    s, (result, pullback) = r.s, op.results
    pullback.name = "pullback"
    args = [pullback, r.shadows, r.optional(r.take(result))]
    gradients = s.emit(operator.call, args, Type(INERT), effects=Effects(observable=True))
    gradients.name = "gradients"
    for position, arg in enumerate(op.args[1:]):
        r.add_optional(arg, s.emit(operator.getitem, [gradients, Const(position)], OPTIONAL_SCALAR))
