"""Products and systems of matrices inside loops, as calls of `linear`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.native import linear, maps, sums, wholes
from s2sgrad.native.affine import ZERO
from s2sgrad.native.builder import SOLVES, WRITES, Builder
from s2sgrad.native.forms import Cells
from s2sgrad.native.frames import Product, Request, Solution
from s2sgrad.native.held import Held, variable
from s2sgrad.runtime import matrices

_SYSTEMS = (np.linalg.solve, np.linalg.inv, np.linalg.det, np.linalg.slogdet, matrices.inverse, matrices.cofactors)


def _rank(held: Held) -> int:
    return len(held.form.shape) if isinstance(held.form, Cells) else getattr(held.form, "rank", 0)


def is_product(op: Op, operands: Sequence[Held]) -> bool:
    return op.function in sums.PRODUCTS and len(operands) == 2 and min(map(_rank, operands)) >= 2


def is_system(op: Op, operands: Sequence[Held]) -> bool:
    """One matrix, in double precision."""
    if op.function not in _SYSTEMS or op.labels or not operands or _rank(operands[0]) != 2:
        return False
    if op.function is np.linalg.solve and _rank(operands[-1]) not in (1, 2):
        return False
    return all(getattr(each.form, "dtype", np.float64) is np.float64 for each in operands)


def _request(requests: list[Request], request: Request) -> Value:
    requests.append(request)
    return Const(len(requests))


def product(b: Builder, operands: Sequence[Held], requests: list[Request]) -> Held | None:
    """`None` for stacks of matrices, and for dtypes that BLAS does not take."""
    first, second = map(b.view, operands)
    if (
        (first.rank, second.rank) != (2, 2)
        or first.dtype is not second.dtype
        or not issubclass(first.dtype, np.floating)
    ):
        return None
    b.equate(first.shape[1], second.shape[0])
    out = b.allocate(first.dtype, [first.shape[0], second.shape[1]])
    args = out.grid, b.grid_of(first), b.grid_of(second), b.memory, _request(requests, Product(first.dtype))
    b.do(linear.multiply, args, WRITES)
    return Held.array(out)


def system(b: Builder, op: Op, operands: Sequence[Held], requests: list[Request]) -> list[Held]:
    matrix, function = b.view(operands[0]), op.function
    size = matrix.shape[0]
    b.equate(size, matrix.shape[1])
    if function is np.linalg.solve:
        solution = maps.copied(b, b.view(operands[1]))
        b.equate(size, solution.shape[0])
    elif function in (np.linalg.det, np.linalg.slogdet):
        solution = b.allocate(np.float64, [size, ZERO])
    else:
        solution = wholes.identity(b, np.float64, size)
    columns = b.grid_of(solution if solution.rank == 2 else solution.with_axis(1))
    request = Solution(with_determinant=function in (np.linalg.det, np.linalg.slogdet, matrices.cofactors))
    sign, logarithm = variable(np.float64, "sign"), variable(np.float64, "logarithm")
    args = columns, maps.copied(b, matrix).grid, b.memory, _request(requests, request)
    b.do(linear.solve, args, SOLVES, (sign, logarithm))

    determinant = b.call(np.float64, operator.mul, sign, b.call(np.float64, np.exp, logarithm))
    if function is np.linalg.det:
        return [Held.element(determinant, np.float64)]
    if function is np.linalg.slogdet:
        return [Held.element(each, np.float64) for each in (sign, logarithm)]
    if function is matrices.cofactors:
        transposed = [Held.array(solution.transposed([1, 0]))]
        scale = partial(b.call, np.float64, operator.mul, determinant)
        solution = maps.elementwise(b, np.float64, transposed, lambda row: scale(row[0].value))
    return [Held.array(solution)]
