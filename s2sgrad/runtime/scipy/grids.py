"""Where points lie in the grid of a `RegularGridInterpolator`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.scipy.piecewise import piece_of


def descends(knots: Any) -> bool:
    return len(knots) > 1 and bool(knots[1] < knots[0])


def is_filled(table: Any, points: Any) -> Any:
    """Which of these rows get the fill value."""
    if table.fill_value is None:
        return np.zeros(len(points), bool)
    first, last = ([knots[end] for knots in table.grid] for end in (0, -1))
    return np.any((points < first) | (points > last), axis=1)


def nearest(table: Any, points: Any) -> Any:
    """The flat position of the node nearest to each row. A tie goes to the lower one."""
    places = np.zeros(len(points), np.intp)
    for knots, x in zip(table.grid, points.T, strict=True):
        if len(knots) > 1:
            piece = piece_of(knots, x)
            places = places * len(knots) + piece + ((x - knots[piece]) / (knots[piece + 1] - knots[piece]) > 0.5)
    return places
