"""Write the nodes of a kernel, in which every value has one machine type and every conversion is spelled out."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import PURE, Const, Effects, Node, Op, Statement, Value
from s2sgrad.ir.types import ARRAY, INERT, Place, Type, scalar
from s2sgrad.native import checks
from s2sgrad.native.forms import NUMPY, TAGS, Array, Cells, Fixed, Form, Number, Range, Unsupported

RAISES = Effects(raises=True)
ACTS = Effects(observable=True)
_MEMORY = Place(np.ndarray, written=True)
_READS, _ALLOCATES = Effects(reads=frozenset({_MEMORY})), Effects(allocates=_MEMORY)
UNBOUNDED = 2**63
"""The bound of a Python integer that passed its checks. No run is long enough to count from there to overflow."""


@dataclass(frozen=True)
class Held:
    """A value of the derivative, as the values of the kernel that hold it."""

    form: Form
    parts: tuple[Value, ...] = ()

    @property
    def value(self) -> Value:
        return self.parts[0]

    @property
    def number(self) -> Number:
        if not isinstance(self.form, Number):
            raise Unsupported(
                "computes with whole arrays" if isinstance(self.form, (Array, Cells)) else "uses what is no number"
            )
        return self.form

    @property
    def tag(self) -> Value:
        return self.parts[1] if self.number.is_tagged else Const(TAGS[self.number.widest])


def variable(cls: type, name: str | None = None) -> Value:
    if cls in TAGS:
        return Value(scalar(cls), name)
    return Value(Type(ARRAY) if cls is np.ndarray else Type(INERT, cls=cls), name)


def variables(form: Form, name: str | None) -> Held:
    names = form.names(name) if name else [None] * len(form.parts)
    return Held(form, tuple(variable(cls, each) for cls, each in zip(form.parts, names, strict=True)))


def storage_of(value: Value) -> type:
    return np.dtype(*(value.type.dtypes or ())).type


def literal(value: Value) -> Any:
    return value.value if isinstance(value, Const) else None


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin: Origin | None = None
        self.statement: Statement | None = None
        self.held: dict[object, Held] = {}
        """What holds each value of the derivative, and each tape that is being written."""
        self.bounds: dict[Value, int] = {}
        """For integers, a limit to the absolute value."""
        self.may_deviate = False

    @contextmanager
    def into(self, nodes: list[Node]) -> Iterator[list[Node]]:
        outer = self.nodes, self.origin, self.statement
        self.nodes = nodes
        yield nodes
        self.nodes, self.origin, self.statement = outer

    def do(self, function: Any, args: Sequence[Value], effects: Effects, results: tuple[Value, ...] = ()) -> None:
        self.nodes.append(
            Op(
                function=function,
                args=tuple(args),
                results=results,
                effects=effects,
                origin=self.origin,
                statement=self.statement,
            )
        )

    def call(self, cls: type, function: Any, *args: Value, effects: Effects = PURE, name: str | None = None) -> Value:
        result = variable(cls, name)
        self.do(function, args, effects, (result,))
        return result

    def check(self, cls: type, function: Any, *args: Value) -> Value:
        """Call a function that may raise `Deviation`."""
        self.may_deviate = True
        return self.call(cls, function, *args, effects=RAISES)

    def deviate(self) -> None:
        self.may_deviate = True
        self.do(syntax.throw, [Const(checks.Deviation)], ACTS)

    def integer(self, function: Any, *args: Value) -> Value:
        """Arithmetic on tags and positions, which cannot overflow."""
        if all(isinstance(arg, Const) for arg in args):
            return Const(function(*map(literal, args)))
        return self.call(np.int64, function, *args)

    def bound(self, value: Value) -> int:
        if isinstance(value, Const):
            return abs(int(value.value))
        cls = storage_of(value)
        return self.bounds.get(value, 1 if cls is np.bool_ else min(2 ** (8 * np.dtype(cls).itemsize), UNBOUNDED))

    def bounded(self, value: Value, bound: int) -> Value:
        self.bounds[value] = min(bound, UNBOUNDED)
        return value

    def cast(self, value: Value, cls: type) -> Value:
        """A number as another class. An integer that does not fit is left to Python."""
        own = storage_of(value)
        narrows = issubclass(cls, np.integer) and not np.can_cast(own, cls)
        if isinstance(value, Const) and not narrows:
            with np.errstate(over="ignore"):
                converted = cls(value.value)
            return Const(converted.item() if cls in (np.bool_, np.int64, np.float64) else converted)
        if own is cls:
            return value
        if cls is np.bool_:
            return self.call(cls, operator.ne, value, Const(0))
        if narrows and issubclass(own, np.floating):
            return self.cast(self.check(np.int64, checks.whole, value), cls)
        if narrows:
            limits = np.iinfo(cls)
            if not (isinstance(value, Const) and limits.min <= value.value <= limits.max):
                value = self.check(own, checks.between, value, Const(limits.min), Const(limits.max))
        result = self.call(cls, cls, value)
        return self.bounded(result, self.bound(value)) if issubclass(cls, np.integer) else result

    def stored(self, held: Held, cls: type) -> Value:
        return held.value if held.number.storage is cls else self.cast(held.value, cls)

    def cells(self, array: Held, shape: tuple[int, ...]) -> tuple[Value, ...]:
        """The elements, as they are now, of an array of this shape."""
        if not isinstance(array.form, Array):
            return array.parts
        return tuple(
            self.call(array.form.dtype, operator.getitem, array.value, self.index_of(position), effects=_READS)
            for position in np.ndindex(shape)
        )

    def index_of(self, position: tuple[int, ...]) -> Value:
        return self.call(tuple, syntax.make_tuple, *map(Const, position)) if position[1:] else Const(position[0])

    def convert(self, held: Held, form: Form) -> tuple[Value, ...]:
        """The parts of a value where it merges with others. Zeros stand in for one that is missing."""
        if isinstance(form, Fixed):
            return ()
        if isinstance(held.form, Fixed):
            if isinstance(form, Array):
                shape = self.call(tuple, syntax.make_tuple, *map(Const, form.shape or (0,) * form.rank))
                return (self.call(np.ndarray, np.zeros, shape, Const(form.dtype), effects=_ALLOCATES),)
            return tuple(self.cast(Const(isinstance(form, Range)), cls) for cls in form.parts)
        if isinstance(form, Number):
            value = self.stored(held, form.storage)
            return (value, held.tag) if form.is_tagged else (value,)
        if isinstance(form, Cells) and isinstance(held.form, Array) and held.form.dtype is form.dtype:
            return self.cells(held, form.shape)
        if isinstance(held.form, Cells) and form == Array(held.form.dtype, len(held.form.shape)):
            row = self.call(tuple, syntax.make_tuple, *held.parts)
            flat = self.call(np.ndarray, np.array, row, Const(held.form.dtype), effects=_ALLOCATES)
            return (self.call(np.ndarray, syntax.Method("reshape"), flat, *map(Const, held.form.shape)),)
        if held.form != form:
            raise Unsupported("has a variable that holds values of different kinds")
        return held.parts

    def joint_tag(self, operands: Sequence[Held]) -> Value:
        tags = [operand.tag for operand in operands]
        fixed = reduce(operator.or_, (tag.value for tag in tags if isinstance(tag, Const)), 0)
        varying = [tag for tag in tags if not isinstance(tag, Const)]
        if fixed or not varying:
            varying.append(Const(fixed))
        return reduce(lambda a, b: self.integer(operator.or_, a, b), varying)

    def are_python(self, operands: Sequence[Held]) -> Value:
        """Whether none of these is a NumPy scalar."""
        if any(all(TAGS[cls] & NUMPY for cls in each.number.classes) for each in operands):
            return Const(False)
        tag = self.joint_tag(operands)
        return (
            Const(tag.value < NUMPY) if isinstance(tag, Const) else self.call(np.bool_, operator.lt, tag, Const(NUMPY))
        )
