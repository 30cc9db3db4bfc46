"""The iterative solvers of `scipy.sparse.linalg`, by the equations that they solve. See `rules.newton`.

A matrix is only ever multiplied by a vector, so it may be dense, sparse or a `LinearOperator`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import as_vector, finish, quietly, sites_for, survey
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import rehearsal
from s2sgrad.rules.newton import doubt_of, from_start, moving, unknown
from s2sgrad.rules.samples import call, normal, positive_definite, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.solvers import krylov
from s2sgrad.runtime.solvers.inverses import applied, implied
from s2sgrad.runtime.solvers.probes import Callback


def _times(A: Any, x: Array) -> Array:
    return as_vector(quietly(lambda: A.matvec(x) if isinstance(A, linalg.LinearOperator) else A @ x))


def _adjoint_times(A: Any, x: Array) -> Array:
    if isinstance(A, linalg.LinearOperator):
        return as_vector(quietly(lambda: A.rmatvec(x)))
    return np.conj(as_vector(A.T @ np.conj(x)))


def _residual(A: Any, args: Any, x: Array) -> Array:
    b, shift = args
    return _times(A, x) - b if shift is None else _times(A, x) - shift * x - b


def _run(solver: Any, A: Any, x: Array, *args: Any, **options: Any) -> Any:
    writes, _, _ = survey(_times, A, x)
    return plainly(krylov.Iteration, writes, solver, A, *args, **options)


def _solution(
    run: Any, solver: Any, residual: Any, A: Any, args: Any, found: Array, converged: Any, options: Any
) -> Any:
    callback = plainly(Callback, sites_for(residual, False, False, True), A, args)
    inverse = plainly(krylov.inverse_by, run, solver, callback, found, converged, options)
    return moving(lambda x: residual(A, args, x), inverse, found), doubt_of(inverse)


def _like_solution(A: Any, b: Array, found: Any) -> Array:
    """A constant, whose dtype the compiler knows."""
    is_complex = np.iscomplexobj(b) or (not isinstance(A, linalg.LinearOperator) and np.iscomplexobj(A))
    if not is_complex and plainly(np.iscomplexobj, found):
        unsupported("for a complex operator, unless `b` is complex too")
    return typed(found, np.complex128, 1) if is_complex else typed(found, np.float64, 1)


def _square(solver: Any, samples: list[Any]) -> None:
    @composite(solver, typed=False, samples=samples)
    def iterated(A: Any, b: Array, x0: Any = None, **options: Any) -> Any:
        right = as_vector(b) * 1.0
        run = _run(solver, A, right, b, x0, **options)
        found, status, args = run.result[0], int(run.result[1]), (right, options.get("shift"))
        start = _like_solution(A, right, found)
        x, doubt = _solution(run, solver, _residual, A, args, start, status == 0, options)
        finish(run, options, _times, A, x)
        return pinned(x if x0 is None else from_start(x0, x, doubt), found), status


for _solver in (linalg.gmres, linalg.bicgstab, linalg.lgmres):
    _square(_solver, [call(positive_definite(3, 3), normal(3), rtol=1e-14).then(lambda found: found[0])])
for _solver in (linalg.cg, linalg.minres):
    _square(_solver, [call(np.diag([1.0, 2.0, 3.0]), normal(3), rtol=1e-14).then(lambda found: found[0])])


def _normal_equations(A: Any, args: Any, x: Array) -> Array:
    b, damp, x0 = args
    return _adjoint_times(A, _times(A, x) - b) + damp**2 * (x - x0)


def _dual_equations(A: Any, args: Any, y: Array) -> Array:
    """Of all solutions, the nearest to `x0` is `x0 + A.H @ y`."""
    b, _, x0 = args
    return _times(A, x0 + _adjoint_times(A, y)) - b


@composite(
    linalg.lsqr,
    typed=False,
    samples=[
        call(normal(*shape), normal(shape[0]), damp, 1e-15, 1e-15, iter_lim=99).then(lambda found: found[0])
        for shape, damp in (((4, 2), 0.0), ((2, 4), 0.0), ((2, 3), uniform(1, 2)))
    ],
)
def lsqr(A: Any, b: Array, damp: Any = 0.0, *settings: Any, x0: Any = None, **options: Any) -> Any:
    right = as_vector(b) * 1.0
    run = _run(linalg.lsqr, A, np.zeros(A.shape[1]), b, damp, *settings, x0=x0, **options)
    found = run.result
    solution, converged = _like_solution(A, right, found[0]), int(found[1]) in (0, 1, 2, 4, 5)
    start = np.zeros_like(solution) if x0 is None else as_vector(x0) + np.zeros_like(solution)
    args = right, damp, start
    if damp == 0 and len(right) < len(solution):
        callback = plainly(Callback, sites_for(_dual_equations, False, False, True), A, args)
        zeros = np.zeros(len(right), solution.dtype)
        inverse = plainly(krylov.inverse_by, run, linalg.cg, callback, zeros, converged, {})
        y = pinned(zeros, plainly(applied, right - _times(A, start), inverse, False))
        x = start + _adjoint_times(A, moving(lambda y: _dual_equations(A, args, y), inverse, y))
    else:
        x = _solution(run, linalg.cg, _normal_equations, A, args, solution, converged, {})[0]
    misfit, distance = np.linalg.norm(_times(A, x) - right), np.linalg.norm(x - start)
    finish(run, (), _times, A, x)
    norms = pinned(misfit, found[3]), pinned(np.hypot(misfit, damp * distance), found[4])
    estimates = unknown(np.array([float(found[5]), float(found[6]), float(found[7])]), distance)
    rest = pinned(distance, found[8]), unknown(typed(found[9], np.float64, 1), distance)
    return pinned(x, found[0]), found[1], found[2], *norms, estimates[0], estimates[1], estimates[2], *rest


def _weighted(M: Any, vector: Array) -> Array:
    return vector if M is None else _times(M, vector)


def _shifted(A: Any, M: Any, value: Array, vector: Array) -> Array:
    return _times(A, vector) - value * _weighted(M, vector)


def _eigenpairs(A: Any, M: Any, pairs: Any, inverse: Any, count: int, with_vectors: bool) -> Any:
    """The values, and the vectors as rows, after so many Newton steps. The inverse for a value is its vector."""
    known = typed(plainly(np.transpose, pairs.vectors), np.float64, 2)
    if count == 1:
        values, vectors = typed(pairs.values, np.float64, 1), known
    else:
        values, vectors = _eigenpairs(A, M, pairs, inverse, count - 1, True)
    residuals, excess = np.zeros(known.shape), np.zeros(len(known))
    for n in range(len(known)):
        residuals[n] = _shifted(A, M, values[n], vectors[n])
        excess[n] = vectors[n] @ _weighted(M, vectors[n]) - 1
    changes = implied(np.sum(known * residuals, axis=1), plainly(krylov.Shares, pairs), np.zeros(len(known)))
    if with_vectors:
        moved = implied(residuals, inverse, np.zeros(known.shape)) + known * excess[:, None] / 2
        return values + changes, pinned(vectors - moved, known)
    return values + changes, known


@composite(
    linalg.eigsh,
    typed=False,
    samples=[call(np.diag(np.arange(1.0, 7.0)), 2, np.eye(6)).then(lambda found: found[0])],
)
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: Option = "LM",
    *,
    return_eigenvectors: bool = True,
    **options: Any,
) -> Any:
    if not isinstance(A, linalg.LinearOperator) and np.iscomplexobj(A):
        unsupported("for a complex matrix")
    zeros = np.zeros(A.shape[0])
    writes, _, _ = survey(_times, A, zeros)
    run = rehearsal(  # it sorts a sparse matrix that it factorises
        krylov.Iteration,
        writes,
        linalg.eigsh,
        A,
        k,
        M,
        sigma,
        which,
        return_eigenvectors=return_eigenvectors,
        **options,
    )
    found = run.result
    pairs = rehearsal(krylov.eigenpairs, found, A, k, M, sigma, which, **options)
    inverse = None
    if return_eigenvectors or order() > 1:
        callback = plainly(Callback, sites_for(_shifted, False, False, False, True), A, M)
        inverse = plainly(krylov.Deflated, callback, pairs, sigma is not None)
    values, vectors = _eigenpairs(A, M, pairs, inverse, order(), return_eigenvectors)
    finish(run, options, _times, A, zeros)
    return (values, vectors.T) if return_eigenvectors else values
