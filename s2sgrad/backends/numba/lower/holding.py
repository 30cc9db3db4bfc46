"""How values come into a kernel, pass from one form to another, and lie in tapes and objects."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.aliases import Edge
from s2sgrad.backends.numba.ir.builder import ACTS, CHANGES_OBJECTS, EXACT, READS_OBJECTS, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import (
    NOTHING_HELD,
    Aggregate,
    LoweredValue,
    Optional,
    assemble,
    variable,
    variables,
)
from s2sgrad.backends.numba.lower import structure
from s2sgrad.backends.numba.lower.layouts import Layouts, is_measure
from s2sgrad.backends.numba.lower.object_layouts import ObjectLayouts
from s2sgrad.backends.numba.routines import adjoints, instructions, objects
from s2sgrad.backends.numba.runtime import thread_pool
from s2sgrad.backends.numba.runtime.forms import (
    LARGEST_INPUT,
    Array,
    Cells,
    Fixed,
    Form,
    Maybe,
    Number,
    Range,
    Record,
    Unsupported,
    form_of,
)
from s2sgrad.backends.numba.runtime.memory import Request
from s2sgrad.backends.numba.runtime.objects import Heap
from s2sgrad.backends.numba.runtime.references import Handle, Owned, Ref, Reference, Stream, Table
from s2sgrad.backends.numba.runtime.shapes import Shape
from s2sgrad.backends.numba.runtime.tapes import Layout, Stored
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_call
from s2sgrad.ir.nodes import Const, Node, Op, Value
from s2sgrad.ir.types import SCALAR, AllocationSite, is_wide


class Holding(Builder):
    def __init__(self, layouts: Layouts, describing: Mapping[Value, Op]) -> None:
        """The ops in `describing` only give an array another shape or an index a name, so they are run again inside."""
        super().__init__()
        self.layouts, self.describing = layouts, describing
        self.is_alone = False
        """Whether other machine code is to call the kernel, so that Python makes none of its arrays."""
        self.tracked = True
        """Whether this is the user's own code, in which the class of a number matters."""
        self.inputs: dict[Value, tuple[Form, list[Value]]] = {}
        """The form of each, and the parameters of the kernel that it comes in."""
        self.prologue: list[Node] = []
        self.sunk: list[Op] = []
        self.taped: list[Edge] = []
        self.requests: list[Request] = []
        self.sites: dict[Value, frozenset[AllocationSite]] = {}
        """For a grid, the sites of the derivative's arrays that it holds."""
        self.sent_to_write: list[Value] = []
        """The grids that a callback may write to."""
        self.shapes_used: set[int] = set()
        self._heap: Value | None = None
        self._constants: dict[tuple[int, Form], LoweredValue] = {}

    def request_for_threads(self) -> Value:
        if thread_pool.answer not in self.requests:
            self.requests.append(thread_pool.answer)
        return Const(self.requests.index(thread_pool.answer) + 1)

    def op(self, op: Op) -> None:
        raise NotImplementedError

    def form(self, value: Value) -> Form:
        """A slice, or a tuple that holds one, is held as its items where it is made. That needs no heap."""
        form = self.layouts.form_of(value, tracked=self.tracked)
        return (
            form
            if is_call(self.layouts.made.get(value), slice, syntax.make_tuple) and not isinstance(form, Ref)
            else self._admitted(form)
        )

    def _admitted(self, form: Form) -> Form:
        if any(isinstance(each, (Reference, Owned)) for each in form.walk()):
            self.open_heap()
        return form

    @property
    def objects(self) -> ObjectLayouts:
        return self.layouts.objects

    def identity(self, record: Value) -> Value:
        return self.call(np.int64, objects.identity_of, record, effects=READS_OBJECTS)

    def shape_at(self, number: int) -> Shape:
        self.shapes_used.add(number)
        return self.objects.shapes[number]

    def open_heap(self) -> Value:
        """The pool of the kernel's objects. It makes the function's `Objects` the first input."""
        if self._heap is None:
            given = variable(np.int64, "heap")
            self.inputs = {self.layouts.objects_of_call: (Heap(), [given]), **self.inputs}
            with self.into(self.prologue):
                self.statement = None
                self._heap = self.call(np.int64, objects.open_heap, self.memory, given, effects=ACTS, name="heap")
        return self._heap

    heap = property(open_heap)

    @property
    def has_heap(self) -> bool:
        return self._heap is not None

    # Inputs

    def get(self, value: Value) -> LoweredValue:
        if value not in self.lowered:
            with self.into(self.prologue):
                self.lowered[value] = self._from_outside(value)
        return self.lowered[value]

    def given(self, constant: Any, form: Form, name: str | None = None) -> LoweredValue:
        """An object of Python's that the kernel takes as an input."""
        if (id(constant), form) not in self._constants:
            with self.into(self.prologue):
                self._constants[id(constant), form] = self._input(Const(constant, name=name), self._admitted(form))
        return self._constants[id(constant), form]

    def _from_outside(self, value: Value) -> LoweredValue:
        known = value.type.known
        if known is not None and value.type.only(SCALAR):
            if type(known.value) is int and abs(known.value) >= 2**62:
                raise Unsupported("uses an integer that is too large for a machine word")
            return LoweredValue(form_of(Const(known.value).type), (Const(known.value),))
        if (op := self.describing.get(value)) is not None:
            self.op(op)
            self.sunk.append(op)
            return self.lowered[value]
        form = self._input_form(value)
        if isinstance(form, Cells) and value in self.layouts.settled.targets:
            form = form_of(value.type)
        return LoweredValue(form) if isinstance(form, Fixed) else self._input(value, form)

    def _input_form(self, value: Value) -> Form:
        """The user's own code may read it later, even where an adjoint reads it first."""
        try:
            return self._admitted(self.layouts.form_of(value, tracked=True))
        except Unsupported:
            return self.form(value)

    def _input(self, value: Value, form: Form) -> LoweredValue:
        params: list[Value] = []
        lowered = self._enter(form, value.name, params)
        self.inputs[value] = form, params
        if value.type.is_natural and isinstance(form, Number):
            self.floors[lowered.value] = 0
        if value in self.layouts.made and value not in self.layouts.ones:
            self.doubt_lengths(lowered.view, value)
        self.note_sites(lowered, value)
        return lowered

    def _enter(self, form: Form, name: str | None, params: list[Value]) -> LoweredValue:
        if isinstance(form, Record):
            return LoweredValue(Aggregate(form.cls, tuple(self._enter(item, name, params) for item in form.items)))
        if isinstance(form, Maybe):
            params.append(is_present := variable(np.bool_, f"has_{name or 'value'}"))
            return LoweredValue(Optional(self._enter(form.form, name, params)), (is_present,))
        parts = variables(form, name)
        if isinstance(form, Array):
            flag = [variable(np.bool_, f"has_{name or 'array'}")] * form.optional
            params += [*parts, *flag]
            return assemble(form, [self.call(np.ndarray, instructions.grid, parts[0], *flag, name=name), *parts[1:]])
        params += parts
        if isinstance(form, Table):
            parts = (self.call(np.int64, adjoints.open_table, self.memory, *parts, effects=ACTS, name=name),)
        if isinstance(form, Range) or (isinstance(form, Number) and form.classes <= {int, bool}):
            for part in parts:
                self.bounded(part, LARGEST_INPUT)
        return assemble(form, parts)

    def apart(self) -> set[frozenset[Value]]:
        """Pairs of given grids that are taken to share no memory, whatever their sites. Each call checks them."""
        grids = {value: self.lowered[value].view for value in self.inputs if value in self.layouts.siblings}
        pairs = itertools.combinations([(value, view.grid) for value, view in grids.items() if view is not None], 2)
        return {frozenset((a, b)) for (first, a), (second, b) in pairs if second in self.layouts.siblings[first]}

    # What is known of arrays

    def note_sites(self, lowered: LoweredValue, value: Value) -> None:
        sites = frozenset(self.layouts.reachable([value])) if isinstance(lowered.form, Aggregate) else value.type.sites
        for grid in _grids_in(lowered):
            self.sites[grid] = self.sites.get(grid, frozenset()) | self.layouts.sharing_memory(sites)

    def learn_ones(self, value: Value, sources: Sequence[LoweredValue]) -> None:
        """A value is taken to have length 1 along each axis where all that may become it does."""
        maker = self.layouts.made.get(value)
        shapes = [each.view.shape for each in sources if each.view is not None]
        if maker is not None and is_measure(maker) and isinstance(sources[0].form, Aggregate):
            shapes = [tuple(map(self.position, sources[0].items))]
        if shapes and not any(isinstance(each.form, (Cells, Optional)) for each in sources):
            columns = enumerate(zip(*shapes, strict=False))
            self.layouts.ones.setdefault(value, {axis for axis, lengths in columns if set(lengths) == {ONE}})

    def doubt_lengths(self, view: View | None, value: Value) -> None:
        """Check the lengths of an array that a NumPy op made, of which the kernel knows only the type."""
        for length, dim in zip(view.shape if view else (), value.type.shape or (), strict=False):
            if not is_wide(dim):
                self.unsure.update(unknown for unknown, _ in length.terms)

    def present(self, lowered: LoweredValue) -> LoweredValue:
        """A value that may be `None`, or an adjoint that may be missing, where it must not be."""
        if isinstance(lowered.form, Optional):
            self.require(lowered.parts[0])
            return lowered.form.value
        return structure.present(self, lowered)

    def owned(self, array: LoweredValue) -> LoweredValue:
        """A new array, with an identity."""
        view = self.view(array)
        view = view if view.is_whole and view.grid in self.fresh else maps.copied(self, view)
        owner = self.call(np.int64, objects.own, self.heap, view.grid, effects=CHANGES_OBJECTS)
        return replace(LoweredValue.array(view), owner=owner)

    # From one form to another

    def optional(self, lowered: LoweredValue) -> tuple[Value, LoweredValue]:
        """Whether a value is not `None`, and the value then."""
        if isinstance(lowered.form, Optional):
            return lowered.parts[0], lowered.form.value
        if isinstance(lowered.form, Reference):
            return self.compare(operator.ne, lowered.parts[0], Const(0)), lowered
        return Const(lowered != NOTHING_HELD), lowered

    def convert(self, lowered: LoweredValue, form: Form) -> tuple[Value, ...]:
        if isinstance(form, Maybe):
            is_present, inner = self.optional(lowered)
            return is_present, *self.convert(inner, _without_lengths(form.form, is_present))
        if isinstance(lowered.form, Optional):
            return self.convert(lowered.form.value, form)
        if isinstance(lowered.form, Reference) and not isinstance(form, (Reference, Fixed)):
            raise Unsupported("takes an item from a container that holds values of different kinds")
        if isinstance(form, Owned):
            grid = super().convert(lowered, Array(form.dtype, form.rank, form.lengths))
            return *grid, self._owner_of(lowered)
        if isinstance(form, Handle) and isinstance(lowered.form, Fixed) and lowered != NOTHING_HELD:
            return self.given(lowered.form.value, form).parts
        if type(form) is Handle and isinstance(lowered.form, Stream):
            return lowered.parts[:1]
        if isinstance(form, Ref) and isinstance(lowered.form, Aggregate):
            return self.record_of(lowered.form, form).parts
        return super().convert(lowered, form)

    def record_of(self, items: Aggregate, form: Ref) -> LoweredValue:
        raise NotImplementedError

    def _owner_of(self, lowered: LoweredValue) -> Value:
        if lowered.owner is None and lowered.is_array:
            raise Unsupported("keeps an array whose memory it cannot tell from that of others")
        return lowered.owner or Const(0)

    # Among the numbers of a tape or an object

    def flattened(self, lowered: LoweredValue, form: Form, holder: Value) -> Iterator[Value]:
        """The numbers in which a value is stored. Its memory must last as long as the `holder`."""
        if isinstance(form, Maybe):
            is_present, inner = self.optional(lowered)
            yield from (is_present, *self.flattened(inner, _without_lengths(form.form, is_present), holder))
        elif isinstance(form, Record) and isinstance(lowered.form, Aggregate):
            if len(lowered.form.items) != len(form.items):
                raise Unsupported("has a variable that holds values of different kinds")
            for pair in zip(lowered.form.items, form.items, strict=True):
                yield from self.flattened(*pair, holder)
        elif isinstance(form, Stored):
            if form.dense and lowered.view is not None and not self.is_dense(lowered.view):
                lowered = LoweredValue.array(maps.copied(self, lowered.view))
            grid, *owner = self.convert(lowered, form.array)
            self.taped.append((grid, holder))
            yield self.call(np.int64, instructions.address, grid)
            for attribute in ("shape", "strides")[: 2 - form.dense]:
                yield from (self.measure(grid, attribute, axis) for axis in range(form.array.rank))
            yield from owner
        else:
            parts = self.convert(lowered, form)
            self.taped += [(parts[0], holder)] if isinstance(form, Layout) else []
            pairs = zip(parts, form.parts, strict=True)  # a literal has no class of its own
            yield from (part if cls in EXACT else self.call(cls, cls, part) for part, cls in pairs)

    def restored(self, form: Form, given: Iterator[Value], like: Value, holder: Value | None = None) -> LoweredValue:
        """The value that `flattened` has stored."""
        lowered = self._restored(self._admitted(form), given, like.name, holder)
        self.note_sites(lowered, like)
        return lowered

    def _restored(self, form: Form, given: Iterator[Value], name: str | None, holder: Value | None) -> LoweredValue:
        if isinstance(form, Record):
            items = tuple(self._restored(item, given, name, holder) for item in form.items)
            return LoweredValue(Aggregate(form.cls, items))
        if isinstance(form, Maybe):
            is_present = next(given)
            return LoweredValue(Optional(self._restored(form.form, given, name, holder)), (is_present,))
        parts = [next(given) for _ in form.parts]
        if isinstance(form, (Stored, Layout)) and holder is not None:
            self.taped.append((holder, parts[0]))
        if not isinstance(form, Stored):
            return assemble(form, parts)
        rank, stop = form.array.rank, 1 + form.array.rank * (2 - form.dense)
        axes = [self.tuple_of(parts[start : start + rank]) for start in range(1, stop, rank)]
        grid = self.call(np.ndarray, instructions.grid_at, parts[0], Const(form.array.dtype), *axes, name=name)
        return assemble(form.array, [grid, *parts[stop:]])


def _without_lengths(form: Form, is_present: Value) -> Form:
    """The lengths of an array that may be absent cannot be checked."""
    if isinstance(is_present, Const):
        return form
    if isinstance(form, Stored):
        return replace(form, array=replace(form.array, lengths=()))
    return replace(form, lengths=()) if isinstance(form, Array) else form


def _grids_in(lowered: LoweredValue) -> Iterator[Value]:
    if lowered.view is not None:
        yield lowered.view.grid
    elif isinstance(lowered.form, Optional):
        yield from _grids_in(lowered.form.value)
    elif isinstance(lowered.form, Aggregate):
        for item in lowered.form.items:
            yield from _grids_in(item)
