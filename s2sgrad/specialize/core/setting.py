"""What lasts longer than one pass of the specializer over a function."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType

from s2sgrad.analysis.points_to import Heap
from s2sgrad.frontend import language
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.signature import Signature


class Revised(Exception):
    """The function must be specialised afresh, under a new decision."""


@dataclass
class Setting:
    """What all the passes share that fill one heap."""

    request: Request
    heap: Heap
    signature: Signature
    decisions: Notes
    """The notes that outlast even the heap. A finished function that calls for another decision is specialised afresh.
    """
    inlined: dict[language.Function, set[int]] = field(default_factory=dict)
    """The program points at which each function is inlined."""
    waiting: dict[int, bool] = field(default_factory=dict)
    """For the calls in a large package: whether each is left until it is reached."""
    jitted: set[CodeType] = field(default_factory=set)
    """The code of the `numba.njit` functions that are read."""
    shares_cells: bool = False
    """A closure among the arguments may hold a cell that the function names too, so cells are followed by identity."""
    has_active_globals: bool = False
    packages_hold_sources: bool = False
    """Some of those globals may be a package's."""
