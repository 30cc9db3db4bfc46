"""The functions of `scipy.sparse` that make matrices, of numbers or of other matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from s2sgrad.rules.annotations import Array, DType, Lengths, Option
from s2sgrad.rules.define import composite
from s2sgrad.rules.models import gives, kind_of, lends, rehearsal, settled, surely
from s2sgrad.rules.samples import Sample, call, complex_normal, normal
from s2sgrad.rules.scipy.sparse import LAYOUT, converted, entries, kind_among, moved, paired, stored
from s2sgrad.runtime.models import followed, plainly
from s2sgrad.runtime.scipy.sparse import moving

ROWS, COLUMNS, STARTS = np.array([0, 2, 0, 1]), np.array([1, 0, 1, 1]), np.array([0, 3, 4])


def _dense(*samples: Sample) -> list[Sample]:
    return [sample.then(lambda matrix: matrix.toarray()) for sample in samples]


def _cast(values: Array, dtype: DType) -> Any:
    return np.asarray(values) if dtype is None else np.asarray(values, dtype)


def _constructor(cls: Any, triplets: Any, *samples: Sample) -> None:
    """`triplets` is the class of the same kind that keeps its arguments as they are given."""

    def build(arg1: Any, shape: Lengths, dtype: DType, copy: bool) -> Any:
        kind = "sparray" if triplets is sparse.coo_array else "spmatrix"
        is_banded = cls is sparse.dia_array or cls is sparse.dia_matrix
        if kind_of(arg1) is not None:
            if is_banded:  # which sorts the matrix
                rehearsal(cls, arg1)
            return converted(kind, dtype, cls, stored(arg1), shape, copy=copy)
        if not surely(isinstance(arg1, tuple)):
            return moved(kind, _cast(entries(arg1), dtype), plainly(moving, cls, arg1, shape))
        data = np.copy(_cast(arg1[0], dtype)) if copy else _cast(arg1[0], dtype)
        if is_banded:
            return followed(kind, plainly(cls, arg1, shape, copy=copy), data=np.atleast_2d(data))
        if len(arg1) == 3:
            made = plainly(cls, arg1, shape, copy=copy)
            matrix = followed(kind, made, data=data[: int(made.nnz)])
            return matrix if surely(copy) else lends(arg1, matrix)
        raw = followed(kind, plainly(triplets, arg1, shape, copy=copy), data=data)
        return lends((), raw) if cls is triplets else moved(kind, entries(raw), plainly(moving, cls, raw))

    @composite(cls, typed=False, samples=_dense(*samples, call(normal(2, 3)), call(normal(2, 2), dtype=complex)))
    def construct(arg1: Any, shape: Lengths = None, dtype: DType = None, copy: bool = False) -> Any:
        return settled(build, arg1, shape, dtype, copy)


TRIPLETS = call((normal(4), (ROWS, COLUMNS)), shape=(3, 3))
for _triplets, _suffix in ((sparse.coo_matrix, "matrix"), (sparse.coo_array, "array")):
    _constructor(_triplets, _triplets, TRIPLETS)
    _constructor(getattr(sparse, f"csr_{_suffix}"), _triplets, TRIPLETS, call((complex_normal(4), ROWS, STARTS)))
    _constructor(getattr(sparse, f"csc_{_suffix}"), _triplets, TRIPLETS, call((normal(4), ROWS, STARTS), (3, 2)))
    _constructor(getattr(sparse, f"dia_{_suffix}"), _triplets, call((normal(2, 3), [0, -1]), shape=(3, 3)))


def _is_list(operand: Any) -> Any:
    return kind_of(operand) is None and surely(isinstance(operand, (list, tuple)))


def _all_entries(operands: Any) -> Any:
    """The entries of each operand in a list of them, or of lists of them, in order."""
    if _is_list(operands):
        return np.concatenate([_all_entries(each) for each in operands])
    return np.zeros(0, bool) if kind_of(operands) is None and operands is None else entries(operands)


BANDS = _dense(call(normal(3)), call([normal(2), normal(3)], offsets=[-1, 0], format="csr"))
STENCIL = _dense(call([normal(), -2.0], offsets=[1, 0], shape=(3, 4)))


@composite(sparse.diags, typed=False, samples=[*BANDS, *STENCIL])
def diags(diagonals: Any, offsets: Any = 0, shape: Lengths = None, format: Option = None, dtype: DType = None) -> Any:
    plan = plainly(moving, sparse.diags, diagonals, offsets, shape, format)
    return moved("spmatrix", _cast(_all_entries(diagonals), dtype), plan)


@composite(sparse.diags_array, typed=False, samples=[*BANDS, *STENCIL])
def diags_array(
    diagonals: Any, *, offsets: Any = 0, shape: Lengths = None, format: Option = None, dtype: DType = None
) -> Any:
    plan = plainly(moving, sparse.diags_array, diagonals, offsets=offsets, shape=shape, format=format)
    return moved("sparray", _cast(_all_entries(diagonals), dtype), plan)


@composite(sparse.spdiags, typed=False, samples=_dense(call(normal(2, 3), [0, 1], 3, 3), call([normal(3)], 0, 3, 4)))
def spdiags(data: Array, diags: Any, m: Array = None, n: Array = None, format: Option = None) -> Any:
    bands = followed("spmatrix", plainly(sparse.spdiags, data, diags, m, n), data=np.atleast_2d(np.asarray(data)))
    return bands if format is None else bands.asformat(format)


def _holds_array(operands: Any) -> Any:
    if not _is_list(operands):
        return kind_of(operands) == "sparray"
    found = False
    for each in operands:
        found = found | _holds_array(each)
    return found


def _assembled(op: Any, blocks: Any, format: Option, dtype: DType) -> Any:
    """SciPy gives a sparse array if any block is one."""
    values, plan = _cast(_all_entries(blocks), dtype), plainly(moving, op, blocks, format=format)
    if op is sparse.block_array or _holds_array(blocks):
        return moved("sparray", values, plan)
    return moved("spmatrix", values, plan)


def _assembler(op: Any, sample: Sample) -> None:
    @composite(op, typed=False, samples=_dense(sample))
    def assemble(blocks: Any, /, format: Option = None, dtype: DType = None) -> Any:
        return _assembled(op, blocks, format, dtype)


_assembler(sparse.hstack, call([LAYOUT, normal(2, 2)]))
_assembler(sparse.vstack, call((normal(1, 3), LAYOUT), "csr"))
_assembler(sparse.block_diag, call([normal(2, 2), LAYOUT]))
_assembler(sparse.bmat, call([[normal(2, 2), LAYOUT], [None, normal(1, 3)]]))
_assembler(sparse.block_array, call([[normal(2, 2), None], [None, LAYOUT]], format="csc"))


def _kronecker(A: Any, B: Any, format: Option) -> Any:
    kind = "sparray" if kind_of(A) == "sparray" or kind_of(B) == "sparray" else "spmatrix"
    return paired(kind, sparse.kron, A, B, format)


@composite(sparse.kron, typed=False, samples=_dense(call(normal(2, 2), LAYOUT), call(LAYOUT, normal(1, 2), "csr")))
def kron(A: Any, B: Any, format: Option = None) -> Any:
    return settled(_kronecker, A, B, format)


def _triangle(op: Any) -> None:
    def cut_out(A: Any, k: int, format: Option) -> Any:
        return moved(kind_of(A) or "spmatrix", entries(A), plainly(moving, op, A, k, format))

    @composite(op, typed=False, samples=_dense(call(normal(3, 3)), call(normal(2, 3), 1, "csr")))
    def triangle(A: Any, k: int = 0, format: Option = None) -> Any:
        return settled(cut_out, A, k, format)


_triangle(sparse.tril)
_triangle(sparse.triu)


def _kind_of_blocks(blocks: Any, *args: Any, **kwargs: Any) -> str | None:
    if not isinstance(blocks, tuple):
        return kind_among(blocks)
    kinds = set(map(_kind_of_blocks, blocks))
    return "sparray" if "sparray" in kinds else "spmatrix" if "spmatrix" in kinds else None


gives("spmatrix", sparse.diags, sparse.spdiags, sparse.eye, sparse.identity, sparse.random, sparse.rand)
gives("sparray", sparse.diags_array, sparse.eye_array, sparse.random_array, sparse.block_array)
gives(_kind_of_blocks, sparse.hstack, sparse.vstack, sparse.block_diag, sparse.bmat, sparse.tril, sparse.triu)
gives(lambda A, B, format=None: _kind_of_blocks((A, B)), sparse.kron, sparse.kronsum)
