"""Adjoints of SciPy's linear filters: a correlation of an array that was first extended past its edges."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from s2sgrad.runtime.axes import gather_back, numbered, without_padding

_EXTENSIONS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
"""What `np.pad` calls each mode of `ndimage`. The others extend with a constant."""


def _margins(shape: Any, origin: Any, flipped: bool) -> Any:
    before = np.asarray(shape) // 2 + origin
    margins = np.stack([before, np.asarray(shape) - 1 - before], axis=1)
    return margins[:, ::-1] if flipped else margins


def by_input(d: Any, weights: Any, mode: str, origin: Any, flipped: bool) -> Any:
    """`flipped` makes it a convolution. A correlation conjugates its weights."""
    kernel = np.flip(weights) if flipped else np.conj(weights)
    margins = _margins(kernel.shape, origin, flipped)
    extended = np.zeros(d.shape + margins.sum(axis=1), np.result_type(d, kernel))
    for tap in np.argwhere(kernel):
        extended[tuple(map(slice, tap, tap + d.shape))] += kernel[tuple(tap)] * d
    if mode not in _EXTENSIONS:
        return without_padding(extended, margins, d.shape)
    return gather_back(extended, np.pad(numbered(d), margins, _EXTENSIONS[mode]), d.shape)  # type: ignore[call-overload]


def by_weights(d: Any, a: Any, shape: tuple[int, ...], mode: str, cval: Any, origin: Any, flipped: bool) -> Any:
    how: Any = {"mode": _EXTENSIONS[mode]} if mode in _EXTENSIONS else {"constant_values": cval}
    windows = sliding_window_view(np.pad(a, _margins(shape, origin, flipped), **how), d.shape)
    labels: Any = list(range(d.ndim))
    leading: Any = [..., *labels]
    total = np.einsum(windows, leading, d, labels)
    return np.flip(total) if flipped else np.conj(total)


def along(values: Any, axis: int, rank: int) -> Any:
    """A vector as a kernel that lies along one axis."""
    return np.moveaxis(np.reshape(values, (-1,) + (1,) * (rank - 1)), 0, axis)


def only_along(origin: int, axis: int, rank: int) -> Any:
    return origin * (np.arange(rank) == axis % rank)


def _per_axis(axes: Any, rank: int, *options: Any) -> Any:
    chosen = range(rank) if axes is None else np.atleast_1d(axes).tolist()
    return zip(chosen, *([option] * len(chosen) if np.ndim(option) == 0 else option for option in options), strict=True)


def gaussian_adjoint(d: Any, sigma: Any, order: Any, mode: Any, truncate: float, radius: Any, axes: Any) -> Any:
    """The kernel is read from the response to an impulse."""
    for axis, width, derivative, edge, given in _per_axis(axes, d.ndim, sigma, order, mode, radius):
        if width > 1e-15:
            reach = int(truncate * width + 0.5) if given is None else given
            impulse = 1.0 * (np.arange(-reach, reach + 1) == 0)
            response = ndimage.gaussian_filter1d(impulse, width, order=derivative, mode="constant", radius=reach)
            d = by_input(d, along(response, axis, d.ndim), edge, 0, True)
    return d


def uniform_adjoint(d: Any, size: Any, mode: Any, origin: Any, axes: Any) -> Any:
    for axis, length, edge, shift in _per_axis(axes, d.ndim, size, mode, origin):
        if length > 1:
            kernel = along(np.full(length, 1 / length), axis, d.ndim)
            d = by_input(d, kernel, edge, only_along(shift, axis, d.ndim), False)
    return d


def laplace_adjoint(d: Any, mode: Any) -> Any:
    edges = _per_axis(None, d.ndim, mode)
    return sum(by_input(d, along([1, -2, 1], axis, d.ndim), edge, 0, False) for axis, edge in edges)


def edge_adjoint(d: Any, axis: int, mode: Any, middle: int) -> Any:
    """Of a difference along one axis that is smoothed, by `[1, middle, 1]`, along the others."""
    for other, edge in _per_axis(None, d.ndim, mode):
        d = by_input(d, along([-1, 0, 1] if other == axis % d.ndim else [1, middle, 1], other, d.ndim), edge, 0, False)
    return d
