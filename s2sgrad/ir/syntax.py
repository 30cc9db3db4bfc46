"""Callables for what Python spells with syntax. The IR calls them; the emitter writes the syntax again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Method:
    """`receiver.name(...)`"""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Attribute:
    """`receiver.name`"""

    name: str

    def __call__(self, receiver: Any) -> Any:
        return getattr(receiver, self.name)


@dataclass(frozen=True, eq=False)
class Scoped:
    """A variable that lives outside the function, in a namespace, a closure's cell or a class.

    An op on it with no argument reads it, and with one assigns it.
    """

    name: str
    home: Any


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def unpack(iterable: Any, count: int, star: int | None = None) -> tuple[Any, ...]:
    """The values for `count` targets, of which the one at `star` takes a list."""
    items = list(iterable)
    if star is None:
        return tuple(items)
    stop = star + len(items) - count + 1
    return (*items[:star], items[star:stop], *items[stop:])


def is_true(condition: Any) -> Any:
    """The truth of a condition. Unlike `bool`, it may leave a NumPy Boolean as it is."""
    return bool(condition)


def is_observed(function: Any) -> bool:
    """Whether a function that was just made is ever used other than by calling it where the compiler can see."""
    return True


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def either(first: Any, second: Any) -> Any:
    return first or second


def both(first: Any, second: Any) -> Any:
    return first and second


def add_item(holder: Any, index: Any, value: Any) -> None:
    holder[index] += value


def subtract_item(holder: Any, index: Any, value: Any) -> None:
    holder[index] -= value


def set_field(instance: Any, name: str, value: Any) -> None:
    object.__setattr__(instance, str(name), value)


def throw(error: Any, *cause: Any) -> NoReturn:
    if cause:
        raise error from cause[0]
    raise error


def same(value: Any) -> Any:
    """The value itself, under a narrower type."""
    return value


def release(*variables: Any) -> None:
    """`del`, which lets go of their memory."""
