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
    """`f` itself, with each `tape.gradient` in it replaced by a backward sweep over the tape's block.

    Use it as `@function`, as `@function(backend="numba")`, or as `function(f)`.
    """
    options = _options(Transform.FUNCTION, (), backend=backend)

    def apply(f: Callable[..., Any]) -> Derivative:
        if not callable(f):
            raise TypeError(f"function takes a function, not {f!r}; give options by keyword, as in backend={f!r}")
        return Derivative(f, options)

    return apply if f is None else apply(f)
