"""`np.emath`, whose functions turn complex if any element lies outside their real domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import composite
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, complex_normal, uniform

INSIDE, OUTSIDE = uniform(0.2, 0.8, 3), uniform(-3.0, -1.5, 3)


def _as_complex(x: Array) -> Array:
    """Only single precision and the integers of up to 16 bits become `complex64`."""
    if x.dtype == np.float32 or x.dtype == np.complex64 or (x.dtype.kind in "iu" and x.dtype.itemsize <= 2):
        return x.astype(np.complex64)
    return x.astype(np.complex128)


def _widened(given: Array, is_outside: Rule) -> Array:
    x = np.asarray(given)
    if x.dtype == np.complex128 or x.dtype == np.complex64:
        return x
    return _as_complex(x) if np.any(np.isreal(x) & is_outside(x)) else x


def _is_negative(x: Array) -> Array:
    return np.real(x) < 0


def _is_beyond_one(x: Array) -> Array:
    return np.abs(x) > 1


def _unary(name: str, is_outside: Rule) -> None:
    ufunc: Any = getattr(np, name)

    @composite(getattr(np.emath, name), typed=False, samples=[call(INSIDE), call(OUTSIDE), call(complex_normal())])
    def definition(x: Array) -> Array:
        return ufunc(_widened(x, is_outside))


for _name in ("sqrt", "log", "log2", "log10"):
    _unary(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _unary(_name, _is_beyond_one)


@composite(np.emath.logn, typed=False, samples=[call(uniform(2, 3), INSIDE), call(uniform(-3, -2), OUTSIDE)])
def logn(n: Array, x: Array) -> Array:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@composite(np.emath.power, typed=False, samples=[call(INSIDE, -2), call(OUTSIDE, uniform(0.5, 2))])
def power(x: Array, p: Array) -> Array:
    base, exponent = _widened(x, _is_negative), np.asarray(p)
    if exponent.dtype.kind == "i" and np.any(exponent < 0):
        return np.power(base, exponent * 1.0)
    return np.power(base, exponent)
