"""Ops that copy, view, join or reorder elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import dims
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.registry import View
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime import axes
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import can_cast, unbroadcast

MATRIX, BLOCK = call(normal(2, 3)), call(normal(2, 3, 4))
NESTED = [MATRIX, call([normal(), normal()]), call([[normal(), 1.0], normal(2)]), call(normal(2), dtype=complex)]

# Copies and conversions


@reverse(np.array, sequence=True, shape=dims.unchanged, samples=NESTED)
def array(d: Any, out: Any, object: Any, dtype: Any = None, *, order: Any = "K") -> Any:
    return d


@reverse(np.asarray, np.asanyarray, sequence=True, view=View.MAYBE, shape=dims.unchanged, samples=NESTED)
def asarray(d: Any, out: Any, a: Any, dtype: Any = None, order: Any = None) -> Any:
    return d


@composite(np.array, samples=[call(normal(2), copy=True), call(normal(2), ndmin=2), call(normal(2), copy=None)])
def array_with_options(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    made = np.array(object, dtype, order=order) if copy else np.asarray(object, dtype, order)
    return made if ndmin == 0 else made[(None,) * (ndmin - made.ndim)]


@reverse(np.copy, Method("copy"), shape=dims.unchanged, total=True, samples=[MATRIX])
def copy(d: Any, out: Any, a: Any, order: Any = None) -> Any:
    return d


@reverse(Method("astype"), shape=dims.unchanged, samples=[call(normal(3), complex)])
def astype(d: Any, out: Any, a: Any, dtype: Any) -> Any:
    return d


@composite(Method("astype"), np.astype, samples=[call(normal(3), float, copy=False)])
def astype_or_share(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return a.astype(dtype) if copy or a.dtype != dtype else a


@reverse(float, np.float64, np.float32, np.float16, np.longdouble, Method("item"), samples=[call(normal())])
def convert(d: Any, out: Any, x: Any, /) -> Any:
    return d if np.ndim(x) == 0 else np.reshape(d, np.shape(x))


@reverse(complex, np.complex128, inputs=2, samples=[call(normal(), normal()), call(complex_normal())])
def make_complex(d: Any, out: Any, real: Any = 0.0, imag: Any = 0.0) -> Any:
    return d, 1j * d


@composite(Method("tolist"), typed=False, samples=[call(normal(3)), MATRIX])
def tolist(a: Any) -> Any:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]


@reverse(
    np.real, Attribute("real"), view=View.MAYBE, shape=dims.unchanged, total=True, samples=[call(complex_normal(3))]
)
def real(d: Any, out: Any, val: Any) -> Any:
    return d


@reverse(
    np.imag, Attribute("imag"), view=View.UNSAFE, shape=dims.unchanged, total=True, samples=[call(complex_normal(3))]
)
def imag(d: Any, out: Any, val: Any) -> Any:
    return -1j * d


@composite(np.full, samples=[call((2, 3), normal()), call((2, 3), normal(3))])
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    filled = np.empty(shape, np.asarray(fill_value).dtype if dtype is None else dtype, order)
    filled[...] = fill_value
    return filled


@composite(np.full_like, samples=[call(np.ones(3), normal())])
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    filled = np.empty_like(a, dtype)
    filled[...] = fill_value
    return filled


@reverse(np.linspace, inputs=2, samples=[call(normal(), normal(), 4), call(normal(2), normal(), 3, endpoint=False)])
def linspace(d: Any, out: Any, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    along = np.linspace(0.0, 1.0, num, endpoint)
    d_start, d_stop = np.tensordot(1.0 - along, d, 1), np.tensordot(along, d, 1)
    return unbroadcast(d_start, np.shape(start)), unbroadcast(d_stop, np.shape(stop))


@composite(np.arange, samples=[call(uniform(0.1, 0.2), 2.0, uniform(0.51, 0.55)), call(uniform(0.1, 0.9), 3.0)])
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    first, last = (0, start) if stop is None else (start, stop)
    values = np.arange(stop_gradient(first), stop_gradient(last), stop_gradient(step), dtype=dtype)
    return values + (first - stop_gradient(first)) + np.arange(len(values)) * (step - stop_gradient(step))


# Views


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
@reverse(
    np.atleast_1d, np.atleast_2d, np.atleast_3d, np.ascontiguousarray, view=View.MAYBE, samples=[call(normal()), MATRIX]
)
def same_elements(d: Any, out: Any, a: Any, axis: int | tuple[int, ...] | None = None) -> Any:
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
    return np.transpose(d) if axes is None else np.transpose(d, _inverse_order(axes))


_inverse_order = axes.inverse_order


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


# Joining

PAIRS = [call([normal(2), normal(2)]), call((normal(2, 3), normal(2, 3))), call(normal(2, 3))]


@reverse(np.stack, sequence=True, samples=[*PAIRS, call([normal(2, 3), normal(2, 3)], axis=-1)])
def stack(d: Any, out: Any, arrays: Any, axis: int = 0) -> Any:
    return d if axis == 0 else np.moveaxis(d, axis, 0)


@reverse(
    np.concatenate,
    sequence=True,
    samples=[*PAIRS, call([normal(2, 1), normal(2, 3)], -1), call([normal(2, 2), [normal()]], axis=None)],
)
def concatenate(d: Any, out: Any, arrays: Any, axis: Any = 0) -> Any:
    return axes.cut_like(d, arrays, axis)


@reverse(np.vstack, sequence=True, samples=[*PAIRS, call([normal(3), normal(2, 3)])])
def vstack(d: Any, out: Any, tup: Any) -> Any:
    return axes.cut_like(d, tup, 0, np.atleast_2d)


@reverse(np.hstack, sequence=True, samples=[*PAIRS, call([normal(), normal(3)])])
def hstack(d: Any, out: Any, tup: Any) -> Any:
    return axes.cut_like(d, tup, 0 if d.ndim == 1 else 1, np.atleast_1d)


@reverse(np.column_stack, sequence=True, samples=[*PAIRS, call([normal(2), normal(2, 3)])])
def column_stack(d: Any, out: Any, tup: Any) -> Any:
    return axes.cut_like(d, tup, 1, axes.as_column)


@composite(np.append, samples=[call(normal(2, 2), normal()), call(normal(2, 2), normal(1, 2), axis=0)])
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((np.asarray(arr), np.asarray(values)), axis)


# Repeating, reordering and picking


@reverse(np.roll, shape=dims.unchanged, samples=[call(normal(2, 3), 2), call(normal(2, 3), (1, -1), axis=(0, 1))])
def roll(d: Any, out: Any, a: Any, shift: Any, axis: Any = None) -> Any:
    return np.roll(d, np.negative(shift), axis)


@reverse(np.tile, samples=[call(normal(2), 3), call(normal(2, 3), (2, 1, 2))])
def tile(d: Any, out: Any, A: Any, reps: Any) -> Any:
    return axes.gather_back(d, np.tile(axes.numbered(A), reps), np.shape(A))


@reverse(
    np.repeat, Method("repeat"), selects=True, samples=[call(normal(2, 2), 2), call(normal(2, 3), [1, 0, 2], axis=1)]
)
def repeat(d: Any, out: Any, a: Any, repeats: Any, axis: Any = None) -> Any:
    return axes.gather_back(d, np.repeat(axes.numbered(a), repeats, axis), np.shape(a))


@reverse(
    np.take,
    Method("take"),
    selects=True,
    samples=[call(normal(2, 3), [0, 4, 0]), call(normal(2, 3), 4, 1, mode="wrap")],
)
def take(d: Any, out: Any, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    return axes.gather_back(d, np.take(axes.numbered(a), indices, axis, mode=mode), np.shape(a))


@reverse(np.take_along_axis, selects=True, samples=[call(normal(2, 3), np.array([[0, 0], [2, 1]]), 1)])
def take_along_axis(d: Any, out: Any, arr: Any, indices: Any, axis: Any = -1) -> Any:
    return axes.gather_back(d, np.take_along_axis(axes.numbered(arr), indices, axis), arr.shape)


@reverse(np.sort, samples=[call(normal(5)), call(normal(3, 4), axis=0), call(normal(2, 3), axis=None)])
def sort(d: Any, out: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return axes.gather_back(d, np.take_along_axis(axes.numbered(a), np.argsort(a, axis, kind="stable"), axis), a.shape)


@reverse(np.tril, selects=True, samples=[MATRIX, call(normal(3), -1)])
def tril(d: Any, out: Any, m: Any, k: int = 0) -> Any:
    return unbroadcast(np.tril(d, k), m.shape)


@reverse(np.triu, selects=True, samples=[MATRIX, call(normal(2, 3, 3), 1)])
def triu(d: Any, out: Any, m: Any, k: int = 0) -> Any:
    return unbroadcast(np.triu(d, k), m.shape)


@reverse(
    np.clip,
    Method("clip"),
    inputs=3,
    selects=True,
    samples=[call(normal(6), -0.5, 0.5), call(normal(2, 3), normal(3), normal()), call(normal(4), None, normal())],
)
def clip(d: Any, out: Any, a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """On a bound, the gradient goes to `a`."""
    below = False if a_min is None else a < a_min
    above = False if a_max is None else (a if a_min is None else np.maximum(a, a_min)) > a_max
    return (
        unbroadcast(np.where(below | above, 0.0, d), np.shape(a)),
        unbroadcast(np.where(above, 0.0, np.where(below, d, 0.0)), np.shape(a_min)),
        unbroadcast(np.where(above, d, 0.0), np.shape(a_max)),
    )


@composite(np.clip, Method("clip"), samples=[call(normal(6), min=-0.5), call(normal(6), max=normal())])
def clip_by_keyword(a: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(a, min, max)


@composite(np.diff, samples=[call(normal(5)), call(normal(4, 3), 2, axis=0)])
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    last = np.swapaxes(a, axis, -1)
    if n == 1:
        return np.swapaxes(last[..., 1:] - last[..., :-1], axis, -1)
    for _ in range(n):
        last = last[..., 1:] - last[..., :-1]
    return np.swapaxes(last, axis, -1)


# Writing in place


@composite(Method("fill"), typed=False, samples=[call(normal(3), normal())])
def fill(a: Any, value: Any) -> None:
    a[...] = value


@composite(Method("sort"), typed=False, samples=[call(normal(5)), call(normal(3, 2), axis=0)])
def sort_in_place(a: Any, axis: int = -1, kind: Any = None) -> None:
    a[...] = np.sort(a, axis)


@composite(np.copyto, typed=False, samples=[call(normal(2, 3), normal(3)), call(normal(2), 1.0, where=[True, False])])
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not can_cast(src, dst, casting):
        raise TypeError(f"Cannot cast to {dst.dtype!r} according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(np.fill_diagonal, typed=False, samples=[call(normal(3, 3), normal()), call(normal(3, 4), normal(3))])
def fill_diagonal(a: Any, val: Any) -> None:
    along = np.arange(min(a.shape))
    a[(along,) * a.ndim] = val if np.ndim(val) == 0 else np.take(val, along, mode="wrap")
