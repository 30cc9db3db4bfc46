"""`custom_gradient`, and calls of the functions that it makes."""

from __future__ import annotations

import functools
import types

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import FOREIGN, TEXT, Type
from s2sgrad.runtime import models, nests, pairs, pullbacks
from s2sgrad.runtime.implicit import is_implicit
from s2sgrad.runtime.provenance import name_of
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import containers, functions, inlining

_PASS_IT_ON = "A pullback gives gradients for positional arguments only. Pass the value by position."


@handles(AnyOf(types.FunctionType), first=True)
def _call_wrapper(s: Specializer, function: types.FunctionType, arguments: Arguments) -> Value | None:
    """Call a function that `custom_gradient` or `implicit` made."""
    if not (pullbacks.has_custom_gradient(function) or is_implicit(function)):
        return None
    return inlining.call_function(s, Const(function), functions.callee_of_constant(s, function), arguments)


@handles(pullbacks.custom_gradient)
def _custom_gradient(s: Specializer, function: Value, /) -> Value:
    return s.call(functools.partial, Const(pullbacks.value_of), function)


@handles(pullbacks.value_of)
def _value_of(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    arguments = Arguments([function, *args], named)
    if s.is_active(function):
        return s.refuse("a function with a custom gradient reads a source that is not among its arguments", _PASS_IT_ON)
    if s.is_active(*named.values()):
        return s.refuse("a keyword argument of a function with a custom gradient depends on a source", _PASS_IT_ON)
    if not s.is_active(*args):
        return opaque.call_constant_code(s, pullbacks.value_of, arguments)
    given = Arguments([function, s.tuple_of(args), containers.dict_of(s, named)])
    pair = opaque.look(s, pullbacks.run_body, given, Type(FOREIGN), observable=True)
    value, pullback = (protocol.get_item(s, pair, Const(position)) for position in (0, 1))
    return _attached(s, function, Const(None), value, pullback, *args)


@handles(pullbacks.attached)
def _attached(s: Specializer, function: Value, _: Value, value: Value, pullback: Value, /, *args: Value) -> Value:
    """Attach a pullback to a value. Only a further derivative needs to know what the pullback holds."""
    if s.request.order == 1 and s.is_active(pullback):
        pullback = s.call(models.plainly, Const(nests.stop_gradient), pullback)
    rule, transposer = (pullbacks.pushed, s.request.unit.transposer) if s.request.forward else (pullbacks.pulled, None)
    given = function, Const(transposer, name="gradient"), s.call(nests.stop_gradient, value), pullback, *args
    return opaque.call_pair(s, pairs.by_rule, Arguments([Const(pullbacks.attached), Const(rule), *given]))


@handles(name_of)
def _name_of(s: Specializer, function: Value, /) -> Value:
    """The checks on a user's rule name it, and a second derivative reads them."""
    return opaque.look(s, name_of, Arguments([function]), Type(TEXT, cls=str))
