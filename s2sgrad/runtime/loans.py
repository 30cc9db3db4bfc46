"""Broadcasts and other views whose adjoints are not in their bases, as they pass between run-time calls.

Such a view travels as a copy, and the compiler does not see the code that gets it. So each call that is given one
checks that the copy still equals the view.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.overlap import holders
from s2sgrad.runtime.shadows import owner

ACROSS_A_WRITE = (
    "this view and its base are used across a write to one of them",
    "Its elements have no adjoints of their own. Take a `.copy()` of it, or make it after the write.",
)
_VIEWS: dict[int, Any] = {}
"""By the `id` of each copy, for as long as that lives."""


def lent(make_view: Any, /, *args: Any, **kwargs: Any) -> Any:
    view = make_view(*args, **kwargs)
    if not isinstance(view, np.ndarray):
        return view
    copy = view.copy()
    record(copy, view)
    return copy


def record(copy: Any, view: Any) -> None:
    _VIEWS[id(copy)] = view
    weakref.finalize(copy, _VIEWS.pop, id(copy), None)


def checked(run: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """`run`, followed by a check of the copies among these arguments."""
    owners = [owner(each) for each in holders(args) if isinstance(each, np.ndarray)] if _VIEWS else ()
    if not (copies := [each for each in owners if id(each) in _VIEWS]):
        return run

    def run_and_check(*args: Any) -> Any:
        result = run(*args)
        if not all(np.array_equal(copy, _VIEWS[id(copy)], equal_nan=True) for copy in copies):
            raise Refusal(*ACROSS_A_WRITE)
        return result

    return run_and_check
