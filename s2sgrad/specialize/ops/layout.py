"""The shapes, lengths and dtypes of arrays: what is known of them, and the ops that ask for the rest."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Op, Value
from s2sgrad.ir.types import ARRAY, INERT, INT, NUMBER, OBJECT, Dim, GivenAxis, Size, Type, constant_type, is_wide
from s2sgrad.rules import shapes
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime import nests, numbers
from s2sgrad.specialize.core.specializer import Specializer

_MOST_UNPACKED = 16
_REDUCTIONS = (np.sum, np.mean, syntax.Method("sum"), syntax.Method("mean"))


class _Shapes(dict[tuple[Value, bool], Value]):
    """The answers of `same_shaped` so far."""


def same_shaped(s: Specializer, value: Value, past_names: bool = False) -> Value:
    """In a rule, the earliest value that surely has this one's shape. Then this one need not be kept for its shape."""
    known, path = s.notes.of(_Shapes), []
    while s.backward and (value, past_names) not in known and (earlier := _shaped_by(value, past_names)):
        path.append((value, past_names))
        value = earlier
    value = known.get((value, past_names), value)
    known.update(dict.fromkeys(path, value))
    return value


def note_same_shape(s: Specializer, value: Value, like: Value) -> None:
    s.notes.of(_Shapes)[value, True] = same_shaped(s, like, True)


def _is_elementwise(op: Op) -> bool:
    entries = REGISTRY.find(op.function)
    return bool(entries) and isinstance(entries[0], Elementwise) and len(op.args) == len(entries[0].partials)


def _shaped_by(value: Value, past_names: bool) -> Value | None:
    op = value.op
    if op is None or not (past_names or value.name is None or op.function is nests.snapshot):
        return None
    if op.function in (nests.snapshot, syntax.same, numbers.repair):
        return op.args[0] if op.args[0].type.only(NUMBER) else None
    if value.type.shape == () or not _is_elementwise(op):
        return None
    arrays = list(dict.fromkeys(arg for arg in op.args if arg.type.shape != ()))
    full = arrays if len(arrays) == 1 else [arg for arg in arrays if shapes.fills(arg.type.shape, value.type.shape)]
    return full[0] if full else None


def _as_long_as(value: Value, depth: int = 8) -> Value | None:
    """An array that is no op's result and surely has the same `len`, so that `value` need not be computed for that."""
    op, rank = value.op, value.type.rank
    if op is None or not depth:
        return value if op is None and value.type.only(ARRAY) else None
    if op.function in _REDUCTIONS and len(op.args) == 2 and op.labels[1:] in ((), (None,), ("axis",)):
        axis, whole = op.args[1].type.constant, op.args[0].type.rank
        operands: tuple[Value, ...] = op.args[:1] if type(axis) is int and whole and axis % whole else ()
    elif _is_elementwise(op):
        operands = tuple(arg for arg in op.args if arg.type.rank == rank and is_wide((arg.type.shape or [1])[0]))
    else:
        operands = ()
    return next(filter(None, (_as_long_as(each, depth - 1) for each in operands)), None)


def _length_type(dim: Dim) -> Type:
    return constant_type(dim) if isinstance(dim, int) else replace(INT, size=dim)


def _spelled(value: Value, name: str) -> Any:
    """Python's own numbers lack the attributes of NumPy's."""
    return getattr(np, name) if value.type.may_be_python_number else syntax.Attribute(name)


def alternatives(s: Specializer, value: Value) -> frozenset[tuple[type, tuple[int, ...]]]:
    """The empty arrays that it may be instead. Their adjoints hold nothing, so a backward sweep need not ask."""
    return frozenset() if s.backward else value.type.if_empty


def attribute(s: Specializer, value: Value, name: str) -> Value | None:
    """The attributes that tell of an array's layout, and not of its numbers."""
    shape, dtypes, empties = value.type.shape, value.type.dtypes, alternatives(s, value)
    fixed = shape is not None and all(isinstance(dim, int) for dim in shape) and not empties
    rank = value.type.rank if all(len(other) == value.type.rank for _, other in empties) else None
    if name == "ndim":
        return s.emit(_spelled(value, name), [same_shaped(s, value)], INT) if rank is None else Const(rank)
    if name == "size":
        if fixed:
            return Const(math.prod(shape))  # type: ignore[arg-type]
        found = _length_type(shape[0]) if shape is not None and len(shape) == 1 else INT
        value = same_shaped(s, value)
        if s.backward and value.name is None and value.type.rank == 1 and (given := _as_long_as(value)) is not None:
            return s.emit(len, [given], found)
        return s.emit(_spelled(value, name), [value], found)
    if name == "shape":
        if fixed:
            return s.constant(shape)
        site = s.heap.site(s.point(("shape", rank)), tuple, length=rank)
        for axis, dim in enumerate(shape or ()):
            s.heap.initialise(site, axis, _length_type(dim))
        if shape is None:
            s.heap.initialise(site, EVERY, INT)
        source = same_shaped(s, value)
        return s.emit(_spelled(source, name), [source], Type(OBJECT, sites=frozenset({site})))
    if name == "device" and not value.type.may_be_python_number and not s.doubts_types:
        return Const("cpu")
    if name == "dtype":
        if (
            dtypes is not None
            and not s.doubts_types
            and len({np.dtype(dtype) for dtype in dtypes.union(dict(empties))}) == 1
        ):
            return Const(np.dtype(next(iter(dtypes))))
        return s.emit(
            np.result_type if value.type.may_be_python_number else syntax.Attribute(name), [value], Type(INERT)
        )
    return None


def length(s: Specializer, array: Value) -> Value:
    shape = array.type.shape
    return s.emit(
        len, [array], _length_type(shape[0]) if shape else INT, effects=Effects(raises=not shape and not s.backward)
    )


def covers(s: Specializer, value: Value, like: Value) -> bool:
    """Whether a value that broadcasts to the shape of `like` surely has that shape."""
    if value is like or shapes.fills(value.type.shape, like.type.shape):
        return True
    model, operands = same_shaped(s, like, True), [value]
    for _ in range(4):  # it has the shape if anything that it was computed from, element by element, has
        if any(
            same_shaped(s, each, True) is model or shapes.fills(each.type.shape, like.type.shape) for each in operands
        ):
            return True
        operands = [
            arg
            for each in operands
            if each.op and _is_elementwise(each.op)
            for arg in each.op.args
            if arg.type.shape != ()
        ]
    return False


def counts_some(count: Value) -> bool:
    """Whether it is the length, or the size, of an array that is known not to be empty."""
    measured = count.op.args[0].type.shape if count.op and count.op.function == syntax.Attribute("size") else None
    lengths = measured or [count.type.size]
    return all(each and (isinstance(each, int) or (each.wide and each.symbol is not None)) for each in lengths)


def given_length(array: Type) -> int | None:
    """The length of a short array that follows from an argument's. Another length then compiles the function again."""
    length = array.shape[0] if array.only(ARRAY) and array.shape else None
    if not (isinstance(length, Size) and isinstance(length.symbol, GivenAxis)):
        return None
    count = length.symbol.fixed(_MOST_UNPACKED)
    return None if count is None or count < length.shrink else count - length.shrink
