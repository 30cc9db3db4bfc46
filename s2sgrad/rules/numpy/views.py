"""Ops that show the same elements in another shape or order."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Lengths, Option
from s2sgrad.rules.define import composite, cut, is_literal, mark, peek, reverse, unsupported
from s2sgrad.rules.numpy.creation import as_array, element_at
from s2sgrad.rules.registry import Trait, View
from s2sgrad.rules.samples import MATRIX, by_columns, call, normal
from s2sgrad.runtime.numbers import unbroadcast
from s2sgrad.runtime.numpy import axes, gather_scatter
from s2sgrad.runtime.numpy.axes import inverse_order

BLOCK = call(normal(2, 3, 4))
REGROUPS: dict[str, Any] = {"view": View.MAYBE, "reshapes": True, "linear": True}
"""The facts of an op that only splits, merges or adds axes."""


def _reshaped(a: Any, *shape: Any) -> Any:
    return shapes.given(shape[0] if len(shape) == 1 else shape)


RESHAPES = [call(normal(2, 3), (3, 2)), call(normal(2, 3), -1)]
ORDERED = [call(normal(2, 3), (3, 2), order="F"), call(normal(2, 3), -1, order="A"), call(normal(6), (2, 3), copy=True)]


@reverse(np.reshape, **REGROUPS, shape=shapes.second, samples=RESHAPES)
def reshape(d: Array, out: Array, a: Array, shape: Lengths) -> Array:
    return np.reshape(d, np.shape(a))


@composite(np.reshape, samples=ORDERED)
def reshape_in_order(a: Array, shape: Lengths, order: Option = "C", *, copy: Option = None) -> Array:
    """The layout decides here, once, so that no rule has to ask for it."""
    if order != "C" and peek(gather_scatter.is_by_columns, a, order):
        shaped = np.reshape(np.transpose(a), peek(gather_scatter.reversed_shape, shape)).T
    else:
        shaped = np.reshape(a, shape)
    if copy is not None and not copy and np.size(a) and not np.may_share_memory(a, shaped):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return np.copy(shaped) if copy else shaped


@reverse(Method("reshape"), **REGROUPS, shape=_reshaped, samples=[*RESHAPES, call(normal(6), 2, 3)])
def reshape_method(d: Array, out: Array, a: Array, *shape: Lengths) -> Array:
    return np.reshape(d, np.shape(a))


@composite(Method("reshape"), samples=[*ORDERED, call(normal(6), 2, 3, order="F")])
def reshape_method_in_order(a: Array, *shape: Lengths, order: Option = "C", copy: Option = None) -> Array:
    return reshape_in_order(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


ORDERS = [call(normal(2, 3), "F"), call(normal(2, 3), "C"), call(by_columns(2, 3, 2), order="K")]


@reverse(Method("flatten"), total=True, linear=True, samples=[MATRIX])
@reverse(np.ravel, Method("ravel"), **REGROUPS, total=True, samples=[MATRIX])
def ravel(d: Array, out: Array, a: Array) -> Array:
    return np.reshape(d, np.shape(a))


def _read_in(a: Array, order: Option) -> Array:
    """A view that, read by rows, is `a` read in this order."""
    if order == "C":
        return a
    return np.transpose(a) if order == "F" else np.transpose(a, gather_scatter.reading_order(a, order))


@composite(np.ravel, Method("ravel"), samples=ORDERS)
def ravel_in_order(a: Array, order: Option) -> Array:
    return np.ravel(_read_in(a, order))


@composite(Method("flatten"), samples=ORDERS)
def flatten_in_order(a: Array, order: Option) -> Array:
    return _read_in(a, order).flatten()


@reverse(
    np.squeeze,
    Method("squeeze"),
    **REGROUPS,
    ranked=False,
    shape=shapes.squeezed,
    samples=[call(normal(1, 3)), call(normal(2, 1), 1)],
)
@reverse(np.expand_dims, **REGROUPS, samples=[call(normal(3), 0), call(normal(2, 3), (0, -1))])
def same_elements(d: Array, out: Array, a: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    return np.reshape(d, np.shape(a))


@reverse(np.atleast_1d, np.atleast_2d, np.atleast_3d, **REGROUPS, samples=[call(normal()), MATRIX])
def at_least(d: Array, out: Array, a: Array, /) -> Array:
    return np.reshape(d, np.shape(a))


def _for_several(op: Any) -> None:
    @composite(op, samples=[call(normal(), normal(2)), call(normal(2), normal(), normal(2, 2))])
    def at_least_each(first: Array, second: Array, /, *rest: Any) -> Array:
        return (op(first), op(second)) if len(rest) == 0 else (op(first), op(second), *[op(each) for each in rest])


for _op in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _for_several(_op)


@composite(Method("view"), samples=[MATRIX, call(normal(3), np.ndarray)])
def view(a: Array, dtype: DType = None, type: Any = None) -> Array:
    if not (dtype is None or dtype is np.ndarray or a.dtype == dtype) or not (type is None or type is np.ndarray):
        unsupported("as another type, which reads the bytes of each number anew")
    return a[...]


@composite(Method("to_device"), samples=[call(normal(2), "cpu")])
def to_device(a: Array, device: Option, /, *, stream: Any = None) -> Array:
    return a


@reverse(np.ascontiguousarray, np.asfortranarray, **REGROUPS, samples=[call(normal()), MATRIX])
def contiguous(d: Array, out: Array, a: Array, dtype: DType = None) -> Array:
    return np.reshape(d, np.shape(a))


def _first_axes(count: int) -> tuple[int, ...]:
    """`tuple(range(count))`, in a way that the compiler can work out."""
    return () if count == 0 else (*_first_axes(count - 1), count - 1)


@reverse(Attribute("T"), view=View.ALWAYS, shape=shapes.transposed, total=True, linear=True, samples=[BLOCK])
@reverse(
    np.transpose,
    Method("transpose"),
    view=View.ALWAYS,
    shape=shapes.transposed,
    linear=True,
    samples=[BLOCK, call(normal(2, 3, 4), (1, -1, 0))],
)
def transpose(d: Array, out: Array, a: Array, axes: Axes = None) -> Array:
    if axes is None:
        return np.transpose(d)
    if isinstance(axes, (tuple, list)) and is_literal(len(axes)) and len(axes) <= 5:
        return np.moveaxis(d, _first_axes(len(axes)), axes)
    return np.transpose(d, inverse_order(axes))


@composite(Method("transpose"), samples=[call(normal(2, 3, 4), 2, 0, 1)])
def transpose_method(a: Array, *axes: int) -> Array:
    return np.transpose(a, axes)


@reverse(np.swapaxes, Method("swapaxes"), view=View.ALWAYS, linear=True, samples=[call(normal(2, 3, 4), 0, -1)])
def swapaxes(d: Array, out: Array, a: Array, axis1: int, axis2: int) -> Array:
    return np.swapaxes(d, axis1, axis2)


@reverse(
    Attribute("mT"), np.matrix_transpose, np.linalg.matrix_transpose, view=View.ALWAYS, linear=True, samples=[BLOCK]
)
def matrix_transpose(d: Array, out: Array, x: Array) -> Array:
    return d.mT


@reverse(
    np.moveaxis,
    view=View.ALWAYS,
    linear=True,
    samples=[call(normal(2, 3, 4), 0, -1), call(normal(2, 3, 4), (0, 1), (2, 0))],
)
def moveaxis(d: Array, out: Array, a: Array, source: Axes, destination: Axes) -> Array:
    return np.moveaxis(d, destination, source)


@composite(np.rollaxis, samples=[call(normal(2, 3, 4), 2), call(normal(2, 3, 4), 0, -1), call(normal(2, 3), 0, 2)])
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    before = start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, before - 1 if axis % a.ndim < before else before)


if hasattr(np, "unstack"):

    @composite(np.unstack, typed=False, samples=[MATRIX, call(normal(2, 3), axis=-1)])
    def unstack(x: Array, /, *, axis: int = 0) -> Array:
        return tuple(np.moveaxis(x, axis, 0))


@reverse(np.flip, view=View.ALWAYS, shape=shapes.unchanged, linear=True, samples=[MATRIX, call(normal(2, 3), axis=-1)])
def flip(d: Array, out: Array, m: Array, axis: Axes = None) -> Array:
    return np.flip(d, axis)


@composite(np.flipud, samples=[MATRIX])
def flipud(m: Array) -> Array:
    return np.flip(m, 0)


@composite(np.fliplr, samples=[BLOCK])
def fliplr(m: Array) -> Array:
    return np.flip(m, 1)


@reverse(np.rot90, view=View.ALWAYS, linear=True, samples=[MATRIX, call(normal(2, 3, 4), 3, (2, 0))])
def rot90(d: Array, out: Array, m: Array, k: int = 1, axes: Axes = (0, 1)) -> Array:
    return np.rot90(d, -k, axes)


@reverse(
    np.diagonal,
    Method("diagonal"),
    view=View.MAYBE,
    selects=True,
    linear=True,
    samples=[MATRIX, call(normal(2, 3, 4), 1, 2, 1)],
)
def diagonal(d: Array, out: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return axes.gather_back(d, np.diagonal(axes.numbered(a), offset, axis1, axis2), a.shape)


@reverse(np.diag, view=View.MAYBE, selects=True, linear=True, samples=[MATRIX, call(normal(3)), call(normal(3), -1)])
def diag(d: Array, out: Array, v: Array, k: int = 0) -> Array:
    return np.diagonal(d, k).copy() if v.ndim == 1 else axes.gather_back(d, np.diagonal(axes.numbered(v), k), v.shape)


@reverse(np.broadcast_to, view=View.UNSAFE, shape=shapes.second, linear=True, samples=[call(normal(2, 1), (4, 2, 3))])
def broadcast_to(d: Array, out: Array, array: Array, shape: Lengths) -> Array:
    return unbroadcast(d, np.shape(array))


def _stretched(a: Array, shape: Lengths) -> Array:
    return np.broadcast_to(as_array(a), shape)


@composite(
    np.broadcast_arrays,
    samples=[call(normal(2, 1), normal(3)), call(normal(), np.ones(2), normal(2)), call(*[normal(2)] * 3, [[1.0]])],
)
def broadcast_arrays(*args: Any) -> Any:
    """Two or three are spelled out, so that each keeps its own type."""
    if len(args) == 2:
        shape = np.broadcast_shapes(np.shape(args[0]), np.shape(args[1]))
        return _stretched(args[0], shape), _stretched(args[1], shape)
    if len(args) == 3:
        shape = np.broadcast_shapes(np.shape(args[0]), np.shape(args[1]), np.shape(args[2]))
        return _stretched(args[0], shape), _stretched(args[1], shape), _stretched(args[2], shape)
    shape = peek(gather_scatter.common_shape, args)
    return tuple([_stretched(each, shape) for each in args])


@reverse(
    np.lib.stride_tricks.sliding_window_view,
    view=View.UNSAFE,
    linear=True,
    samples=[call(normal(5), 3), call(normal(3, 4), (2, 2)), call(normal(3, 4), 2, axis=0)],
)
def sliding_window_view(d: Array, out: Array, x: Array, window_shape: Lengths, axis: Axes = None) -> Array:
    return axes.gather_back(d, np.lib.stride_tricks.sliding_window_view(axes.numbered(x), window_shape, axis), x.shape)


@reverse(axes.strided, view=View.UNSAFE, selects=True, linear=True, samples=[call(normal(4), np.array([1, 2, 2]))])
def strided(d: Array, out: Array, x: Array, sources: Any) -> Array:
    return axes.gather_back(d, sources, np.shape(x))


@composite(
    np.lib.stride_tricks.as_strided,
    typed=False,
    samples=[call(by_columns(2, 3), (2, 2)), call(normal(3), (2, 2), (0, 0), writeable=False)],
)
def as_strided(x: Array, shape: Lengths = None, strides: Any = None, *, writeable: bool = True) -> Array:
    """The strides are read here, since a rule may be given a copy of `x` with another layout."""
    return axes.strided(x, gather_scatter.strided_sources(x, shape, strides))


cut(gather_scatter.strided_sources, numeric=True)
cut(gather_scatter.reading_order, pure=True)
cut(gather_scatter.reordered_by)

# `.flat`. See `specialize.numpy.canonicalize`.


@reverse(axes.flat, view=View.UNSAFE, total=True, linear=True, samples=[MATRIX])
def flat(d: Array, out: Array, a: Array) -> Array:
    return np.reshape(d, np.shape(a))


@composite(Attribute("flat"), typed=False, samples=[MATRIX.then(lambda flat: flat[1:4] * flat[-1] + sum(flat))])
def flat_attribute(a: Array) -> Array:
    return axes.flat(a)


def get_flat(a: Array, key: Any) -> Any:
    if isinstance(key, (int, np.integer)):
        return element_at(a, key)
    return np.copy(a[peek(gather_scatter.flat_index, a.shape, key)])[()]


def set_flat(a: Array, key: Any, value: Array) -> None:
    """The values are repeated to fill the places, not broadcast."""
    index = peek(gather_scatter.flat_index, a.shape, key)
    if np.ndim(value) == 0:
        a[index] = value
    elif np.size(value):
        a[index] = np.resize(value, np.shape(index[0]))


def reorder_as(function: Any, a: Array, axis: Axes, /, **options: Any) -> None:
    """Do to `a` what `function(a, **options)` does, where `overwrite_input` is among those."""
    if isinstance(a, np.ndarray) and options["overwrite_input"]:
        a[...] = np.take(a, np.asarray(peek(gather_scatter.reordered_by, function, a, axis, **options), np.intp))


mark(Trait.COPIES, Method("flatten"))
mark(Trait.PICKS, np.diag)
mark(Trait.TRANSPOSE, Attribute("T"), Attribute("mT"))
mark(Trait.KEEPS_DTYPE, np.reshape, np.broadcast_to, np.squeeze, np.transpose, Method("reshape"), Method("squeeze"))
