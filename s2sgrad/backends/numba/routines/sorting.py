"""A stable sort, by merging runs of doubling length."""

from __future__ import annotations

from typing import Any

from s2sgrad.backends.numba.emit.emitter import separate
from s2sgrad.backends.numba.routines.instructions import select


@separate
def sort_positions(keys: Any, order: Any, spare: Any, is_reversed: bool) -> None:
    """Rearrange the positions in `order` so that their keys rise, or fall. No key may be `nan`."""
    count, width = order.shape[0], 1
    while width < count:
        for start in range(0, count - width, 2 * width):
            middle, end = start + width, min(start + 2 * width, count)
            for place in range(start, middle):
                spare[place] = order[place]
            left, right = start, middle
            while left < middle:
                first, second = spare[left], order[min(right, end - 1)]
                overtakes = select(is_reversed, keys[first] < keys[second], keys[second] < keys[first]) & (right < end)
                order[left + right - middle] = select(overtakes, second, first)
                left, right = select(overtakes, left, left + 1), select(overtakes, right + 1, right)
        width *= 2
