"""The linear systems that the derivatives of iterative solvers solve, by the methods that the user chose."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from s2sgrad.runtime.solvers.callbacks import Run
from s2sgrad.runtime.solvers.inverses import Inverse, Iterative, Method, regular_factors_of
from s2sgrad.runtime.solvers.probes import Callback

_TIED = 1e-10
"""Eigenvalues tie if they differ by this share of the largest that was found. ARPACK's own error is not far below."""


class Iteration(Run):
    """A run of a solver that is given a matrix or an operator, and no function."""

    def watching(self, original: Any, callback: Any) -> Any:
        return original


def _method(solver: Any, preconditioner: Any = None, **options: Any) -> Method:
    """A preconditioner that has no transpose serves as it is."""

    def solve(operator: Any, right: Any, rtol: float, transposed: bool) -> Any:
        given = None if preconditioner is None else linalg.aslinearoperator(preconditioner)
        try:
            return solver(operator, right, rtol=rtol, M=given.T if given and transposed else given, **options)[0]
        except NotImplementedError:
            return solver(operator, right, rtol=rtol, M=given, **options)[0]

    return solve


def inverse_by(run: Run, solver: Any, callback: Callback, x: Any, converged: Any, options: dict[str, Any]) -> Inverse:
    """`callback` gives the residual. The derivative may take more iterations than the solution was allowed."""
    if not converged:
        return Inverse()
    kept = {"restart": options["restart"]} if "restart" in options else {}
    methods = [_method(solver, options.get("M"), maxiter=max(options.get("maxiter") or 0, 100 + 2 * len(x)), **kept)]
    with run.undone(callback, x):
        return Iterative(callback.forward(x), callback.backward(x), methods, options.get("rtol", 1e-8))


class Pairs(NamedTuple):
    values: Any
    vectors: Any
    shares: Any
    """Eigenvalues that tie share their slopes equally. Those of one that ties with another beyond them are `nan`."""
    is_tied: Any


def eigenpairs(found: Any, A: Any, k: int, *settings: Any, **options: Any) -> Pairs:
    """`found` is what `eigsh` gave for these arguments, with or without vectors. One more pair shows a hidden tie."""
    more = min(k + 1, A.shape[0] - 1) if k < A.shape[0] else k
    options |= {"ncv": None, "return_eigenvectors": True}
    others, all_vectors = linalg.eigsh(A, max(more, k), *settings, **options)
    values = found[0] if isinstance(found, tuple) else found
    margin = _TIED * max(np.abs(others).max(), 1e-4 * _size_of(A, settings[0] if settings else options.get("M")))
    ties = np.abs(values[:, None] - values) <= margin
    is_whole = np.count_nonzero(np.abs(values[:, None] - others) <= margin, axis=1) <= ties.sum(axis=1)
    if isinstance(found, tuple):
        vectors = found[1]
    else:
        distances = np.abs(values[:, None] - others)
        nearest = []
        for row in distances:
            nearest.append(row.argmin())
            distances[:, nearest[-1]] = np.inf
        vectors = all_vectors[:, nearest]
    shares = np.where(is_whole[:, None], ties / ties.sum(axis=1, keepdims=True), np.where(ties, np.nan, 0.0))
    return Pairs(values, vectors, shares, (ties.sum(axis=1) > 1) | ~is_whole)


def _size_of(A: Any, M: Any) -> float:
    """Roughly, that of a large eigenvalue."""
    x = np.random.default_rng(0).normal(size=A.shape[0])
    return float(np.linalg.norm(A @ x) / np.linalg.norm(x if M is None else M @ x))


class Shares:
    """The linear map that shares the slopes of eigenvalues out. A `nan` spoils only its own."""

    def __init__(self, pairs: Pairs) -> None:
        self._shares = pairs.shares

    def solve(self, vector: Any, transposed: bool) -> Any:
        return np.where(vector != 0, self._shares * vector, 0.0).sum(axis=1)


class Deflated:
    """The inverse of `A - value * M` on what lies across an eigenvector, for each pair, as one linear map.

    `callback` takes a value and a vector to that product. Matrices are factorised only if the user's solver did so.
    """

    def __init__(self, callback: Callback, pairs: Pairs, is_direct: bool) -> None:
        A, M = callback.function, callback.args
        self._pairs, self._vectors = pairs, np.asarray(pairs.vectors, float).T.copy()
        self._weighted = self._vectors if M is None else np.array([M @ each for each in self._vectors])
        self._matrices: Any = None
        self._products: list[Any] = []
        if all(each is None or isinstance(each, np.ndarray) or sparse.issparse(each) for each in (A, M)):
            self._matrices = A.copy(), sparse.eye_array(A.shape[0]) if M is None else M.copy()
        else:
            points = zip(pairs.values.astype(float), self._vectors, strict=True)
            self._products = [callback.backward(*point) for point in points]
        self._is_direct = is_direct and self._matrices is not None
        self._factors: tuple[int, Inverse] = -1, Inverse()

    def solve(self, rows: Any, transposed: bool) -> Any:
        found = np.zeros(rows.shape)
        for n in np.flatnonzero(rows.any(axis=1)).tolist():
            vector, weighted = self._vectors[n], self._weighted[n]
            right = rows[n] - weighted * (vector @ rows[n])
            x = np.nan * right if self._pairs.is_tied[n] or not np.isfinite(right).all() else self._solved(n, right)
            found[n] = x - vector * (weighted @ x)
        return found

    def _solved(self, n: int, right: Any) -> Any:
        vector, weighted, value = self._vectors[n], self._weighted[n], self._pairs.values[n]
        shifted: Any = None if self._matrices is None else self._matrices[0] - value * self._matrices[1]
        if self._is_direct:  # the equation of the largest element is redundant, and gives way to one that fixes it
            is_free = np.arange(len(right)) != np.abs(vector).argmax()
            if self._factors[0] != n:
                others, shifted = sparse.diags_array(1.0 * is_free), sparse.csc_array(shifted)
                fixed = sparse.diags_array(abs(shifted).max() * ~is_free)
                self._factors = n, regular_factors_of(others @ shifted @ others + fixed)
            return self._factors[1].solve(right * is_free)

        def product(x: Any) -> Any:
            x = x - vector * (weighted @ x)
            y = self._products[n].pull(x)[0] if shifted is None else shifted @ x
            return y - weighted * (vector @ y)

        operator, size = linalg.LinearOperator(2 * right.shape, product, dtype=float), np.linalg.norm(right)
        x, left = np.zeros_like(right), right
        for _ in range(4):
            if np.linalg.norm(left) <= 1e-9 * size:
                break
            x = x + linalg.minres(operator, left, rtol=1e-12, maxiter=100 + 5 * len(right))[0]
            left = right - product(x)
        return x if np.linalg.norm(left) <= 1e-6 * size else np.nan * x
