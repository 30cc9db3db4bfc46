"""In code that is differentiated twice, put a smooth formula in place of the square of `abs` or of a 2-norm.

    r = np.linalg.norm(x)            r = np.linalg.norm(x)
    energy = 0.5 * r * r      ->     energy = 0.5 * np.sum(x * x)

The chain rule would lose the curvature at 0, where the slope of `r` is 0. `rules.singularities` holds the formulas.
A real `abs` that is stored before it is squared is out of their reach, and gets a slope of 1 at 0 instead.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis import parity
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Role, Value, same_value
from s2sgrad.ir.types import ARRAY, NONE, NUMBER
from s2sgrad.rules import singularities
from s2sgrad.rules.registry import REGISTRY, Primitive, Trait, View, has_trait, key_of
from s2sgrad.runtime import models, numbers
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer

_DEEPEST = 8
"""How many ops may stand between a norm and its square."""


def _maker(s: Specializer, value: Value) -> Op | None:
    """The op that made a real value, if running it here would give the same again."""
    op = value.op
    if op is None or not (value.type.only(NUMBER) and s.is_active(value)) or value.type.may_be_complex:
        return None
    written = {site for each in (value, *op.args) for site in s.heap.reachable([each.type]) if site.written}
    if not written and not s.is_taping:
        return op
    for node in reversed(s.nodes):
        if node.key is op.key:
            return op
        if any(each.effects.observable or not written.isdisjoint(each.effects.writes) for each in node.ops()):
            break
    return None


def _again(s: Specializer, op: Op, function: Any, *first: Value) -> Value:
    """Call `function` on the op's arguments, with these in place of the first."""
    given = list(zip(op.labels or (None,) * len(op.args), (*first, *op.args[len(first) :]), strict=True))
    named = {label: arg for label, arg in given if label}
    return calls.call_known(s, function, Arguments([arg for label, arg in given if not label], named))


def _only_moves(op: Op) -> bool:
    is_view = isinstance(op.rule, Primitive) and op.rule.linear and op.rule.view is not View.NEVER
    return (
        op.rule is Role.INDEX
        or has_trait(op.function, Trait.COPIES)
        or (is_view and op.function is not numbers.unbroadcast)
    )


def _square(s: Specializer, value: Value, depth: int = _DEEPEST) -> Value | None:
    """A smooth formula for the square of this value, if it comes from an op that has one."""
    op = _maker(s, value) if depth else None
    if op is None:
        return None
    function, inner = op.function, partial(_square, s, depth=depth - 1)
    square: Value | None
    if (formula := singularities.SQUARES.get(key_of(function))) is not None:
        square = _again(s, op, formula)
        return None if square.type.only(NONE) else square
    if has_trait(function, Trait.NEGATION):
        return inner(op.args[0])
    if function is models.pinned or _only_moves(op):
        exact = [s.call(np.square, op.args[1])] if function is models.pinned else []
        return (square := inner(op.args[0])) and _again(s, op, function, square, *exact)
    if has_trait(function, Trait.PRODUCT | Trait.QUOTIENT):
        first, second = op.args
        if (square := inner(first)) is not None:
            other = inner(second) if has_trait(function, Trait.PRODUCT) else None
            return (
                s.call(function, square, other) if other else s.call(function, s.call(function, square, second), second)
            )
        square = inner(second) if has_trait(function, Trait.PRODUCT) else None
        return square and s.call(function, first, s.call(function, first, square))
    if function in (np.where, np.minimum, np.maximum, np.clip):
        for operand in op.args[function is np.where :]:
            if (square := inner(operand)) is not None:
                return s.call(singularities.square_of_selected, value, operand, square)
    return None


def _scaled_by(s: Specializer, value: Value) -> tuple[Value, ...]:
    """The operands that this value is proportional to."""
    op = _maker(s, value)
    if op is None or not has_trait(op.function, Trait.PRODUCT | Trait.QUOTIENT | Trait.NEGATION):
        return ()
    return op.args if has_trait(op.function, Trait.PRODUCT) else op.args[:1]


Rebuild = Callable[[Value], Value]


def _factors(s: Specializer, value: Value, rebuild: Rebuild, depth: int = 4) -> Iterator[tuple[Value, Rebuild]]:
    """Each factor of a product, with what makes the product again from something in its place."""
    yield value, rebuild
    for position, operand in enumerate(_scaled_by(s, value) if depth else ()):

        def with_operand(new: Value, position: int = position) -> Value:
            assert value.op is not None
            return rebuild(_again(s, value.op, value.op.function, *value.op.args[:position], new))

        yield from _factors(s, operand, with_operand, depth - 1)


def _are_equal(s: Specializer, a: Value, b: Value, depth: int = _DEEPEST) -> bool:
    if same_value(a, b):
        return True
    if not (depth and a.op and b.op and a.op.function == b.op.function and a.op.labels == b.op.labels):
        return False
    is_tuple = a.op.function is syntax.make_tuple
    if len(a.op.args) != len(b.op.args) or not (is_tuple or (len(a.op.results) == 1 and _maker(s, a) and _maker(s, b))):
        return False
    return all(_are_equal(s, *pair, depth - 1) for pair in zip(a.op.args, b.op.args, strict=True))


def _product(s: Specializer, left: Value, right: Value) -> Value | None:
    others = [each for each in _factors(s, right, lambda new: new) if each[0].op is not None]
    for factor, rebuild in _factors(s, left, lambda new: new):
        for other, rebuild_other in others:
            if _are_equal(s, factor, other) and (square := _square(s, factor)) is not None:
                return (
                    rebuild(square)
                    if other is right
                    else s.call(operator.mul, rebuild(square), rebuild_other(Const(1)))
                )
    return None


def _power(s: Specializer, base: Value, exponent: Value) -> Value | None:
    type, literal = exponent.type, exponent.type.constant
    if not type.only(NUMBER) or type.may_be_complex or s.is_active(exponent) or (literal is not None and literal < 2):
        return None
    square = _square(s, base)
    if square is None or (type.shape == () and literal == 2 and type.may_be_python_number):
        return square
    return s.call(singularities.power_of_size, base, square, exponent)


def _inner_product(s: Specializer, left: Value, right: Value) -> Value | None:
    square = _product(s, left, right) if left.type.rank == right.type.rank == 1 else None
    return square and s.call(np.sum, square)


def _in_place(rewrite: Callable[..., Value | None], s: Specializer, target: Value, operand: Value) -> Value | None:
    result = rewrite(s, target, operand) if target.type.only(ARRAY) or not target.type.may_be(ARRAY) else None
    if result is None or not target.type.only(ARRAY):
        return result
    s.call(np.copyto, target, result)
    return target


class _Sizes(dict[Value, int]):
    """The program point of each real `abs` in this pass."""


class _Smoothed(set[int]):
    """The decision: the points of the `abs` whose results are only squared."""


def _size(function: Any, s: Specializer, x: Value) -> Value | None:
    if x.type.may_be_complex or x.type.may_be_exact or not s.is_active(x):
        return None
    point = s.point("size")
    if point in s.setting.decisions.of(_Smoothed):
        is_pythons = function is math.fabs or (function in (abs, operator.abs) and x.type.dtypes == frozenset({float}))
        return s.call(operator.mul, x, s.call(math.copysign if is_pythons else np.copysign, Const(1.0), x))
    size = protocol.call_registered(s, function, REGISTRY.find(function), Arguments([x]))
    s.notes.of(_Sizes)[size] = point
    return size


def revise(program: Program) -> bool:
    """Smooth each real `abs` whose slope at 0 changes no first derivative. Tells whether there is a new one."""
    points, function = program.notes.of(_Sizes), program.body
    sizes = [value for op in function.ops() for value in op.results if value in points] if points else []
    smoothed = {points[size] for size in sizes if parity.is_only_squared(function, program.heap, size)}
    program.setting.decisions.of(_Smoothed).update(smoothed)
    return bool(smoothed)


def _at_higher_orders(rewrite: Callable[..., Value | None], count: int) -> Callable[..., Value | None]:
    def meaning(s: Specializer, /, *args: Value, **named: Value) -> Value | None:
        fits = len(args) == count and not named and all(arg.type.only(NUMBER) for arg in args)
        is_formula = bool(s.stack) and s.frame.namespace is vars(singularities)
        applies = s.request.order > 1 and not s.backward and fits and not is_formula
        return rewrite(s, *args) if applies else None

    return meaning


_REWRITES = {
    **{size: _at_higher_orders(partial(_size, size), 1) for size in (abs, operator.abs, np.abs, np.fabs, math.fabs)},
    np.square: _at_higher_orders(_square, 1),
    **dict.fromkeys((operator.mul, np.multiply), _at_higher_orders(_product, 2)),
    **dict.fromkeys((operator.pow, pow, np.power, math.pow), _at_higher_orders(_power, 2)),
    **dict.fromkeys((operator.matmul, np.matmul, np.dot, np.vdot, np.inner), _at_higher_orders(_inner_product, 2)),
    operator.imul: _at_higher_orders(partial(_in_place, _product), 2),
    operator.ipow: _at_higher_orders(partial(_in_place, _power), 2),
}


for _function, _rewrite in _REWRITES.items():
    handles(_function, first=True)(_rewrite)
