"""Help a loop to carry plain numbers and arrays, each of one type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, UNDEFINED, Const, Loop, Value
from s2sgrad.ir.types import ARRAY, INT, NONE, SCALAR, AllocationSite, Size, Type
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.python import containers

_MOST_ITEMS = 16
_MAKERS: dict[type, Any] = {tuple: syntax.make_tuple, list: syntax.make_list}


# Tuples, and lists that never change


@handles(protocol.build_loop)
def _loop_by_items(
    s: Specializer, sequence: Value, item_type: Type, trip: Callable[[Value], Value], going: Value
) -> object:
    """`Builder.loop`. From the pass after the one that finds a tuple, each of its items is carried by itself."""
    tuples = _Tuples(s)
    wholes = tuples.take_apart(tuples.wholes())

    def trip_by_items(item: Value) -> Value:
        tuples.put_together(wholes, "start")
        goes_on = trip(item)
        tuples.take_apart(wholes)
        return goes_on

    carried = s.loop(sequence, item_type, trip_by_items, going)
    tuples.find_among(carried)
    tuples.put_together(wholes, "end")
    return carried


class _Tuples:
    def __init__(self, s: Specializer) -> None:
        self.s, self.point = s, s.point("tuples")
        self.forms = s.heap.loop_tuples.setdefault(self.point, {})
        """The class and the length of what each variable holds; `None` once it has held anything else."""
        self._apart: dict[Local, tuple[type, list[Local]]] = {}

    def wholes(self) -> list[Local]:
        return [variable for variable in self.forms if not isinstance(variable.owner, Local)]

    def _form(self, type: Type) -> tuple[type, int] | None:
        cls = type.object_class
        is_plain = cls is tuple or (cls is not None and is_namedtuple(cls) and "_fields" in vars(cls))
        is_plain |= cls is list and self.s.request.is_native and not any(map(_may_be_told_from_copy, type.sites))
        is_callers = self.s.request.nested and any(site.is_external for site in type.sites)
        length = self.s.heap.length(type) if is_plain and not is_callers and self.s.heap.may_rebuild(type) else None
        return (cls, length) if cls is not None and length is not None and length <= _MOST_ITEMS else None

    def find_among(self, carried: dict[Local, Value]) -> None:
        for variable, value in carried.items() if not self.s.is_taping else ():
            if variable not in self.forms and (form := self._form(value.type)) is not None:
                self.forms[variable] = form
                self.s.heap.unsettle()

    def take_apart(self, variables: list[Local]) -> list[Local]:
        """Gives those that it could. What a branch or a loop gives is left whole, since it may be undefined."""
        s, taken = self.s, []
        for variable in variables:
            value, form = s.get(variable), self.forms.get(variable)
            if form is not None and (self._form(value.type) != form or (value.op is None and value not in s.samples)):
                self.forms[variable] = None
                s.heap.unsettle()
            elif form is not None:
                parts = [Local(variable, position) for position in range(form[1])]
                self._apart[variable] = form[0], parts
                for position, part in enumerate(parts):
                    s.set(part, containers.load(s, value, Const(position)))
                s.set(variable, UNDEFINED)
                self.take_apart(parts)
                taken.append(variable)
        return taken

    def put_together(self, variables: list[Local], where: str) -> None:
        s = self.s
        for variable in filter(self._apart.__contains__, variables):
            cls, parts = self._apart[variable]
            self.put_together(parts, where)
            with s.at((self.point, where, variable)):
                s.set(variable, s.display(_MAKERS.get(cls, cls), cls, list(map(s.get, parts))))
            if self.forms[variable] is not None and self._form(s.get(variable).type) is None:
                self.forms[variable] = None
                s.heap.unsettle()
            for part in parts:
                s.set(part, UNDEFINED)


def _may_be_told_from_copy(site: AllocationSite) -> bool:
    return site.written or site.is_external


# The first trip


class UnlikeStarts(set[int]):
    """The loops in which a variable has one kind of value on the first trip, and another later."""


class Peeled(set[int]):
    """The decision: the loops whose first trip stands apart."""


def loop_over_range(s: Specializer, steps: Value, body: Callable[[Value], object]) -> None:
    """`total = 0.0` is an array from the second trip on, so the native back end asks for the first to stand apart."""
    point, bounds = s.point("range"), _bounds_of(steps)
    if bounds is None or point not in s.setting.decisions.of(Peeled):
        s.repeat(steps, INT, body)
        if bounds is not None and isinstance(loop := s.nodes[-1], Loop) and _starts_unlike(loop):
            s.notes.of(UnlikeStarts).add(point)
        return
    start, stop, *step = bounds

    def rest() -> None:
        s.repeat(s.call(range, s.call(operator.add, start, *step or [Const(1)]), stop, *step), INT, body)

    if _is_long(stop) and not step and start.type.constant in (0, 1):
        has_trips: Value = TRUE
    else:
        has_trips = s.call(operator.lt if not step or step[0].type.constant > 0 else operator.gt, start, stop)
    s.branch(has_trips, lambda: s.in_turn([lambda: body(start), rest]))


def _is_long(length: Value) -> bool:
    """Whether it is surely 2 or more."""
    if length.op is not None and length.op.function is min:
        return all(map(_is_long, length.op.args))
    size = length.type.size
    return (size.wide and size.symbol is not None) if isinstance(size, Size) else (size is not None and size > 1)


def _bounds_of(steps: Value) -> tuple[Value, ...] | None:
    """The start, the stop and any step, if they are Python's own integers and the direction is known."""
    if steps.op is None or steps.op.function is not range:
        return None
    bounds = steps.op.args if len(steps.op.args) > 1 else (Const(0), *steps.op.args)
    are_plain = all(each.type.only(SCALAR) and each.type.dtypes == INT.dtypes for each in bounds)
    return bounds if are_plain and all(step.type.constant for step in bounds[2:]) else None


def _starts_unlike(loop: Loop) -> bool:
    def changes_kind(first: Type, later: Type) -> bool:
        if not later.dtypes:
            return False
        return (first.only(SCALAR | NONE) and later.may_be(ARRAY)) or (first.only(NONE) and later.may_be(SCALAR))

    return any(changes_kind(a.type, b.type) for a, b in zip(loop.initial, loop.following, strict=True))
