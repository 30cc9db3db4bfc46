"""The linear filters of `scipy.ndimage`, each as correlations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from s2sgrad.ir.types import Shape, Size
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, Lengths, Option
from s2sgrad.rules.define import composite, is_literal, reverse, unsupported
from s2sgrad.rules.numpy.creation import as_floats
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.scipy import filters

IMAGE = normal(4, 3)
KERNELS = [
    *(call(IMAGE, normal(3, 2), mode, 0) for mode in ("reflect", "mirror", "nearest", "wrap")),
    call(IMAGE, normal(3, 2), "constant", (1, -1)),
    call(complex_normal(3), complex_normal(8), "mirror", -2),
]


@reverse(filters.correlated, inputs=2, multilinear=True, shape=shapes.unchanged, samples=KERNELS)
def correlated_back(d: Array, out: Array, a: Array, kernel: Array, mode: str, origin: Any) -> Array:
    return filters.by_input(d, kernel, mode, origin), filters.by_kernel(d, a, kernel.shape, mode, origin)


@reverse(filters.by_input, inputs=2, multilinear=True, shape=shapes.unchanged, samples=KERNELS[-2:])
def by_input_back(d: Array, out: Array, weights: Array, kernel: Array, mode: str, origin: Any) -> Array:
    return filters.correlated(d, kernel, mode, origin), filters.by_kernel(weights, d, kernel.shape, mode, origin)


def _of_same_rank(a: Any, *_: Any) -> Shape:
    return (Size(),) * len(shapes.shape_of(a))


@reverse(
    filters.by_kernel, inputs=2, multilinear=True, shape=_of_same_rank, samples=[call(IMAGE, IMAGE, (2, 3), "wrap", 0)]
)
def by_kernel_back(d: Array, out: Array, weights: Array, a: Array, shape: Lengths, mode: str, origin: Any) -> Array:
    return filters.correlated(a, d, mode, origin), filters.by_input(weights, d, mode, origin)


def _image(input: Array) -> Array:
    image = np.asarray(input)
    if image.dtype.kind != "f" and image.dtype.kind != "c":
        unsupported("for an image of integers, whose result is rounded")
    return image


def _filtered(image: Array, kernel: Array, mode: Option, cval: Array, origin: Any) -> Array:
    result = filters.correlated(image, kernel, mode, origin)
    if (is_literal(cval) and cval == 0) or (mode != "constant" and mode != "grid-constant"):
        return result
    margins = typed(plainly(filters.margins_of, kernel.shape, origin), np.intp, 2)
    outside = np.pad(np.zeros(image.shape, bool), margins, constant_values=True)
    added = filters.correlated(np.where(outside, cval, 0.0), kernel, "constant", origin)  # `cval` may be `nan`
    return result + np.asarray(np.reshape(added[~outside], image.shape), result.dtype)


def _as_read(weights: Array, is_line: bool) -> Array:
    kernel = as_floats(np.asarray(weights))
    return pinned(kernel, plainly(filters.as_read, kernel, is_line))


def _whole(image: Array, kernel: Array, mode: Option, cval: Array, origin: Any) -> Array:
    """SciPy's general filter skips a weight of zero, where ours may multiply it by `nan`."""
    result = _filtered(image, _as_read(kernel, False), mode, cval, origin)
    if np.all(np.isfinite(result)):
        return result
    shifts = np.broadcast_to(origin, image.ndim).tolist()
    return pinned(result, plainly(ndimage.correlate, image, np.conj(kernel), None, mode, cval, shifts))


def _along(image: Array, weights: Array, axis: Axes, mode: Option, cval: Array, origin: Any = 0) -> Any:
    line = np.asarray(weights)[(slice(None),) + (None,) * (image.ndim - 1)]
    shifts = int(origin) * (np.arange(image.ndim) == int(axis) % image.ndim)
    return _filtered(image, np.moveaxis(line, 0, int(axis)), mode, cval, shifts)


def _flipped_origin(origin: Any, shape: Lengths) -> Any:
    return np.asarray(shape) % 2 - 1 - np.asarray(origin)


WHOLE = [
    call(IMAGE, normal(3, 2)),
    call(complex_normal(4, 3), complex_normal(2, 3), mode="constant", cval=normal(), origin=(0, -1)),
]
LINES = [call(IMAGE, normal(3)), call(complex_normal(4, 2), complex_normal(4), 0, mode="constant", cval=1.0, origin=-1)]


@composite(ndimage.correlate, samples=WHOLE)
def correlate(input: Array, weights: Array, *, mode: str = "reflect", cval: Array = 0.0, origin: Any = 0) -> Array:
    return _whole(_image(input), np.conj(np.asarray(weights)), mode, cval, origin)


@composite(ndimage.convolve, samples=WHOLE)
def convolve(input: Array, weights: Array, *, mode: str = "reflect", cval: Array = 0.0, origin: Any = 0) -> Array:
    kernel = np.flip(np.asarray(weights))
    return _whole(_image(input), kernel, mode, cval, _flipped_origin(origin, kernel.shape))


@composite(ndimage.correlate1d, samples=LINES)
def correlate1d(
    input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", cval: Array = 0.0, origin: int = 0
) -> Array:
    return _along(_image(input), _as_read(np.conj(np.asarray(weights)), True), axis, mode, cval, origin)


@composite(ndimage.convolve1d, samples=LINES)
def convolve1d(
    input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", cval: Array = 0.0, origin: int = 0
) -> Array:
    kernel = _as_read(np.asarray(weights)[::-1], True)
    return _along(_image(input), kernel, axis, mode, cval, _flipped_origin(origin, len(weights)))


@composite(
    ndimage.gaussian_filter1d,
    samples=[call(IMAGE, uniform(0.9, 1.1)), call(IMAGE, uniform(0.4, 0.6), 0, 3, mode="mirror")],
)
def gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
) -> Array:
    """The gradient in `sigma` is that at a fixed radius."""
    reach = int(truncate * sigma + 0.5) if radius is None else int(radius)
    z = np.arange(-reach, reach + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    weights = bell / np.sum(bell)
    if order != 0:
        weights = (
            weights * np.polyval(typed(plainly(filters.hermite_factors, order), np.float64, 1), z) / sigma ** int(order)
        )
    return _along(_image(input), weights, axis, mode, cval)


@composite(
    ndimage.gaussian_filter,
    samples=[
        call(IMAGE, uniform(0.9, 1.1)),
        call(IMAGE, (uniform(0.65, 0.8), 0), (1, 0), mode=("wrap", "nearest")),
        call(IMAGE, 2.0, radius=1, axes=(1,)),
    ],
)
def gaussian_filter(
    input: Array,
    sigma: Array,
    order: Any = 0,
    *,
    mode: Option = "reflect",
    cval: Array = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Axes = None,
) -> Array:
    image = np.copy(_image(input))
    passes = plainly(filters.per_axis, axes, image.ndim, order, mode, radius)
    widths = np.asarray(sigma) + np.zeros(len(passes))
    for n in range(len(passes)):
        if widths[n] > 1e-15:
            each = passes[n]
            image = gaussian_filter1d(
                image, widths[n], each[0], each[1], mode=each[2], cval=cval, truncate=truncate, radius=each[3]
            )
    return image


def _gaussian_derivative(
    image: Array, sigma: Array, axis: int, order: int, mode: Option, cval: Array, truncate: float
) -> Array:
    orders = order * (np.arange(image.ndim) == axis)
    return gaussian_filter(image, sigma, orders, mode=_mode_for(mode, axis), cval=cval, truncate=truncate)


def _mode_for(mode: Option, axis: int) -> Any:
    return mode if isinstance(mode, str) else mode[axis]


@composite(ndimage.gaussian_laplace, samples=[call(IMAGE, uniform(0.9, 1.1), mode=["wrap", "nearest"])])
def gaussian_laplace(
    input: Array, sigma: Array, *, mode: Option = "reflect", cval: Array = 0.0, truncate: float = 4.0
) -> Array:
    image = _image(input)
    total = np.zeros_like(image)
    for axis in range(image.ndim):
        total = total + _gaussian_derivative(image, sigma, axis, 2, mode, cval, truncate)
    return total


@composite(ndimage.uniform_filter1d, samples=[call(IMAGE, 4, 0)])
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, *, mode: str = "reflect", cval: Array = 0.0, origin: int = 0
) -> Array:
    """SciPy keeps a running sum, in which a `nan`, or the rounding of a large term, stays to the end of the line."""
    means = _along(_image(input), np.ones(int(size)) / int(size), axis, mode, cval, origin)
    return pinned(means, plainly(ndimage.uniform_filter1d, input, size, axis, None, mode, cval, origin))


@composite(ndimage.uniform_filter, samples=[call(IMAGE), call(IMAGE, (2, 3), mode="constant", origin=(0, 1))])
def uniform_filter(
    input: Array, size: Lengths = 3, *, mode: Option = "reflect", cval: Array = 0.0, origin: Any = 0, axes: Axes = None
) -> Array:
    image = np.copy(_image(input))
    for each in plainly(filters.per_axis, axes, image.ndim, size, mode, origin):
        if each[1] > 1:
            image = uniform_filter1d(image, each[1], each[0], mode=each[2], cval=cval, origin=each[3])
    return image


@composite(ndimage.laplace, samples=[call(IMAGE), call(IMAGE, mode="wrap")])
def laplace(input: Array, *, mode: Option = "reflect", cval: Array = 0.0) -> Array:
    image = _image(input)
    total = np.zeros_like(image)
    for axis in range(image.ndim):
        total = total + _along(image, (1.0, -2.0, 1.0), axis, _mode_for(mode, axis), cval)
    return total


def _edge_filter(op: Any, middle: float) -> None:
    """A difference along one axis that is smoothed, by `[1, middle, 1]`, along the others."""

    @composite(op, samples=[call(IMAGE), call(IMAGE, 0, mode="constant", cval=1.0)])
    def edges(input: Array, axis: int = -1, *, mode: Option = "reflect", cval: Array = 0.0) -> Array:
        image = _along(_image(input), (-1.0, 0.0, 1.0), axis, _mode_for(mode, axis), cval)
        for other in range(image.ndim):
            if other != axis % image.ndim:
                image = _along(image, (1.0, middle, 1.0), other, _mode_for(mode, other), cval)
        return image


_edge_filter(ndimage.sobel, 2.0)
_edge_filter(ndimage.prewitt, 1.0)
