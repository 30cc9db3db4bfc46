"""Ops that a kernel hands back to Python, so that a log line or an `np.sort` costs only the trips that reach it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine, Length
from s2sgrad.analysis.identity import BY_IDENTITY
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import ACTS, ALLOCATES, CALLS_BACK, CALLS_OUT, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, Optional, assemble, literal, variable, variables
from s2sgrad.backends.numba.lower import draws, reasons
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import requests
from s2sgrad.backends.numba.runtime.callbacks import Acts, Callback
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Fixed, Form, Maybe, Number, Range, Record
from s2sgrad.backends.numba.runtime.memory import Mail
from s2sgrad.backends.numba.runtime.references import Handle, Ref, Stream
from s2sgrad.backends.python.statements import write_function
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import Const, Effects, If, Op, Region, Role, Value, defining
from s2sgrad.ir.types import ANY, INERT, OBJECT, AllocationSite
from s2sgrad.runtime.provenance import is_ours


def obstacle(b: Holding, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form]) -> str | None:
    """Why Python cannot run the op on what a kernel would send; an empty text if there is no more to say than that."""
    sent = [form for operand in operands for form in _forms_in(operand)]
    in_memory = [arg for arg, each in zip(op.args, operands, strict=True) if _is_in_memory(each)]
    if op.rule is Role.CALL or not all(isinstance(form, _SENT) for form in sent) or not all(map(_comes_back, forms)):
        return ""
    made = {site for result in op.results for site in result.type.sites} - {op.effects.allocates}
    held = set(b.layouts.reachable(in_memory))
    is_helper = is_ours(getattr(op.function, "__module__", None)) and not isinstance(op.function, syntax.Method)
    if is_helper and is_backward(op) and op.effects.allocates is not None:
        made = set()  # no sweep counts on getting its own adjoint back
    if any(isinstance(form, (Array, Cells)) for form in forms) and any(site.written or site.shared for site in made):
        return "and what that gives may be a view of an array that is written"
    if not in_memory:
        return None
    if op.function in BY_IDENTITY or any(site.escaped for site in held):
        return "which may keep or change the arrays or objects that it is given"
    if any(site.written for site in made & held) or any(
        site.cls is not np.ndarray for site in op.effects.writes & held
    ):
        return "which may keep or change the arrays or objects that it is given"
    gives_numbers = bool(forms) and not any(isinstance(form, (Handle, Fixed)) for form in forms)
    gives_holder = any(result.type.may_be(OBJECT | INERT | ANY) for result in op.results)
    return "" if (is_helper and not gives_numbers) or (gives_holder and b.layouts.has_identity(held)) else None


_SENT = (Number, Fixed, Array, Cells, Range, Handle, Ref)


def _forms_in(lowered: LoweredValue) -> Iterator[Form]:
    if isinstance(lowered.form, Optional):
        yield from _forms_in(lowered.form.value)
    elif isinstance(lowered.form, Aggregate):
        yield from (form for item in lowered.form.items for form in _forms_in(item))
    else:
        yield lowered.form


def _is_in_memory(lowered: LoweredValue) -> bool:
    return any(isinstance(form, (Array, Cells, Ref)) for form in _forms_in(lowered))


def _comes_back(form: Form) -> bool:
    inner = (each for each in form.walk() if not isinstance(each, (Maybe, Record)))
    return isinstance(form, (Array, Cells)) or all(isinstance(each, (Number, Fixed, Range, Handle)) for each in inner)


def behind_back(b: Holding, op: Op, operands: Sequence[LoweredValue]) -> set[AllocationSite]:
    """The memory that the op may change, or the objects that it may read, other than through what it is sent."""
    sent = set(b.layouts.reachable(arg for arg, each in zip(op.args, operands, strict=True) if _is_in_memory(each)))
    direct = {site for arg, each in zip(op.args, operands, strict=True) if each.is_array for site in arg.type.sites}
    objects = {site for site in op.effects.reads - sent if site.written and site.cls not in (None, np.ndarray)}
    return objects | (op.effects.writes - direct)


def _acts(b: Holding, op: Op, operands: Sequence[LoweredValue]) -> Acts:
    effects = op.effects
    if draws.generator_of(b, op, operands) is not None:
        return Acts.DRAWS
    takes_generator = any(isinstance(form, Stream) for each in operands for form in _forms_in(each))
    name = str(getattr(op.function, "__module__", None))
    if takes_generator or b.layouts.runs_unseen_code(op) or name.startswith(("numpy.random", "scipy.stats")):
        return Acts.ANYTHING if effects.observable else Acts.NOTHING
    sees_python = any(site.written and site.cls is not np.ndarray for site in effects.reads)
    sees_python &= not b.layouts.is_steady(op)
    makes_handle = effects.allocates is not None and effects.allocates.cls is not np.ndarray
    return Acts.SHOWS if effects.changes_state or sees_python or makes_handle else Acts.NOTHING


def request_for(b: Holding, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form]) -> tuple[Callback, Any]:
    """Enter the request to run an op. Gives it, with the values that the kernel must send."""
    sent = [_sent(b, operand) for operand in operands]
    params = [Value(arg.type, arg.name) for arg in op.args]
    args = [
        arg if isinstance(each.form, Fixed) and isinstance(arg, Const) else own
        for arg, each, own in zip(op.args, operands, params, strict=True)
    ]
    results, given = tuple(result.twin() for result in op.results), variable(tuple)
    call = defining(replace(op, args=tuple(args), results=results, statement=None, effects=Effects(observable=True)))
    body = Region((call, Op(function=syntax.make_tuple, args=results, results=(given,))), (given,), tuple(params))
    acts = _acts(b, op, operands)
    if acts is not Acts.NOTHING or any(isinstance(form, Handle) for form in forms):
        b.open_heap()
    callback = Callback(
        write_function(body, f"request_{len(b.requests) + 1}", {}),
        [form for form, _ in sent],
        list(map(_as_answered, forms)),
        acts,
        [n for n, arg in enumerate(op.args) if operands[n].is_array and op.effects.writes & arg.type.sites],
        may_keep=acts is not Acts.NOTHING or any(isinstance(form, Handle) for form in forms),
        may_set_errors=acts is Acts.ANYTHING
        or (acts is Acts.SHOWS and (isinstance(op.function, syntax.Method) or reasons.is_of_numpy(op))),
    )
    b.requests.append(callback)
    b.sent_to_write += [sent[position][1][0] for position in callback.written]
    return callback, [part for _, parts in sent for part in parts]


def lower(
    b: Holding, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form], *, is_invariant: bool = False
) -> tuple[Callback, list[LoweredValue]]:
    """An op that gives the same on every trip is asked for once, when it is first reached."""
    callback, args = request_for(b, op, operands, forms)
    classes = [np.int64 if cls is np.ndarray else cls for form in callback.outputs for cls in form.entering]
    answers = [
        (variable(np.int64, "answer"),) if isinstance(form, Array) else variables(form, result.name)
        for form, result in zip(callback.outputs, op.results, strict=True)
    ]
    flat = tuple(part for parts in answers for part in parts)
    args = [b.memory, Const(len(b.requests)), b.tuple_of(list(map(Const, classes))), *args]
    if is_invariant and callback.acts is Acts.NOTHING:
        words = Const(Mail(classes).words)
        with b.into(b.prologue):
            cache = b.call(np.int64, requests.remembered, words, effects=ACTS, name="cache")
        b.do(requests.ask_once, [cache, words, *args], CALLS_BACK, flat)
    else:
        b.do(requests.ask, args, CALLS_BACK if callback.acts is Acts.NOTHING else CALLS_OUT, flat)
    pairs = zip(callback.outputs, answers, strict=True)
    return callback, [
        _array(b, form, *parts) if isinstance(form, Array) else assemble(form, parts) for form, parts in pairs
    ]


def _as_answered(form: Form) -> Form:
    if isinstance(form, (Array, Cells)):
        rank = form.rank if isinstance(form, Array) else len(form.shape)
        return Array(form.dtype, rank, (None,) * rank)
    return form


def _array(b: Holding, form: Array, answer: Value) -> LoweredValue:
    """Python keeps the array only until it answers that request again."""
    grid = b.call(np.ndarray, requests.array_at, answer, Const(form.dtype), Const(form.rank), effects=ALLOCATES)
    view = View.of(grid, form.dtype, [Affine.of(Length(grid, axis)) for axis in range(form.rank)])
    return LoweredValue.array(maps.copied(b, view))


def unless(b: Builder, condition: Value, own: Callable[[], View], otherwise: Callable[[], LoweredValue]) -> View:
    """The kernel's own result where the condition holds, and otherwise another. The operands must fix its shape."""
    if literal(condition) is True:
        return own()
    with b.into([]) as first:
        view = own()
    result = b.allocate(view.dtype, view.shape)
    with b.into(first):
        maps.write(b, result, LoweredValue.array(view))
    with b.into([]) as second:
        maps.write(b, result, otherwise())
    b.nodes.append(If(args=(condition,), regions=(Region(tuple(first)), Region(tuple(second))), origin=b.origin))
    return result


def _sent(b: Builder, operand: LoweredValue) -> tuple[Form, list[Value]]:
    """The form in which Python gets an operand, and the values that the kernel passes for it."""
    if operand.is_array:
        view = b.view(operand)
        return Array(view.dtype, view.rank), [b.grid_of(view)]
    if isinstance(operand.form, Optional):
        form, parts = _sent(b, operand.form.value)
        return Maybe(form), [*operand.parts, *parts]
    if isinstance(operand.form, Aggregate):
        items = [_sent(b, item) for item in operand.form.items]
        parts = [part for _, own in items for part in own]
        return Record(operand.form.cls, tuple(form for form, _ in items)), parts
    return operand.form, list(operand.parts)
