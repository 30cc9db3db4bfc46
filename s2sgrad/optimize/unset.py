"""Fill in what a path lacks, in code that will be compiled again.

    if c: y = f(x); d_w = g(x)          if c: y = f(x); d_w = g(x)
    else: y = None; d_w = 0.0     ->    else: y = unset; d_w = np.zeros(w.shape)

The next derivative would take that `None` for a value, and could not tell the rank of that adjoint.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.ir.editing import Run
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, If, Loop, Missing, Node, Region, Try, Value, merges
from s2sgrad.ir.types import ARRAY, AllocationSite
from s2sgrad.runtime.numbers import zeros_for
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


def fill_missing_adjoints(function: Region) -> Region:
    """This comes before the sweeps are linked, which then brings each shape to where it is needed."""
    undefined: set[Value] = {UNDEFINED}
    pairs = [pair for node in function.walk() for pair in merges(node)]
    while found := {target for target, source in pairs if source in undefined} - undefined:
        undefined |= found

    def filled(values: tuple[Value, ...], run: Run) -> tuple[Value, ...]:
        arrays = [each.array if isinstance(each, Missing) else None for each in values]
        return tuple(
            _zeros_for(array, run)
            if array and array.type.only(ARRAY) and array.type.rank and array not in undefined
            else value
            for value, array in zip(values, arrays, strict=True)
        )

    def rewrite(region: Region, parent: Node) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            run = Run(node)
            node = node.map_regions(partial(rewrite, parent=node))
            node = replace(node, args=filled(node.args, run)) if isinstance(node, Loop) else node
            nodes += [*run.nodes, node]
        results = filled(region.results, run := Run(parent))
        return Region((*nodes, *run.nodes), results, region.params)

    return rewrite(function, Node())


def _zeros_for(array: Value, run: Run) -> Value:
    site = AllocationSite(np.ndarray)
    type = replace(array.type, sites=frozenset({site}), active=False)
    maker = zeros_for if array.type.may_be_exact else np.zeros_like
    return run.make(maker, [array], type, effects=Effects(allocates=site))
