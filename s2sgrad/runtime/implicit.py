"""`implicit`: solvers of the user's own, which are differentiated by the equations that they solve."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, Watch, snapshot
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import name_of
from s2sgrad.runtime.solvers.callbacks import unsorting

P = ParamSpec("P")
T = TypeVar("T")


def implicit(residual: Callable[..., Any], /) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a solver, so that its result is differentiated as a solution, and not through the steps that found it.

    The solver may be any Python that leaves its arguments as they are. It runs once. Where its result is no solution,
    or is not the only one nearby, the derivative is `nan`.

    Parameters
    ----------
    residual : callable
        `residual(result, *args)` is zero at a solution, and has as many numbers as the result. It also gets those
        keyword arguments of the solver that it has parameters for.

    Returns
    -------
    callable
        A decorator for a function that returns a float, an array, or a tuple or a list of those.

    Examples
    --------
    >>> @implicit(lambda x, a: x * x - a)
    ... def square_root(a):
    ...     low, high = 0.0, max(a, 1.0)
    ...     while high - low > 1e-12:
    ...         middle = (low + high) / 2
    ...         low, high = (middle, high) if middle * middle < a else (low, middle)
    ...     return low
    >>> round(grad(square_root)(4.0), 9)
    0.25
    """
    if not callable(residual):
        raise TypeError(f"implicit takes the residual of the equations, as in @implicit(residual), not {residual!r}")
    return lambda solver: functools.wraps(solver)(_wrap(residual, solver))


def _wrap(residual: Callable[..., Any], solver: Callable[..., Any]) -> Callable[..., Any]:
    def implicit_solver(*args: Any, **kwargs: Any) -> Any:
        return solution_of(residual, solver, *args, **kwargs)

    return implicit_solver


_WRAPPER_CODE = _wrap(print, print).__code__


def is_implicit(function: Any) -> bool:
    return getattr(function, "__code__", None) is _WRAPPER_CODE


def solution_of(residual: Callable[..., Any], solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The compiler gives this call its meaning."""
    return solver(*args, **kwargs)


def run_solver(residual: Any, solver: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result, in memory of its own."""
    watch = Watch(args, kwargs)
    with unsorting((solver, args, kwargs)):
        found = snapshot(solver(*args, **kwargs))
    if watch.changed():
        raise Refusal(f"`{name_of(solver)}` is marked `implicit`, but writes to an argument", "Make it work on a copy.")
    if not all(map(is_inexact, found if isinstance(found, (tuple, list)) else [found])):
        kinds = ", ".join(type(each.value).__name__ for each in Nest(found).walk())
        raise Refusal(
            f"`{name_of(solver)}` is marked `implicit`, but does not return floats alone (it gives {kinds})",
            "Return a float, an array of floats, or a tuple of those. Leave counts and flags out of its result.",
        )
    try:
        inspect.signature(residual).bind(found, *args, **{name: kwargs[name] for name in keywords_of(residual, kwargs)})
    except TypeError as error:
        raise Refusal(
            f"the residual of `{name_of(solver)}` does not take its result and its arguments: {error}",
            "Give it a parameter for the result, and then one for each positional argument of the solver.",
        ) from None
    return found


def keywords_of(residual: Any, given: Any) -> list[str]:
    """Those of the `given` names that the residual takes."""
    parameters = inspect.signature(residual).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [name for name in given if takes_any or name in parameters]
