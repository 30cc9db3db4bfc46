"""Name the value of a path that gives none, in code that will be differentiated again.

    if c: y = f(x)          if c: y = f(x)
    else: y = None    ->    else: y = unset

The emitter would write `None` there, which the next derivative would take for a value.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from s2sgrad.ir.nodes import UNDEFINED, Const, If, Loop, Node, Region, Try, Value
from s2sgrad.runtime.python import Unset


def name_missing_values(region: Region) -> Region:
    def named(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Const(Unset.UNSET, name="unset") if value is UNDEFINED else value for value in values)

    def rewrite(node: Node) -> Any:
        node = node.map_regions(name_missing_values)
        if isinstance(node, Loop):
            return replace(node, args=(*node.args[:2], *named(node.initial)))
        if isinstance(node, (If, Try)):
            return replace(node, regions=tuple(replace(arm, results=named(arm.results)) for arm in node.regions))
        return node

    return replace(region, nodes=tuple(map(rewrite, region.nodes)))
