"""Ops that repeat, reorder or pick elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType, Lengths, Option
from s2sgrad.rules.define import composite, is_literal, mark, peek, reverse
from s2sgrad.rules.numpy.creation import as_array, unravelled
from s2sgrad.rules.registry import Trait
from s2sgrad.rules.samples import GAPPED, MATRIX, call, normal
from s2sgrad.runtime.numbers import unbroadcast
from s2sgrad.runtime.numpy import axes, gather_scatter


@reverse(
    np.roll,
    shape=shapes.unchanged,
    linear=True,
    samples=[call(normal(2, 3), 2), call(normal(2, 3), (1, -1), axis=(0, 1))],
)
def roll(d: Array, out: Array, a: Array, shift: Any, axis: Axes = None) -> Array:
    return np.roll(d, np.negative(shift), axis)


@reverse(np.tile, linear=True, samples=[call(normal(2), 3), call(normal(2, 3), (2, 1, 2))])
def tile(d: Array, out: Array, A: Array, reps: Lengths) -> Array:
    return axes.untiled(d, np.shape(A), reps)


@reverse(
    np.repeat,
    Method("repeat"),
    selects=True,
    linear=True,
    samples=[call(normal(2, 2), 2), call(normal(2, 3), 2, 0), call(normal(2, 3), [1, 0, 2], axis=1)],
)
def repeat(d: Array, out: Array, a: Array, repeats: Any, axis: Axes = None) -> Array:
    if isinstance(repeats, int):
        return axes.unrepeated(d, np.shape(a), repeats, axis)
    return axes.gather_back(d, np.repeat(axes.numbered(a), repeats, axis), np.shape(a))


def _taken(a: Array, indices: Array, axis: Axes = None, *, mode: Option = "raise") -> Any:
    given = (
        indices
        if isinstance(indices, (int, np.int64)) and not isinstance(indices, bool)
        else np.asarray(indices, np.intp)
    )
    length = a.size if axis is None else a.shape[axis]
    if mode == "clip":
        places = np.minimum(np.maximum(given, 0), length - 1)
    else:
        places = given % length if mode == "wrap" else given
    if axis is None:
        return unravelled(places, a.shape)
    if is_literal(axis) and is_literal(a.ndim) and a.ndim <= 5:
        return places if axis % a.ndim == 0 else (*_several(slice(None), axis % a.ndim), places)
    return peek(gather_scatter.index_on_axis, places, axis, a.ndim)


def _several(item: Any, count: int) -> Any:
    """`(item,) * count`, in a way that the compiler can work out."""
    return () if count == 0 else (item, *_several(item, count - 1))


@reverse(
    np.take,
    Method("take"),
    picks=_taken,
    selects=True,
    linear=True,
    samples=[call(normal(2, 3), [0, 4, 0]), call(normal(2, 3), 4, 1, mode="wrap")],
)
def take(d: Array, out: Array, a: Array, indices: Array, axis: Axes = None, *, mode: Option = "raise") -> Array:
    return axes.gather_back(d, np.take(axes.numbered(a), indices, axis, mode=mode), np.shape(a))


def _taken_along(arr: Array, indices: Array, axis: Axes = -1) -> Any:
    if axis is None:
        return unravelled(indices, arr.shape)
    if is_literal(axis) and is_literal(arr.ndim) and arr.ndim <= 5:
        return _grid_around(indices, axis % arr.ndim, arr.shape, 0)
    return peek(gather_scatter.index_along_axis, arr.shape, indices, axis)


def _grid_around(indices: Array, axis: int, shape: Lengths, first: int) -> Any:
    """`indices` on its own axis, and a range on each of the others."""
    if first == len(shape):
        return ()
    own = indices if first == axis else np.arange(shape[first])[(slice(None), *_several(None, len(shape) - 1 - first))]
    return (own, *_grid_around(indices, axis, shape, first + 1))


@reverse(
    np.take_along_axis,
    picks=_taken_along,
    selects=True,
    linear=True,
    samples=[call(normal(2, 3), np.array([[0, 0], [2, 1]]), 1), call(normal(2, 3), np.array([5, 0]), None)],
)
def take_along_axis(d: Array, out: Array, arr: Array, indices: Array, axis: Axes = -1) -> Array:
    return axes.gather_back(d, np.take_along_axis(axes.numbered(arr), indices, axis), arr.shape)


@reverse(np.delete, selects=True, linear=True, samples=[call(normal(2, 3), [0, 4]), call(normal(2, 3), -1, axis=1)])
def delete(d: Array, out: Array, arr: Array, obj: Any, axis: Axes = None) -> Array:
    return axes.gather_back(d, np.delete(axes.numbered(arr), obj, axis), np.shape(arr))


@reverse(np.resize, selects=True, linear=True, samples=[call(normal(3), (2, 4)), call(normal(2, 3), 4)])
def resize(d: Array, out: Array, a: Array, new_shape: Lengths) -> Array:
    return axes.gather_back(d, np.resize(axes.numbered(a), new_shape), np.shape(a))


@composite(np.compress, samples=[call([True, False, True], normal(2, 3), axis=1), call([0, 1], normal(2, 2))])
def compress(condition: Array, a: Array, axis: Axes = None) -> Array:
    return np.take(a, np.flatnonzero(condition), axis)


@composite(Method("compress"), samples=[call(normal(2, 3), [True, False, True], axis=1)])
def compress_method(a: Array, condition: Array, axis: Axes = None) -> Array:
    return compress(condition, a, axis)


@composite(
    np.choose, samples=[call(np.array([1, 0, 1]), [normal(3), normal()]), call([[5], [-1]], normal(3, 2), mode="wrap")]
)
@composite(Method("choose"), samples=[call(np.array([1, 0, 1]), normal(2, 3))])
def choose(a: Array, choices: Array, *, mode: Option = "raise") -> Array:
    chosen = np.take(np.concatenate(choices, None), peek(gather_scatter.chosen_places, a, choices, mode))
    return chosen.astype(peek(gather_scatter.common_dtype, choices, False))


@composite(np.trim_zeros, typed=False, samples=[call(normal(3))])
def trim_zeros(filt: Array, trim: Option = "fb", axis: Axes = None) -> Array:
    return filt[peek(gather_scatter.trimmed_index, filt, trim, axis)]


@composite(np.extract, samples=[call(np.eye(2), normal(2, 2))])
def extract(condition: Array, arr: Array) -> Array:
    return np.take(arr, np.flatnonzero(condition))


@composite(
    np.select, samples=[call([np.array([True, False, False]), np.arange(3) < 2], [normal(3), normal()], normal())]
)
def select(condlist: Array, choicelist: Array, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    chosen = np.where(condlist[-1], choicelist[-1], default)
    for i in range(len(condlist) - 2, -1, -1):
        chosen = np.where(condlist[i], choicelist[i], chosen)
    return chosen.astype(peek(gather_scatter.common_dtype, choicelist, default))


@composite(np.diagflat, samples=[call(normal(2, 2), 1)])
def diagflat(v: Array, k: int = 0) -> Array:
    return np.diag(np.ravel(v), k)


@reverse(np.tril, selects=True, linear=True, samples=[MATRIX, call(normal(3), -1)])
def tril(d: Array, out: Array, m: Array, k: int = 0) -> Array:
    return unbroadcast(np.tril(d, k), m.shape)


@reverse(np.triu, selects=True, linear=True, samples=[MATRIX, call(normal(2, 3, 3), 1)])
def triu(d: Array, out: Array, m: Array, k: int = 0) -> Array:
    return unbroadcast(np.triu(d, k), m.shape)


def _beyond(a: Array, a_min: Array, a_max: Array) -> Array:
    """Masks of where each bound is taken. On a bound, it is `a` that is."""
    below = False if a_min is None else a < a_min
    above = False if a_max is None else (a if a_min is None else np.maximum(a, a_min)) > a_max
    return below, above


def _clip_tangent(t: Array, out: Array, a: Array, a_min: Array = None, a_max: Array = None) -> Array:
    below, above = _beyond(a, a_min, a_max)
    raised = t[0] if a_min is None else np.where(below, t[1], t[0])
    return raised if a_max is None else np.where(above, t[2], raised)


@reverse(
    np.clip,
    Method("clip"),
    inputs=3,
    selects=True,
    tangent=_clip_tangent,
    samples=[call(normal(6), -0.5, 0.5), call(normal(2, 3), normal(3), normal()), call(normal(4), None, normal())],
)
def clip(d: Array, out: Array, a: Array, a_min: Array = None, a_max: Array = None) -> Array:
    below, above = _beyond(a, a_min, a_max)
    return (
        unbroadcast(np.where(below | above, 0.0, d), np.shape(a)),
        unbroadcast(np.where(above, 0.0, np.where(below, d, 0.0)), np.shape(a_min)),
        unbroadcast(np.where(above, d, 0.0), np.shape(a_max)),
    )


@composite(np.clip, Method("clip"), samples=[call(normal(6), min=-0.5), call(normal(6), max=normal(), dtype=complex)])
def clip_by_keyword(a: Array, min: Array = None, max: Array = None, *, dtype: DType = None) -> Array:
    return np.clip(a, min, max) if dtype is None else np.clip(a, min, max).astype(dtype)


def _where_finite(d: Array, x: Array) -> Array:
    if np.iscomplexobj(x):
        return np.where(np.isfinite(x.real), d.real, 0.0) + 1j * np.where(np.isfinite(x.imag), d.imag, 0.0)
    return np.where(np.isfinite(x), d, 0.0)


@reverse(
    np.nan_to_num,
    selects=True,
    shape=shapes.unchanged,
    tangent=lambda t, out, x, **_: _where_finite(t, x),
    samples=[MATRIX, call(normal(3), nan=1.0)],
)
def nan_to_num(
    d: Array, out: Array, x: Array, *, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    return _where_finite(d, x)


def _replaced(x: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    largest = np.finfo(x.dtype).max
    finite = np.where(x == np.inf, largest if posinf is None else posinf, x)
    finite = np.where(x == -np.inf, -largest if neginf is None else neginf, finite)
    return np.where(np.isnan(x), nan, finite).astype(x.dtype)


@composite(np.nan_to_num, typed=False, samples=[call(normal(2), nan=normal()), call(GAPPED, False)])
def nan_to_num_with_options(
    x: Array, copy: Option = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    a = as_array(x)
    cleaned = _replaced(a.real, nan, posinf, neginf)
    if np.iscomplexobj(a):
        cleaned = cleaned + 1j * _replaced(a.imag.copy(), nan, posinf, neginf)
    if copy:
        return cleaned[()]
    a[...] = cleaned
    return a if a.ndim else a[()]


mark(Trait.PICKS, np.clip, np.take, np.take_along_axis, np.tril, np.triu, Method("clip"), Method("take"))
