"""The interpolants of `scipy.interpolate`, differentiated in their data, their knots and the points asked for.

SciPy builds each one. Its coefficients are then worked out again in the compiler's sight, for their derivatives alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate, linalg, sparse
from scipy.sparse.linalg import spsolve

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, unsupported
from s2sgrad.rules.models import Model, gives
from s2sgrad.rules.samples import Sample, call, complex_normal, normal
from s2sgrad.rules.scipy.piecewise import basis, columns, increasing, laid_out, spline_table
from s2sgrad.runtime.models import followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import piecewise

KNOTS = increasing(5)


def _sampled(*samples: Sample) -> list[Sample]:
    return [sample.then(lambda curve: curve(np.array([0.4, 1.7, 3.3]))) for sample in samples]


def _doubles(values: Array) -> Any:
    return np.asarray(values) * np.float64(1.0)


def _kept(values: Array) -> Any:
    """The array that SciPy keeps of knots or coefficients: the very one, if it holds doubles in C order."""
    array = np.asarray(values)
    return np.ascontiguousarray(array, np.complex128 if np.iscomplexobj(array) else np.float64)


def _along_first(y: Array, axis: int) -> Any:
    return np.moveaxis(_doubles(y), axis, 0)


def _hermite(made: Any, knots: Array, y: Array, slopes: Array) -> Any:
    """The cubics with these values and slopes at the knots. `slopes` has a column for each curve."""
    widths, values = np.diff(knots)[:, None], columns(y)
    chords = np.diff(values, axis=0) / widths
    excess = (slopes[:-1] + slopes[1:] - 2.0 * chords) / widths
    c = np.stack((excess / widths, (chords - slopes[:-1]) / widths - excess, slopes[:-1], values[:-1]))
    return followed("PPoly", made, c=pinned(np.reshape(c, (4, len(widths), *y.shape[1:])), made.c), x=knots)


@composite(
    interpolate.CubicHermiteSpline,
    typed=False,
    samples=_sampled(call(KNOTS, normal(5), normal(5)), call(KNOTS, normal(2, 5), normal(2, 5), axis=1)),
)
def cubic_hermite_spline(x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Option = None) -> Any:
    made = plainly(interpolate.CubicHermiteSpline, x, y, dydx, axis, extrapolate)
    return _hermite(made, _doubles(x), _along_first(y, axis), columns(_along_first(dydx, axis)))


def _end_row(condition: Array, widths: Array, chords: Array, inwards: float, other_is_free: Any) -> Any:
    """An equation in the slopes at an end and next to it: both factors, and the right side. Arrays start at the end."""
    one, zero = np.float64(1.0), np.float64(0.0)
    if not isinstance(condition, str):
        given = np.ravel(condition[1]) + 0.0 * chords[0]
        return (
            (one, zero, given)
            if condition[0] == 1
            else (2 * one, one, 3.0 * chords[0] - inwards * widths[0] * given / 2)
        )
    if condition == "clamped":
        return one, zero, 0.0 * chords[0]
    if condition == "natural":
        return 2 * one, one, 3.0 * chords[0]
    if len(widths) == 1:  # a line
        return one, zero, 1.0 * chords[0]
    if len(widths) == 2 and other_is_free:  # a parabola
        return one, one, 2.0 * chords[0]
    both = widths[0] + widths[1]
    return widths[1], both, ((widths[0] + 2.0 * both) * widths[1] * chords[0] + widths[0] ** 2 * chords[1]) / both


def _is_free(condition: Array) -> Any:
    return isinstance(condition, str) and condition == "not-a-knot"


def _smooth_slopes(widths: Array, chords: Array, start: Array, stop: Array) -> Any:
    """The slopes at which the second derivative is continuous."""
    first, second, top = _end_row(start, widths, chords, 1.0, _is_free(stop))
    last, before_last, bottom = _end_row(stop, widths[::-1], chords[::-1], -1.0, _is_free(start))
    above = np.concatenate((np.array([0.0, second]), widths[:-1]))
    diagonal = np.concatenate((np.array([first]), 2.0 * (widths[:-1] + widths[1:]), np.array([last])))
    below = np.concatenate((widths[1:], np.array([before_last, 0.0])))
    middle = 3.0 * (widths[1:, None] * chords[:-1] + widths[:-1, None] * chords[1:])
    return linalg.solve_banded(
        (1, 1), np.stack((above, diagonal, below)), np.concatenate((top[None], middle, bottom[None]))
    )


def _periodic_slopes(widths: Array, chords: Array) -> Any:
    here, before = np.arange(len(widths)), np.roll(widths, 1)
    neighbours = np.concatenate((np.roll(here, 1), here, np.roll(here, -1)))
    factors = np.concatenate((widths, 2.0 * (before + widths), before))
    right = 3.0 * (widths[:, None] * np.roll(chords, 1, axis=0) + before[:, None] * chords)
    slopes = np.reshape(spsolve(sparse.coo_array((factors, (np.tile(here, 3), neighbours))), right), right.shape)
    return np.concatenate((slopes, slopes[:1]))


@composite(
    interpolate.CubicSpline,
    typed=False,
    samples=_sampled(
        call(KNOTS, normal(5)),
        call(KNOTS, complex_normal(2, 5), 1, "natural"),
        call(KNOTS, normal(5, 2), bc_type=((2, normal(2)), "clamped")),
        call(increasing(3), normal(3), bc_type=("not-a-knot", (2, normal()))),
        call(increasing(3), normal(3)),
        call(increasing(2), normal(2), bc_type=((1, normal()), "not-a-knot")),
        call(increasing(4), [1.0, normal(), normal(), 1.0], bc_type="periodic"),
    ),
)
def cubic_spline(x: Array, y: Array, axis: int = 0, bc_type: Option = "not-a-knot", extrapolate: Option = None) -> Any:
    made = plainly(interpolate.CubicSpline, x, y, axis, bc_type, extrapolate)
    knots, values = _doubles(x), _along_first(y, axis)
    widths = np.diff(knots)
    chords = np.diff(columns(values), axis=0) / widths[:, None]
    if not isinstance(bc_type, str):
        return _hermite(made, knots, values, _smooth_slopes(widths, chords, bc_type[0], bc_type[1]))
    slopes = (
        _periodic_slopes(widths, chords) if bc_type == "periodic" else _smooth_slopes(widths, chords, bc_type, bc_type)
    )
    return _hermite(made, knots, values, slopes)


def _monotone_end(widths: Array, chords: Array) -> Any:
    slope = ((2.0 * widths[0] + widths[1]) * chords[0] - widths[0] * chords[1]) / (widths[0] + widths[1])
    overshoots = (np.sign(chords[0]) != np.sign(chords[1])) & (np.abs(slope) > 3.0 * np.abs(chords[0]))
    return np.where(np.sign(slope) != np.sign(chords[0]), 0.0, np.where(overshoots, 3.0 * chords[0], slope))[None]


@composite(
    interpolate.PchipInterpolator,
    typed=False,
    samples=_sampled(call(KNOTS, normal(5)), call(KNOTS, normal(3, 5), axis=1), call(increasing(2), normal(2))),
)
def pchip(x: Array, y: Array, axis: int = 0, extrapolate: Option = None) -> Any:
    """A slope is a harmonic mean of the chords on either side, or zero if the data turn there."""
    made = plainly(interpolate.PchipInterpolator, x, y, axis, extrapolate)
    knots, values = _doubles(x), _along_first(y, axis)
    widths = np.diff(knots)[:, None]
    chords = np.diff(columns(values), axis=0) / widths
    if len(widths) == 1:
        return _hermite(made, knots, values, np.concatenate((chords, chords)))
    steady = np.sign(chords[:-1]) * np.sign(chords[1:]) > 0
    before, after = np.where(steady, chords[:-1], 1.0), np.where(steady, chords[1:], 1.0)
    early, late = 2.0 * widths[1:] + widths[:-1], widths[1:] + 2.0 * widths[:-1]
    inner = np.where(steady, (early + late) / (early / before + late / after), 0.0)
    slopes = np.concatenate((_monotone_end(widths, chords), inner, _monotone_end(widths[::-1], chords[::-1])))
    return _hermite(made, knots, values, slopes)


def _coefficients_first(c: Array, axis: int) -> Any:
    return np.moveaxis(np.moveaxis(np.asarray(c), axis + 1, 0), axis + 1, 0)


@composite(
    interpolate.PPoly, typed=False, samples=_sampled(call(normal(3, 4), KNOTS), call(normal(2, 3, 4), KNOTS, axis=1))
)
def ppoly(c: Array, x: Array, extrapolate: Option = None, axis: int = 0) -> Any:
    made = plainly(interpolate.PPoly, c, x, extrapolate, axis)
    return followed("PPoly", made, c=_kept(_coefficients_first(c, axis)), x=_kept(x))


@composite(
    interpolate.BSpline,
    typed=False,
    samples=_sampled(call(increasing(7), normal(4), 2), call(KNOTS, normal(2, 3), 1, axis=1)),
)
def bspline(t: Array, c: Array, k: int, extrapolate: Option = True, axis: int = 0) -> Any:
    made = plainly(interpolate.BSpline, t, c, k, extrapolate, axis)
    return followed("BSpline", made, c=_kept(np.moveaxis(np.asarray(c), axis, 0)), t=_kept(t))


def _through(made: Any, x: Array, y: Array) -> Any:
    """The B-spline that SciPy has fitted through these points, at knots of its own choice."""
    halves = typed(plainly(piecewise.halves_of_knots, x, made.t), np.intp, 2)
    knots, k = pinned(np.mean(x[halves], axis=0), made.t), int(made.k)
    if k <= 1:  # the data are the coefficients
        c = _kept(y)
    else:
        values, numbers = basis(knots, k, x, 0)
        rows = np.repeat(np.arange(len(x)), k + 1)
        solved = spsolve(sparse.coo_array((np.ravel(values), (rows, np.ravel(numbers)))), columns(_doubles(y)))
        c = pinned(np.reshape(solved, y.shape), made.c)
    return followed("BSpline", made, c=c, t=knots)


@composite(
    interpolate.make_interp_spline,
    typed=False,
    samples=_sampled(call(KNOTS, normal(5)), call(KNOTS, normal(2, 5), 2, axis=1), call(KNOTS, normal(5), k=1)),
)
def make_interp_spline(x: Array, y: Array, k: int = 3, *, axis: int = 0, check_finite: bool = True) -> Any:
    made = plainly(interpolate.make_interp_spline, x, y, k, axis=axis, check_finite=check_finite)
    return _through(made, _doubles(x), np.moveaxis(np.asarray(y), axis, 0))


gives("BSpline", interpolate.make_interp_spline, interpolate.make_lsq_spline, interpolate.make_smoothing_spline)


def _fill(value: Array, y: Array, axis: int) -> Any:
    """A fill value for each curve."""
    return np.ravel(np.zeros(np.moveaxis(y, axis, 0).shape[1:]) + np.asarray(value))


@composite(
    interpolate.interp1d,
    typed=False,
    samples=_sampled(
        call(KNOTS, normal(5)),
        call(normal(4), normal(4, 2), axis=0, fill_value="extrapolate"),
        call(increasing(3), normal(2, 3), bounds_error=False, fill_value=(0.0, normal(2))),
        *(call(KNOTS, normal(5), kind) for kind in ("nearest", "previous", "next", "zero", "quadratic", "cubic")),
    ),
)
def interp1d(
    x: Array,
    y: Array,
    kind: Option = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Option = None,
    fill_value: Array = np.nan,
    assume_sorted: bool = False,
) -> Any:
    if not copy:
        unsupported("with `copy=False`")
    made = plainly(interpolate.interp1d, x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted)
    order = np.arange(len(x)) if assume_sorted else np.argsort(np.asarray(x), kind="stable")
    knots, values = np.asarray(x)[order], np.take(np.asarray(y) * 1.0, order, axis)
    fills = (
        fill_value
        if isinstance(fill_value, tuple)
        else (np.nan, np.nan)
        if isinstance(fill_value, str)
        else (fill_value, fill_value)
    )
    below, above = _fill(fills[0], values, axis), _fill(fills[1], values, axis)
    if isinstance(fill_value, str) and kind == "previous":  # to extrapolate is to hold the last step
        above = _fill(np.take(values, -1, axis), values, axis)
    if isinstance(fill_value, str) and kind == "next":
        below = _fill(np.take(values, 0, axis), values, axis)
    if kind in ("linear", "nearest", "nearest-up", "previous", "next"):
        return followed("interp1d", made, x=knots, y=values, _fill_value_below=below, _fill_value_above=above)
    spline = _through(made._spline, _doubles(knots), columns(_along_first(values, axis)))
    return followed(
        "interp1d", made, x=knots, y=values, _fill_value_below=below, _fill_value_above=above, _spline=spline
    )


def _along_chords(knots: Array, values: Array, points: Array, piece: Any) -> Any:
    """A point on a last knot that is repeated takes the last value."""
    widths = knots[piece + 1] - knots[piece]
    along = np.where(widths == 0, 1.0, (points - knots[piece]) / np.where(widths == 0, 1, widths))
    return values[piece] + along[:, None] * (values[piece + 1] - values[piece])


class Interp1d(Model):
    kind = "interp1d"
    constants = frozenset({"axis", "bounds_error", "dtype", "_kind", "_extrapolate"})

    def __call__(self, x: Array) -> Any:
        value = plainly(piecewise.interpolated, self, x)
        knots, data, points = np.ravel(self.x), np.asarray(self.y), np.ravel(x) * 1.0
        values = np.moveaxis(data, int(self.axis), 0)
        if self._kind == "spline":
            table = spline_table(self._spline, points, 0)
        elif self._kind == "linear":
            piece = typed(plainly(piecewise.chord_of, self, points), np.intp, 1)
            table = _along_chords(knots, columns(values), points, piece)
        else:
            table = columns(values)[typed(plainly(piecewise.nearest, self, points), np.intp, 1)]
        if not self._extrapolate:
            table = np.where(points[:, None] < knots[0], np.ravel(self._fill_value_below), table)
            table = np.where(points[:, None] > knots[-1], np.ravel(self._fill_value_above), table)
        return pinned(laid_out(table, x, values.shape[1:], self.axis).astype(value.dtype), value)
