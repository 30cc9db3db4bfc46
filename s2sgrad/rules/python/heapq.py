"""`heapq`. Each leaves the items in the very places that Python does, equal ones included."""

from __future__ import annotations

import heapq
from typing import Any

from s2sgrad.rules.define import structural
from s2sgrad.rules.python.builtins import THREE
from s2sgrad.rules.python.containers import as_built_in, pop_last, push
from s2sgrad.rules.samples import call, normal


def _as_heap(heap: Any) -> Any:
    if not isinstance(heap, list):
        raise TypeError("heap argument must be a list")
    return as_built_in(heap)


def _rise(heap: Any, item: Any, hole: int, top: int) -> None:
    """Put the item in the hole, or as far above it as it belongs."""
    while hole > top and item < heap[(hole - 1) // 2]:
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = item


def _settle(heap: Any, item: Any, top: int) -> None:
    """Put the item in place of the one at `top`. The hole sinks to a leaf first."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole] = heap[child]
        hole = child
    _rise(heap, item, hole, top)


@structural(heapq.heappush, samples=[call(THREE, normal())])
def heappush(heap: Any, item: Any, /) -> None:
    items = _as_heap(heap)
    push(items, item)
    _rise(items, item, len(items) - 1, 0)


@structural(heapq.heapreplace, samples=[call(THREE, normal())])
def heapreplace(heap: Any, item: Any, /) -> Any:
    items = _as_heap(heap)
    least = items[0]
    _settle(items, item, 0)
    return least


@structural(heapq.heappop, samples=[call(THREE)])
def heappop(heap: Any, /) -> Any:
    items = _as_heap(heap)
    least = items[0]
    last = pop_last(items)
    if len(items):
        _settle(items, last, 0)
    return least


@structural(heapq.heappushpop, samples=[call(THREE, normal())])
def heappushpop(heap: Any, item: Any, /) -> Any:
    items = _as_heap(heap)
    return heapreplace(heap, item) if len(items) and items[0] < item else item


@structural(heapq.heapify, samples=[call([*THREE, *THREE])])
def heapify(heap: Any, /) -> None:
    items = _as_heap(heap)
    for top in range(len(items) // 2 - 1, -1, -1):
        _settle(items, items[top], top)


@structural(heapq.nsmallest, samples=[call(2, THREE)])
def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[:n] if n > 0 else []


@structural(heapq.nlargest, samples=[call(2, THREE)])
def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[:n] if n > 0 else []
