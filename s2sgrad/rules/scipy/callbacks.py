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


# The compiler gives the functions below their meaning.


def survey(function: Callable[..., Any], /, *args: Any, state: Any = None) -> tuple[bool, bool, bool]:
    """Tell three things about a call, without running it.

    They are whether it may write to what it did not make, whether it may switch on a source, and whether such a
    switch may also turn on the last of `args`, which is the time or the variable of integration.

    A `state` is passed after `args`, as an array that depends on a source.
    What could not be taken back afterwards, such as a print or a random draw, is refused.
    """
    return True, True, True


def constants_in(*holders: Any) -> tuple[str, ...]:
    """The paths to the parts of these values that no source moves, such as "0/__closure__/1"."""
    return ()


def resolver_for(function: Callable[..., Any], *activity: bool) -> Any:
    """Something that compiles a call of `function` at run time, for gradients by the arguments that are marked here.

    `site(None, *args)(None, *args)` gives the result, and its `pullback(shadows, d)`.
    """
    raise NotImplementedError
