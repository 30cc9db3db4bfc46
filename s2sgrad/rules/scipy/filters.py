"""The linear filters of `scipy.ndimage`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from s2sgrad.rules import dims
from s2sgrad.rules.define import reverse
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.runtime import stencils

IMAGE = normal(4, 3)
KERNELS = [
    *(call(IMAGE, normal(3, 2), mode=mode) for mode in ("reflect", "mirror", "nearest", "wrap")),
    call(IMAGE, normal(3, 2), mode="constant", cval=2.0, origin=(1, -1)),
    call(complex_normal(4), complex_normal(2)),
]
LINES = [call(IMAGE, normal(3)), call(IMAGE, normal(4), 0, mode="constant", cval=1.0, origin=-1)]


def _with_kernel(whole: Any, line: Any, flipped: bool) -> None:
    @reverse(whole, inputs=2, shape=dims.unchanged, samples=KERNELS)
    def over_all_axes(
        d: Any, out: Any, input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
    ) -> Any:
        d_weights = stencils.by_weights(d, input, weights.shape, mode, cval, origin, flipped)
        return stencils.by_input(d, weights, mode, origin, flipped), d_weights

    @reverse(line, inputs=2, shape=dims.unchanged, samples=LINES)
    def over_one_axis(
        d: Any,
        out: Any,
        input: Any,
        weights: Any,
        axis: int = -1,
        *,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        kernel, shift = stencils.along(weights, axis, d.ndim), stencils.only_along(origin, axis, d.ndim)
        d_input, d_kernel = over_all_axes(d, out, input, kernel, mode=mode, cval=cval, origin=shift)
        return d_input, np.ravel(d_kernel)


_with_kernel(ndimage.correlate, ndimage.correlate1d, False)
_with_kernel(ndimage.convolve, ndimage.convolve1d, True)


@reverse(
    ndimage.gaussian_filter,
    shape=dims.unchanged,
    samples=[
        call(IMAGE, 1.0),
        call(IMAGE, (0.7, 0), (1, 0), mode=("wrap", "nearest")),
        call(IMAGE, 2.0, radius=1, axes=(1,)),
    ],
)
def gaussian_filter(
    d: Any,
    out: Any,
    input: Any,
    sigma: Any,
    order: Any = 0,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    return stencils.gaussian_adjoint(d, sigma, order, mode, truncate, radius, axes)


@reverse(
    ndimage.gaussian_filter1d, shape=dims.unchanged, samples=[call(IMAGE, 1.0), call(IMAGE, 0.6, 0, 1, mode="mirror")]
)
def gaussian_filter1d(
    d: Any,
    out: Any,
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
) -> Any:
    return stencils.gaussian_adjoint(d, sigma, order, mode, truncate, radius, axis)


@reverse(
    ndimage.uniform_filter,
    shape=dims.unchanged,
    samples=[call(IMAGE), call(IMAGE, (2, 3), mode="constant", origin=(0, 1))],
)
def uniform_filter(
    d: Any,
    out: Any,
    input: Any,
    size: Any = 3,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Any:
    return stencils.uniform_adjoint(d, size, mode, origin, axes)


@reverse(ndimage.uniform_filter1d, shape=dims.unchanged, samples=[call(IMAGE, 4, 0)])
def uniform_filter1d(
    d: Any, out: Any, input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Any:
    return stencils.uniform_adjoint(d, size, mode, origin, axis)


EDGES = [call(IMAGE), call(IMAGE, 0, mode="constant")]


@reverse(ndimage.laplace, shape=dims.unchanged, samples=[call(IMAGE), call(IMAGE, mode="wrap")])
def laplace(d: Any, out: Any, input: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return stencils.laplace_adjoint(d, mode)


@reverse(ndimage.sobel, shape=dims.unchanged, samples=EDGES)
def sobel(d: Any, out: Any, input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return stencils.edge_adjoint(d, axis, mode, 2)


@reverse(ndimage.prewitt, shape=dims.unchanged, samples=EDGES)
def prewitt(d: Any, out: Any, input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return stencils.edge_adjoint(d, axis, mode, 1)
