"""The meaning of `s2sgrad.runtime` in generated code that is differentiated again. See `rules.generated_code`."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import is_written
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, BOOL, INERT, INT, NONE, NUMBER, OBJECT, SCALAR, Type
from s2sgrad.rules import generated_code, shapes
from s2sgrad.rules.registry import Entry, Primitive
from s2sgrad.runtime import jacobians, loans, nests, numbers, python, shadows, stopped, tangents
from s2sgrad.runtime.checkpoints import check_array
from s2sgrad.runtime.cursors import Cursor
from s2sgrad.runtime.numpy import elementwise
from s2sgrad.runtime.shadows import Field, Shadows
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.differentiation import stop_gradient
from s2sgrad.specialize.numpy import registered
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import cells, objects

Meaning = Callable[..., "Value | None"]
_PLACE_OF_SHADOWS = "shadows of an inner derivative"


def _means(*functions: Any) -> Callable[[Meaning], Meaning]:
    """Register a handler that passes inside a rule, where helpers are called as they are."""

    def register(meaning: Meaning) -> Meaning:
        handles(*functions, first=True)(lambda s, /, *args, **named: None if s.backward else meaning(s, *args, **named))
        return meaning

    return register


# Arithmetic


def _unshared(s: Specializer, d: Value) -> Value:
    """A helper may give its argument back. A buffer with such a second name would need the table of shadows."""
    return s.call(syntax.Method("copy"), d) if d.type.only(ARRAY) and is_written(d) else d


def _reshaped(entry: Primitive, s: Specializer, d: Value, shape: Value) -> Value:
    d = numeric.without(s, d, NONE)
    if not d.type.only(NUMBER):
        return opaque.call_unseen(s, Const(entry.op), Arguments([d, shape]), numeric=True)
    lengths, active = shapes.given(kinds.describe(s, shape)), s.is_active(d)
    if shapes.fills(d.type.shape, lengths) and shapes.fills(lengths, d.type.shape):
        return d
    d = _unshared(s, d)
    dtypes = d.type.dtypes and frozenset(np.dtype(dtype).type for dtype in d.type.dtypes)
    if not lengths and dtypes:
        dtypes |= d.type.dtypes or frozenset()
    result = Type(ARRAY if lengths else NUMBER, dtypes, lengths)
    arguments, viewed = Arguments([d, shape]), array_sites(d.type)
    return numeric.emit(s, entry.op, arguments, [result], active=active, view_of=viewed, rule=entry)[0]


def _cast(entry: Primitive, s: Specializer, d: Value, like: Value) -> Value | None:
    type, active = like.type, s.is_active(d)
    if not type.only(NUMBER) or (active and not d.type.only(NUMBER)) or type.may_be_exact:
        return None
    is_alike = d.type.only(ARRAY) and type.only(ARRAY) and d.type.dtypes == type.dtypes and len(type.dtypes or ()) == 1
    is_alike &= shapes.fills(d.type.shape, type.shape) and shapes.fills(type.shape, d.type.shape)
    if is_alike and entry.op is not numbers.as_cotangent and not type.may_be_complex and type.rank:
        return s.call(syntax.Method("copy"), d)
    result = Type(type.kinds, type.dtypes, type.shape)
    if entry.op is numbers.as_cotangent:
        result = Type(SCALAR if type.shape == () else type.kinds, numeric.as_numpy(type.dtypes), type.shape)
    checks = entry.op in (tangents.as_tangent, numbers.as_cotangent)
    rule = entry if active else None
    return numeric.emit(s, entry.op, Arguments([d, like]), [result], active=active, raises=checks, rule=rule)[0]


def _elementwise(entry: Entry, s: Specializer, *given: Value) -> Value:
    operands = [numeric.without(s, each, NONE) for each in given]
    if may_give_back := entry.op in (numbers.repair, elementwise.finite_or_zero):
        operands[0] = _unshared(s, operands[0])
    result = registered.apply(s, entry, Arguments(operands))
    if may_give_back and result.type.may_be(ARRAY):
        result.type = replace(result.type, sites=result.type.sites | frozenset(array_sites(operands[0].type)))
    return result


for _entry in (generated_code.SPREAD, generated_code.UNBROADCAST):
    _means(_entry.op)(functools.partial(_reshaped, _entry))
for _entry in generated_code.CASTS:
    _means(_entry.op)(functools.partial(_cast, _entry))
for _partials in generated_code.ELEMENTWISE:
    _means(_partials.op)(functools.partial(_elementwise, _partials))


@_means(numbers.repair_product)
def _repair_product(s: Specializer, /, *args: Value, **named: Value) -> Value | None:
    """The helper's own steps, with the factors counted now, so that no call is left to be resolved at run time."""
    product, rule, position, d, *factors = args
    if named or not all(each.type.only(NUMBER) and each.type.rank is not None for each in (product, d, *factors)):
        return None

    def with_factors(d: Value, change: Callable[[Any], Any]) -> Value:
        changed = [s.call(change, each) if each.type.may_be_inexact else each for each in factors]
        return protocol.get_item(s, protocol.call(s, rule, Arguments([d, Const(None), *changed], named)), position)

    def repaired() -> Value:
        selected = s.call(numbers.ones_where_nonzero, d)
        terms = with_factors(selected, np.ones_like), with_factors(selected, numbers.ones_where_finite)
        return s.call(np.where, s.call(operator.gt, *terms), product, with_factors(d, numbers.finite_part))

    return s.select(s.call(np.any, s.call(np.isnan, product)), repaired, lambda: _unshared(s, product))


@_means(np.dtype)
def _dtype(s: Specializer, *args: Value, **named: Value) -> Value | None:
    """Generated code spells a dtype as a call."""
    return numeric.fold(s, np.dtype, Arguments(list(args), named))


@_means(numbers.as_operand)
def _as_operand(s: Specializer, value: Value) -> Value | None:
    return numeric.as_number(s, value) if numeric.is_coercible(s, value) else None


# Cuts, and calls that only look


def _looks(function: Any, result: Type | None, s: Specializer, /, *args: Value, **named: Value) -> Value:
    return opaque.look(s, function, Arguments(list(args), named), result, observable=result is _NOTHING_BACK)


_NOTHING_BACK = Type(NONE)
_LOOKS: dict[Any, Type | None] = {
    **dict.fromkeys((numbers.has_nan, shadows.is_copy, python.has_field), BOOL),
    **dict.fromkeys((python.slot, nests.Watch, jacobians.seeds, stopped.new_copies), None),
    python.next_slot: INT,
    **dict.fromkeys((python.check_no_floats, python.check_only_text, python.check_class), _NOTHING_BACK),
    **dict.fromkeys((python.catch, python.check_kind, python.check_unchanged, python.unforeseen), _NOTHING_BACK),
    **dict.fromkeys((check_array, loans.record, loans.check_bases, loans.check_apart), _NOTHING_BACK),
    **dict.fromkeys((stopped.remember, stopped.check_read, stopped.check_part, stopped.hand_over), _NOTHING_BACK),
    **dict.fromkeys(
        (tangents.check_parts, tangents.check_tangent, numbers.check_cotangent, Shadows.release), _NOTHING_BACK
    ),
}
for _function, _result in _LOOKS.items():
    _means(_function)(functools.partial(_looks, _function, _result))


@_means(numbers.is_inexact)
def _is_inexact(s: Specializer, value: Value) -> Value:
    type = value.type
    if not type.may_be(NUMBER | ANY) and type.only(OBJECT | NONE):
        return Const(False)
    if type.only(NUMBER) and type.may_be_inexact != type.may_be_exact:
        return Const(type.may_be_inexact)
    return _looks(numbers.is_inexact, BOOL, s, value)


@_means(nests.snapshot)
def _snapshot(s: Specializer, value: Value) -> Value | None:
    if value.type.only(ARRAY):
        return s.call(syntax.Method("copy"), value, order=Const("K"))
    return None if value.type.sites or value.type.may_be(ANY) else value


@_means(nests.constant)
def _constant(s: Specializer, value: Value) -> Value:
    return s.call(nests.stop_gradient, value)


@_means(nests.users_constant)
def _users_constant(s: Specializer, value: Value) -> Value:
    return stop_gradient.stop_gradient(s, value, by_user=True)


def _detached(function: Any, s: Specializer, value: Value) -> Value:
    """The inner derivative needs the new identity, so the call stays."""
    stopped = s.call(nests.stop_gradient, value)
    return opaque.look(s, function, Arguments([stopped]), stopped.type)


for _function in (nests.detach, shadows.detached):
    _means(_function)(functools.partial(_detached, _function))


# The table of shadows


def table_type(s: Specializer) -> Type:
    return s.heap.table_of_shadows(Shadows)


@_means(Shadows)
def _new_table(s: Specializer) -> Value:
    return s.emit(Shadows, [], table_type(s), effects=Effects(observable=True))


@_means(Shadows.open)
def _open(s: Specializer, table: Value, array: Value) -> Value:
    facts = {"written": True, "shared": True, "escaped": True}
    memory = s.heap.site(_PLACE_OF_SHADOWS, np.ndarray, active=True, **facts)
    marks = s.heap.site((_PLACE_OF_SHADOWS, "marks"), np.ndarray, inexact=False, **facts)
    like = numeric.without(s, array, NONE).type
    known = like.only(NUMBER) and not like.may_be_exact
    shadow = Type(ARRAY, like.dtypes if known else None, like.shape if known else None, frozenset({memory}))
    mark = Type(ARRAY, frozenset({np.bool_}), (1,), frozenset({marks}))
    return s.tuple_of(s.emit_many(syntax.Method("open"), [table, array], [shadow, mark], effects=Effects(raises=True)))


@_means(Shadows.address)
def _address(s: Specializer, table: Value, holder: Value, key: Value) -> Value:
    return s.emit(syntax.Method("address"), [table, holder, key], Type(INERT), effects=Effects(observable=True))


@_means(Shadows.load)
def _load(s: Specializer, table: Value, address: Value) -> Value:
    number, effects = Type(SCALAR | NONE, None, (), active=True), Effects(reads=table_type(s).sites)
    return s.emit(syntax.Method("load"), [table, address], number, effects=effects, rule=Role.LOAD)


@_means(Shadows.store)
def _store(s: Specializer, table: Value, address: Value, d: Value) -> Value:
    if d.type.may_be(ARRAY | ANY):
        d = s.call(generated_code.number_in, d)
    d = s.emit(syntax.same, [d], replace(d.type.widened(), kinds=SCALAR | NONE, sites=frozenset()), rule=Role.SAME)
    s.emit_many(
        syntax.Method("store"), [table, address, d], [], effects=Effects(writes=table.type.sites), rule=Role.STORE
    )
    return Const(None)


# Nests of any class


@_means(nests.parts_of)
def _parts_of(s: Specializer, value: Value) -> Value:
    return Const(None) if value.type.only(NUMBER | NONE) else s.call(generated_code.parts_of, value)


@_means(nests.rebuild)
def _rebuild(s: Specializer, like: Value, parts: Value) -> Value:
    return s.call(generated_code.rebuild, like, parts)


def _out_of_sight(s: Specializer, *values: Value) -> Type:
    s.heap.escape(*(value.type for value in values))
    if active := s.is_active(*values):
        s.heap.note(s.heap.unknown, "active")
    return s.heap.unknown_type(active=active)


@_means(nests.part_at)
def _part_at(s: Specializer, holder: Value, key: Value) -> Value:
    effects = Effects(reads=holder.type.sites | {s.heap.unknown}, raises=True)
    return s.emit(nests.part_at, [holder, key], _out_of_sight(s, holder), effects=effects, rule=Role.LOAD)


@_means(nests.assembled)
def _assembled(s: Specializer, like: Value, parts: Value) -> Value:
    return s.emit(nests.assembled, [like, parts], _out_of_sight(s, parts), effects=Effects(observable=True))


@_means(nests.holds)
def _holds(s: Specializer, holder: Value, key: Value, value: Value) -> Value:
    _out_of_sight(s, holder, value)
    s.heap.store(holder.type, EVERY, value.type)
    effects = Effects(writes=holder.type.sites | {s.heap.unknown})
    s.emit_many(nests.holds, [holder, key, value], [], effects=effects, rule=Role.STORE)
    return Const(None)


def _walker(function: Any, s: Specializer, *args: Value) -> Value:
    """What it hands out are containers and keys, from which the numbers are then loaded in the usual way."""
    return s.emit(function, args, _out_of_sight(s, *args), effects=Effects(observable=True))


for _function in (Cursor, python.positions):
    _means(_function)(functools.partial(_walker, _function))


# Closures and methods, as generated code spells their making


@_means(types.CellType)
def _cell(s: Specializer) -> Value:
    return cells.new_cell(s)


@_means(python.make_function)
def _function_of(s: Specializer, code: Value, namespace: Value, *parts: Value) -> Value | None:
    read = namespace.op and namespace.op.function
    if isinstance(read, syntax.Scoped) and isinstance(read.home, types.CellType):
        namespace = Const(read.home.cell_contents, name="namespace")
    keys = map(Field, ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"))
    return s.display(python.make_function, types.FunctionType, [code, namespace, *parts], list(keys))


@_means(python.make_partial)
def _partial_of(s: Specializer, *parts: Value) -> Value:
    return s.display(python.make_partial, functools.partial, parts, list(map(Field, ("func", "args", "keywords"))))


@_means(python.bind, types.MethodType)
def _method_of(s: Specializer, function: Value, receiver: Value) -> Value | None:
    return None if function.type.known is None else objects.bound(s, function.type.constant, receiver)
