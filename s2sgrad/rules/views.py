"""Ops that show the same elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import dims
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.registry import View
from s2sgrad.rules.samples import MATRIX, call, normal
from s2sgrad.runtime import axes
from s2sgrad.runtime.axes import inverse_order
from s2sgrad.runtime.numbers import unbroadcast

BLOCK = call(normal(2, 3, 4))


def _unflatten(d: Any, a: Any, order: Any) -> Any:
    if order == "C":
        return np.reshape(d, np.shape(a))
    if order == "F":
        return np.reshape(d, np.shape(a), order="F")
    if np.ndim(d) != 1:
        unsupported("with this `order`")
    return d[axes.flattening_order(a, order)]


def _reshaped(a: Any, *shape: Any, order: Any = None) -> Any:
    return dims.given(shape[0] if len(shape) == 1 else shape)


RESHAPES = [call(normal(2, 3), (3, 2)), call(normal(2, 3), -1), call(normal(2, 3), (3, 2), order="F")]


@reverse(np.reshape, view=View.MAYBE, shape=dims.second, samples=RESHAPES)
def reshape(d: Any, out: Any, a: Any, shape: Any, order: Any = "C") -> Any:
    return _unflatten(d, a, order)


@reverse(Method("reshape"), view=View.MAYBE, shape=_reshaped, samples=[*RESHAPES, call(normal(6), 2, 3)])
def reshape_method(d: Any, out: Any, a: Any, *shape: Any, order: Any = "C") -> Any:
    return _unflatten(d, a, order)


ORDERS = [MATRIX, call(normal(2, 3), "F"), call(normal(2, 3), order="K")]


@reverse(Method("flatten"), total=True, samples=ORDERS)
@reverse(np.ravel, Method("ravel"), view=View.MAYBE, total=True, samples=ORDERS)
def ravel(d: Any, out: Any, a: Any, order: Any = "C") -> Any:
    return _unflatten(d, a, order)


@reverse(
    np.squeeze, Method("squeeze"), view=View.MAYBE, typed=False, samples=[call(normal(1, 3)), call(normal(2, 1), 1)]
)
@reverse(np.expand_dims, view=View.MAYBE, samples=[call(normal(3), 0), call(normal(2, 3), (0, -1))])
def same_elements(d: Any, out: Any, a: Any, axis: int | tuple[int, ...] | None = None) -> Any:
    return np.reshape(d, np.shape(a))


@reverse(np.atleast_1d, np.atleast_2d, np.atleast_3d, view=View.MAYBE, samples=[call(normal()), MATRIX])
def at_least(d: Any, out: Any, a: Any, /) -> Any:
    return np.reshape(d, np.shape(a))


@reverse(np.ascontiguousarray, np.asfortranarray, view=View.MAYBE, samples=[call(normal()), MATRIX])
def contiguous(d: Any, out: Any, a: Any, dtype: Any = None) -> Any:
    return np.reshape(d, np.shape(a))


@reverse(Attribute("T"), view=View.ALWAYS, shape=dims.transposed, total=True, samples=[BLOCK])
@reverse(
    np.transpose,
    Method("transpose"),
    view=View.ALWAYS,
    shape=dims.transposed,
    samples=[BLOCK, call(normal(2, 3, 4), (1, -1, 0))],
)
def transpose(d: Any, out: Any, a: Any, axes: Any = None) -> Any:
    return np.transpose(d) if axes is None else np.transpose(d, inverse_order(axes))


@composite(Method("transpose"), samples=[call(normal(2, 3, 4), 2, 0, 1)])
def transpose_method(a: Any, *axes: int) -> Any:
    return np.transpose(a, axes)


@reverse(np.swapaxes, Method("swapaxes"), view=View.ALWAYS, samples=[call(normal(2, 3, 4), 0, -1)])
def swapaxes(d: Any, out: Any, a: Any, axis1: int, axis2: int) -> Any:
    return np.swapaxes(d, axis1, axis2)


@reverse(Attribute("mT"), np.matrix_transpose, view=View.ALWAYS, samples=[BLOCK])
def matrix_transpose(d: Any, out: Any, x: Any) -> Any:
    return d.mT


@reverse(np.moveaxis, view=View.ALWAYS, samples=[call(normal(2, 3, 4), 0, -1), call(normal(2, 3, 4), (0, 1), (2, 0))])
def moveaxis(d: Any, out: Any, a: Any, source: Any, destination: Any) -> Any:
    return np.moveaxis(d, destination, source)


@reverse(np.flip, view=View.ALWAYS, shape=dims.unchanged, samples=[MATRIX, call(normal(2, 3), axis=-1)])
def flip(d: Any, out: Any, m: Any, axis: Any = None) -> Any:
    return np.flip(d, axis)


@composite(np.flipud, samples=[MATRIX])
def flipud(m: Any) -> Any:
    return np.flip(m, 0)


@composite(np.fliplr, samples=[BLOCK])
def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@reverse(np.rot90, view=View.ALWAYS, samples=[MATRIX, call(normal(2, 3, 4), 3, (2, 0))])
def rot90(d: Any, out: Any, m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    return np.rot90(d, -k, axes)


@reverse(
    np.diagonal, Method("diagonal"), view=View.MAYBE, selects=True, samples=[MATRIX, call(normal(2, 3, 4), 1, 2, 1)]
)
def diagonal(d: Any, out: Any, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return axes.gather_back(d, np.diagonal(axes.numbered(a), offset, axis1, axis2), a.shape)


@reverse(np.diag, view=View.MAYBE, selects=True, samples=[MATRIX, call(normal(3)), call(normal(3), -1)])
def diag(d: Any, out: Any, v: Any, k: int = 0) -> Any:
    return np.diagonal(d, k).copy() if v.ndim == 1 else axes.gather_back(d, np.diagonal(axes.numbered(v), k), v.shape)


@reverse(np.broadcast_to, view=View.UNSAFE, shape=dims.second, samples=[call(normal(2, 1), (4, 2, 3))])
def broadcast_to(d: Any, out: Any, array: Any, shape: Any) -> Any:
    return unbroadcast(d, np.shape(array))


@reverse(
    np.lib.stride_tricks.sliding_window_view,
    view=View.UNSAFE,
    samples=[call(normal(5), 3), call(normal(3, 4), (2, 2)), call(normal(3, 4), 2, axis=0)],
)
def sliding_window_view(d: Any, out: Any, x: Any, window_shape: Any, axis: Any = None) -> Any:
    return axes.gather_back(d, np.lib.stride_tricks.sliding_window_view(axes.numbered(x), window_shape, axis), x.shape)
