"""Ops that a kernel hands back to NumPy, so that one call of `np.linalg.solve` does not keep a loop in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.affine import Affine, Length
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import ALLOCATES, CALLS_BACK, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, literal, variable
from s2sgrad.backends.numba.kernel import Foreign
from s2sgrad.backends.numba.routines import requests
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Fixed, Form, Number, Record, Unsupported
from s2sgrad.backends.numba.runtime.memory import Request
from s2sgrad.backends.python.statements import write_function
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, If, Op, Region, Value, defining


def is_possible(op: Op, forms: Sequence[Form]) -> bool:
    """Whether an op can be handed back: it only computes, and gives numbers or arrays that may as well be copies."""
    if op.effects.changes_state or not op.results or isinstance(op.function, syntax.Scoped):
        return False
    if any(site.written or site.shared for result in op.results for site in result.type.sites - {op.effects.allocates}):
        return False
    return all(
        isinstance(form, (Array, Cells)) or (isinstance(form, Number) and len(form.classes) == 1) for form in forms
    )


def lower(
    b: Builder, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form], asked: list[Request]
) -> list[LoweredValue]:
    sent = [_sent(b, operand) for operand in operands]
    params = [Value(arg.type, arg.name) for arg in op.args]
    results, given = tuple(result.twin() for result in op.results), variable(tuple)
    call = defining(replace(op, args=tuple(params), results=results, statement=None, effects=Effects(observable=True)))
    body = Region((call, Op(function=syntax.make_tuple, args=results, results=(given,))), (given,), tuple(params))
    listing = write_function(body, f"request_{len(asked) + 1}", {})
    kinds = [_kind(form) for form in forms]
    asked.append(Foreign(listing, [form for form, _ in sent], kinds))
    objects = tuple(variable(np.int64, "answer") for _ in kinds)
    args = b.memory, Const(len(asked)), b.tuple_of([Const(np.int64)] * len(kinds))
    b.do(requests.ask, [*args, *(part for _, parts in sent for part in parts)], CALLS_BACK, objects)

    lowered = []
    for position, (dtype, rank) in enumerate(kinds):
        grid = b.call(np.ndarray, requests.array_at, objects[position], Const(dtype), Const(rank), effects=ALLOCATES)
        view = View.of(grid, dtype, [Affine.of(Length(grid, axis)) for axis in range(rank)])
        lowered.append(
            LoweredValue.array(maps.copied(b, view)) if rank else LoweredValue(forms[position], (b.load(view),))
        )
    return lowered


def unless(b: Builder, condition: Value, own: Callable[[], View], handed_back: Callable[[], LoweredValue]) -> View:
    """The kernel's own result where the condition holds, and otherwise NumPy's. The operands must fix its shape."""
    if literal(condition) is True:
        return own()
    with b.into([]) as first:
        view = own()
    result = b.allocate(view.dtype, view.shape)
    with b.into(first):
        maps.write(b, result, LoweredValue.array(view))
    with b.into([]) as second:
        maps.write(b, result, handed_back())
    b.nodes.append(If(args=(condition,), regions=(Region(tuple(first)), Region(tuple(second))), origin=b.origin))
    return result


def _kind(form: Form) -> tuple[type, int]:
    if isinstance(form, Number):
        return form.storage, 0
    assert isinstance(form, (Array, Cells))
    return form.dtype, form.rank if isinstance(form, Array) else len(form.shape)


def _sent(b: Builder, operand: LoweredValue) -> tuple[Form, list[Value]]:
    """The form in which Python gets an operand, and the values that the kernel passes for it."""
    if operand.is_array:
        view = b.view(operand)
        return Array(view.dtype, view.rank), [b.grid_of(view)]
    if isinstance(operand.form, Aggregate):
        items = [_sent(b, item) for item in operand.form.items]
        return Record(operand.form.cls, tuple(form for form, _ in items)), [
            part for _, parts in items for part in parts
        ]
    if not isinstance(operand.form, (Number, Fixed)):
        raise Unsupported("calls a function that only Python can run")
    return operand.form, list(operand.parts)
