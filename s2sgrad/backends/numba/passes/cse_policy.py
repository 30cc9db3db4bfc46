"""Which ops of a kernel `optimize.cse` may share. A shorter kernel is quicker to compile."""

from __future__ import annotations

import operator

from s2sgrad.backends.numba.routines import instructions, threads
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op
from s2sgrad.optimize.cse import Policy


def _may_share(op: Op) -> bool:
    is_used_up = op.function in (range, instructions.lanes, threads.chunks)
    return not (op.effects.allocates is not None or is_used_up or _reads_better_in_place(op))


def _reads_better_in_place(op: Op) -> bool:
    """Whether it is a tuple, `x.shape`, or an index such as `i + 1`."""
    if op.function in (operator.add, operator.sub) and op.result.type.is_integer:
        return isinstance(op.args[1], Const) and op.result.name is None
    return op.function is syntax.make_tuple or isinstance(op.function, syntax.Attribute)


FOR_KERNELS = Policy(_may_share, lambda op, reader: _reads_better_in_place(op))
