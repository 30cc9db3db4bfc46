"""`vmap`, which runs a function or a derivative on each example of a batch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, overload

from s2sgrad.api import inner_transforms
from s2sgrad.api.transforms import _options
from s2sgrad.derivative import Derivative
from s2sgrad.options import Options, Transform

Axes = int | tuple[int | None, ...] | list[int | None]


def _options_of(in_axes: Axes = 0, *, backend: str = "numpy") -> Options:
    is_sequence = isinstance(in_axes, (tuple, list))
    try:
        axes = [None if axis is None else operator.index(axis) for axis in (in_axes if is_sequence else [in_axes])]  # type: ignore[union-attr,arg-type]
    except TypeError:
        raise TypeError(
            f"in_axes is an axis, or a tuple with an axis or None for each argument, not {in_axes!r}"
        ) from None
    if all(axis is None for axis in axes):
        raise ValueError("in_axes must give an axis for at least one argument")
    return replace(_options(Transform.VMAP, (), backend=backend), in_axes=tuple(axes) if is_sequence else axes[0] or 0)


@overload
def vmap(f: Callable[..., Any], in_axes: Axes = 0, *, backend: str = "numpy") -> Derivative: ...


@overload
def vmap(*, in_axes: Axes = 0, backend: str = "numpy") -> Callable[[Callable[..., Any]], Derivative]: ...


def vmap(f: Callable[..., Any] | None = None, in_axes: Axes = 0, *, backend: str = "numpy") -> Any:
    """Map a function over one axis of its arguments, in one compiled loop.

    Use it as `@vmap`, as `@vmap(in_axes=(None, 0))`, or as `vmap(f, (None, 0))`.

    Parameters
    ----------
    f : callable
        A function or a derivative, which is written for one example.
    in_axes : int, or a tuple of int and None
        The axis along which the examples lie: in every positional argument, or in each. An argument with `None`, and a
        keyword argument, is the same for all examples.
    backend : {"numpy", "numba"}
        With "numba", the loop is compiled, together with the derivatives that `f` calls.

    Returns
    -------
    callable
        It takes the arguments of `f`, and returns the results stacked along axis 0, nested as one result is.

    Examples
    --------
    >>> def loss(w, x):
    ...     return (w * x) ** 2
    >>> vmap(grad(loss), (None, 0))(1.0, np.array([1.0, 2.0, 3.0]))
    array([ 2.,  8., 18.])
    """
    options = _options_of(in_axes, backend=backend)

    def apply(f: Callable[..., Any]) -> Derivative:
        if not callable(f):
            raise TypeError(f"vmap takes a function, not {f!r}; give options by keyword, as in in_axes={f!r}")
        return Derivative(f, options)

    return apply if f is None else apply(f)


inner_transforms.understand(vmap, _options_of)
