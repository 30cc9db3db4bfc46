"""The methods and operators of sparse matrices and arrays, at a cost that grows with what they store.

The gradient of a sparse matrix lives in its `data`. `runtime.scipy.patterns` says where each number goes, and the
numbers themselves move by gathers and scatters. A result keeps every position that may hold a source, even at zero.
"""

from __future__ import annotations

import copy
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.ir.types import SCALAR, Shape, Type
from s2sgrad.rules.define import composite, cut, is_active, reverse, unsupported
from s2sgrad.rules.models import Model, gives, kind_of, may_vary, settled, surely
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.rules.scipy.sums import other_rows, summed
from s2sgrad.runtime.models import followed, plainly, typed
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy import patterns

KINDS = ("spmatrix", "sparray")
LAYOUT = sparse.csr_array(np.array([[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]]))

cut(sparse.issparse, sparse.isspmatrix)

_ASFORMAT, _COPY, _DIAGONAL, _MULTIPLY = map(Method, ("asformat", "copy", "diagonal", "multiply"))
_RESHAPE, _TOARRAY, _TRANSPOSE = map(Method, ("reshape", "toarray", "transpose"))


# Products with dense arrays


def rows_of_second(data: Any, x: Any, *_: Any) -> Shape:
    return other_rows(x)


@reverse(
    patterns.product,
    inputs=2,
    multilinear=True,
    shape=rows_of_second,
    samples=[call(normal(4), normal(3), LAYOUT, False), call(complex_normal(4), normal(2, 2), LAYOUT, True)],
)
def product_back(d: Any, out: Any, data: Any, x: Any, layout: Any, transposed: bool) -> Any:
    d_data = patterns.sampled(x, d, layout) if transposed else patterns.sampled(d, x, layout)
    return d_data, patterns.product(data, d, layout, not transposed)


@reverse(
    patterns.sampled,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2), normal(3), LAYOUT), call(complex_normal(2, 2), normal(3, 2), LAYOUT)],
)
def sampled_back(d: Any, out: Any, left: Any, right: Any, layout: Any) -> Any:
    return patterns.product(d, right, layout, False), patterns.product(d, left, layout, True)


def constant(value: Any) -> Any:
    """A layout may seem to depend on a source after it has been on a tape, but its numbers are never read."""
    return plainly(stop_gradient, value)


@composite(patterns.product, samples=[call(normal(4), normal(3), LAYOUT, False)])
def product_by_stored_layout(data: Any, x: Any, layout: Any, transposed: bool) -> Any:
    return patterns.product(data, x, constant(layout), transposed)


@composite(patterns.sampled, samples=[call(normal(2), normal(3), LAYOUT)])
def sampled_by_stored_layout(left: Any, right: Any, layout: Any) -> Any:
    return patterns.sampled(left, right, constant(layout))


def stored(matrix: Any) -> Any:
    """The matrix, in a format that has its numbers in `data`."""
    return matrix if is_active(matrix) else matrix.tocsr() if matrix.format in ("lil", "dok") else matrix


def layout_of(matrix: Any) -> Any:
    return plainly(copy.copy, matrix) if may_vary(matrix) else matrix


def _times(matrix: Any, x: Any, transposed: bool) -> Any:
    held = stored(matrix)
    return patterns.product(held.data, np.asarray(x), layout_of(held), transposed)


# Moving entries about


def entries(operand: Any) -> Any:
    return settled(_entries, operand)


def _entries(operand: Any) -> Any:
    if kind_of(operand) is None:
        plainly(patterns.require_dense, operand)
        return np.ravel(operand)
    held = stored(operand)
    return _added(np.ravel(held.data), plainly(patterns.merging, held))


def _added(values: Any, into: Any) -> Any:
    return summed(values, typed(into.slots, np.intp, 1), int(into.size) + 1)[:-1]


def _picked(values: Any, numbers: Any) -> Any:
    padded = np.concatenate((np.zeros(1, values.dtype), values))
    return padded[typed(np.ravel(numbers), np.intp, 1)]


def _holding(kind: Any, layout: Any, data: Any) -> Any:
    return followed(kind, layout, data=np.reshape(data, layout.data.shape))


def moved(kind: Any, values: Any, plan: Any) -> Any:
    """The sparse result of a `patterns.moving`, given the entries of its operand."""
    return _holding(kind, plan.layout, _picked(values, plan.first))


def rearranged(op: Any, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return moved(kind_of(matrix), entries(matrix), plainly(patterns.moving, op, matrix, *args, **kwargs))


def _read(op: Any, matrix: Any, *args: Any) -> Any:
    """The elements of a dense result, in a row."""
    return _picked(entries(matrix), plainly(patterns.moving, op, matrix, *args).first)


def paired(kind: Any, op: Any, a: Any, b: Any, *args: Any) -> Any:
    plan = plainly(patterns.pairing, op, a, b, *args)
    return _holding(kind, plan.layout, _picked(entries(a), plan.first) * _picked(entries(b), plan.second))


def mapped(matrix: Any, data: Any) -> Any:
    """A matrix with the same positions, given its `data`."""
    return followed(kind_of(matrix), plainly(copy.deepcopy, matrix), data=data)


def _dimensions(matrix: Any) -> Any:
    plainly(patterns.require_matrix, matrix)
    return int(matrix.shape[0]), int(matrix.shape[1])


def _dense(matrix: Any) -> Any:
    return np.reshape(_read(_TOARRAY, matrix), _dimensions(matrix))


@dataclass
class DenseMatrix:
    """Stands for the `np.matrix` that a sparse matrix gives. It can be made an array, and little else."""

    A: Any

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.A, dtype)

    @property
    def A1(self) -> Any:
        return np.ravel(self.A)

    @property
    def T(self) -> Any:
        return DenseMatrix(self.A.T)

    def flatten(self) -> Any:
        return DenseMatrix(np.reshape(self.A, (1, -1)))

    ravel = flatten

    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__":
            raise AttributeError(name)
        unsupported("through an `np.matrix`, unless `np.asarray` is applied to it first")


def _as_given_by(matrix: Any, dense: Any) -> Any:
    return DenseMatrix(np.atleast_2d(dense)) if kind_of(matrix) == "spmatrix" else dense


# Arithmetic. Each of these is `settled`, so it knows which operands are sparse.


def _scaled(matrix: Any, factor: Any) -> Any:
    held = stored(matrix)
    return mapped(held, held.data * factor)


def _sum(a: Any, b: Any) -> Any:
    if kind_of(a) is None:
        return _plus_dense(b, a)
    if kind_of(b) is None:
        return _plus_dense(a, b)
    plan = plainly(patterns.adding, a, b)
    return _holding(kind_of(a), plan.layout, _added(np.concatenate((entries(a), entries(b))), plan.into))


def _plus_dense(matrix: Any, other: Any) -> Any:
    if not surely(np.ndim(other) == 0):
        return _as_given_by(matrix, _dense(matrix) + other)
    if is_active(other):
        unsupported("for a number that is added to a sparse matrix")
    if other != 0:
        raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
    return _scaled(matrix, 1)


def _difference(a: Any, b: Any) -> Any:
    return _sum(a, -b)


def _matrix_product(a: Any, b: Any) -> Any:
    if kind_of(a) is None:
        return _times(b, np.transpose(a), True).T
    if kind_of(b) is None:
        return _times(a, b, False)
    plan = plainly(patterns.multiplying, a, b)
    terms = _picked(entries(a), plan.first) * _picked(entries(b), plan.second)
    return _holding(kind_of(a), plan.layout, _added(terms, plan.into))


def _is_number(value: Any) -> Any:
    return kind_of(value) is None and np.ndim(value) == 0


def _entrywise(matrix: Any, other: Any) -> Any:
    return _scaled(matrix, other) if _is_number(other) else paired(kind_of(matrix), _MULTIPLY, matrix, other)


def _dot(a: Any, b: Any) -> Any:
    if _is_number(a):
        return _scaled(b, a)
    return _scaled(a, b) if _is_number(b) else _matrix_product(a, b)


def _quotient(matrix: Any, other: Any) -> Any:
    if kind_of(other) is not None:
        unsupported("for a division by a sparse matrix")
    return _entrywise(matrix, 1.0 / np.asarray(other)[()])


def _merged(matrix: Any) -> Any:
    """With one slot for each entry, as a function of the entries needs."""
    return rearranged(_COPY, matrix)


def _is_integer(index: Any) -> Any:
    return isinstance(index, (int, np.integer))


def _is_vector(index: Any) -> Any:
    return isinstance(index, list) or (isinstance(index, np.ndarray) and index.ndim == 1)


def _converter(op: Any) -> Any:
    def convert(self: Any, copy: bool = False) -> Any:
        return rearranged(op, self)

    return convert


def _transposed(matrix: Any) -> Any:
    return rearranged(_TRANSPOSE, matrix)


def _total(matrix: Any, axis: Any) -> Any:
    if axis is None:
        return np.sum(entries(matrix))
    height, width = _dimensions(matrix)
    by_column = axis % 2 == 0
    totals = _times(matrix, np.ones(height if by_column else width, matrix.dtype), by_column)
    if kind_of(matrix) == "sparray":
        return totals
    return np.reshape(totals, (1, -1) if by_column else (-1, 1))


class Sparse(Model):
    """What matrices and arrays have in common."""

    constants = frozenset(
        "shape ndim dtype format nnz size indices indptr row col coords offsets blocksize "  # noqa: SIM905
        "getnnz count_nonzero nonzero argmax argmin has_canonical_format has_sorted_indices".split()
    )
    mutators = frozenset({"setdiag", "resize", "prune", "eliminate_zeros", "sum_duplicates", "sort_indices"})
    __array_priority__ = 10.1

    def __add__(self, other: Any) -> Any:
        return settled(_sum, self, other)

    def __radd__(self, other: Any) -> Any:
        return settled(_sum, other, self)

    def __sub__(self, other: Any) -> Any:
        return settled(_difference, self, other)

    def __rsub__(self, other: Any) -> Any:
        return settled(_difference, other, self)

    def __neg__(self) -> Any:
        return _scaled(self, -1)

    def __matmul__(self, other: Any) -> Any:
        return settled(_matrix_product, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return settled(_matrix_product, other, self)

    def __truediv__(self, other: Any) -> Any:
        return settled(_quotient, self, other)

    def __imul__(self, other: Any) -> Any:
        unsupported("when a sparse matrix is scaled in place, unlike `A = A * factor`")

    __itruediv__ = __imul__

    def __abs__(self) -> Any:
        merged = _merged(self)
        return mapped(merged, np.abs(merged.data))

    def __getitem__(self, key: Any) -> Any:
        if surely(isinstance(key, tuple)) and surely(_is_integer(key[0])) and surely(_is_integer(key[1])):
            return _read(operator.getitem, self, key)[0]
        if surely(isinstance(key, tuple)) and surely(_is_vector(key[0])) and surely(_is_vector(key[1])):
            return _as_given_by(self, _read(operator.getitem, self, key))
        return rearranged(operator.getitem, self, key)

    def dot(self, other: Any) -> Any:
        return settled(_dot, self, other)

    def multiply(self, other: Any) -> Any:
        return settled(_entrywise, self, other)

    def power(self, n: Any) -> Any:
        if n == 0:
            raise NotImplementedError("zero power is not supported as it would densify the matrix")
        merged = _merged(self)
        return mapped(merged, merged.data**n)

    def astype(self, dtype: Any) -> Any:
        return mapped(self, self.data.astype(dtype))

    def conj(self) -> Any:
        return mapped(self, np.conj(self.data))

    conjugate = conj

    def copy(self) -> Any:
        return mapped(self, np.copy(self.data))

    real = property(lambda self: mapped(self, np.real(self.data)))
    imag = property(lambda self: mapped(self, np.imag(self.data)))
    T = property(_transposed)
    transpose = _converter(Method("transpose"))
    tocsr, tocsc = _converter(Method("tocsr")), _converter(Method("tocsc"))
    tocoo, todia = _converter(Method("tocoo")), _converter(Method("todia"))

    def asformat(self, format: Any, copy: bool = False) -> Any:
        return rearranged(_ASFORMAT, self, format)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return rearranged(_RESHAPE, self, *shape, order=order)

    def toarray(self) -> Any:
        return _dense(self)

    def todense(self) -> Any:
        return _as_given_by(self, _dense(self))

    def diagonal(self, k: int = 0) -> Any:
        return _read(_DIAGONAL, self, k)

    def trace(self, offset: int = 0) -> Any:
        return np.sum(_read(_DIAGONAL, self, offset))

    def sum(self, axis: Any = None) -> Any:
        return _total(self, axis) if axis is None else _as_given_by(self, _total(self, axis))

    def mean(self, axis: Any = None) -> Any:
        height, width = _dimensions(self)
        if axis is None:
            return _total(self, None) / (height * width)
        return _as_given_by(self, _total(self, axis) / (height if axis % 2 == 0 else width))


class SparseMatrix(Sparse):
    kind = "spmatrix"

    def __mul__(self, other: Any) -> Any:
        return settled(_dot, self, other)

    def __rmul__(self, other: Any) -> Any:
        return settled(_dot, other, self)


class SparseArray(Sparse):
    kind = "sparray"

    def __mul__(self, other: Any) -> Any:
        return settled(_entrywise, self, other)

    __rmul__ = __mul__
    __pow__ = Sparse.power


# What these ops make of constants


def kind_among(operand: Any) -> str | None:
    return operand if isinstance(operand, str) and operand in KINDS else None


def _same_kind(matrix: Any, *args: Any, **kwargs: Any) -> str | None:
    return kind_among(matrix)


def _of_two_sparse(a: Any, b: Any) -> str | None:
    return kind_among(b) and kind_among(a)


def _is_scalar(operand: Any) -> bool:
    return operand.only(SCALAR) if isinstance(operand, Type) else isinstance(operand, (int, float, complex, np.number))


def _of_star(a: Any, b: Any) -> str | None:
    matrix, other = (a, b) if kind_among(a) else (b, a)
    return kind_among(matrix) if kind_among(matrix) == "sparray" or _is_scalar(other) else _of_two_sparse(a, b)


def _of_item(matrix: Any, key: Any) -> str | None:
    def is_slice(index: Any) -> bool:
        return (index.cls if isinstance(index, Type) else type(index)) is slice

    is_block = any(map(is_slice, key)) if isinstance(key, tuple) else is_slice(key) or isinstance(key, Type)
    return kind_among(matrix) if is_block else None


_KEEPING = "tocsr tocsc tocoo todia tobsr tolil todok transpose reshape copy astype conj conjugate multiply power"
gives(_same_kind, *map(Method, _KEEPING.split()), *map(Attribute, ("T", "real", "imag")), operator.neg, operator.pow)
gives(lambda matrix, format: None if format in ("array", "dense") else kind_among(matrix), Method("asformat"))
gives(_of_two_sparse, operator.add, operator.sub, operator.iadd, operator.isub, operator.matmul, Method("dot"))
gives(_of_star, operator.mul, operator.imul)
gives(lambda a, b: None if kind_among(b) else kind_among(a), operator.truediv, operator.itruediv)
gives(_of_item, operator.getitem)
