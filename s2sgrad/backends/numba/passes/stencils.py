"""Turn the adjoint of a stencil from a scatter into a gather.

    d_u[:-2] += d         p = [0, 0, *d, 0, 0]
    d_u[1:-1] += d   ->   d_u += p[2:] + p[1:-1] + p[:-2]
    d_u[2:] += d

The three updates would take a pass each, since no two may share a loop. With `d`
copied between two margins of zeros, one pass adds to each element of `d_u` all that lands there. Only the innermost
axis is treated so: terms for other rows already share a loop, and the copy then needs no more than a row of memory.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import ONE, Affine, Length
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.maps import ADDITIONS, Map
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.passes.dependence import Access, Use, accesses
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import Const, Node, Region, Value

_WIDEST = 8


class _Term:
    """A map that adds an array as it is to a part of another."""

    def __init__(self, node: Map, source: View, target: View, axis: int) -> None:
        self.node, self.source, self.target = node, source, target
        track = target.tracks[axis]
        self.shift = track.start.constant
        unshifted = (*target.tracks[:axis], track._replace(start=track.start - self.shift), *target.tracks[axis + 1 :])
        self.kind: Hashable = source, target.grid, unshifted
        """A key that is the same for terms that differ in nothing but their `shift`."""

    @staticmethod
    def of(node: Node) -> _Term | None:
        if not isinstance(node, Map) or node.target is None or node.combine not in ADDITIONS or not is_backward(node):
            return None
        if (
            node.ordered
            or not node.shape
            or node.body.nodes
            or node.body.results != node.body.params[: len(node.sources)]
        ):
            return None
        along = [axis for axis, track in enumerate(node.target.tracks) if track.axis == len(node.shape) - 1]
        is_row = len(along) == 1 and node.target.tracks[along[0]].step == 1
        return _Term(node, node.sources[0], node.target, along[0]) if is_row else None


def gather_stencils(b: Builder, region: Region, aliases: Aliases) -> Region:
    groups = [group for group in _groups(region.nodes, aliases) if 0 < _span(group) <= _WIDEST]
    last = {group[-1].node: group for group in groups}
    gathered = {term.node for group in groups for term in group}
    copies: dict[tuple[View, int], View] = {}
    with b.into([]) as nodes:
        for node in region.nodes:
            if node in last:
                b.origin, b.statement = node.origin, node.statement
                _gather(b, last[node], copies)
            elif node not in gathered:
                nodes.append(node.map_regions(lambda inner: gather_stencils(b, inner, aliases)))
            writes = _other_than(Use.READ, node) if copies else []
            copies = {key: copy for key, copy in copies.items() if not _may_touch(writes, key[0], aliases)}
    return replace(region, nodes=tuple(nodes))


def _span(group: Sequence[_Term]) -> int:
    return max(term.shift for term in group) - min(term.shift for term in group)


def _may_touch(uses: Iterable[Access], view: View, aliases: Aliases) -> bool:
    return any(aliases.may_meet(each.grid, view.grid, nested=each.nested) for each in uses)


def _other_than(use: Use, node: Node) -> list[Access]:
    return [each for each in accesses(node) if each.use is not use]


def _groups(nodes: Sequence[Node], aliases: Aliases) -> list[list[_Term]]:
    """Terms of one kind, each of which may wait for the last: meanwhile the target is only added to."""
    groups: list[list[_Term]] = []
    open_groups: dict[Hashable, list[_Term]] = {}
    for node in nodes:
        writes, looks = (_other_than(use, node) if open_groups else [] for use in (Use.READ, Use.ADD))
        for kind, (first, *_) in list(open_groups.items()):
            if _may_touch(writes, first.source, aliases) or _may_touch(looks, first.target, aliases):
                del open_groups[kind]
        if (term := _Term.of(node)) is not None and not aliases.may_overlap(term.source.grid, term.target.grid):
            if term.kind not in open_groups:
                groups.append(open_groups.setdefault(term.kind, []))
            open_groups[term.kind].append(term)
    return groups


def _gather(b: Builder, group: Sequence[_Term], copies: dict[tuple[View, int], View]) -> None:
    first, span = min(group, key=lambda term: term.shift), _span(group)
    source, dtype, axis = first.source, first.target.dtype, first.source.rank - 1
    if (source, span) not in copies:
        copies[source, span] = _between_zeros(b, source, span)
    length = _widened(b, source.shape[axis], span)
    parts = [copies[source, span].part(axis, Affine(span + first.shift - term.shift), length) for term in group]

    def total(elements: Sequence[LoweredValue], _: object) -> Value:
        result = elements[0].value
        for term, element in zip(group[1:], elements[1:], strict=True):
            function = operator.add if term.node.combine is group[0].node.combine else operator.sub
            result = b.apply(dtype, function, result, element.value)
        return result

    target = first.target.part(axis, Affine(0), length)
    maps.add_map(b, target.shape, list(map(LoweredValue.array, parts)), total, target, group[0].node.combine)


def _between_zeros(b: Builder, source: View, margin: int) -> View:
    *rows, length = source.shape
    part = partial(b.allocate(source.dtype, [*rows, length + 2 * margin]).part, len(rows))
    for position in range(margin):
        for start in (Affine(position), length + margin + position):
            maps.write(b, part(start, ONE), maps.number(0))
    maps.write(b, part(Affine(margin), length), LoweredValue.array(source))
    return part(Affine(0), length + 2 * margin)


def _widened(b: Builder, length: Affine, span: int) -> Affine:
    """An empty slice may start beyond the end of its array, unless its length was taken from that array's."""
    if length.terms and all(isinstance(unknown, Length) and factor > 0 for unknown, factor in length.terms):
        return length + span
    is_empty = b.compare(operator.eq, b.spell(length), Const(0))
    return b.affine(b.call(np.int64, instructions.select, is_empty, Const(0), b.spell(length + span)))
