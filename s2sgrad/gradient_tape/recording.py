"""`GradientTape` in compiled code.

The block is specialised like any other code. A tape notes which ops are made while it records, and its methods leave
marker ops in the IR; `lowering` then puts a backward sweep in the place of each `sweep` marker. While no tape
records, nothing is active, so the code around the block may be any Python at all.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.errors import Diagnostic, Origin
from s2sgrad.gradient_tape import variables, watching
from s2sgrad.gradient_tape.watching import Holdings, Leaf
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, Const, Effects, Op, Value, is_constant
from s2sgrad.ir.types import BOOL, INERT, NONE, NUMBER, OBJECT, SCALAR, AllocationSite, Type
from s2sgrad.rules import gradient_tape
from s2sgrad.runtime import gradient_tape as runtime
from s2sgrad.runtime import nests
from s2sgrad.runtime.gradient_tape import GradientTape
from s2sgrad.runtime.provenance import Resolver
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.differentiation import stop_gradient
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import containers, named_sources, objects, outer_variables

START, STOP, WATCH, RESET, SWEEP, ROW = map(syntax.Method, ("start", "stop", "watch", "reset", "sweep", "row"))
"""The markers. The first argument of each is the tape.

`SWEEP` also takes the target, the sources, the cotangent, and whether to give zeros. `ROW` is one of a Jacobian.
"""
_MARKER = Effects(observable=True)


class Pause:
    """What `stop_recording` gives. It exists only in the compiler."""


@dataclass(eq=False)
class Tape:
    site: AllocationSite
    origin: Origin
    recorded: set[object] = field(default_factory=set)
    """The keys of the ops that run while it records."""
    is_automatic: bool = True
    """Whether it may watch the trainable variables that are read."""
    is_generated: bool = False
    """Whether it is in text that an earlier pass wrote."""

    @property
    def flag(self) -> Local:
        return Local(self.site, "recording", is_flag=True)


class Tapes:
    """The tapes of one pass over a function."""

    def __init__(self, s: Specializer) -> None:
        self.all: dict[AllocationSite, Tape] = {}
        self.sources: dict[object, list[Leaf]] = {}
        """By the key of a sweep: the source of each of its results."""
        self.holdings = Holdings()
        self.watched: set[Value] = set()
        self._s = s

    def of(self, value: Value) -> Tape | None:
        sites = value.type.sites
        return self.all.get(next(iter(sites))) if len(sites) == 1 and value.type.only(OBJECT) else None

    def any_recording(self) -> bool:
        """A callee that is compiled at run time is called from a block."""
        return self._s.request.nested or any(not is_constant(self._s.get(t.flag), False) for t in self.all.values())

    def record(self, node: Op) -> None:
        self.holdings.note(node)
        for tape in self.all.values():
            recording = self._s.get(tape.flag)
            if is_constant(recording, True):
                tape.recorded.add(node.key)
            elif not is_constant(recording, False):
                advice = "Enter it with a `with` statement, and put the condition inside the block or around it."
                self._s.diagnostics.append(Diagnostic("this tape records on some paths only", tape.origin, advice))


def tapes_of(s: Specializer) -> Tapes:
    if Tapes not in s.notes:
        s.notes[Tapes] = Tapes(s)
    return s.notes.of(Tapes)


def tapes_in(program: Program) -> Tapes | None:
    """The tapes of a function, if it may have any."""
    return program.notes.get(Tapes)


@handles(protocol.follows_sources)
def _is_recording(s: Specializer) -> bool | None:
    return tapes_of(s).any_recording() if s.is_taping else None


@handles(protocol.op_added)
def _record(s: Specializer, op: Op) -> None:
    if s.is_taping:
        tapes_of(s).record(op)


@handles(protocol.never_suppresses)
def _never_suppresses(s: Specializer, manager: Value) -> bool | None:
    return is_manager(manager) or None


def is_manager(value: Value) -> bool:
    """Whether `with` on it only starts or stops a tape, and so needs no handler for exceptions."""
    return value.type.object_class in (GradientTape, Pause)


def construct(s: Specializer, arguments: Arguments) -> Value:
    if not s.is_taping:
        return s.refuse(runtime.UNDECORATED, runtime.DECORATE)
    if s.request.nested:
        advice = "That call is compiled apart from the block around it. Make the tape in the caller."
        return s.refuse("a tape is made in a recursive or dynamic call while another records", advice)
    assert s.origin is not None
    site = s.heap.site(s.point("tape"), GradientTape)
    automatic = (arguments.bind(inspect.signature(GradientTape)) or {}).get("watch_accessed_variables", TRUE)
    tape = tapes_of(s).all[site] = Tape(site, s.origin, is_automatic=not is_constant(automatic, False))
    tape.is_generated = s.frame.is_generated
    s.heap.note(s.heap.unknown, "active")  # a value of unknown type may be a variable
    return opaque.look(s, GradientTape, arguments, Type(OBJECT, sites=frozenset({site})), observable=True)


@handles(protocol.must_inline)
def _must_inline(s: Specializer, code: CodeType, arguments: Arguments) -> bool:
    """Whether a helper looks as if it makes or uses a tape, which it can do only in the compiler's sight."""
    if not s.is_taping or s.request.nested:
        return False
    held = s.heap.reachable(value.type for value in arguments.values)
    return not {"GradientTape", "stop_recording"}.isdisjoint(code.co_names) or any(p.cls is GradientTape for p in held)


@handles(protocol.as_named)
def as_name(s: Specializer, value: Value) -> Value:
    """A float literal that is given a name or a place becomes a value of its own, since a tape may come to watch it."""
    if not s.is_taping or not (isinstance(value, Const) and value.type.only(SCALAR) and value.type.may_be_inexact):
        return value
    latest = s.nodes[-1] if s.nodes else None
    in_this_statement = isinstance(latest, Op) and latest.statement is s.statement and latest.function is syntax.same
    if latest is not None and in_this_statement and latest.args == (value,):  # `x = y = 1.0`
        return latest.results[0]
    return s.emit(syntax.same, [value], value.type.widened())


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A call in a function that may have tapes. `None` leaves it to be handled as any other."""
    if not s.is_taping:
        return None
    first = arguments.positional[0] if arguments.positional else None
    if isinstance(function, Resolver) and (plain := function._as_written()) is not None:
        return protocol.call(s, outer_variables.described(s, plain, "function"), arguments)
    if first is None:
        return None
    if isinstance(function, syntax.Method) and is_manager(first):
        return _call_method(s, tapes_of(s), function.name, first, arguments.rest)
    if function is nests.stop_gradient and first not in s.virtuals and len(arguments.values) == 1:
        with s.everything_active():  # a tape may watch either side of the cut later
            return stop_gradient.stop_gradient(s, first)
    if any(function is maker for maker in (syntax.make_list, syntax.make_tuple, syntax.make_dict)):
        items = [each if s.stack and s.frame.is_rule else as_name(s, each) for each in arguments.positional]
        return None if items == arguments.positional else s.call(function, *items)
    return None


@handles(protocol.get_member)
def _get_member(s: Specializer, receiver: Value, name: str) -> Value | None:
    return _get_attribute(s, receiver, name) if is_manager(receiver) else None


def _get_attribute(s: Specializer, tape: Value, name: str) -> Value:
    if not callable(getattr(GradientTape, name, None)):
        return _fail(s, AttributeError, f"'GradientTape' object has no attribute {name!r}")
    return objects.bound(s, name, tape)


def _fail(s: Specializer, error: type[Exception], message: str) -> Value:
    return s.throw(s.emit(error, [Const(message)], Type(INERT)))


def _call_method(s: Specializer, tapes: Tapes, name: str, receiver: Value, arguments: Arguments) -> Value:
    if receiver.type.object_class is Pause:
        held = containers.load(s, receiver, Const(Field("tape")))
        _call_method(s, tapes, "stop" if name == "__enter__" else "start", held, Arguments([]))
        return Const(None)
    tape = tapes.of(receiver)
    if tape is None:
        return s.refuse("this may be one of several tapes", "Give each tape a name of its own.")
    is_recording = is_constant(s.get(tape.flag), True)
    if name in ("__enter__", "start"):
        if is_recording:
            return _fail(s, ValueError, "this GradientTape is already recording")
        s.emit_many(START, [receiver], [], effects=_MARKER)
        s.set(tape.flag, TRUE)
        return receiver
    if name in ("__exit__", "stop"):
        s.set(tape.flag, FALSE)
        s.emit_many(STOP, [receiver], [], effects=_MARKER)
        return Const(None)
    if name == "stop_recording":
        if not is_recording:
            return _fail(s, RuntimeError, "this GradientTape is not recording, so it cannot stop")
        return s.display(Pause, Pause, [receiver], [Field("tape")])
    if name == "watched_variables":
        found = variables.some_variables(s, active=True)
        return opaque.look(s, syntax.Method(name), arguments.after(receiver), found, observable=True)
    if name in ("reset", "spend", "always_watched"):
        result = BOOL if name == "always_watched" else Type(NONE)
        return opaque.look(s, syntax.Method(name), arguments.after(receiver), result, observable=True)
    if name not in _METHODS:
        return _get_attribute(s, receiver, name)
    if not arguments.after(receiver, receiver).fit(signature := inspect.signature(_METHODS[name])):
        return _fail(s, TypeError, f"GradientTape.{name} takes {', '.join(list(signature.parameters)[2:])}")
    return _METHODS[name](s, receiver, *arguments.positional, **arguments.named)


def _watch(s: Specializer, tape: Value, tensor: Value, name: Value | None = None) -> Value:
    """Generated code passes the `name`."""
    nest = watching.split(s, tensor)
    for leaf in nest.leaves:
        for value in (leaf.value, *watching.other_names(s, leaf.value)):
            named_sources.activate(s, value)
            tapes_of(s).watched.add(value)
            s.emit_many(WATCH, [tape, value, name or Const(leaf.name)], [], effects=_MARKER)
            watching.follow_holders(s, tapes_of(s).holdings, value, nest.holders)
    return Const(None)


def _zeros(s: Specializer, mode: Value | None) -> Value:
    given = Arguments([mode or Const("none")])
    return numeric.fold(s, runtime.wants_zeros, given) or opaque.look(s, runtime.wants_zeros, given, BOOL)


def _spend(s: Specializer, tape: Value, target: Value, cotangent: Value) -> Value:
    """What precedes the sweeps of one call. It gives the target, which is then known not to be `None`."""
    parts = (items_of(target) or {None: target}).values()
    is_numeric = all(part.type.only(NUMBER) for part in parts)
    if not is_numeric or not cotangent.type.only(NUMBER | NONE):
        s.call(runtime.check_target, target, cotangent)
    s.call(syntax.Method("spend"), tape, *([] if is_numeric else [target]))
    return numeric.without(s, target, NONE)


def _gradient(
    s: Specializer,
    tape: Value,
    target: Value,
    sources: Value,
    output_gradients: Value | None = None,
    unconnected_gradients: Value | None = None,
) -> Value:
    zeros, cotangent = _zeros(s, unconnected_gradients), variables.value_of(s, output_gradients or Const(None))
    return _sweep(SWEEP, s, tape, _spend(s, tape, target, cotangent), sources, cotangent, zeros)


def _jacobian(
    s: Specializer, tape: Value, target: Value, sources: Value, unconnected_gradients: Value | None = None
) -> Value:
    zeros, target = _zeros(s, unconnected_gradients), _spend(s, tape, target, Const(None))
    if target.type.only(OBJECT) and not kinds.is_variable(target.type):
        return _fail(s, TypeError, "the target of `jacobian` is one number or array; join several with np.stack")
    nest = watching.split(s, sources)
    rows = s.call(gradient_tape.jacobian_rows, tape, target, s.tuple_of([leaf.value for leaf in nest.leaves]), zeros)
    blocks = [
        s.call(gradient_tape.jacobian_block, rows, Const(n), target, leaf.value) for n, leaf in enumerate(nest.leaves)
    ]
    return nest.rebuild(iter(blocks))


def _sweep(
    marker: syntax.Method, s: Specializer, tape: Value, target: Value, sources: Value, cotangent: Value, zeros: Value
) -> Value:
    """The marker has one result for each distinct leaf, other than the target itself."""
    nest = watching.split(s, sources)
    wanted = list(dict.fromkeys(value for value, _ in nest.leaves if not watching.is_same(value, target)))
    results: dict[Value, Value] = {}
    if wanted:
        types = [watching.gradient_type(s, value.type, optional=not is_constant(zeros, True)) for value in wanted]
        args = [tape, target, wanted[0] if len(wanted) == 1 else s.tuple_of(wanted), cotangent, zeros]
        effects = Effects(
            reads=frozenset(s.heap.reachable(value.type for value in (target, cotangent))), observable=True
        )
        results = dict(zip(wanted, s.emit_many(marker, args, types, effects=effects), strict=True))
        names = dict(reversed(nest.leaves))
        tapes_of(s).sources[s.nodes[-1].key] = [Leaf(value, names[value]) for value in wanted]
    handed_out: set[Value] = set()

    def gradient(source: Value) -> Value:
        if source not in results:
            own = Arguments([variables.value_of(s, source), cotangent])
            return opaque.look(s, runtime.own_gradient, own, watching.gradient_type(s, source.type, optional=False))
        if source in handed_out:
            again = Arguments([results[source]])
            return opaque.look(s, nests.snapshot, again, watching.gradient_type(s, source.type, optional=True))
        handed_out.add(source)
        return results[source]

    return nest.rebuild(iter([gradient(value) for value, _ in nest.leaves]))


_METHODS: dict[str, Callable[..., Value]] = {
    "watch": _watch,
    "gradient": _gradient,
    "jacobian": _jacobian,
    **{marker.name: partial(_sweep, marker) for marker in (SWEEP, ROW)},
}
