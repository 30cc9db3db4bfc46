"""Loops over things: sequences by index, generators inside out, and the rest as Python would."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from s2sgrad.analysis.heap import EVERY
from s2sgrad.analysis.storage import items_of
from s2sgrad.errors import Blocker
from s2sgrad.frontend import core
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, UNDEFINED, Const, Effects, Region, Role, Value
from s2sgrad.ir.types import BOOL, FOREIGN, INERT, INT, NONE, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules import containers as definitions
from s2sgrad.rules import protocols
from s2sgrad.rules.builtin import MISSING
from s2sgrad.runtime import python
from s2sgrad.runtime.cursors import Cursor
from s2sgrad.specialize import calls, carrying, containers, cuts, functions, numeric, objects, opaque, state
from s2sgrad.specialize.builder import Variable

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer

Body = Callable[[Value], object]
RANGE = Type(INERT, cls=range)
_MOST_UNROLLED = 64
"""How many copies of a body the loops around it may make."""


@dataclass
class Indexed:
    """Something whose items can be had by position."""

    length: Callable[[], Value]
    item: Callable[[Value], Value]
    resized: bool = False
    unroll: int | None = None
    """Its length, if the items differ in ways that a loop would blur."""


@dataclass
class Iterator:
    each: Callable[[Body], None]
    indexed: Indexed | None = None
    depth: int = 0
    used: bool = False


def _consume(s: Specializer, value: Value) -> Iterator | None:
    virtual = s.virtuals.get(value)
    if virtual is None or virtual.iterator is None:
        return None
    if virtual.iterator.used or virtual.iterator.depth != s.loop_depth:
        s.emit_many(syntax.same, [value], [], effects=Effects(observable=True))  # it keeps its place, so must be real
    virtual.iterator.used = True
    return virtual.iterator


def indexed(s: Specializer, value: Value) -> Indexed | None:
    """Calling this consumes an iterator, if the answer is not `None`."""
    virtual = s.virtuals.get(value)
    if virtual is not None:
        sequence = None if virtual.iterator is None else virtual.iterator.indexed
        if sequence is not None:
            _consume(s, value)
        return sequence
    type, item = value.type, partial(containers.get_item, s, value)
    if type.only(INERT) and type.cls is range:
        counted = value.op is not None and value.op.function is range and len(value.op.args) == 1
        return Indexed(lambda: s.emit(len, [value], INT), (lambda index: index) if counted else item)
    if type.only(NUMBER) or type.only(TEXT):
        return Indexed(partial(containers.length, s, value), item)
    if containers.family(type) is not list:
        return None
    resized = any(place.resized or (place.escaped and place.cls is list) for place in type.places)
    shown = items_of(value)
    items = s.heap.load(type, EVERY)
    if shown is not None:
        alike = items.only(SCALAR) and len(shown) > 8
    else:  # constant data of one kind stays in a loop; the parts of a source each get a variable
        data = items.only(NUMBER) or containers.family(items) is not None
        alike = items.only(SCALAR) or (data and not s.is_active(value))
    count = None if resized or alike else s.heap.length(type)
    unroll = count if count is not None and count <= 16 and count * s.unrolled <= _MOST_UNROLLED else None
    return Indexed(partial(containers.length, s, value), item, resized, unroll)


def _unrolled(s: Specializer, items: Sequence[Callable[[], Value]], body: Body) -> None:
    outer, s.unrolled = s.unrolled, s.unrolled * max(len(items), 1)
    try:
        s.in_turn([partial(lambda item: body(item()), item) for item in items])
    finally:
        s.unrolled = outer


def _counting(s: Specializer, start: Value, run: Callable[[Callable[[], Value], Callable[[], Value]], object]) -> None:
    """`run(current, advance)` with a counter; `advance` gives its value from before."""
    counter = Variable("index", s.site("counter"))
    s.set(counter, start)

    def advance() -> Value:
        index = s.get(counter)
        s.set(counter, s.call(operator.add, index, Const(1)))
        return index

    run(partial(s.get, counter), advance)
    s.set(counter, UNDEFINED)


def _each_index(s: Specializer, sequence: Indexed, body: Body) -> None:
    if sequence.unroll is not None:
        _unrolled(s, [partial(sequence.item, Const(index)) for index in range(sequence.unroll)], body)
    elif not sequence.resized:
        carrying.loop_over_range(s, s.call(range, sequence.length()), lambda index: body(sequence.item(index)))
    else:
        _counting(
            s,
            Const(0),
            lambda current, advance: s.repeat_while(
                lambda: s.call(operator.lt, current(), sequence.length()), lambda: body(sequence.item(advance()))
            ),
        )


def for_each(s: Specializer, value: Value, body: Body, *, tiny: bool = False) -> None:
    """A `tiny` body inside another loop, over the three axes of space or the like, is written out for each."""
    value = numeric.without(s, value, NONE)
    value = state.read(s, value) if state.is_variable(value.type) else value
    type = value.type
    if not type.kinds:
        return
    if (iterator := _consume(s, value)) is not None:
        iterator.each(body)
    elif type.only(INERT) and type.cls is range:
        bounds = [arg.type.size for arg in value.op.args] if value.op and value.op.function is range else []
        if tiny and s.loop_depth and len(bounds) == 1 and bounds[0] in (2, 3):
            _unrolled(s, [partial(Const, index) for index in range(bounds[0])], body)
        else:
            carrying.loop_over_range(s, value, body)
    elif (sequence := indexed(s, value)) is not None:
        _each_index(s, sequence, body)
    elif containers.family(type) is dict:
        keys = containers.fixed_keys(s, value)
        if keys is not None and len(keys) <= 16 and len(keys) * s.unrolled <= _MOST_UNROLLED:
            _unrolled(s, [partial(Const, key) for key in keys], body)
        else:
            _natively(s, iter, value, containers.key_type(s, value), body, Effects(reads=type.places))
    elif (method := objects.special_method(s, value, "__iter__")) is not None:
        _own_iterator(s, s.call(method, value), body)
    elif type.may_be(TAINTED):
        _natively(s, iter, value, Type(TAINTED, active=True), body, Effects(observable=True))
    elif not s.is_active(value) and not type.may_be(OBJECT):
        item = cuts.foreign(s, [value])
        _natively(
            s,
            iter,
            value,
            item,
            body,
            Effects(writes=s.heap.write(p for p in type.places if p.cls is None), observable=True),
        )
    elif objects.special_method(s, value, "__getitem__") is not None:
        for_each(s, s.call(protocols.by_position, value), body)
    elif type.object_class is not None:
        s.throw(s.emit(TypeError, [Const(f"{type.object_class.__name__!r} object is not iterable")], Type(INERT)))
    else:
        _dynamically(s, value, body)


def _own_iterator(s: Specializer, iterator: Value, body: Body) -> None:
    if objects.special_method(s, iterator, "__next__") is None:
        for_each(s, iterator, body)
    else:
        for_each(s, s.call(protocols.steps, iterator), body)


def _natively(s: Specializer, start: Any, value: Value, item: Type, body: Body, effects: Effects) -> None:
    stream = s.emit(start, [value], Type(FOREIGN), effects=effects, rule=Role.TAINT if item.active else None)
    if not s.attempts:
        s.repeat(stream, item, body)
        return
    pending = Variable(None, s.site("pending"))  # inside `try`, taking the next item must be an op, as it may raise

    def advance() -> Value:
        step = Effects(raises=True, observable=True)
        s.set(
            pending,
            s.emit(next, [stream, Const(MISSING)], item, effects=step, rule=Role.TAINT if item.active else None),
        )
        return s.emit(operator.is_not, [s.get(pending), Const(MISSING)], BOOL)

    s.repeat_while(advance, lambda: body(s.get(pending)))
    s.set(pending, UNDEFINED)


def _dynamically(s: Specializer, value: Value, body: Body) -> None:
    walkable = opaque.call_unseen(s, Const(protocols.iterable), calls.Arguments([value]))

    def step(position: Value) -> None:
        holder = s.emit(operator.getitem, [position, Const(0)], walkable.type)
        body(containers.get_item(s, holder, s.emit(operator.getitem, [position, Const(1)], INT)))

    _natively(s, python.positions, walkable, Type(FOREIGN), step, Effects(observable=True))


# Iterators


def make_iterator(
    s: Specializer, holds: Sequence[Value], make: Callable[[], Iterator], real: Callable[[], Value]
) -> Value:
    """A virtual iterator, unless an earlier pass found that it must be real."""
    site = s.site("iterator")
    active = s.setting.globals_active or s.is_active(*holds)
    if site in s.setting.materialised and not active:
        return real()
    iterator = make()
    iterator.depth = s.loop_depth
    virtual = functions.make_virtual(s, functions.Virtual(site, list(holds), iterator=iterator))
    if site not in s.setting.materialised:
        return virtual
    open_ended, made = s.open_ended, []
    ahead = s.capture(lambda: made.append(s.call(definitions.list_, virtual)))
    ops = list(Region(tuple(ahead.nodes)).ops())
    own = {op.effects.allocates for op in ops}
    if made and s.open_ended == open_ended and not any(op.effects.observable or op.effects.writes - own for op in ops):
        s.splice(ahead)
        return cursor(s, made[0], real())
    if s.setting.assuming:  # the types of the arguments may yet show that it is harmless
        return cursor(s, real())
    assert s.origin is not None
    advice = "It has side effects or may never end, so it cannot be run ahead. Loop over it where it is made."
    blocker = Blocker("a generator is stored, or stepped with `next`", s.origin, advice)
    return s.emit(syntax.same, [real()], Type(TAINTED, active=True), rule=blocker)


def cursor(s: Specializer, items: Value, *real: Value) -> Value:
    s.heap.escape(items.type)
    return s.emit(
        Cursor, [items, *real], s.heap.unknown(active=True), effects=Effects(observable=True), rule=Role.TAINT
    )


def _real(s: Specializer, function: Any, arguments: Arguments) -> Callable[[], Value]:
    def call() -> Value:
        if not s.is_active(*arguments.values):
            return opaque.call_library(s, function, arguments)
        return cuts.look(s, function, arguments, Type(FOREIGN), observable=True)

    return call


def call_generator(
    s: Specializer, value: Value, callee: functions.Callee, function: core.Function, arguments: Arguments
) -> Value:
    origin, statement = s.origin, s.statement
    running = {frame for frame in s.stack if frame.function is function and not frame.suspended}
    if len(running) > (3 if any(frame.is_rule for frame in running) else 0):
        if s.is_active(value, *arguments.values):
            return s.refuse("a generator calls itself", "Build and return a list instead.")
        return opaque.call_unseen(s, value, arguments)

    def each(body: Body) -> None:
        outer = s.origin, s.statement
        s.origin, s.statement = origin, statement
        functions.inline(s, callee, function, arguments, body)
        s.origin, s.statement = outer

    def real() -> Value:
        start = arguments.with_values([_real(s, iter, arguments)()]) if expression else arguments
        if not s.is_active(value, *arguments.values):
            return opaque.call_unseen(s, value, start)
        return cuts.look(s, operator.call, start.after(value), Type(FOREIGN), observable=True)

    expression = callee.code.co_name == "<genexpr>"
    return make_iterator(s, [value, *arguments.values], lambda: Iterator(each), real)


def _from_indexed(s: Specializer, sequence: Indexed) -> Iterator:
    return Iterator(partial(_each_index, s, sequence), sequence)


def iterate(s: Specializer, value: Value) -> Value:
    """`iter(value)`."""
    if value in s.virtuals:
        return value
    real, site = _real(s, iter, calls.Arguments([value])), s.site("iter")
    if site not in s.setting.materialised:
        iterator = Iterator(partial(for_each, s, value), depth=s.loop_depth)
        return functions.make_virtual(s, functions.Virtual(site, [value], iterator=iterator))
    if s.is_active(value) and (value.type.only(NUMBER) or containers.family(value.type) is list):
        return cursor(s, value)
    if s.is_active(value) and opaque.is_dynamic(s, value.type):
        return cursor(s, opaque.call_unseen(s, Const(protocols.iterable), calls.Arguments([value])))
    return make_iterator(s, [value], lambda: Iterator(partial(for_each, s, value)), real)


def enumerate_(s: Specializer, iterable: Value, start: Value | None = None) -> Value:
    def make() -> Iterator:
        inner = indexed(s, iterable)
        if inner is None:
            return Iterator(each)

        def item(index: Value) -> Value:
            return s.tuple_of([index if start is None else s.call(operator.add, index, start), inner.item(index)])

        return _from_indexed(s, Indexed(inner.length, item, inner.resized, inner.unroll))

    def each(body: Body) -> None:
        _counting(
            s, start or Const(0), lambda _, advance: for_each(s, iterable, lambda x: body(s.tuple_of([advance(), x])))
        )

    args = [iterable] if start is None else [iterable, start]
    return make_iterator(s, args, make, _real(s, enumerate, calls.Arguments(args)))


def reversed_(s: Specializer, sequence: Value) -> Value:
    made = sequence.op
    if sequence.type.only(INERT) and sequence.type.cls is range:
        if made is None or made.function is not range or len(made.args) == 3:
            return s.emit(operator.getitem, [sequence, Const(slice(None, None, -1))], RANGE)
        start, stop = (Const(0), *made.args)[-2:]
        return s.call(range, s.call(operator.sub, stop, Const(1)), s.call(operator.sub, start, Const(1)), Const(-1))

    def make() -> Iterator:
        inner = indexed(s, sequence) or indexed(s, s.call(definitions.list_, sequence))
        assert inner is not None
        count = inner.length() if inner.unroll is None else Const(inner.unroll)
        last = s.call(operator.sub, count, Const(1))
        return _from_indexed(
            s, Indexed(lambda: count, lambda i: inner.item(s.call(operator.sub, last, i)), unroll=inner.unroll)
        )

    return make_iterator(s, [sequence], make, _real(s, reversed, calls.Arguments([sequence])))


def zip_(s: Specializer, *iterables: Value, strict: Value | None = None) -> Value:
    def make() -> Iterator:
        parts = [indexed(s, iterable) for iterable in iterables]
        if strict is not None:
            parts = [
                part or indexed(s, s.call(definitions.list_, each)) for part, each in zip(parts, iterables, strict=True)
            ]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or not parts:
            return Iterator(partial(_zip_lazily, s, iterables, parts))
        if strict is not None:
            s.emit_many(
                python.check_lengths, [strict, *(part.length() for part in known)], [], effects=Effects(raises=True)
            )

        def length() -> Value:
            return s.emit(min, [part.length() for part in known], INT) if len(known) > 1 else known[0].length()

        counts = [part.unroll for part in known if part.unroll is not None]
        unroll = min(counts) if len(counts) == len(known) else None
        resized = any(part.resized for part in known)
        return _from_indexed(
            s, Indexed(length, lambda i: s.tuple_of([part.item(i) for part in known]), resized, unroll)
        )

    arguments = calls.Arguments(list(iterables), {} if strict is None else {"strict": strict})
    return make_iterator(s, iterables, make, _real(s, zip, arguments))


def _zip_lazily(s: Specializer, iterables: Sequence[Value], parts: Sequence[Indexed | None], body: Body) -> None:
    """The first iterator drives the loop. Sequences are indexed beside it, and other iterators are stepped."""
    if not parts:
        return
    driver = parts.index(None)
    streams = {n: s.call(iter, iterables[n]) for n, part in enumerate(parts) if part is None and n != driver}
    done = Variable(None, s.site("zip"), is_flag=True)

    def stop_at(index: Value, sequences: Sequence[Indexed | None]) -> None:
        for sequence in filter(None, sequences):
            s.branch(s.call(operator.ge, index, sequence.length()), partial(s.set, done, TRUE))

    def run(current: Callable[[], Value], advance: Callable[[], Value]) -> None:
        def step(item: Value) -> None:
            index, items = advance(), {driver: item}

            def fetch(n: int) -> None:
                if (part := parts[n]) is not None:
                    items[n] = part.item(index)
                    return
                box = s.call(protocols.take, streams[n], Const(1))
                s.branch(s.call(operator.truth, box), list, partial(s.set, done, TRUE))
                items[n] = box

            def finish() -> None:
                values = [
                    containers.load(s, items[n], Const(0)) if n in streams else items[n] for n in range(len(parts))
                ]
                body(s.tuple_of(values))

            fetches = [partial(fetch, n) for n in range(len(parts)) if n != driver]
            s.in_turn([partial(stop_at, index, parts), *fetches, finish, lambda: stop_at(current(), parts[:driver])])

        s.in_turn([partial(stop_at, current(), parts[:driver]), partial(for_each, s, iterables[driver], step)])

    s.block(done, partial(_counting, s, Const(0), run))
