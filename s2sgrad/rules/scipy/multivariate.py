"""The distributions of vectors in `scipy.stats`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.define import unsupported
from s2sgrad.rules.models import Model
from s2sgrad.rules.samples import call, normal, positive_definite, uniform
from s2sgrad.rules.scipy.distributions import doubles, with_exponential
from s2sgrad.runtime.models import pinned, plainly, typed


def _whitened(x: Any, centre: Any, spread: Any) -> Any:
    """The squared length of each point after whitening, half the log-determinant, and the dimension.

    SciPy reads the lower triangle of the matrix, as `cholesky` does.
    """
    points, given = doubles(x), doubles(spread)
    n = np.size(centre) if centre is not None else 1 if given.ndim == 0 else len(given)
    root = np.linalg.cholesky(given if given.ndim == 2 else given * np.eye(n))
    rows = np.reshape(points, (-1, 1)) if points.ndim < 2 and n == 1 else np.atleast_2d(points)
    centred = rows if centre is None else rows - doubles(centre)
    white = linalg.solve_triangular(
        root, np.reshape(centred, (-1, centred.shape[-1])).T, lower=True, check_finite=False
    )
    squares = np.squeeze(np.reshape(np.sum(white * white, axis=0), centred.shape[:-1]))[()]
    return squares, np.sum(np.log(np.diagonal(root))), n


def _normal_parameters(mean: Any = None, cov: Any = 1.0, allow_singular: bool = False) -> Any:
    if allow_singular:
        unsupported("with `allow_singular=True`")
    return mean, cov


@with_exponential(
    stats.multivariate_normal,
    "pdf",
    _normal_parameters,
    [
        call(normal(4, 2), normal(2), positive_definite(2, 2)),
        call(normal(3), mean=normal(3), cov=uniform(1, 2, 3)),
        call(normal(1, 2), cov=positive_definite(2, 2)),
        call(normal(3), normal(), uniform(1, 2)),
    ],
)
def multivariate_normal(x: Any, mean: Any, cov: Any) -> Any:
    squares, log_root, n = _whitened(x, mean, cov)
    return -0.5 * squares - log_root - 0.5 * n * math.log(math.tau)


def _frozen_normal(frozen: Any, x: Any) -> Any:
    return multivariate_normal(x, typed(frozen.mean, np.float64, 1), typed(frozen.cov, np.float64, 2))


class FrozenNormal(Model):
    kind = "multivariate_normal_frozen"

    def logpdf(self, x: Any) -> Any:
        return _frozen_normal(self, x)

    def pdf(self, x: Any) -> Any:
        return np.exp(_frozen_normal(self, x))


@with_exponential(
    stats.multivariate_t,
    "pdf",
    lambda loc=None, shape=1.0, df=1.0: (loc, shape, df),
    [call(normal(3, 2), normal(2), positive_definite(2, 2), df=uniform(2, 4))],
)
def multivariate_t(x: Any, loc: Any, shape: Any, df: Any) -> Any:
    squares, log_root, n = _whitened(x, loc, shape)
    if df == np.inf:
        return -0.5 * squares - log_root - 0.5 * n * math.log(math.tau)
    scale = special.gammaln(0.5 * (df + n)) - special.gammaln(0.5 * df) - 0.5 * n * np.log(df * np.pi)
    return scale - log_root - 0.5 * (df + n) * np.log1p(squares / df)


@with_exponential(
    stats.dirichlet,
    "pdf",
    lambda alpha: (alpha,),
    [call(uniform(0.1, 0.4, 2), uniform(1, 3, 3)), call(np.full((2, 3), 0.5), uniform(1, 3, 2))],
)
def dirichlet(x: Any, alpha: Any) -> Any:
    """The components lie along the first axis, and the last of them may be left out."""
    value = plainly(Method("logpdf"), stats.dirichlet, x, alpha)
    shares, weights = doubles(x), doubles(alpha)
    if len(shares) < len(weights):
        shares = np.concatenate((shares, 1.0 - np.sum(shares, axis=0, keepdims=True)))
    scale = special.gammaln(np.sum(weights)) - np.sum(special.gammaln(weights))
    return pinned(np.squeeze(scale + np.sum(special.xlogy(weights - 1.0, shares.T), -1, keepdims=True))[()], value)
