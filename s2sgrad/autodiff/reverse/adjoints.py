"""The adjoints of a backward sweep as it is built: adding to one, and taking one where its value was defined.

An adjoint is a value and a flag that says whether anything has reached it; while the flag is false the value is zero.
Both are variables of the builder, so flags that are the same on every path never exist at run time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import base_of
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR, ZERO, Adjoint, Sweep, narrow
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    UNDEFINED,
    Const,
    Effects,
    Mark,
    Node,
    Region,
    Role,
    Value,
    defining,
    is_constant,
)
from s2sgrad.ir.types import ANY, ARRAY, BOOL, NUMBER, SCALAR, Size, Type
from s2sgrad.runtime import numbers
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.setting import Setting
from s2sgrad.specialize.ops import numeric


class Adjoints(Sweep):
    def __init__(self, setting: Setting, activity: Activity, storage: AdjointStorage) -> None:
        super().__init__(setting, activity, storage)
        self._unrepaired: dict[Value, Value] = {}
        """Adjoints that may hold `0 * inf` where the adjoint given here is zero. A run of products is repaired once."""
        self.overflowing: set[Value] = set()
        """The selected adjoints that may be zero because something overflowed."""
        self._scopes: list[tuple[set[Value], list[Node], int]] = []
        self._memory: dict[Value, tuple[Value, Value | None]] = {}

    @contextmanager
    def undoing(self, region: Region, borrowed: Iterable[Value] = ()) -> Iterator[None]:
        """The buffers of the arrays that `region` defines are made at this level, however deep their first use.

        So are those of the `borrowed` arrays, which the caller passes out.
        """
        own = {*borrowed, *region.params, *(result for node in region.nodes for result in node.results)}
        self._scopes.append((own, self.s.nodes, self.s.loop_depth))
        yield
        self.repair_all()
        self._scopes.pop()
        for value in own:
            self._memory.pop(value, None)

    # Flags

    def _root(self, value: Value) -> Value:
        while self.is_alias(value):
            value = base_of(value) or self.storage.reshaped_from(value) or value
        return value

    def is_alias(self, value: Value) -> bool:
        """Whether it is a view whose adjoint is a part of its base's."""
        is_view = base_of(value) is not None or self.storage.reshaped_from(value) is not None
        return is_view and self.storage.in_memory(value)

    def flag(self, value: Value) -> Local:
        return Local(self._root(value), "reached", is_flag=True)

    def memory_reached(self, array: Value) -> Value:
        known = self.s.get(self.flag(array))
        if is_constant(known, True) or not self.storage.in_table(array):
            return known
        mark = self._open(self._root(array))[1] or FALSE
        return self.s.emit(operator.getitem, [mark, Const(0)], BOOL, effects=Effects(reads=mark.type.sites))

    def reach(self, value: Value, reached: Value = TRUE) -> None:
        flag = self.flag(value)
        if self.storage.in_table(value) and not is_constant(self.s.get(flag), True):
            self.write(operator.setitem, self._open(self._root(value))[1] or UNDEFINED, Const(0), TRUE)
        self.s.set(flag, self.either(self.s.get(flag), reached))

    def when(self, condition: Value, action: Callable[[], object]) -> None:
        def act_and_repair() -> None:
            action()
            self.repair_all()

        if condition.type.known is None:
            self.repair_all()
            self.s.branch(condition, act_and_repair)
        elif condition.type.known.value:
            action()

    # Memory

    def shadow(self, array: Value) -> Value:
        """The array in which the adjoint of one that is `in_memory` gathers."""
        if not self.is_alias(array) or array.op is None:
            return self._open(array)[0]
        op, regrouped = array.op, self.storage.reshaped_from(array)
        base = self.shadow(regrouped or op.args[0])
        view = replace(array.type, sites=base.type.sites)
        if regrouped is not None:
            vector = base.op.args[0] if base.op is not None and self.storage.is_by_rows(regrouped) else base
            if array.type.rank == vector.type.rank == 1:
                return vector
            return self.s.emit(np.reshape, [vector, self.s.call(np.shape, array)], view)
        args = [base, *(self.as_read(op, arg) for arg in op.args[1:])]
        return self.s.emit(op.function, args, view, labels=op.labels, rule=op.rule if op.rule is Role.INDEX else None)

    def _open(self, array: Value) -> tuple[Value, Value | None]:
        if array in self._memory:
            return self._memory[array]
        s, in_table = self.s, self.storage.in_table(array)
        site = s.heap.site("table" if in_table else ("shadow", array), np.ndarray, written=True, shared=in_table)
        type = Type(ARRAY, array.type.dtypes, array.type.shape, frozenset({site}))
        if in_table and not array.type.only(ARRAY):  # only here is it known to be an array
            return self._look_up(array, type)
        _, nodes, depth = self._scope_of(array)
        outer, s.nodes = s.nodes, nodes
        with s.at(("shadow", array)):
            if in_table:
                self._memory[array] = self._look_up(array, type)
            elif self.storage.is_by_rows(array):
                self._memory[array] = self._zeros_by_rows(array, type), None
            else:
                self._memory[array] = self._zeros(array, type, depth > 0), None
        s.nodes = outer
        self._memory[array][0].name = f"d_{array.name}" if array.name else "d"
        return self._memory[array]

    def _zeros_by_rows(self, array: Value, type: Type) -> Value:
        """A buffer that is a vector underneath. A later pass may replace plain zeros by an array of any layout."""
        s, (site,), dtype = self.s, type.sites, next(iter(type.dtypes or [np.float64]))
        vector, effects = replace(type, shape=(Size(),)), Effects(allocates=site)
        zeros = s.emit(np.zeros, [s.call(np.size, array), Const(dtype)], vector, effects=effects)
        zeros.name = f"d_{array.name}_flat" if array.name else "d_flat"
        return s.emit(np.reshape, [zeros, s.call(np.shape, array)], type)

    def _scope_of(self, array: Value) -> tuple[set[Value], list[Node], int]:
        return next((scope for scope in reversed(self._scopes) if array in scope[0]), self._scopes[0])

    def lacks_buffer(self, array: Value) -> bool:
        """Whether it needs a buffer and has none yet, at the level where one would be made."""
        if isinstance(array, Const) or array in self._memory or base_of(array) is not None or self.is_alias(array):
            return False
        wanted = (
            self.activity.needs_adjoint(array) and self.storage.in_memory(array) and not self.storage.in_table(array)
        )
        return wanted and array.type.only(ARRAY) and self._scope_of(array)[1] is self.s.nodes

    def adopt(self, array: Value, buffer: Adjoint) -> None:
        """Take over the buffer of a later name for the same array."""
        self._memory[array] = buffer.value, None
        self.reach(array, buffer.reached)

    def hand_back(self, source: Value, merged: Value, adjoint: Adjoint) -> None:
        """Give the adjoint of what a branch or loop passed on to the value that it came from."""
        alike = source.type.rank == merged.type.rank and source.type.dtypes == merged.type.dtypes
        if self.has_own_buffer(merged) and alike and self.lacks_buffer(source) and adjoint.value.type.only(ARRAY):
            self.adopt(source, adjoint)
        else:
            self.pass_back(source, self._with_rank_of(source, adjoint))

    def _with_rank_of(self, source: Value, adjoint: Adjoint) -> Adjoint:
        """A branch may give a number or an array. The arm that gives the array knows more of the adjoint."""
        d = adjoint.value.type
        if not source.type.rank or d.rank is not None or d.dtypes is None or not is_constant(adjoint.reached, True):
            return adjoint
        known = Type(ARRAY, numeric.as_numpy(d.dtypes), source.type.shape, d.sites)
        return Adjoint(self.s.emit(np.asarray, [adjoint.value], known), TRUE)

    def has_own_buffer(self, merged: Value) -> bool:
        return self.storage.is_handed_on(merged) and self.activity.needs_adjoint(merged)

    # Adding

    def add(self, value: Value, d: Value, unrepaired: Value | None = None) -> None:
        """`d` has the shape of `value`."""
        if unrepaired is not None:
            fresh = is_constant(self.s.get(self.flag(value)), False)
            if not self.storage.in_memory(value) and (fresh or self._unrepaired.get(value) is unrepaired):
                self._sum(value, Adjoint(d, TRUE))
                self._unrepaired[value] = unrepaired
                return
            d = self.repaired(d, unrepaired)
        if self.storage.in_table(value) and not value.type.only(ARRAY):
            self.add_optional(value, self.on_table("give", value, d, result=OPTIONAL_SCALAR))
        else:
            self._gather(value, Adjoint(d, TRUE))

    def pass_back(self, value: Value, adjoint: Adjoint) -> None:
        """Add the adjoint of another name for the same thing. An array in the table already has it."""
        if is_constant(adjoint.reached, False) or not self.activity.needs_adjoint(value) or isinstance(value, Const):
            return
        d = adjoint.value.type
        if d.only(NUMBER) and d.dtypes and d.may_be_complex and value.type.dtypes and not value.type.may_be_complex:
            adjoint = Adjoint(self.s.call(np.real, adjoint.value), adjoint.reached)  # the other name may be complex
        if not self.storage.in_table(value):
            if value.type.may_be(NUMBER):
                self._gather(value, adjoint)
        elif value.type.may_be(SCALAR | ANY):
            self.repair(value)
            self._sum(value, adjoint)

    def add_optional(self, value: Value, d: Value) -> None:
        """`d` is the adjoint of a scalar, or `None`."""
        if self.activity.needs_adjoint(value) and value.type.may_be(SCALAR | ANY):
            d.name = d.name or "d"
            reached = self.s.emit(operator.is_not, [d, Const(None)], BOOL)
            number = Type(SCALAR, d.type.dtypes and d.type.dtypes | {float}, ())
            self.pass_back(value, Adjoint(self.s.emit(syntax.choose, [reached, d, ZERO], number), reached))

    def _gather(self, value: Value, adjoint: Adjoint) -> None:
        if not self.storage.in_memory(value):
            self.repair(value)
            self._sum(value, adjoint)
            return
        d = narrow(adjoint.value)
        negated = d.op is not None and d.op.function is operator.neg and d.name is None
        self.write(
            operator.isub if negated else operator.iadd, self.shadow(value), d.op.args[0] if negated and d.op else d
        )
        self.reach(value, adjoint.reached)

    def _sum(self, value: Value, adjoint: Adjoint) -> None:
        s, slot, flag = self.s, Local(value, "d"), Local(value, "reached", is_flag=True)
        total, before = adjoint.value, s.get(slot)
        if not is_constant(s.get(flag), False):
            sure = is_constant(s.get(flag), True) and is_constant(adjoint.reached, True)
            if sure and narrow(before) is not before and before.op is not None:
                total = s.call(numbers.spread, self._plus(narrow(before), narrow(total)), before.op.args[1])
            else:
                total = self._plus(before, narrow(total) if sure else total)
        named = narrow(total)
        if (
            named.name is None
            and not isinstance(named, Const)
            and named.op is not None
            and named.op.statement is s.statement
        ):
            named.name = s.name_for(slot)
        s.set(slot, total)
        s.set(flag, self.either(s.get(flag), adjoint.reached))

    def _plus(self, before: Value, term: Value) -> Value:
        """The optimiser is told which sums are of adjoints, as against sums inside a rule."""
        total = self.s.call(operator.add, before, term)
        return (
            self._labelled(total, Mark.ACCUMULATION) if total.op is not None and total.op.args[0] is before else total
        )

    def _labelled(self, value: Value, rule: Mark) -> Value:
        if value.op is not None and self.s.nodes and self.s.nodes[-1] is value.op:
            self.s.nodes[-1] = defining(replace(value.op, rule=rule))
        return value

    # Repairing

    def _repair(self, product: Value, gate: Value) -> Value:
        repaired = super()._repair(product, gate)
        return self._labelled(repaired, Mark.OVERFLOW) if gate in self.overflowing else repaired

    def repair(self, value: Value) -> None:
        if (gate := self._unrepaired.pop(value, None)) is not None:
            slot = Local(value, "d")
            d = self.repaired(self.s.get(slot), gate)
            d.name = self.s.name_for(slot)
            self.s.set(slot, d)

    def repair_all(self) -> None:
        for value in list(self._unrepaired):
            self.repair(value)

    def take_gate(self, value: Value) -> Value | None:
        return self._unrepaired.pop(value, None)

    # Taking

    def take(self, value: Value) -> Adjoint:
        """The adjoint that was gathered under this name: all of it, unless it is an array in the table."""
        self.repair(value)
        reached = self.s.get(self.flag(value))
        if self.storage.in_table(value):
            reached = reached if value.type.may_be(SCALAR | ANY) else FALSE
        in_buffer = (
            self.storage.in_memory(value) and not self.storage.in_table(value) and not is_constant(reached, False)
        )
        adjoint = Adjoint(self.shadow(value) if in_buffer else self.s.get(Local(value, "d")), reached)
        self.forget([value])
        return adjoint

    def take_merged(self, merged: Value) -> Adjoint:
        """Take the adjoint of a merged value.

        A buffer that is to be handed on exists even if nothing has reached it.
        """
        adjoint = self.take(merged)
        return Adjoint(self.shadow(merged), adjoint.reached) if self.has_own_buffer(merged) else adjoint

    def take_whole(self, value: Value) -> Adjoint:
        """The adjoint of a value where its memory is allocated."""
        if not self.storage.in_table(value):
            return self.take(value)
        if value.type.only(ARRAY):
            adjoint = Adjoint(self.shadow(value), self.memory_reached(value))
            self.forget([value])
            return adjoint
        table = frozenset({self.s.heap.site("table", np.ndarray, written=True, shared=True)})
        found = self.on_table(
            "find", value, self.optional(self.take(value)), result=Type(NUMBER, None, value.type.shape, table)
        )
        return Adjoint(found, self.s.emit(operator.is_not, [found, Const(None)], BOOL))

    def peek(self, value: Value) -> Adjoint:
        return Adjoint(self.s.get(Local(value, "d")), self.s.get(Local(value, "reached", is_flag=True)))

    def put(self, value: Value, adjoint: Adjoint) -> None:
        self.s.set(Local(value, "d"), adjoint.value)
        self.s.set(Local(value, "reached", is_flag=True), adjoint.reached)

    def forget(self, values: Iterable[Value]) -> None:
        for value in values:
            self.s.set(Local(value, "d"), UNDEFINED)
            self.s.set(Local(value, "reached", is_flag=True), FALSE)
