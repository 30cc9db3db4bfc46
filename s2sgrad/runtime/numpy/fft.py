"""Adjoints of discrete Fourier transforms. Their matrices are symmetric, so each is its own transpose."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.refusals import AdjointRefusal


def resized(d: Any, shape: tuple[int, ...]) -> Any:
    """Cropped, or extended with zeros, at the end of each axis. This undoes a transform's `n` or `s`."""
    if d.shape == shape:
        return d
    common = tuple(slice(min(lengths)) for lengths in zip(d.shape, shape, strict=True))
    whole = np.zeros(shape, d.dtype)
    whole[common] = d[common]
    return whole


def transformed_axes(rank: int, s: Any, axes: Any) -> tuple[int, ...]:
    every = range(rank) if s is None else range(rank - np.size(s), rank)
    found = tuple(int(axis) % rank for axis in (every if axes is None else np.atleast_1d(axes)))
    if len(set(found)) < len(found):
        raise AdjointRefusal("a transform that repeats an axis has no gradient", "Write it as several transforms.")
    return found


def real_adjoint(d: Any, shape: tuple[int, ...], s: Any, axes: tuple[int, ...], norm: Any) -> Any:
    """The adjoint of `rfftn`. The frequencies that it leaves out have zero adjoints."""
    last = None if s is None else np.ravel(s)[-1]
    length = shape[axes[-1]] if last is None or last == -1 else last
    lengths = tuple(length if axis == axes[-1] else d.shape[axis] for axis in axes)
    return resized(np.fft.fftn(d, lengths, axes, norm).real, shape)


def inverse_real_adjoint(d: Any, shape: tuple[int, ...], axes: tuple[int, ...], norm: Any) -> Any:
    """The adjoint of `irfftn`. A frequency that stands for its mirror image too counts twice."""
    n = d.shape[axes[-1]]
    half = np.moveaxis(np.fft.ifftn(d, None, axes, norm), axes[-1], 0)[: n // 2 + 1]
    half[1 : (n + 1) // 2] *= 2
    return resized(np.moveaxis(half, 0, axes[-1]), shape)
