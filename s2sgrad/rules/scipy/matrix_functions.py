"""Functions of a matrix, and equations in one, from `scipy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, order, reverse, unsupported, written_out
from s2sgrad.rules.numpy.creation import as_array, as_floats
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.rules.scipy.linalg import DEFINITE, require_matrix
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy.linalg import check_solved, derivative_of

written_out(derivative_of)


def _analytic(op: Any, *samples: Any, **facts: Any) -> None:
    """The transpose of the derivative at a matrix is the derivative at its transpose."""

    @reverse(op, tangent=lambda t, out, A: derivative_of(op, A, t), samples=samples, **facts)
    def rule(d: Array, out: Array, A: Array) -> Array:
        return derivative_of(op, A.mT, d)


_analytic(linalg.expm, call(normal(3, 3)), call(complex_normal(2, 2, 2)), shape=shapes.unchanged)
_analytic(linalg.cosm, call(normal(2, 2)), shape=shapes.unchanged)
_analytic(linalg.sinm, call(normal(2, 2)), shape=shapes.unchanged)


@reverse(linalg.logm, typed=False, tangent=lambda t, out, A: _slope_of_logm(A, t), samples=[call(DEFINITE)])
def logm(d: Array, out: Array, A: Array) -> Array:
    return _slope_of_logm(A.mT, d)


def _slope_of_logm(a: Array, direction: Any) -> Array:
    """A factor only adds a constant to the logarithm, so the matrix is brought to the size of the scaled direction."""
    size = stop_gradient(np.max(np.abs(a), (-2, -1), keepdims=True, initial=0.0))
    scale = np.where(size > 0, size, 1.0)
    return derivative_of(linalg.logm, a / scale, direction) / scale


@reverse(linalg.sqrtm, typed=False, tangent=lambda t, out, A: _sylvester(out, out, t), samples=[call(DEFINITE)])
def sqrtm(d: Array, out: Array, A: Array) -> Array:
    return _sylvester(out.mT, out.mT, d)


def _sylvester(a: Array, b: Array, q: Array) -> Array:
    """SciPy is right only if all three are real or all are complex."""
    require_matrix(a)
    zero = np.zeros((), np.result_type(a, b, q))
    return linalg.solve_sylvester(a + zero, b + zero, q + zero)


@reverse(
    linalg.solve_sylvester,
    inputs=3,
    tangent=lambda t, out, a, b, q: _sylvester(a, b, t[2] - t[0] @ out - out @ t[1]),
    samples=[call(DEFINITE, uniform(1, 2, 1, 1), normal(3, 1)), call(*[complex_normal(2, 2)] * 3)],
)
def solve_sylvester(d: Array, out: Array, a: Array, b: Array, q: Array) -> Array:
    d_q = _sylvester(a.mT, b.mT, d)
    return -d_q @ out.mT, -out.mT @ d_q, d_q


@composite(linalg.solve_continuous_lyapunov, samples=[call(DEFINITE, normal(3, 3)), call(*[complex_normal(2, 2)] * 2)])
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    return _sylvester(as_array(a), np.conj(as_array(a).mT), as_array(q))


def _discrete_tangent(t: Array, out: Array, a: Array, q: Array, method: Option = None) -> Array:
    require_matrix(a)
    return linalg.solve_discrete_lyapunov(a, t[1] + t[0] @ out @ np.conj(a.T) + a @ out @ np.conj(t[0].T), method)


@reverse(
    linalg.solve_discrete_lyapunov,
    inputs=2,
    tangent=_discrete_tangent,
    samples=[call(uniform(-0.4, 0.4, 2, 2), normal(2, 2)), call(*[complex_normal(2, 2)] * 2)],
)
def solve_discrete_lyapunov(d: Array, out: Array, a: Array, q: Array, method: Option = None) -> Array:
    require_matrix(a)
    d_q = linalg.solve_discrete_lyapunov(a.T, d, method)
    return d_q @ np.conj(a) @ out.T + np.conj(d_q.T @ a @ out), d_q


def _riccati(op: Any, correction: Any) -> None:
    """Register a Riccati equation. As for any root, each Newton step makes one more order of its derivatives exact."""

    @composite(op, samples=[call(normal(2, 2), normal(2, 1), [[uniform(1, 2), 0.1], [0.1, 1.0]], uniform(1, 2, 1, 1))])
    def solution(a: Array, b: Array, q: Array, r: Array) -> Array:
        if np.iscomplexobj(a) or np.iscomplexobj(b) or np.iscomplexobj(q) or np.iscomplexobj(r):
            unsupported("for complex matrices")
        x = root = typed(plainly(op, a, b, q, r), np.float64, 2)
        a, b, q, r = _floats_2d(a), _floats_2d(b), _floats_2d(q), _symmetric(_floats_2d(r))
        for _ in range(order()):
            step = correction(x, a, b, q, r)
            plainly(check_solved, stop_gradient(step), root)
            x = pinned(x + _symmetric(step), root)
        return x


def _floats_2d(a: Array) -> Array:
    return as_floats(np.atleast_2d(a))


def _symmetric(a: Array) -> Array:
    return 0.5 * (a + a.T)


def _continuous_correction(x: Array, a: Array, b: Array, q: Array, r: Array) -> Array:
    closed = a - b @ np.linalg.solve(r, b.T @ x)
    return solve_continuous_lyapunov(typed(closed.T, np.float64, 2), -(a.T @ x + x @ closed + q))


def _discrete_correction(x: Array, a: Array, b: Array, q: Array, r: Array) -> Array:
    closed = a - b @ np.linalg.solve(r + b.T @ x @ b, b.T @ x @ a)
    return linalg.solve_discrete_lyapunov(typed(closed.T, np.float64, 2), a.T @ x @ closed + q - x)


_riccati(linalg.solve_continuous_are, _continuous_correction)
_riccati(linalg.solve_discrete_are, _discrete_correction)
