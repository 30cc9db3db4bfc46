"""Find the values of a sweep that depend on its direction, and rewrite the ops on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import LAYOUT, is_written
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, index_items
from s2sgrad.ir.nodes import Closure, Const, Effects, If, Loop, Node, Op, Region, Value, merges
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.ir.types import ARRAY, INERT, INT, NONE, NUMBER, SCALAR, AllocationSite, Type
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime import nests, numbers, tangents
from s2sgrad.runtime.matrices import lanes, sweeps
from s2sgrad.runtime.numpy import axes, elementwise, products
from s2sgrad.runtime.provenance import name_of
from s2sgrad.runtime.shadows import Shadows

_LOOKS = {*map(key_of, (*LAYOUT, np.result_type, np.iscomplexobj, np.isrealobj, isinstance, type))}
_TESTS = (operator.is_, operator.is_not)
_WITH_LANES = Type(NUMBER, None, None)
"""Later passes are to take nothing for granted about such a value."""


class OneAtATime(Exception):
    """The sweep cannot have lanes."""


Rule = Callable[["Rewriter", Op], Op | None]
"""Gives the op for lanes, after adding what that needs; or `None` for a form of call that it does not know."""
_RULES: dict[Hashable, Rule] = {}


class Rewriter:
    def __init__(self, sweep: Region) -> None:
        self._sweep, self.count = sweep, Value(INT, "lanes")
        self.with_lanes: set[Value] = set(sweep.params)
        self._memory: set[AllocationSite] = set()
        """The buffers that a direction is written to."""
        self._run = Run(Node())
        self._zeros = Value(_WITH_LANES, "zeros")
        while self._spread():
            pass
        if any(self._memory.intersection(array_sites(value.type)) for value in sweep.free):
            raise OneAtATime

    def _spread(self) -> bool:
        known = len(self.with_lanes) + len(self._memory)
        for node in self._sweep.walk():
            self.with_lanes.update(target for target, source in merges(node) if source in self.with_lanes)
            found = [each for each in node.results if self._memory.intersection(array_sites(each.type))]
            if isinstance(node, Op) and key_of(node.function) not in _LOOKS and node.function not in _TESTS:
                if _is_on_table(node):
                    found = list(node.results)
                    self._memory.update(site for each in found for site in array_sites(each.type))
                elif any(map(self.has, node.args)):
                    self.with_lanes.update(node.results)
                    self._memory.update(node.effects.writes)
            self.with_lanes.update(each for each in found if not each.type.is_boolean)
        return len(self.with_lanes) + len(self._memory) > known

    def run(self) -> Region:
        body = self._region(self._sweep)
        start = Run(Node())
        start.do(np.zeros, self.count, results=(self._zeros,))
        for value in self.with_lanes:
            if value.type.may_be(NUMBER):
                value.type = replace(_WITH_LANES, sites=value.type.sites)
        return Region((*start.nodes, *body.nodes), body.results, (*body.params, self.count))

    # What rules use

    def has(self, value: Value) -> bool:
        return value in self.with_lanes

    def make(self, function: Any, *args: Value) -> Value:
        """A call of a helper, which may give an argument back."""
        sites = frozenset().union(*(arg.type.sites for arg in args))
        return self._run.make(function, args, replace(_WITH_LANES, sites=sites), effects=Effects(reads=sites))

    def across(self, value: Value) -> Value:
        """An operand that broadcasts as it did."""
        is_ready = self.has(value) or value.type.shape == () or value.type.only(SCALAR | NONE | INERT)
        return value if is_ready else self.make(lanes.across, value)

    def widened(self, value: Value) -> Value:
        """A value in every lane, where it stands in for one that has lanes. A missing array stays a plain zero."""
        if (
            self.has(value)
            or not value.type.kinds
            or value.type.only(NONE | INERT)
            or (value.type.known and not value.type.may_be_inexact)
        ):
            return value
        return self._zeros if value.type.constant == 0 else self.make(lanes.with_lanes, value, self.count)

    def index(self, index: Value) -> Value:
        if self.has(index):
            raise OneAtATime
        items = [item.type for item in index_items(index)]
        is_plain = all(item.only(NUMBER | NONE) or item.cls is slice for item in items)
        return index if is_plain else self._run.make(lanes.before_lanes, [index], Type(INERT))

    def flags(self, args: Sequence[Value]) -> Value:
        return self._run.make(syntax.make_tuple, [Const(self.has(arg)) for arg in args], Type(INERT))

    def then(self, op: Op, function: Any, *more: Value) -> Op:
        """The op, with `function` applied to its result."""
        self._run.nodes.append(first := op.clone(op.args))
        first.result.name, first.result.type = None, replace(_WITH_LANES, sites=op.result.type.sites)
        effects = Effects(reads=op.result.type.sites, allocates=op.effects.allocates)
        return replace(op, function=function, args=(first.result, *more), labels=(), effects=effects, rule=None)

    # Regions

    def _region(self, region: Region, targets: Sequence[Value] = ()) -> Region:
        outer, self._run = self._run, Run(Node())
        for node in region.nodes:
            self._run.origin, self._run.statement = node.origin, node.statement
            rewritten = self._op(node) if isinstance(node, Op) else self._control(node)
            self._run.nodes.append(rewritten)
        results = *self._passed(region.results, targets), *region.results[len(targets) :]
        nodes, self._run = self._run.nodes, outer
        return Region(tuple(nodes), results, region.params)

    def _passed(self, sources: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        pairs = zip(sources, targets, strict=False)
        return [self.widened(source) if self.has(target) else source for source, target in pairs]

    def _control(self, node: Node) -> Node:
        if isinstance(node, Loop):
            if any(map(self.has, (node.sequence, *node.recorded, *node.carried[: node.conditional]))):
                raise OneAtATime
            args = *node.args[:2], *self._passed(node.initial, node.carried)
            return replace(node, args=args, regions=(self._region(node.body, node.carried),))
        if (isinstance(node, If) and self.has(node.condition)) or isinstance(node, Closure):
            raise OneAtATime
        return replace(node, regions=tuple(self._region(arm, node.results) for arm in node.regions))

    def _op(self, op: Op) -> Op:
        if op.function is Shadows:
            return replace(op, function=lanes.LaneShadows, args=(self.count,))
        if _is_on_table(op):
            return self._on_table(op)
        if not any(map(self.has, op.args)) or op.function in _TESTS:
            if not any(map(self.has, op.results)):
                return op
            if len(op.results) > 1:
                raise OneAtATime
            return self.then(op, lanes.with_lanes, self.count)
        if key_of(op.function) in _LOOKS:
            return replace(op, args=tuple(self.make(lanes.lane, arg) if self.has(arg) else arg for arg in op.args))
        is_ufunc = isinstance(op.function, np.ufunc) and op.function.signature is None
        rule = _elementwise if is_ufunc else _RULES.get(key_of(op.function)) or _RULES.get(_name_of(op.function))
        return (rule and rule(self, op)) or self._each_lane(op)

    def _on_table(self, op: Op) -> Op:
        if op.function is tangents.of_sequence:
            op = replace(op, function=lanes.sequence_in_lanes)
        elif op.function not in (sweeps.hand_out, sweeps.collect) and not isinstance(op.function, Method):
            raise OneAtATime
        position = _AMOUNTS.get(key_of(op.function))
        return replace(op, args=tuple(self.widened(arg) if n == position else arg for n, arg in enumerate(op.args)))

    def _each_lane(self, op: Op) -> Op:
        given = frozenset().union(*(arg.type.sites for arg in op.args if self.has(arg)))
        is_view = any(
            site.written and site is not op.effects.allocates for each in op.results for site in given & each.type.sites
        )
        decides = any(each.type.only(SCALAR) and not each.type.may_be_inexact for each in op.results)
        if op.effects.changes_state or is_view or decides or not op.results:
            raise OneAtATime
        return _through(op, lanes.each_lane, _callee(op), self.count, self.flags(op.args))


_AMOUNTS = {
    **{key_of(Method(name)): 2 for name in ("give", "find", "assign", "scatter")},
    **{key_of(Method(name)): 3 for name in ("add", "put")},
    **dict.fromkeys(map(key_of, (lanes.sequence_in_lanes, sweeps.collect)), 2),
}
"""For the ops on the table of shadows, the position of the tangent or the adjoint."""


def _is_on_table(op: Op) -> bool:
    return any(arg.type.cls is Shadows for arg in op.args)


def _name_of(function: Any) -> str:
    """The helpers for SciPy go by their names, so that it need not be imported."""
    return "" if isinstance(function, (Method, Attribute, syntax.Scoped)) else name_of(function)


def _callee(op: Op) -> Value:
    return Const(op.function, name=getattr(op.function, "name", None))


def _through(op: Op, helper: Any, *first: Value) -> Op:
    labels = op.labels and (*[None] * len(first), *op.labels)
    return replace(op, function=helper, args=(*first, *op.args), labels=labels, rule=None)


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({each if isinstance(each, str) else key_of(each): rule for each in functions})
        return rule

    return register


def _only_first(r: Rewriter, op: Op) -> bool:
    return not any(map(r.has, op.args[1:])) and not (op.labels and op.labels[0])


# Element by element


@_rule(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pos, np.where)
@_rule(operator.eq, operator.ne, operator.and_, operator.or_, operator.invert)
@_rule(operator.iadd, operator.isub, operator.imul, operator.itruediv)
@_rule(numbers.repair, numbers.mend, numbers.divide, elementwise.halve_ties)
@_rule(elementwise.radial_adjoint, elementwise.radial_tangent, elementwise.finite_or_zero)
def _elementwise(r: Rewriter, op: Op) -> Op | None:
    is_plain = not op.labels and not any(
        r.has(arg) and not arg.type.may_be(NUMBER) and arg.type.kinds for arg in op.args
    )
    return replace(op, args=tuple(map(r.across, op.args)), rule=None) if is_plain else None


@_rule(syntax.same, nests.snapshot, numbers.in_kind, np.real, np.imag, Attribute("real"), Attribute("imag"))
@_rule(np.copy, Method("copy"), Method("astype"), Method("conj"), Method("conjugate"))
def _as_it_is(r: Rewriter, op: Op) -> Op | None:
    return op if _only_first(r, op) else None


@_rule(np.zeros_like, np.empty_like)
def _alike(r: Rewriter, op: Op) -> Op | None:
    return op if len(op.args) == 1 else None


@_rule(float, complex, np.float64, np.float32, np.complex128, np.complex64)
def _cast(r: Rewriter, op: Op) -> Op | None:
    is_plain = len(op.args) == 1 and op.args[0].type.shape == ()
    return replace(op, function=np.array, args=(*op.args, Const(op.function))) if is_plain else None


@_rule(tangents.or_zeros)
def _or_zeros(r: Rewriter, op: Op) -> Op:
    return replace(op, function=lanes.or_zero_lanes, args=(*op.args, r.count))


# Choices and containers


@_rule(syntax.choose)
def _choose(r: Rewriter, op: Op) -> Op:
    if r.has(op.args[0]):
        raise OneAtATime
    return replace(op, args=(op.args[0], *map(r.widened, op.args[1:])))


@_rule(syntax.make_tuple, syntax.make_list)
def _sequence(r: Rewriter, op: Op) -> Op:
    return replace(op, args=tuple(map(r.widened, op.args)))


@_rule(syntax.make_dict)
def _table(r: Rewriter, op: Op) -> Op:
    return replace(op, args=tuple(r.widened(arg) if n % 2 else arg for n, arg in enumerate(op.args)))


# Moving numbers


@_rule(operator.getitem)
def _read(r: Rewriter, op: Op) -> Op:
    holder, index = op.args
    if not holder.type.may_be(NUMBER) and not r.has(index):
        return op
    read = replace(op, args=(holder, r.index(index)))
    return r.then(read, lanes.apart) if is_written(holder) and not op.result.type.only(ARRAY) else read


@_rule(operator.setitem, syntax.add_item, syntax.subtract_item, numbers.add_at, np.add.at)
def _write(r: Rewriter, op: Op) -> Op | None:
    buffer, index, amount = op.args
    return replace(op, args=(buffer, r.index(index), r.across(amount))) if buffer.type.only(ARRAY) else None


@_rule(np.array, np.asarray, np.asanyarray)
def _array(r: Rewriter, op: Op) -> Op | None:
    """The items of a list all have their lanes last, and so does the array."""
    if not (_only_first(r, op) and {*op.labels} <= {None, "dtype", "order"}):
        return None
    return op if op.args[0].type.only(NUMBER) else r.then(op, lanes.even_if_empty, r.count)


@_rule(np.concatenate, np.stack)
def _joined(r: Rewriter, op: Op) -> Op | None:
    axis = op.args[1].type.constant if len(op.args) == 2 else 0
    is_plain = len(op.args) <= 2 and {*op.labels} <= {None, "axis"} and type(axis) is int and axis >= 0
    return op if is_plain else _rearranged(r, op)


@_rule(np.reshape, Method("reshape"))
def _reshaped(r: Rewriter, op: Op) -> Op | None:
    if op.labels or not _only_first(r, op) or (op.function is np.reshape and len(op.args) > 2):
        return _rearranged(r, op)
    return replace(op, function=lanes.reshaped, rule=None)


@_rule(np.ravel, Method("ravel"), Method("flatten"), Method("item"), np.expand_dims, np.squeeze, Method("squeeze"))
@_rule(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_to, np.lib.stride_tricks.sliding_window_view)
@_rule(np.transpose, Method("transpose"), Attribute("T"), Attribute("mT"), np.matrix_transpose, np.moveaxis)
@_rule(np.swapaxes, Method("swapaxes"), np.flip, np.rot90, np.roll, np.tile, np.repeat, Method("repeat"), np.resize)
@_rule(np.diagonal, Method("diagonal"), np.diag, np.tril, np.triu, np.take, Method("take"), np.take_along_axis)
@_rule(np.vstack, np.hstack, np.column_stack, np.dstack, np.block, np.delete, np.pad, axes.flat, axes.rows_of)
@_rule(axes.cut_like, axes.cut_into_blocks, axes.without_padding, axes.from_rows, numbers.last_writes)
def _rearranged(r: Rewriter, op: Op) -> Op | None:
    return (
        _through(op, lanes.rearranged, _callee(op), r.count)
        if _only_first(r, op) and "dtype" not in op.labels
        else None
    )


# Sums


@_rule(np.sum, Method("sum"), np.mean, Method("mean"))
def _reduced(r: Rewriter, op: Op) -> Op | None:
    is_plain = op.labels.count(None) <= 3 if op.labels else len(op.args) <= 3
    if not (is_plain and _only_first(r, op) and op.args[0].type.only(NUMBER)):
        return None
    function = np.sum if op.function in (np.sum, Method("sum")) else np.mean
    return _through(op, lanes.reduced, Const(function)) if {*op.labels} <= {None, "axis", "dtype", "keepdims"} else None


@_rule(np.cumsum, Method("cumsum"))
def _accumulated(r: Rewriter, op: Op) -> Op | None:
    return _through(op, lanes.accumulated) if _only_first(r, op) and op.args[0].type.only(ARRAY) else None


@_rule(numbers.spread, numbers.unbroadcast)
def _stretched(r: Rewriter, op: Op) -> Op:
    return _through(op, lanes.spread_lanes if op.function is numbers.spread else lanes.unbroadcast_lanes)


@_rule(operator.matmul, np.matmul, np.dot, Method("dot"))
def _product(r: Rewriter, op: Op) -> Op | None:
    if len(op.args) != 2 or all(map(r.has, op.args)) or not all(arg.type.rank in (1, 2) for arg in op.args):
        return None
    return _through(op, lanes.times_matrix if r.has(op.args[0]) else lanes.matrix_times)


@_rule(np.outer)
def _outer(r: Rewriter, op: Op) -> Op | None:
    if op.labels or any(arg.type.rank != 1 for arg in op.args):
        return None
    return _through(op, lanes.summed_over, Const("i,j"), r.flags(op.args))


@_rule(products.einsum)
def _einsum(r: Rewriter, op: Op) -> Op:
    operands = op.args[: op.labels.count(None)]
    return _through(
        replace(op, args=operands, labels=()),
        lanes.summed_over,
        op.args[op.labels.index("subscripts")],
        r.flags(operands),
    )


@_rule(numbers.repair_product)
def _repair_product(r: Rewriter, op: Op) -> Op:
    labels = op.labels and (None, None, *op.labels)
    args = op.args[0], r.count, r.flags(op.args), *op.args[1:]
    return replace(op, function=lanes.repair_lanes, args=args, labels=labels)


def _takes_columns(position: int) -> Rule:
    """For an op that does to each column of a matrix what it does to a vector."""

    def rule(r: Rewriter, op: Op) -> Op | None:
        is_vector = [n for n, arg in enumerate(op.args) if r.has(arg)] == [position] and op.args[
            position
        ].type.rank == 1
        return op if is_vector and op.result.type.rank == 1 else None

    return rule


_rule(np.linalg.solve, Method("solve"), "s2sgrad.runtime.scipy.sparse.product")(_takes_columns(1))
_rule("s2sgrad.runtime.scipy.sparse.applied")(_takes_columns(0))
