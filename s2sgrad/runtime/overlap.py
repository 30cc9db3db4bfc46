"""Arguments that share memory. Generated code assumes that what it writes, or finds by identity, has one name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, Watch, fill, parts_of, rebuild
from s2sgrad.runtime.shadows import Field, detached, owner

_ATOMS = frozenset({float, int, bool, complex, str, type(None), np.float64, np.float32, np.int64})


def holders(value: Any, _within: tuple[int, ...] = ()) -> Iterator[Any]:
    """The arrays and containers in a nest, once for each path to them that is no cycle."""
    if isinstance(value, np.ndarray):
        yield value
    elif type(value) in (list, tuple) and _ATOMS.issuperset(map(type, value)):
        yield from (
            [value]
            if type(value) is list or any(isinstance(item, (float, complex, np.inexact)) for item in value)
            else []
        )
    elif id(value) not in _within and (parts := parts_of(value)):
        yield value
        for part in parts.values():
            yield from holders(part, (*_within, id(value)))


def overlapping(watched: Iterable[Any], others: Iterable[Any]) -> set[int]:
    """The ids of those `watched` arrays and containers that share memory with any other of either kind."""
    groups: dict[int, list[Any]] = {}
    found: set[int] = set()
    for is_watched, values in ((True, watched), (False, others)):
        for value in values:
            is_array = isinstance(value, np.ndarray)
            base = owner(value) if is_array and value.base is not None else value
            key = id(base if not is_array or base.base is None else getattr(base.base, "obj", base.base))
            for other in groups.get(key, ()):
                if not is_array or np.shares_memory(value, other):
                    found.update((id(other), id(value)) if is_watched else (id(other),))
            if is_watched:
                groups.setdefault(key, []).append(value)
                if is_array and value.base is not None and 0 in value.strides and value.size > 1:
                    found.add(id(value))
    return found


def call_apart(call: Callable[[list[Any]], Any], args: Sequence[Any], sources: Iterable[int], shared: set[int]) -> Any:
    """Call with a stand-in for each `shared` part of the sources, so that each position has its own partial.

    Containers on the way to such a part are copied, and what the call does to the copies is done to the originals.
    """
    copies: list[tuple[Any, Any, Watch]] = []
    originals: dict[int, Any] = {}

    def stand_in(nest: Nest, inside: bool) -> Any:
        inside = inside or id(nest.value) in shared
        if isinstance(nest.value, np.ndarray) and inside:
            made = nest.value.copy() if 0 in nest.value.strides else detached(nest.value)
        elif nest.parts is None:
            return nest.value
        else:
            parts = {key: stand_in(part, inside) for key, part in nest.parts.items()}
            if not inside and all(parts[key] is part.value for key, part in nest.parts.items()):
                return nest.value
            made = rebuild(nest.value, parts)
        if inside:
            watches.append(Watch(nest.value, made))
        elif not isinstance(made, tuple):
            copies.append((nest.value, made, Watch(made)))
        originals[id(made)] = made, nest.value
        return made

    watches: list[Watch] = []
    positions = set(sources)
    apart = [stand_in(Nest(arg), False) if position in positions else arg for position, arg in enumerate(args)]
    try:
        result = call(apart)
    finally:
        for original, made, watch in copies:
            if watch.changed():
                parts = {key: originals.get(id(part), (0, part))[1] for key, part in (parts_of(made) or {}).items()}
                _overwrite(original, parts)
    if any(watch.changed() for watch in watches):
        raise Refusal(
            "a source shares memory with another argument or a global, and the function writes to it",
            "Each position gets its own partial derivative, which a write through the other name would mix up. "
            "Pass a copy in one of the two positions.",
        )
    return result


def _overwrite(container: Any, parts: dict[Any, Any]) -> None:
    for key in parts_of(container) or ():
        if type(key) is Field and key not in parts:
            object.__delattr__(container, key)
    if hasattr(type(container), "clear") and hasattr(type(container), "__setitem__"):
        container.clear()
    fill(container, parts)
