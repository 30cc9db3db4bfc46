"""Which nests of loops may be cut into chunks for several threads, and what each chunk then needs of its own.

    for i in range(n):        for chunk in range(count), on any thread:
        total += x[i]    ->       totals[chunk] = the sum of its part of x
                              total += the sum of totals, in order

So it is with an array that the trips add to through an array of indices: each chunk but the first has one of its own.

The chunks depend on the lengths alone, and their sums are added in order. So the result is the same whichever threads
run them, and however many there are.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine, Length
from s2sgrad.backends.numba.ir import costs, maps
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.maps import ADDITIONS, Map
from s2sgrad.backends.numba.ir.strided import Track, View
from s2sgrad.backends.numba.ir.values import LoweredValue, storage_of, variable
from s2sgrad.backends.numba.passes.dependence import Access, Use, accesses, are_disjoint
from s2sgrad.backends.numba.passes.fusion import Nest, fuse
from s2sgrad.backends.numba.routines import instructions, linalg, threads
from s2sgrad.ir.editing import index_items
from s2sgrad.ir.nodes import Const, If, Loop, Node, Op, Region, Value

_NEVER = 99
_MANY_MAPS = 300
_GAP = 32
"""Elements between the memory of two chunks, so that they share no line of the cache."""
_ROWS_FOR_A_SUM = 8
"""With fewer rows, a chunk would spend too long on clearing and adding a sum of its own."""
_TERMS_FOR_AN_ELEMENT = 2
"""The same, for each element of an array that it adds to through indices."""


@dataclass(frozen=True)
class Threading:
    """Where a nest lies. Sharing one takes time to compile, so it is kept for those that may do most of the work.

    In a long kernel it saves time instead, since LLVM's grows faster than the length of a function.
    """

    least_axes: int
    """The most that any map has in the outermost loop around it, or in the kernel. Two are always enough."""
    least_depth: int
    """1 where only the nests inside loops count."""
    is_long: bool = False
    depth: int = 0

    @staticmethod
    def of(kernel: Region, *, beside_blas: bool) -> Threading:
        """The threads of BLAS keep the cores for a while after each call, so only a kernel's own loops outlast them."""
        loops = Region(tuple(node for node in kernel.walk() if isinstance(node, Loop)))
        if any(op.function in (linalg.multiply, linalg.solve) for op in kernel.ops()):
            return Threading(0, _NEVER)
        is_long = sum(isinstance(node, Map) for node in kernel.walk()) > _MANY_MAPS
        return Threading(_most_axes(kernel), int(beside_blas or _most_axes(loops) == _most_axes(kernel)), is_long)

    def inside(self, node: Node) -> Threading:
        if not isinstance(node, Loop):
            return self
        # Inside two loops, those are taken to run over the rows, and a row to be too short to share.
        return replace(self, least_axes=2 if self.depth else _most_axes(node.body), depth=self.depth + 1)

    def is_worth_sharing(self, nest: Nest) -> bool:
        """A point that finds its elements by an index takes as long as a short row."""
        least_axes = 1 if self.is_long or any(each.indexed for each in nest.maps) else min(self.least_axes, 2)
        return self.depth >= self.least_depth and _most_axes(Region(tuple(nest.maps))) >= least_axes


def _most_axes(region: Region) -> int:
    return max((len(node.shape) for node in region.walk() if isinstance(node, Map)), default=0)


@dataclass(frozen=True, eq=False)
class Shared:
    """A nest whose outermost loop runs in chunks."""

    count: Value
    chunk: Value
    half: Value | None
    """If neighbouring chunks add to the same rows, all run their first halves, and then all run their second."""
    start: Sequence[Node | Nest]
    """What each chunk, or each half, does first."""
    nest: Nest
    limits: Sequence[Value]


def share(
    b: Builder, nest: Nest, aliases: Aliases, temporary: Collection[Value], rows: dict[Value, Sequence[Affine]]
) -> list[Node | Nest | Shared] | None:
    """What takes the place of a nest. No trip leaves anything in the `temporary` grids, of which `rows` need memory."""
    reach = _reach(nest, aliases, temporary)
    if reach is None:
        return None
    sums = list(dict.fromkeys(_Sum.of(each) for each in nest.maps if _is_sum(each)))
    scattered = {op.args[0]: _added_to(b, op) for each in nest.maps if each.scattered for op in _writes(each)}
    b.origin, b.statement = nest.maps[0].origin, None
    with b.into([]) as before:
        count = _count(b, nest, temporary, max(2 * reach, _ROWS_FOR_A_SUM if sums else 1), [*scattered.values()])
        if count is None:
            return None
        chunk, half = variable(np.int64, "chunk"), variable(np.int64, "half") if reach else None
        turn, turns = Affine.of(chunk), Affine.of(count)
        turn, turns = (turn, turns) if half is None else (turn * 2 + Affine.of(half), turns * 2)
        stores = [_Store(b, each.target.dtype, each.shape, turns) for each in sums]
        stores += [_Store(b, b.fresh[grid].dtype, shape, turns) for grid, shape in rows.items()]
        spares = [_Store(b, view.dtype, view.shape, turns - 1) for view in scattered.values()]
    with b.into([]) as start:
        length = nest.maps[0].shape[0]
        limits = [b.call(np.int64, threads.border, *map(b.spell, (length, turn + n, turns))) for n in (0, 1)]
        own = {each: store.part(b, turn) for each, store in zip(sums, stores, strict=False)}
        for view in own.values():
            view.grid.name = "subtotal"
            maps.write(b, view, maps.number(0))
        for grid, store in zip(rows, stores[len(sums) :], strict=True):
            store.part(b, turn)
            start[-1] = replace(start[-1], results=(grid,))
        copies = {
            grid: _own_copy(b, scattered[grid], store, turn) for grid, store in zip(scattered, spares, strict=True)
        }
    with b.into([]) as after:
        wholes = zip((each.target for each in sums), stores, strict=False)
        for whole, store in (*wholes, *zip(scattered.values(), spares, strict=True)):
            parts = store.parts(b)
            target = whole.broadcast(parts.shape)
            maps.add_map(
                b, parts.shape, [LoweredValue.array(parts)], lambda given, _: given[0].value, target, operator.add
            )
    aliases.learn([*before, *(node for node in start if rows.keys().isdisjoint(node.results)), *after])
    shared = Shared(count, chunk, half, fuse(start, aliases, b.equalities), _retargeted(nest, own, copies), limits)
    return [*before, shared, *fuse(after, aliases, b.equalities)]


def _writes(node: Map) -> list[Op]:
    return [op for op in node.body.ops() if op.effects.writes]


def _added_to(b: Builder, write: Op) -> View:
    grid, index, term = write.args
    shape = [Affine.of(Length(grid, axis)) for axis in range(len(index_items(index)))]
    return b.fresh.get(grid) or View.of(grid, storage_of(term), shape)


def _own_copy(b: Builder, whole: View, store: _Store, turn: Affine) -> Value:
    """The grid that a chunk adds to: the whole itself for the first, and zeros for any other."""
    is_first = b.compare(operator.eq, b.spell(turn), Const(0))
    offset = b.product([b.natural(max, b.spell(turn - 1), Const(0)), store.stride])
    size = b.natural(instructions.select, is_first, Const(0), b.spell(b.product(whole.shape)))
    cleared = b.window(store.whole, offset, [size])
    cleared.grid.name = "spare"
    maps.write(b, cleared, maps.number(0))
    spare = b.window(store.whole, offset, whole.shape).grid
    chosen = variable(np.ndarray, "subtotal")
    b.nodes.append(If(args=(is_first,), regions=(Region((), (whole.grid,)), Region((), (spare,))), results=(chosen,)))
    return chosen


def _is_sum(node: Map) -> bool:
    """Whether every trip of the outermost loop adds to the same elements."""
    return node.combine in ADDITIONS and node.target is not None and all(t.axis != 0 for t in node.target.tracks)


def _reach(nest: Nest, aliases: Aliases, temporary: Collection[Value]) -> int | None:
    """How far apart two trips may be that add to one element. `None` if trips depend on each other in any other way."""
    if any(each.ordered and each.scattered is None for each in nest.maps):
        return None
    uses = {
        (access, _is_sum(each) and access.use is Use.ADD and access.tracks is not None): None
        for each in nest.maps
        for access in accesses(each)
        if access.grid not in temporary
    }
    reach = 0
    for (first, first_sums), (second, second_sums) in itertools.combinations_with_replacement(uses, 2):
        only_add = first.use is second.use is Use.ADD
        if first.use is second.use is Use.READ or (only_add and (first_sums or second_sums)):
            continue
        if only_add and first.grid is second.grid and first.tracks is second.tracks is None:
            continue
        if aliases.may_overlap(first.grid, second.grid):
            distance = _distance(first, second)
            if distance is None or (distance and not only_add):
                return None
            reach = max(reach, distance)
    return reach


def _distance(first: Access, second: Access) -> int | None:
    """A bound on the trips of the outermost loop between two uses of one element."""
    if first.grid is not second.grid or first.tracks is None or second.tracks is None:
        return None
    if are_disjoint(first.tracks, second.tracks):
        return 0
    pairs = zip(first.tracks, second.tracks, strict=True)
    gaps = [(a.start - b.start).literal for a, b in pairs if a.axis == b.axis == 0 and a.step == b.step != 0]
    return min((abs(gap) for gap in gaps if gap is not None), default=None)


def _count(
    b: Builder, nest: Nest, temporary: Collection[Value], least_rows: int, copied: Sequence[View]
) -> Value | None:
    """The number of chunks, or `None` where the code fixes lengths too small to share."""
    alike: dict[Hashable, list[Map]] = defaultdict(list)
    for each in nest.maps:
        alike[tuple(b.equalities.simplest(length).terms or length for length in each.shape)].append(each)
    work = sum((b.product(group[0].shape) * _cost(group, temporary) for group in alike.values()), ZERO)
    grains = b.integer(operator.floordiv, b.spell(work), Const(threads.GRAIN))
    length = b.spell(nest.maps[0].shape[0])
    most = length if least_rows == 1 else b.integer(operator.floordiv, length, Const(least_rows))
    if copied:
        points = sum((b.product(each.shape) for each in nest.maps if each.scattered is not None), ZERO)
        size = sum((b.product(view.shape) for view in copied), ONE) * _TERMS_FOR_AN_ELEMENT
        most = b.integer(min, most, b.integer(operator.floordiv, b.spell(points), b.spell(size)))
    if any(isinstance(limit, Const) and limit.value < 2 for limit in (grains, most)):
        return None
    return b.call(np.int64, threads.count_chunks, grains, most, name="count")


def _cost(alike: Sequence[Map], temporary: Collection[Value]) -> int:
    """The cost of one point of the maps."""
    grids = {access.grid for each in alike for access in accesses(each) if access.grid not in temporary}
    return costs.MEMORY * len(grids) + sum(costs.cost_of(op) for each in alike for op in each.body.ops())


@dataclass(frozen=True)
class _Sum:
    """The elements that a map adds to, as an array with an axis for each of the loops that tell them apart."""

    target: View
    axes: tuple[int, ...]

    @staticmethod
    def of(node: Map) -> _Sum:
        assert node.target is not None
        axes = tuple(sorted({track.axis for track in node.target.tracks if track.axis is not None}))
        ways = [Track(ZERO, 1, axes.index(n)) if n in axes else Track(ZERO) for n in range(len(node.shape))]
        return _Sum(node.target.along(ways, [node.shape[axis] for axis in axes]), axes)

    @property
    def shape(self) -> Sequence[Affine]:
        return self.target.shape


def _retargeted(nest: Nest, own: dict[_Sum, View], copies: dict[Value, Value]) -> Nest:
    def target(node: Map) -> View:
        return own[_Sum.of(node)].laid_over(_Sum.of(node).axes, node.shape)

    changed: dict[Node, Map] = {each: replace(each, target=target(each)) for each in nest.maps if _is_sum(each)}
    changed |= {each: replace(each, body=each.body.substitute(copies)) for each in nest.maps if each.scattered}

    def rebuilt(nest: Nest) -> Nest:
        items = [rebuilt(item) if isinstance(item, Nest) else changed.get(item, item) for item in nest.items]
        return Nest([changed.get(each, each) for each in nest.maps], items)

    return rebuilt(nest)


class _Store:
    """Memory with an array of one shape for each chunk."""

    def __init__(self, b: Builder, dtype: type, shape: Sequence[Affine], count: Affine) -> None:
        self.shape, self.count, self.stride = shape, count, b.product(shape) + _GAP
        self.whole = b.allocate(dtype, [self.count, self.stride])
        self.whole.grid.name = "stores"

    def part(self, b: Builder, chunk: Affine) -> View:
        return b.window(self.whole, b.product([chunk, self.stride]), self.shape)

    def parts(self, b: Builder) -> View:
        strides = (b.product(self.shape[axis:]) for axis in range(1, len(self.shape)))
        parts = b.window(self.whole, ZERO, [self.count, *self.shape], [self.stride, *strides])
        parts.grid.name = "subtotals"
        return parts
