"""What only exports run. Each of these is copied into the modules that use it."""

from __future__ import annotations

import inspect
import linecache
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np


class Refusal(ValueError):
    """The derivative is not known for these values."""

    def __init__(self, problem: str, advice: str, op: str | None = None) -> None:
        super().__init__(problem, advice, op)

    def __str__(self) -> str:
        return f"{self.args[0]}. {self.args[1]}"


def is_array(value: Any, dtype: str, shape: tuple[int | str, ...]) -> bool:
    """Whether a value is an array of this dtype and shape.

    In `shape`, "2+" stands for any length from 2 up, and "any" for any length.
    """
    if type(value) is not np.ndarray or value.dtype != dtype or value.ndim != len(shape):
        return False
    return all(
        want in (got, "any") or (isinstance(want, str) and got >= int(want.removesuffix("+")))
        for want, got in zip(shape, value.shape, strict=True)
    )


def expect_array(value: Any, name: str, dtype: str, shape: tuple[int | str, ...]) -> None:
    if not is_array(value, dtype, shape):
        mismatch(value, name, f"an array of {dtype} with shape {shape}".replace("'", ""))


def expect_type(value: Any, name: str, cls: type) -> None:
    if type(value) is not cls:
        mismatch(value, name, f"of type {cls.__name__}")


def as_float(value: Any, name: str, cls: type) -> Any:
    """Python's floats and NumPy's doubles stand in for each other."""
    if not isinstance(value, float):
        mismatch(value, name, "a float")
    return cls(value)


def expect_numeric(value: Any, name: str, dtypes: tuple[str, ...]) -> None:
    is_numeric = type(value) in (np.ndarray, float, int, bool) or isinstance(value, np.generic)
    if not is_numeric or np.asarray(value).dtype not in dtypes:
        mismatch(value, name, f"a number or an array of {' or '.join(dtypes)}")


def mismatch(value: Any, name: str, expected: str) -> NoReturn:
    found = f"of type {type(value).__name__}"
    if type(value) is np.ndarray:
        found = f"an array of {value.dtype} with shape {value.shape}"
    raise TypeError(f"`{name}` is {found}, but this derivative was exported for one that is {expected}")


def expect(holds: bool, assumption: str) -> None:
    if not holds:
        raise ValueError(f"this derivative was exported assuming that {assumption}")


def unforeseen_call(where: str) -> NoReturn:
    raise Refusal(
        f"the call at {where} was not made with such arguments when this derivative was exported",
        "Export it again, with example arguments that take this path.",
    )


def built_in(*args: Any, **kwargs: Any) -> NoReturn:
    """Stands in a partial for a function that cannot be imported, and whose work the derivative does itself."""
    raise Refusal("a function that cannot be imported is called", "Define it in a module, and export again.")


def inner_codes(function: Any, name: str) -> list[types.CodeType]:
    """The code of each function of this name that is defined inside another."""

    def inside(code: types.CodeType) -> Iterator[types.CodeType]:
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield constant
                yield from inside(constant)

    return [code for code in inside(inspect.unwrap(function).__code__) if code.co_name == name]


def restored(cls: type, attributes: dict[str, Any]) -> Any:
    """An object with these attributes. No `__init__` runs."""
    made: Any = object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def loaded(listing: Any) -> Any:
    """The text of a loop is a function already."""
    return listing.function


def read(listing: Any) -> Any:
    """The compiler of loops reads this module's own text."""
    return listing.function


def text_on_import(file: str) -> str:
    """The file may have been written again since."""
    return _TEXT


_TEXT = "".join(linecache.updatecache(text_on_import.__code__.co_filename, globals()))


def uncached(key: str, compile: Callable[[], bytes]) -> bytes:
    return compile()
