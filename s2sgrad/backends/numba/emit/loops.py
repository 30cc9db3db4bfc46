"""What the `for` statements of a kernel run over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Steps:
    start: Any
    stop: Any
    step: Any = 1
    are_independent: bool = False
    """No trip touches an element that another writes."""

    @property
    def count(self) -> int | None:
        """The number of trips, if the code fixes it."""
        limits = self.start, self.stop, self.step
        return len(range(*limits)) if all(type(each) is int for each in limits) else None


@dataclass(eq=False)
class Asked:
    """Items that are fetched one at a time."""

    step: Callable[[], tuple[Any, Any]]
    """Writes the code that gives whether there is another, and that item."""


@dataclass(eq=False)
class Chunks:
    """Trips that other threads may run. The loop's body becomes a function, its *part*.

    A *job* is the address of the part, a word that is free, and the values that the part reads. The part takes a job
    and a chunk, and gives a status.
    """

    post: Callable[[Any], object]
    """Writes the code that runs all chunks of a job."""


JOB_HEAD = 2
