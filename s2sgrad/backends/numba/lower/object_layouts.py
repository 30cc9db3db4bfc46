"""Choose how the objects that a function's loops touch lie in native memory.

Sites that one value may refer to form a *group*, which has one `Shape`. A short tuple that nothing could tell from a
copy needs none, since it is held as its items. A group that unseen code may reach stays in Python.
"""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.points_to import EVERY, array_sites, is_frozen
from s2sgrad.backends.numba.runtime.forms import Form, Number, Record, Unsupported
from s2sgrad.backends.numba.runtime.memory import Mail
from s2sgrad.backends.numba.runtime.references import Handle
from s2sgrad.backends.numba.runtime.shapes import FIELDS, Column, Entries, Fields, Item, Items, Shape, Variant
from s2sgrad.guards.parts import HOLDERS
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Loop, Op, Region, Role, Value
from s2sgrad.ir.types import NONE, NOTHING, NUMBER, OBJECT, SCALAR, TEXT, AllocationSite, Type, join, join_all
from s2sgrad.rules.models import model_of
from s2sgrad.runtime.provenance import is_namedtuple, is_plain
from s2sgrad.runtime.shadows import Field, Shadows

_SEQUENCES = (list, tuple, collections.deque)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_MOST_FIELDS = 63


def object_sites(type: Type) -> list[AllocationSite]:
    return [site for site in type.sites if site.cls not in (None, np.ndarray)] if type.may_be(OBJECT) else []


def key_in(key: Value) -> Hashable:
    """The key as a field has it, or `EVERY`."""
    constant = key.type.constant
    return constant if type(constant) in (str, Field) or (type(constant) is int and constant >= 0) else EVERY


def is_on_table(op: Op) -> bool:
    return isinstance(op.function, syntax.Method) and op.args[0].type.cls is Shadows


class _Partition:
    """Sets of sites, which can be united."""

    def __init__(self) -> None:
        self._sets: dict[AllocationSite, set[AllocationSite]] = {}

    def of(self, site: AllocationSite) -> set[AllocationSite]:
        return self._sets.setdefault(site, {site})

    def unite(self, sites: Iterable[AllocationSite]) -> bool:
        """Gives whether they were apart."""
        sets = sorted({id(each): each for each in map(self.of, sites)}.values(), key=len)
        for other in sets[:-1]:
            sets[-1] |= other
            self._sets.update(dict.fromkeys(other, sets[-1]))
        return len(sets) > 1


@dataclass
class _Uses:
    """What the ops of a function do with the objects of a group."""

    read: dict[Hashable, Type] = field(default_factory=dict)
    stored: dict[Hashable, Type] = field(default_factory=dict)
    """After the object is made."""
    initial: dict[Hashable, Type] = field(default_factory=dict)
    keys: Type = NOTHING
    variants: dict[Variant, None] = field(default_factory=dict)
    is_in_loop: bool = False

    @property
    def all_keys(self) -> list[Hashable]:
        return list({**self.initial, **self.stored, **self.read})


def _note(table: dict[Hashable, Type], key: Hashable, type: Type) -> None:
    table[key] = join(table.get(key, NOTHING), type)


def variant_made_by(op: Op) -> Variant | None:
    """How Python would make the object that an op makes; `None` if it would need more than constants."""
    assert op.effects.allocates is not None
    cls, keys = op.effects.allocates.cls, op.rule.keys if isinstance(op.rule, ContainerLiteral) else ()
    assert cls is not None
    if issubclass(cls, (list, collections.deque)) or op.rule is Role.COPY:
        return Variant(cls, cls, is_frozen=cls is tuple)
    if op.function is syntax.make_dict:
        return Variant(cls, cls, (), tuple(key for key in keys if key is not None))
    is_item = [key is not None and is_frozen(op.effects.allocates) for key in keys]
    if not all(own or isinstance(arg, Const) for own, arg in zip(is_item, op.args, strict=False)):
        return None
    args = [Item(key) if own else getattr(arg, "value") for own, key, arg in zip(is_item, keys, op.args, strict=False)]  # noqa: B009
    return Variant(cls, op.function, tuple(args), is_frozen=is_frozen(op.effects.allocates))


def makes_object(op: Op) -> bool:
    return isinstance(op.rule, ContainerLiteral) or op.rule is Role.COPY or op.function is types.CellType


def _values_in(function: Region) -> Iterator[Value]:
    yield from function.params
    for node in function.walk():
        yield from (*node.results, *(arg for arg in node.args if isinstance(arg, Const)))
        yield from (param for region in node.regions for param in region.params)


def _ops_in(region: Region, in_loop: bool) -> Iterator[tuple[Op, bool]]:
    for node in region.nodes:
        if isinstance(node, Op):
            yield node, in_loop
        for inner in node.regions:
            yield from _ops_in(inner, in_loop or isinstance(node, Loop))


class ObjectLayouts:
    def __init__(self, function: Region, storage: AdjointStorage, is_by_items: Callable[[Type], bool]) -> None:
        self._storage, self._is_by_items = storage, is_by_items
        self._groups, self._memories = _Partition(), _Partition()
        self._ops = list(_ops_in(function, False))
        for value in _values_in(function):
            self._unite(value.type)
        for op, _ in self._ops:
            if op.rule is Role.COPY:
                self._groups.unite(object_sites(join(op.result.type, op.args[0].type)))
        self._scopes = self._find_scopes()
        while True:
            self._uses = self._find_uses()
            self._native = [group for group in self._uses if self._needs_shape(group)]
            held = [type for group in self._native for type in self._contents(group).values()]
            if not [type for type in held if self._unite(type)]:
                break
        self._numbers = {site: number for number, group in enumerate(self._native) for site in group}
        self.owned = self._find_owned(held)
        """The sites of the arrays whose memory has an identity."""
        self.shapes: list[Shape] = []

    def _unite(self, type: Type) -> bool:
        self._memories.unite(array_sites(type) if type.only(NUMBER | NONE) else ())
        return self._groups.unite(object_sites(type))

    def _group(self, site: AllocationSite) -> frozenset[AllocationSite]:
        return frozenset(self._groups.of(site))

    # What the ops do

    def _find_scopes(self) -> dict[int, tuple[Any, AllocationSite]]:
        """By `id`: each home of variables that the function names, with the site that stands for it."""
        scopes: dict[int, tuple[Any, AllocationSite]] = {}
        for op, _ in self._ops:
            if isinstance(op.function, syntax.Scoped) and self.is_followed(op):
                scopes.setdefault(id(op.function.home), (op.function.home, AllocationSite(syntax.Scoped)))
        return scopes

    def is_followed(self, variable: Op) -> bool:
        """Whether an op on a variable from outside sees no change that is made out of sight."""
        sites = variable.effects.reads | variable.effects.writes
        return variable.rule in (Role.LOAD, Role.STORE) and not any(map(self._is_out_of_sight, sites))

    def _is_out_of_sight(self, site: AllocationSite) -> bool:
        return site.escaped or (self._storage.heap.is_exposed(site) and not is_frozen(site))

    def _find_uses(self) -> dict[frozenset[AllocationSite], _Uses]:
        found: dict[int, tuple[AllocationSite, _Uses]] = {}
        for op, in_loop in self._ops:
            if isinstance(op.function, syntax.Scoped):
                sites = [self._scopes[id(op.function.home)][1]] if self.is_followed(op) else []
            else:
                holders = op.results if makes_object(op) else op.args[is_on_table(op) :]
                sites = object_sites(holders[0].type) if holders else []
            if sites:
                uses = found.setdefault(id(self._groups.of(sites[0])), (sites[0], _Uses()))[1]
                uses.is_in_loop |= in_loop
                self._note_use(op, uses)
        return {self._group(site): uses for site, uses in found.values()}

    def _note_use(self, op: Op, uses: _Uses) -> None:
        if isinstance(op.function, syntax.Scoped):
            _note(uses.stored if op.args else uses.read, op.function.name, (*op.args, *op.results)[0].type)
        elif makes_object(op):
            uses.variants[variant_made_by(op) or Variant(object)] = None
            for key, item in zip(op.rule.keys, op.args, strict=True) if isinstance(op.rule, ContainerLiteral) else ():
                if key is not None:
                    _note(uses.initial, key, item.type)
                    uses.keys = uses.keys if type(key) is Field else join(uses.keys, Const(key).type)
            if op.rule is Role.COPY:
                _note(uses.read, EVERY, NOTHING)
        elif is_on_table(op) and op.function.name in ("take", "get"):  # an op in Python may have read that item
            _note(uses.read, key_in(op.args[2]), NOTHING)
        elif op.function == syntax.Method("append"):
            _note(uses.stored, EVERY, op.args[1].type)
        elif op.rule in (Role.LOAD, Role.ENTRY, Role.STORE) or op.function is operator.contains:
            table, items = (uses.stored, op.args[2:]) if op.rule is Role.STORE else (uses.read, op.results)
            _note(table, key_in(op.args[1]), items[0].type if op.rule is not None and items else NOTHING)
            uses.keys = uses.keys if op.args[1].type.cls is Field else join(uses.keys, op.args[1].type)
        elif op.function is iter or op.effects.writes:
            _note(uses.read, EVERY, NOTHING)

    # Which groups have a shape

    def _needs_shape(self, group: frozenset[AllocationSite]) -> bool:
        uses, classes = self._uses[group], {site.cls for site in group}
        if not uses.is_in_loop or Variant(object) in uses.variants or any(map(self._is_out_of_sight, group)):
            return False
        if self._varies(group):
            return classes <= {*_DICTS} or all(cls in _SEQUENCES or is_namedtuple(cls or object) for cls in classes)
        if self._is_by_items(Type(OBJECT, sites=group)) or len(uses.all_keys) > _MOST_FIELDS:
            return False
        return all(map(_has_only_fields, classes))

    def _varies(self, group: frozenset[AllocationSite]) -> bool:
        """Whether its keys are known only at run time."""
        containers = [site for site in group if issubclass(site.cls or object, (*_SEQUENCES, dict))]
        is_resized = any(site.resized or site.cls is collections.deque for site in containers)
        return is_resized or EVERY in self._uses[group].all_keys

    def _contents(self, group: frozenset[AllocationSite]) -> dict[Hashable, Type]:
        """The type of each field; or, under `EVERY`, that of any item."""
        uses, heap = self._uses[group], self._storage.heap
        holder = Type(OBJECT, sites=frozenset(site for site in group if site.cls is not syntax.Scoped))
        tables = uses.read, uses.stored, uses.initial
        if self._varies(group):
            items = (type for table in tables for key, type in table.items() if not isinstance(key, Field))
            return {EVERY: join_all([heap.load(holder, EVERY), *items])}
        return {
            key: join_all(
                [heap.load(holder, key) if key in uses.read else NOTHING, *(each.get(key, NOTHING) for each in tables)]
            )
            for key in uses.all_keys
        }

    def _find_owned(self, held: list[Type]) -> set[AllocationSite]:
        """An array needs an identity if an object holds it, or if a sweep asks for one that a loop makes or uses."""
        heap = self._storage.heap
        sites = [site for type in held for site in self._arrays_in(type)]
        for op in (op for op, in_loop in self._ops if in_loop):
            asked = array_sites(op.args[1].type) if is_on_table(op) and len(op.args) > 1 else []
            made = [site for site in filter(None, [op.effects.allocates]) if self._storage.by_identity([site])]
            sites += [site for site in (*asked, *made) if site.cls is np.ndarray and site is not heap.unknown]
        return {each for site in sites for each in self._memories.of(site)}

    def _arrays_in(self, type: Type) -> Iterator[AllocationSite]:
        """Those of a field, which may be a tuple that is held as its items."""
        yield from (site for site in array_sites(type) if site.cls is np.ndarray)
        if self._is_by_items(type) and self.number_of(type) is None:
            items = (item for site in object_sites(type) for item in (*site.fields.values(), site.rest or NOTHING))
            yield from (site for item in items for site in self._arrays_in(item))

    def number_of(self, type: Type) -> int | None:
        """The position of the shape of these objects, if they have one."""
        return next((self._numbers.get(site) for site in object_sites(type)), None)

    def number_of_scope(self, home: Any) -> int | None:
        return self._numbers.get(self._scopes[id(home)][1]) if id(home) in self._scopes else None

    def sites_of(self, number: int) -> frozenset[AllocationSite]:
        return self._native[number]

    # The shapes

    def lay_out(self, stored_form: Callable[[Type], Form]) -> None:
        def form_of(type: Type) -> Form:
            try:
                return stored_form(type)
            except Unsupported:
                return Handle()

        self.shapes += [self._shape(group, form_of) for group in self._native]

    def _shape(self, group: frozenset[AllocationSite], form_of: Callable[[Type], Form]) -> Shape:
        uses, contents = self._uses[group], self._contents(group)
        homes = [home for home, site in self._scopes.values() if site in group]
        classes = {type(home) for home in homes} or {site.cls for site in group if site.cls is not None}
        others = sorted(classes - {variant.cls for variant in uses.variants}, key=lambda cls: cls.__qualname__)
        # A kernel also makes the tuples that ops such as `np.shape` give, where they are indexed at run time.
        made = {site.cls for site in group if site.outside is None and EVERY in contents}
        makers = {cls: cls for cls in others if cls in made and issubclass(cls, tuple)}
        unseen = (Variant(cls, makers.get(cls), is_frozen=issubclass(cls, tuple)) for cls in others)
        variants = (*uses.variants, *unseen)
        numbers = [type for type in contents.values() if type.may_be(SCALAR) and type.active]
        slot = None if not numbers else np.complex128 if any(type.may_be_complex for type in numbers) else np.float64
        is_written = bool(uses.stored) or any(site.written for site in group)
        if EVERY not in contents:
            columns, position = {}, FIELDS
            for key, item in contents.items():
                columns[key] = Column(form_of(item), position, key in uses.read, key in uses.stored)
                position += Mail(columns[key].form.parts).words
            return Fields(variants, is_written, slot, columns, is_scope=bool(homes))
        if not classes <= {*_DICTS}:
            return Items(variants, is_written, slot, form_of(contents[EVERY]))
        outside = [site.outside.key_type() for site in group if site.outside is not None]
        keys = join_all([uses.keys, *outside, *(site.keys or NOTHING for site in group)]).widened()
        return Entries(
            variants, is_written, slot, form_of(contents[EVERY]), Handle() if keys.only(TEXT) else form_of(keys)
        )


def is_key(form: Form) -> bool:
    """Whether equal keys of this form have equal parts."""
    if isinstance(form, Record):
        return form.cls is tuple and all(map(is_key, form.items))
    return isinstance(form, Number) and form.parts == (np.int64,)


def _has_only_fields(cls: type | None) -> bool:
    """Whether nothing but its own code, which is inlined, sees an instance come, change or go."""
    if cls is None or cls is Shadows or model_of(cls) is not None or hasattr(cls, "__del__"):
        return False
    if issubclass(cls, (*_SEQUENCES, dict)):
        return cls in (*_SEQUENCES, *_DICTS) or is_namedtuple(cls)
    return cls is syntax.Scoped or cls in HOLDERS or is_plain(cls)
