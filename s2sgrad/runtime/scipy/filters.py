"""SciPy's linear filters as one op: a correlation of an array that was first extended past its edges."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

_EXTENSIONS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
"""What `np.pad` calls each mode of `ndimage`. The others extend with a constant."""
_NEGLIGIBLE = np.finfo(float).eps
"""To SciPy, a weight no larger than this is zero, and two that differ by no more are equal."""


def margins_of(shape: Any, origin: Any) -> Any:
    """How far a kernel of this shape reads before the start of each axis, and after its end."""
    before = np.asarray(shape) // 2 + origin
    return np.stack([before, np.asarray(shape) - 1 - before], axis=1)


def correlated(a: Any, kernel: Any, mode: str, origin: Any) -> Any:
    """Correlate with zeros for a constant extension, and without the conjugate that SciPy takes of a kernel."""
    a, kernel = np.asarray(a, np.result_type(a, 0.0)), np.conj(kernel)
    sizes = np.abs(kernel * 1.0)
    largest, least = sizes.max(initial=0.0), sizes.min(initial=np.inf, where=sizes > 0)
    is_line = kernel.size in kernel.shape
    if not (0 < largest < 1e-4 if is_line else least <= _NEGLIGIBLE) or not np.isfinite(largest):
        return _by_scipy(a, kernel, mode, origin)
    # SciPy would drop a weight, or take the kernel for a symmetric one. Tangents and adjoints come in any size.
    scale = 2.0 ** min(-int(np.frexp(max(least, 1e-100 * largest))[1]), 1000)
    wide = a.astype(np.result_type(a, np.float64))
    return (_by_scipy(wide, kernel * np.float64(scale), mode, origin) / scale).astype(
        np.result_type(a, kernel.flat[0].item())
    )


def _by_scipy(a: Any, kernel: Any, mode: str, origin: Any) -> Any:
    if kernel.size in kernel.shape:
        axis = kernel.shape.index(kernel.size)
        return ndimage.correlate1d(
            a, kernel.ravel(), axis, mode=mode, origin=np.broadcast_to(origin, a.ndim)[axis].item()
        )
    return ndimage.correlate(a, kernel, mode=mode, origin=np.broadcast_to(origin, a.ndim).tolist())


def as_read(kernel: Any, is_line: bool) -> Any:
    """The weights that SciPy applies, in a filter along one axis or in a general one."""
    if np.iscomplexobj(kernel):
        return as_read(kernel.real, is_line) + 1j * as_read(kernel.imag, is_line)
    if not is_line:
        return np.where(np.abs(kernel) > _NEGLIGIBLE, kernel, 0)
    half = len(kernel) // 2
    for mirrored in (kernel[:half][::-1], -1.0 * kernel[:half][::-1]) if len(kernel) % 2 else ():
        if not np.any(np.abs(kernel[half + 1 :] - mirrored) > _NEGLIGIBLE):
            return np.concatenate((kernel[: half + 1], mirrored))
    return kernel


def by_input(d: Any, kernel: Any, mode: str, origin: Any) -> Any:
    """The transpose of `correlated`: a full convolution, whose margins are folded back to where they came from."""
    margins = margins_of(kernel.shape, origin)
    widened = np.pad(d, np.stack([np.zeros(d.ndim, int), np.asarray(kernel.shape) - 1], axis=1))
    total = correlated(widened, np.flip(kernel), "constant", (np.asarray(kernel.shape) - 1) // 2)
    for axis in np.flatnonzero(margins.any(axis=1)):
        total = np.moveaxis(_folded(np.moveaxis(total, axis, 0), margins[axis], mode), 0, axis)
    return total


def _folded(extended: Any, margins: Any, mode: str) -> Any:
    before, after = margins
    length = len(extended) - before - after
    inside = extended[before : before + length]
    if mode in _EXTENSIONS and length:
        sources = np.pad(np.arange(length), (before, after), _EXTENSIONS[mode])  # type: ignore[call-overload]
        outside = np.r_[:before, before + length : len(extended)]
        np.add.at(inside, sources[outside], extended[outside])
    return inside


def by_kernel(d: Any, a: Any, shape: tuple[int, ...], mode: str, origin: Any) -> Any:
    extension: Any = _EXTENSIONS.get(mode, "constant") if np.size(a) else "constant"
    extended = np.pad(a, margins_of(shape, origin), extension)
    labels: Any = list(range(d.ndim))
    leading: Any = [..., *labels]
    windows = sliding_window_view(extended, d.shape)
    total = np.array(np.einsum(windows, leading, d, labels))
    for tap in map(tuple, np.argwhere(np.isnan(total))):  # an output that is not used may have seen `nan` or `inf`
        total[tap] = np.sum(windows[tap][d != 0] * d[d != 0])
    return total


def per_axis(axes: Any, rank: int, *options: Any) -> list[tuple[Any, ...]]:
    """Each chosen axis, with its own value of each option."""
    chosen = range(rank) if axes is None else np.atleast_1d(axes).tolist()
    spread = ([option] * len(chosen) if np.ndim(option) == 0 else option for option in options)
    return list(zip(chosen, *spread, strict=True))


def hermite_factors(order: int) -> Any:
    """The polynomial that a derivative of `exp(-z * z / 2)` is a multiple of it by, highest power first."""
    return np.polynomial.hermite_e.herme2poly([0] * order + [1])[::-1]
