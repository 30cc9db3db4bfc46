"""Questions that several passes ask about an op or a value."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from s2sgrad.ir import editing
from s2sgrad.ir.editing import Run
from s2sgrad.ir.nodes import Effects, Op, Region, Value, merges
from s2sgrad.ir.types import ARRAY, AllocationSite
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime import numbers
from s2sgrad.runtime.nests import snapshot


def elementwise_entry(op: Op) -> Elementwise | None:
    entries = REGISTRY.find(op.function)
    entry = entries[0] if entries else None
    return entry if isinstance(entry, Elementwise) and len(op.args) == len(entry.partials) else None


def saved_copy(run: Run, value: Value, name: str | None = None, site: AllocationSite | None = None) -> Value:
    """A snapshot of a number or an array."""
    site, name = site or AllocationSite(np.ndarray), name or (value.name and f"{value.name}_saved")
    effects = Effects(reads=value.type.sites, allocates=site)
    return run.make(snapshot, [value], replace(value.type, sites=frozenset({site})), name, effects=effects)


class MissingAdjoints:
    """An adjoint that nothing has reached is a plain 0.0, whatever its type says. These are the ones that may be."""

    def __init__(self, function: Region) -> None:
        self.maybe_zero: set[Value] = set()
        for node in function.walk():
            if not editing.is_backward(node):
                continue
            if not isinstance(node, Op):
                self.maybe_zero.update(target for target, _ in merges(node))
            elif not any(map(self.is_array, node.args)) and node.function not in (numbers.spread, np.zeros):
                self.maybe_zero.update(node.results)

    def is_array(self, value: Value) -> bool:
        return value.type.only(ARRAY) and value not in self.maybe_zero


def holds(value: Value, *dtypes: type) -> bool:
    """Whether its numbers are surely of one of these classes, and of the same one on every path."""
    return any(value.type.dtypes == frozenset({dtype}) for dtype in dtypes)
