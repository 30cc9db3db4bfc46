"""Forward mode of a whole function: give the sources their tangents, push them through, and hand back the target's."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.autodiff import boundary
from s2sgrad.autodiff.boundary import OPAQUE
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.forward import ops
from s2sgrad.autodiff.forward.mode import ForwardMode
from s2sgrad.autodiff.forward.tangents import Tangent
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR
from s2sgrad.errors import refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, UNDEFINED, Const, Effects, Op, Region, Statement, Value
from s2sgrad.ir.types import ANY, ARRAY, BOOL, FOREIGN, NUMBER, OBJECT, TAINTED, Type
from s2sgrad.options import Transform
from s2sgrad.runtime import nests, tangents
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.program import Program, Source
from s2sgrad.specialize.ops import numeric

_OBSERVABLE = Effects(observable=True)


class Pushforward:
    def __init__(self, program: Program, mode: ForwardMode) -> None:
        self.program, self.options, self.p, self.s = program, program.request.options, mode, mode.s
        self._as_returned: dict[Value, Value] = {}

    def run(self) -> Derived:
        p, s, transform, body = self.p, self.s, self.options.transform, self.program.body
        result, target = body.results
        matrix = boundary.PlainMatrix(s, self.program) if transform is Transform.JACOBIAN else None
        if transform is Transform.JACOBIAN and not target.type.only(NUMBER):
            self._as_returned[target] = boundary.as_it_is(s, target)
        at_return, s.nodes = s.nodes, []
        directions = self.program.direction or Value(OPAQUE, "tangents")
        self.sweep(directions)
        tangent = p.if_reached(target) if transform is Transform.PAIR else self._tangent_of(target)
        if s.diagnostics:
            raise refusal(s.diagnostics)

        nodes = [] if p.woven else [*(matrix.on_entry if matrix else ()), *body.nodes, *at_return]
        if not p.woven:
            params = (p.shadows, directions) if transform is Transform.PAIR else (directions,)
            tangent = boundary.defer(s, tangent, params, "pushforward")
        if matrix is not None:
            tangent = matrix.of_columns(tangent)
        if transform in (Transform.JVP, Transform.PAIR):
            tangent = s.tuple_of([result, tangent])
        elif self.options.has_aux:
            tangent = boundary.with_aux(s, tangent, result)
        return Derived(p.forward(Region((*nodes, *s.nodes), (tangent,), body.params)), p.storage, set())

    def sweep(self, directions: Value) -> None:
        p, s, nodes, on_entry = self.p, self.s, self.program.body.nodes, self._entry_count()
        s.statement = Statement("", undone=True)
        if self.options.transform is not Transform.PAIR:
            s.add(Op(function=Shadows, results=(p.shadows,), effects=Effects(allocates=s.heap.unknown)))
        p.push(nodes[:on_entry])
        self._plant_all(directions)
        p.push(nodes[on_entry:])
        s.statement = p.derived_from(nodes[-1].statement if nodes else None)

    def _entry_count(self) -> int:
        """How many nodes at the start only read the sources apart."""
        sources = self.program.sources.values()
        read = {value for source in sources for part in _parts(source) for value in (part.value, part.nest)}
        nodes = self.program.body.nodes
        return max((n + 1 for n, node in enumerate(nodes) if not read.isdisjoint(node.results)), default=0)

    # The sources

    def _plant_all(self, directions: Value) -> None:
        p, s, params = self.p, self.s, self.program.body.params
        sources = [part.value for source in self.program.sources.values() for part in _parts(source)]
        for position, param in enumerate(params):
            if self.options.transform is Transform.PAIR:
                if p.travels_by_name(param):
                    p.name_optional(param, s.emit(operator.getitem, [directions, Const(position)], OPTIONAL_SCALAR))
            elif param not in sources and param.type.may_be(ARRAY) and p.activity.needs_adjoint(param):
                p.define(param, None)
        if self.options.transform is not Transform.PAIR:
            alone = len(sources) == 1
            for position, given in self._paired(self.program.request.wrt, directions):
                source = self.program.sources[position]
                self._plant(source, given, source.value.name, alone)

    def _paired(self, wrt: Any, given: Value) -> Iterator[tuple[Any, Value]]:
        if not isinstance(wrt, (dict, list, tuple)):
            yield wrt, given
            return
        keys = list(wrt) if isinstance(wrt, dict) else list(range(len(wrt)))
        for key, part in zip(keys, self.split(given, keys), strict=True):
            yield from self._paired(wrt[key], part)

    def split(self, given: Value, keys: list[Any]) -> list[Value]:
        s = self.s
        if self.options.is_trusted:
            return [s.emit(operator.getitem, [given, Const(key)], OPAQUE) for key in keys]
        s.emit_many(tangents.check_parts, [given, s.tuple_of(list(map(Const, keys)))], [], effects=Effects(raises=True))
        return [s.emit(tangents.part, [given, Const(key)], OPAQUE) for key in keys]

    def _plant(self, source: Source, given: Value, name: str | None, alone: bool) -> None:
        """A tangent of `None` leaves its source unconnected, unless the source is `alone`."""
        p, s, value = self.p, self.s, source.value
        if source.nest is not None:
            self.plant_nest(source.nest, given, name)
        elif source.parts is not None:
            for (key, part), piece in zip(source.parts.items(), self.split(given, list(source.parts)), strict=True):
                self._plant(part, piece, nests.part_name(name, key), alone)
                ops.fill_slot(p, value, Const(key), part.value)
        elif value.type.only(NUMBER | FOREIGN) and value.type.may_be_inexact:
            self.plant_leaf(value, given, alone)
        elif name is not None:
            s.emit(nests.leaf_gradient, [value, Const(None), Const(False), Const(name)], OPAQUE, effects=_OBSERVABLE)

    def plant_nest(self, nest: Value, given: Value, name: str | None) -> None:
        self.s.emit_many(tangents.plant, [nest, self.p.shadows, given, Const(name)], [], effects=_OBSERVABLE)

    def plant_leaf(self, leaf: Value, given: Value, alone: bool) -> None:
        type = replace(leaf.type, kinds=leaf.type.kinds & NUMBER, sites=frozenset(), known=None)
        is_checked = not self.options.is_trusted
        if is_checked:
            (t,) = numeric.emit(self.s, tangents.as_tangent, Arguments([given, leaf]), [type], raises=True)
        else:
            t = self.s.emit(syntax.same, [given], type)
        reached = self.s.emit(operator.is_not, [given, Const(None)], BOOL) if is_checked and not alone else TRUE
        if self.p.activity.needs_adjoint(leaf):
            self.p.define(leaf, Tangent(t, reached), is_new=is_checked)

    # The target

    def _tangent_of(self, target: Value) -> Value:
        p, s, type = self.p, self.s, target.type
        zeros = self.options.zeros and self.options.transform is not Transform.JACOBIAN
        if target is UNDEFINED or not type.may_be(NUMBER | OBJECT | ANY | TAINTED | FOREIGN):
            return Const(None)
        cls, items = type.object_class, items_of(target)
        if items is not None and cls is not None and target not in self._as_returned:
            parts = {key: self._tangent_of(item) for key, item in items.items()} if boundary.is_display(cls) else None
            if parts is not None and cls is dict:
                return boundary.make(
                    s, syntax.make_dict, [each for k, part in parts.items() for each in (Const(k), part)]
                )
            if parts is not None:
                return boundary.make(s, boundary.maker_of(cls), list(parts.values()))
        if not type.only(NUMBER):
            nest = self._as_returned.get(target) or boundary.as_it_is(s, target)
            args = [nest, p.shadows, p.if_reached(target), Const(zeros)]
            return s.emit(tangents.gather, args, OPAQUE, effects=_OBSERVABLE)
        tangent = p.whole(target)
        if tangent is None:
            return self._fresh(Const(None), target) if zeros else Const(None)
        if zeros:
            return tangent.value if self.options.transform is Transform.TANGENT else self._fresh(tangent.value, target)
        return s.select(tangent.reached, lambda: self._fresh(tangent.value, target), lambda: Const(None))

    def _fresh(self, t: Value, target: Value) -> Value:
        """The tangent for the caller: of the target's class and dtype, and in memory of its own."""
        s, type = self.s, target.type
        cls, *others = type.dtypes or [object]
        if not type.may_be(ARRAY) and not others and cls in (float, np.float64, np.float32) and t.type.only(NUMBER):
            return s.emit(cls, [t], Type(type.kinds, type.dtypes, ()))
        effects = Effects(reads=t.type.sites, allocates=s.heap.unknown)
        return s.emit(tangents.as_result, [t, target], OPAQUE, effects=effects)


def _parts(source: Source) -> Iterator[Source]:
    yield source
    for part in (source.parts or {}).values():
        yield from _parts(part)
