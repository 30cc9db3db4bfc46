"""Lists, tuples, dicts and deques.

The compiler knows how to read an item, write one, and append. All else that moves an item is spelled in those three,
so that a number's adjoint follows it to its new key. `discard` removes entries, which needs no adjoint, and `shift`
renumbers all the items at once.

The first argument of a method ignores what its class overrides: see `specialize.python.subclasses`.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import operator
from collections import deque
from typing import Any

import numpy as np

from s2sgrad.rules.define import composite, discard, is_literal, peek, structural
from s2sgrad.rules.python.builtins import MISSING, THREE
from s2sgrad.rules.python.protocols import once_typed, remade
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.pairs import copy_of_nest
from s2sgrad.runtime.python import call_base, field_names, init_fields, is_full, shift

TABLE = {"a": normal(), "b": normal(2)}
LISTS = (list, deque)


def methods(name: str, *classes: type) -> list[tuple[type, str]]:
    return [(cls, name) for cls in classes]


def as_built_in(container: Any) -> Any:
    """Tells the compiler to ignore what the class of this container overrides."""
    return container


def push(items: Any, item: Any) -> None:
    """Tells the compiler that there is room for the item."""
    items.append(item)


def _refill(items: Any, new: list[Any]) -> None:
    discard(items, "clear")
    for item in new:
        items.append(item)


# Lists and tuples


@structural(list, (list, "copy"), samples=[call(THREE)])
def list_(iterable: Any = (), /) -> Any:
    return [item for item in iterable]  # noqa: C416


@structural(deque, samples=[call(THREE), call(THREE, 2)])
def deque_(iterable: Any = (), maxlen: Any = None) -> Any:
    return extend(new_container(deque) if maxlen is None else new_container(deque, (), maxlen), iterable)


def start_deque(queue: Any, iterable: Any = (), maxlen: Any = None) -> None:
    """`deque.__init__`."""
    own = as_built_in(queue)
    discard(own, "__init__", (), maxlen)
    extend(own, iterable)


def with_room(rows: Any, count: int, more: int, wanted: int, *lengths: int) -> Any:
    """The first `count` rows of an array, with room for `more`. At first it has `wanted` rows, of these lengths."""
    if count == 0 or count + more > len(rows):
        if count:
            larger = np.empty((2 * count + more, *rows.shape[1:]), rows.dtype)
            larger[:count] = rows[:count]
        else:
            larger = np.empty((wanted, *lengths), rows.dtype)
        rows = larger
    return rows


def as_vector(floats: Any) -> Any:
    """`np.array`, by steps that a kernel can take back."""
    vector = np.empty(len(floats))
    for position in range(len(floats)):
        vector[position] = floats[position]
    return vector


def new_container(cls: Any, *args: Any) -> Any:
    """An empty container. The compiler gives it a site."""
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


def _check_filled(items: Any) -> None:
    if not items:
        raise IndexError("pop from empty list" if isinstance(items, list) else "pop from an empty deque")


@structural(*methods("pop", *LISTS), samples=[call(THREE)])
def pop_last(items: Any, /) -> Any:
    _check_filled(items)
    last = items[-1]
    discard(items, "pop")
    return last


@structural((deque, "popleft"), samples=[call(THREE)])
def popleft(items: Any, /) -> Any:
    _check_filled(items)
    first = items[0]
    shift(items, 1)
    return first


@structural((list, "pop"), samples=[call(THREE, 0), call(THREE, 1), call([*THREE, *THREE], -2)])
def pop(items: Any, index: Any, /) -> Any:
    """The gap is closed from the nearer end."""
    if is_literal(index) and index == 0 and isinstance(index, int):
        return popleft(items)
    at = operator.index(index)
    item = items[at]
    at %= len(items)
    if 2 * at < len(items):
        for position in range(at, 0, -1):
            items[position] = items[position - 1]
        shift(items, 1)
    else:
        for position in range(at + 1, len(items)):
            items[position - 1] = items[position]
        discard(items, "pop")
    return item


@structural(*methods("insert", *LISTS), samples=[call(THREE, at, normal()) for at in (1, 2, -7)])
def insert(items: Any, index: Any, item: Any, /) -> None:
    """The gap is opened towards the nearer end."""
    at = operator.index(index)
    if isinstance(items, deque) and is_full(items):
        raise IndexError("deque already at its maximum size")
    at = min(at, len(items)) if at >= 0 else max(at + len(items), 0)
    if 2 * at < len(items):
        shift(items, -1)
        for position in range(at):
            items[position] = items[position + 1]
    else:
        push(items, item)
        for position in range(len(items) - 1, at, -1):
            items[position] = items[position - 1]
    items[at] = item


def append_to_deque(items: Any, item: Any) -> None:
    if is_full(items):
        if not items:
            return
        shift(items, 1)
    push(items, item)


@structural((deque, "appendleft"), samples=[call(THREE, normal())])
def appendleft(items: Any, item: Any, /) -> None:
    if is_full(items):
        if not items:
            return
        discard(items, "pop")
    shift(items, -1)
    items[0] = item


@structural((deque, "extendleft"), samples=[call(THREE, THREE)])
def extendleft(items: Any, more: Any, /) -> None:
    for item in list(more) if isinstance(more, deque) else more:
        appendleft(items, item)


@structural((deque, "rotate"), samples=[call(THREE), call(THREE, -4)])
def rotate(items: Any, steps: Any = 1, /) -> None:
    right = operator.index(steps) % max(len(items), 1)
    if 2 * right <= len(items):
        for _ in range(right):
            appendleft(items, pop_last(items))
    else:
        for _ in range(len(items) - right):
            push(items, popleft(items))


@structural((deque, "copy"), samples=[call(THREE)])
def copy_deque(items: Any, /) -> Any:
    maxlen = peek(getattr, items, "maxlen")
    return type(items)(items) if maxlen is None else type(items)(items, maxlen)


@structural(*methods("remove", *LISTS), samples=[call([normal(), 1.0, normal()], 1.0)])
def remove(items: Any, item: Any, /) -> None:
    pop(items, index(items, item))


@structural(*methods("reverse", *LISTS), samples=[call(THREE)])
def reverse(items: Any, /) -> None:
    _refill(items, list(reversed(items)))


@structural((list, "sort"), samples=[call(THREE), call(THREE, key=abs)])
def sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    _refill(items, sorted(items, key=key, reverse=reverse))


@structural(*methods("index", *LISTS, tuple), samples=[call([normal(), 1.0], 1.0)])
def index(items: Any, /, *args: Any) -> int:
    return int(peek(call_base, items, "index", *args))


@structural(*methods("count", *LISTS, tuple), samples=[call([normal(), 1.0], 1.0)])
def count(items: Any, item: Any, /) -> int:
    return int(peek(call_base, items, "count", item))


def _as_class_of(model: Any, items: list[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items


@structural(*methods("__add__", list, tuple), samples=[call(THREE, THREE)])
def concatenate(first: Any, second: Any, /) -> Any:
    if not isinstance(second, tuple if isinstance(first, tuple) else list):
        kind = "tuple" if isinstance(first, tuple) else "list"
        raise TypeError(f'can only concatenate {kind} (not "{type(second).__name__}") to {kind}')
    return _as_class_of(first, [*first, *as_built_in(second)])


@structural(*methods("__mul__", list, tuple), *methods("__rmul__", list, tuple), samples=[call(THREE, 2)])
def repeat(items: Any, times: int, /) -> Any:
    return _as_class_of(items, [item for _ in range(times) for item in items])


@structural((list, "__imul__"), samples=[call(THREE, 2)])
def repeat_in_place(items: Any, times: int, /) -> Any:
    _refill(items, items * times)
    return items


def get_slice(items: Any, part: slice) -> Any:
    items = as_built_in(items)
    return _as_class_of(items, [items[position] for position in range(len(items))[part]])


def set_slice(items: Any, part: slice, values: Any) -> None:
    items = as_built_in(items)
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
    if isinstance(key, slice) and isinstance(items, list):
        doomed = range(len(items))[key]
        _refill(items, [items[position] for position in range(len(items)) if position not in doomed])
    else:
        pop(items, key)


# Dicts


def _is_read_directly(table: Any, source: Any) -> bool:
    """Whether what the class of `source` overrides goes unasked, or it overrides nothing."""
    if not isinstance(source, dict):
        return False
    if type(source) is dict or type(source) is collections.OrderedDict:
        return True
    return type(source).__iter__ is dict.__iter__ and not isinstance(table, collections.OrderedDict)


def _filled(table: Any, source: Any, named: dict[str, Any]) -> Any:
    if _is_read_directly(table, source):
        entries = as_built_in(source)
        for key in entries:
            table[key] = entries[key]
    elif hasattr(source, "keys"):
        for key in source.keys():  # noqa: SIM118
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


def start_default_dict(table: Any, factory: Any = None, source: Any = (), /, **named: Any) -> None:
    """`defaultdict.__init__`."""
    table.default_factory = factory
    _filled(as_built_in(table), source, named)


def get_or_make(entries: Any, key: Any, missing: Any, table: Any) -> Any:
    """`entries` is the `table` as a plain dict."""
    return entries[key] if key in entries else missing(table, key)


def make_default(table: Any, key: Any) -> Any:
    """`defaultdict.__missing__`."""
    if table.default_factory is None:
        raise KeyError(key)
    made = table[key] = table.default_factory()
    return made


@structural(dict.fromkeys, samples=[call("ab", normal())])
def fromkeys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


@structural((dict, "copy"), samples=[call(TABLE)])
def copy_dict(table: Any, /) -> Any:
    if isinstance(table, collections.defaultdict):
        return type(table)(table.default_factory, table)
    return type(table)(table) if isinstance(table, collections.OrderedDict) else dict(table)


@structural((dict, "update"), samples=[call(TABLE, {"a": normal()}, c=normal())])
def update(table: Any, source: Any = (), /, **named: Any) -> None:
    _filled(table, source, named)


@structural((dict, "__ior__"), samples=[call(TABLE, {"a": normal()})])
def merge_in_place(table: Any, other: Any, /) -> Any:
    return _filled(table, other, {})


@structural((dict, "__or__"), samples=[call(TABLE, {"a": normal()})])
def merge(table: Any, other: Any, /) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    is_own_kind = isinstance(other, (collections.OrderedDict, collections.defaultdict)) and type(table) is dict
    if is_own_kind and isinstance(other, collections.defaultdict):  # a subclass has the first say
        return _filled(type(other)(other.default_factory, table), other, {})
    return _filled(type(other)(table) if is_own_kind else copy_dict(table), other, {})


@structural((dict, "get"), samples=[call(TABLE, "a"), call(TABLE, "z", normal())])
def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return table[key] if key in table else default  # noqa: SIM401


@structural((dict, "setdefault"), samples=[call(TABLE, "a"), call(TABLE, "z", normal())])
def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    if key not in table:
        table[key] = default
        return default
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
def popitem(table: Any, /, last: bool = True) -> Any:
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    key = next(reversed(table)) if last else next(iter(table))
    return key, pop_key(table, key)


def move_to_end(table: Any, key: Any, last: bool = True) -> None:
    discard(table, "move_to_end", key, last)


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
    if type(x) is list or type(x) is dict:
        return x.copy()
    return x if type(x) is tuple or isinstance(x, (float, int, complex, np.generic)) else copy_of_nest(x, False)


@structural(copy.deepcopy, samples=[call([THREE, TABLE])])
def deep_copy(x: Any) -> Any:
    return np.copy(x) if isinstance(x, np.ndarray) else copy_of_nest(x, True)


@structural(dataclasses.replace, samples=[])
def replace(instance: Any, /, **changes: Any) -> Any:
    return remade(instance, init_fields(type(instance)), **changes)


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
