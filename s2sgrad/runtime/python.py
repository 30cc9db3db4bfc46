"""Pieces of Python's own semantics that lowering spells as calls."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal, no_entry
from s2sgrad.runtime.cursors import Cursor, View
from s2sgrad.runtime.nests import SEQUENCES, Nest, Watch
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.runtime.shadows import Field, owner

_CONTAINERS = (*SEQUENCES, dict, collections.OrderedDict, collections.defaultdict)


class Unbound(enum.Enum):
    """What passes between the pieces of one function for a variable that has no value."""

    VARIABLE = enum.auto()


class Unset(enum.Enum):
    UNSET = enum.auto()
    """The value of a variable on a path that gives it none, in generated code that is to be differentiated again."""


def make_function(
    code: CodeType, namespace: dict[str, Any], cells: tuple[CellType, ...], defaults: Any, keyword_defaults: Any
) -> FunctionType:
    function = FunctionType(code, namespace, None, defaults or None, cells)
    function.__kwdefaults__ = keyword_defaults or None
    return function


def new_tuple(cls: type[tuple[Any, ...]], *items: Any) -> Any:
    return tuple.__new__(cls, items)


def annotate(function: FunctionType, attribute: str, annotations: Any) -> None:
    setattr(function, attribute, annotations)


def make_partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> functools.partial[Any]:
    """A partial that holds this very tuple and dict, in whose slots the adjoints of its arguments gather."""
    made = functools.partial(function)
    made.__setstate__((function, args, keywords, None))  # type: ignore[attr-defined]
    return made


def bind(name: str, receiver: Any) -> Any:
    return getattr(receiver, name)


def generate(expression: Callable[[Any], Any], iterable: Any) -> Any:
    """Start a generator expression."""
    return expression(iter(iterable))


def apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def catch(error: BaseException) -> None:
    """The compiler's own errors are not the function's to handle."""
    if isinstance(error, Refusal):
        raise error


def imported(module: str, name: str | None = None, package: str | None = None) -> Any:
    found = importlib.import_module(module, package)
    if name is None:
        return found
    return getattr(found, name) if hasattr(found, name) else importlib.import_module(f"{found.__name__}.{name}")


def being_handled() -> BaseException:
    return sys.exception() or RuntimeError("No active exception to reraise")


def handling(error: BaseException, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as if from the `except` block that caught `error`, which generated code has already left."""
    traceback, context = error.__traceback__, error.__context__
    try:
        raise error
    except BaseException:
        error.__traceback__, error.__context__ = traceback, context
        return function(*args, **kwargs)


def set_context(error: BaseException, handled: BaseException | None) -> None:
    """Record what Python would have, had `error` been raised in the `except` block that caught `handled`."""
    if handled is not None and set(map(id, _contexts(handled))).isdisjoint(map(id, own := _contexts(error))):
        own[-1].__context__ = handled


def _contexts(error: BaseException) -> list[BaseException]:
    """The error and those behind it, back to the one that the caller of the derivative is handling."""
    chain = [error]
    while (context := chain[-1].__context__) is not None and context is not sys.exception() and context not in chain:
        chain.append(context)
    return chain


def unbound(name: str) -> UnboundLocalError:
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def check_count(length: int, count: int, starred: bool = False) -> None:
    """Raise what unpacking `length` values into `count` targets would."""
    if length < count - starred:
        expected = f"at least {count - 1}" if starred else count
        raise ValueError(f"not enough values to unpack (expected {expected}, got {length})")
    if length > count and not starred:
        raise ValueError(f"too many values to unpack (expected {count})")


def check_lengths(strict: bool, first: int, *others: int) -> None:
    """Raise what `zip` would at the end of sequences of these lengths."""
    shortest = min(first, *others) if others else first
    for position, length in enumerate(others if strict else (), start=1):
        if (length == shortest) != (first == shortest):
            raise ValueError(unequal_lengths(position, length > first))


def unequal_lengths(position: int, is_longer: bool) -> str:
    """What `zip` says of the iterable at this position, which counts from 0."""
    before = "argument 1" if position == 1 else f"arguments 1-{position}"
    return f"zip() argument {position + 1} is {'longer' if is_longer else 'shorter'} than {before}"


def fits_sequence(subject: Any, count: int, star: int | None) -> bool:
    if not isinstance(subject, Sequence) or isinstance(subject, (str, bytes, bytearray)):
        return False
    return len(subject) == count if star is None else len(subject) >= count - 1


def is_mapping(subject: Any) -> bool:
    return isinstance(subject, Mapping)


def positional_part(subject: Any, cls: Any, position: int) -> Any:
    """What a positional pattern inside a class pattern is matched against."""
    return getattr(subject, cls.__match_args__[position]) if hasattr(cls, "__match_args__") else subject


def field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def init_fields(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.init)


def slot(holder: Any, key: Any) -> Any:
    """The key of an item as its slot knows it: positions count from the front."""
    if not isinstance(holder, SEQUENCES) or type(key) is Field:
        return key
    return int(key) % (call_base(holder, "__len__") or 1)


def next_slot(items: Any) -> int:
    """The key of the item about to be appended."""
    return len(items)


def base_of(cls: type) -> Any:
    """The built-in container that a class is or derives from; `None` if there is none."""
    return next((base for base in cls.__mro__ if base in _CONTAINERS), None)


def call_base(container: Any, method: str, *args: Any) -> Any:
    """Call a method of the built-in class, whatever a subclass has put in its place."""
    return getattr(base_of(type(container)), method)(container, *args)


def load(container: Any, key: Any) -> Any:
    """The item that is stored under a key, whatever the `__getitem__` of a subclass would give."""
    return call_base(container, "__getitem__", key)


def store(container: Any, key: Any, value: Any) -> None:
    call_base(container, "__setitem__", key, value)


def shift(items: Any, count: int) -> None:
    """With a `count` of 1, drop the first item. With -1, put a placeholder in front of it."""
    if count > 0:
        call_base(items, "__delitem__", 0)
    else:
        call_base(items, "insert", 0, None)


def is_full(queue: Any) -> bool:
    return bool(call_base(queue, "__len__") == queue.maxlen)


def with_value(estimate: float, value: float) -> float:
    """`value`, with the derivative of an `estimate` that differs from it only by rounding."""
    return value


def steps_itself(value: Any) -> bool:
    """Whether it is an iterator whose `__next__` the compiler can read."""
    return hasattr(type(value), "__next__") and is_plain(type(value))


def positions(iterable: Any) -> Iterator[tuple[Any, int]]:
    """A (holder, index) for each item of something whose class is known only now."""
    if isinstance(iterable, (Cursor, View)):
        yield from iterable.__iter__().positions()
    elif isinstance(iterable, (*SEQUENCES, np.ndarray)):
        index = 0
        while index < (len(iterable) if isinstance(iterable, np.ndarray) else call_base(iterable, "__len__")):
            yield iterable, index
            index += 1
    else:
        yield from (((item,), 0) for item in iterable)


def check_no_floats(value: Any, problem: str, advice: str) -> None:
    held = [*value.args, *vars(value).values()] if isinstance(value, BaseException) else value
    if any(is_inexact(nest.value) for nest in Nest(held).walk()):
        raise Refusal(problem, advice)


def check_only_text(value: Any, problem: str, advice: str) -> None:
    """Any other object, such as a `Decimal` or a match, could give the number back."""
    leaves = (nest.value for nest in Nest(value).walk() if nest.parts is None)
    if not all(leaf is None or isinstance(leaf, (str, bytes, int)) for leaf in leaves):
        raise Refusal(problem, advice)


def exact(value: Any, op: str, advice: str) -> Any:
    """The result of an op with no rule, which may hold nothing but integers, Booleans and `None`."""
    for leaf in (nest.value for nest in Nest(value).walk() if nest.parts is None):
        if isinstance(leaf, (set, frozenset)):
            exact(list(leaf), op, advice)
        elif leaf is not None and np.asarray(leaf).dtype.kind not in "biu":
            no_rule(op, advice)
    return value


def unpacked(iterable: Any, count: int) -> tuple[Any, ...]:
    items = tuple(itertools.islice(iterable, count + 1))
    check_count(len(items), count)
    return items


def check_not_imported(module: str) -> None:
    if module in sys.modules:
        raise Refusal(f"`{module}` was imported while the function ran", "Import it before the derivative is called.")


def no_attribute(holder: Any, name: str) -> AttributeError:
    cls = type(holder)
    return AttributeError(
        f"'{cls.__module__}.{cls.__name__}' object has no attribute {name!r}".replace("builtins.", "", 1)
    )


def refuse(problem: str, advice: str) -> None:
    raise Refusal(problem, advice)


def unforeseen(value: Any) -> None:
    raise Refusal(
        f"this reads a {type(value).__name__} that was stored where the compiler could not see",
        "Store it in this function or a helper, or before the derivative is called.",
    )


def check_not_stopped(target: Any) -> None:
    """A stopped array borrows its memory from something that is no array."""
    if isinstance(target, np.ndarray) and owner(target).base is not None:
        raise Refusal(
            "the result of `stop_gradient` is written to",
            "It is the same memory as the original, whose gradient would not see the write. Write to a copy.",
        )


def check_same(now: Any, on_entry: Any) -> None:
    if now is not on_entry:
        raise Refusal("a global that is a source was assigned while the function ran", "Pass it as an argument.")


_REPLACED = (
    "a global was replaced by another kind of value while the function ran",
    "Set it before the derivative is called, or pass it as an argument.",
)


def check_kind(value: Any, cls: Any, dtype: type | None = None, ndim: int = 0) -> None:
    if value.__class__ != cls or (dtype is not None and (value.dtype.type is not dtype or value.ndim != ndim)):
        raise Refusal(*_REPLACED)


def check_class(result: Any, classes: frozenset[type]) -> None:
    """A function gives another class for the same types of arguments only if what it reads has changed."""
    if type(result) not in classes:
        raise Refusal(*_REPLACED)


def no_rule(op: str, advice: str) -> None:
    """An adjoint has reached an op with no rule, on a path that only running the function could show."""
    raise Refusal(no_entry(op), advice, op)


def check_unchanged(watch: Watch, op: str) -> None:
    if watch.changed():
        advice = "It changed an argument that depends on a source. Pass it a copy, or give it a rule."
        raise Refusal(no_entry(op), advice, op)


def has_field(instance: Any, name: str) -> bool:
    return name in vars(instance)
