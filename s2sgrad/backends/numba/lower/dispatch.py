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
from s2sgrad.analysis.memory_order import makes_rows
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue
from s2sgrad.backends.numba.lower import (
    callbacks,
    decompositions,
    elementwise,
    gather_scatter,  # noqa: F401
    joining,  # noqa: F401
    linalg,
    memory_order,
    padding,  # noqa: F401
    reductions,
    scalars,
    scans,  # noqa: F401
    signals,  # noqa: F401
    small_arrays,
    structure,
)
from s2sgrad.backends.numba.lower.layouts import Layouts, is_measure
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Fixed, Form, Range, Unsupported
from s2sgrad.backends.numba.runtime.memory import Request
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import Const, Loop, Op, Role, Value
from s2sgrad.ir.types import NUMBER, OBJECT, AllocationSite, Type, is_wide
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime.numbers import repair_product

_TAKE_MISSING = (
    operator.add,
    operator.sub,
    syntax.same,
    *(each for each, how in structure.WRITES.items() if how is operator.add),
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
        """Whether this is the user's own code, in which the class of a number matters."""
        self.culprit: Origin | None = None
        """Where the latest op comes from."""
        self.loops: list[_Trip] = []
        self.array_ops = 0
        self.needs_rows = False
        """NumPy would lay out some array as the kernel does only if the kernel's inputs are in C order."""
        self.requests: list[Request] = []
        self.sites: dict[Value, frozenset[AllocationSite]] = {}
        """For a grid, the sites of the derivative's arrays that it holds."""

    def get(self, value: Value) -> LoweredValue:
        raise NotImplementedError

    def form(self, value: Value) -> Form:
        return self.layouts.form_of(value, tracked=self.tracked)

    def note_sites(self, lowered: LoweredValue, value: Value) -> None:
        sites = _sites_in(value.type) if isinstance(lowered.form, Aggregate) else value.type.sites
        for grid in _grids_in(lowered):
            self.sites[grid] = self.sites.get(grid, frozenset()).union(sites, *(each.may_alias for each in sites))

    def learn_ones(self, value: Value, sources: Sequence[LoweredValue]) -> None:
        """A value is taken to have length 1 along each axis where all that may become it does."""
        maker = self.layouts.made.get(value)
        shapes = [each.view.shape for each in sources if each.view is not None]
        if maker is not None and is_measure(maker) and isinstance(sources[0].form, Aggregate):
            shapes = [tuple(map(self.position, sources[0].items))]
        if shapes and not any(isinstance(each.form, Cells) for each in sources):
            columns = enumerate(zip(*shapes, strict=False))
            self.layouts.ones.setdefault(value, {axis for axis, lengths in columns if set(lengths) == {ONE}})

    def doubt_lengths(self, view: View | None, value: Value) -> None:
        """Check the lengths of an array that a NumPy op made, of which the kernel knows only the type."""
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
        if op.effects.observable or (op.function in structure.DISPLAYS and any(map(self._has_identity, op.args))):
            raise Unsupported(describe(op))
        try:
            operands = list(map(self.get, op.args[:1] if op.function is repair_product else op.args))
        except Unsupported:
            if op.function in (operator.getitem, operator.setitem, len) or scalars.has_rule(op.function):
                raise
            raise Unsupported(describe(op)) from None
        if op.function not in _TAKE_MISSING:
            operands = [structure.present(self, each) for each in operands]
        forms = [self.form(result) if result.type.only(NUMBER) else Fixed() for result in op.results]
        self._check_memory(op, operands)
        for value, lowered in zip(op.results, self._results(op, operands, forms), strict=False):
            if _loses_writes(op, operands, value, lowered):
                raise Unsupported("may give back its argument, and one of the two is written")
            self._bind(value, lowered)

    def _has_identity(self, item: Value) -> bool:
        """Whether it is a container that can be told from a copy, which is what would leave the kernel in another."""
        return item.type.may_be(OBJECT) and not self.layouts.settled.holds_for(item.type)

    def _check_memory(self, op: Op, operands: Sequence[LoweredValue]) -> None:
        if op.effects.writes and operands and operands[0].view is not None and operands[0].view.read_only:
            raise Unsupported("writes to a view that is read-only")
        made = op.effects.allocates
        if not self.layouts.order_shows.isdisjoint(op.results):
            if not memory_order.keeps_rows(op):
                raise Unsupported("makes an array whose order in memory matters")
            self.needs_rows |= made is not None and not makes_rows(op)
        if made is None or made.cls is not np.ndarray:
            return
        if self.loops and self.layouts.settled.has_identity(Type(0, sites=frozenset({made}))):
            raise Unsupported("makes an array that the derivative can tell from others only at run time")

    def _bind(self, value: Value, lowered: LoweredValue) -> None:
        if lowered.is_array:
            form = self.form(value)
            if isinstance(form, Cells):
                lowered = LoweredValue(form, self.convert(lowered, form))
            elif isinstance(form, Array) and form.optional and lowered.view is not None:
                lowered = LoweredValue(form, (), lowered.view)
            elif lowered.view is None and not self.layouts.settled.holds_for(value.type):
                raise Unsupported("takes a view of a small array that is written")
        self.lowered[value] = lowered
        self.learn_ones(value, [lowered])
        if lowered.view is not None and lowered.view.grid in self.fresh:
            self.note_sites(lowered, value)
            lowered.view.grid.name = lowered.view.grid.name or value.name
        for part, name in zip(lowered.parts, lowered.form.names(value.name) if value.name else (), strict=False):
            if part.op is not None and not isinstance(lowered.form, Range):
                part.name = part.name or name

    def _results(self, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form]) -> list[LoweredValue]:
        if self.loops and linalg.is_system(op, operands) and callbacks.is_possible(op, forms):
            self._save(_INNER_LOOP)
            return linalg.system(self, op, operands)
        form, reason = forms[0] if forms else Fixed(), describe(op)
        ways: list[Callable[[], LoweredValue | list[LoweredValue] | None]] = [
            partial(self._on_small_arrays, op, operands, form),
            partial(structure.lower, self, op, operands, form),
            partial(self._on_whole_arrays, op, operands, form),
            partial(self._on_scalars, op, operands, form),
        ]
        if len(forms) > 1:
            ways = [partial(elementwise.lower_several, self, op, operands)]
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
        if not self.loops or op.function is repair_product or not callbacks.is_possible(op, forms):
            raise Unsupported(reason)
        self.loops[-1].foreign = self.loops[-1].foreign or op
        self._save(-_CALL_BACK)
        results = callbacks.lower(self, op, operands, forms, self.requests)
        for lowered, value in zip(results, op.results, strict=True):
            self.doubt_lengths(lowered.view, value)
        return results

    def _count(self, op: Op, operands: Sequence[LoweredValue], result: LoweredValue) -> None:
        on_arrays = result.is_array or any(each.is_array for each in operands[bool(op.effects.writes) :])
        computes = (
            op.effects.allocates is not None or op.effects.writes or (op.results and op.results[0].type.may_be_inexact)
        )
        is_work = on_arrays and bool(computes) and op.rule is not Role.INDEX and not self.layouts.only_describes(op)
        self.array_ops += is_work
        self._save(_ARRAY_OP if is_work else _SCALAR_OP)

    def _on_small_arrays(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        may_be_missing = any(getattr(each.form, "optional", False) for each in operands)
        return None if may_be_missing and not isinstance(form, Cells) else small_arrays.lower(self, op, operands, form)

    def _on_scalars(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        if isinstance(form, Fixed) or op.labels or not scalars.has_rule(op.function):
            return None
        return scalars.lower(self, op, operands, LoweredValue(form).number)

    def _on_whole_arrays(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        if not self.loops and op.function in _NUMPY_IS_FASTER and getattr(form, "dtype", None) is np.float32:
            raise Unsupported(describe(op))
        if self.loops and (rule := decompositions.rule_for(op, operands)) and callbacks.is_possible(op, [form]):
            self._save(_INNER_LOOP)
            return self._if_small(self.view(operands[0]).shape[0], decompositions.MOST_ROWS, rule, op, operands, form)
        if key_of(op.function) in reductions.PLACES and operands[0].is_array:
            if not self.loops or not callbacks.is_possible(op, [form]):
                raise Unsupported(describe(op))
            size = self.product(self.view(operands[0]).shape)
            return self._if_small(size, _MOST_SEARCHED, reductions.PLACES[key_of(op.function)], op, operands, form)
        if linalg.is_product(op, operands):
            if not self.loops:
                raise Unsupported("multiplies matrices")
            if (product := linalg.product(self, op, operands)) is not None:
                return product
        return elementwise.lower(self, op, operands, form)

    def _if_small(
        self, size: Affine, most: int, rule: elementwise.Rule, op: Op, operands: Sequence[LoweredValue], form: Form
    ) -> LoweredValue:
        """Lower an op for small sizes, and call back into NumPy for those at which that is faster."""
        result = callbacks.unless(
            self,
            self.compare(operator.le, self.spell(size), Const(most)),
            partial(elementwise.applied, rule, elementwise.Case(self, op, elementwise.dtype_of(form)), operands),
            lambda: callbacks.lower(self, op, operands, [form], self.requests)[0],
        )
        return elementwise.as_result(self, op, result, form)


def _loses_writes(op: Op, operands: Sequence[LoweredValue], result: Value, lowered: LoweredValue) -> bool:
    """Whether the kernel has made a copy where NumPy may give a view, in memory that is written."""
    if lowered.view is None or not operands or (base := operands[0].view) is None or is_backward(op):
        return False
    is_written = any(site.written for site in result.type.sites & op.args[0].type.sites)
    return is_written and lowered.view.dtype is base.dtype and lowered.view.grid is not base.grid


def _grids_in(lowered: LoweredValue) -> Iterator[Value]:
    if lowered.view is not None:
        yield lowered.view.grid
    elif isinstance(lowered.form, Aggregate):
        for item in lowered.form.items:
            yield from _grids_in(item)


def _sites_in(type: Type) -> frozenset[AllocationSite]:
    items = [item for site in type.sites for item in (*site.fields.values(), site.rest) if item is not None]
    return type.sites.union(*map(_sites_in, items))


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
        return elementwise.OTHER_FORM if on_arrays else "calls a function that only Python can run"
    return f"calls `{name}`"
