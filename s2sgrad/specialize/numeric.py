"""Calls of registered ops on numbers and arrays."""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.errors import Refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, OpRule, Role, Value
from s2sgrad.ir.types import (
    ANY,
    ARRAY,
    FOREIGN,
    INERT,
    NONE,
    NUMBER,
    OBJECT,
    SCALAR,
    TAINTED,
    TEXT,
    AllocationSite,
    Type,
    join,
)
from s2sgrad.rules.models import model_of
from s2sgrad.rules.numpy import creation
from s2sgrad.rules.registry import REGISTRY, Composite, Elementwise, Entry, Primitive, View
from s2sgrad.rules.shapes import broadcast, given, of_call, surely_broadcast
from s2sgrad.runtime import numbers
from s2sgrad.specialize import calls, containers, emptiness, opaque

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer


_MAY_RAISE_ON_PYTHON_NUMBERS = {
    operator.truediv: numbers.divide,
    operator.pow: numbers.power,
    pow: numbers.power,
    operator.mod: np.remainder,
    operator.floordiv: np.floor_divide,
}
"""Each with what a rule uses in its place, since a derivative raises nothing of its own."""
_MOVES = (np.reshape, np.broadcast_to, np.squeeze, np.transpose, *map(syntax.Method, ("reshape", "squeeze")))
_CONJUGATES = (syntax.Method("conj"), syntax.Method("conjugate"))


def emit(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    types: Sequence[Type],
    *,
    active: bool = False,
    view_of: Iterable[AllocationSite] = (),
    fresh: bool = True,
    raises: bool = False,
    observable: bool = False,
    rule: OpRule = None,
) -> tuple[Value, ...]:
    """An op that computes numbers. An array that it gives is `fresh`, a view, or (given both) either."""
    types = types if observable else emptiness.allow_for(s, function, arguments, types)
    shared, site = frozenset(view_of), None
    if fresh and any(type.may_be(ARRAY) for type in types):
        inexact = any(type.may_be_inexact for type in types)
        site = s.heap.site(s.point("array"), np.ndarray, inexact=inexact, active=active and inexact)
        s.heap.note(site, "inexact", site.inexact or inexact)
        s.heap.activate([site] if active else [])
    sites = shared | {site} if site else shared
    typed = [
        Type(
            each.kinds,
            each.dtypes,
            each.shape,
            sites if each.may_be(ARRAY) else frozenset(),
            active=active and each.may_be(SCALAR) and each.may_be_inexact,
            if_empty=each.if_empty,
        )
        for each in types
    ]
    holders = [value.type for value in arguments.values if value.type.sites] if fresh else ()
    reads = frozenset(s.heap.reachable(holders) if holders else ())
    effects = Effects(
        reads=reads, allocates=site, raises=not s.backward and (raises or bool(s.attempts)), observable=observable
    )
    return s.emit_many(function, arguments.values, typed, labels=arguments.labels, effects=effects, rule=rule)


def is_coercible(s: Specializer, value: Value) -> bool:
    """Whether it is a number, an array, or something that `as_number` can make one of."""
    type = value.type
    if type.only(NUMBER) or containers.family(type) is list or (type.only(INERT) and type.cls is range):
        return True
    if _as_plain_constant(value) is not None:
        return True
    return type.only(NUMBER | FOREIGN) and model_of(type.cls) is None and not opaque.is_dynamic(s, type)


def _as_plain_constant(value: Value) -> Value | None:
    """The number that a constant such as a member of an `IntEnum` stands for, if it leaves arithmetic as it is."""
    if value.type.only(INERT) and isinstance(value.type.constant, (int, float, complex)):
        with contextlib.suppress(Refusal):
            return Const(numbers.as_operand(value.type.constant))
    return None


def as_number(s: Specializer, value: Value) -> Value:
    type = value.type
    if type.only(NUMBER):
        return value
    if (constant := _as_plain_constant(value)) is not None:
        return constant
    if containers.family(type) is list or type.only(INERT):
        return s.call(np.asarray, value)
    effects = Effects(raises=True, reads=frozenset(type.sites))
    converted = Type(NUMBER, None, None, frozenset(array_sites(type)), active=type.active)
    return s.emit(
        numbers.as_operand, [value], converted, effects=effects, rule=Role.TAINT if type.may_be(TAINTED) else Role.SAME
    )


def unmapped(s: Specializer, value: Value) -> Value:
    """A memory-mapped or byte-swapped array as the ordinary one that it behaves like. Anything else as it is."""
    return as_number(s, value) if value.type.may_be(ARRAY) and value.type.cls in (np.ndarray, np.memmap) else value


def without(s: Specializer, value: Value, kinds: int) -> Value:
    """The value, where it is known not to be of these kinds."""
    type = value.type
    if not type.may_be(kinds) or type.only(kinds):
        return value
    narrowed = replace(type, kinds=type.kinds & ~kinds)
    if narrowed.only(SCALAR):
        narrowed = replace(narrowed, sites=frozenset(), shape=())
    return s.emit(syntax.same, [value], narrowed, rule=Role.SAME)


def fold(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """The result itself, if the arguments are constants and it is a plain scalar that comes without complaint."""
    known = [value.type.known for value in arguments.values]
    if not all(known) or (function in (operator.pow, pow, operator.lshift) and not _is_small(known[-1])):
        return None
    constants = arguments.with_values([value.type.constant for value in arguments.values])
    try:
        with np.errstate(all="raise"):
            value = function(*constants.positional, **constants.named)
    except Exception:  # the op's own error: it stays in the code, and raises that if it is reached
        return None
    result = Const(value)
    return result if result.type.only(SCALAR | TEXT | NONE) or isinstance(value, (np.dtype, type)) else None


def _is_small(known: Any) -> bool:
    return isinstance(known.value, (int, float)) and abs(known.value) < 1000


def infer(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    shape: Callable[..., Any] | None,
    typed: bool = True,
    ranked: bool = True,
) -> Any:
    """As `results.try_out`, with the lengths that a shape function knows."""
    described = arguments.with_values([result_types.describe(s.heap, value.type) for value in arguments.values])
    found = result_types.try_out(function, described.positional, described.named) if typed else None
    if not ranked and isinstance(found, Type):
        found = Type(NUMBER, found.dtypes)
    lengths = None if shape is None else of_call(shape, described.positional, described.named)
    if lengths is None or isinstance(found, tuple):
        return found
    if found is None or found.shape is None:
        return Type(
            ARRAY if lengths else NUMBER, _moved_dtypes(function, described) if found is None else found.dtypes, lengths
        )
    return replace(found, shape=lengths) if found.rank == len(lengths) else found


def _moved_dtypes(function: Any, described: Any) -> Any:
    """Stand-ins seldom fit a reshape or a transpose, which keep their dtype."""
    first = described.values[0]
    return first.dtypes if function in _MOVES and isinstance(first, Type) and first.only(ARRAY) else None


def apply(s: Specializer, entry: Entry, arguments: Arguments) -> Value:
    if isinstance(entry, Elementwise):
        return _elementwise(s, entry, arguments)
    assert isinstance(entry, Primitive)
    if not s.is_active(*arguments.values) or _handles(s, entry, arguments):
        return _primitive(s, entry, arguments)
    inputs = differentiated(entry, arguments)
    options = [each for n, each in enumerate(arguments.values) if n not in inputs and s.is_active(each)]
    if options and s.stack and all(_only_seems_active(s, option) for option in options):
        return opaque.call_unseen(s, Const(entry.op), arguments, is_syntax=True)
    entries = REGISTRY.find(entry.op)
    later = entries[entries.index(entry) + 1 :]
    if any(arguments.fit(other.signature) for other in later):
        return calls.call_registered(s, entry.op, later, arguments)
    return opaque.call_library(s, entry.op, arguments, form=True)


def _only_seems_active(s: Specializer, option: Value) -> bool:
    """A list of axes that unseen code has held may hold anything, for all that is known before it runs.

    So may any option in generated code that is read again with no arguments to look at.
    """
    if s.setting.assuming and any(frame.is_generated for frame in s.stack):
        return True
    is_holder = containers.family(option.type) is list or (
        option.type.only(OBJECT | FOREIGN) and not option.type.active
    )
    return is_holder and any(site.escaped for site in s.heap.reachable([option.type]))


def _handles(s: Specializer, entry: Primitive, arguments: Arguments) -> bool:
    """Whether the rule gives every gradient that this call needs."""
    inputs = differentiated(entry, arguments)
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
            return opaque.call_on_constants(s, function, arguments)
        if not s.backward and not all(is_coercible(s, operand) for operand in operands):
            return opaque.call_library(s, function, arguments, numeric=True)
        operands = [as_number(s, operand) for operand in operands]
        arguments = calls.Arguments(operands)
    if (constant := fold(s, function, arguments)) is not None:
        return constant
    if function in _CONJUGATES and operands[0].type.may_be(ARRAY) and not (s.backward or s.setting.assuming):
        return s.call(creation.conjugate_or_share, operands[0])
    if s.backward and (simpler := _simplify(s, function, operands)) is not None:
        return simpler
    shapes = [operand.type.shape for operand in operands]
    on_scalars = isinstance(function, types.BuiltinFunctionType) and function.__module__ in ("math", "cmath")
    shape = () if on_scalars else broadcast(shapes)
    result = result_types.elementwise_type(function, [operand.type for operand in operands], shape)
    if on_scalars and result.dtypes is None:
        result = result_types.elementwise_type(function, [Type(SCALAR, frozenset({float}), ())] * len(operands), ())
    python_may_raise = function in _MAY_RAISE_ON_PYTHON_NUMBERS and _python_may_raise(function, *operands)
    if function in (operator.pow, pow) and result.dtypes and int in result.dtypes and not operands[1].type.is_natural:
        result = join(result, Type(SCALAR, frozenset({float}), ()))  # 2 ** -1
    if python_may_raise and function in (operator.pow, pow) and not active:
        _refuse_complex_power(s, operands[0], operands[1], result)
    if python_may_raise and s.backward and not s.setting.assuming:
        function = _MAY_RAISE_ON_PYTHON_NUMBERS[function]
    raises = on_scalars or python_may_raise or result.dtypes is None or not surely_broadcast(shapes)
    rule = entry if active else None
    return emit(s, function, arguments, [result], active=active, raises=raises and not s.setting.assuming, rule=rule)[0]


def _refuse_complex_power(s: Specializer, base: Value, exponent: Value, result: Type) -> None:
    """Python's power of two floats is typed as a float, but is complex for a negative base and a fractional exponent.

    Where it depends on a source, its rule makes this check.
    """
    if s.backward or s.setting.assuming or (s.stack and s.frame.is_rule) or base.type.is_natural:
        return
    is_whole = isinstance(exponent.type.constant, float) and exponent.type.constant.is_integer()
    if is_whole or not all(each.type.only(SCALAR) and each.type.dtypes for each in (base, exponent)):
        return
    bases, exponents = base.type.dtypes or (), exponent.type.dtypes or ()
    if (float in bases or int in bases) and float in exponents and not base.type.may_be_complex:
        check = partial(emit, s, numbers.power, calls.Arguments([base, exponent]), [result], raises=True)
        s.branch(s.call(operator.lt, base, Const(0)), check)


def _simplify(s: Specializer, function: Any, operands: list[Value]) -> Value | None:
    """Algebra for rules. The user's own arithmetic is left exactly as it is."""

    def literal(value: Value) -> Any:
        return (
            value.type.known.value
            if value.type.known is not None and type(value.type.known.value) in (int, float)
            else None
        )

    def made_by(value: Value, maker: Any) -> tuple[Value, ...]:
        op = value.op
        return op.args if op and op.function is maker and op.statement and op.statement.undone else ()

    first, last = operands[0], operands[-1]
    if function is operator.neg and (negated := made_by(first, operator.neg)):
        return negated[0]
    if function is operator.neg and (factors := made_by(first, operator.mul)) and literal(factors[0]) is not None:
        return s.call(operator.mul, Const(-literal(factors[0])), factors[1])
    if function is operator.pow and literal(last) == 1:
        return first
    if function is operator.add and (negated := made_by(last, operator.neg)):
        return s.call(operator.sub, first, negated[0])
    if function in (operator.mul, operator.truediv):  # a sign moves outwards, to where a subtraction absorbs it
        if negated := made_by(first, operator.neg):
            return s.call(operator.neg, s.call(function, negated[0], last))
        if negated := made_by(last, operator.neg):
            return s.call(operator.neg, s.call(function, first, negated[0]))
    if function is operator.mul and literal(last) is not None and literal(first) is None:
        return s.call(function, last, first)
    if function is operator.mul:
        if (
            literal(first) in (1, -1)
            and (s.setting.assuming or not last.type.may_be_exact)
            and not last.type.is_boolean
        ):
            return last if literal(first) == 1 else s.call(operator.neg, last)
        for inner in (operator.mul, operator.truediv):
            if literal(first) is not None and (factors := made_by(last, inner)) and literal(factors[0]) is not None:
                return s.call(inner, Const(literal(first) * literal(factors[0])), factors[1])
    return None


def _counts_some(count: Value) -> bool:
    """Whether it is the length, or the size, of an array that is known not to be empty."""
    measured = count.op.args[0].type.shape if count.op and count.op.function == syntax.Attribute("size") else None
    lengths = measured or [count.type.size]
    return all(each and (isinstance(each, int) or (each.wide and each.symbol is not None)) for each in lengths)


def _python_may_raise(function: Any, left: Value, right: Value) -> bool:
    if not (left.type.may_be_python_number and right.type.may_be_python_number):
        return False
    if right.type.known is None:
        return function is not operator.truediv or not _counts_some(right)
    return bool(
        right.type.known.value not in (0, 1) if function in (operator.pow, pow) else right.type.known.value == 0
    )


def differentiated(entry: Primitive, arguments: Arguments) -> list[int]:
    """The position among `arguments.values` of each input that the rule gives a gradient for; -1 if it is left out."""
    if entry.inputs < 0:
        return list(range(len(arguments.positional)))
    names = list(entry.signature.parameters)[: entry.inputs]
    labels = arguments.labels
    return [
        n if n < len(arguments.positional) else labels.index(name) if name in labels else -1
        for n, name in enumerate(names)
    ]


def _primitive(s: Specializer, entry: Primitive, arguments: Arguments) -> Value:
    function, values = entry.op, arguments.values
    inputs = [position for position in differentiated(entry, arguments) if position >= 0]
    active = s.is_active(*(values[position] for position in inputs))
    bound = (arguments.bind(entry.signature) or {}) if entry.indices else {}
    for position in inputs:
        value = values[position]
        if any(value is bound.get(name) for name in entry.indices):  # as an array, an empty list would hold floats
            continue
        as_sequence = (
            entry.sequence and position == 0 and (containers.family(value.type) is list or value.type.only(ANY))
        )
        if (
            value.type.only(NUMBER)
            or value.type.only(NONE)
            or (value.type.only(TEXT) and not value.type.active)
            or as_sequence
        ):
            continue
        if is_coercible(s, value) and (active or s.backward):
            values[position] = as_number(s, value)
        elif active or (function is not float and containers.family(value.type) is not list and not s.backward):
            return opaque.call_library(s, function, arguments, numeric=entry.outputs is None)
    arguments = arguments.with_values(values)
    if function is np.asarray and len(values) == 1 and values[0].type.only(ARRAY):
        return values[0]
    if not active and (constant := fold(s, function, arguments)) is not None:
        return constant
    found = infer(s, function, arguments, entry.shape, entry.typed, entry.ranked)
    if function is np.sum and (s.loop_depth or s.backward) and arguments.positional and values[0].type.only(ARRAY):
        function = syntax.Method("sum")  # half the cost on a small array
    if function is float:
        found = Type(SCALAR, frozenset({float}), ())
    elif found is None and not active and not s.backward and not _surely_numeric(s, arguments):
        return opaque.call_library(s, function, arguments)
    rule = entry if active or entry.view is not View.NEVER else None
    raises = not (entry.total and (found is not None or s.setting.assuming) and _all_known(values, inputs))
    if entry.outputs is not None or isinstance(found, tuple):
        cls, count = (tuple, entry.outputs) if isinstance(entry.outputs, int) else (entry.outputs or found[0], None)
        types = (
            found[1:]
            if isinstance(found, tuple)
            else [result_types.UNKNOWN_NUMBER] * (count or len(containers.field_names(cls)))
        )
        items = emit(s, function, arguments, types, active=active, raises=raises, rule=rule)
        return s.display(syntax.make_tuple if cls is tuple else cls, cls, items)
    result = found or result_types.UNKNOWN_NUMBER
    first = values[inputs[0]].type if inputs else result
    viewed = array_sites(first) if entry.view in (View.ALWAYS, View.MAYBE) or _has_no_axes(s, entry, values) else []
    fresh = not (entry.view is View.ALWAYS and first.only(ARRAY))
    return emit(s, function, arguments, [result], active=active, view_of=viewed, fresh=fresh, raises=raises, rule=rule)[
        0
    ]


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
    found = infer(s, entry.op, arguments, given if entry.op is np.full else None, entry.typed) if entry.typed else None
    if not isinstance(found, Type) or (found.dtypes is None and not _surely_numeric(s, arguments)):
        if s.setting.assuming and entry.typed:
            found = result_types.UNKNOWN_NUMBER
        else:
            return opaque.call_library(s, entry.op, arguments)
    viewed = [site for value in arguments.values for site in array_sites(value.type)]
    return emit(s, entry.op, arguments, [found], view_of=viewed, raises=True)[0]
