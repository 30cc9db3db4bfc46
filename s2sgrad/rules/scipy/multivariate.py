"""The distributions of vectors in `scipy.stats`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from s2sgrad.rules.annotations import Array, Lengths
from s2sgrad.rules.define import order
from s2sgrad.rules.models import Model, may_vary
from s2sgrad.rules.samples import call, normal, positive_definite, uniform
from s2sgrad.rules.scipy.distributions import doubles, exponential, method, with_exponential
from s2sgrad.runtime.models import call_method, pinned, plainly, typed
from s2sgrad.runtime.scipy.powers import gamma_term

_CUTOFF = 1e6 * float(np.finfo(float).eps)
"""To SciPy, an eigenvalue of a covariance is 0 unless it is above this share of the largest."""


def _whitened(x: Array, centre: Array, spread: Any) -> Array:
    """The squared length of each point after whitening, half the log-determinant, and the dimension.

    SciPy reads the lower triangle of the matrix, as `cholesky` does.
    """
    points, given = doubles(x), doubles(1.0 if spread is None else spread)
    n = np.size(centre) if centre is not None else 1 if given.ndim == 0 else len(given)
    root = np.linalg.cholesky(given if given.ndim == 2 else given * np.eye(n))
    rows = np.reshape(points, (-1, 1)) if points.ndim < 2 and n == 1 else np.atleast_2d(points)
    centred = rows if centre is None else rows - doubles(centre)
    white = linalg.solve_triangular(
        root, np.reshape(centred, (-1, centred.shape[-1])).T, lower=True, check_finite=False
    )
    squares = np.squeeze(np.reshape(np.sum(white * white, axis=0), centred.shape[:-1]))[()]
    return squares, np.sum(np.log(np.diagonal(root))), n


def _whitening(cov: Array) -> Array:
    """The matrix that the `whiten` of a `stats.Covariance` multiplies by."""
    return cov.whiten(np.eye(cov.shape[-1]))


def _as_factored(frozen: Any, x: Array, centre: Array) -> Array:
    """The log-density by the factor that a frozen normal holds, which spans only the support if it is singular."""
    points, whitening = doubles(x), typed(plainly(_whitening, plainly(getattr, frozen, "cov_object")), np.float64, 2)
    rows = np.reshape(points, (-1, 1)) if points.ndim < 2 and len(whitening) == 1 else np.atleast_2d(points)
    white = (rows - centre) @ whitening
    return pinned(np.squeeze(-0.5 * np.sum(white * white, axis=-1))[()], plainly(call_method, "logpdf", frozen, x))


def _rank(frozen: Any) -> Any:
    return frozen.cov_object.rank


def _on_support(frozen: Any, x: Array, centre: Array, cov: Array) -> Array:
    """The log-density where `cov` may be singular. The eigenvalues that SciPy drops stay dropped as it moves."""
    value, n = plainly(call_method, "logpdf", frozen, x), int(plainly(getattr, frozen, "dim"))
    rank = int(plainly(_rank, frozen))
    if rank == n:
        squares, log_root, _ = _whitened(x, centre, cov)
        return pinned(-0.5 * squares - log_root, value)
    points, given = doubles(x), doubles(cov)
    matrix = given if given.ndim == 2 else given * np.eye(n)
    rows = np.reshape(points, (-1, 1)) if points.ndim < 2 and n == 1 else np.atleast_2d(points)
    centred = rows if centre is None else rows - doubles(centre)
    squares = np.sum(centred @ np.linalg.pinv(matrix, _CUTOFF, hermitian=True) * centred, axis=-1)
    log = np.squeeze(-0.5 * (squares + np.sum(np.log(np.linalg.eigvalsh(matrix)[n - rank :]))))
    is_outside = np.reshape(typed(plainly(np.ravel, value), np.float64, 1) == -np.inf, np.shape(log))
    return pinned(np.where(is_outside, 0.0, log)[()], value)


@with_exponential(
    stats.multivariate_normal,
    "pdf",
    lambda mean=None, cov=1.0, allow_singular=False: (mean, cov, allow_singular),
    [
        call(normal(4, 2), normal(2), positive_definite(2, 2)),
        call(normal(3), mean=normal(3), cov=uniform(1, 2, 3)),
        call(normal(1, 2), cov=positive_definite(2, 2)),
        call(normal(3), normal(), uniform(1, 2)),
        call(normal(3, 2), normal(2), np.diag([1.0, 2.0]), allow_singular=True),
        call(normal(3, 2), normal(2), positive_definite(2, 2), allow_singular=True),
    ],
)
def multivariate_normal(x: Array, mean: Array, cov: Array, allow_singular: bool) -> Array:
    if isinstance(cov, stats.Covariance) or allow_singular:
        frozen = plainly(stats.multivariate_normal, mean, cov, allow_singular)
        if may_vary(cov) and cov is not None and not isinstance(cov, stats.Covariance):
            return _on_support(frozen, x, mean, cov)
        return _as_factored(frozen, x, 0.0 if mean is None else np.ravel(doubles(mean)))
    squares, log_root, n = _whitened(x, mean, cov)
    return -0.5 * squares - log_root - 0.5 * n * math.log(math.tau)


class FrozenNormal(Model):
    kind = "multivariate_normal_frozen"

    def logpdf(self, x: Array) -> Array:
        return _as_factored(self, x, typed(self.mean, np.float64, 1))

    def pdf(self, x: Array) -> Array:
        return exponential(_as_factored(self, x, typed(self.mean, np.float64, 1)))


@with_exponential(
    stats.multivariate_t,
    "pdf",
    lambda loc=None, shape=1.0, df=1.0: (loc, shape, doubles(1.0 if df is None else df)),
    [call(normal(3, 2), normal(2), positive_definite(2, 2), df=uniform(2, 4))],
)
def multivariate_t(x: Array, loc: Array, shape: Lengths, df: Array) -> Array:
    squares, log_root, n = _whitened(x, loc, shape)
    if df == np.inf:
        return -0.5 * squares - log_root - 0.5 * n * math.log(math.tau)
    scale = special.gammaln(0.5 * n) - special.betaln(0.5 * df, 0.5 * n) - 0.5 * n * np.log(df * np.pi)
    return scale - log_root - 0.5 * (df + n) * np.log1p(squares / df)


def _dirichlet(name: str) -> None:
    @method(
        stats.dirichlet,
        name,
        lambda alpha: (alpha,),
        [call(uniform(0.1, 0.4, 2), uniform(1, 3, 3)), call(np.full((2, 3), 0.5), uniform(1, 3, 2))],
    )
    def density(x: Array, alpha: Array) -> Array:
        """The components lie along the first axis, and the last of them may be left out."""
        value = plainly(call_method, name, stats.dirichlet, x, alpha)
        shares, weights = doubles(x), doubles(alpha)
        if len(shares) < len(weights):
            shares = np.concatenate((shares, 1.0 - np.sum(shares, axis=0, keepdims=True)))
        scale = special.gammaln(np.sum(weights)) - np.sum(special.gammaln(weights))
        formula = _log_of_powers if name == "logpdf" else _product_of_powers
        dtype = np.result_type(np.asarray(x), np.asarray(alpha), 1.0)
        return pinned(np.squeeze(formula(scale, shares.T, weights - 1.0)).astype(dtype)[()], value)


def _log_of_powers(log: Array, bases: Any, powers: Any) -> Array:
    return log + np.sum(special.xlogy(powers, bases), -1, keepdims=True)


def _product_of_powers(log: Array, bases: Any, powers: Any) -> Array:
    """A low power of a base near 0 stays out of the logarithm, which would lose its slopes."""
    apart = (bases < 1e-3) & (powers <= order())
    if not np.any(apart):
        return exponential(_log_of_powers(log, bases, powers))
    factors = gamma_term(0.0, np.where(apart, bases, 1.0), powers)
    return exponential(_log_of_powers(log, np.where(apart, 1.0, bases), powers)) * np.prod(factors, -1, keepdims=True)


_dirichlet("pdf")
_dirichlet("logpdf")
