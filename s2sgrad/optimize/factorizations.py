"""Factor a matrix once for all its solves, its determinant and its inverse, in both sweeps and on every trip.

x = np.linalg.solve(a, b)            lu = Factorisation(a)
d_b = np.linalg.solve(a.T, d)   ->   x = lu.solve(b)
                                     d_b = lu.solve(d, transposed=True)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_call, spliced
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import ARRAY, INERT, Type
from s2sgrad.optimize.queries import holds
from s2sgrad.rules.registry import Trait, has_trait
from s2sgrad.runtime.numpy import linalg
from s2sgrad.runtime.numpy.lu import Factorisation

_METHODS = {
    np.linalg.solve: "solve",
    np.linalg.inv: "inv",
    np.linalg.slogdet: "slogdet",
    linalg.inverse: "inverse",
}


def share_factorisations(function: Region, *, in_loops: bool) -> Region:
    """Factor each matrix once. Without `in_loops`, a matrix that a loop uses is left alone."""
    users: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
    for op, depth in _ops_with_depth(function, 0):
        if is_call(op, *_METHODS) and not op.labels and all(map(_is_plain, op.args)):
            users[_matrix_of(op)].append((op, depth))
    shared: dict[Value, Value] = {}
    changes: dict[object, list[Node]] = {}
    for matrix, uses in users.items():
        looped = any(depth for _, depth in uses)
        if _is_settled(matrix) and (in_loops if looped else len(uses) > 1):
            shared[matrix] = Value(Type(INERT, cls=Factorisation), f"{matrix.name}_lu" if matrix.name else "lu")
            changes |= {op.key: [_as_method(op, shared[matrix])] for op, _ in uses}
    return _declared(spliced(function, changes), shared) if shared else function


def _ops_with_depth(region: Region, depth: int) -> Iterator[tuple[Op, int]]:
    for node in region.nodes:
        if isinstance(node, Op):
            yield node, depth
        for inner in node.regions:
            yield from _ops_with_depth(inner, depth + isinstance(node, Loop))


def _is_plain(value: Value) -> bool:
    return value.type.only(ARRAY) and value.type.rank in (1, 2) and holds(value, np.float64)


def _is_settled(matrix: Value) -> bool:
    is_matrix = matrix.type.rank == 2 and not isinstance(matrix, Const)
    return is_matrix and not any(site.written for site in matrix.type.sites)


def _matrix_of(op: Op) -> Value:
    """A solve with the transpose uses the same factors."""
    made = op.args[0].op
    return (
        made.args[0]
        if made and op.function is np.linalg.solve and has_trait(made.function, Trait.TRANSPOSE)
        else op.args[0]
    )


def _as_method(op: Op, factors: Value) -> Op:
    args, labels = (factors, *op.args[1:]), ()
    if _matrix_of(op) is not op.args[0]:
        args, labels = (*args, Const(True)), (None, None, "transposed")  # type: ignore[assignment]
    return replace(op, function=syntax.Method(_METHODS[op.function]), args=args, labels=labels, rule=None)


def _declared(region: Region, shared: dict[Value, Value]) -> Region:
    """Name each factorisation where its matrix is defined. That does no work, and cannot fail."""

    def declarations(values: tuple[Value, ...], model: Node) -> list[Node]:
        line = {"origin": model.origin, "statement": model.statement}
        return [Op(function=Factorisation, args=(v,), results=(shared[v],), **line) for v in values if v in shared]  # type: ignore[arg-type]

    nodes = declarations(region.params, region.nodes[0]) if region.nodes else []
    for node in region.nodes:
        nodes += [node.map_regions(lambda inner: _declared(inner, shared)), *declarations(node.results, node)]
    return replace(region, nodes=tuple(nodes))
