"""`numpy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import composite, reverse, written_out
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime.numpy import fft

written_out(fft.real_adjoint, fft.inverse_real_adjoint)


def _unresized(d: Array, a: Array, s: Any) -> Array:
    return d if s is None else fft.resized(d, a.shape)


def _fft_back(d: Array, a: Array, s: Any, axes: Axes, norm: Option) -> Array:
    return _unresized(np.fft.fftn(d, None, axes, norm), a, s)


def _ifft_back(d: Array, a: Array, s: Any, axes: Axes, norm: Option) -> Array:
    return _unresized(np.fft.ifftn(d, None, axes, norm), a, s)


def _rfft_back(d: Array, a: Array, s: Any, axes: Axes, norm: Option) -> Array:
    return fft.real_adjoint(d, a.shape, s, axes, norm)


def _irfft_back(d: Array, a: Array, s: Any, axes: Axes, norm: Option) -> Array:
    d_a = fft.inverse_real_adjoint(d, a.shape, axes, norm)
    return d_a if np.iscomplexobj(a) else d_a.real


def _in_each_rank(library: Any, name: str, back: Any, draw: Any) -> None:
    along_one = [
        call(draw(4)),
        call(normal(3)),
        call(draw(6), 5, norm="ortho"),
        call(draw(3, 2), n=6, axis=0, norm="forward"),
    ]

    @reverse(getattr(library, name), linear=True, samples=along_one)
    def one(d: Array, out: Array, a: Array, /, n: Array = None, axis: int = -1, norm: Option = None) -> Array:
        return back(d, a, n, (axis,), norm)

    @reverse(getattr(library, f"{name}2"), linear=True, samples=[call(draw(2, 2, 3))])
    def two(d: Array, out: Array, a: Array, /, s: Any = None, axes: Axes = (-2, -1), norm: Option = None) -> Array:
        return back(d, a, s, fft.transformed_axes(a.ndim, s, axes), norm)

    @reverse(
        getattr(library, f"{name}n"),
        linear=True,
        samples=[call(draw(2, 3)), call(draw(3, 2, 3), (2, 5), (2, 0), "ortho")],
    )
    def many(d: Array, out: Array, a: Array, /, s: Any = None, axes: Axes = None, norm: Option = None) -> Array:
        return back(d, a, s, fft.transformed_axes(a.ndim, s, axes), norm)


def transforms_of(library: Any) -> None:
    """`scipy.fft` has the same transforms as `numpy.fft`."""
    _in_each_rank(library, "fft", _fft_back, complex_normal)
    _in_each_rank(library, "ifft", _ifft_back, complex_normal)
    _in_each_rank(library, "rfft", _rfft_back, normal)
    _in_each_rank(library, "irfft", _irfft_back, complex_normal)
    shifts = [call(normal(5)), call(complex_normal(3, 3), axes=0)]

    @reverse(library.fftshift, shape=shapes.unchanged, linear=True, samples=shifts)
    def fftshift(d: Array, out: Array, x: Array, axes: Axes = None) -> Array:
        return np.fft.ifftshift(d, axes)

    @reverse(library.ifftshift, shape=shapes.unchanged, linear=True, samples=shifts)
    def ifftshift(d: Array, out: Array, x: Array, axes: Axes = None) -> Array:
        return np.fft.fftshift(d, axes)

    @composite(library.fftfreq, samples=[call(5, uniform(1, 2))])
    def fftfreq(n: int, d: Array = 1.0) -> Array:
        return np.fft.fftfreq(n) / d

    @composite(library.rfftfreq, samples=[call(5, d=uniform(1, 2))])
    def rfftfreq(n: int, d: Array = 1.0) -> Array:
        return np.fft.rfftfreq(n) / d


transforms_of(np.fft)


def _opposite(norm: Option) -> Any:
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


@composite(np.fft.hfft, samples=[call(complex_normal(3)), call(complex_normal(3, 2), 5, 0, "forward")])
def hfft(a: Array, n: Array = None, axis: int = -1, norm: Option = None) -> Array:
    return np.fft.irfft(np.conj(a), n, axis, _opposite(norm))


@composite(np.fft.ihfft, samples=[call(normal(4)), call(normal(3, 2), 5, 0, "ortho")])
def ihfft(a: Array, n: Array = None, axis: int = -1, norm: Option = None) -> Array:
    return np.conj(np.fft.rfft(a, n, axis, _opposite(norm)))
