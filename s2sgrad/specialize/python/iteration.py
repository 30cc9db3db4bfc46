"""Loops over things: sequences by index, generators inside out, and the rest as Python would."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.frontend import language
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, UNDEFINED, Const, Effects, Role, Value, is_constant
from s2sgrad.ir.types import ANY, BOOL, FOREIGN, INERT, INT, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules.python import iterators, protocols
from s2sgrad.runtime import python
from s2sgrad.runtime.cursors import Cursor, View
from s2sgrad.specialize.core import interpreter, protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Body, Indexed, Iterator
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import carrying, classes, containers, fields, progress_bars, subclasses, subscripts

RANGE = Type(INERT, cls=range)
_LONGEST_VECTOR = 8
"""Up to this length, a comprehension inside a native loop is written out, so that its list has a fixed length."""
_LONGEST_STRUCTURE = 12
_MOST_UNROLLED = 64
"""How many copies of a body the loops around it may make."""


@dataclass
class Loops:
    open_ended: int = 0
    """How many `while` loops have been met."""
    unrolled: int = 1
    """How many copies the loops around it make of the code being built."""


@handles(AnyOf(language.For))
def _for(s: Specializer, step: language.For, frame: Frame) -> None:
    origin, statement = s.origin, s.statement

    def body(item: Value, steps: language.Body = step.body) -> None:
        with s.inside(frame, "trip"):
            s.origin, s.statement = origin, statement
            frame.temporaries[step.item] = item
            interpreter.run(s, steps)
            frame.live = step.live

    frame.live, iterable = step.live, interpreter.operand(s, step.iterable)
    is_vector = isinstance(step.fills, language.Temporary) and s.loop_depth and s.request.is_native
    if not is_vector or (sequence := indexed(s, iterable)) is None:
        for_each(s, iterable, body, tiny=_is_tiny(step.body), collects=step.fills is not None)
        return
    count = None if sequence.resized else sequence.unroll or sequence.length().type.constant
    *steps, append = step.body
    if type(count) is not int or count > _LONGEST_VECTOR or count * s.notes.of(Loops).unrolled > _MOST_UNROLLED:
        each_index(s, sequence, body)
        return
    assert isinstance(append, language.Call) and isinstance(step.fills, language.Temporary)
    items: list[Value] = []

    def collect(item: Value) -> None:
        body(item, steps)
        items.append(interpreter.operand(s, append.args[-1]))

    each_index(s, replace(sequence, unroll=count), collect)
    frame.temporaries[step.fills] = s.display(syntax.make_list, list, items)


def _is_tiny(steps: language.Body) -> bool:
    """Whether a loop's body is a line or two without control flow."""
    lines = [line for step in steps if isinstance(step, language.Block) for line in step.body]
    return 0 < len(lines) <= 2 and all(map(interpreter.is_straight, lines))


@handles(AnyOf(language.While))
def _while(s: Specializer, step: language.While, frame: Frame) -> None:
    tests: list[Value] = []
    s.notes.of(Loops).open_ended += 1

    def test() -> Value:
        with s.inside(frame, "test"):
            interpreter.run(s, step.test)
        frame.live = step.live
        tests.append(interpreter.operand(s, step.condition))
        return tests[-1]

    def body() -> None:
        interpreter.run(s, step.body)
        frame.live = step.live

    s.repeat_while(test, body)
    if all(is_constant(test, True) for test in tests) and len(jumps := s.jumps()) == 1:
        s.set(jumps[0], TRUE)  # `while True` ends only by a jump


def iterator_of(s: Specializer, value: Value) -> Iterator | None:
    virtual = s.virtuals.get(value)
    return None if virtual is None else virtual.iterator


def viewed(s: Specializer, value: Value) -> Value | None:
    """The dict whose `values()` or `items()` this is."""
    iterator = iterator_of(s, value)
    return None if iterator is None else iterator.table


def _consume(s: Specializer, value: Value) -> Iterator | None:
    iterator = iterator_of(s, value)
    if iterator is not None and iterator.table is None:
        if iterator.used or iterator.depth != s.loop_depth:  # it keeps its place, so it must be real
            s.emit_many(syntax.same, [value], [], effects=Effects(observable=True))
        iterator.used = True
    return iterator


def _as_iterated(s: Specializer, value: Value) -> Value:
    """The iterator of a list, a tuple or a dict ignores whatever else a subclass overrides."""
    return value if kinds.overrides(value.type, "__iter__") else subclasses.as_built_in(s, value)


def all_indexed(s: Specializer, value: Value) -> Indexed | None:
    """The items by index, for a caller that will take every one.

    Calling this consumes an iterator, if the answer is not `None`.
    """
    sequence = indexed(s, value)
    if sequence is not None and sequence.finish is not None:
        sequence.finish()
    return sequence and replace(sequence, finish=None)


def indexed(s: Specializer, value: Value) -> Indexed | None:
    value = protocol.as_iterable(s, value) if s.is_in_installed_code else value
    if value in s.virtuals:
        iterator = iterator_of(s, value)
        if iterator is None or iterator.indexed is None:
            return None
        _consume(s, value)
        return iterator.indexed
    value = numeric.unmapped(s, _as_iterated(s, value))
    type, item = value.type, partial(protocol.get_item, s, value)
    if type.only(INERT) and type.cls is range:
        counted = value.op is not None and value.op.function is range and len(value.op.args) == 1
        return Indexed(lambda: s.emit(len, [value], INT), (lambda index: index) if counted else item)
    if type.only(NUMBER) or type.only(TEXT):
        return Indexed(partial(subscripts.length, s, value), item)
    if kinds.family(type) is not list:
        return None
    if s.is_in_installed_code and (structure := _as_structure(s, value)) is not None:
        return structure
    resized = any(site.resized or (site.escaped and site.cls is list) for site in type.sites)
    shown = items_of(value)
    items = s.heap.load(type, EVERY)
    if shown is not None:
        alike = items.only(SCALAR) and len(shown) > 8
    else:  # constant data of one kind stays in a loop; the parts of a source each get a variable
        data = items.only(NUMBER) or kinds.family(items) is not None
        alike = items.only(SCALAR) or (data and not s.is_active(value))
    count = None if resized or alike else s.heap.length(type)
    unroll = (
        count if count is not None and count <= 16 and count * s.notes.of(Loops).unrolled <= _MOST_UNROLLED else None
    )
    return Indexed(partial(subscripts.length, s, value), item, resized, unroll)


def _as_structure(s: Specializer, value: Value) -> Indexed | None:
    """A short sequence of arguments, names or axes, whose items each keep their own type."""
    count, keys = containers.fixed_length(s, value), fields.outline(s, value)
    if count is None or count > _LONGEST_STRUCTURE or count * s.notes.of(Loops).unrolled > _MOST_UNROLLED:
        return None
    if count > 2 and (items := s.heap.load(value.type, EVERY)).only(SCALAR) and items.may_be_inexact:
        return None

    def length() -> Value:
        """A loop that changes its own list is left to the general case, in the next pass."""
        if fields.outline(s, value) != keys:
            for site in value.type.sites:
                s.heap.note(site, "unfollowed")
        return Const(count)

    def item(index: Value) -> Value:
        length()
        return protocol.get_item(s, value, index)

    return Indexed(length, item, keys is not None, count)


def _unrolled(s: Specializer, items: Sequence[Callable[[], Value]], body: Body) -> None:
    loops = s.notes.of(Loops)
    outer, loops.unrolled = loops.unrolled, loops.unrolled * max(len(items), 1)
    try:
        s.in_turn([partial(lambda item: body(item()), item) for item in items])
    finally:
        loops.unrolled = outer


def counting(s: Specializer, start: Value, run: Callable[[Callable[[], Value], Callable[[], Value]], object]) -> None:
    """`run(current, advance)` with a counter; `advance` gives its value from before."""
    counter = Local("index", s.point("counter"))
    s.set(counter, start)

    def advance() -> Value:
        index = s.get(counter)
        s.set(counter, s.call(operator.add, index, Const(1)))
        return index

    run(partial(s.get, counter), advance)
    s.set(counter, UNDEFINED)


def each_index(s: Specializer, sequence: Indexed, body: Body) -> None:
    if sequence.finish is not None:
        s.in_turn([partial(each_index, s, replace(sequence, finish=None), body), sequence.finish])
    elif sequence.unroll is not None:
        _unrolled(s, [partial(sequence.item, Const(index)) for index in range(sequence.unroll)], body)
        if sequence.resized:
            sequence.length()
    elif not sequence.resized:
        carrying.loop_over_range(s, s.call(range, sequence.length()), lambda index: body(sequence.item(index)))
    else:
        counting(
            s,
            Const(0),
            lambda current, advance: s.repeat_while(
                lambda: s.call(operator.lt, current(), sequence.length()), lambda: body(sequence.item(advance()))
            ),
        )


def for_each(s: Specializer, value: Value, body: Body, *, tiny: bool = False, collects: bool = False) -> None:
    """A `tiny` body inside another loop, over the three axes of space or the like, is written out for each."""
    value = numeric.not_none(s, value, TypeError, "'NoneType' object is not iterable")
    value = _as_iterated(s, protocol.as_iterable(s, value))
    type = value.type
    if not type.kinds:
        return
    if (iterator := _consume(s, value)) is not None:
        iterator.each(body)
    elif value in s.notes.of(progress_bars.Ranges):
        progress_bars.loop_beside(s, value, body)
    elif type.only(INERT) and type.cls is range:
        bounds = [arg.type.size for arg in value.op.args] if value.op and value.op.function is range else []
        steps = _constant_range(value) if s.is_in_installed_code and (s.frame.is_rule or collects) else None
        if (
            steps is not None
            and len(steps[: _LONGEST_STRUCTURE + 1]) * s.notes.of(Loops).unrolled <= _LONGEST_STRUCTURE
        ):
            _unrolled(s, [partial(Const, index) for index in steps], body)
        elif tiny and s.loop_depth and len(bounds) == 1 and bounds[0] in (2, 3):
            _unrolled(s, [partial(Const, index) for index in range(bounds[0])], body)
        else:
            carrying.loop_over_range(s, value, body)
    elif (sequence := indexed(s, value)) is not None:
        each_index(s, sequence, body)
    elif kinds.family(type) is dict:
        keys = containers.fixed_keys(s, value)
        if keys is not None and len(keys) <= 16 and len(keys) * s.notes.of(Loops).unrolled <= _MOST_UNROLLED:
            _unrolled(s, [partial(Const, key) for key in keys], body)
        else:
            each_key(s, value, "__iter__", iter, body)
    elif (method := classes.special_method(s, value, "__iter__")) is not None:
        _own_iterator(s, s.call(method, value), body)
    elif type.may_be(TAINTED):
        _natively(s, iter, value, Type(TAINTED, active=True), body, Effects(observable=True))
    elif not s.is_active(value) and not type.may_be(OBJECT):
        item = opaque.foreign(s, [value])
        _natively(
            s,
            iter,
            value,
            item,
            body,
            Effects(writes=s.heap.write(p for p in type.sites if p.cls is None), raises=True, observable=True),
        )
    elif classes.special_method(s, value, "__getitem__") is not None:
        for_each(s, s.call(protocols.by_position, value), body)
    elif type.object_class is not None:
        s.throw(s.emit(TypeError, [Const(f"{type.object_class.__name__!r} object is not iterable")], Type(INERT)))
    elif may_step_itself(s, value):
        stepwise = partial(for_each, s, s.call(protocols.one_by_one, value), body)
        s.branch(s.call(python.steps_itself, value), stepwise, partial(_dynamically, s, value, body))
    else:
        _dynamically(s, value, body)


def _constant_range(steps: Value) -> range | None:
    bounds: list[Any] = (
        [arg.type.constant for arg in steps.op.args] if steps.op and steps.op.function is range else [None]
    )
    return range(*bounds) if all(type(bound) is int for bound in bounds) and bounds[2:] != [0] else None


def is_cursor(value: Value) -> bool:
    return value.type.cls in (Cursor, View) or (value.op is not None and value.op.function is Cursor)


def may_step_itself(s: Specializer, value: Value) -> bool:
    """Whether it may be an object with a `__next__` of its own, which must not be read ahead."""
    if is_cursor(value):
        return False
    sites = s.heap.sites.values() if value.type.may_be(ANY) else value.type.sites
    return any(hasattr(site.cls, "__next__") for site in sites)


def each_key(s: Specializer, table: Value, method: str, usual: Any, body: Body) -> None:
    function, args = subclasses.base_call(table, method, usual)
    position = s.heap.site(s.point("keys"), None, written=True)  # a loop uses its iterator up, so no two may share one
    stream = s.emit(function, args, Type(FOREIGN), effects=Effects(reads=table.type.sites, allocates=position))
    _each_of_stream(s, stream, containers.key_type(s, table), body)


def _own_iterator(s: Specializer, iterator: Value, body: Body) -> None:
    if classes.special_method(s, iterator, "__next__") is None:
        for_each(s, iterator, body)
    else:
        is_ours = issubclass(iterator.type.object_class or object, iterators.Stepping)
        for_each(s, s.call(iterators.rest_of if is_ours else protocols.steps, iterator), body)


def _natively(s: Specializer, start: Any, value: Value, item: Type, body: Body, effects: Effects) -> None:
    stream = s.emit(start, [value], Type(FOREIGN), effects=effects, rule=Role.TAINT if item.active else None)
    _each_of_stream(s, stream, item, body)


def _each_of_stream(s: Specializer, stream: Value, item: Type, body: Body) -> None:
    if not s.attempts:
        s.repeat(stream, item, body)
        return
    pending = Local(None, s.point("pending"))  # inside `try`, taking the next item must be an op, as it may raise

    def advance() -> Value:
        step = Effects(raises=True, observable=True)
        args, rule = [stream, Const(StopIteration)], Role.TAINT if item.active else None
        s.set(pending, s.emit(next, args, item if item.known is None else Type(INERT), effects=step, rule=rule))
        return s.emit(operator.is_not, [s.get(pending), Const(StopIteration)], BOOL)

    s.repeat_while(advance, lambda: body(s.get(pending) if item.known is None else Const(item.known.value)))
    s.set(pending, UNDEFINED)


def _dynamically(s: Specializer, value: Value, body: Body) -> None:
    walkable = value if is_cursor(value) else s.call(protocols.once_typed, Const(protocols.iterable), value)
    holders = s.heap.unknown_type(active=True) if walkable is value else walkable.type
    if walkable is value:
        s.heap.note(s.heap.unknown, "active")

    def step(position: Value) -> None:
        holder = s.emit(operator.getitem, [position, Const(0)], holders)
        body(protocol.get_item(s, holder, s.emit(operator.getitem, [position, Const(1)], INT)))

    _natively(s, python.positions, walkable, Type(FOREIGN), step, Effects(observable=True))
