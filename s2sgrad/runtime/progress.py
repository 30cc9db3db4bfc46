"""Move a progress bar for a compiled loop, which counts for itself and reports only now and then."""

from __future__ import annotations

import collections
import itertools
import time
from typing import Any

_BETWEEN_REPORTS = 0.002
"""In seconds. A loop whose trips take longer reports each."""
_MOST_TRIPS = 1024


class Progress:
    def __init__(self, bar: Any) -> None:
        self.items, self.shown, self.stride, self.time = iter(bar), 0, 1, time.perf_counter()


def report(progress: Progress, begun: int) -> int:
    """Tell the bar that so many trips have begun. Gives the count at which to tell it next."""
    collections.deque(itertools.islice(progress.items, begun - progress.shown), maxlen=0)
    before, progress.time, progress.shown = progress.time, time.perf_counter(), begun
    progress.stride = min(2 * progress.stride, _MOST_TRIPS) if progress.time - before < _BETWEEN_REPORTS else 1
    return begun + progress.stride


def finish(progress: Progress, begun: int, is_complete: bool) -> None:
    report(progress, begun + is_complete)
    progress.items = iter(())  # a bar closes when its iterator goes
