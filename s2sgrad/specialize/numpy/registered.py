"""Calls of registered ops on numbers and arrays."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INERT, INT, NONE, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Type, join
from s2sgrad.options import Purpose
from s2sgrad.rules import shapes
from s2sgrad.rules.define import is_written_out
from s2sgrad.rules.numpy import creation
from s2sgrad.rules.registry import (
    REGISTRY,
    Composite,
    Elementwise,
    Entry,
    NonDifferentiable,
    Primitive,
    Trait,
    View,
    has_trait,
)
from s2sgrad.rules.shapes import broadcast, given, surely_broadcast
from s2sgrad.runtime import numbers
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.numpy import algebra, canonicalize
from s2sgrad.specialize.ops import kinds, layout, library_facts, numeric, opaque

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_MAY_RAISE_ON_PYTHON_NUMBERS = {
    operator.truediv: numbers.divide,
    operator.pow: numbers.power,
    pow: numbers.power,
    operator.mod: np.remainder,
    operator.floordiv: np.floor_divide,
}
"""The ops that may raise on Python's numbers, each with what a rule uses instead, since a derivative raises nothing."""


def apply(s: Specializer, entry: Entry, arguments: Arguments) -> Value:
    if isinstance(entry, Elementwise):
        return _elementwise(s, entry, arguments)
    assert isinstance(entry, Primitive)
    if not s.is_active(*arguments.values) or _handles(s, entry, arguments):
        return _primitive(s, entry, arguments)
    inputs = numeric.differentiated(entry, arguments)
    options = [each for n, each in enumerate(arguments.values) if n not in inputs and s.is_active(each)]
    if options and s.stack and all(_only_seems_active(s, option) for option in options):
        return opaque.call_unseen(s, Const(entry.op), arguments, is_syntax=True)
    entries = REGISTRY.find(entry.op)
    later = entries[entries.index(entry) + 1 :]
    if any(arguments.fit(other.signature) for other in later):
        return protocol.call_registered(s, entry.op, later, arguments)
    return _call_in_another_form(s, entry.op, arguments)


def _call_in_another_form(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """No rule takes these arguments. That proves nothing where the decorator had to guess how many there are."""
    takes_any = not s.stack or s.stack[0].is_rule or s.stack[0].function.code.co_flags & _VARIADIC
    if takes_any and s.request.options.purpose is Purpose.CHECK:
        return opaque.call_unseen(s, Const(function), arguments, is_syntax=True)
    return protocol.call_library(s, function, arguments, form=True)


def _only_seems_active(s: Specializer, option: Value) -> bool:
    """A list of axes that unseen code has held may hold anything, for all that is known before it runs."""
    if option.type.only(NUMBER) and option.type.dtypes is None and s.is_in_installed_code:
        return True  # it may well hold integers
    is_holder = kinds.family(option.type) is list or (option.type.only(OBJECT | FOREIGN) and not option.type.active)
    return is_holder and any(site.escaped for site in s.heap.reachable([option.type]))


def _handles(s: Specializer, entry: Primitive, arguments: Arguments) -> bool:
    """Whether the rule gives every gradient that this call needs."""
    inputs = numeric.differentiated(entry, arguments)
    if s.is_active(*(value for position, value in enumerate(arguments.values) if position not in inputs)):
        return False
    if entry.when is None:
        return True
    described = arguments.with_values([result_types.describe(s.heap, value.type) for value in arguments.values])
    return entry.when(**described.bind(entry.signature) or {})


def _elementwise(s: Specializer, entry: Elementwise, arguments: Arguments) -> Value:
    function, operands = entry.op, arguments.positional
    active = s.is_active(*(x for x, slope in zip(operands, entry.partials.values(), strict=True) if slope))
    if not all(operand.type.only(NUMBER) for operand in operands):
        if not active and not s.backward:
            return _call_on_constants(s, function, arguments)
        if not s.backward and not all(numeric.is_coercible(s, operand) for operand in operands):
            return protocol.call_library(s, function, arguments, numeric=True)
        operands = [numeric.as_number(s, operand) for operand in operands]
        arguments = Arguments(operands)
    if (constant := numeric.fold(s, function, arguments)) is not None:
        return constant
    if has_trait(function, Trait.MAY_RETURN_SELF) and operands[0].type.may_be(ARRAY) and not s.backward:
        return s.call(creation.conjugate_or_share, operands[0])
    if s.backward and (simpler := algebra.simplify(s, function, operands)) is not None:
        return simpler
    shapes = [operand.type.shape for operand in operands]
    on_scalars = isinstance(function, types.BuiltinFunctionType) and function.__module__ in ("math", "cmath")
    shape = () if on_scalars else broadcast(shapes)
    result = result_types.elementwise_type(
        function, [operand.type for operand in operands], shape, loosely=s.is_untyped
    )
    if on_scalars and result.dtypes is None:
        result = result_types.elementwise_type(
            function, [Type(SCALAR, frozenset({float}), ())] * len(operands), (), loosely=False
        )
    python_may_raise = function in _MAY_RAISE_ON_PYTHON_NUMBERS and _python_may_raise(function, *operands)
    if function in (operator.pow, pow) and result.dtypes and int in result.dtypes and not operands[1].type.is_natural:
        result = join(result, Type(SCALAR, frozenset({float}), ()))  # 2 ** -1
    if python_may_raise and function in (operator.pow, pow) and not active:
        _refuse_complex_power(s, operands[0], operands[1], result)
    if python_may_raise and s.backward:
        function = _MAY_RAISE_ON_PYTHON_NUMBERS[function]
    fits = len({each for each in operands if each.type.shape != ()}) < 2 or surely_broadcast(shapes)
    raises = on_scalars or python_may_raise or result.dtypes is None or not fits
    rule = entry if active else None
    return numeric.emit(s, function, arguments, [result], active=active, raises=raises, rule=rule)[0]


def _refuse_complex_power(s: Specializer, base: Value, exponent: Value, result: Type) -> None:
    """Python's power of two floats is typed as a float, but is complex for a negative base and a fractional exponent.

    Where it depends on a source, its rule makes this check.
    """
    if s.backward or (s.stack and s.frame.is_rule) or base.type.is_natural:
        return
    is_whole = isinstance(exponent.type.constant, float) and exponent.type.constant.is_integer()
    if is_whole or not all(each.type.only(SCALAR) and each.type.dtypes for each in (base, exponent)):
        return
    bases, exponents = base.type.dtypes or (), exponent.type.dtypes or ()
    if (float in bases or int in bases) and float in exponents and not base.type.may_be_complex:
        check = partial(numeric.emit, s, numbers.power, Arguments([base, exponent]), [result], raises=True)
        s.branch(s.call(operator.lt, base, Const(0)), check)


def _python_may_raise(function: Any, left: Value, right: Value) -> bool:
    if not (left.type.may_be_python_number and right.type.may_be_python_number):
        return False
    if right.type.known is None:
        return function is not operator.truediv or not layout.counts_some(right)
    return bool(
        right.type.known.value not in (0, 1) if function in (operator.pow, pow) else right.type.known.value == 0
    )


def _primitive(s: Specializer, entry: Primitive, arguments: Arguments) -> Value:
    function, values = entry.op, arguments.values
    inputs = [position for position in numeric.differentiated(entry, arguments) if position >= 0]
    active = s.is_active(*(values[position] for position in inputs))
    bound = (arguments.bind(entry.signature) or {}) if entry.indices else {}
    for position in inputs:
        value = values[position]
        if any(value is bound.get(name) for name in entry.indices):  # as an array, an empty list would hold floats
            continue
        as_sequence = entry.sequence and position == 0 and (kinds.family(value.type) is list or value.type.only(ANY))
        if (
            value.type.only(NUMBER)
            or value.type.only(NONE)
            or (value.type.only(TEXT) and not value.type.active)
            or as_sequence
        ):
            continue
        if numeric.is_coercible(s, value) and (active or s.backward):
            values[position] = numeric.as_number(s, value)
        elif active or (function is not float and kinds.family(value.type) is not list and not s.backward):
            return protocol.call_library(s, function, arguments, numeric=entry.outputs is None)
    arguments = arguments.with_values(values)
    if function is np.asarray and len(values) == 1 and values[0].type.only(ARRAY):
        return values[0]
    if not active and (constant := numeric.fold(s, function, arguments)) is not None:
        return constant
    found = numeric.infer(s, function, arguments, entry.shape, entry.typed, entry.ranked)
    if function is np.sum and (s.loop_depth or s.backward) and arguments.positional and values[0].type.only(ARRAY):
        function = syntax.Method("sum")  # half the cost on a small array
    if function is float:
        found = Type(SCALAR, frozenset({float}), ())
    elif found is None and not active and not s.backward and not _surely_numeric(s, arguments):
        return protocol.call_library(s, function, arguments)
    if function in (np.reshape, syntax.Method("reshape")) and values[0].type.only(ARRAY) and values[0].type.rank == 1:
        entry = replace(entry, view=View.ALWAYS, reshapes=False)  # a vector has one stride, which suits any shape
    rule = entry if active or entry.view is not View.NEVER else None
    raises = not (entry.total and found is not None and _all_known(values, inputs))
    if entry.outputs is not None or isinstance(found, tuple):
        cls, count = (tuple, entry.outputs) if isinstance(entry.outputs, int) else (entry.outputs or found[0], None)
        types = (
            found[1:]
            if isinstance(found, tuple)
            else [result_types.UNKNOWN_NUMBER] * (count or len(kinds.field_names(cls)))
        )
        items = numeric.emit(s, function, arguments, types, active=active, raises=raises, rule=rule)
        return s.display(syntax.make_tuple if cls is tuple else cls, cls, items)
    result = found or result_types.UNKNOWN_NUMBER
    first = values[inputs[0]].type if inputs else result
    viewed = array_sites(first) if entry.view in (View.ALWAYS, View.MAYBE) or _has_no_axes(s, entry, values) else []
    fresh = not (entry.view is View.ALWAYS and first.only(ARRAY) and result.only(ARRAY))
    return numeric.emit(
        s, function, arguments, [result], active=active, view_of=viewed, fresh=fresh, raises=raises, rule=rule
    )[0]


def _has_no_axes(s: Specializer, entry: Primitive, values: Sequence[Value]) -> bool:
    """A transform such as `fftn` hands back its argument if that has no axes, or if it is told to transform none."""
    if not (entry.linear and entry.view is View.NEVER and "axes" in entry.signature.parameters):
        return False
    options = (result_types.describe(s.heap, value.type) for value in values[1:])
    return not values[0].type.rank or any(
        isinstance(each, result_types.Many) or (isinstance(each, tuple) and not each) for each in options
    )


def _all_known(values: Sequence[Value], inputs: Sequence[int]) -> bool:
    return all(value.type.known is not None for position, value in enumerate(values) if position not in inputs)


def _surely_numeric(s: Specializer, arguments: Arguments) -> bool:
    """Whether an op that makes an array of these is sure to make a numeric one."""

    def numeric(described: Any) -> bool:
        if isinstance(described, (tuple, result_types.Many)):
            return all(map(numeric, described if isinstance(described, tuple) else [described.item]))
        if isinstance(described, Type):
            return described.only(NUMBER | INERT) or not described.kinds
        return described is not object and not isinstance(described, (str, bytes))

    return all(numeric(result_types.describe(s.heap, value.type)) for value in arguments.values)


def apply_inactive(s: Specializer, entry: Composite, arguments: Arguments) -> Value:
    """A composite op on constants runs as the library wrote it."""
    found = (
        numeric.infer(s, entry.op, arguments, given if entry.op is np.full else None, entry.typed)
        if entry.typed
        else None
    )
    if isinstance(found, tuple) and found[0] is tuple and all(each.only(SCALAR) for each in found[1:]) and found[2:]:
        return s.tuple_of(numeric.emit(s, entry.op, arguments, found[1:], raises=True))
    if not isinstance(found, Type) or (found.dtypes is None and not _surely_numeric(s, arguments)):
        return protocol.call_library(s, entry.op, arguments)
    viewed = [site for value in arguments.values for site in array_sites(value.type)]
    return numeric.emit(s, entry.op, arguments, [found], view_of=viewed, raises=True)[0]


@handles(protocol.call_registered)
def _call_registered(s: Specializer, function: Any, entries: Sequence[Entry], arguments: Arguments) -> Value:
    arguments = canonicalize.without_placeholders(function, arguments)
    if (written := canonicalize.call_with_out(s, function, arguments)) is not None:
        return written
    if isinstance(entries[0], NonDifferentiable):
        return _call_non_differentiable(s, entries[0], arguments)
    first = entries[0]
    if len(entries) > 1 and isinstance(entries[-1], Elementwise) and not arguments.named:
        count = len(entries[-1].partials)  # an operand may be optional, as in `zeta(s, None)`
        if all(each.type.kinds == NONE for each in arguments.positional[count:]):
            arguments = Arguments(arguments.positional[:count])
    plain = isinstance(first, Elementwise) and not arguments.named and len(arguments.positional) == len(first.partials)
    if function is float or (plain and isinstance(function, (np.ufunc, types.BuiltinFunctionType))):  # `None` raises
        arguments = arguments.with_values([numeric.without(s, value, NONE) for value in arguments.values])
    entry = first if plain else next((entry for entry in entries if arguments.fit(entry.signature)), None)
    if entry is None:
        return canonicalize.call_restated(s, function, arguments) or _call_in_another_form(s, function, arguments)
    if any(value.type.may_be(TAINTED) for value in arguments.values) and not isinstance(function, tuple):
        return protocol.call_library(s, function, arguments)
    if not isinstance(entry, Composite):
        return apply(s, entry, arguments)
    makes_container = isinstance(function, type) and is_plain(function)
    if entry.structural and (
        isinstance(function, tuple) or makes_container or kinds.worth_following(s, arguments.values)
    ):
        return calls.call_known(s, entry.definition, arguments)
    if not s.is_active(*arguments.values) and not _is_written_out(s, entry, arguments):
        return apply_inactive(s, entry, arguments)
    return calls.call_known(s, entry.definition, arguments)


def _is_written_out(s: Specializer, entry: Composite, arguments: Arguments) -> bool:
    """SciPy takes a thousand times as long over a density of one number as a kernel does over its formula."""
    if not (s.request.is_native and is_written_out(entry.op) and arguments.values):
        return False
    first, *others = (value.type for value in arguments.values)
    are_plain = all(each.only(NUMBER | NONE) or each.object_class is tuple for each in others) and first.only(NUMBER)
    return are_plain and bool(s.loop_depth or first.rank) and not any(each.may_be_complex for each in (first, *others))


def _call_non_differentiable(s: Specializer, entry: NonDifferentiable, arguments: Arguments) -> Value:
    function = entry.op
    if function is id:
        s.heap.compare(*(value.type for value in arguments.values))
    if not entry.pure:
        result = Type(NONE) if function is print else opaque.foreign(s, cls=library_facts.result_class(function))
        return opaque.look(s, function, arguments, result, observable=True)
    if any(opaque.changes_when_asked(value.type.object_class) for value in arguments.values):
        return opaque.look(s, function, arguments)
    if (constant := numeric.fold(s, function, arguments) if entry.shape is not shapes.given else None) is not None:
        return constant
    exact = [
        value
        for value in arguments.values
        if entry.shares and (value.type.may_be_exact or value.type.may_be(ANY | FOREIGN))
    ]
    viewed = [site for value in exact for site in array_sites(value.type)]
    found = INT if function is int else numeric.infer(s, function, arguments, entry.shape)
    if isinstance(found, tuple):
        items = numeric.emit(s, function, arguments, found[1:], view_of=viewed, raises=True) if len(found) > 2 else ()
        return (
            s.tuple_of(items)
            if items and found[0] is tuple
            else opaque.look(s, function, arguments, opaque.foreign(s, exact))
        )
    plain = all(
        value.type.only(NUMBER) or not value.type.may_be(TEXT | FOREIGN | ANY | TAINTED) for value in arguments.values
    )
    makes_numbers = entry.numeric and not any(
        isinstance(v, Const) and v.value in (object, str) for v in arguments.values
    )
    if (found is None or found.dtypes is None) and not (makes_numbers and (plain or entry.shape is not None)):
        return opaque.look(s, function, arguments, opaque.foreign(s, exact))
    if found is None and entry.shape is not None:
        found = Type(ARRAY if entry.shape is shapes.given or function.__name__.endswith("_like") else NUMBER, None)
    (made,) = numeric.emit(s, function, arguments, [found or result_types.UNKNOWN_NUMBER], view_of=viewed, raises=True)
    return made


def _call_on_constants(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A registered op whose result is a constant, on operands that are not plain numbers."""
    return (
        opaque.look(s, function, arguments)
        if s.is_active(*arguments.values)
        else protocol.call_library(s, function, arguments)
    )
