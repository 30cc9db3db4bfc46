"""Multiply a stack of matrices by one matrix in a single call of BLAS. NumPy makes a call for each in the stack.

y = stack @ w   ->   y = stack_times_matrix(stack, w)
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from s2sgrad.ir.editing import spliced
from s2sgrad.ir.nodes import Op, Region
from s2sgrad.optimize.queries import holds
from s2sgrad.runtime.numpy.products import stack_times_matrix


def fold_stacks(function: Region) -> Region:
    found = {op.key: [replace(op, function=stack_times_matrix)] for op in function.ops() if _is_stacked(op)}
    return spliced(function, found) if found else function


def _is_stacked(op: Op) -> bool:
    if op.function not in (operator.matmul, np.matmul) or len(op.args) != 2:
        return False
    stack, matrix = op.args
    are_floats = all(holds(each, np.float64, np.float32) for each in op.args)
    return are_floats and (stack.type.rank or 0) > 2 and matrix.type.rank == 2
