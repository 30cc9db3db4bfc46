"""Inlining a rule, and fitting what it gives to an operand's shape and kind, in either mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.autodiff.sweep import Sweep, narrow
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, Const, Op, Value
from s2sgrad.ir.types import ANY, ARRAY, BOOL, FOREIGN, INT, NUMBER, OBJECT, SCALAR, Type
from s2sgrad.runtime import numbers, python
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import calls
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.frames import InlinedRule
from s2sgrad.specialize.ops import kinds, numeric


def inline(r: Sweep, op: Op, rule: Callable[..., Any], arguments: Arguments) -> Value:
    r.s.op = op
    inlined = r.s.notes.of(InlinedRule)
    inlined.depth, inlined.selected = r.s.branch_depth, any(result in r.activity.selected for result in op.results)
    return calls.call_known(r.s, rule, arguments)


def helper(r: Sweep, function: Any, d: Value, args: Sequence[Value], like: Type, **named: Value) -> Value:
    """A runtime function that gives `d` back, or something new in its place."""
    type = Type(
        like.kinds & NUMBER or NUMBER, numeric.as_numpy(d.type.dtypes) if like.shape else d.type.dtypes, like.shape
    )
    return numeric.emit(r.s, function, Arguments([d, *args], named), [type], view_of=d.type.sites)[0]


def shaped(r: Sweep, d: Value, value: Value) -> Value:
    return shaped_as(r, d, value.type)


def shaped_as(r: Sweep, d: Value, like: Type) -> Value:
    """`d`, known to have this shape whatever its own type says."""
    if isinstance(d, Const) or (d.type.only(NUMBER) and (like.shape is None or d.type.shape == like.shape)):
        return d
    if narrow(d) is not d and d.type.rank == like.rank:
        return d
    kinds = SCALAR if like.shape == () else ARRAY if like.shape else NUMBER
    dtypes = d.type.dtypes if d.type.only(NUMBER) else None
    return r.s.emit(
        syntax.same, [d], Type(kinds, numeric.as_numpy(dtypes) if like.shape else dtypes, like.shape, d.type.sites)
    )


def in_kind(r: Sweep, d: Value, value: Value, op: Op) -> Value:
    """The adjoint in the kind of its value: only the real part belongs to a real value."""
    s, dtypes = r.s, value.type.dtypes
    is_complex = any(each.type.may_be_complex for each in (*op.args, *op.results))
    if not is_complex or (dtypes and all(np.dtype(dtype).kind == "c" for dtype in dtypes)):
        return d
    if not value.type.may_be_complex:
        return s.call(np.real, d) if d.type.may_be_complex else d
    return part_for(r, d, s.call(getattr, value, Const("dtype")), value.type)


def part_for(r: Sweep, d: Value, dtype: Value, like: Type) -> Value:
    """`in_kind`, where only running the code tells whether a complex adjoint loses its imaginary part."""
    part = helper(r, numbers.in_kind, d, [dtype], like)
    if own := part.type.dtypes:
        part.type = replace(part.type, dtypes=own | {type(cls(0).real) for cls in own})
    return part


def keeps_fractions(r: Sweep, array: Value) -> Value:
    """Whether a write to it passes a gradient on. One of integers cuts the path."""
    return r.s.emit(numbers.is_inexact, [array], BOOL) if array.type.may_be_exact else TRUE


def arguments_of(op: Op) -> Arguments:
    labels = op.labels or (None,) * len(op.args)
    named = {label: arg for label, arg in zip(labels, op.args, strict=True) if label is not None}
    return Arguments(list(op.args[: len(op.args) - len(named)]), named)


def slot_of(r: Sweep, op: Op) -> tuple[Value, Value]:
    """The holder and the key under which a load or a store finds its adjoint."""
    if isinstance(op.function, syntax.Scoped):
        return Const(op.function.home, name="scope"), Const(op.function.name)
    holder, key = op.args[:2]
    if op.function == syntax.Method("append"):
        return holder, r.in_forward(op, len if holder.type.object_class is list else python.next_slot, [holder], INT)
    from_the_front = isinstance(key, Const) and key.type.is_natural
    if kinds.family(holder.type) is dict or key.type.cls is Field or from_the_front:
        return holder, key
    return holder, r.in_forward(op, python.slot, [holder, key], INT)


def empties_slot(r: Sweep, store: Op) -> bool:
    """Whether a store cuts off what the slot held.

    One of a constant does too, since later reads no longer see the old item.
    """
    value, sites = store.args[-1], store.effects.writes
    matters = any(site.shared for site in sites) or r.s.heap.is_active(Type(OBJECT, sites=sites))
    return r.storage.by_identity(sites) and matters and value.type.may_be(SCALAR | FOREIGN | ANY)


def are_empty(values: Sequence[Value]) -> bool:
    """Whether they are arrays that are known to have no elements, so that no rule need be asked about them."""
    return bool(values) and all(value.type.only(ARRAY) and 0 in (value.type.shape or ()) for value in values)
