"""The words for rules of functions that call the user's code back, as solvers do.

Such a rule runs the library's solver on constants, and then calls the callback in the compiler's sight, at the
solution, to learn how that moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute

MEASURES = (len, np.shape, np.size, np.ndim, np.zeros_like, np.empty_like, *map(Attribute, ("shape", "size", "dtype")))
"""Ops that cut a path without reading any number."""
KINKS = (abs, np.abs, np.fabs, math.fabs, np.linalg.norm)
"""Ops that have one without selecting anything."""


def as_tuple(args: Any) -> Any:
    """A solver's `args` may be one argument by itself."""
    return args if isinstance(args, tuple) else (args,)


def as_vector(given: Any) -> Any:
    """What is a vector already stays the same array, whose adjoint needs no table."""
    array = np.asarray(given)
    return array if array.ndim == 1 else array.flatten()


def for_each(function: Any, items: Any, *args: Any) -> Any:
    """A tuple of the results. Unlike in a loop, each item and each result keeps its own type."""
    half = len(items) // 2
    if half == 0:
        return (function(items[0], *args),) if len(items) else ()
    return (*for_each(function, items[:half], *args), *for_each(function, items[half:], *args))


# The compiler gives the functions below their meaning.


def survey(function: Callable[..., Any], /, *args: Any, state: Any = None) -> tuple[bool, bool, bool]:
    """Tell three things about a call, without running it.

    They are whether it may write to what it did not make, whether it may switch on a source, and whether such a
    switch may also turn on the last of `args`, which is the time or the variable of integration.

    A `state` is passed after `args`, as an array that depends on a source.
    What could be neither left out nor taken back, such as a random draw, is refused.
    """
    return True, True, True


def unpacked(args: Any, function: Callable[..., Any], count: int) -> Any:
    """The arguments that follow the first `count` in a call, each read once. The solver has made that call already."""
    return args


def quietly(call: Callable[[], Any]) -> Any:
    """Make a call, and leave out what it prints or logs."""
    return call()


def finish(run: Any, others: Any, function: Callable[..., Any], /, *args: Any) -> None:
    """Leave the counts and lists that such a call changes as the solver's `run` left them.

    `others` holds the further callbacks that the solver had, in tuples, lists and dicts.
    """
    run.finish(False)


def constants_in(*holders: Any) -> tuple[str, ...]:
    """The paths to the parts of these values that no source moves, such as "0/__closure__/1".

    The path "globals" stands for all global variables.
    """
    return ()


def sites_for(function: Callable[..., Any], *activity: bool) -> Any:
    """Two things that compile a call of `function` at run time, for derivatives by the arguments marked here.

    `site(None, *args)(None, *args)` gives the result: for the first with its pullback, else its pushforward.
    """
    raise NotImplementedError


def workshop() -> Any:
    """The `Workshop` for this call; or `None`, in an export."""


def gradient_of(function: Callable[..., Any], wrt: int) -> Any:
    """`grad(function, wrt)`, with zeros where it is unconnected."""
    raise NotImplementedError


def jacobian_of(function: Callable[..., Any], wrt: int) -> Any:
    """`jacobian(function, wrt)`, likewise."""
    raise NotImplementedError


def if_needed(value: Any, function: Callable[..., Any], /, *args: Any) -> Any:
    """`function(value, *args)`, which is `value` with its derivatives. It runs only if a gradient needs those."""
    return value
