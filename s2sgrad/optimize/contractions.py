"""Sum a product in the backward sweep without making the product.

    d_w = unbroadcast(d * x, w.shape)   ->   d_w = np.einsum("ij,ij->j", d, x)

The factors that do not vary along the summed axes multiply the sum instead, and the others go to one `einsum` or dot
product. The user's own sums are left alone, since their rounding is part of the function's value.
"""

from __future__ import annotations

import operator
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, count_uses, index_items, is_backward, is_new_axis, spliced
from s2sgrad.ir.nodes import Const, Effects, Node, Op, Region, Value
from s2sgrad.ir.types import ARRAY, NUMBER, SCALAR, AllocationSite, Shape, Type, is_wide
from s2sgrad.optimize.queries import MissingAdjoints, holds
from s2sgrad.rules import shapes

_SUM = syntax.Method("sum")


def contract_sums(function: Region) -> Region:
    sums = [op for op in function.ops() if op.function == _SUM and is_backward(op)]
    if not sums:
        return function
    uses, adjoints = count_uses(function), MissingAdjoints(function)
    return spliced(function, {op.key: nodes for op in sums if (nodes := _contracted(op, uses, adjoints))})


def _summed_axes(op: Op) -> tuple[int, ...] | None:
    rank, options = op.args[0].type.rank, dict(zip(op.labels[1:], op.args[1:], strict=False))
    if not rank or len(options) != len(op.args) - 1 or not options.keys() <= {"axis", "keepdims"}:
        return None
    axes = [item.type.constant for item in index_items(options["axis"])] if "axis" in options else range(rank)
    return tuple(sorted(axis % rank for axis in axes)) if all(type(axis) is int for axis in axes) else None


def _factors(value: Value, uses: Counter[Value]) -> list[Value]:
    """A negation counts as a factor of -1. A product that something else reads too is not taken apart."""
    op = value.op
    if op is None or op.function not in (operator.mul, operator.neg) or not is_backward(op) or op.effects.is_volatile:
        return [value]
    if uses[value] > 1 or not value.type.only(ARRAY):
        return [value]
    return [Const(-1)] * (op.function is operator.neg) + [each for arg in op.args for each in _factors(arg, uses)]


def _aligned(value: Value, rank: int) -> Shape:
    shape = value.type.shape or ()
    return (1,) * (rank - len(shape)) + shape


def _contracted(op: Op, uses: Counter[Value], adjoints: MissingAdjoints) -> list[Node] | None:
    whole, axes = op.args[0].type, _summed_axes(op)
    factors = _factors(op.args[0], uses)
    if axes is None or len(factors) < 2 or not holds(op.args[0], np.float64, np.float32):
        return None
    if any(each.type.shape is None or not each.type.only(NUMBER) for each in factors):
        return None
    rank = len(whole.shape or ())
    inside = [each for each in factors if any(_aligned(each, rank)[axis] != 1 for axis in axes)]
    outside = [each for each in factors if each not in inside]
    keeps_axes = "keepdims" in op.labels
    if not inside or not all(each.type.dtypes == whole.dtypes and adjoints.is_array(each) for each in inside):
        return None
    if not all(
        each.type.shape == () or keeps_axes or max(axes) < rank - len(each.type.shape or ()) for each in outside
    ):
        return None
    making = _Making(op)
    if len(inside) == 1 and inside[0].type.rank == rank:
        total = making.like_result(_SUM, [inside[0], *op.args[1:]], labels=op.labels)
    elif len(inside) > 1 and not keeps_axes and (holds(op.args[0], np.float64) or len(axes) == rank):
        total = making.contraction(making.product(inside[:-1]), inside[-1], axes, rank)
    else:
        return None
    return making.finish(total, outside)


class _Making(Run):
    def __init__(self, original: Op) -> None:
        super().__init__(original)
        self._result = original.result

    def _array(self, function: Any, args: Sequence[Value], type: Type, **details: Any) -> Value:
        site = AllocationSite(np.ndarray) if type.may_be(ARRAY) else None
        effects = Effects(reads=frozenset().union(*(arg.type.sites for arg in args)), allocates=site)
        sites = frozenset({site} if site else ())
        return self.make(function, args, replace(type, sites=sites), effects=effects, **details)

    def like_result(self, function: Any, args: Sequence[Value], **details: Any) -> Value:
        return self._array(function, args, self._result.type, **details)

    def product(self, factors: Sequence[Value]) -> Value:
        total, *others = factors
        for factor in others:
            shape = shapes.broadcast([total.type.shape, factor.type.shape])
            type = Type(ARRAY if shape else SCALAR, self._result.type.dtypes, shape)
            total = self._array(operator.mul, [total, factor], type)
        return total

    def contraction(self, first: Value, second: Value, axes: tuple[int, ...], rank: int) -> Value:
        pair = first, second
        if len(axes) == rank and all(
            each.type.rank == rank and all(map(is_wide, each.type.shape or ())) for each in pair
        ):
            return self.like_result(operator.matmul if rank == 1 else np.vdot, pair)
        (a, of_a), (b, of_b) = (_lettered(each, rank) for each in pair)
        letters = string.ascii_lowercase[8 : 8 + rank]
        kept = "".join(letter for axis, letter in enumerate(letters) if axis not in axes)
        if not set(kept) <= {*of_a, *of_b}:
            a, of_a = first, letters[rank - len(first.type.shape or ()) :]
            b, of_b = second, letters[rank - len(second.type.shape or ()) :]
        return self.like_result(np.einsum, [Const(f"{of_a},{of_b}->{kept}"), a, b])

    def finish(self, total: Value, outside: Sequence[Value]) -> list[Node]:
        """The last op gives the result of the sum that this replaces."""
        scale = 1
        for factor in outside:
            if isinstance(factor, Const):
                scale *= factor.value
            else:
                total = self.like_result(operator.mul, [total, factor])
        if scale != 1:
            self.like_result(*((operator.neg, [total]) if scale == -1 else (operator.mul, [Const(scale), total])))
        last = self.nodes.pop()
        assert isinstance(last, Op) and self._result.op is not None
        effects = replace(last.effects, allocates=self._result.op.effects.allocates)
        return [*self.nodes, replace(last, results=(self._result,), effects=effects)]


def _lettered(value: Value, rank: int) -> tuple[Value, str]:
    """An operand of `einsum` and its subscripts. `a[..., None]` is `a` with one subscript fewer."""
    letters = string.ascii_lowercase[8 : 8 + rank][rank - len(value.type.shape or ()) :]
    op = value.op
    if op is not None and is_new_axis(op) and [item.type.constant for item in index_items(op.args[1])] == [..., None]:
        return op.args[0], letters[:-1]
    return value, letters
