"""Sources that `wrt` gives by the name of a local, closed-over or global variable."""

from __future__ import annotations

from collections.abc import Hashable
from types import CodeType
from typing import Any

from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Role, Value
from s2sgrad.ir.types import ANY, FOREIGN, NUMBER, SCALAR, AllocationSite
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Binding, Frame
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.request import Wanted
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.python import outer_variables


class NamedSources:
    """What one pass over the function has seen of these sources."""

    def __init__(self) -> None:
        self.assignments: dict[str, list[Op]] = {}
        self._code: CodeType | None = None
        self._names: dict[Binding, str] = {}

    def want(self, s: Specializer, wanted: Wanted) -> dict[str, tuple[Value, Any]]:
        """For each variable from outside: its value on entry, and that of this call."""
        self._code, self.assignments = wanted.code, {name: [] for name in wanted.locals}
        return {
            name: (outer_variables.as_source(s, each), wanted.value_of(name)) for name, each in wanted.outer.items()
        }

    def entered(self, s: Specializer, frame: Frame) -> None:
        if frame.function.code is not self._code:
            return
        for name in self.assignments:
            binding = s.binding(frame, name)
            if not isinstance(binding, Local):
                advice = "That closure could assign it unseen. Give the closure another name for the value."
                s.refuse(f"the source `{name}` is shared with a closure that is stored or passed on", advice)
            self._names[binding] = name

    def assigned(self, s: Specializer, binding: Binding, value: Value) -> Value:
        """What the variable is given in place of `value`: the same, with an adjoint of its own if it is a source."""
        if not self._names or not isinstance(binding, Local) or binding not in self._names:
            return value
        name = self._names[binding]
        if value in s.virtuals:
            return s.refuse(f"the source `{name}` is a function or an iterator", "A source is a number or a nest.")
        (own,) = s.emit_many(syntax.same, [value], [value.type.widened()], rule=Role.SAME)
        activate(s, own)
        if not own.type.only(NUMBER):
            s.heap.share(own.type)
        assert own.op is not None
        self.assignments[name].append(own.op)
        return own


def is_loaded(value: Value) -> bool:
    return value.op is not None and value.op.rule in (Role.LOAD, Role.ENTRY)


def slot_of(op: Op) -> tuple[frozenset[AllocationSite], Hashable]:
    """The sites that a load reads, and its key."""
    return op.effects.reads, EVERY if isinstance(op.function, syntax.Scoped) else constant_key(op.args[1])


def activate(s: Specializer, value: Value) -> None:
    """Make a value active from here on, under this name. Its arrays and containers are so under any."""
    type = value.type
    if isinstance(value, Const) and not type.sites:
        return
    if items_of(value) is not None:  # its items must be read from their slots from now on
        s.heap.write(type.sites)
    if type.may_be(FOREIGN | ANY):
        s.heap.escape(type)
        s.heap.note(s.heap.unknown, "active")
        value.type = s.heap.unknown_type(active=True)
    else:
        value.type = s.heap.watch(type)
    if value.op is not None and is_loaded(value) and value.type.may_be(SCALAR):
        s.heap.watch_slot(*slot_of(value.op), value.type)


@handles(protocol.as_assigned)
def _as_assigned(s: Specializer, binding: Binding, value: Value) -> Value:
    return s.notes.of(NamedSources).assigned(s, binding, value)
