"""The tangent of one op, from the same registry entry as its adjoint."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.activity import WRITES
from s2sgrad.analysis.ownership import base_of, is_written, items_of
from s2sgrad.autodiff import operands, promotion
from s2sgrad.autodiff.forward.tangents import Tangent, Tangents
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR, narrow
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, Const, ContainerLiteral, Effects, Op, Role, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, BOOL, INERT, NUMBER, OBJECT, SCALAR, Type
from s2sgrad.rules.registry import REGISTRY, Custom, Elementwise, Primitive, Trait, View, has_trait
from s2sgrad.runtime import numbers, python, tangents
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.provenance import name_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.ops import layout, numeric

_SPECIAL_FUNCTIONS = ("scipy.", "s2sgrad.runtime.scipy.")


def push(p: Tangents, op: Op) -> None:
    rule, start = op.rule, len(p.s.nodes)
    if rule in WRITES:
        _write(p, op)
    elif isinstance(rule, ContainerLiteral):
        for key, item in zip(rule.keys, op.args, strict=True):
            if key is not None:
                fill_slot(p, op.result, Const(key), item)
    elif rule is Role.STORE:
        if operands.empties_slot(p, op):
            p.on_table("put", *operands.slot_of(p, op), p.if_reached(op.args[-1]))
    elif rule is Role.CALL:
        _call(p, op)
    elif rule is Role.COPY:
        if p.storage.by_identity(op.result.type.sites) and p.activity.is_active(op.result):
            p.on_table("copy", op.result, op.args[0])
    elif rule is Role.SHIFT:
        if p.storage.by_identity(op.effects.writes):
            p.on_table("shift", *op.args)
    elif not any(map(p.activity.needs_adjoint, op.results)) or rule is Role.ENTRY:
        return
    elif rule is Role.LOAD:
        if p.travels_by_name(op.result):
            p.name_optional(op.result, p.from_slot("get", *operands.slot_of(p, op), op.result))
    elif rule is Role.SAME:
        if (tangent := p.named(op.args[0])) is not None:
            p.name(op.result, _narrowed(p, tangent, op.result))
    elif base_of(op.result) is None or not p.storage.in_table(op.result):
        for result, tangent in zip(op.results, _compute(p, op), strict=True):
            if base_of(result) is not None and tangent is not None:
                p.name(result, tangent)
            elif p.activity.needs_adjoint(result) and result.type.may_be(NUMBER):
                p.define(result, tangent, is_new=tangent is not None and tangent.value.op in p.s.nodes[start:])


def _narrowed(p: Tangents, tangent: Tangent, like: Value) -> Tangent:
    t = tangent.value
    if isinstance(t, Const) or not like.type.only(NUMBER) or t.type.only(like.type.kinds) or p.storage.in_table(like):
        return tangent
    return Tangent(operands.shaped(p, t, like), tangent.reached)


def _compute(p: Tangents, op: Op) -> Sequence[Tangent | None]:
    rule = op.rule
    if getattr(rule, "selects", False) or any(_follows_selection(p, arg) for arg in op.args):
        p.selected.update(op.results)
    if isinstance(rule, Elementwise):
        return [_elementwise(p, op, rule)]
    if isinstance(rule, Primitive):
        return _primitive(p, op, rule)
    if isinstance(rule, Custom):
        return [_custom(p, op, rule)]
    if isinstance(rule, Diagnostic):
        _no_rule(p, op, rule)
    elif rule is Role.INDEX and (base := _operand(p, op.args[0])) is not None:
        return [Tangent(protocol.index_array(p.s, _indexable(p, base.value), p.as_read(op, op.args[1])), base.reached)]
    return [None] * len(op.results)


def _follows_selection(p: Tangents, value: Value) -> bool:
    """A write selects too, since constants may stand in some of the elements."""
    return value in p.selected or (is_written(value) and p.activity.is_active(value))


def _operand(p: Tangents, value: Value) -> Tangent | None:
    tangent = p.whole(value)
    if tangent is None or (is_constant(tangent.reached, False) and not is_written(value)):
        return None
    return Tangent(operands.shaped(p, tangent.value, value), tangent.reached)


def _indexable(p: Tangents, t: Value) -> Value:
    """The tangent of a NumPy scalar may be a Python float, which has no methods and takes no index."""
    return t if t.type.only(ARRAY) else p.s.call(np.asarray, t)


# Elementwise ops


def _elementwise(p: Tangents, op: Op, entry: Elementwise) -> Tangent | None:
    s, out = p.s, op.result
    parts, flags, gates = [], [], set()
    for operand, slope in zip(op.args, entry.partials.values(), strict=True):
        if slope is None or (tangent := _operand(p, operand)) is None:
            continue
        t = narrow(tangent.value)
        if not isinstance(tangent.value, Const):
            layout.note_same_shape(s, tangent.value, operand)
        arguments, start = promotion.for_partial(p, op, entry, slope, t), len(s.nodes)
        part = operands.inline(p, op, slope, arguments)
        gate = p.gates.get(operand, t)
        if not entry.selects and _may_be_singular(s.nodes[start:]):
            is_pole = has_trait(op.function, Trait.POLE) and out.type.only(SCALAR) and operand not in p.selected
            part = part if gate is None or is_pole else p.repaired(part, gate)
            if operand in p.overflowing and has_trait(op.function, Trait.QUOTIENT | Trait.POWER):  # as in `1 / inf`
                part = p.repaired(part, p.as_read(op, out))
        parts.append(part)
        flags.append(tangent.reached)
        gates.add(gate)
    if not parts:
        return None
    if not out.type.may_be_python_number and (entry.overflows or not p.overflowing.isdisjoint(op.args)):
        p.overflowing.add(out)
    p.gates.pop(out, None)
    if not (entry.selects or is_written(out)):
        if len(gates) == 1 and not any(gate is not None and is_written(gate) for gate in gates):
            p.gates[out] = gates.pop()
        elif None in gates and out not in p.selected:
            p.gates[out] = None
    total = reduce(partial(s.call, operator.add), parts)
    return Tangent(operands.in_kind(p, s.call(numbers.spread, total, s.call(np.shape, out)), out, op), p.any_of(flags))


def _may_be_singular(slope: Sequence[object]) -> bool:
    """Whether these ops of a partial derivative can give `inf` from finite numbers."""

    def is_tame(op: Op) -> bool:
        if has_trait(op.function, Trait.QUOTIENT):
            return op.args[1].type.known is not None
        if has_trait(op.function, Trait.POWER):
            return isinstance(op.args[1].type.constant, (int, float)) and op.args[1].type.constant >= 0
        has_poles = op.function in (np.log, np.log1p) or name_of(op.function).startswith(_SPECIAL_FUNCTIONS)
        return not has_poles and bool(REGISTRY.find(op.function))

    return not all(isinstance(node, Op) and is_tame(node) for node in slope)


# Ops with a rule of their own


def _primitive(p: Tangents, op: Op, entry: Primitive) -> Sequence[Tangent | None]:
    s, given = p.s, operands.arguments_of(op)
    positions = numeric.differentiated(entry, given)
    found = {n: tangent for n in positions if n >= 0 and (tangent := _input(p, op, op.args[n])) is not None}
    if not found:
        return [None] * len(op.results)

    def with_tangents(chosen: dict[int, Value]) -> Value:
        values = [chosen.get(n) or p.as_read(op, arg) for n, arg in enumerate(op.args)]
        if isinstance(op.function, (syntax.Method, syntax.Attribute)) and 0 in chosen:
            values[0] = _indexable(p, values[0])
        return calls.call_known(s, op.function, given.with_values(values))

    def or_zeros(n: int) -> Value:
        return Const(None) if n < 0 else found[n].value if n in found else _zeros(p, op, op.args[n])

    if entry.linear:
        t = with_tangents({n: or_zeros(n) for n in positions if n >= 0})
    elif operands.are_empty([op.args[n] for n in found]):
        zeros = list(map(p.zeros, op.results))
        t = zeros[0] if len(zeros) == 1 else s.tuple_of(zeros)
    elif entry.multilinear and entry.tangent is None:
        t = reduce(partial(s.call, operator.add), (with_tangents({n: each.value}) for n, each in found.items()))
    elif entry.tangent is not None:
        t = _by_rule(p, op, entry, list(map(or_zeros, positions)))
    else:
        t = _by_rule(p, op, entry, [found[n].value if n in found else Const(None) for n in positions])
    if entry.view is View.NEVER and op.result not in p.selected and not entry.sequence:
        p.gates.update(dict.fromkeys(op.results))
    reached = p.any_of([tangent.reached for tangent in found.values()])
    parts = [t] if len(op.results) == 1 else [protocol.get_item(s, t, Const(n)) for n in range(len(op.results))]
    return [
        Tangent(operands.in_kind(p, operands.shaped(p, part, result), result, op), reached)
        if p.activity.needs_adjoint(result)
        else None
        for part, result in zip(parts, op.results, strict=True)
    ]


def _by_rule(p: Tangents, op: Op, entry: Primitive, inputs: Sequence[Value]) -> Value:
    """A reverse rule is linear in its `d`. Where an entry states no tangent, that is the rule's own adjoint."""
    s, read = p.s, promotion.for_rule(p, op, entry)
    outs = [p.as_read(op, result) for result in op.results]
    out = outs[0] if len(outs) == 1 else s.tuple_of(outs)
    t = inputs[0] if entry.inputs == 1 else s.tuple_of(inputs)
    if entry.tangent is not None:
        return operands.inline(p, op, entry.tangent, read.after(t, out))
    arguments = read.after(Const(s.request.unit.transposer, name="gradient"), Const(entry.rule), t, out)
    types = [replace(result.type, sites=frozenset(), known=None) for result in op.results]
    made = numeric.emit(s, tangents.transposed, arguments, types)
    return made[0] if len(made) == 1 else s.tuple_of(made)


def _input(p: Tangents, op: Op, value: Value) -> Tangent | None:
    """The tangent of a number, an array, or a sequence that the op reads as an array."""
    s = p.s
    if value.type.only(NUMBER):
        return _operand(p, value)
    if not p.activity.needs_adjoint(value):
        return None
    if (items := items_of(value)) is not None:
        found = {item: tangent for item in items.values() if (tangent := _input(p, op, item)) is not None}
        parts = [found[item].value if item in found else _zeros(p, op, item) for item in items.values()]
        reached = p.any_of([tangent.reached for tangent in found.values()])
        return Tangent(s.call(_maker(value), *parts), reached) if found else None
    nest = p.in_forward(op, Nest, [value], Type(INERT))
    types = [s.heap.unknown_type(active=False), BOOL]
    args = [nest, p.shadows, p.if_reached(value)]
    return Tangent(*s.emit_many(tangents.of_sequence, args, types, effects=Effects(observable=True)))


def _maker(sequence: Value) -> object:
    return syntax.make_list if sequence.type.object_class is list else syntax.make_tuple


def _zeros(p: Tangents, op: Op, value: Value) -> Value:
    """The tangent of a constant input. What is no number, such as `None` or the subscripts of `einsum`, stays."""
    if value.type.only(NUMBER):
        return p.zeros(value)
    if (items := items_of(value)) is not None:
        return p.s.call(_maker(value), *(_zeros(p, op, item) for item in items.values()))
    if value.type.known is not None:
        return value
    return p.in_forward(op, tangents.zeros_like_sequence, [value], p.s.heap.unknown_type(active=False))


def _custom(p: Tangents, op: Op, entry: Custom) -> Tangent | None:
    s, found = p.s, [_operand(p, arg) for arg in op.args]
    given = s.tuple_of([Const(None) if tangent is None else tangent.value for tangent in found])
    args = [Const(entry.op), Const(entry.tangent), given, *(p.as_read(op, each) for each in (op.result, *op.args))]
    type = replace(result_types.UNKNOWN_NUMBER, shape=op.result.type.shape, dtypes=op.result.type.dtypes)
    (t,) = numeric.emit(s, tangents.by_elementwise_rule, Arguments(args), [type], observable=True)
    return Tangent(t, p.any_of([tangent.reached for tangent in found if tangent is not None]))


def _no_rule(p: Tangents, op: Op, diagnostic: Diagnostic) -> None:
    """Raise the diagnostic at run time if a tangent gets here, which only running the function shows."""
    reached = p.any_of([tangent.reached for arg in op.args if (tangent := p.whole(arg)) is not None])
    args, effects = [Const(diagnostic.op), Const(diagnostic.advice)], Effects(observable=True)
    p.when(reached, lambda: p.s.emit_many(python.no_rule, args, [], effects=effects))


# Ops that move numbers about


def _write(p: Tangents, op: Op) -> None:
    s, array, value = p.s, op.args[0], op.args[-1]
    if not p.activity.needs_adjoint(array):
        return
    source = _input(p, op, value)
    if source is None and op.rule is not Role.WRITE:
        return
    index = [p.as_read(op, each) for each in op.args[1:-1]]
    t = Const(0.0) if source is None else narrow(source.value)
    if p.storage.in_table(array):
        buffer, mark = p.in_table(array)
    elif (own := p.named(array)) is not None:
        buffer = own.value
    else:
        return
    if source is not None and array.type.may_be_exact:
        t = operands.helper(p, numbers.in_kind, t, [s.emit(np.result_type, [array], Type(INERT))], value.type)
    p.write(op.function, buffer, *index, t)
    if source is None:
        return
    reached = s.select(operands.keeps_fractions(p, array), lambda: source.reached, lambda: FALSE)
    if p.storage.in_table(array):
        p.when(reached, lambda: p.write(operator.setitem, mark, Const(0), TRUE))
    else:
        p.mark_reached(array, reached)


def fill_slot(p: Tangents, holder: Value, key: Value, value: Value) -> None:
    """Give a tangent to a field that holds `value` from the start."""
    if p.storage.by_identity(holder.type.sites) and not is_constant(t := p.if_reached(value), None):
        p.on_table("put", holder, key, t)


def _call(p: Tangents, op: Op) -> None:
    s, (result, pushforward) = p.s, op.results
    pushforward.name = "pushforward"
    args = [pushforward, p.shadows, s.tuple_of([p.if_reached(arg) for arg in op.args[1:]])]
    t = s.emit(operator.call, args, OPTIONAL_SCALAR, effects=Effects(observable=True))
    if result.type.may_be(SCALAR | ANY | OBJECT):
        p.name_optional(result, t)
