"""Without arguments to look at, tell the scalars by their use: what `math.log` or an `if` is given must be one."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from s2sgrad.ir.nodes import Const, Op, Region, Value, merges
from s2sgrad.ir.types import NUMBER, SCALAR
from s2sgrad.rules.registry import REGISTRY, Elementwise


def narrow_to_scalars(function: Region) -> None:
    """Narrow types in place. A broadcast or a merge is a scalar exactly when all that goes into it is."""
    inputs: dict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for node in function.walk():
        for target, source in merges(node):
            inputs[target].append(source)
        if isinstance(node, Op) and node.results:
            if any(isinstance(entry, Elementwise) for entry in REGISTRY.find(node.function)):
                inputs[node.result] += node.args
                pending += node.args if node.result.type.shape == () else ()
            elif node.function in (bool, float, range):
                pending += node.args

    while pending:
        if _is_open(value := pending.pop()):
            _narrow(value)
            pending += inputs.get(value, ())

    readers: dict[Value, list[Value]] = defaultdict(list)
    for value, sources in inputs.items():
        for source in sources:
            readers[source].append(value)
    hopeful = {value for value in inputs if _is_open(value)}
    pending = [value for value in readers if value not in hopeful and value.type.kinds and value.type.shape != ()]
    while pending:
        spoiled = hopeful.intersection(readers.get(pending.pop(), ()))
        hopeful -= spoiled
        pending += spoiled
    for value in hopeful:
        _narrow(value)


def _is_open(value: Value) -> bool:
    unknown = value.type.kinds == NUMBER and value.type.shape is None and not isinstance(value, Const)
    return unknown and not any(site.written or site.shared for site in value.type.sites)


def _narrow(value: Value) -> None:
    value.type = replace(value.type, kinds=SCALAR, shape=(), sites=frozenset())
