"""Choose where each array and tape of a kernel is allocated, from how long it is needed.

    for t in range(n):   ->   for t in range(n):
        u = empty(m)              rewind(pool); u = take(pool, m)

| it is needed | it comes from |
|---|---|
| within one trip of a loop | that loop's pool, which each trip rewinds |
| by later trips, in a variable | one of a few pools of its own, whichever those variables have let go of |
| on a tape | the pool of that tape |
| by an object | the heap, or the memory of the whole call if it is on a tape too |
| by the caller | NumPy, unless it is made in a loop |
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import replace

from s2sgrad.backends.numba.ir.aliases import carried_grids, holders_in, reached_from
from s2sgrad.backends.numba.ir.builder import ACTS, ALLOCATES
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import pools, requests
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Value

_SITES = (pools.empty, pools.or_zeros, pools.reserve)


def choose_pools(b: Holding, kernel: Region, outputs: Collection[Value]) -> Region:
    """Put a pool in the place of each `unchosen_pool`."""
    chooser = _Chooser(b, kernel, outputs)
    body = chooser.visit(kernel, ())
    return replace(body, nodes=(*chooser.prologue, *body.nodes))


class _Chooser:
    def __init__(self, b: Holding, kernel: Region, outputs: Collection[Value]) -> None:
        self.b, self.outputs, self.positions = b, outputs, itertools.count()
        self.holders = holders_in(kernel, b.taped)
        self.made = {result: op for op in kernel.ops() for result in op.results}
        self.sent = {arg for op in kernel.ops() if op.function in (requests.ask, requests.ask_once) for arg in op.args}
        self.prologue: list[Node] = []
        self.chosen: dict[Value, Value] = {}
        self.own: dict[Loop, Value] = {}
        """The pool for what one trip of each loop needs."""

    def visit(self, region: Region, loops: tuple[Loop, ...]) -> Region:
        with self.b.into([]) as nodes:
            for node in region.nodes:
                self.b.origin, self.b.statement = node.origin, node.statement
                if isinstance(node, Op) and node.function in _SITES:
                    nodes.append(self._site(node, loops))
                elif isinstance(node, Op) and node.function is pools.with_room:  # a tape grows within its pool
                    nodes.append(replace(node, args=(self.chosen[node.args[0]], *node.args[1:])))
                elif isinstance(node, Loop):
                    nodes.append(self._loop(node, loops))
                else:
                    nodes.append(node.map_regions(lambda inner: self.visit(inner, loops)))
        return replace(region, nodes=tuple(nodes))

    def _loop(self, loop: Loop, outer: tuple[Loop, ...]) -> Loop:
        body = self.visit(loop.body, (*outer, loop))
        with self.b.into([]) as start:
            if loop in self.own:
                self.b.do(pools.rewind, [self.own[loop]], ACTS)
        return replace(loop, regions=(replace(body, nodes=(*start, *body.nodes)),))

    def _new_pool(self) -> Value:
        with self.b.into(self.prologue):
            self.b.statement = None
            return self.b.call(object, pools.pool, self.b.memory, effects=ALLOCATES, name="scratch")

    def _site(self, op: Op, loops: tuple[Loop, ...]) -> Op:
        b, holders = self.b, reached_from(op.result, self.holders)
        if not loops and op.function is pools.empty and not holders.isdisjoint(self.outputs):
            return self._from_numpy(op)
        outlived = next((depth for depth, loop in enumerate(loops) if _outlives_trip(holders, loop)), len(loops))
        is_taped = any(each in self.made and self.made[each].function is pools.reserve for each in holders)
        if b.has_heap and b.heap in holders:
            pool = b.memory if is_taped else b.heap
        elif outlived < len(loops) and not is_taped:
            lowered = [grid for grid in carried_grids(loops) if grid in holders]
            candidates = b.tuple_of([self._new_pool() for _ in range(len(lowered) + 1)])
            pool = b.call(object, pools.spare, candidates, *lowered, effects=ALLOCATES)
        elif outlived:
            loop = loops[outlived - 1]
            pool = self.own[loop] = self.own.get(loop) or self._new_pool()
            if outlived == len(loops) and op.function is pools.empty and not is_taped and holders.isdisjoint(self.sent):
                op = replace(op, function=pools.brief)
        else:
            pool = b.memory
        self.chosen[op.args[0]] = pool
        return replace(op, args=(pool, *op.args[1:]))

    def _from_numpy(self, op: Op) -> Op:
        _, dtype, shape = op.args
        args = self.b.memory, Const(next(self.positions)), dtype, shape
        return replace(op, function=requests.from_python, args=args, effects=replace(op.effects, raises=True))


def _outlives_trip(holders: set[Value], loop: Loop) -> bool:
    """The loop carries it on, or writes it to a tape that was there before."""
    return not holders.isdisjoint(loop.carried) or not holders.isdisjoint(loop.body.free)
