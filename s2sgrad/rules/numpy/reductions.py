"""Sums, means, products, extremes and their running forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Option
from s2sgrad.rules.define import chain, composite, cut, mark, order, reverse
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.registry import Trait
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.rules.singularities import along_vector, square_of, used
from s2sgrad.runtime.models import pinned
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import spread
from s2sgrad.runtime.numpy import axes, elementwise

ALONG = [call(normal(4)), call(normal(2, 3)), call(normal(2, 3), axis=-1), call(normal(3, 2), 0)]
REDUCTIONS = [*ALONG, call(normal(2, 3, 2), axis=(0, 2)), call(normal(2, 3), axis=0, keepdims=True)]
WITH_COMPLEX = [*REDUCTIONS, call(complex_normal(2, 3), axis=1)]


def kept(reduced: Array, axis: Axes, keepdims: bool) -> Any:
    """The result of a reduction, ready to broadcast against its input."""
    if axis is None or keepdims or np.ndim(reduced) == 0:
        return reduced
    if isinstance(axis, tuple):
        return np.expand_dims(reduced, axis)
    if axis == 0:
        return reduced[None]
    return reduced[..., None] if axis == -1 or axis == np.ndim(reduced) else np.expand_dims(reduced, axis)


def as_kept(reduced: Array, a: Array, axis: Axes, keepdims: bool) -> Array:
    """The reduction of `a` with its axes back, if the caller asks for them."""
    if not keepdims:
        return reduced
    return np.reshape(reduced, (1,) * np.ndim(a)) if axis is None else np.expand_dims(reduced, axis)


def gathered(a: Array, axis: Axes) -> Array:
    if axis is None:
        return np.size(a)
    return np.shape(a)[axis] if isinstance(axis, int) else axes.count(np.shape(a), axis)


@reverse(axes.rows_of, linear=True, samples=[call(normal(2, 3, 2), (2, 0)), call(normal(2, 3), None)])
def rows_of(d: Array, out: Array, a: Array, axis: Axes) -> Array:
    return axes.from_rows(d, np.shape(a), axis)


def rows_after(initial: Array, a: Array, axis: Axes) -> Array:
    """`axes.rows_of`, with `initial` in front of each row."""
    rows = axes.rows_of(a, axis)
    return np.concatenate((np.full((*rows.shape[:-1], 1), initial, rows.dtype), rows), -1)


@reverse(np.sum, Method("sum"), shape=shapes.reduced, total=True, linear=True, samples=WITH_COMPLEX)
def sum_(d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> Array:
    return spread(kept(d, axis, keepdims), np.shape(a))


@reverse(np.mean, Method("mean"), shape=shapes.reduced, total=True, linear=True, samples=WITH_COMPLEX)
def mean(d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> Array:
    return spread(kept(d, axis, keepdims) / gathered(a, axis), np.shape(a))


def _prod_tangent(
    t: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False
) -> Array:
    return np.sum(chain(t, axes.product_of_others(a, axis)), axis, dtype, keepdims=keepdims)


@reverse(np.prod, Method("prod"), shape=shapes.reduced, total=True, tangent=_prod_tangent, samples=WITH_COMPLEX)
def prod(d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> Array:
    return chain(kept(d, axis, keepdims), axes.product_of_others(a, axis))


def extreme_tangent(t: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    winners = a == kept(out, axis, keepdims)  # a nan equals nothing, so it gives 0 / 0 and stays loud
    total = np.sum(np.where(winners, t, 0.0), axis, keepdims=keepdims)
    return total / np.sum(winners, axis, out.real.dtype, keepdims=keepdims)


@reverse(
    *(np.max, np.amax, np.min, np.amin, Method("max"), Method("min")),
    shape=shapes.reduced,
    selects=True,
    tangent=extreme_tangent,
    samples=REDUCTIONS,
)
def extreme(d: Array, out: Array, a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return elementwise.share_among_ties(kept(d, axis, keepdims), a, kept(out, axis, keepdims), axis)


def _deviations(a: Array, axis: Axes, ddof: Option) -> Array:
    return np.conj(a - np.mean(a, axis, keepdims=True)) / (gathered(a, axis) - ddof)


SPREADS = [*WITH_COMPLEX, call(normal(5), ddof=1)]


def _var_tangent(
    t: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, ddof: Option = 0, keepdims: bool = False
) -> Array:
    return 2.0 * np.real(np.sum(t * _deviations(a, axis, ddof), axis, keepdims=keepdims))


@reverse(np.var, Method("var"), shape=shapes.reduced, tangent=_var_tangent, samples=SPREADS)
def var(
    d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, ddof: Option = 0, keepdims: bool = False
) -> Array:
    return chain(2.0 * kept(d, axis, keepdims), _deviations(a, axis, ddof))


def _times_std_slope(d: Array, out: Array, a: Array, axis: Axes, ddof: Option, keepdims: bool) -> Array:
    """`root * out` is the 2-norm of the deviations."""
    varies = np.any(a != np.max(a, axis, keepdims=True), axis, keepdims=True)  # rounding may leave `out` just above 0
    root = math.sqrt(max(gathered(a, axis) - ddof, 0))
    deviations, size = np.conj(a - np.mean(a, axis, keepdims=True)), varies * (root * kept(out, axis, keepdims))
    if order() > 1:
        return along_vector(d / root, deviations, size, kept(used(out), axis, keepdims))
    return along_vector(d / root, varies * deviations, size, 1.0)


def _std_tangent(
    t: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, ddof: Option = 0, keepdims: bool = False
) -> Array:
    return np.real(np.sum(_times_std_slope(t, out, a, axis, ddof, keepdims), axis, keepdims=keepdims))


@reverse(np.std, Method("std"), shape=shapes.reduced, tangent=_std_tangent, samples=SPREADS)
def std(
    d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None, *, ddof: Option = 0, keepdims: bool = False
) -> Array:
    return _times_std_slope(kept(d, axis, keepdims), out, a, axis, ddof, keepdims)


@square_of(np.std, Method("std"))
def _squared_std(
    a: Array, axis: Axes = None, dtype: DType = None, *, ddof: Option = 0, keepdims: bool = False
) -> Array:
    return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims)


@composite(np.ptp, samples=REDUCTIONS)
def ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@composite(np.trace, Method("trace"), samples=[call(normal(3, 3)), call(normal(2, 3, 4), 1, 1, 2, complex)])
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType = None) -> Array:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


# Running sums and products


@reverse(np.cumsum, Method("cumsum"), total=True, linear=True, samples=ALONG)
def cumsum(d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None) -> Array:
    if axis is None:
        return np.reshape(np.cumsum(d[::-1])[::-1], np.shape(a))
    return np.flip(np.cumsum(np.flip(d, axis), axis), axis)


def _through_cumprod(d: Array, out: Array, a: Array, axis: Axes, forward: bool) -> Array:
    if order() > 1 and elementwise.is_lopsided(a):
        return elementwise.cumprod_undivided(d, out, a, axis, forward)
    return axes.cumprod_tangent(d, out, a, axis) if forward else axes.cumprod_adjoint(d, out, a, axis)


def _cumprod_tangent(t: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None) -> Array:
    if axis is None:
        return _through_cumprod(np.ravel(t), out, np.ravel(a), 0, True)
    return _through_cumprod(t, out, a, axis, True)


@reverse(np.cumprod, Method("cumprod"), total=True, tangent=_cumprod_tangent, samples=ALONG)
def cumprod(d: Array, out: Array, a: Array, axis: Axes = None, dtype: DType = None) -> Array:
    if axis is None:
        return np.reshape(_through_cumprod(d, out, np.ravel(a), 0, False), np.shape(a))
    return _through_cumprod(d, out, a, axis, False)


def _cumulative(op: Any, running: Any, identity: int) -> None:
    @composite(op, samples=[call(normal(3)), call(normal(2, 3), axis=-1, include_initial=True)])
    def cumulative(x: Array, /, *, axis: Axes = None, dtype: DType = None, include_initial: bool = False) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        totals = running(x, axis, dtype)
        return np.insert(totals, 0, identity, axis) if include_initial else totals


if hasattr(np, "cumulative_sum"):
    _cumulative(np.cumulative_sum, np.cumsum, 0)
    _cumulative(np.cumulative_prod, np.cumprod, 1)

# With `where`, `initial` or a given `mean`

SOME = np.array([True, False, True])
MASKED = [call(normal(2, 3), axis=1, where=SOME)]


def _filled(a: Array, where: Array, filler: Any) -> Array:
    return a if where is True else np.where(where, a, filler)


def _counted(a: Array, axis: Axes, keepdims: bool, where: Array) -> Array:
    return np.sum(np.where(where, np.ones_like(np.real(a)), 0), axis, keepdims=keepdims)


@composite(np.sum, Method("sum"), samples=[*MASKED, call(normal(3), initial=normal())])
def sum_where(
    a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False, initial: Array = 0, where: Array = True
) -> Array:
    total = np.sum(_filled(a, where, 0), axis, dtype, keepdims=keepdims)
    return total + np.asarray(initial, total.dtype)


@composite(np.prod, Method("prod"), samples=[*MASKED, call(normal(3), initial=normal())])
def prod_where(
    a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False, initial: Array = 1, where: Array = True
) -> Array:
    total = np.prod(_filled(a, where, 1), axis, dtype, keepdims=keepdims)
    return total * np.asarray(initial, total.dtype)


@composite(np.mean, Method("mean"), samples=MASKED)
def mean_where(a: Array, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False, where: Array) -> Array:
    total = np.sum(_filled(a, where, 0), axis, dtype, keepdims=keepdims)
    return total / np.asarray(_counted(a, axis, keepdims, where), total.dtype)


def _with_initial(ops: Any, reduction: Any, loser: float) -> None:
    samples = [call(normal(3), initial=0.0), call(normal(2, 2, 3), (0, 2), keepdims=True, initial=normal(), where=SOME)]

    @composite(*ops, samples=samples)
    def extreme_from(
        a: Array, axis: Axes = None, *, keepdims: bool = False, initial: Array, where: Array = True
    ) -> Array:
        """`initial` joins the elements, so that it shares a tie with them and fills an empty reduction."""
        return as_kept(reduction(rows_after(initial, _filled(a, where, loser), axis), -1), a, axis, keepdims)


_with_initial((np.max, np.amax, Method("max")), np.max, -np.inf)
_with_initial((np.min, np.amin, Method("min")), np.min, np.inf)

GIVEN_MEANS = [*MASKED, call(normal(2, 3), 0, keepdims=True, mean=normal(1, 3), ddof=1)]


@composite(np.var, Method("var"), samples=GIVEN_MEANS)
def var_where(
    a: Array,
    axis: Axes = None,
    dtype: DType = None,
    *,
    ddof: Option = 0,
    keepdims: bool = False,
    where: Array = True,
    mean: Array = None,
    correction: Option = None,
) -> Array:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    centre = mean_where(a, axis, dtype, keepdims=True, where=where) if mean is None else mean
    deviations = _filled(as_array(a) - centre, where, 0)
    total = np.sum(np.real(deviations * np.conj(deviations)), axis, dtype, keepdims=keepdims)
    freedom = _counted(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return total / np.asarray(np.maximum(freedom, 0), total.dtype)


def std_as_norm(
    variance: Array,
    a: Array,
    axis: Axes,
    keepdims: bool,
    where: Array,
    ddof: Option = 0,
    mean: Array = None,
    correction: Option = None,
) -> Array:
    """The root of a constant `variance`, with the derivatives of a 2-norm.

    Where nothing varies the deviations are made 0, which rounding may not have done.
    """
    centre = mean_where(a, axis, keepdims=True, where=where) if mean is None else mean
    rough = _filled(as_array(a) - centre, where, 0)
    deviations = rough - stop_gradient(rough) * ~axes.varies(a, axis, True, where) if mean is None else rough
    size = as_kept(np.linalg.norm(axes.rows_of(deviations, axis), axis=-1), a, axis, keepdims)
    freedom = _counted(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return pinned(np.asarray(size / np.sqrt(freedom), variance.dtype)[()], np.sqrt(variance))


@composite(np.std, Method("std"), samples=GIVEN_MEANS)
def std_where(
    a: Array,
    axis: Axes = None,
    dtype: DType = None,
    *,
    ddof: Option = 0,
    keepdims: bool = False,
    where: Array = True,
    mean: Array = None,
    correction: Option = None,
) -> Array:
    variance = var_where(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean, correction=correction)
    return std_as_norm(stop_gradient(variance), a, axis, keepdims, where, ddof, mean, correction)


cut(axes.varies, elementwise.is_lopsided, pure=True, numeric=True)


mark(Trait.PICKS, np.max, np.min, np.amax, np.amin, Method("max"), Method("min"))
