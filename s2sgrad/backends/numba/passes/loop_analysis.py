"""Read a nest of loops over elements as `steps`.

Branches become choices between values, checks of indices become conditions on the loops' limits, and each variable that
a loop carries must be a counter or a total. The trips in the margins of an inner loop are read one by one.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine, Length
from s2sgrad.backends.numba.ir import costs
from s2sgrad.backends.numba.ir.aliases import Edge
from s2sgrad.backends.numba.ir.builder import ALLOCATES, CHECKS_LATER, READS, Builder, unchosen_pool
from s2sgrad.backends.numba.ir.strided import Track
from s2sgrad.backends.numba.ir.values import literal, storage_of, variable
from s2sgrad.backends.numba.lower.structure import COMBINES
from s2sgrad.backends.numba.passes import edges
from s2sgrad.backends.numba.passes.steps import Access, Axis, Irregular, Margins, Record, Step, extent
from s2sgrad.backends.numba.routines import instructions, machine, pools
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import index_items, is_backward, is_call
from s2sgrad.ir.nodes import (
    FALSE,
    PURE,
    TRUE,
    Const,
    If,
    Loop,
    Node,
    Op,
    Region,
    Value,
    defining,
    is_constant,
    same_value,
)
from s2sgrad.ir.types import SCALAR


@dataclass(eq=False)
class _Total:
    """A variable that a loop carries but never looks at. It either adds to it, or may set it to one same value."""

    path: tuple[Axis, ...]
    initial: Value
    latest: Value | None
    """The value that now stands for it."""
    constant: Value | None = None
    is_set: Value = FALSE
    """Whether it is set, under the conditions that no trip changes."""
    cell: Access | None = None
    """Holds the sum, or counts how often it was set."""


_Latest = dict[_Total, Value | None]
_LOGIC = (operator.not_, operator.and_, operator.or_, np.bool_)


class Reading:
    def __init__(self, b: Builder, loop: Loop, margins: Mapping[object, Margins]) -> None:
        """What no trip changes is computed by the builder at once. `loop` itself has already lost its `margins`."""
        self.b, self._margins = b, margins
        self.node: Node = loop
        self.steps: list[Step] = []
        self.varying: dict[Value, frozenset[int]] = {}
        """The depths of the loops on which each value of a step depends."""
        self.sums: dict[Value, Affine] = {}
        self.naturals: list[Affine] = []
        self.conditions: list[Value] = []
        """The steps do what the loops do if these hold, and none of the `naturals` is negative."""
        self.checks: dict[Hashable, Value] = {}
        """The values whose steps may fail, and so must run even if nothing needs them."""
        self.allocations: list[Node] = []
        self.taped: list[Edge] = []
        self.path: tuple[Axis, ...] = ()
        self.predicate: Value = TRUE
        """Whether the branches around this point are taken."""
        self._renamed: dict[Value, Value] = {}
        self._totals: dict[Value, _Total] = {}
        self._reserved: set[Value] = set()
        self._failures = _Total((), FALSE, None)
        self._loop(loop)
        self.results = [self._get(result) for result in loop.results]
        self.has_failed = self._outcome(self._failures)

    # Values

    def _own(self, value: Value) -> Value:
        return self._renamed.get(value, value)

    def _get(self, value: Value) -> Value:
        """What stands for a value, for a use that looks at it."""
        if (own := self._own(value)) in self._totals:
            raise Irregular
        return own

    def _step(self, value: Value, depths: frozenset[int]) -> Value:
        self.varying[value] = depths
        self.steps.append(Step(path=self.path, value=value, source=self.node))
        return value

    def _apply(self, model: Op, args: Sequence[Value]) -> Value:
        op = model.clone(args)
        if self.varying.keys().isdisjoint(args):
            self.b.nodes.append(defining(replace(op, statement=None)))
        elif self.predicate is not TRUE and costs.cost_of(op) >= costs.CALL:
            raise Irregular  # it would run on every trip, and no faster
        elif op.result.type.only(SCALAR):
            self._step(op.result, frozenset().union(*(self.varying.get(arg, ()) for arg in args)))
        elif op.function is syntax.make_tuple:
            self.varying[op.result] = frozenset()
        else:
            raise Irregular
        return op.result

    def _call(self, cls: type, function: Any, *args: Value) -> Value:
        return self._apply(Op(function=function, results=(variable(cls),), origin=self.node.origin), args)

    def _not(self, value: Value) -> Value:
        if is_call(value.op, operator.not_) and storage_of(value.op.args[0]) is np.bool_:
            return value.op.args[0]
        return self._call(np.bool_, operator.not_, value)

    def _both(self, first: Value, second: Value) -> Value:
        return second if first is TRUE else self._call(np.bool_, operator.and_, first, second)

    def _either(self, first: Value, second: Value) -> Value:
        if is_constant(first, False) or is_constant(second, True):
            return second
        return self._call(np.bool_, operator.or_, first, second)

    def _choose(self, condition: Value, chosen: Value, otherwise: Value, cls: type) -> Value:
        if condition is TRUE or same_value(chosen, otherwise):
            return chosen
        return self._call(cls, instructions.select, condition, chosen, otherwise)

    def _is_sum(self, value: Value) -> bool:
        return value in self.sums or value not in self.varying

    def _affine(self, value: Value) -> Affine:
        if not self._is_sum(value):
            raise Irregular
        return self.sums.get(value) or self.b.affine(value)

    def _of_sum(self, number: Affine) -> Value:
        depths = frozenset(n for n, axis in enumerate(self.path) if axis.position in dict(number.terms))
        if not depths:
            return self.b.spell(number)
        value = self._step(variable(np.int64), depths)
        self.sums[value] = number
        return value

    def _plus(self, value: Value, number: Affine) -> Value:
        if not self._is_sum(value):
            return self._call(np.int64, operator.add, value, self._of_sum(number))
        return self._of_sum(self._affine(value) + number)

    def _track(self, number: Affine) -> Track:
        factors = dict(number.terms)
        followed = [(n, axis.position) for n, axis in enumerate(self.path) if axis.position in factors]
        if len(followed) > 1:
            raise Irregular
        for depth, position in followed:
            return Track(number - Affine.of(position) * factors[position], factors[position], depth)
        return Track(number)

    # Indices

    def _check(self, index: Affine, length: Affine) -> None:
        least, most = extent(self._track(index), self.path)
        self.naturals += [least, length - most - 1]

    def _follows_one_loop(self, number: Affine) -> bool:
        return sum(axis.position in dict(number.terms) for axis in self.path) <= 1

    def _without_wrap(self, index: Value) -> Value:
        """The dividend, if the index is a remainder that differs from it only in the margins."""
        op = index.op
        if self._is_sum(index) or op is None or op.function is not operator.mod or op.args[1] in self.varying:
            return index
        if op.args[0] not in self.sums or not self._follows_one_loop(dividend := self.sums[op.args[0]]):
            return index
        if not edges.wraps_at_ends(dividend, self._track(dividend), self.path):
            return index
        self._check(dividend, self._affine(op.args[1]))
        return op.args[0]

    def _checked(self, index: Value, length: Value, *, may_wrap: bool) -> Value:
        """The position that an index stands for. One that is found on each trip is checked on each trip."""
        index = self._without_wrap(index)
        if self._is_sum(index):
            if may_wrap and edges.is_natural(self._track(self._affine(index)), self.path) is False:
                index = self._plus(index, self._affine(length))
            self._check(self._affine(index), self._affine(length))
            return index
        if not may_wrap:
            self._require(self._call(np.bool_, instructions.is_within, index, length))
            return index
        if (key := (index, self._affine(length), self.predicate, self.path)) not in self.checks:
            self.naturals.append(self._affine(length) - 1)
            model = Op(function=instructions.wrapped_later, results=(variable(np.int64),), effects=CHECKS_LATER)
            self.checks[key] = self._apply(model, [self._choose(self.predicate, index, Const(0), np.int64), length])
        return self.checks[key]

    # Nodes

    def _region(self, region: Region) -> None:
        for node in region.nodes:
            self.node = node
            if isinstance(node, Op):
                self._op(node)
            elif isinstance(node, If):
                self._if(node)
            elif isinstance(node, Loop):
                self._loop(node)
            else:
                raise Irregular

    def _op(self, op: Op) -> None:
        if self._updates_total(op):
            return
        args, results = list(map(self._get, op.args)), []
        if op.function in (instructions.check_index, instructions.wrapped):
            results = [self._checked(*args[:2], may_wrap=bool(op.results))][: len(op.results)]
        elif op.function is instructions.require:
            self._require(args[0])
        elif op.function in COMBINES:
            self._write(self._element(op, args[1]), args[2], COMBINES[op.function])
        elif op.function is operator.getitem and op.effects is READS:
            results = [self._read(self._element(op, args[1]))]
        elif op.function is pools.reserve:
            results = [self._reserve(op, *args[1:])]
        elif op.function in (machine.record, machine.recall):
            results = list(self._use_tape(op, args))
        elif op.effects == PURE and len(op.results) == 1:
            results = [self._computed(op, args)]
        else:
            raise Irregular
        self._renamed.update(zip(op.results, results, strict=True))

    def _computed(self, op: Op, args: Sequence[Value]) -> Value:
        if op.function is syntax.same:
            return args[0]
        if op.function is operator.getitem and op.args[0].op and op.args[0].op.function == syntax.Attribute("shape"):
            return self.b.spell(Affine.of(Length(self._get(op.args[0].op.args[0]), literal(args[1]))))
        is_linear = op.function in (operator.add, operator.sub) or (
            op.function is operator.mul and any(map(literal, args))
        )
        if (is_linear or op.function in edges.COMPARISONS) and all(_is_word(arg) and self._is_sum(arg) for arg in args):
            terms = list(map(self._affine, args))
            if is_linear:
                return self._of_sum(self.b.product(terms) if op.function is operator.mul else op.function(*terms))
            if self._follows_one_loop(difference := terms[0] - terms[1]):
                holds = edges.outcome(op.function, self._track(difference), self.path)
                return self._apply(op, args) if holds is None else Const(holds)
        if op.function in _LOGIC and all(type(literal(arg)) is bool for arg in args):
            return Const(bool(op.function(*map(literal, args))))
        if op.function is instructions.select and isinstance(args[0], Const):
            return self._stored_as(args[1 if args[0].value else 2], op)
        return self._apply(op, args)

    def _stored_as(self, value: Value, op: Op) -> Value:
        cls = storage_of(op.result)
        return value if storage_of(value) is cls else self._call(cls, cls, value)

    def _require(self, condition: Value) -> None:
        fails = self._both(self.predicate, self._not(condition))
        if fails in self.varying:
            self._set(self._failures, TRUE, fails)
        else:
            self.conditions.append(self._not(fails))

    def _if(self, node: If) -> None:
        condition = self._get(node.condition)
        if isinstance(condition, Const):
            return self._only(node, node.regions[not condition.value])
        if condition not in self.varying and is_backward(node) and not node.regions[1].nodes:
            self.conditions.append(condition)  # whether an adjoint was reached, as it is on nearly all steps
            return self._only(node, node.regions[0])
        before, opposite = self._latest(), self._not(condition)
        arms = [self._arm(node.regions[0], condition, before), self._arm(node.regions[1], opposite, before)]
        for total, latest in before.items():
            total.latest = latest if all(after[total] is latest for _, after in arms) else None
        for result, *given in zip(node.results, *(map(self._own, arm.results) for arm in node.regions), strict=True):
            self._merge(result, condition, given, arms)
        return None

    def _only(self, node: If, arm: Region) -> None:
        self._region(arm)
        self._renamed.update(zip(node.results, map(self._own, arm.results), strict=True))

    def _arm(self, arm: Region, condition: Value, before: _Latest) -> tuple[Value, _Latest]:
        """Gives its predicate, and what stands for each total at its end."""
        for total, latest in before.items():
            total.latest = latest
        outer = self.predicate
        self.predicate = own = self._both(outer, condition)
        self._region(arm)
        self.predicate = outer
        return own, self._latest()

    def _merge(self, result: Value, test: Value, given: Sequence[Value], arms: Sequence[tuple[Value, _Latest]]) -> None:
        total = next((self._totals[value] for value in given if value in self._totals), None)
        if not result.type.only(SCALAR):
            raise Irregular
        if total is None:
            self._renamed[result] = self._choose(test, given[0], given[1], storage_of(result))
            return
        for value, (predicate, after) in zip(given, arms, strict=True):
            if value is not after.get(total):
                self._set(total, self._get(value), predicate)
        self._stand_for(total, result)

    def _loop(self, loop: Loop) -> None:
        made = self._get(loop.sequence).op
        if loop.conditional or made is None or made.function is not range:
            raise Irregular
        start, stop, step = (Const(0), *made.args, Const(1)) if len(made.args) == 1 else (*made.args, Const(1))[:3]
        if not (stride := literal(step)):
            raise Irregular
        first, span = self._affine(start), self._affine(stop) - self._affine(start)
        length = span * stride if abs(stride) == 1 else self.b.natural(len, made.result)
        outer, position, margins = self.path, variable(np.int64), self._margins.get(loop.key, Margins())
        low, high = margins if outer else Margins()
        inside = Affine.of(position) + low
        places = [*map(Affine, range(low)), inside, *(length - n for n in range(high, 0, -1))]
        trips = places if stride > 0 else [length - place - 1 for place in reversed(places)]
        item = first + (inside if stride > 0 else length - inside - 1) * stride
        axis = Axis(position, length - low - high, item, margins, loop.key if abs(stride) == 1 else None)
        self.naturals.append(axis.length - 1)

        counters, totals, inherited = {}, {}, set(self._totals.values())
        for n, (initial, carried) in enumerate(zip(map(self._own, loop.initial), loop.carried, strict=True)):
            if initial not in self._totals and (increment := _increment(loop, n)):
                counters[n] = initial, increment
            elif not carried.type.only(SCALAR) or (
                initial in self._totals and self._totals[initial].latest is not initial
            ):
                raise Irregular
            else:
                totals[n] = self._totals.get(initial) or _Total(outer, initial, None)

        for trip in trips:
            self.path, self.node = (*outer, axis) if position in dict(trip.terms) else outer, loop
            self._renamed[loop.item] = self._of_sum(first + trip * stride)
            self._renamed.update((loop.carried[n], self._plus(at, trip * by)) for n, (at, by) in counters.items())
            self._trip(loop, totals)

        self.path, self.node = outer, loop
        self._renamed.update((loop.final[n], self._plus(at, length * by)) for n, (at, by) in counters.items())
        for n, total in totals.items():
            if total not in inherited:
                self._renamed[loop.final[n]] = self._outcome(total)
            else:
                self._stand_for(total, loop.final[n])

    def _trip(self, loop: Loop, totals: Mapping[int, _Total]) -> None:
        for n, total in totals.items():
            self._stand_for(total, loop.carried[n])
        self._region(loop.body)
        for n, total in totals.items():
            if self._own(loop.following[n]) is not total.latest:
                self._set(total, self._get(loop.following[n]), self.predicate)

    # Memory

    def _access(self, grid: Value, dtype: type, index: Sequence[Affine], **details: Any) -> Access:
        tracks, value = tuple(map(self._track, index)), variable(dtype)
        return Access(path=self.path, value=value, source=self.node, grid=grid, dtype=dtype, tracks=tracks, **details)

    def _element(self, op: Op, index: Value) -> Access:
        if (grid := op.args[0]) in self._renamed:
            raise Irregular
        places, positions = list(map(self._without_wrap, index_items(index))), []
        is_regular = all(map(self._is_sum, places))
        for axis, place in enumerate(places):
            length = Affine.of(Length(grid, axis))
            positions.append(self._affine(place) if self._is_sum(place) else Affine.of(variable(np.int64)))
            if not self._is_sum(place) and place not in self.checks.values():
                self.naturals.append(length - 1)
                places[axis] = self._call(np.int64, instructions.confined, place, self.b.spell(length))
            elif self._is_sum(place) and self.predicate is not TRUE:
                self._check(positions[-1], length)
        dtype = storage_of(op.results[0] if op.results else op.args[2])
        return self._access(grid, dtype, positions, places=() if is_regular else tuple(places))

    def _read(self, element: Access) -> Value:
        element = replace(element, value=variable(element.dtype), writes=False, combine=None)
        followed = frozenset(track.axis for track in element.tracks if track.axis is not None)
        self.varying[element.value] = followed.union(*(self.varying.get(place, ()) for place in element.places))
        self.steps.append(element)
        return element.value

    def _write(self, element: Access, new: Value, combine: Any) -> None:
        if self.predicate is not TRUE:
            zero = -0.0 if combine is operator.add else 0.0  # which leaves the sign of a zero as it is
            old = self._read(element) if combine is None else Const(element.dtype(zero))
            new = self._choose(self.predicate, new, old, element.dtype)
        self.steps.append(replace(element, value=new, writes=True, combine=combine))

    # Tapes

    def _reserve(self, op: Op, rows: Value, width: Value) -> Value:
        """The tapes of all trips lie one after another."""
        if rows in self.varying or self.predicate is not TRUE:
            raise Irregular
        b = self.b
        number: Value = Const(0)
        with b.into(self.allocations):
            total = b.product([self._affine(rows), *(axis.length for axis in self.path)])
            start = b.call(
                np.int64, pools.reserve, unchosen_pool(), b.spell(total), width, effects=ALLOCATES, name="tapes"
            )
        self.taped.append((start, op.result))
        for depth, axis in enumerate(self.path):
            earlier = self._call(np.int64, operator.mul, number, b.spell(axis.length)) if depth else number
            number = self._plus(earlier, Affine.of(axis.position))
        offset = self._call(np.int64, operator.mul, number, b.integer(operator.mul, rows, width))
        self._reserved.add(tape := self._call(np.int64, operator.add, start, offset))
        return tape

    def _use_tape(self, op: Op, args: Sequence[Value]) -> Sequence[Value]:
        """Read an op on a tape, where each trip has its own row.

        A tape that they also read would have to be kept for all trips at once.
        """
        if self.predicate is not TRUE or (op.function is machine.recall and args[0] in self._reserved):
            raise Irregular
        own = op.clone(args)
        for result in own.results:
            self._step(result, frozenset(range(len(self.path))))
        if not own.results:
            self.steps.append(Record(path=self.path, value=args[0], source=own))
        return own.results

    # Totals

    def _latest(self) -> _Latest:
        return {total: total.latest for total in self._totals.values()}

    def _stand_for(self, total: _Total, value: Value) -> None:
        total.latest = self._renamed[value] = value.twin()
        self._totals[total.latest] = total

    def _updates_total(self, op: Op) -> bool:
        args = list(map(self._own, op.args))
        args = args[::-1] if op.function is operator.add and args[-1] in self._totals else args
        if not args or (total := self._totals.get(args[0])) is None or total.latest is not args[0]:
            return False
        if op.function in (operator.add, operator.sub) and total.constant is None:
            dtype = storage_of(args[0])
            if dtype not in (np.float64, np.int64) or storage_of(op.result) is not dtype:
                raise Irregular
            self._write(self._cell(total, dtype, total.initial), self._get(args[1]), op.function)
        elif op.function is instructions.select and args[1] is args[0]:
            self._set(total, TRUE, self._both(self.predicate, self._get(args[2])))
        elif op.function is not syntax.same:
            raise Irregular
        self._stand_for(total, op.result)
        return True

    def _set(self, total: _Total, new: Value, condition: Value) -> None:
        is_first = total.constant is None and total.cell is None
        if new in self.varying or not (is_first or (total.constant is not None and same_value(new, total.constant))):
            raise Irregular
        total.constant = new
        if condition in self.varying:
            once = self._choose(condition, Const(1), Const(0), np.int64)
            self.steps.append(replace(self._cell(total, np.int64, Const(0)), value=once, combine=operator.add))
        else:
            total.is_set = self._either(total.is_set, condition)

    def _cell(self, total: _Total, dtype: type, initial: Value) -> Access:
        if total.cell is None:
            with self.b.into(self.allocations):
                view = self.b.allocate(dtype, [axis.length for axis in total.path])
            details: dict[str, Any] = {"grid": view.grid, "dtype": dtype, "tracks": view.tracks, "is_private": True}
            total.cell = Access(path=total.path, value=initial, source=self.node, writes=True, **details)
            self.steps.append(total.cell)
        return replace(total.cell, path=self.path, source=self.node)

    def _outcome(self, total: _Total) -> Value:
        if total.constant is None:
            return total.initial if total.cell is None else self._read(total.cell)
        is_set = total.is_set
        if total.cell is not None and is_set is not TRUE:
            is_set = self._either(is_set, self._call(np.bool_, operator.ne, self._read(total.cell), Const(0)))
        if is_constant(total.constant, True):
            return self._either(total.initial, is_set)
        return self._choose(is_set, total.constant, total.initial, storage_of(total.constant))


def _is_word(value: Value) -> bool:
    return value.type.only(SCALAR) and storage_of(value) is np.int64


def _increment(loop: Loop, position: int) -> int:
    """By how much every trip moves a carried integer, such as the number of a tape's row; or 0."""
    op, carried = loop.following[position].op, loop.carried[position]
    if op is None or op.function not in (operator.add, operator.sub) or op.args[0] is not carried:
        return 0
    amount = literal(op.args[1])
    return int(op.function(0, amount)) if _is_word(carried) and type(amount) is int else 0
