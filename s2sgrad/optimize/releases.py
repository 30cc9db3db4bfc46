"""Delete the variables of a checkpointed stretch when it ends. Python would keep their arrays until the return.

y = np.tanh(x); z = y * y     # a stretch   ->   y = np.tanh(x); z = y * y; del y
return z.sum()                                   return z.sum()
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import count_uses, is_call
from s2sgrad.ir.nodes import Closure, Node, Region, Value
from s2sgrad.ir.types import ARRAY


def release_dead_arrays(function: Region, *, wanted: bool) -> Region:
    """Give each empty `release` its variables, and drop those that get none. Unless `wanted`, none gets any."""
    if not any(op.function is syntax.release for op in function.ops()):
        return function
    return _filled(function, count_uses(function), wanted)


def _filled(region: Region, uses: Counter[Value], wanted: bool) -> Region:
    last_use = {value: position for position, node in enumerate(region.nodes) for value in node.free}
    kept = {*region.results, *(value for node in region.nodes if isinstance(node, Closure) for value in node.free)}
    held: list[Value] = []
    nodes: list[Node] = []
    for position, node in enumerate(region.nodes):
        if not is_call(node, syntax.release):
            nodes.append(node.map_regions(lambda inner: _filled(inner, uses, wanted)))
            held += [value for value in node.results if value not in kept and _has_variable(value, uses)]
        elif dead := [value for value in held if wanted and last_use[value] < position]:
            nodes.append(replace(node, args=tuple(dead)))
            held = [value for value in held if value not in dead]
    return replace(region, nodes=tuple(nodes))


def _has_variable(value: Value, uses: Counter[Value]) -> bool:
    """Anything else is written into the expression that uses it."""
    is_large = value.type.may_be(ARRAY) or (value.op is None and value.type.cls is list)
    return is_large and uses[value] >= (1 if value.name else 2)
