"""SciPy's functions of whole arrays, inside loops."""

from __future__ import annotations

import math
import operator

import numpy as np

from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import READS, SOLVES
from s2sgrad.backends.numba.ir.formulas import Term, formula
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower import callbacks
from s2sgrad.backends.numba.lower.elementwise import FALSE, NONE, OTHER_FORM, TRUE, Case, any_rule, rule
from s2sgrad.backends.numba.lower.reductions import reduced
from s2sgrad.backends.numba.lower.views import axes_in
from s2sgrad.backends.numba.routines import matrix_functions, vector_math
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.runtime.numpy import elementwise


@any_rule("scipy.linalg.expm")
def _expm(c: Case, A: LoweredValue) -> View:
    b, view = c.b, c.b.view(A)
    if view.rank != 2 or view.dtype not in (np.float64, np.complex128) or not c.is_in_loop:
        raise Unsupported(OTHER_FORM)
    b.equate(*view.shape)
    grid = b.grid_of(view)
    norm = b.call(np.float64, matrix_functions.norm_of, grid, effects=READS)

    def own() -> View:
        result, spare = b.allocate(view.dtype, view.shape), b.allocate(view.dtype, view.shape)
        b.do(matrix_functions.expm, [result.grid, spare.grid, grid, norm], SOLVES)
        return result

    is_small = b.compare(operator.le, b.spell(view.shape[0]), Const(matrix_functions.MOST_ROWS))
    is_tame = b.compare(operator.le, norm, Const(matrix_functions.MOST_NORM))
    return callbacks.unless(b, b.call(np.bool_, operator.and_, is_small, is_tame), own, c.by_python)


def _exponentials(c: Case, a: LoweredValue, axis: LoweredValue) -> tuple[View, View, View]:
    """The largest elements, the exponentials of the others' distances from them, and their sums.

    An infinite largest is left to Python, unless a whole sum is of zeros.
    """
    b, view = c.b, c.b.view(a)
    axes = axes_in(axis, view.rank)
    if view.dtype is not c.dtype:
        raise Unsupported(OTHER_FORM)
    for n in axes:
        b.require_natural(view.shape[n] - 1)

    def shift(top: Term) -> Term:
        top.differs(math.inf).require()
        return top.where(top.differs(-math.inf), 0)

    top = formula(b, c.dtype, shift, reduced(c, view, axes, TRUE, np.maximum))
    terms = formula(b, c.dtype, lambda x, largest: (x - largest).apply(vector_math.exp), view, top)
    return top, terms, reduced(c, terms, axes, TRUE, operator.add)


@rule("scipy.special.logsumexp")
def _logsumexp(c: Case, a: LoweredValue, axis: LoweredValue = NONE, *, keepdims: LoweredValue = FALSE) -> View:
    """The largest terms are taken out of the sum, so that a tiny rest is not lost."""
    b, view = c.b, c.b.view(a)
    (top, terms, _), axes = _exponentials(c, a, axis), axes_in(axis, view.rank)
    parts = (
        formula(b, c.dtype, lambda x, largest, term: term.where(test(x, largest), 0), view, top, terms)  # noqa: B023
        for test in (Term.equals, Term.differs)
    )
    counts, rest = (reduced(c, each, axes, TRUE, operator.add) for each in parts)

    def total(largest: Term, count: Term, others: Term) -> Term:
        return ((count - 1) + others).apply(vector_math.log1p) + largest

    result = formula(b, c.dtype, total, top, counts, rest)
    for n in sorted(axes, reverse=True) if not keepdims.constant else ():
        result = result.at(n, result.shape[n] - 1)
    return maps.copied(b, result) if result.rank else result


@rule(elementwise.shares)
def _shares(c: Case, a: LoweredValue, axis: LoweredValue) -> View:
    """A row of minus infinities is shared equally."""
    top, terms, _ = _exponentials(c, a, axis)
    is_void = reduced(c, terms, axes_in(axis, terms.rank), TRUE, np.maximum)
    terms = formula(c.b, c.dtype, lambda term, most: term.where(most.differs(0), 1), terms, is_void)
    return formula(
        c.b, c.dtype, operator.truediv, terms, reduced(c, terms, axes_in(axis, top.rank), TRUE, operator.add)
    )


@rule("scipy.special.softmax")
def _softmax(c: Case, x: LoweredValue, axis: LoweredValue = NONE) -> View:
    return formula(c.b, c.dtype, operator.truediv, *_exponentials(c, x, axis)[1:])


@rule("scipy.special.log_softmax")
def _log_softmax(c: Case, x: LoweredValue, axis: LoweredValue = NONE) -> View:
    top, _, total = _exponentials(c, x, axis)
    return formula(c.b, c.dtype, lambda each, largest, s: each - largest - s.apply(vector_math.log), x, top, total)
