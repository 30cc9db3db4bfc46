"""The ops that mark a stretch of code to compute again. They do nothing, and `optimize.checkpoints` removes them."""

from __future__ import annotations

from typing import Any


def begin() -> None:
    """Opens the stretch. Its result names it."""


def end(stretch: Any) -> None:
    """Closes it, or its adjoint, in the region that opened it."""


def resume(stretch: Any) -> None:
    """Opens the adjoint of the stretch, in a backward sweep."""
