"""An array in a kernel is a view of a grid. Slicing, transposing and broadcasting only change how it is indexed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from s2sgrad.analysis.affine import ONE, ZERO, Affine
from s2sgrad.ir.nodes import Value


class Track(NamedTuple):
    """The position along one axis of a grid: `start`, plus `step` times the position along the view's `axis`."""

    start: Affine
    step: int = 0
    axis: int | None = None


@dataclass(frozen=True)
class View:
    grid: Value
    dtype: type
    tracks: tuple[Track, ...]
    """There is a track for each axis of the grid. An axis of the view that none of them follows repeats its elements.
    """
    shape: tuple[Affine, ...]
    is_whole: bool = False
    read_only: bool = False

    @staticmethod
    def of(grid: Value, dtype: type, shape: Sequence[Affine]) -> View:
        return View(grid, dtype, tuple(Track(ZERO, 1, axis) for axis in range(len(shape))), tuple(shape), True)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def values(self) -> Iterator[Value]:
        """What a kernel reads in order to find an element."""
        yield self.grid
        for track in self.tracks:
            yield from track.start.values()

    def along(self, ways: Sequence[Track], shape: Sequence[Affine]) -> View:
        """The view of this shape, which moves along each of the present axes in the given way."""

        def followed(track: Track) -> Track:
            if track.axis is None:
                return track
            way = ways[track.axis]
            return Track(track.start + way.start * track.step, way.step * track.step, way.axis)

        tracks = tuple(map(followed, self.tracks))
        if tracks == self.tracks and tuple(shape) == self.shape:
            return self
        return replace(self, tracks=tracks, shape=tuple(shape), is_whole=False)

    def laid_over(self, axes: Sequence[int | None], shape: Sequence[Affine]) -> View:
        """The view spread over `shape`, each of its axes becoming the given one.

        One that has none, or has length 1, stays at its start.
        """
        ways = [
            Track(ZERO) if axis is None or length == ONE else Track(ZERO, 1, axis)
            for axis, length in zip(axes, self.shape, strict=True)
        ]
        return self.along(ways, shape)

    def broadcast(self, shape: Sequence[Affine]) -> View:
        """The lengths are known to fit. Leading axes that `shape` lacks have length 1."""
        if tuple(shape) == self.shape:
            return self
        return self.laid_over([n if n >= 0 else None for n in range(len(shape) - self.rank, len(shape))], shape)

    def transposed(self, order: Sequence[int]) -> View:
        return self.laid_over([order.index(axis) for axis in range(self.rank)], [self.shape[axis] for axis in order])

    def part(self, axis: int, start: Affine, length: Affine, step: int = 1) -> View:
        ways = [Track(start, step, n) if n == axis else Track(ZERO, 1, n) for n in range(self.rank)]
        return self.along(ways, (*self.shape[:axis], length, *self.shape[axis + 1 :]))

    def at(self, axis: int, position: Affine) -> View:
        ways = [Track(position) if n == axis else Track(ZERO, 1, n - (n > axis)) for n in range(self.rank)]
        return self.along(ways, (*self.shape[:axis], *self.shape[axis + 1 :]))

    def flipped(self, axis: int) -> View:
        return self.part(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def with_rank(self, rank: int) -> View:
        """The view with leading axes of length 1 added, up to this rank."""
        return self.broadcast([*[ONE] * (rank - self.rank), *self.shape])

    def with_axis(self, axis: int) -> View:
        """The view with a new axis of length 1 at this position."""
        return self.laid_over(
            [n + (n >= axis) for n in range(self.rank)], (*self.shape[:axis], ONE, *self.shape[axis:])
        )
