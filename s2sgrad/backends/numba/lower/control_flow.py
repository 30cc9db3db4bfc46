"""Rewrite a run of nodes as the body of a kernel: its inputs, its branches, its loops and its tapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from s2sgrad.backends.numba.ir.builder import ACTS, ALLOCATES, CALLS_OUT, READS, unchosen_pool
from s2sgrad.backends.numba.ir.values import (
    INTEGER,
    NOTHING_HELD,
    LoweredValue,
    assemble,
    literal,
    variable,
    variables,
)
from s2sgrad.backends.numba.lower import callbacks, dispatch
from s2sgrad.backends.numba.lower.layouts import Layouts
from s2sgrad.backends.numba.lower.objects import Held, Keys
from s2sgrad.backends.numba.routines import machine, pools, requests
from s2sgrad.backends.numba.runtime.callbacks import step
from s2sgrad.backends.numba.runtime.forms import (
    Cells,
    Form,
    Number,
    Unsupported,
)
from s2sgrad.backends.numba.runtime.references import Handle
from s2sgrad.backends.numba.runtime.tapes import Layout
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    UNDEFINED,
    Const,
    Effects,
    If,
    Loop,
    Node,
    Op,
    Region,
    Trips,
    Try,
    Value,
    throws,
)
from s2sgrad.ir.types import BOOL

_Arm = Callable[[], Sequence[Value]]
"""Lowers one arm of a branch, and gives its results."""


class Lowering(dispatch.Operations):
    def __init__(self, layouts: Layouts, describing: Mapping[Value, Op], *, once: bool) -> None:
        super().__init__(layouts if once else layouts.without_objects, describing)
        self.once = once
        self._attempts = 0

    def lower(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._node(node)

    # Values

    def _define(self, values: Sequence[Value]) -> tuple[list[Form], list[Value]]:
        """Their forms, and all their parts."""
        forms = list(map(self.form, values))
        self.varying.update(values)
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
        """Lower its nodes, and give its results.

        A region that raises is left to Python, with its message; unless a handler in the kernel may catch that.
        """
        if throws(region) and not self._attempts:
            self.require(Const(False))
            return [UNDEFINED] * len(region.results)
        self.lower(region.nodes)
        return region.results

    def _node(self, node: Node) -> None:
        self.origin, self.statement = node.origin or self.origin, node.statement
        self.culprit, tracked = self.origin, self.tracked
        self.tracked &= node.mirror is None and not (node.statement is not None and node.statement.undone)
        if isinstance(node, Op):
            self.op(node)
        elif isinstance(node, If):
            self._if(node)
        elif isinstance(node, Loop):
            self._loop(node)
        elif isinstance(node, Try) and self.loops:
            self._try(node)
        else:
            raise Unsupported("holds a `try` or a `with`" if isinstance(node, Try) else "defines a function")
        self.tracked = tracked

    def _if(self, node: If) -> None:
        condition = self.stored(self.get(node.condition), np.bool_)
        arms = [partial(self._region, arm) for arm in node.regions]
        self._branch(node, condition, node.results, arms)

    def _branch(self, node: Node, condition: Value, results: Sequence[Value], arms: Sequence[_Arm]) -> None:
        regions, parts = self._alternatives(node, results, arms)
        self.nodes.append(
            If(args=(condition,), regions=regions, results=parts, origin=node.origin, statement=node.statement)
        )

    def _alternatives(
        self, node: Node, results: Sequence[Value], arms: Sequence[_Arm]
    ) -> tuple[tuple[Region, ...], tuple[Value, ...]]:
        """Regions of which one runs, and the parts of the results that it gives."""
        changed = self._changed_in(node)
        before, lowered = {key: self.lowered[key] for key in changed}, []
        for arm in arms:
            self.lowered.update(before)
            with self.into([]) as nodes, self.in_branch():
                pairs = zip(arm(), results, strict=True)
                given = [self.get(value) if self.form(result).parts else NOTHING_HELD for value, result in pairs]
            lowered.append((nodes, given, self._state(changed)))
        for position, result in enumerate(results):
            self.learn_ones(result, [given[position] for _, given, _ in lowered])
        (forms, flat), regions = self._define(results), []
        for nodes, given, state in lowered:
            with self.into(nodes):
                parts = [part for pair in zip(given, forms, strict=True) for part in self.convert(*pair)]
            regions.append(Region(tuple(nodes), (*parts, *state)))
        return tuple(regions), (*flat, *self._renew(changed))

    def _try(self, node: Try) -> None:
        """The attempt passes on what the rest reads, and the handle of any exception. A branch then runs that rest."""
        body, handler = node.regions
        stop = 1 + max((n for n, each in enumerate(body.nodes) if each.key in node.attempted), default=-1)
        attempt, rest = body.nodes[:stop], Region(body.nodes[stop:], body.results)
        made = [result for each in attempt for result in each.results if result in rest.free]
        (error,), status = handler.params, variable(np.int64, "status")

        def attempted() -> Sequence[Value]:
            self._attempts += 1
            self.lower(attempt)
            self._attempts -= 1
            return [*made, Const(None)]

        def failed() -> Sequence[Value]:
            handle = self.call(np.int64, requests.caught, self.memory, status, effects=CALLS_OUT)
            self.lowered[error] = LoweredValue(self.form(error), (handle,))
            if any(op.effects.writes for each in attempt[:-1] for op in each.ops()):
                self.require(Const(False))  # the writes before the failure may have been put off
            return [*[UNDEFINED] * len(made), error]

        (tried, caught), parts = self._alternatives(node, [*made, error], [attempted, failed])
        regions = (
            replace(tried, results=(TRUE, *tried.results)),
            Region(caught.nodes, (FALSE, *caught.results), (status,)),
        )
        results = variable(np.bool_, "completed"), *parts
        self.nodes.append(Try(regions=regions, results=results, attempted=frozenset(), origin=node.origin))
        self._branch(node, results[0], node.results, [partial(self._region, each) for each in (rest, handler)])

    def _loop(self, node: Loop) -> None:
        with self.in_loop():
            self._trips(node)

    def _trips(self, node: Loop) -> None:
        (sequence, item, start_trip), changed = self._sequence(node), self._changed_in(node)
        self.varying.update(node.body.params)
        for start, *names in zip(node.initial, node.carried, node.final, strict=True):
            for value in names if start.type.rank else ():
                self.learn_ones(value, [self.get(start)])
        forms, carried = self._define(node.carried)
        initial = [*self._merged(node.initial, forms), *self._state(changed)]
        carried += self._renew(changed)
        own = _Recorder(self, node, sequence) if node.records else None
        replay = _Replayer(self, node) if node.tape is not UNDEFINED else None
        tapes = [each for each in (replay, own) if each is not None]

        with self.into([]) as nodes:
            start_trip()
            if replay is not None:
                replay.read()
            results = self._region(node.body)
            if node.sequence is not UNDEFINED and isinstance(keys := self.get(node.sequence).form, Keys):
                assert sequence.op is not None
                self.require(self.compare(operator.eq, keys.table.length, sequence.op.args[0]))  # as Python does
            following = [*self._merged(results[: len(forms)], forms), *self._state(changed)]
            if own is not None:
                own.write(results[len(forms) :])

        final = [*self._define(node.final)[1], *self._renew(changed)]
        if own is not None:
            self.varying.add(node.results[-1])
            own.reserve(sequence)
        for tape in tapes:
            initial += tape.initial
            carried += tape.carried
            following += tape.following
            final += tape.final
        self.nodes.append(
            Loop(
                args=(sequence, UNDEFINED, *initial),
                regions=(Region(tuple(nodes), tuple(following), (item, *carried)),),
                results=tuple(final),
                conditional=node.conditional,
                trips=Trips.ORDERED if tapes else node.trips,
                origin=node.origin,
                statement=node.statement,
            )
        )

    def _sequence(self, node: Loop) -> tuple[Value, Value, Callable[[], object]]:
        """What the kernel's loop runs over, its item, and what each trip does first to find the function's item."""
        if node.sequence is UNDEFINED or node.sequence.type.cls is range:
            steps = self._range(node)
            return steps, variable(np.int64) if steps is UNDEFINED else self.lowered[node.item].value, list
        source = self.get(node.sequence)
        if isinstance(source.form, Keys):
            return self._keys(node, source.form.table)
        form = self.form(node.item)
        if not isinstance(source.form, Handle) or len(form.parts) != 1 or not isinstance(form, (Number, Handle)):
            raise Unsupported("runs over an iterator whose items only Python can hold")
        effects = Effects(raises=True, observable=True, writes=node.sequence.type.sites)
        results = Value(BOOL), node.item
        op = Op(function=step, args=(node.sequence,), results=results, effects=effects, origin=node.origin)
        self.journaled[node.key], args = callbacks.request_for(self, op, [source], [self.form(results[0]), form])
        self.behind_back[op] = callbacks.behind_back(self, op, [source])
        self.count_callback(op)
        self.lowered[node.item] = LoweredValue(form, variables(form, node.item.name))
        args = self.memory, Const(len(self.requests)), Const(form.parts[0]), args[0]
        items = self.call(object, requests.stepped, *args, effects=CALLS_OUT)
        return items, self.lowered[node.item].parts[0], list

    def _keys(self, node: Loop, table: Held) -> tuple[Value, Value, Callable[[], object]]:
        length, position = table.length, variable(np.int64, "position")

        def take_key() -> None:
            self.bind(node.item, table.at(position, table.shape.key, node.item))

        return self.call(range, range, length), position, take_key

    def _range(self, node: Loop) -> Value:
        """The range to loop over, already reversed if it must be; and define the loop's item."""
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

    def __init__(self, b: Lowering, loop: Loop, sequence: Value) -> None:
        self.b, self.tape = b, loop.results[-1]
        self.grows = sequence.type.cls is not range or loop.conditional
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
        parts = [part for value, form in pairs if form.parts for part in b.flattened(b.get(value), form, self.start)]
        if parts:
            b.do(machine.record, [tape, count, *(parts[position] for position in self.layout.order)], ACTS)
        self.following = [b.call(np.int64, operator.add, count, Const(1), name="rows"), *[tape] * self.grows]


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
            b.lowered[value] = b.restored(form, iter(parts), value, self.tape)
