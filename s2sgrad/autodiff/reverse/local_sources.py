"""Read the adjoint of a value in mid-sweep, and leave it to flow on: for a source that is not a parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from s2sgrad.analysis.ownership import is_written
from s2sgrad.autodiff import boundary
from s2sgrad.autodiff.boundary import OPAQUE
from s2sgrad.autodiff.reverse.mode import ReverseMode
from s2sgrad.autodiff.sweep import Adjoint
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    Const,
    Effects,
    If,
    Loop,
    Node,
    Op,
    Region,
    Role,
    Try,
    Value,
    is_constant,
    merges,
)
from s2sgrad.ir.types import ARRAY, NUMBER, SCALAR, AllocationSite
from s2sgrad.runtime import gradient_tape, nests, numbers
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer

OBSERVABLE = Effects(observable=True)


def adjoint_now(r: ReverseMode, value: Value) -> Adjoint:
    """What has reached a value so far, apart from anything that is in the table of shadows."""
    r.repair(value)
    if r.storage.in_table(value) or not r.storage.in_memory(value):
        return r.peek(value)
    reached = r.s.get(r.flag(value))
    if is_constant(reached, False):
        return r.peek(value)
    return Adjoint(r.s.call(syntax.Method("copy"), r.shadow(value)), reached)


def has_plain_adjoint(r: ReverseMode, value: Value) -> bool:
    return value.type.only(NUMBER) and value.type.may_be_inexact and not r.storage.in_table(value)


class Outputs:
    """Turns adjoints into gradients: of the source's class and dtype, and in memory of their own."""

    def __init__(self, forward: frozenset[AllocationSite], sites: Iterable[AllocationSite] = ()) -> None:
        self._forward = forward
        self.sites = set(sites)
        """The memory of those that are handed over without a copy."""

    def copy(self) -> Outputs:
        return Outputs(self._forward, self.sites)

    def gradient(self, s: Specializer, adjoint: Adjoint, source: Value, zeros: Value) -> Value:
        def zero() -> Value:
            if source.type.may_be(ARRAY):
                return boundary.make(s, np.zeros_like, [source])
            return Const(next(iter(source.type.dtypes or [float]))(0))

        def unconnected() -> Value:
            return s.select(zeros, zero, lambda: Const(None))

        def connected() -> Value:
            """The next derivative would need the table for a buffer that has a second name, which may be `None`."""
            is_renamed = s.request.order > 1 and adjoint.reached.type.known is None and is_written(adjoint.value)
            if is_renamed and source.type.only(ARRAY):
                return boundary.make(s, numbers.as_gradient, [adjoint.value, source])
            return self.fresh(s, adjoint.value, source)

        return s.select(adjoint.reached, connected, unconnected)

    def fresh(self, s: Specializer, d: Value, source: Value) -> Value:
        type, sites = source.type, d.type.sites
        cls, *others = type.dtypes or [object]
        if type.only(SCALAR) and not others and cls in (float, np.float64, np.float32):
            return Const(cls(d.value)) if isinstance(d, Const) else s.emit(cls, [d], type.widened())
        own = bool(sites) and sites.isdisjoint(self._forward) and sites.isdisjoint(self.sites)
        alike = d.type.only(ARRAY) and d.type.dtypes == type.dtypes and not type.may_be_complex and type.rank != 0
        if own and not any(site.shared for site in sites) and alike:
            self.sites |= sites
            return d
        return boundary.make(s, numbers.as_gradient, [d, source])


class Once:
    """Keeps what the first of several points in a sweep gives. That is the last of them that the function passed."""

    def __init__(self, r: ReverseMode, name: str | None = None) -> None:
        self._r, self._name = r, name
        self._done = Local((self,), "done", is_flag=True)

    def offer(self, values: Callable[[], Iterable[Value]]) -> None:
        s = self._r.s

        def keep() -> None:
            for position, value in enumerate(values()):
                s.set(self._kept(position), value)

        self._r.repair_all()
        s.branch(s.get(self._done), list, keep)
        s.set(self._done, TRUE)

    def kept(self, position: int) -> Value:
        return self._r.s.get(self._kept(position))

    def _kept(self, position: int) -> Local:
        return Local(self._name or "gradient", (self, position))


class Locals:
    """The gradients of the local variables that `wrt` names: each is that of the value last assigned."""

    def __init__(self, r: ReverseMode, program: Program, zeros: bool, taken: Outputs) -> None:
        self._r, self._zeros, self._taken = r, Const(zeros), taken
        self._answers = {name: Once(r, f"d_{name}") for name in program.assignments}
        for name, assignments in program.assignments.items():
            for op in assignments:
                r.marks[op.key] = partial(self._answers[name].offer, partial(self._at, op, name))

    def __contains__(self, name: object) -> bool:
        return name in self._answers

    def gradient(self, name: str) -> Value:
        """Call it when the sweep is over. A variable that was never assigned has no shape, so not even zeros."""
        self._answers[name].offer(lambda: [Const(None)])
        return self._answers[name].kept(0)

    def _at(self, assignment: Op, name: str) -> list[Value]:
        r, value = self._r, assignment.result
        adjoint = adjoint_now(r, value)
        if has_plain_adjoint(r, value):
            return [self._taken.gradient(r.s, adjoint, value, self._zeros)]
        nest = r.in_forward(assignment, nests.Nest, [value], OPAQUE)
        args = [nest, r.shadows, r.optional(adjoint), self._zeros, Const(name)]
        return [r.s.emit(gradient_tape.adjoints_now, args, OPAQUE, effects=OBSERVABLE)]


class Trail:
    """Follows a float back to the op that made it, through the branches and loops that passed it on.

    Its adjoint is complete only there. Each name that it may have had has a flag, which is set while it is that one.
    """

    def __init__(self, r: ReverseMode, source: Value, nodes: Iterable[Node]) -> None:
        self._r, self.source = r, source
        self.names = {source}
        edges = [edge for node in Region(tuple(nodes)).walk() for edge in _renamings(node)]
        while more := {old for new, old in edges if new in self.names and not isinstance(old, Const)} - self.names:
            self.names |= more
        self._found = Value(replace(source.type, sites=frozenset[AllocationSite]()), source.name)

    def _flag(self, name: Value) -> Local:
        return Local((self,), name, is_flag=True)

    def begin(self) -> None:
        self._r.s.set(self._flag(self.source), TRUE)

    def move(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        r = self._r
        flags = [(new, old, r.s.get(self._flag(new))) for new, old in pairs if new in self.names]
        for new, _, _ in flags:
            r.s.set(self._flag(new), FALSE)
        for _, old, flag in flags:
            if old in self.names:
                r.s.set(self._flag(old), r.either(r.s.get(self._flag(old)), flag))

    def look(self, name: Value) -> None:
        """If the source is this value now, take what has reached it for the answer."""
        r = self._r
        r.when(r.s.get(self._flag(name)), lambda: r.put(self._found, adjoint_now(r, name)))

    def end(self, name: Value) -> None:
        self._r.s.set(self._flag(name), FALSE)

    @property
    def adjoint(self) -> Adjoint:
        return self._r.peek(self._found)


def _renamings(node: Node) -> Iterable[tuple[Value, Value]]:
    return [(node.result, node.args[0])] if isinstance(node, Op) and node.rule is Role.SAME else merges(node)


def with_trails(r: ReverseMode, nodes: Iterable[Node], trails: list[Trail]) -> list[Node]:
    """The nodes, with a mark wherever the sweep must move the flags of a trail from one name to another."""

    def move(pairs: list[tuple[Value, Value]]) -> None:
        for trail in trails:
            trail.move(pairs)

    def mark(new: Iterable[Value], old: Iterable[Value]) -> list[Node]:
        pairs = list(zip(new, old, strict=True))
        if not any(value in trail.names for value, _ in pairs for trail in trails):
            return []
        op = Op(function=syntax.same)
        r.marks[op.key] = partial(move, pairs)
        return [op]

    def marked(node: Node) -> list[Node]:
        if isinstance(node, Op):
            return [*mark(node.results, node.args), node] if node.rule is Role.SAME else [node]
        regions = [replace(each, nodes=tuple(with_trails(r, each.nodes, trails))) for each in node.regions]
        if isinstance(node, (If, Try)):
            arms = [replace(arm, nodes=(*arm.nodes, *mark(node.results, arm.results))) for arm in regions]
            return [replace(node, regions=tuple(arms))]
        assert isinstance(node, Loop)
        trip = (*mark(node.carried, node.final), *regions[0].nodes, *mark(node.final, node.following))
        return [*mark(node.final, node.initial), replace(node, regions=(replace(regions[0], nodes=trip),))]

    return [each for node in nodes for each in marked(node)]
