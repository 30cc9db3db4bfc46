"""The derivatives of Bessel functions in their order `v`, for real arguments. The first operand, `n`, counts them.

Each function is an integral of `exp(a * exp(w) + b * exp(-w) - v * w)` along a contour, where `a` and `b` are `x / 2`
or its negative. A derivative puts a factor of `-w` under it. The contours are made of straight legs that descend from
the saddle points, so little cancels. A negative order goes by reflection.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.runtime.scipy.jets import leibniz, sine

_NEGLIGIBLE = -44.0
"""A leg ends where the exponent has fallen by this much."""
_LONGEST, _PANEL, _BATCH = 700.0, 4.0, 512
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def _integrals(n: int, v: Any, a: Any, b: Any, shift: Any, legs: list[tuple[Any, Any, Any]]) -> Any:
    """The derivatives up to order `n`, by order, leg and point. A leg has a start, a direction and a length.

    `shift` stands for `a + b` in the exponent, so that a scaled function can leave that out.
    """
    start, direction, length = (np.stack(np.broadcast_arrays(v, *each)[1:]) for each in zip(*legs, strict=True))
    rising, falling = a * np.exp(start), b * np.exp(-start)

    def fall(distance: Any) -> Any:
        step = distance * direction
        return rising * np.expm1(step) + falling * np.expm1(-step) - v * step

    ratio = 1e12
    for _ in range(9):  # a bisection, on a logarithmic scale
        ratio = math.sqrt(ratio)
        length = np.where(fall(length / ratio).real < _NEGLIGIBLE, length / ratio, length)
    panels = max(math.ceil(length.max() / _PANEL), 1)
    totals = np.zeros((n + 1, *start.shape), np.result_type(start, direction))
    for panel in range(panels):
        distance = (panel + 0.5 + 0.5 * _NODES[:, None, None]) / panels * length
        terms = _WEIGHTS[:, None, None] * np.exp(fall(distance))
        for k in range(n + 1):
            totals[k] += terms.sum(axis=0)
            terms = terms * -(start + distance * direction)
    height = a * np.expm1(start) + b * np.expm1(-start) - v * start + shift
    totals = totals * direction * length / (2 * panels)
    if not np.iscomplexobj(totals):
        return totals * np.exp(height)
    turned = totals * np.exp(1j * height.imag)
    for part in (turned.real, turned.imag):  # one part may overflow where the other is 0
        np.multiply(part, np.exp(height.real), out=part, where=part != 0)
    return turned


def _first_and_second_kind(n: int, v: Any, x: Any) -> tuple[Any, Any]:
    """The contour of Hankel's function runs from `-inf` over the saddle to `inf + pi * 1j`."""
    waves = v < x
    reach = np.where(waves, np.arccos(v / x), np.arccosh(v / x))
    saddle, slant = np.where(waves, 1j * reach, reach), complex(0.5, math.sqrt(0.75))
    climb = (np.pi - saddle.imag) / slant.imag
    bridge = np.where(waves, saddle, -reach), np.where(waves, -(1 + 1j) / math.sqrt(2), 1.0), np.abs(saddle + reach)
    legs = [(-reach, -1.0, _LONGEST), bridge, (saddle, slant, climb), (saddle + slant * climb, 1.0, _LONGEST)]
    parts = _integrals(n, v, x / 2, -x / 2, 0.0, legs)
    first, second = (
        np.where(waves, -each[:, 1], each[:, 1]) - each[:, 0] + each[:, 2] + each[:, 3]
        for each in (parts.imag, -parts.real)
    )
    return first / np.pi, second / np.pi


def _reflected(n: int, v: Any, by_cosine: Any, by_sine: Any) -> Any:
    """For a negative `v`, the derivative of `cos(pi * v) * f(-v) - sin(pi * v) * g(-v)`, from the two jets."""
    total = leibniz(sine(n, 0.25 - v / 2, 0.5), by_cosine, n) + leibniz(sine(n, -v / 2, 0.5), by_sine, n)
    return np.where(v < 0, (-1) ** n * total, by_cosine[n])


def _j(n: int, v: Any, x: Any) -> Any:
    first, second = _first_and_second_kind(n, np.abs(v), x)
    return _reflected(n, v, first, -second)


def _y(n: int, v: Any, x: Any) -> Any:
    first, second = _first_and_second_kind(n, np.abs(v), x)
    return _reflected(n, v, second, first)


def _decaying(n: int, v: Any, x: Any, shift: Any) -> Any:
    peak = -np.arcsinh(v / x)
    parts = _integrals(n, v, -x / 2, -x / 2, shift, [(peak, 1.0, _LONGEST), (peak, -1.0, _LONGEST)])
    return (parts[:, 0] - parts[:, 1]) / 2


def _growing(n: int, v: Any, x: Any, shift: Any) -> Any:
    saddle = np.arcsinh(np.abs(v) / x)
    legs = [(saddle, 1j, np.pi), (saddle + np.pi * 1j, 1.0, _LONGEST)]
    value = _integrals(n, np.abs(v), x / 2, x / 2, shift, legs)[n].imag.sum(axis=0) / np.pi
    if not np.any(v < 0):
        return value
    excess = 2 / np.pi * leibniz(sine(n, -v / 2, 0.5), _decaying(n, -v, x, shift - 2 * x), n)
    return np.where(v < 0, (-1) ** n * (value + excess), value)


def _on_domain(formula: Callable[[Any, Any], Any], v: Any, x: Any, is_flat: Any) -> Any:
    """Apply a formula on vectors where `v` is finite and `x` is positive. Elsewhere the slope is 0 or `nan`."""
    v, x = np.broadcast_arrays(np.asarray(v, float), np.asarray(x, float))
    result = np.where(np.broadcast_to(is_flat, x.shape), 0.0, np.nan)
    inside = np.flatnonzero(np.isfinite(v) & (x > 1e-280) & (x < 1e15))
    with np.errstate(all="ignore"):
        for first in range(0, len(inside), _BATCH):
            batch = inside[first : first + _BATCH]
            result.flat[batch] = formula(v.flat[batch], x.flat[batch])
    return result[()]


def j_by_order(n: int, v: Any, x: Any) -> Any:
    return _on_domain(lambda v, x: _j(int(n), v, x), v, x, (x == 0) & (v > 0))


def y_by_order(n: int, v: Any, x: Any) -> Any:
    return _on_domain(lambda v, x: _y(int(n), v, x), v, x, False)


def i_by_order(n: int, v: Any, x: Any, scaled: int) -> Any:
    """For `ive` if `scaled` is 1, and for `iv` if it is 0."""
    return _on_domain(lambda v, x: _growing(int(n), v, x, (1 - scaled) * x), v, x, (x == 0) & (v > 0))


def k_by_order(n: int, v: Any, x: Any, scaled: int) -> Any:
    """For `kve` if `scaled` is 1, and for `kv` if it is 0."""
    is_flat = (x == np.inf) | ((x >= 1e15) & (scaled == 0))
    return _on_domain(lambda v, x: _decaying(int(n), v, x, (scaled - 1) * x)[int(n)], v, x, is_flat)
