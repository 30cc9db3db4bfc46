"""Reverse mode of a whole function: seed the target, undo the body, and hand back the gradients."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.autodiff import boundary
from s2sgrad.autodiff.boundary import OPAQUE, maker_of
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.reverse import ops
from s2sgrad.autodiff.reverse.local_sources import Locals, Outputs
from s2sgrad.autodiff.reverse.mode import ReverseMode
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR
from s2sgrad.errors import refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Op, Region, Statement, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, NUMBER, OBJECT, SCALAR, TAINTED, Type
from s2sgrad.options import Transform
from s2sgrad.runtime import nests, numbers
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.specialize.core.program import Program, Source
from s2sgrad.specialize.ops import kinds, numeric


class Pullback:
    def __init__(self, program: Program, mode: ReverseMode, targets: Sequence[Value]) -> None:
        self.program, self.options, self.r, self.s, self.targets = (
            program,
            program.request.options,
            mode,
            mode.s,
            targets,
        )
        self.outputs = Outputs(program.sites)
        self.locals = Locals(mode, program, self.options.zeros, self.outputs)

    def run(self) -> Derived:
        r, s, transform, body = self.r, self.s, self.options.transform, self.program.body
        result = body.results[0]
        targets = [each for each in self.targets if r.activity.is_active(each)]
        seeds = [
            each if each.type.only(NUMBER) or transform is Transform.PAIR else boundary.as_it_is(s, each)
            for each in targets
        ]
        matrix = boundary.PlainMatrix(s, self.program) if transform is Transform.JACOBIAN else None
        at_return, s.nodes = s.nodes, []
        cotangent = Value(OPTIONAL_SCALAR if transform is Transform.PAIR else OPAQUE, "cotangent")

        def seed_all() -> None:
            for each, nest in zip(targets, seeds, strict=True):
                if transform is Transform.PAIR:
                    r.add_optional(each, cotangent)
                else:
                    seed(r, each, nest, cotangent if transform.defers else Const(None))

        gradient = self.sweep(seed_all)
        nodes = [*r.forward(body).nodes, *at_return]
        if transform.defers:
            params = (r.shadows, cotangent) if transform is Transform.PAIR else (cotangent,)
            gradient = boundary.defer(s, gradient, params, "pullback", optional=transform is Transform.VJP)
        if matrix is not None:
            nodes, gradient = [*matrix.on_entry, *nodes], matrix.of_rows(gradient)
        if transform in (Transform.VALUE_AND_GRAD, Transform.VJP, Transform.PAIR):
            gradient = s.tuple_of([result, gradient])
        elif self.options.has_aux:
            gradient = boundary.with_aux(s, gradient, result)
        return Derived(Region((*nodes, *s.nodes), (gradient,), body.params), r.storage, self.outputs.sites)

    def sweep(self, seed_all: Callable[[], None]) -> Value:
        """Build the backward sweep, and give the gradients."""
        r, s, body, is_pair = self.r, self.s, self.program.body, self.options.transform is Transform.PAIR
        s.statement = r.undone(body.nodes[-1].statement if body.nodes else None)
        if not is_pair:
            s.add(Op(function=Shadows, results=(r.shadows,), effects=Effects(allocates=s.heap.unknown)))
        with r.undoing(body):
            seed_all()
            given = {source.value for source in self.program.sources.values()}
            r.emit_adjoint([node for node in body.nodes if given.isdisjoint(node.results)])  # a global is read by an op
            s.statement = Statement("", undone=True)
            gradient = self._pair_gradients() if is_pair else self.gradients()
        if s.diagnostics:
            raise refusal(s.diagnostics)
        return gradient

    def _pair_gradients(self) -> Value:
        return self.s.tuple_of([self.r.optional(self.r.take(param)) for param in self.program.body.params])

    def gradients(self) -> Value:
        """A source that is asked for twice gets a gradient of its own each time."""
        made: dict[int | str, Value] = {}

        def of(position: Any) -> Value:
            if position in made:
                return boundary.make(self.s, nests.snapshot, [made[position]])
            source = self.program.sources.get(position)
            made[position] = self.gradient(source, source.value.name) if source else self.locals.gradient(position)
            return made[position]

        return boundary.nested_like(self.s, self.program.request.wrt, of)

    def gradient(self, source: Source, name: str | None) -> Value:
        value = source.value
        if source.nest is not None:
            return self.nest_gradient(source.nest, name)
        if source.parts is not None:
            for key, part in source.parts.items():
                ops.take_slot(self.r, value, Const(key), part.value)
            parts = {key: self.gradient(part, nests.part_name(name, key)) for key, part in source.parts.items()}
            return self.holding(value, parts)
        if value.type.only(NUMBER | FOREIGN) and value.type.may_be_inexact:
            return self.leaf_gradient(value)
        if name is None:
            return Const(None)
        args = [value, Const(None), Const(self.options.zeros), Const(name)]
        return self.s.emit(nests.leaf_gradient, args, OPAQUE, effects=Effects(observable=True))

    def nest_gradient(self, nest: Value, name: str | None) -> Value:
        args = [nest, self.r.shadows, Const(None), Const(self.options.zeros), Const(name)]
        return self.s.emit(syntax.Method("gradient"), args, OPAQUE, effects=Effects(observable=True))

    def holding(self, like: Value, parts: dict[Hashable, Value]) -> Value:
        s, cls = self.s, like.type.object_class or object
        if cls is not dict and boundary.is_display(cls):
            return boundary.make(s, maker_of(cls), list(parts.values()))
        table = boundary.make(s, syntax.make_dict, [each for key, part in parts.items() for each in (Const(key), part)])
        return table if cls is dict else boundary.make(s, nests.rebuild, [like, table])

    def leaf_gradient(self, leaf: Value) -> Value:
        r, s = self.r, self.s
        in_buffer = r.storage.in_memory(leaf) and leaf.type.only(ARRAY)
        adjoint = r.take_whole(leaf)
        if self.options.zeros and in_buffer and not is_constant(adjoint.reached, False):
            return self.outputs.fresh(s, adjoint.value, leaf)
        return self.outputs.gradient(s, adjoint, leaf, Const(self.options.zeros))


def leaves(target: Value) -> Iterator[Value]:
    """The parts of a target that are in sight, and may hold numbers."""
    items = items_of(target)
    if items is not None and kinds.family(target.type) is not None:
        for item in items.values():
            yield from leaves(item)
    elif target.type.may_be(NUMBER | OBJECT | ANY | TAINTED | FOREIGN):
        yield target


def seed(r: ReverseMode, target: Value, nest: Value, cotangent: Value) -> None:
    """`nest` is the target itself if that is a number or an array. A `cotangent` of `None` means ones."""
    s = r.s
    if nest is not target:
        args, effects = [nest, r.shadows, cotangent], Effects(observable=True)
        r.add_optional(target, s.emit(syntax.Method("seed"), args, OPTIONAL_SCALAR, effects=effects))
    elif is_constant(cotangent, None):
        r.add(target, s.call(numbers.spread, Const(1.0), s.call(np.shape, target)))
    else:
        site = s.heap.site("cotangent", np.ndarray)
        kinds = SCALAR if target.type.shape == () else target.type.kinds
        type = Type(kinds, numeric.as_numpy(target.type.dtypes), target.type.shape, frozenset({site}))
        effects = Effects(reads=cotangent.type.sites, allocates=site, raises=True)
        r.add(target, s.emit(numbers.as_cotangent, [cotangent, target], type, effects=effects))
