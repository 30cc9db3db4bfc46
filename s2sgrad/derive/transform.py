"""Make a derivative of a specialised function: seed the target, undo the body, and hand back the gradients."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.analysis.flow import Flow
from s2sgrad.analysis.heap import Heap
from s2sgrad.analysis.storage import Storage, items_of
from s2sgrad.derive import blame, ops
from s2sgrad.derive.adjoints import OPTIONAL_SCALAR
from s2sgrad.derive.reverse import Reverser
from s2sgrad.errors import refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Closure, Const, Effects, Op, Region, Statement, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INERT, NUMBER, OBJECT, SCALAR, TAINTED, Place, Type
from s2sgrad.runtime import nests, numbers
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.specialize import arrays, containers
from s2sgrad.specialize.program import Program, Source

_OPAQUE = Type(INERT)


class Form(enum.Enum):
    GRAD = "grad"
    VALUE_AND_GRAD = "value_and_grad"
    VJP = "vjp"
    PAIR = "pair"
    """For a call resolved at run time: the result, and a pullback that takes the caller's table of shadows."""


@dataclass(frozen=True)
class Goal:
    form: Form
    name: str
    """Of the user's function."""
    wrt: Any = None
    """Positions of parameters, nested as the gradient is to be."""
    zeros: bool = False
    has_aux: bool = False


@dataclass
class Derived:
    function: Region
    """Its backward sweep still reads the forward sweep's values wherever they are defined."""
    storage: Storage
    outputs: set[Place]
    """The memory of gradients that are handed back without a copy."""


def derive(program: Program, goal: Goal) -> Derived:
    setting, body = program.setting, program.body
    heap, (result, target) = setting.heap, body.results
    targets = list(_leaves(target)) if goal.form in (Form.GRAD, Form.VALUE_AND_GRAD) else [target]
    flow = Flow(body, heap, [*targets, *(body.params if setting.nested else ())], certain=not setting.nested)
    later = goal.form in (Form.VJP, Form.PAIR)
    entries = [*body.params, *(value for source in program.sources.values() for value in source.values())]
    walked = [each for each in targets if not each.type.only(NUMBER) and flow.is_active(each)]
    storage = Storage(body, heap, flow, entries, walked, _exposed(heap, result) if later else ())
    sources = [source.value for source in program.sources.values()]
    blockers = [
        *program.blockers,
        *blame.missing_rules(body, flow, sources, goal.name, assuming=setting.assuming),
        *(() if setting.assuming else blame.unsafe_views(body, flow, storage)),
    ]
    if blockers:
        raise refusal(blockers)
    return heap.settle(lambda: _Transform(program, goal, Reverser(setting, flow, storage), targets).run())


def _exposed(heap: Heap, result: Value) -> set[Place]:
    """What a caller can write to before it calls the pullback, on either side of a `stop_gradient`."""
    outside = [place for place in heap.places.values() if place.is_external or place.is_global]
    exposed = {place for place in (*outside, *heap.reachable([result.type])) if place.cls is not tuple}
    aliases = [{place, *place.echoes} for place in heap.places.values() if place.echoes]
    while joined := [group for group in aliases if not (group <= exposed or group.isdisjoint(exposed))]:
        exposed.update(*joined)
    return exposed


def _leaves(target: Value) -> Iterator[Value]:
    items = items_of(target)
    if items is not None and containers.family(target.type) is not None:
        for item in items.values():
            yield from _leaves(item)
    elif target.type.may_be(NUMBER | OBJECT | ANY | TAINTED | FOREIGN):
        yield target


def _maker_of(sequence: type) -> Callable[..., Any]:
    """What makes a list, a tuple or a namedtuple of its arguments."""
    if is_namedtuple(sequence):
        return sequence
    return syntax.make_list if issubclass(sequence, list) else syntax.make_tuple


class _Transform:
    def __init__(self, program: Program, goal: Goal, reverser: Reverser, targets: Sequence[Value]) -> None:
        self.program, self.goal, self.r, self.s, self.targets = program, goal, reverser, reverser.s, targets
        self.outputs: set[Place] = set()

    def run(self) -> Derived:
        r, s, form, body = self.r, self.s, self.goal.form, self.program.body
        result = body.results[0]
        targets = [each for each in self.targets if r.flow.is_active(each)]
        seeds = [each if each.type.only(NUMBER) or form is Form.PAIR else self._as_it_is(each) for each in targets]
        at_return, s.nodes = s.nodes, []
        s.statement = r.undone(body.nodes[-1].statement if body.nodes else None)
        cotangent = Value(OPTIONAL_SCALAR if form is Form.PAIR else _OPAQUE, "cotangent")
        if form is not Form.PAIR:
            s.add(Op(function=Shadows, results=(r.shadows,), effects=Effects(allocates=s.heap.wild)))
        with r.undoing(body):
            for each, seed in zip(targets, seeds, strict=True):
                self._seed(each, seed, Const(None) if form in (Form.GRAD, Form.VALUE_AND_GRAD) else cotangent)
            r.undo(body.nodes)
            s.statement = Statement("", undone=True)
            gradient = self._pair_gradients() if form is Form.PAIR else self._gradients()
        if s.blockers:
            raise refusal(s.blockers)
        if form in (Form.VJP, Form.PAIR):
            params = (r.shadows, cotangent) if form is Form.PAIR else (cotangent,)
            sweep, gradient = Region(tuple(s.nodes), (gradient,), params), Value(_OPAQUE, "pullback")
            s.nodes = [Closure(regions=(sweep,), results=(gradient,), optional=form is Form.VJP)]
        if form is not Form.GRAD:
            gradient = s.tuple_of([result, gradient])
        elif self.goal.has_aux and result is not UNDEFINED:
            gradient = s.tuple_of([gradient, self._aux(result)])
        function = Region((*r.forward(body).nodes, *at_return, *s.nodes), (gradient,), body.params)
        return Derived(function, r.storage, self.outputs)

    def _aux(self, result: Value) -> Value:
        items = items_of(result)
        return items[1] if items else self.s.emit(operator.getitem, [result, Const(1)], _OPAQUE)

    def _as_it_is(self, nest: Value) -> Value:
        return self.s.emit(Nest, [nest], _OPAQUE, effects=Effects(reads=frozenset({self.s.heap.wild})))

    def _seed(self, target: Value, seed: Value, cotangent: Value) -> None:
        r, s = self.r, self.s
        if self.goal.form is Form.PAIR:
            r.add_optional(target, cotangent)
        elif seed is not target:
            effects = Effects(observable=True)
            r.add_optional(
                target, s.emit(syntax.Method("seed"), [seed, r.shadows, cotangent], OPTIONAL_SCALAR, effects=effects)
            )
        elif isinstance(cotangent, Const):
            r.add(target, s.call(numbers.spread, Const(1.0), s.call(np.shape, target)))
        else:
            place = s.heap.place("cotangent", np.ndarray)
            kinds = SCALAR if target.type.shape == () else target.type.kinds
            type = Type(kinds, arrays.as_numpy(target.type.dtypes), target.type.shape, frozenset({place}))
            r.add(
                target,
                s.emit(numbers.as_cotangent, [cotangent, target], type, effects=Effects(allocates=place, raises=True)),
            )

    def _pair_gradients(self) -> Value:
        return self.s.tuple_of([self.r.optional(self.r.take(param)) for param in self.program.body.params])

    def _gradients(self) -> Value:
        """A source that is asked for twice gets a gradient of its own each time."""
        made: dict[int, Value] = {}

        def nested(wrt: Any) -> Value:
            if isinstance(wrt, dict):
                args = [part for key, each in wrt.items() for part in (Const(key), nested(each))]
                return self._make(syntax.make_dict, args)
            if isinstance(wrt, (list, tuple)):
                return self._make(_maker_of(type(wrt)), list(map(nested, wrt)))
            if wrt in made:
                return self._make(nests.snapshot, [made[wrt]])
            source = self.program.sources[wrt]
            made[wrt] = self._gradient(source, source.value.name)
            return made[wrt]

        return nested(self.goal.wrt)

    def _make(self, function: Callable[..., Any], args: Sequence[Value]) -> Value:
        return self.s.emit(function, args, _OPAQUE, effects=Effects(allocates=self.s.heap.wild))

    def _gradient(self, source: Source, name: str | None) -> Value:
        r, s, value = self.r, self.s, source.value
        if source.nest is not None:
            args = [source.nest, r.shadows, Const(None), Const(self.goal.zeros), Const(name)]
            return s.emit(syntax.Method("gradient"), args, _OPAQUE, effects=Effects(observable=True))
        if source.parts is None:
            return self._leaf(value, name)
        for key, part in source.parts.items():
            ops.take_slot(r, value, Const(key), part.value)
        parts = {key: self._gradient(part, nests.part_name(name, key)) for key, part in source.parts.items()}
        cls = value.type.object_class or object
        if cls in (tuple, list) or (is_namedtuple(cls) and "_fields" in vars(cls)):
            return self._make(_maker_of(cls), list(parts.values()))
        table = self._make(syntax.make_dict, [each for key, part in parts.items() for each in (Const(key), part)])
        return table if cls is dict else self._make(nests.rebuild, [value, table])

    def _leaf(self, source: Value, name: str | None) -> Value:
        r, s, type = self.r, self.s, source.type
        if not (type.only(NUMBER) and type.may_be_inexact):
            if name is None:
                return Const(None)
            args = [source, Const(None), Const(self.goal.zeros), Const(name)]
            return s.emit(nests.leaf_gradient, args, _OPAQUE, effects=Effects(observable=True))
        in_buffer = r.storage.in_memory(source) and type.only(ARRAY)
        d, reached = r.take_whole(source)
        if self.goal.zeros and in_buffer and not is_constant(reached, False):
            return self._fresh(d, source)

        def unconnected() -> Value:
            if not self.goal.zeros:
                return Const(None)
            return (
                self._make(np.zeros_like, [source])
                if type.may_be(ARRAY)
                else Const(next(iter(type.dtypes or [float]))(0))
            )

        return s.select(reached, lambda: self._fresh(d, source), unconnected)

    def _fresh(self, d: Value, source: Value) -> Value:
        """The adjoint as a gradient: of the source's class and dtype, and in memory of its own."""
        type, places = source.type, d.type.places
        cls, *others = type.dtypes or [object]
        if type.only(SCALAR) and not others and cls in (float, np.float64, np.float32):
            return Const(cls(d.value)) if isinstance(d, Const) else self.s.emit(cls, [d], type.widened())
        own = bool(places) and places.isdisjoint(self.program.places) and places.isdisjoint(self.outputs)
        alike = d.type.only(ARRAY) and d.type.dtypes == type.dtypes and not type.may_be_complex and type.rank != 0
        if own and not any(place.shared for place in places) and (alike or self.s.setting.assuming):
            self.outputs |= places
            return d
        return self._make(numbers.as_gradient, [d, source])
