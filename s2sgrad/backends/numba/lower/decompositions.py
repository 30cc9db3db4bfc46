"""Cholesky's factorisation and triangular systems, for small matrices of float64, as scalar loops.

What is singular, not definite or not finite is left to Python, where LAPACK or SciPy decides whether it is an error.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.formulas import Term, counting, formula, table
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower.elementwise import FALSE, NOUGHT, OTHER_FORM, TRUE, Case
from s2sgrad.backends.numba.lower.reductions import contract, require_all
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op
from s2sgrad.runtime.provenance import package_of

MOST_ROWS = 32


def _square(b: Builder, given: LoweredValue) -> View:
    view = b.view(given)
    if view.rank != 2:
        raise Unsupported(OTHER_FORM)
    b.equate(*view.shape)
    return view


def _turned(matrix: View) -> View:
    return matrix.transposed([1, 0])


def _as_columns(view: View) -> View:
    return view if view.rank == 2 else view.with_axis(1)


def _lower_part(b: Builder, matrix: View, diagonal: float) -> View:
    """The lower triangle of a matrix, with its diagonal multiplied by `diagonal`."""

    def element(at: Sequence[Affine], x: Term) -> Term:
        row, column = (Term.integer(b, each) for each in at)
        return x.where(row > column, (x * diagonal).where(row.equals(column), 0) if diagonal else 0)

    return table(b, np.float64, matrix.shape, element, matrix)


def _substitute(b: Builder, matrix: View, columns: View, *, is_lower: bool, has_ones: bool = False) -> None:
    """Overwrite the columns with the solutions."""
    if not is_lower:
        matrix, columns = matrix.flipped(0).flipped(1), columns.flipped(0)
    with counting(b, matrix.shape[0]) as i:
        with counting(b, i) as k:
            factor = Term.at(b, matrix, [i, k])
            with counting(b, columns.shape[1]) as j:
                b.store(columns, [i, j], (factor * Term.at(b, columns, [k, j])).value, syntax.subtract_item)
        if not has_ones:
            pivot = Term.at(b, matrix, [i, i])
            pivot.differs(0).require()
            with counting(b, columns.shape[1]) as j:
                b.store(columns, [i, j], (Term.at(b, columns, [i, j]) / pivot).value)


def _cholesky(c: Case, a: LoweredValue, /, *, upper: LoweredValue = FALSE) -> View:
    b, given = c.b, _square(c.b, a)
    result = maps.filled(b, np.float64, given.shape, NOUGHT)
    matrix, lower = (_turned(given), _turned(result)) if upper.constant else (given, result)
    with counting(b, matrix.shape[0]) as j:
        with counting(b, matrix.shape[0] - j) as below:
            b.store(lower, [j + below, j], b.load(matrix, [j + below, j]))
            with counting(b, j) as k:
                product = Term.at(b, lower, [j + below, k]) * Term.at(b, lower, [j, k])
                b.store(lower, [j + below, j], product.value, syntax.subtract_item)
        pivot = Term.at(b, lower, [j, j])
        (pivot > Term.at(b, matrix, [j, j]).apply(abs) * 1e-13).require()
        root = pivot.apply(np.sqrt)
        with counting(b, matrix.shape[0] - j) as below:
            b.store(lower, [j + below, j], (Term.at(b, lower, [j + below, j]) / root).value)
        b.store(lower, [j, j], root.value)
    return result


def _require_finite(b: Builder, check_finite: LoweredValue, *operands: LoweredValue) -> None:
    for each in operands if check_finite.constant else ():
        require_all(b, formula(b, np.bool_, lambda x: x.apply(np.isfinite, cls=np.bool_), each))


def _cholesky_of_scipy(
    c: Case, a: LoweredValue, lower: LoweredValue = FALSE, *, check_finite: LoweredValue = TRUE
) -> View:
    _require_finite(c.b, check_finite, a)
    return _cholesky(c, a, upper=FALSE if lower.constant else TRUE)


def _cholesky_adjoint(c: Case, d: LoweredValue, lower: LoweredValue) -> View:
    b, factor = c.b, _square(c.b, lower)
    product = contract(b, np.float64, [(factor, "ki"), (_lower_part(b, _square(b, d), 1.0), "kj")], "ij")
    whole = _lower_part(b, product, 0.5)
    for columns in (whole, _turned(whole)):
        _substitute(b, _turned(factor), columns, is_lower=False)
    return _lower_part(b, formula(b, np.float64, operator.add, whole, _turned(whole)), 0.5)


def _is_transposed(trans: LoweredValue) -> bool:
    if trans.constant not in (0, 1, 2, "N", "T", "C"):
        raise Unsupported(OTHER_FORM)
    return trans.constant not in (0, "N")


def _solution(
    b: Builder,
    a: LoweredValue,
    given: LoweredValue,
    is_transposed: bool,
    lower: LoweredValue,
    unit_diagonal: LoweredValue,
) -> View:
    matrix, solution = _square(b, a), maps.copied(b, b.view(given))
    b.equate(matrix.shape[0], solution.shape[0])
    is_lower, has_ones = bool(lower.constant) != is_transposed, bool(unit_diagonal.constant)
    matrix = _turned(matrix) if is_transposed else matrix
    _substitute(b, matrix, _as_columns(solution), is_lower=is_lower, has_ones=has_ones)
    return solution


def _solve_triangular(
    c: Case,
    a: LoweredValue,
    b: LoweredValue,
    trans: LoweredValue = NOUGHT,
    lower: LoweredValue = FALSE,
    unit_diagonal: LoweredValue = FALSE,
    *,
    check_finite: LoweredValue = TRUE,
) -> View:
    _require_finite(c.b, check_finite, a, b)
    return _solution(c.b, a, b, _is_transposed(trans), lower, unit_diagonal)


def _solve_transposed(
    c: Case, a: LoweredValue, d: LoweredValue, trans: LoweredValue, lower: LoweredValue, unit_diagonal: LoweredValue
) -> View:
    return _solution(c.b, a, d, not _is_transposed(trans), lower, unit_diagonal)


def _triangular_by_matrix(
    c: Case, d_b: LoweredValue, x: LoweredValue, trans: LoweredValue, lower: LoweredValue, unit_diagonal: LoweredValue
) -> View:
    b, is_lower = c.b, bool(lower.constant)
    factors = [(_as_columns(b.view(each)), labels) for each, labels in ((d_b, "ik"), (x, "jk"))]
    product = contract(b, np.float64, factors, "ij" if is_lower != _is_transposed(trans) else "ji")
    negated = formula(b, np.float64, lambda each: each.apply(operator.neg), product)
    part = _lower_part(b, negated, 0.0 if unit_diagonal.constant else 1.0)
    return part if is_lower else _turned(part)


_RULES: dict[tuple[str, Any], Callable[..., View]] = {
    ("numpy", "cholesky"): _cholesky,
    ("scipy", "cholesky"): _cholesky_of_scipy,
    ("scipy", "solve_triangular"): _solve_triangular,
    ("s2sgrad", "cholesky_adjoint"): _cholesky_adjoint,
    ("s2sgrad", "cholesky_adjoint_by_blocks"): _cholesky_adjoint,
    ("s2sgrad", "solve_transposed"): _solve_transposed,
    ("s2sgrad", "triangular_by_matrix"): _triangular_by_matrix,
}
"""The ops are listed by package and name, so that SciPy need not be imported."""


def rule_for(op: Op, operands: Sequence[LoweredValue]) -> Callable[..., View] | None:
    kinds = [(getattr(each.form, "dtype", None), each.rank) for each in operands[:2] if each.is_array]
    if not operands or not operands[0].is_array or not set(kinds) <= {(np.float64, 1), (np.float64, 2)}:
        return None
    module, name = (getattr(op.function, attribute, None) for attribute in ("__module__", "__name__"))
    return _RULES.get((package_of(module), name)) if isinstance(module, str) else None
