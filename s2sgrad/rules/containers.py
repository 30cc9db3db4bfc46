"""Lists, tuples, dicts and deques.

The compiler knows how to read an item, write one, and append. All else that moves an item is spelled in those three,
so that a number's adjoint follows it to its new key. `discard` removes entries, which needs no adjoint.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import operator
from collections import deque
from typing import Any

import numpy as np

from s2sgrad.rules.builtin import MISSING, THREE
from s2sgrad.rules.define import composite, discard, is_literal, peek, structural
from s2sgrad.rules.protocols import once_typed
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.opaque import copy_of_nest
from s2sgrad.runtime.python import field_names, init_fields

TABLE = {"a": normal(), "b": normal(2)}
LISTS = (list, deque)


def methods(name: str, *classes: type) -> list[tuple[type, str]]:
    return [(cls, name) for cls in classes]


def _refill(items: Any, new: list[Any]) -> None:
    discard(items, "clear")
    for item in new:
        items.append(item)


# Lists and tuples


@structural(list, (list, "copy"), samples=[call(THREE)])
def list_(iterable: Any = (), /) -> Any:
    return [item for item in iterable]  # noqa: C416


@structural(deque, samples=[call(THREE)])
def deque_(iterable: Any = ()) -> Any:
    return extend(new_container(deque), iterable)


def with_room(rows: Any, count: int, *lengths: int) -> Any:
    """The first `count` rows of an array, with room for one more. The very first row has these lengths."""
    if count == len(rows):
        if count:
            larger = np.empty((2 * count, *rows.shape[1:]), rows.dtype)
            larger[:count] = rows
        else:
            larger = np.empty((4, *lengths), rows.dtype)
        rows = larger
    return rows


def new_container(cls: Any, *args: Any) -> Any:
    """An empty container. The compiler gives it a place."""
    return cls(*args)


@structural(*methods("__iadd__", *LISTS), samples=[call(THREE, THREE)])
def extend(items: Any, more: Any, /) -> Any:
    for item in list(more) if isinstance(more, LISTS) else more:  # a list may be extended by itself
        items.append(item)
    return items


@structural(*methods("extend", *LISTS), samples=[call(THREE, normal(2))])
def extend_method(items: Any, more: Any, /) -> None:
    extend(items, more)


@structural(*methods("clear", *LISTS, dict), samples=[call(THREE)])
def clear(container: Any, /) -> None:
    discard(container, "clear")


@structural(*methods("pop", *LISTS), samples=[call(THREE)])
def pop_last(items: Any, /) -> Any:
    last = items[-1]
    discard(items, "pop")
    return last


@structural((list, "pop"), samples=[call(THREE, 1)])
def pop(items: Any, index: int, /) -> Any:
    item = items[index]
    for position in range(index % len(items) + 1, len(items)):
        items[position - 1] = items[position]
    discard(items, "pop")
    return item


@structural((deque, "popleft"), samples=[call(THREE)])
def popleft(items: Any, /) -> Any:
    return pop(items, 0)


@structural(*methods("insert", *LISTS), samples=[call(THREE, 1, normal()), call(THREE, -7, normal())])
def insert(items: Any, index: int, item: Any, /) -> None:
    at = min(index, len(items)) if index >= 0 else max(index + len(items), 0)
    items.append(item)
    for position in range(len(items) - 1, at, -1):
        items[position] = items[position - 1]
    items[at] = item


@structural((deque, "appendleft"), samples=[call(THREE, normal())])
def appendleft(items: Any, item: Any, /) -> None:
    insert(items, 0, item)


@structural(*methods("remove", *LISTS), samples=[call([normal(), 1.0, normal()], 1.0)])
def remove(items: Any, item: Any, /) -> None:
    pop(items, int(peek(type(items).index, items, item)))


@structural(*methods("reverse", *LISTS), samples=[call(THREE)])
def reverse(items: Any, /) -> None:
    _refill(items, list(reversed(items)))


@structural((list, "sort"), samples=[call(THREE), call(THREE, key=abs)])
def sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    _refill(items, sorted(items, key=key, reverse=reverse))


@structural(*methods("index", *LISTS, tuple), samples=[call([normal(), 1.0], 1.0)])
def index(items: Any, /, *args: Any) -> int:
    return int(peek(type(items).index, items, *args))


@structural(*methods("count", *LISTS, tuple), samples=[call([normal(), 1.0], 1.0)])
def count(items: Any, item: Any, /) -> int:
    return int(peek(operator.countOf, items, item))


def _as_class_of(model: Any, items: list[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items


@structural(*methods("__add__", list, tuple), samples=[call(THREE, THREE)])
def concatenate(first: Any, second: Any, /) -> Any:
    if not isinstance(second, tuple if isinstance(first, tuple) else list):
        raise TypeError(f"can only concatenate {type(first).__name__} to {type(first).__name__}")
    return _as_class_of(first, [*first, *second])


@structural(*methods("__mul__", list, tuple), *methods("__rmul__", list, tuple), samples=[call(THREE, 2)])
def repeat(items: Any, times: int, /) -> Any:
    return _as_class_of(items, [item for _ in range(times) for item in items])


@structural((list, "__imul__"), samples=[call(THREE, 2)])
def repeat_in_place(items: Any, times: int, /) -> Any:
    _refill(items, items * times)
    return items


def get_slice(items: Any, part: slice) -> Any:
    return _as_class_of(items, [items[int(position)] for position in range(len(items))[part]])


def set_slice(items: Any, part: slice, values: Any) -> None:
    new, chosen = list(values), range(len(items))[part]
    if int(chosen.step) == 1:
        start = int(chosen.start)
        _refill(items, [*items[:start], *new, *items[start + len(chosen) :]])
    elif len(new) != len(chosen):
        raise ValueError(f"attempt to assign sequence of size {len(new)} to extended slice of size {len(chosen)}")
    else:
        for offset in range(len(new)):
            items[int(chosen[offset])] = new[offset]


@structural(*methods("__delitem__", *LISTS), samples=[call(THREE, 1), call(THREE, slice(0, 3, 2))])
def delete(items: Any, key: Any, /) -> None:
    if isinstance(key, slice):
        doomed = range(len(items))[key]
        _refill(items, [items[position] for position in range(len(items)) if position not in doomed])
    else:
        pop(items, key)


# Dicts


def _filled(table: Any, source: Any, named: dict[str, Any]) -> Any:
    if isinstance(source, dict) or hasattr(source, "keys"):
        for key in source:
            table[key] = source[key]
    else:
        for key, value in source:
            table[key] = value
    for name in named:
        table[name] = named[name]
    return table


@structural(dict, samples=[call(TABLE, c=normal()), call([("a", normal())])])
def dict_(source: Any = (), /, **named: Any) -> Any:
    return _filled({}, source, named)


@structural(collections.OrderedDict, samples=[call(TABLE)])
def ordered_dict(source: Any = (), /, **named: Any) -> Any:
    return _filled(new_container(collections.OrderedDict), source, named)


@structural(collections.defaultdict, samples=[call(float, TABLE)])
def default_dict(factory: Any = None, source: Any = (), /, **named: Any) -> Any:
    return _filled(new_container(collections.defaultdict, factory), source, named)


def get_or_make(table: Any, key: Any) -> Any:
    if key not in table:
        if table.default_factory is None:
            raise KeyError(key)
        table[key] = table.default_factory()
    return dict.__getitem__(table, key)


@structural(dict.fromkeys, samples=[call("ab", normal())])
def fromkeys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


@structural((dict, "copy"), samples=[call(TABLE)])
def copy_dict(table: Any, /) -> Any:
    if isinstance(table, collections.defaultdict):
        return collections.defaultdict(table.default_factory, table)
    return collections.OrderedDict(table) if isinstance(table, collections.OrderedDict) else dict(table)


@structural((dict, "update"), samples=[call(TABLE, {"a": normal()}, c=normal())])
def update(table: Any, source: Any = (), /, **named: Any) -> None:
    _filled(table, source, named)


@structural((dict, "__ior__"), samples=[call(TABLE, {"a": normal()})])
def merge_in_place(table: Any, other: Any, /) -> Any:
    return _filled(table, other, {})


@structural((dict, "__or__"), samples=[call(TABLE, {"a": normal()})])
def merge(table: Any, other: Any, /) -> Any:
    return _filled(table.copy(), other, {})


@structural((dict, "get"), samples=[call(TABLE, "a"), call(TABLE, "z", normal())])
def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return table[key] if key in table else default  # noqa: SIM401


@structural((dict, "setdefault"), samples=[call(TABLE, "a"), call(TABLE, "z", normal())])
def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


@structural((dict, "__delitem__"), samples=[call(TABLE, "a")])
def delete_key(table: Any, key: Any, /) -> None:
    discard(table, "__delitem__", key)


@structural((dict, "pop"), samples=[call(TABLE, "a"), call(TABLE, "z", normal())])
def pop_key(table: Any, key: Any, default: Any = MISSING, /) -> Any:
    if key not in table:
        if default is MISSING:
            raise KeyError(key)
        return default
    value = table[key]
    del table[key]
    return value


@structural((dict, "popitem"), samples=[call(TABLE)])
def popitem(table: Any, /) -> Any:
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    key = list(table)[-1]
    return key, table.pop(key)


@structural((dict, "values"), samples=[call(TABLE)])
def values(table: Any, /) -> Any:
    for key in table:
        yield table[key]


@structural((dict, "items"), samples=[call(TABLE)])
def items_(table: Any, /) -> Any:
    for key in table:
        yield key, table[key]


# Copies


@structural(copy.copy, samples=[call(THREE), call(TABLE), call(normal(2))])
def shallow_copy(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return np.copy(x)
    if isinstance(x, (list, dict)):
        return x.copy()
    return x if isinstance(x, (tuple, float, int, complex, np.generic)) else copy_of_nest(x, False)


@structural(copy.deepcopy, samples=[call([THREE, TABLE])])
def deep_copy(x: Any) -> Any:
    return np.copy(x) if isinstance(x, np.ndarray) else copy_of_nest(x, True)


@structural(dataclasses.replace, samples=[])
def replace(instance: Any, /, **changes: Any) -> Any:
    for name in init_fields(type(instance)):
        if name not in changes:
            changes[name] = getattr(instance, name)
    return type(instance)(**changes)


@composite(dataclasses.asdict, samples=[], typed=False)
def as_dict(obj: Any) -> Any:
    return {name: _unpacked(getattr(obj, name), as_dict) for name in field_names(type(obj))}


@composite(dataclasses.astuple, samples=[], typed=False)
def as_tuple(obj: Any) -> Any:
    return tuple([_unpacked(getattr(obj, name), as_tuple) for name in field_names(type(obj))])


def _unpacked(value: Any, unpack: Any) -> Any:
    """A deep copy in which `unpack` has taken each dataclass apart."""
    if not is_literal(type(value)):
        return once_typed(_unpacked, value, unpack)
    if isinstance(value, (np.ndarray, np.generic, float, int, complex, str)):
        return shallow_copy(value) if isinstance(value, np.ndarray) else value
    if hasattr(value, "__dataclass_fields__"):
        return unpack(value)
    if isinstance(value, dict):
        return type(value)({key: _unpacked(value[key], unpack) for key in value})
    if isinstance(value, (list, tuple)):
        items = [_unpacked(item, unpack) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return deep_copy(value)
