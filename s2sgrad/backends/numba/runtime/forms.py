"""How a value of each type is held in a kernel, and how it crosses between Python and native code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.memory import Frame
from s2sgrad.ir.types import ARRAY, INERT, NONE, NUMBER, OBJECT, SCALAR, TEXT, Type

LARGEST_INPUT = 2**31 - 1
"""No Python integer or length that enters a kernel is larger, so index arithmetic needs no checks."""

LARGEST_WHOLE = 2**52
"""No integer that is held as a float is larger. A sum with one that a float cannot hold then gives itself away."""

MOST_CELLS = 16

# A tag tells which class a number has, where its type allows several. Arithmetic joins tags with `|`.
INTEGER, FLOAT, COMPLEX, NUMPY = 0b0001, 0b0011, 0b1011, 0b0100
_NUMPY_INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32)
TAGS: dict[type, int] = {
    bool: 0,
    int: INTEGER,
    float: FLOAT,
    complex: COMPLEX,
    np.bool_: NUMPY,
    **dict.fromkeys(_NUMPY_INTEGERS, NUMPY | INTEGER),
    **dict.fromkeys((np.float32, np.float64), NUMPY | FLOAT),
    **dict.fromkeys((np.complex64, np.complex128), NUMPY | COMPLEX),
}


class Unsupported(Exception):
    """Some code cannot be compiled. The message completes the sentence "It stays in Python because it ..."."""


class Form:
    """A value is held as some scalars or arrays: its parts."""

    needs_memory = False
    """Whether its parts are addresses in the memory of a frame."""

    def walk(self) -> Iterator[Form]:
        """Itself, and the forms inside it."""
        yield self

    @property
    def parts(self) -> tuple[type, ...]:
        """The NumPy class of each part."""
        return ()

    @property
    def entering(self) -> tuple[type, ...]:
        """The classes of what `split` gives."""
        return self.parts

    @property
    def leaving(self) -> tuple[type, ...]:
        """The classes of what `join` takes."""
        return self.parts

    def names(self, name: str) -> list[str]:
        """A name for each part of the variable with this name."""
        return [name, f"{name}_tag"][: len(self.parts)]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        """The parts of a Python object. `None` stands for a value that is never read."""
        return ()

    def split_held(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        """`split`, for what an object holds. No guard has looked at it if the kernel only copies it."""
        return self.split(value, frame)

    def split_all(self, values: Sequence[Any], frame: Frame) -> Sequence[Sequence[Any]]:
        """`split_held` for many values, with a column for each part."""
        return list(zip(*(self.split_held(value, frame) for value in values), strict=True))

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        """The Python object, made from as many parts as it takes."""
        raise NotImplementedError


@dataclass(frozen=True)
class Fixed(Form):
    """Known beforehand, so it has no parts."""

    value: Any = None

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return self.value


@dataclass(frozen=True)
class Number(Form):
    classes: frozenset[type]
    tracked: bool = False
    """Whether its class matters, as in the user's own code. Otherwise it is taken to have the widest of its classes."""
    boxed: bool = False
    """An array of no axes."""

    @cached_property
    def widest(self) -> type:
        return max(self.classes, key=lambda cls: (TAGS[cls] & COMPLEX, TAGS[cls], np.dtype(cls).itemsize))

    @cached_property
    def storage(self) -> type:
        """Holds a number of any of the classes."""
        return np.result_type(*self.classes).type

    @cached_property
    def is_tagged(self) -> bool:
        return self.tracked and len(self.classes) > 1

    @property
    def is_float(self) -> bool:
        """Or complex."""
        return issubclass(self.storage, np.inexact)

    @property
    def is_complex(self) -> bool:
        return issubclass(self.storage, np.complexfloating)

    @cached_property
    def limits(self) -> dict[type, tuple[int, int]]:
        """For each class of integers that is not the storage's own, the range in which the two compute alike."""

        def limits_of(cls: type) -> tuple[int, int]:
            low, high = (0, 1) if cls is np.bool_ else (np.iinfo(cls).min, np.iinfo(cls).max)
            return (max(low, -LARGEST_WHOLE), min(high, LARGEST_WHOLE)) if self.is_float else (low, high)

        exact = (cls for cls in TAGS if cls in self.classes and cls is not bool and np.dtype(cls).kind not in "fc")
        return {cls: limits_of(cls) for cls in exact if np.dtype(cls) != self.storage}

    @property
    def parts(self) -> tuple[type, ...]:
        return (self.storage, np.int64) if self.is_tagged else (self.storage,)

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        cls = type(value)
        if cls is int and abs(value) > LARGEST_INPUT:
            raise Deoptimize
        if cls not in TAGS:
            value = self.storage(0) if value is None else np.asarray(value)[()]
            if (cls := type(value)) not in TAGS:
                raise Deoptimize
        if cls is np.bool_:
            value = bool(value)
        if cls is np.int64 and self.is_float and not -LARGEST_WHOLE <= value <= LARGEST_WHOLE:
            raise Deoptimize
        return (value, TAGS[cls]) if self.is_tagged else (value,)

    def split_held(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        if type(value) not in self.classes and not self.boxed:
            raise Deoptimize
        return self.split(value, frame)

    def split_all(self, values: Sequence[Any], frame: Frame) -> Sequence[Sequence[Any]]:
        classes = {*map(type, values)}
        are_small = classes == {int} and max(map(abs, values)) <= LARGEST_INPUT
        are_parts = are_small or all(issubclass(cls, (bool, float, complex, np.inexact)) for cls in classes)
        return (
            [values]
            if are_parts and classes <= self.classes and not self.is_tagged
            else super().split_all(values, frame)
        )

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        value, cls = next(parts), self.widest
        if self.is_tagged:
            cls = self._by_tag.get(next(parts), cls)
            value = value if TAGS[cls] & COMPLEX == COMPLEX else value.real
        return np.array(value, cls) if self.boxed else cls(value)

    @cached_property
    def _by_tag(self) -> dict[int, type]:
        return {TAGS[cls]: cls for cls in self.classes}


@dataclass(frozen=True)
class Extent(Number):
    """The length of an axis."""

    classes: frozenset[type] = frozenset({int})
    is_one: bool = False

    @property
    def parts(self) -> tuple[type, ...]:
        return () if self.is_one else (np.int64,)

    def names(self, name: str) -> list[str]:
        return [name][: len(self.parts)]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        if self.is_one and value not in (1, None):
            raise Deoptimize
        return super().split(value, frame)[: len(self.parts)]

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return 1 if self.is_one else next(parts)


@dataclass(frozen=True)
class Array(Form):
    """An array enters a kernel as itself, is a grid inside, and leaves as its address, lengths and strides."""

    dtype: type
    rank: int
    lengths: tuple[int | None, ...] = field(default=(), compare=False)
    """For each axis, its length if the code fixes it."""
    optional: bool = field(default=False, compare=False)
    """Whether it may be missing, as an adjoint that nothing has reached is. Python holds that as `0.0`."""
    needs_memory = True

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape, if it is small and fixed."""
        return if_small(self.lengths)

    @property
    def parts(self) -> tuple[type, ...]:
        return (np.ndarray,)

    @property
    def entering(self) -> tuple[type, ...]:
        return (np.ndarray, np.bool_)[: 1 + self.optional]

    @property
    def leaving(self) -> tuple[type, ...]:
        return (np.int64,) * (1 + 2 * self.rank)

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        """The array, and for an optional one whether it is present. One that a path left unset is never read."""
        if value is None or type(value) is float:
            return (np.zeros([length or 0 for length in self.lengths], self.dtype), False)[: 1 + self.optional]
        if type(value) is not np.ndarray or value.dtype != self._dtype or value.ndim != self.rank:
            raise Deoptimize
        if self._dtype.kind == "c" and any(stride % value.itemsize for stride in value.strides):
            raise Deoptimize
        if value.size > LARGEST_INPUT or (self._fixed and any(value.shape[axis] != n for axis, n in self._fixed)):
            raise Deoptimize
        return (value, True) if self.optional else (value,)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        address, *axes = islice(parts, 1 + 2 * self.rank)
        shape, strides = tuple(axes[: self.rank]), axes[self.rank :]
        return 0.0 if min(shape) < 0 else frame.find(self._dtype, address, shape, strides)

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    @cached_property
    def _fixed(self) -> list[tuple[int, int]]:
        return [(axis, length) for axis, length in enumerate(self.lengths) if length is not None]


@dataclass(frozen=True)
class Requested(Form):
    """An array that the kernel had NumPy make, and put at this position among the arrays of its frame."""

    position: int

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return frame.arrays[self.position]


@dataclass(frozen=True)
class Cells(Form):
    """A small array, with a part for each element."""

    dtype: type
    shape: tuple[int, ...]

    @property
    def parts(self) -> tuple[type, ...]:
        return (self.dtype,) * math.prod(self.shape)

    def names(self, name: str) -> list[str]:
        return [name + "".join(map(str, position)) for position in np.ndindex(self.shape)]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        if value is None or type(value) is float:  # an adjoint that nothing has reached
            return (value or 0,) * len(self.parts)
        if type(value) is not np.ndarray or value.dtype != self.dtype or value.shape != self.shape:
            raise Deoptimize
        return tuple(value.ravel().tolist())

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return np.array([next(parts) for _ in self.parts], self.dtype).reshape(self.shape).copy()


@dataclass(frozen=True)
class Range(Form):
    def names(self, name: str) -> list[str]:
        return [f"{name}_start", f"{name}_stop", f"{name}_step"]

    @property
    def parts(self) -> tuple[type, ...]:
        return (np.int64,) * 3

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        parts = (0, 0, 1) if value is None else (value.start, value.stop, value.step)
        if max(map(abs, parts)) > LARGEST_INPUT:
            raise Deoptimize
        return parts

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        return range(next(parts), next(parts), next(parts))


@dataclass(frozen=True)
class Record(Form):
    """A tuple, a list or a slice that crosses into or out of a kernel, as a shape does."""

    cls: type
    items: tuple[Form, ...]

    @property
    def parts(self) -> tuple[type, ...]:
        return tuple(cls for item in self.items for cls in item.parts)

    @property
    def entering(self) -> tuple[type, ...]:
        return tuple(cls for item in self.items for cls in item.entering)

    @property
    def leaving(self) -> tuple[type, ...]:
        return tuple(cls for item in self.items for cls in item.leaving)

    def names(self, name: str) -> list[str]:
        return [f"{name}{position}" for position in range(len(self.parts))]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        values = [None] * len(self.items) if value is None else value
        return tuple(part for item, each in zip(self.items, values, strict=True) for part in item.split(each, frame))

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        items = [item.join(parts, frame) for item in self.items]
        return self.cls(items) if self.cls in (tuple, list) else self.cls(*items)

    def walk(self) -> Iterator[Form]:
        yield self
        yield from (each for item in self.items for each in item.walk())


@dataclass(frozen=True)
class Maybe(Form):
    """A value or `None`. Its first part tells whether it is present."""

    form: Form

    @property
    def parts(self) -> tuple[type, ...]:
        return np.bool_, *self.form.parts

    @property
    def entering(self) -> tuple[type, ...]:
        return np.bool_, *self.form.entering

    @property
    def leaving(self) -> tuple[type, ...]:
        return np.bool_, *self.form.leaving

    def names(self, name: str) -> list[str]:
        return [f"has_{name}", *self.form.names(name)]

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        return value is not None, *self.form.split(value, frame)

    def split_all(self, values: Sequence[Any], frame: Frame) -> Sequence[Sequence[Any]]:
        filler = next((value for value in values if value is not None), None)
        if filler is None or not isinstance(self.form, Number):
            return super().split_all(values, frame)
        filled = [filler if value is None else value for value in values]
        return [value is not None for value in values], *self.form.split_all(filled, frame)

    def join(self, parts: Iterator[Any], frame: Frame) -> Any:
        is_present, *own = islice(parts, len(self.leaving))
        return self.form.join(iter(own), frame) if is_present else None

    def walk(self) -> Iterator[Form]:
        yield self
        yield from self.form.walk()


def offsets_in_row(classes: Sequence[type]) -> list[int]:
    """Where numbers of these classes lie in a structure of C's, and last its size."""
    row = np.dtype([(str(position), cls) for position, cls in enumerate(classes)], align=True)
    return [*(offset for _, offset, *_ in (row.fields or {}).values()), row.itemsize]


def _fixed_lengths(type: Type) -> tuple[int | None, ...]:
    return tuple(length if isinstance(length, int) else None for length in type.shape or ())


def if_small(lengths: tuple[int | None, ...]) -> tuple[int, ...] | None:
    fixed = tuple(length for length in lengths if length is not None)
    return fixed if fixed and fixed == lengths and 0 < math.prod(fixed) <= MOST_CELLS else None


def small_shape(type: Type) -> tuple[int, ...] | None:
    """The shape, if it is fixed and holds few elements."""
    return if_small(_fixed_lengths(type))


def form_of(type: Type, *, tracked: bool = False) -> Form:
    """Raises `Unsupported` with a phrase that names the kind of value."""
    if not type.kinds or type.only(NONE):
        return Fixed()
    if type.only(INERT) and type.cls is range:
        return Range()
    if type.known is not None and type.only(INERT | TEXT):
        return Fixed(type.known.value)
    if not type.only(NUMBER):
        raise Unsupported(f"uses {_kind_of(type)}")
    if not type.dtypes or (type.rank is None and not type.only(SCALAR)):
        raise Unsupported("uses a number whose type is known only at run time")
    classes = frozenset(type.dtypes)
    for cls in classes - TAGS.keys():
        raise Unsupported(f"uses numbers of type {cls.__name__}")
    if type.rank:
        if len(classes) > 1:
            raise Unsupported("uses an array whose dtype varies")
        return Array(np.result_type(*classes).type, type.rank, _fixed_lengths(type))
    if any(site.written for site in type.sites):
        raise Unsupported("uses an array of no axes that is written")
    if tracked and len({TAGS[cls] for cls in classes}) < len(classes):
        raise Unsupported("uses a number whose precision varies")
    return Number(classes, tracked, type.only(ARRAY))


def _kind_of(type: Type) -> str:
    if type.object_class is not None:
        return f"a {type.object_class.__name__}"
    if type.only(TEXT):
        return "text"
    if type.may_be(NONE):
        return "a value that may be None"
    return "an object" if type.only(OBJECT) else "a value that is not known to be a number"
