"""Columns that share no row can share a direction. A colouring deals the columns to few directions in that way."""

from __future__ import annotations

import numpy as np

from s2sgrad.runtime.matrices.probing import Entries
from s2sgrad.runtime.matrices.sweeps import Array, Sweep

_MOST_FOUND, _MOST_KEPT = 2**25, 2**24
"""In elements: what the directions give before it is read, and the directions that are kept between calls."""


def colour_columns(entries: Entries, shape: tuple[int, int], *, is_symmetric: bool) -> Array:
    """Give each column the first colour that none of its rows has yet, and -1 if it is empty.

    A symmetric matrix has each entry twice, and it is read from the column of the lower colour. So a row minds only the
    colours up to that of its own column, and a full row costs one colour (Powell and Toint, 1979).
    """
    height, count = shape
    lengths = np.bincount(entries.columns, minlength=count)
    colours = np.full(count, -1)
    if not is_symmetric and 2 * np.bincount(entries.rows, minlength=1).max() > count:
        colours[lengths > 0] = np.arange(np.count_nonzero(lengths))
        return colours
    rows = entries.rows[np.argsort(entries.columns, kind="stable")].data
    starts, chosen = np.append(0, np.cumsum(lengths)).data, colours.data
    used, minded = [0] * height, [-1] * height  # sets of colours, as bits
    by_size = np.argsort(-np.log2(lengths + 1).astype(int) // 2, kind="stable")  # like columns keep their order
    for column in by_size[lengths[by_size] > 0].data:
        own, taken = rows[starts[column] : starts[column + 1]], 0
        for row in own:
            taken |= used[row]
        bit = ~taken & (taken + 1)
        chosen[column] = bit.bit_length() - 1
        for row in own:
            used[row] |= bit & minded[row]
        if is_symmetric:
            minded[column] = 2 * bit - 1
            used[column] &= minded[column]
    return colours


class Compression:
    """The directions for some entries, and the place of each entry in what those directions give."""

    def __init__(self, entries: Entries, shape: tuple[int, int], *, is_symmetric: bool = False) -> None:
        rows, columns = entries.rows, entries.columns
        self.colours = colour_columns(entries, shape, is_symmetric=is_symmetric)
        self.count = int(self.colours.max(initial=-1)) + 1
        if is_symmetric:
            rank = self.colours * shape[1] + np.arange(shape[1])
            is_turned = rank[columns] > rank[rows]
            rows, columns = np.where(is_turned, columns, rows), np.where(is_turned, rows, columns)
        self.places = self.colours[columns] * shape[0] + rows
        random = np.random.default_rng(1)
        self.witness = random.uniform(1, 2, shape[1]).astype(np.float16) * random.choice([-1.0, 1.0], shape[1])
        """One more direction, through all the columns, along which the result is checked."""
        self._kept: dict[tuple[int, int], Array] = {}

    def read(self, sweep: Sweep) -> tuple[Array, Array]:
        """The value of each entry, and what the sweep makes of the witness."""
        height, total = sweep.found.size, self.count + 1
        step = max(_MOST_FOUND // max(height, 1), 1)
        if total <= step:
            found = self._found(sweep, 0, total)
            return found.take(self.places), found[-1]
        values = np.empty(len(self.places), sweep.found.dtype)
        for first in range(0, total, step):
            found = self._found(sweep, first, min(first + step, total))
            places = self.places - first * height
            within = (places >= 0) & (places < found.size)
            values[within] = found.take(places[within])
        return values, found[-1]

    def _found(self, sweep: Sweep, first: int, last: int) -> Array:
        parts = [sweep(self._directions(sweep, block)) for block in sweep.blocks(first, last)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _directions(self, sweep: Sweep, block: slice) -> Array:
        if (directions := self._kept.get((block.start, block.stop))) is None:
            directions = sweep.zeros(block.stop - block.start)
            chosen = np.flatnonzero((block.start <= self.colours) & (self.colours < block.stop))
            directions[self.colours[chosen] - block.start, chosen] = 1
            if block.stop > self.count:
                directions[-1] = self.witness
            if sum(each.size for each in (directions, *self._kept.values())) <= _MOST_KEPT:
                self._kept[block.start, block.stop] = directions
        return directions
