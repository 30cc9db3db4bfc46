"""Take the elementary functions that only feed a sum out of a recurrence, so that they can use vector instructions.

for x in data:                     for t, x in enumerate(data):
    v = a * v + x           ->         v = kept[t] = a * v + x
    total += log(v)                map t: total += log(kept[t])

Only a loop that records a tape is split, since its memory grows with its trips anyway. Its checks stay in it.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.values import LoweredValue, storage_of, variable
from s2sgrad.backends.numba.passes.steps import rewrite_scalar_loops
from s2sgrad.backends.numba.routines import machine, vector_math
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, Const, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import SCALAR

_TWINS = {function: twin for function, twin in vector_math.TWINS.items() if twin not in vector_math.LIMITED}


def split_off_sums(b: Builder, kernel: Region) -> Region:
    """A loop inside another is left as it is, since it is often short."""
    return rewrite_scalar_loops(kernel, lambda loop: _split(b, loop), nested=False)


def _split(b: Builder, loop: Loop) -> list[Node]:
    if loop.conditional or not any(
        isinstance(node, Op) and node.function is machine.record for node in loop.body.nodes
    ):
        return [loop]
    uses = Counter(value for node in loop.body.nodes for value in node.free) + Counter(loop.body.results)
    for position in range(len(loop.carried)):
        if ops := _tail(loop, position, uses):
            return _without(b, loop, position, ops)
    return [loop]


def _tail(loop: Loop, position: int, uses: Counter[Value]) -> list[Op]:
    """The ops from the elementary functions to the addition that updates a total, if nothing else needs them."""
    made = {node.result: node for node in loop.body.nodes if isinstance(node, Op) and _is_plain(node)}
    total, last = loop.carried[position], made.get(loop.following[position])
    if last is None or last.function not in (operator.add, operator.sub) or last.args[0] is not total:
        return []

    def leading_to(value: Value) -> list[Op]:
        op = made.get(value) if uses[value] == 1 else None
        earlier = [each for arg in dict.fromkeys(op.args) for each in leading_to(arg)] if op else []
        return [*earlier, op] if op and (earlier or op.function in _TWINS) else []

    is_own = uses[total] == uses[last.result] == 1 and last.args[1] is not total and storage_of(total) is np.float64
    ops = leading_to(last.args[1]) if is_own else []
    return ops and [*ops, last]


def _is_plain(op: Op) -> bool:
    values = (*op.args, *op.results)
    return op.effects is PURE and len(op.results) == 1 and all(value.type.only(SCALAR) for value in values)


def _without(b: Builder, loop: Loop, position: int, ops: Sequence[Op]) -> list[Node]:
    *terms, last = ops
    inputs = [value for value in Region(tuple(terms)).free if value not in loop.body.free]
    trip = variable(np.int64, "trip")
    with b.into([]) as nodes:
        b.origin, b.statement = loop.origin, None
        count = b.natural(len, loop.sequence)
        kept = [b.allocate(storage_of(value), [count]) for value in inputs]
        with b.into([node for node in loop.body.nodes if node not in ops]) as body:
            for view, value in zip(kept, inputs, strict=True):
                view.grid.name = value.name and f"each_{value.name}"
                b.store(view, [Affine.of(trip)], value)
            following = b.integer(operator.add, trip, Const(1))

        def swapped(values: Sequence[Value], first: int, new: Value) -> tuple[Value, ...]:
            """The count of trips takes the place of the total."""
            return *values[: first + position], new, *values[first + position + 1 :]

        region = Region(tuple(body), swapped(loop.body.results, 0, following), swapped(loop.body.params, 1, trip))
        args, results = swapped(loop.args, 2, Const(0)), swapped(loop.results, 0, trip.twin())
        nodes.append(replace(loop, args=args, regions=(region,), results=results))

        def term(elements: Sequence[LoweredValue], _: object) -> Value:
            own = {value: element.value for value, element in zip(inputs, elements, strict=True)}
            for op in terms:
                copy = op.clone((own.get(arg, arg) for arg in op.args), function=_TWINS.get(op.function, op.function))
                b.nodes.append(copy)
                own[op.result] = copy.result
            return b.cast(own[last.args[1]], np.float64)

        total = maps.filled(b, np.float64, (), LoweredValue.element(loop.initial[position], np.float64))
        maps.add_map(b, [count], list(map(LoweredValue.array, kept)), term, total.broadcast([count]), last.function)
        b.do(syntax.same, [maps.read_out(b, total)], PURE, (loop.final[position],))
    return nodes
