"""The part of a function that one call of `gradient` sweeps, as its tape saw it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from s2sgrad.analysis.activity import WRITES, Activity
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.errors import Diagnostic
from s2sgrad.gradient_tape import variables
from s2sgrad.gradient_tape.recording import RESET, ROW, SWEEP, Tape
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Loop, Node, Op, Region, Role, merges
from s2sgrad.ir.types import ARRAY, AllocationSite
from s2sgrad.runtime.gradient_tape import GradientTape
from s2sgrad.specialize.ops import library_facts

_MOVES = (Role.SAME, Role.LOAD, Role.ENTRY, Role.STORE, Role.COPY, Role.SHIFT, Role.STOP, None)


def is_sweep(node: Node) -> bool:
    return isinstance(node, Op) and is_marker(node, SWEEP, ROW)


def is_marker(op: Op, *markers: syntax.Method) -> bool:
    return (
        type(op.function) is syntax.Method and op.function in markers and op.args[0].type.object_class is GradientTape
    )


@dataclass
class Span:
    """What has run since the tape was made or reset, when the `sweep` marker is reached."""

    tape: Tape
    sweep: Op
    nodes: list[Node]
    loops: list[Loop]
    """The loops that began since the tape did, and are still under way."""
    has_start: bool

    @classmethod
    def of(cls, function: Region, tape: Tape, key: object) -> Span:
        *earlier, sweep = _before(function, key)
        assert isinstance(sweep, Op)
        starts = [n for n, node in enumerate(earlier) if _starts(node, tape, key)]
        since = earlier[starts[-1] :] if starts else []
        loops = [node for node in since if isinstance(node, Loop) and _holds(node, key)]
        return cls(tape, sweep, [node for node in since if not _holds(node, key)], loops, bool(starts))

    @cached_property
    def ops(self) -> list[Op]:
        return list(Region(tuple(self.nodes)).ops())

    @cached_property
    def recorded(self) -> list[Op]:
        return [op for op in self.ops if op.key in self.tape.recorded]

    def markers(self, marker: syntax.Method) -> list[Op]:
        return [op for op in self.ops if is_marker(op, marker) and self.tape.site in op.args[0].type.sites]


def _holds(node: Node, key: object) -> bool:
    return any(op.key is key for op in node.ops())


def _before(region: Region, key: object) -> Iterator[Node]:
    """The nodes that precede an op in each region around it, each followed by the node that holds it; then the op."""
    for node in region.nodes:
        yield node
        if _holds(node, key):
            for inner in node.regions:
                if any(op.key is key for op in inner.ops()):
                    yield from _before(inner, key)
            return


def _starts(node: Node, tape: Tape, sweep: object) -> bool:
    if isinstance(node, Op) and is_marker(node, RESET):
        return tape.site in node.args[0].type.sites
    return not _holds(node, sweep) and any(_makes(op, tape) for op in node.ops())


def _makes(op: Op, tape: Tape) -> bool:
    return op.function is GradientTape and tape.site in op.result.type.sites


def as_recorded(region: Region, recorded: Collection[object]) -> Region:
    """The region as a tape saw it: only the `recorded` ops compute anything.

    The others still move values about, and make views.
    """

    def rewrite(node: Node) -> Node:
        if not isinstance(node, Op):
            return node.map_regions(lambda inner: as_recorded(inner, recorded))  # type: ignore[no-any-return]
        if node.key in recorded or node.rule in _MOVES or isinstance(node.rule, ContainerLiteral) or is_view(node):
            return node
        if node.rule in WRITES:
            return replace(node, args=(*node.args[:-1], Const(0.0)))
        return replace(node, rule=None)

    return replace(region, nodes=tuple(map(rewrite, region.nodes)))


def is_view(op: Op) -> bool:
    if op.rule is Role.CALL or not op.results or not op.args or not op.result.type.only(ARRAY):
        return False
    return not op.result.type.sites.isdisjoint(op.args[0].type.sites)


def obstacles(span: Span, function: Region, activity: Activity) -> Iterator[Diagnostic]:
    """What a sweep over the span would get wrong."""
    origin = span.sweep.origin or span.tape.origin
    if not span.has_start or _may_be_of_another_trip(span, function):
        advice = "A tape stands for the trip that made it. Call `gradient` in that trip, or put the loop in the block."
        yield Diagnostic("a tape that was made in a loop is used after that trip", origin, advice)
    upstream = activity.sites_upstream
    for loop in span.loops:
        own = {op.effects.allocates for op in loop.ops()}
        kept = [op for op in loop.ops() if op.rule is not None and not upstream.isdisjoint(op.effects.writes - own)]
        carried = [value for value in loop.carried if value in activity.possible and activity.is_active(value)]
        if carried or any(op.key in span.tape.recorded and activity.is_active(op.args[-1]) for op in kept if op.args):
            advice = "Its target depends on earlier trips. Call it after the loop, or make a new tape in each trip."
            yield Diagnostic("`gradient` is called inside a loop that its tape is recording", origin, advice)
    yield from _unrecorded_writes(span, activity)


def _may_be_of_another_trip(span: Span, function: Region) -> bool:
    loops = [
        node for node in function.walk() if isinstance(node, Loop) and any(_makes(op, span.tape) for op in node.ops())
    ]
    if not loops:
        return False
    edges = [edge for node in function.walk() if node not in loops for edge in merges(node)]
    names = {span.sweep.args[0]}
    while more := {old for new, old in edges if new in names and not isinstance(old, Const)} - names:
        names |= more
    origins = names - {new for new, _ in edges}
    return not all(name.op is not None and _makes(name.op, span.tape) for name in origins)


def _surely_writes(op: Op) -> bool:
    """Library code that is given an array is only feared to."""
    return (
        not op.results
        or "out" in op.labels
        or library_facts.writes_first(op.function)
        or variables.is_in_place(op.function)
    )


def _unrecorded_writes(span: Span, activity: Activity) -> Iterator[Diagnostic]:
    """An array that is changed in a way that has no adjoint, between a recorded op that it matters to and another."""
    later = set(array_sites(span.sweep.args[1].type))
    earlier: dict[AllocationSite, int] = {}
    for position, op in enumerate(span.ops):
        if op.key in span.tape.recorded:
            for value in (*op.args, *op.results):
                for site in array_sites(value.type) if activity.needs_adjoint(value) else ():
                    earlier.setdefault(site, position)
    for position, op in reversed(list(enumerate(span.ops))):
        if op.key in span.tape.recorded:
            later.update(site for arg in op.args if op.rule is not None for site in array_sites(arg.type))
        elif op.rule is None and op.origin is not None and _surely_writes(op):
            written = [site for site in op.effects.writes & later if site.cls is not None]
            if any(earlier.get(site, position) < position for site in written):
                advice = "The tape needs that array afterwards. Make a new array instead, or write inside the block."
                yield Diagnostic("an array is changed in place while its tape is not recording", op.origin, advice)
