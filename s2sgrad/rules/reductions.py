"""Sums, means, products, extremes and their running forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import dims
from s2sgrad.rules.define import chain, composite, reverse, unsupported
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.runtime import axes, slopes
from s2sgrad.runtime.numbers import spread

ALONG = [call(normal(4)), call(normal(2, 3)), call(normal(2, 3), axis=-1), call(normal(3, 2), 0)]
REDUCTIONS = [*ALONG, call(normal(2, 3, 2), axis=(0, 2)), call(normal(2, 3), axis=0, keepdims=True)]
WITH_COMPLEX = [*REDUCTIONS, call(complex_normal(2, 3), axis=1)]


def kept(reduced: Any, axis: Any, keepdims: bool) -> Any:
    """The result of a reduction, ready to broadcast against its input."""
    if axis is None or keepdims or np.ndim(reduced) == 0:
        return reduced
    if axis == 0:
        return reduced[None]
    return reduced[..., None] if axis == -1 or axis == np.ndim(reduced) else np.expand_dims(reduced, axis)


def gathered(a: Any, axis: Any) -> Any:
    if axis is None:
        return np.size(a)
    return np.shape(a)[axis] if isinstance(axis, int) else axes.count(np.shape(a), axis)


@reverse(np.sum, Method("sum"), shape=dims.reduced, total=True, linear=True, samples=WITH_COMPLEX)
def sum_(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return spread(kept(d, axis, keepdims), np.shape(a))


@reverse(np.mean, Method("mean"), shape=dims.reduced, total=True, linear=True, samples=WITH_COMPLEX)
def mean(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return spread(kept(d, axis, keepdims) / gathered(a, axis), np.shape(a))


def _prod_tangent(t: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(chain(t, axes.product_of_others(a, axis)), axis, dtype, keepdims=keepdims)


@reverse(np.prod, Method("prod"), shape=dims.reduced, total=True, tangent=_prod_tangent, samples=WITH_COMPLEX)
def prod(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return chain(kept(d, axis, keepdims), axes.product_of_others(a, axis))


def _extreme_tangent(t: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    winners = a == kept(out, axis, keepdims)  # a nan equals nothing, so it gives 0 / 0 and stays loud
    total = np.sum(np.where(winners, t, 0.0), axis, keepdims=keepdims)
    return total / np.sum(winners, axis, out.dtype, keepdims=keepdims)


@reverse(
    np.max,
    np.amax,
    np.min,
    np.amin,
    Method("max"),
    Method("min"),
    shape=dims.reduced,
    selects=True,
    tangent=_extreme_tangent,
    samples=REDUCTIONS,
)
def extreme(d: Any, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    top = kept(out, axis, keepdims)
    winners = (a == top) | (top != top)  # a nan wins everywhere, and stays loud
    share = kept(d, axis, keepdims) / np.sum(winners, axis, out.dtype, keepdims=True)
    return np.where(winners, np.where(top != top, top, share), 0.0)


def _deviations(a: Any, axis: Any, ddof: Any) -> Any:
    return np.conj(a - np.mean(a, axis, keepdims=True)) / (gathered(a, axis) - ddof)


SPREADS = [*WITH_COMPLEX, call(normal(5), ddof=1)]


def _var_tangent(
    t: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return 2.0 * np.real(np.sum(t * _deviations(a, axis, ddof), axis, keepdims=keepdims))


@reverse(np.var, Method("var"), shape=dims.reduced, tangent=_var_tangent, samples=SPREADS)
def var(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return chain(2.0 * kept(d, axis, keepdims), _deviations(a, axis, ddof))


def _std_slope(out: Any, a: Any, axis: Any, ddof: Any, keepdims: bool) -> Any:
    varies = np.any(a != np.max(a, axis, keepdims=True), axis, keepdims=True)  # rounding may leave `out` just above 0
    return varies * _deviations(a, axis, ddof) / kept(out + (out == 0), axis, keepdims)


def _std_tangent(
    t: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return np.real(np.sum(t * _std_slope(out, a, axis, ddof, keepdims), axis, keepdims=keepdims))


@reverse(np.std, Method("std"), shape=dims.reduced, tangent=_std_tangent, samples=SPREADS)
def std(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return chain(kept(d, axis, keepdims), _std_slope(out, a, axis, ddof, keepdims))


@reverse(np.cumsum, Method("cumsum"), total=True, linear=True, samples=ALONG)
def cumsum(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        return np.reshape(np.cumsum(d[::-1])[::-1], np.shape(a))
    return np.flip(np.cumsum(np.flip(d, axis), axis), axis)


def _cumprod_tangent(t: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        return axes.cumprod_tangent(np.ravel(t), out, np.ravel(a), 0)
    return axes.cumprod_tangent(t, out, a, axis)


@reverse(np.cumprod, Method("cumprod"), total=True, tangent=_cumprod_tangent, samples=ALONG)
def cumprod(d: Any, out: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        return np.reshape(axes.cumprod_adjoint(d, out, np.ravel(a), 0), np.shape(a))
    return axes.cumprod_adjoint(d, out, a, axis)


@composite(np.ptp, samples=REDUCTIONS)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@composite(np.trace, Method("trace"), samples=[call(normal(3, 3)), call(normal(2, 3, 4), 1, 1, 2)])
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1)


MASKED = [call(normal(2, 3), axis=1, where=np.array([True, False, True]))]


@composite(np.sum, Method("sum"), samples=[*MASKED, call(normal(3), initial=normal())])
def sum_where(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = 0, where: Any = True
) -> Any:
    total = np.sum(np.where(where, a, 0), axis, dtype, keepdims=keepdims)
    return total + np.asarray(initial, total.dtype)


@composite(np.mean, Method("mean"), samples=MASKED)
def mean_where(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any) -> Any:
    total = np.sum(np.where(where, a, 0), axis, keepdims=keepdims)
    return total / np.sum(np.where(where, np.ones_like(a), 0), axis, keepdims=keepdims)


def _with_initial(ops: Any, reduction: Any) -> None:
    @composite(*ops, samples=[call(normal(3), initial=0.0), call(normal(2, 3), 0, keepdims=True, initial=normal())])
    def extreme_from(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any) -> Any:
        """It joins the elements, so that it shares a tie with them and fills an empty reduction."""
        if isinstance(axis, tuple):
            unsupported("with `initial` and several axes")
        rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, -1)
        best = reduction(np.concatenate((rows, np.full((*rows.shape[:-1], 1), initial, rows.dtype)), -1), -1)
        if not keepdims:
            return best
        return np.reshape(best, (1,) * np.ndim(a)) if axis is None else np.expand_dims(best, axis)


_with_initial((np.max, np.amax, Method("max")), np.max)
_with_initial((np.min, np.amin, Method("min")), np.min)


# The methods of ufuncs

UFUNC_REDUCTIONS = [call(normal(2, 3)), call(normal(2, 3), axis=None), call(normal(2, 3), 1, keepdims=True)]
RUNNING = [call(normal(5)), call(normal(3, 4), axis=1)]


def _stands_for(method: Any, reduction: Any) -> None:
    @composite(method, samples=UFUNC_REDUCTIONS)
    def reduce(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
        return reduction(array, axis, keepdims=keepdims)


_stands_for(np.add.reduce, np.sum)
_stands_for(np.multiply.reduce, np.prod)
_stands_for(np.maximum.reduce, np.max)
_stands_for(np.minimum.reduce, np.min)


def _logaddexp_tangent(t: Any, out: Any, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return np.sum(chain(slopes.shares(array, axis), t), axis, keepdims=keepdims)


@reverse(np.logaddexp.reduce, selects=True, tangent=_logaddexp_tangent, samples=UFUNC_REDUCTIONS)
def logaddexp_reduce(d: Any, out: Any, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return chain(kept(d, axis, keepdims), slopes.shares(array, axis))


@composite(np.add.accumulate, samples=RUNNING)
def add_accumulate(array: Any, axis: int = 0) -> Any:
    return np.cumsum(array, axis)


@composite(np.multiply.accumulate, samples=RUNNING)
def multiply_accumulate(array: Any, axis: int = 0) -> Any:
    return np.cumprod(array, axis)


@reverse(np.maximum.accumulate, np.minimum.accumulate, selects=True, shape=dims.unchanged, samples=RUNNING)
def running_extreme(d: Any, out: Any, array: Any, axis: int = 0) -> Any:
    return axes.running_extreme_adjoint(d, out, array, axis)


@reverse(
    np.add.reduceat,
    selects=True,
    linear=True,
    samples=[call(normal(6), [1, 4, 2]), call(normal(2, 4), [0, 2, 2], axis=1)],
)
def add_reduceat(d: Any, out: Any, array: Any, indices: Any, axis: int = 0) -> Any:
    return axes.reduceat_adjoint(d, array.shape, indices, axis)
