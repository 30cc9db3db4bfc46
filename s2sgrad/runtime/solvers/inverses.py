"""The inverse of a Jacobian as a linear map, and the op by which rules apply one.

A map has `solve(vector, transposed)`. Where it cannot solve, it gives `nan`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.runtime.numpy.linalg import inverse
from s2sgrad.runtime.solvers.probes import Linearised, scatter

_WORST_CONDITION, _WORST_GROWTH = 1e14, 1e12
MOST_DENSE = 4000
"""No dense matrix is made for more unknowns."""


def applied(vector: Any, linear_map: Any, transposed: bool) -> Any:
    return np.asarray(linear_map.solve(vector, transposed), vector.dtype)


def implied(vector: Any, linear_map: Any, value: Any) -> Any:
    """`value`, which is known already, with the derivatives of `applied(vector, linear_map, False)`."""
    return np.array(value, vector.dtype)


class Inverse:
    """This one is of a singular matrix, or of a problem that was not solved."""

    doubt = np.nan
    """Zero for all others."""
    size = 0
    """In bytes."""

    def solve(self, vector: Any, transposed: bool = False) -> Any:
        return np.nan * vector

    def bound(self, sizes: Any) -> Any:
        """How large a product of the matrix may be, with a vector whose elements have these sizes."""
        return np.nan * sizes


class Dense(Inverse):
    doubt = 0.0

    def __init__(self, matrix: Any) -> None:
        """It is inverted row by row, which makes its products with vectors as accurate as a solve."""
        self.matrix, self.inverted, self.size = matrix, inverse(matrix.T).T, 2 * matrix.nbytes

    def solve(self, vector: Any, transposed: bool = False) -> Any:
        return vector @ self.inverted if transposed else self.inverted @ vector

    def bound(self, sizes: Any) -> Any:
        return abs(self.matrix) @ sizes

    def is_regular(self) -> bool:
        """No scaling of rows or columns changes this measure of the condition."""
        return bool(np.all(np.sum(np.abs(self.inverted * self.matrix.T), axis=1) < _WORST_CONDITION))


class Sparse(Inverse):
    doubt = 0.0

    def __init__(self, matrix: Any) -> None:
        """Where the diagonal can serve as the pivots, an ordering that counts on that halves the fill."""
        from scipy.sparse.linalg import splu

        self.matrix = matrix = matrix.tocsc()
        is_dominant = np.all(2 * np.abs(matrix.diagonal()).repeat(np.diff(matrix.indptr)) >= np.abs(matrix.data))
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.1, "options": {"SymmetricMode": True}}
        self._factors = splu(matrix, **options) if is_dominant else splu(matrix)
        self.size = self._factors.nnz * (matrix.dtype.itemsize + 4)

    def solve(self, vector: Any, transposed: bool = False) -> Any:
        return self._factors.solve(vector, "T" if transposed else "N")

    def bound(self, sizes: Any) -> Any:
        return abs(self.matrix) @ sizes

    def is_regular(self) -> bool:
        """Whether it keeps a random vector in bounds, once its rows and columns are scaled."""
        ones = np.ones(self.matrix.shape[0])
        units = 1 / (abs(self.matrix).T @ (1 / self.bound(ones)))
        return bool(np.all(np.abs(self.solve(self.bound(units) * scatter(len(ones)))) < _WORST_GROWTH * units))


def factors_of(matrix: Any) -> Inverse:
    try:
        return Dense(matrix) if isinstance(matrix, np.ndarray) else Sparse(matrix)
    except RuntimeError:  # it is exactly singular
        return Inverse()


def regular_factors_of(matrix: Any) -> Inverse:
    factors = factors_of(matrix)
    return factors if isinstance(factors, (Dense, Sparse)) and factors.is_regular() else Inverse()


Method = Callable[[Any, Any, float, bool], Any]
"""Takes an operator, a right side, a relative tolerance and whether it is the transposed system, to a solution."""


def by_recycling(operator: Any, right: Any, rtol: float, transposed: bool) -> Any:
    """A restarted GMRES that keeps what it has learnt, and so needs no preconditioner for most problems."""
    from scipy.sparse.linalg import gcrotmk

    return gcrotmk(operator, right, rtol=rtol, atol=0.0, maxiter=30 + int(len(right) ** 0.5), m=30)[0]


class _ByProducts(Inverse):
    doubt = 0.0

    def __init__(self, forward: Linearised, backward: Linearised) -> None:
        self._forward, self._backward = forward, backward

    def product(self, vector: Any, transposed: bool) -> Any:
        return self._backward.pull(vector)[0] if transposed else self._forward.push(vector)

    def bound(self, sizes: Any) -> Any:
        signs = scatter(4 * len(sizes)).reshape(4, -1)
        return 4 * np.max([np.abs(self._forward.push(each * sizes)) for each in signs], axis=0)


class Refined(_ByProducts):
    """The factors of a matrix that is all but right, with one step of iterative refinement."""

    def __init__(self, forward: Linearised, backward: Linearised, factors: Inverse) -> None:
        super().__init__(forward, backward)
        self._factors = factors

    def solve(self, vector: Any, transposed: bool = False) -> Any:
        found = self._factors.solve(vector, transposed)
        return found + self._factors.solve(vector - self.product(found, transposed), transposed)

    def bound(self, sizes: Any) -> Any:
        return self._factors.bound(sizes)


class Iterative(_ByProducts):
    """It knows the matrix by its products alone. Each of the `methods` goes on from where the last one stopped."""

    def __init__(
        self, forward: Linearised, backward: Linearised, methods: Sequence[Method] = (), rtol: float = 1e-10
    ) -> None:
        super().__init__(forward, backward)
        self._methods, self._rtol = [*methods, *methods, by_recycling], min(max(rtol, 1e-11), 1e-8)
        self._dense: Inverse | None = None

    def solve(self, vector: Any, transposed: bool = False) -> Any:
        from scipy.sparse.linalg import LinearOperator

        if self._dense is not None:
            return self._dense.solve(vector, transposed)
        size = np.abs(vector).max(initial=0.0)
        if not 0 < size < np.inf:
            return 0.0 * vector if size == 0 else np.nan * vector
        operator = LinearOperator(2 * vector.shape, lambda x: self.product(x.ravel(), transposed), dtype=vector.dtype)
        right = vector / size
        found, left, share = np.zeros_like(right), right, 1.0
        rtol = max(self._rtol, 10 * float(np.finfo(vector.dtype).eps))
        with np.errstate(all="ignore"):
            for method in self._methods:
                tried = found + method(operator, left, min(rtol / share, 0.01), transposed)
                rest = right - operator @ tried
                if (reached := float(np.linalg.norm(rest) / np.linalg.norm(right))) < share:
                    found, left, share = tried, rest, reached
                if share <= 10 * rtol:
                    break
        if share <= max(1e-6, 100 * rtol):
            return size * found
        self._dense = regular_factors_of(self._backward.jacobian()) if len(vector) <= MOST_DENSE else Inverse()
        return self._dense.solve(vector, transposed)
