"""Turn loops over elements into maps, so that they are fused, vectorised and shared as array code is.

    for i in range(n):         if 0 <= n <= min(len(x), len(y)), and n is not small:
        y[i] = a * x[i]   ->       map i: y[i] = a * x[i]
                               else: the loop as it was

Each write then runs for all trips before the next begins. The loops stay, for the calls in which they have few trips or
an index is out of bounds, or counts from the end. Any other error is found afterwards, and left to Python.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine, Length, Unknown
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import DEOPTIMIZES_LATER, Builder
from s2sgrad.backends.numba.ir.strided import Track, View
from s2sgrad.backends.numba.ir.values import LoweredValue, storage_of
from s2sgrad.backends.numba.lower.control_flow import Lowering
from s2sgrad.backends.numba.passes import edges
from s2sgrad.backends.numba.passes.dependence import are_disjoint
from s2sgrad.backends.numba.passes.loop_analysis import Reading
from s2sgrad.backends.numba.passes.steps import Access, Irregular, Margins, Record, Step, extent
from s2sgrad.backends.numba.routines import vector_math
from s2sgrad.ir.nodes import Const, If, Loop, Node, Region, Value, defining, is_constant

_FEWEST_TRIPS = 12
"""Vectorising pays only if each innermost loop makes so many trips."""
_MOST_OPS = 1000
"""A longer kernel takes long enough to compile with one version of each loop."""
_MOST_AXES = 4


def vectorize(b: Lowering, kernel: Region, aliases: Aliases) -> Region:
    def visit(region: Region) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            versions = _versions(b, node, aliases) if isinstance(node, Loop) else None
            nodes += versions or [node.map_regions(visit)]
        return replace(region, nodes=tuple(nodes))

    return visit(kernel) if sum(1 for _ in kernel.ops()) <= _MOST_OPS else kernel


def _versions(b: Lowering, loop: Loop, aliases: Aliases) -> list[Node] | None:
    """A choice between maps and the loop, between the loops over its margins."""
    margins: dict[object, Margins] = {}
    while True:
        try:
            with b.into([]) as nodes:
                b.origin, b.statement = loop.origin, None
                split = edges.Split(b, loop, margins.get(loop.key, Margins()))
                reading = Reading(b, split.middle, margins)
                _write_choice(b, split.middle, reading, aliases)
                split.finish()
        except edges.Narrower as narrower:
            margins[narrower.key] = narrower.margins
        except Irregular:
            return None
        else:
            b.array_ops += 1
            b.taped += [*reading.taped, *split.taped]
            return nodes


def _write_choice(b: Lowering, loop: Loop, reading: Reading, aliases: Aliases) -> None:
    may_fail = not is_constant(reading.has_failed, False)
    accesses = [step for step in reading.steps if isinstance(step, Access)]
    if (may_fail or reading.checks) and not b.once:
        raise Irregular
    if not _gains(reading, accesses) or not _are_independent(b, accesses, aliases):
        raise Irregular
    condition = _condition(b, reading)
    with b.into(reading.allocations) as fast:
        writing = _Writing(b, reading, aliases)
        results = list(map(writing.final, reading.results))
        if may_fail:
            b.require(b.call(np.bool_, operator.not_, writing.final(reading.has_failed)))
    arms = Region(tuple(fast), tuple(results)), edges.seldom(loop)
    b.nodes.append(If(args=(condition,), regions=arms, results=loop.results, origin=loop.origin))


def _gains(reading: Reading, accesses: Sequence[Access]) -> bool:
    """Rows that are added to at an index are left to the innermost loop alone."""
    if any(each.writes and each.places and each.tracks[-1].axis == len(each.path) - 1 for each in accesses):
        return False
    is_costly = any(step.value.op and step.value.op.function in vector_math.TWINS for step in reading.steps)
    return is_costly or _run_along_rows(accesses) or any(each.places for each in accesses)


def _condition(b: Builder, reading: Reading) -> Value:
    paths = dict.fromkeys(step.path for step in reading.steps if step.path)
    innermost = [path[-1] for path in paths if not any(path[-1] in other[:-1] for other in paths)]
    if not 0 < max(map(len, paths), default=0) <= _MOST_AXES:
        raise Irregular
    tightest: dict[Affine, int] = {}
    for number in (*(axis.length - _FEWEST_TRIPS for axis in innermost), *reading.naturals):
        if (number.literal or 0) < 0:
            raise Irregular
        if not b.is_natural(number):
            unknowns = number - number.constant
            tightest[unknowns] = min(tightest.get(unknowns, number.constant), number.constant)

    def test(unknowns: Affine, constant: int) -> Value:
        lesser = Affine(-constant, tuple((unknown, -factor) for unknown, factor in unknowns.terms if factor < 0))
        return b.compare(operator.ge, b.spell(unknowns + lesser + constant), b.spell(lesser))

    tests = [*dict.fromkeys(reading.conditions), *itertools.starmap(test, tightest.items())]
    return reduce(lambda first, second: b.call(np.bool_, operator.and_, first, second), tests or [Const(True)])


def _run_along_rows(accesses: Sequence[Access]) -> bool:
    """Whether one of the loops only goes from an element to the next. Vector code gains nothing on scattered ones."""
    deepest = max((len(each.path) for each in accesses), default=0)
    inner = [each.tracks for each in accesses if len(each.path) == deepest]
    leaping = {track.axis for tracks in inner for track in tracks if track is not tracks[-1] or abs(track.step) > 1}
    return bool(set(range(deepest)) - leaping)


def _may_meet(b: Builder, first: Access, second: Access, aliases: Aliases) -> bool:
    if first.is_private or second.is_private:
        return False
    if first.grid is not second.grid:
        return bool(aliases.may_overlap(first.grid, second.grid))
    for own, other in zip(first.tracks, second.tracks, strict=True):
        (low, high), (least, most) = extent(own, first.path), extent(other, second.path)
        if b.is_natural(least - high - 1) or b.is_natural(low - most - 1):
            return False
    return not are_disjoint(first.tracks, second.tracks)


def _are_independent(b: Builder, accesses: Sequence[Access], aliases: Aliases) -> bool:
    """Whether two uses of one element, unless both read or both add, lie in one trip of the loops that they share."""
    for first, second in itertools.combinations_with_replacement(accesses, 2):
        if not (first.writes or second.writes) or (first.combine and second.combine):
            continue
        if _may_meet(b, first, second, aliases):
            shared = sum(own is other for own, other in zip(first.path, second.path, strict=False))
            pairs = zip(first.tracks, second.tracks, strict=True) if first.grid is second.grid else ()
            if not {own.axis for own, other in pairs if own == other} >= set(range(shared)):
                return False
    return True


class _Writing:
    """One map for each write, which computes all that it needs; but for the values that go through memory."""

    def __init__(self, b: Builder, reading: Reading, aliases: Aliases) -> None:
        self.b, self.reading = b, reading
        self.stored: dict[Value, Access] = {}
        self.computed: set[Value] = set()
        self.gathered = {
            step.value: step for step in reading.steps if isinstance(step, Access) and step.places and not step.writes
        }
        accesses = [step for step in reading.steps if isinstance(step, Access)]
        most_axes = max([1, *(_count_axes(each) for each in accesses if not each.is_private)])
        if any(_count_axes(each) > most_axes for each in accesses):  # no new array has more axes than the loops' own
            raise Irregular
        shared = {value for value in self._shared() if len(reading.varying[value]) <= most_axes}
        for position, step in enumerate(reading.steps):
            b.origin, b.statement = step.source.origin, step.source.statement
            if isinstance(step, Record):
                self._map(step, step.source.args, partial(self._record, step.source))
            elif not isinstance(step, Access):
                if step.value in shared:
                    self._keep(step)
            elif step.writes:
                self._write(step)
            else:
                self.stored.update({} if step.places else {step.value: step})
                later = (each for each in reading.steps[position:] if isinstance(each, Access) and each.writes)
                if step.value in shared or any(_may_meet(b, step, each, aliases) for each in later):
                    if len(reading.varying[step.value]) > most_axes:
                        raise Irregular
                    self._keep(step)
        for step in reading.steps:
            if type(step) is Step and step.value in reading.checks.values() and step.value not in self.computed:
                self._map(step, [step.value], lambda _: None)

    def _shared(self) -> set[Value]:
        """The values that an op computes for an inner loop, or for writes that have no later value in common."""
        users: dict[Value, set[Step]] = defaultdict(set)
        shared = set()
        computed = (step for step in self.reading.steps if type(step) is Step and step.value.op)
        depths = {step.value: len(step.path) for step in (*computed, *self.gathered.values())}
        for step in reversed(self.reading.steps):
            needed, served = self._inputs(step.value), users[step.value]
            if isinstance(step, Record):
                needed, served = step.source.args, {step}
            elif isinstance(step, Access) and step.writes:
                needed, served = (step.value, *step.places), {step}
            for value in depths.keys() & needed if served else ():
                if depths[value] < len(step.path) or (users[value] and users[value] != served):
                    shared.add(value)
                users[value] |= served
        return shared

    def _inputs(self, value: Value) -> Sequence[Value]:
        return self.gathered[value].places if value in self.gathered else value.op.args if value.op else ()

    def final(self, value: Value) -> Value:
        if value not in self.reading.varying:
            return value
        self._keep(Step(path=(), value=value, source=self.reading.node))
        return maps.read_out(self.b, _view(self.stored[value], ()))

    def _keep(self, step: Step) -> None:
        depths, dtype = self.reading.varying[step.value], storage_of(step.value)
        grid = self.b.allocate(dtype, [axis.length for n, axis in enumerate(step.path) if n in depths]).grid
        grid.name = step.value.name
        tracks = tuple(Track(ZERO, 1, depth) for depth in sorted(depths))
        kept = Access(path=step.path, value=step.value, source=step.source, grid=grid, dtype=dtype, tracks=tracks)
        self._write(kept, [axis.length if n in depths else ONE for n, axis in enumerate(step.path)])
        self.stored[step.value] = kept

    def _write(self, target: Access, shape: Sequence[Affine] | None = None) -> None:
        b = self.b

        def scatter(value: Value, *places: Value) -> None:
            b.store(*_element(b, target, places), b.cast(value, target.dtype), maps.ITEM_ADDITIONS[target.combine])

        store = scatter if target.places else partial(b.cast, cls=target.dtype)
        self._map(target, [target.value, *target.places], store, shape)

    def _record(self, model: Node, *args: Value) -> None:
        self.b.nodes.append(defining(replace(model, args=args)))

    def _map(
        self, step: Step, wanted: Sequence[Value], finish: Callable[..., Any], shape: Sequence[Affine] | None = None
    ) -> None:
        b, needed, pending = self.b, set(), list(wanted)
        while pending:
            if (value := pending.pop()) in self.reading.varying and value not in needed:
                needed.add(value)
                pending += () if value in self.stored else self._inputs(value)
        self.computed |= needed
        in_order = [value for value in self.reading.varying if value in needed]
        sources = [value for value in in_order if value in self.stored]

        def compute(elements: Sequence[LoweredValue], positions: Sequence[Affine]) -> Any:
            own = {value: element.value for value, element in zip(sources, elements, strict=True)}
            at: dict[Unknown, Affine] = {axis.position: each for axis, each in zip(step.path, positions, strict=True)}
            for value in (value for value in in_order if value not in own):
                if (read := self.gathered.get(value)) is not None:
                    own[value] = b.load(*_element(b, read, [own.get(place, place) for place in read.places]))
                    continue
                if (op := value.op) is None:
                    number = self.reading.sums[value]
                    terms = (at.get(each, Affine.of(each)) * factor for each, factor in number.terms)
                    own[value] = b.spell(sum(terms, Affine(number.constant)))
                    continue
                function = vector_math.TWINS.get(op.function, op.function)
                effects = DEOPTIMIZES_LATER if function in vector_math.LIMITED else op.effects
                copy = op.clone((own.get(arg, arg) for arg in op.args), function=function, effects=effects)
                b.nodes.append(copy)
                own.update(zip(op.results, copy.results, strict=True))
            return finish(*(own.get(value, value) for value in wanted))

        shape = [axis.length for axis in step.path] if shape is None else shape
        operands = [LoweredValue.array(_view(self.stored[value], shape)) for value in sources]
        if isinstance(step, Access) and not step.places:
            maps.add_map(b, shape, operands, compute, _view(step, shape), step.combine)
        else:
            maps.add_map(b, shape, operands, compute, None, ordered=isinstance(step, Access))


def _count_axes(access: Access) -> int:
    return len({track.axis for track in access.tracks} - {None})


def _element(b: Builder, access: Access, places: Sequence[Value]) -> tuple[View, list[Affine]]:
    shape = [Affine.of(Length(access.grid, axis)) for axis in range(len(places))]
    return View.of(access.grid, access.dtype, shape), list(map(b.affine, places))


def _view(access: Access, shape: Sequence[Affine]) -> View:
    return View(access.grid, access.dtype, access.tracks, tuple(shape))
