"""Closures and iterators that exist only in the compiler, which runs them where they are called or looped over.

If one is still needed as a value when the pass ends, the function is specialised again with it made real.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from s2sgrad.errors import is_installed_file
from s2sgrad.ir.nodes import Value
from s2sgrad.runtime.provenance import is_installed
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Binding


@dataclass
class Callee:
    """A Python function whose code is known. Its other parts are fetched only if a call needs them."""

    code: CodeType
    namespace: dict[str, Any]
    closure: Callable[[int], Binding]
    default: Callable[[int | str], Value | None]
    """The defaults, by position from the end (-1 is the last), or by name for a keyword-only parameter."""

    @property
    def is_installed(self) -> bool:
        """A package may also run a file of its own with `exec`, in a namespace that names none."""
        is_bare = "__name__" not in self.namespace
        return is_installed_file(self.code.co_filename) if is_bare else is_installed(self.namespace)


Body = Callable[[Value], object]


@dataclass
class Indexed:
    """Something whose items can be had by position."""

    length: Callable[[], Value]
    item: Callable[[Value], Value]
    resized: bool = False
    unroll: int | None = None
    """The number of items, if they differ in ways that a loop would blur."""
    finish: Callable[[], object] | None = None
    """The check that it makes when it runs out."""


@dataclass
class Iterator:
    each: Callable[[Body], None]
    indexed: Indexed | None = None
    depth: int = 0
    used: bool = False
    cls: type = types.GeneratorType
    table: Value | None = None
    """The dict, if this is no iterator but a view of that, which each loop starts again."""


@dataclass
class Virtual:
    point: int
    holds: list[Value]
    captures: list[Binding] = field(default_factory=list)
    callee: Callee | None = None
    iterator: Iterator | None = None


def placeholder() -> None:
    """Stands in the IR for what is virtual."""


@dataclass
class Materialised:
    """The virtual values that outlive the compiler's sight, and so must exist at run time."""

    points: set[int] = field(default_factory=set)
    boxed: set[Local] = field(default_factory=set)
    """The variables that those capture, which must live in cells."""
