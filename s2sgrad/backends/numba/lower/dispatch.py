"""Lower one op: as scalars where its arrays are small, as maps where they are not, or as a call back into Python."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import Affine, Equalities
from s2sgrad.analysis.memory_order import makes_rows
from s2sgrad.backends.numba.ir.values import NOTHING_HELD, Aggregate, LoweredValue, Optional, assemble, variable
from s2sgrad.backends.numba.lower import (
    callbacks,
    decompositions,
    draws,
    elementwise,
    fourier,  # noqa: F401
    gather_scatter,  # noqa: F401
    identity,
    joining,  # noqa: F401
    lapack,  # noqa: F401
    linalg,
    memory_order,
    objects,
    padding,  # noqa: F401
    reasons,
    reductions,
    scalars,
    scans,  # noqa: F401
    shadows,
    signals,  # noqa: F401
    small_arrays,
    sorting,  # noqa: F401
    special,  # noqa: F401
    structure,
)
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.lower.layouts import Layouts
from s2sgrad.backends.numba.lower.object_layouts import is_on_table
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.backends.numba.runtime.callbacks import Acts, Callback
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Fixed, Form, Maybe, Number, Range, Record, Unsupported
from s2sgrad.backends.numba.runtime.references import Handle, Owned, Ref, Reference
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import Const, If, Op, Region, Role, Value
from s2sgrad.ir.types import NUMBER, AllocationSite
from s2sgrad.rules.python.builtins import sorting_order
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime import python
from s2sgrad.runtime import shadows as tables
from s2sgrad.runtime.numbers import repair_product

_TAKE_MISSING = (
    operator.add,
    operator.sub,
    syntax.same,
    *(each for each, how in structure.WRITES.items() if how is operator.add),
)
_MOST_SEARCHED = 2500
"""Elements. Beyond this, the vector code of `np.argmax` makes up for the call."""

# Rough times, in microseconds, by which to judge whether a loop gains.
_SCALAR_OP, _ARRAY_OP, _INNER_LOOP, _CALL_BACK, _ARRAY_SENT = 0.15, 1.0, 10.0, 1.0, 2.5
_SELDOM = 0.1
"""The share of the trips that are taken to reach a call back inside a branch."""


@dataclass
class _Trip:
    """What one trip of a loop saves by being compiled."""

    saving: float = 0.0
    share: float = 1.0
    foreign: Op | None = None
    """The dearest op that Python runs for it."""
    dearest: float = 0.0


class Operations(Holding):
    def __init__(self, layouts: Layouts, describing: Mapping[Value, Op]) -> None:
        super().__init__(layouts, describing)
        self.culprit: Origin | None = None
        """Where the latest op comes from."""
        self.loops: list[_Trip] = []
        self.array_ops = 0
        self.is_quiet = False
        """It has left out an `np.errstate`, which what it asks of Python must yet feel."""
        self.needs_rows = False
        """NumPy would lay out some array as the kernel does only if the kernel's inputs are in C order."""
        self.journaled: dict[object, Callback] = {}
        """By the key of its op or its loop: each callback that a restart must not repeat."""
        self.behind_back: dict[Op, set[AllocationSite]] = {}
        self.varying: set[Value] = set()
        """The values that may differ from trip to trip."""

    def record_of(self, items: Aggregate, form: Ref) -> LoweredValue:
        return objects.of_aggregate(self, items, form)

    # Whether a loop gains

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        self.loops.append(trip := _Trip())
        yield
        self.loops.pop()
        if trip.foreign is not None and trip.saving < 0:
            self.culprit = trip.foreign.origin
            raise Unsupported(f"{reasons.describe(trip.foreign)}, and does too little else to gain")
        self._save(_INNER_LOOP)

    @contextmanager
    def in_branch(self) -> Iterator[None]:
        trip = self.loops[-1] if self.loops else _Trip()
        share, trip.share = trip.share, _SELDOM
        yield
        trip.share = share

    def _save(self, time: float) -> None:
        if self.loops:
            self.loops[-1].saving += time

    def count_callback(self, op: Op, arrays: int = 0) -> None:
        trip = self.loops[-1]
        trip.saving -= (cost := (_CALL_BACK + arrays * _ARRAY_SENT) * trip.share)
        if cost > trip.dearest:
            trip.foreign, trip.dearest = op, cost

    # Ops

    def op(self, op: Op) -> None:
        if self.loops and not self.layouts.quiet.isdisjoint(op.args[:1] + op.results):
            self.lowered.update(dict.fromkeys(op.results, NOTHING_HELD))
            self.is_quiet = True
            return
        if not self.layouts.is_steady(op) or not self.varying.isdisjoint(op.args):
            self.varying.update(op.results)
        operands = [] if is_on_table(op) else self._operands(op)
        results = shadows.lower(self, op) if is_on_table(op) else self._general(op, operands)
        if results is None:
            results = self._numeric(op, operands)
        else:
            self._save(_SCALAR_OP)
        for value, lowered in zip(op.results, results, strict=False):
            self.bind(value, lowered)

    def _operands(self, op: Op) -> list[LoweredValue]:
        try:
            return list(map(self.get, op.args[:1] if op.function is repair_product else op.args))
        except Unsupported:
            if op.function in (operator.getitem, operator.setitem, len) or scalars.has_rule(op.function):
                raise
            raise Unsupported(reasons.describe(op)) from None

    def _general(self, op: Op, operands: Sequence[LoweredValue]) -> list[LoweredValue] | None:
        """The results of an op on objects or on their identities."""
        function = op.function
        if function in (python.catch, isinstance) and type(operands[0].form) is Handle and self.loops:
            return self._on_exception(op, operands)
        if function is tables.is_copy:
            return [shadows.is_copy(self, operands)]
        if (result := identity.lower(self, op, operands)) is not None:
            return [result]
        if (results := objects.lower(self, op, operands)) is not None:
            return results
        is_draw = op.effects.observable and len(op.results) == 1 and op.result.type.only(NUMBER) and self.loops
        if is_draw and (result := draws.lower(self, op, operands, self.form(op.result))) is not None:
            self._save(_ARRAY_OP)
            return [self._with_owner(op, (), op.result, result)]
        return None

    def _on_exception(self, op: Op, operands: Sequence[LoweredValue]) -> list[LoweredValue] | None:
        """What native code raises needs no call of Python."""
        error = operands[0].parts[0]
        if not all(each.is_constant for each in operands[1:]):
            return None
        with self.into([]) as own:
            native = [identity.is_raised_as(self, error, each.constant) for each in operands[1:]]
        with self.into([]) as others, self.in_branch():
            asked = [each.value for each in self._call_back(op, operands, "")]
        results = tuple(variable(np.bool_) for _ in op.results)
        regions = Region(tuple(own), tuple(native)), Region(tuple(others), tuple(asked))
        self.nodes.append(If(args=(self.compare(operator.lt, error, Const(0)),), regions=regions, results=results))
        return [LoweredValue.element(each, bool) for each in results]

    def _numeric(self, op: Op, given: Sequence[LoweredValue]) -> list[LoweredValue]:
        """The results of an op on numbers and arrays; or failing that, those that Python gives."""
        is_display = op.function in structure.DISPLAYS or (op.effects.allocates and structure.is_namedtuple_made(op))
        if op.effects.observable or isinstance(op.function, syntax.Scoped):
            return self._call_back(op, given, reasons.describe(op))
        forms = [self.form(result) for result in op.results]
        if is_display and isinstance(forms[0], Handle) and self.layouts.is_kept_whole(op.result.type):
            return self._call_back(op, given, reasons.describe(op))
        count, known = len(self.nodes), Equalities(self.equalities)
        try:
            operands = (
                list(given)
                if is_display
                else [self._as_number(op, *pair) for pair in zip(op.args, given, strict=False)]
            )
            self._check_memory(op, operands)
            results = self._results(op, operands, [form if _is_numeric(form) else Fixed() for form in forms])
        except Unsupported as error:
            del self.nodes[count:]
            self.equalities = known
            if op.function is repair_product or op.effects.writes or self.layouts.shows_order(op):
                raise
            return self._call_back(op, given, str(error))
        self._count(op, operands, results[0] if results else NOTHING_HELD)
        if any(_loses_writes(op, operands, *pair) for pair in zip(op.results, results, strict=False)):
            raise Unsupported("may give back its argument, and one of the two is written")
        return [self._with_owner(op, operands, *pair) for pair in zip(op.results, results, strict=False)]

    def _as_number(self, op: Op, arg: Value, operand: LoweredValue) -> LoweredValue:
        takes_arrays = reasons.is_of_numpy(op) or op.function is sorting_order
        if isinstance(operand.form, Ref) and takes_arrays and not op.effects.writes:
            operand = objects.as_array(self, operand, arg.type) or operand
        if isinstance(operand.form, Reference):
            raise Unsupported(reasons.describe(op))
        takes_missing = op.function in _TAKE_MISSING and not isinstance(operand.form, Optional)
        return operand if takes_missing else self.present(operand)

    def _call_back(self, op: Op, given: Sequence[LoweredValue], reason: str) -> list[LoweredValue]:
        forms = [self.form(result) for result in op.results]
        if not self.loops or self.is_alone:
            raise Unsupported(reason)
        if (why := callbacks.obstacle(self, op, given, forms)) is not None:
            raise Unsupported(f"{reasons.describe(op)}, {why}" if why else reason)
        operands = [structure.present(self, each) for each in given]
        is_invariant = self.varying.isdisjoint(op.results) and bool(op.results)
        callback, results = callbacks.lower(self, op, operands, forms, is_invariant=is_invariant)
        if callback.acts is not Acts.NOTHING or not is_invariant:
            self.count_callback(op, sum(each.is_array for each in (*operands, *results)))
        if callback.acts in (Acts.SHOWS, Acts.ANYTHING):
            self.journaled[op.key] = callback
        self.behind_back[op] = callbacks.behind_back(self, op, operands)
        for lowered, value in zip(results, op.results, strict=True):
            self.doubt_lengths(lowered.view, value)
        return [self._with_owner(op, (), *pair) for pair in zip(op.results, results, strict=True)]

    def check_callbacks(self) -> None:
        """Python must neither change what the kernel holds, nor read what it has not written back yet."""
        held = set().union(*self.sites.values(), *map(self.objects.sites_of, self.shapes_used))
        for op, sites in self.behind_back.items():
            if sites & held or (self.layouts.runs_unseen_code(op) and any(map(self.layouts.is_exposed, held))):
                self.culprit = op.origin
                raise Unsupported(f"{reasons.describe(op)}, which may reach an array or an object that it uses")

    def _check_memory(self, op: Op, operands: Sequence[LoweredValue]) -> None:
        if op.effects.writes and operands and operands[0].view is not None and operands[0].view.read_only:
            raise Unsupported("writes to a view that is read-only")
        made = op.effects.allocates
        if self.layouts.shows_order(op):
            if not memory_order.keeps_rows(op):
                raise Unsupported("makes an array whose order in memory matters")
            self.needs_rows |= made is not None and not makes_rows(op)

    def _with_owner(self, op: Op, operands: Sequence[LoweredValue], value: Value, result: LoweredValue) -> LoweredValue:
        """A view has the identity of its base."""
        if not result.is_array or result.owner is not None:
            return result
        if not isinstance(self.form(value), Owned):
            made = op.effects.allocates
            if self.loops and made is not None and self.layouts.has_identity([made]):
                raise Unsupported("gives one array several names, inside a loop that runs in Python")
            return result
        base = next((each for each in operands if each.view is not None and each.owner is not None), None)
        may_be_view = value.type.sites != {op.effects.allocates}
        if (
            may_be_view
            and base is not None
            and result.view
            and base.view
            and _is_within(result.view.grid, base.view.grid)
        ):
            return replace(result, owner=base.owner)
        if op.effects.allocates is None:
            raise Unsupported(reasons.describe(op))
        return self.owned(result)

    def bind(self, value: Value, lowered: LoweredValue) -> None:
        form = self.form(value) if not isinstance(lowered.form, (objects.Keys, Fixed)) else lowered.form
        if lowered.is_array and isinstance(form, (Array, Cells)):
            if isinstance(form, Cells):
                lowered = LoweredValue(form, self.convert(lowered, form))
            elif form.optional and lowered.view is not None:
                lowered = LoweredValue(form, (), lowered.view)
            elif lowered.view is None and not self.layouts.settled.holds_for(value.type):
                raise Unsupported("takes a view of a small array that is written")
        elif _needs_converting(lowered, form):
            lowered = assemble(form, self.convert(lowered, form))
        self.lowered[value] = lowered
        self.learn_ones(value, [lowered])
        if lowered.view is not None and lowered.view.grid in self.fresh:
            self.note_sites(lowered, value)
            lowered.view.grid.name = lowered.view.grid.name or value.name
        for part, name in zip(lowered.parts, lowered.form.names(value.name) if value.name else (), strict=False):
            if part.op is not None and not isinstance(lowered.form, Range):
                part.name = part.name or name

    def _results(self, op: Op, operands: Sequence[LoweredValue], forms: Sequence[Form]) -> list[LoweredValue]:
        if self.loops and linalg.is_system(op, operands) and all(map(_is_numeric, forms)):
            self._save(_INNER_LOOP)
            return linalg.system(self, op, operands)
        form, reason = forms[0] if forms else Fixed(), reasons.describe(op)
        ways: list[Callable[[], LoweredValue | list[LoweredValue] | None]] = [
            partial(self._on_small_arrays, op, operands, form),
            partial(structure.lower, self, op, operands, form),
            partial(self._on_whole_arrays, op, operands, form),
            partial(self._on_scalars, op, operands, form),
        ]
        if len(forms) > 1:
            ways = [partial(elementwise.lower_several, self._case(op, operands, Fixed()), operands)]
        for position, way in enumerate(ways):
            count, known = len(self.nodes), Equalities(self.equalities)
            try:
                result = way()
            except Unsupported as error:
                del self.nodes[count:]
                self.equalities, reason = known, reasons.in_other_form(op, str(error))
                if position:
                    break
            else:
                if result is not None:
                    return result if isinstance(result, list) else [result]
        raise Unsupported(reason)

    def _count(self, op: Op, operands: Sequence[LoweredValue], result: LoweredValue) -> None:
        on_arrays = result.is_array or any(each.is_array for each in operands[bool(op.effects.writes) :])
        computes = (
            op.effects.allocates is not None or op.effects.writes or (op.results and op.results[0].type.may_be_inexact)
        )
        is_work = on_arrays and bool(computes) and op.rule is not Role.INDEX and not self.layouts.only_describes(op)
        self.array_ops += is_work
        self._save(_ARRAY_OP if is_work else _SCALAR_OP)

    def _on_small_arrays(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        adds_missing = (
            op.function in _TAKE_MISSING and len(operands) == 2 and getattr(operands[1].form, "optional", False)
        )
        if adds_missing and isinstance(operands[0].form, Cells):
            operands = operands[0], structure.filled_in(self, operands[1], self.view(operands[0]))
        may_be_missing = any(getattr(each.form, "optional", False) for each in operands)
        return None if may_be_missing and not isinstance(form, Cells) else small_arrays.lower(self, op, operands, form)

    def _on_scalars(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        if isinstance(form, Fixed) or op.labels or not scalars.has_rule(op.function):
            return None
        return scalars.lower(self, op, operands, LoweredValue(form).number)

    def _on_whole_arrays(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
        if self.loops and (rule := decompositions.rule_for(op, operands)) and _is_numeric(form):
            self._save(_INNER_LOOP)
            return self._if_small(self.view(operands[0]).shape[0], decompositions.MOST_ROWS, rule, op, operands, form)
        if key_of(op.function) in reductions.PLACES and operands[0].is_array and not operands[0].is_complex:
            if not self.loops or not _is_numeric(form):
                raise Unsupported(reasons.describe(op))
            size = self.product(self.view(operands[0]).shape)
            return self._if_small(size, _MOST_SEARCHED, reductions.PLACES[key_of(op.function)], op, operands, form)
        if linalg.is_product(op, operands):
            if not self.loops:
                raise Unsupported("multiplies matrices")
            if (product := linalg.product(self, op, operands)) is not None:
                return product
        return elementwise.lower(self._case(op, operands, form), operands, form)

    def _case(self, op: Op, operands: Sequence[LoweredValue], form: Form) -> elementwise.Case:
        def by_python() -> LoweredValue:
            if callbacks.obstacle(self, op, operands, [form]) is not None:
                raise Unsupported(reasons.describe(op))
            return callbacks.lower(self, op, operands, [form])[1][0]

        return elementwise.Case(self, op, elementwise.dtype_of(form), bool(self.loops), by_python)

    def _if_small(
        self, size: Affine, most: int, rule: elementwise.Rule, op: Op, operands: Sequence[LoweredValue], form: Form
    ) -> LoweredValue:
        """Lower an op for small sizes, and call back into NumPy for those at which that is faster."""
        case, is_small = self._case(op, operands, form), self.compare(operator.le, self.spell(size), Const(most))
        result = callbacks.unless(self, is_small, partial(elementwise.applied, rule, case, operands), case.by_python)
        return elementwise.as_result(self, op, result, form)


def _is_numeric(form: Form) -> bool:
    return isinstance(form, (Number, Array, Cells))


def _needs_converting(lowered: LoweredValue, form: Form) -> bool:
    """A field has the form of all that its objects may hold, and a tuple may need a record."""
    if isinstance(lowered.form, Aggregate):
        return isinstance(form, Ref)
    if isinstance(lowered.form, Number) and isinstance(form, Number):
        return lowered.form.classes != form.classes
    if isinstance(lowered.form, Optional):
        return not isinstance(form, (Maybe, Record)) or isinstance(lowered.form.value.form, Number)
    return isinstance(lowered.form, Reference) and lowered.form != form


def _is_within(grid: Value, whole: Value) -> bool:
    while grid is not whole and grid.op is not None and grid.op.function is instructions.window:
        grid = grid.op.args[0]
    return grid is whole


def _loses_writes(op: Op, operands: Sequence[LoweredValue], result: Value, lowered: LoweredValue) -> bool:
    """Whether the kernel has made a copy where NumPy may give a view, in memory that is written."""
    if lowered.view is None or not operands or (base := operands[0].view) is None or is_backward(op):
        return False
    is_new = result.type.sites == {op.effects.allocates}  # though the argument may be what it made on the last trip
    is_written = not is_new and any(site.written for site in result.type.sites & op.args[0].type.sites)
    return is_written and lowered.view.dtype is base.dtype and not _is_within(lowered.view.grid, base.grid)
