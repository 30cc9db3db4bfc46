"""Rewrite a run of nodes as the body of a kernel: its inputs, its branches, its loops and its tapes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.aliases import Edge
from s2sgrad.backends.numba.ir.builder import ACTS, ALLOCATES, READS, unchosen_pool
from s2sgrad.backends.numba.ir.values import INTEGER, Aggregate, LoweredValue, assemble, literal, variable, variables
from s2sgrad.backends.numba.lower import dispatch
from s2sgrad.backends.numba.lower.layouts import Layouts
from s2sgrad.backends.numba.routines import instructions, machine, pools
from s2sgrad.backends.numba.runtime.forms import (
    LARGEST_INPUT,
    Array,
    Cells,
    Fixed,
    Form,
    Items,
    Number,
    Range,
    Record,
    Unsupported,
    form_of,
)
from s2sgrad.backends.numba.runtime.tapes import Layout, Stored
from s2sgrad.ir.nodes import UNDEFINED, Const, If, Loop, Node, Op, Region, Role, Try, Value, throws
from s2sgrad.ir.types import SCALAR
from s2sgrad.runtime.provenance import package_of


def _takes_as_array(node: Node, items: Value) -> bool:
    """Whether an array copied from a list beforehand would serve this node as the list does."""
    if not isinstance(node, Op):
        return items not in (*node.args, *(value for region in node.regions for value in region.results))
    if items not in node.args:
        return node.effects.writes.isdisjoint(items.type.sites)
    if node.function is operator.getitem:
        return node.args[1].type.only(SCALAR)
    converts = package_of(getattr(node.function, "__module__", None) or "") == "numpy"
    is_kept = any(site.written for result in node.results for site in result.type.sites)
    return node.function is len or (converts and not is_kept and not node.effects.writes)


class Lowering(dispatch.Operations):
    def __init__(self, nodes: Sequence[Node], layouts: Layouts, describing: Mapping[Value, Op], *, once: bool) -> None:
        """The ops in `describing` only give an array another shape or an index a name, so they are run again inside."""
        super().__init__(layouts)
        self.describing, self.once = describing, once
        self._code = Region(tuple(nodes))
        self.outside = self._code.free
        self.inputs: dict[Value, tuple[Form, list[Value]]] = {}
        """The form of each, and the parameters of the kernel that it comes in."""
        self.prologue: list[Node] = []
        self.sunk: list[Op] = []
        self.taped: list[Edge] = []

    def lower(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._node(node)

    # Values

    def get(self, value: Value) -> LoweredValue:
        if value not in self.lowered:
            with self.into(self.prologue):
                self.lowered[value] = self._from_outside(value)
        return self.lowered[value]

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
        form = form_of(value.type) if value in self.layouts.settled.targets else self._input_form(value)
        return LoweredValue(form) if isinstance(form, Fixed) else self._input(value, form)

    def _input_form(self, value: Value) -> Form:
        """The user's own code may read it later, even where an adjoint reads it first."""
        try:
            return self.layouts.form_of(value, tracked=True)
        except Unsupported:
            return self.form(value)

    def _input(self, value: Value, form: Form) -> LoweredValue:
        params: list[Value] = []
        self.inputs[value] = form, params
        lowered = self._enter(form, value.name, params)
        if value.type.is_natural and isinstance(form, Number):
            self.floors[lowered.value] = 0
        if value in self.layouts.made and value not in self.layouts.ones:
            self.doubt_lengths(lowered.view, value)
        self.note_sites(lowered, value)
        return lowered

    def apart(self) -> set[frozenset[Value]]:
        """Pairs of given grids that are taken to share no memory, whatever their sites. Each call checks them."""
        grids = {value: self.lowered[value].view for value in self.inputs if value in self.layouts.siblings}
        pairs = itertools.combinations([(value, view.grid) for value, view in grids.items() if view is not None], 2)
        return {frozenset((a, b)) for (first, a), (second, b) in pairs if second in self.layouts.siblings[first]}

    def _enter(self, form: Form, name: str | None, params: list[Value]) -> LoweredValue:
        if isinstance(form, Record):
            return LoweredValue(Aggregate(form.cls, tuple(self._enter(item, name, params) for item in form.items)))
        parts = variables(form, name)
        if isinstance(form, Array):
            given = [*parts, *[variable(np.bool_, f"has_{name or 'array'}")] * form.optional]
            params += given
            return assemble(form, [self.call(np.ndarray, instructions.grid, *given, name=name)])
        params += parts
        if isinstance(form, Range) or (isinstance(form, Number) and form.classes <= {int, bool}):
            for part in parts:
                self.bounded(part, LARGEST_INPUT)
        return assemble(form, parts)

    def _admit_items(self, op: Op) -> None:
        """A list of numbers that is read by position comes in as an array, if that copy is made only once."""
        if op.function is not operator.getitem or op.rule is not Role.LOAD or not (self.once and self.loops):
            return
        holder, key = op.args
        if holder in self.lowered or holder not in self.outside or holder.type.object_class not in (list, tuple):
            return
        item = self.form(op.result)
        if key.type.known is None and isinstance(item, Number) and len(item.classes) == 1 and not item.boxed:
            if not all(_takes_as_array(node, holder) for node in self._code.walk()):
                raise Unsupported("changes a list that it also reads, or uses it as a whole")
            with self.into(self.prologue):
                self.lowered[holder] = self._input(holder, Items(item.storage, 1, (None,)))

    def _define(self, values: Sequence[Value]) -> tuple[list[Form], list[Value]]:
        """Their forms, and all their parts."""
        forms = list(map(self.form, values))
        flat: list[Value] = []
        for value, form in zip(values, forms, strict=True):
            parts = variables(form, value.name)
            self.lowered[value] = assemble(form, parts)
            flat += parts
        return forms, flat

    def _merged(self, sources: Sequence[Value], forms: Sequence[Form]) -> list[Value]:
        pairs = zip(sources, forms, strict=True)
        return [part for source, form in pairs if form.parts for part in self.convert(self.get(source), form)]

    # Nodes

    def _region(self, region: Region) -> Sequence[Value]:
        """Lower its nodes, and give its results. A region that raises is left to Python, with its message."""
        if throws(region):
            self.require(Const(False))
            return [UNDEFINED] * len(region.results)
        self.lower(region.nodes)
        return region.results

    def _node(self, node: Node) -> None:
        self.origin, self.statement = node.origin or self.origin, node.statement
        self.culprit, tracked = self.origin, self.tracked
        self.tracked &= node.mirror is None and not (node.statement is not None and node.statement.undone)
        if isinstance(node, Op):
            self._admit_items(node)
            self.op(node)
        elif isinstance(node, If):
            self._if(node)
        elif isinstance(node, Loop):
            self._loop(node)
        else:
            raise Unsupported("holds a `try` or a `with`" if isinstance(node, Try) else "defines a function")
        self.tracked = tracked

    def _if(self, node: If) -> None:
        condition = self.stored(self.get(node.condition), np.bool_)
        changed = self._changed_in(node)
        before, lowered = {key: self.lowered[key] for key in changed}, []
        for arm in node.regions:
            self.lowered.update(before)
            with self.into([]) as nodes:
                pairs = zip(self._region(arm), node.results, strict=True)
                given = [
                    self.get(value) if self.form(result).parts else LoweredValue(Fixed()) for value, result in pairs
                ]
            lowered.append((nodes, given, self._state(changed)))
        for position, result in enumerate(node.results):
            self.learn_ones(result, [given[position] for _, given, _ in lowered])
        (forms, results), arms = self._define(node.results), []
        for nodes, given, state in lowered:
            with self.into(nodes):
                parts = [part for pair in zip(given, forms, strict=True) for part in self.convert(*pair)]
            arms.append(Region(tuple(nodes), (*parts, *state)))
        self.nodes.append(
            If(
                args=(condition,),
                regions=tuple(arms),
                results=(*results, *self._renew(changed)),
                origin=node.origin,
                statement=node.statement,
            )
        )

    def _loop(self, node: Loop) -> None:
        sequence, changed = self._sequence(node), self._changed_in(node)
        for start, *names in zip(node.initial, node.carried, node.final, strict=True):
            for value in names if start.type.rank else ():
                self.learn_ones(value, [self.get(start)])
        forms, carried = self._define(node.carried)
        initial = [*self._merged(node.initial, forms), *self._state(changed)]
        carried += self._renew(changed)
        own = _Recorder(self, node) if node.records else None
        replay = _Replayer(self, node) if node.tape is not UNDEFINED else None
        tapes = [each for each in (replay, own) if each is not None]

        with self.into([]) as nodes, self.in_loop(node):
            if replay is not None:
                replay.read()
            results = self._region(node.body)
            following = [*self._merged(results[: len(forms)], forms), *self._state(changed)]
            if own is not None:
                own.write(results[len(forms) :])

        final = [*self._define(node.final)[1], *self._renew(changed)]
        if own is not None:
            own.reserve(sequence)
        for tape in tapes:
            initial += tape.initial
            carried += tape.carried
            following += tape.following
            final += tape.final
        item = self.lowered[node.item].value if sequence is not UNDEFINED else variable(np.int64)
        self.nodes.append(
            Loop(
                args=(sequence, UNDEFINED, *initial),
                regions=(Region(tuple(nodes), tuple(following), (item, *carried)),),
                results=tuple(final),
                conditional=node.conditional,
                origin=node.origin,
                statement=node.statement,
            )
        )

    def _sequence(self, node: Loop) -> Value:
        """The range to loop over, already reversed if it must be; and define the loop's item."""
        if node.sequence is not UNDEFINED and node.sequence.type.cls is not range:
            raise Unsupported("runs over something other than a range or an array")
        if node.sequence is not UNDEFINED:
            start, stop, step = self.get(node.sequence).parts
        elif node.tape is not UNDEFINED:
            start, stop, step = Const(0), self.get(node.tape).parts[1], Const(1)
        else:
            return UNDEFINED
        item = self.bounded(variable(np.int64, node.item.name), max(self.bound(start), self.bound(stop)))
        self.lowered[node.item] = LoweredValue(INTEGER, (item,))
        lowest = self.affine(start) if (literal(step) or 0) > 0 else self.affine(stop) + 1
        if literal(step) and (least := self.floor(lowest)) is not None:
            self.floors[item] = least
        if node.reverse:
            if literal(step) not in (1, -1):
                trips = self.call(np.int64, len, self.call(range, range, start, stop, step))
                stop = self.integer(operator.add, start, self.integer(operator.mul, trips, step))
            start, stop = (self.spell(self.affine(each) - self.affine(step)) for each in (stop, start))
            step = self.integer(operator.neg, step)
        limits = [start, stop, step] if literal(step) != 1 else [stop] if literal(start) == 0 else [start, stop]
        return self.call(range, range, *limits)

    # Small arrays that branches and loops write without saying so

    def _changed_in(self, node: Node) -> list[Value]:
        written = dict.fromkeys(op.args[0] for op in node.ops() if op.effects.writes and op.args)
        outer = [value for value in written if value in node.free and value in self.lowered]
        return [value for value in outer if isinstance(self.lowered[value].form, Cells)]

    def _state(self, values: Iterable[Value]) -> list[Value]:
        return [part for value in values for part in self.lowered[value].parts]

    def _renew(self, values: Sequence[Value]) -> list[Value]:
        for value in values:
            form = self.lowered[value].form
            self.lowered[value] = LoweredValue(form, variables(form, value.name))
        return self._state(values)


class _Recorder:
    """What a loop carries in order to write its tape: the count of rows, and the address if the tape may grow."""

    def __init__(self, b: Lowering, loop: Loop) -> None:
        self.b, self.tape = b, loop.results[-1]
        self.grows = (loop.sequence is UNDEFINED and loop.tape is UNDEFINED) or loop.conditional
        self.pool, self.start = unchosen_pool(), variable(np.int64, "tape")
        self.initial = [Const(0), *[self.start] * self.grows]
        self.carried = [variable(np.int64, "rows"), *[variable(np.int64, "tape")] * self.grows]
        self.final = [value.twin() for value in self.carried]
        self.following: list[Value] = []

    @property
    def layout(self) -> Layout:
        """The layout of the tape, which is settled only once the body is lowered, since that finds the axes of length
        1.
        """
        return self.b.layouts.of(self.tape)

    @property
    def width(self) -> Value:
        return Const(self.layout.dtype.itemsize)

    def reserve(self, sequence: Value) -> None:
        b = self.b
        rows = Const(0) if self.grows else b.call(np.int64, len, sequence)
        b.do(pools.reserve, [self.pool, rows, self.width], ALLOCATES, (self.start,))
        b.lowered[self.tape] = LoweredValue(self.layout, (self.final[-1] if self.grows else self.start, self.final[0]))

    def write(self, values: Sequence[Value]) -> None:
        b, count, tape = self.b, self.carried[0], self.start
        if self.grows:
            args = self.pool, self.carried[1], count, self.width
            tape = b.call(np.int64, pools.with_room, *args, effects=ALLOCATES, name="tape")
        pairs = zip(values, self.layout.columns, strict=True)
        parts = [part for value, form in pairs if form.parts for part in self._parts(b.get(value), form)]
        if parts:
            b.do(machine.record, [tape, count, *(parts[position] for position in self.layout.order)], ACTS)
        self.following = [b.call(np.int64, operator.add, count, Const(1), name="rows"), *[tape] * self.grows]

    def _parts(self, lowered: LoweredValue, form: Form) -> Iterator[Value]:
        b = self.b
        if isinstance(form, Record) and isinstance(lowered.form, Aggregate):
            for pair in zip(lowered.form.items, form.items, strict=True):
                yield from self._parts(*pair)
        elif isinstance(form, Stored):
            if form.dense and lowered.view is not None and not b.is_dense(lowered.view):
                lowered = LoweredValue.array(maps.copied(b, lowered.view))
            (grid,) = b.convert(lowered, form.array)
            b.taped.append((grid, self.start))
            yield b.call(np.int64, instructions.address, grid)
            for attribute in ("shape", "strides")[: 2 - form.dense]:
                yield from (b.measure(grid, attribute, axis) for axis in range(form.array.rank))
        else:
            parts = b.convert(lowered, form)
            b.taped += [(parts[0], self.start)] if isinstance(form, Layout) else []
            # Numba may hold a number in a wider class than its own, and a row is laid out by the classes.
            yield from (
                part if cls in _EXACT else b.call(cls, cls, part) for part, cls in zip(parts, form.parts, strict=True)
            )


_EXACT = (np.bool_, np.int64, np.float64)


class _Replayer:
    """What a loop carries in order to read a tape: the position of a row."""

    def __init__(self, b: Lowering, loop: Loop) -> None:
        self.b, self.loop, self.layout = b, loop, b.layouts.of(loop.tape)
        self.tape, count = b.get(loop.tape).parts
        self.initial = [count if loop.reverse else Const(-1)]
        self.carried, self.final = [variable(np.int64, "row")], [variable(np.int64, "row")]
        self.following: list[Value] = []

    def read(self) -> None:
        b, layout = self.b, self.layout
        row = b.call(
            np.int64, operator.sub if self.loop.reverse else operator.add, self.carried[0], Const(1), name="row"
        )
        self.following = [row]
        columns = [variables(form, value.name) for value, form in zip(self.loop.replayed, layout.columns, strict=True)]
        flat, classes = (
            [part for parts in columns for part in parts],
            [cls for form in layout.columns for cls in form.parts],
        )
        if flat:
            args = [self.tape, row, *(Const(classes[position]) for position in layout.order)]
            b.do(machine.recall, args, READS, tuple(flat[position] for position in layout.order))
        for value, form, parts in zip(self.loop.replayed, layout.columns, columns, strict=True):
            b.lowered[value] = self._held(form, iter(parts), value.name)
            b.note_sites(b.lowered[value], value)

    def _held(self, form: Form, given: Iterator[Value], name: str | None) -> LoweredValue:
        b = self.b
        if isinstance(form, Record):
            return LoweredValue(Aggregate(form.cls, tuple(self._held(item, given, name) for item in form.items)))
        parts = [next(given) for _ in form.parts]
        if isinstance(form, (Stored, Layout)):
            b.taped.append((self.tape, parts[0]))
        if not isinstance(form, Stored):
            return assemble(form, parts)
        rank = form.array.rank
        axes = [b.tuple_of(parts[start : start + rank]) for start in range(1, len(parts), rank)]
        return assemble(
            form.array, [b.call(np.ndarray, instructions.grid_at, parts[0], Const(form.array.dtype), *axes, name=name)]
        )
