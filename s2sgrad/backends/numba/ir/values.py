"""How each value of the derivative is held in a kernel: as scalars, as a view of a grid, or as its items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.analysis.affine import Affine, Length, Unknown
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.runtime.forms import (
    TAGS,
    Array,
    Cells,
    Extent,
    Fixed,
    Form,
    Maybe,
    Number,
    Record,
    Unsupported,
)
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, INERT, Size, Type, scalar

INTEGER = Number(frozenset({int}))
_EXTENT = replace(scalar(np.int64), size=Size())


@dataclass(frozen=True)
class LoweredValue:
    """A value of the derivative, as the values of the kernel that hold it. An array has a `view` instead."""

    form: Form
    parts: tuple[Value, ...] = ()
    view: View | None = None
    owner: Value | None = None
    """The header of an array's memory, if that has an identity."""

    @staticmethod
    def tuple_of(items: Sequence[LoweredValue]) -> LoweredValue:
        return LoweredValue(Aggregate(tuple, tuple(items)))

    @staticmethod
    def array(view: View) -> LoweredValue:
        return LoweredValue(Array(view.dtype, view.rank, tuple(length.literal for length in view.shape)), (), view)

    @staticmethod
    def element(value: Value, dtype: type) -> LoweredValue:
        return LoweredValue(Number(frozenset({dtype})), (value,))

    @property
    def value(self) -> Value:
        if not self.parts:
            raise Unsupported("computes with whole arrays" if self.is_array else "uses what is no number")
        return self.parts[0]

    @property
    def is_array(self) -> bool:
        return isinstance(self.form, (Array, Cells))

    @property
    def is_complex(self) -> bool:
        cls = self.form.storage if isinstance(self.form, Number) else getattr(self.form, "dtype", object)
        return issubclass(cls, np.complexfloating)

    @property
    def rank(self) -> int:
        return len(self.form.shape) if isinstance(self.form, Cells) else getattr(self.form, "rank", 0)

    @property
    def number(self) -> Number:
        if not isinstance(self.form, Number):
            raise Unsupported("computes with whole arrays" if self.is_array else "uses what is no number")
        return self.form

    @property
    def tag(self) -> Value:
        return self.parts[1] if self.number.is_tagged else Const(TAGS[self.number.widest])

    @property
    def constant(self) -> Any:
        """The Python object, which the code must fix."""
        if isinstance(self.form, Aggregate):
            items = [item.constant for item in self.form.items]
            return self.form.cls(items) if self.form.cls in (tuple, list) else self.form.cls(*items)
        if not self.is_constant:
            raise Unsupported("gives an array op an option that is known only at run time")
        return self.form.value if isinstance(self.form, Fixed) else literal(self.value)

    @property
    def is_constant(self) -> bool:
        if isinstance(self.form, Aggregate):
            return all(item.is_constant for item in self.form.items)
        return isinstance(self.form, Fixed) or (isinstance(self.form, Number) and isinstance(self.value, Const))

    @property
    def items(self) -> tuple[LoweredValue, ...]:
        """The items of a tuple or a list. Anything else is its own only item."""
        return self.form.items if isinstance(self.form, Aggregate) and self.form.cls is not slice else (self,)


@dataclass(frozen=True)
class Aggregate(Form):
    """A tuple, a list or a slice, known by its items."""

    cls: type
    items: tuple[LoweredValue, ...]


@dataclass(frozen=True)
class Optional(Form):
    """A value or `None`. Its one part tells whether it is present."""

    value: LoweredValue

    def names(self, name: str) -> list[str]:
        return [f"has_{name}"]


NOTHING_HELD = LoweredValue(Fixed())
"""`None`, or what is never read."""


def variable(cls: type, name: str | None = None) -> Value:
    if cls in TAGS:
        return Value(scalar(cls), name)
    return Value(Type(ARRAY) if cls is np.ndarray else Type(INERT, cls=cls), name)


def variables(form: Form, name: str | None) -> tuple[Value, ...]:
    names = form.names(name) if name else [None] * len(form.parts)
    if isinstance(form, Extent) or (isinstance(form, Record) and all(isinstance(each, Extent) for each in form.items)):
        return tuple(Value(_EXTENT, each) for each in names)
    return tuple(variable(cls, each) for cls, each in zip(form.parts, names, strict=True))


def assemble(form: Form, parts: Sequence[Value]) -> LoweredValue:
    """What these parts hold."""
    if isinstance(form, Array):
        fixed = [None] * form.rank if form.optional else form.lengths
        shape = [Affine.of(Length(parts[0], axis)) if n is None else Affine(n) for axis, n in enumerate(fixed)]
        return LoweredValue(form, (), View.of(parts[0], form.dtype, shape), *parts[1:])
    if isinstance(form, Maybe):
        return LoweredValue(Optional(assemble(form.form, parts[1:])), (parts[0],))
    if isinstance(form, Record):
        rest = iter(parts)
        return LoweredValue(
            Aggregate(form.cls, tuple(assemble(item, [next(rest) for _ in item.parts]) for item in form.items))
        )
    if isinstance(form, Extent):
        return LoweredValue(INTEGER, tuple(parts) or (Const(1),))
    return LoweredValue(form, tuple(parts))


def is_length(unknown: Unknown) -> bool:
    """Whether it is the length of an array that exists, and so is neither negative nor huge."""
    return isinstance(unknown, Length) or unknown.type is _EXTENT


def is_grid(value: Value) -> bool:
    return value.type.only(ARRAY)


def storage_of(value: Value) -> type:
    return np.dtype(*(value.type.dtypes or ())).type


def literal(value: Value) -> Any:
    return value.value if isinstance(value, Const) else None
