"""Choose the form of each value and tape in a function, on which all its kernels agree."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.memory_order import arrays_with_visible_order
from s2sgrad.backends.numba.lower.object_layouts import ObjectLayouts
from s2sgrad.backends.numba.lower.small_array_analysis import Settled
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Extent, Form, Maybe, Number, Record, Unsupported, form_of
from s2sgrad.backends.numba.runtime.objects import Objects
from s2sgrad.backends.numba.runtime.references import Handle, Owned, Ref, Stream, Table
from s2sgrad.backends.numba.runtime.tapes import Layout, Stored
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import count_uses, is_call, recorders_in, regions_of
from s2sgrad.ir.nodes import UNDEFINED, Const, Loop, Op, Region, Value, merges
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NONE, NUMBER, OBJECT, TEXT, AllocationSite, Type, join_all
from s2sgrad.runtime import numbers, variables
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.shadows import Shadows

_MOST_ITEMS, _DEEPEST = 16, 2
_VIEWS = (operator.getitem, syntax.Attribute("T"), syntax.Attribute("mT"), np.reshape, syntax.Method("reshape"))


_OF_WITH = (syntax.Method("__enter__"), syntax.Method("__exit__"))


def is_measure(op: Op) -> bool:
    return op.function in (len, np.shape, syntax.Attribute("shape"))


def _only_silences(errstate: Op) -> bool:
    return all(arg.type.constant in ("ignore", "warn") for arg in errstate.args)


class Layouts:
    def __init__(self, function: Region, storage: AdjointStorage, *, nested: bool) -> None:
        """A `nested` function returns to another, which may look at the layout of what it gets."""
        self.settled = Settled(function, storage)
        visible = arrays_with_visible_order(function, storage, function.results if nested else ())
        self.order_shows = {value for value in visible if value.type.rank not in (0, 1)}
        """The arrays of which it can be seen whether their rows or their columns lie together."""
        self.made = {result: op for op in function.ops() for result in op.results}
        self.recorders = recorders_in(function)
        self.ones: dict[Value, set[int]] = {}
        """For the arrays and shapes that have been lowered, the axes of length 1. Their types do not show them all."""
        self.siblings: dict[Value, tuple[Value, ...]] = {}
        """For each array that a loop carries, all that it carries. They may be swapped, but should not overlap."""
        self._function, self._loops = function, [node for node in function.walk() if isinstance(node, Loop)]
        for loop in self._loops:
            for values in (loop.carried, loop.final):
                own = tuple(each for each in values if each.type.rank and not storage.by_identity(each.type.sites))
                self.siblings.update(dict.fromkeys(own, own))
        self._layouts: dict[Loop, Layout] = {}
        self._passed = [pair for node in function.walk() for pair in merges(node)]
        """Each (target, source) such that a branch, a loop or a tape may pass the source on as the target."""
        for loop in self._loops:
            if loop.tape in self.recorders:
                self._passed += zip(loop.replayed, self.recorders[loop.tape].recorded, strict=False)
        self._optional = self._find_optional()
        self._storage = storage
        self.objects_of_call = Value(Type(INERT, cls=Objects), "objects")
        self.objects = ObjectLayouts(function, storage, lambda type: self._items_of(type) is not None)
        self.objects.lay_out(lambda type: self._column(self._form_of(type, True), None))
        self._shadows = {site: AllocationSite(np.ndarray) for site in self.objects.owned}
        self._marks = AllocationSite(np.ndarray)

    @cached_property
    def without_objects(self) -> Layouts:
        """The layouts for kernels inside a Python loop, which would have to copy the objects on each of its trips."""
        plain = copy.copy(self)
        plain.objects, plain._layouts = ObjectLayouts(Region(), self._storage, lambda _: False), {}
        return plain

    # Memory

    def reachable(self, values: Iterable[Value]) -> Iterator[AllocationSite]:
        return self._storage.reachable(values)

    def has_identity(self, sites: Iterable[AllocationSite]) -> bool:
        return self._storage.by_identity(sites)

    @cached_property
    def _written(self) -> frozenset[AllocationSite]:
        """A loop over an iterator may run any code."""
        runs_code = any(loop.sequence.type.may_be(FOREIGN) for loop in self._loops)
        writes = (op.effects.writes for node in self._function.nodes for op in node.ops())
        return frozenset([self._storage.heap.unknown] * runs_code).union(*writes)

    def is_steady(self, op: Op) -> bool:
        """Whether it gives the same whenever its arguments are the same."""
        if op.function is variables.value_of and op.effects.allocates is None:
            return self._written.isdisjoint({*op.effects.reads, self._storage.heap.unknown})
        return not op.effects.is_volatile and not any(site.written for arg in op.args for site in arg.type.sites)

    @cached_property
    def quiet(self) -> set[Value]:
        """The `np.errstate`s that only silence warnings, and only for a `with`. A kernel gives no such warning."""
        found = {value for value, op in self.made.items() if op.function is np.errstate and _only_silences(op)}
        for node in self._function.walk() if found else ():
            is_with = isinstance(node, Op) and node.function in _OF_WITH
            found.difference_update(node.args[is_with:], *(region.results for region in node.regions))
        return found - set(self._function.results)

    @cached_property
    def _fresh_iterators(self) -> set[Value]:
        """The iterators that are made for the very next loop alone."""
        uses, found = count_uses(self._function), set()
        for region in regions_of(self._function):
            for op, loop in itertools.pairwise(region.nodes):
                if is_call(op, iter) and isinstance(loop, Loop) and loop.sequence is op.result and uses[op.result] == 1:
                    found.add(op.result)
        return found

    def is_merged(self, value: Value) -> bool:
        """Whether it comes out of a branch or a loop, so that some path may have left it without a value."""
        return value not in self.made and value not in self._function.params

    def runs_unseen_code(self, op: Op) -> bool:
        return self._storage.heap.unknown in op.effects.writes

    def is_exposed(self, site: AllocationSite) -> bool:
        """Whether such code may change it."""
        return site.written and (site.escaped or self._storage.heap.is_exposed(site))

    def is_kept_whole(self, type: Type) -> bool:
        """Whether it is a tuple or a list that could be told from a copy."""
        return type.may_be(OBJECT) and not self.settled.holds_for(type)

    def shows_order(self, op: Op) -> bool:
        return not self.order_shows.isdisjoint(op.results)

    def sharing_memory(self, sites: frozenset[AllocationSite]) -> frozenset[AllocationSite]:
        """The sites by which a grid is told from others.

        No call checks that the arrays in objects lie apart, and any shadow may be one that Python has opened.
        """
        found = sites.union(*(site.may_alias for site in sites))
        if any(site in self.objects.owned and site.is_external for site in sites):
            found |= {site for site in self._storage.heap.sites.values() if site.is_external}
        if self._storage.heap.sites.get(("table", np.ndarray)) in sites:
            found |= {*self._shadows.values(), self._marks}
        return found

    def shadows_of(self, sites: frozenset[AllocationSite]) -> tuple[frozenset[AllocationSite], ...]:
        """The sites of the shadow of an array, and those of its mark."""
        own = frozenset(self._shadows[site] for site in self.sharing_memory(sites) if site in self._shadows)
        return own, frozenset({self._marks})

    # Forms

    def _find_optional(self) -> set[Value]:
        """The values that may be the `0.0` that stands for an adjoint which nothing has reached."""
        found: set[Value] = {
            source
            for _, source in self._passed
            if isinstance(source, Const) and source is not UNDEFINED and not source.type.kinds
        }
        sums = [op for op in self.made.values() if op.function in (operator.add, syntax.same)]
        while True:
            new = {target for target, source in self._passed if source in found}
            new.update(op.result for op in sums if found.issuperset(op.args))
            if new <= found:
                return found
            found |= new

    def only_describes(self, op: Op) -> bool:
        """Whether an op gives an index, a shape or a view, so that it costs little and may run again."""
        if op.function is iter and op.result in self._fresh_iterators:
            return self.objects.number_of(op.args[0].type) is not None and op.args[0].type.object_class is dict
        if op.labels or op.effects.observable or len(op.results) != 1:
            return False
        if op.function in (range, slice, syntax.make_tuple, syntax.make_list):
            has_identity = self.objects.number_of(op.result.type) is not None
            return not has_identity and not any(site.written for site in op.result.type.sites)
        if is_measure(op) or op.function is np.broadcast_to:
            return op.args[0].type.only(ARRAY)
        if op.function is numbers.spread:
            return not any(site.written for site in op.result.type.sites)
        is_view = op.function in _VIEWS and op.effects.allocates is None and op.args[0].type.only(ARRAY)
        return is_view and op.result.type.only(ARRAY) and bool(op.result.type.rank)

    def may_be_missing(self, value: Value) -> bool:
        return value in self._optional

    def of(self, tape: Value) -> Layout:
        if (loop := self.recorders.get(tape)) is None:
            raise Unsupported("reads a tape that only Python can")
        if loop not in self._layouts:
            self._layouts[loop] = Layout([self._column(self.form_of(value), value) for value in loop.recorded])
        return self._layouts[loop]

    def form_of(self, value: Value, *, tracked: bool = False) -> Form:
        if value in self.recorders:
            return self.of(value)
        form, ones = self._form_of(value.type, tracked), self.ones.get(value, ())
        if isinstance(form, Record) and value in self.ones:
            return Record(form.cls, tuple(Extent(is_one=axis in ones) for axis in range(len(form.items))))
        if isinstance(form, Record) and value in self.made and self.made[value].function is syntax.make_tuple:
            return Record(form.cls, tuple(map(self._with_ones, form.items, self.made[value].args)))
        form = self._with_ones(form, value)
        return replace(form, optional=value in self._optional) if type(form) is Array else form

    def _with_ones(self, form: Form, value: Value) -> Form:
        if not isinstance(form, Array):
            return form
        ones = self.ones.get(value, ())
        return replace(form, lengths=tuple(1 if axis in ones else length for axis, length in enumerate(form.lengths)))

    def _form_of(self, type: Type, tracked: bool, depth: int = 0) -> Form:
        present = replace(type, kinds=type.kinds & ~NONE)
        if type.cls is Shadows:
            return Table()
        if present.only(OBJECT) and (shape := self.objects.number_of(type)) is not None:
            return Ref(shape)
        if present.only(FOREIGN) and _is_generator(type.cls):
            return Stream(is_legacy=type.cls is np.random.RandomState)
        items = self._items_of(present) if depth < _DEEPEST else None
        if items is None and not present.only(NUMBER) and not _is_held_as_it_is(type):
            return Handle()
        if type.may_be(NONE) and present.kinds:
            return Maybe(self._form_of(present, tracked, depth))
        if items is not None:
            return Record(type.object_class or tuple, tuple(self._form_of(item, tracked, depth + 1) for item in items))
        form = form_of(type, tracked=tracked)
        if isinstance(form, Number) and self.settled.has_identity(type):
            raise Unsupported("uses an array of no axes that has several names")
        if isinstance(form, Array) and not self.objects.owned.isdisjoint(type.sites):
            has_adjoint = self.settled.has_identity(type) and any(site.active for site in type.sites)
            return Owned(form.dtype, form.rank, form.lengths, False, has_adjoint, any(p.written for p in type.sites))
        if isinstance(form, Array) and form.shape is not None and self.settled.holds_for(type):
            return Cells(form.dtype, form.shape)
        return form

    def _items_of(self, type: Type) -> list[Type] | None:
        """The types of the items, if this is a short tuple or list that nothing could tell from a copy."""
        cls = type.object_class or object
        if not (cls in (tuple, list) or is_namedtuple(cls)) or not self.settled.holds_for(type):
            return None
        length, *others = {None if site.written else site.length for site in type.sites}
        if others or length is None or length > _MOST_ITEMS:
            return None
        items = [[site.fields.get(position, site.rest) for site in type.sites] for position in range(length)]
        return None if any(None in each for each in items) else [join_all(filter(None, each)) for each in items]

    def _column(self, form: Form, value: Value | None) -> Form:
        if isinstance(form, Record):
            return Record(form.cls, tuple(self._column(item, None) for item in form.items))
        if isinstance(form, Maybe):
            return Maybe(self._column(form.form, None))
        if not isinstance(form, Array):
            return form
        op = None if value is None else self.made.get(value)
        made = None if op is None else op.effects.allocates
        return Stored(
            form, dense=op is not None and made is not None and op.result.type.sites == {made} and not made.written
        )


def _is_generator(cls: type | None) -> bool:
    """Asking for `np.random` would import it."""
    return (
        cls is not None
        and cls.__module__.startswith("numpy.random")
        and cls in (np.random.Generator, np.random.RandomState)
    )


def _is_held_as_it_is(type: Type) -> bool:
    """Whether it is nothing, a constant or a range."""
    is_constant = type.known is not None and type.only(INERT | TEXT)
    return not type.kinds or type.only(NONE) or is_constant or (type.only(INERT) and type.cls is range)
