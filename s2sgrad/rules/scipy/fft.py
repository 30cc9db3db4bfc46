"""`scipy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, reverse
from s2sgrad.rules.numpy.fft import transforms_of
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.numpy.fft import resized, transformed_axes
from s2sgrad.runtime.scipy.fft import end_weights

transforms_of(fft)

_COMPLEX_IS_PLAIN = bool(fft.dct([1j], orthogonalize=True) == fft.dct([1j]))
"""Whether this version of SciPy ignores `orthogonalize` for complex data."""


def _real_transforms(one: Any, many: Any, cosine: bool, inverse: bool) -> None:
    """The transpose of each is the transform of the dual type, but for a half weight at an end or two."""

    def back(d: Array, x: Array, type: int, axes: Axes, norm: Option, orthogonalize: Option) -> Array:
        dual = 5 - type if type == 2 or type == 3 else type
        if _COMPLEX_IS_PLAIN and np.iscomplexobj(x):
            orthogonalize = None
        if orthogonalize or (orthogonalize is None and norm == "ortho"):
            return resized(many(d, dual, None, axes, norm, orthogonalize=True), x.shape)
        own, other = (dual, type) if inverse else (type, dual)
        spread = many(d / _weights(d, axes, cosine, other), dual, None, axes, norm, orthogonalize=False)
        return resized(spread * _weights(d, axes, cosine, own), x.shape)

    along_one = [
        call(normal(4), type, norm=norm) for type, norm in ((1, None), (2, "forward"), (3, None), (4, "ortho"))
    ]

    @reverse(one, linear=True, samples=[*along_one, call(normal(3, 2), 2, 5, 0, "ortho")])
    def transpose(
        d: Array,
        out: Array,
        x: Array,
        type: int = 2,
        n: Array = None,
        axis: int = -1,
        norm: Option = None,
        *,
        workers: Option = None,
        orthogonalize: Option = None,
    ) -> Array:
        return back(d, x, type, (axis,), norm, orthogonalize)

    @reverse(
        many, linear=True, samples=[call(normal(3, 2)), call(normal(2, 3), 3, (4,), norm="ortho", orthogonalize=False)]
    )
    def transpose_of_many(
        d: Array,
        out: Array,
        x: Array,
        type: int = 2,
        s: Any = None,
        axes: Axes = None,
        norm: Option = None,
        *,
        workers: Option = None,
        orthogonalize: Option = None,
    ) -> Array:
        return back(d, x, type, transformed_axes(x.ndim, s, axes), norm, orthogonalize)


def _weights(d: Array, axes: Axes, cosine: bool, type: int) -> Array:
    return np.asarray(plainly(end_weights, np.shape(d), axes, cosine, type), np.real(d).dtype)


_real_transforms(fft.dct, fft.dctn, True, False)
_real_transforms(fft.idct, fft.idctn, True, True)
_real_transforms(fft.dst, fft.dstn, False, False)
_real_transforms(fft.idst, fft.idstn, False, True)


def _with_workers(op: Any) -> None:
    @composite(op, samples=[call(normal(2, 4), workers=1)])
    def on_one_thread(x: Array, *args: Any, workers: Option, **options: Any) -> Array:
        return op(x, *args, **options)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _rank in ("", "2", "n"):
        _with_workers(getattr(fft, _name + _rank))
