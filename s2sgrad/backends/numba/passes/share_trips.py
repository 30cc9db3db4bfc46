"""Share the trips of an independent loop between threads: the directions of a Jacobian, or the examples of a `vmap`.

    for k in range(n):   ->   for _ in range(2):  # the first trip, and then the rest
        ...                       for chunk in chunks(next_round(schedule, n)):
                                      for k in range(trip_at(chunk), trip_at(chunk + 1)): ...

Each chunk has pools of its own. Nothing is added up across trips, so the result is the same however they are cut.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s2sgrad.backends.numba.ir.builder import ACTS, ALLOCATES, READS
from s2sgrad.backends.numba.ir.values import variable
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import pools, requests, threads
from s2sgrad.ir.editing import is_call
from s2sgrad.ir.nodes import UNDEFINED, Const, Loop, Node, Region, Trips, defining

_NEED_THE_CALLER = (requests.ask, requests.ask_once, requests.stepped, requests.caught)
_FEWEST_FOR_ARRAYS = 8
"""With fewer trips than this, the threads do better to share the array operations inside each."""


def share_trips(b: Holding, kernel: Region) -> Region:
    if b.is_alone or b.has_heap:
        return kernel
    nodes = list(kernel.nodes)
    for loop in [node for node in nodes if isinstance(node, Loop) and _may_share(node)]:
        own = [node for node in nodes if is_call(node, pools.pool) and node.results[0] in loop.free]
        with b.into([]) as shared:
            b.origin, b.statement = loop.origin, None
            _share(b, loop, own)
        nodes = [each for node in nodes if node not in own for each in (shared if node is loop else [node])]
    return replace(kernel, nodes=tuple(nodes))


def _may_share(loop: Loop) -> bool:
    has_only_flags = all(value.type.is_boolean for value in loop.carried) and not loop.conditional
    is_counted = is_call(loop.sequence.op, range) and not any(op.function in _NEED_THE_CALLER for op in loop.ops())
    return loop.trips is not Trips.ORDERED and has_only_flags and is_counted


def _share(b: Holding, loop: Loop, own_pools: Sequence[Node]) -> None:
    assert loop.sequence.op is not None
    limits = loop.sequence.op.args
    start, step = limits[0] if len(limits) > 1 else Const(0), limits[2] if len(limits) > 2 else Const(1)
    schedule = b.call(np.int64, threads.new_schedule, Const(len(loop.carried)), effects=ALLOCATES, name="schedule")
    trips, chunk = b.call(np.int64, len, loop.sequence, name="trips"), variable(np.int64, "chunk")
    has_arrays = loop.trips is Trips.INDEPENDENT and any(op.function is threads.chunks for op in loop.ops())
    fewest = Const(_FEWEST_FOR_ARRAYS * has_arrays)
    with b.repeating(variable(np.int64, "_"), range, Const(2)):
        count = b.call(np.int64, threads.next_round, schedule, b.memory, trips, fewest, effects=ACTS, name="count")
        with b.repeating(chunk, threads.chunks, b.memory, b.request_for_threads(), count):
            memory = b.call(object, threads.memory_of_chunk, b.memory, count, effects=ALLOCATES, name="own_memory")
            b.nodes += [defining(each.substitute({b.memory: memory})) for each in own_pools]
            ends = [chunk, b.integer(operator.add, chunk, Const(1))]
            ends = [b.call(np.int64, threads.trip_at, schedule, end, count, effects=READS) for end in ends]
            if len(limits) > 1:
                ends = [b.integer(operator.add, start, b.integer(operator.mul, end, step)) for end in ends]
            flags = tuple(each.twin() for each in loop.results)
            args = b.call(range, range, *ends, *limits[2:]), UNDEFINED, *loop.initial
            b.nodes.append(replace(loop.substitute({b.memory: memory}), args=args, results=flags))
            for position, flag in enumerate(flags):
                b.do(threads.raise_flag, [schedule, Const(position), flag], ACTS)
    for position, flag in enumerate(loop.results):
        b.do(threads.flag_of, [schedule, Const(position)], READS, (flag,))
