"""Loads and stores on lists, tuples, dicts and the fields of objects."""

from __future__ import annotations

import collections
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Role, Value
from s2sgrad.ir.types import (
    ARRAY,
    BOOL,
    FOREIGN,
    INERT,
    INT,
    NONE,
    NUMBER,
    OBJECT,
    SCALAR,
    TEXT,
    Type,
    constant_type,
    join,
    join_all,
)
from s2sgrad.rules.python import containers as definitions
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import python
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import arrays, calls, cuts, fields, numeric, objects, opaque, packing, subclasses, variables

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


MOST_FIXED = 64


def family(type: Type) -> type | None:
    """`list` if it is surely some built-in sequence, `dict` if it is surely a dict, and otherwise `None`."""
    if not type.only(OBJECT):
        return None
    for result, bases in ((list, SEQUENCES), (dict, dict)):
        if all(site.cls and issubclass(site.cls, bases) for site in type.sites):
            has_own_items = type.base is None and subclasses.overrides(type, "__getitem__", "__setitem__", "__iter__")
            return None if has_own_items else result
    return None


def describe(s: Specializer, value: Value) -> Any:
    return result_types.describe(s.heap, value.type)


def worth_following(s: Specializer, values: Iterable[Value]) -> bool:
    """Whether a built-in function of these is better inlined than called."""
    return any(value in s.virtuals or value.type.may_be(OBJECT | NUMBER) or s.is_active(value) for value in values)


def dict_of(s: Specializer, entries: Mapping[Any, Value]) -> Value:
    args = [part for key, value in entries.items() for part in (Const(key), value)]
    made = s.display(syntax.make_dict, dict, args, [part for key in entries for part in (None, key)])
    _note_keys(s, made, join_all(map(constant_type, entries)))
    return made


def _note_keys(s: Specializer, table: Value, keys: Type) -> None:
    for site in table.type.sites:
        s.heap.note(site, "keys", join(site.keys or keys, keys))


def make_dict(s: Specializer, parts: Sequence[Value]) -> Value:
    keys = [constant_key(key) for key in parts[::2]]
    if EVERY not in keys:
        return dict_of(s, dict(zip(keys, parts[1::2], strict=True)))
    table = dict_of(s, {})
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        store(s, table, key, value)
    return table


def key_type(s: Specializer, table: Value) -> Type:
    if any(site.escaped for site in table.type.sites):
        return Type(FOREIGN)
    outside = [site.outside.key_type() for site in table.type.sites if site.outside is not None]
    return join_all([*outside, *(site.keys for site in table.type.sites if site.keys is not None)])


def fixed_items(s: Specializer, sequence: Value) -> list[Value] | None:
    """Each item of a sequence whose length is known and small."""
    shape = sequence.type.shape
    if family(sequence.type) is list:
        count = s.heap.length(sequence.type)
    else:
        count = shape[0] if sequence.type.only(NUMBER) and shape and isinstance(shape[0], int) else None
    if count is None or (count > MOST_FIXED and items_of(sequence) is None and sequence not in s.samples):
        return None
    return [get_item(s, sequence, Const(index)) for index in range(count)]


def fixed_keys(s: Specializer, table: Value, *, as_seen: bool = False) -> Sequence[Hashable] | None:
    if family(table.type) is not dict or len(table.type.sites) != 1:
        return None
    (site,) = table.type.sites
    if site.outside is not None:
        unchanged = as_seen or not (site.resized or site.escaped)
        keys = site.outside.item_keys() if site.outside.keyed and unchanged else None
    else:
        rule = None if table.op is None or site.resized or site.escaped else table.op.rule
        keys = [key for key in rule.keys if key is not None] if isinstance(rule, ContainerLiteral) else None
    return keys if keys is not None and all(type(key) in (str, int) for key in keys) else None


def fixed_entries(s: Specializer, table: Value, *, as_seen: bool = False) -> dict[Any, Value] | None:
    keys = fixed_keys(s, table, as_seen=as_seen)
    return None if keys is None else {key: load(s, table, Const(key), as_seen=as_seen) for key in keys}


def _field_key(s: Specializer, holder: Value, key: Value) -> tuple[Hashable, Value]:
    """The key that the heap files this item under, and the key to use at run time."""
    constant = constant_key(key)
    if isinstance(constant, int) and constant < 0 and family(holder.type) is list:
        count = s.heap.length(holder.type)
        return (EVERY, key) if count is None or constant < -count else (constant + count, Const(constant + count))
    return constant, key


def load(s: Specializer, holder: Value, key: Value, *, as_seen: bool = False) -> Value:
    field, key = _field_key(s, holder, key)
    sites = holder.type.sites
    if (entries := items_of(holder)) is not None and field in entries:
        return entries[field]
    if (latest := fields.recall(s, holder, field)) is not None:
        return latest
    if (
        len(sites) == 1
        and not next(iter(sites)).written
        and s.heap.watched.isdisjoint(sites)
        and (leaf := s.exploded.get((next(iter(sites)), field))) is not None
    ):
        return leaf
    found = s.heap.load(holder.type, field, as_seen=as_seen)
    present = field is not EVERY and not any(site.resized or site.written for site in sites) and bool(found.kinds)
    effects = Effects(reads=sites, raises=not (present and len(sites) == 1) and not s.backward)
    function = getattr if type(field) is Field else subclasses.reader(holder.type)

    def read(type: Type) -> Value:
        return s.emit(function, [holder, key], type, effects=effects, rule=Role.LOAD)

    shared = next((site for site in sites if s.heap.is_exposed(site) and not is_frozen(site)), None)
    if shared is not None:
        return variables.exposed(s, shared, found, read)
    value = read(found)
    if not found.kinds and not s.backward:  # nothing was stored there, so the load raises; if not, nothing is guessed
        s.emit_many(python.unforeseen, [value], [], effects=Effects(observable=True))
    return value


def store(s: Specializer, holder: Value, key: Value, value: Value, function: Any = None) -> Value:
    field, key = _field_key(s, holder, key)
    if type(field) is not Field and family(holder.type) is dict:
        if key.type.may_be(SCALAR) and key.type.active and not s.setting.assuming:
            advice = "Equal keys would share one entry, and so mix their gradients. Use an index or a name as the key."
            return s.refuse("a number that depends on a source is used as a key", advice)
        _note_keys(s, holder, key.type)
        for site in holder.type.sites:
            made_with = site.outside is None and field in site.made_with
            if not made_with and not (
                site.outside is not None and field is not EVERY and site.outside.load(field).kinds
            ):
                s.heap.note(site, "resized")
    followed = fields.follow_store(s, holder, field, value, by_force=function is syntax.set_field)
    s.heap.store(holder.type, field, value.type, followed=followed)
    function = function or (setattr if type(field) is Field else subclasses.writer(holder.type))
    effects = Effects(writes=holder.type.sites, raises=type(field) is not Field)
    s.emit_many(function, [holder, key, value], [], effects=effects, rule=Role.STORE)
    return Const(None)


def append(s: Specializer, items: Value, value: Value) -> Value:
    if any(issubclass(site.cls or object, collections.deque) for site in items.type.sites):
        return s.call(definitions.append_to_deque, subclasses.as_built_in(s, items), value)
    return push(s, items, value)


def push(s: Specializer, items: Value, value: Value) -> Value:
    """Append to a sequence that has room."""
    if subclasses.overrides(items.type, "append", "__len__"):
        discard(s, items, syntax.Method("append"), [Const(None)])
        return store(s, subclasses.as_built_in(s, items), Const(-1), value)
    s.heap.store(items.type, EVERY, value.type)
    effects = _resizing(s, items)
    if not packing.append(s, items, value):
        s.emit_many(syntax.Method("append"), [items, value], [], effects=effects, rule=Role.STORE)
    return Const(None)


def _resizing(s: Specializer, container: Value, *, shrinks: bool = False) -> Effects:
    for site in container.type.sites:
        s.heap.note(site, "resized")
        s.heap.note(site, "shrunk", site.shrunk or shrinks)
    return Effects(writes=s.heap.write(container.type.sites), raises=shrinks)


def discard(s: Specializer, container: Value, method: Any, args: Sequence[Value]) -> Value:
    """Change a container in a way that leaves each item that remains under its key."""
    if isinstance(method, syntax.Method) and subclasses.overrides(container.type, method.name):
        method, args = python.call_base, [Const(method.name), *args]
    s.emit_many(method, [container, *args], [], effects=_resizing(s, container, shrinks=True))
    return Const(None)


def shift(s: Specializer, items: Value, count: Value) -> Value:
    s.heap.store(items.type, EVERY, s.heap.load(items.type, EVERY).widened())
    s.emit_many(python.shift, [items, count], [], effects=_resizing(s, items, shrinks=True), rule=Role.SHIFT)
    return Const(None)


def new_container(s: Specializer, cls: type, args: Sequence[Value]) -> Value:
    if cls is collections.deque:
        return s.display(cls, cls, args, [None, Field("maxlen")] if args else None)
    return s.display(cls, cls, args, [Field("default_factory")] * len(args))


def to_tuple(s: Specializer, iterable: Value) -> Value:
    if iterable.type.object_class is tuple:
        return iterable
    if (items := fixed_items(s, iterable)) is not None:
        return s.tuple_of(items)
    source = s.call(definitions.list_, iterable)
    site = s.heap.site(s.point("tuple"), tuple)
    s.heap.initialise(site, EVERY, s.heap.load(source.type, EVERY))
    effects = Effects(reads=source.type.sites, allocates=site)
    return s.emit(tuple, [source], Type(OBJECT, sites=frozenset({site})), effects=effects, rule=Role.COPY)


# Subscripts


def get_item(s: Specializer, holder: Value, key: Value) -> Value:
    holder = numeric.without(s, holder, NONE)
    type, arguments = holder.type, calls.Arguments([holder, key])
    if type.constant is np.s_:
        return key
    if type.only(NUMBER) and not key.type.only(TEXT):
        return arrays.get_item(s, holder, key)
    if family(type) is list:
        if key.type.cls is slice and key.type.only(INERT):
            return _get_slice(s, holder, key)
        if key.type.only(NUMBER):
            return load(s, holder, key)
        is_slice = s.call(isinstance, key, Const(slice))
        return s.select(is_slice, lambda: _get_slice(s, holder, key), lambda: load(s, holder, key))
    if family(type) is dict and (type.base or not any(hasattr(site.cls, "__missing__") for site in type.sites)):
        return load(s, holder, key)
    if (method := objects.special_method(s, holder, "__getitem__")) is not None:
        return s.call(method, holder, key)
    if python.base_of(type.object_class or object) is not None:
        return subclasses.inherited_item(s, holder, key)
    if type.only(TEXT):
        is_text = type.cls is str or key.type.cls is slice  # an item of `bytes` is an integer
        return (cuts.make_text if is_text else cuts.look)(s, operator.getitem, arguments)
    if type.only(INERT) and type.cls is range:
        return cuts.look(s, operator.getitem, arguments, INT if key.type.only(SCALAR) else None)
    if type.may_be(NUMBER) and numeric.is_coercible(s, holder) and s.is_active(holder) and not key.type.only(TEXT):
        return arrays.get_item(s, numeric.as_number(s, holder), key)
    if REGISTRY.find(method := getattr(type.constant, "__getitem__", None)) and s.is_active(key):
        return s.call(method, key)  # `np.r_[...]`
    return opaque.call_library(s, operator.getitem, arguments)


def _get_slice(s: Specializer, holder: Value, key: Value) -> Value:
    items = fixed_items(s, holder) if key.type.known is not None and holder.type.object_class is not None else None
    if items is None or key.type.known is None:
        return s.call(definitions.get_slice, holder, key)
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


def set_item(s: Specializer, holder: Value, key: Value, value: Value) -> Value:
    holder = unstopped(s, numeric.without(s, holder, NONE))
    if holder.type.may_be(ARRAY) and holder.type.only(NUMBER | FOREIGN) and s.is_active(holder, value):
        holder = numeric.as_number(s, holder)  # such as a memory-mapped array
    if holder.type.only(NUMBER) and not key.type.only(TEXT):
        return arrays.set_item(s, holder, key, value)
    if family(holder.type) is list and not key.type.only(NUMBER):
        is_slice = s.call(isinstance, key, Const(slice))
        return s.select(
            is_slice, lambda: s.call(definitions.set_slice, holder, key, value), lambda: store(s, holder, key, value)
        )
    if family(holder.type) is not None:
        return store(s, holder, key, value)
    if (method := objects.special_method(s, holder, "__setitem__")) is not None:
        return s.call(method, holder, key, value)
    if python.base_of(holder.type.object_class or object) is not None:
        return set_item(s, subclasses.as_built_in(s, holder), key, value)
    return opaque.call_library(s, operator.setitem, calls.Arguments([holder, key, value]), writes=True)


def delete_item(s: Specializer, holder: Value, key: Value) -> Value:
    if (method := objects.special_method(s, holder, "__delitem__")) is not None:
        return s.call(method, holder, key)
    return opaque.call_library(s, operator.delitem, calls.Arguments([holder, key]), writes=True)


def length(s: Specializer, value: Value) -> Value:
    """How many items it stores. `len` asks a subclass first."""
    value = numeric.without(s, value, NONE)
    if value.type.only(NUMBER):
        return arrays.length(s, value)
    if value.op is not None and value.op.function in (np.shape, syntax.Attribute("shape")):
        measured = value.op.args[0]
        if measured.type.only(NUMBER) and measured.type.rank and not s.backward:
            return s.call(np.ndim, measured)
    own = all(site.outside is None or is_frozen(site) for site in value.type.sites)
    if own and family(value.type) is list and (count := s.heap.length(value.type)) is not None:
        return Const(count)
    if own and value.type.object_class is dict and (keys := fixed_keys(s, value)) is not None:
        return Const(len(set(keys)))
    arguments = calls.Arguments([value])
    if family(value.type) is not None:
        function, args = subclasses.base_call(value, "__len__", len)
        return s.emit(function, args, INT, effects=Effects(reads=value.type.sites))
    return numeric.fold(s, len, arguments) or cuts.look(s, len, arguments, INT)


def contains(s: Specializer, holder: Value, item: Value) -> Value:
    if (method := subclasses.own_method(s, holder, "__contains__")) is not None:
        return s.call(bool, s.call(method, holder, item))
    if holder in s.virtuals and s.virtuals[holder].iterator is not None:
        return s.call(protocols.is_among, item, holder)
    if subclasses.overrides(holder.type, "__contains__"):
        function, args = (
            subclasses.base_call(holder, "__contains__", None) if holder.type.base else (operator.contains, [holder])
        )
        return cuts.look(s, function, calls.Arguments([*args, item]), BOOL)
    key = constant_key(item)
    if key is not EVERY and family(holder.type) is dict:
        if not s.heap.load(holder.type, key).kinds:
            return Const(False)
        if len(holder.type.sites) == 1 and not any(site.resized or site.escaped for site in holder.type.sites):
            (site,) = holder.type.sites
            if key in site.made_with or (site.outside is not None and site.outside.keyed):
                return Const(key in site.made_with or bool(site.outside.load(key).kinds))
    options = describe(s, holder)
    if item.type.known is not None and isinstance(options, tuple) and all(type(each) in (int, str) for each in options):
        return Const(item.type.known.value in options)
    return cuts.look(s, operator.contains, calls.Arguments([holder, item]), BOOL)


def unpack(s: Specializer, value: Value, count: int, star: int | None) -> Value:
    """A tuple with one item for each target."""
    value = numeric.without(s, value, NONE)
    if (items := fixed_items(s, value)) is None and not (value.type.only(NUMBER) or family(value.type) is list):
        most = Const(count + 1 if star is None else -1)
        value = s.call(protocols.take, value, most)
    size = Const(len(items)) if items is not None else length(s, value)
    fits = isinstance(size, Const) and (size.value == count if star is None else size.value >= count - 1)
    if not fits:
        args = [size, Const(count), *([] if star is None else [Const(True)])]
        s.emit_many(python.check_count, args, [], effects=Effects(raises=True))

    def item(index: int) -> Value:
        return items[index] if items is not None and fits else get_item(s, value, Const(index))

    if star is None:
        return s.tuple_of([item(index) for index in range(count)])
    after = count - 1 - star
    if items is not None:
        middle = s.call(syntax.make_list, *items[star : len(items) - after])
    else:
        middle = s.call(definitions.list_, get_item(s, value, Const(slice(star, -after or None))))
    return s.tuple_of([*map(item, range(star)), middle, *map(item, range(-after, 0))])


def field_names(cls: type) -> tuple[str, ...]:
    return cls._fields if is_namedtuple(cls) else ()  # type: ignore[attr-defined]
