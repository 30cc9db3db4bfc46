"""Calls of library code that has no rule, and that writes to an argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.errors import Refusal, no_entry


def rewritten(array: Any, result: Any) -> Any:
    """A copy of an array that a library has written. It depends on all that the `result` of that call depends on."""
    return array.copy()


def check_fresh(result: Any, op: str, /, *args: Any) -> None:
    """A routine that f2py wraps returns each array that it has overwritten, even if no number in it has changed."""
    results = result if isinstance(result, tuple) else (result,)
    if any(isinstance(arg, np.ndarray) and np.may_share_memory(arg, each) for arg in args for each in results):
        raise Refusal(no_entry(op), "It overwrote an argument. Pass it a copy, or give it a rule.", op)
