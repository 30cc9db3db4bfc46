"""Ops that copy an array, change its type, or make one from numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import dims
from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.registry import View
from s2sgrad.rules.samples import MATRIX, call, complex_normal, normal, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import unbroadcast

NESTED = [MATRIX, call([normal(), normal()]), call([[normal(), 1.0], normal(2)]), call(normal(2), dtype=complex)]


@reverse(np.array, sequence=True, shape=dims.unchanged, linear=True, samples=NESTED)
def array(d: Any, out: Any, object: Any, dtype: Any = None, *, order: Any = "K") -> Any:
    return d


@reverse(np.asarray, np.asanyarray, sequence=True, view=View.MAYBE, shape=dims.unchanged, linear=True, samples=NESTED)
def asarray(d: Any, out: Any, a: Any, dtype: Any = None, order: Any = None) -> Any:
    return d


def as_array(a: Any) -> Any:
    """`np.asarray` for composites. Nothing is left of it where `a` is known to be an array."""
    return a if isinstance(a, np.ndarray) else np.asarray(a)


@composite(np.array, samples=[call(normal(2), copy=True), call(normal(2), ndmin=2), call(normal(2), copy=None)])
def array_with_options(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    made = np.array(object, dtype, order=order) if copy else np.asarray(object, dtype, order)
    return made if ndmin == 0 else made[(None,) * (ndmin - made.ndim)]


@reverse(np.copy, Method("copy"), shape=dims.unchanged, total=True, linear=True, samples=[MATRIX])
def copy(d: Any, out: Any, a: Any, order: Any = None) -> Any:
    return d


@reverse(Method("astype"), shape=dims.unchanged, linear=True, samples=[call(normal(3), complex)])
def astype(d: Any, out: Any, a: Any, dtype: Any) -> Any:
    return d


@composite(Method("astype"), np.astype, samples=[call(normal(3), float, copy=False)])
def astype_or_share(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return a.astype(dtype) if copy or a.dtype != dtype else a


@reverse(
    float, np.float64, np.float32, np.float16, np.longdouble, Method("item"), linear=True, samples=[call(normal())]
)
def convert(d: Any, out: Any, x: Any, /) -> Any:
    return d if np.ndim(x) == 0 else np.reshape(d, np.shape(x))


@reverse(complex, np.complex128, inputs=2, linear=True, samples=[call(normal(), normal()), call(complex_normal())])
def make_complex(d: Any, out: Any, real: Any = 0.0, imag: Any = 0.0) -> Any:
    return d, 1j * d


@composite(Method("tolist"), typed=False, samples=[call(normal(3)), MATRIX])
def tolist(a: Any) -> Any:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]


@reverse(
    np.real,
    Attribute("real"),
    view=View.MAYBE,
    shape=dims.unchanged,
    total=True,
    linear=True,
    samples=[call(complex_normal(3))],
)
def real(d: Any, out: Any, val: Any) -> Any:
    return d


@reverse(
    np.imag,
    Attribute("imag"),
    view=View.UNSAFE,
    shape=dims.unchanged,
    total=True,
    linear=True,
    samples=[call(complex_normal(3))],
)
def imag(d: Any, out: Any, val: Any) -> Any:
    return -1j * d


@composite(np.full, samples=[call((2, 3), normal()), call((2, 3), normal(3))])
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    filled = np.empty(shape, np.asarray(fill_value).dtype if dtype is None else dtype, order)
    filled[...] = fill_value
    return filled


@composite(np.full_like, samples=[call(np.ones(3), normal())])
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    filled = np.empty_like(a, dtype)
    filled[...] = fill_value
    return filled


@reverse(
    np.linspace,
    inputs=2,
    linear=True,
    samples=[call(normal(), normal(), 4), call(normal(2), normal(), 3, endpoint=False)],
)
def linspace(d: Any, out: Any, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    along = np.linspace(0.0, 1.0, num, endpoint)
    d_start, d_stop = np.tensordot(1.0 - along, d, 1), np.tensordot(along, d, 1)
    return unbroadcast(d_start, np.shape(start)), unbroadcast(d_stop, np.shape(stop))


@composite(np.arange, samples=[call(uniform(0.1, 0.2), 2.0, uniform(0.51, 0.55)), call(uniform(0.1, 0.9), 3.0)])
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    first, last = (0, start) if stop is None else (start, stop)
    values = np.arange(stop_gradient(first), stop_gradient(last), stop_gradient(step), dtype=dtype)
    return values + (first - stop_gradient(first)) + np.arange(len(values)) * (step - stop_gradient(step))


@composite(np.logspace, samples=[call(normal(), normal(), 4), call(normal(), 1.0, 3, base=uniform(2, 3))])
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    if np.ndim(base) != 0:
        unsupported("with several bases")
    return np.power(base, np.linspace(start, stop, num, endpoint))


@reverse(np.geomspace, inputs=2, samples=[call(uniform(1, 2), uniform(3, 4), 4), call(uniform(-2, -1, 2), -5.0, 3)])
def geomspace(d: Any, out: Any, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    d_log_start, d_log_stop = linspace(d * out, out, start, stop, num, endpoint)
    return d_log_start / start, d_log_stop / stop
