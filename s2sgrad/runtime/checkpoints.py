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
    """Mark a long loop, so that reverse mode keeps its state at only about sqrt(n) of its n steps.

    The steps between those run a second time. Side effects and random draws still happen once.

    Parameters
    ----------
    steps : range or sequence
        What the loop goes over.

    Returns
    -------
    iterable
        In code that is not differentiated, a range as it is, or an iterator over a sequence.

    Examples
    --------
    >>> def grow(x):
    ...     for t in checkpointed(range(10)):
    ...         x = 2.0 * x
    ...     return x
    >>> grad(grow)(1.0)
    1024.0
    """
    return steps if isinstance(steps, range) else iter(steps)


def check_array(steps: Any) -> None:
    """Check the steps of a checkpointed loop, where their class shows only at run time."""
    if not isinstance(steps, np.ndarray):
        raise Refusal(*UNKNOWN_LENGTH)


def checkpoint(function: Callable[P, T], /) -> Callable[P, T]:
    """Mark a function whose intermediate values reverse mode should compute again, and not keep.

    Side effects and random draws still happen once.

    Parameters
    ----------
    function : callable
        The function to mark.

    Returns
    -------
    callable
        A function that behaves as `function` does.

    Examples
    --------
    >>> @checkpoint
    ... def layer(x):
    ...     return np.tanh(2.0 * x)
    >>> grad(lambda x: layer(layer(x)))(0.0)
    4.0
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
