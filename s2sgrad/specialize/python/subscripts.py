"""Subscripts, `len`, `in` and unpacking, on whatever the holder turns out to be."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ARRAY, BOOL, FOREIGN, INERT, INT, NONE, NUMBER, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules.python import containers, protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import python
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, numeric, opaque, text
from s2sgrad.specialize.python import classes, fields, subclasses
from s2sgrad.specialize.python.containers import fixed_keys, load, store


def _has_fixed_length(holder: Value) -> bool:
    return any(site.length is not None and not site.resized for site in holder.type.sites)


@handles(protocol.get_item)
def _get_item(s: Specializer, holder: Value, key: Value) -> Value:
    problem = "'NoneType' object is not subscriptable"
    holder = numeric.not_none(s, holder, TypeError, problem, is_unread=_has_fixed_length(holder))
    type, arguments = holder.type, Arguments([holder, key])
    if type.constant is np.s_:
        return key
    if type.only(NUMBER) and not key.type.only(TEXT):
        return protocol.index_array(s, holder, key)
    if kinds.family(type) is list:
        if key.type.cls is slice and key.type.only(INERT):
            return _get_slice(s, holder, key)
        if key.type.only(NUMBER):
            return load(s, holder, key)
        is_slice = s.call(isinstance, key, Const(slice))
        return s.select(is_slice, lambda: _get_slice(s, holder, key), lambda: load(s, holder, key))
    if kinds.family(type) is dict and (type.base or not any(hasattr(site.cls, "__missing__") for site in type.sites)):
        return load(s, holder, key)
    if (method := classes.special_method(s, holder, "__getitem__")) is not None:
        return s.call(method, holder, key)
    if python.base_of(type.object_class or object) is not None:
        return inherited_item(s, holder, key)
    if type.only(TEXT):
        is_text = type.cls is str or key.type.cls is slice  # an item of `bytes` is an integer
        return (text.make_text if is_text else opaque.look)(s, operator.getitem, arguments)
    if type.only(INERT) and type.cls is range:
        part = Type(INERT, cls=range) if key.type.only(INERT) and key.type.cls is slice else None
        return opaque.look(s, operator.getitem, arguments, INT if key.type.only(SCALAR) else part)
    may_be_array = type.may_be(NUMBER) or issubclass(type.cls or object, np.ndarray)
    if may_be_array and numeric.is_coercible(s, holder) and s.is_active(holder) and not key.type.only(TEXT):
        return protocol.index_array(s, numeric.as_number(s, holder), key)
    if REGISTRY.find(method := getattr(type.constant, "__getitem__", None)) and s.is_active(key):
        return s.call(method, key)  # `np.r_[...]`
    return protocol.call_library(s, operator.getitem, arguments)


def _get_slice(s: Specializer, holder: Value, key: Value) -> Value:
    items = (
        protocol.fixed_items(s, holder) if key.type.known is not None and holder.type.object_class is not None else None
    )
    if items is None or key.type.known is None:
        return s.call(containers.get_slice, holder, key)
    is_tuple = issubclass(holder.type.object_class or list, tuple)
    return s.call(syntax.make_tuple if is_tuple else syntax.make_list, *items[key.type.known.value])


def unstopped(s: Specializer, target: Value) -> Value:
    """The target of a write. Where only running the code tells whether it is a stopped array, that is checked then."""
    stopped = target.type.sites & s.heap.stopped
    if not stopped:
        return target
    s.emit_many(python.check_not_stopped, [target], [], effects=Effects(observable=True))
    sites = (target.type.sites - stopped) or {s.heap.site(s.point("unstopped"), None)}
    return s.emit(syntax.same, [target], replace(target.type, sites=frozenset(sites)), rule=Role.SAME)


@handles(protocol.set_item)
def _set_item(s: Specializer, holder: Value, key: Value, value: Value) -> Value:
    holder = unstopped(s, numeric.not_none(s, holder, TypeError, "'NoneType' object does not support item assignment"))
    if holder.type.may_be(ARRAY) and holder.type.only(NUMBER | FOREIGN) and s.is_active(holder, value):
        holder = numeric.as_number(s, holder)  # such as a memory-mapped array
    if holder.type.only(NUMBER) and not key.type.only(TEXT):
        return protocol.assign_into_array(s, holder, key, value)
    if kinds.family(holder.type) is list and not key.type.only(NUMBER):
        is_slice = s.call(isinstance, key, Const(slice))
        return s.select(
            is_slice, lambda: s.call(containers.set_slice, holder, key, value), lambda: store(s, holder, key, value)
        )
    if kinds.family(holder.type) is not None:
        return store(s, holder, key, value)
    if (method := classes.special_method(s, holder, "__setitem__")) is not None:
        return s.call(method, holder, key, value)
    if python.base_of(holder.type.object_class or object) is not None:
        return protocol.set_item(s, subclasses.as_built_in(s, holder), key, value)
    return protocol.call_library(s, operator.setitem, Arguments([holder, key, value]), writes=True)


@handles(operator.delitem)
def _delete_item(s: Specializer, holder: Value, key: Value) -> Value:
    if (method := classes.special_method(s, holder, "__delitem__")) is not None:
        return s.call(method, holder, key)
    return protocol.call_library(s, operator.delitem, Arguments([holder, key]), writes=True)


def length(s: Specializer, value: Value) -> Value:
    """How many items it stores. `len` asks a subclass first."""
    problem = "object of type 'NoneType' has no len()"
    value = numeric.not_none(s, value, TypeError, problem, is_unread=_has_fixed_length(value))
    if value.type.only(NUMBER):
        return layout.length(s, value)
    if value.op is not None and value.op.function in (np.shape, syntax.Attribute("shape")):
        measured = value.op.args[0]
        if measured.type.only(NUMBER) and measured.type.rank and not s.backward:
            return s.call(np.ndim, measured)
    if (outline := fields.outline(s, value)) is not None:
        return Const(len(outline))
    own = all(site.outside is None or is_frozen(site) or site in s.heap.settled for site in value.type.sites)
    if own and kinds.family(value.type) is list and (count := s.heap.length(value.type)) is not None:
        return Const(count)
    if own and value.type.object_class is dict and (keys := fixed_keys(s, value)) is not None:
        return Const(len(set(keys)))
    arguments = Arguments([value])
    if kinds.family(value.type) is not None:
        function, args = subclasses.base_call(value, "__len__", len)
        return s.emit(function, args, INT, effects=Effects(reads=value.type.sites))
    return numeric.fold(s, len, arguments) or opaque.look(s, len, arguments, INT)


@handles(operator.contains)
def _contains(s: Specializer, holder: Value, item: Value) -> Value:
    if (method := subclasses.own_method(s, holder, "__contains__")) is not None:
        return s.call(bool, s.call(method, holder, item))
    if holder in s.virtuals and s.virtuals[holder].iterator is not None:
        return s.call(protocols.is_among, item, holder)
    if kinds.overrides(holder.type, "__contains__"):
        function, args = (
            subclasses.base_call(holder, "__contains__", None) if holder.type.base else (operator.contains, [holder])
        )
        return opaque.look(s, function, Arguments([*args, item]), BOOL)
    key = constant_key(item)
    if key is not EVERY and kinds.family(holder.type) is dict:
        if (outline := fields.outline(s, holder)) is not None:
            return Const(key in outline)
        if not s.heap.load(holder.type, key).kinds:
            return Const(False)
        if len(holder.type.sites) == 1 and not any(site.resized or site.escaped for site in holder.type.sites):
            (site,) = holder.type.sites
            if key in site.made_with or (site.outside is not None and site.outside.keyed):
                return Const(key in site.made_with or bool(site.outside.load(key).kinds))
    options = kinds.describe(s, holder)
    if item.type.known is not None and isinstance(options, tuple) and all(type(each) in (int, str) for each in options):
        return Const(item.type.known.value in options)
    if item.type.only(NONE) and holder.type.object_class is tuple and s.heap.load(holder.type, EVERY).only(SCALAR):
        return Const(False)
    return opaque.look(s, operator.contains, Arguments([holder, item]), BOOL)


def unpack(s: Specializer, value: Value, count: int, star: int | None) -> Value:
    """A tuple with one item for each target."""
    value = numeric.not_none(s, value, TypeError, "cannot unpack non-iterable NoneType object", is_unread=True)
    value = protocol.as_iterable(s, value) if s.is_in_installed_code else value
    if value.type.only(TAINTED) and star is None:
        effects = Effects(raises=True, observable=True)
        taken = s.emit(python.unpacked, [value, Const(count)], value.type, effects=effects, rule=Role.TAINT)
        return s.tuple_of(
            [s.emit(operator.getitem, [taken, Const(n)], value.type, rule=Role.TAINT) for n in range(count)]
        )
    if (items := protocol.fixed_items(s, value)) is None and not (
        value.type.only(NUMBER) or kinds.family(value.type) is list
    ):
        most = Const(count + 1 if star is None else -1)
        value = s.call(protocols.take, value, most)
    size = Const(len(items)) if items is not None else length(s, value)
    fits = isinstance(size, Const) and (size.value == count if star is None else size.value >= count - 1)
    if not fits:
        args = [size, Const(count), *([] if star is None else [Const(True)])]
        s.emit_many(python.check_count, args, [], effects=Effects(raises=True))

    def item(index: int) -> Value:
        return items[index] if items is not None and fits else protocol.get_item(s, value, Const(index))

    if star is None:
        return s.tuple_of([item(index) for index in range(count)])
    after = count - 1 - star
    if items is not None:
        middle = s.call(syntax.make_list, *items[star : len(items) - after])
    else:
        middle = s.call(containers.list_, protocol.get_item(s, value, Const(slice(star, -after or None))))
    return s.tuple_of([*map(item, range(star)), middle, *map(item, range(-after, 0))])


def inherited_item(s: Specializer, holder: Value, key: Value) -> Value:
    """`holder[key]` as the built-in class has it. That of a dict does ask for `__missing__`."""
    cls, plain = holder.type.object_class, subclasses.as_built_in(s, holder)
    missing = class_attribute(cls, "__missing__") if cls is not None and issubclass(cls, dict) else ABSENT
    if missing is ABSENT:
        return protocol.get_item(s, plain, key)
    make = classes.special_method(s, holder, "__missing__") or containers.make_default
    return s.call(containers.get_or_make, plain, key, Const(make), holder)
