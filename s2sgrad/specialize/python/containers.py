"""Loads and stores on lists, tuples, dicts and the fields of objects."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Role, Value
from s2sgrad.ir.types import FOREIGN, INERT, NUMBER, OBJECT, SCALAR, Type, constant_type, join, join_all
from s2sgrad.rules.python import containers as definitions
from s2sgrad.runtime import python
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds
from s2sgrad.specialize.python import fields, outer_variables, packing, subclasses

MOST_FIXED = 64
_DELETE = syntax.Method("__delitem__")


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


def fixed_length(s: Specializer, sequence: Value) -> int | None:
    keys = fields.outline(s, sequence)
    return s.heap.length(sequence.type) if keys is None else len(keys)


@handles(protocol.fixed_items)
def _fixed_items(s: Specializer, sequence: Value) -> list[Value] | None:
    shape = sequence.type.shape
    if kinds.family(sequence.type) is list:
        count = fixed_length(s, sequence)
    else:
        count = shape[0] if sequence.type.only(NUMBER) and shape and isinstance(shape[0], int) else None
    if count is None or (count > MOST_FIXED and items_of(sequence) is None and sequence not in s.samples):
        return None
    return [protocol.get_item(s, sequence, Const(index)) for index in range(count)]


def fixed_keys(s: Specializer, table: Value, *, as_seen: bool = False) -> Sequence[Hashable] | None:
    if kinds.family(table.type) is not dict or len(table.type.sites) != 1:
        return None
    (site,) = table.type.sites
    keys: Sequence[Hashable] | None = fields.outline(s, table)
    if keys is not None:
        return keys
    if site.outside is not None:
        unchanged = as_seen or not (site.resized or site.escaped)
        keys = site.outside.item_keys() if site.outside.keyed and unchanged else None
    else:
        is_literal = table.op is not None and isinstance(table.op.rule, ContainerLiteral)
        is_as_made = (is_literal or (s.is_in_installed_code and site.made_with)) and not (site.resized or site.escaped)
        keys = [key for key in site.made_with if key is not None] if is_as_made else None
    return keys if keys is not None and all(type(key) in (str, int) for key in keys) else None


def fixed_entries(s: Specializer, table: Value, *, as_seen: bool = False) -> dict[Any, Value] | None:
    keys = fixed_keys(s, table, as_seen=as_seen)
    return None if keys is None else {key: load(s, table, Const(key), as_seen=as_seen) for key in keys}


def _field_key(s: Specializer, holder: Value, key: Value) -> tuple[Hashable, Value]:
    """The key that the heap files this item under, and the key to use at run time."""
    constant = constant_key(key)
    if isinstance(constant, int) and constant < 0 and kinds.family(holder.type) is list:
        count = fixed_length(s, holder)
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
    if field is not EVERY and holder.type.object_class is dict and field not in (fields.outline(s, holder) or [field]):
        return s.throw(s.emit(KeyError, [key], Type(INERT)))
    found = s.heap.load(holder.type, field, as_seen=as_seen)
    present = field is not EVERY and not any(site.resized or site.written for site in sites) and bool(found.kinds)
    effects = Effects(reads=sites, raises=not (present and len(sites) == 1) and not s.backward)
    function = subclasses.field_reader(holder.type) if type(field) is Field else subclasses.reader(holder.type)

    def read(type: Type) -> Value:
        return s.emit(function, [holder, key], type, effects=effects, rule=Role.LOAD)

    shared = next((site for site in sites if s.heap.is_exposed(site) and not is_frozen(site)), None)
    if shared is not None:
        return outer_variables.exposed(s, shared, found, read)
    value = read(found)
    if not found.kinds and not s.backward:  # nothing was stored there, so the load raises; if not, nothing is guessed
        s.emit_many(python.unforeseen, [value], [], effects=Effects(observable=True))
    return value


def store(s: Specializer, holder: Value, key: Value, value: Value, function: Any = None) -> Value:
    field, key = _field_key(s, holder, key)
    if type(field) is not Field and kinds.family(holder.type) is dict:
        if key.type.may_be(SCALAR) and key.type.active:
            advice = "Equal keys would share one entry, and so mix their gradients. Use an index or a name as the key."
            problem = "a number that depends on a source is used as a key"
            if key.type.dtypes is not None:
                return s.refuse(problem, advice)
            s.emit_many(
                python.check_no_floats, [key, Const(problem), Const(advice)], [], effects=Effects(observable=True)
            )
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
    effects = Effects(writes=holder.type.sites, raises=type(field) is not Field and not (followed and s.attempts))
    s.emit_many(function, [holder, key, value], [], effects=effects, rule=Role.STORE)
    return Const(None)


def append(s: Specializer, items: Value, value: Value) -> Value:
    if any(issubclass(site.cls or object, collections.deque) for site in items.type.sites):
        return s.call(definitions.append_to_deque, subclasses.as_built_in(s, items), value)
    return push(s, items, value)


def push(s: Specializer, items: Value, value: Value) -> Value:
    """Append to a sequence that has room."""
    if kinds.overrides(items.type, "append", "__len__"):
        discard(s, items, syntax.Method("append"), [Const(None)])
        return store(s, subclasses.as_built_in(s, items), Const(-1), value)
    is_packed = packing.append(s, items, value)
    followed = not is_packed and fields.follow_append(s, items, value)
    s.heap.store(items.type, EVERY, value.type, followed=followed)
    effects = _resizing(s, items, followed=followed)
    if not is_packed:
        s.emit_many(syntax.Method("append"), [items, value], [], effects=effects, rule=Role.STORE)
    return Const(None)


def _resizing(s: Specializer, container: Value, *, shrinks: bool = False, followed: bool = False) -> Effects:
    for site in container.type.sites:
        s.heap.note(site, "resized")
        s.heap.note(site, "shrunk", site.shrunk or shrinks)
    return Effects(writes=s.heap.write(container.type.sites, followed=followed), raises=shrinks and not followed)


def discard(s: Specializer, container: Value, method: Any, args: Sequence[Value]) -> Value:
    """Change a container in a way that leaves each item that remains under its key."""
    if isinstance(method, syntax.Method) and kinds.overrides(container.type, method.name):
        method, args = python.call_base, [Const(method.name), *args]
    last = len(fields.outline(s, container) or ()) - 1
    key = last if method == syntax.Method("pop") else constant_key(args[0]) if method == _DELETE else EVERY
    followed = fields.follow_removal(s, container, key)
    s.emit_many(method, [container, *args], [], effects=_resizing(s, container, shrinks=True, followed=followed))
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
    if (items := protocol.fixed_items(s, iterable)) is not None:
        return s.tuple_of(items)
    source = s.call(definitions.list_, iterable)
    site = s.heap.site(s.point("tuple"), tuple)
    s.heap.initialise(site, EVERY, s.heap.load(source.type, EVERY))
    effects = Effects(reads=source.type.sites, allocates=site)
    return s.emit(tuple, [source], Type(OBJECT, sites=frozenset({site})), effects=effects, rule=Role.COPY)
