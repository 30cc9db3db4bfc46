"""Rewrite a loop nest as the body of a kernel: its branches, its loops and its tapes."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, UNDEFINED, Const, If, Loop, Node, Op, Region, Role, Try, Value
from s2sgrad.ir.types import NUMBER, SCALAR
from s2sgrad.native import arrays, checks, scalars, small
from s2sgrad.native.branches import fuse_branches, sink
from s2sgrad.native.builder import ACTS, Builder, Held, literal, variable, variables
from s2sgrad.native.forms import LARGEST_INPUT, Array, Cells, Fixed, Form, Items, Number, Range, Unsupported, form_of
from s2sgrad.native.tapes import Layout, Layouts, Recording
from s2sgrad.optimize.dead_code import drop_dead_code
from s2sgrad.runtime.numbers import repair_product

_MOST_OPS = 3000


@dataclass(frozen=True)
class Lowered:
    """A kernel takes the parts of its inputs, then the rows of each tape that it replays or records.

    It gives the parts of its outputs, then the rows and the row count of each tape that it records.
    """

    native: Region
    plain: Region
    """The loop as it was, as a function from the inputs to the outputs."""
    inputs: dict[Value, Form]
    outputs: dict[Value, Form]
    replayed: list[Layout]
    recorded: list[Layout]
    may_deviate: bool


class Obstacle(Exception):
    """Why a loop is not compiled, and the place in it that is the cause."""

    def __init__(self, reason: str, origin: Origin | None) -> None:
        self.reason, self.origin = reason, origin


def lower(loop: Loop, used: Collection[Value], made: Mapping[Value, Op], layouts: Layouts, *, once: bool) -> Lowered:
    """Only the results that are `used` come back. `once` tells that the loop is inside no other."""
    lowering = _Lowering(loop, made, layouts, once)
    try:
        return lowering.run(loop, [result for result in loop.results if result in used])
    except Unsupported as error:
        raise Obstacle(str(error), lowering.origin) from None


def throws(region: Region) -> bool:
    return any(isinstance(node, Op) and node.function is syntax.throw for node in region.nodes)


class _Lowering(Builder):
    def __init__(self, loop: Loop, made: Mapping[Value, Op], layouts: Layouts, once: bool) -> None:
        super().__init__()
        self.made, self.layouts, self.once = made, layouts, once
        self.tracked = loop.mirror is None
        self.outside = loop.free
        self.inputs: dict[Value, Held] = {}
        self.prologue: list[Node] = []
        self.sunk: list[Op] = []
        self.rows: dict[Layout, Value] = {}
        self.origin = loop.origin

    def run(self, loop: Loop, results: list[Value]) -> Lowered:
        recorded = self._recorded_in(loop)
        replayed = [self.layouts.of(each.tape) for each in _loops(loop) if each.tape is not UNDEFINED]
        self.rows = {layout: variable(np.ndarray, "rows") for layout in (*replayed, *recorded)}
        self.held.update({layout: Held(Recording(), (self.rows[layout], Const(0))) for layout in recorded})
        self._loop(loop)
        outputs = [self.held[result] for result in results]
        if any(isinstance(output.form, Array) for output in outputs):
            raise Unsupported("leaves a new array in a variable")
        given = self.call(tuple, syntax.make_tuple, *_flat(outputs), *self._state(recorded))
        native = Region((*self.prologue, *self.nodes), (given,), (*_flat(self.inputs.values()), *self.rows.values()))
        if sum(1 for _ in native.ops()) > _MOST_OPS:
            self.origin = loop.origin
            raise Unsupported("is so long that compiling it would take minutes")
        return Lowered(
            sink(drop_dead_code(fuse_branches(native))),
            self._plain(loop, results),
            {value: held.form for value, held in self.inputs.items()},
            {value: held.form for value, held in zip(results, outputs, strict=True)},
            list(dict.fromkeys(replayed)),
            recorded,
            self.may_deviate,
        )

    def _plain(self, loop: Loop, results: list[Value]) -> Region:
        """What only an error message reads is an input too, but one with no parts."""
        given = variable(tuple)
        body = Region((*self.sunk, loop, Op(function=syntax.make_tuple, args=tuple(results), results=(given,))))
        self.inputs.update({value: Held(Fixed()) for value in body.free if value not in self.inputs})
        params = tuple(Value(value.type) if isinstance(value, Const) else value for value in self.inputs)
        return Region(body.nodes, (given,), params)

    # Values

    def _form(self, value: Value) -> Form:
        return self.layouts.form_of(value, tracked=self.tracked)

    def _get(self, value: Value) -> Held:
        if value not in self.held:
            self.held[value] = self._from_outside(value)
        return self.held[value]

    def _from_outside(self, value: Value) -> Held:
        known = value.type.known
        if known is not None and value.type.only(SCALAR):
            if type(known.value) is int and abs(known.value) >= 2**62:
                raise Unsupported("uses an integer that is too large for a machine word")
            return Held(form_of(Const(known.value).type), (Const(known.value),))
        op = self.made.get(value)
        if op is not None and op.function in (range, slice, syntax.make_tuple) and not op.labels:
            with self.into(self.prologue):
                self._op(op)
            self.sunk.append(op)
            return self.held[value]
        form = form_of(value.type) if value in self.layouts.settled.targets else self._form(value)
        return Held(form) if isinstance(form, Fixed) else self._input(value, form)

    def _input(self, value: Value, form: Form) -> Held:
        held = self.inputs[value] = variables(form, value.name)
        if isinstance(form, Range) or (isinstance(form, Number) and form.classes <= {int, bool}):
            for part in held.parts:
                self.bounded(part, LARGEST_INPUT)
        return held

    def _define(self, values: Iterable[Value]) -> list[Held]:
        made: dict[object, Held] = {value: variables(self._form(value), value.name) for value in values}
        self.held.update(made)
        return list(made.values())

    def _merged(self, sources: Sequence[Value], targets: Sequence[Held]) -> list[Value]:
        pairs = zip(sources, targets, strict=True)
        return [
            part for source, target in pairs if target.parts for part in self.convert(self._get(source), target.form)
        ]

    # Nodes

    def _region(self, region: Region) -> Sequence[Value]:
        """Lower its nodes, and give its results. A region that raises is left to Python, with its message."""
        if throws(region):
            self.deviate()
            return [UNDEFINED] * len(region.results)
        for node in region.nodes:
            self.origin, self.statement = node.origin or self.origin, node.statement
            if isinstance(node, Op):
                self._op(node)
            elif isinstance(node, If):
                self._if(node)
            elif isinstance(node, Loop):
                self._loop(node)
            else:
                raise Unsupported("holds a `try` or a `with`" if isinstance(node, Try) else "defines a function")
        return region.results

    def _op(self, op: Op) -> None:
        if op.effects.observable or len(op.results) > 1:
            raise Unsupported(_describe(op))
        self._admit_items(op)
        try:
            operands = list(map(self._get, op.args[:1] if op.function is repair_product else op.args))
        except Unsupported:
            if op.function in (operator.getitem, operator.setitem, len) or scalars.has_rule(op.function):
                raise
            raise Unsupported(_describe(op)) from None
        numeric = op.results and op.result.type.only(NUMBER)
        form = self._form(op.result) if numeric else Fixed()
        result = small.lower(self, op, operands, form) or arrays.lower(self, op, operands)
        if result is None:
            if not numeric or op.labels or not scalars.has_rule(op.function):
                raise Unsupported(_describe(op))
            result = scalars.lower(self, op, operands, Held(form).number)
        for value in op.results:
            self.held[value] = result
            for part, name in zip(result.parts, result.form.names(value.name) if value.name else (), strict=False):
                if part.op is not None and not isinstance(result.form, Range):
                    part.name = part.name or name

    def _admit_items(self, op: Op) -> None:
        """A list of numbers that is read by position comes in as an array, if that copy is made only once."""
        if op.function is not operator.getitem or op.rule is not Role.LOAD or not self.once:
            return
        holder, key = op.args
        if holder in self.held or holder not in self.outside or holder.type.object_class not in (list, tuple):
            return
        item = self._form(op.result)
        if key.type.known is None and isinstance(item, Number) and len(item.classes) == 1 and not item.boxed:
            self.held[holder] = self._input(holder, Items(item.storage, 1))

    def _if(self, node: If) -> None:
        condition = self.stored(self._get(node.condition), np.bool_)
        changed = self._changed_in(node)
        before, results, arms = {key: self.held[key] for key in changed}, self._define(node.results), []
        for arm in node.regions:
            self.held.update(before)
            with self.into([]) as nodes:
                given = (*self._merged(self._region(arm), results), *self._state(changed))
            arms.append(Region(tuple(nodes), given))
        after = self._renew(changed)
        self.nodes.append(
            If(
                args=(condition,),
                regions=tuple(arms),
                results=(*_flat(results), *after),
                origin=node.origin,
                statement=node.statement,
            )
        )

    def _loop(self, node: Loop) -> None:
        sequence = self._sequence(node)
        own = self.layouts.of(node.results[-1]) if node.records else None
        counted = sequence is not UNDEFINED and not node.conditional
        if own is not None and counted:
            self._reserve(own, self.call(np.int64, len, sequence))
        changed, tape = self._changed_in(node), self.held.get(own)

        carried = self._define(node.carried)
        initial = [*self._merged(node.initial, carried), *self._state(changed)]
        inner = [*_flat(carried), *self._renew(changed)]
        if tape is not None and counted:
            self.held[own] = Held(tape.form, (tape.value, self.held[own].parts[1]))
        if node.tape is not UNDEFINED:
            initial.append(self._get(node.tape).parts[1])
            inner.append(variable(np.int64, "row"))
        with self.into([]) as nodes:
            row = [self._replay(node, inner[-1])] if node.tape is not UNDEFINED else []
            results = self._region(node.body)
            if own is not None:
                if not counted:
                    self._reserve(own, Const(1))
                self._record(own, results[len(carried) :])
            following = [*self._merged(results[: len(carried)], carried), *self._state(changed), *row]

        final = _flat(self._define(node.final))
        after = self._renew(changed)
        if own is not None and tape is not None:
            rows, count = self.held[own].parts
            self.held[own] = Held(tape.form, (tape.value if counted else rows, count))
            self.held[node.results[-1]] = Held(own, (tape.parts[1], count))
        item = self.held[node.item].value if sequence is not UNDEFINED else variable(np.int64)
        self.nodes.append(
            Loop(
                args=(sequence, UNDEFINED, *initial),
                regions=(Region(tuple(nodes), tuple(following), (item, *inner)),),
                results=(*final, *after, *(each.twin() for each in row)),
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
            start, stop, step = self._get(node.sequence).parts
        elif node.tape is not UNDEFINED:
            start, stop, step = *self._get(node.tape).parts, Const(1)
        else:
            return UNDEFINED
        item = self.bounded(variable(np.int64, node.item.name), max(self.bound(start), self.bound(stop)))
        self.held[node.item] = Held(arrays.INTEGER, (item,))
        if node.reverse:
            if literal(step) not in (1, -1):
                trips = self.call(np.int64, len, self.call(range, range, start, stop, step))
                stop = self.integer(operator.add, start, self.integer(operator.mul, trips, step))
            start, stop = self.integer(operator.sub, stop, step), self.integer(operator.sub, start, step)
            step = self.integer(operator.neg, step)
        limits = [start, stop, step] if literal(step) != 1 else [stop] if literal(start) == 0 else [start, stop]
        return self.call(range, range, *limits)

    # What branches and loops change without saying so: tapes, and small arrays that are written

    def _changed_in(self, node: Node) -> list[object]:
        written = dict.fromkeys(op.args[0] for op in node.ops() if op.effects.writes and op.args)
        outer = [value for value in written if value in node.free and value in self.held]
        return [*self._recorded_in(node), *(value for value in outer if isinstance(self.held[value].form, Cells))]

    def _state(self, keys: Sequence[object]) -> list[Value]:
        return _flat(self.held[key] for key in keys)

    def _renew(self, keys: Sequence[object]) -> list[Value]:
        for key in keys:
            self.held[key] = variables(self.held[key].form, key.name if isinstance(key, Value) else "tape")
        return self._state(keys)

    # Tapes

    def _recorded_in(self, node: Node) -> list[Layout]:
        return [self.layouts.of(loop.results[-1]) for loop in _loops(node) if loop.records]

    def _reserve(self, layout: Layout, more: Value) -> None:
        rows, count = self.held[layout].parts
        rows = self.call(np.ndarray, checks.with_room, rows, count, more, name="rows")
        self.held[layout] = Held(Recording(), (rows, count))

    def _record(self, layout: Layout, values: Sequence[Value]) -> None:
        rows, count = self.held[layout].parts
        record = self.call(np.void, operator.getitem, rows, count, name="record")
        for value, form, fields in zip(values, layout.columns, layout.fields, strict=True):
            for field, part in zip(fields, self.convert(self._get(value), form), strict=True):
                self.do(operator.setitem, [record, Const(field), part], ACTS)
        self.held[layout] = Held(Recording(), (rows, self.call(np.int64, operator.add, count, Const(1), name="count")))

    def _replay(self, node: Loop, after: Value) -> Value:
        """Read the row before `after`, and give its position."""
        layout = self.layouts.of(node.tape)
        row = self.call(np.int64, operator.sub, after, Const(1), name="row")
        record = self.call(np.void, operator.getitem, self.rows[layout], row, name="record")
        for value, form, fields in zip(node.replayed, layout.columns, layout.fields, strict=True):
            self.held[value] = variables(form, value.name)
            for field, part in zip(fields, self.held[value].parts, strict=True):
                self.do(operator.getitem, [record, Const(field)], PURE, (part,))
        return row


def _loops(node: Node) -> list[Loop]:
    return [each for each in Region((node,)).walk() if isinstance(each, Loop)]


def _flat(values: Iterable[Held]) -> list[Value]:
    return [part for held in values for part in held.parts]


def _describe(op: Op) -> str:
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
        return "computes with whole arrays" if on_arrays else "calls a function that only Python can run"
    return f"calls `{name}`"
