"""Compile a large package in pieces, each when a call first reaches it.

A function is first tried whole. Past a limit it starts again, and each piece then takes only so much code.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from s2sgrad.ir.nodes import Value
from s2sgrad.runtime.provenance import in_library
from s2sgrad.specialize.core.setting import Revised
from s2sgrad.specialize.core.specializer import Specializer

_MOST_NODES, _MOST_TYPED_NODES = 6500, 9000
"""Over all passes; but in one pass for code in which every type is known, which settles soon and has most to lose."""
_FULL_PIECE, _CROWDED_PIECE = 500, 1500
_WORTH_WAITING, _WORTH_WAITING_IF_CROWDED = 60, 10
"""Shorter code than this, in steps or nodes, costs less to compile at once."""


@dataclass
class _Laziness:
    """The decision, for all the pieces of a derivative."""

    is_on: bool = False


@dataclass
class Effort:
    """What the earlier passes over this function have built."""

    nodes: int = 0


def is_on(s: Specializer) -> bool:
    decision = s.request.unit.notes.of(_Laziness)
    in_all = s.setting.decisions.of(Effort).nodes + s.added
    is_too_large = s.added > _MOST_TYPED_NODES or (s.heap.unknown.active and in_all > _MOST_NODES)
    if not decision.is_on and is_too_large and s.is_in_installed_code and not s.is_taping:
        decision.is_on = True
        raise Revised
    return decision.is_on


def is_crowded(s: Specializer) -> bool:
    return s.setting.waiting.setdefault(s.point("crowded"), s.added > _CROWDED_PIECE)


def waits(s: Specializer, size: int, *, is_cheap_to_leave: bool) -> bool:
    """Whether the code at this point is left for later. The answer stays the same, or the types would not settle."""
    least = _WORTH_WAITING_IF_CROWDED if is_crowded(s) else _WORTH_WAITING
    is_worth_it = size > least and (is_cheap_to_leave or s.added > _FULL_PIECE)
    return s.setting.waiting.setdefault(s.point("waits"), is_worth_it)


def holds_own_object(s: Specializer, values: Iterable[Value]) -> bool:
    """An object that is handed over loses the types of its fields."""
    sites = s.heap.reachable(value.type for value in values)
    return not all(site.escaped or site.is_packages or in_library(site.cls or object) for site in sites)
