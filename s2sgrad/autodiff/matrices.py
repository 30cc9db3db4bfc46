"""Jacobians and Hessians that are to run: a sweep in a closure, which `runtime.matrices` gives its directions.

For a kernel, the closure loops over a block of them:

    def pushforward(tangents, count):
        d_x_rows, d_y_rows = rows_of(tangents, x, count), room_for(y, count)
        for k in range(count):
            d_y_rows[k] = d_x_rows[k] * np.cos(x)
        return d_y_rows

Otherwise it takes one, and `optimize.lanes` may later give it an axis for more.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis import structure
from s2sgrad.analysis.ownership import items_of
from s2sgrad.autodiff import boundary
from s2sgrad.autodiff.boundary import OPAQUE
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.forward.pushforward import Pushforward
from s2sgrad.autodiff.forward.tangents import Tangent
from s2sgrad.autodiff.reverse.pullback import Pullback
from s2sgrad.autodiff.sweep import OPTIONAL_SCALAR, Adjoint, Sweep
from s2sgrad.errors import refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    UNDEFINED,
    Const,
    Effects,
    Loop,
    Node,
    Op,
    Region,
    Role,
    Trips,
    Value,
    defining,
    is_constant,
)
from s2sgrad.ir.types import ARRAY, BOOL, INERT, INT, NUMBER, SCALAR, Size, Type
from s2sgrad.runtime import tangents
from s2sgrad.runtime.matrices import dense, sweeps
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.ops import numeric

_OBSERVABLE = Effects(observable=True)


class Matrix:
    """What lies around the sweep."""

    def __init__(self, sweep: Sweep, program: Program) -> None:
        s = self.s = sweep.s
        self.program, self.options, self._shadows = program, program.request.options, sweep.shadows
        self.is_forward = Const(self.options.is_forward)
        self.sources = boundary.as_it_is(s, boundary.sources_as_given(s, program))
        self.on_entry, s.nodes = s.nodes, []
        self.sources.name = "sources"
        self._entries: dict[object, Value] = {}
        """The leaf for each op at which a direction enters the sweep, by the op's key."""
        self._exits: dict[object, Value] = {}

    def as_returned(self, target: Value) -> Value:
        result = boundary.as_it_is(self.s, target)
        result.name = "target"
        return result

    # The leaves

    def part(self, given: Value, key: Hashable) -> Value:
        return self.s.emit(operator.getitem, [given, Const(key)], OPAQUE)

    def seed(self, given: Value, like: Value, alone: bool) -> Adjoint:
        """The direction of a leaf. It is the caller's memory, so nothing may write to it."""
        s, type = self.s, like.type
        sites = frozenset({s.heap.site(("direction", like), np.ndarray)} if type.may_be(ARRAY) else ())
        kinds = SCALAR if type.shape == () else type.kinds & NUMBER
        seed = s.emit(tangents.or_zeros, [given, like], Type(kinds, numeric.as_numpy(type.dtypes), type.shape, sites))
        self._entries[s.nodes[-1].key] = like
        return Adjoint(seed, TRUE if alone else s.emit(operator.is_not, [given, Const(None)], BOOL))

    def found(self, adjoint: Adjoint | None, like: Value) -> Value:
        if adjoint is None or is_constant(adjoint.reached, False):
            return Const(None)
        leaf = self.s.emit(syntax.choose, [adjoint.reached, adjoint.value, Const(None)], OPAQUE)
        self._exits[self.s.nodes[-1].key] = like
        return leaf

    def on_nest(self, function: Any, nest: Value, value: Value, name: str | None = None) -> Value:
        args = [nest, self._shadows, value, self.is_forward, *([Const(name)] if name else ())]
        return self.s.emit(
            function, args, OPTIONAL_SCALAR if function is sweeps.hand_out else OPAQUE, effects=_OBSERVABLE
        )

    def holding(self, parts: dict[Hashable, Value]) -> Value:
        if list(parts) == list(range(len(parts))):
            return boundary.make(self.s, syntax.make_tuple, list(parts.values()))
        return boundary.make(
            self.s, syntax.make_dict, [each for key, part in parts.items() for each in (Const(key), part)]
        )

    # The whole

    def of_sweep(self, found: Value, given: Value, result: Value) -> Value:
        """`s` holds the sweep, which takes `given` to `found`."""
        s, params = self.s, [given]
        has_loop = self._may_loop()
        if has_loop:
            params.append(Value(replace(INT, size=Size()), "count"))
            self._loop(given, params[1])
        closure = boundary.defer(s, found, params, "pushforward" if self.options.is_forward else "pullback")
        cls = sweeps.LoopSweep if has_loop else sweeps.Sweep
        return self._gathered(s.emit(cls, [closure, result, self.sources, self.is_forward], OPAQUE))

    def of_products(self, gradient: Value) -> Region:
        """`s` holds a whole Hessian-vector product. Its last parameter is the vector."""
        s, (*params, vector) = self.s, self.program.body.params
        product = boundary.defer(s, gradient, [vector], "product")
        hessian = self._gathered(s.emit(sweeps.ProductSweep, [product, self.sources, self.sources, TRUE], OPAQUE))
        return Region((*self.on_entry, *s.nodes), (hessian,), tuple(params))

    def _gathered(self, sweep: Value) -> Value:
        options, program = self.options, self.program
        if options.gives_sweep:
            return sweep
        sweep.name, args = "sweep", [sweep, Const(options.zeros)]
        is_exact = not (options.debug or options.purpose.is_untyped)
        if options.sparse:
            from s2sgrad.runtime.matrices import sparse  # SciPy is an extra

            takes_nan = not (options.debug or structure.calls_unseen_rules(program.body))
            args.append(Const(sparse.Patterns(options.is_symmetric, takes_nan)))
            if program.request.other_mode is not None and program.is_pure:
                args += [Const(program.request.other_mode, name="other_mode"), *program.body.params]
            return self.s.emit(sparse.sparse_matrix, args, OPAQUE, effects=_OBSERVABLE)
        is_once = sweep.op is not None and sweep.op.function is not sweeps.ProductSweep
        if is_exact and is_once and (inputs := structure.inputs_of_structure(program.body)) is not None:
            args += [Const(dense.FixedPattern()), *inputs]
        return self.s.emit(dense.dense_matrix, args, OPAQUE, effects=_OBSERVABLE)

    # The loop for a kernel

    def _may_loop(self) -> bool:
        """A kernel takes objects and their table only where no loop of Python's lies around it."""
        body = Region(tuple(self.s.nodes))
        is_plain = not any(self._shadows in node.args for node in body.walk()) and not self.options.debug
        are_regular = all(map(_is_regular, (*self._entries.values(), *self._exits.values())))
        return self.program.request.is_native and is_plain and bool(self._exits) and are_regular

    def _loop(self, given: Value, count: Value) -> None:
        s, position = self.s, Value(INT, "k")
        before, inside, after = self._stages(given)
        s.nodes = before
        inside = [self._row_of(node, count, position) if node.key in self._entries else node for node in inside]
        flags: dict[Value, Value] = {}
        """Whether a direction reached a leaf, by its name in a trip and after the loop."""
        for n, node in enumerate(after):
            if (like := self._exits.get(node.key)) is not None:
                (reached, value, none), s.nodes = node.args, before
                rows = s.call(np.empty, s.tuple_of([count, *self._lengths_of(like)]), Const(_dtype_of(like)))
                rows.name, s.nodes = f"d_{like.name}_rows" if like.name else "rows", inside
                s.branch(reached, partial(numeric.write, s, operator.setitem, [rows, position, value], None))
                final = reached if isinstance(reached, Const) else flags.setdefault(reached, Value(BOOL, "reached"))
                after[n] = replace(node, args=(final, rows, none))
        s.nodes = before
        body = Region(tuple(inside), tuple(flags), (position, *(each.twin() for each in flags.values())))
        args = s.emit(range, [count], Type(INERT, cls=range)), UNDEFINED, *[FALSE] * len(flags)
        trips = Trips.ALIKE if _works_on_numbers(body) else Trips.INDEPENDENT
        s.add(
            Loop(
                args=args, regions=(body,), results=(*flags.values(),), trips=trips, origin=self.program.request.origin
            )
        )
        for node in after:
            s.add(node)

    def _stages(self, given: Value) -> tuple[list[Node], list[Node], list[Node]]:
        """The nodes that take the directions apart, those of the sweep itself, and those that nest its results."""
        before, inside, after = list[Node](), list[Node](), list[Node]()
        parts = {given}
        for node in self.s.nodes:
            if node.key not in self._entries and not parts.isdisjoint(node.args):
                before.append(node)
                parts.update(each for each in node.results if each.type is OPAQUE)
            else:
                is_result = isinstance(node, Op) and any(each.type is OPAQUE for each in node.results)
                (after if is_result else inside).append(node)
        return before, inside, after

    def _lengths_of(self, like: Value) -> list[Value]:
        shape = self.s.call(np.shape, like)
        return [self.s.call(operator.getitem, shape, Const(axis)) for axis in range(like.type.rank or 0)]

    def _row_of(self, entry: Node, count: Value, position: Value) -> Node:
        """What takes the place of the op that gives a leaf its direction."""
        s, like, (seed,) = self.s, self._entries[entry.key], entry.results
        site = s.heap.site(("direction", like), np.ndarray)
        type = Type(ARRAY, seed.type.dtypes, (Size(), *(like.type.shape or ())), frozenset({site}))
        rows = s.emit(sweeps.rows_of, [entry.args[0], like, count], type, effects=Effects(allocates=site))
        rows.name = f"d_{like.name}_rows" if like.name else "rows"
        s.emit(operator.getitem, [rows, position], seed.type, rule=Role.INDEX)
        return defining(replace(s.nodes.pop(), results=(seed,)))


def _works_on_numbers(sweep: Region) -> bool:
    """Whether it has loops, and those make no array but small ones. Any other fills vector registers by itself."""
    loops = Region(tuple(node for node in sweep.walk() if isinstance(node, Loop)))
    made = (
        result.type.shape
        for op in loops.ops()
        if op.effects.allocates
        for result in op.results
        if result.type.may_be(ARRAY)
    )
    return bool(loops.nodes) and all(shape is not None and all(isinstance(n, int) for n in shape) for shape in made)


def _dtype_of(leaf: Value) -> type:
    (dtype,) = numeric.as_numpy(leaf.type.dtypes) or [float]
    return dtype


def _is_regular(leaf: Value) -> bool:
    type = leaf.type
    has_rank = type.only(SCALAR) or (type.only(ARRAY) and bool(type.rank))
    return has_rank and len(numeric.as_numpy(type.dtypes) or ()) == 1 and type.may_be_inexact


def _displayed(value: Value) -> dict[Any, Value] | None:
    return items_of(value) if boundary.is_display(value.type.object_class) else None


def leaves_of(target: Value) -> list[Value]:
    """The parts of a Jacobian's target that are in sight."""
    items = _displayed(target)
    return [target] if items is None else [leaf for item in items.values() for leaf in leaves_of(item)]


def _nests_of(sweep: Sweep, target: Value) -> dict[Value, Value]:
    """The parts of a target that are walked at run time."""
    walked = (each for each in leaves_of(target) if not each.type.only(NUMBER) and sweep.activity.is_active(each))
    return {each: boundary.as_it_is(sweep.s, each) for each in walked}


class Columns(Pushforward):
    """Forward mode."""

    def run(self) -> Derived:
        p, s, body = self.p, self.s, self.program.body
        self.matrix = Matrix(p, self.program)
        result, self._nests = self.matrix.as_returned(body.results[1]), _nests_of(p, body.results[1])
        at_return, s.nodes = s.nodes, []
        given = Value(OPAQUE, "tangents")
        self.sweep(given)
        found = self._found(body.results[1])
        if s.diagnostics:
            raise refusal(s.diagnostics)
        matrix = self.matrix.of_sweep(found, given, result)
        matrix = boundary.with_aux(s, matrix, body.results[0]) if self.options.has_aux else matrix
        nodes = *self.matrix.on_entry, *body.nodes, *at_return, *s.nodes
        return Derived(p.forward(Region(nodes, (matrix,), body.params)), p.storage, set())

    def split(self, given: Value, keys: list[Any]) -> list[Value]:
        return [self.matrix.part(given, key) for key in keys]

    def plant_nest(self, nest: Value, given: Value, name: str | None) -> None:
        self.matrix.on_nest(sweeps.hand_out, nest, given, name)

    def plant_leaf(self, leaf: Value, given: Value, alone: bool) -> None:
        if self.p.activity.needs_adjoint(leaf):
            self.p.define(leaf, Tangent(*self.matrix.seed(given, leaf, alone)))

    def _found(self, target: Value) -> Value:
        if (items := _displayed(target)) is not None:
            return self.matrix.holding({key: self._found(item) for key, item in items.items()})
        if target in self._nests:
            return self.matrix.on_nest(sweeps.collect, self._nests[target], self.p.if_reached(target))
        return self.matrix.found(self.p.whole(target) if target.type.only(NUMBER) else None, target)


class Rows(Pullback):
    """Reverse mode."""

    def run(self) -> Derived:
        r, s, body = self.r, self.s, self.program.body
        self.matrix = Matrix(r, self.program)
        result, self._nests = self.matrix.as_returned(body.results[1]), _nests_of(r, body.results[1])
        at_return, s.nodes = s.nodes, []
        given = Value(OPAQUE, "cotangents")
        found = self.sweep(partial(self._seed, body.results[1], given, len(self.targets) == 1))
        matrix = self.matrix.of_sweep(found, given, result)
        matrix = boundary.with_aux(s, matrix, body.results[0]) if self.options.has_aux else matrix
        nodes = *self.matrix.on_entry, *r.forward(body).nodes, *at_return, *s.nodes
        return Derived(Region(nodes, (matrix,), body.params), r.storage, set())

    def _seed(self, target: Value, given: Value, alone: bool) -> None:
        r = self.r
        if (items := _displayed(target)) is not None:
            for key, item in items.items():
                self._seed(item, self.matrix.part(given, key), alone)
        elif target in self._nests:
            r.add_optional(target, self.matrix.on_nest(sweeps.hand_out, self._nests[target], given))
        elif r.activity.is_active(target):
            seed, reached = self.matrix.seed(given, target, alone)
            r.when(reached, partial(r.add, target, seed))

    def gradients(self) -> Value:
        made: dict[Any, Value] = {}

        def of(wrt: Any) -> Value:
            if isinstance(wrt, (dict, list, tuple)):
                pairs = wrt.items() if isinstance(wrt, dict) else enumerate(wrt)
                return self.matrix.holding({key: of(each) for key, each in pairs})
            if wrt not in made:
                source = self.program.sources[wrt]
                made[wrt] = self.gradient(source, source.value.name)
            return made[wrt]

        return of(self.program.request.wrt)

    def nest_gradient(self, nest: Value, name: str | None) -> Value:
        return self.matrix.on_nest(sweeps.collect, nest, Const(None), name)

    def holding(self, like: Value, parts: dict[Hashable, Value]) -> Value:
        return self.matrix.holding(parts)

    def leaf_gradient(self, leaf: Value) -> Value:
        return self.matrix.found(self.r.take_whole(leaf), leaf)


class Products(Pullback):
    """The gradient of a tangent, which is a Hessian's product with its last parameter."""

    def run(self) -> Derived:
        matrix = Matrix(self.r, self.program)
        product = super().run()
        self.s.nodes = list(product.function.nodes)
        return replace(product, function=matrix.of_products(product.function.results[0]))
