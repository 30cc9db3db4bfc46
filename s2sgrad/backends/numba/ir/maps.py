"""Array code as maps: one scalar computation for each point of a shape. `fusion` later gathers them into loops."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.backends.numba.ir.builder import CHECKS_LATER, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, is_grid, variable
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Node, Region, Value

ITEM_ADDITIONS: dict[Any, Any] = {operator.add: syntax.add_item, operator.sub: syntax.subtract_item}
ADDITIONS = tuple(ITEM_ADDITIONS)
_MOST_AXES = 6

Compute = Callable[[Sequence[LoweredValue], Sequence[Affine]], Value | None]
"""Writes the scalar code of a map, given an element of each operand and the position along each axis."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Node):
    """At each point of `shape`, whose axes are its loops from the outermost, run `body` and store its result.

    The body takes an element of each source, then the positions. It may also index grids by itself, as a gather does.
    A map with no axes may give its result as a value of the kernel. No pass may substitute the values in a map.
    """

    shape: tuple[Affine, ...]
    sources: tuple[View, ...]
    body: Region
    target: View | None = None
    combine: Any = None
    """Joins the element of the target with the result. Without it, the result replaces that element."""
    ordered: bool = False
    """Whether one point may read or write what an earlier one wrote."""

    @cached_property
    def operands(self) -> tuple[Value, ...]:
        views = (*self.sources, *([self.target] if self.target else ()))
        return tuple(value for each in (*views, *self.shape) for value in each.values())

    @property
    def inner_regions(self) -> tuple[Region, ...]:
        return (self.body,)

    @cached_property
    def indexed(self) -> list[Value]:
        """The grids that the body indexes by itself."""
        return [op.args[0] for op in self.body.ops() if op.effects.reads or op.effects.writes if is_grid(op.args[0])]

    @cached_property
    def raises(self) -> bool:
        return any(op.effects.raises for op in self.body.ops())

    @cached_property
    def is_parallel(self) -> bool:
        """Whether vector instructions may run several points at once."""
        return not self.ordered and all(op.effects is CHECKS_LATER for op in self.body.ops() if op.effects.raises)

    @cached_property
    def scattered(self) -> Value | None:
        """The grid that the body adds to at positions of its own, if that is all that makes it `ordered`."""
        writes = [op for op in self.body.ops() if op.effects.writes]
        if self.target is not None or len(writes) != 1 or writes[0].function not in ITEM_ADDITIONS.values():
            return None
        return writes[0].args[0] if self.indexed.count(writes[0].args[0]) == 1 else None


def add_map(
    b: Builder,
    shape: Sequence[Affine],
    operands: Sequence[LoweredValue],
    compute: Compute,
    target: View | None,
    combine: Any = None,
    *,
    ordered: bool = False,
) -> None:
    """The target and the arrays among the operands already have this shape."""
    if len(shape) > _MOST_AXES:
        raise Unsupported(f"computes with arrays of more than {_MOST_AXES} axes")
    views = [operand.view for operand in operands if operand.view is not None]
    axes = [axis for axis, length in enumerate(shape) if length != ONE]
    axes = axes if ordered else _in_memory_order(axes, [*views, *([target] if target else [])])
    loops = tuple(shape[axis] for axis in axes)

    def in_loops(view: View) -> View:
        return view.laid_over([axes.index(axis) if axis in axes else None for axis in range(len(shape))], loops)

    elements = [
        each if each.view is None else LoweredValue.element(variable(each.view.dtype), each.view.dtype)
        for each in operands
    ]
    counters = {axis: variable(np.int64) for axis in axes}
    b.floors.update(dict.fromkeys(counters.values(), 0))
    with b.into([]) as nodes:
        result = compute(elements, [Affine.of(counters[n]) if n in counters else ZERO for n in range(len(shape))])
    params = [element.value for element, operand in zip(elements, operands, strict=True) if operand.view is not None]
    b.nodes.append(
        Map(
            shape=loops,
            sources=tuple(map(in_loops, views)),
            body=Region(tuple(nodes), () if result is None else (result,), (*params, *counters.values())),
            target=target and in_loops(target),
            combine=combine,
            ordered=ordered,
            origin=b.origin,
            statement=b.statement,
        )
    )


def _in_memory_order(axes: list[int], views: Sequence[View]) -> list[int]:
    """The order of loops that best follows the grids' own axes. A view that spans more axes counts for more."""
    wishes = []
    for view in views:
        own = [track.axis for track in view.tracks if track.axis in axes]
        wishes += [(outer, inner, 2 ** len(own)) for outer, inner in itertools.combinations(own, 2)]

    def denied(order: list[Any]) -> int:
        return sum(weight for outer, inner, weight in wishes if order.index(outer) > order.index(inner))

    return min(map(list, itertools.permutations(axes)), key=denied) if denied(axes) else axes


def common_shape(b: Builder, shapes: Sequence[Sequence[Affine]]) -> list[Affine]:
    """The shape to which these broadcast, where only a length that is known to be 1 is stretched."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE)
    return [common_length(b, column) for column in columns][::-1]


def common_length(b: Builder, lengths: Sequence[Affine]) -> Affine:
    first, *others = sorted((each for each in lengths if each != ONE), key=lambda each: len(each.terms)) or [ONE]
    for other in others:
        b.equate(first, other)
    return first


def in_memory(b: Builder, operands: Sequence[LoweredValue]) -> list[LoweredValue]:
    return [LoweredValue.array(b.view(each)) if each.is_array else each for each in operands]


def stretched(b: Builder, operand: LoweredValue, shape: Sequence[Affine]) -> LoweredValue:
    """An operand broadcast to a shape that cannot change, as when it is written to an array."""
    if not operand.is_array:
        return operand
    view = b.view(operand)
    for length, whole in itertools.zip_longest(view.shape[::-1], shape[::-1], fillvalue=ONE):
        if length != ONE:
            b.equate(whole, length)
    return LoweredValue.array(view.broadcast(shape))


def tabulate(
    b: Builder, dtype: type, shape: Sequence[Affine], operands: Sequence[LoweredValue], compute: Compute
) -> View:
    """A new array of the results."""
    result = b.allocate(dtype, shape)
    add_map(b, shape, [stretched(b, each, shape) for each in operands], compute, result)
    return result


def elementwise(
    b: Builder, dtype: type, operands: Sequence[LoweredValue], compute: Callable[[Sequence[LoweredValue]], Value]
) -> View:
    operands = _with_unsure_stretched(b, in_memory(b, operands))
    shape = common_shape(b, [each.view.shape for each in operands if each.view is not None])
    return tabulate(b, dtype, shape, operands, lambda elements, _: compute(elements))


def _with_unsure_stretched(b: Builder, operands: list[LoweredValue]) -> list[LoweredValue]:
    """A length that may turn out to be 1 is broadcast at run time, by a stride of 0."""

    def is_unsure(length: Affine) -> bool:
        return any(unknown in b.unsure for unknown, _ in length.terms)

    def widest(column: Sequence[Affine]) -> Affine:
        first, *others = sorted(dict.fromkeys(each for each in column if each != ONE), key=is_unsure) or [ONE]
        for other in others if is_unsure(first) else ():
            is_one = b.compare(operator.eq, b.spell(first), Const(1))
            first = b.natural(instructions.select, is_one, b.spell(other), b.spell(first))
            b.unsure.update(unknown for unknown, _ in first.terms)
        return first

    def fitted(view: View) -> View:
        wanted = shape[len(shape) - view.rank :]
        loose = [n for n, own in enumerate(view.shape) if is_unsure(own) and not b.equalities.knows(own, wanted[n])]
        if not loose:
            return view
        (offset, strides), lengths = b.layout_of(view), list(view.shape)
        for axis in loose:
            own, lengths[axis] = b.spell(lengths[axis]), wanted[axis]
            fits = b.compare(operator.eq, own, b.spell(wanted[axis]))
            b.require(b.call(np.bool_, operator.or_, fits, b.compare(operator.eq, own, Const(1))))
            strides[axis] = b.affine(b.call(np.int64, instructions.select, fits, b.spell(strides[axis]), Const(0)))
        return b.window(view, offset, lengths, strides)

    shapes = [each.view.shape[::-1] for each in operands if each.view is not None]
    shape = [widest(column) for column in itertools.zip_longest(*shapes, fillvalue=ONE)][::-1]
    return [each if each.view is None else LoweredValue.array(fitted(each.view)) for each in operands]


def write(b: Builder, target: View, new: LoweredValue, combine: Any = None) -> None:
    """`target[...] = new`. Where the two may overlap, `fusion` makes a copy first."""
    if not new.is_array:
        new = LoweredValue.element(b.stored(new, target.dtype), target.dtype)
    operands = [stretched(b, new, target.shape)]
    add_map(b, target.shape, operands, lambda elements, _: b.stored(elements[0], target.dtype), target, combine)


def filled(b: Builder, dtype: type, shape: Sequence[Affine], new: LoweredValue) -> View:
    result = b.allocate(dtype, shape)
    write(b, result, new)
    return result


def copied(b: Builder, view: View, dtype: type | None = None) -> View:
    return filled(b, dtype or view.dtype, view.shape, LoweredValue.array(view))


def joined(b: Builder, dtype: type, chunks: Sequence[View], axis: int) -> View:
    """The chunks one after another along an axis."""
    if len({chunk.rank for chunk in chunks}) != 1:
        raise Unsupported("combines arrays whose shapes do not fit")
    shape = list(chunks[0].shape)
    for chunk in chunks[1:]:
        for n, length in enumerate(chunk.shape):
            if n == axis:
                shape[n] += length
            else:
                b.equate(shape[n], length)
    result, start = b.allocate(dtype, shape), ZERO
    for chunk in chunks:
        write(b, result.part(axis, start, chunk.shape[axis]), LoweredValue.array(chunk))
        start += chunk.shape[axis]
    return result


def as_array(b: Builder, given: LoweredValue, dtype: type | None = None) -> View:
    """An array as it is. A number or a nest of lists becomes an array of this dtype, or else of the one NumPy finds."""
    if given.is_array:
        return b.view(given)
    if not isinstance(given.form, Aggregate):
        return filled(b, dtype or given.number.storage, (), given)
    if given.form.cls is slice or not given.items:
        raise Unsupported("takes for an array what is none")
    rows = [as_array(b, item, dtype).with_axis(0) for item in given.items]
    return joined(b, dtype or np.result_type(*(row.dtype for row in rows)).type, rows, 0)


def number(constant: float) -> LoweredValue:
    return LoweredValue.element(Const(constant), type(constant))


def read_out(b: Builder, view: View) -> Value:
    """The one element of a view with no axes."""
    element, result = variable(view.dtype), variable(view.dtype)
    b.nodes.append(
        Map(
            shape=(),
            sources=(view,),
            body=Region((), (element,), (element,)),
            results=(result,),
            origin=b.origin,
            statement=b.statement,
        )
    )
    return result
