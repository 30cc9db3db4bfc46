"""Sorting, order statistics, and the operations on sets that are built on sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, peek, reverse
from s2sgrad.rules.numpy.reductions import ALONG
from s2sgrad.rules.samples import GAPPED, MATRIX, call, complex_normal, normal, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy import axes, sorting


def _sort_tangent(
    t: Array, out: Array, a: Array, axis: Axes = -1, kind: Option = None, *, stable: Option = None
) -> Array:
    return np.take_along_axis(t, np.argsort(a, axis, kind="stable"), axis)


@reverse(
    np.sort, tangent=_sort_tangent, samples=[call(normal(5)), call(normal(3, 4), axis=0), call(normal(2, 3), axis=None)]
)
def sort(d: Array, out: Array, a: Array, axis: Axes = -1, kind: Option = None, *, stable: Option = None) -> Array:
    if a.ndim == 1:
        total = np.zeros_like(d)
        total[np.argsort(a, kind="stable")] = d
        return total
    return axes.gather_back(d, np.take_along_axis(axes.numbered(a), np.argsort(a, axis, kind="stable"), axis), a.shape)


def _partition_tangent(t: Array, out: Array, a: Array, kth: Any, axis: Axes = -1, kind: Option = None) -> Array:
    return np.take_along_axis(_sort_tangent(t, out, a, axis), np.argsort(np.argsort(out, axis, "stable"), axis), axis)


@reverse(
    np.partition,
    tangent=_partition_tangent,
    samples=[call(normal(6), 2), call(normal(4, 3), [1, 2], axis=0), call(normal(2, 3), 2, None)],
)
def partition(d: Array, out: Array, a: Array, kth: Any, axis: Axes = -1, kind: Option = None) -> Array:
    """`argpartition` may order the elements differently, so they are matched by rank."""
    return sort(np.take_along_axis(d, np.argsort(out, axis, kind="stable"), axis), out, a, axis)


@composite(Method("sort"), typed=False, samples=[call(normal(5)), call(normal(3, 2), axis=0, stable=True)])
def sort_in_place(a: Array, axis: int = -1, kind: Option = None, *, stable: Option = None) -> None:
    a[...] = np.sort(a, axis)


@composite(Method("partition"), typed=False, samples=[call(normal(5), 2), call(normal(3, 2), 1, axis=0)])
def partition_in_place(a: Array, kth: Any, axis: int = -1, kind: Option = None) -> None:
    a[...] = np.partition(a, kth, axis)


@composite(np.sort_complex, samples=[call(normal(3)), call(complex_normal(3))])
def sort_complex(a: Array) -> Array:
    ordered = np.sort(a)
    return ordered if np.iscomplexobj(ordered) else ordered.astype(complex)


# Order statistics

MEDIANS = [*ALONG, call(normal(2, 3, 2), (0, 2), keepdims=True)]


def _medians(op: Any, quantile: Any, samples: Any) -> None:
    def tangent(t: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return np.reshape(sorting.quantile_tangent(t, 0.0, quantile, a, 0.5, axis), np.shape(out))[()]

    @reverse(op, selects=True, shape=shapes.reduced, tangent=tangent, samples=samples)
    def median(d: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return sorting.quantile_by_samples(d, quantile, a, 0.5, axis)


def _quantiles(op: Any, table: Any, whole: float) -> None:
    samples = [
        call(normal(5), uniform(0.3 * whole, 0.4 * whole)),
        call(table, [0.0, 0.6 * whole, whole], axis=1),
        call(table, uniform(0.1 * whole, 0.9 * whole, 2), 0, keepdims=True, method="hazen"),
        call(table, 0.45 * whole, method="midpoint"),
        call(table, 0.45 * whole, 1, method="inverted_cdf", weights=np.arange(1.0, 13.0).reshape(3, 4)),
    ]

    def tangent(
        t: Array, out: Array, a: Array, q: Array, axis: Axes = None, *, keepdims: bool = False, **options: Any
    ) -> Array:
        return np.reshape(sorting.quantile_tangent(t[0], t[1], op, a, q, axis, **options), np.shape(out))[()]

    @reverse(op, inputs=2, selects=True, tangent=tangent, samples=samples)
    def quantile(
        d: Array,
        out: Array,
        a: Array,
        q: Array,
        axis: Axes = None,
        *,
        method: Option = "linear",
        keepdims: bool = False,
        weights: Array = None,
    ) -> Array:
        return (
            sorting.quantile_by_samples(d, op, a, q, axis, method, weights),
            sorting.quantile_by_level(d, op, a, q, axis, method, weights),
        )


_medians(np.median, np.quantile, MEDIANS)
_medians(np.nanmedian, np.nanquantile, [call(GAPPED), call(GAPPED, 1, keepdims=True)])
_quantiles(np.quantile, normal(3, 4), 1.0)
_quantiles(np.percentile, normal(3, 4), 100.0)
_quantiles(np.nanquantile, GAPPED, 1.0)
_quantiles(np.nanpercentile, GAPPED, 100.0)

# Sets


def _unique_tangent(t: Array, out: Array, ar: Array) -> Array:
    places = np.searchsorted(out, ar)
    return axes.gather_back(t, places + 1, out.shape) / np.bincount(np.ravel(places))


@reverse(np.unique, selects=True, tangent=_unique_tangent, samples=[MATRIX])
def unique(d: Array, out: Array, ar: Array) -> Array:
    """Ties share equally."""
    places = np.searchsorted(out, ar)
    return (d / np.bincount(np.ravel(places)))[places]


@composite(
    np.unique,
    typed=False,
    samples=[call(normal(3, 2), axis=0), call(normal(4), True, return_counts=True), call(normal(3), False, True)],
)
def unique_and_more(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axes = None,
    **options: Any,
) -> Array:
    """Of equal rows, or of elements under unusual options, the first has the gradient."""
    if axis is None and len(options) == 0:
        values = np.unique(ar)
    else:
        values = np.take(ar, peek(np.unique, ar, True, axis=axis, **options)[1], axis)
    count = bool(return_index) + bool(return_inverse) + bool(return_counts)
    if count == 0:
        return values
    plain = peek(np.unique, ar, return_index, return_inverse, return_counts, axis, **options)
    if count == 1:  # in a tuple of known length, the positions and the counts stay constants
        return values, plain[1]
    return (values, plain[1], plain[2]) if count == 2 else (values, plain[1], plain[2], plain[3])


def _in_order_of(values: Array, x: Array) -> Array:
    """The functions of the array API need not sort."""
    ordered = np.unique(x)
    return ordered[np.searchsorted(ordered, values)]


@composite(np.unique_values, samples=[MATRIX.then(np.sort)])
def unique_values(x: Array, /) -> Array:
    return _in_order_of(np.unique_values(stop_gradient(x)), x)


def _unique_with(op: Any) -> None:
    record = type(op(np.zeros(1)))

    @composite(op, typed=False, samples=[call(normal(3))])
    def unique_record(x: Array, /) -> Array:
        plain = peek(op, x)
        values = _in_order_of(plain[0], x)
        return record(values, plain[1], plain[2], plain[3]) if op is np.unique_all else record(values, plain[1])


for _op in (np.unique_counts, np.unique_inverse, np.unique_all):
    _unique_with(_op)

TWO_SETS = [call(normal(2, 2), normal(3))]


@composite(np.union1d, samples=TWO_SETS)
def union1d(ar1: Array, ar2: Array) -> Array:
    return np.unique(np.concatenate((ar1, ar2), None))


@composite(np.setdiff1d, samples=[*TWO_SETS, call(normal(3), [1.0], assume_unique=True)])
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return values[~np.isin(values, ar2)]


@composite(np.setxor1d, samples=TWO_SETS)
def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = union1d(ar1, ar2)
    return values[np.isin(values, ar1) != np.isin(values, ar2)]


@composite(np.intersect1d, typed=False, samples=[*TWO_SETS, call(normal(2), normal(2), return_indices=True)])
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False) -> Array:
    """Each common value is a tie, which both sides share."""
    values = union1d(ar1, ar2)
    common = values[np.isin(values, ar1) & np.isin(values, ar2)]
    if not return_indices:
        return common
    plain = peek(np.intersect1d, ar1, ar2, assume_unique, True)
    return common, plain[1], plain[2]
