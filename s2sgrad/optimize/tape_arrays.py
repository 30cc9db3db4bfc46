"""Give a derivative that is to be compiled again typed tapes: an array for each column, in place of a list of rows.

    tape = []                                  x_tape = np.empty(n)
    for i in range(n):                         for i in range(n):
        tape.append((x, c))            ->          x_tape[i] = x; c_tape[i] = c
    for x, c in reversed(tape): ...            for k in reversed(range(n)): x = x_tape[k]; c = c_tape[k]; ...

The next derivative then sees only loops that write and read arrays, which need no table of shadows and which kernels
take. Arrays whose shape may vary follow each other in one vector. An inner loop's tape is such arrays in turn.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import LAYOUT
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, is_call, recorders_in
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, If, Loop, Node, Region, Role, Try, Value, merges
from s2sgrad.ir.types import ARRAY, INERT, INT, PYTHON_NUMBERS, SCALAR, AllocationSite, Size, Type, join_all
from s2sgrad.rules.python.containers import with_room

_MEMORY = frozenset({AllocationSite(np.ndarray, written=True)})
_READS, _WRITES = Effects(reads=_MEMORY), Effects(writes=_MEMORY)
_MAKES = Effects(reads=_MEMORY, allocates=next(iter(_MEMORY)))
_FIRST_ROWS = 8


def _array_of(dtype: Any, shape: Sequence[Any]) -> Type:
    return Type(ARRAY, frozenset({np.dtype(dtype).type}), tuple(shape), _MEMORY)


class _Steps(Run):
    def integer(self, function: Any, *args: Value) -> Value:
        return self.make(function, args, INT)

    def item(self, holder: Value, index: Value, type: Type) -> Value:
        return self.make(operator.getitem, [holder, index], type, effects=_READS, rule=Role.INDEX)

    def tuple_of(self, items: Sequence[Value]) -> Value:
        return self.make(syntax.make_tuple, items, Type(INERT, cls=tuple))

    def new(self, maker: Any, type: Type, lengths: Sequence[Value], name: str | None = None) -> Value:
        (dtype,) = type.dtypes or [float]
        shape = lengths[0] if len(lengths) == 1 else self.tuple_of(lengths)
        return self.make(maker, [shape, *[Const(dtype)] * (dtype is not np.float64)], type, name, effects=_MAKES)

    def stand_in(self, type: Type) -> Value:
        """A value for a path that gives none. It is never read."""
        if type.only(SCALAR):
            return Const(min(type.dtypes or (), key=lambda cls: cls.__name__)(0))
        if type.only(ARRAY):
            return self.new(np.zeros, type, [Const(each if isinstance(each, int) else 0) for each in type.shape or ()])
        return self.tuple_of(list(map(self.stand_in, _items_of(type) or ())))


def _items_of(type: Type) -> list[Type] | None:
    """The types in a tuple of integers, such as a shape."""
    lengths = {site.length for site in type.sites}
    if type.object_class is not tuple or len(lengths) != 1 or None in lengths:
        return None
    positions = range(lengths.pop() or 0)
    items = [join_all(site.fields.get(n) or site.rest or Type(INERT) for site in type.sites) for n in positions]
    return items if all(item.only(SCALAR) and item.is_integer for item in items) else None


@dataclass
class _Trip:
    """Where a loop is in its tape, and what it carries in order to write that."""

    before: _Steps
    inside: _Steps
    position: Value
    count: Value | None
    """How many rows there will be, if that is known ahead."""
    carried: list[tuple[Value, Value, Value, Value]]
    """Each variable's initial value, its name in a trip, its next value and its final name."""

    def carry(self, initial: Value, step: Any) -> Value:
        """A new variable, which `step` takes from one trip to the next. Gives its final name."""
        current, final = initial.twin(), initial.twin()
        current.type = final.type = initial.type.widened()
        self.carried.append((initial, current, step(current), final))
        return final


class _Column:
    """How the values of one type lie on a tape."""

    types: list[Type]
    """Those of the arrays that hold them."""

    def write(self, trip: _Trip, value: Value, name: str | None) -> list[Value]:
        """Gives the arrays, as they are after the loop."""
        raise NotImplementedError

    def read(self, steps: _Steps, arrays: Iterator[Value], position: Value, type: Type) -> Value:
        raise NotImplementedError


class _Rows(_Column):
    """Numbers, or arrays of one shape. Python's integers go as floats, since one that only scales may be huge."""

    def __init__(self, type: Type) -> None:
        classes = type.dtypes or frozenset()
        dtype = np.result_type(*classes, *[float] * (int in classes))
        self._shape = type.shape or ()
        self.types = [_array_of(dtype, (Size(), *self._shape))]
        is_pythons = classes <= PYTHON_NUMBERS or type.is_integer
        self._cast = (
            next(cls for cls in (complex, float, int, bool) if cls in classes)
            if is_pythons and classes & PYTHON_NUMBERS
            else None
        )

    def write(self, trip: _Trip, value: Value, name: str | None) -> list[Value]:
        lengths = list(map(Const, self._shape))
        rows = trip.before.new(np.empty, self.types[0], [trip.count or Const(0), *lengths], name)

        def put(rows: Value) -> Value:
            if trip.count is None:
                args = [rows, trip.position, Const(1), Const(_FIRST_ROWS), *lengths]
                rows = trip.inside.make(with_room, args, rows.type, name, effects=_MAKES)
            trip.inside.do(operator.setitem, rows, trip.position, value, effects=_WRITES)
            return rows

        return [trip.carry(rows, put) if trip.count is None else put(rows)]

    def read(self, steps: _Steps, arrays: Iterator[Value], position: Value, type: Type) -> Value:
        item = steps.item(next(arrays), position, type)
        return item if self._cast is None else steps.make(self._cast, [item], type)


_INTEGERS = _Rows(Type(SCALAR, frozenset({np.int64}), ()))


class _Ragged(_Column):
    """Arrays of any shape: their elements, where each starts, and their lengths."""

    def __init__(self, type: Type) -> None:
        self._rank = type.rank or 0
        self.types = [_array_of(np.result_type(*type.dtypes or ()), [Size()]), *_INTEGERS.types * (1 + self._rank)]

    def write(self, trip: _Trip, value: Value, name: str | None) -> list[Value]:
        steps, found = trip.inside, list[Value]()
        shape = steps.make(syntax.Attribute("shape"), [value], Type(INERT, cls=tuple), "shape")
        lengths = [steps.integer(operator.getitem, shape, Const(axis)) for axis in range(self._rank)]
        size = reduce(lambda first, second: steps.integer(operator.mul, first, second), lengths)
        flat = (
            value if self._rank == 1 else steps.make(syntax.Method("flatten"), [value], self.types[0], effects=_MAKES)
        )

        def advance(start: Value) -> Value:
            stop = steps.integer(operator.add, start, size)

            def put(elements: Value) -> Value:
                wanted = steps.integer(operator.mul, size, trip.count or Const(_FIRST_ROWS))
                elements = steps.make(with_room, [elements, start, size, wanted], elements.type, name, effects=_MAKES)
                span = steps.make(slice, [start, stop, Const(None)], Type(INERT, cls=slice))
                steps.do(operator.setitem, elements, span, flat, effects=_WRITES)
                return elements

            found.append(trip.carry(trip.before.new(np.empty, self.types[0], [Const(0)], name), put))
            found.extend(_INTEGERS.write(trip, start, name and f"{name}_starts"))
            return stop

        trip.carry(Const(0, name="used"), advance)
        return [
            *found,
            *(each for length in lengths for each in _INTEGERS.write(trip, length, name and f"{name}_lengths")),
        ]

    def read(self, steps: _Steps, arrays: Iterator[Value], position: Value, type: Type) -> Value:
        elements = next(arrays)
        start, *lengths = (steps.item(next(arrays), position, INT) for _ in range(1 + self._rank))
        size = reduce(lambda first, second: steps.integer(operator.mul, first, second), lengths)
        span = steps.make(slice, [start, steps.integer(operator.add, start, size), Const(None)], Type(INERT, cls=slice))
        flat = steps.item(elements, span, self.types[0])
        if self._rank == 1:
            return flat
        own = steps.make(syntax.Method("copy"), [flat], flat.type, effects=_MAKES)  # a reshape may be a view or a copy
        return steps.make(syntax.Method("reshape"), [own, *lengths], type, effects=_READS)


class _Tuple(_Column):
    def __init__(self, items: list[Type]) -> None:
        self._count, self.types = len(items), _INTEGERS.types * len(items)

    def write(self, trip: _Trip, value: Value, name: str | None) -> list[Value]:
        items = (trip.inside.integer(operator.getitem, value, Const(n)) for n in range(self._count))
        return [array for item in items for array in _INTEGERS.write(trip, item, name)]

    def read(self, steps: _Steps, arrays: Iterator[Value], position: Value, type: Type) -> Value:
        return steps.tuple_of([steps.integer(int, steps.item(next(arrays), position, INT)) for _ in range(self._count)])


class _Layout(_Tuple):
    """An array of which the sweep needs only the shape, such as a buffer that it makes zeros for."""

    def __init__(self, type: Type) -> None:
        super().__init__([INT] * (type.rank or 0))

    def write(self, trip: _Trip, value: Value, name: str | None) -> list[Value]:
        return super().write(
            trip, trip.inside.make(syntax.Attribute("shape"), [value], Type(INERT, cls=tuple), "shape"), name
        )

    def read(self, steps: _Steps, arrays: Iterator[Value], position: Value, type: Type) -> Value:
        return steps.new(np.empty, type, [super().read(steps, arrays, position, type)])


def _column_for(type: Type, storage: AdjointStorage, *, is_read: bool) -> _Column | None:
    if (items := _items_of(type)) is not None:
        return _Tuple(items)
    if not type.dtypes or type.if_empty or storage.by_identity(type.sites):
        return None
    if type.only(SCALAR):
        has_one_precision = len({np.dtype(cls) for cls in type.dtypes if cls not in (int, bool)}) <= 1
        return _Rows(type) if has_one_precision else None
    if not (type.only(ARRAY) and type.rank and len(type.dtypes) == 1):
        return None
    if not is_read:
        return _Layout(type)
    return _Rows(type) if all(isinstance(length, int) for length in type.shape or ()) else _Ragged(type)


def keep_tapes_in_arrays(function: Region, storage: AdjointStorage) -> Region:
    """A tape stays a list if it holds an object, or an array whose identity matters."""
    return _Rewriter(function, storage).region(function)


def _read_later(function: Region, recorders: Mapping[Value, Loop]) -> set[Value]:
    """The values on tapes of which a sweep needs more than the shape."""
    nodes = list(function.walk())
    used = {result for node in nodes for region in node.regions for result in region.results}
    used.update(arg for node in nodes for arg in node.args[is_call(node, np.zeros_like, *LAYOUT) :])
    replays = (node for node in nodes if isinstance(node, Loop) and node.tape in recorders)
    pairs = (pair for loop in replays for pair in zip(recorders[loop.tape].recorded, loop.replayed, strict=True))
    return {recorded for recorded, replayed in pairs if replayed in used}


class _Rewriter:
    def __init__(self, function: Region, storage: AdjointStorage) -> None:
        self._storage = storage
        self._every = recorders_in(function)
        self._recorders: dict[Value, Loop] = {}
        """For each name of a tape that becomes arrays, the loop that records it."""
        self._columns: dict[object, list[_Column]] = {}
        self._parts: dict[Value, list[Value]] = {}
        """For each such name: the number of its rows, and its arrays."""
        self._read = _read_later(function, self._every)
        self._find_tapes(function)
        sources: dict[Value, list[Value]] = {}
        for target, source in (pair for node in function.walk() for pair in merges(node)):
            sources.setdefault(target, []).append(source)
        self._stored = [value for loop in self._recorders.values() for value in loop.recorded]
        """The values that must have a value on every path, since they may be written to an array."""
        for value in self._stored:
            self._stored += sources.pop(value, ())

    def _find_tapes(self, region: Region) -> None:
        """An inner loop comes first, since its arrays are among the columns of the outer one."""
        for node in region.nodes:
            for inner in node.regions:
                self._find_tapes(inner)
            if isinstance(node, Loop) and node.records:
                pairs = [(type, value in self._read) for value in node.recorded for type in self._types_of(value)]
                if None not in (columns := [_column_for(type, self._storage, is_read=flag) for type, flag in pairs]):
                    self._columns[node.key] = list(filter(None, columns))
                    self._recorders |= {name: node for name, loop in self._every.items() if loop is node}

    def _types_of(self, value: Value) -> list[Type]:
        if value not in self._recorders:
            return [value.type]
        return [INT, *(type for column in self._columns[self._recorders[value].key] for type in column.types)]

    def _defined(self, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in filter(self._recorders.__contains__, values):
            self._parts[value] = [Value(type, value.name) for type in self._types_of(value)]
        return self._spelled(values)

    def _spelled(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(part for value in values for part in self._parts.get(value, [value]))

    def _passed(self, steps: _Steps, sources: Sequence[Value], targets: Sequence[Value]) -> tuple[Value, ...]:
        def parts(source: Value, target: Value) -> Sequence[Value]:
            if source is UNDEFINED and (target in self._recorders or target in self._stored):
                return list(map(steps.stand_in, self._types_of(target)))
            return self._spelled([source])

        return tuple(part for pair in zip(sources, targets, strict=True) for part in parts(*pair))

    def region(self, region: Region) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            nodes += self._loop(node) if isinstance(node, Loop) else [self._branch(node)]
        return replace(region, nodes=tuple(nodes))

    def _branch(self, node: Node) -> Node:
        node = node.map_regions(self.region)
        if not isinstance(node, (If, Try)):
            return node  # type: ignore[no-any-return]
        arms = []
        for arm in node.regions:
            results = self._passed(steps := _Steps(node), arm.results, node.results)
            arms.append(Region((*arm.nodes, *steps.nodes), results, arm.params))
        return replace(node, regions=tuple(arms), results=self._defined(node.results))

    def _loop(self, loop: Loop) -> list[Node]:
        before, start, end = _Steps(loop), _Steps(loop), _Steps(loop)
        sequence, tape, item, replayed, names = loop.sequence, loop.tape, loop.item, self._defined(loop.replayed), {}
        if tape in self._recorders:
            count, *arrays = self._parts[tape]
            if sequence is UNDEFINED:
                sequence, item = before.make(range, [count], Type(INERT, cls=range)), Value(INT, "row")
            position, own = _position(start, sequence, item), iter(arrays)
            for value, column in zip(replayed, self._columns[self._recorders[tape].key], strict=False):
                names[value] = column.read(start, own, position, value.type)
                names[value].name = value.name
            for value in filter(self._parts.__contains__, loop.replayed):
                self._parts[value] = [names[part] for part in self._parts[value]]
            tape, replayed = UNDEFINED, ()
        body = self.region(replace(loop.body, params=())).substitute(names)
        initial = self._passed(before, loop.initial, loop.carried)
        following = self._passed(end, body.results[: len(initial)], loop.carried)
        recorded, results, added = self._spelled(body.results[len(initial) :]), loop.results, []
        if loop.records and results[-1] in self._recorders:
            added = self._record(loop, sequence, item, recorded, before, end)
            recorded, results = (), loop.final
        initials, currents, nexts, finals = zip(*added, strict=True) if added else ((),) * 4
        params = item, *loop.carried, *currents, *replayed
        body = Region((*start.nodes, *body.nodes, *end.nodes), (*following, *nexts, *recorded), params)
        args, records = (sequence, tape, *initial, *initials), len(results) > len(initial)
        results = *loop.final, *finals, *results[len(initial) :]
        return [*before.nodes, replace(loop, args=args, regions=(body,), results=results, records=records)]

    def _record(
        self, loop: Loop, sequence: Value, item: Value, values: Sequence[Value], before: _Steps, end: _Steps
    ) -> list[tuple[Value, Value, Value, Value]]:
        if sequence.type.cls is range and not loop.conditional:
            count = before.integer(len, sequence)
            trip = _Trip(before, end, _position(end, sequence, item), count, [])
        else:
            trip = _Trip(before, end, UNDEFINED, None, [])
            count = trip.carry(Const(0, name="rows"), lambda row: end.integer(operator.add, row, Const(1)))
            trip.position = trip.carried[0][1]
        pairs = zip(values, self._columns[loop.key], strict=True)
        arrays = [column.write(trip, value, f"{value.name}_tape" if value.name else "tape") for value, column in pairs]
        self._parts[loop.results[-1]] = [count, *(array for each in arrays for array in each)]
        return trip.carried


def _position(steps: _Steps, sequence: Value, item: Value) -> Value:
    """Which trip of a loop over a range has this item."""
    made = sequence.op
    if made is not None and made.function is range and len(made.args) < 3:
        return item if len(made.args) == 1 else steps.integer(operator.sub, item, made.args[0])
    start, step = (steps.integer(syntax.Attribute(name), sequence) for name in ("start", "step"))
    return steps.integer(operator.floordiv, steps.integer(operator.sub, item, start), step)
