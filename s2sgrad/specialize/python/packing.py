"""Keep a list that a loop appends to as the rows of an array, which a kernel can write.

The list is still made, but nothing is put in it. The uses that have a meaning here are `append`, `len`, its last few
items, `sum`, and stacking or concatenating it. Any other use keeps the list alive, and `tactics` then withdraws the
plan.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, Const, Op, Role, Value, is_constant
from s2sgrad.ir.types import ARRAY, INT, SCALAR, AllocationSite, Size, Type
from s2sgrad.rules.python import containers as definitions
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import emptiness, numeric
from s2sgrad.specialize.python import fields

_MOST_RECENT, _FIRST_ITEMS = 4, 8
_RAGGED = "the arrays in a list must have one shape in order to make an array"


@dataclass(frozen=True)
class Row:
    """What each item is."""

    dtype: type
    rank: int
    is_joined: bool = field(default=False, compare=False)
    """Whether the items follow each other along their own first axis, whatever its length."""

    @staticmethod
    def of(item: Type) -> Row | None:
        is_regular = item.only(SCALAR) or (item.only(ARRAY) and bool(item.rank))
        dtype = next(
            (each for each in (np.float64, np.float32) if numeric.as_numpy(item.dtypes) == frozenset({each})), None
        )
        return Row(dtype, item.rank or 0) if is_regular and dtype is not None else None

    def takes_at_first(self, item: Type) -> bool:
        """`[0]` may start a list of floats."""
        is_whole = item.only(SCALAR) and item.dtypes == INT.dtypes and self == Row(np.float64, 0)
        return is_whole or Row.of(item) == self


@dataclass
class PackedList:
    s: Specializer
    site: AllocationSite
    made: Value
    attempts: int
    """How many `try` statements lie around its making."""
    row: Row
    first_items: Sequence[Value]
    writes: list[Op]
    """The ops that copy an item. A list would have seen what is written to that item later."""
    counts: list[Op | None] = field(default_factory=list)
    """The ops that count an item in."""
    is_stacked: bool = False
    """`np.stack` lays its result out as the items are, which the rows do not remember."""

    def __getitem__(self, name: Any) -> Value:
        return self.s.get(Local(self.site, name))

    def __setitem__(self, name: Any, value: Value) -> None:
        self.s.set(Local(self.site, name), value)

    @property
    def recent(self) -> range:
        """The keys of the last items, which stay in variables."""
        return range(-min(len(self.first_items), _MOST_RECENT), 0)

    def start(self) -> None:
        s, row = self.s, self.row
        self["rows"] = s.call(np.empty, s.constant((0,) * (row.rank + (not row.is_joined))), Const(row.dtype))
        self["count"], self["used"], self["total"], self["is_ragged"] = Const(0), Const(0), Const(0), FALSE
        for item in self.first_items:
            self.append(item)

    def append(self, item: Value) -> None:
        s, count = self.s, self["count"]
        lengths = [s.call(operator.getitem, s.call(np.shape, item), Const(axis)) for axis in range(self.row.rank)]
        start, more = (self["used"], lengths.pop(0)) if self.row.is_joined else (count, Const(1))
        wanted = s.call(operator.mul, more, Const(_FIRST_ITEMS))
        rows = self["rows"] = s.call(definitions.with_room, self["rows"], start, more, wanted, *lengths)
        place = start
        if self.row.is_joined:
            self["used"] = s.call(operator.add, start, more)
            place = s.call(slice, start, self["used"])
        fits: Value = TRUE
        for axis, length in enumerate(lengths, start=1):
            same = s.call(operator.eq, length, s.call(operator.getitem, s.call(np.shape, rows), Const(axis)))
            fits = same if fits is TRUE else s.call(operator.and_, fits, same)

        def write() -> None:
            numeric.write(s, operator.setitem, [rows, place, item], Role.WRITE)
            self.writes += s.nodes[-1].ops()

        s.branch(fits, write, lambda: self.__setitem__("is_ragged", TRUE))
        self["count"] = s.call(operator.add, count, Const(1))
        self.counts.append(self["count"].op)
        if not self.row.rank:
            self["total"] = s.call(operator.add, self["total"], item)
        for key in self.recent:
            self[key] = item if key == -1 else self[key + 1]

    def joined(self) -> Value:
        """What `np.concatenate` makes of the list."""
        s = self.s
        s.raise_if(
            self["is_ragged"], ValueError, "the arrays in a list must agree on their other axes to be concatenated"
        )
        s.raise_if(s.call(operator.eq, self["count"], Const(0)), ValueError, "need at least one array to concatenate")
        return s.call(np.array, s.call(operator.getitem, self["rows"], s.call(slice, self["used"])))

    def as_array(self, function: Any, options: Arguments) -> Value:
        """What `function` makes of the list."""
        s, row, count = self.s, self.row, self["count"]
        s.raise_if(self["is_ragged"], ValueError, _RAGGED)

        def filled() -> Value:
            rows = s.call(operator.getitem, self["rows"], s.call(slice, count))
            return calls.call_known(s, np.array, options.after(rows))

        def as_at_first() -> Value:
            first = calls.call_known(s, function, options.after(s.display(syntax.make_list, list, self.first_items)))
            if self.first_items or options.values:
                return first
            like = Type(ARRAY, frozenset({row.dtype}), (Size(),) * (1 + row.rank), first.type.sites)
            like = replace(like, if_empty=frozenset({(np.float64, (0,))}))
            return s.emit(syntax.same, [first], like, rule=Role.SAME)

        is_alike = all(Row.of(item.type) == row for item in self.first_items)
        if is_alike and (self.first_items or (row == Row(np.float64, 0) and function is not np.stack)):
            return filled()
        if is_alike and emptiness.has_run(s, self.counts.__contains__):
            return filled()
        return s.select(s.call(operator.gt, count, Const(len(self.first_items))), filled, as_at_first)


class Packed(dict[int, Row]):
    """The decision: the lists that are kept as arrays, by the program point that makes each."""


@dataclass
class Lists:
    """The lists that one pass has made in sight."""

    points: dict[AllocationSite, int] = field(default_factory=dict)
    packed: dict[AllocationSite, PackedList] = field(default_factory=dict)


def make_list(s: Specializer, items: Sequence[Value]) -> Value:
    point, made = s.point("list"), s.display(syntax.make_list, list, items)
    if (site := fields.site_of(s, made)) is not None:
        lists = s.notes.of(Lists)
        lists.points[site], row = point, s.setting.decisions.of(Packed).get(point)
        if row is not None and all(row.takes_at_first(item.type) for item in items):
            lists.packed[site] = PackedList(s, site, made, len(s.attempts), row, items, [])
            lists.packed[site].start()
    return made


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """The result of a call whose first argument is a packed list, if it has a meaning here."""
    packed = arguments.positional and _packed(s, arguments.positional[0])
    if not packed:
        return None
    rest = arguments.rest
    if function is len:
        return packed["count"]
    if function is sum and not packed.row.rank and not rest.values:
        return packed["total"]
    if function is operator.getitem and type(key := rest.positional[0].type.constant) is int and key in packed.recent:
        return packed[key]
    if packed.row.is_joined:
        packed.is_stacked |= packed.row.rank > 1
        return packed.joined() if joins(function, packed.row, rest.values) else None
    stacks = function is np.stack or (function is np.vstack and packed.row.rank == 1)
    converts = function is np.array or function is np.asarray
    if (stacks and not rest.values) or (converts and len(rest.positional) < 2 and rest.named.keys() <= {"dtype"}):
        packed.is_stacked |= stacks and packed.row.rank > 1
        return packed.as_array(function, rest)
    return None


def joins(function: Any, row: Row, options: Sequence[Value]) -> bool:
    """Whether this call on a list of such rows concatenates them along their first axis."""
    if function is np.concatenate:
        return row.rank > 0 and len(options) < 2 and all(is_constant(each, 0) for each in options)
    return not options and (row.rank == 1 if function is np.hstack else function is np.vstack and row.rank > 1)


def append(s: Specializer, items: Value, item: Value) -> bool:
    """Whether the list is packed, and has taken the item."""
    packed = _packed(s, items)
    if packed is None or Row.of(item.type) != packed.row:
        return False
    packed.append(item)
    return True


def _packed(s: Specializer, items: Value) -> PackedList | None:
    """A handler would not see what the body of its `try` has appended, so there the list itself is used."""
    packed = s.notes.of(Lists).packed
    found = (packed[site] for site in items.type.sites if site in packed)
    return next((each for each in found if each.made is items and each.attempts == len(s.attempts)), None)
