"""Ask for values to be computed again in the backward sweep, instead of being kept for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from s2sgrad.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")
UNKNOWN_LENGTH = (
    "`checkpointed` is given something whose length is not known when the loop starts",
    "Loop over `checkpointed(range(n))`, and use `break` to stop early.",
)


@overload
def checkpointed(steps: range, /) -> range: ...
@overload
def checkpointed(steps: Iterable[T], /) -> Iterable[T]: ...
def checkpointed(steps: Iterable[Any], /) -> Iterable[Any]:
    """Mark a long loop, as in `for t in checkpointed(range(n))`.

    Reverse mode then keeps the state at about sqrt(n) steps, and runs the steps between those a second time.
    Side effects and random draws happen once. In any other code, a range comes back as it is, and a sequence as
    an iterator.
    """
    return steps if isinstance(steps, range) else iter(steps)


def check_array(steps: Any) -> None:
    """For steps whose class shows only at run time."""
    if not isinstance(steps, np.ndarray):
        raise Refusal(*UNKNOWN_LENGTH)


def checkpoint(function: Callable[P, T], /) -> Callable[P, T]:
    """Mark a function whose intermediate values reverse mode should compute again from its arguments.

    Side effects and random draws happen once. In any other code, it behaves as before.
    """
    if not callable(function):
        raise TypeError(f"checkpoint takes a function, not {type(function).__name__}; for a loop, use checkpointed")
    return functools.wraps(function)(wrap(function))


def wrap(function: Callable[P, T]) -> Callable[P, T]:
    def checkpointed_call(*args: P.args, **kwargs: P.kwargs) -> T:
        return recomputed(function, *args, **kwargs)

    return checkpointed_call


def recomputed(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """The compiler gives this call its meaning."""
    return function(*args, **kwargs)


_WRAPPER_CODE = wrap(print).__code__


def is_checkpoint(function: Any) -> bool:
    return getattr(function, "__code__", None) is _WRAPPER_CODE
