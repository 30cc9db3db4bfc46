"""Weighted means, order statistics, covariances, and the reductions that skip `nan`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import dims
from s2sgrad.rules.conversions import as_array
from s2sgrad.rules.define import chain, composite, reverse, unsupported
from s2sgrad.rules.reductions import ALONG, kept
from s2sgrad.rules.samples import Draw, call, complex_normal, normal, uniform
from s2sgrad.runtime import axes
from s2sgrad.runtime.numbers import zeros_for


@composite(
    np.average,
    samples=[
        call(normal(4), weights=uniform(1, 2, 4)),
        call(normal(2, 3), 0),
        call(normal(2, 3), 0, uniform(1, 2, 2)),
        call(normal(2, 3), -1, uniform(1, 2, 2, 3), keepdims=True),
    ],
)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    values, given = as_array(a), as_array(weights)
    if given.ndim != values.ndim and isinstance(axis, tuple):
        unsupported("with weights for several axes")
    if given.ndim != values.ndim and axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    lined_up = given if given.ndim == values.ndim else np.swapaxes(given[(None,) * (values.ndim - 1)], axis, -1)
    if given.shape != (values.shape if given.ndim == values.ndim else (values.shape[axis],)):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    total = np.sum(lined_up, axis, keepdims=keepdims)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.sum(values * lined_up, axis, keepdims=keepdims) / total


@reverse(
    np.bincount,
    inputs=2,
    tangent=lambda t, out, x, /, weights=None, minlength=0: np.bincount(x, t[1], minlength),
    samples=[call(np.array([2, 0, 2]), normal(3)), call([1, 1], weights=normal(2), minlength=4)],
)
def bincount(d: Any, out: Any, x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    return zeros_for(x), np.take(d, x)


VARIABLES = [call(normal(2, 4)), call(normal(4)), call(normal(4), normal(4)), call(normal(4, 2), rowvar=False)]


def _as_variables(m: Any, rowvar: bool) -> Any:
    a = as_array(m)
    if a.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    return a[None] if a.ndim == 1 else a if rowvar else a.T


@composite(np.cov, samples=[*VARIABLES, call(complex_normal(2, 3), bias=True), call(normal(2, 4), ddof=2)])
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    first = _as_variables(m, rowvar)
    rows = first if y is None else np.concatenate((first, _as_variables(y, rowvar)))
    wide = rows * np.float64(1)  # NumPy works in double precision
    centred = wide - np.mean(wide, axis=1, keepdims=True)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    return np.squeeze(centred @ np.conj(centred.T) / max(freedom, 0))


@composite(np.corrcoef, samples=VARIABLES)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    scale = np.sqrt(np.real(np.diagonal(c)))
    return c / scale[:, None] / scale


# Order statistics

MEDIANS = [*ALONG, call(normal(2, 3, 2), (0, 2), keepdims=True)]
QUANTILES = [
    call(normal(5), 0.3),
    call(normal(2, 4), [0.0, 0.6, 1.0], axis=1),
    call(normal(3, 2), 0.9, 0, keepdims=True),
]


def _order_statistics(median: Any, quantile: Any, percentile: Any, skip_nan: bool) -> None:
    @reverse(median, selects=True, shape=dims.reduced, samples=MEDIANS)
    def by_median(d: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return axes.quantile_adjoint(d, a, 0.5, axis, skip_nan)

    @reverse(quantile, selects=True, samples=QUANTILES)
    def by_quantile(d: Any, out: Any, a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return axes.quantile_adjoint(d, a, q, axis, skip_nan)

    @reverse(percentile, selects=True, samples=[call(normal(5), 30), call(normal(2, 4), [5, 95], axis=1)])
    def by_percentile(d: Any, out: Any, a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return axes.quantile_adjoint(d, a, np.asarray(q) / 100, axis, skip_nan)


_order_statistics(np.median, np.quantile, np.percentile, False)
_order_statistics(np.nanmedian, np.nanquantile, np.nanpercentile, True)

# Skipping nan

_GAPPED = Draw(lambda rng: np.where(np.eye(3, 4), np.nan, rng.normal(size=(3, 4))))
GAPS = [call(_GAPPED), call(_GAPPED, axis=1), call(_GAPPED, 0, keepdims=True)]


@composite(np.nansum, samples=GAPS)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis, dtype, keepdims=keepdims)


@composite(np.nanprod, samples=GAPS)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(np.where(np.isnan(a), 1, a), axis, dtype, keepdims=keepdims)


@composite(np.nancumsum, samples=GAPS[:2])
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(np.where(np.isnan(a), 0, a), axis, dtype)


@composite(np.nancumprod, samples=GAPS[:2])
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(np.where(np.isnan(a), 1, a), axis, dtype)


def _among(chosen: Any, d: Any, axis: Any, ddof: Any = 0) -> Any:
    return np.where(chosen, d / (np.sum(chosen, axis, keepdims=True) - ddof), 0.0)


@reverse(np.nanmean, selects=True, shape=dims.reduced, samples=GAPS)
def nanmean(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _among(a == a, kept(d, axis, keepdims), axis)


@reverse(np.nanmax, np.nanmin, selects=True, shape=dims.reduced, samples=GAPS)
def nan_extreme(d: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _among(a == kept(out, axis, keepdims), kept(d, axis, keepdims), axis)


@reverse(np.nanvar, selects=True, shape=dims.reduced, samples=[*GAPS, call(_GAPPED, ddof=1)])
def nanvar(d: Any, out: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    deviations = _among(a == a, np.conj(a - np.nanmean(a, axis, keepdims=True)), axis, ddof)
    return np.where(a == a, chain(2.0 * kept(d, axis, keepdims), deviations), 0.0)


@reverse(np.nanstd, selects=True, shape=dims.reduced, samples=[*GAPS, call(_GAPPED, ddof=1)])
def nanstd(d: Any, out: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    varies = np.nanmax(a, axis, keepdims=keepdims) != np.nanmin(a, axis, keepdims=keepdims)
    return nanvar(chain(d, 0.5 * varies / (out + (out == 0))), out, a, axis, ddof=ddof, keepdims=keepdims)
