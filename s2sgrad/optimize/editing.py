"""Small tools that passes share for finding, making and replacing nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from s2sgrad.ir.nodes import PURE, Effects, Node, Op, Region, Value
from s2sgrad.ir.types import Type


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
    """With each node whose key is given replaced by a run of nodes, at any depth."""
    nodes: list[Node] = []
    for node in region.nodes:
        if node.key in replacements:
            nodes += replacements[node.key]
        else:
            nodes.append(node.map_regions(lambda inner: spliced(inner, replacements)))
    return replace(region, nodes=tuple(nodes))


def is_call(node: Node | None, *functions: Any) -> bool:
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
        self.nodes.append(op)
        return op

    def make(self, function: Any, args: Sequence[Value], type: Type, name: str | None = None, **details: Any) -> Value:
        return self.do(function, *args, results=(Value(type, name),), **details).result
