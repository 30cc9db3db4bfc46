"""`scipy.fft`."""

from __future__ import annotations

from typing import Any

from scipy import fft

from s2sgrad.rules.define import reverse, unsupported
from s2sgrad.rules.fourier import transforms_of
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime import spectra

transforms_of(fft)


def _orthogonal(transform: Any, inverse: Any) -> None:
    @reverse(transform, samples=[call(normal(4), norm="ortho"), call(normal(3, 2), 4, 5, 0, "ortho")])
    def transpose(d: Any, out: Any, x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        if norm != "ortho":
            unsupported('without norm="ortho"')
        return spectra.resized(inverse(d, type, None, axis, "ortho"), x.shape)


_orthogonal(fft.dct, fft.idct)
_orthogonal(fft.idct, fft.dct)
_orthogonal(fft.dst, fft.idst)
_orthogonal(fft.idst, fft.dst)
