"""Store the vectors that a loop expands into a matrix, and expand them again, instead of storing the matrix.

m = u[:, None] - v; tape.append(m)        m = u[:, None] - v; tape.append((u, v))
...                                  ->   ...
d_k += d * m                              d_k += d * (u[:, None] - v)
"""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import LAYOUT
from s2sgrad.ir.editing import Run, defined_in, preceded_by, spliced
from s2sgrad.ir.nodes import Effects, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import ARRAY, NUMBER, AllocationSite
from s2sgrad.optimize.queries import saved_copy

_CHEAP = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, np.outer)


def expand_again(function: Region, storage: AdjointStorage) -> Region:
    """Expand again wherever the tape then holds nothing as large, so that it shrinks by more than a constant factor."""
    loops = {node.key: node for node in function.walk() if isinstance(node, Loop)}
    saves: dict[object, list[Node]] = defaultdict(list)

    def visit(region: Region) -> Region:
        nodes = [node.map_regions(visit) for node in region.nodes]
        return replace(region, nodes=tuple(map(rewritten, nodes)))

    def rewritten(node: Node) -> Node:
        if not isinstance(node, Loop) or not node.reverse:
            return node
        return _Expander(loops[node.mirror], storage, saves).serve(node)

    return preceded_by(visit(function), saves) if loops else function


def _breadth(value: Value) -> int:
    """How many of its axes may be long."""
    return 99 if value.type.shape is None else sum(dim != 1 for dim in value.type.shape)


class _Expander:
    def __init__(self, loop: Loop, storage: AdjointStorage, saves: dict[object, list[Node]]) -> None:
        self.storage, self.saves = storage, saves
        self.inner = defined_in([loop]).difference(loop.results)
        self.own = {result for node in loop.body.nodes for result in node.results}
        self.again: dict[Value, Value] = {}

    def serve(self, mirror: Loop) -> Loop:
        shapes = {op.key: () for op in mirror.ops() if op.function in LAYOUT}
        stored = [
            value for value in spliced(mirror.body, shapes).free if value in self.inner and value.type.may_be(ARRAY)
        ]
        breadth = max(map(_breadth, stored), default=0)
        largest = [value for value in stored if _breadth(value) == breadth]
        if breadth < 2 or not all(self._is_expansion(value, breadth) for value in largest):
            return mirror
        run = Run(mirror)
        run.statement = None
        body = mirror.body.substitute({value: self._repeated(value, breadth, run) for value in largest})
        return replace(mirror, regions=(replace(body, nodes=(*run.nodes, *body.nodes)),))

    def _is_expansion(self, value: Value, breadth: int, depth: int = 0) -> bool:
        op = value.op
        if value not in self.own or op is None or op.function not in _CHEAP or depth > 3 or self._changes(value):
            return False
        return not self.storage.by_identity(value.type.sites) and all(
            arg.type.only(NUMBER) and (_breadth(arg) < breadth or self._is_expansion(arg, breadth, depth + 1))
            for arg in op.args
        )

    def _changes(self, value: Value) -> bool:
        return any(site.written or site in self.storage.exposed for site in value.type.sites)

    def _repeated(self, value: Value, breadth: int, run: Run) -> Value:
        if value not in self.again and (op := value.op) is not None:
            args = [
                self._repeated(arg, breadth, run) if _breadth(arg) == breadth else self._as_read(op, arg)
                for arg in op.args
            ]
            site = AllocationSite(np.ndarray)
            type = replace(value.type, sites=frozenset({site}))
            self.again[value] = run.make(op.function, args, type, value.name, effects=Effects(allocates=site))
        return self.again[value]

    def _as_read(self, op: Op, value: Value) -> Value:
        if not self._changes(value):
            return value
        saving = Run(op)
        saved = saved_copy(saving, value)
        self.saves[op.key] += saving.nodes
        return saved
