"""Read many objects at once, for the guard on a tree or a long list. No Python code runs for each object."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import chain, compress, repeat
from typing import Any

from s2sgrad.guards.parts import HOLDERS, items, part
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.provenance import attributes_of, is_plain
from s2sgrad.runtime.shadows import Field

_PLAIN_LOOKUPS = (list.__getitem__, tuple.__getitem__)
_PLAIN_ITERATORS = tuple(cls.__iter__ for cls in SEQUENCES)
"""A subclass that keeps these, as a named tuple does, is read like its base."""


def of_class(values: Iterable[Any], cls: type) -> list[Any]:
    values = list(values)
    return list(compress(values, map(operator.is_, map(type, values), repeat(cls))))


def column(holders: Sequence[Any], key: Hashable) -> list[Any]:
    """`part` of each of these, which are of one class."""
    cls = type(holders[0]) if holders else object
    with contextlib.suppress(LookupError, TypeError):
        if type(key) is not Field and (cls is dict or getattr(cls, "__getitem__", None) in _PLAIN_LOOKUPS):
            return list(map(operator.itemgetter(key), holders))
        if type(key) is Field and not issubclass(cls, HOLDERS) and cls.__dictoffset__:
            return list(map(operator.itemgetter(str(key)), map(object.__getattribute__, holders, repeat("__dict__"))))
    return [part(holder, key) for holder in holders]


def all_items(holders: Sequence[Any]) -> list[Any]:
    """The `items` of each of these, which are of one class."""
    is_plain_sequence = bool(holders) and getattr(type(holders[0]), "__iter__", None) in _PLAIN_ITERATORS
    return list(chain.from_iterable(holders if is_plain_sequence else map(items, holders)))


def relatives(root: Any, keys: Collection[Field] | None) -> list[Any]:
    """The objects and containers to which items and these attributes lead, the root included. `None` is for all."""
    found: dict[int, Any] = {}
    generation = [root]
    while generation:
        held: list[Any] = []
        for cls in set(map(type, generation)):
            if cls not in HOLDERS and is_plain(cls):
                alike = of_class(generation, cls)
                new = dict(zip(map(id, alike), alike, strict=True))
                for known in found.keys() & new:
                    del new[known]
                found.update(new)
                held += _held_by(list(new.values()), cls, keys)
        generation = held
    return list(found.values())


def _held_by(holders: Sequence[Any], cls: type, keys: Collection[Field] | None) -> list[Any]:
    held = all_items(holders) if issubclass(cls, (*SEQUENCES, dict)) else []
    if keys is None:
        names = {*dir(cls), *(name for each in holders for name in attributes_of(each) or ())}
        keys = [Field(name) for name in sorted(names - {"__dict__", "__weakref__"}, key=str)]
    for key in keys if cls not in (*SEQUENCES, dict) else ():
        held += column(holders, key)
    return held
