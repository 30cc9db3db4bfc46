"""Derivatives of quantiles. Whatever the method, each result lies between two neighbours in sorted order."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import repair
from s2sgrad.runtime.numpy.axes import from_rows, gather_back, numbered, rows_of


def _place(op: Any, rows: Any, q: Any, method: Any, weights: Any) -> Any:
    """Where each result lies in its sorted row. NumPy tells, when asked for the same quantile of the ranks."""
    ranks = np.where(np.isnan(rows), np.nan, np.argsort(np.argsort(rows, kind="stable")))
    ranks = np.where(np.all(np.isnan(rows), -1, keepdims=True), 0, ranks)
    if weights is not None:
        return op(ranks, q, -1, method=method, weights=weights)
    return op(ranks, q, -1, method=method)


def _rate(op: Any, rows: Any, place: Any, method: Any) -> Any:
    """How fast the place moves with `q`. It is flat for the methods that do not interpolate, and past the ends."""
    extra = {"linear": -1, "hazen": 0, "interpolated_inverted_cdf": 0, "weibull": 1}
    extra_ranks = {**extra, "median_unbiased": 1 / 3, "normal_unbiased": 1 / 4}.get(method)
    if extra_ranks is None:
        return np.zeros_like(place)
    count = np.sum(~np.isnan(rows), -1)
    inside = (method == "linear") | ((place > 0) & (place < count - 1))
    return inside * (count + extra_ranks) / (100 if op is np.percentile or op is np.nanpercentile else 1)


def _neighbours(op: Any, a: Any, q: Any, axis: Any, method: Any, weights: Any) -> tuple[Any, Any, Any, Any]:
    """The neighbours of each quantile, as `_located` gives them.

    At a higher order, only the distance moves, and only with `q`.
    """
    found = plainly(_located, op, a, q, axis, method, weights)
    rate = np.asarray(found[3])
    moved = np.reshape(np.subtract(q, stop_gradient(q)), (-1,) + (1,) * (rate.ndim - 1))
    return np.asarray(found[0]), np.asarray(found[1]), np.asarray(found[2]) + rate * moved, rate


def _located(op: Any, a: Any, q: Any, axis: Any, method: Any, weights: Any) -> tuple[Any, Any, Any, Any]:
    """The numbers of the two elements about each result, how far it is past the first, and the slope of that in `q`.

    The distance is `nan` where a `nan` spoils the result.
    """
    rows, level = rows_of(a, axis), np.reshape(q, -1)
    if weights is not None and np.shape(weights) == np.shape(a):
        weights = rows_of(weights, axis)
    elif weights is not None:
        weights = np.ravel(weights)
    place = _place(op, rows, level, method, weights)
    last = np.maximum(np.sum(~np.isnan(rows), -1) - 1, 0)
    low = np.clip(np.nan_to_num(place).astype(np.intp), 0, np.maximum(last - 1, 0))
    order = np.take_along_axis(rows_of(numbered(a), axis), np.argsort(rows, kind="stable"), -1)[None]
    below = np.take_along_axis(order, low[..., None], -1)[..., 0]
    above = np.take_along_axis(order, np.minimum(low + 1, last)[..., None], -1)[..., 0]
    return below, above, place - low, _rate(op, rows, place, method)


def _weighted(values: Any, weights: Any) -> Any:
    """An element with no weight is not selected."""
    return repair(values * weights, weights)


def quantile_by_samples(d: Any, op: Any, a: Any, q: Any, axis: Any, method: Any = "linear", weights: Any = None) -> Any:
    if np.size(a) == 0:
        return np.zeros(np.shape(a))
    below, above, beyond, _ = _neighbours(op, a, q, axis, method, weights)
    d, lost, part = np.reshape(d, beyond.shape), np.isnan(beyond), np.nan_to_num(beyond)
    total = gather_back(_weighted(d, 1 - part), below, np.shape(a)) + gather_back(
        _weighted(d, part), above, np.shape(a)
    )
    spoilt = np.broadcast_to(np.any(lost & (d != 0), 0)[..., None], np.shape(rows_of(numbered(a), axis)))
    total = np.where(from_rows(spoilt, np.shape(a), axis), np.nan, total)
    skipped = np.isnan(a) & (op is np.nanquantile or op is np.nanpercentile)
    return np.where(skipped, 0, total).astype(np.result_type(d, 0.0))


def quantile_by_level(d: Any, op: Any, a: Any, q: Any, axis: Any, method: Any, weights: Any) -> Any:
    below, above, _, rate = _neighbours(op, a, q, axis, method, weights)
    d = np.reshape(d, rate.shape)
    by_result = repair(d * _weighted(np.take(a, above - 1) - np.take(a, below - 1), rate), d)
    return np.reshape(np.sum(np.reshape(by_result, (len(rate), -1)), 1), np.shape(q))[()]


def quantile_tangent(
    t: Any, t_q: Any, op: Any, a: Any, q: Any, axis: Any, method: Any = "linear", weights: Any = None
) -> Any:
    below, above, beyond, rate = _neighbours(op, a, q, axis, method, weights)
    moved = rate * np.reshape(t_q, (-1,) + (1,) * (rate.ndim - 1))
    by_level = _weighted(np.take(a, above - 1) - np.take(a, below - 1), moved)
    total = _weighted(np.take(t, below - 1), 1 - beyond) + _weighted(np.take(t, above - 1), beyond) + by_level
    return total.astype(np.result_type(a, q, 0.0))
