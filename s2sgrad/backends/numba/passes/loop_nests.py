"""Write fused maps as scalar loops. An array that one nest makes and uses shrinks to a row, or to a variable.

map i: t[i] = sin(x[i])          for i in range(n):
map i: y[i] = t[i] * t[i]   ->       t = sin(x[i])
                                     y[i] = t * t
"""

from __future__ import annotations

import contextlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, Affine, Equalities
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import Builder, SameLength
from s2sgrad.backends.numba.ir.maps import Map
from s2sgrad.backends.numba.ir.strided import Track, View
from s2sgrad.backends.numba.ir.values import variable
from s2sgrad.backends.numba.lower.dispatch import Operations
from s2sgrad.backends.numba.passes.dependence import are_disjoint
from s2sgrad.backends.numba.passes.fusion import Nest, fuse
from s2sgrad.backends.numba.passes.parallelize import Shared, Threading, share
from s2sgrad.backends.numba.routines import instructions, pools, threads
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, UNDEFINED, Const, Loop, Node, Op, Region, Value, defining

_COUNTERS = "ijklmn"

Spot = tuple[Value, tuple[Track, ...]]
"""One element of a grid, in the present trip of the loops."""


def separate_overlaps(b: Builder, region: Region, aliases: Aliases) -> Region:
    """NumPy reads all of an operand before it writes any of the target, so an operand that may overlap is copied."""

    def overlaps(source: View, target: View) -> bool:
        if source.grid is target.grid:
            return source.tracks != target.tracks and not are_disjoint(source.tracks, target.tracks)
        return aliases.may_overlap(source.grid, target.grid)

    with b.into([]) as nodes:
        for node in region.nodes:
            if isinstance(node, Map) and node.target is not None and not node.ordered:
                b.origin, b.statement = node.origin, node.statement
                target = node.target
                sources = [maps.copied(b, each) if overlaps(each, target) else each for each in node.sources]
                node = replace(node, sources=tuple(sources))
            nodes.append(node.map_regions(lambda inner: separate_overlaps(b, inner, aliases)))
    return replace(region, nodes=tuple(nodes))


def write_loops(
    b: Operations, region: Region, aliases: Aliases, setting: Threading, outer: Equalities | None = None
) -> Region:
    """The region with no map left in it. `outer` holds the lengths that were checked on the way to it."""
    private = _private_grids(b, region)
    nodes = _without_unread(region, private)
    eventual = Equalities(outer)
    for node in nodes:
        if isinstance(node, SameLength):
            eventual.learn(*node.lengths)
    scheduled = fuse(nodes, aliases, eventual) if any(isinstance(node, Map) for node in nodes) else list(nodes)
    with b.into([]) as written:
        b.equalities = Equalities(outer)
        _Writer(b, aliases, _dropped_axes(b, scheduled, private), setting).items(scheduled, may_share=True)
    return replace(region, nodes=tuple(written))


def _private_grids(b: Builder, region: Region) -> set[Value]:
    """The grids that this region makes, and uses only as the sources and targets of its own maps."""
    private = {result for node in region.nodes for result in node.results if result in b.fresh} - set(region.results)
    for node in region.nodes:
        private.difference_update(node.body.free if isinstance(node, Map) else node.free)
        if isinstance(node, Map) and node.ordered and node.target is not None:
            private.discard(node.target.grid)
    return private


def _without_unread(region: Region, private: set[Value]) -> list[Node]:
    read, kept = set(region.results), []
    for node in reversed(region.nodes):
        if isinstance(node, Map) and not node.raises:
            made = {*node.results} if node.target is None else {node.target.grid} & private
            if made and read.isdisjoint(made):
                continue
        read.update(node.free)
        kept.append(node)
    return kept[::-1]


def _views(node: Map) -> tuple[View, ...]:
    return node.sources if node.target is None else (*node.sources, node.target)


def _dropped_axes(b: Builder, scheduled: Sequence[Node | Nest], private: set[Value]) -> dict[Value, set[int]]:
    """For each private grid, the axes along which only one element is in use at a time."""
    uses: dict[Value, list[tuple[tuple[Nest, ...], View]]] = defaultdict(list)

    def visit(items: Sequence[Node | Nest], path: tuple[Nest, ...]) -> None:
        for item in items:
            if isinstance(item, Nest):
                visit(item.items, (*path, item))
            elif isinstance(item, Map):
                for view in _views(item):
                    uses[view.grid].append((path, view))

    def dropped(grid: Value) -> Iterator[int]:
        paths, views = zip(*uses[grid], strict=True)
        alike = [axis for axis, track in enumerate(views[0].tracks) if all(v.tracks[axis] == track for v in views)]
        for depth, nests in enumerate(zip(*paths, strict=False)):
            axis = next((axis for axis in alike if views[0].tracks[axis].axis == depth), None)
            if axis is None or len(set(nests)) > 1:
                break
            yield axis
        fixed = [axis for axis in alike if views[0].tracks[axis].axis is None]
        yield from (axis for axis in fixed if b.fresh[grid].shape[axis] == ONE)

    visit(scheduled, ())
    return {grid: set(dropped(grid)) for grid in uses if grid in private}


class _Writer:
    def __init__(self, b: Operations, aliases: Aliases, dropped: dict[Value, set[int]], setting: Threading) -> None:
        self.b, self.aliases, self.dropped, self.setting = b, aliases, dropped, setting
        self.waiting: dict[Value, Op] = {}
        """The allocations of grids that have shrunk, which wait for the nest that uses them."""
        self.position: list[Affine] = []
        self.variables: dict[Spot, Value] = {}
        """The elements that need no memory, and those that a loop is summing."""
        self.cached: dict[Spot, Value] = {}
        """The elements that this trip has loaded or set since its last inner loop."""
        self.unstored: dict[Spot, View] = {}

    def items(self, items: Sequence[Node | Nest | Shared], *, may_share: bool = False) -> None:
        for item in items:
            if isinstance(item, Map):
                self._allocate([item])
                self._point(item)
            elif isinstance(item, Shared):
                self._flush()
                self._chunks(item)
            elif not isinstance(item, Nest):
                self._flush()
                self._other(item)
            elif may_share and (shared := self._shared(item)) is not None:
                self.items(shared)
            else:
                self._allocate(item.maps)
                self._loop(item)
        self._flush()

    def _other(self, node: Node) -> None:
        b = self.b
        if isinstance(node, SameLength):
            b.equalities.learn(*node.lengths)
        if isinstance(node, Op) and node.function is pools.empty:
            if self.dropped.get(node.result):
                self.waiting[node.result] = node
                return
            node.result.name = node.result.name or ("temporary" if b.fresh[node.result].shape else None)
        setting = self.setting.inside(node)
        b.nodes.append(node.map_regions(lambda inner: write_loops(b, inner, self.aliases, setting, b.equalities)))

    def _rows(self, users: Sequence[Map]) -> dict[Value, Sequence[Affine]]:
        """The grids of these maps that wait for memory, and what is left of their shapes."""
        grids = dict.fromkeys(view.grid for each in users for view in _views(each) if view.grid in self.waiting)
        shapes = {
            grid: [length for axis, length in enumerate(self.b.fresh[grid].shape) if axis not in self.dropped[grid]]
            for grid in grids
        }
        for grid in grids:
            grid.name = grid.name or ("temporary" if shapes[grid] else None)
        return {grid: shape for grid, shape in shapes.items() if shape}

    def _allocate(self, users: Sequence[Map]) -> None:
        for grid, shape in self._rows(users).items():
            node = self.waiting.pop(grid)
            self.b.nodes.append(defining(replace(node, args=(*node.args[:2], self.b.shape_of(shape)))))

    # Loops

    def _shared(self, nest: Nest) -> Sequence[Node | Nest | Shared] | None:
        if not self.setting.is_worth_sharing(nest):
            return None
        views = (view for each in nest.maps for view in _views(each))
        temporary = {
            view.grid for view in views if any(view.tracks[axis].axis == 0 for axis in self.dropped.get(view.grid, ()))
        }
        rows = {grid: shape for grid, shape in self._rows(nest.maps).items() if grid in temporary}
        shared = share(self.b, nest, self.aliases, temporary, rows)
        for grid in rows if shared else ():
            del self.waiting[grid]
        return shared

    def _chunks(self, shared: Shared) -> None:
        b, nest = self.b, shared.nest
        self._allocate(nest.maps)
        self._length(nest)
        args = b.memory, b.request_for_threads(), shared.count
        halves = contextlib.nullcontext() if shared.half is None else b.repeating(shared.half, range, Const(2))
        with halves, b.repeating(shared.chunk, threads.chunks, *args):
            self.items(shared.start)
            self._loop(nest, shared.limits)
            self._flush()

    def _length(self, nest: Nest) -> Affine:
        b, depth = self.b, len(self.position)
        b.origin, b.statement = nest.maps[0].origin, None
        for each in nest.maps:
            b.equate(nest.maps[0].shape[depth], each.shape[depth])
        return nest.maps[0].shape[depth]

    def _loop(self, nest: Nest, limits: Sequence[Value] = ()) -> None:
        b, depth, length = self.b, len(self.position), self._length(nest)
        totals = self._start_totals(nest)
        updated = (self._spot(each.target) for each in nest.maps if each.target is not None)
        spots = [spot for spot in dict.fromkeys(updated) if spot in self.variables]
        initial = [self.variables[spot] for spot in spots]
        carried = [
            Value(value.type.widened(), spot[0].name or "total") for spot, value in zip(spots, initial, strict=True)
        ]
        outer, counter = dict(self.variables), variable(np.int64, _COUNTERS[depth])

        self.variables.update(zip(spots, carried, strict=True))
        self.position.append(Affine.of(counter))
        with b.into([]) as nodes:
            self.items(nest.items)
        self.position.pop()

        final = [value.twin() for value in carried]
        body = Region(tuple(nodes), tuple(self.variables[spot] for spot in spots), (counter, *carried))
        is_plain = all(len(each.shape) == depth + 1 and each.is_parallel for each in nest.maps)
        sequence = b.call(range, instructions.lanes if is_plain else range, *(limits or [b.spell(length)]))
        b.nodes.append(
            Loop(args=(sequence, UNDEFINED, *initial), regions=(body,), results=tuple(final), origin=b.origin)
        )
        self.variables = outer | dict(zip(spots, final, strict=True))
        for spot, view in totals.items():
            self._set(view, self.variables.pop(spot))

    def _start_totals(self, nest: Nest) -> dict[Spot, View]:
        """An element of memory that every trip of an innermost loop updates is kept in a variable meanwhile."""
        depth, totals = len(self.position), {}
        for each in nest.maps:
            if each.target is None or len(each.shape) > depth + 1 or self._spot(each.target) in self.variables:
                continue
            if all(track.axis != depth for track in each.target.tracks):
                totals[self._spot(each.target)] = each.target
                self.variables[self._spot(each.target)] = self._get(each.target)
                self.unstored.pop(self._spot(each.target), None)
        self._flush()
        return totals

    # Elements

    def _point(self, node: Map) -> None:
        b = self.b
        b.origin, b.statement = node.origin, node.statement
        if node.indexed or node.ordered:
            self._flush()
        given = [*map(self._get, node.sources), *map(b.spell, self.position)]
        body = replace(node.body, params=()).substitute(dict(zip(node.body.params, given, strict=True)))
        b.nodes += body.nodes
        if node.indexed or node.ordered:
            self._flush()
        if node.target is not None:
            new = body.results[0]
            if node.combine is not None:
                new = b.apply(
                    node.target.dtype, self._combination(node.combine, node.target), self._get(node.target), new
                )
            if new.op is not None and self._is_variable(node.target):
                new.name = new.name or node.target.grid.name
            self._set(node.target, new)
        elif node.results:
            b.do(syntax.same, body.results, PURE, node.results)

    def _combination(self, combine: Any, target: View) -> Any:
        is_total = all(track.axis != len(self.position) - 1 for track in target.tracks) and bool(self.position)
        return (
            instructions.summed
            if combine is operator.add and is_total and issubclass(target.dtype, np.inexact)
            else combine
        )

    def _shrunk(self, view: View) -> View:
        dropped = self.dropped.get(view.grid, ())
        return replace(view, tracks=tuple(track for axis, track in enumerate(view.tracks) if axis not in dropped))

    def _spot(self, view: View) -> Spot:
        return view.grid, self._shrunk(view).tracks

    def _is_variable(self, view: View) -> bool:
        return self._spot(view) in self.variables or (view.grid in self.dropped and not self._spot(view)[1])

    def _get(self, view: View) -> Value:
        spot = self._spot(view)
        if self._is_variable(view):
            return self.variables[spot]
        if spot not in self.cached:
            self._store(self._rivals(spot))
            self.cached[spot] = self.b.load(self._shrunk(view), self.position)
        return self.cached[spot]

    def _set(self, view: View, new: Value) -> None:
        spot = self._spot(view)
        if self._is_variable(view):
            self.variables[spot] = new
            return
        rivals = self._rivals(spot)
        self._store(rivals)
        self.cached = {each: value for each, value in self.cached.items() if each not in rivals} | {spot: new}
        self.unstored[spot] = view

    def _rivals(self, spot: Spot) -> list[Spot]:
        """The cached elements that may be this one under another name."""

        def may_be_same(other: Spot) -> bool:
            if other[0] is spot[0]:
                return not are_disjoint(other[1], spot[1], len(self.position))
            return bool(self.aliases.may_overlap(other[0], spot[0]))

        return [other for other in self.cached if other != spot and may_be_same(other)]

    def _store(self, spots: Sequence[Spot]) -> None:
        for spot in spots:
            if spot in self.unstored:
                self.b.store(self._shrunk(self.unstored.pop(spot)), self.position, self.cached[spot])

    def _flush(self) -> None:
        self._store(list(self.unstored))
        self.cached = {}
