"""`ndimage.map_coordinates`, differentiated in the image, the coordinates and `cval`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, DType
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.scipy import resampling

_MARGIN = 12
"""SciPy pads an image by this much, in the modes that its prefilter has no boundary condition for."""
IMAGE, AROUND = normal(4, 3), uniform(-2.0, 5.0, 2, 3)


@reverse(
    resampling.prefiltered,
    linear=True,
    shape=shapes.unchanged,
    samples=[call(IMAGE, 3, "mirror", False), call(complex_normal(3), 2, "reflect", True)],
)
def prefiltered_back(d: Array, out: Array, a: Array, order: int, mode: str, transposed: bool) -> Array:
    return resampling.prefiltered(d, order, mode, not transposed)


@composite(ndimage.spline_filter, samples=[call(IMAGE), call(IMAGE, 4, mode="grid-wrap")])
def spline_filter(input: Array, order: int = 3, output: DType = np.float64, mode: str = "mirror") -> Array:
    if output is not np.float64 and output is not float:
        unsupported("with an `output` other than `np.float64`")
    return resampling.prefiltered(np.asarray(input), order, mode, False)


def _coefficients(image: Array, order: int, mode: str, cval: Array) -> Any:
    """The coefficients of the spline, and the width of the margin that they have."""
    if mode == "nearest":
        return resampling.prefiltered(np.pad(image, _MARGIN, "edge"), order, mode, False), _MARGIN
    if mode == "grid-constant":
        return resampling.prefiltered(np.pad(image, _MARGIN, constant_values=cval), order, mode, False), _MARGIN
    return resampling.prefiltered(image, order, mode, False), 0


def _weights(coordinates: Array, ways: Array, order: int) -> Array:
    count = coordinates.shape[1]
    weights, table = np.ones((count, 1)), typed(plainly(resampling.polynomials, order), np.float64, 2)
    along = pinned(coordinates, ways)
    for axis in range(len(coordinates)):
        shares = np.vander(along[axis], order + 1) @ table
        weights = np.reshape(weights[:, :, None] * shares[:, None, :], (count, weights.shape[1] * (order + 1)))
    return weights


@composite(
    ndimage.map_coordinates,
    typed=False,
    samples=[
        call(IMAGE, uniform(0.0, 2.0, 2, 2, 2), float),
        call(IMAGE, [uniform(-1.0, 3.0, 4), uniform(0.0, 2.0, 4)], float, order=1, cval=normal()),
        call(IMAGE, AROUND, float, order=0, mode="mirror"),
        call(complex_normal(3), uniform(-2.0, 4.0, 1, 3), complex, order=2, mode="nearest"),
    ],
)
def map_coordinates(
    input: Array,
    coordinates: Array,
    output: DType = None,
    order: int = 3,
    mode: str = "constant",
    cval: Array = 0.0,
    prefilter: bool = True,
) -> Array:
    if output is not None and not isinstance(output, (type, np.dtype, str)):
        unsupported("with an array as `output`")
    if np.size(input) == 0:
        unsupported("for an empty image")
    value = plainly(ndimage.map_coordinates, input, coordinates, output, order, mode, cval, prefilter)
    image, given = np.asarray(input), np.asarray(coordinates, float)
    dtype = image.dtype if output is None else value.dtype
    if dtype.kind != "f" and dtype.kind != "c":
        unsupported("where the result is rounded to integers, as it is for an image of integers")
    points = np.reshape(given, (len(given), -1))
    samples, margin = _coefficients(image, order, mode, cval) if prefilter and order > 1 else (image, 0)
    stencil = plainly(resampling.stencil, points, samples.shape, order, mode, margin)
    places = typed(stencil[1], np.intp, 2)
    is_constant = typed(plainly(resampling.is_constant, points, image.shape, mode), np.bool_, 1)
    weights = _weights(points, typed(stencil[0], np.float64, 2), int(order))
    total = np.sum(weights * np.where(places < 0, cval, np.ravel(samples)[places]), axis=1)
    return pinned(np.reshape(np.where(is_constant, cval, total), given.shape[1:]).astype(dtype), value)
