"""Arithmetic on adjoints: shapes, dtypes, and zeros that must stay zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.errors import Refusal

_LONGEST_DOT = 10_000
"""A longer dot product wakes the threads of BLAS, which then spin against those of SciPy's own copy."""
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "matmul")
_ARITHMETIC = frozenset(
    {side + name for name in _OPERATORS for side in ("", "r", "i")}
    | {"neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne", "float", "complex", "int", "bool", "getitem"}
    | {"array_ufunc", "array_function"}
)
"""The special methods, without their underscores, by which a subclass changes what its numbers mean."""


def is_inexact(value: Any) -> bool:
    """Whether this is a float, a complex number, or an array of either."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "fc"
    return isinstance(value, (float, complex))


def as_operand(value: Any) -> Any:
    """A value from a library, about to meet a source in arithmetic. It must mean what a number or an array means."""
    cls = type(value)
    if cls in (float, int, complex, bool) or (cls.__module__ == "numpy" and isinstance(value, (np.number, np.bool_))):
        return value
    is_plain = cls in (np.ndarray, np.memmap, list, tuple, range)
    if is_plain or isinstance(value, (np.ndarray, np.number, float, int, complex)):
        plain = np.asarray(value) if is_plain else _as_base_class(value)
        if not isinstance(plain, np.ndarray) or plain.dtype.kind in "biufc":
            return plain
    raise Refusal(
        f"a value of type {type(value).__name__} meets a value that depends on a source",
        "Only numbers and plain numeric arrays are differentiated. Convert it with np.asarray(..., dtype=float).",
    )


def as_instance(number: float, cls: type[float]) -> float:
    return float.__new__(cls, number)


def label(number: float, name: str, value: Any) -> None:
    setattr(number, name, _as_label(number, name, value))


def stored_attribute(number: float, name: str) -> Any:
    value = getattr(number, name)
    return _as_label(number, name, value) if name in getattr(number, "__dict__", ()) else value


def _as_label(number: float, name: str, value: Any) -> Any:
    if value is not None and not isinstance(value, (str, int, type)):
        raise Refusal(
            f"a {type(number).__name__} that depends on a source has more than a label in its attribute `{name}`",
            "Only the number itself is followed. Keep both in a dataclass or a tuple instead.",
        )
    return value


def _base_class(cls: type) -> type:
    """The class of Python's or NumPy's that a class of numbers or arrays is derived from."""
    return next(
        each
        for each in cls.__mro__
        if each in (np.ndarray, float, int, complex) or (each.__module__ == "numpy" and issubclass(each, np.number))
    )


def _as_base_class(value: Any) -> Any:
    """An instance of a subclass as a plain number or array, provided that the subclass leaves arithmetic as it is."""
    cls = type(value)
    base = _base_class(cls)
    for own in cls.__mro__[: cls.__mro__.index(base)]:
        for name in vars(own) if own is not np.memmap else ():
            is_special = name.startswith("__") and name.strip("_") in _ARITHMETIC
            if is_special or (not name.startswith("_") and hasattr(base, name)):
                raise Refusal(
                    f"a value of type {cls.__name__} meets a value that depends on a source, and has its own `{name}`",
                    "Only numbers and plain numeric arrays are differentiated. Convert it with np.asarray(...).",
                )
    return np.asarray(value) if base is np.ndarray else base(value)


def can_cast(source: Any, target: Any, casting: Any) -> bool:
    return bool(
        np.can_cast(
            np.result_type(source if np.isscalar(source) else np.asarray(source), target), target.dtype, casting
        )
    )


def spread(d: Any, shape: tuple[int, ...]) -> Any:
    """`d` broadcast to `shape`."""
    if getattr(d, "shape", ()) == shape:
        return d
    full = np.empty(shape, np.result_type(d))
    full[...] = d
    return full


def unbroadcast(d: Any, shape: tuple[int, ...]) -> Any:
    """`d` summed over the axes along which an operand of this shape was broadcast."""
    own = getattr(d, "shape", ())
    if own == shape:
        return d
    extra = len(own) - len(shape)
    if extra < 0:
        return unbroadcast(np.reshape(d, (1,) * -extra + own), shape)
    stretched = [extra + axis for axis, length in enumerate(shape) if length == 1]
    total = np.add.reduce(d, (*range(extra), *stretched))
    return total.reshape(shape) if stretched else total


def in_kind(d: Any, dtype: np.dtype[Any]) -> Any:
    """The part of `d` that belongs to a value of this dtype: all of it, the real part, or nothing."""
    if dtype.kind not in "biufc":
        raise Refusal(
            f"a value that depends on a source is kept in an array of {dtype}", "Use an array of floats, or a list."
        )
    return d if dtype.kind == "c" else d.real if dtype.kind == "f" else np.zeros(np.shape(d))[()]


def zeros_for(value: Any) -> Any:
    """An array of zeros in which to add up the adjoint of `value`."""
    return np.zeros(np.shape(value), np.result_type(np.asarray(value), 0.0))


def divide(x: Any, y: Any) -> Any:
    """`x / y`, with NumPy's `inf` or `nan` where Python's floats would raise."""
    try:
        return x / y
    except ZeroDivisionError:
        return np.divide(x, y)


def power(x: Any, y: Any) -> Any:
    """`x ** y`, with NumPy's `inf` where Python's floats would raise."""
    try:
        result = x**y
    except (ZeroDivisionError, OverflowError):
        return np.power(x * 1.0, y)
    if type(result) is complex and type(x) is not complex and type(y) is not complex:
        raise Refusal(
            "a negative float is raised to a fractional power, and Python makes that a complex number",
            "If that is meant, write `complex(x) ** y`. If not, keep the base from going below 0.",
        )
    return result


def has_nan(array: Any) -> bool:
    flat = array.ravel(order="K")
    if flat.size > _LONGEST_DOT and flat.dtype.kind == "f":
        return bool(np.isnan(np.maximum.reduce(flat)))
    square = flat.dot(flat) if flat.dtype.kind == "f" else np.vdot(flat, flat)  # several times faster than `isnan`
    return bool(square != square)


def repair(product: Any, d: Any) -> Any:
    """`product` is `d` times a slope. Where `d` is zero because nothing selected it, `0 * inf` is zero too."""
    if type(product) is not np.ndarray:
        return product if product == product or d != 0 else type(product)(0)
    return np.where(np.isnan(product) & (d == 0), 0, product) if has_nan(product) else product


def mend(d: Any, product: Any, gate: Any) -> Any:
    """The slope of `repair(product, gate)`, times `d`."""
    return np.where(np.isnan(product) & (gate == 0), 0, d) if has_nan(product) else d


def repair_product(product: Any, rule: Any, position: int, d: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `repair`, for the gradient that `rule` gave argument `position` of an op that is linear in each argument."""
    if not has_nan(np.asarray(product)):
        return product

    def with_factors(d: Any, factor: Any) -> Any:
        return rule(d, None, *(factor(arg) if is_inexact(arg) else arg for arg in args), **kwargs)[position]

    selected = ones_where_nonzero(d)
    terms, finite_terms = with_factors(selected, np.ones_like), with_factors(selected, ones_where_finite)
    return np.where(terms > finite_terms, product, with_factors(d, finite_part))


def ones_where_nonzero(x: Any) -> Any:
    return (x != 0) * 1.0


def ones_where_finite(x: Any) -> Any:
    return np.isfinite(x) * 1.0


def finite_part(x: Any) -> Any:
    return np.where(np.isfinite(x), x, 0)


def add_at(shadow: Any, index: Any, d: Any) -> None:
    """`shadow[index] += d`, counting every repeat in the index."""
    if type(index) is int or type(index) is slice or getattr(index, "dtype", None) == np.bool_:
        shadow[index] += d
    else:
        np.add.at(shadow, index, d)


def last_writes(d: Any, shape: tuple[int, ...], index: Any) -> Any:
    """`d` is the adjoint of `array[index]` after an assignment. Of repeats in the index, only the last was kept."""
    if np.ndim(d) == 0 or getattr(index, "dtype", None) == np.bool_:
        return d
    order = np.arange(d.size).reshape(d.shape)
    winners = np.empty(shape, np.intp)
    winners[index] = order
    return np.where(winners[index] == order, d, 0)


def as_gradient(d: Any, source: Any) -> Any:
    """A fresh copy of `d`, of the dtype and the plain class of `source`."""
    d = np.conj(d) if np.iscomplexobj(source) else d.real
    if isinstance(source, np.ndarray):
        return np.array(d, source.dtype)
    if isinstance(source, np.generic):
        return np.array(d, source.dtype)[()]
    return complex(d) if isinstance(source, complex) else float(d)


def as_cotangent(cotangent: Any, value: Any) -> Any:
    """The adjoint that a caller gave for `value`, broadcast to its shape. `None` means ones."""
    array = np.asarray(1.0 if cotangent is None else cotangent)
    check_cotangent(array, value)
    dtype = np.result_type(value, 0.0)
    return np.array(spread(array.conj() if dtype.kind == "c" else array.real, np.shape(value)), dtype)[()]


def check_cotangent(array: Any, value: Any) -> None:
    own, shape = array.shape, np.shape(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"the cotangent of a number or an array must be one too, not of dtype {array.dtype}")
    if own != shape and not broadcasts_to(own, shape):
        raise ValueError(f"a cotangent of shape {own} does not fit a value of shape {shape}")


def broadcasts_to(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(length in (1, full) for length, full in pairs)
