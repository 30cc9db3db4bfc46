"""`stats.gaussian_kde`, differentiated in its data, weights and bandwidth, and in the points asked for."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special, stats

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, unsupported
from s2sgrad.rules.models import Model
from s2sgrad.rules.samples import POINTS, call, normal, uniform
from s2sgrad.rules.scipy.distributions import doubles
from s2sgrad.runtime.models import call_method, followed, pinned, plainly


def _factor(bw_method: Option, count: Array, rank: int) -> Array:
    """`count` is the effective number of samples."""
    if bw_method is None or isinstance(bw_method, str):
        return (count * (rank + 2.0) / 4.0 if bw_method == "silverman" else count) ** (-1.0 / (rank + 4))
    return bw_method


@composite(
    stats.gaussian_kde,
    typed=False,
    samples=[
        call(normal(5)).then(lambda kde: kde(POINTS)),
        call(normal(3, 6), "silverman", uniform(1, 2, 6)).then(lambda kde: kde.logpdf(POINTS)),
        call(normal(4), uniform(0.5, 1.0)).then(lambda kde: kde.integrate_box_1d(-np.inf, 0.3)),
    ],
)
def gaussian_kde(dataset: Array, bw_method: Option = None, weights: Array = None) -> Any:
    if callable(bw_method):
        unsupported("with a function as `bw_method`")
    made = plainly(stats.gaussian_kde, dataset, bw_method, weights)
    data = np.atleast_2d(np.asarray(dataset))
    given = np.ones(data.shape[1]) if weights is None else doubles(weights)
    shares = pinned(given / np.sum(given), made.weights)
    squares, centred = np.sum(shares * shares), doubles(data) - np.sum(data * shares, axis=1, keepdims=True)
    spread = (centred * shares) @ centred.T / (1.0 - squares)
    factor = pinned(_factor(bw_method, 1.0 / squares, len(data)), made.factor)
    covariance = pinned(spread * factor**2, made.covariance)
    root = pinned(np.linalg.cholesky(spread) * factor, made.cho_cov)
    return followed(
        "gaussian_kde", made, dataset=data, _weights=shares, factor=factor, covariance=covariance, cho_cov=root
    )


def _kernels(kde: Any, points: Array) -> Array:
    """The logarithm of each sample's kernel, with a row for each point."""
    rank = int(kde.d)
    root = np.reshape(np.asarray(kde.cho_cov, float), (rank, rank))
    data, rows = np.reshape(np.asarray(kde.dataset, float), (rank, -1)), np.reshape(doubles(points), (rank, -1))
    centres = linalg.solve_triangular(root, data, lower=True, check_finite=False)
    white = linalg.solve_triangular(root, rows, lower=True, check_finite=False)
    gaps = white[:, :, None] - centres[:, None, :]
    return -0.5 * np.sum(gaps * gaps, axis=0) - np.sum(np.log(np.sqrt(2 * np.pi) * np.diagonal(root)))


def _shares(kde: Any) -> Array:
    return np.ravel(np.asarray(kde._weights, float))


def _density(kde: Any, points: Array) -> Array:
    value = plainly(call_method, "evaluate", kde, points)
    return pinned(np.exp(_kernels(kde, points)) @ _shares(kde), value)


class GaussianKde(Model):
    kind = "gaussian_kde"
    constants = frozenset({"d", "n"})
    mutators = frozenset({"set_bandwidth"})

    @property
    def weights(self) -> Array:
        return self._weights

    @property
    def neff(self) -> Array:
        return 1.0 / np.sum(_shares(self) ** 2)

    def __call__(self, points: Array) -> Array:
        return _density(self, points)

    def evaluate(self, points: Array) -> Array:
        return _density(self, points)

    def pdf(self, x: Array) -> Array:
        return _density(self, x)

    def logpdf(self, x: Array) -> Array:
        value = plainly(call_method, "logpdf", self, x)
        return pinned(special.logsumexp(_kernels(self, x), 1, _shares(self)), value)

    def integrate_box_1d(self, low: Array, high: Array) -> Array:
        value = plainly(call_method, "integrate_box_1d", self, low, high)
        data = np.ravel(np.asarray(self.dataset, float))
        width = np.sqrt(np.sum(np.asarray(self.covariance, float)))
        return pinned(np.sum(_shares(self) * (_below(high, data, width) - _below(low, data, width))), value)


def _below(limit: Array, centres: Array, width: Array) -> Array:
    """An infinite limit stays out of the quotient, whose slope in the width would be `0 * inf`."""
    is_far = np.isinf(limit)
    return np.where(is_far, 1.0 * (limit > 0), special.ndtr((np.where(is_far, 0.0, limit) - centres) / width))
