"""Arithmetic, comparison and augmented assignment, on whatever the operands turn out to be."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, BOOL, FOREIGN, INERT, NONE, NUMBER, OBJECT, SCALAR, TEXT
from s2sgrad.rules import elementwise, protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.specialize import arrays, calls, containers, cuts, numeric, objects, opaque

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer

BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
UNARY = {
    operator.neg: "__neg__",
    operator.pos: "__pos__",
    operator.invert: "__invert__",
    abs: "__abs__",
    float: "__float__",
}
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def binary(s: Specializer, name: str, left: Value, right: Value) -> Value:
    function = getattr(operator, f"__{name}__")
    left, right = numeric.without(s, left, NONE), numeric.without(s, right, NONE)
    arguments = calls.Arguments([left, right])
    if left.type.only(TEXT) or right.type.only(TEXT):
        return cuts.make_text(s, function, arguments)
    sequences = [containers.family(value.type) is list for value in (left, right)]
    with_array = any(value.type.only(ARRAY) or (name != "mul" and value.type.only(NUMBER)) for value in (left, right))
    if (left.type.may_be(OBJECT) or right.type.may_be(OBJECT)) and not (any(sequences) and with_array):
        return _overloaded(s, name, function, left, right)
    return calls.call_registered(s, function, REGISTRY.find(function), arguments)


def _overloaded(s: Specializer, name: str, function: Any, left: Value, right: Value) -> Value:
    known = all(value.type.object_class or value.type.only(NUMBER | FOREIGN | INERT) for value in (left, right))
    forward = objects.special_method(s, left, f"__{name}__")
    reflected = objects.special_method(s, right, f"__r{name}__")
    if not known or (forward is None and (reflected is None or left.type.may_be(FOREIGN))):
        return opaque.call_library(s, function, calls.Arguments([left, right]))
    cls = right.type.object_class
    defers = getattr(cls, "__array_ufunc__", True) is None or hasattr(cls, "__array_priority__")
    if left.type.may_be(ARRAY) and not defers and not s.setting.assuming:
        advice = f"NumPy would make an array of objects. Set `__array_ufunc__ = None` on `{cls and cls.__name__}`."
        return s.refuse("an array is combined with an object", advice)
    base = left.type.object_class
    if reflected and cls and base and cls is not base and issubclass(cls, base) and f"__r{name}__" in vars(cls):
        forward, reflected, left, right = reflected, forward, right, left  # a subclass has the first say
    return s.call(protocols.either_side, Const(forward), Const(reflected), left, right)


def unary(s: Specializer, function: Any, operand: Value | None) -> Value | None:
    if operand is None:
        return Const(0.0) if function is float else None
    method = objects.special_method(s, operand, UNARY[function])
    return None if method is None else s.call(method, operand)


def sign(s: Specializer, x: Value, /) -> Value | None:
    """It is flat only for real numbers."""
    if s.setting.assuming or not s.is_active(x) or not (x.type.may_be_complex or containers.family(x.type) is list):
        return None
    return s.call(elementwise.sign, x)


def compare(s: Specializer, function: Any, left: Value, right: Value) -> Value | None:
    if left.type.only(NUMBER) and right.type.only(NUMBER):
        return None
    arguments = calls.Arguments([left, right])
    plain = all(value.type.only(SCALAR | TEXT | NONE | INERT) for value in (left, right))
    if plain and (folded := numeric.fold(s, function, arguments)) is not None:
        return folded
    return cuts.look(s, function, arguments, BOOL if plain else None)


def in_place(s: Specializer, name: str, target: Value, operand: Value) -> Value:
    function = getattr(operator, f"__i{name}__")
    target = containers.unstopped(s, numeric.without(s, target, NONE))
    type = target.type
    if type.only(SCALAR | TEXT) or (s.setting.assuming and type.only(NUMBER) and not type.only(ARRAY)):
        return binary(s, name, target, operand)
    if type.object_class is not None:
        method = objects.special_method(s, target, f"__i{name}__")
        return binary(s, name, target, operand) if method is None else s.call(method, target, operand)
    if type.only(ARRAY):
        return arrays.update(s, name, target, operand)
    if not type.only(NUMBER) and not (
        s.is_active(target, operand) and type.may_be(NUMBER) and numeric.is_coercible(s, target)
    ):
        return opaque.call_library(s, function, calls.Arguments([target, operand]), writes=True)
    target = numeric.as_number(s, target)
    return s.select(
        s.call(isinstance, target, Const(np.ndarray)),
        lambda: arrays.update(s, name, numeric.without(s, target, SCALAR), operand),
        lambda: binary(s, name, numeric.without(s, target, ARRAY), operand),
    )
