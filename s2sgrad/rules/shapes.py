"""Shapes of results, for the ops where more than the rank is worth knowing.

A shape function takes the op's arguments: a constant as itself, a tuple as a tuple, anything else as its `Type`.
It returns `None`, or raises `Unknown`, when it cannot tell. Any other exception is a fault in it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from s2sgrad.ir.types import NONE, NUMBER, Dim, GivenAxis, Shape, Size, Type, is_wide, same_dim
from s2sgrad.rules.models import model_of


class Unknown(Exception):
    """The arguments do not tell the shape, or the op will reject them."""


def of_call(shape: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any]) -> Shape | None:
    """What a shape function says of a call, which may be of a form that it does not have."""
    try:
        _signature(shape).bind(*positional, **named)
    except TypeError:
        return None
    try:
        return shape(*positional, **named)  # type: ignore[no-any-return]
    except Unknown:
        return None


_signature = functools.cache(inspect.signature)


def shape_of(argument: Any) -> Shape:
    if (shape := _shape_or_none(argument)) is None:
        raise Unknown
    return shape  # type: ignore[no-any-return]


def known_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, counted from the front, if they are constants that an array of this rank has."""
    given = axes if isinstance(axes, tuple) else (axes,)
    if not all(isinstance(axis, (int, np.integer)) and -rank <= axis < rank for axis in given):
        raise Unknown
    return tuple(int(axis) % rank for axis in given)


def _shape_or_none(argument: Any) -> Any:
    if isinstance(argument, Type):
        return argument.shape if argument.only(NUMBER | NONE) else None  # what may be a list has that list's axes
    if isinstance(argument, tuple):
        inner = _shape_or_none(argument[0]) if argument else ()
        return None if inner is None else (len(argument), *inner)
    return () if isinstance(argument, (int, float, complex, np.generic)) else None


def is_vector(argument: Any) -> bool:
    """Whether it has one axis, or is numbers whose rank is not known."""
    if isinstance(argument, tuple):
        return not any(isinstance(item, tuple) or _shape_or_none(item) for item in argument[:1])
    if isinstance(argument, Type):
        return argument.rank in (1, None) and model_of(argument.cls or argument.object_class) is None
    return True


def broadcast(shapes: Iterable[Shape | None]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        result = tuple(_broadcast_dims(a, b) for a, b in zip_longest(result[::-1], shape[::-1], fillvalue=1))[::-1]
    return result


def _broadcast_dims(a: Dim, b: Dim) -> Dim:
    if b == 1 or same_dim(a, b) or (is_wide(a) and (isinstance(a, int) or not isinstance(b, int))):
        return a
    return b if a == 1 or is_wide(b) else Size()


def surely_broadcast(shapes: list[Shape | None]) -> bool:
    arrays = [shape for shape in shapes if shape != ()]
    if len(arrays) <= 1 or None in arrays:
        return len(arrays) <= 1
    columns = zip_longest(*(shape[::-1] for shape in arrays if shape is not None), fillvalue=1)
    stretched = [[dim for dim in column if dim != 1] for column in columns]
    return all(same_dim(dims[0], dim) for dims in stretched for dim in dims[1:])


def fills(shape: Shape | None, whole: Shape | None) -> bool:
    """Whether a `shape` that broadcasts to `whole` surely is `whole`."""
    if shape is None or whole is None or len(shape) != len(whole):
        return whole == ()
    return all(is_wide(a) or b == 1 or same_dim(a, b) for a, b in zip(shape, whole, strict=True))


def as_dim(length: Any) -> Dim:
    if isinstance(length, Type):
        return Size() if length.size is None else length.size
    return int(length) if length >= 0 else Size()


def given(shape: Any, *_: Any, **__: Any) -> Shape | None:
    """The shape is the first argument."""
    lengths = shape if isinstance(shape, tuple) else (shape,) if _shape_or_none(shape) == () else None
    if lengths is None or not all(isinstance(length, (Type, int, np.integer)) for length in lengths):
        return None
    return tuple(map(as_dim, lengths))


def second(_: Any, shape: Any, *__: Any, **___: Any) -> Shape | None:
    return given(shape)


def unchanged(a: Any, *_: Any, shape: Any = None, ndmin: Any = None, **__: Any) -> Any:
    return None if ndmin is not None else _shape_or_none(a) if shape is None else given(shape)


def vector(*_: Any) -> Shape:
    return (Size(),)


def reduced(a: Any, axis: Any = None, *rest: Any, keepdims: Any = False, **_: Any) -> Shape | None:
    if isinstance(keepdims, Type) or len(rest) > 1:
        return None
    if axis is None and not keepdims:
        return ()
    shape = shape_of(a)
    axes = range(len(shape)) if axis is None else known_axes(axis, len(shape))
    return tuple(1 if i in axes else dim for i, dim in enumerate(shape) if keepdims or i not in axes)


def transposed(a: Any, axes: Any = None) -> Shape:
    shape = shape_of(a)
    if isinstance(axes, tuple) and any(isinstance(axis, Type) for axis in axes):
        return tuple(Size() for _ in shape)
    return shape[::-1] if axes is None else tuple(shape[axis] for axis in known_axes(axes, len(shape)))


def squeezed(a: Any, axis: Any = None) -> Shape | None:
    """The shape after `squeeze`. With no `axis`, it must be known of every length whether it is 1."""
    shape = shape_of(a)
    if axis is not None:
        return tuple(dim for n, dim in enumerate(shape) if n not in known_axes(axis, len(shape)))
    return tuple(filter(is_wide, shape)) if all(dim == 1 or is_wide(dim) for dim in shape) else None


def multiplied(a: Any, b: Any) -> Shape | None:
    left, right = shape_of(a), shape_of(b)
    stack = broadcast([left[:-2], right[:-2]]) or ()
    return (*stack, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def crossed(a: Any, b: Any, axis: int = -1) -> Shape | None:
    """Two vectors in the plane give a scalar, so the rank is known only if one of them surely has three components."""
    left, right = list(shape_of(a)), list(shape_of(b))
    known_axes((axis,), min(len(left), len(right)))
    components = sorted((left.pop(axis), right.pop(axis)), key=lambda dim: dim != 3)
    solid = next(filter(_exceeds_two, components), None)
    if solid is None:
        return None
    shape = list(broadcast([tuple(left), tuple(right)]) or ())
    shape.insert(axis % (len(shape) + 1), solid)
    return tuple(shape)


def _exceeds_two(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim > 2
    return isinstance(dim.symbol, GivenAxis) and dim.symbol.reaches(3 + dim.shrink)


def blocked(arrays: Any) -> Shape:
    """The rank after `np.block`: the depth of the nest, or that of its largest block."""

    def rank(nest: Any, depth: int) -> int:
        if isinstance(nest, tuple):
            return max((rank(item, depth + 1) for item in nest), default=depth)
        return max(depth, len(shape_of(nest)))

    return tuple(Size() for _ in range(rank(arrays, 0)))


def dotted(a: Any, b: Any) -> Shape | None:
    return multiplied(a, b) if {len(shape_of(a)), len(shape_of(b))} <= {1, 2} else None


def outer(a: Any, b: Any) -> Shape | None:
    rows, columns = shape_of(a), shape_of(b)
    return (*rows, *columns) if len(rows) == len(columns) == 1 else None
