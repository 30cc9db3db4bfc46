"""Ops on one matrix that run NumPy's own compiled loop around LAPACK, with no Python between.

Where LAPACK fails, that loop fills its results with `nan`. Such a call is left to Python, which raises or does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import SOLVES, Builder
from s2sgrad.backends.numba.ir.formulas import Term
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FALSE, OTHER_FORM, TRUE, Case, any_rule
from s2sgrad.backends.numba.routines import ufuncs
from s2sgrad.backends.numba.runtime.forms import Fixed, Unsupported
from s2sgrad.ir.nodes import Const

_LOWER = LoweredValue(Fixed("L"))


def run(b: Builder, path: str, lengths: Sequence[Affine], inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Call a generalised ufunc."""
    types = "->".join("".join(np.dtype(view.dtype).char for view in views) for views in (inputs, outputs))
    if ufuncs.find_loop(path, types) is None:
        raise Unsupported(OTHER_FORM)
    grids = map(b.grid_of, (*inputs, *outputs))
    b.do(ufuncs.gufunc, [Const(path), Const(types), b.shape_of(lengths), *grids], SOLVES)


def _matrix(c: Case, a: LoweredValue, *others: LoweredValue, is_square: bool = True) -> View:
    """NumPy computes in double precision, whatever it is given."""
    view = c.b.view(a)
    given = {c.b.view(each).dtype for each in (a, *others)}
    if view.rank != 2 or not given <= {np.float64, np.complex128} or not c.is_in_loop:
        raise Unsupported(OTHER_FORM)
    if is_square:
        c.b.equate(*view.shape)
    for length in view.shape:
        c.b.require_natural(length - 1)
    return view if len(given) == 1 else maps.copied(c.b, view, np.complex128)


def _computed(c: Case, name: str, lengths: Sequence[Affine], inputs: Sequence[View], *shapes: Any) -> list[View]:
    """`shapes` are the dtype and the shape of each result."""
    b, outputs = c.b, [c.b.allocate(*each) for each in shapes]
    run(b, f"numpy.linalg._umath_linalg.{name}", lengths, inputs, outputs)
    first = Term.at(b, outputs[0], [ZERO] * outputs[0].rank)
    first.equals(first).require()
    return outputs


def _triangle(uplo: LoweredValue) -> str:
    if uplo.constant not in ("L", "U"):
        raise Unsupported(OTHER_FORM)
    return "lo" if uplo.constant == "L" else "up"


@any_rule(np.linalg.eigh)
def _eigh(c: Case, a: LoweredValue, UPLO: LoweredValue = _LOWER) -> list[View]:
    view = _matrix(c, a)
    n = view.shape[:1]
    return _computed(c, f"eigh_{_triangle(UPLO)}", n, [view], (np.float64, n), (view.dtype, view.shape))


@any_rule(np.linalg.eigvalsh)
def _eigvalsh(c: Case, a: LoweredValue, UPLO: LoweredValue = _LOWER) -> View:
    view = _matrix(c, a)
    return _computed(c, f"eigvalsh_{_triangle(UPLO)}", view.shape[:1], [view], (np.float64, view.shape[:1]))[0]


@any_rule(np.linalg.solve)
def _solve(c: Case, a: LoweredValue, b: LoweredValue) -> View:
    matrix, given = _matrix(c, a, b), c.b.view(b)
    if given.rank not in (1, 2):
        raise Unsupported(OTHER_FORM)
    c.b.equate(matrix.shape[0], given.shape[0])
    c.b.require_natural(given.shape[-1] - 1)
    given = given if given.dtype is matrix.dtype else maps.copied(c.b, given, matrix.dtype)
    name = "solve" if given.rank == 2 else "solve1"
    return _computed(c, name, given.shape, [matrix, given], (matrix.dtype, given.shape))[0]


@any_rule(np.linalg.inv)
def _inv(c: Case, a: LoweredValue) -> View:
    view = _matrix(c, a)
    return _computed(c, "inv", view.shape[:1], [view], (view.dtype, view.shape))[0]


@any_rule(np.linalg.det)
def _det(c: Case, a: LoweredValue) -> View:
    view = _matrix(c, a)
    return _computed(c, "det", view.shape[:1], [view], (view.dtype, ()))[0]


@any_rule(np.linalg.cholesky)
def _cholesky(c: Case, a: LoweredValue, /, *, upper: LoweredValue = FALSE) -> View:
    view, name = _matrix(c, a), "cholesky_up" if upper.constant else "cholesky_lo"
    return _computed(c, name, view.shape[:1], [view], (view.dtype, view.shape))[0]


def _oblong(c: Case, a: LoweredValue) -> tuple[View, list[Affine]]:
    """The matrix, and its lengths followed by the lesser of them."""
    view = _matrix(c, a, is_square=False)
    rows, columns = view.shape
    return view, [rows, columns, rows if rows == columns else c.b.natural(min, *map(c.b.spell, view.shape))]


@any_rule(np.linalg.svdvals)
def _svdvals(c: Case, x: LoweredValue, /) -> View:
    view, lengths = _oblong(c, x)
    return _computed(c, "svd", lengths, [view], (np.float64, lengths[2:]))[0]


@any_rule(np.linalg.svd)
def _svd(c: Case, a: LoweredValue, full_matrices: LoweredValue = TRUE) -> list[View]:
    view, lengths = _oblong(c, a)
    rows, columns, least = lengths
    left, right = (rows, columns) if full_matrices.constant else (least, least)
    shapes = (view.dtype, [rows, left]), (np.float64, [least]), (view.dtype, [right, columns])
    return _computed(c, "svd_f" if full_matrices.constant else "svd_s", lengths, [view], *shapes)
