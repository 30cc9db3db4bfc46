"""Weighted means, covariances, histograms, and the reductions that skip `nan`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Lengths, Option
from s2sgrad.rules.define import composite, cut, peek, reverse, written_out
from s2sgrad.rules.numpy.creation import as_array, as_floats
from s2sgrad.rules.numpy.reductions import (
    as_kept,
    extreme_tangent,
    kept,
    mean_where,
    prod_where,
    rows_after,
    std_as_norm,
    sum_where,
    var_where,
)
from s2sgrad.rules.samples import GAPPED, KNOTS, call, complex_normal, normal, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import zeros_for
from s2sgrad.runtime.numpy import axes, signals


def _lined_up(weights: Array, values: Array, axis: Axes) -> Array:
    """Weights for the axes that are averaged over, with a short axis for each of the others."""
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    lifted = np.moveaxis(weights[(..., *(None,) * (values.ndim - weights.ndim))], np.arange(weights.ndim), axis)
    if lifted.size != axes.count(values.shape, axis):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    return lifted


@composite(
    np.average,
    samples=[
        call(normal(4), weights=uniform(1, 2, 4)),
        call(normal(2, 3), 0, returned=True),
        call(normal(2, 3), 0, uniform(1, 2, 2), True),
        call(normal(2, 3), -1, uniform(1, 2, 2, 3), keepdims=True),
        call(normal(2, 2, 3), (2, 0), uniform(1, 2, 3, 2)),
    ],
)
def average(
    a: Array, axis: Axes = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    values = as_array(a)
    if weights is None:
        mean = np.mean(values, axis, keepdims=keepdims)
        return (mean, np.full_like(mean, values.size / mean.size)[()]) if returned else mean
    given = as_array(weights)
    if given.ndim == values.ndim and given.shape != values.shape:
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    lined_up = given if given.ndim == values.ndim else _lined_up(given, values, axis)
    total = np.sum(lined_up, axis, keepdims=keepdims)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = np.sum(values * lined_up, axis, keepdims=keepdims) / total
    return (mean, np.zeros_like(mean) + total) if returned else mean


cut(axes.count, pure=True, numeric=True)

VARIABLES = [call(normal(2, 4)), call(normal(4)), call(normal(4), normal(4)), call(normal(4, 2), rowvar=False)]


def _as_variables(m: Array, rowvar: bool) -> Array:
    a = as_array(m)
    if a.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    return a[None] if a.ndim == 1 else a if rowvar else a.T


def _as_weights(weights: Array, count: int) -> Array:
    given = np.asarray(weights, float)
    if given.shape != (count,):
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(given < 0):
        raise ValueError("weights cannot be negative")
    return given


@composite(
    np.cov,
    samples=[
        *VARIABLES,
        call(complex_normal(2, 3), bias=True),
        call(normal(2, 4), ddof=2, dtype=complex),
        call(normal(2, 3), fweights=[1, 3, 2]),
        call(normal(2, 3), fweights=[1, 3, 2], aweights=uniform(1, 2, 3)),
    ],
)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Option = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: DType = None,
) -> Array:
    first = _as_variables(m, rowvar)
    given = first if y is None else np.concatenate((first, _as_variables(y, rowvar)))
    rows = given * np.float64(1) if dtype is None else given.astype(dtype)  # NumPy works in double precision
    lost, count = (0 if bias else 1) if ddof is None else ddof, rows.shape[1]
    if fweights is None and aweights is None:
        centred = rows - np.mean(rows, axis=1, keepdims=True)
        return np.squeeze(centred @ np.conj(centred.T) / max(count - lost, 0))
    importance = np.ones(count) if aweights is None else _as_weights(aweights, count)
    weights = importance if fweights is None else importance * _as_weights(stop_gradient(fweights), count)
    centred = rows - average(rows, 1, weights, keepdims=True)
    freedom = np.sum(weights) - lost * np.sum(weights * importance) / np.sum(weights)
    return np.squeeze(centred @ np.conj(centred * weights).T / np.maximum(freedom, 0))


@composite(np.corrcoef, samples=VARIABLES)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: DType = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    scale = np.sqrt(np.real(np.diagonal(c)))
    return c / scale[:, None] / scale


# Histograms. Which bin a sample falls in is a constant; the weights and the edges have gradients.


@reverse(
    np.bincount,
    inputs=2,
    indices=("x",),
    tangent=lambda t, out, x, /, weights=None, minlength=0: np.bincount(x, t[1], minlength),
    samples=[call(np.array([2, 0, 2]), normal(3)), call([1, 1], weights=normal(2), minlength=4)],
)
def bincount(d: Array, out: Array, x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    return zeros_for(x), np.take(d, x)


def _moving(edges: Array, a: Array, given: Any, limits: Any) -> Array:
    """The constant `edges` that NumPy found, now depending on whatever they were made from."""
    if np.ndim(given) == 1:
        return np.asarray(given, edges.dtype)
    if limits is None and np.size(a) == 0:
        return edges
    low, high = (np.min(a), np.max(a)) if limits is None else (limits[0], limits[1])
    low, high = as_floats(low), as_floats(high)
    return edges + np.linspace(low - stop_gradient(low), high - stop_gradient(high), len(edges)).astype(edges.dtype)


def _weighed(places: Any, weights: Array, size: Lengths) -> Array:
    """The total weight in each bin. What lies outside them all has the place `size`."""
    given = np.ravel(weights)
    totals = np.zeros(size + 1, given.dtype)
    np.add.at(totals, places, given)
    return totals[:-1]


@composite(np.histogram_bin_edges, samples=[call(normal(6), "sturges"), call(normal(4), 2, (uniform(-3, -2), 2.0))])
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Array = None) -> Array:
    return _moving(np.asarray(peek(np.histogram_bin_edges, a, bins, range, weights)), a, bins, range)


@composite(
    np.histogram,
    typed=False,
    samples=[
        call(normal(6), 3, weights=normal(6)),
        call(uniform(0, 4, 2, 4), KNOTS, density=True, weights=uniform(1, 2, 2, 4)),
        call(normal(5), 2, (-1.0, uniform(1, 2)), True),
    ],
)
def histogram(a: Array, bins: Any = 10, range: Any = None, density: Option = None, weights: Array = None) -> Array:
    edges = np.histogram_bin_edges(a, bins, range, stop_gradient(weights))
    places = signals.bins_of(np.ravel(a), edges)
    counts = (
        np.bincount(places, minlength=len(edges))[:-1] if weights is None else _weighed(places, weights, len(edges) - 1)
    )
    return counts / np.diff(edges).astype(float) / np.sum(counts) if density else counts, edges


cut(signals.bins_of, pure=True, numeric=True, shape=shapes.unchanged)
written_out(np.histogram)


@composite(
    np.histogramdd,
    typed=False,
    samples=[call(normal(6, 2), 2, weights=normal(6)), call([normal(4), normal(4)], [2, 3], density=True)],
)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Option = None, weights: Array = None) -> Array:
    plain = peek(np.histogramdd, sample, bins, range, None, weights)
    is_table = isinstance(sample, np.ndarray) and sample.ndim == 2
    columns = sample.T if is_table else np.atleast_2d(np.asarray(sample))
    edges = []
    for n, column in enumerate(columns):
        given = bins if isinstance(bins, (int, np.integer)) else bins[n]
        edges.append(_moving(np.asarray(plain[1][n]), column, given, None if range is None else range[n]))
    counts = np.asarray(plain[0])
    if weights is not None:
        counts = _weighed(peek(signals.bin_places, columns, edges), np.asarray(weights, float), counts.size).reshape(
            counts.shape
        )
    if density:
        volumes = np.diff(edges[0])
        for each in edges[1:]:
            volumes = volumes[..., None] * np.diff(each)
        counts = counts / volumes / np.sum(counts)
    return counts, edges


@composite(
    np.histogram2d,
    typed=False,
    samples=[call(normal(5), normal(5), 2, weights=normal(5)), call(uniform(0, 4, 5), uniform(0, 4, 5), KNOTS)],
)
def histogram2d(
    x: Array, y: Array, bins: Any = 10, range: Any = None, density: Option = None, weights: Array = None
) -> Array:
    for_both = not isinstance(bins, (int, np.integer)) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if for_both else bins, range, density, weights)
    return counts, edges[0], edges[1]


# Skipping nan

GAPS = [call(GAPPED), call(GAPPED, axis=1), call(GAPPED, 0, keepdims=True)]
SOME = np.array([True, True, False, True])


def _present(a: Array, where: Array) -> Array:
    return ~np.isnan(a) if where is True else ~np.isnan(a) & where


def _skipping(op: Any, reduction: Any, samples: Any) -> None:
    @composite(op, samples=[*GAPS, *samples])
    def skipping(a: Array, axis: Axes = None, dtype: DType = None, *, where: Array = True, **options: Any) -> Array:
        return reduction(a, axis, dtype, where=_present(a, where), **options)


_skipping(np.nansum, sum_where, [call(GAPPED, initial=normal(), where=SOME)])
_skipping(np.nanprod, prod_where, [call(GAPPED, initial=normal(), where=SOME)])
_skipping(np.nanmean, mean_where, [call(GAPPED, where=SOME)])


@composite(np.nanvar, samples=[*GAPS, call(GAPPED, 1, ddof=1, where=SOME), call(GAPPED, mean=normal(1, 1))])
def nanvar(a: Array, axis: Axes = None, dtype: DType = None, *, where: Array = True, **options: Any) -> Array:
    variance = var_where(a, axis, dtype, where=_present(a, where), **options)
    return np.where(np.isinf(variance), np.nan, variance)[()]  # with no degrees of freedom left


@composite(np.nanstd, samples=[*GAPS, call(GAPPED, ddof=1, where=SOME)])
def nanstd(
    a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False, where: Array = True, **options: Any
) -> Array:
    variance = nanvar(a, axis, dtype, keepdims=keepdims, where=where, **options)
    return std_as_norm(stop_gradient(variance), a, axis, keepdims, _present(a, where), **options)


@composite(np.nancumsum, samples=GAPS[:2])
def nancumsum(a: Array, axis: Axes = None, dtype: DType = None) -> Array:
    return np.cumsum(np.where(np.isnan(a), 0, a), axis, dtype)


@composite(np.nancumprod, samples=GAPS[:2])
def nancumprod(a: Array, axis: Axes = None, dtype: DType = None) -> Array:
    return np.cumprod(np.where(np.isnan(a), 1, a), axis, dtype)


@reverse(np.nanmax, np.nanmin, selects=True, shape=shapes.reduced, tangent=extreme_tangent, samples=GAPS)
def nan_extreme(d: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    winners = a == kept(out, axis, keepdims)
    ties = np.sum(winners, axis, out.real.dtype, keepdims=True)
    return np.where(winners, kept(d, axis, keepdims) / np.maximum(ties, 1), 0.0)


def _with_initial(op: Any) -> None:
    @composite(op, samples=[call(GAPPED, 1, initial=normal(), where=SOME)])
    def extreme_from(
        a: Array, axis: Axes = None, *, keepdims: bool = False, initial: Array, where: Array = True
    ) -> Array:
        return as_kept(op(rows_after(initial, np.where(where, a, np.nan), axis), -1), a, axis, keepdims)


_with_initial(np.nanmax)
_with_initial(np.nanmin)
