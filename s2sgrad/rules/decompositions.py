"""The factorisations of `numpy.linalg` that give several results."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.linalg import OBLONG
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.runtime import factors, matrices

_RESULTS: Any = np.linalg._linalg
HERMITIAN = [
    call(normal(3, 3)),
    call(normal(2, 3, 3), "U"),
    call(complex_normal(3, 3)),
    call(complex_normal(3, 3), "U"),
]
REAL = [call(normal(3, 3)), call(normal(4, 2), False), call(normal(2, 2, 3), full_matrices=False)]


@reverse(np.linalg.eigh, outputs=_RESULTS.EighResult, samples=HERMITIAN)
def eigh(d: Any, out: Any, a: Any, UPLO: str = "L") -> Any:
    return factors.eigh_adjoint(d[0], d[1], out[0], out[1], UPLO == "L" or UPLO == "l")


@reverse(np.linalg.eigvalsh, samples=HERMITIAN)
def eigvalsh(d: Any, out: Any, a: Any, UPLO: Any = "L") -> Any:
    return factors.eigvalsh_adjoint(d, a, UPLO == "L" or UPLO == "l")


@reverse(np.linalg.svd, outputs=_RESULTS.SVDResult, samples=REAL)
def svd(d: Any, out: Any, a: Any, full_matrices: bool = True) -> Any:
    return factors.svd_adjoint(d[0], d[1], d[2], out[0], out[1], out[2])


@composite(np.linalg.svd, samples=[call(normal(3, 2), compute_uv=False), call(normal(3, 2), False, True)])
def svd_or_values(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return np.linalg.svd(a, full_matrices) if compute_uv else np.linalg.svdvals(a)


@reverse(np.linalg.svdvals, samples=OBLONG)
def svdvals(d: Any, out: Any, x: Any, /) -> Any:
    return matrices.singular_values_adjoint(d, x)


@composite(np.linalg.cond, samples=[call(normal(3, 3))])
def cond(x: Any) -> Any:
    values = np.linalg.svdvals(x)
    return values[..., 0] / values[..., -1]


@reverse(np.linalg.qr, outputs=_RESULTS.QRResult, samples=[*OBLONG, call(complex_normal(2, 3))])
def qr(d: Any, out: Any, a: Any) -> Any:
    return factors.qr_adjoint(d[0], d[1], out[0], out[1], a)


@composite(np.linalg.qr, samples=[call(normal(3, 2), "reduced"), call(normal(3, 2), mode="r")])
def qr_with_mode(a: Any, mode: str) -> Any:
    if mode != "reduced" and mode != "r":
        unsupported("with this `mode`")
    return np.linalg.qr(a)[1] if mode == "r" else np.linalg.qr(a)
