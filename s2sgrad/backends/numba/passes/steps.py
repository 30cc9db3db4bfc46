"""A nest of loops over elements as a list of steps, each of which does one thing on every trip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from s2sgrad.analysis.affine import ONE, Affine
from s2sgrad.backends.numba.ir.strided import Track
from s2sgrad.backends.numba.ir.values import literal
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Value


class Irregular(Exception):
    """The loops do what steps cannot."""


class Margins(NamedTuple):
    """How many trips are set aside at the least and at the greatest values of a loop's counter."""

    low: int = 0
    high: int = 0


@dataclass(frozen=True, eq=False)
class Axis:
    """One loop of the nest. `position` counts from 0 towards larger indices, whichever way the loop runs."""

    position: Value
    length: Affine
    item: Affine
    """The loop's own counter."""
    margins: Margins
    """The trips that the axis leaves out."""
    key: object
    """That of the loop, or `None` if it can have no margins."""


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
    places: tuple[Value, ...] = ()
    """The whole index, if some of it is no sum of positions. The track of such an axis starts at an unknown."""


class Record(Step):
    """Writes a row of the tape `value`, as its `source` does."""


def extent(track: Track, path: Sequence[Axis]) -> tuple[Affine, Affine]:
    """The least and the greatest index."""
    last = track.start if track.axis is None else track.start + (path[track.axis].length - ONE) * track.step
    return (track.start, last) if track.step >= 0 else (last, track.start)


def limits_of(loop: Loop) -> tuple[Value, int]:
    """The start and the step of its range. The step is 0 if the code does not fix it, or there is no range."""
    made = loop.sequence.op
    if made is None or made.function is not range:
        return Const(0), 0
    return made.args[0] if len(made.args) > 1 else Const(0), literal(made.args[2]) or 0 if len(made.args) > 2 else 1


def rewrite_scalar_loops(region: Region, rewrite: Callable[[Loop], list[Node]], *, nested: bool = True) -> Region:
    """Rewrite each innermost loop over a range with a fixed step, unless it runs `seldom`."""
    if any(isinstance(node, Op) and node.function is instructions.seldom for node in region.nodes[:1]):
        return region
    nodes: list[Node] = []
    for node in region.nodes:
        if isinstance(node, Loop) and not any(isinstance(each, Loop) for each in node.body.walk()):
            nodes += rewrite(node) if limits_of(node)[1] else [node]
        elif nested or not isinstance(node, Loop):
            nodes.append(node.map_regions(lambda inner: rewrite_scalar_loops(inner, rewrite, nested=nested)))
        else:
            nodes.append(node)
    return replace(region, nodes=tuple(nodes))
