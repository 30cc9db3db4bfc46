"""Lower one op: as scalars where its arrays are small, as maps where they are not, or as a call back into NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, Affine, Equalities
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Loop, Op, Role, Value
from s2sgrad.ir.types import NUMBER, OBJECT, Place, Type, is_wide
from s2sgrad.native import (  # noqa: F401
    arrays,
    foreign,
    joins,
    matrices,
    orders,
    picks,
    scalars,
    scans,
    shifts,
    signals,
    small,
    sums,
    triangles,
    wholes,
)
from s2sgrad.native.builder import Builder
from s2sgrad.native.forms import Array, Cells, Fixed, Form, Range, Unsupported
from s2sgrad.native.frames import Request
from s2sgrad.native.held import Display, Held
from s2sgrad.native.layouts import Layouts, is_measure
from s2sgrad.native.views import View
from s2sgrad.optimize.editing import is_backward
from s2sgrad.optimize.memory_order import makes_rows
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime.numbers import repair_product

_TAKE_MISSING = (
    operator.add,
    operator.sub,
    syntax.same,
    *(each for each, how in arrays.WRITES.items() if how is operator.add),
)
_NUMPY_IS_FASTER = (np.sin, np.cos)
"""In single precision, NumPy has vector code for these and a kernel has none."""
_MOST_SEARCHED = 2500
"""Elements. Beyond this, the vector code of `np.argmax` makes up for the call."""

# Rough times, in microseconds, by which to judge whether a loop gains.
_SCALAR_OP, _ARRAY_OP, _INNER_LOOP, _CALL_BACK = 0.1, 1.0, 10.0, 7.0


@dataclass
class _Trip:
    """What one trip of a loop saves by being compiled."""

    saving: float = 0.0
    foreign: Op | None = None
    """The first op that Python runs for it."""


class Operations(Builder):
    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.tracked = True
        """This is the user's own code, in which the class of a number matters."""
        self.culprit: Origin | None = None
        """Where the latest op comes from."""
        self.loops: list[_Trip] = []
        self.array_ops = 0
        self.needs_rows = False
        """NumPy would lay out some array as the kernel does only if the kernel's inputs are in C order."""
        self.requests: list[Request] = []
        self.places: dict[Value, frozenset[Place]] = {}
        """For a grid, the places of the derivative's arrays that it holds."""

    def get(self, value: Value) -> Held:
        raise NotImplementedError

    def form(self, value: Value) -> Form:
        return self.layouts.form_of(value, tracked=self.tracked)

    def note_places(self, held: Held, value: Value) -> None:
        places = _places_in(value.type) if isinstance(held.form, Display) else value.type.places
        for grid in _grids_in(held):
            self.places[grid] = self.places.get(grid, frozenset()).union(places, *(each.echoes for each in places))

    def learn_ones(self, value: Value, sources: Sequence[Held]) -> None:
        """A value is taken to have length 1 along each axis where all that may become it does."""
        maker = self.layouts.made.get(value)
        shapes = [each.view.shape for each in sources if each.view is not None]
        if maker is not None and is_measure(maker) and isinstance(sources[0].form, Display):
            shapes = [tuple(map(self.position, sources[0].items))]
        if shapes and not any(isinstance(each.form, Cells) for each in sources):
            columns = enumerate(zip(*shapes, strict=False))
            self.layouts.ones.setdefault(value, {axis for axis, lengths in columns if set(lengths) == {ONE}})

    def doubt_lengths(self, view: View | None, value: Value) -> None:
        """For an array that a NumPy op made, of which the kernel knows only the type."""
        for length, dim in zip(view.shape if view else (), value.type.shape or (), strict=False):
            if not is_wide(dim):
                self.unsure.update(unknown for unknown, _ in length.terms)

    @contextmanager
    def in_loop(self, loop: Loop) -> Iterator[None]:
        self.loops.append(trip := _Trip())
        yield
        self.loops.pop()
        if trip.foreign is not None and trip.saving < 0:
            self.culprit = trip.foreign.origin
            raise Unsupported(describe(trip.foreign))
        self._save(_INNER_LOOP)

    def _save(self, time: float) -> None:
        if self.loops:
            self.loops[-1].saving += time

    def op(self, op: Op) -> None:
        if op.effects.observable or (op.function in arrays.DISPLAYS and any(map(self._has_identity, op.args))):
            raise Unsupported(describe(op))
        try:
            operands = list(map(self.get, op.args[:1] if op.function is repair_product else op.args))
        except Unsupported:
            if op.function in (operator.getitem, operator.setitem, len) or scalars.has_rule(op.function):
                raise
            raise Unsupported(describe(op)) from None
        if op.function not in _TAKE_MISSING:
            operands = [arrays.present(self, each) for each in operands]
        forms = [self.form(result) if result.type.only(NUMBER) else Fixed() for result in op.results]
        self._check_memory(op, operands)
        for value, held in zip(op.results, self._results(op, operands, forms), strict=False):
            if _loses_writes(op, operands, value, held):
                raise Unsupported("may give back its argument, and one of the two is written")
            self._bind(value, held)

    def _has_identity(self, item: Value) -> bool:
        """Whether it is a container that can be told from a copy, which is what would leave the kernel in another."""
        return item.type.may_be(OBJECT) and not self.layouts.settled.holds_for(item.type)

    def _check_memory(self, op: Op, operands: Sequence[Held]) -> None:
        if op.effects.writes and operands and operands[0].view is not None and operands[0].view.read_only:
            raise Unsupported("writes to a view that is read-only")
        made = op.effects.allocates
        if not self.layouts.order_shows.isdisjoint(op.results):
            if not orders.keeps_rows(op):
                raise Unsupported("makes an array whose order in memory matters")
            self.needs_rows |= made is not None and not makes_rows(op)
        if made is None or made.cls is not np.ndarray:
            return
        if self.loops and self.layouts.settled.has_identity(Type(0, places=frozenset({made}))):
            raise Unsupported("makes an array that the derivative can tell from others only at run time")

    def _bind(self, value: Value, held: Held) -> None:
        if held.is_array:
            form = self.form(value)
            if isinstance(form, Cells):
                held = Held(form, self.convert(held, form))
            elif isinstance(form, Array) and form.optional and held.view is not None:
                held = Held(form, (), held.view)
            elif held.view is None and not self.layouts.settled.holds_for(value.type):
                raise Unsupported("takes a view of a small array that is written")
        self.held[value] = held
        self.learn_ones(value, [held])
        if held.view is not None and held.view.grid in self.fresh:
            self.note_places(held, value)
            held.view.grid.name = held.view.grid.name or value.name
        for part, name in zip(held.parts, held.form.names(value.name) if value.name else (), strict=False):
            if part.op is not None and not isinstance(held.form, Range):
                part.name = part.name or name

    def _results(self, op: Op, operands: Sequence[Held], forms: Sequence[Form]) -> list[Held]:
        if self.loops and matrices.is_system(op, operands) and foreign.is_possible(op, forms):
            self._save(_INNER_LOOP)
            return matrices.system(self, op, operands, self.requests)
        form, reason = forms[0] if forms else Fixed(), describe(op)
        ways: list[Callable[[], Held | list[Held] | None]] = [
            partial(self._on_small_arrays, op, operands, form),
            partial(arrays.lower, self, op, operands, form),
            partial(self._on_whole_arrays, op, operands, form),
            partial(self._on_scalars, op, operands, form),
        ]
        if len(forms) > 1:
            ways = [partial(wholes.lower_several, self, op, operands)]
        for position, way in enumerate(ways):
            count, known = len(self.nodes), Equalities(self.equalities)
            try:
                result = way()
            except Unsupported as error:
                del self.nodes[count:]
                self.equalities, reason = known, str(error)
                if position:
                    break
            else:
                if result is not None:
                    results = result if isinstance(result, list) else [result]
                    self._count(op, operands, results[0])
                    return results
        if not self.loops or op.function is repair_product or not foreign.is_possible(op, forms):
            raise Unsupported(reason)
        self.loops[-1].foreign = self.loops[-1].foreign or op
        self._save(-_CALL_BACK)
        results = foreign.lower(self, op, operands, forms, self.requests)
        for held, value in zip(results, op.results, strict=True):
            self.doubt_lengths(held.view, value)
        return results

    def _count(self, op: Op, operands: Sequence[Held], result: Held) -> None:
        on_arrays = result.is_array or any(each.is_array for each in operands[bool(op.effects.writes) :])
        computes = (
            op.effects.allocates is not None or op.effects.writes or (op.results and op.results[0].type.may_be_inexact)
        )
        is_work = on_arrays and bool(computes) and op.rule is not Role.INDEX and not self.layouts.only_describes(op)
        self.array_ops += is_work
        self._save(_ARRAY_OP if is_work else _SCALAR_OP)

    def _on_small_arrays(self, op: Op, operands: Sequence[Held], form: Form) -> Held | None:
        may_be_missing = any(getattr(each.form, "optional", False) for each in operands)
        return None if may_be_missing and not isinstance(form, Cells) else small.lower(self, op, operands, form)

    def _on_scalars(self, op: Op, operands: Sequence[Held], form: Form) -> Held | None:
        if isinstance(form, Fixed) or op.labels or not scalars.has_rule(op.function):
            return None
        return scalars.lower(self, op, operands, Held(form).number)

    def _on_whole_arrays(self, op: Op, operands: Sequence[Held], form: Form) -> Held | None:
        if not self.loops and op.function in _NUMPY_IS_FASTER and getattr(form, "dtype", None) is np.float32:
            raise Unsupported(describe(op))
        if self.loops and (rule := triangles.rule_for(op, operands)) and foreign.is_possible(op, [form]):
            self._save(_INNER_LOOP)
            return self._if_small(self.view(operands[0]).shape[0], triangles.MOST_ROWS, rule, op, operands, form)
        if key_of(op.function) in sums.PLACES and operands[0].is_array:
            if not self.loops or not foreign.is_possible(op, [form]):
                raise Unsupported(describe(op))
            size = self.product(self.view(operands[0]).shape)
            return self._if_small(size, _MOST_SEARCHED, sums.PLACES[key_of(op.function)], op, operands, form)
        if matrices.is_product(op, operands):
            if not self.loops:
                raise Unsupported("multiplies matrices")
            if (product := matrices.product(self, op, operands, self.requests)) is not None:
                return product
        return wholes.lower(self, op, operands, form)

    def _if_small(
        self, size: Affine, most: int, rule: wholes.Rule, op: Op, operands: Sequence[Held], form: Form
    ) -> Held:
        """For an op that NumPy does faster beyond some size."""
        result = foreign.unless(
            self,
            self.compare(operator.le, self.spell(size), Const(most)),
            partial(wholes.applied, rule, wholes.Case(self, op, wholes.dtype_of(form)), operands),
            lambda: foreign.lower(self, op, operands, [form], self.requests)[0],
        )
        return wholes.as_result(self, op, result, form)


def _loses_writes(op: Op, operands: Sequence[Held], result: Value, held: Held) -> bool:
    """Whether the kernel has made a copy where NumPy may give a view, in memory that is written."""
    if held.view is None or not operands or (base := operands[0].view) is None or is_backward(op):
        return False
    is_written = any(place.written for place in result.type.places & op.args[0].type.places)
    return is_written and held.view.dtype is base.dtype and held.view.grid is not base.grid


def _grids_in(held: Held) -> Iterator[Value]:
    if held.view is not None:
        yield held.view.grid
    elif isinstance(held.form, Display):
        for item in held.form.items:
            yield from _grids_in(item)


def _places_in(type: Type) -> frozenset[Place]:
    items = [item for place in type.places for item in (*place.fields.values(), place.rest) if item is not None]
    return type.places.union(*map(_places_in, items))


def describe(op: Op) -> str:
    """What an op does, in the user's terms."""
    function: Any = op.function
    if isinstance(function, syntax.Scoped):
        return f"{'assigns' if op.args else 'reads'} `{function.name}`, which may change while it runs"
    if op.rule in (Role.LOAD, Role.STORE, Role.ENTRY) or function in (syntax.make_list, syntax.make_dict):
        return "uses a list, a dict or an object"
    if isinstance(function, syntax.Attribute):
        return f"reads `.{function.name}`"
    if isinstance(function, syntax.Method):
        return f"calls `.{function.name}()`"
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None) or ""
    if name is None or function is operator.call or module.startswith(("s2sgrad", "_operator")):
        on_arrays = not op.effects.observable and any(value.type.rank for value in (*op.args, *op.results))
        return wholes.OTHER_FORM if on_arrays else "calls a function that only Python can run"
    return f"calls `{name}`"
