"""`function`, which compiles the gradient tapes in a function, and the names that go with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from s2sgrad.api.transforms import _options
from s2sgrad.derivative import Derivative
from s2sgrad.options import Transform
from s2sgrad.runtime.gradient_tape import GradientTape, on_gradient
from s2sgrad.runtime.variables import Module, Variable

__all__ = ["GradientTape", "Module", "Variable", "function", "on_gradient"]


@overload
def function(f: Callable[..., Any], *, backend: str = "numpy") -> Derivative: ...


@overload
def function(*, backend: str = "numpy") -> Callable[[Callable[..., Any]], Derivative]: ...


def function(f: Callable[..., Any] | None = None, *, backend: str = "numpy") -> Any:
    """Compile the gradient tapes in a function.

    Use it as `@function`, as `@function(backend="numba")`, or as `function(f)`.

    Parameters
    ----------
    f : callable
        A function with `with GradientTape()` blocks, in itself or in what it calls.
    backend : {"numpy", "numba"}
        With "numba", the loops that gain are compiled.

    Returns
    -------
    callable
        `f`, with each `tape.gradient` replaced by a backward sweep over the tape's block.

    Examples
    --------
    >>> @function
    ... def slope(x):
    ...     with GradientTape() as tape:
    ...         tape.watch(x)
    ...         y = x * x
    ...     return tape.gradient(y, x)
    >>> slope(3.0)
    6.0
    """
    options = _options(Transform.FUNCTION, (), backend=backend)

    def apply(f: Callable[..., Any]) -> Derivative:
        if not callable(f):
            raise TypeError(f"function takes a function, not {f!r}; give options by keyword, as in backend={f!r}")
        return Derivative(f, options)

    return apply if f is None else apply(f)
