"""What the specializer gives: the function as typed IR, with its sources."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from s2sgrad.analysis.points_to import Heap
from s2sgrad.errors import Diagnostic
from s2sgrad.ir.nodes import Effects, Op, Region, Value, is_constant
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import INERT, AllocationSite, Type
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.provenance import is_ours
from s2sgrad.runtime.solvers.callbacks import finished
from s2sgrad.runtime.solvers.probes import Callback
from s2sgrad.specialize.core.builder import Builder
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.core.setting import Setting


@dataclass
class Source:
    """A source, or a part of one, as it is on entry."""

    value: Value
    parts: dict[Hashable, Source] | None = None
    nest: Value | None = None
    """The source as a nest that is walked at run time, in place of `parts`."""

    def values(self) -> list[Value]:
        return [self.value, *(value for part in (self.parts or {}).values() for value in part.values())]


@dataclass
class Program:
    setting: Setting
    body: Region
    """The function, whose results are what it returns and the part of that which is the target."""
    sources: dict[Any, Source] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    sites: frozenset[AllocationSite] = frozenset()
    """The memory that the function itself uses."""
    direction: Value | None = None
    assignments: dict[str, list[Op]] = field(default_factory=dict)
    """For each local variable that is a source: the ops that give it a value."""
    outer: dict[str, Scoped] = field(default_factory=dict)
    """The sources that are closed-over or global variables."""
    entries: list[Value] = field(default_factory=list)
    """The values that exist before the call."""
    as_written: Region = field(default_factory=Region)
    """The body with what nobody reads still in it, for explaining."""
    notes: Notes = field(default_factory=Notes)
    """What the extensions noted in the last pass."""

    def source_as_given(self, s: Builder, position: int | str) -> Value:
        """A source as the caller gave it, for code that runs before the body takes it apart."""
        if isinstance(position, int):
            return self.body.params[position]
        return s.emit(self.outer[position], [], Type(INERT), effects=Effects(reads=frozenset({s.heap.unknown})))

    @property
    def request(self) -> Request:
        return self.setting.request

    @property
    def heap(self) -> Heap:
        return self.setting.heap

    @property
    def is_pure(self) -> bool:
        """Whether nobody could tell if it ran twice."""
        ops = [op for op in self.body.ops() if op.function is not Nest and not _leaves_no_trace(op)]
        changed = (site for op in ops for site in op.effects.writes)
        return not any(op.effects.observable for op in ops) and not any(p.is_external or p.is_global for p in changed)


def _leaves_no_trace(op: Op) -> bool:
    """Whether it is a step of an integrator's rule. What the callbacks of one do shows in `finished`."""
    if op.function is finished:
        return is_constant(op.args[2], True)
    module = getattr(op.args[0].type.constant, "__module__", None) if op.function is plainly else None
    return is_ours(module, "runtime.solvers.odes") or module == Callback.__module__
