"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, cut, reverse, unsupported
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.numpy import axes
from s2sgrad.runtime.numpy.axes import COPYING


def _pad_tangent(t: Array, out: Array, array: Array, pad_width: Any, mode: Option = "constant", **_: Any) -> Array:
    return np.pad(t, pad_width, mode)


@reverse(
    np.pad,
    when=lambda mode="constant", **_: mode in ("constant", *COPYING),
    tangent=_pad_tangent,
    samples=[
        call(normal(2, 3), 1),
        call(normal(2, 3), ((0, 1), (2, 0)), constant_values=3.0),
        *(call(normal(2, 3), (1, 4), mode) for mode in COPYING),
    ],
)
def pad(
    d: Array, out: Array, array: Array, pad_width: Any, mode: Option = "constant", *, constant_values: Array = 0
) -> Array:
    if mode == "constant":
        return axes.without_padding(d, pad_width, np.shape(array))
    return axes.folded_padding(d, np.shape(array), pad_width, mode)


def _statistic(rows: Any, mode: Option) -> Any:
    if mode == "mean":
        return np.mean(rows, 0)
    if mode == "median":
        return np.median(rows, 0)
    return np.max(rows, 0) if mode == "maximum" else np.min(rows, 0)


def _border(rows: Any, width: Any, mode: Option, given: Any) -> Any:
    """The `width` rows that go in front of `rows`. `given` is this side's part of the keyword of the mode."""
    border = np.zeros_like(rows, shape=(width, *rows.shape[1:]))
    if mode == "constant":
        border[...] = given
    elif mode == "linear_ramp":
        border[...] = np.linspace(given, rows[0], width, False)
    elif mode == "reflect" or mode == "symmetric":
        first = 1 if mode == "reflect" else 0
        if first + width > len(rows):
            unsupported("with an odd reflection that is wider than the array")
        border[...] = 2 * rows[0] - rows[first : first + width][::-1]
    elif mode != "empty":
        border[...] = _statistic(rows[: int(given)], mode)
    return border


@composite(
    np.pad,
    samples=[
        call(normal(2, 3), 1, constant_values=normal(2, 2)),
        call(normal(2, 2), (2, 1), "linear_ramp", end_values=(normal(), 1.0)),
        call(normal(3, 3), (2, 1), "reflect", reflect_type="odd"),
        call(normal(3), 2, "symmetric", reflect_type="odd"),
        call(normal(3), 2, "reflect", reflect_type="even"),
        call(normal(2, 3), 1, "mean"),
        *(call(normal(5), (1, 2), mode, stat_length=(2, 3)) for mode in ("median", "maximum", "minimum")),
    ],
)
def pad_axis_by_axis(
    array: Array,
    pad_width: Any,
    mode: Option = "constant",
    *,
    constant_values: Array = 0,
    end_values: Array = 0,
    stat_length: Any = None,
    reflect_type: Option = "even",
) -> Array:
    if callable(mode):
        unsupported("with a function as its `mode`")
    padded = as_array(array)
    if mode in COPYING and reflect_type != "odd":
        return np.take(padded, np.pad(np.arange(padded.size).reshape(padded.shape), pad_width, mode))
    lengths = max(padded.size, 1) if stat_length is None else stat_length
    setting = constant_values if mode == "constant" else end_values if mode == "linear_ramp" else lengths
    widths, given = axes.pad_widths(pad_width, padded.ndim, mode), np.broadcast_to(setting, (padded.ndim, 2))
    for axis in range(padded.ndim):
        rows = np.moveaxis(padded, axis, 0)
        before = _border(rows, widths[axis, 0], mode, given[axis, 0])
        after = _border(rows[::-1], widths[axis, 1], mode, given[axis, 1])[::-1]
        padded = np.moveaxis(np.concatenate((before, rows, after)), 0, axis)
    return padded.copy()


cut(axes.pad_widths, pure=True, numeric=True, shares=True)
