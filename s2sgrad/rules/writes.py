"""Ops that write into an argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.define import composite
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.numbers import can_cast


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


@composite(np.put_along_axis, typed=False, samples=[call(normal(2, 3), np.array([[2], [0]]), normal(2, 1), 1)])
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    _put(arr, np.take_along_axis(np.arange(arr.size).reshape(arr.shape), indices, axis), values)


@composite(np.put, Method("put"), typed=False, samples=[call(normal(2, 3), [4, -1, 0], normal(2))])
def put(a: Any, ind: Any, v: Any) -> None:
    places = np.arange(a.size)[np.ravel(ind)]
    if np.size(v):
        _put(a, places, np.resize(v, len(places)))


@composite(np.putmask, typed=False, samples=[call(normal(2, 2), np.eye(2, dtype=bool), normal(3))])
def putmask(a: Any, mask: Any, values: Any) -> None:
    if np.size(values):
        a[...] = np.where(np.reshape(mask, a.shape), np.resize(values, a.shape), a)


def _put(a: Any, places: Any, values: Any) -> None:
    flat = a.flatten()
    flat[places] = values
    a[...] = flat.reshape(a.shape)
