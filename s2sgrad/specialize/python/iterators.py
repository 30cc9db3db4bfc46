"""`iter`, `enumerate`, `reversed` and `zip`: iterators that stay virtual while a loop in sight consumes them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.errors import Diagnostic
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, Const, Effects, Region, Role, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INERT, INT, NONE, NUMBER, SCALAR, TAINTED, Type
from s2sgrad.rules.python import containers, iterators, protocols
from s2sgrad.runtime import python
from s2sgrad.runtime.cursors import Cursor
from s2sgrad.runtime.models import plainly
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Body, Indexed, Iterator, Materialised, Virtual
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import classes, iteration, subclasses
from s2sgrad.specialize.python.containers import load
from s2sgrad.specialize.python.iteration import RANGE, Loops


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
    active = s.is_active(*holds) or opaque.may_meet_active_globals(s, holds)
    if point in s.setting.decisions.of(Materialised).points and not active:
        return real()
    iterator = make()
    iterator.depth = s.loop_depth
    virtual = s.make_virtual(Virtual(point, list(holds), iterator=iterator))
    if point not in s.setting.decisions.of(Materialised).points:
        return virtual
    loops, made = s.notes.of(Loops), []
    open_ended = loops.open_ended
    ahead = s.capture(lambda: made.append(s.call(containers.list_, virtual)))
    ops = list(Region(tuple(ahead.nodes)).ops())
    own = {op.effects.allocates for op in ops}
    if (
        made
        and loops.open_ended == open_ended
        and not any(op.effects.observable or op.effects.writes - own for op in ops)
    ):
        s.splice(ahead)
        return cursor(s, made[0], real())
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
            return protocol.call_library(s, function, arguments)
        return unfollowed(s, function, arguments)

    return call


def unfollowed(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A call that makes Python's own iterator over what depends on a source. The next derivative leaves it so too."""
    if s.request.order > 1:
        function, arguments = plainly, arguments.after(Const(function))
    return opaque.look(s, function, arguments, Type(FOREIGN), observable=True)


def view_of(s: Specializer, table: Value, name: str, generator: Any) -> Value:
    """`table.values()` or `table.items()`, whose entries the generator gives."""

    def make() -> Iterator:
        cls = type(getattr(python.base_of(table.type.object_class or dict)(), name)())
        return Iterator(lambda body: iteration.for_each(s, s.call(generator, table), body), cls=cls, table=table)

    function, args = subclasses.base_call(table, name, syntax.Method(name))
    return make_iterator(s, [table], make, as_python(s, function, Arguments(args)))


def _from_indexed(s: Specializer, sequence: Indexed, cls: type) -> Iterator:
    return Iterator(partial(iteration.each_index, s, sequence), sequence, cls=cls)


def check_iterable(s: Specializer, value: Value) -> None:
    """Raise now what a loop over it would. `try: iter(x)` is how a program tells a number from a sequence."""
    type = value.type
    is_number = type.may_be(SCALAR | NONE) or (type.may_be(ARRAY) and not type.rank)
    if (is_number and type.only(NUMBER | NONE)) or _is_not_iterable(s, value):
        s.emit_many(iter, [value], [], effects=Effects(raises=True))


def _is_not_iterable(s: Specializer, value: Value) -> bool:
    classes = None if iteration.iterator_of(s, value) else kinds.classes_of(s, value.type)
    protocol = (class_attribute(cls, name) for cls in classes or () for name in ("__iter__", "__getitem__"))
    return bool(classes) and all(method is ABSENT for method in protocol)


@handles(iter)
def _iter(s: Specializer, value: Value, sentinel: Value | None = None, /) -> Value | None:
    if sentinel is not None:
        return s.call(protocols.until, value, sentinel) if s.is_active(value, sentinel) else None
    if (iterator := iteration.iterator_of(s, value)) is not None and iterator.table is None:
        return value
    if (method := classes.special_method(s, value, "__iter__")) is not None:
        return s.call(method, value)
    value = numeric.unmapped(s, value)
    real, point = as_python(s, iter, Arguments([value])), s.point("iter")
    is_unknown = value.type.may_be(ANY | FOREIGN)
    if point not in s.setting.decisions.of(Materialised).points and not is_unknown:
        check_iterable(s, value)
        iterator = Iterator(partial(iteration.for_each, s, value), depth=s.loop_depth, cls=type(iter(())))
        return s.make_virtual(Virtual(point, [value], iterator=iterator))
    if s.is_active(value) and (value.type.only(NUMBER) or kinds.family(value.type) is list):
        return cursor(s, value)
    if iteration.is_cursor(value):
        return cursor(s, value)
    if s.is_active(value) and kinds.is_dynamic(s, value.type):
        steps = s.call(python.steps_itself, value) if iteration.may_step_itself(s, value) else Const(False)
        return s.select(
            steps, lambda: value, lambda: cursor(s, s.call(protocols.once_typed, Const(protocols.iterable), value))
        )
    if is_unknown and not s.is_active(value):
        return real()
    return make_iterator(s, [value], lambda: Iterator(partial(iteration.for_each, s, value), cls=type(iter(()))), real)


@handles(iterators.Steps)
def _steps(s: Specializer, iterable: Value) -> Value | None:
    present = numeric.not_none(s, iterable, TypeError, "'NoneType' object is not iterable")
    return None if present is iterable else s.call(iterators.Steps, present)


@handles(np.ndindex)
def _ndindex(s: Specializer, *shape: Value) -> Value | None:
    """Python's own iterators of constants are the faster, unless a kernel can take the loop."""
    is_packed = len(shape) == 1 and shape[0].type.object_class is tuple
    lengths = (protocol.fixed_items(s, shape[0]) if is_packed else shape) if s.request.is_native else None
    if (
        not lengths
        or len(lengths) not in (2, 3)
        or not all(each.type.only(SCALAR) and each.type.is_integer for each in lengths)
    ):
        return None
    return s.call(iterators.indices, *lengths)


@handles(itertools.cycle)
def _cycle(s: Specializer, items: Value, /) -> Value | None:
    return s.call(iterators.cycle, items) if s.request.is_native and kinds.family(items.type) is list else None


@handles(enumerate)
def _enumerate(s: Specializer, iterable: Value, start: Value | None = None) -> Value:
    if start is not None and not (start.type.only(SCALAR) and start.type.dtypes == INT.dtypes):
        start = s.call(int, s.call(operator.index, start))

    def make() -> Iterator:
        inner = iteration.indexed(s, iterable)
        if inner is None:
            return Iterator(each, cls=enumerate)

        def item(index: Value) -> Value:
            return s.tuple_of([index if start is None else s.call(operator.add, index, start), inner.item(index)])

        return _from_indexed(s, replace(inner, item=item), enumerate)

    def each(body: Body) -> None:
        iteration.counting(
            s,
            start or Const(0),
            lambda _, advance: iteration.for_each(s, iterable, lambda x: body(s.tuple_of([advance(), x]))),
        )

    check_iterable(s, iterable)
    args = [iterable] if start is None else [iterable, start]
    real = as_python(s, enumerate, Arguments(args))
    return make_iterator(s, args, make, real, partial(s.call, iterators.numbered, *args))


def _reversed_range(s: Specializer, steps: Value) -> Value:
    made = steps.op
    is_plain = made is not None and made.function is range and len(made.args) < 3
    if made is None or not is_plain or not all(_is_signed(bound.type) for bound in made.args):
        return s.emit(operator.getitem, [steps, Const(slice(None, None, -1))], RANGE)
    start, stop = (Const(0), *made.args)[-2:]
    return s.call(range, s.call(operator.sub, stop, Const(1)), s.call(operator.sub, start, Const(1)), Const(-1))


def _is_signed(bound: Type) -> bool:
    """Whether one less than it is right."""
    return bound.dtypes is not None and bound.dtypes <= {int, np.int64}


@handles(reversed)
def _reversed(s: Specializer, sequence: Value) -> Value:
    sequence = numeric.not_none(s, sequence, TypeError, "'NoneType' object is not reversible", is_unread=True)
    if sequence.type.base is None and (method := subclasses.own_method(s, sequence, "__reversed__")) is not None:
        return s.call(method, sequence)
    if (iterator := iteration.iterator_of(s, sequence)) is not None and iterator.table is None:
        s.throw(s.emit(TypeError, [Const(f"{iterator.cls.__name__!r} object is not reversible")], Type(INERT)))

    def make() -> Iterator:
        own = subclasses.as_built_in(s, sequence)
        if sequence.type.only(INERT) and sequence.type.cls is range:
            steps = _reversed_range(s, sequence)
            return Iterator(partial(iteration.for_each, s, steps), iteration.indexed(s, steps), cls=reversed)
        if kinds.family(own.type) is dict:
            return Iterator(partial(iteration.each_key, s, own, "__reversed__", reversed), cls=reversed)
        if iterator is not None or sequence.type.may_be(FOREIGN | TAINTED) or kinds.is_dynamic(s, own.type):
            own = own if kinds.family(own.type) is list else s.call(containers.list_, sequence)
        is_asked = own.type.base is tuple or (own is sequence and classes.special_method(s, own, "__getitem__"))
        inner = (None if is_asked else iteration.indexed(s, own)) or Indexed(
            partial(s.call, len, sequence), partial(protocol.get_item, s, sequence)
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
        return Iterator(partial(iteration.for_each, s, s.call(protocols.from_the_end, own, count)), cls=reversed)

    return make_iterator(s, [sequence], make, as_python(s, reversed, Arguments([sequence])))


@handles(zip)
def _zip(s: Specializer, *iterables: Value, strict: Value | None = None) -> Value:
    checks = None if strict is None or is_constant(strict, False) else strict

    def make() -> Iterator:
        parts = [None if _checks_its_end(s, each) else iteration.indexed(s, each) for each in iterables]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or not parts:
            return Iterator(partial(_zip_lazily, s, iterables, parts, checks), cls=zip)

        def length() -> Value:
            lengths = [part.length() for part in known]
            if all(isinstance(each, Const) for each in lengths):
                return Const(min(each.type.constant for each in lengths))
            return s.emit(min, lengths, INT) if len(known) > 1 else lengths[0]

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
    arguments = Arguments(list(iterables), {} if strict is None else {"strict": strict})
    lazy = partial(s.call, iterators.zipped, checks or Const(False), *iterables)
    return make_iterator(s, iterables, make, as_python(s, zip, arguments), lazy)


def _checks_its_end(s: Specializer, value: Value) -> bool:
    iterator = iteration.iterator_of(s, value)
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
                    load(s, items[n], Const(0)) if n in streams else part.item(index) if part else item
                    for n, part in enumerate(parts)
                ]
                body(s.tuple_of(values))

            s.in_turn([*(partial(fetch, n) for n in range(len(parts)) if n != driver), finish, *look_before()])

        def check_the_others() -> None:
            left = [Const(False) if n == driver else has_item(n, current()) for n in range(len(parts))]
            _check_lengths(s, strict, left)

        ending = [] if strict is None else [partial(s.branch, s.call(bool, strict), check_the_others)]
        s.in_turn([*look_before(), partial(iteration.for_each, s, iterables[driver], step), *ending])

    s.block(done, partial(iteration.counting, s, Const(0), run))
