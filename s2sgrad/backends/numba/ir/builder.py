"""Write the nodes of a kernel, in which every value has one machine type and every conversion is spelled out."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar, cast

import numpy as np

from s2sgrad.analysis.affine import ZERO, Affine, Equalities, Length, Unknown
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, is_length, literal, storage_of, variable
from s2sgrad.backends.numba.routines import checks, complex_math, instructions, pools, vector_math
from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import (
    LARGEST_WHOLE,
    NUMPY,
    TAGS,
    Array,
    Cells,
    Extent,
    Fixed,
    Form,
    Number,
    Range,
    Record,
    Unsupported,
)
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, UNDEFINED, Const, Effects, Loop, Node, Op, Region, Statement, Value, defining
from s2sgrad.ir.types import AllocationSite

_MEMORY = AllocationSite(np.ndarray, written=True)
READS, WRITES = Effects(reads=frozenset({_MEMORY})), Effects(writes=frozenset({_MEMORY}))
ALLOCATES, ACTS = Effects(allocates=_MEMORY), Effects(observable=True)
RAISES = Effects(raises=True)
DEOPTIMIZES = Effects(raises=True)
"""The effects of an op that may raise `Deoptimize`. It is told from `RAISES` by identity."""
SOLVES = Effects(raises=True, writes=WRITES.writes)
"""The effects of an op that overwrites the grids that it is given, and may raise `Deoptimize`."""
CALLS_BACK = Effects(raises=True, allocates=_MEMORY)
"""The effects of an op that has Python compute an array, and raises `Deoptimize` if that fails."""
CALLS_OUT = Effects(reads=READS.reads, writes=WRITES.writes, raises=True, observable=True)
"""The effects of an op that has Python do anything. All that comes before it is done by then."""
_OBJECTS = frozenset({AllocationSite(object, written=True)})
READS_OBJECTS = Effects(reads=_OBJECTS, raises=True)
CHANGES_OBJECTS = Effects(reads=_OBJECTS, writes=_OBJECTS, raises=True, observable=True)
DEOPTIMIZES_LATER = Effects()
"""The effects of an op that may raise `Deoptimize` once its loop is over. Passes take it to be pure."""
CHECKS_LATER = Effects(raises=True)
"""The same for a check, which must stay even if nothing reads its result."""
EXACT = (np.bool_, np.int64, np.float64, np.complex128)
"""The classes of Python's own literals."""
UNBOUNDED = 2**63
"""The bound of a Python integer that passed its checks. No run is long enough to count from there to overflow."""

_T = TypeVar("_T")


def deoptimizes(op: Op) -> bool:
    return any(op.effects is each for each in (DEOPTIMIZES, DEOPTIMIZES_LATER, CHECKS_LATER, SOLVES, CALLS_BACK))


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None
        self.statement: Statement | None = None
        self.lowered: dict[Value, LoweredValue] = {}
        """What holds each value of the derivative."""
        self.bounds: dict[Value, int] = {}
        """For integers, a limit to the absolute value."""
        self.floors: dict[Unknown, int] = {}
        """For integers, the least that they can be."""
        self.sums: dict[Value, Affine] = {}
        self.equalities = Equalities()
        self.fresh: dict[Value, View] = {}
        """The grids that the kernel makes."""
        self.dense: set[Value] = set()
        """Other grids whose rows follow each other."""
        self.unsure: set[Unknown] = set()
        """The lengths that NumPy's own ops decide, and that may well turn out to be 1."""
        self.memory = variable(object, "memory")
        self._written: dict[Hashable, tuple[int, Node, Any]] = {}

    @contextmanager
    def into(self, nodes: list[Node]) -> Iterator[list[Node]]:
        """Write to another list of nodes, outside which the lengths that are checked meanwhile are not known."""
        outer = self.nodes, self.origin, self.statement, self.equalities
        self.nodes, self.equalities = nodes, Equalities(self.equalities)
        try:
            yield nodes
        finally:
            self.nodes, self.origin, self.statement, self.equalities = outer

    def _once(self, key: Hashable, write: Callable[[], _T]) -> _T:
        """What `write` gave before, if the node with which it ended is still among the present ones."""
        position, last, result = self._written.get((id(self.nodes), key), (len(self.nodes), None, None))
        if position >= len(self.nodes) or self.nodes[position] is not last:
            count, result = len(self.nodes), write()
            if len(self.nodes) > count:
                self._written[id(self.nodes), key] = len(self.nodes) - 1, self.nodes[-1], result
        return cast(_T, result)

    def do(self, function: Any, args: Sequence[Value], effects: Effects, results: tuple[Value, ...] = ()) -> None:
        op = Op(
            function=function,
            args=tuple(args),
            results=results,
            effects=effects,
            origin=self.origin,
            statement=self.statement,
        )
        self.nodes.append(defining(op))

    def call(self, cls: type, function: Any, *args: Value, effects: Effects = PURE, name: str | None = None) -> Value:
        result = variable(cls, name)
        self.do(function, args, effects, (result,))
        return result

    @contextmanager
    def repeating(self, counter: Value, function: Any, *args: Value) -> Iterator[None]:
        """`for counter in function(*args)`, a loop that passes nothing from trip to trip but through memory."""
        with self.into([]) as nodes:
            yield
        body = Region(tuple(nodes), (), (counter,))
        sequence = self.call(range, function, *args)
        self.nodes.append(Loop(args=(sequence, UNDEFINED), regions=(body,), origin=self.origin))

    def tuple_of(self, items: Sequence[Value]) -> Value:
        return self.call(tuple, syntax.make_tuple, *items)

    # Checks

    def check(self, cls: type, function: Any, *args: Value) -> Value:
        """Call a function that may raise `Deoptimize`."""
        return self.call(cls, function, *args, effects=DEOPTIMIZES)

    def require(self, condition: Value, error: type[Exception] = Deoptimize) -> None:
        if literal(condition) is not True:
            self.do(instructions.require, [condition, Const(error)], DEOPTIMIZES if error is Deoptimize else RAISES)

    def compare(self, function: Any, first: Value, second: Value) -> Value:
        if isinstance(first, Const) and isinstance(second, Const):
            return Const(bool(function(first.value, second.value)))
        return self.call(np.bool_, function, first, second)

    def require_between(self, value: Value, low: int, high: int) -> None:
        self.require(self.compare(operator.ge, value, Const(low)))
        self.require(self.compare(operator.le, value, Const(high)))

    def require_exact(self, integer: Value) -> None:
        """Check at run time that a float can stand for the integer."""
        if self.bound(integer) > LARGEST_WHOLE:
            self.require_between(integer, -LARGEST_WHOLE, LARGEST_WHOLE)

    def require_natural(self, number: Affine) -> None:
        if not self.is_natural(number):
            unknowns, least = number - number.constant, Const(-number.constant)
            self._once(
                (operator.ge, number), lambda: self.require(self.compare(operator.ge, self.spell(unknowns), least))
            )

    def equate(self, first: Affine, second: Affine) -> None:
        """Leave it to Python if two lengths differ, since NumPy then raises or stretches one."""
        if self.equalities.simplest(first - second).literal:
            raise Unsupported("combines arrays whose shapes do not fit")
        if self.equalities.learn(first, second):
            condition = self.compare(operator.eq, self.spell(first), self.spell(second))
            self.nodes.append(
                SameLength(
                    function=instructions.require,
                    args=(condition, Const(Deoptimize)),
                    effects=DEOPTIMIZES,
                    origin=self.origin,
                    lengths=(first, second),
                )
            )

    # Integers

    def integer(self, function: Any, *args: Value) -> Value:
        """Arithmetic on tags and positions, which cannot overflow."""
        if all(isinstance(arg, Const) for arg in args) and function is not instructions.clamped:
            return Const(function(*map(literal, args)))
        if function is operator.mul and any(literal(arg) in (0, 1) for arg in args):
            constant, other = sorted(args, key=lambda arg: not isinstance(arg, Const))
            return other if literal(constant) else constant
        return self.call(np.int64, function, *args)

    def bound(self, value: Value) -> int:
        if isinstance(value, Const):
            return abs(int(value.value))
        cls = storage_of(value)
        return self.bounds.get(value, 1 if cls is np.bool_ else min(2 ** (8 * np.dtype(cls).itemsize), UNBOUNDED))

    def bounded(self, value: Value, bound: int) -> Value:
        self.bounds[value] = min(bound, UNBOUNDED)
        return value

    def affine(self, value: Value) -> Affine:
        return Affine(int(value.value)) if isinstance(value, Const) else self.sums.get(value) or Affine.of(value)

    def natural(self, function: Any, *args: Value) -> Affine:
        """Arithmetic on positions whose result cannot be negative."""
        result = self.integer(function, *args)
        if not isinstance(result, Const):
            self.floors[result] = 0
        return self.affine(result)

    def floor(self, number: Affine) -> int | None:
        least = number.constant
        for unknown, factor in number.terms:
            own = 0 if is_length(unknown) else self.floors.get(unknown)
            if own is None or factor < 0:
                return None
            least += factor * own
        return least

    def is_natural(self, number: Affine) -> bool:
        return (least := self.floor(number)) is not None and least >= 0

    def spell(self, number: Affine) -> Value:
        return self._once(number, lambda: self._spell(number))

    def _spell(self, number: Affine) -> Value:
        terms = [(self._unknown(unknown), factor) for unknown, factor in number.terms]
        if number.constant:
            terms.append((Const(abs(number.constant)), 1 if number.constant > 0 else -1))
        total: Value = Const(0)
        for value, factor in sorted(terms, key=lambda term: term[1] < 0):
            term = self.integer(operator.mul, Const(abs(factor)), value)
            is_first = factor > 0 and literal(total) == 0
            total = term if is_first else self.integer(operator.add if factor > 0 else operator.sub, total, term)
        if not isinstance(total, Const):
            self.sums.setdefault(total, number)
        return total

    def _unknown(self, unknown: Unknown) -> Value:
        return self.measure(unknown.grid, "shape", unknown.axis) if isinstance(unknown, Length) else unknown

    def product(self, lengths: Sequence[Affine]) -> Affine:
        def times(first: Affine, second: Affine) -> Affine:
            if first.literal is not None:
                return second * first.literal
            if second.literal is not None:
                return first * second.literal
            return self.natural(operator.mul, self.spell(first), self.spell(second))

        return reduce(times, lengths, Affine(1))

    # Numbers

    def cast(self, value: Value, cls: type) -> Value:
        """A number as another class. An integer that does not fit is left to Python."""
        own = storage_of(value)
        if issubclass(own, np.complexfloating) and not issubclass(cls, (np.complexfloating, np.bool_)):
            raise Unsupported("takes a complex number for a real one")
        narrows = issubclass(cls, np.integer) and not np.can_cast(own, cls)
        if isinstance(value, Const) and not narrows:
            with np.errstate(over="ignore"):
                converted = cls(value.value)
            return Const(converted.item() if cls in EXACT else converted)
        if own is cls:
            return value
        if cls is np.bool_:
            return self.call(cls, operator.ne, value, Const(0))
        if narrows and issubclass(own, np.floating):
            return self.cast(self.whole(value), cls)
        if narrows:
            self.require_between(value, np.iinfo(cls).min, np.iinfo(cls).max)
        result = self.call(cls, cls, value)
        return self.bounded(result, self.bound(value)) if issubclass(cls, np.integer) else result

    def whole(self, value: Value) -> Value:
        """`int(value)`, for a float. A huge one is left to Python."""
        self.require(self.compare(operator.lt, self.call(storage_of(value), abs, value), Const(checks.WHOLE_LIMIT)))
        return self.call(np.int64, checks.whole, value)

    def apply(self, cls: type, function: Any, *args: Value) -> Value:
        """A kernel widens Booleans and small integers, which NumPy wraps."""
        result = self.call(cls, function, *args, effects=DEOPTIMIZES_LATER if function in vector_math.LIMITED else PURE)
        return result if cls is np.int64 or issubclass(cls, np.inexact) else self.call(cls, cls, result)

    def stored(self, lowered: LoweredValue, cls: type) -> Value:
        return lowered.value if lowered.number.storage is cls else self.cast(lowered.value, cls)

    def position(self, lowered: LoweredValue) -> Affine:
        if not isinstance(lowered.form, Number) or not issubclass(lowered.form.storage, np.integer):
            raise Unsupported("uses an index or a length that is not an integer")
        return self.affine(self.stored(lowered, np.int64))

    def joint_tag(self, operands: Sequence[LoweredValue]) -> Value:
        tags = [operand.tag for operand in operands]
        fixed = reduce(operator.or_, (tag.value for tag in tags if isinstance(tag, Const)), 0)
        varying = [tag for tag in tags if not isinstance(tag, Const)]
        if fixed or not varying:
            varying.append(Const(fixed))
        return reduce(lambda a, b: self.integer(operator.or_, a, b), varying)

    def are_python(self, operands: Sequence[LoweredValue]) -> Value:
        """Whether none of these is a NumPy scalar."""
        if any(all(TAGS[cls] & NUMPY for cls in each.number.classes) for each in operands):
            return Const(False)
        return self.compare(operator.lt, self.joint_tag(operands), Const(NUMPY))

    # Grids

    def measure(self, grid: Value, attribute: str, axis: int) -> Value:
        whole = self._once((grid, attribute), lambda: self.call(tuple, syntax.Attribute(attribute), grid))
        return self._once((whole, axis), lambda: self.call(np.int64, operator.getitem, whole, Const(axis)))

    def shape_of(self, lengths: Sequence[Affine]) -> Value:
        return self.tuple_of(list(map(self.spell, lengths)))

    def allocate(self, dtype: type, shape: Sequence[Affine]) -> View:
        args = unchosen_pool(), Const(dtype), self.shape_of(shape)
        grid = self.call(np.ndarray, pools.empty, *args, effects=ALLOCATES)
        self.fresh[grid] = View.of(grid, dtype, shape)
        return self.fresh[grid]

    def is_dense(self, view: View) -> bool:
        """Whether its elements are known to follow each other in memory, row by row."""
        return view.is_whole and (view.grid in self.fresh or view.grid in self.dense)

    def index_of(self, view: View, position: Sequence[Affine]) -> Value:
        """The index in its grid of one element of a view."""
        index = [self.spell(t.start if t.axis is None else position[t.axis] * t.step + t.start) for t in view.tracks]
        return index[0] if len(index) == 1 else self.tuple_of(index)

    def load(self, view: View, position: Sequence[Affine] = ()) -> Value:
        return self.call(view.dtype, operator.getitem, view.grid, self.index_of(view, position), effects=READS)

    def store(self, view: View, position: Sequence[Affine], new: Value, function: Any = operator.setitem) -> None:
        self.do(function, [view.grid, self.index_of(view, position), new], WRITES)

    def layout_of(self, view: View) -> tuple[Affine, list[Affine]]:
        """How many elements into its grid a view starts, and its strides."""
        offset, strides = ZERO, [ZERO] * view.rank
        for axis, track in enumerate(view.tracks):
            stride = self.affine(self.measure(view.grid, "strides", axis))
            offset += self.affine(self.integer(operator.mul, self.spell(track.start), self.spell(stride)))
            if track.axis is not None:
                strides[track.axis] += stride * track.step
        return offset, strides

    def window(self, view: View, offset: Affine, shape: Sequence[Affine], strides: Sequence[Affine] = ()) -> View:
        """A grid of its own for some elements of the view's grid."""
        axes = [self.shape_of(shape), *([self.shape_of(strides)] if strides else [])]
        grid = self.call(np.ndarray, instructions.window, view.grid, self.spell(offset), *axes)
        self.dense.update([] if strides else [grid])
        return View.of(grid, view.dtype, shape)

    def grid_of(self, view: View) -> Value:
        if view.is_whole:
            return view.grid
        offset, strides = self.layout_of(view)
        along_last = [track for track in view.tracks if track.axis == view.rank - 1]
        if len(along_last) != 1 or view.tracks[-1][1:] != (1, view.rank - 1):
            return self.window(view, offset, view.shape, strides).grid
        axes = self.shape_of(view.shape), self.shape_of(strides[:-1])
        return self.call(np.ndarray, instructions.window, view.grid, self.spell(offset), *axes)

    def view(self, array: LoweredValue) -> View:
        """A small array that is held as scalars is copied to memory."""
        if array.view is not None:
            return array.view
        if not isinstance(array.form, Cells):
            raise Unsupported("takes for an array what is none")
        view = self.allocate(array.form.dtype, list(map(Affine, array.form.shape)))
        for position, cell in zip(np.ndindex(array.form.shape), array.parts, strict=True):
            self.store(view, list(map(Affine, position)), cell)
        return view

    def cells(self, array: LoweredValue, shape: tuple[int, ...]) -> tuple[Value, ...]:
        """The elements, as they are now, of an array that must turn out to have this shape."""
        if array.view is None:
            return array.parts
        self.require_shape(array.view, shape)
        return tuple(self.load(array.view, list(map(Affine, position))) for position in np.ndindex(shape))

    def require_shape(self, view: View, shape: tuple[int, ...]) -> None:
        for length, fixed in zip(view.shape, shape, strict=True):
            self.require(self.compare(operator.eq, self.spell(length), Const(fixed)))

    def convert(self, lowered: LoweredValue, form: Form) -> tuple[Value, ...]:
        """The parts of a value where it merges with others. Zeros stand in for one that is missing."""
        if isinstance(form, Fixed):
            return ()
        if isinstance(lowered.form, Fixed) and not isinstance(form, Record):
            if lowered.form.value is not None and lowered.form.value is not False:
                raise Unsupported("uses what is no number as one")
            if isinstance(form, Array):
                shape = self.tuple_of([Const(instructions.MISSING)] * form.rank)
                return (self.call(np.ndarray, instructions.grid_at, Const(0), Const(form.dtype), shape),)
            return tuple(self.cast(Const(isinstance(form, Range)), cls) for cls in form.parts)
        if isinstance(form, Extent) and form.is_one:
            self.equate(self.position(lowered), Affine(1))
            return ()
        if isinstance(form, Number):
            if form.is_float and form.limits and not lowered.number.is_float:
                self.require_exact(lowered.value)
            value = self.cast(self._narrowed(lowered, form), form.storage)
            return (value, lowered.tag) if form.is_tagged else (value,)
        if (
            isinstance(form, Record)
            and isinstance(lowered.form, Aggregate)
            and len(lowered.form.items) == len(form.items)
        ):
            return tuple(
                part for pair in zip(lowered.form.items, form.items, strict=True) for part in self.convert(*pair)
            )
        if isinstance(form, Record) and isinstance(lowered.form, Fixed):
            return tuple(part for item in form.items for part in self.convert(lowered, item))
        if (
            isinstance(form, Cells)
            and lowered.view
            and (lowered.view.dtype, lowered.rank) == (form.dtype, len(form.shape))
        ):
            return self.cells(lowered, form.shape)
        if isinstance(form, Array) and lowered.is_array:
            view = self.view(lowered)
            if (view.dtype, view.rank) == (form.dtype, form.rank):
                self.require_lengths(view, () if form.optional else form.lengths)
                return (self.grid_of(view),)
        if lowered.form != form:
            raise Unsupported("has a variable that holds values of different kinds")
        return lowered.parts

    def _narrowed(self, number: LoweredValue, form: Number) -> Value:
        """A number that may be real or complex is real where the form that it takes says so."""
        if not number.is_complex or form.is_complex or form.classes.isdisjoint(number.number.classes):
            return number.value
        return self.call(np.finfo(number.number.storage).dtype.type, complex_math.real, number.value)

    def require_lengths(self, view: View, fixed: Sequence[int | None]) -> None:
        for length, expected in zip(view.shape, fixed, strict=False):
            if expected is not None:
                self.equate(length, Affine(expected))


@dataclass(frozen=True, eq=False, kw_only=True)
class LateCheck(Op):
    """A check that may as well come after the code that follows it, which is safe to run either way."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SameLength(Op):
    """The check that two lengths are equal."""

    lengths: tuple[Affine, Affine]


def unchosen_pool() -> Value:
    """A constant that stands for the pool of one allocation, until the pass `choose_pools` has chosen it."""
    return Const(None, name="pool")
