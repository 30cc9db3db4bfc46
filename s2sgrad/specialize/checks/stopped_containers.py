"""Check, as the function runs, each read that could tell a stopped container from its original.

    c = stop_gradient(y)        c = detach(y); remember(copies, y, c)
    y[0] = 2.0            ->    y[0] = 2.0
    return c[0]                 check_part(copies, c, 0); return c[0]

Generated code copies a stopped container, so a later write to the original would otherwise go unseen.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import Timeline
from s2sgrad.analysis.points_to import Heap, is_frozen
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Node, Op, Region, Role, Value
from s2sgrad.ir.types import INERT, AllocationSite, Type
from s2sgrad.runtime import stopped
from s2sgrad.runtime.shadows import Field

_CHECK = Effects(observable=True)


def with_checks(function: Region, heap: Heap, origin: Origin, *, nested: bool) -> Region:
    cuts = [op for op in function.ops() if op.rule is Role.STOP and op.result.type.sites & heap.users_cuts]
    if not cuts:
        return function
    checks = _Checks(function, heap, origin, nested)
    for cut in cuts:
        checks.watch(cut)
    return checks.inserted()


class _Checks:
    def __init__(self, function: Region, heap: Heap, origin: Origin, nested: bool) -> None:
        self._function, self._heap, self._origin, self._nested = function, heap, origin, nested
        self._ops, self._timeline = list(function.ops()), Timeline(function)
        self._copies = Value(Type(INERT), "copies")
        self._outliving = list(dict.fromkeys((*function.results, *function.params)))
        self._before: dict[object, list[Op]] = {}
        self._after: dict[object, list[Op]] = defaultdict(list)
        self._at_end: dict[Any, None] = {}

    def watch(self, cut: Op) -> None:
        originals, copies = _containers(cut.effects.reads), _containers(self._heap.reachable([cut.result.type]))
        writes = [
            op
            for op in self._ops
            if _meet(_containers(op.effects.writes), originals) and self._may_follow(op, cut, _made_here(op.args))
        ]
        readers = [
            op
            for op in self._ops
            if _meet(_containers(op.effects.reads), copies) and any(self._may_see(op, each, cut) for each in writes)
        ]
        ends = [stopped.check_read] if writes and self._outlive(copies) else []
        if self._nested and self._outlive(copies) and self._outlive(originals):
            ends.append(stopped.hand_over)
        if readers or ends:
            self._after[cut.key].append(self._call(stopped.remember, [*cut.args, cut.result], cut))
            self._at_end.update(dict.fromkeys(ends))
        for op in readers:
            self._check(op)

    def _may_follow(self, later: Op, earlier: Op, about: Value | None) -> bool:
        start, loops = self._timeline.start, self._timeline.loops[earlier.key]
        return start[later.key] > self._timeline.earliest_after(start[earlier.key], loops, about)

    def _may_see(self, reader: Op, write: Op, cut: Op) -> bool:
        copy = _made_here(reader.args)
        is_later = reader is write or self._may_follow(reader, write, copy)
        return is_later and self._may_follow(write, cut, copy) and not _are_apart(reader, write)

    def _outlive(self, sites: set[AllocationSite]) -> bool:
        seen = set(self._heap.reachable(value.type for value in self._outliving))
        return any(site in seen or site.escaped or site.is_global for site in sites)

    def _check(self, reader: Op) -> None:
        operands = [arg for arg in reader.args if _containers(self._heap.reachable([arg.type]))]
        if reader.key in self._before or not operands:
            return
        if (part := _part_read(reader)) is not None:
            self._before[reader.key] = [self._call(stopped.check_part, part, reader)]
            return
        self._before[reader.key] = [self._call(stopped.check_read, operands, reader)]
        if reader.effects.writes:  # it may change the original, and then read the copy
            self._after[reader.key].append(self._call(stopped.check_read, operands, reader))

    def _call(self, function: Any, args: Sequence[Value], beside: Op | None = None) -> Op:
        origin, statement = (beside.origin, beside.statement) if beside else (self._origin, None)
        return Op(function=function, args=(self._copies, *args), effects=_CHECK, origin=origin, statement=statement)

    def inserted(self) -> Region:
        if not self._after:
            return self._function
        first = Op(function=stopped.new_copies, results=(self._copies,), effects=_CHECK, origin=self._origin)
        holders = [value for value in self._outliving if value.type.sites]
        last = [self._call(function, holders) for function in self._at_end]
        body = self._rewritten(self._function)
        return replace(body, nodes=(first, *body.nodes, *last))

    def _rewritten(self, region: Region) -> Region:
        def around(node: Node) -> Iterator[Node]:
            yield from self._before.get(node.key, ())
            yield node.map_regions(self._rewritten)
            yield from self._after.get(node.key, ())

        return replace(region, nodes=tuple(each for node in region.nodes for each in around(node)))


def _containers(sites: Iterable[AllocationSite]) -> set[AllocationSite]:
    """The sites of the containers that can change. An array is not copied."""
    return {site for site in sites if site.cls is not np.ndarray and not is_frozen(site)}


def _meet(first: set[AllocationSite], second: set[AllocationSite]) -> bool:
    """What has escaped may be anything else that has."""
    return not first.isdisjoint(second) or all(any(site.escaped for site in side) for side in (first, second))


def _part_read(op: Op) -> tuple[Value, Value] | None:
    """The holder and the key, if all that the op does is to read one item or attribute."""
    function, args = op.function, op.args[1:] if op.rule is Role.CALL else op.args
    if function is operator.call and args:
        function, args = args[0].type.constant, args[1:]
    if isinstance(function, syntax.Attribute):
        return args[0], Const(Field(function.name))
    if len(args) != 2 or (op.rule is not Role.LOAD and function is not operator.getitem):
        return None
    name = args[1].type.constant
    return args[0], Const(Field(name)) if function is getattr and isinstance(name, str) else args[1]


def _are_apart(reader: Op, write: Op) -> bool:
    """Whether they name different attributes or items. A negative index may be another name for any."""
    if reader.rule is not Role.LOAD or write.rule is not Role.STORE or (len(reader.args), len(write.args)) != (2, 3):
        return False
    first, second = keys = [op.args[1].type.constant for op in (reader, write)]
    are_names = all(isinstance(key, str) for key in keys) and str(first) != str(second)
    return are_names or (all(type(key) is int and key >= 0 for key in keys) and first != second)


def _made_here(operands: Sequence[Value]) -> Value | None:
    """The new container that the first operand is, or was loaded from. Each trip of a loop has its own."""
    op = operands[0].op if operands else None
    while op is not None and op.args and op.rule in (Role.LOAD, Role.SAME):
        op = op.args[0].op
    return op.result if op is not None and (op.rule is Role.STOP or op.effects.allocates is not None) else None
