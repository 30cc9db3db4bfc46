"""Broadcasts and other views whose adjoints are not in their bases, as they pass between run-time calls.

Such a view travels as a copy, and the compiler does not see the code that gets it. So each call that is given one
checks that the copy still equals the view.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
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
"""The view behind each copy, by the `id` of the copy, for as long as that lives."""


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
    if not _VIEWS or not (copies := list(_copies_among(args))):
        return run

    def run_and_check(*args: Any) -> Any:
        result = run(*args)
        if not all(np.array_equal(copy, _VIEWS[id(copy)], equal_nan=True) for copy in copies):
            raise Refusal(*ACROSS_A_WRITE)
        return result

    return run_and_check


def check_bases(*values: Any) -> None:
    """Check the copies against their views, after a call that was not given them.

    One element along an axis that repeats will do.
    """
    for copy in _copies_among(values):
        view = _VIEWS[id(copy)]
        distinct = tuple(slice(None if stride else 1) for stride in view.strides)
        if not np.array_equal(copy[distinct], view[distinct], equal_nan=True):
            raise Refusal(*ACROSS_A_WRITE)


def check_apart(target: Any, *values: Any) -> None:
    """Before a write: its target must be none of the copies, and no memory that one of them stands for."""
    for copy in _copies_among((target, *values)):
        if np.shares_memory(target, copy) or np.shares_memory(target, _VIEWS[id(copy)]):
            raise Refusal(*ACROSS_A_WRITE)


def _copies_among(values: tuple[Any, ...]) -> Iterator[Any]:
    """A view may be that of another's copy."""
    for each in holders(values):
        while isinstance(each, np.ndarray) and id(copy := owner(each)) in _VIEWS:
            yield copy
            each = _VIEWS[id(copy)]
