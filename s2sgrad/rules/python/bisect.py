"""`bisect`. Only comparisons decide a position, so the gradient follows the items."""

from __future__ import annotations

import bisect
from typing import Any

from s2sgrad.rules.define import structural
from s2sgrad.rules.samples import call, normal

_RISING = [-1.0, 0.25, 2.0]


def _position(items: Any, item: Any, low: Any, high: Any, key: Any, after_equals: bool) -> Any:
    if low < 0:
        raise ValueError("lo must be non-negative")
    start, stop = int(low), len(items) if high is None or high == -1 else int(high)
    while start < stop:
        middle = (start + stop) // 2
        met = items[middle] if key is None else key(items[middle])
        if not item < met if after_equals else met < item:
            start = middle + 1
        else:
            stop = middle
    return start


@structural(bisect.bisect_left, samples=[call(_RISING, normal())])
def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _position(a, x, lo, hi, key, False)


@structural(bisect.bisect_right, samples=[call(_RISING, normal())])
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _position(a, x, lo, hi, key, True)


@structural(bisect.insort_left, samples=[call(_RISING, normal())])
def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_position(a, x if key is None else key(x), lo, hi, key, False), x)


@structural(bisect.insort_right, samples=[call(_RISING, normal())])
def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_position(a, x if key is None else key(x), lo, hi, key, True), x)
