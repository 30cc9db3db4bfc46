"""Activity analysis: which values lie on a path from a source to the target.

The graph is over values, the memory of arrays, and the fields of objects.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from s2sgrad.analysis.points_to import EVERY, Heap, array_sites
from s2sgrad.errors import Diagnostic
from s2sgrad.ir.nodes import Const, ContainerLiteral, If, Loop, Op, Region, Role, Value, merges
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import OBJECT, AllocationSite
from s2sgrad.rules.registry import Custom, Elementwise, Primitive
from s2sgrad.runtime.shadows import Field

WRITES = (Role.WRITE, Role.ADD, Role.SUBTRACT, Role.ADD_AT)
_ALL = object()
"""The field that every field of an object flows into."""


def constant_key(key: Value) -> Hashable:
    known = key.type.known
    return known.value if known is not None and type(known.value) in (int, str, Field) else EVERY


def inputs_of(op: Op) -> Sequence[Value]:
    """The arguments that an op with a registry entry, or with none, passes numbers from."""
    if isinstance(op.rule, Elementwise):
        return [arg for arg, partial in zip(op.args, op.rule.partials.values(), strict=True) if partial is not None]
    return op.args[:1] if op.rule is Role.INDEX else op.args


class Activity:
    def __init__(self, function: Region, heap: Heap, targets: Sequence[Value], *, certain: bool) -> None:
        """`certain` is false when a caller that is not in sight decides whether the targets matter."""
        self._heap = heap
        self._feeds: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._active: dict[Value, bool] = {}
        selected: list[Hashable] = []
        unseen: list[Hashable] = [
            node for site in [heap.unknown, *heap.sites.values()] if site.escaped for node in _nodes(site)
        ]
        self._tie(function.params)
        for node in function.walk():
            self._tie([*node.results, *(param for region in node.regions for param in region.params)])
            for target, source in merges(node):
                self._feeds[target].append(source)
            if isinstance(node, Loop):
                self._feeds[node.item].append(node.sequence)
            if isinstance(node, Op):
                self._tie(arg for arg in node.args if isinstance(arg, Const))
                self._add(node)
                if node.rule is Role.CALL:
                    unseen += self._whole(node.args)
                elif node.rule in (Role.INDEX, Role.WRITE) or getattr(node.rule, "selects", False):
                    selected += self._whole(node.args[:1] if isinstance(node.rule, Role) else inputs_of(node))
        goals = self._goals = self._whole(targets)
        self.certain = self._upstream(goals if certain else [], avoid=heap.unknown)
        """What surely lies on a path to the target."""
        self.possible = self._upstream([*goals, *unseen])
        self.selected = self._upstream([*selected, *unseen, *([] if certain else goals)])
        """What may have zeros in its adjoint because something did not select it."""

    def _tie(self, values: Iterable[Value]) -> None:
        """An array that is written, or found by identity, is one with its memory."""
        for value in values:
            for site in array_sites(value.type):
                self._feeds[site].append(value)
                if site.written or site.shared or (value.op is not None and value.op.rule is Role.LOAD):
                    self._feeds[value].append(site)

    def _whole(self, values: Iterable[Value]) -> list[Hashable]:
        """The values, with all that they hold."""
        values = list(values)
        held = self._heap.reachable(value.type for value in values if value.type.may_be(OBJECT))
        return [*values, *(node for site in held for node in _nodes(site))]

    def _store(self, sites: Iterable[AllocationSite], key: Hashable, source: Hashable) -> None:
        for site in sites:
            self._feeds[site, key].append(source)
            self._feeds[site, _ALL].append(source)

    def _add(self, op: Op) -> None:
        rule, feeds = op.rule, self._feeds
        if isinstance(op.function, Scoped):
            if op.results:
                feeds[op.result] += [(site, _ALL) for site in op.effects.reads]
            else:
                self._store(op.effects.writes, EVERY, op.args[0])
        elif isinstance(rule, ContainerLiteral):
            for key, item in zip(rule.keys, op.args, strict=True):
                self._store(op.result.type.sites, key, item)
        elif rule is Role.STORE:
            key = constant_key(op.args[1]) if len(op.args) == 3 else EVERY
            self._store(op.args[0].type.sites, EVERY if isinstance(key, int) and key < 0 else key, op.args[-1])
        elif rule is Role.ENTRY:
            self._store(op.args[0].type.sites, constant_key(op.args[1]), op.result)
        elif rule is Role.LOAD:
            key = constant_key(op.args[1])
            keys = [_ALL] if key is EVERY or (isinstance(key, int) and key < 0) else [key, EVERY]
            feeds[op.result] += [(site, key) for site in op.args[0].type.sites for key in keys]
        elif rule is Role.COPY:
            for site in op.args[0].type.sites:
                self._store(op.result.type.sites, EVERY, (site, _ALL))
        elif rule is Role.SHIFT:
            for site in op.args[0].type.sites:
                self._store([site], EVERY, (site, _ALL))
        elif rule in WRITES:
            for site in array_sites(op.args[0].type):
                feeds[site].append(op.args[-1])
        elif rule in (Role.INDEX, Role.SAME, Role.TAINT) or isinstance(
            rule, (Elementwise, Primitive, Custom, Diagnostic)
        ):
            inputs = op.args if rule is Role.SAME else self._whole(inputs_of(op))
            for result in op.results:
                feeds[result] += inputs
                self._store(op.effects.writes, EVERY, result)

    def _upstream(self, starts: Iterable[Hashable], avoid: Hashable = None) -> set[Hashable]:
        return set(self._search(starts, avoid))

    def _search(self, starts: Iterable[Hashable], avoid: Hashable = None) -> Iterator[Hashable]:
        pending, seen = list(starts), {avoid}
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                yield node
                pending += self._feeds.get(node, ())

    def is_inevitable(self, op: Op, sources: Iterable[Value], undecided: Sequence[If], unknown: Iterable[Op]) -> bool:
        """Whether the op lies on a path from a source to the target, whichever arms the `undecided` branches take.

        No path counts that leads through an `unknown` op, or through a write in one of those arms.
        """
        inside = [each for branch in undecided for each in branch.ops()]
        closed: set[Hashable] = {self._heap.unknown, *(result for each in unknown for result in each.results)}
        closed.update(node for each in inside for site in each.effects.writes for node in _nodes(site))
        needs = {
            result: set(arms)
            for node in undecided
            for result, *arms in zip(node.results, *(arm.results for arm in node.regions), strict=True)
        }
        readers = defaultdict(list)
        for node, feeds in self._feeds.items():
            for feed in feeds:
                readers[feed].append(node)

        def downstream(starts: Iterable[Hashable]) -> set[Hashable]:
            pending = list(starts)
            reached = set(pending)
            while pending:
                for node in readers[pending.pop()]:
                    is_merged = isinstance(node, Value) and not reached.issuperset(needs.get(node, ()))
                    if node not in reached and node not in closed and not is_merged:
                        reached.add(node)
                        pending.append(node)
            return reached

        from_source = not downstream(self._whole(sources)).isdisjoint(self._whole(op.args))
        return op not in inside and from_source and not downstream(op.results).isdisjoint(self._goals)

    def is_active(self, value: Value) -> bool:
        """Whether it may depend on a source."""
        if value not in self._active:
            self._active[value] = self._heap.is_active(value.type)
        return self._active[value]

    def needs_adjoint(self, value: Value) -> bool:
        return self.is_active(value) and (value in self.possible or value.type.may_be(OBJECT))

    def first_source(self, value: Value, sources: Sequence[Value]) -> Value | None:
        upstream = self._upstream(self._whole([value]), avoid=self._heap.unknown)
        sites = {node[0] if isinstance(node, tuple) else node for node in upstream}
        held = {source: self._heap.reachable([source.type]) for source in sources}
        return next((source for source in sources if source in upstream or not sites.isdisjoint(held[source])), None)

    @property
    def sites_upstream(self) -> set[Hashable]:
        """The arrays and objects that the target may depend on."""
        return {node[0] if isinstance(node, tuple) else node for node in self.possible}


def _nodes(site: AllocationSite) -> list[Hashable]:
    return [site, (site, _ALL)]
