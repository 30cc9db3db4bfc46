"""Let NumPy run along the longest axis of an outer broadcast such as `x[:, None, :] - y`.

    d = x[:, None, :] - y   ->   d = x[:, None, :] - y, with its longest axis innermost in memory
    return np.sum(d * d)         return np.sum(d * d)

NumPy pays for each row, and lays a result out as its operands are. So one such array with long rows speeds up all
that is computed from it. This is done only in a function that cannot tell how the arrays it makes are laid out.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.memory_order import shows_order
from s2sgrad.analysis.ownership import only_computes
from s2sgrad.ir.editing import is_backward, spliced
from s2sgrad.ir.nodes import Const, Op, Region, Value
from s2sgrad.ir.types import ARRAY, AllocationSite
from s2sgrad.optimize.queries import MissingAdjoints, holds
from s2sgrad.runtime.numpy.broadcasts import with_long_rows

_UFUNCS = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
}


def lengthen_rows(function: Region) -> Region:
    outer = [op for op in function.ops() if op.function in _UFUNCS and _is_outer(op)]
    if not outer or _can_tell(function):
        return function
    adjoints = MissingAdjoints(function)
    changes = {
        op.key: [replace(op, function=with_long_rows, args=(Const(_UFUNCS[op.function]), *op.args), rule=None)]
        for op in outer
        if all(map(adjoints.is_array, op.args))
    }
    return spliced(function, changes)


def _is_outer(op: Op) -> bool:
    """Whether each operand is stretched, to three axes or more.

    In single precision, the order of a sum matters too much.
    """
    rank = op.result.type.rank or 0

    def is_stretched(operand: Value) -> bool:
        shape = operand.type.shape or ()
        return holds(operand, np.float64) and bool(shape) and (len(shape) < rank or 1 in shape)

    return rank > 2 and all(map(is_stretched, op.args))


def _can_tell(function: Region) -> bool:
    made: set[AllocationSite] = set()
    for op in function.ops():
        if op.effects.allocates and not is_backward(op) and any(each.type.rank not in (0, 1) for each in op.results):
            made |= {site for each in op.results for site in each.type.sites if site.cls is np.ndarray}

    def passes_on(op: Op) -> bool:
        only_writes = op.effects.writes and not op.effects.observable and op.args[0].type.only(ARRAY)
        return shows_order(op) or not (only_computes(op) or only_writes)

    users = (op for op in function.ops() if any(made & arg.type.sites for arg in op.args))
    return any(map(passes_on, users)) or any(made & result.type.sites for result in function.results)
