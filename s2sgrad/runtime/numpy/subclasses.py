"""Arrays of a subclass of `ndarray`, masked ones among them, as the plain arrays that share their memory."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.numbers import as_operand

_CONVERT = "Convert it with np.asarray(...) first."
_WITHOUT_FLOATS = (type(None), int, str, bytes, type, enum.Enum, np.integer, np.bool_, np.dtype)


def rehearsed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose result is a constant at every order."""
    return function(*args, **kwargs)


def _is_masked_array(value: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)


def refuse_hidden(*_: Any) -> Any:
    raise Refusal(
        "a MaskedArray hides elements, and it or what it meets depends on a source",
        "Use plain arrays, and leave those elements out with np.where(mask, 0, values) or values[~mask].",
    )


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _hides(*values: Any) -> bool:
    return any(_is_masked_array(array) and np.ma.is_masked(array) for array in _arrays_in(values))


def check_nothing_hidden(*values: Any) -> None:
    if _hides(*values):
        refuse_hidden()


def hides_elements(real: Any, *operands: Any) -> bool:
    """Whether a mask has a say in this result. A view is refused at once, since a write could go through it."""
    if not _hides(real, *operands):
        return False
    if any(np.may_share_memory(real, array) for array in _arrays_in(operands)):
        refuse_hidden()
    return True


def unfollowed(plain: Any, real: Any) -> Any:
    """`real`, which depends on what `plain` does, but not in the same way."""
    return real


def plain_operand(value: Any) -> Any:
    """`as_operand`, which also takes the data of a masked array."""
    is_masked = _is_masked_array(value) and (type(value) is np.ma.MaskedArray or value is np.ma.masked)
    return as_operand(value.data if is_masked else value)


def plain_data(value: Any) -> Any:
    """The numbers in the memory of an array, whatever its class makes of them."""
    return np.asarray(value) if isinstance(value, np.ndarray) else value


def check_agrees(plain: Any, real: Any, cls: type) -> None:
    """`real` is what an op gives for arrays of this class, and `plain` what it gives for plain ones."""
    if type(real) in (cls, np.ndarray) or isinstance(real, (np.generic, float, complex)):
        ours, theirs = np.asarray(plain), np.asarray(real)
        if (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and _are_close(ours, theirs):
            return
    raise Refusal(f"this gives another result for a {cls.__name__} than for a plain array", _CONVERT)


def _are_close(ours: Any, theirs: Any) -> bool:
    if np.array_equal(ours, theirs, equal_nan=True):
        return True
    rounding = np.sqrt(np.finfo(np.result_type(ours, 0.0)).eps)
    largest = np.max(np.abs(ours), initial=0, where=np.isfinite(ours))
    return bool(np.allclose(ours, theirs, rounding, rounding * largest, equal_nan=True))


def dressed_like(plain: Any, real: Any, cls: type) -> Any:
    """A view of `plain` with the class and the attributes of `real`, which is a plain array or one of `cls`."""
    if type(real) is np.ndarray:
        return plain
    made = plain.view(cls)
    if hasattr(real, "__dict__"):
        vars(made).clear()
        vars(made).update(vars(real))
    return made


def check_instance(array: Any, cls: type, name: str) -> None:
    """Raise what Python would, if the array has lost the class that defines this member."""
    if not isinstance(array, cls):
        getattr(array, name)
    if name in getattr(array, "__dict__", ()):
        raise Refusal(f"an attribute of this {cls.__name__} hides its method `{name}`", "Give it another name.")


def check_fills_buffer(shape: Any, dtype: Any, buffer: Any) -> None:
    if buffer.dtype != dtype or buffer.size != np.prod(shape) or not buffer.flags.c_contiguous:
        raise Refusal("an array is made on the bytes of another", "Take a slice or a `.view(cls)` of that one instead.")


def constant_attribute(array: Any, name: str, may_be_computed: bool) -> Any:
    """An attribute that can neither have come from the numbers of an array, nor be given some later."""

    def is_constant(value: Any) -> bool:
        if isinstance(value, (tuple, frozenset)):
            return all(map(is_constant, value))
        is_float = isinstance(value, (float, complex, np.inexact))
        return isinstance(value, _WITHOUT_FLOATS) or (is_float and not may_be_computed)

    if not is_constant(found := getattr(array, name)):
        raise Refusal(
            f"the attribute `{name}` of a {type(array).__name__} may hold numbers that depend on a source",
            f"Only the elements of an array are followed. If it is a constant, read stop_gradient(array).{name}.",
        )
    return found
