"""Library objects that hold numbers in a few fields, such as the `data` of a sparse matrix.

They stay the library's own objects, so whatever is handed one can use it. Only these fields carry gradients.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime import labels
from s2sgrad.runtime.labels import CARRIED

BY_ENTRY = " by entry"
"""After the kind of a sparse matrix, this names the model of its `lil` and `dok` formats."""

FIELDS: dict[str, tuple[str, ...]] = {
    "spmatrix": ("data", CARRIED),
    "sparray": ("data", CARRIED),
    "SuperLU": (),
    "rv_frozen": (),
    "multivariate_normal_frozen": (),
    "PPoly": ("c", "x"),
    "BSpline": ("c", "t"),
    "interp1d": ("x", "y", "_fill_value_below", "_fill_value_above", "_spline"),
    "RegularGridInterpolator": ("_grid", "_values", "fill_value", "_spline"),
    "NdBSpline": ("_c", "_t"),
    "gaussian_kde": ("dataset", "_weights", "factor", "covariance", "cho_cov"),
    "Rotation": ("_quat", "_single"),
    "OdeResult": ("t", "y", "t_events", "y_events", "sol"),
    "OptimizeResult": ("x", "fun", "cost"),
    "RootResults": ("root",),
    "poly1d": ("_coeffs",),
    "ABCPolyBase": ("coef", "domain", "window"),
    "Series": (CARRIED,),
    "DataFrame": (CARRIED,),
}
"""The fields of each kind of object, which is named after its base class."""


@functools.lru_cache(maxsize=4096)
def _kind_of(cls: type) -> str | None:
    """A subclass that the library did not write has no kind, since it may mean something else by any method."""
    if cls.__module__.partition(".")[0] not in ("numpy", "scipy", "pandas") and cls.__name__ != "SuperLU":
        return None
    return next((base.__name__ for base in cls.__mro__ if base.__name__ in FIELDS), None)


kind_of: Callable[[type], str | None] = _kind_of


def is_editable(value: Any) -> bool:
    """Whether it is a sparse matrix, or the class of one, that keeps its numbers in Python objects."""
    cls = value if isinstance(value, type) else type(value)
    return getattr(cls, "_format", None) in ("lil", "dok")


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields that are followed; `None` for an object that has none."""
    kind = kind_of(type(value))
    if kind is None:
        return None
    if kind in labels.KINDS:
        return {CARRIED: vars(value)[CARRIED]} if labels.is_current(value) else None
    names = (CARRIED,) if is_editable(value) else FIELDS[kind]
    return {name: getattr(value, name) for name in names if hasattr(value, name)} or None


def check_kind(value: Any, kind: str) -> None:
    if kind_of(type(value)) != kind.removesuffix(BY_ENTRY):
        raise Refusal(
            f"this is a {type(value).__name__} where the compiler counted on a {kind}",
            "Convert it to that kind first, or wrap the call in stop_gradient(...).",
        )


def followed(kind: str, original: Any, /, **fields: Any) -> Any:
    """A shallow copy of `original` with these fields."""
    check_kind(original, kind)
    if kind in labels.KINDS:
        return labels.carrying(original, fields[CARRIED])
    made = copy.copy(original)
    for name, field in fields.items():
        setattr(made, name, field)
    return made


def plainly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose result is a constant at every order."""
    return function(*args, **kwargs)


def again(function: Callable[..., Any], /, *args: Any) -> Any:
    """`plainly`, for a call that has no effect. A checkpointed loop makes it again, and does not keep its result."""
    return function(*args)


def call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method as a function, for `plainly`."""
    return getattr(receiver, name)(*args, **kwargs)


def typed(value: Any, dtype: type, rank: int) -> Any:
    """A constant as a fresh array, or a NumPy scalar, of a type that the compiler can count on."""
    array: Any = np.array(value, dtype, ndmin=rank)
    if array.ndim != rank:
        array = array.reshape(array.shape[array.ndim - rank :])
    return array[()]


def pinned(carrier: Any, value: Any) -> Any:
    """The numbers of `value`, with the type and the derivatives of `carrier`, which equals it in exact arithmetic."""
    if isinstance(carrier, np.ndarray):
        return np.array(value, carrier.dtype).reshape(carrier.shape)
    return type(carrier)(np.asarray(value).item())
