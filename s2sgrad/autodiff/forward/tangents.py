"""The tangents of a function as they are built: where each one lives, and whether a source has reached it.

A tangent has the shape of its value, and is zero while its flag is false. That of an array mirrors the array: a view
has a view, and what is written has a buffer that takes the same writes. Only what `AdjointStorage` puts in the table is
found by identity.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import base_of, is_written
from s2sgrad.autodiff.sweep import NO_ARRAY, OPTIONAL_SCALAR, ZERO, Adjoint, Sweep
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, UNDEFINED, Const, Effects, Op, Statement, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, BOOL, FOREIGN, NUMBER, SCALAR, AllocationSite, Type
from s2sgrad.runtime import numbers, tangents
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.setting import Setting
from s2sgrad.specialize.ops import numeric

Tangent = Adjoint


class Tangents(Sweep):
    def __init__(self, setting: Setting, activity: Activity, storage: AdjointStorage, *, woven: bool) -> None:
        super().__init__(setting, activity, storage)
        self.woven = woven
        self.gates: dict[Value, Value | None] = {}
        """For a value whose tangent's zeros are not all exact: the tangent whose zeros are, if there is one."""
        self.selected: set[Value] = set()
        """What is computed from a selection."""
        self.overflowing: set[Value] = set()
        self._named: dict[Value, Tangent] = {}
        self._unexplained: dict[int, Statement] = {}

    def derived_from(self, statement: Statement | None) -> Statement:
        """A woven tangent stands beside its statement, which therefore needs no quoting."""
        if not self.woven:
            return self.undone(statement)
        return self._unexplained.setdefault(id(statement), Statement("", undone=True))

    def as_read(self, op: Op, value: Value) -> Value:
        return value if self.woven else super().as_read(op, value)

    def when(self, condition: Value, action: Callable[[], object]) -> None:
        self.s.branch(condition, action)

    def any_of(self, flags: Sequence[Value]) -> Value:
        return reduce(self.either, dict.fromkeys([FALSE, *flags]))

    # Reading

    def travels_by_name(self, value: Value) -> bool:
        kinds = SCALAR | ANY if self.storage.in_table(value) else NUMBER
        return self.activity.needs_adjoint(value) and value.type.may_be(kinds)

    def named(self, value: Value) -> Tangent | None:
        """The tangent that goes by the value's name: all of it, unless the value is an array in the table."""
        tangent = self._named.get(value)
        if tangent is None or not self._has_buffer(value):
            return tangent
        return Tangent(tangent.value, self.s.get(_flag(value)))

    def whole(self, value: Value) -> Tangent | None:
        if not self.activity.needs_adjoint(value) or not value.type.may_be(NUMBER | ANY):
            return None
        if not self.storage.in_table(value):
            return self.named(value)
        if value.type.only(ARRAY):
            shadow, mark = self.in_table(value)
            reads = Effects(reads=mark.type.sites)
            return Tangent(shadow, self.s.emit(operator.getitem, [mark, Const(0)], BOOL, effects=reads))
        type = Type(NUMBER, value.type.dtypes, value.type.shape, frozenset({self._table()}))
        found = self.on_table("find", value, self.if_reached(value), result=type)
        reached = self.s.emit(operator.is_not, [found, Const(None)], BOOL)
        effects = Effects(reads=type.sites)
        return Tangent(self.s.emit(tangents.or_zeros, [found, value], type, effects=effects), reached)

    def in_table(self, array: Value) -> tuple[Value, Value]:
        """The shadow of an array, and the mark that tells whether it was reached."""
        shadow, mark = self._look_up(
            array, Type(ARRAY, array.type.dtypes, array.type.shape, frozenset({self._table()}))
        )
        shadow.name = f"d_{array.name}" if array.name else "d"
        return shadow, mark

    def if_reached(self, value: Value) -> Value:
        """What a slot or a call takes: the tangent of a number, or `None`."""
        tangent = self.named(value) if value.type.may_be(SCALAR | ANY) else None
        return Const(None) if tangent is None else self.optional(tangent)

    def zeros(self, value: Value) -> Value:
        s, type = self.s, value.type
        if type.only(SCALAR):
            return ZERO
        if type.only(NUMBER):
            return s.call(numbers.spread, ZERO, s.call(np.shape, value))
        found = Type(NUMBER, None, type.shape)
        return numeric.emit(s, tangents.or_zeros, Arguments([Const(None), value]), [found])[0]

    def zero_in_place_of(self, source: Value, target: Value) -> Value:
        """A zero tangent, for a path on which a constant arrives where other paths bring a tangent."""
        if source is UNDEFINED:
            return UNDEFINED
        if source.type.may_be(ARRAY | FOREIGN) and not self.storage.in_table(target):
            return self.zeros(source)
        return ZERO if target.type.may_be(SCALAR | ANY) else NO_ARRAY

    # Defining

    def name(self, value: Value, tangent: Tangent) -> None:
        if tangent.value.name is None and value.name and not isinstance(tangent.value, Const):
            tangent.value.name = f"d_{value.name}"
        self._named[value] = tangent
        if self._has_buffer(value) and base_of(value) is None:
            self.s.set(_flag(value), tangent.reached)

    def name_optional(self, value: Value, t: Value) -> None:
        """`t` is the tangent of a number, or `None`."""
        t.name = t.name or "d"
        reached = self.s.emit(operator.is_not, [t, Const(None)], BOOL)
        dtypes = value.type.dtypes if value.type.only(SCALAR) else None
        self.name(value, Tangent(self.s.emit(syntax.choose, [reached, t, ZERO], Type(SCALAR, dtypes, ())), reached))

    def define(self, value: Value, tangent: Tangent | None, *, is_new: bool = False) -> None:
        """Set the tangent of a value that has memory of its own. `is_new`: nothing else holds the tangent's memory."""
        s = self.s
        if self.storage.in_table(value):
            if tangent is not None and not is_constant(tangent.reached, False):
                t = self.on_table("assign", value, tangent.value, tangent.reached, result=OPTIONAL_SCALAR)
                if self.travels_by_name(value):
                    self.name_optional(value, t)
        elif self._has_buffer(value):
            self.name(value, Tangent(self._buffer(value, tangent, is_new), tangent.reached if tangent else FALSE))
        elif tangent is not None:
            t = tangent.value
            if any(site.written for site in t.type.sites):
                t = numeric.emit(s, np.copy, Arguments([t]), [t.type])[0]
            self.name(value, Tangent(t, tangent.reached))

    def mark_reached(self, array: Value, reached: Value) -> None:
        self.s.set(_flag(array), self.either(self.s.get(_flag(array)), reached))

    def _has_buffer(self, value: Value) -> bool:
        return is_written(value) and not self.storage.in_table(value)

    def _buffer(self, array: Value, tangent: Tangent | None, is_new: bool) -> Value:
        s = self.s
        if tangent is not None and is_new and tangent.value.type.only(ARRAY):
            t = tangent.value
            if t.type.dtypes == array.type.dtypes and t.op is not None and t.type.sites == {t.op.effects.allocates}:
                s.heap.write(t.type.sites)
                return t
        site = s.heap.site(("tangent", array), np.ndarray, written=True)
        type = Type(ARRAY, array.type.dtypes, array.type.shape, frozenset({site}))
        buffer = self._zeros(array, type, not self.woven)
        if tangent is not None:
            numeric.write(s, operator.setitem, [buffer, Const(...), tangent.value], None)
        return buffer

    def _table(self) -> AllocationSite:
        return self.s.heap.site("table", np.ndarray, written=True, shared=True)


def _flag(array: Value) -> Local:
    """A write may connect a buffer, so its flag is a variable. A view shares its base's."""
    while (base := base_of(array)) is not None:
        array = base
    return Local(array, "written", is_flag=True)
