"""Piecewise polynomials: their values, and which piece a point lies in."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import interpolate


def evaluated(c: Any, knots: Any, x: Any, nu: int, extrapolate: bool) -> Any:
    """The `nu`th derivative at a vector of points, of pieces whose coefficients are `c[power, piece, column]`."""
    coefficients = np.ascontiguousarray(c, np.result_type(c, float))
    return interpolate.PPoly.construct_fast(coefficients, np.ascontiguousarray(knots, float))(x, nu, extrapolate)


def piece_of(knots: Any, x: Any, margin: int = 0) -> Any:
    """A knot belongs to the piece that follows it. The first and the last piece, within the margins, go on for ever."""
    sign = 1.0 if knots[-1] >= knots[0] else -1.0
    return np.clip(np.searchsorted(sign * knots, sign * x, side="right") - 1, margin, len(knots) - margin - 2)


def falling(terms: int, nu: int) -> Any:
    """What `nu` derivatives multiply each term of a polynomial by, highest power first."""
    return np.prod(np.arange(terms - 1.0, -1.0, -1.0)[:, None] - np.arange(nu), axis=1)


def axes_of_result(points: int, columns: int, axis: int) -> list[int]:
    """From the axes of the points followed by those of the data, to the data's with the points' in place of `axis`."""
    return [*range(points, points + axis), *range(points), *range(points + axis, points + columns)]


def interpolated(interpolant: Any, x: Any) -> Any:
    """The value of an `interp1d`, which reads its data through a view that must be of the `y` that is followed."""
    current = copy.copy(interpolant)
    current._y = current._reshape_yi(current.y)
    return current(x)


def nearest(interpolant: Any, x: Any) -> Any:
    """The row of data that an `interp1d` of steps gives each point."""
    numbered = copy.copy(interpolant)
    numbered._y = np.arange(len(interpolant.x))
    return interpolant._call(numbered, x)


def chord_of(interpolant: Any, x: Any) -> Any:
    """The piece that a linear `interp1d` gives each point. A knot ends a piece, unless `np.interp` does the work."""
    side: Any = "right" if interpolant._call is type(interpolant)._call_linear_np else "left"
    return np.clip(np.searchsorted(interpolant.x, x, side) - 1, 0, len(interpolant.x) - 2)


def halves_of_knots(x: Any, knots: Any) -> Any:
    """Each knot that SciPy chooses is a point, or lies midway between two: the positions of both."""
    above = np.minimum(np.searchsorted(x, knots), len(x) - 1)
    return np.stack([np.where(x[above] == knots, above, above - 1), above])
