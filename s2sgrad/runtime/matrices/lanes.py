"""Ops on tangents and adjoints that have a last axis of *lanes*, one for each direction. See `optimize.lanes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from s2sgrad.runtime import numbers, tangents
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.numpy.products import einsum, explicit_labels
from s2sgrad.runtime.shadows import Shadows, owner

_FEW_LANES = 4


def across(value: Any) -> Any:
    """What is the same in every lane, ready to broadcast against them."""
    return np.asarray(value)[..., None] if isinstance(value, (np.ndarray, list, tuple)) else value


def with_lanes(value: Any, lanes: int) -> Any:
    """A copy of each float in every lane."""
    if type(value) in (list, tuple):
        return type(value)([with_lanes(item, lanes) for item in value])
    if not numbers.is_inexact(value):
        return value
    copies = np.empty((*np.shape(value), lanes), np.result_type(value))
    copies[...] = across(value)
    return copies


def lane(value: Any, position: int = 0) -> Any:
    if type(value) in (list, tuple):
        return type(value)([lane(item, position) for item in value])
    return value[..., position][()] if isinstance(value, np.ndarray) else value


def _joined(results: Sequence[Any]) -> Any:
    if isinstance(results[0], (list, tuple)):
        return (list if isinstance(results[0], list) else tuple)(map(_joined, zip(*results, strict=True)))
    if results[0] is None:
        return None
    return np.asarray(results[0])[..., None] if len(results) == 1 else np.moveaxis(np.array(results), 0, -1)


def each_lane(function: Any, lanes: int, have_lanes: tuple[bool, ...], /, *args: Any, **kwargs: Any) -> Any:
    """Any op at all, once for each lane. `have_lanes` tells which of its arguments do."""
    results = []
    for position in range(lanes):
        given = zip((*args, *kwargs.values()), have_lanes, strict=True)
        own = [lane(value, position) if has else value for value, has in given]
        results.append(function(*own[: len(args)], **dict(zip(kwargs, own[len(args) :], strict=True))))
    return _joined(results)


# Moving numbers


def before_lanes(index: Any) -> tuple[Any, ...]:
    """An index that leaves the lanes alone, even if it has an ellipsis."""
    return (*index, slice(None)) if isinstance(index, tuple) else (index, slice(None))


def apart(item: Any) -> Any:
    """The lanes of a number are a view, which must not follow later writes as that of an array does."""
    return item.copy() if item.ndim == 1 else item


def even_if_empty(array: Any, lanes: int) -> Any:
    """An array that is made of a list has its lanes from the items, of which there may be none."""
    return array if array.shape[-1] else np.empty((*array.shape, lanes), array.dtype)


def reshaped(array: Any, *shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape
    return array.reshape(*lengths, array.shape[-1])


def rearranged(function: Callable[..., Any], lanes: int, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An op that only picks elements of its first argument, or zeros. Unless it gives views, it runs on positions."""
    if isinstance(first, np.ndarray):
        model = function(first[..., 0], *args, **kwargs)
        if all(isinstance(each, np.ndarray) and owner(each) is owner(first) for each in _leaves(model)):
            step = first.strides[-1]
            return _mapped(lambda view: as_strided(view, (*view.shape, lanes), (*view.strides, step)), model)
        if lanes == 1:
            return _joined([model])
    if lanes <= _FEW_LANES:
        return _joined([function(lane(first, position), *args, **kwargs) for position in range(lanes)])
    rows = [np.zeros((1, lanes), np.float16)]
    count = 1

    def numbered(array: Any) -> Any:
        nonlocal count
        if not isinstance(array, np.ndarray):
            return array
        rows.append(array.reshape(-1, lanes))
        count += len(rows[-1])
        return np.arange(count - len(rows[-1]), count).reshape(array.shape[:-1])

    positions = function(_mapped(numbered, first), *args, **kwargs)
    every = np.concatenate(rows)
    return _mapped(lambda own: every.take(np.asarray(own, np.intp), 0), positions)


def _mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    return type(nest)([_mapped(function, item) for item in nest]) if type(nest) in (list, tuple) else function(nest)


def _leaves(nest: Any) -> list[Any]:
    return [leaf for item in nest for leaf in _leaves(item)] if type(nest) in (list, tuple) else [nest]


# Sums


def reduced(function: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    own = range(a.ndim - 1) if axis is None or a.ndim == 1 else normalize_axis_tuple(axis, a.ndim - 1)
    return function(a, tuple(own), dtype, keepdims=keepdims)


def accumulated(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return np.cumsum(reshaped(a, -1), 0, dtype) if axis is None else np.cumsum(a, axis - (axis < 0), dtype)


def spread_lanes(d: Any, shape: tuple[int, ...]) -> Any:
    return numbers.spread(d, (*shape, np.shape(d)[-1] if np.ndim(d) else 1))


def unbroadcast_lanes(d: Any, shape: tuple[int, ...]) -> Any:
    return numbers.unbroadcast(d, (*shape, d.shape[-1]))


def summed_over(subscripts: str, have_lanes: tuple[bool, ...], *operands: Any) -> Any:
    """`einsum`, in which the lanes take the place of an ellipsis."""
    ranks = tuple(np.ndim(each) - has for each, has in zip(operands, have_lanes, strict=True))
    terms, result = explicit_labels(subscripts, ranks)
    spelled = ",".join(term + "..." * has for term, has in zip(terms, have_lanes, strict=True))
    return einsum(*operands, subscripts=f"{spelled}->{result}...", optimize=sum(map(np.size, operands)) > 20_000)


def matrix_times(matrix: Any, t: Any) -> Any:
    """`matrix @ t`, for operands of one or two axes."""
    return matrix @ t if t.ndim == 2 else np.tensordot(matrix, t, 1)


def times_matrix(t: Any, matrix: Any) -> Any:
    return matrix.T @ t


def repair_lanes(product: Any, lanes: int, have_lanes: tuple[bool, ...], /, *args: Any, **kwargs: Any) -> Any:
    """`repair_product`, which seldom has anything to do."""
    if not numbers.has_nan(np.asarray(product)):
        return product
    return each_lane(numbers.repair_product, lanes, have_lanes, product, *args, **kwargs)


# Zeros, and the table


def or_zero_lanes(t: Any, value: Any, lanes: int) -> Any:
    return with_lanes(tangents.or_zeros(None, value), lanes) if t is None else t


def sequence_in_lanes(nest: Nest, shadows: LaneShadows, t: Any) -> tuple[Any, bool]:
    """`tangents.of_sequence`"""
    if nest.parts is None:
        found = shadows.find(nest.value, t)
        if found is None:
            return with_lanes(tangents.zeros_like_sequence(nest.value), shadows.lanes), False
        return found, True
    pairs = [sequence_in_lanes(part, shadows, shadows.get(nest.value, key)) for key, part in nest.parts.items()]
    items = [item for item, _ in pairs]
    return tuple(items) if isinstance(nest.value, tuple) else items, any(reached for _, reached in pairs)


class LaneShadows(Shadows):
    """Each allocation has a shadow for each lane, one after another, so that any view finds its part as before."""

    __slots__ = ("lanes",)

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes

    def open(self, array: Any) -> tuple[Any, Any]:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fc":
            shadow, reached = super().open(array)
            return with_lanes(shadow, self.lanes), reached
        memory, offset, reached = self._place_of(array, self.lanes)
        if array.size == 0:
            return with_lanes(array, self.lanes), reached
        strides = *array.strides, len(memory) // self.lanes
        return np.ndarray((*array.shape, self.lanes), array.dtype, memory, offset, strides), reached
