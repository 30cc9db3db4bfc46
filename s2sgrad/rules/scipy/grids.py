"""Tables on a rectilinear grid, differentiated in their values, their grid and the points asked for."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, unsupported
from s2sgrad.rules.models import Model
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.rules.scipy.piecewise import basis, increasing, piece_of
from s2sgrad.rules.scipy.splines import make_interp_spline
from s2sgrad.runtime.models import call_method, followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import grids

GRID, INSIDE = (increasing(3), increasing(2)), np.array([[0.4, 0.3], [1.6, 0.7]])


def _fitted(made: Any, grid: Any, values: Array) -> Any:
    """The tensor product of splines that SciPy has fitted, worked out again one axis at a time."""
    c, t = values * np.float64(1.0), typed(made._t, np.float64, 2)
    for axis in range(len(grid)):
        curve = make_interp_spline(grid[axis], c, int(made._k[axis]), axis=axis)
        c = np.moveaxis(curve.c, 0, axis)
        t[axis, : len(curve.t)] = curve.t
    return followed("NdBSpline", made, _c=pinned(c, made._c), _t=t)


def _floats(values: Array) -> Array:
    array = np.asarray(values)
    return array if array.dtype.kind == "f" or array.dtype.kind == "c" else array.astype(float)


def _ascending(given: Array) -> Array:
    knots = np.asarray(given, float)
    return np.ascontiguousarray(knots[::-1] if plainly(grids.descends, knots) else knots)


@composite(
    interpolate.RegularGridInterpolator,
    typed=False,
    samples=[
        sample.then(lambda table: table(INSIDE))
        for sample in (
            call(GRID, normal(3, 2)),
            call(GRID, complex_normal(3, 2, 2), "nearest"),
            call(([1.0, 0.5, 0.0], increasing(2)), normal(3, 2), bounds_error=False, fill_value=normal()),
        )
    ],
)
def regular_grid_interpolator(
    points: Any,
    values: Array,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Array = np.nan,
    *,
    solver: Option = None,
    solver_args: Option = None,
) -> Any:
    """Like SciPy's, it keeps the arrays that it is given, and sees later writes to them."""
    options = method, bounds_error, fill_value
    made = plainly(
        interpolate.RegularGridInterpolator, points, values, *options, solver=solver, solver_args=solver_args
    )
    grid, table = tuple([_ascending(each) for each in points]), _floats(values)
    for axis in range(len(grid)):
        if plainly(grids.descends, np.asarray(points[axis])):
            table = np.flip(table, axis)
    is_spline = method == "cubic" or method == "quintic" or method == "slinear"
    spline = _fitted(made._spline, grid, table) if is_spline else None
    return followed("RegularGridInterpolator", made, _grid=grid, _values=table, fill_value=fill_value, _spline=spline)


@composite(
    interpolate.interpn,
    typed=False,
    samples=[
        call(GRID, normal(3, 2), uniform(0.3, 0.7, 3, 2)),
        call(GRID, normal(3, 2, 2), (uniform(2.5, 3.0, 2, 1), uniform(0.3, 0.7, 3)), "linear", False, None),
    ],
)
def interpn(
    points: Any, values: Array, xi: Array, method: str = "linear", bounds_error: bool = True, fill_value: Array = np.nan
) -> Array:
    if method == "splinef2d":
        unsupported("with `method='splinef2d'`")
    return regular_grid_interpolator(points, values, method, bounds_error, fill_value)(xi)


def _rows(xi: Array, rank: int) -> Array:
    """A tuple holds an array of coordinates for each axis."""
    if isinstance(xi, tuple):
        spread = np.zeros(np.shape(xi[0]))
        for each in xi:
            spread = spread + np.zeros(np.shape(each))
        return np.reshape(np.stack([spread + np.asarray(each, float) for each in xi], axis=-1), (-1, rank))
    return np.reshape(np.asarray(xi, float), (-1, rank))


def _chord(knots: Array, x: Array) -> Array:
    """The weights of the two nodes around each point, and their numbers."""
    if len(knots) == 1:
        return np.ones((len(x), 1)), np.zeros((len(x), 1), np.intp)
    piece = piece_of(knots, x)
    along = (x - knots[piece]) / (knots[piece + 1] - knots[piece])
    return np.stack((1.0 - along, along), axis=1), piece[:, None] + np.arange(2)


def _with_axis(stencil: Any, factor: Any, length: int) -> Any:
    """The weights and flat positions of the nodes around each point, once another axis is taken in."""
    (weights, places), (shares, numbers) = stencil, factor
    shape = len(weights), weights.shape[1] * shares.shape[1]
    return (
        np.reshape(weights[:, :, None] * shares[:, None, :], shape),
        np.reshape(places[:, :, None] * length + numbers[:, None, :], shape),
    )


def _by_node(values: Array, rank: int) -> Array:
    return np.reshape(values, (int(np.prod(np.shape(values)[:rank])), -1))


def _weighted(stencil: Any, values: Array, rank: int) -> Array:
    return np.sum(stencil[0][:, :, None] * _by_node(values, rank)[stencil[1]], axis=1)


def _linear(table: Any, points: Array) -> Array:
    stencil = np.ones((len(points), 1)), np.zeros((len(points), 1), np.intp)
    for axis in range(points.shape[1]):
        knots = np.ravel(np.asarray(table._grid[axis], float))
        stencil = _with_axis(stencil, _chord(knots, points[:, axis]), len(knots))
    return _weighted(stencil, np.asarray(table._values), points.shape[1])


def _smooth(spline: Any, points: Array, nu: Any) -> Array:
    stencil = np.ones((len(points), 1)), np.zeros((len(points), 1), np.intp)
    for axis in range(points.shape[1]):
        k, knots = int(spline._k[axis]), np.ravel(np.asarray(spline._t, float)[axis])[: int(spline._len_t[axis])]
        factor = basis(knots, k, points[:, axis], 0 if nu is None else int(nu[axis]))
        stencil = _with_axis(stencil, factor, len(knots) - k - 1)
    return _weighted(stencil, np.asarray(spline._c), points.shape[1])


class NdBSpline(Model):
    """The spline inside a table."""

    kind = "NdBSpline"
    constants = frozenset({"_k", "_len_t"})


class RegularGridInterpolator(Model):
    kind = "RegularGridInterpolator"
    constants = frozenset({"method", "bounds_error"})

    @property
    def grid(self) -> Any:
        return self._grid

    @property
    def values(self) -> Array:
        return self._values

    def __call__(self, xi: Array, method: Option = None, *, nu: Any = None) -> Array:
        value = plainly(call_method, "__call__", self, xi, method, nu=nu)
        chosen, rank, spline = self.method if method is None else method, len(self._grid), self._spline
        given, values = _rows(xi, rank), np.asarray(self._values)
        is_filled = typed(plainly(grids.is_filled, self, given), np.bool_, 1)[:, None]
        points = np.where(is_filled, 0.0, given)
        if chosen == "nearest":
            rows = _by_node(values, rank)[typed(plainly(grids.nearest, self, points), np.intp, 1)]
        elif chosen == "linear":
            rows = _linear(self, points)
        elif spline is not None and chosen == self.method:
            rows = _smooth(spline, points, nu)
        else:
            unsupported("with `pchip`, a legacy method, or a spline that the table was not made with")
        if self.fill_value is not None:
            rows = np.where(is_filled, np.ravel(np.zeros(values.shape[rank:]) + np.asarray(self.fill_value)), rows)
        return pinned(np.reshape(rows, np.shape(value)).astype(value.dtype), value)
