"""Sources that are not parameters: the leaves of a nest, and making them active once the function is under way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.gradient_tape import variables
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Op, Role, Value
from s2sgrad.ir.types import (
    ANY,
    ARRAY,
    FOREIGN,
    INERT,
    NONE,
    NUMBER,
    OBJECT,
    SCALAR,
    AllocationSite,
    Type,
    join,
    join_all,
)
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.variables import Variable
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.python import containers, named_sources
from s2sgrad.specialize.signature import ANCHOR


class Leaf(NamedTuple):
    value: Value
    name: str
    """What the user calls it."""


@dataclass
class Split:
    """A nest, taken apart as far as its structure is known."""

    leaves: list[Leaf]
    rebuild: Callable[[Iterator[Value]], Value]
    """Makes a nest of the same structure from a value for each leaf."""
    holders: list[Value]


def split(s: Specializer, nest: Value, name: str | None = None) -> Split:
    name, cls = spelling(nest) or name, nest.type.object_class
    parts: dict[Any, Value] | None = None
    if cls is dict:
        parts = containers.fixed_entries(s, nest)
    elif cls in (list, tuple) or (cls is not None and is_namedtuple(cls) and "_fields" in vars(cls)):
        items = protocol.fixed_items(s, nest)
        parts = None if items is None else dict(enumerate(items))
    if parts is None:
        return Split([Leaf(nest, name or "source")], next, [])
    if nest in s.samples:
        s.heap.note(s.heap, "read_on_entry", s.heap.read_on_entry | {s.samples[nest][0]})
    inner = {key: split(s, part, f"{name or 'sources'}[{key!r}]") for key, part in parts.items()}
    if name is not None and items_of(nest) is None:
        for key, part in inner.items():
            own = spelling(parts[key]) or f"{name}[{key!r}]"
            part.leaves = [Leaf(value, f"{name}[{key!r}]{text.removeprefix(own)}") for value, text in part.leaves]

    def rebuild(values: Iterator[Value]) -> Value:
        made = {key: part.rebuild(values) for key, part in inner.items()}
        if cls is dict:
            return containers.dict_of(s, made)
        return s.call(syntax.make_list if cls is list else syntax.make_tuple if cls is tuple else cls, *made.values())

    leaves = [leaf for part in inner.values() for leaf in part.leaves]
    return Split(leaves, rebuild, [nest, *(holder for part in inner.values() for holder in part.holders)])


def spelling(value: Value) -> str | None:
    """How the user would write a variable, or an attribute or item of one."""
    op = value.op
    if value.name is not None or op is None:
        return value.name
    if isinstance(op.function, syntax.Scoped):
        return op.function.name
    holder = spelling(op.args[0]) if op.args else None
    if holder is not None and isinstance(op.function, syntax.Attribute):
        return f"{holder}.{op.function.name}"
    if holder is None or op.rule not in (Role.LOAD, Role.ENTRY) or (key := constant_key(op.args[1])) is EVERY:
        return None
    return f"{holder}.{key}" if type(key) is Field else f"{holder}[{key!r}]"


def is_same(first: Value, second: Value) -> bool:
    """Whether two values are surely one: as two reads of a global are, if nothing assigns it."""
    if first is second or not (
        first.op and second.op and named_sources.is_loaded(first) and named_sources.is_loaded(second)
    ):
        return first is second
    (sites, key), other = named_sources.slot_of(first.op), named_sources.slot_of(second.op)
    if (sites, key) != other or any(site.written for site in sites):
        return False
    return not first.op.args or (key is not EVERY and is_same(first.op.args[0], second.op.args[0]))


# Activity


def holds(holder: Any, key: Any, value: Any) -> None:
    """Stands in the IR for a store that was made before the value was watched, so that the sweep can undo it."""


class Holdings:
    """The containers and globals that each float has been put in so far."""

    def __init__(self) -> None:
        self.of: dict[Value, list[tuple[Value, Hashable]]] = defaultdict(list)
        self.stores: dict[tuple[AllocationSite, Hashable], int] = defaultdict(int)
        self.out_of_reach: dict[Value, set[AllocationSite]] = defaultdict(set)
        """For a watched float: the holders whose adjoints cannot be passed on to it."""

    def note(self, op: Op) -> None:
        if isinstance(op.rule, ContainerLiteral):
            stored = [(op.result, key, item) for key, item in zip(op.rule.keys, op.args, strict=True)]
        elif op.rule is Role.STORE and op.function is not holds and len(op.args) > 1:
            stored = [(op.args[0], constant_key(op.args[1]) if len(op.args) == 3 else EVERY, op.args[-1])]
        else:
            return
        for holder, key, item in stored:
            for site in holder.type.sites:
                self.stores[site, key] += 1
            if key is not None and item.type.may_be(SCALAR):
                self.of[item].append((holder, key))

    def is_lasting(self, holder: Value, key: Hashable) -> bool:
        return all(self.stores[site, key] == 1 and not self.stores[site, EVERY] for site in holder.type.sites)


def other_names(s: Specializer, value: Value) -> list[Value]:
    """The floats that were read earlier from the slot that this one comes from, or from this container."""
    inside = set(s.heap.reachable([value.type]))

    def is_other_name(other: Value) -> bool:
        if other is value or other.op is None or not (named_sources.is_loaded(other) and other.type.only(SCALAR)):
            return False
        sites = other.op.effects.reads
        return is_same(other, value) or (sites <= inside and not any(site.written for site in sites))

    return list(filter(is_other_name, dict.fromkeys(s.values_in_scope())))


def follow_holders(s: Specializer, holdings: Holdings, value: Value, in_sight: list[Value]) -> None:
    """A watched float may have been put in containers before. What is read from those is a use of it too."""
    visible = {*in_sight, *s.values_in_scope()}
    for holder, key in holdings.of.get(value, ()):
        s.heap.watch_slot(holder.type.sites, key, value.type)
        if holder in visible and holdings.is_lasting(holder, key):
            effects = Effects(writes=holder.type.sites)
            s.emit_many(holds, [holder, Const(key), value], [], effects=effects, rule=Role.STORE)
        else:
            holdings.out_of_reach[value] |= holder.type.sites


# Gradients


def gradient_type(s: Specializer, source: Type, *, optional: bool) -> Type:
    """The type of the gradient of a source. Each leaf is `None` if it is `optional` and not connected."""
    heap, point = s.heap, s.point("gradient")
    made: set[AllocationSite] = set()

    def of(type: Type) -> Type:
        if type.may_be(ANY | FOREIGN) or any(site.escaped and site.cls not in _LEAVES for site in type.sites):
            return heap.unknown_type(active=False)
        parts = [of_object(site) for site in type.sites if site.cls not in (None, np.ndarray)]
        if type.may_be(NUMBER):
            parts.append(of_number(type))
        if not type.only(NUMBER | OBJECT):
            parts.append(Type(NONE) if optional or type.only(NONE | INERT) else heap.unknown_type(active=False))
        return join_all(parts)

    def of_number(type: Type) -> Type:
        site = heap.site((point, type.sites, type.dtypes), np.ndarray, inexact=type.may_be_inexact)
        sites = frozenset({site} if type.may_be(ARRAY) else ())
        number = Type(type.kinds & NUMBER, type.dtypes, type.shape, sites)
        return join(number, Type(NONE)) if optional else number

    def of_object(site: AllocationSite) -> Type:
        holder = Type(OBJECT, sites=frozenset({site}))
        if site.cls is Variable:
            anchor = heap.load(holder, ANCHOR)
            return of_number(replace(variables.value_type(anchor), sites=frozenset(array_sites(anchor))))
        if site.cls is None or (
            site.cls.__module__ in ("builtins", "functools") and site.cls not in (list, tuple, dict)
        ):
            return Type(NONE)
        twin = heap.twin(point, site)
        if twin not in made:
            made.add(twin)
            twin.length = heap.length(holder) if issubclass(site.cls, (list, tuple)) else None
            twin.keys = containers.key_type(s, Value(holder)) if issubclass(site.cls, dict) else None
            keys: list[Hashable] = [*site.fields, *([EVERY] if site.rest is not None else [])]
            if site.outside is not None:
                keys += site.outside.all_keys() if site.outside.keyed else [EVERY]
            for key in keys:
                heap.initialise(twin, key, of(heap.load(holder, key)))
        return Type(OBJECT, sites=frozenset({twin}))

    return of(source)


_LEAVES = (np.ndarray, Variable)
