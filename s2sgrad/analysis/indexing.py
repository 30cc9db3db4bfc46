"""What indexing an array gives: an element, a view or a copy, and of what shape."""

from __future__ import annotations

import enum
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.points_to import Heap
from s2sgrad.ir.types import ARRAY, INERT, NUMBER, SCALAR, Dim, Size, Type


class Indexing(enum.Enum):
    BASIC = enum.auto()
    """An element or a view. No element is picked twice."""
    FANCY = enum.auto()
    UNKNOWN = enum.auto()


def index_items(heap: Heap, index: Type) -> tuple[Any, ...] | None:
    """The index as a tuple of constants and types."""
    described = result_types.describe(heap, index)
    if issubclass(index.object_class or object, tuple):
        return described if isinstance(described, tuple) else None
    return (described,)


def _is_integer(item: Any) -> bool:
    if isinstance(item, Type):
        return item.only(SCALAR) and item.is_integer
    return isinstance(item, (int, np.integer)) and not isinstance(item, bool)


def _is_slice(item: Any) -> bool:
    return (item.only(INERT) and item.cls is slice) if isinstance(item, Type) else isinstance(item, slice)


def classify(items: tuple[Any, ...] | None) -> Indexing:
    if items is None:
        return Indexing.UNKNOWN
    if all(item is None or item is ... or _is_integer(item) or _is_slice(item) for item in items):
        return Indexing.BASIC
    fancy = any(
        isinstance(item, (tuple, result_types.Many)) or (isinstance(item, Type) and item.only(ARRAY)) for item in items
    )
    return Indexing.FANCY if fancy else Indexing.UNKNOWN


def indexed_type(array: Type, items: tuple[Any, ...] | None) -> Type:
    """The type of `array[items]`, without its sites."""
    kind = classify(items)
    if items is None or kind is Indexing.UNKNOWN:
        return Type(NUMBER, array.dtypes)
    if kind is Indexing.FANCY:
        found = result_types.try_out(operator.getitem, [array, items], {})
        if not isinstance(found, Type):
            return Type(NUMBER, array.dtypes)
        picks_rows = len(items) == 1 and isinstance(items[0], Type) and items[0].is_integer
        kept = array.shape[1:] if picks_rows and array.shape else ()
        return replace(found, shape=(*found.shape[: -len(kept)], *kept)) if kept and found.shape else found
    only_integers = all(map(_is_integer, items))
    taken = sum(item is not None and item is not ... for item in items)
    if array.shape is None or taken > len(array.shape):
        return Type(NUMBER if only_integers else ARRAY, array.dtypes)
    if only_integers and taken == len(array.shape):
        return Type(SCALAR, array.dtypes, ())
    remaining = list(array.shape)
    shape: list[Dim] = []
    for item in items:
        if item is None:
            shape.append(1)
        elif item is ...:
            shape += [remaining.pop(0) for _ in range(min(len(array.shape) - taken, len(remaining)))]
        elif remaining and _is_slice(item):
            shape.append(_sliced(remaining.pop(0), item))
        elif remaining:
            remaining.pop(0)
    return Type(ARRAY, array.dtypes, (*shape, *remaining))


def _sliced(dim: Dim, part: Any) -> Any:
    if not isinstance(part, slice) or not all(
        each is None or _is_integer(each) for each in (part.start, part.stop, part.step)
    ):
        return Size()
    if isinstance(dim, int):
        return len(range(dim)[part]) if part.step != 0 else Size()
    if part.start is None and part.stop is None and part.step in (None, 1, -1):
        return dim
    start, stop = part.start or 0, part.stop
    if part.step in (None, 1) and start >= 0 and (stop is None or stop < 0) and dim.symbol is not None:
        return Size(dim.symbol, dim.shrink + int(start) - int(stop or 0))
    return Size()
