"""Differences, integrals, interpolation and convolution of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import samples, shapes
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, reverse
from s2sgrad.rules.numpy.creation import as_array, as_floats
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy import signals

KNOTS = samples.KNOTS


def _steps(a: Array) -> Array:
    return a[..., 1:] - a[..., :-1]


@composite(np.diff, samples=[call(normal(5)), call(normal(4, 3), 2, axis=0)])
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    last = as_array(a) if axis == -1 else np.swapaxes(a, axis, -1)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    if n == 1:
        last = _steps(last)
    else:
        for _ in range(n):
            last = _steps(last)
    return last if axis == -1 else np.swapaxes(last, axis, -1)


def _as_border(value: Array, a: Array, axis: int) -> Array:
    if np.ndim(value) != 0:
        return value
    return np.zeros_like(np.sum(stop_gradient(a), axis, keepdims=True), as_array(value).dtype) + value


@composite(np.diff, samples=[call(normal(3), prepend=0), call(normal(2, 3), 1, 0, normal(), normal(1, 3))])
def diff_with_ends(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Array:
    if n == 0:
        return a
    front = a if prepend is None else np.concatenate((_as_border(prepend, a, axis), a), axis)
    return diff(front if append is None else np.concatenate((front, _as_border(append, a, axis)), axis), n, axis)


@composite(np.ediff1d, samples=[call(normal(2, 3)), call(normal(3), normal(2), to_begin=normal())])
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = _steps(np.ravel(ary))
    front = steps if to_begin is None else np.append(np.asarray(to_begin, steps.dtype), steps)
    return front if to_end is None else np.append(front, np.asarray(to_end, steps.dtype))


@reverse(
    np.unwrap,
    shape=shapes.unchanged,
    tangent=lambda t, *_, **__: t,
    samples=[call(uniform(-9, 9, 6)), call(normal(4, 2), axis=0, period=1.0)],
)
def unwrap(
    d: Array, out: Array, p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * np.pi
) -> Array:
    return d


@composite(np.unwrap, samples=[call(uniform(-9, 9, 4), period=uniform(2, 3))])
def unwrap_by_period(p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * np.pi) -> Array:
    fixed = stop_gradient(period)
    unwrapped = np.unwrap(p, stop_gradient(discont), axis, period=fixed)
    return unwrapped + np.rint((unwrapped - p) / fixed) * (as_floats(period) - fixed)


def _slope_along(f: Any, spacing: Array, axis: int, edge_order: int) -> Array:
    """Each slope is that of the parabola through three neighbours."""
    last = np.swapaxes(f, axis, -1)
    if edge_order > 2 or last.shape[-1] <= edge_order:
        raise ValueError("'edge_order' is at most 2, and at least (edge_order + 1) elements are required.")
    if np.ndim(spacing) == 0:
        chords = _steps(last) / spacing
        inner = (last[..., 2:] - last[..., :-2]) / (2.0 * spacing)
    else:
        if np.ndim(spacing) != 1 or len(spacing) != last.shape[-1]:
            raise ValueError("when 1d, distances must match the length of the corresponding dimension")
        widths = _steps(as_floats(spacing))
        chords = _steps(last) / widths
        inner = (widths[1:] * chords[..., :-1] + widths[:-1] * chords[..., 1:]) / (widths[:-1] + widths[1:])
    start = chords[..., :1] if edge_order == 1 else 2.0 * chords[..., :1] - inner[..., :1]
    end = chords[..., -1:] if edge_order == 1 else 2.0 * chords[..., -1:] - inner[..., -1:]
    slopes = np.concatenate((start, inner, end), -1)
    return np.swapaxes(slopes if slopes.dtype == last.dtype else slopes.astype(last.dtype), axis, -1)


@composite(
    np.gradient,
    samples=[
        call(normal(4), KNOTS),
        call(normal(4)),
        call(normal(3, 4)),
        call(normal(2, 3, 2), 0.5),
        call(normal(3, 4), uniform(1, 2), KNOTS, edge_order=2),
        call(normal(3, 4), 2.0, axis=0),
        call(normal(3, 4), axis=(1, 0)),
    ],
)
def gradient(f: Any, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    a = as_floats(as_array(f))
    count = a.ndim if axis is None else len(axis) if isinstance(axis, (tuple, list)) else 1
    if len(varargs) > 1 and len(varargs) != count:
        raise TypeError("invalid number of arguments")

    def slope(n: int) -> Any:
        spacing = 1.0 if len(varargs) == 0 else varargs[0] if len(varargs) == 1 else varargs[n]
        along = n if axis is None else axis[n] if isinstance(axis, (tuple, list)) else axis
        return _slope_along(a, spacing, along, edge_order)

    if count == 1:
        return slope(0)
    return (slope(0), slope(1)) if count == 2 else tuple([slope(n) for n in range(count)])


def trapezoids(y: Array, x: Array, dx: Array, axis: int) -> Array:
    """The area of each, along the last axis."""
    last = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        widths = np.diff(as_array(x) if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    else:
        widths = dx if np.ndim(dx) == 0 else np.moveaxis(as_array(dx)[(None,) * (last.ndim - np.ndim(dx))], axis, -1)
    return widths * (last[..., 1:] + last[..., :-1]) / 2.0


AREAS = [call(normal(4), KNOTS), call(normal(3, 2), dx=normal(), axis=0), call(normal(3, 2), normal(3, 2), axis=0)]


@composite(np.trapezoid, samples=[*AREAS, call(normal(3, 2), dx=normal(2), axis=0)])
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    return np.sum(trapezoids(y, x, dx, axis), axis=-1)


def _interp_tangent(
    t: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    by_values = np.interp(x, xp, t[2], None if left is None else t[3], None if right is None else t[4])
    return by_values + signals.interp_by_points(t[0] - np.interp(x, xp, t[1]), x, xp, fp)


@reverse(
    np.interp,
    inputs=5,
    selects=True,
    tangent=_interp_tangent,
    samples=[
        call(uniform(0, 4, 8), KNOTS, normal(4)),
        call(uniform(1, 2), [0.0, 3.0], complex_normal(2)),
        call(uniform(0, 4, 3, 3), KNOTS, normal(4), normal(), right=normal()),
    ],
)
def interp(d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None) -> Array:
    return (
        signals.interp_by_points(d, x, xp, fp),
        signals.interp_by_knots(d, x, xp, fp),
        signals.interp_by_values(d, x, xp, left, right),
        np.sum(np.where(x < xp[0], d, 0.0)),
        np.sum(np.where(x > xp[-1], d, 0.0)),
    )


@composite(np.interp, samples=[call(uniform(-9, 9, 5), KNOTS, normal(4), period=uniform(2, 3))])
def periodic_interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    if period is None:
        return np.interp(x, xp, fp, left, right)
    if period == 0:
        raise ValueError("period must be a non-zero value")
    length = abs(as_floats(period))
    wrapped = np.asarray(xp, float) % length
    order = np.argsort(wrapped)
    knots, values = wrapped[order], as_array(fp)[order]
    extended = np.concatenate((knots[-1:] - length, knots, knots[:1] + length))
    return np.interp(np.asarray(x, float) % length, extended, np.concatenate((values[-1:], values, values[:1])))


@composite(np.kaiser, samples=[call(5, uniform(2, 6))])
def kaiser(M: Any, beta: Array) -> Array:
    if M <= 1:
        return np.ones(int(M == 1))
    return np.i0(beta * np.sqrt(1 - np.linspace(-1.0, 1.0, M) ** 2)) / np.i0(np.float64(beta))


SIGNALS = [
    call(normal(5), normal(3)),
    call(complex_normal(5), complex_normal(2), "same"),
    call(normal(2), normal(5), "same"),
    call(normal(3), normal(4), mode="valid"),
    call(normal(2), normal(3), "full"),
]


def _convolve_back(full: Option, a: Array, v: Array) -> Array:
    return (
        np.reshape(np.convolve(full, np.flip(v), "valid"), np.shape(a)),
        np.reshape(np.convolve(full, np.flip(a), "valid"), np.shape(v)),
    )


@reverse(np.convolve, inputs=2, multilinear=True, samples=SIGNALS)
def convolve(d: Array, out: Array, a: Array, v: Array, mode: Option = "full") -> Array:
    return _convolve_back(signals.as_full(d, a, v), a, v)


@reverse(np.correlate, inputs=2, multilinear=True, samples=SIGNALS)
def correlate(d: Array, out: Array, a: Array, v: Array, mode: Option = "valid") -> Array:
    d_a, d_kernel = _convolve_back(signals.as_full(d, a, v, len(a) < len(v)), a, np.conj(v[::-1]))
    return d_a, np.conj(d_kernel[::-1])
