"""`custom_gradient`: functions that bring their own pullback.

A call is split in two. The body runs, and then its value is `attached` to the pullback, by an op with rules of its own.
So a second derivative goes through the rule for the value, and through the source of the pullback.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import Nest, Watch, part_at, parts_of, snapshot
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.pairs import fitted, one_for_each
from s2sgrad.runtime.provenance import name_of


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]], /) -> Callable[..., Any]:
    """Let a function bring its own derivative.

    Whatever depends on a source must come in by a positional argument. For a first derivative, the body and the
    pullback may be any Python.

    Parameters
    ----------
    function : callable
        It returns `(value, pullback)`. `pullback(d_value)` returns a gradient, or `None`, for each positional argument.

    Returns
    -------
    callable
        A function that gives the value alone.

    Examples
    --------
    >>> @custom_gradient
    ... def softplus(x):
    ...     return np.logaddexp(0.0, x), lambda d: d / (1.0 + np.exp(-x))
    >>> grad(softplus)(0.0)
    0.5
    """
    if not callable(function):
        raise TypeError(f"custom_gradient takes a function that returns (value, pullback), not {function!r}")
    return functools.wraps(function)(_wrap(function))


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    def with_custom_gradient(*args: Any, **kwargs: Any) -> Any:
        return value_of(function, *args, **kwargs)

    return with_custom_gradient


_WRAPPER_CODE = _wrap(print).__code__


def has_custom_gradient(function: Any) -> bool:
    return getattr(function, "__code__", None) is _WRAPPER_CODE


def value_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The compiler gives this call its meaning."""
    pair = function(*args, **kwargs)
    _check_pair(function, pair)
    return pair[0]


def _check_pair(function: Any, pair: Any) -> None:
    if not isinstance(pair, tuple) or len(pair) != 2 or not callable(pair[1]):
        raise TypeError(f"`{name_of(function)}` has a custom gradient, so it must return (value, pullback)")


def run_body(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the body on copies, since the pullback may hold its arguments until after the caller has written to them."""
    copies, keywords = snapshot(args), snapshot(kwargs)
    watch = plainly(Watch, copies, keywords)
    pair = function(*copies, **keywords)
    plainly(_check_body, function, pair, watch)
    return pair


def _check_body(function: Any, pair: Any, watch: Watch) -> None:
    _check_pair(function, pair)
    if watch.changed():
        raise Refusal(f"`{name_of(function)}` has a custom gradient, but writes to an argument", "Work on a copy.")


def attached(function: Any, transposer: Any, value: Any, pullback: Any, /, *args: Any) -> Any:
    """`value`, whose derivatives by `args` are those that `pullback` gives. The compiler gives this its meaning."""
    return value


def pulled(d: Any, out: Any, function: Any, transposer: Any, value: Any, pullback: Any, /, *args: Any) -> Any:
    """The rule of `attached`."""
    gradients = one_for_each(pullback(snapshot(d)), args)
    plainly(_check_count, function, gradients, args)
    return (None, None, None, None, *[fitted(function, gradients[n], args[n], out) for n in range(len(args))])


def _check_count(function: Any, gradients: Sequence[Any], args: tuple[Any, ...]) -> None:
    if len(gradients) != len(args):
        raise ValueError(
            f"the pullback of `{name_of(function)}` returned {len(gradients)} gradients for {len(args)} positional "
            "arguments; return a tuple with one gradient, or None, for each"
        )


def pushed(tangents: Any, out: Any, function: Any, transposer: Any, value: Any, pullback: Any, /, *args: Any) -> Any:
    """The tangent rule of `attached`. A pullback is linear, so its own gradient is the pushforward."""
    given = function, pullback, args, tangents[4:]
    tangent = transposer(plainly(_weights_like, out, 0), _paired, 1.0, out, given, {})
    plainly(_check_linear, tangent, out, *given)
    return tangent


def _weights_like(value: Any, seed: int) -> Any:
    rng = np.random.default_rng(seed)

    def weights(leaf: Any) -> Any:
        if not is_inexact(leaf):
            return None
        return (10.0**seed * rng.normal(size=np.shape(leaf))).astype(np.result_type(leaf))[()]

    return Nest(value).map(weights)


def _paired(d: Any, out: Any, function: Any, pullback: Any, args: Any, tangents: Any) -> Any:
    return _inner_product(pulled(d, out, function, None, None, pullback, *args)[4:], tangents)


def _inner_product(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return 0.0
    if is_inexact(b):
        return np.sum(np.real(np.conj(a) * b))
    total, parts = 0.0, parts_of(b) or {}
    for key in parts:
        total = total + _inner_product(part_at(a, key), parts[key])
    return total


def _check_linear(tangent: Any, out: Any, function: Any, *given: Any) -> None:
    """Refuse a pullback that is not linear. One that clips its cotangent, say, is the transpose of nothing."""
    weights = _weights_like(out, 4)
    pairs = zip(Nest(weights).walk(), Nest(tangent).walk(), strict=True)
    size = sum(np.sum(np.abs(a.value * b.value)) for a, b in pairs if is_inexact(a.value))
    if abs(_paired(weights, out, function, *given) - _inner_product(weights, tangent)) > 1e-4 * size + 1e-300:
        raise Refusal(
            f"the pullback of `{name_of(function)}` is not linear in its cotangent, so it has no forward mode",
            'Use reverse mode, as with mode="reverse".',
        )
