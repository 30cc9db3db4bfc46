"""Where the numbers go when entries of a sparse matrix are assigned.

SciPy makes each edit twice: to the numbers, and to a matrix of the same class that holds *marks* in their place.

A `lil` or `dok` matrix has no array of numbers, so it carries a *pool*, to which each edit appends the numbers that may
depend on a source. Its marks are places in that pool, and last as long as it does. An entry with no mark is a constant.
So an edit or a read costs what it does in SciPy, however large the matrix is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from s2sgrad.runtime import sparse_storage
from s2sgrad.runtime.labels import CARRIED
from s2sgrad.runtime.models import is_editable
from s2sgrad.runtime.refusals import AdjointRefusal
from s2sgrad.runtime.scipy.sparse import numbered, reading
from s2sgrad.runtime.sparse_storage import MARKS, Marks

Edit = Callable[..., None]


def assign(matrix: Any, value: Any, key: Any) -> None:
    matrix[key] = value


def set_diagonal(matrix: Any, value: Any, k: int) -> None:
    matrix.setdiag(value, k)


# Matrices with a pool


class Picked(NamedTuple):
    """Some entries of a matrix with a pool: each is the number at its place there, plus a constant."""

    places: Any
    constants: Any
    layout: Any
    """A compressed matrix with a slot for each, in order."""
    real: Any
    """What `tocsr` gives for them."""


def record(edit: Edit, matrix: Any, value: Any, where: Any, numbers: Any) -> int:
    """Make an edit, and tell where in the pool its `numbers` go. If there are none, the value is a constant."""
    edit(matrix, value, where)
    marks: Marks = vars(matrix)[MARKS]
    start = marks.count
    if numbers is None:
        edit(
            marks.matrix,
            sparse.coo_array(value.shape) if sparse.issparse(value) else np.zeros(np.shape(value))[()],
            where,
        )
    else:
        is_lone = isinstance(numbers, float)
        marked: Any = float(start) if is_lone else numbered(numbers, start)
        edit(marks.matrix, marked, where)
        marks.count += 1 if is_lone else marked.size
    return start


def place_of(matrix: Any, key: Any, value: Any) -> int:
    """The place of the entry with this value. One that was changed between two calls of a derivative has none."""
    place = int(vars(matrix)[MARKS].matrix[key])
    held = vars(matrix)[CARRIED][place]
    return place if held == value or (held != held and value != value) else 0


def _entries(matrix: Any) -> tuple[Any, Any]:
    """The distinct stored positions of a sparse matrix in row-major order, and what it holds there."""
    triplets = sparse.coo_array(matrix, copy=True)
    triplets.sum_duplicates()
    return np.ravel_multi_index(triplets.coords, triplets.shape), triplets.data


def _spread(positions: Any, own: Any, values: Any) -> Any:
    spread = np.zeros(len(positions), values.dtype)
    spread[np.searchsorted(positions, own)] = values
    return spread


def picked(matrix: Any, *key: Any) -> Picked:
    """The entries of a matrix, or of the part of it that a key selects, zeros and all."""
    real, marks = (each[key[0]] if key else each for each in (matrix, vars(matrix)[MARKS].matrix))
    if not (is_editable(real) and real.ndim == 2):
        raise AdjointRefusal(
            f"this subscript of a `{matrix.format}` matrix has no gradient", "Convert it with `.tocsr()` first."
        )
    found = _entries(marks), _entries(real)
    positions, compressed = np.union1d(found[0][0], found[1][0]), real.tocsr()
    places, values = (_spread(positions, *each) for each in found)
    layout = type(compressed)((values, np.unravel_index(positions, real.shape)), shape=real.shape)
    places = places.astype(np.intp)
    held = vars(matrix)[CARRIED][places]
    places[(held != values) & ~(np.isnan(held) & np.isnan(values))] = 0
    return Picked(places, np.where(places > 0, 0, values), layout, compressed)


def with_marks(real: Any, matrix: Any) -> Any:
    """The `lil` or `dok` matrix that SciPy gives, whose pool will be a zero and the entries of `matrix`."""
    marks = numbered(matrix)
    vars(real)[MARKS] = Marks(type(real)(marks), marks.nnz + 1)
    return real


# Matrices with `data`


class Rewrite(NamedTuple):
    """An edit, in terms of numbers counted from 1; 0 stands for none."""

    slots: Any
    sources: Any
    """Which of the assigned numbers are written to those slots of the old `data`."""
    first: Any
    """If the matrix gets a new `data`: what fills it, of the old one followed by the assigned numbers."""
    layout: Any
    real: Any


def has_duplicates(matrix: Any) -> bool:
    copied = sparse_storage.with_own_indices(matrix)
    return not getattr(copied, "has_canonical_format", True) and len(_entries(matrix)[0]) < matrix.data.size


def merged(matrix: Any) -> Any:
    """The plan that adds up the duplicates of a matrix."""
    return reading(lambda same: same, matrix)._replace(real=sparse_storage.private(matrix))


def rewriting(edit: Edit, matrix: Any, value: Any, where: Any) -> Rewrite:
    if matrix.data.ndim != 1:
        raise AdjointRefusal(
            f"entries of a sparse matrix in `{matrix.format}` format are assigned", "Convert it with `.tocsr()` first."
        )
    real, count = sparse_storage.private(matrix), matrix.data.size
    kept, written = real.data, np.arange(1.0, count + 1)
    edit(real, sparse_storage.as_scipy(value) if sparse.issparse(value) else value, where)
    marks = sparse_storage.filled(sparse_storage.with_own_indices(matrix), written)
    edit(marks, numbered(value, count + 1), where)
    stays = np.may_share_memory(kept, real.data) and sparse_storage.stored_alike(marks, matrix)
    slots = np.flatnonzero((written > count) | (written == 0))
    if real.nnz > np.size(kept) and np.ndim(value) == 0 and not sparse.issparse(value) and marks.nnz == count:
        slots = slots[:0]  # SciPy had dropped this entry, so it wrote nothing in place
    sources = np.maximum(written[slots] - count, 0).astype(np.intp)
    return Rewrite(slots, sources, None if stays else marks.data.astype(np.intp), marks, real)


def restructure(matrix: Any, plan: Any, data: Any) -> None:
    """Give a matrix the indices that go with the `data` that it is about to have."""
    made = sparse_storage.standing_for(plan.real, plan.layout, data)
    kept = {} if plan.first is not None else sparse_storage.indices_of(matrix)
    vars(matrix).clear()
    vars(matrix).update(vars(made) | kept)
