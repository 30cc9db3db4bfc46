"""How surely a source reaches a value, and what stands in its way. `explain.connections` finds it out."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from s2sgrad.errors import Origin


class Connected(enum.StrEnum):
    NEVER = "never"
    SOMETIMES = "on some paths"
    ALWAYS = "always"


class Cause(enum.StrEnum):
    UNUSED = "never used"
    REBOUND = "rebound"
    STOPPED = "stop_gradient"
    NO_GRADIENT = "no_gradient"
    NOT_A_FLOAT = "integer or string"
    ASSIGNED = "written to a Variable"
    REPLACED = "Variable replaced"
    NOT_WATCHED = "not watched"
    NOT_TRAINABLE = "not trainable"
    NOT_RECORDED = "not recorded"
    BRANCH = "branch"
    EMPTY_LOOP = "empty loop"
    RUN_TIME = "decided at run time"


@dataclass(frozen=True)
class Reason:
    cause: Cause
    why: str
    origin: Origin | None


@dataclass(frozen=True)
class Link:
    """A connection from a source to a value. One that is `NEVER` connected would be, but for its `reason`."""

    connected: Connected = Connected.ALWAYS
    reason: Reason | None = None
    path: tuple[frozenset[Hashable], ...] | None = None
    """If the value is the source or holds it: for each step down to the source, the keys that take it."""
    arms: frozenset[tuple[Hashable, bool]] = frozenset()
    """The outcomes of conditions under which it is sure."""
    witness: object = None
    """The key of a loop that goes over the source's container, and so is not empty if the source exists."""

    @property
    def rank(self) -> int:
        return _RANKS[self.connected]

    def at_most(self, connected: Connected, reason: Reason | None) -> Link:
        if self.rank <= _RANKS[connected]:
            return self
        return replace(self, connected=connected, reason=reason, arms=frozenset())


_RANKS = {connected: rank for rank, connected in enumerate(Connected)}
Links = dict[Hashable, Link]
"""The links to one value, by the label of the source."""


def joined(all_links: Iterable[Links]) -> Links:
    """The links to a value that is made from all of these."""
    total: Links = {}
    for links in all_links:
        for label, link in links.items():
            total[label] = _stronger(total[label], link) if label in total else link
    return total


def _stronger(first: Link, second: Link) -> Link:
    if not first.connected == second.connected == Connected.SOMETIMES:
        return second if second.rank > first.rank else first
    arms = first.arms | second.arms
    if any((condition, not outcome) in arms for condition, outcome in arms):
        return Link(path=first.path)
    return replace(first, arms=arms)


def either(first: Links, second: Links, reason: Reason, condition: Hashable = None) -> Links:
    """The links to a value that is the first if the `condition` holds, and otherwise the second."""
    merged: Links = {}
    for label in first | second:
        a, b = first.get(label), second.get(label)
        strong, weak = (a, b) if b is None or (a is not None and a.rank >= b.rank) else (b, a)
        assert strong is not None
        if strong.connected != Connected.ALWAYS or (weak is not None and weak.connected == Connected.ALWAYS):
            merged[label] = strong
            continue
        why = weak.reason if weak is not None and weak.connected == Connected.SOMETIMES else reason
        arms = frozenset({(condition, strong is a)} if condition is not None else ())
        merged[label] = replace(strong, connected=Connected.SOMETIMES, reason=why, arms=arms)
    return merged


def at_most(links: Links, connected: Connected, reason: Reason) -> Links:
    return {label: link.at_most(connected, reason) for label, link in links.items()}
