"""The words of `rules.callbacks`, with which the rule of a solver looks into the user's callback."""

from __future__ import annotations

import io
import logging
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import spliced
from s2sgrad.ir.nodes import Const, Effects, Loop, Op, Region, Role, Value, defining, merges
from s2sgrad.ir.types import ANY, INERT, NUMBER, OBJECT, TAINTED, AllocationSite, Type
from s2sgrad.options import Purpose, Transform
from s2sgrad.rules import callbacks
from s2sgrad.runtime.provenance import name_of, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.solvers.callbacks import finished
from s2sgrad.runtime.sparse_storage import rehearsed
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.request import CallSite
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, library_facts, needs, numeric
from s2sgrad.specialize.python import calls, containers, functions

_UNFOLLOWED = Type(TAINTED, active=True)


# What is compiled later


@handles(callbacks.sites_for)
def _sites_for(s: Specializer, function: Value, *activity: Value) -> Value:
    assert s.origin is not None
    flags = (False, *(bool(each.type.constant) for each in activity))
    nothing = (None,) * len(flags)
    named = [s.heap.scoped[site] for site in s.heap.watched_slots & s.heap.scoped.keys()]
    sources = s.request.outer_sources | {(id(variable.home), variable.name) for variable in named}
    call = CallSite(s.origin, nothing, flags, (function.type.known, *nothing[1:]), outer_sources=sources)
    return s.tuple_of([Const(s.request.unit.runtime_call(replace(call, forward=each))) for each in (False, True)])


@handles(callbacks.workshop)
def _workshop(s: Specializer) -> Value:
    assert s.origin is not None
    is_exported = s.request.options.purpose is Purpose.EXPORT
    return Const(None if is_exported else s.request.unit.workshop(s.origin))


@handles(callbacks.gradient_of)
def _gradient_of(s: Specializer, function: Value, wrt: Value) -> Value:
    return _derivative(s, Transform.GRAD, function, wrt)


@handles(callbacks.jacobian_of)
def _jacobian_of(s: Specializer, function: Value, wrt: Value) -> Value:
    return _derivative(s, Transform.JACOBIAN, function, wrt)


def _derivative(s: Specializer, transform: Transform, function: Value, wrt: Value) -> Value:
    assert s.origin is not None
    return Const(s.request.unit.workshop(s.origin).derivative(transform, function.type.constant, wrt.type.constant))


@handles(callbacks.if_needed)
def _if_needed(s: Specializer, value: Value, function: Value, /, *args: Value) -> Value:
    assert s.origin is not None
    arguments = Arguments([value, *args])
    missing = Diagnostic(
        "this part of a solver's result has no gradient here", s.origin, "Wrap it in stop_gradient(...)."
    )
    if s.is_untyped or needs.is_needed(s, missing):
        return protocol.call(s, function, arguments)
    effects = Effects(reads=frozenset(s.heap.reachable(each.type for each in args)))
    return s.emit(
        callbacks.if_needed,
        [value, function, *(functions.as_of_now(s, each) for each in args)],
        _UNFOLLOWED,
        effects=effects,
        rule=missing,
    )


# What a callback does


@handles(callbacks.unpacked)
def _unpacked(s: Specializer, args: Value, function: Value, count: Value) -> Value:
    """The length of a tuple that was made of an array shows only in the callback's parameters."""
    if s.heap.length(args.type) is not None or args.type.object_class is not tuple:
        return args
    given = [(None, Const(None))] * count.type.constant + [("*", args)]
    counts = calls.counts_that_fit(s, function, given)
    if counts is None or len(counts) != 1:
        return args
    return s.tuple_of([protocol.get_item(s, args, Const(n)) for n in range(counts[0])])


def _tried(s: Specializer, call: Callable[[], object]) -> Region:
    """Inline a call, to look at what it would do and throw it away."""
    return Region(tuple(s.capture(call).nodes))


def _written(region: Region) -> set[AllocationSite]:
    """What it writes to and did not make."""
    ops = list(region.ops())
    return {site for op in ops for site in op.effects.writes} - {op.effects.allocates for op in ops}


@handles(callbacks.survey)
def _survey(s: Specializer, function: Value, /, *args: Value, state: Value | None = None) -> Value:
    moving = () if state is None else numeric.emit(s, np.copy, Arguments([state]), [state.type], active=True)
    region = _tried(s, lambda: protocol.call(s, function, Arguments([*args, *moving])))
    for op in filter(_is_heard_outside, region.ops()):
        outer, s.origin = s.origin, op.origin
        advice = "Its derivative takes further calls of the callback, which would repeat this. Move it out."
        s.refuse(f"the callback of a solver calls `{_name(op.function)}`", advice)
        s.origin = outer
    switches, moved = [op for op in region.ops() if _may_switch(s, op)], _moved_by(args[-1], region)
    along = any(op.function is operator.call or _reads_any(op, moved) for op in switches)
    return s.constant((bool(_written(region)) or any(map(_may_sort, region.ops())), bool(switches), along))


def _may_sort(op: Op) -> bool:
    """In sight, a sparse matrix that depends on a source is sorted as a copy. The solver's calls sort it in place."""
    return op.function is rehearsed or any(each.type.constant is rehearsed for each in op.args[:1])


@handles(callbacks.quietly)
def _quietly(s: Specializer, call: Value) -> Value:
    results: list[Value] = []
    arm = s.capture(lambda: results.append(protocol.call(s, call, Arguments([]))))
    region = Region(tuple(arm.nodes))
    silenced = {op.key: [_silenced(op)] for op in region.ops() if _only_reports(op)}
    arm.nodes[:] = spliced(region, silenced).nodes if silenced else arm.nodes
    s.splice(arm)
    return results[0]


def _silenced(op: Op) -> Op:
    """It does nothing, and still tells that the solver's own calls are heard."""
    effects = Effects(observable=True)
    return defining(replace(op, function=syntax.same, args=(Const(None),), labels=(), effects=effects, rule=None))


def _only_reports(op: Op) -> bool:
    """Whether it prints, or writes to a log or a stream."""
    if not isinstance(op.function, syntax.Method):
        is_report = package_of(library_facts.module_of(op.function)) in ("pprint", "logging")
        return op.function is print or (is_report and getattr(op.function, "__name__", "") in _REPORTS)
    is_outlet = issubclass(op.args[0].type.cls or object, (logging.Logger, logging.LoggerAdapter, io.IOBase))
    return is_outlet and op.function.name in _REPORTS and library_facts.is_sink(op.function, op.args[0].type)


_REPORTS = frozenset({"debug", "info", "warning", "error", "critical", "log", "pprint", "pp", "write", "flush"})


def _is_heard_outside(op: Op) -> bool:
    """Whether it plots, handles a file or draws a random number."""
    receiver = op.args[0].type if op.args else Type(INERT)
    draws = library_facts.scratch_draw(op.function, Arguments(list(op.args))) is not None
    draws |= op.function == syntax.Method("rvs") or getattr(op.function, "__name__", None) == "rvs"
    return draws or (library_facts.is_sink(op.function, receiver) and op.function is not logging.getLogger)


@handles(callbacks.finish)
def _finish(s: Specializer, run: Value, others: Value, function: Value, /, *args: Value) -> Value:
    """What the solver's calls have appended to a list may depend on a source, and has no adjoint."""
    assert s.origin is not None
    count, further = len(s.diagnostics), list(_callbacks_in(s, others))
    regions = [_tried(s, lambda: protocol.call(s, function, Arguments(list(args))))]
    regions += filter(None, (_tried_blindly(s, each) for each in further))
    ops = [op for region in regions for op in region.ops()]
    written = set().union(*map(_written, regions))
    appended = written & {site for op in ops if op.function == syntax.Method("append") for site in op.effects.writes}
    is_read = any(op.rule is Role.LOAD and appended & op.effects.reads for op in ops)
    is_known = len(regions) > len(further) and len(s.diagnostics) == count and not is_read
    del s.diagnostics[count:]
    changed = s.heap.write(site for site in written if site.cls is not np.ndarray or not site.inexact)
    is_silent = is_known and not written and not any(op.effects.observable for op in ops)
    seen = [run, Const(is_known), Const(is_silent), *(functions.as_of_now(s, each) for each in (others, *args))]
    effects = Effects(frozenset(s.heap.reachable(each.type for each in seen)), changed, raises=True, observable=True)
    s.emit_many(finished, seen, [], effects=effects)
    if appended and is_known:
        s.heap.store(Type(OBJECT, sites=frozenset(appended)), EVERY, _UNFOLLOWED)
        advice = "It holds what the solver tried on its way, which has no derivative. Wrap it in stop_gradient(...)."
        rule = Diagnostic("a list that the callback of a solver appends to reaches the result", s.origin, advice)
        s.emit(syntax.same, [run], _UNFOLLOWED, effects=Effects(writes=frozenset(appended)), rule=rule)
    return Const(None)


def _callbacks_in(s: Specializer, holder: Value) -> Iterator[Value]:
    """The values in a nest that may be the user's code."""
    entries = containers.fixed_entries(s, holder)
    items = list(entries.values()) if entries is not None else None
    if items is None and kinds.family(holder.type) is list:
        items = protocol.fixed_items(s, holder)
    for item in items or ():
        yield from _callbacks_in(s, item)
    is_code = holder in s.virtuals or isinstance(holder.type.constant, types.FunctionType) or holder.type.may_be(ANY)
    if items is None and (is_code or any(_is_callable(site.cls) for site in holder.type.sites)):
        yield holder


def _is_callable(cls: type | None) -> bool:
    return any("__call__" in vars(base) for base in getattr(cls, "__mro__", ()))


def _tried_blindly(s: Specializer, callback: Value) -> Region | None:
    """A call of it with arguments of which nothing is known; `None` if even their number is not."""
    virtual, bound = s.virtuals.get(callback), callback.type.object_class is types.MethodType
    function = s.heap.load(callback.type, Field("__func__")) if bound else callback.type
    code = virtual.callee.code if virtual and virtual.callee else getattr(function.constant, "__code__", None)
    if code is None and function.object_class is types.FunctionType:
        code = s.heap.load(function, Field("__code__")).constant
    if code is None:
        return None

    def call() -> None:
        unknown = s.emit(syntax.same, [Const(None)], _UNFOLLOWED, rule=Role.TAINT)
        protocol.call(s, callback, Arguments([unknown] * (code.co_argcount - bound)))

    return _tried(s, call)


def _may_switch(s: Specializer, op: Op) -> bool:
    """Whether it may make a step of something that depends on a source. For a second derivative, a kink is one too."""
    cuts_a_path = op.rule is None and bool(op.results) and op.function not in callbacks.MEASURES
    has_kink = s.request.order > 1 and (op.function in callbacks.KINKS or getattr(op.rule, "selects", False))
    return op.function is operator.call or ((cuts_a_path or has_kink) and s.is_active(*op.args))


def _moved_by(variable: Value, region: Region) -> set[Value | AllocationSite]:
    """The values and the memory that may change continuously with the variable."""
    moved: set[Value | AllocationSite] = {variable}
    count = 0
    while count < len(moved):
        count = len(moved)
        for node in region.walk():
            moved.update(target for target, source in merges(node) if source in moved)
            if isinstance(node, Loop) and node.sequence in moved:
                moved.add(node.item)
            if isinstance(node, Op) and _reads_any(node, moved):
                moved.update(node.effects.writes)
                moved.update(each for each in node.results if each.type.may_be_inexact or not each.type.only(NUMBER))
    return moved


def _reads_any(op: Op, moved: set[Value | AllocationSite]) -> bool:
    return not moved.isdisjoint((*op.args, *op.effects.reads))


@handles(callbacks.constants_in)
def _constants_in(s: Specializer, *holders: Value) -> Value:
    """What is constant for this derivative may move with the next, so none is named inside a higher one.

    Nor is any where a global is a source, since every function may read it.
    """

    def paths(type: Type, path: str, within: frozenset[AllocationSite]) -> Iterator[str]:
        if not s.heap.is_active(type):
            yield path
        elif type.only(OBJECT) and within.isdisjoint(type.sites):
            for key in {key for site in type.sites for key in site.fields if isinstance(key, (int, str))}:
                yield from paths(s.heap.load(type, key), f"{path}/{key}", within | type.sites)

    real = [functions.as_of_now(s, holder) for holder in holders]
    found = [path for n, holder in enumerate(real) for path in paths(holder.type, str(n), frozenset())]
    is_known = s.request.order == 1 and not s.is_taping and not s.globals_active
    return Const((*sorted(found), "globals") if is_known else (), name="constants")


def _name(function: Any) -> str:
    return function.name if isinstance(function, syntax.Method) else name_of(function)
