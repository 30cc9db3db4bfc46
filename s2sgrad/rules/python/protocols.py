"""Steps of Python's data model that the compiler inlines in place of syntax."""

from __future__ import annotations

import operator
import sys
from typing import Any

from s2sgrad.rules.define import peek
from s2sgrad.rules.python.builtins import MISSING
from s2sgrad.runtime import python


def first_item(iterator: Any, default: Any = MISSING, /) -> Any:
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def next_or(iterator: Any, default: Any) -> Any:
    try:
        return iterator.__next__()
    except StopIteration:
        return default


def is_among(item: Any, iterator: Any) -> bool:
    for each in iterator:  # noqa: SIM110
        if each is item or each == item:
            return True
    return False


def as_length(length: Any) -> int:
    """What `len` makes of the result of `__len__`."""
    count = length if type(length) is int else int(operator.index(length))
    if count < 0:
        raise ValueError("__len__() should return >= 0")
    return count


def compared(comparison: Any, answer: Any, left: Any, right: Any) -> Any:
    """`answer` is what a method of an operand gave."""
    return peek(comparison, left, right) if answer is NotImplemented else implemented(answer)


def steps(iterator: Any) -> Any:
    """The items of an object with a `__next__` of its own."""
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def until(function: Any, sentinel: Any) -> Any:
    """`iter(function, sentinel)`."""
    if not callable(function):
        raise TypeError("iter(v, w): v must be callable")
    return _results_before(function, sentinel)


def _results_before(function: Any, sentinel: Any) -> Any:
    while True:
        try:
            item = function()
        except StopIteration:
            return
        if item is sentinel or sentinel == item:
            return
        yield item


def by_position(sequence: Any) -> Any:
    """The items of an object that has `__getitem__` and no `__iter__`."""
    position = 0
    while True:
        try:
            item = sequence[position]
        except IndexError:
            return
        yield item
        position += 1


def one_by_one(iterator: Any) -> Any:
    """The items of an iterator whose class is known only at run time."""
    while items := once_typed(take, iterator, 1):
        yield items[0]


def from_the_end(items: Any, count: int) -> Any:
    """The items of a reversed list, which end early if the list shrinks past their place."""
    for position in range(count - 1, -1, -1):
        if position >= len(items):
            return
        yield items[position]


def take(iterable: Any, most: int) -> Any:
    """Unpacking draws one item more than it needs, and no more."""
    items = []
    for item in iterable:
        items.append(item)
        if len(items) == most:
            break
    return items


def extended(items: Any, more: Any) -> None:
    for item in more:
        items.append(item)


def merge_keywords(keywords: Any, more: Any) -> None:
    for name in more:
        if name in keywords:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        keywords[name] = more[name]


def iterable(value: Any) -> Any:
    """Something that `runtime.python.positions` can walk, for a value whose class is known only at run time."""
    return list(value) if has_own_iterator(value) else value


def has_own_iterator(value: Any) -> bool:
    return any(hasattr(getattr(type(value), name, None), "__code__") for name in ("__iter__", "__getitem__"))


def attribute_or(instance: Any, name: str, default: Any) -> Any:
    return getattr(instance, name) if hasattr(instance, name) else default


def computed_or(instance: Any, name: str, default: Any) -> Any:
    """`getattr` with a default, for an attribute whose code must run only once."""
    try:
        return getattr(instance, name)
    except AttributeError:
        return default


def computed_or_asked(instance: Any, name: str, compute: Any, fallback: Any) -> Any:
    """A property that raises `AttributeError` leaves the answer to `__getattr__`."""
    try:
        return compute(instance)
    except AttributeError:
        pass
    return fallback(instance, name)


def call_inherited(cls: type, instance: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(super(cls, instance), name)(*args, **kwargs)


def read_through(hook: Any, name: str, instance: Any) -> Any:
    return hook(instance, name)


def has_computed(instance: Any, name: str) -> bool:
    try:
        getattr(instance, name)
    except AttributeError:
        return False
    return True


def cached(instance: Any, name: str, compute: Any) -> Any:
    if not peek(python.has_field, instance, name):
        object.__setattr__(instance, name, compute(instance))
    return object.__getattribute__(instance, name)


def stored_or_computed(instance: Any, name: str, compute: Any) -> Any:
    return (
        object.__getattribute__(instance, name) if peek(python.has_field, instance, name) else compute(instance, name)
    )


def either_side(forward: Any, reflected: Any, left: Any, right: Any) -> Any:
    result = NotImplemented if forward is None else forward(left, right)
    if result is not NotImplemented:
        return implemented(result)
    if reflected is not None:
        result = reflected(right, left)
        if result is not NotImplemented:
            return implemented(result)
    raise TypeError(f"unsupported operand types: {type(left).__name__!r} and {type(right).__name__!r}")


def implemented(result: Any) -> Any:
    """Tells the compiler that this is not `NotImplemented`."""
    return result


def once_typed(function: Any, *args: Any) -> Any:
    """Tells the compiler to leave this call until running the code has shown the types of its arguments."""
    return function(*args)


def get_items(keys: Any, holder: Any) -> Any:
    return holder[keys[0]] if len(keys) == 1 else tuple([holder[key] for key in keys])


def get_attributes(paths: Any, holder: Any) -> Any:
    found = []
    for path in paths:
        value = holder
        for name in path:
            value = getattr(value, name)
        if len(paths) == 1:
            return value
        found.append(value)
    return tuple(found)


def call_method(name: str, args: Any, named: Any, holder: Any) -> Any:
    return getattr(holder, name)(*args, **named)


def replaced(record: Any, /, **changes: Any) -> Any:
    return remade(record, record._fields, **changes)


def remade(record: Any, names: Any, /, **changes: Any) -> Any:
    """Another of its class, which has what the record has under those `names` that do not change."""
    for name in names:
        if name not in changes:
            changes[name] = getattr(record, name)
    return type(record)(**changes)


def as_dict(record: Any) -> Any:
    return {name: getattr(record, name) for name in record._fields}


def made_from(cls: Any, iterable: Any) -> Any:
    return cls(*iterable)


def descend(stops: list[int], stop: int) -> None:
    """Begin a recursive call; see `frontend.looped`. Only a deep one asks for the limit."""
    stops.append(stop)
    if len(stops) % 256 == 0 and len(stops) > int(sys.getrecursionlimit()):
        raise RecursionError("maximum recursion depth exceeded")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call from a frame of its own, so that the callee is not taken for the function being compiled."""
    return function(*args, **kwargs)
