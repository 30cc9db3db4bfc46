"""Arithmetic, comparison and augmented assignment, on whatever the operands turn out to be."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import (
    ARRAY,
    BOOL,
    FOREIGN,
    INERT,
    NONE,
    NOTHING,
    NUMBER,
    OBJECT,
    PYTHON_NUMBERS,
    SCALAR,
    TAINTED,
    TEXT,
    scalar,
)
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import python
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, numeric, opaque, text, value_semantics
from s2sgrad.specialize.python import classes, subclasses, subscripts

BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
_METHODS = {
    operator.neg: "__neg__",
    operator.pos: "__pos__",
    operator.invert: "__invert__",
    operator.abs: "__abs__",
    abs: "__abs__",
    float: "__float__",
    complex: "__complex__",
    round: "__round__",
    pow: "__pow__",
}
"""The built-ins that hand an object to a method of its own."""
_COMPARISONS = {
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
    operator.eq: operator.eq,
    operator.ne: operator.ne,
}
"""The comparisons, each with its reflection."""
_BUILT_IN = SCALAR | TEXT | NONE | INERT


def _binary(s: Specializer, name: str, left: Value, right: Value) -> Value:
    function = getattr(operator, f"__{name}__")
    left, right = (numeric.unmapped(s, numeric.without(s, operand, NONE)) for operand in (left, right))
    arguments = Arguments([left, right])
    if (left.type.only(TEXT) and name == "mod") or _is_text_with(left, right) or _is_text_with(right, left):
        return text.make_text(s, function, arguments)
    if {left.type.kinds, right.type.kinds} in ({NONE, SCALAR}, {NONE, ARRAY}, {NONE, NUMBER}):
        return opaque.look(s, function, arguments, NOTHING, observable=True)  # it raises
    has_object = left.type.may_be(OBJECT) or right.type.may_be(OBJECT)
    if has_object and not (_makes_array_of(name, left, right) or _makes_array_of(name, right, left)):
        return _overloaded(s, name, function, left, right)
    return protocol.call_registered(s, function, REGISTRY.find(function), arguments)


def _is_text_with(text: Value, other: Value) -> bool:
    """Whether an operator on these gives text, which `Path("a") / "b"` does not."""
    return text.type.only(TEXT) and (other.type.only(TEXT | SCALAR) or text.type.active or other.type.may_be(TAINTED))


def _is_pythons(number: Value) -> bool:
    return number.type.only(SCALAR) and number.type.dtypes is not None and number.type.dtypes <= PYTHON_NUMBERS


def _makes_array_of(name: str, number: Value, sequence: Value) -> bool:
    """Whether NumPy takes over an operator that has a list or a tuple on one side."""
    if kinds.family(sequence.type) is not list or kinds.overrides(sequence.type, f"__{name}__", f"__r{name}__"):
        return False
    may_repeat = name == "mul" and (number.type.only(SCALAR) or number.type.may_be_exact)
    return number.type.only(ARRAY) or (number.type.only(NUMBER) and not may_repeat and not _is_pythons(number))


def _overloaded(s: Specializer, name: str, function: Any, left: Value, right: Value) -> Value:
    known = all(value.type.object_class or value.type.only(NUMBER | FOREIGN | _BUILT_IN) for value in (left, right))
    forward = classes.special_method(s, left, f"__{name}__")
    reflected = classes.special_method(s, right, f"__r{name}__")
    if not known or (forward is None and (reflected is None or left.type.may_be(FOREIGN))):
        return protocol.call_library(s, function, Arguments([left, right]))
    cls = right.type.object_class
    defers = getattr(cls, "__array_ufunc__", True) is None or hasattr(cls, "__array_priority__")
    if left.type.may_be(ARRAY) and not defers:
        if kinds.family(right.type) is list and not left.type.only(ARRAY):
            return opaque.call_unseen(s, Const(function), Arguments([left, right]), is_syntax=True)
        advice = f"NumPy would make an array of objects. Set `__array_ufunc__ = None` on `{cls and cls.__name__}`."
        problem = "an array is combined with an object"
        if not left.type.may_be(SCALAR):
            return s.refuse(problem, advice)
        refuse = partial(
            s.emit_many, python.refuse, [Const(problem), Const(advice)], [], effects=Effects(observable=True)
        )
        s.branch(s.call(isinstance, left, Const(np.ndarray)), refuse)
        left = numeric.without(s, left, ARRAY)
    base = left.type.object_class
    is_subclass = cls and base and cls is not base and issubclass(cls, base)
    is_sequence = isinstance(forward, tuple) and forward[0] is not dict  # it concatenates or repeats as a last resort
    is_own = subclasses.own_method(s, right, f"__r{name}__") not in (None, getattr(base, f"__r{name}__", None))
    if is_own and (is_subclass or is_sequence):  # then the right operand has the first say
        forward, reflected, left, right = reflected, forward, right, left
    return s.call(protocols.either_side, Const(forward), Const(reflected), left, right)


def _by_method(s: Specializer, function: Any, args: Sequence[Value]) -> Value | None:
    if not args:
        return Const(0.0) if function is float else None
    if function is pow and len(args) == 2 and any(arg.type.only(OBJECT) for arg in args):
        return _binary(s, "pow", *args)
    method = classes.special_method(s, args[0], _METHODS[function])
    if method is None and function is not pow and kinds.family(args[0].type) is not None:
        return opaque.look(s, function, Arguments(list(args)), NOTHING)  # it raises, and makes no array of a list
    return None if method is None else s.call(method, *args)


@handles(divmod)
def _divmod(s: Specializer, left: Value, right: Value, /) -> Value | None:
    return _overloaded(s, "divmod", divmod, left, right) if left.type.only(OBJECT) or right.type.only(OBJECT) else None


def _compare_tuples(s: Specializer, function: Any, *tuples: Value) -> Value | None:
    """By their leading numbers, as far as those decide. A `nan` leaves it to Python, which minds its identity."""
    left, right = (protocol.fixed_items(s, each) if each.type.object_class is tuple else None for each in tuples)
    if (
        not left
        or not right
        or len(left) != len(right)
        or not (left[0].type.only(SCALAR) and right[0].type.only(SCALAR))
    ):
        return None

    def by_python() -> Value:
        return s.call(bool, opaque.look(s, function, Arguments(list(tuples))))

    def from_item(position: int) -> Value:
        if position == len(left):
            return Const(function((), ()))
        pair = left[position], right[position]
        if not all(each.type.only(SCALAR) and not each.type.may_be_complex for each in pair):
            return by_python()
        differ = s.call(operator.or_, s.call(operator.lt, *pair), s.call(operator.gt, *pair))
        tied = partial(s.select, s.call(bool, s.call(operator.eq, *pair)), partial(from_item, position + 1), by_python)
        return s.select(s.call(bool, differ), lambda: s.call(bool, s.call(function, *pair)), tied)

    return from_item(0)


def _compare(s: Specializer, function: Any, left: Value, right: Value) -> Value | None:
    if left.type.only(NUMBER) and right.type.only(NUMBER):
        return None
    if s.request.is_native and (by_items := _compare_tuples(s, function, left, right)) is not None:
        return by_items
    if (method := subclasses.own_method(s, left, f"__{function.__name__}__")) is not None:
        if right.type.object_class in (None, left.type.object_class):  # a subclass would have the first say
            return s.call(protocols.compared, Const(function), s.call(method, left, right), left, right)
    elif _is_pythons(left) and (method := subclasses.own_method(s, right, f"__{_COMPARISONS[function].__name__}__")):
        return s.call(protocols.compared, Const(function), s.call(method, right, left), left, right)
    arguments = Arguments([left, right])
    if all(
        value.type.object_class is tuple and s.heap.load(value.type, EVERY).only(_BUILT_IN) for value in (left, right)
    ):
        lengths = {s.heap.length(value.type) for value in (left, right)}
        if function in (operator.eq, operator.ne):
            differ = len(lengths) == 2 and None not in lengths
            return Const(function is operator.ne) if differ else opaque.look(s, function, arguments, BOOL)
    if not all(value.type.only(_BUILT_IN) for value in (left, right)):
        return opaque.look(s, function, arguments)
    is_pythons = all(value.type.dtypes is not None and value.type.dtypes <= PYTHON_NUMBERS for value in (left, right))
    result = BOOL if is_pythons else scalar(bool, np.bool_)
    return numeric.fold(s, function, arguments) or opaque.look(s, function, arguments, result)


def _in_place(s: Specializer, name: str, target: Value, operand: Value) -> Value:
    function = getattr(operator, f"__i{name}__")
    target = subscripts.unstopped(s, numeric.without(s, target, NONE))
    operand = numeric.without(s, operand, NONE) if target.type.only(NUMBER) else operand
    type = target.type
    if type.only(SCALAR | TEXT):
        return _binary(s, name, target, operand)
    if type.object_class is not None:
        method = classes.special_method(s, target, f"__i{name}__")
        if isinstance(method, tuple) and method[0] is not dict:  # a sequence lets the other operand have the first say
            if (reflected := subclasses.own_method(s, operand, f"__r{name}__")) is not None:
                return s.call(protocols.either_side, Const(reflected), Const(method), operand, target)
            method = None if _makes_array_of(name, operand, target) else method
        return _binary(s, name, target, operand) if method is None else s.call(method, target, operand)
    if type.only(ARRAY):
        return protocol.update_array(s, name, target, operand)
    if not type.only(NUMBER) and not (
        s.is_active(target, operand) and type.may_be(NUMBER) and numeric.is_coercible(s, target)
    ):
        return protocol.call_library(s, function, Arguments([target, operand]), writes=True)
    keeps_dtype = s.is_active(target, operand) or not type.may_be_exact
    if type.only(NUMBER) and keeps_dtype and (point := value_semantics.point_for_shortcut(s)) is not None:
        result = _binary(s, name, target, operand)
        s.notes.of(value_semantics.Shortcuts).updates[result] = point, target
        return result
    target = numeric.as_number(s, target)
    return s.select(
        s.call(isinstance, target, Const(np.ndarray)),
        lambda: protocol.update_array(s, name, numeric.without(s, target, SCALAR), operand),
        lambda: _binary(s, name, numeric.without(s, target, ARRAY), operand),
    )


def _on_two(handler: Callable[..., Value | None], detail: Any) -> Callable[..., Value | None]:
    return lambda s, left, right, /: handler(s, detail, left, right)


def _on_any(function: Any) -> Callable[..., Value | None]:
    return lambda s, /, *args: _by_method(s, function, args)


for _name in BINARY:
    handles(getattr(operator, f"__{_name}__"))(_on_two(_binary, _name))
    handles(getattr(operator, f"__i{_name}__"))(_on_two(_in_place, _name))
for _function in _COMPARISONS:
    handles(_function)(_on_two(_compare, _function))
for _built_in in _METHODS:
    handles(_built_in)(_on_any(_built_in))
