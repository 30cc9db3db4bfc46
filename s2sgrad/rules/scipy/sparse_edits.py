"""The `lil` and `dok` formats, which are filled entry by entry. `runtime.scipy.sparse_edits` tells how."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.annotations import Array, DType, Lengths, Option
from s2sgrad.rules.define import composite, unsupported
from s2sgrad.rules.models import MODELS, gives, kind_of, may_vary, settled, surely
from s2sgrad.rules.samples import call, normal
from s2sgrad.rules.scipy import sparse as matrices
from s2sgrad.rules.scipy.sparse import entries, from_pool, is_element, kind_among, stored, with_pool
from s2sgrad.runtime.models import BY_ENTRY, is_editable, pinned, plainly
from s2sgrad.runtime.scipy import sparse_edits as edits


def _edit(edit: Any, matrix: Any, value: Any, where: Any) -> None:
    if not may_vary(value):
        plainly(edits.record, edit, matrix, value, where, None)
    elif kind_of(value) is not None:
        _append(matrix, plainly(edits.record, edit, matrix, value, where, value), entries(value))
    else:
        numbers = np.asarray(value)
        _append(matrix, plainly(edits.record, edit, matrix, numbers[()], where, numbers[()]), np.ravel(numbers))


def _append(matrix: Any, place: Any, numbers: Array) -> None:
    pool, start = matrix._s2sgrad_numbers, int(place)
    stop = start + len(numbers)
    if stop > len(pool):
        pool = np.concatenate((pool, np.zeros(stop, pool.dtype)))
        object.__setattr__(matrix, "_s2sgrad_numbers", pool)
    pool[start:stop] = numbers


def _in_format_of(real: Any, result: Any) -> Any:
    if kind_of(result) is not None and plainly(is_editable, real):
        return with_pool(kind_of(result), real, result)
    return result


def _in_same_format(op: Any) -> Any:
    """A method that may give a `lil` or a `dok` matrix, which is computed as a compressed one."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        real = plainly(op, self, *args, **kwargs)
        if plainly(operator.is_, real, self):
            return self
        return settled(_in_format_of, real, op(stored(self), *args, **kwargs))

    return method


def _compressed(op: Any) -> Any:
    return lambda self, *args, **kwargs: op(stored(self), *args, **kwargs)


def _in_place(op: Any, formats: tuple[str, ...]) -> Any:
    def update(self: Any, other: Any) -> Any:
        result = op(self, other)
        if self.format not in formats or (op in (operator.mul, operator.truediv) and not np.isscalar(other)):
            return result
        self[:, :] = result
        return self

    return update


class ByEntry(matrices.Sparse):
    is_by_entry = True

    @property
    def data(self) -> Any:
        unsupported("for the `data` of a `lil` matrix, unlike that of its `.tocsr()`")

    def __setitem__(self, key: Any, value: Any) -> None:
        settled(_edit, edits.assign, self, value, key)

    def setdiag(self, values: Any, k: int = 0) -> None:
        settled(_edit, edits.set_diagonal, self, values, k)

    def __getitem__(self, key: Any) -> Any:
        real = plainly(operator.getitem, self, key)
        if is_element(key):
            pool, place = self._s2sgrad_numbers, int(plainly(edits.place_of, self, key, real))
            return pinned(pool[place], real)
        found = plainly(edits.picked, self, key)
        return with_pool(kind_of(self), real, from_pool(self, found))

    def tocsr(self, copy: bool = False) -> Any:
        return stored(self)

    __iadd__, __isub__ = _in_place(operator.add, ("lil",)), _in_place(operator.sub, ("lil",))
    __imul__, __itruediv__ = _in_place(operator.mul, ("lil", "dok")), _in_place(operator.truediv, ("lil", "dok"))
    __add__, __sub__, __mul__, __truediv__, __neg__, __abs__ = map(
        _in_same_format, (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, abs)
    )
    transpose, reshape, copy, astype, conj, conjugate, tolil, todok = (
        _in_same_format(Method(name))
        for name in ("transpose", "reshape", "copy", "astype", "conj", "conjugate", "tolil", "todok")
    )
    T, real, imag = (property(_in_same_format(Attribute(name))) for name in ("T", "real", "imag"))
    tocsc, tocoo, todia, power = (_compressed(Method(name)) for name in ("tocsc", "tocoo", "todia", "power"))

    def __rmul__(self, other: Any) -> Any:
        return settled(_in_format_of, plainly(operator.mul, other, self), other * stored(self))

    def asformat(self, format: Option, copy: bool = False) -> Any:
        if format is None or format == self.format:
            return self
        return _in_format_of(plainly(Method("asformat"), self, format), stored(self).asformat(format))


class MatrixByEntry(ByEntry, matrices.SparseMatrix):
    pass


class ArrayByEntry(ByEntry, matrices.SparseArray):
    __pow__ = ByEntry.power


MODELS.update({f"spmatrix{BY_ENTRY}": MatrixByEntry, f"sparray{BY_ENTRY}": ArrayByEntry})
gives(lambda matrix, copy=False: kind_among(matrix) and f"{matrix}{BY_ENTRY}", Method("tolil"), Method("todok"))


def _constructor(cls: Any, compressed: Any) -> None:
    samples = [call(normal(2, 3)).then(lambda matrix: matrix.toarray())]

    def build(arg1: Any, shape: Lengths, dtype: DType, copy: bool) -> Any:
        real = plainly(cls, arg1, shape, dtype, copy)
        if kind_of(arg1) is not None and not surely(copy) and plainly(is_editable, arg1):
            unsupported("for a `lil` or `dok` matrix that may share its entries with another, unlike a `.copy()`")
        return with_pool(
            "sparray" if compressed is sparse.csr_array else "spmatrix", real, compressed(arg1, dtype=dtype)
        )

    @composite(cls, typed=False, samples=samples)
    def construct(arg1: Any, shape: Lengths = None, dtype: DType = None, copy: bool = False) -> Any:
        return settled(build, arg1, shape, dtype, copy)


for _format in ("lil", "dok"):
    _constructor(getattr(sparse, f"{_format}_matrix"), sparse.csr_matrix)
    _constructor(getattr(sparse, f"{_format}_array"), sparse.csr_array)
