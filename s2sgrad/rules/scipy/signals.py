"""The convolutions and the recursive filter of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from s2sgrad.rules.define import reverse
from s2sgrad.rules.samples import call, complex_normal, normal, uniform
from s2sgrad.runtime import series

IMAGES = [
    call(normal(3, 4), normal(2, 3)),
    call(complex_normal(3, 4), complex_normal(2, 3), "same"),
    call(normal(2, 2), normal(3, 4), "same"),
    call(normal(2, 2), normal(3, 4), mode="valid"),
]


def _convolve_back(full: Any, a: Any, b: Any) -> Any:
    return signal.convolve(full, np.flip(b), "valid"), signal.convolve(full, np.flip(a), "valid")


def _correlate_back(full: Any, a: Any, b: Any) -> Any:
    d_a, d_kernel = _convolve_back(full, a, np.conj(np.flip(b)))
    return d_a, np.conj(np.flip(d_kernel))


@reverse(
    signal.convolve,
    signal.fftconvolve,
    signal.oaconvolve,
    signal.convolve2d,
    inputs=2,
    multilinear=True,
    samples=IMAGES,
)
def convolve(d: Any, out: Any, in1: Any, in2: Any, mode: str = "full", *, method: str = "auto") -> Any:
    return _convolve_back(series.as_full(d, in1, in2), in1, in2)


@reverse(signal.correlate, inputs=2, multilinear=True, samples=IMAGES)
def correlate(d: Any, out: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _correlate_back(series.as_full(d, in1, in2), in1, in2)


@reverse(signal.correlate2d, inputs=2, multilinear=True, samples=IMAGES)
def correlate2d(d: Any, out: Any, in1: Any, in2: Any, mode: str = "full") -> Any:
    return _correlate_back(series.as_full(d, in1, in2, True), in1, in2)


@reverse(
    signal.lfilter,
    inputs=3,
    selects=True,
    samples=[call(normal(3), uniform(1, 2, 2), normal(5)), call(normal(4), 2.0, complex_normal(3, 2), axis=0)],
)
def lfilter(d: Any, out: Any, b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    """The transpose of a filter is the same filter run backwards in time."""
    backwards = np.flip(d, axis)
    d_drive = np.flip(signal.lfilter(np.ones(1, out.dtype), a, backwards, axis), axis)
    d_x = np.flip(signal.lfilter(b, a, backwards, axis), axis)
    return series.lagged_sums(d_drive, x, b, axis), -series.lagged_sums(d_drive, out, a, axis), d_x
