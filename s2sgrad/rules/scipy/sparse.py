"""The methods and operators of sparse matrices and arrays, at a cost that grows with what they store.

The gradient of a sparse matrix lives in its `data`. `runtime.scipy.sparse` says where each number goes, and the
numbers themselves move by gathers and scatters. A result keeps every position that may hold a source, even at zero,
and `runtime.sparse_storage` hides that from code that asks how it is stored.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.ir.types import SCALAR, Shape, Type
from s2sgrad.rules.annotations import Array, Axes, DType, Option
from s2sgrad.rules.define import composite, cut, is_active, reverse, unsupported
from s2sgrad.rules.models import (
    Model,
    gives,
    is_by_entry,
    kind_of,
    may_be_written,
    may_vary,
    rehearsal,
    settled,
    surely,
)
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.rules.scipy.dense_matrices import DenseMatrix, is_matrix
from s2sgrad.rules.scipy.scatter import other_rows
from s2sgrad.runtime import sparse_storage
from s2sgrad.runtime.models import BY_ENTRY, followed, pinned, plainly, typed
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy import sparse as patterns
from s2sgrad.runtime.scipy import sparse_edits as edits
from s2sgrad.runtime.scipy.scatter import summed
from s2sgrad.runtime.sparse_storage import numbers_of

KINDS = ("spmatrix", "sparray")
_MATRIX_BY_ENTRY, _ARRAY_BY_ENTRY = (kind + BY_ENTRY for kind in KINDS)
LAYOUT = sparse.csr_array(np.array([[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]]))

cut(sparse.issparse, sparse.isspmatrix)

_ASTYPE, _CONJ, _COPY, _DIAGONAL, _MEAN = map(Method, ("astype", "conj", "copy", "diagonal", "mean"))
_MULTIPLY, _POWER, _SUM, _TOARRAY = map(Method, ("multiply", "power", "sum", "toarray"))
_REAL, _IMAG = Attribute("real"), Attribute("imag")


# Products with dense arrays


def rows_of_second(data: Array, x: Array, *_: Any) -> Shape:
    return other_rows(x)


@reverse(
    patterns.product,
    inputs=2,
    multilinear=True,
    shape=rows_of_second,
    samples=[call(normal(4), normal(3), LAYOUT, False), call(complex_normal(4), normal(2, 2), LAYOUT, True)],
)
def product_back(d: Array, out: Array, data: Array, x: Array, layout: Any, transposed: bool) -> Array:
    d_data = patterns.sampled(x, d, layout) if transposed else patterns.sampled(d, x, layout)
    return d_data, patterns.product(data, d, layout, not transposed)


@reverse(
    patterns.sampled,
    inputs=2,
    multilinear=True,
    samples=[call(normal(2), normal(3), LAYOUT), call(complex_normal(2, 2), normal(3, 2), LAYOUT)],
)
def sampled_back(d: Array, out: Array, left: Any, right: Any, layout: Any) -> Array:
    return patterns.product(d, right, layout, False), patterns.product(d, left, layout, True)


@reverse(
    patterns.applied,
    linear=True,
    shape=other_rows,
    samples=[call(normal(3), LAYOUT, False), call(complex_normal(2, 2), LAYOUT, True)],
)
def applied_back(d: Array, out: Array, x: Array, matrix: Any, transposed: bool) -> Array:
    return patterns.applied(d, matrix, not transposed)


def constant(value: Any) -> Any:
    """A layout may seem to depend on a source after it has been on a tape, but its numbers are never read."""
    return plainly(stop_gradient, value)


@composite(patterns.product, samples=[call(normal(4), normal(3), LAYOUT, False)])
def product_by_stored_layout(data: Array, x: Array, layout: Any, transposed: bool) -> Any:
    return patterns.product(data, x, constant(layout), transposed)


@composite(patterns.sampled, samples=[call(normal(2), normal(3), LAYOUT)])
def sampled_by_stored_layout(left: Any, right: Any, layout: Any) -> Any:
    return patterns.sampled(left, right, constant(layout))


def stored(matrix: Any) -> Any:
    """The matrix, in a format that has its numbers in `data`."""
    if is_by_entry(matrix):
        return from_pool(matrix, plainly(edits.picked, matrix)) if is_active(matrix) else matrix.tocsr()
    return matrix if is_active(matrix) else matrix.tocsr() if matrix.format in ("lil", "dok") else matrix


def from_pool(matrix: Any, found: Any) -> Any:
    """The compressed matrix of the entries that were found in a `lil` or `dok` one."""
    picked = matrix._s2sgrad_numbers[typed(found.places, np.intp, 1)]
    return _holding(kind_of(matrix), found, pinned(picked, found.layout.data))


def with_pool(kind: Option, real: Any, matrix: Any) -> Any:
    """SciPy's `lil` or `dok` matrix, whose entries are those of `matrix`."""
    values = entries(matrix)
    pool = np.concatenate((np.zeros(1, values.dtype), values))
    name = _MATRIX_BY_ENTRY if kind == "spmatrix" else _ARRAY_BY_ENTRY
    return followed(name, plainly(edits.with_marks, real, matrix), _s2sgrad_numbers=pool)


def layout_of(matrix: Any) -> Any:
    return plainly(sparse_storage.frozen, matrix) if may_vary(matrix) else matrix


def _times(matrix: Any, x: Array, transposed: bool) -> Any:
    held = stored(matrix)
    if not may_vary(held):  # read whole, so that it does not matter if SciPy sorts it later
        return patterns.applied(np.asarray(x), held, transposed)
    return patterns.product(numbers_of(held), np.asarray(x), layout_of(held), transposed)


# Moving entries about


def entries(operand: Any) -> Any:
    return settled(_entries, operand)


def _entries(operand: Any) -> Any:
    if kind_of(operand) is None:
        plainly(patterns.require_dense, operand)
        return np.ravel(operand)
    held = stored(operand)
    return _added(np.ravel(numbers_of(held)), plainly(patterns.merging, held, operand))


def _added(values: Array, into: Any) -> Any:
    return summed(values, typed(into.slots, np.intp, 1), int(into.size) + 1)[:-1]


def _picked(values: Array, numbers: Any) -> Any:
    padded = np.concatenate((np.zeros(1, values.dtype), values))
    return padded[typed(np.ravel(numbers), np.intp, 1)]


def _holding(kind: Option, plan: Any, data: Array) -> Any:
    return followed(kind, plainly(sparse_storage.standing_for, plan.real, plan.layout, data), data=data)


def _in_slots(plan: Any, values: Array) -> Any:
    return np.reshape(values, plan.layout.data.shape)


def _computed(kind: Option, plan: Any, data: Array) -> Any:
    return _holding(kind, plan, pinned(data, plainly(patterns.computed, plan, data)))


def moved(kind: Option, values: Array, plan: Any) -> Any:
    """The sparse result of a `patterns.moving`, given the entries of its operand."""
    return _holding(kind, plan, _in_slots(plan, _picked(values, plan.first)))


def converted(kind: Option, dtype: DType, op: Any, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of an op that moves the entries of a sparse matrix, or keeps its `data` and gives it other indices."""
    plan = plainly(patterns.sharing, op, matrix, *args, **kwargs)
    data = numbers_of(matrix) if plan.first is None else _in_slots(plan, _picked(entries(matrix), plan.first))
    return _holding(kind, plan, data if dtype is None else np.asarray(data, dtype))


def _read(op: Any, matrix: Any, *args: Any) -> Any:
    """The elements of a dense result, in a row."""
    return _picked(entries(matrix), plainly(patterns.reading, op, matrix, *args).first)


def paired(kind: Option, op: Any, a: Any, b: Any, *args: Any) -> Any:
    plan = plainly(patterns.pairing, op, a, b, *args)
    return _computed(kind, plan, _in_slots(plan, _picked(entries(a), plan.first) * _picked(entries(b), plan.second)))


def _mapped(op: Any, matrix: Any, data: Array, *args: Any) -> Any:
    """The result of an op that leaves each number in its slot, given its `data`."""
    return _holding(kind_of(matrix), plainly(patterns.mapping, op, matrix, *args), data)


def _shown_data(matrix: Any) -> Any:
    plan = plainly(patterns.showing, matrix)
    return _in_slots(plan, _picked(entries(matrix), plan.first))


def _dimensions(matrix: Any) -> Any:
    plainly(patterns.require_matrix, matrix)
    return int(matrix.shape[0]), int(matrix.shape[1])


def _dense(matrix: Any) -> Any:
    return np.reshape(_read(_TOARRAY, matrix), _dimensions(matrix))


def _as_given_by(matrix: Any, dense: Any) -> Any:
    return DenseMatrix(np.atleast_2d(dense)) if kind_of(matrix) == "spmatrix" else dense


# Arithmetic. Each of these is `settled`, so it knows which operands are sparse.


def _scaled(matrix: Any, factor: Array) -> Any:
    held = stored(matrix)
    return _computed(kind_of(held), plainly(patterns.mapping, operator.mul, held, factor), numbers_of(held) * factor)


def _sum(op: Any, a: Any, b: Any) -> Any:
    """The sum or the difference, as `op` says."""
    if is_matrix(b):
        return b.__radd__(a) if op is operator.add else b.__rsub__(a)
    if kind_of(a) is None:
        return _plus_dense(b if op is operator.add else -b, a)
    if kind_of(b) is None:
        return _plus_dense(a, b if op is operator.add else -b)
    plan, right = plainly(patterns.adding, op, a, b), entries(b) if op is operator.add else -entries(b)
    return _holding(kind_of(a), plan, _in_slots(plan, _added(np.concatenate((entries(a), right)), plan.into)))


def _plus_dense(matrix: Any, other: Any) -> Any:
    if not surely(np.ndim(other) == 0):
        return _as_given_by(matrix, _dense(matrix) + other)
    if is_active(other):
        unsupported("for a number that is added to a sparse matrix")
    if other != 0:
        raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
    return _scaled(matrix, 1)


def _matrix_product(a: Any, b: Any) -> Any:
    if is_matrix(b):
        return DenseMatrix(_times(a, b.A, False))
    if kind_of(a) is None:
        return _times(b, np.transpose(a), True).T
    if kind_of(b) is None:
        return _times(a, b, False)
    plan = plainly(patterns.multiplying, a, b)
    terms = _picked(entries(a), plan.first) * _picked(entries(b), plan.second)
    return _computed(kind_of(a), plan, _in_slots(plan, _added(terms, plan.into)))


def _is_number(value: Any) -> Any:
    return kind_of(value) is None and not is_matrix(value) and np.ndim(value) == 0


def _unwrapped(operand: Any) -> Any:
    return operand.A if is_matrix(operand) else operand


def _entrywise(matrix: Any, other: Any) -> Any:
    return (
        _scaled(matrix, other) if _is_number(other) else paired(kind_of(matrix), _MULTIPLY, matrix, _unwrapped(other))
    )


def _dot(a: Any, b: Any) -> Any:
    if _is_number(a):
        return _scaled(b, a)
    return _scaled(a, b) if _is_number(b) else _matrix_product(a, b)


def _quotient(matrix: Any, other: Any) -> Any:
    if kind_of(other) is not None:
        unsupported("for a division by a sparse matrix")
    return _entrywise(matrix, 1.0 / np.asarray(other)[()])


def _merged(op: Any, matrix: Any, *args: Any) -> Any:
    """The plan for a function of each entry, and the entry in each of its slots."""
    rehearsal(op, matrix, *args)
    plan = plainly(patterns.merged_mapping, op, matrix, *args)
    return plan, _picked(entries(matrix), plan.first)


def _is_integer(index: Any) -> Any:
    return isinstance(index, (int, np.integer))


def is_element(key: Any) -> Any:
    return surely(isinstance(key, tuple)) and surely(_is_integer(key[0])) and surely(_is_integer(key[1]))


def _is_vector(index: Any) -> Any:
    return isinstance(index, list) or (isinstance(index, np.ndarray) and index.ndim == 1)


def _converter(op: Any) -> Any:
    may_sort, changes_format = op.name in ("todia", "asformat"), op.name not in ("transpose", "reshape")

    def convert(self: Any, *args: Any, **kwargs: Any) -> Any:
        if may_sort:
            rehearsal(op, self, *args, **kwargs)
        if changes_format and plainly(patterns.gives_back, op, self, *args, **kwargs):
            return self
        return converted(kind_of(self), None, op, self, *args, **kwargs)

    return convert


def _edit(edit: Any, matrix: Any, value: Any, where: Any) -> None:
    """Assign entries: in `data` as far as SciPy would, and then in new arrays if it would make those."""
    if plainly(edits.has_duplicates, matrix):
        merged = plainly(edits.merged, matrix)
        _restructure(matrix, merged, _in_slots(merged, _picked(entries(matrix), merged.first)))
    given = value if kind_of(value) is not None else np.asarray(value)[()]
    plan, data = plainly(edits.rewriting, edit, matrix, given, where), numbers_of(matrix)
    values = np.asarray(entries(given), data.dtype)
    rewritten = data if plan.first is None else _picked(np.concatenate((np.ravel(data), values)), plan.first)
    data[typed(plan.slots, np.intp, 1)] = _picked(values, plan.sources)
    _restructure(matrix, plan, rewritten)


def _restructure(matrix: Any, plan: Any, data: Array) -> None:
    plainly(edits.restructure, matrix, plan, data)
    object.__setattr__(matrix, "data", data)


def _sorter(op: Any) -> Any:
    def sort(self: Any) -> None:
        rehearsal(op, self)

    return sort


def _by_entry(op: Any) -> Any:
    return lambda self, copy=False: with_pool(kind_of(self), plainly(sparse_storage.rehearsed, op, self), self)


def _query(op: Any) -> Any:
    def query(self: Any, *args: Any, **kwargs: Any) -> Any:
        return rehearsal(op, self, *args, **kwargs)

    return query


def _stored(name: str) -> Any:
    return property(lambda self: sparse_storage.attribute_of(self, name))


def _imaginary(data: Array) -> Any:
    """The imaginary part, which for real numbers is no view of them."""
    return np.imag(data if np.iscomplexobj(data) else data + 0j)


def _one_axis(axis: Axes) -> Any:
    """The one axis to reduce, or `None` for all of them."""
    return axis if not surely(isinstance(axis, tuple)) else axis[0] if len(axis) == 1 else None


def _total(matrix: Any, axis: Axes) -> Any:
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

    constants = frozenset({"shape", "ndim", "dtype"})
    mutators = frozenset({"setdiag", "resize", "prune", "eliminate_zeros", "sum_duplicates", "sort_indices"})
    __array_priority__ = 10.1

    format, nnz, size, blocksize = map(_stored, ("format", "nnz", "size", "blocksize"))
    indices, indptr, row, col, coords, offsets = map(_stored, ("indices", "indptr", "row", "col", "coords", "offsets"))
    has_canonical_format, has_sorted_indices = map(_stored, ("has_canonical_format", "has_sorted_indices"))
    getnnz, count_nonzero, nonzero = (_query(Method(name)) for name in ("getnnz", "count_nonzero", "nonzero"))
    argmax, argmin = _query(Method("argmax")), _query(Method("argmin"))

    @property
    def data(self) -> Any:
        """The entries that SciPy stores, selected as by a mask. To be written, it must be the matrix's own."""
        if plainly(sparse_storage.stands_in, self):
            shown = _shown_data(self)
            if not may_be_written(shown):
                return shown
            plainly(patterns.reorder, self)
            object.__setattr__(self, "data", shown)
        return numbers_of(self)

    def _catch_up(self) -> None:
        """Sort the arrays that the matrix was made of, if SciPy would have."""
        if plainly(sparse_storage.lags_behind, self):
            numbers_of(self)[:] = _shown_data(self)
            plainly(sparse_storage.catch_up, self)

    def _part(self) -> None:
        """Stop sharing the triplets that the matrix was made of, if SciPy would have replaced them with sorted ones."""
        if may_be_written(numbers_of(self)) and plainly(sparse_storage.has_parted, self):
            object.__setattr__(self, "data", np.copy(numbers_of(self)))

    def __add__(self, other: Any) -> Any:
        return settled(_sum, operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return settled(_sum, operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return settled(_sum, operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return settled(_sum, operator.sub, other, self)

    def __neg__(self) -> Any:
        return _mapped(operator.neg, self, -numbers_of(self))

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
        plan, values = _merged(abs, self)
        return _holding(kind_of(self), plan, _in_slots(plan, np.abs(values)))

    def __getitem__(self, key: Any) -> Any:
        if is_element(key):
            return _read(operator.getitem, self, key)[0]
        if surely(isinstance(key, tuple)) and surely(_is_vector(key[0])) and surely(_is_vector(key[1])):
            return _as_given_by(self, _read(operator.getitem, self, key))
        return converted(kind_of(self), None, operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        settled(_edit, edits.assign, self, value, key)

    def setdiag(self, values: Any, k: int = 0) -> None:
        settled(_edit, edits.set_diagonal, self, values, k)

    sum_duplicates, sort_indices = _sorter(Method("sum_duplicates")), _sorter(Method("sort_indices"))

    def eliminate_zeros(self) -> None:
        plainly(sparse_storage.eliminate_zeros, self)
        rehearsal(np.ndim, self)  # which minds the arrays that the matrix was made of

    def dot(self, other: Any) -> Any:
        return settled(_dot, self, other)

    def multiply(self, other: Any) -> Any:
        return settled(_entrywise, self, other)

    def power(self, n: Array) -> Any:
        """An entry that SciPy does not store is left out where the power, or its slope, is infinite at zero."""
        plan, values = _merged(_POWER, self, n)
        left_out = typed(plan.second, np.bool_, 1) & (np.real(n) < 1)
        return _holding(kind_of(self), plan, _in_slots(plan, np.where(left_out, 0, np.where(left_out, 1, values) ** n)))

    def astype(self, dtype: DType, casting: str = "unsafe", copy: bool = True) -> Any:
        data = np.array(numbers_of(self), dtype) if copy else np.asarray(numbers_of(self), dtype)
        return _mapped(_ASTYPE, self, data, dtype, casting)

    def conj(self) -> Any:
        return _mapped(_CONJ, self, np.conj(numbers_of(self)))

    conjugate = conj

    def copy(self) -> Any:
        return _mapped(_COPY, self, np.copy(numbers_of(self)))

    real = property(lambda self: _mapped(_REAL, self, np.real(numbers_of(self))))
    imag = property(lambda self: _mapped(_IMAG, self, _imaginary(numbers_of(self))))
    transpose, reshape, asformat = (_converter(Method(name)) for name in ("transpose", "reshape", "asformat"))
    tocsr, tocsc, tocoo, todia = (_converter(Method(name)) for name in ("tocsr", "tocsc", "tocoo", "todia"))
    tolil, todok = _by_entry(Method("tolil")), _by_entry(Method("todok"))
    T = property(transpose)

    def toarray(self) -> Any:
        return _dense(self)

    def todense(self) -> Any:
        return _as_given_by(self, _dense(self))

    def diagonal(self, k: int = 0) -> Any:
        values = _read(_DIAGONAL, self, k)
        if may_be_written(values) and self.format == "dia":
            unsupported("when it writes to the `diagonal()` of a matrix in `dia` format, unlike a `.copy()` of it")
        return values

    def trace(self, offset: int = 0) -> Any:
        return np.sum(_read(_DIAGONAL, self, offset))

    def sum(self, axis: Axes = None) -> Any:
        rehearsal(_SUM, self, axis)
        along = _one_axis(axis)
        return _total(self, along) if along is None else _as_given_by(self, _total(self, along))

    def mean(self, axis: Axes = None) -> Any:
        plainly(sparse_storage.rehearsed, _MEAN, self, axis)
        (height, width), along = _dimensions(self), _one_axis(axis)
        if along is None:
            return _total(self, None) / (height * width)
        return _as_given_by(self, _total(self, along) / (height if along % 2 == 0 else width))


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


_KEEPING = "tocsr tocsc tocoo todia tobsr transpose reshape copy astype conj conjugate multiply power"
gives(
    _same_kind, *map(Method, _KEEPING.split()), *map(Attribute, ("T", "real", "imag")), operator.neg, operator.pow, abs
)
gives(lambda matrix, format: None if format in ("array", "dense") else kind_among(matrix), Method("asformat"))
gives(_of_two_sparse, operator.add, operator.sub, operator.iadd, operator.isub, operator.matmul, Method("dot"))
gives(_of_star, operator.mul, operator.imul)
gives(lambda a, b: None if kind_among(b) else kind_among(a), operator.truediv, operator.itruediv)
gives(_of_item, operator.getitem)
