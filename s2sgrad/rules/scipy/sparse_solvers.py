"""The direct solvers of `scipy.sparse.linalg`. A derivative solves again with the factors that the value made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from s2sgrad.ir.types import Shape
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.models import Model, gives, kind_of, rehearsal, settled
from s2sgrad.rules.samples import call, complex_normal, normal, positive_definite, uniform
from s2sgrad.rules.scipy.sparse import constant, layout_of, stored
from s2sgrad.runtime import sparse_storage
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.scipy import sparse_solvers
from s2sgrad.runtime.scipy.sparse import product, sampled
from s2sgrad.runtime.sparse_storage import numbers_of

SQUARE = sparse.csc_array(np.array([[2.0, 1.0], [0.0, 3.0]]))
SYSTEMS = [call(positive_definite(3, 3), normal(3)), call(SQUARE, complex_normal(2, 2)), call(SQUARE, normal(2, 1))]


@reverse(
    sparse_solvers.solved_by,
    linear=True,
    shape=shapes.unchanged,
    samples=[call(normal(2), linalg.splu(SQUARE), False), call(complex_normal(2, 2), linalg.splu(SQUARE), True)],
)
def solved_by_back(d: Array, out: Array, b: Any, factors: Any, transposed: bool) -> Array:
    return sparse_solvers.solved_by(d, factors, not transposed)


def _like_right_side(data: Any, b: Any, *_: Any) -> Shape:
    shape: Shape = shapes.shape_of(b)
    return shape


def _solved_forward(t: Array, out: Array, data: Array, b: Any, layout: Any, factors: Any, transposed: bool) -> Any:
    return sparse_solvers.solved(data, t[1] - product(t[0], out, layout, transposed), layout, factors, transposed)


@reverse(
    sparse_solvers.solved,
    inputs=2,
    shape=_like_right_side,
    tangent=_solved_forward,
    samples=[
        call(uniform(1, 2, 3), normal(2), SQUARE, None, False),
        call(complex_normal(3), normal(2, 2), SQUARE, None, True),
    ],
)
def solved_back(d: Array, out: Array, data: Array, b: Any, layout: Any, factors: Any, transposed: bool) -> Array:
    d_b = sparse_solvers.solved(data, d, layout, factors, not transposed)
    return -(sampled(out, d_b, layout) if transposed else sampled(d_b, out, layout)), d_b


@composite(sparse_solvers.solved, samples=[call(uniform(1, 2, 3), normal(2), SQUARE, None, False)])
def solved_by_stored_layout(data: Array, b: Any, layout: Any, factors: Any, transposed: bool) -> Any:
    return sparse_solvers.solved(data, b, constant(layout), constant(factors), transposed)


def _as_sparse(A: Any, sorted_formats: Any) -> Any:
    """The matrix of a solver, which SciPy sorts in place if it has one of these formats."""
    if kind_of(A) is None:
        return sparse.csc_array(A)
    rehearsal(sparse_storage.sort_if_compressed, A, sorted_formats)
    return stored(A)


def _solution(A: Any, b: Any, ordering: Option) -> Any:
    if kind_of(b) is not None:
        unsupported("for a sparse right-hand side")
    matrix, right = _as_sparse(A, ("csc", "csr")), np.asarray(b)
    factors = plainly(sparse_solvers.factorised_for, matrix, right, ordering)
    x = sparse_solvers.solved(numbers_of(matrix), right, layout_of(matrix), factors, False)
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x


@composite(linalg.spsolve, typed=False, samples=SYSTEMS)
def spsolve(A: Any, b: Any, permc_spec: Option = None, use_umfpack: bool = True) -> Any:
    return settled(_solution, A, b, permc_spec)


def _conjugated_if(trans: str, x: Array) -> Any:
    return np.conj(x) if trans == "H" else x


class SuperLU(Model):
    """The factors of a constant matrix."""

    kind = "SuperLU"

    def solve(self, rhs: Array, trans: str = "N") -> Any:
        return _conjugated_if(trans, sparse_solvers.solved_by(_conjugated_if(trans, rhs), self, trans != "N"))


@dataclass
class Factors:
    """Stands for the `SuperLU` of a matrix that depends on a source, since that has no field to hold the matrix."""

    data: Any
    layout: Any
    factors: Any

    def solve(self, rhs: Array, trans: str = "N") -> Any:
        x = sparse_solvers.solved(self.data, _conjugated_if(trans, rhs), self.layout, self.factors, trans != "N")
        return _conjugated_if(trans, x)

    __call__ = solve

    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__":
            raise AttributeError(name)
        unsupported("for anything of a sparse factorisation but `solve`")


def _factors(A: Any, args: Any, kwargs: Any) -> Any:
    matrix = _as_sparse(A, ("csc",))
    factors = plainly(sparse_solvers.factorised, matrix, *args, **kwargs)
    return Factors(np.copy(numbers_of(matrix)), plainly(sparse_storage.frozen, matrix), factors)


@composite(
    linalg.splu, typed=False, samples=[call(positive_definite(3, 3)).then(lambda lu: lu.solve(np.ones(3, "f"), "T"))]
)
def splu(A: Any, *args: Any, **kwargs: Any) -> Any:
    return settled(_factors, A, args, kwargs)


@composite(
    linalg.factorized, typed=False, samples=[call(positive_definite(3, 3)).then(lambda solve: solve(np.ones(3, "f")))]
)
def factorized(A: Any) -> Any:
    return splu(A)


gives("SuperLU", linalg.splu, linalg.spilu)
