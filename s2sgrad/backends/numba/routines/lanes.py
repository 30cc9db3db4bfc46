"""Between grids with a row for each direction, and grids whose every element holds some directions in its lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.values import LANES, Lanes
from s2sgrad.backends.numba.routines.instructions import address, grid_at, require
from s2sgrad.backends.numba.routines.pools import empty, size_of
from s2sgrad.backends.numba.runtime.failures import Deoptimize


def blocks_of(count: int) -> int:
    return (count + LANES - 1) // LANES


def room_in_lanes(memory: int, rows: Any) -> Any:
    """The rows must follow each other, so that both grids have the same strides."""
    require(rows.shape[0] < 2 or rows.strides[0] == size_of(1, _rest(*rows.shape)), Deoptimize)
    return empty(memory, Lanes, (blocks_of(rows.shape[0]), *_rest(*rows.shape)))


def _rest(first: int, *rest: int) -> tuple[int, ...]:
    return rest


def _flat(rows: Any, wide: Any) -> tuple[Any, Any]:
    size = size_of(1, _rest(*rows.shape))
    return grid_at(address(rows), np.float64, (rows.shape[0], size)), grid_at(
        address(wide), np.float64, (wide.shape[0], size, LANES)
    )


def interleaved(memory: int, rows: Any) -> Any:
    """The lanes that are left over repeat the last row."""
    wide = room_in_lanes(memory, rows)
    given, own = _flat(rows, wide)
    for block in range(own.shape[0]):
        for position in range(own.shape[1]):
            for lane in range(LANES):
                own[block, position, lane] = given[min(block * LANES + lane, given.shape[0] - 1), position]
    return wide


def separate_lanes(rows: Any, wide: Any) -> None:
    found, own = _flat(rows, wide)
    for block in range(own.shape[0]):
        for position in range(own.shape[1]):
            for lane in range(LANES):
                found[min(block * LANES + lane, found.shape[0] - 1), position] = own[block, position, lane]
