"""Built-in functions that make containers, functions and text."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ARRAY, BOOL, INERT, INT, NUMBER, OBJECT, SCALAR, Size, Type, join_all, scalar
from s2sgrad.rules.python import builtins, iterators, protocols
from s2sgrad.rules.python import containers as definitions
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime import pairs, python
from s2sgrad.runtime.shadows import Field, Shadows
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, numeric, opaque, text
from s2sgrad.specialize.python import containers, iteration, subclasses, subscripts
from s2sgrad.specialize.python.classes import special_method


@handles(tuple)
def _tuple(s: Specializer, iterable: Value | None = None, /) -> Value | None:
    if iterable is None:
        return s.tuple_of([])
    if s.request.ends_in_kernels and not s.is_in_installed_code and (count := layout.given_length(iterable.type)):
        return s.tuple_of([protocol.get_item(s, iterable, Const(n)) for n in range(count)])  # as for a solver's `args`
    return containers.to_tuple(s, iterable) if kinds.worth_following(s, [iterable]) else None


@handles(list, definitions.list_)
def _list(s: Specializer, iterable: Value | None = None, /) -> Value | None:
    if iterable is None:
        return s.call(syntax.make_list)
    items = items_of(iterable) if kinds.family(iterable.type) is list else None
    return s.call(syntax.make_list, *items.values()) if items else None


@handles(int)
def _zero(s: Specializer, /) -> Value:
    return Const(0)


@handles(dict)
def _dict(s: Specializer, /, **entries: Value) -> Value:
    return containers.dict_of(s, entries)


@handles(definitions.dict_)
def _copy_of_dict(s: Specializer, table: Value, /) -> Value | None:
    is_plain_dict = s.is_in_installed_code and table.type.object_class is dict
    entries = containers.fixed_entries(s, table) if is_plain_dict else None
    return None if entries is None else containers.dict_of(s, entries)


@handles(set)
def _set_of_keys(s: Specializer, table: Value, /) -> Value | None:
    """No key depends on a source."""
    return None if kinds.family(table.type) is not dict else s.call(set, s.call(syntax.Method("keys"), table))


def _set_of_items(cls: type, s: Specializer, items: Value) -> Value | None:
    """A list shows whether the items depend on a source, where a generator only shows that what it reads does."""
    is_hidden = iteration.iterator_of(s, items) is not None and s.is_in_installed_code
    return s.call(cls, s.call(definitions.list_, items)) if is_hidden else None


for _set in (set, frozenset):
    handles(_set)(lambda s, items, /, *, _cls=_set: _set_of_items(_cls, s, items))


@handles(definitions.new_container)
def _new_container(s: Specializer, cls: Value, *args: Value) -> Value:
    return containers.new_container(s, cls.type.constant, args)


@handles(python.is_full)
def _is_full(s: Specializer, queue: Value) -> Value:
    return opaque.look(s, python.is_full, Arguments([queue]), BOOL)


@handles(python.steps_itself)
def _steps_itself(s: Specializer, value: Value) -> Value:
    return s.emit(python.steps_itself, [value], BOOL)


@handles(Shadows.shift)
def _shift_slots(s: Specializer, *args: Value) -> Value:
    """Shift the slots of a table of shadows, in a derivative that is differentiated again.

    It only changes which address a position stands for.
    """
    s.emit_many(syntax.Method("shift"), args, [], effects=Effects(observable=True))
    return Const(None)


@handles(pairs.copy_of_nest)
def _copy(s: Specializer, value: Value, deep: Value) -> Value:
    s.heap.escape(value.type)
    if not s.is_active(value):
        return opaque.look(
            s, pairs.copy_of_nest, Arguments([value, deep]), s.heap.unknown_type(active=False), observable=True
        )
    return opaque.call_pair(s, pairs.by_copy, Arguments([value, deep]))


@handles(next)
def _next(s: Specializer, iterator: Value, *default: Value) -> Value | None:
    if (method := special_method(s, iterator, "__next__")) is not None:
        return s.call(protocols.next_or, iterator, *default) if default else s.call(method, iterator)
    is_data = iterator.type.only(NUMBER | OBJECT) or iterator.type.cls in (range, str)
    classes = kinds.classes_of(s, iterator.type) if is_data else None
    if iteration.viewed(s, iterator) or (classes and not any(hasattr(cls, "__next__") for cls in classes)):
        return s.throw(s.emit(TypeError, [Const("the argument of next() is not an iterator")], Type(INERT)))
    follow = iterator in s.virtuals or s.is_active(iterator, *default)
    return s.call(protocols.first_item, iterator, *default) if follow else None


@handles(itertools.tee)
def _tee(s: Specializer, iterable: Value, n: Value | None = None, /) -> Value | None:
    if not s.is_active(iterable):
        return None
    shared, count = s.call(iterators.Buffer, iterable), 2 if n is None else n.type.size
    if isinstance(count, int) and count <= containers.MOST_FIXED:
        return s.tuple_of([s.call(iterators.Tee, shared) for _ in range(count)])
    return n and s.call(iterators.tees, shared, n)


_WITH_VALUE = Elementwise(op=python.with_value, partials={"estimate": builtins.unchanged, "value": None})


@handles(python.with_value)
def _with_value(s: Specializer, estimate: Value, value: Value) -> Value:
    if not s.is_active(estimate):
        return value
    arguments = Arguments([estimate, value])
    return numeric.emit(s, python.with_value, arguments, [scalar(float)], active=True, rule=_WITH_VALUE)[0]


@handles(min)
def _min(s: Specializer, *values: Value) -> Value | None:
    return _extreme(s, min, values)


@handles(max)
def _max(s: Specializer, *values: Value) -> Value | None:
    return _extreme(s, max, values)


def _extreme(s: Specializer, function: Any, values: tuple[Value, ...]) -> Value | None:
    if len(values) < 2 or s.is_active(*values) or not all(value.type.only(SCALAR) for value in values):
        return None
    folded = numeric.fold(s, function, Arguments(list(values)))
    return folded or s.emit(function, values, join_all(value.type for value in values).widened())


def _keeps_class(cls: type, s: Specializer, /, *args: Value, **named: Value) -> Value:
    """An iterator that is defined as a generator still answers to its own class."""
    made = protocol.call_registered(s, cls, REGISTRY.find(cls), Arguments(list(args), named))
    if made in s.virtuals and (iterator := s.virtuals[made].iterator) is not None:
        iterator.cls = cls
    return made


for _class in iterators.CLASSES:
    handles(_class)(lambda s, /, *args, _cls=_class, **named: _keeps_class(_cls, s, *args, **named))


@handles(functools.partial)
def _partial(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    parts = [function, s.tuple_of(args), containers.dict_of(s, named)]
    return s.display(python.make_partial, functools.partial, parts, list(map(Field, ("func", "args", "keywords"))))


@handles(functools.wraps)
def _wraps(s: Specializer, wrapped: Value, *options: Value, **named: Value) -> Value:
    named |= dict(zip(("assigned", "updated"), options, strict=False))
    return _partial(s, Const(functools.update_wrapper), wrapped=wrapped, **named)


@handles(functools.update_wrapper)
def _update_wrapper(s: Specializer, wrapper: Value, wrapped: Value, *options: Value, **named: Value) -> Value:
    """Whatever could tell the difference makes a virtual wrapper real, and the function is then specialised again."""
    if wrapper not in s.virtuals:
        arguments = Arguments([wrapper, wrapped, *options], named)
        effects = Effects(reads=wrapped.type.sites, writes=s.heap.write(wrapper.type.sites), observable=True)
        s.emit_many(functools.update_wrapper, arguments.values, [], labels=arguments.labels, effects=effects)
        if wrapper.type.only(OBJECT):
            containers.store(s, wrapper, Const(Field("__wrapped__")), wrapped)
    return wrapper


@handles(syntax.is_observed)
def _is_observed(s: Specializer, function: Value) -> Value:
    return Const(function.type.only(OBJECT))


@handles(python.annotate)
def _annotate(s: Specializer, function: Value, name: Value, annotations: Value) -> Value:
    s.heap.store(function.type, Field("__annotations__"), opaque.foreign(s))
    effects = Effects(reads=frozenset(s.heap.reachable([annotations.type])), writes=function.type.sites)
    s.emit_many(python.annotate, [function, name, annotations], [], effects=effects)
    return Const(None)


@handles(operator.itemgetter)
def _itemgetter(s: Specializer, *keys: Value) -> Value:
    return _partial(s, Const(protocols.get_items), s.tuple_of(keys))


@handles(operator.attrgetter)
def _attrgetter(s: Specializer, *names: Value) -> Value | None:
    if not all(isinstance(name.type.constant, str) for name in names):
        return None
    paths = tuple(tuple(name.type.constant.split(".")) for name in names)
    return _partial(s, Const(protocols.get_attributes), s.constant(paths))


@handles(operator.methodcaller)
def _methodcaller(s: Specializer, name: Value, /, *args: Value, **named: Value) -> Value:
    return _partial(s, Const(protocols.call_method), name, s.tuple_of(args), containers.dict_of(s, named))


for _function in (str, repr, format, ascii):
    handles(_function)(text.handler_for(_function))


@handles(len)
def _len(s: Specializer, value: Value, /) -> Value:
    if (method := subclasses.own_method(s, value, "__len__")) is not None:
        return s.call(protocols.as_length, s.call(method, value))
    if value.type.base is None and kinds.overrides(value.type, "__len__"):
        return opaque.look(s, len, Arguments([value]), INT)
    return subscripts.length(s, iteration.viewed(s, value) or value)


@handles(builtins.sorting_order)
def _sorting_order(s: Specializer, keys: Value, reverse: Value) -> Value:
    site = s.heap.site(s.point("order"), np.ndarray, inexact=False)
    arguments, order = Arguments([keys, reverse]), Type(ARRAY, frozenset({np.int64}), (Size(),), frozenset({site}))
    effects = replace(opaque.looking(s, arguments, raises=True), allocates=site)
    return s.emit(builtins.sorting_order, arguments.values, order, effects=effects)


@handles(np.array, np.asarray)
def _array_of_floats(s: Specializer, items: Value, /) -> Value | None:
    if not (s.request.is_native and kinds.family(items.type) is list) or s.backward:
        return None
    if not all(site.outside is None and site.cls in (list, deque) for site in items.type.sites):
        return None
    item = s.heap.load(items.type, EVERY)
    is_shuffled = bool(s.loop_depth) and any(site.scattered for site in items.type.sites)
    may_change = s.heap.length(items.type) is None or is_shuffled
    are_floats = item.only(SCALAR) and item.active and numeric.as_numpy(item.dtypes) == frozenset({np.float64})
    return s.call(definitions.as_vector, items) if are_floats and may_change else None
