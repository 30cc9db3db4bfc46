"""Ops that write into an argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, peek
from s2sgrad.rules.numpy.views import set_flat
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.numbers import can_cast
from s2sgrad.runtime.numpy import gather_scatter


@composite(Method("fill"), typed=False, samples=[call(normal(3), normal())])
def fill(a: Array, value: Array) -> None:
    a[...] = value


@composite(np.copyto, typed=False, samples=[call(normal(2, 3), normal(3)), call(normal(2), 1.0, where=[True, False])])
def copyto(dst: Array, src: Array, casting: Option = "same_kind", where: Array = True) -> None:
    if not can_cast(src, dst, casting):
        raise TypeError(f"Cannot cast to {dst.dtype!r} according to the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@composite(
    np.fill_diagonal,
    typed=False,
    samples=[call(normal(3, 3), normal()), call(normal(3, 4), normal(3)), call(normal(5, 2), normal(2), wrap=True)],
)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if wrap and a.ndim == 2:
        set_flat(a, slice(None, None, a.shape[1] + 1), val)
        return
    along = np.arange(min(a.shape[0], a.shape[1]) if a.ndim == 2 else min(a.shape))
    index = (along, along) if a.ndim == 2 else (along,) * a.ndim
    a[index] = val if np.ndim(val) == 0 else np.take(val, along, mode="wrap")


@composite(np.put_along_axis, typed=False, samples=[call(normal(2, 3), np.array([[2], [0]]), normal(2, 1), 1)])
def put_along_axis(arr: Array, indices: Array, values: Array, axis: Axes) -> None:
    if axis is None:
        arr[peek(gather_scatter.flat_index, arr.shape, indices)] = values
    else:
        arr[peek(gather_scatter.index_along_axis, arr.shape, indices, axis)] = values


@composite(
    np.put,
    Method("put"),
    typed=False,
    samples=[call(normal(2, 3), [4, -1, 0], normal(2)), call(normal(3), 7, normal(), mode="clip")],
)
def put(a: Array, ind: Any, v: Array, mode: Option = "raise") -> None:
    set_flat(a, np.ravel(peek(gather_scatter.taken_positions, ind, a.size, mode)), v)


@composite(np.place, typed=False, samples=[call(normal(2, 2), np.eye(2) == 0, normal(3))])
def place(arr: Array, mask: Array, vals: Array) -> None:
    set_flat(arr, np.flatnonzero(np.reshape(mask, arr.shape)), vals)


@composite(np.putmask, typed=False, samples=[call(normal(2, 2), np.eye(2, dtype=bool), normal(3))])
def putmask(a: Array, mask: Array, values: Array) -> None:
    if np.size(values):
        a[...] = np.where(np.reshape(mask, a.shape), np.resize(values, a.shape), a)
