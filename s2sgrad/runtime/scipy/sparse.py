"""Where the entries of sparse matrices are, and where an op puts them.

The *entries* of an operand are its distinct stored positions in row-major order, or all the elements of a dense one.
To learn what an op does with them, SciPy runs it on copies that hold 1, 2, 3... in their place. No such number is
zero, so an entry that happens to be zero keeps its place, and its gradient.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from s2sgrad.runtime.refusals import AdjointRefusal
from s2sgrad.runtime.sparse_storage import (
    MARKS,
    as_scipy,
    filled,
    has_pool,
    may_stand_in,
    rehearsed,
    standing_for,
    stands_in,
    with_own_indices,
)


class Sum(NamedTuple):
    """The slot that each of some numbers is added to. Those sent to slot `size` are left out."""

    slots: Any
    size: int


class Plan(NamedTuple):
    """The `layout` of a result, with the numbers of the entries that each operand gives it; 0 stands for none."""

    layout: Any
    first: Any
    second: Any = None
    into: Sum | None = None
    real: Any = None
    """The result that SciPy gives."""


def require_matrix(matrix: Any) -> None:
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise AdjointRefusal(
            f"this has a gradient for a sparse matrix, not for a {type(matrix).__name__} of rank {np.ndim(matrix)}",
            "Convert it with `.toarray()` or np.asarray(...) first.",
        )


def require_dense(operand: Any) -> None:
    if sparse.issparse(operand):
        raise AdjointRefusal(
            "a sparse matrix that was made out of sight meets a value that depends on a source",
            "Say what it is first, as in `A = scipy.sparse.csr_array(A)`.",
        )


def cells(matrix: Any) -> tuple[Any, Any]:
    """The slots of `matrix.data` that are in use, and the row-major position of each."""
    numbers = np.arange(1.0, matrix.data.size + 1).reshape(matrix.data.shape)
    found = filled(matrix, numbers).tocoo()
    return found.data.astype(np.intp) - 1, np.ravel_multi_index(found.coords, found.shape)


def _has_data(matrix: Any) -> bool:
    return matrix.format not in ("lil", "dok")


def _positions(matrix: Any) -> Any:
    if has_pool(matrix):
        return np.union1d(_positions(matrix.tocsr()), _positions(vars(matrix)[MARKS].matrix))
    positions = np.sort(cells(matrix if _has_data(matrix) else matrix.tocsr())[1], kind="stable")
    return positions[np.diff(positions, prepend=-1) > 0]


def merging(matrix: Any, original: Any = None) -> Sum:
    """The sum that takes the slots of `matrix.data` to its entries, or to those of the `original` that it holds."""
    slots, positions = cells(matrix)
    distinct, entries = np.unique(positions, return_inverse=True)
    if has_pool(original):
        distinct = _positions(original)
        entries = np.searchsorted(distinct, positions)
    targets = np.full(matrix.data.size, len(distinct))
    targets[slots] = entries
    return Sum(targets, len(distinct))


def _placing(layout: Any, positions: Any) -> Sum:
    """The sum that takes numbers at these positions to the slots of `layout.data`."""
    slots, held = cells(layout)
    order = np.argsort(held, kind="stable")
    return Sum(slots[order[np.searchsorted(held, positions, sorter=order)]], layout.data.size)


def _marked(operand: Any, marks: Callable[[int], Any]) -> Any:
    """The operand, or a list of them, with `marks(count)` for its entries."""
    if operand is None:
        return None
    if isinstance(operand, (list, tuple)):
        return [_marked(each, marks) for each in operand]
    if not sparse.issparse(operand):
        return marks(np.size(operand)).reshape(np.shape(operand))[()]
    positions = _positions(operand)
    maker = sparse.coo_array if isinstance(operand, sparse.sparray) else sparse.coo_matrix
    made = maker((marks(len(positions)), np.unravel_index(positions, operand.shape)), shape=operand.shape)
    return made.asformat(operand.format)


def numbered(operand: Any, first: int = 1) -> Any:
    starts = [float(first)]

    def next_numbers(count: int) -> Any:
        starts.append(starts[-1] + count)
        return np.arange(starts[-2], starts[-1])

    return _marked(operand, next_numbers)


def _ones(operand: Any) -> Any:
    return _marked(operand, np.ones)


def _tidy(result: Any) -> Any:
    """SciPy sorts a matrix in place when it needs to, which would part `data` from its adjoint."""
    if not sparse.issparse(result):
        return result
    if not _has_data(result):
        raise AdjointRefusal(
            f'a sparse matrix in "{result.format}" format would hold numbers that depend on a source',
            'Ask for "csr" format, and call `.tolil()` or `.todok()` on the result.',
        )
    if result.format != "dia":
        result.sum_duplicates()
    return result


def _marks_in(result: Any) -> Any:
    return np.asarray(result.data if sparse.issparse(result) else result).astype(np.intp)


def reading(op: Callable[..., Any], operand: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """The plan for an op that only moves the entries of its first argument."""
    result = _tidy(op(numbered(operand), *args, **kwargs))
    return Plan(result, _marks_in(result))


def moving(op: Callable[..., Any], operand: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """The plan for an op that only moves entries, and whose result is sparse."""
    real = rehearsed(op, operand, *args, **kwargs)
    return reading(op, operand, *args, **kwargs)._replace(real=real)


def sharing(op: Callable[..., Any], matrix: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """The plan of `moving`, but with no `first` if the result holds the very `data` of the matrix, as a transpose
    may.
    """

    def tried(given: Any) -> tuple[Any, bool]:
        made = op(given, *args, **kwargs)
        comparable = _has_data(given) and sparse.issparse(made) and _has_data(made)
        return made, comparable and made.data.__array_interface__ == given.data.__array_interface__

    real, shares = rehearsed(tried, matrix)
    if shares:
        layout, shares = tried(filled(matrix, matrix.data))
    return Plan(layout, None, real=real) if shares else reading(op, matrix, *args, **kwargs)._replace(real=real)


def gives_back(op: Callable[..., Any], matrix: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Whether a change of format would give the matrix itself, which an empty one of its class tells."""
    empty = type(matrix)((1,) * matrix.ndim)
    return op(empty, *args, **kwargs) is empty


def mapping(op: Callable[..., Any], matrix: Any, /, *args: Any) -> Plan:
    """The plan for an op that leaves each number in its slot."""
    return Plan(with_own_indices(matrix), None, real=rehearsed(op, matrix, *args))


def merged_mapping(op: Callable[..., Any], matrix: Any, /, *args: Any) -> Plan:
    """The plan for a function of each entry, which needs one slot for each.

    `second` marks those that SciPy does not store.
    """
    real, plan = rehearsed(op, matrix, *args), reading(lambda same: same, matrix)
    numbers = _entries_in(plan.layout, real) if stands_in(matrix) else plan.first.ravel()
    return plan._replace(second=numbers == 0, real=real)


def pairing(op: Callable[..., Any], a: Any, b: Any, /, *args: Any) -> Plan:
    """The plan for an op whose every entry is the product of one of `a` and one of `b`."""
    real, result = rehearsed(op, a, b, *args), _tidy(op(numbered(a), _ones(b), *args))
    return Plan(result, _marks_in(result), _marks_in(_tidy(op(_ones(a), numbered(b), *args))), real=real)


def adding(op: Callable[..., Any], a: Any, b: Any) -> Plan:
    """The plan for a sum or a difference, from the entries of `a` followed by those of `b`."""
    real, layout = rehearsed(op, a, b), _tidy(op(_ones(a), op(0, 1) * _ones(b)))
    return Plan(layout, None, into=_placing(layout, np.concatenate((_positions(a), _positions(b)))), real=real)


def multiplying(a: Any, b: Any) -> Plan:
    """The plan for a product, in which each entry of `a` meets those in one row of `b`."""
    require_matrix(a)
    require_matrix(b)
    real, layout = rehearsed(operator.matmul, a, b), _tidy(_ones(a) @ _ones(b))
    (rows, inner), (b_rows, columns) = (np.unravel_index(_positions(each), each.shape) for each in (a, b))
    starts = np.searchsorted(b_rows, inner)
    counts = np.searchsorted(b_rows, inner, side="right") - starts
    first = np.repeat(np.arange(len(rows)), counts)
    second = np.arange(len(first)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    into = _placing(layout, np.ravel_multi_index((rows[first], columns[second]), layout.shape))
    return Plan(layout, first + 1, second + 1, into, real)


def _entries_in(layout: Any, matrix: Any) -> Any:
    """For each slot of `layout.data`, the number of the entry of `matrix` at its position; 0 stands for none."""
    (slots, positions), held = cells(layout), np.append(_positions(matrix), -1)
    found = np.searchsorted(held[:-1], positions)
    numbers = np.zeros(layout.data.size, np.intp)
    numbers[slots] = np.where(held[found] == positions, found + 1, 0)
    return numbers


def showing(matrix: Any) -> Plan:
    """The plan that takes the entries of a matrix that stands in for one of SciPy's to the `data` of that one."""
    real = as_scipy(matrix)
    slots, positions = cells(real)
    if len(np.unique(positions)) < len(positions) or np.delete(real.data, slots).any():
        raise AdjointRefusal(
            "`.data` is read of a sparse matrix that stores some entry twice, or stores numbers beyond its edge",
            "Convert it with `.tocoo().tocsr()` first, which adds up such entries.",
        )
    return Plan(real, _entries_in(real, matrix))


def reorder(matrix: Any) -> None:
    """Give a matrix the indices of the one that it stands in for, before its `data` are put in that order."""
    real = as_scipy(matrix)
    is_ours = getattr(matrix, "has_canonical_format", True) and real.format == matrix.format
    if not is_ours or len(_positions(real)) != len(_positions(matrix)):
        raise AdjointRefusal(
            "`.data` is written in a sparse matrix that SciPy has sorted, or from which it has dropped zeros",
            "A dropped entry may depend on a source. Make a new matrix of `(values, (rows, columns))` instead.",
        )
    vars(matrix).clear()
    vars(matrix).update(vars(with_own_indices(real)))


def computed(plan: Plan, data: Any) -> Any:
    """The numbers of a result of arithmetic. A zero that SciPy does not store stays zero beside `inf` and `nan`."""
    if np.isfinite(data).all() or not stands_in(standing_for(plan.real, plan.layout, data)):
        return data
    into, entries = merging(plan.real), np.zeros(len(_positions(plan.real)) + 2, plan.real.dtype)
    np.add.at(entries, into.slots + 1, plan.real.data.ravel())
    return entries[_entries_in(plan.layout, plan.real)].astype(data.dtype).reshape(data.shape)


def applied(x: Any, matrix: Any, transposed: bool) -> Any:
    """A constant matrix, or its transpose, times a dense `x`."""
    require_matrix(matrix)
    return (matrix.T if transposed else matrix) @ x


def product(data: Any, x: Any, layout: Any, transposed: bool) -> Any:
    """The matrix that holds `data` at the positions of `layout`, or its transpose, times a dense `x`."""
    require_matrix(layout)
    if np.size(data) != layout.data.size:  # SciPy's product would read past the end
        raise ValueError("indices and data should have the same size")
    matrix = layout if data is layout.data else filled(layout, data)
    return applied(x, as_scipy(matrix) if may_stand_in(matrix) and not np.isfinite(x).all() else matrix, transposed)


def sampled(left: Any, right: Any, layout: Any) -> Any:
    """`left @ right.T`, or the outer product of two vectors, at the positions of `layout` alone."""
    slots, positions = cells(layout)
    rows, columns = np.unravel_index(positions, layout.shape)
    terms = left[rows] * right[columns]
    data = np.zeros(layout.data.size, terms.dtype)
    data[slots] = terms if terms.ndim == 1 else terms.sum(axis=1)
    return data.reshape(layout.data.shape)
