"""Lower the tapes of a function onto reverse mode: each `sweep` marker becomes a backward sweep, where it stands.

A sweep that an outer tape has recorded must itself be swept. Then the inner one is lowered first, and the function
is written out with the outer tape's markers still in it, for the front end to read again.
"""

from __future__ import annotations

from dataclasses import replace

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.diagnostics import of_specializer
from s2sgrad.autodiff.reverse.local_sources import Outputs
from s2sgrad.errors import Diagnostic, refusal
from s2sgrad.gradient_tape import watching
from s2sgrad.gradient_tape.recording import WATCH, Tape, tapes_in
from s2sgrad.gradient_tape.span import Span, is_marker, is_sweep
from s2sgrad.gradient_tape.sweep import Sweep, SweepPlan
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Node, Op, Region, Try, link_definitions
from s2sgrad.ir.types import NUMBER, AllocationSite
from s2sgrad.runtime.gradient_tape import GradientTape, Recording
from s2sgrad.specialize.core.program import Program


def sweeps_of(program: Program) -> list[tuple[Op, Tape]]:
    tapes = tapes_in(program)
    assert tapes is not None
    return [(op, tape) for op in program.body.ops() if is_sweep(op) and (tape := tapes.of(op.args[0])) is not None]


def waiting(program: Program) -> dict[object, Tape]:
    """The sweeps that must pass through another, by key."""
    spans = [Span.of(program.body, tape, op.key) for op, tape in sweeps_of(program)]
    return {span.sweep.key: span.tape for span in spans if any(map(is_sweep, span.recorded))}


class NestedTapes(Exception):
    """The sweeps are nested, so one pass cannot lower them all."""


def lower(program: Program, *, whole: bool) -> Derived:
    """Put a backward sweep in the place of each `sweep` marker.

    Unless it is to be `whole`, the result is only for the front end to read.
    """
    body, heap, later = program.body, program.heap, waiting(program)
    if later and whole and not program.diagnostics:
        raise NestedTapes
    taken, diagnostics = Outputs(program.sites), [*of_specializer(program), *_lost_tapes(program)]
    sweeps: dict[object, Sweep] = {}
    for op, tape in sweeps_of(program):
        if op.key not in later:
            plan = SweepPlan(program, tape, op.key)
            diagnostics += plan.diagnostics()
            if not diagnostics:
                sweeps[op.key] = _built(plan, taken)
                taken = sweeps[op.key].taken
    if diagnostics:
        raise refusal(diagnostics)
    link_definitions(body)  # each plan has linked them to its own view of the function
    function = replace(body, results=body.results[:1])
    for sweep in sweeps.values():
        function = sweep.r.forward(function)
    unfinished = {tape.site for tape in later.values()}
    function = _finished(function, {key: sweep.s.nodes for key, sweep in sweeps.items()}, unfinished)
    if later:
        function = _pinned(function, heap.unknown)
    return Derived(function, _storage(program, list(sweeps.values())), taken.sites)


def _built(plan: SweepPlan, taken: Outputs) -> Sweep:
    return plan.heap.settle(lambda: Sweep(plan, taken.copy()).run())


def _lost_tapes(program: Program) -> list[Diagnostic]:
    advice = "A recursive or dynamic call, or library code, cannot use it. Call its methods where it is made."
    made = tapes_in(program)
    tapes = made.all.values() if made else ()
    lost = [tape for tape in tapes if tape.site.escaped and not tape.is_generated]
    return [
        Diagnostic("this tape is handed to code that is not compiled with it", tape.origin, advice) for tape in lost
    ]


def _finished(region: Region, sweeps: dict[object, list[Node]], unfinished: set[AllocationSite]) -> Region:
    """The region with the sweeps in place, and without the markers that mean nothing at run time."""

    def rewrite(node: Node) -> list[Node]:
        if node.key in sweeps:
            return sweeps[node.key]
        if not isinstance(node, Op):
            if isinstance(node, Try):
                inserted = [each.key for key in node.attempted for each in sweeps.get(key, ())]
                node = replace(node, attempted=node.attempted.union(inserted))
            return [node.map_regions(lambda inner: _finished(inner, sweeps, unfinished))]
        if node.function is GradientTape and unfinished.isdisjoint(node.result.type.sites):
            return [replace(node, function=Recording)]
        if is_marker(node, WATCH) and unfinished.isdisjoint(node.args[0].type.sites):
            return [] if node.args[1].type.only(NUMBER) and not node.args[1].type.may_be_exact else [node]
        return [] if node.function is watching.holds else [node]

    return replace(region, nodes=tuple(each for node in region.nodes for each in rewrite(node)))


def _pinned(region: Region, anything: AllocationSite) -> Region:
    """The region with its ops pinned.

    In text that is read again, where an op stands says which tapes record it. So none may move or be shared.
    """

    def pin(node: Node) -> Node:
        if not isinstance(node, Op):
            return node.map_regions(lambda inner: _pinned(inner, anything))  # type: ignore[no-any-return]
        is_named_literal = node.function is syntax.same and isinstance(node.args[0], Const)
        observable = node.effects.observable or is_named_literal
        return replace(
            node, effects=replace(node.effects, reads=node.effects.reads | {anything}, observable=observable)
        )

    return replace(region, nodes=tuple(map(pin, region.nodes)))


def _storage(program: Program, sweeps: list[Sweep]) -> AdjointStorage:
    """The storage of all the sweeps together, for the passes that ask what any of them finds by identity."""
    if len(sweeps) == 1:
        return sweeps[0].plan.storage
    heap, plans = program.heap, [sweep.plan for sweep in sweeps]
    activity = Activity(program.body, heap, [target for plan in plans for target in plan.targets], certain=False)
    return AdjointStorage(
        program.body, heap, activity, program.entries, [each for plan in plans for each in plan.walked], ()
    )
