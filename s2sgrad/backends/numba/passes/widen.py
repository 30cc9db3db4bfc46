"""Take eight directions of a Jacobian at a time, one in each lane of a vector register.

    for k in range(n):                     wide_seeds, wide_rows = interleaved(seeds), room_in_lanes(rows)
        d = seeds[k, 0]               ->   for k in range(blocks_of(n)):
        ...                                    d = wide_seeds[k, 0]; ...
        rows[k, 0] = d                     separate_lanes(wide_rows, rows)

The trips take one path, so the loop's body stays as it is. Only the arrays that hold directions get `Lanes` for their
dtype, and the translator finds from there which numbers are vectors.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

import numpy as np

from s2sgrad.backends.numba.emit.values import Lanes
from s2sgrad.backends.numba.ir.builder import ALLOCATES, WRITES
from s2sgrad.backends.numba.ir.values import is_grid, literal, storage_of
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import checks, instructions, lanes, pools
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import defined_in, is_call, spliced
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Trips, Value, merges

_LOADS = (operator.getitem, instructions.element_or_zero)
_STORES = (operator.setitem, syntax.add_item, syntax.subtract_item)
_ON_LANES = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pos, np.float64, float),
    *(operator.eq, operator.ne, instructions.select, instructions.select_seldom, instructions.zero_wins),
    *(instructions.summed, syntax.same),
)
_MAKERS = (pools.empty, pools.brief, instructions.grid_at)
"""They take the dtype second."""
_LOOK = (syntax.Attribute("shape"), syntax.Attribute("strides"), pools.spare)


_COPIES = replace(ALLOCATES, reads=WRITES.writes)


class _NoLanes(Exception):
    pass


def widen(b: Holding, kernel: Region) -> Region:
    changes: dict[object, list[Node]] = {}
    for loop in kernel.nodes:
        if isinstance(loop, Loop) and loop.trips is Trips.ALIKE and is_call(loop.sequence.op, range):
            try:
                rows = _rows_of(loop)
                makers = _wide_makers(loop, rows)
            except _NoLanes:
                continue
            with b.into([]) as changes[loop.key]:
                b.origin, b.statement = loop.origin, None
                _write(b, loop, rows, makers)
    return spliced(kernel, changes)


def _rows_of(loop: Loop) -> dict[Value, bool]:
    """The grids that the loop's counter picks rows of, each with whether the loop writes it."""
    counted, rows = {loop.item}, dict[Value, bool]()
    for op in loop.ops():
        if counted.isdisjoint(op.args):
            continue
        if is_grid(op.args[0]):
            rows[op.args[0]] = op.args[0].op is not None and op.args[0].op.function is not instructions.grid
        else:
            counted.update(op.results)
    if not rows.keys() <= loop.free.keys() or not all(
        map(_holds_doubles, (op for op in loop.ops() if op.args and op.args[0] in rows))
    ):
        raise _NoLanes
    return rows


def _holds_doubles(access: Op) -> bool:
    numbers = access.args[2:] if access.function in _STORES else access.results * (access.function in _LOADS)
    return all(storage_of(number) is np.float64 for number in numbers)


def _wide_makers(loop: Loop, rows: dict[Value, bool]) -> list[Op]:
    """The ops that make the other grids which come to hold directions."""
    feeds: dict[Value, list[Value]] = defaultdict(list)
    for node in loop.body.walk():
        pairs = list(merges(node))
        if isinstance(node, Op) and node.function in _STORES:
            pairs.append((node.args[0], node.args[2]))
        elif isinstance(node, Op) and node.function not in _LOOK:
            pairs += [(result, arg) for result in node.results for arg in node.args]
        for target, source in pairs:
            feeds[source].append(target)
            feeds[target] += [source] if is_grid(target) and is_grid(source) else []
    wide, pending = set[Value](), list(rows)
    while pending:
        if (value := pending.pop()) not in wide:
            wide.add(value)
            pending += feeds[value]
    inside = defined_in(loop.body.nodes)
    if not wide <= {*inside, *rows} or not wide.isdisjoint(loop.following):
        raise _NoLanes
    makers = []
    for node in loop.body.walk():
        if is_call(node, *_MAKERS) and node.result in wide:
            if literal(node.args[1]) is not np.float64 or (
                node.function is instructions.grid_at and literal(node.args[0]) != 0
            ):
                raise _NoLanes
            makers.append(node)
        elif not _may_take_lanes(node, wide):
            raise _NoLanes
    return makers


def _may_take_lanes(node: Node, wide: set[Value]) -> bool:
    if not isinstance(node, Op):
        return wide.isdisjoint(
            (node.args[0], *node.carried[: node.conditional]) if isinstance(node, Loop) else node.args
        )
    if wide.isdisjoint((*node.args, *node.results)) or node.function in (*_LOOK, *_ON_LANES):
        return True
    if node.function is checks.mended:
        return wide.isdisjoint(node.args[1:])
    return node.function in (*_LOADS, instructions.window, pools.or_zeros, *_STORES) and (
        node.function is pools.or_zeros or node.args[1] not in wide
    )


def _write(b: Holding, loop: Loop, rows: dict[Value, bool], makers: list[Op]) -> None:
    wide = {
        grid: b.call(
            np.ndarray,
            lanes.room_in_lanes if is_written else lanes.interleaved,
            b.memory,
            grid,
            effects=_COPIES,
            name=f"wide_{grid.name or 'rows'}",
        )
        for grid, is_written in rows.items()
    }
    retyped: dict[object, list[Node]] = {
        op.key: [replace(op, args=(op.args[0], Const(Lanes), *op.args[2:]))] for op in makers
    }
    blocks = b.call(range, range, b.call(np.int64, lanes.blocks_of, b.call(np.int64, len, loop.sequence)))
    b.nodes.append(
        replace(loop, args=(blocks, *loop.args[1:]), regions=(spliced(loop.body, retyped).substitute(wide),))
    )
    for grid in [grid for grid, is_written in rows.items() if is_written]:
        b.do(lanes.separate_lanes, [grid, wide[grid]], replace(WRITES, reads=WRITES.writes))
