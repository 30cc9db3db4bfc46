"""Products and systems of matrices inside loops, as calls of `routines.linalg`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import SOLVES, WRITES, Builder
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue, variable
from s2sgrad.backends.numba.lower import creation, products
from s2sgrad.backends.numba.routines import linalg
from s2sgrad.ir.nodes import PURE, Const, Op
from s2sgrad.runtime.numpy.linalg import cofactors, inverse
from s2sgrad.runtime.numpy.lu import Factorisation

_SHORT = 4
_SYSTEMS = (np.linalg.solve, np.linalg.inv, np.linalg.det, np.linalg.slogdet, inverse, cofactors)


def is_product(op: Op, operands: Sequence[LoweredValue]) -> bool:
    """Whether it is one that BLAS does far faster than a plain nest of loops."""
    if op.function in products.TENSORDOTS:
        return products.tensordot(op, operands).is_matrix_product
    return op.function in products.PRODUCTS and len(operands) == 2 and min(each.rank for each in operands) >= 2


def wakes_blas(op: Op) -> bool:
    """Whether Python, in running it, may start threads of the library's own."""
    ranks = [arg.type.rank or 0 for arg in op.args]
    is_matrix_product = op.function in products.PRODUCTS and min(ranks, default=0) >= 2
    return is_matrix_product or op.function in (*_SYSTEMS, np.linalg.cholesky, Factorisation)


def is_system(op: Op, operands: Sequence[LoweredValue]) -> bool:
    """Whether the op solves with one matrix, in double precision."""
    if op.function not in _SYSTEMS or op.labels or not operands or operands[0].rank != 2:
        return False
    if op.function is np.linalg.solve and operands[-1].rank not in (1, 2):
        return False
    return all(getattr(each.form, "dtype", np.float64) is np.float64 for each in operands)


def product(b: Builder, op: Op, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    """Lower a product. It gives `None` for stacks of matrices, and for dtypes that BLAS does not take."""
    if op.function in products.TENSORDOTS:
        return _of_tensors(b, products.tensordot(op, operands))
    first, second = map(b.view, operands)
    dtype = np.result_type(first.dtype, second.dtype).type
    if (first.rank, second.rank) != (2, 2) or not issubclass(dtype, np.inexact):
        return None
    first, second = (view if view.dtype is dtype else maps.copied(b, view, dtype) for view in (first, second))
    return LoweredValue.array(_multiplied(b, first, second))


def _is_short(length: Affine) -> bool:
    return length.literal is not None and length.literal <= _SHORT


def _multiplied(b: Builder, first: View, second: View) -> View:
    b.equate(first.shape[1], second.shape[0])
    out = b.allocate(first.dtype, [first.shape[0], second.shape[1]])
    args = out.grid, b.grid_of(first), b.grid_of(second)
    short = sum(map(_is_short, (*first.shape, second.shape[1])))
    b.do(linalg.multiply_small if short >= 2 else linalg.multiply, args, WRITES)
    return out


def _of_tensors(b: Builder, plan: products.Tensordot) -> LoweredValue | None:
    """Lower a product of tensors by making a matrix of each operand, as NumPy does."""
    first, second = b.view(plan.first), b.view(plan.second)
    dtype = np.result_type(first.dtype, second.dtype).type
    if not issubclass(dtype, np.inexact):
        return None
    first, second = (view if view.dtype is dtype else maps.copied(b, view, dtype) for view in (first, second))
    rows, inner, columns = plan.groups
    left = first.transposed([plan.left.index(label) for label in (*rows, *inner)])
    right = second.transposed([plan.right.index(label) for label in (*inner, *columns)])
    for own, other in zip(left.shape[len(rows) :], right.shape, strict=False):
        b.equate(own, other)
    result = _multiplied(b, _as_matrix(b, left, len(rows)), _as_matrix(b, right, len(inner)))
    if len(plan.kept) > 2:
        result = b.window(result, ZERO, [*left.shape[: len(rows)], *right.shape[len(inner) :]])
    result = result.transposed([[*rows, *columns].index(label) for label in plan.kept])
    return LoweredValue.array(result if result.is_whole else maps.copied(b, result))


def _as_matrix(b: Builder, view: View, count: int) -> View:
    """The view as a matrix, whose rows are its first `count` axes."""
    if view.rank == 2:
        return view
    dense = view if b.is_dense(view) else maps.copied(b, view)
    return b.window(dense, ZERO, [b.product(view.shape[:count]), b.product(view.shape[count:])])


def system(b: Builder, op: Op, operands: Sequence[LoweredValue]) -> list[LoweredValue]:
    matrix, function = b.view(operands[0]), op.function
    size = matrix.shape[0]
    b.equate(size, matrix.shape[1])
    if function is np.linalg.solve:
        solution = maps.copied(b, b.view(operands[1]))
        b.equate(size, solution.shape[0])
    elif function in (np.linalg.det, np.linalg.slogdet):
        solution = b.allocate(np.float64, [size, ZERO])
    else:
        solution = creation.identity(b, np.float64, [size, size])
    columns = b.grid_of(solution if solution.rank == 2 else solution.with_axis(1))
    with_determinant = Const(function in (np.linalg.det, np.linalg.slogdet, cofactors))
    parts = variable(np.float64, "factor"), variable(np.float64, "logarithm")
    args = columns, maps.copied(b, matrix).grid
    if any(map(_is_short, matrix.shape)):
        b.do(linalg.solve_small, args, SOLVES, parts)
    else:
        b.do(linalg.solve, (*args, with_determinant), SOLVES, parts)

    determinant = b.call(np.float64, linalg.scaled, *parts)
    if function is np.linalg.det:
        return [LoweredValue.element(determinant, np.float64)]
    if function is np.linalg.slogdet:
        results = variable(np.float64, "sign"), variable(np.float64, "logarithm")
        b.do(linalg.signed_logarithm, parts, PURE, results)
        return [LoweredValue.element(each, np.float64) for each in results]
    if function is cofactors:
        transposed = [LoweredValue.array(solution.transposed([1, 0]))]
        scale = partial(b.call, np.float64, operator.mul, determinant)
        solution = maps.elementwise(b, np.float64, transposed, lambda row: scale(row[0].value))
    return [LoweredValue.array(solution)]
