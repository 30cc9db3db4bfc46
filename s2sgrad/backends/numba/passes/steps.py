"""A nest of loops over elements as a list of steps, each of which does one thing on every trip."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from s2sgrad.analysis.affine import ONE, Affine
from s2sgrad.backends.numba.ir.strided import Track
from s2sgrad.ir.nodes import Node, Value


class Irregular(Exception):
    """The loops do what steps cannot."""


@dataclass(frozen=True, eq=False)
class Axis:
    """One loop of the nest. `position` counts from 0 towards larger indices, whichever way the loop runs."""

    position: Value
    length: Affine


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """Gives `value` on each trip of the loops in `path`. If no op makes that, it is a sum of their positions."""

    path: tuple[Axis, ...]
    value: Value
    source: Node
    """What it comes from."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Access(Step):
    """Reads `value`, or writes it."""

    grid: Value
    dtype: type
    tracks: tuple[Track, ...]
    writes: bool = False
    combine: Any = None
    is_private: bool = False
    """Whether it is the cell of a total."""


class Record(Step):
    """Writes a row of the tape `value`, as its `source` does."""


def extent(track: Track, path: Sequence[Axis]) -> tuple[Affine, Affine]:
    """The least and the greatest index."""
    last = track.start if track.axis is None else track.start + (path[track.axis].length - ONE) * track.step
    return (track.start, last) if track.step >= 0 else (last, track.start)
