"""Multiply the rows that a loop takes one by one in blocks, where the matrix is the same on every trip.

for k in range(n):            for first in range(0, n, 128):
    y = x[k] @ w        ->        block = x[first : first + 128] @ w
    ...                           for k in range(first, min(first + 128, n)):
                                      y = block[k - first].copy()

A matrix times a vector is bound by memory, and a product of matrices is not. This runs before differentiation, so the
adjoint gets such products too. The matrix may also grow or shrink with the trips, as `w[:, : k + 1]` does.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import Affine, affine_of, is_integer
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import defined_in, index_items, is_call
from s2sgrad.ir.nodes import UNDEFINED, Const, Loop, Node, Op, Region, Role, Trips, Value, defining
from s2sgrad.ir.types import ARRAY, INT
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer

_BLOCK = 128
"""So many rows reach the speed of BLAS, and holding no more keeps the memory of a long loop constant."""
_BLOCK_FOR_THREADS = 64
"""Smaller blocks are shared out more evenly."""
_PRODUCTS = (operator.matmul, np.matmul, np.dot, syntax.Method("dot"))
_ALL, _NONE = Const(slice(None)), Const(None)


@dataclass(frozen=True)
class _Lines:
    """Rows or columns of a matrix that the loop does not change."""

    matrix: Value
    are_rows: bool
    start: int | None = None
    """How far after the loop's item they start; `None` for the start of the matrix."""
    stop: int | None = None


def batch_products(program: Program, function: Region) -> Region:
    def visit(s: Specializer, region: Region) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            node = node.map_regions(partial(visit, s))
            nodes += _Blocking(s, node).rewritten() if isinstance(node, Loop) else [node]
        return replace(region, nodes=tuple(nodes))

    if not any(op.function in _PRODUCTS for op in function.ops()):
        return function
    return program.heap.settle(lambda: visit(Specializer(program.setting), function))


class _Blocking:
    def __init__(self, s: Specializer, loop: Loop) -> None:
        self.s, self.loop, self.own = s, loop, defined_in([loop])
        self.written = frozenset().union(*(op.effects.writes for op in loop.ops()))
        made = loop.sequence.op
        limits = (Const(0), *made.args)[-2:] if is_call(made, range) and len(made.args) < 3 else (_NONE, _NONE)
        self.start, self.stop = limits[0].type.constant, limits[1]

    def rewritten(self) -> list[Node]:
        s, loop = self.s, self.loop
        if loop.conditional or type(self.start) is not int or self.start < 0:
            return [loop]
        found = {op: factors for op in self._early_products() if (factors := self._factors(op))}
        if not found:
            return [loop]
        first, carried = Value(loop.item.type, "first"), tuple(each.twin() for each in loop.carried)
        final, nodes = tuple(each.twin() for each in loop.final), list[Node]()
        s.origin, s.statement, s.nodes = loop.origin, loop.statement, []
        size = Const(_BLOCK if loop.trips is Trips.ORDERED else _BLOCK_FOR_THREADS)
        with s.at(("blocks", loop.key)):
            last = s.emit(min, [s.call(operator.add, first, size), self.stop], INT)
            trips = s.emit(range, [first, last], loop.sequence.type)
            blocks = {op: self._block(op, *factors, first, last) for op, factors in found.items()}
            before, s.nodes = s.nodes, nodes
            for node in loop.body.nodes:
                nodes.append(self._row(node, blocks[node], found[node][1], first) if node in found else node)
            body, s.nodes = replace(loop.body, nodes=tuple(nodes)), []
            firsts = s.emit(range, [Const(self.start), self.stop, size], loop.sequence.type)
        inner = replace(loop, args=(trips, UNDEFINED, *carried), regions=(body,), results=final, key=object())
        outer = Region((*before, inner), final, (first, *carried))
        return [*s.nodes, replace(loop, args=(firsts, *loop.args[1:]), regions=(outer,))]

    # Finding the products

    def _early_products(self) -> list[Op]:
        """Those that every trip makes. If one raises, it does so on the first, which must have done nothing yet."""
        found = []
        for node in self.loop.body.nodes:
            if any(op.effects.observable or any(site.is_external for site in op.effects.writes) for op in node.ops()):
                break
            found += [node] if is_call(node, *_PRODUCTS) and len(node.args) == 2 and not node.labels else []
        return found

    def _factors(self, product: Op) -> tuple[_Lines, _Lines] | None:
        """The vector, and the lines of the matrix that it is multiplied with."""
        types = [arg.type for arg in product.args]
        is_real = any(all(each.dtypes == frozenset({cls}) for each in types) for cls in (np.float64, np.float32))
        if not (is_real and all(each.only(ARRAY) for each in types) and {each.rank for each in types} == {1, 2}):
            return None
        vector, matrix = sorted(product.args, key=lambda arg: arg.type.rank or 0)
        one, many = self._indexed(vector), self._lines(matrix, are_rows=matrix is product.args[0])
        is_small = all(isinstance(length, int) for length in matrix.type.shape or ())
        return None if one is None or many is None or is_small else (one, many)

    def _lines(self, matrix: Value, *, are_rows: bool) -> _Lines | None:
        if self._is_steady(matrix):
            return _Lines(matrix, are_rows)
        if is_call(matrix.op, syntax.Attribute("T")):
            return self._lines(matrix.op.args[0], are_rows=not are_rows)
        found = self._indexed(matrix)
        return found if found is not None and found.are_rows == are_rows else None

    def _indexed(self, part: Value) -> _Lines | None:
        """What an op takes of a steady matrix: one line, or all those before or after one."""
        op = part.op
        if op is None or op.rule is not Role.INDEX or op.args[0].type.rank != 2 or not self._is_steady(op.args[0]):
            return None
        items = [*index_items(op.args[1]), _ALL][:2] if len(index_items(op.args[1])) < 3 else []
        moving = [item for item in items if not (item.type.cls is slice and item.type.constant == slice(None))]
        if len(moving) != 1:
            return None
        lines, (index,) = partial(_Lines, op.args[0], moving[0] is items[0]), moving
        if part.type.rank == 1:
            return None if (offset := self._offset(index)) is None else lines(offset, offset + 1)
        if not is_call(index.op, slice) or len(index.op.args) != 3 or not _is_none(index.op.args[2]):
            return None
        start, stop = ends = [self._offset(end) for end in index.op.args[:2]]
        is_open = ends.count(None) == sum(map(_is_none, index.op.args[:2])) == 1
        return lines(start, stop) if is_open else None

    def _offset(self, index: Value) -> int | None:
        """Its distance from the loop's item, if that is fixed and no trip counts from the end."""
        if not is_integer(index):
            return None
        offset = (affine_of(index, lambda each: each) - Affine.of(self.loop.item)).literal
        return offset if offset is not None and self.start + offset >= 0 else None

    def _is_steady(self, matrix: Value) -> bool:
        changing = [site for site in matrix.type.sites if site.written]
        may_change = any(
            site in self.written or site.is_external or site.escaped or site.may_alias for site in changing
        )
        is_unseen = bool(changing) and self.s.heap.unknown in self.written
        return matrix.type.only(ARRAY) and matrix not in self.own and not may_change and not is_unseen

    # Writing the blocks

    def _block(self, product: Op, vectors: _Lines, lines: _Lines, first: Value, last: Value) -> Value:
        s = self.s
        s.origin, s.statement = product.origin, product.statement

        def part(own: _Lines, *, as_rows: bool) -> Value:
            start = _NONE if own.start is None else self._plus(first, own.start)
            stop = _NONE if own.stop is None else self._plus(last, own.stop - 1)
            taken = own.matrix
            if start is not stop:
                index = s.call(slice, start, stop, _NONE)
                taken = s.call(operator.getitem, taken, index if own.are_rows else s.tuple_of([_ALL, index]))
            return taken if own.are_rows == as_rows else s.call(getattr, taken, Const("T"))

        block = s.call(operator.matmul, part(vectors, as_rows=True), part(lines, as_rows=False))
        block.name = "block"
        return block

    def _row(self, product: Op, block: Value, lines: _Lines, first: Value) -> Op:
        """The op that takes the place of the product."""
        s, item = self.s, self.loop.item
        s.origin, s.statement = product.origin, product.statement
        index = trip = s.call(operator.sub, item, first)
        if lines.start is not None:
            index = s.tuple_of([trip, s.call(slice, trip, _NONE, _NONE)])
        elif lines.stop is not None:
            index = s.tuple_of([trip, s.call(slice, _NONE, self._plus(item, lines.stop), _NONE)])
        s.call(np.copy, s.call(operator.getitem, block, index))
        copy = s.nodes.pop()
        assert isinstance(copy, Op)
        effects = replace(copy.effects, allocates=product.effects.allocates)
        return defining(replace(copy, results=product.results, effects=effects, key=product.key))

    def _plus(self, position: Value, offset: int) -> Value:
        return self.s.call(operator.add, position, Const(offset)) if offset else position


def _is_none(value: Value) -> bool:
    return value.type.known is not None and value.type.constant is None
