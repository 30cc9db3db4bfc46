"""Ops that copy an array, change its type, or make one from numbers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, DType, Lengths, Option
from s2sgrad.rules.define import composite, is_literal, mark, peek, reverse
from s2sgrad.rules.registry import Trait, View
from s2sgrad.rules.samples import MATRIX, call, complex_normal, normal, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numbers import can_cast, is_inexact, unbroadcast
from s2sgrad.runtime.numpy import gather_scatter

NESTED = [MATRIX, call([normal(), normal()]), call([[normal(), 1.0], normal(2)]), call(normal(2), dtype=complex)]
CASTS: dict[str, Any] = {"view": View.MAYBE, "reshapes": True, "shape": shapes.unchanged, "linear": True}
"""The facts of an op that hands back the very array that it is given, if that has the right dtype."""


@reverse(np.array, sequence=True, shape=shapes.unchanged, linear=True, samples=NESTED)
def array(d: Array, out: Array, object: Any, dtype: DType = None, *, order: Option = "K") -> Array:
    return d


@reverse(np.asarray, np.asanyarray, sequence=True, **CASTS, samples=NESTED)
def asarray(d: Array, out: Array, a: Array, dtype: DType = None, order: Option = None) -> Array:
    return d


def as_array(a: Array) -> Array:
    """`np.asarray` for composites. Nothing is left of it where `a` is known to be an array."""
    return a if isinstance(a, np.ndarray) else np.asarray(a)


def as_floats(a: Array) -> Array:
    """Data as a composite must take it, if its op converts to floats before it computes. A number stays a number."""
    given: Any = a if isinstance(a, (np.ndarray, np.generic, int, float, complex)) else np.asarray(a)
    return given if is_inexact(given) else 1.0 * given


@composite(np.array, samples=[call(normal(2), copy=True), call(normal(2), ndmin=2), call(normal(2), copy=None)])
def array_with_options(
    object: Any, dtype: DType = None, *, copy: Option = True, order: Option = "K", ndmin: int = 0
) -> Any:
    made = np.array(object, dtype, order=order) if copy else np.asarray(object, dtype, order)
    if copy is not None and not copy and made is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return made if ndmin == 0 else made[(None,) * (ndmin - made.ndim)]


@composite(np.asarray, np.asanyarray, samples=[call(normal(2), copy=True), call(normal(2), copy=False)])
def asarray_with_copy(a: Array, dtype: DType = None, order: Option = None, *, copy: Option) -> Array:
    return array_with_options(a, dtype, copy=copy, order=order)


@composite(np.asarray_chkfinite, samples=[MATRIX])
def asarray_chkfinite(a: Array, dtype: DType = None, order: Option = None) -> Array:
    made = np.asarray(a, dtype, order)
    if not np.all(np.isfinite(made)):
        raise ValueError("array must not contain infs or NaNs")
    return made


@composite(np.require, samples=[MATRIX, call(normal(2, 3), complex, ["F", "W"])])
def require(a: Array, dtype: DType = None, requirements: Any = None) -> Array:
    given = as_array(a)
    order = peek(gather_scatter.order_of_copy, given, given.flags.owndata, dtype, requirements)
    return given if order is None else np.array(given, dtype, order="F" if order == "F" else "C")


@composite(np.fromiter, typed=False, samples=[call([normal(), normal(), 1.0], float), call(normal(3), float, 2)])
def fromiter(iter: Any, dtype: DType, count: int = -1) -> Any:
    items = []
    if count != 0:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return np.array(items, dtype)


@reverse(np.copy, Method("copy"), shape=shapes.unchanged, total=True, linear=True, samples=[MATRIX])
def copy(d: Array, out: Array, a: Array, order: Option = None) -> Array:
    return d


@reverse(Method("astype"), shape=shapes.unchanged, linear=True, samples=[call(normal(3), complex)])
def astype(d: Array, out: Array, a: Array, dtype: DType) -> Array:
    return d


def cast(a: Array, dtype: DType, casting: Option) -> Array:
    """`np.asarray(a, dtype)`, if the rule of `casting` allows it."""
    if not can_cast(a, np.empty(0, dtype), casting):
        raise TypeError(f"Cannot cast to {np.dtype(dtype)!r} according to the rule {casting!r}")
    return np.asarray(a, dtype)


@composite(
    Method("astype"), samples=[call(normal(3), float, copy=False), call(normal(2, 3), complex, "F", casting="safe")]
)
@composite(np.astype, samples=[call(normal(3), float, copy=False)])
def astype_or_share(
    a: Array, dtype: DType, order: Option = "K", casting: Option = "unsafe", *, copy: bool = True
) -> Array:
    converted = np.asarray(a if casting == "unsafe" else cast(a, dtype, casting), dtype, order)
    return (np.copy(converted) if copy else converted) if isinstance(a, np.ndarray) else converted[()]


@reverse(float, Method("item"), linear=True, samples=[call(normal())])
def convert(d: Array, out: Array, x: Array, /) -> Array:
    return d if np.ndim(x) == 0 else np.reshape(d, np.shape(x))


@reverse(np.float64, np.float32, np.float16, np.longdouble, **CASTS, samples=[call(normal()), MATRIX])
@reverse(np.complex64, np.complex128, np.clongdouble, **CASTS, samples=[call(complex_normal()), MATRIX])
def to_scalar_type(d: Array, out: Array, x: Array, /) -> Array:
    return d


@composite(Method("item"), samples=[call(normal(2, 3), 4), call(normal(2, 3), 1, -1), call(normal(2, 3), (0, 1))])
def item(a: Array, first: Array, /, *rest: Any) -> Array:
    if len(rest) > 0:
        return a[(first, *rest)].item()
    return a[first].item() if isinstance(first, tuple) else element_at(a, first).item()


def element_at(a: Array, position: Any) -> Any:
    """`np.ravel(a)[position]` for one integer, with no copy of `a` whatever its layout."""
    index = position if isinstance(position, (int, np.int64)) else operator.index(position)
    return np.ravel(a)[index] if a.ndim == 0 else a[unravelled(index, a.shape)]


def unravelled(position: Any, shape: Lengths) -> Any:
    """The index of the elements at these positions, counted by rows. For a known rank it is plain arithmetic."""
    if not is_literal(len(shape)) or not 0 < len(shape) <= 5:
        return peek(gather_scatter.flat_index, shape, position)
    return position if len(shape) == 1 else _unravelled_to(len(shape) - 1, position, shape)


def _unravelled_to(axis: int, position: Any, shape: Lengths) -> Any:
    if axis == 0:
        return (position,)
    length = max(shape[axis], 1)
    return (*_unravelled_to(axis - 1, position // length, shape), position % length)


@reverse(np.complex128, inputs=2, linear=True, samples=[call(normal(), normal())])
@reverse(complex, inputs=2, linear=True, samples=[call(normal(), normal()), call(complex_normal())])
def make_complex(d: Array, out: Array, real: Any = 0.0, imag: Any = 0.0) -> Array:
    return d, 1j * d


@composite(Method("tolist"), typed=False, samples=[call(normal(3)), MATRIX])
def tolist(a: Array) -> Array:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]


@reverse(np.real, Attribute("real"), **CASTS, total=True, samples=[call(complex_normal(3)), call(normal())])
def real(d: Array, out: Array, val: Array) -> Array:
    return d


@reverse(
    np.imag,
    Attribute("imag"),
    view=View.UNSAFE,
    shape=shapes.unchanged,
    total=True,
    linear=True,
    samples=[call(complex_normal(3)), call(normal())],
)
def imag(d: Array, out: Array, val: Array) -> Array:
    return -1j * d if np.iscomplexobj(val) else np.zeros_like(d)


def set_part(z: Array, name: str, value: Array) -> None:
    """`z.real = value` or `z.imag = value`. No write may go through `.imag`, whose adjoint has the other sign."""
    if name == "real":
        z.real[...] = value
    elif np.iscomplexobj(z):
        z[...] = z.real + 1j * as_array(value)
    else:
        raise TypeError("array does not have imaginary part to set")


@composite(np.real_if_close, typed=False, samples=[call(complex_normal(2)), call(normal(2))])
def real_if_close(a: Array, tol: Any = 100) -> Array:
    given = as_array(a)
    return given if np.iscomplexobj(peek(np.real_if_close, given, tol)) else given.real


@composite(np.full, samples=[call((2, 3), normal()), call((2, 3), normal(3))])
def full(shape: Lengths, fill_value: Array, dtype: DType = None, order: Option = "C") -> Array:
    filled = np.empty(shape, np.asarray(fill_value).dtype if dtype is None else dtype, order)
    filled[...] = fill_value
    return filled


@composite(np.full_like, samples=[call(np.ones(3), normal()), call(normal(3), normal(2), shape=(2, 2))])
def full_like(a: Array, fill_value: Array, dtype: DType = None, order: Option = "K", *, shape: Lengths = None) -> Array:
    filled = np.empty_like(a, dtype) if order == "K" and shape is None else np.empty_like(a, dtype, order, shape=shape)
    filled[...] = fill_value
    return filled


@reverse(
    np.linspace,
    inputs=2,
    linear=True,
    samples=[call(normal(), normal(), 4), call(normal(2), normal(), 3, endpoint=False)],
)
def linspace(d: Array, out: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    along = np.linspace(0.0, 1.0, num, endpoint)
    d_start, d_stop = np.tensordot(1.0 - along, d, 1), np.tensordot(along, d, 1)
    return unbroadcast(d_start, np.shape(start)), unbroadcast(d_stop, np.shape(stop))


def _placed(values: Array, dtype: DType, axis: int) -> Array:
    """Evenly spaced `values`, as the options that all their makers share ask for them."""
    moved = values if axis == 0 else np.moveaxis(values, 0, axis)
    return moved if dtype is None else moved.astype(dtype)


@composite(
    np.linspace,
    samples=[call(normal(), normal(), 4, retstep=True), call(normal(2), 3.0, 3, False, dtype=complex, axis=-1)],
)
def linspace_with_options(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    values = np.linspace(start, stop, num, endpoint)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        values = np.floor(values)
    if not retstep:
        return _placed(values, dtype, axis)
    steps = num - 1 if endpoint else num
    return _placed(values, dtype, axis), np.subtract(stop, start) / steps if steps > 0 else np.nan


@composite(np.arange, samples=[call(uniform(0.1, 0.2), 2.0, uniform(0.51, 0.55)), call(uniform(0.1, 0.9), 3.0)])
def arange(start: Array, stop: Array = None, step: Any = 1, dtype: DType = None) -> Array:
    first, last = (0, start) if stop is None else (start, stop)
    values = np.arange(stop_gradient(first), stop_gradient(last), stop_gradient(step), dtype=dtype)
    return values + _moved(first) + np.arange(len(values)) * _moved(step)


def _moved(x: Array) -> Array:
    """Zero, with the gradient of `x`."""
    return x - stop_gradient(x) if is_inexact(x) else 0


@composite(
    np.logspace,
    samples=[call(normal(), normal(), 4), call(normal(), 1.0, 3, base=uniform(2, 3, 2), dtype=complex, axis=1)],
)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    first = start if np.ndim(base) == 0 else start + np.zeros_like(base, bool)
    return _placed(np.power(base, np.linspace(first, stop, num, endpoint)), dtype, axis)


def _geomspace_tangent(t: Array, out: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    return out * np.linspace(t[0] / start, t[1] / stop, num, endpoint)


@reverse(
    np.geomspace,
    inputs=2,
    tangent=_geomspace_tangent,
    samples=[call(uniform(1, 2), uniform(3, 4), 4), call(uniform(-2, -1, 2), -5.0, 3)],
)
def geomspace(d: Array, out: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    d_log_start, d_log_stop = linspace(d * out, out, start, stop, num, endpoint)
    return d_log_start / start, d_log_stop / stop


@composite(np.geomspace, samples=[call(uniform(1, 2, 2), 4.0, 3, dtype=float, axis=1)])
def geomspace_with_options(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Array:
    is_complex = dtype is not None and np.issubdtype(dtype, np.complexfloating)  # then the ends may differ in sign
    return _placed(np.geomspace(start + 0j if is_complex else start, stop, num, endpoint), dtype, axis)


def conjugate_or_share(a: Array) -> Array:
    """`a.conj()`, which unlike `np.conj(a)` is `a` itself if that is real."""
    if not np.iscomplexobj(a):
        return a
    return complex(np.conj(a)) if type(a) is complex else np.conj(a)


mark(Trait.COPIES, float, np.float64, np.copy, np.array, Method("copy"), Method("item"))
