"""The backward sweep that takes the place of one `sweep` marker."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from s2sgrad.analysis.activity import WRITES, Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.autodiff import boundary, diagnostics, operands
from s2sgrad.autodiff.boundary import OPAQUE
from s2sgrad.autodiff.reverse import local_sources, pullback
from s2sgrad.autodiff.reverse.local_sources import OBSERVABLE, Once, Outputs, Trail
from s2sgrad.autodiff.reverse.mode import ReverseMode
from s2sgrad.errors import Diagnostic, refusal
from s2sgrad.gradient_tape import watching
from s2sgrad.gradient_tape.recording import RESET, ROW, WATCH, Tape, tapes_in
from s2sgrad.gradient_tape.span import Span, as_recorded, is_view, obstacles
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Op, Region, Role, Value, defining, link_definitions
from s2sgrad.ir.types import ANY, ARRAY, NONE, NUMBER, OBJECT, SCALAR, AllocationSite
from s2sgrad.rules.gradient_tape import READ
from s2sgrad.runtime import gradient_tape, nests
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.python import named_sources


class SweepPlan:
    """What one sweep needs to know of the function. Making it raises the errors."""

    def __init__(self, program: Program, tape: Tape, key: object) -> None:
        self.program, self.heap = program, program.heap
        tapes = tapes_in(program)
        assert tapes is not None
        self.tapes, self.leaves = tapes, tapes.sources[key]
        span = Span.of(program.body, tape, key)
        _, self.target, _, self.cotangent, self.zeros = span.sweep.args
        self.sources = [leaf.value for leaf in self.leaves]
        self.targets = list(pullback.leaves(self.target)) if self.cotangent.type.only(NONE) else [self.target]
        recorded = {op.key for op in span.recorded}
        self._computing = [
            op for op in span.recorded if op.rule is not None and not isinstance(op.rule, ContainerLiteral)
        ]
        self._computed = {result for op in self._computing for result in op.results if self.heap.is_active(result.type)}
        self._view(span, recorded)
        self._flow_through_all = self.activity
        if idle := self._missing_rules_off_every_path():
            self._view(span, recorded - idle)
        if span.sweep.function == ROW:
            self.activity.selected = self.activity.possible
        self.watches = self.span.markers(WATCH)
        self.walked = self._found_by_identity()
        self.storage = AdjointStorage(self.function, self.heap, self.activity, program.entries, self.walked, ())

    def _view(self, span: Span, recorded: set[object]) -> None:
        link_definitions(self.program.body)
        self.function = as_recorded(self.program.body, recorded)
        link_definitions(self.function)
        self.span = Span.of(self.function, span.tape, span.sweep.key)
        self.activity = Activity(self.function, self.heap, self.targets, certain=True)

    def _missing_rules_off_every_path(self) -> set[object]:
        """An op may be active for the sake of another tape, or of a value that is watched and not asked for."""
        recorded, origins = self.span.recorded, self.sources
        if any(op.rule is Role.CALL for op in recorded):
            return set()
        if not all(source.type.only(NUMBER) and not named_sources.is_loaded(source) for source in origins):
            origins = [*origins, *self._origins]
        missing = [op for op in recorded if isinstance(op.rule, Diagnostic)]
        return {op.key for op in missing if not any(self.activity.first_source(arg, origins) for arg in op.args)}

    @cached_property
    def _origins(self) -> list[Value]:
        """The values at which this tape begins to follow a number."""
        reads = [op.result for op in self.span.recorded if op.rule is READ]
        return [*reads, *(op.args[1] for op in self.span.markers(WATCH))]

    def is_tracked(self, value: Value) -> bool:
        """Whether the block made it from what this tape watches. It may be active for another's sake."""
        if value not in self._computed or any(op.rule is Role.CALL for op in self._computing):
            return value in self._computed
        return self._flow_through_all.first_source(value, self._origins) is not None

    def _found_by_identity(self) -> list[Value]:
        """The values that are walked at run time, or whose memory has another name that the sweep could miss."""
        outer = [value for value in Region(tuple(self.span.nodes)).free if value.type.may_be(ARRAY)]
        made = {result for op in self.span.ops if op.effects.allocates for result in op.results}
        last_watch = max(map(self.span.ops.index, self.watches), default=0)
        early_views = [op.result for op in self.span.ops[:last_watch] if is_view(op)]

        def is_alone(array: Value, others: list[Value]) -> bool:
            return all(other is array or array.type.sites.isdisjoint(other.type.sites) for other in others)

        def has_one_name(array: Value) -> bool:
            if array in outer:
                return is_alone(array, [*outer, *early_views])
            is_own = array in made and len(array.type.sites) == 1
            return (is_own or array in self._unaliased_views) and is_alone(array, early_views)

        asked = [*self.sources, *(op.args[1] for op in self.watches)]
        nested = [each for each in self.targets if not each.type.only(NUMBER)]
        return [*nested, *(each for each in asked if not (each.type.only(NUMBER) and has_one_name(each)))]

    @cached_property
    def _unaliased_views(self) -> set[Value]:
        """The sources that are views made in the span, of an array that nothing else there reads."""
        views = [each for each in self.sources if each.op in self.span.ops and is_view(each.op)]
        return {view for view in views if not self._shares_adjoint(view)}

    def _shares_adjoint(self, view: Value) -> bool:
        while view.op is not None and view.op in self.span.ops and is_view(view.op):
            base = view.op.args[0]
            if any(base in op.args and op is not view.op and op.rule is not None for op in self.span.ops):
                return True
            view = base
        return False

    # What the block may have made

    @cached_property
    def _made(self) -> set[AllocationSite | None]:
        computing = self._computing
        made = {op.effects.allocates for op in computing if not self._computed.isdisjoint(op.results)}
        made.update(site for op in computing if op.rule in WRITES for site in self._first_written(op))
        return made | ({self.heap.unknown} if any(op.rule is Role.CALL for op in computing) else set())

    def _first_written(self, write: Op) -> list[AllocationSite]:
        is_active = self.activity.is_active(write.args[-1])
        return [site for site in array_sites(write.args[0].type) if is_active and site not in self._watched]

    @cached_property
    def _watched(self) -> set[AllocationSite]:
        return set(self.heap.reachable(op.args[1].type for op in self.watches))

    @cached_property
    def _given_floats(self) -> set[AllocationSite]:
        """The containers that are given a float which the block computed."""
        defined = {result for node in Region(tuple(self.span.nodes)).walk() for result in node.results}
        watched = {op.args[1] for op in self.watches}

        def is_computed(item: Value) -> bool:
            return item in defined and item not in watched and item.type.active and not named_sources.is_loaded(item)

        sites = {self.heap.unknown} & self._made
        for op in self.span.ops:
            if isinstance(op.rule, ContainerLiteral) and any(map(is_computed, op.args)):
                sites |= op.result.type.sites
            elif op.rule is Role.STORE and is_computed(op.args[-1]):
                sites |= op.effects.writes
        return {site for site in sites if site is not None}

    def made_in(self, source: Value) -> str:
        """What `runtime.gradient_tape.gradient_of` is told of a source."""
        held = set(self.heap.reachable([source.type]))
        return "floats" if held & self._given_floats else "arrays" if held & self._made else ""

    # Errors

    def diagnostics(self) -> Iterator[Diagnostic]:
        swept, request = Region(tuple(self.span.nodes)), self.program.request
        reads = [op for op in self.span.recorded if op.rule is READ]
        named = dict(self.leaves) | {op.result: watching.spelling(op.args[1]) or "Variable" for op in reads}
        yield from diagnostics.missing_rules(swept, self.activity, named, "the target of the gradient", request)
        yield from diagnostics.unsafe_views(swept, self.activity, self.storage)
        yield from obstacles(self.span, self.function, self.activity)
        yield from self._unclear_sources()

    def _unclear_sources(self) -> Iterator[Diagnostic]:
        origin = self.span.sweep.origin or self.span.tape.origin
        watched = [op.args[1] for op in self.watches]
        written = {site for op in self.span.recorded if op.rule in WRITES for site in op.effects.writes}
        for source, name in self.leaves:
            held = {site for site in self.heap.reachable([source.type]) if site.cls is np.ndarray}
            if held & self._made & written:
                advice = f"Which of its values is meant? Go on with `{name} = {name}.copy()` after the last write."
                yield Diagnostic(f"the source `{name}` is computed in the block, and written in place", origin, advice)
            elif held & self._made and self.storage.in_memory(source) and self._shares_adjoint(source):
                advice = "Its gradient would include the other uses of that array. Make it a `.copy()`."
                yield Diagnostic(f"the source `{name}` is a view of an array that the block also uses", origin, advice)
            holders = source.op.effects.reads if source.op and _is_in_slot(source) and source not in watched else ()
            if source.type.only(NUMBER) and not self._given_floats.isdisjoint(holders):
                yield Diagnostic(gradient_tape.STORED_FLOAT[0], origin, gradient_tape.STORED_FLOAT[1])
        for op in self.watches:
            if self.storage.by_identity(self.tapes.holdings.out_of_reach.get(op.args[1], ())):
                advice = "Reads from there would not count. Watch it before it is stored, or watch what holds it."
                yield Diagnostic(
                    "this float was stored in a container before it was watched", op.origin or origin, advice
                )


class Sweep:
    """Builds the nodes. `Plan` must be the last that was made, since values point at its view of the ops."""

    def __init__(self, plan: SweepPlan, taken: Outputs) -> None:
        self.plan, self.span, self.taken = plan, plan.span, taken
        self.r = ReverseMode(plan.program.setting, plan.activity, plan.storage)
        self.s = self.r.s
        self.seen = Value(OPAQUE, "seen")
        self.trails = {
            source: Trail(self.r, source, self.span.nodes)
            for source in plan.sources
            if (local_sources.has_plain_adjoint(self.r, source) and not _is_in_slot(source))
            or source.type.may_be(SCALAR | ANY)
        }

    def run(self) -> Sweep:
        r, s, plan, marker = self.r, self.s, self.plan, self.span.sweep
        answers = Once(r)
        s.origin, s.statement = marker.origin, r.undone(marker.statement)
        s.add(Op(function=Shadows, results=(r.shadows,), effects=Effects(allocates=s.heap.unknown)))
        s.add(Op(function=syntax.make_dict, results=(self.seen,), effects=Effects(allocates=s.heap.unknown)))
        self._set_marks(partial(answers.offer, self._gradients))
        nodes = local_sources.with_trails(r, self.span.nodes, list(self.trails.values()))
        with s.at(marker.key), r.undoing(Region(tuple(nodes))):
            for trail in self.trails.values():
                trail.begin()
            for target in filter(plan.activity.is_active, plan.targets):
                seed = target if target.type.only(NUMBER) else boundary.as_it_is(s, target)
                cotangent = Const(None) if plan.cotangent.type.only(NONE) else plan.cotangent
                pullback.seed(r, target, seed, cotangent)
            r.emit_adjoint(nodes)
            s.origin, s.statement = marker.origin, marker.statement
            answers.offer(self._gradients)
        if s.diagnostics:
            raise refusal(s.diagnostics)
        for position, result in enumerate(marker.results):
            result.name = result.name or "grad_" + re.sub(r"\W+", "_", plan.leaves[position].name).strip("_")
            self._hand_over(answers.kept(position), result)
        return self

    def _hand_over(self, gradient: Value, result: Value) -> None:
        """The code after the sweep knows the gradient as `result`, in memory that it may write."""
        nodes, made = self.s.nodes, gradient.op
        if made is not None and made.function is gradient_tape.gradient_of and made in nodes:
            nodes[nodes.index(made)] = defining(replace(made, results=(result,)))
        else:
            marker = replace(self.span.sweep, key=object(), effects=OBSERVABLE)
            nodes.append(replace(marker, function=syntax.same, args=(gradient,), results=(result,)))

    def _set_marks(self, finish: Callable[[], object]) -> None:
        marks, names = self.r.marks, {name for trail in self.trails.values() for name in trail.names}
        for op in self.span.ops:
            if op.rule is not Role.SAME and not names.isdisjoint(op.results):
                marks[op.key] = partial(self._at_definition, op)
        marks.update({op.key: partial(self._at_watch, op) for op in self.plan.watches})
        if self.s.request.order == 1:  # text that is read again gives the front end less to follow without this
            reads = [
                op
                for op in self.span.recorded
                if op.rule is READ and local_sources.has_plain_adjoint(self.r, op.result)
            ]
            marks.update({op.key: partial(self._at_read, op) for op in reads})
        marks.update({op.key: finish for op in self.span.markers(RESET)})

    def _at_definition(self, op: Op) -> None:
        for trail in self.trails.values():
            for result in filter(trail.names.__contains__, op.results):
                if self.plan.is_tracked(result):
                    trail.look(result)
                trail.end(result)

    def _at_read(self, op: Op) -> None:
        self._at_definition(op)
        d, reached = self.r.take(op.result)

        def keep() -> None:
            args = [self.seen, op.args[1], self.taken.fresh(self.s, d, op.result)]
            self.s.emit_many(gradient_tape.see_read, args, [], effects=OBSERVABLE)

        self.r.when(reached, keep)

    def _at_watch(self, op: Op) -> None:
        """Take the adjoint of a value where it is watched.

        Only the uses after `watch` count, and those are all that the sweep has undone when it comes there.
        """
        r, value = self.r, op.args[1]
        if _is_in_slot(value) and value.op is not None:
            holder, key = operands.slot_of(r, value.op)
            adjoint = r.take(value)
            r.when(adjoint.reached, lambda: r.on_table("add", holder, key, adjoint.value))
            self._note(gradient_tape.see_slot, holder, key)
        for trail in self.trails.values():
            if value in trail.names:
                trail.look(value)
        if value.type.may_be(OBJECT | ANY) or r.storage.in_table(value):
            self._note(gradient_tape.see_watched, r.in_forward(op, nests.Nest, [value], OPAQUE))

    def _note(self, function: Callable[..., None], *args: Value) -> None:
        self.s.emit_many(function, [self.seen, self.r.shadows, *args], [], effects=OBSERVABLE)

    def _gradients(self) -> Sequence[Value]:
        return [self._gradient(source) for source in self.plan.sources]

    def _gradient(self, source: Value) -> Value:
        r, plan = self.r, self.plan
        d: Value = Const(None)
        if _is_in_slot(source) and source.op is not None:
            d = self.s.emit(
                gradient_tape.seen_in_slot, [self.seen, *operands.slot_of(r, source.op)], OPAQUE, effects=OBSERVABLE
            )
        elif local_sources.has_plain_adjoint(r, source):
            return self.taken.gradient(self.s, self.trails[source].adjoint, source, plan.zeros)
        elif source in self.trails:
            d = r.optional(self.trails[source].adjoint)
        args = [source, d, self.span.sweep.args[0], self.seen, r.shadows, Const(plan.made_in(source)), plan.zeros]
        return self.s.emit(gradient_tape.gradient_of, args, OPAQUE, effects=OBSERVABLE)


def _is_in_slot(value: Value) -> bool:
    """A float that was read from a container or a global has the adjoint of its slot, which other reads add to."""
    return named_sources.is_loaded(value) and value.type.may_be(SCALAR | ANY)
