"""What reverse and forward mode share: a builder for rules, the table of shadows, and what the function must keep."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import is_live_view, is_unsafe_view
from s2sgrad.autodiff.uses import ALL, Uses, comes_from
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_new_axis
from s2sgrad.ir.nodes import (
    UNDEFINED,
    Const,
    Effects,
    Missing,
    Node,
    Op,
    Region,
    Role,
    Statement,
    Value,
    defining,
    is_constant,
)
from s2sgrad.ir.types import ARRAY, BOOL, INERT, NONE, NOTHING, NUMBER, SCALAR, Type
from s2sgrad.rules import singularities
from s2sgrad.runtime import loans, nests, numbers, shadows
from s2sgrad.runtime.numpy import elementwise
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.setting import Setting
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric

ZERO, NO_ARRAY = Const(0.0), Const(0.0, NOTHING)
OPTIONAL_SCALAR = Type(SCALAR | NONE, None, ())


class Adjoint(NamedTuple):
    """An adjoint or a tangent, with a flag that says whether anything has reached it.

    While the flag is false, the value is zero.
    """

    value: Value
    reached: Value


class _Missings(dict[Value, Missing]):
    """One for each array, so that two paths which both lack its adjoint agree."""


class _RuleSpecializer(Specializer):
    """A specializer for rules, whose variables include the adjoints."""

    sweep: Sweep
    op: Op | None = None
    """The op whose rule is being inlined."""

    def get(self, variable: Local) -> Value:
        value = super().get(variable)
        if value is UNDEFINED and isinstance(variable.owner, Value):
            owner = variable.owner
            if not (owner.type.only(ARRAY | NONE) and owner.type.may_be(ARRAY)):
                return ZERO
            return self.notes.of(_Missings).setdefault(owner, Missing(owner))
        return value

    def name_for(self, variable: Local) -> str | None:
        if not isinstance(variable.owner, Value):
            return super().name_for(variable)
        name = variable.owner.name
        return (f"{name}_reached" if name else "reached") if variable.is_flag else name and f"d_{name}"


@handles(singularities.is_forward)
def _is_forward(s: Specializer) -> Value:
    return Const(s.request.forward)


@handles(singularities.used)
def _used(s: Specializer, out: Value) -> Value:
    return s.sweep.uses.mask(out) if isinstance(s, _RuleSpecializer) and not s.request.forward else ALL


@handles(singularities.may_saturate)
def _may_saturate(s: Specializer, factor: Value) -> Value:
    if not isinstance(s, _RuleSpecializer) or s.op is None:
        return Const(False)
    return Const(s.sweep.uses.may_saturate(s.op, factor))


@handles(singularities.follows_norm)
def _follows_norm(s: Specializer, t: Value) -> Value:
    return Const(s.request.forward and s.request.order > 1 and comes_from(t, elementwise.radial_tangent))


class Sweep:
    def __init__(self, setting: Setting, activity: Activity, storage: AdjointStorage) -> None:
        self.s = _RuleSpecializer(setting, backward=True)
        self.s.sweep, self.activity, self.storage = self, activity, storage
        self.shadows = Value(Type(INERT, cls=Shadows), "shadows")
        self.before: dict[object, list[Node]] = defaultdict(list)
        self.after: dict[object, list[Node]] = defaultdict(list)
        self._kept: dict[tuple[object, Any, Value], Value] = {}
        self._statements: dict[int, Statement] = {}

    @cached_property
    def uses(self) -> Uses:
        return Uses(self, self.storage.function)

    def undone(self, statement: Statement | None) -> Statement:
        return self._statements.setdefault(id(statement), Statement(statement.text if statement else "", undone=True))

    def either(self, first: Value, second: Value) -> Value:
        if is_constant(first, False) or is_constant(second, True) or first is second:
            return second
        return (
            first
            if is_constant(second, False) or is_constant(first, True)
            else self.s.emit(syntax.either, [first, second], BOOL)
        )

    def optional(self, adjoint: Adjoint) -> Value:
        """The value, or `None` if it was not reached."""
        if adjoint.reached.type.known is not None:
            return adjoint.value if adjoint.reached.type.known.value else Const(None)
        return self.s.emit(syntax.choose, [adjoint.reached, adjoint.value, Const(None)], self.or_none(adjoint.value))

    def or_none(self, number: Value) -> Type:
        return (
            replace(OPTIONAL_SCALAR, dtypes=number.type.dtypes or None) if self.s.request.is_native else OPTIONAL_SCALAR
        )

    def write(self, function: Any, *args: Value) -> None:
        numeric.write(self.s, function, list(args), None)

    def _look_up(self, array: Value, type: Type) -> tuple[Value, Value]:
        mark = Type(ARRAY, frozenset({np.bool_}), (1,), type.sites)
        shadow, reached = self.s.emit_many(syntax.Method("open"), [self.shadows, array], [type, mark])
        reached.name = f"{array.name}_reached" if array.name else "reached"
        return shadow, reached

    def _zeros(self, array: Value, type: Type, in_loop: bool) -> Value:
        s, (site,) = self.s, type.sites
        effects = Effects(allocates=site)
        if array.type.may_be_exact or not array.type.only(ARRAY):
            dtypes = None if array.type.may_be_exact else numeric.as_numpy(type.dtypes)
            return s.emit(numbers.zeros_for, [array], replace(type, dtypes=dtypes), effects=effects)
        if not in_loop or array.op is None or type.dtypes is None or len(type.dtypes) != 1:
            return s.emit(np.zeros_like, [array], type, effects=effects)
        dtype = [Const(dtype) for dtype in type.dtypes if dtype is not np.float64]
        return s.emit(np.zeros, [s.call(np.shape, array), *dtype], type, effects=effects)

    def on_table(self, method: str, *args: Value, result: Type | None = None) -> Value:
        types = [] if result is None else [result]
        given = self.s.emit_many(syntax.Method(method), [self.shadows, *args], types, effects=Effects(observable=True))
        return given[0] if given else UNDEFINED

    def from_slot(self, method: str, holder: Value, key: Value, value: Value) -> Value:
        """The adjoint or the tangent of a number in a slot, or `None`. A kernel must know its class."""
        dtypes = {np.dtype(each).type for each in value.type.dtypes or () if np.dtype(each).kind in "fc"}
        if not self.s.request.is_native or not value.type.dtypes:
            return self.on_table(method, holder, key, result=OPTIONAL_SCALAR)
        cls = np.result_type(*dtypes or [np.float64]).type
        return self.on_table(method, holder, key, Const(cls), result=Type(SCALAR | NONE, frozenset({cls}), ()))

    def repaired(self, d: Value, gate: Value) -> Value:
        """A sign stays outside, where a subtraction absorbs it."""
        if d.op is not None and d.op.function is operator.neg and d.name is None:
            return self.s.call(operator.neg, self.repaired(d.op.args[0], gate))
        return self._repair(d, gate)

    def _repair(self, product: Value, gate: Value) -> Value:
        return numeric.repaired(self.s, product, gate)

    # What the function must do for the sweep

    def in_forward(self, op: Op, function: Any, args: Sequence[Value], type: Type) -> Value:
        """`function(*args)`, computed just before `op`; or just after, if it is of the op's result."""
        if (op.key, function, args[-1]) not in self._kept:
            reads = frozenset(self.s.heap.reachable(arg.type for arg in args)) | {self.s.heap.unknown}
            result = Value(type, f"{args[0].name}_saved" if args[0].name and function is nests.snapshot else None)
            made = Op(
                function=function, args=tuple(args), results=(result,), effects=Effects(reads=reads), origin=op.origin
            )
            (self.after if args[-1] in op.results else self.before)[op.key].append(defining(made))
            self._kept[op.key, function, args[-1]] = result
        return self._kept[op.key, function, args[-1]]

    def as_read(self, op: Op, value: Value) -> Value:
        """An argument or result as `op` saw it. The reader saves: writes are never undone."""
        if not self.storage.changes_after(op, value):
            return value
        type = value.type
        if type.only(NUMBER):
            type = replace(
                type, sites=frozenset({self.s.heap.site(("saved", op.key, value), next(iter(type.sites)).cls)})
            )
        return self.in_forward(op, nests.snapshot, [value], type)

    def forward(self, region: Region) -> Region:
        """The forward sweep, with those additions."""
        nodes = [
            each
            for node in region.nodes
            for each in (
                *self.before.get(node.key, ()),
                self._as_run(node).map_regions(self.forward),
                *self.after.get(node.key, ()),
            )
        ]
        return replace(region, nodes=tuple(nodes))

    def _as_run(self, node: Node) -> Node:
        """The op that the forward sweep runs in place of this one, where its result must not share a shadow."""
        if not isinstance(node, Op) or not any(map(self.storage.in_table, node.results)):
            return node
        if node.rule is Role.STOP and node.result.type.only(NUMBER):
            return replace(node, function=shadows.detached)
        if is_unsafe_view(node):
            args, labels = (Const(node.function), *node.args), node.labels and (None, *node.labels)
            leaves = self.s.request.nested or any(site.shared for site in node.result.type.sites)
            is_lent = leaves and is_live_view(node)
            return replace(node, function=loans.lent if is_lent else shadows.copy_of, args=args, labels=labels)
        return node


def narrow(d: Value) -> Value:
    """An adjoint before it was broadcast to its full shape."""
    if d.op is None or d.op.function is not numbers.spread:
        return d
    part = d.op.args[0]
    if part.op is not None and is_new_axis(part.op) and (single := narrow(part.op.args[0])).type.only(SCALAR):
        return single
    return part
