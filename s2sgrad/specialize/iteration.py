"""Loops over things: sequences by index, generators inside out, and the rest as Python would."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, UNDEFINED, Const, Effects, Region, Role, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, BOOL, FOREIGN, INERT, INT, NONE, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules.python import containers as definitions
from s2sgrad.rules.python import iterators, protocols
from s2sgrad.runtime import python
from s2sgrad.runtime.cursors import Cursor, View
from s2sgrad.runtime.models import plainly
from s2sgrad.specialize import calls, carrying, containers, cuts, functions, numeric, objects, opaque, state, subclasses
from s2sgrad.specialize.builder import Local
from s2sgrad.specialize.signature import ABSENT, class_attribute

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
    finish: Callable[[], object] | None = None
    """The check that it makes when it runs out."""


@dataclass
class Iterator:
    each: Callable[[Body], None]
    indexed: Indexed | None = None
    depth: int = 0
    used: bool = False
    cls: type = types.GeneratorType
    table: Value | None = None
    """The dict, if this is no iterator but a view of that, which each loop starts again."""


def _iterator(s: Specializer, value: Value) -> Iterator | None:
    virtual = s.virtuals.get(value)
    return None if virtual is None else virtual.iterator


def viewed(s: Specializer, value: Value) -> Value | None:
    """The dict whose `values()` or `items()` this is."""
    iterator = _iterator(s, value)
    return None if iterator is None else iterator.table


def _consume(s: Specializer, value: Value) -> Iterator | None:
    iterator = _iterator(s, value)
    if iterator is not None and iterator.table is None:
        if iterator.used or iterator.depth != s.loop_depth:  # it keeps its place, so it must be real
            s.emit_many(syntax.same, [value], [], effects=Effects(observable=True))
        iterator.used = True
    return iterator


def _as_iterated(s: Specializer, value: Value) -> Value:
    """The iterator of a list, a tuple or a dict ignores whatever else a subclass overrides."""
    return value if subclasses.overrides(value.type, "__iter__") else subclasses.as_built_in(s, value)


def indexed(s: Specializer, value: Value) -> Indexed | None:
    """For a caller that will take every item. Calling this consumes an iterator, if the answer is not `None`."""
    sequence = _indexed(s, value)
    if sequence is not None and sequence.finish is not None:
        sequence.finish()
    return sequence and replace(sequence, finish=None)


def _indexed(s: Specializer, value: Value) -> Indexed | None:
    if value in s.virtuals:
        iterator = _iterator(s, value)
        if iterator is None or iterator.indexed is None:
            return None
        _consume(s, value)
        return iterator.indexed
    value = numeric.unmapped(s, _as_iterated(s, value))
    type, item = value.type, partial(containers.get_item, s, value)
    if type.only(INERT) and type.cls is range:
        counted = value.op is not None and value.op.function is range and len(value.op.args) == 1
        return Indexed(lambda: s.emit(len, [value], INT), (lambda index: index) if counted else item)
    if type.only(NUMBER) or type.only(TEXT):
        return Indexed(partial(containers.length, s, value), item)
    if containers.family(type) is not list:
        return None
    resized = any(site.resized or (site.escaped and site.cls is list) for site in type.sites)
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
    counter = Local("index", s.point("counter"))
    s.set(counter, start)

    def advance() -> Value:
        index = s.get(counter)
        s.set(counter, s.call(operator.add, index, Const(1)))
        return index

    run(partial(s.get, counter), advance)
    s.set(counter, UNDEFINED)


def _each_index(s: Specializer, sequence: Indexed, body: Body) -> None:
    if sequence.finish is not None:
        s.in_turn([partial(_each_index, s, replace(sequence, finish=None), body), sequence.finish])
    elif sequence.unroll is not None:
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
    value = state.read(s, value) if state.is_variable(value.type) else _as_iterated(s, value)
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
    elif (sequence := _indexed(s, value)) is not None:
        _each_index(s, sequence, body)
    elif containers.family(type) is dict:
        keys = containers.fixed_keys(s, value)
        if keys is not None and len(keys) <= 16 and len(keys) * s.unrolled <= _MOST_UNROLLED:
            _unrolled(s, [partial(Const, key) for key in keys], body)
        else:
            _each_key(s, value, "__iter__", iter, body)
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
            Effects(writes=s.heap.write(p for p in type.sites if p.cls is None), raises=True, observable=True),
        )
    elif objects.special_method(s, value, "__getitem__") is not None:
        for_each(s, s.call(protocols.by_position, value), body)
    elif type.object_class is not None:
        s.throw(s.emit(TypeError, [Const(f"{type.object_class.__name__!r} object is not iterable")], Type(INERT)))
    elif _may_step_itself(s, value):
        stepwise = partial(for_each, s, s.call(protocols.one_by_one, value), body)
        s.branch(s.call(python.steps_itself, value), stepwise, partial(_dynamically, s, value, body))
    else:
        _dynamically(s, value, body)


def _is_cursor(value: Value) -> bool:
    return value.type.cls in (Cursor, View) or (value.op is not None and value.op.function is Cursor)


def _may_step_itself(s: Specializer, value: Value) -> bool:
    """Whether it may be an object with a `__next__` of its own, which must not be read ahead."""
    if _is_cursor(value):
        return False
    sites = s.heap.sites.values() if value.type.may_be(ANY) else value.type.sites
    return any(hasattr(site.cls, "__next__") for site in sites)


def _each_key(s: Specializer, table: Value, method: str, usual: Any, body: Body) -> None:
    function, args = subclasses.base_call(table, method, usual)
    position = s.heap.site(s.point("keys"), None, written=True)  # a loop uses its iterator up, so no two may share one
    stream = s.emit(function, args, Type(FOREIGN), effects=Effects(reads=table.type.sites, allocates=position))
    _each_of_stream(s, stream, containers.key_type(s, table), body)


def _own_iterator(s: Specializer, iterator: Value, body: Body) -> None:
    if objects.special_method(s, iterator, "__next__") is None:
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
    walkable = value if _is_cursor(value) else s.call(protocols.once_typed, Const(protocols.iterable), value)
    holders = s.heap.unknown_type(active=True) if walkable is value else walkable.type
    if walkable is value:
        s.heap.note(s.heap.unknown, "active")

    def step(position: Value) -> None:
        holder = s.emit(operator.getitem, [position, Const(0)], holders)
        body(containers.get_item(s, holder, s.emit(operator.getitem, [position, Const(1)], INT)))

    _natively(s, python.positions, walkable, Type(FOREIGN), step, Effects(observable=True))


# Iterators


def make_iterator(
    s: Specializer,
    holds: Sequence[Value],
    make: Callable[[], Iterator],
    real: Callable[[], Value],
    suspended: Callable[[], Value | None] = lambda: None,
) -> Value:
    """A virtual iterator, unless an earlier pass found that it must be real.

    `real` gives Python's own, and `suspended` one that computes each item when it is asked for.
    """
    point = s.point("iterator")
    active = s.setting.globals_active or s.is_active(*holds)
    if point in s.setting.materialised and not active:
        return real()
    iterator = make()
    iterator.depth = s.loop_depth
    virtual = functions.make_virtual(s, functions.Virtual(point, list(holds), iterator=iterator))
    if point not in s.setting.materialised:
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
    if (lazy := suspended()) is not None:
        return lazy
    assert s.origin is not None
    advice = "It cannot be resumed inside `except`, `finally` or `match`. Loop over it where it is made."
    diagnostic = Diagnostic("a generator with side effects is stored, or stepped with `next`", s.origin, advice)
    return s.emit(syntax.same, [real()], Type(TAINTED, active=True), rule=diagnostic)


def cursor(s: Specializer, items: Value, *real: Value) -> Value:
    s.heap.escape(items.type)
    return s.emit(
        Cursor,
        [items, *real],
        s.heap.unknown_type(active=True),
        effects=Effects(raises=True, observable=True),
        rule=Role.TAINT,
    )


def as_python(s: Specializer, function: Any, arguments: Arguments) -> Callable[[], Value]:
    """What makes Python's own iterator."""

    def call() -> Value:
        if not s.is_active(*arguments.values):
            return opaque.call_library(s, function, arguments)
        return unfollowed(s, function, arguments)

    return call


def unfollowed(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A call that makes Python's own iterator over what depends on a source. The next derivative leaves it so too."""
    if s.setting.order > 1:
        function, arguments = plainly, arguments.after(Const(function))
    return cuts.look(s, function, arguments, Type(FOREIGN), observable=True)


def view_of(s: Specializer, table: Value, name: str, generator: Any) -> Value:
    """`table.values()` or `table.items()`, whose entries the generator gives."""

    def make() -> Iterator:
        cls = type(getattr(python.base_of(table.type.object_class or dict)(), name)())
        return Iterator(lambda body: for_each(s, s.call(generator, table), body), cls=cls, table=table)

    function, args = subclasses.base_call(table, name, syntax.Method(name))
    return make_iterator(s, [table], make, as_python(s, function, calls.Arguments(args)))


def _from_indexed(s: Specializer, sequence: Indexed, cls: type) -> Iterator:
    return Iterator(partial(_each_index, s, sequence), sequence, cls=cls)


def check_iterable(s: Specializer, value: Value) -> None:
    """Raise now what a loop over it would. `try: iter(x)` is how a program tells a number from a sequence."""
    type = value.type
    is_number = type.may_be(SCALAR | NONE) or (type.may_be(ARRAY) and not type.rank)
    if (is_number and type.only(NUMBER | NONE) and not s.setting.assuming) or _is_not_iterable(s, value):
        s.emit_many(iter, [value], [], effects=Effects(raises=True))


def _is_not_iterable(s: Specializer, value: Value) -> bool:
    classes = None if _iterator(s, value) else objects.classes_of(s, value.type)
    protocol = (class_attribute(cls, name) for cls in classes or () for name in ("__iter__", "__getitem__"))
    return bool(classes) and all(method is ABSENT for method in protocol)


def iterate(s: Specializer, value: Value) -> Value:
    """`iter(value)`."""
    if (iterator := _iterator(s, value)) is not None and iterator.table is None:
        return value
    if (method := objects.special_method(s, value, "__iter__")) is not None:
        return s.call(method, value)
    value = numeric.unmapped(s, value)
    real, point = as_python(s, iter, calls.Arguments([value])), s.point("iter")
    is_unknown = value.type.may_be(ANY | FOREIGN) and not s.setting.assuming
    if point not in s.setting.materialised and not is_unknown:
        check_iterable(s, value)
        iterator = Iterator(partial(for_each, s, value), depth=s.loop_depth, cls=type(iter(())))
        return functions.make_virtual(s, functions.Virtual(point, [value], iterator=iterator))
    if s.is_active(value) and (value.type.only(NUMBER) or containers.family(value.type) is list):
        return cursor(s, value)
    if _is_cursor(value):
        return cursor(s, value)
    if s.is_active(value) and opaque.is_dynamic(s, value.type):
        steps = s.call(python.steps_itself, value) if _may_step_itself(s, value) else Const(False)
        return s.select(
            steps, lambda: value, lambda: cursor(s, s.call(protocols.once_typed, Const(protocols.iterable), value))
        )
    if is_unknown and not s.is_active(value):
        return real()
    return make_iterator(s, [value], lambda: Iterator(partial(for_each, s, value), cls=type(iter(()))), real)


def enumerate_(s: Specializer, iterable: Value, start: Value | None = None) -> Value:
    if start is not None and not (start.type.only(SCALAR) and start.type.dtypes == INT.dtypes):
        start = s.call(int, s.call(operator.index, start))

    def make() -> Iterator:
        inner = _indexed(s, iterable)
        if inner is None:
            return Iterator(each, cls=enumerate)

        def item(index: Value) -> Value:
            return s.tuple_of([index if start is None else s.call(operator.add, index, start), inner.item(index)])

        return _from_indexed(s, replace(inner, item=item), enumerate)

    def each(body: Body) -> None:
        _counting(
            s, start or Const(0), lambda _, advance: for_each(s, iterable, lambda x: body(s.tuple_of([advance(), x])))
        )

    check_iterable(s, iterable)
    args = [iterable] if start is None else [iterable, start]
    real = as_python(s, enumerate, calls.Arguments(args))
    return make_iterator(s, args, make, real, partial(s.call, iterators.numbered, *args))


def _reversed_range(s: Specializer, steps: Value) -> Value:
    made = steps.op
    is_plain = made is not None and made.function is range and len(made.args) < 3
    if made is None or not is_plain or not all(_is_signed(bound.type) for bound in made.args):
        return s.emit(operator.getitem, [steps, Const(slice(None, None, -1))], RANGE)
    start, stop = (Const(0), *made.args)[-2:]
    return s.call(range, s.call(operator.sub, stop, Const(1)), s.call(operator.sub, start, Const(1)), Const(-1))


def _is_signed(bound: Type) -> bool:
    """Whether one less than it is right. An argument that is not known yet is taken for a Python integer."""
    return bound.dtypes is None or bound.dtypes <= {int, np.int64}


def reversed_(s: Specializer, sequence: Value) -> Value:
    sequence = numeric.without(s, sequence, NONE)
    if sequence.type.base is None and (method := subclasses.own_method(s, sequence, "__reversed__")) is not None:
        return s.call(method, sequence)
    if (iterator := _iterator(s, sequence)) is not None and iterator.table is None:
        s.throw(s.emit(TypeError, [Const(f"{iterator.cls.__name__!r} object is not reversible")], Type(INERT)))

    def make() -> Iterator:
        own = subclasses.as_built_in(s, sequence)
        if sequence.type.only(INERT) and sequence.type.cls is range:
            steps = _reversed_range(s, sequence)
            return Iterator(partial(for_each, s, steps), _indexed(s, steps), cls=reversed)
        if containers.family(own.type) is dict:
            return Iterator(partial(_each_key, s, own, "__reversed__", reversed), cls=reversed)
        if iterator is not None or sequence.type.may_be(FOREIGN | TAINTED) or opaque.is_dynamic(s, own.type):
            own = own if containers.family(own.type) is list else s.call(definitions.list_, sequence)
        is_asked = own.type.base is tuple or (own is sequence and objects.special_method(s, own, "__getitem__"))
        inner = (None if is_asked else _indexed(s, own)) or Indexed(
            partial(s.call, len, sequence), partial(containers.get_item, s, sequence)
        )
        count = inner.length() if inner.unroll is None else Const(inner.unroll)
        last = s.call(operator.sub, count, Const(1))

        def position(index: Value) -> Value:
            return s.call(operator.sub, last, index)

        def length() -> Value:
            return count

        backwards = Indexed(length, lambda index: inner.item(position(index)), unroll=inner.unroll)
        if not any(site.shrunk for site in own.type.sites):
            return _from_indexed(s, backwards, reversed)
        return Iterator(partial(for_each, s, s.call(protocols.from_the_end, own, count)), cls=reversed)

    return make_iterator(s, [sequence], make, as_python(s, reversed, calls.Arguments([sequence])))


def zip_(s: Specializer, *iterables: Value, strict: Value | None = None) -> Value:
    checks = None if strict is None or is_constant(strict, False) else strict

    def make() -> Iterator:
        parts = [None if _checks_its_end(s, each) else _indexed(s, each) for each in iterables]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or not parts:
            return Iterator(partial(_zip_lazily, s, iterables, parts, checks), cls=zip)

        def length() -> Value:
            return s.emit(min, [part.length() for part in known], INT) if len(known) > 1 else known[0].length()

        def item(index: Value) -> Value:
            return s.tuple_of([part.item(index) for part in known])

        def finish() -> None:
            _check_lengths(s, checks, [part.length() for part in known])

        counts = [part.unroll for part in known if part.unroll is not None]
        unroll = min(counts) if len(counts) == len(known) else None
        resized = any(part.resized for part in known)
        return _from_indexed(s, Indexed(length, item, resized, unroll, None if checks is None else finish), zip)

    for iterable in iterables:
        check_iterable(s, iterable)
    arguments = calls.Arguments(list(iterables), {} if strict is None else {"strict": strict})
    lazy = partial(s.call, iterators.zipped, checks or Const(False), *iterables)
    return make_iterator(s, iterables, make, as_python(s, zip, arguments), lazy)


def _checks_its_end(s: Specializer, value: Value) -> bool:
    iterator = _iterator(s, value)
    return iterator is not None and iterator.indexed is not None and iterator.indexed.finish is not None


def _check_lengths(s: Specializer, strict: Value | None, lengths: Sequence[Value]) -> None:
    if strict is not None:
        s.emit_many(python.check_lengths, [strict, *lengths], [], effects=Effects(raises=True))


def _zip_lazily(
    s: Specializer, iterables: Sequence[Value], parts: Sequence[Indexed | None], strict: Value | None, body: Body
) -> None:
    """The first iterator drives the loop. Sequences are indexed beside it, and other iterators are stepped."""
    if not parts:
        return
    driver = parts.index(None)
    streams = {n: s.call(iter, iterables[n]) for n, part in enumerate(parts) if part is None and n != driver}
    done = Local(None, s.point("zip"), is_flag=True)

    def box(n: int) -> Value:
        """A list of the next item of an iterator, or an empty one."""
        return s.call(protocols.take, streams[n], Const(1))

    def has_item(n: int, index: Value) -> Value:
        part = parts[n]
        return s.call(bool, box(n)) if part is None else s.call(operator.lt, index, part.length())

    def stop_unless(n: int, has: Value) -> None:
        """With `strict`, only the first may be the one to run out."""

        def stop() -> None:
            if n > 0:
                _check_lengths(s, strict, [*[Const(1)] * n, Const(0)])
            s.set(done, TRUE)

        s.branch(has, list, stop)

    def outlast() -> None:
        """The driver has given an item after a sequence in front of it has ended."""
        _check_lengths(s, strict, [*[Const(0)] * driver, Const(1)])
        s.set(done, TRUE)

    def run(current: Callable[[], Value], advance: Callable[[], Value]) -> None:
        def look_before() -> list[Callable[[], None]]:
            """A strict zip goes on to see whether the driver has ended too."""
            looks = range(driver) if strict is None else ()
            return [lambda n=n: stop_unless(n, has_item(n, current())) for n in looks]  # type: ignore[misc]

        def step(item: Value) -> None:
            index, items = advance(), {driver: item}

            def fetch(n: int) -> None:
                if n in streams:
                    items[n] = box(n)
                    stop_unless(n, s.call(bool, items[n]))
                elif n > driver:
                    stop_unless(n, has_item(n, index))
                elif strict is not None:
                    s.branch(has_item(n, index), list, outlast)

            def finish() -> None:
                values = [
                    containers.load(s, items[n], Const(0)) if n in streams else part.item(index) if part else item
                    for n, part in enumerate(parts)
                ]
                body(s.tuple_of(values))

            s.in_turn([*(partial(fetch, n) for n in range(len(parts)) if n != driver), finish, *look_before()])

        def check_the_others() -> None:
            left = [Const(False) if n == driver else has_item(n, current()) for n in range(len(parts))]
            _check_lengths(s, strict, left)

        ending = [] if strict is None else [partial(s.branch, s.call(bool, strict), check_the_others)]
        s.in_turn([*look_before(), partial(for_each, s, iterables[driver], step), *ending])

    s.block(done, partial(_counting, s, Const(0), run))
