"""The type of an op's result, learnt by running the op on tiny arguments of the right types.

NumPy's rules of promotion and its handling of `axis` are thus never restated. Only lengths of axes need a formula.
"""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY, Heap
from s2sgrad.ir.types import ARRAY, NUMBER, PYTHON_NUMBERS, SCALAR, Shape, Size, Type, constant_type, join

_MOST_TRIALS, _MOST_COARSE_TRIALS = 48, 1500
_KINDS: dict[str, tuple[type, ...]] = {
    "b": (np.bool_,),
    "i": (np.int64, np.int32, np.int16, np.int8, np.uint64, np.uint32, np.uint16, np.uint8),
    "f": (np.float64, np.float32, np.float16, np.longdouble),
    "c": (np.complex128, np.complex64, np.clongdouble),
}
UNKNOWN_NUMBER = Type(NUMBER, None)


@dataclass(frozen=True)
class Many:
    """A list or tuple whose length is not known."""

    item: Any


def describe(heap: Heap, type: Type, depth: int = 0) -> Any:
    """A constant as itself, a sequence as a tuple or `Many`, and anything else as its type."""
    if type.known is not None:
        return type.known.value
    cls = type.object_class
    if cls is None or not issubclass(cls, (list, tuple, deque)) or depth > 4:
        return type
    probed_list = issubclass(cls, deque) or (cls is list and any(site.outside is not None for site in type.sites))
    length = None if probed_list else heap.length(type)  # asking a list for its length would make the code depend on it
    if length is None or length > 64:
        return Many(describe(heap, heap.load(type, EVERY), depth + 1))
    return tuple(describe(heap, heap.load(type, index), depth + 1) for index in range(length))


class _NoSample(Exception):
    pass


@contextmanager
def quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class _Sampler:
    """Makes small stand-ins for arguments. `ranked` or `typed` is cleared when one had to guess a rank or a dtype."""

    def __init__(self, length: int, integer: int, scalars: bool) -> None:
        self.length, self.integer, self.ranked, self.typed = length, integer, True, True
        self.scalars = scalars
        """Whether a value of unknown rank is tried as a scalar too, which products and joins do not take."""

    def options(self, argument: Any) -> list[Any]:
        if isinstance(argument, Many):
            item = argument.item
            self.ranked &= not (type(item) is int or (isinstance(item, Type) and item.is_integer and item.rank == 0))
            return [[option] * self.length for option in self.options(argument.item)]
        if isinstance(argument, tuple):
            columns = [self.options(item) for item in argument]
            if math.prod(map(len, columns)) <= 8:
                return list(itertools.product(*columns))
            return [tuple(column[min(n, len(column) - 1)] for column in columns) for n in range(max(map(len, columns)))]
        if not isinstance(argument, Type):
            return [self.length if type(argument) is int and argument > 16 else argument]
        if argument.cls is slice and not argument.may_be(NUMBER):
            return [slice(None)]
        if argument.dtypes is None and argument.only(ARRAY) and argument.shape is not None:
            self.typed = False
            return list(self._numbers(argument, np.float64))
        if not argument.only(NUMBER) or argument.dtypes is None:
            raise _NoSample
        self.ranked &= argument.shape is not None
        return [option for dtype in sorted(argument.dtypes, key=repr) for option in self._numbers(argument, dtype)]

    def _numbers(self, argument: Type, dtype: type) -> Iterator[Any]:
        kind = np.dtype(dtype).kind
        if argument.may_be(SCALAR) and (self.scalars or not argument.may_be(ARRAY) or dtype in PYTHON_NUMBERS):
            yield from [dtype(False), dtype(True)] if kind == "b" else [dtype(self.integer if kind in "iu" else 0.5)]
        if argument.may_be(ARRAY) and (dtype not in PYTHON_NUMBERS or not argument.may_be(SCALAR)):
            dims = (Size(), Size()) if argument.shape is None else argument.shape
            shape = tuple(1 if dim == 1 else self.length for dim in dims)
            array: Any = np.full(shape, 0.25 if kind in "fc" else kind == "b" or self.integer > 0, dtype)
            if kind in "fc" and len(shape) >= 2:
                array += np.eye(*shape[-2:], dtype=dtype)
            yield array


def type_of_number(value: Any) -> Type | None:
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return Type(ARRAY, frozenset({value.dtype.type}), (Size(),) * value.ndim)
    found = constant_type(value).widened()
    return found if found.kinds == SCALAR else None


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return (type(value), *map(_outline, value))
    found = type_of_number(value)
    if found is None:
        raise _NoSample
    return found


def _join_outlines(a: Any, b: Any) -> Any:
    if isinstance(a, Type) and isinstance(b, Type):
        return join(a, b)
    if isinstance(a, Type) or isinstance(b, Type) or a[0] is not b[0] or len(a) != len(b):
        raise _NoSample
    return (a[0], *map(_join_outlines, a[1:], b[1:]))


def _unranked(outline: Any) -> Any:
    if not isinstance(outline, Type):
        raise _NoSample
    return Type(NUMBER, outline.dtypes)


def _untyped(outline: Any) -> Any:
    return replace(outline, dtypes=None) if isinstance(outline, Type) else (outline[0], *map(_untyped, outline[1:]))


class _TooMany(Exception):
    pass


def try_out(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], *, loosely: bool = False
) -> Any:
    """A `Type`, or (class, *types) for a tuple of results, or `None` if the trials do not tell.

    Placeholders may have many dtypes, so they are tried `loosely`: the type is that of the calls which do not raise.
    If there are too many combinations, one dtype of each kind is tried, and the result may have any of its kinds.
    Code that runs must raise where the function does, and needs the strict answer.
    """
    with suppress(_TooMany):
        return _trials(function, positional, named, _MOST_TRIALS, loosely=loosely)
    if not loosely:
        return None
    with suppress(_TooMany):
        coarse = [_with_dtypes(each, _one_of_its_kind) for each in (*positional, *named.values())]
        given = coarse[: len(positional)], dict(zip(named, coarse[len(positional) :], strict=True))
        return _with_dtypes(_trials(function, *given, _MOST_COARSE_TRIALS, loosely=True), _all_of_its_kind)
    return None


def _with_dtypes(described: Any, replacements: Callable[[type], Iterable[type]]) -> Any:
    if isinstance(described, Many):
        return Many(_with_dtypes(described.item, replacements))
    if type(described) is tuple:
        return tuple(_with_dtypes(each, replacements) for each in described)
    if not isinstance(described, Type) or not described.dtypes:
        return described
    return replace(described, dtypes=frozenset(new for dtype in described.dtypes for new in replacements(dtype)))


def _one_of_its_kind(dtype: type) -> Iterable[type]:
    return [dtype] if dtype in PYTHON_NUMBERS else _KINDS[np.dtype(dtype).kind.replace("u", "i")][:1]


def _all_of_its_kind(dtype: type) -> Iterable[type]:
    """Signed and unsigned integers of 64 bits add up to a float."""
    kind = np.dtype(dtype).kind.replace("u", "i")
    return [dtype] if dtype in PYTHON_NUMBERS else [*_KINDS[kind], *[np.float64] * (kind == "i")]


def _outlines(
    function: Callable[..., Any], columns: list[list[Any]], names: list[str], *, loosely: bool, is_last: bool
) -> Iterator[Any]:
    """The result for each row of stand-ins.

    `loosely`, a row is left out if the op rejects its dtypes, as `-` does Booleans. Where nothing else fits, so is a
    row with a Python number, which stands for a value of unknown rank.
    """
    count = len(columns) - len(names)
    for row in itertools.product(*columns):
        try:
            yield _outline(function(*row[:count], **dict(zip(names, row[count:], strict=True))))
        except TypeError:
            if not loosely:
                raise
        except ValueError:
            has_choice = (
                type(each) in PYTHON_NUMBERS and np.ndarray in map(type, column)
                for each, column in zip(row, columns, strict=True)
            )
            if not (loosely and is_last and any(has_choice)):
                raise


def _trials(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], most: int, *, loosely: bool
) -> Any:
    for length, integer, scalars in ((2, 1, True), (3, 0, True), (4, 2, True), (2, 1, False)):
        sampler = _Sampler(length, integer, scalars)
        try:
            columns = [sampler.options(argument) for argument in (*positional, *named.values())]
            if not all(columns):
                return None
            if math.prod(map(len, columns)) > most:
                raise _TooMany
            with quietly():
                outlines = list(_outlines(function, columns, list(named), loosely=loosely, is_last=not scalars))
            outline = functools.reduce(_join_outlines, outlines)
            outline = outline if sampler.ranked and scalars else _unranked(outline)
            return outline if sampler.typed else _untyped(outline)
        except _NoSample:
            return None
        except _TooMany:
            raise
        except Exception:  # the stand-ins did not fit each other; other lengths may
            continue
    return None


def elementwise_type(
    function: Callable[..., Any], operands: Sequence[Type], shape: Shape | None, *, loosely: bool
) -> Type:
    if all(operand.only(SCALAR) for operand in operands):
        shape = ()
    found = _promoted(function, tuple((operand.kinds, operand.dtypes, shape == ()) for operand in operands), loosely)
    if found is not None and (found.only(SCALAR) or shape == ()):
        return Type(found.kinds, found.dtypes, ())
    dtypes = None if found is None else found.dtypes
    if shape == ():
        return Type(NUMBER if function is np.where else SCALAR, dtypes, ())
    return Type(NUMBER if shape is None else ARRAY, dtypes, shape)


@functools.lru_cache(maxsize=4096)
def _promoted(function: Callable[..., Any], operands: tuple[tuple[int, Any, bool], ...], loosely: bool) -> Type | None:
    types = [Type(kinds, dtypes, () if flat or kinds == SCALAR else (Size(),)) for kinds, dtypes, flat in operands]
    found = try_out(function, types, {}, loosely=loosely)
    return found if isinstance(found, Type) else None
