"""Let a Jacobian's sweep take many directions at once, on a last axis of each tangent or adjoint.

    def pushforward(tangents):                def pushforward(tangents, lanes):
        d_y = tangents * np.cos(x)       ->       d_y = tangents * across(np.cos(x))
        return d_y.sum()                          return reduced(np.sum, d_y)

Rules know nothing of it. They are linear in their tangents and adjoints, so what they leave in a sweep comes down to
few kinds of op, and any other runs lane by lane. The branches and loops follow the function's, and are the same for all
directions. A sweep that calls a user's rule, or branches on a tangent, stays as it is.
"""

from __future__ import annotations

from dataclasses import replace

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.ir.editing import Run, followed_by, is_call, spliced
from s2sgrad.ir.nodes import Closure, Const, Effects, Loop, Node, Op, Region, Role, Value
from s2sgrad.ir.syntax import Method
from s2sgrad.ir.types import ARRAY, INERT, SCALAR, Type
from s2sgrad.optimize.lanes.rewriting import OneAtATime, Rewriter
from s2sgrad.optimize.queries import elementwise_entry
from s2sgrad.runtime.matrices import sweeps

_OBSERVABLE = Effects(observable=True)


def add_lanes(function: Region, storage: AdjointStorage) -> Region:
    made = next((node for node in function.nodes if is_call(node, sweeps.Sweep)), None)
    if made is None:
        return function
    closure = next(node for node in function.nodes if isinstance(node, Closure) and made.args[0] in node.results)
    try:
        rewriter = Rewriter(closure.regions[0])
        body = rewriter.run()
    except OneAtATime:
        return function
    start = Run(function.nodes[0])
    start.statement, is_piecemeal = None, Const(_is_piecemeal(closure.regions[0], rewriter.with_lanes))
    extent = start.make(sweeps.Extent, [is_piecemeal], Type(INERT), "extent", effects=_OBSERVABLE)
    primal = Region(function.nodes[: function.nodes.index(closure)])
    measured = followed_by(function, {op.key: _measures(op, extent, storage) for op in primal.ops()})
    changes: dict[object, list[Node]] = {
        closure.key: [replace(closure, regions=(body,))],
        made.key: [replace(made, function=sweeps.LaneSweep, args=(*made.args, extent))],
    }
    return replace(function, nodes=(*start.nodes, *spliced(measured, changes).nodes))


def _is_piecemeal(sweep: Region, with_lanes: set[Value]) -> bool:
    """Whether a loop reads or writes a row or an element at a time."""
    loops = Region(tuple(node for node in sweep.walk() if isinstance(node, Loop)))
    parts = (op for op in loops.ops() if len(op.args) > 1 and op.args[0] in with_lanes)
    indices = (op.args[1] for op in parts if op.rule is Role.INDEX or op.effects.writes)
    items = (item for index in indices for item in (index, *(index.op.args if index.op else ())))
    return any(item.type.only(SCALAR) and item.type.is_integer and item.type.known is None for item in items)


def _measures(op: Op, extent: Value, storage: AdjointStorage) -> list[Node]:
    """Note the size of an array that has a derivative, unless it is small or as large as one that it was made of."""
    run, site = Run(op), op.effects.allocates
    for array in op.results if site is not None and site.active else ():
        shape = array.type.shape
        if array.type.may_be(ARRAY) and storage.in_table(array):
            run.do(Method("keep"), extent, array, effects=_OBSERVABLE)
        elif array.type.may_be(ARRAY) and shape != () and not _keeps_shape(op):
            is_small = shape is not None and all(isinstance(length, int) and length <= 4 for length in shape)
            if not is_small:
                run.do(Method("note"), extent, array, effects=_OBSERVABLE)
    return run.nodes


def _keeps_shape(op: Op) -> bool:
    active = [arg.type for arg in op.args if any(site.active for site in arg.type.sites)]
    is_alone = sum(arg.type.shape != () for arg in op.args) == len(active) == 1
    is_alike = op.results[0].type.shape is not None and any(each.shape == op.results[0].type.shape for each in active)
    return elementwise_entry(op) is not None and (is_alone or is_alike)
