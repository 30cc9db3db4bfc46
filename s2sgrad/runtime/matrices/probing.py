"""Find which entries of a matrix can be other than zero, from its sweep alone.

A direction marks some columns, and the sweep shows the rows that any of them reaches. The columns start in a few large
groups. Each round splits the groups, deals them at random to some directions, and keeps a group for a row only if its
direction reached that row. So no entry is ever lost, a false one seldom outlives a round, and a matrix with `k` entries
in a row takes about `k log n` directions in all.

The mark is `nan`, which survives a slope that happens to be zero and a sum that happens to cancel. Where that cannot be
used, or finds too much, the mark is a random number.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.matrices.limits import memory_size
from s2sgrad.runtime.matrices.sweeps import Array, Sweep

_FIRST_GROUPS, _SPLIT = 32, 4
_SPREAD = 8
"""Directions for each entry of the longest row. One false entry in so many outlives a round."""
_LONGEST_BY_NAN = 256
"""A longer row is more likely that of a dense array of mostly zeros, or of a `max`, than a real one."""
_MOST_MARKS = 2**27
_BYTES_FOR_AN_ENTRY = 128

Transposed = Callable[[], Sweep | None]
"""Gives the sweep in the other mode, if there is one."""


class TooDense(Exception):
    """Some rows are longer than was allowed."""


@dataclass
class Entries:
    """A row is a coordinate that a sweep finds, and a column one that it is given."""

    rows: Array
    columns: Array


def find_entries(sweep: Sweep, transposed: Transposed, *, takes_nan: bool) -> Entries:
    if takes_nan:
        with contextlib.suppress(TooDense, ValueError, ArithmeticError):  # as from SciPy's `check_finite`
            return find_by_nan(sweep, transposed, _LONGEST_BY_NAN)
    return _in_both_modes(sweep, transposed, None)


def find_by_nan(sweep: Sweep, transposed: Transposed, longest: int) -> Entries:
    return _in_both_modes(sweep, transposed, longest)


def _in_both_modes(sweep: Sweep, transposed: Transposed, longest: int | None) -> Entries:
    """A few long rows would need a direction for each of their entries, so the other mode finds them."""
    with np.errstate(all="ignore"):
        entries, long_rows = _Search(sweep, np.arange(sweep.seeded.size), longest).run(transposed)
        other = transposed() if len(long_rows) else None
        if other is None:
            return entries
        rest, _ = _Search(other, long_rows, longest).run(lambda: None)
    return Entries(np.concatenate([entries.rows, rest.columns]), np.concatenate([entries.columns, rest.rows]))


def long_among(lengths: Array, transposed: Transposed) -> Array:
    """Which rows to leave to the other mode, so that the two need the fewest directions. It must save half of them."""
    counts = np.bincount(lengths, minlength=1)
    costs = np.arange(len(counts)) + len(lengths) - np.cumsum(counts)
    limit = int(np.argmin(costs))
    gains = 2 * costs[limit] + _FIRST_GROUPS <= costs[-1] and transposed() is not None
    return lengths > (limit if gains else len(counts))


class _Search:
    def __init__(self, sweep: Sweep, columns: Array, longest: int | None) -> None:
        """`longest` is the limit to a row, for a search by `nan`."""
        self.sweep, self.columns, self.longest = sweep, columns, longest
        self.random = np.random.default_rng(0)
        self.marks = self.random.uniform(1, 2, len(columns)) if longest is None else np.full(len(columns), np.nan)

    def run(self, transposed: Transposed) -> tuple[Entries, Array]:
        """The entries, and the rows that are left out."""
        count, height = len(self.columns), self.sweep.found.size
        is_spoilt = self._is_marked(self.sweep(self.sweep.zeros(1))[0])  # by a factor of `inf` or `nan`
        rows: Array = np.flatnonzero(~is_spoilt).astype(np.int32 if self.sweep.size < 2**29 else np.intp)
        groups, is_long, width = np.zeros_like(rows), np.zeros(height, bool), 1
        while width * _FIRST_GROUPS < count:
            width *= _SPLIT
        parts, spread = -(-count // width), _FIRST_GROUPS
        while len(rows):
            before, is_exact = len(rows), -(-count // width) <= spread
            rows, groups = self._narrowed(rows, groups, width, parts, spread)
            if width == 1 and (is_exact or (parts == 1 and len(rows) == before)):
                break
            lengths = np.bincount(rows, minlength=height)
            if (are_long := long_among(lengths, transposed)).any():
                is_long |= are_long
                rows, groups = rows[~are_long[rows]], groups[~are_long[rows]]
            longest = int(lengths[~are_long].max(initial=1))
            self._check(longest, len(rows))
            parts, spread = min(width, _SPLIT), max(_SPREAD * longest, _FIRST_GROUPS)
            width //= parts
        spoilt = np.flatnonzero(is_spoilt)  # each shows its `nan` in one entry
        groups = np.concatenate([groups, np.minimum(spoilt, count - 1)])
        return Entries(np.concatenate([rows, spoilt]), self.columns[groups]), np.flatnonzero(is_long)

    def _check(self, longest: int, count: int) -> None:
        if self.longest is not None and longest > self.longest:
            raise TooDense
        if count * _BYTES_FOR_AN_ENTRY > memory_size():
            raise Refusal(
                f"the matrix has over {count:,} entries that are not zero, too many for the memory of this machine",
                "Use `jvp`, `vjp` or `hvp`, which give its products with vectors and never form it.",
            )

    def _is_marked(self, found: Array) -> Any:
        return found != 0 if self.longest is None else np.isnan(found)

    def _narrowed(self, rows: Array, groups: Array, width: int, parts: int, spread: int) -> tuple[Array, Array]:
        """Split each group into parts of so many columns, and keep those whose direction reaches the row."""
        count = -(-len(self.columns) // width)
        spread = min(spread, count)
        dealt = np.full(count + parts, -1)
        dealt[:count] = self.random.permutation(count) % spread
        kept: list[tuple[Array, Array]] = []
        step = max(_MOST_MARKS // self.sweep.found.size, 1)
        for first in range(0, spread, step):
            last = min(first + step, spread)
            reached = self._reached(np.repeat(dealt[:count], width)[: len(self.columns)], first, last)
            starts = np.where((first <= dealt) & (dealt < last), dealt - first, last - first) * reached.shape[1]
            for part in range(parts):
                own = groups * parts + part
                stays = reached.take(starts.take(own) + rows)
                kept.append((rows[stays], own[stays]))
        return np.concatenate([each for each, _ in kept]), np.concatenate([each for _, each in kept])

    def _reached(self, directions: Array, first: int, last: int) -> Array:
        """Whether each of these directions reaches each row; and then a line of `False`."""
        sweep = self.sweep
        reached = np.zeros((last - first + 1, sweep.found.size), bool)
        for block in sweep.blocks(first, last):
            chosen = np.flatnonzero((block.start <= directions) & (directions < block.stop))
            seeds = sweep.zeros(block.stop - block.start)
            seeds[directions[chosen] - block.start, self.columns[chosen]] = self.marks[chosen]
            reached[block.start - first : block.stop - first] = self._is_marked(sweep(seeds))
        return reached
