"""Ops with no rule, called on something that depends on a source. The error waits until a gradient needs one."""

from __future__ import annotations

import dis
import operator
import types
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.errors import Diagnostic, Span, no_entry
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NUMBER, OBJECT, TAINTED, TEXT, AllocationSite, Type
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import nests, python
from s2sgrad.runtime.libraries import check_fresh, rewritten
from s2sgrad.runtime.provenance import name_of, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import mutation, reading, sparse
from s2sgrad.specialize.interop.mutation import Writes
from s2sgrad.specialize.numpy import canonicalize
from s2sgrad.specialize.ops import kinds, library_facts, needs, numeric, opaque, text

_MUTATING_METHODS = frozenset(
    {"add", "append", "appendleft", "extend", "insert", "put", "setdefault", "update", "fill", "sort"}
)
_OWN_RULE = "A function of yours can bring its own with @custom_gradient, and check_grad tests any of them."


def watch_over(s: Specializer, values: list[Value]) -> Value | None:
    mutable = [value for value in values if value.type.sites or value in s.virtuals]
    return s.emit(nests.Watch, mutable, Type(INERT), effects=Effects(observable=True)) if mutable else None


def check_watch(s: Specializer, watch: Value | None, name: str) -> None:
    if watch is not None:
        s.emit_many(python.check_unchanged, [watch, Const(name)], [], effects=Effects(observable=True))


def call_without_rule(s: Specializer, function: Any, arguments: Arguments, writes: bool, form: bool) -> Value:
    assert s.origin is not None
    if not form and (written := canonicalize.call_with_out(s, function, arguments)) is not None:
        return written
    values, name = arguments.values, _spelling(s, function, arguments)
    tainted = any(value.type.may_be(TAINTED) for value in values)
    known = mutation.writes_of(function, arguments) if writes else Writes()
    targets = values[:1] if function is operator.setitem else [] if known is None else known.surely
    if any(target.type.may_be(TAINTED) for target in targets):
        s.refuse(
            "the result of an op with no rule is written to", "It may be a view of another array. Write to a copy."
        )
    point = s.heap.number((s.origin and s.origin.span, name))
    if not tainted:  # the blame stays here even if, in a loop, the op's own result later comes round as its argument
        s.heap.blamed[point] = _diagnostic(s, function, arguments, name, form)
        if (result := reading.in_place_of_a_rule(s, function, arguments, s.heap.blamed[point])) is not None:
            return result
        if _waits_until_reached(s, function, arguments, s.heap.blamed[point]):
            return s.refuse(s.heap.blamed[point].problem, s.heap.blamed[point].advice)
    rule = s.heap.blamed.get(point, Role.TAINT)
    if not tainted and (typed := numeric.call_ufunc(s, function, arguments, rule)) is not None:
        return typed
    callbacks = opaque.runs_unseen_code(s, values)
    keeps = writes and values[0].type.only(FOREIGN)
    stashes = {site for site in values[0].type.sites if site.cls is None and keeps}
    if callbacks and any(_may_mutate(s, value) for value in values):
        stashes |= {
            p for p in s.heap.reachable(value.type for value in values) if not is_frozen(p) and p.cls is not np.ndarray
        }
    if stashes and s.request.nested:
        return s.refuse(f"`{name}` may keep a value that depends on a source", "Keep it in a list or a dict instead.")
    s.heap.activate(site for site in stashes if site.cls is None)
    s.heap.store(Type(OBJECT, sites=frozenset(stashes)), EVERY, Type(TAINTED, active=True))
    if known is None and s.is_in_installed_code:  # compiled cores fill the arrays that their wrappers make for them
        targets = [value for value in values if not any(site.is_external for site in value.type.sites)]
    outputs = [target for target in targets if target.type.only(ARRAY)]
    suspects = values if known is None or callbacks else [*known.surely, *known.perhaps, *values[: known.state]]
    watch = watch_over(s, _with_origins([value for value in suspects if value not in outputs]))
    reads = frozenset(s.heap.reachable(value.type for value in values))
    changed = s.heap.write(site for output in outputs for site in output.type.sites)

    def emit(callee: Any, given: Arguments, sorted_: frozenset[AllocationSite] = frozenset()) -> Value:
        effects = Effects(reads=reads, writes=changed | stashes | sorted_, raises=True, observable=True)
        return s.emit(callee, given.values, Type(TAINTED, active=True), labels=given.labels, effects=effects, rule=rule)

    result = emit(function, arguments) if writes else sparse.rehearse(s, function, arguments, emit)
    check_watch(s, watch, name)
    if function is operator.call and mutation.is_fortran(values[0].type.cls):
        s.emit_many(check_fresh, [result, Const(name), *values[1:]], [], effects=Effects(observable=True))
    for output in outputs:
        _overwrite(s, output, result, rule)
    return result


def _waits_until_reached(s: Specializer, function: Any, arguments: Arguments, missing: Diagnostic) -> bool:
    """Whether it is in a branch that the compiler could not rule out, in code that has lost some of its types.

    An attribute that no array has is in code for another library's.
    """
    if not s.may_put_off_errors:
        return False
    is_for_others = isinstance(function, syntax.Attribute) and arguments.values[0].type.only(NUMBER)
    return (is_for_others or s.heap.unknown.active) and needs.is_in_the_way(s, missing)


def waits_for_need(s: Specializer, function: Any, arguments: Arguments) -> bool:
    """Whether it is compiled code of SciPy's, for which it is no use to learn the types unless a gradient needs it."""
    if package_of(library_facts.module_of(function)) != "scipy" or REGISTRY.find(function):
        return False
    missing = _diagnostic(s, function, arguments, _spelling(s, function, arguments), False)
    return not needs.is_needed(s, missing)


def _overwrite(s: Specializer, array: Value, result: Value, rule: Any) -> None:
    """Restate a library's write as one in sight, of numbers that have no rule. Comparing them would miss `y += 0`."""
    if array.type.may_be_inexact:
        arguments = Arguments([array, result])
        (numbers,) = numeric.emit(s, rewritten, arguments, [array.type], active=True, observable=True, rule=rule)
        numeric.write(s, operator.setitem, [array, Const(...), numbers], Role.WRITE)


def _with_origins(values: list[Value]) -> list[Value]:
    """Add what the library's objects among these were made from, since they may write to that memory too."""
    found = dict.fromkeys(values)
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.op is not None and value.type.only(FOREIGN | TAINTED) and value.op.rule is not Role.LOAD:
            origins = [arg for arg in value.op.args if arg not in found and arg.type.only(ARRAY | FOREIGN | TAINTED)]
            origins += [item for arg in value.op.args for item in (items_of(arg) or {}).values() if item not in found]
            found.update(dict.fromkeys(origins))
            pending += origins
    return [value for value in found if value in values or value.type.only(ARRAY)]


def _may_mutate(s: Specializer, value: Value) -> bool:
    """Whether it is or holds a closure that looks as if it stores something. A `Watch` catches the others."""
    functions = [site for site in s.heap.reachable([value.type]) if site.cls is types.FunctionType]
    codes = [s.heap.load(Type(OBJECT, sites=frozenset({site})), Field("__code__")).known for site in functions]
    return any(
        code is None or not _MUTATING_METHODS.isdisjoint(code.value.co_names) or _stores(code.value) for code in codes
    )


def _stores(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    return any(
        step.opname in ("STORE_SUBSCR", "STORE_ATTR")
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in steps
    )


def _spelling(s: Specializer, function: Any, arguments: Arguments) -> str:
    first = arguments.values[0].type
    cls = np.ndarray if first.only(NUMBER) else first.object_class or first.cls
    model = kinds.model_in(first)
    owner = "" if cls is None else name_of(cls) if model is None else model.kind
    if isinstance(function, (syntax.Method, syntax.Attribute)):
        return f"{owner}.{function.name}"
    if isinstance(function, tuple):
        return f"{function[0].__name__}.{function[1]}"
    is_compiled = cls is not None and ("function" in cls.__name__ or mutation.is_fortran(cls))
    if function is operator.call and is_compiled and s.origin is not None:
        return _as_written(s.origin.span)  # the class of a compiled function says nothing
    return owner if function is operator.call else name_of(function)


def _as_written(call: Span) -> str:
    return call.text[call.start : call.end].partition("(")[0]


def _diagnostic(s: Specializer, function: Any, arguments: Arguments, name: str, form: bool) -> Diagnostic:
    assert s.origin is not None
    if any(value.type.only(TEXT) and value.type.active for value in arguments.values):
        return text.from_text(s)
    written = _as_written(s.origin.span)
    callable_here = (
        written
        if written.replace(".", "_").isidentifier() and not isinstance(function, (syntax.Method, syntax.Attribute))
        else None
    )
    stop = "wrap the call in stop_gradient(...) to treat it as a constant."
    register = "register_tangent" if s.request.forward else "register_gradient"
    if s.is_for_installed_code:
        advice = (
            f"It is inside a library, which you need not edit. Give the function of it that you call a rule with "
            f"@{register} or numerical_gradient(...), or {stop}"
        )
    elif form:
        given = ", ".join([f"{len(arguments.positional)} positional", *(f"`{label}`" for label in arguments.named)])
        advice = f"It has a rule, but not for these arguments ({given}). Use another form, or {stop}"
    elif (reason := REGISTRY.refusal(function)) is not None:
        advice = f"{reason} Or {stop}"
    elif callable_here is not None:
        advice = (
            f"Give it a rule with @{register}({callable_here}), or {stop}\n"
            f"numerical_gradient({callable_here}) makes a rule of differences. {_OWN_RULE}"
        )
    else:
        advice = (
            f"Move it into a function and give that a rule with @{register}, or {stop}\n"
            f"@numerical_gradient makes a rule of differences. {_OWN_RULE}"
        )
    is_syntax = (
        isinstance(function, (syntax.Method, syntax.Attribute)) or library_facts.module_of(function) == "_operator"
    )
    turns_on_types = is_syntax or function in (setattr, abs) or (form and any(frame.is_generated for frame in s.stack))
    return Diagnostic(no_entry(name), s.origin, advice, name, is_certain=not turns_on_types)
