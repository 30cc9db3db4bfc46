"""The shapes in which a derivative takes its directions and gives its results, whatever its mode."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Closure, Const, Effects, Region, Value
from s2sgrad.ir.types import ARRAY, INERT, Type
from s2sgrad.runtime import jacobians
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.specialize.core.builder import Builder
from s2sgrad.specialize.core.program import Program

OPAQUE = Type(INERT)


def make(s: Builder, function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """Something new for the caller."""
    return s.emit(function, args, OPAQUE, effects=Effects(allocates=s.heap.unknown))


def maker_of(sequence: type) -> Callable[..., Any]:
    """What makes a list, a tuple or a namedtuple of its arguments."""
    if is_namedtuple(sequence):
        return sequence
    return syntax.make_list if issubclass(sequence, list) else syntax.make_tuple


def nested_like(s: Builder, wrt: Any, leaf: Callable[[Any], Value]) -> Value:
    if isinstance(wrt, dict):
        args = [part for key, each in wrt.items() for part in (Const(key), nested_like(s, each, leaf))]
        return make(s, syntax.make_dict, args)
    if isinstance(wrt, (list, tuple)):
        return make(s, maker_of(type(wrt)), [nested_like(s, each, leaf) for each in wrt])
    return leaf(wrt)


def sources_as_given(s: Builder, program: Program) -> Value:
    return nested_like(s, program.request.wrt, partial(program.source_as_given, s))


def is_display(cls: type | None) -> bool:
    """Whether `maker_of` or `make_dict` makes one of these."""
    return cls in (tuple, list, dict) or (cls is not None and is_namedtuple(cls) and "_fields" in vars(cls))


def as_it_is(s: Builder, nest: Value) -> Value:
    """The structure of a value now, for a sweep that runs when its containers may have changed."""
    return s.emit(Nest, [nest], OPAQUE, effects=Effects(reads=frozenset({s.heap.unknown})))


def with_aux(s: Builder, derivative: Value, result: Value) -> Value:
    if result is UNDEFINED:
        return derivative
    items = items_of(result)
    return s.tuple_of([derivative, items[1] if items else s.emit(operator.getitem, [result, Const(1)], OPAQUE)])


def defer(s: Builder, result: Value, params: Sequence[Value], name: str, *, optional: bool = False) -> Value:
    """Move all that `s` has built into a closure."""
    closure = Value(OPAQUE, name)
    sweep = Region(tuple(s.nodes), (result,), tuple(params))
    s.nodes = [Closure(regions=(sweep,), results=(closure,), optional=optional)]
    return closure


def _is_real_array(value: Value) -> bool:
    type = value.type
    return type.kinds == ARRAY and type.dtypes is not None and not (type.may_be_exact or type.may_be_complex)


class PlainMatrix:
    """Gathers a Jacobian that is to be compiled again, from a closure that gives one row or column for each call."""

    def __init__(self, s: Builder, program: Program) -> None:
        self._s, self._zeros = s, Const(program.request.options.zeros)
        outer, s.nodes = s.nodes, []
        sources, result = sources_as_given(s, program), program.body.results[1]
        self._is_sparse = program.request.options.sparse
        self._is_one_block = all(map(_is_real_array, (result, sources))) and not self._is_sparse
        self._sources = sources if self._is_one_block else as_it_is(s, sources)
        self._sources.name = self._sources.name or "sources"
        self.on_entry, s.nodes = s.nodes, outer
        self._result = result if self._is_one_block else as_it_is(s, result)
        self._result.name = self._result.name or "target"

    def of_rows(self, pullback: Value) -> Value:
        return self._gather(jacobians.of_array_by_rows if self._is_one_block else jacobians.by_rows, pullback)

    def of_columns(self, pushforward: Value) -> Value:
        return self._gather(jacobians.of_array_by_columns if self._is_one_block else jacobians.by_columns, pushforward)

    def _gather(self, gather: Callable[..., Any], sweep: Value) -> Value:
        args = [sweep, self._result, self._sources, self._zeros]
        blocks = self._s.emit(gather, args, OPAQUE, effects=Effects(observable=True))
        if not self._is_sparse:
            return blocks
        from scipy.sparse import csr_array  # SciPy is an extra

        return make(self._s, jacobians.as_sparse, [blocks, self._result, self._sources, Const(csr_array)])
