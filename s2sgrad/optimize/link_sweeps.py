"""Bring to the backward sweep the values of the forward sweep that it reads: store each, or compute it again.

    for t in range(n):                  for t in range(n):
        x_1 = np.sin(x)            ->       x_1 = np.sin(x); tape.append(x)
    for t in reversed(range(n)):        for x in reversed(tape):
        d = d * np.cos(x)                   d = d * np.cos(x)

Straight-line code needs nothing. A branch passes the values out as extra results, and a loop records one row of them
for each trip. The tape of an inner loop is a value like any other, so a backward sweep may skip that loop for free.

A branch or loop may have several mirrors, which share one tape. Each reads it in the order that its `reverse` says.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import LAYOUT
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import copy_of, is_call
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, If, Loop, Node, Op, Region, Role, Value, link_definitions
from s2sgrad.ir.types import ARRAY, INERT, NUMBER, SCALAR, Type
from s2sgrad.optimize.measures import take_measures

TAPE = Type(INERT, cls=list)
_LONGEST_CHOICE = 6
_ARITHMETIC = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.neg,
    operator.truediv,
    operator.getitem,
    operator.not_,
)
_ON_INTEGERS = (
    *(operator.mod, operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(min, max, syntax.choose, syntax.both, syntax.either),
)
"""What a native loop computes again, so that it shows how its indices and its branches follow from its counter."""

Home = tuple[object, int]
"""A region of the forward sweep: the key of its node, and its position there."""


@dataclass
class _Additions:
    nodes: list[Node] = field(default_factory=list)
    saved: dict[Value, Value] = field(default_factory=dict)
    """The values that leave the region, each with the result that passes it out if the region is a branch's."""


def link_sweeps(function: Region, storage: AdjointStorage, *, native: bool) -> Region:
    """Store or recompute each value that crosses to the second sweep.

    In `native` loops, arithmetic is cheaper than memory.
    """
    return _Linker(function, storage, native).run()


def _only_counts(node: Node) -> bool:
    """Whether it is a little arithmetic on integers and Booleans, or a choice between such."""
    if isinstance(node, Op):
        is_plain = node.function in (*_ARITHMETIC, *_ON_INTEGERS) and not node.effects.is_volatile
    else:
        inner = [each for region in node.regions for each in region.nodes]
        is_plain = isinstance(node, If) and len(inner) <= _LONGEST_CHOICE and all(map(_only_counts, inner))
    return is_plain and all(map(_is_whole, (*node.free, *node.results)))


def _is_whole(value: Value) -> bool:
    return value.type.only(SCALAR) and (value.type.is_integer or value.type.is_boolean)


class _Linker:
    def __init__(self, function: Region, storage: AdjointStorage, native: bool) -> None:
        self.function, self.storage, self.native = function, storage, native
        self.forward: dict[object, Node] = {}
        self.parent: dict[object, Home | None] = {}
        self.home: dict[Value, Home | None] = {}
        self.order: dict[Value, int] = {}
        self.choices: dict[Value, If] = {}
        """The results of the branches that only compute integers."""
        self.additions: dict[Home, _Additions] = defaultdict(_Additions)
        self.tapes: dict[object, Value] = {}
        self.replays: dict[object, dict[Value, Value]] = {}
        """For each loop that reads a tape: its own name for each column that it uses."""
        self._index(function, None)

    def _index(self, region: Region, home: Home | None) -> None:
        self._locate(region.params, home)
        for node in region.nodes:
            self.forward[node.key], self.parent[node.key] = node, home
            for position, inner in enumerate(node.regions):
                self._index(inner, (node.key, position))
            self._locate(node.results, home)
            if self.native and isinstance(node, If) and _only_counts(node):
                self.choices.update(dict.fromkeys(node.results, node))

    def _locate(self, values: Collection[Value], home: Home | None) -> None:
        for value in values:
            self.home[value], self.order[value] = home, len(self.order)

    def run(self) -> Region:
        return self._extend(self._link(self.function))

    def _link(self, region: Region) -> Region:
        nodes = [node.map_regions(self._link) for node in region.nodes]
        return replace(region, nodes=tuple(node if node.mirror is None else self._link_node(node) for node in nodes))

    def _link_node(self, node: Node) -> Node:
        if isinstance(node, Loop):
            return self._link_loop(node)
        arms = (self._supply(arm, (node.mirror, n), {}, self._pass_out) for n, arm in enumerate(node.regions))
        return replace(node, regions=tuple(arms))

    def _pass_out(self, value: Value, home: Home) -> Value:
        saved = self.additions[home].saved
        if value not in saved:
            saved[value] = value.twin()
            self._locate([saved[value]], self.parent[home[0]])
        return saved[value]

    def _link_loop(self, node: Loop) -> Loop:
        forward, home = self.forward[node.mirror], (node.mirror, 0)
        assert isinstance(forward, Loop)
        columns: dict[Value, Value] = {}

        def record(value: Value, home: Home) -> Value:
            columns[value] = self.additions[home].saved[value] = value.twin()
            return columns[value]

        counted = forward.sequence.type.cls is range and not forward.conditional
        node.item.name, node.item.type = forward.item.name, forward.item.type
        body = self._supply(node.body, home, {forward.item: node.item} if counted else {}, record)
        if counted and not columns:
            return replace(node, regions=(body,))
        if forward.key not in self.tapes:
            self.tapes[forward.key] = Value(TAPE, "tape")
            self._locate([self.tapes[forward.key]], self.parent[forward.key])
        if counted and node.reverse and not self.native:  # in Python, one more column costs less than a `zip`
            counted, opened = False, replace(body, params=())
            if node.item in opened.free:  # the column takes the place of the item, under the same name
                record(forward.item, home)
                columns[forward.item] = node.item
                body = replace(body, params=(node.item.twin(), *node.carried))
        self.replays[node.key] = columns
        body = replace(body, params=(*body.params, *columns.values()))
        sequence = node.sequence if counted else UNDEFINED
        return replace(node, args=(sequence, self.tapes[forward.key], *node.initial), regions=(body,))

    def _supply(
        self, region: Region, home: Home, known: dict[Value, Value], store: Callable[[Value, Home], Value]
    ) -> Region:
        """Make the region read, in place of each value from `home`, one that it can see."""
        in_loop = self._innermost_loop(home) is not None
        if in_loop:
            region = self._measure_early(region, home)
            link_definitions(region)
        again: dict[Hashable, Node] = {}

        def repeated(op: Op) -> Value:
            """Forward code spells out each index anew, but one copy serves here."""
            args = tuple(map(fetch, op.args))
            key = op.function, op.labels, *(arg.type.known or arg for arg in args)
            if key not in again:
                again[key] = op.clone(args, effects=replace(op.effects, raises=False), statement=None)
            return again[key].results[0]

        def chosen_again(node: If) -> None:
            copy = copy_of(Region((node,)), {value: fetch(value) for value in node.free})
            again[node.key] = replace(copy.nodes[0], statement=None)
            known.update(zip(node.results, copy.nodes[0].results, strict=True))

        def fetch(value: Value) -> Value:
            if isinstance(value, Const) or self.home.get(value) != home:
                return value
            if value not in known:
                if not in_loop or not self._is_cheaper_again(value, home, known):
                    known[value] = store(value, home)
                elif value.op is None:
                    chosen_again(self.choices[value])
                else:
                    known[value] = repeated(value.op)
            return known[value]

        for value in sorted(
            (value for value in region.free if self.home.get(value) == home), key=self.order.__getitem__
        ):
            fetch(value)
        region = region.substitute(known)
        region = replace(region, nodes=(*again.values(), *region.nodes))
        link_definitions(region)  # a checkpoint's copy of the forward sweep has a mirror of its own
        return region

    def _innermost_loop(self, home: Home | None) -> Home | None:
        while home is not None and not isinstance(self.forward[home[0]], Loop):
            home = self.parent[home[0]]
        return home

    def _is_cheaper_again(self, value: Value, home: Home, known: dict[Value, Value], depth: int = 0) -> bool:
        op = value.op
        if op is None and value in self.choices:
            return depth <= 12 and all(
                self._is_at_hand(each, home, known, depth + 1) for each in self.choices[value].free
            )
        if (
            op is None
            or len(op.results) != 1
            or op.effects.is_volatile
            or not op.effects.reads.isdisjoint(self.storage.exposed)
        ):
            return False
        if op.function in (slice, range) or (op.function is syntax.make_tuple and self._is_index(value)):
            return True
        is_view = op.rule is Role.INDEX and op.effects.allocates is None and value.type.only(ARRAY)
        numbers = value.type.only(SCALAR) and (value.type.is_integer or self.native) and op.rule is not Role.LOAD
        product = op.function is operator.pow and op.args[1].type.size in (2, 3, 4)
        is_measure = is_call(op, *LAYOUT) or (op.function is operator.getitem and is_call(op.args[0].op, *LAYOUT))
        is_cheap = (numbers or self._is_fusable(op)) and (op.function in _ARITHMETIC or product)
        if depth > 12 or not (is_view or is_measure or is_cheap or (self.native and _only_counts(op))):
            return False
        return all(self._is_at_hand(arg, home, known, depth + 1) for arg in op.args)

    def _is_fusable(self, op: Op) -> bool:
        """Whether the op makes an array that a kernel can compute element by element where it is used."""
        sites = op.result.type.sites
        is_plain = sites == {op.effects.allocates} and not self.storage.by_identity(sites)
        is_quick = op.function not in (operator.getitem, operator.truediv)
        on_numbers = all(arg.type.only(NUMBER) for arg in op.args)
        return self.native and is_plain and is_quick and on_numbers and sites.isdisjoint(self.storage.exposed)

    def _is_index(self, value: Value) -> bool:
        """A tuple with no adjoints in its slots, whose identity therefore does not matter."""
        items = value.op.args if value.op is not None else ()
        return not any(site.shared for site in value.type.sites) and not any(
            i.type.active or i.type.sites for i in items
        )

    def _is_at_hand(self, value: Value, home: Home, known: dict[Value, Value], depth: int) -> bool:
        """Whether the backward sweep can have it without recording anything more in this loop."""
        loop, own = self._innermost_loop(home), self.home.get(value)
        if isinstance(value, Const) or value in known or self._innermost_loop(own) != loop:
            return True
        if loop is not None and value is self.forward[loop[0]].regions[0].params[0]:
            return value.type.is_integer
        if value.op is not None and value.op.function in (slice, syntax.make_tuple):
            return all(self._is_at_hand(arg, home, known, depth) for arg in value.op.args)
        return self._is_cheaper_again(value, home, known, depth)

    def _measure_early(self, region: Region, home: Home) -> Region:
        def is_stored(value: Value) -> bool:
            """What a branch gives, or an inner derivative's tape, may be missing on the trips that do not read it."""
            made = value.op
            while is_call(made, syntax.same):
                made = made.args[0].op
            return self.home.get(value) == home and made is not None and made.rule is not Role.LOAD

        region, early = take_measures(region, is_stored, masks=not self.native)
        for op in early:
            self.additions[home].nodes.append(replace(op, statement=None, effects=Effects()))
            self._locate(op.results, home)
        return region

    def _extend(self, region: Region) -> Region:
        return replace(region, nodes=tuple(self._extend_node(node.map_regions(self._extend)) for node in region.nodes))

    def _with_whole_rows(self, loop: Loop) -> Loop:
        """Another mirror may have added columns that this one does not use."""
        own, every = self.replays[loop.key], self.additions[loop.mirror, 0].saved
        row = (own.get(value) or value.twin() for value in every)
        return replace(loop, regions=(replace(loop.body, params=(loop.item, *loop.carried, *row)),))

    def _extend_node(self, node: Node) -> Node:
        if isinstance(node, Loop) and node.key in self.replays:
            node = self._with_whole_rows(node)
        added = [self.additions.get((node.key, n)) for n in range(len(node.regions))]
        if not any(added) and node.key not in self.tapes:
            return node
        exports = [(n, value, twin) for n, more in enumerate(added) if more for value, twin in more.saved.items()]
        regions = tuple(
            Region(
                (*region.nodes, *(more.nodes if more else ())),
                (*region.results, *(value if arm == n else UNDEFINED for arm, value, _ in exports)),
                region.params,
            )
            for n, (region, more) in enumerate(zip(node.regions, added, strict=True))
        )
        if not isinstance(node, Loop):
            return replace(node, regions=regions, results=(*node.results, *(twin for _, _, twin in exports)))
        tape = self.tapes.get(node.key)
        return replace(
            node, regions=regions, records=tape is not None, results=(*node.results, *([tape] if tape else []))
        )
