"""How SciPy would have stored a sparse matrix whose numbers are followed. Nothing here imports SciPy.

A followed matrix keeps each entry that may depend on a source, even where it is zero, and nothing reorders it behind
the back of its adjoint. SciPy drops some zeros, keeps some duplicates, and sorts in place when it likes. So each op is
also *rehearsed* as SciPy runs it. Where that result is stored otherwise, the followed matrix remembers it, and shows it
to whatever asks about storage.
"""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.labels import CARRIED
from s2sgrad.runtime.models import is_editable, kind_of

_MEMORY = "_s2sgrad_stands_for"
"""The attribute that holds SciPy's matrix, after a copy of the followed one as it was then."""
MARKS = "_s2sgrad_marks"
"""The attribute of a `lil` or `dok` matrix that tells where its entries are in its pool."""
_COMPACTED = "_s2sgrad_compacted"


@dataclass
class Marks:
    matrix: Any
    count: int = 1
    """How much of the pool is in use. Its first number is the zero that stands for no mark."""


def give_pool(matrix: Any) -> None:
    if is_editable(matrix) and (MARKS not in vars(matrix) or vars(matrix)[MARKS].matrix.shape != matrix.shape):
        vars(matrix).update({MARKS: Marks(type(matrix)(matrix.shape, dtype=float)), CARRIED: np.zeros(1, matrix.dtype)})


def has_pool(value: Any) -> bool:
    return is_editable(value) and CARRIED in vars(value)


def refuse_pool(value: Any) -> None:
    """A pool keeps the numbers that were overwritten, so it cannot stand for the entries of a result."""
    if has_pool(value):
        raise Refusal(
            f"a sparse matrix in `{value.format}` format is the source or the result of a derivative",
            "Convert it with `.tocsr()` first.",
        )


def is_followed(value: Any) -> bool:
    """Whether it is a sparse matrix that keeps its numbers in `data`."""
    return kind_of(type(value)) in ("spmatrix", "sparray") and value.format not in ("lil", "dok")


def _index_names(matrix: Any) -> tuple[str, ...]:
    return {"coo": ("coords",), "dia": ("offsets",)}.get(matrix.format, ("indices", "indptr"))


def _index_arrays(matrix: Any) -> Any:
    return matrix.coords if matrix.format == "coo" else [getattr(matrix, name) for name in _index_names(matrix)]


def indices_of(matrix: Any) -> dict[str, Any]:
    return {name: getattr(matrix, name) for name in _index_names(matrix)}


def numbers_of(matrix: Any, field: str = "data") -> Any:
    """The array that holds the numbers of a followed matrix, zeros and all."""
    return getattr(matrix, field)


def filled(layout: Any, data: Any) -> Any:
    """A matrix with the positions of `layout`. They are shared, so nothing may sort it."""
    made = copy.copy(layout)
    made.data = data
    return made


def with_own_indices(value: Any) -> Any:
    """A sparse matrix with the same `data` and copies of the index arrays. Anything else is given back."""
    if not is_followed(value):
        return value
    made = copy.copy(value)
    vars(made).pop(_MEMORY, None)
    for name in _index_names(value):
        setattr(made, name, copy.deepcopy(getattr(value, name)))
    return made


def _copied(matrix: Any) -> Any:
    return filled(with_own_indices(matrix), matrix.data.copy())


def stored_alike(a: Any, b: Any) -> bool:
    alike = a.format == b.format and a.shape == b.shape and a.data.shape == b.data.shape
    return alike and all(map(np.array_equal, _index_arrays(a), _index_arrays(b)))


class Storage:
    """How a matrix is stored now. Code out of sight may sort it, which moves its numbers and its indices together."""

    def __init__(self, matrix: Any) -> None:
        self.data, self._matrix, self._attributes = matrix.data, matrix, dict(vars(matrix))
        self._copy = _copied(matrix)

    def restore(self) -> None:
        matrix, then = self._matrix, self._copy
        vars(matrix).clear()
        vars(matrix).update(self._attributes)
        if not stored_alike(matrix, then):
            for now, before in zip(
                (matrix.data, *_index_arrays(matrix)), (then.data, *_index_arrays(then)), strict=True
            ):
                now[...] = before

    def numbers(self) -> Any:
        """In an order that no sort changes."""
        return self._copy.data if self._copy.format == "dia" else self._copy.tocoo(copy=True).tocsr().data


def may_stand_in(matrix: Any) -> bool:
    return _MEMORY in vars(matrix)


def as_scipy(matrix: Any) -> Any:
    """The matrix that SciPy would have in this one's place."""
    if not may_stand_in(matrix):
        return matrix
    then, real = vars(matrix)[_MEMORY]
    return real if stored_alike(then, matrix) and then.data.tobytes() == matrix.data.tobytes() else matrix


def stands_in(matrix: Any) -> bool:
    return as_scipy(matrix) is not matrix


def standing_for(real: Any, layout: Any, data: Any) -> Any:
    """The matrix with `data` at the positions of `layout`, of which SciPy's own is `real`."""
    made = filled(layout, data)
    vars(made).pop(_MEMORY, None)
    if not stored_alike(made, real) or (made.format == "dia" and np.any((data == 0) != (real.data == 0))):
        vars(made)[_MEMORY] = _copied(made), filled(real, real.data.astype(data.dtype, copy=False))
    return made


def expendable(matrix: Any) -> Any:
    """SciPy's own matrix, as an object that SciPy may sort. Only a compressed one is sorted within its arrays."""
    made = copy.copy(as_scipy(matrix))
    vars(made).pop(_MEMORY, None)
    return made if made.format in ("coo", "dia") or made.has_canonical_format else _copied(made)


def private(matrix: Any) -> Any:
    """SciPy's own matrix, in arrays that nothing else holds."""
    return _copied(as_scipy(matrix))


def eliminate_zeros(matrix: Any) -> None:
    """Have a followed matrix stand for one without its zeros."""
    real = private(matrix)
    count = real.nnz
    real.eliminate_zeros()
    if real.nnz < count:
        vars(real)[_COMPACTED] = real.format != "coo"
        vars(matrix)[_MEMORY] = _copied(matrix), real


def rehearsed(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `op` with SciPy's own matrices in the place of followed ones, which remember if it sorts them."""
    pairs: list[tuple[Any, Any]] = []

    def given(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(given, value))
        if not is_followed(value):
            return value
        pairs.append((value, expendable(value)))
        return pairs[-1][1]

    result = op(*map(given, args), **{label: given(value) for label, value in kwargs.items()})
    for matrix, real in pairs:
        if not stored_alike(as_scipy(matrix), real):
            vars(matrix)[_MEMORY] = _copied(matrix), real
        elif matrix.format == "coo" and not may_stand_in(matrix):
            matrix.has_canonical_format = real.has_canonical_format
    return result


def attribute_of(matrix: Any, name: str) -> Any:
    """An attribute that tells how a matrix is stored, as SciPy would have it."""
    return getattr(as_scipy(matrix), name)


def lags_behind(matrix: Any) -> bool:
    """Whether SciPy would by now have sorted the very arrays that this compressed matrix was made of."""
    real = as_scipy(matrix)
    if real is not matrix and vars(real).get(_COMPACTED):
        raise Refusal(
            "`eliminate_zeros` would move the numbers in the arrays that this matrix was made of",
            "Make the matrix with `copy=True`.",
        )
    is_permuted = real is not matrix and real.format == matrix.format and real.data.shape == matrix.data.shape
    return is_permuted and matrix.format in ("csr", "csc") and not copy.copy(matrix).has_sorted_indices


def catch_up(matrix: Any) -> None:
    """Sort the indices of a matrix that lags behind, once its `data` are sorted."""
    matrix.indices[:] = vars(matrix).pop(_MEMORY)[1].indices
    matrix.has_canonical_format = True


def has_parted(matrix: Any) -> bool:
    """Whether SciPy would have sorted a matrix that was made of triplets, which it does in arrays of its own."""
    return bool(matrix.format == "coo" and as_scipy(matrix).has_canonical_format)


def sort_if_compressed(matrix: Any, formats: tuple[str, ...]) -> None:
    """Do to a matrix what a direct solver for these formats does."""
    if matrix.format in formats:
        matrix.sum_duplicates()


@functools.lru_cache(maxsize=64)
def _latest_layout(format: str, address: int) -> list[Any]:
    """A cell for a weak reference to the layout that was last made of the indices at this address."""
    return [lambda: None]


def frozen(matrix: Any) -> Any:
    """A layout that nothing can change. The trips of a loop share one, for as long as the matrix keeps its indices."""
    cell = _latest_layout(matrix.format, _index_arrays(matrix)[0].__array_interface__["data"][0])
    layout, memory = cell[0](), vars(matrix).get(_MEMORY)
    if layout is None or vars(layout).get(_MEMORY) is not memory or not stored_alike(layout, matrix):
        layout = with_own_indices(matrix)
        vars(layout).update({} if memory is None else {_MEMORY: memory})
        cell[0] = weakref.ref(layout)
    return layout
