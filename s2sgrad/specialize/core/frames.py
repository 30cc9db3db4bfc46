"""The calls that are being inlined, and where their variables live."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple

from s2sgrad.errors import GENERATED, Origin
from s2sgrad.frontend import language
from s2sgrad.ir.nodes import Value
from s2sgrad.runtime.provenance import is_readable
from s2sgrad.specialize.core.builder import Local

Binding = Local | Value | CellType
"""Where a variable lives: in SSA form, in a cell that generated code holds, or in a cell from before the call."""


@dataclass(eq=False)
class Frame:
    """One inlined call."""

    function: language.Function
    namespace: dict[str, Any]
    point: int
    caller: Origin | None
    is_rule: bool
    scope: dict[str, Binding] = field(default_factory=dict)
    temporaries: dict[language.Temporary, Value] = field(default_factory=dict)
    live: frozenset[str] = frozenset()
    consumer: Callable[[Value], object] | None = None
    call: language.Call | None = None
    """The latest call that it has begun."""
    line: language.Line | None = None
    """The statement that it is in."""
    is_jitted: bool = False
    """Numba compiles it, and so decides what its arithmetic means."""
    suspended: bool = False
    """Whether it is a generator at a `yield`, where the body of the loop that consumes it runs."""
    installed_since: int | None = None
    """If it is installed code, or a rule in that: how many open branches lie around the call that left the user's."""

    @property
    def is_library(self) -> bool:
        return is_readable(self.namespace.get("__name__"))

    @property
    def is_generated(self) -> bool:
        """Whether it runs the code of a derivative, which is being differentiated again."""
        return self.function.code.co_filename.startswith(GENERATED)


class Rebinding(NamedTuple):
    old: Value
    new: Value
    origin: Origin | None


class Rebindings(list[Rebinding]):
    """Each time that a variable of the user's lost its value to another. `.explain` looks for a cause among them."""


@dataclass
class InlinedRule:
    """What a rule may ask about its own call."""

    depth: int = -1
    """The `branch_depth` at which it began."""
    selected: bool = False
    """The adjoint that it was given may hold zeros that come from a selection."""
