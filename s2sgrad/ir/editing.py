"""Small tools that passes share for finding, making and replacing nodes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, Const, Effects, If, Loop, Node, Op, Region, Try, Value, defining
from s2sgrad.ir.types import ARRAY, Type


def regions_of(function: Region) -> Iterator[Region]:
    """The function and every region in it, each before those inside it."""
    yield function
    for node in function.walk():
        yield from node.regions


def defined_in(nodes: Iterable[Node]) -> set[Value]:
    """The values that these nodes define, at any depth."""
    values: set[Value] = set()
    for node in Region(tuple(nodes)).walk():
        values.update(node.results, *(region.params for region in node.regions))
    return values


def spliced(region: Region, replacements: Mapping[object, Sequence[Node]]) -> Region:
    """The region with each node whose key is given replaced by a run of nodes, at any depth."""
    nodes: list[Node] = []
    for node in region.nodes:
        if node.key in replacements:
            nodes += replacements[node.key]
        else:
            nodes.append(node.map_regions(lambda inner: spliced(inner, replacements)))
    return replace(region, nodes=tuple(nodes))


def copy_of(region: Region, names: Mapping[Value, Value] | None = None) -> Region:
    """The region with keys and values of its own, which reads the values that `names` give in place of others."""
    own = dict(names or {})

    def copied(region: Region) -> Region:
        own.update((param, param.twin()) for param in region.params)
        nodes = []
        for node in region.nodes:
            own.update((result, result.twin()) for result in node.results)
            args, results = (tuple(own.get(each, each) for each in values) for values in (node.args, node.results))
            nodes.append(defining(replace(node.map_regions(copied), args=args, results=results, key=object())))
        results, params = (tuple(own.get(each, each) for each in values) for values in (region.results, region.params))
        return Region(tuple(nodes), results, params)

    return copied(region)


def is_call(node: Node | None, *functions: Any) -> TypeGuard[Op]:
    return isinstance(node, Op) and node.function in functions


def is_backward(node: Node) -> bool:
    return node.statement is not None and node.statement.undone


class Run:
    """Nodes in the making, which stand for the same line of the user's as `model`."""

    def __init__(self, model: Node) -> None:
        self.nodes: list[Node] = []
        self.origin, self.statement = model.origin, model.statement

    def do(self, function: Any, *args: Value, effects: Effects = PURE, **details: Any) -> Op:
        op = Op(function=function, args=args, effects=effects, origin=self.origin, statement=self.statement, **details)
        self.nodes.append(defining(op))
        return op

    def make(self, function: Any, args: Sequence[Value], type: Type, name: str | None = None, **details: Any) -> Value:
        return self.do(function, *args, results=(Value(type, name),), **details).result


def renamed(region: Region, names: Mapping[Value, Value]) -> Region:
    """The region without the ops that give these values, and with each read as the value that it maps to."""

    if not names:
        return region

    def resolved(value: Value) -> Value:
        while value in names:
            value = names[value]
        return value

    final = {old: resolved(old) for old in names}
    for old, new in final.items():
        new.name = new.name if isinstance(new, Const) else new.name or old.name
    return spliced(region, {old.op.key: [] for old in names if old.op is not None}).substitute(final)


def count_uses(function: Region) -> Counter[Value]:
    uses = Counter(function.results)
    for node in function.walk():
        uses.update([*node.args, *(result for region in node.regions for result in region.results)])
    return uses


def index_items(index: Value) -> tuple[Value, ...]:
    return index.op.args if index.op is not None and index.op.function is syntax.make_tuple else (index,)


def is_new_axis(op: Op | None) -> bool:
    """Whether it is `a[..., None]` or the like, which keeps every element."""
    if op is None or op.function is not operator.getitem or not op.args[0].type.only(ARRAY):
        return False
    return all(isinstance(item, Const) and item.value in (None, ..., slice(None)) for item in index_items(op.args[1]))


def followed_by(region: Region, additions: Mapping[object, Sequence[Node]]) -> Region:
    """The region with more nodes after each node whose key is given, at any depth."""
    if not additions:
        return region
    nodes = (node.map_regions(lambda inner: followed_by(inner, additions)) for node in region.nodes)
    return replace(region, nodes=tuple(each for node in nodes for each in (node, *additions.get(node.key, ()))))


def preceded_by(region: Region, additions: Mapping[object, Sequence[Node]]) -> Region:
    """The region with more ops before each op whose key is given."""
    changes = {op.key: [*additions[op.key], op] for op in region.ops() if op.key in additions}
    return spliced(region, changes) if changes else region


def recorders_in(function: Region) -> dict[Value, Loop]:
    """The loop that records each tape, under every name that branches and other tapes give that tape."""
    recorders: dict[Value, Loop] = {}

    def pass_on(targets: Sequence[Value], sources: Sequence[Value]) -> None:
        pairs = zip(targets, sources, strict=True)
        recorders.update({target: recorders[source] for target, source in pairs if source in recorders})

    def follow(region: Region) -> None:
        for node in region.nodes:
            if isinstance(node, Loop) and node.tape in recorders and node.replayed:
                pass_on(node.replayed, recorders[node.tape].recorded)
            for inner in node.regions:
                follow(inner)
                if isinstance(node, (If, Try)):
                    pass_on(node.results, inner.results)
            if isinstance(node, Loop) and node.records:
                recorders[node.results[-1]] = node

    follow(function)
    return recorders
