"""Sum or average what a mask selects without gathering it, so that a kernel can use vector instructions.

x[mask].mean()   ->   np.sum(np.where(mask, x, 0.0)) / np.count_nonzero(mask)
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.syntax import Method
from s2sgrad.ir.types import ARRAY
from s2sgrad.runtime.numpy.axes import check_mask
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer


@handles(np.sum, Method("sum"), first=True)
def _sum(s: Specializer, selected: Value) -> Value | None:
    return None if (parts := _masked(s, selected)) is None else _total(s, *parts)


@handles(np.mean, Method("mean"), first=True)
def _mean(s: Specializer, selected: Value) -> Value | None:
    if (parts := _masked(s, selected)) is None:
        return None
    return s.call(operator.truediv, _total(s, *parts), s.call(np.count_nonzero, parts[1]))


def _total(s: Specializer, x: Value, mask: Value) -> Value:
    return s.call(np.sum, s.call(np.where, mask, x, Const(0.0)))


def _masked(s: Specializer, selected: Value) -> tuple[Value, ...] | None:
    """The array and its mask. The selection must be the latest op, so that nothing has changed them since."""
    op = selected.op
    if not (s.request.is_native and s.loop_depth and s.nodes) or s.backward or s.attempts:
        return None
    if op is None or op is not s.nodes[-1] or op.function is not operator.getitem:
        return None
    x, mask = (each.type for each in op.args)
    is_mask = mask.only(ARRAY) and mask.dtypes == frozenset({np.bool_}) and bool(mask.rank) and mask.rank == x.rank
    if not (is_mask and x.only(ARRAY) and x.dtypes == frozenset({np.float64})):
        return None
    s.nodes.pop()
    s.emit_many(check_mask, op.args, [], effects=Effects(raises=True))
    s.add(replace(op, effects=replace(op.effects, raises=False)))  # it stays only if something else reads it
    return op.args
