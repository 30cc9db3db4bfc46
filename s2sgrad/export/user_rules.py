"""Send the rules that the user registered along with a derivative. Without them, a worker would compute another one.

A function that is pickled by value carries its own (`rules.registry.CARRIED`). This is for the ops that go by name.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from s2sgrad.export import scripts
from s2sgrad.rules.registry import REGISTRY, Custom, Entry, Standing, UsersRules, entry_for, rules_of
from s2sgrad.runtime.reach import Reach

Packed = tuple[Any, bytes | None, bool]
"""The op or its pickle; the pickle of its rules, if they have one; and whether they replaced others."""

_PICKLING_ERRORS = (pickle.PicklingError, AttributeError, TypeError)
_MISSING_HERE = (ImportError, AttributeError)


def packed(function: Any, *, by_value: bool) -> list[Packed]:
    """A callable object must stay the one that the function holds, so it goes in the function's own pickle."""
    found: list[Packed] = []
    for entry, standing in REGISTRY.registered():
        op: Any = entry.op
        if standing is Standing.IMPORTED:
            continue
        if by_value and not hasattr(op, "__code__") and id(op) in Reach([function], (), (), ()).held:
            found.append((op, _dumped(rules_of(entry)), standing is Standing.OVERRIDING))
        elif hasattr(op, "__name__"):
            with contextlib.suppress(*_PICKLING_ERRORS):
                found.append((pickle.dumps(op), _dumped(rules_of(entry)), standing is Standing.OVERRIDING))
    return found


def _dumped(rules: UsersRules) -> bytes | None:
    with contextlib.suppress(*_PICKLING_ERRORS):
        return scripts.by_value("<rules>", rules) or pickle.dumps(rules)
    return None


def adopt(received: Iterable[Packed]) -> None:
    """This process keeps the rules that it registered itself, unless the sender had overridden those of an import."""
    for op, rules, overrides in _importable(received):
        entry: Entry = Custom(op=op)  # with no rule, it is an error to differentiate the op
        with contextlib.suppress(*_MISSING_HERE):
            entry = entry if rules is None else entry_for(op, pickle.loads(rules))
        standing = REGISTRY.standing_of(op)
        is_news = standing is Standing.RECEIVED and _last_received.get(id(op)) != rules
        if standing is None or is_news or (overrides and standing is Standing.IMPORTED):
            REGISTRY.replace(entry, Standing.RECEIVED)
            _last_received[id(op)] = rules


_last_received: dict[int, bytes | None] = {}


def _importable(received: Iterable[Packed]) -> Iterator[Packed]:
    """An op that this process cannot import is one that the function does not call here."""
    for op, rules, overrides in received:
        try:
            found = pickle.loads(op) if isinstance(op, bytes) else op
        except _MISSING_HERE:
            continue
        yield found, rules, overrides
