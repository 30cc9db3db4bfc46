"""Arguments that share memory. Generated code assumes that what it writes, or finds by identity, has one name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, Watch, fill, parts_of, rebuild
from s2sgrad.runtime.provenance import attributes_of
from s2sgrad.runtime.shadows import Field, detached, is_detached, owner

_ATOMS = frozenset({float, int, bool, complex, str, type(None), np.float64, np.float32, np.int64})
_MOST_PAIRED = 4


def holders(nest: Any) -> Iterator[Any]:
    """The arrays and containers in a nest. One to which several paths lead, other than cycles, comes more than once."""
    path: dict[int | None, Iterator[Any]] = {None: iter([nest])}
    visits: dict[int, int] = {}
    while path:
        value = next(next(reversed(path.values())), path)
        if value is path:
            path.popitem()
        elif isinstance(value, np.ndarray):
            yield value
        elif type(value) in (list, tuple) and _ATOMS.issuperset(map(type, value)):
            if type(value) is list or any(isinstance(item, (float, complex, np.inexact)) for item in value):
                yield value
        elif id(value) not in path and visits.get(id(value), 0) < 2 and (parts := parts_of(value)):
            visits[id(value)], path[id(value)] = visits.get(id(value), 0) + 1, iter(parts.values())
            yield value


def overlapping(watched: Iterable[Any], others: Iterable[Any]) -> set[int]:
    """The ids of those `watched` arrays and containers that share memory with any other of either kind."""
    watched = list(watched)
    found = {id(value) for value in watched if isinstance(value, np.ndarray) and _repeats_elements(value)}
    for own, rest in _neighbours(watched, others):
        found.update(_sharing(own, [*own, *rest], 2))
    return found


def shared_with(watched: Sequence[Any], others: Iterable[Any]) -> set[int]:
    """The ids of those `watched` arrays and containers that share memory with one of the `others`."""
    return {each for own, rest in _neighbours(watched, others) for each in _sharing(own, rest, 1)}


def _neighbours(watched: Sequence[Any], others: Iterable[Any]) -> list[tuple[list[Any], list[Any]]]:
    """Groups of the two kinds, such that nothing shares memory with a member of another group."""
    keys = [[(_origin(value), value) for value in values] for values in (watched, others)]
    is_lent = any(key is None for keyed in keys for key, _ in keyed)  # such memory may be that of any array
    groups: dict[int | None, tuple[list[Any], list[Any]]] = {}
    for side, keyed in enumerate(keys):
        for key, value in keyed:
            joins = is_lent and isinstance(value, np.ndarray) and not is_detached(value)
            groups.setdefault(None if joins else key, ([], []))[side].append(value)
    return [(own, rest) for own, rest in groups.values() if own and len(own) + len(rest) > 1]


def _origin(value: Any) -> int | None:
    """The id of what owns the memory. `None` if that is no array, as for a file or a buffer of C's."""
    if not isinstance(value, np.ndarray):
        attributes = attributes_of(value)
        return id(value if attributes is None else attributes)  # `vars(value)` may be another of the containers
    base = value if value.base is None else owner(value)
    return id(base) if base.base is None or is_detached(base) else None


def _sharing(own: Sequence[Any], among: Sequence[Any], least: int) -> Iterable[int]:
    """The ids of those of `own` with an element that is in at least so many of `among`."""
    if not isinstance(own[0], np.ndarray):
        return map(id, own) if len(among) >= least else ()
    if min(len(own), len(among)) <= _MOST_PAIRED:
        return [id(each) for each in own if sum(np.shares_memory(each, other) for other in among) >= least]
    found = []
    for run in _runs([*own, *among]):
        first = len(own)
        found += _crowded([own[n] for n in run if n < first], [among[n - first] for n in run if n >= first], least)
    return found


def _runs(arrays: Sequence[Any]) -> list[list[int]]:
    """The positions of the arrays, in groups whose ranges of addresses meet."""
    runs: list[list[int]] = []
    end = 0
    for (low, high), position in sorted((byte_bounds(array), n) for n, array in enumerate(arrays) if array.size):
        if low >= end:
            runs.append([])
        runs[-1].append(position)
        end = max(end, high)
    return runs


def _crowded(own: Sequence[Any], among: Sequence[Any], least: int) -> list[int]:
    """What `_sharing` finds, but by counting the users of each byte, since the columns of a matrix all lie in one
    range.
    """
    if not own or len(among) < least:
        return []
    lows, highs = zip(*map(byte_bounds, [*own, *among]), strict=True)
    start = min(lows)
    users = np.zeros(max(highs) - start, np.uint8)

    def bytes_of(array: Any) -> Any:
        return np.ndarray(
            (*array.shape, array.itemsize), np.uint8, users, array.ctypes.data - start, (*array.strides, 1)
        )

    for array in among:
        counts = bytes_of(array)
        counts[...] = np.minimum(counts + 1, least)
    return [id(array) for array in own if bytes_of(array).max() >= least]


def _repeats_elements(array: Any) -> bool:
    """Whether two indices may lead to one element, as in a broadcast or a sliding window."""
    if array.flags.forc:
        return False
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return True
        extent += stride * (length - 1)
    return False


def aliased(watched: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether any of `watched` is `overlapping`. Adjoints must then find the memory by its owner, and as floats."""
    if not overlapping(watched, others):
        return False
    kinds: dict[tuple[int, bool], list[Any]] = {}
    for array in (*watched, *others):
        if isinstance(array, np.ndarray):
            kinds.setdefault((id(owner(array)), array.dtype.kind in "fc"), []).append(array)
    for kind, own in kinds.items():
        if kind[1] and shared_with(own, (each for other, rest in kinds.items() if other != kind for each in rest)):
            raise Refusal(
                "two arrays share memory through a buffer or a reinterpreted view, and the function writes to one",
                "Make one a plain view of the other, or pass a copy.",
            )
    return True


def call_apart(call: Callable[[list[Any]], Any], args: Sequence[Any], sources: Iterable[int], shared: set[int]) -> Any:
    """Call with a stand-in for each `shared` part of the sources, so that each position has its own partial.

    Containers on the way to such a part are copied, and what the call does to the copies is done to the originals.
    """
    copies: list[tuple[Any, Any, Watch]] = []
    originals: dict[int, Any] = {}

    def stand_in(nest: Nest, inside: bool) -> Any:
        inside = inside or id(nest.value) in shared
        if isinstance(nest.value, np.ndarray) and inside:
            made = nest.value.copy() if _repeats_elements(nest.value) else detached(nest.value)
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
