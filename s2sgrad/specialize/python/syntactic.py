"""Literals of containers, truth, identity and calls: what the front end makes of syntax."""

from __future__ import annotations

import operator
import sys
from importlib.util import resolve_name

import numpy as np

from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value, is_constant
from s2sgrad.ir.types import ANY, BOOL, FOREIGN, INERT, NONE, NUMBER, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules.python.builtins import MISSING
from s2sgrad.runtime import python
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, opaque
from s2sgrad.specialize.python import containers, exceptions, iteration, objects, packing, subclasses, subscripts


@handles(syntax.make_tuple)
def _tuple_display(s: Specializer, *items: Value) -> Value:
    made = s.tuple_of(items)
    if s.stack and s.frame.is_generated:
        s.heap.keyed_tuples |= made.type.sites
    return made


@handles(syntax.make_list)
def _list_display(s: Specializer, *items: Value) -> Value:
    return packing.make_list(s, items)


@handles(syntax.make_dict)
def _dict_display(s: Specializer, *parts: Value) -> Value:
    return containers.make_dict(s, parts)


@handles(syntax.unpack)
def _unpack(s: Specializer, value: Value, count: Value, star: Value) -> Value:
    return subscripts.unpack(s, value, count.type.constant, star.type.constant)


@handles(syntax.throw)
def _throw(s: Specializer, error: Value, *cause: Value) -> Value:
    return s.throw(error, *cause)


@handles(sys.exception, python.being_handled)
def _exception(s: Specializer) -> Value | None:
    error = exceptions.handled(s)
    return None if is_constant(error, None) else error


@handles(sys.exc_info)
def _exc_info(s: Specializer) -> Value | None:
    error = _exception(s)
    return error and s.tuple_of([s.call(type, error), error, s.call(getattr, error, Const("__traceback__"))])


@handles(python.handling)
def _handling(s: Specializer, error: Value, function: Value, /, *args: Value, **named: Value) -> Value:
    results: list[Value] = []
    arguments = Arguments(list(args), named)
    exceptions.while_handling(s, error, lambda: results.append(protocol.call(s, function, arguments)))
    return results[0]


@handles(python.set_context)
def _set_context(s: Specializer, error: Value, handled: Value) -> Value:
    return opaque.look(s, python.set_context, Arguments([error, handled]), Type(NONE), observable=True)


@handles(syntax.same)
def _same(s: Specializer, value: Value) -> Value:
    return value


@handles(slice)
def _slice(s: Specializer, *parts: Value) -> Value:
    if all(part.type.known is not None for part in parts):
        return Const(slice(*(part.type.constant for part in parts)))
    held = frozenset(site for part in parts for site in array_sites(part.type))  # a bound may be a 0-d array
    return s.emit(slice, parts, Type(INERT, sites=held, cls=slice, active=s.is_active(*parts)))  # `np.mgrid`: floats


@handles(range)
def _range(s: Specializer, *bounds: Value) -> Value:
    sure = all(bound.type.only(SCALAR) and bound.type.is_integer for bound in bounds) and (
        len(bounds) < 3 or bounds[2].type.constant
    )
    return s.emit(range, bounds, iteration.RANGE, effects=Effects(raises=not (sure or s.backward)))


@handles(syntax.is_true)
def _is_true(s: Specializer, value: Value, /) -> Value:
    is_boolean = value.type.only(SCALAR) and value.type.is_boolean and value.type.known is None
    return value if is_boolean else _bool(s, value)


@handles(operator.truth, bool)
def _bool(s: Specializer, value: Value, /) -> Value:
    type = value.type
    if type.known is not None and type.only(NUMBER | TEXT | NONE):
        return Const(bool(type.constant))
    if type.only(SCALAR):
        return value if type.dtypes == BOOL.dtypes else s.emit(bool, [value], BOOL)
    if value in s.virtuals:
        table = iteration.viewed(s, value)
        return Const(True) if table is None else _bool(s, table)
    if (method := subclasses.own_method(s, value, "__bool__")) is not None:
        return _bool(s, s.call(method, value))
    is_sized = kinds.family(type) is not None and not kinds.overrides(type, "__bool__", "__len__")
    if is_sized or (subclasses.own_method(s, value, "__len__") and not hasattr(type.object_class, "__bool__")):
        return s.call(operator.ne, s.call(len, value), Const(0))
    return opaque.look(s, bool, Arguments([value]), BOOL)


@handles(operator.not_)
def _not(s: Specializer, value: Value, /) -> Value:
    truth = _is_true(s, value)
    return Const(not truth.type.constant) if truth.type.known is not None else s.emit(operator.not_, [truth], BOOL)


def _identical(s: Specializer, left: Value, right: Value) -> bool | None:
    s.heap.compare(left.type, right.type)
    if left.type.known is not None and right.type.known is not None:
        is_made_anew = isinstance(left.type.constant, np.number)
        return left.type.constant is right.type.constant if is_made_anew else left.type.known == right.type.known
    unsure = any(v.type.may_be(ANY | FOREIGN | TAINTED | NUMBER * s.doubts_types) for v in (left, right))
    if not unsure and not left.type.kinds & right.type.kinds:
        return False
    if left.type.only(INERT) and right.type.only(INERT) and None not in (left.type.cls, right.type.cls):
        return None if left.type.cls is right.type.cls else False
    is_marker = any(
        value.type.constant in (NotImplemented, MISSING) for value in (left, right) if value.type.only(INERT)
    )
    return (
        False
        if is_marker and not any(v.type.may_be(INERT | ANY) and v.type.known is None for v in (left, right))
        else None
    )


@handles(operator.is_)
def _is(s: Specializer, left: Value, right: Value, /) -> Value:
    same = _identical(s, left, right)
    return s.emit(operator.is_, [left, right], BOOL) if same is None else Const(same)


@handles(operator.is_not)
def _is_not(s: Specializer, left: Value, right: Value, /) -> Value:
    same = _identical(s, left, right)
    return s.emit(operator.is_not, [left, right], BOOL) if same is None else Const(not same)


@handles(operator.call)
def _call(s: Specializer, callee: Value, /, *args: Value, **named: Value) -> Value:
    return protocol.call(s, callee, Arguments(list(args), named))


@handles(python.generate)
def _generate(s: Specializer, expression: Value, iterable: Value) -> Value:
    return protocol.call(s, expression, Arguments([iterable]))


@handles(python.apply)
def _apply(s: Specializer, callee: Value, args: Value, keywords: Value) -> Value:
    positional, named = protocol.fixed_items(s, args), containers.fixed_entries(s, keywords, as_seen=True)
    if positional is None or named is None:
        if s.stack:  # in generated code that is read again, as against the callee that it compiles at run time
            return protocol.call_starred(s, callee, [args, keywords], ["*", "**"])
        return s.refuse("a call has too many keyword arguments", "Pass them in one dict.")
    return protocol.call(s, callee, Arguments(positional, named))


@handles(python.imported)
def _import(s: Specializer, module: Value, name: Value | None = None, package: Value | None = None) -> Value | None:
    home = None if package is None else package.type.constant
    is_relative = isinstance(home, str) and str(module.type.constant).startswith(".")
    found = sys.modules.get(resolve_name(module.type.constant, home) if is_relative else module.type.constant)
    if found is None or (name is not None and not hasattr(found, name.type.constant)):
        return None
    return Const(found) if name is None else objects.get_attribute(s, Const(found), name.type.constant)
