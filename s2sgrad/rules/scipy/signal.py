"""The convolutions and the recursive filters of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import composite, is_selected, reverse
from s2sgrad.rules.samples import Draw, call, complex_normal, normal, uniform
from s2sgrad.runtime.models import pinned, plainly
from s2sgrad.runtime.numpy import signals

IMAGES = [
    call(normal(3, 4), normal(2, 3)),
    call(complex_normal(3, 4), complex_normal(2, 3), "same"),
    call(normal(2, 2), normal(3, 4), "same"),
    call(normal(2, 2), normal(3, 4), mode="valid"),
]


def _convolved(a: Array, b: Array, mode: str, direct: Any) -> Array:
    """A transform spreads the rounding of the largest term, and any `nan`, over the whole result.

    So the adjoint of a sum that was taken directly is taken directly too.
    """
    if not direct:
        return signal.convolve(a, b, mode)
    if np.ndim(a) == 2:
        return signal.convolve2d(a, b, mode)
    return signal.convolve(a, b, mode, "direct")


def _by_operand(d: Array, own: Any, other: Array, mode: str, full: Option, direct: Any) -> Array:
    """A "valid" result may be far shorter than the `full` one, and then so is the work."""
    if mode == "valid":
        return _convolved(d, np.flip(other), "full" if np.size(own) >= np.size(other) else "valid", direct)
    return _convolved(full, np.flip(other), "valid", direct)


def _convolve_back(d: Array, a: Array, b: Array, mode: str, direct: Any, late: bool = False) -> Array:
    full = signals.as_full(d, a, b, late)
    return _by_operand(d, a, b, mode, full, direct), _by_operand(d, b, a, mode, full, direct)


def _correlate_back(d: Array, a: Array, b: Array, mode: str, direct: Any, late: bool = False) -> Array:
    d_a, d_kernel = _convolve_back(d, a, np.conj(np.flip(b)), mode, direct, late)
    return d_a, np.conj(np.flip(d_kernel))


def _is_direct(in1: Array, in2: Array, mode: str, method: str) -> Array:
    return method == "direct" or (method == "auto" and plainly(signal.choose_conv_method, in1, in2, mode) == "direct")


@reverse(signal.convolve, inputs=2, multilinear=True, samples=[*IMAGES, call(normal(5), normal(2), "valid", "direct")])
def convolve(d: Array, out: Array, in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return _convolve_back(d, in1, in2, mode, _is_direct(in1, in2, mode, method))


@reverse(signal.fftconvolve, signal.oaconvolve, inputs=2, multilinear=True, samples=IMAGES)
def fftconvolve(d: Array, out: Array, in1: Array, in2: Array, mode: str = "full") -> Array:
    return _convolve_back(d, in1, in2, mode, False)


@reverse(signal.convolve2d, inputs=2, multilinear=True, samples=IMAGES)
def convolve2d(d: Array, out: Array, in1: Array, in2: Array, mode: str = "full") -> Array:
    return _convolve_back(d, in1, in2, mode, True)


@reverse(signal.correlate, inputs=2, multilinear=True, samples=IMAGES)
def correlate(d: Array, out: Array, in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return _correlate_back(d, in1, in2, mode, _is_direct(in1, in2, mode, method))


_SWAP_CONJUGATES = bool(signal.correlate2d([[1j]], [[1.0, 1.0]], "valid")[0, 0] != 1j)
"""Whether this version of SciPy gives the conjugate of a "valid" correlation whose second operand is the larger."""


@reverse(signal.correlate2d, inputs=2, multilinear=True, samples=IMAGES)
def correlate2d(d: Array, out: Array, in1: Array, in2: Array, mode: str = "full") -> Array:
    if _SWAP_CONJUGATES and np.iscomplexobj(d) and mode == "valid" and np.size(in2) > np.size(in1):
        d = np.conj(d)
    return _correlate_back(d, in1, in2, mode, True, True)


def _with_boundary(op: Any, late: bool) -> None:
    @composite(
        op,
        samples=[
            call(normal(3, 4), normal(2, 3), "same", "symm"),
            call(normal(3, 3), normal(2, 2), boundary="wrap"),
            call(normal(3, 3), normal(2, 2), mode="same", fillvalue=normal()),
        ],
    )
    def extended(in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
        """The image is extended past its edges, and the part of the result that needs no more is taken."""
        if mode == "valid":
            return op(in1, in2, mode)
        image, (height, width) = np.asarray(in1) * np.ones(1, np.asarray(in2).dtype), np.shape(in2)
        margins = ((height - 1, height - 1), (width - 1, width - 1))
        if boundary == "fill" or boundary == "pad":
            outside = np.pad(np.zeros(image.shape, bool), margins, constant_values=True)
            padded = np.where(outside, fillvalue, np.pad(image, margins))
        else:
            padded = np.pad(image, margins, "wrap" if boundary == "wrap" or boundary == "circular" else "symmetric")
        full = op(padded, in2, "valid")
        top, left = (height - 1 + late) // 2, (width - 1 + late) // 2
        part = full if mode == "full" else full[top : top + image.shape[0], left : left + image.shape[1]]
        return pinned(part, plainly(op, in1, in2, mode, boundary, fillvalue))


_with_boundary(signal.convolve2d, False)
_with_boundary(signal.correlate2d, True)


def _used(samples: Any, d: Array) -> Array:
    """The samples, with zeros for the gaps that only outputs which were left out have seen."""
    return np.where(np.isfinite(samples) | (d != 0), samples, 0) if is_selected() else samples


def _lfilter_tangent(t: Array, out: Array, b: Array, a: Array, x: Array, axis: int = -1) -> Array:
    return signal.lfilter(b, a, t[2], axis) + signal.lfilter(t[0], a, x, axis) - signal.lfilter(t[1], a, out, axis)


@reverse(
    signal.lfilter,
    inputs=3,
    selects=True,
    tangent=_lfilter_tangent,
    samples=[call(normal(3), uniform(1, 2, 2), normal(5)), call(normal(4), 2.0, complex_normal(3, 2), axis=0)],
)
def lfilter(d: Array, out: Array, b: Array, a: Array, x: Array, axis: int = -1) -> Array:
    """The transpose of a filter is the same filter run backwards in time."""
    backwards = np.flip(d, axis)
    d_drive = np.flip(signal.lfilter(np.ones(1, out.dtype), a, backwards, axis), axis)
    d_x = np.flip(signal.lfilter(b, a, backwards, axis), axis)
    d_b, d_a = (
        signals.lagged_sums(d_drive, _used(x, d_x), b, axis),
        signals.lagged_sums(d_drive, _used(out, d_drive), a, axis),
    )
    return d_b, -d_a, d_x


def _then_zeros(x: Array, count: Any) -> Array:
    return np.concatenate((x, np.zeros((*x.shape[:-1], count), x.dtype)), axis=-1)


def _continued(b: Array, a: Array, x: Array, state: Any) -> Array:
    """Along the last axis. The state is what is still to be added to the outputs that follow."""
    length, delays = x.shape[-1], state.shape[-1]
    drive = signal.lfilter(b, a[:1], _then_zeros(x, delays)) + _then_zeros(state, length)
    y = signal.lfilter(a[:1], a, drive[..., :length])
    return y, (drive - signal.lfilter(a, a[:1], _then_zeros(y, delays)))[..., length:]


STABLE = Draw(lambda rng: np.array([1.0, 0.0, 0.0]) + rng.uniform(0.1, 0.3, 3))


@composite(
    signal.lfilter,
    typed=False,
    samples=[call(normal(3), STABLE, normal(4), zi=normal(2)), call(normal(2), STABLE, normal(1, 2), 0, normal(2, 2))],
)
def lfilter_with_state(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Array:
    if zi is None:
        return signal.lfilter(b, a, x, axis)
    expected = plainly(signal.lfilter, b, a, x, axis, zi)
    y, state = _continued(
        np.ravel(b), np.ravel(a), np.moveaxis(np.asarray(x), axis, -1), np.moveaxis(np.asarray(zi), axis, -1)
    )
    return pinned(np.moveaxis(y, -1, axis), expected[0]), pinned(np.moveaxis(state, -1, axis), expected[1])


@composite(signal.lfilter_zi, samples=[call(normal(3), STABLE), call(normal(2), STABLE)])
def lfilter_zi(b: Array, a: Array) -> Array:
    """The state after a constant input of 1 has gone on for ever."""
    top, bottom = np.ravel(b) / np.ravel(a)[0], np.ravel(a) / np.ravel(a)[0]
    count = max(len(top), len(bottom))
    terms = _then_zeros(top, count - len(top)) - np.sum(top) / np.sum(bottom) * _then_zeros(bottom, count - len(bottom))
    return pinned(np.cumsum(terms[:0:-1])[::-1], plainly(signal.lfilter_zi, b, a))


@composite(
    signal.filtfilt,
    samples=[
        call(normal(2), STABLE, normal(10)),
        call(normal(3), STABLE, normal(4, 2), 0, "even", 2),
        call(normal(2), STABLE, normal(3), padtype=None),
    ],
)
def filtfilt(b: Array, a: Array, x: Array, axis: int = -1, padtype: Option = "odd", padlen: Any = None) -> Array:
    expected = plainly(signal.filtfilt, b, a, x, axis, padtype, padlen)
    top, bottom, y = np.ravel(b), np.ravel(a), np.moveaxis(np.asarray(x), axis, -1)
    margin = 0 if padtype is None else 3 * max(len(top), len(bottom)) if padlen is None else padlen
    before, after = y[..., margin:0:-1], y[..., -2 : -margin - 2 : -1]
    if padtype == "odd":
        before, after = 2 * y[..., :1] - before, 2 * y[..., -1:] - after
    elif padtype == "constant":
        before, after = y[..., :1] + np.zeros_like(before), y[..., -1:] + np.zeros_like(after)
    y, steady = np.concatenate((before, y, after), axis=-1), lfilter_zi(top, bottom)
    there = _continued(top, bottom, y, steady * y[..., :1])[0][..., ::-1]
    back = _continued(top, bottom, there, steady * there[..., :1])[0][..., ::-1]
    return pinned(np.moveaxis(back[..., margin : back.shape[-1] - margin], -1, axis), expected)


@composite(
    signal.sosfilt,
    samples=[
        call([[normal(), normal(), 1.0, 1.0, normal(), 0.2], [1.0, 2.0, 1.0, 1.0, 0.1, normal()]], normal(4, 2), 0)
    ],
)
def sosfilt(sos: Array, x: Array, axis: int = -1) -> Array:
    sections = np.atleast_2d(np.asarray(sos))
    y = np.asarray(x) * np.ones(1, sections.dtype)
    for section in sections:
        y = signal.lfilter(section[:3], np.concatenate((np.ones(1, sections.dtype), section[4:])), y, axis)
    return pinned(y, plainly(signal.sosfilt, sos, x, axis))
