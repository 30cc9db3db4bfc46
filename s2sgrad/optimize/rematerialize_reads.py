"""Read a part of an array again in the backward sweep, where nothing has overwritten it, instead of storing it.

    e = a[i, k]; tape.append((i, k, e))        e = a[i, k]; tape.append((i, k))
    ...                                   ->   ...
    d_f += d * e                               d_f += d * a[i, k]

Gaussian elimination reads `a[i, k]` and `a[k, j]` on each of n**3 trips, and never changes either afterwards. With
pivoting it does, but not before the loop over `i` has ended, so one copy of that row and that column serves all of it.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import dataclass, replace

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.affine import is_integer
from s2sgrad.analysis.dependence import Access, Writes, leading_items
from s2sgrad.analysis.ownership import root_of
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, defined_in, followed_by
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Loop, Node, Op, Region, Role, Value
from s2sgrad.ir.types import ARRAY, INERT, INT, OBJECT, SCALAR, AllocationSite, Size, Type
from s2sgrad.optimize.queries import saved_copy
from s2sgrad.runtime.nests import snapshot

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
_SLICE = Type(INERT, cls=slice)


@dataclass(frozen=True)
class _Source:
    """Where a read can be repeated: on the array itself, or on a copy that is taken when `loop` has ended."""

    read: Op
    saves_order: bool
    """Whether it takes less memory by a factor that grows with the problem."""
    loop: Loop | None = None


def read_again(function: Region, storage: AdjointStorage, *, native: bool) -> Region:
    """Repeat the reads that can be repeated. In `native` loops that is always cheaper than a column on the tape."""
    if not any(isinstance(node, Loop) and node.reverse for node in function.walk()):
        return function
    reader = _Reader(function, storage, native)
    return followed_by(reader.visit(function), reader.copies)


class _Reader:
    def __init__(self, function: Region, storage: AdjointStorage, native: bool) -> None:
        self.native, self.writes = native, Writes(function, storage)
        self.loops = self.writes.loops
        self.forward = {node.key: node for node in function.walk() if node.regions}
        self.copies: dict[object, list[Node]] = defaultdict(list)
        self._sources: dict[Value, _Source | None] = {}
        self._saved: dict[tuple[object, ...], Value] = {}

    def visit(self, region: Region) -> Region:
        nodes = [node.map_regions(self.visit) for node in region.nodes]
        return replace(region, nodes=tuple(node if node.mirror is None else self._mirror(node) for node in nodes))

    def _mirror(self, node: Node) -> Node:
        originals = self.forward[node.mirror].regions
        return replace(
            node, regions=tuple(self._region(node, *pair) for pair in zip(node.regions, originals, strict=True))
        )

    def _region(self, mirror: Node, region: Region, original: Region) -> Region:
        own = {result for node in original.nodes for result in node.results}
        wanted = [value for value in region.free if value in own]
        chosen = [value for value in wanted if self._source(value) and (self.native or value.type.only(ARRAY))]
        inner = defined_in(original.nodes).union(original.params[1:])
        numbers = [value for value in region.free if value in inner and value not in chosen and not _is_index(value)]
        if all(self._is_repeatable(value, own, inner) for value in numbers) and any(
            self._gains(v, own) for v in numbers
        ):
            chosen += numbers  # the loop is left with no tape at all
        if not chosen:
            return region
        run, again = Run(mirror), dict[Value, Value]()
        run.statement = None
        for value in chosen:
            self._repeat(value, own, run, again)
        region = region.substitute({value: again[value] for value in chosen})
        return replace(region, nodes=(*run.nodes, *region.nodes))

    def _is_repeatable(self, value: Value, own: set[Value], inner: set[Value]) -> bool:
        if value not in inner or _is_index(value) or (value in own and self._source(value)):
            return True
        op = value.op
        is_arithmetic = value in own and op is not None and op.function in _ARITHMETIC and value.type.only(SCALAR)
        return op is not None and is_arithmetic and all(self._is_repeatable(arg, own, inner) for arg in op.args)

    def _gains(self, value: Value, own: set[Value]) -> bool:
        if value not in own or value.op is None:
            return False
        source = self._source(value)
        return source.saves_order if source else any(self._gains(arg, own) for arg in value.op.args)

    def _repeat(self, value: Value, own: set[Value], run: Run, again: dict[Value, Value]) -> Value:
        if value not in own or value.op is None or _is_index(value):
            return value
        if value not in again:
            if source := self._source(value):
                array, index = source.read.args if source.loop is None else self._in_copy(source.read, source.loop, run)
                type = replace(value.type, sites=array.type.sites if value.type.only(ARRAY) else frozenset())
                name, reads = (
                    source.read.result.name,
                    Effects(reads=frozenset(() if type.sites else array.type.sites)),
                )
                again[value] = run.make(operator.getitem, [array, index], type, name, effects=reads, rule=Role.INDEX)
            else:
                args = [self._repeat(arg, own, run, again) for arg in value.op.args]
                again[value] = run.make(value.op.function, args, value.type, value.name)
        return again[value]

    # Where a read can be repeated

    def _source(self, value: Value) -> _Source | None:
        if value not in self._sources:
            self._sources[value] = self._find_source(value)
        return self._sources[value]

    def _find_source(self, value: Value) -> _Source | None:
        """`value` is an element of an array, or a snapshot of a view."""
        moment = read = value.op
        if moment is not None and moment.function is snapshot:
            read = moment.args[0].op if root_of(moment.args[0]) is not moment.args[0] else None
        elif not value.type.only(SCALAR):
            return None
        if moment is None or read is None or read.rule is not Role.INDEX or not read.args[0].type.only(ARRAY):
            return None
        root, (items, exact) = root_of(read.args[0]), leading_items(*read.args)
        if not exact or isinstance(root, Const) or root.type.rank is None or not self.writes.are_known(root):
            return None
        access = self.loops.access(moment, *read.args)
        outside = len(self.loops.around[root])
        if len(access.loops) == outside:
            return None
        axes = value.type.rank or 0
        if self.writes.spare(access, root):
            return _Source(read, len(access.loops) - outside + axes > root.type.rank)
        for depth, loop in list(enumerate(access.loops))[outside:]:
            inside = [write for write in self.writes.to(root) if loop in write.loops]
            free = root.type.rank - sum(self._is_fixed(item, access, depth) for item in items)
            if len(access.loops) - depth + axes > free and not self._is_overwritten(access, inside, depth):
                return _Source(read, True, loop) if all(map(_may_be_long, access.loops[depth:])) else None
        return None

    def _is_overwritten(self, read: Access, writes: list[Access], depth: int) -> bool:
        return any(self.loops.may_overwrite(read, write, depth) for write in writes)

    def _is_fixed(self, item: Value, access: Access, depth: int) -> bool:
        """Whether it picks the same row, or column, all through the loop at this depth."""
        is_outer = isinstance(item, Const) or len(self.loops.around[item]) <= depth
        return is_integer(item) and is_outer and self.loops.is_natural(access, item)

    def _in_copy(self, read: Op, loop: Loop, run: Run) -> tuple[Value, Value]:
        """The copy, and the index into it. A fixed axis is cut to one row by a slice, which cannot be out of range."""
        root, items = root_of(read.args[0]), leading_items(*read.args)[0]
        access, depth = self.loops.access(read, *read.args), len(self.loops.around[loop.key])
        fixed = [item if self._is_fixed(item, access, depth) else None for item in items]
        if (key := (loop.key, root, *fixed)) not in self._saved:
            saving = Run(loop)
            self._saved[key] = _copy_of(root, fixed, saving)
            self.copies[loop.key] += saving.nodes
        parts = [Const(0) if row else item for row, item in zip(fixed, items, strict=True)]
        return self._saved[key], _tuple(parts, run)


def _copy_of(array: Value, rows: list[Value | None], run: Run) -> Value:
    def only(row: Value) -> Value:
        return run.make(slice, [row, run.make(operator.add, [row, Const(1)], INT), Const(None)], _SLICE)

    part, type = array, replace(array.type, shape=(Size(),) * (array.type.rank or 0))
    if any(rows):
        index = _tuple([only(row) if row else Const(slice(None)) for row in rows], run)
        part = run.make(operator.getitem, [array, index], type, rule=Role.INDEX)
    return saved_copy(run, part, array.name and f"{array.name}_saved")


def _tuple(items: list[Value], run: Run) -> Value:
    if len(items) == 1:
        return items[0]
    site = AllocationSite(tuple, fields=dict(enumerate(item.type for item in items)), length=len(items))
    display = ContainerLiteral(tuple(range(len(items))))
    return run.make(
        syntax.make_tuple,
        items,
        Type(OBJECT, sites=frozenset({site})),
        effects=Effects(allocates=site),
        rule=display,
    )


def _is_index(value: Value) -> bool:
    """The tape computes these again by itself."""
    op = value.op
    if op is None:
        return isinstance(value, Const) or is_integer(value)
    return op.function in (*_ARITHMETIC, syntax.make_tuple, slice, range, len) and all(map(_is_index, op.args))


def _may_be_long(loop: Loop) -> bool:
    made = loop.sequence.op
    return made is None or not all(isinstance(arg, Const) for arg in made.args)
