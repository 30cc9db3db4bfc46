"""What lasts longer than one pass of the specializer over a function."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeVar

from s2sgrad.analysis.points_to import Heap
from s2sgrad.frontend import language
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.signature import Signature

T = TypeVar("T")


class Notes(dict[type, Any]):
    """One instance of each class that an extension asks for, in which it keeps what it needs to remember."""

    def of(self, cls: type[T]) -> T:
        if cls not in self:
            self[cls] = cls()
        return self[cls]  # type: ignore[no-any-return]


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
    jitted: set[CodeType] = field(default_factory=set)
    """The code of the `numba.njit` functions that are read."""
    shares_cells: bool = False
    """A closure among the arguments may hold a cell that the function names too, so cells are followed by identity."""
    has_active_globals: bool = False
