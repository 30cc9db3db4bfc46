"""Tell what kind of value something is from how it is used: `x[i]` takes an array, and `math.log(x)` a number.

A use counts if it follows the definition directly or in loops, and not in a branch.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import index_items
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import SCALAR
from s2sgrad.rules.registry import REGISTRY, Elementwise

_SUBSCRIPTS = (operator.getitem, operator.setitem, syntax.add_item, syntax.subtract_item)


def arrays(function: Region) -> set[Value]:
    def operands(op: Op) -> Iterable[Value]:
        if op.function in _SUBSCRIPTS and any(map(_takes_an_axis, index_items(op.args[1]))):
            return op.args[:1]
        return op.args if op.function in (len, operator.matmul) else ()

    return _required(function, operands, lambda op: op.args if op.function == syntax.Method("copy") else ())


def scalars(function: Region) -> set[Value]:
    """A broadcast is a number only if all that goes into it is."""

    def operands(op: Op) -> Iterable[Value]:
        takes_numbers = op.function in (bool, float, range) or getattr(op.function, "__module__", None) == "math"
        return op.args if takes_numbers else ()

    def behind(op: Op) -> Iterable[Value]:
        return op.args if any(isinstance(entry, Elementwise) for entry in REGISTRY.find(op.function)) else ()

    return _required(function, operands, behind)


def integers(function: Region) -> set[Value]:
    def behind(op: Op) -> Iterable[Value]:
        return op.args if op.function in (operator.add, operator.sub, operator.mul, operator.floordiv) else ()

    return _required(function, lambda op: op.args if op.function is range else (), behind)


def _takes_an_axis(item: Value) -> bool:
    return item.type.cls is slice or (item.type.only(SCALAR) and item.type.is_integer)


def _required(
    function: Region, operands: Callable[[Op], Iterable[Value]], behind: Callable[[Op], Iterable[Value]]
) -> set[Value]:
    """The `operands` of each op are of the kind, and so is what lies `behind` a result that is."""
    found: set[Value] = set()

    def visit(region: Region) -> None:
        nodes = list(_sure_to_run(region))
        sources: dict[Value, list[Value]] = defaultdict(list)
        own = set(region.params)
        for node in nodes:
            own.update(node.results)
            if isinstance(node, Loop):
                own.update(node.body.params)
                for carried, initial in zip(node.carried, node.initial, strict=True):
                    sources[carried].append(initial)
            elif isinstance(node, Op) and len(node.results) == 1:
                sources[node.result] += node.args if node.function is syntax.same else behind(node)
            else:
                for inner in node.regions:
                    visit(inner)
        pending = [value for node in nodes if isinstance(node, Op) for value in operands(node)]
        while pending:
            if (value := pending.pop()) in own and value not in found and not isinstance(value, Const):
                found.add(value)
                pending += sources[value]

    visit(function)
    return found


def _sure_to_run(region: Region) -> Iterator[Node]:
    for node in region.nodes:
        yield node
        if isinstance(node, Loop):
            yield from _sure_to_run(node.body)
