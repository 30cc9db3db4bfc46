"""`custom_gradient`, and calls of the functions that it makes."""

from __future__ import annotations

import functools
import types
from typing import TYPE_CHECKING, Any

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import FOREIGN, TEXT, Type
from s2sgrad.runtime import models, nests, pairs, pullbacks
from s2sgrad.runtime.provenance import name_of
from s2sgrad.specialize import calls, containers, cuts, functions, opaque
from s2sgrad.specialize.intrinsics.table import Handler, handles

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


_PASS_IT_ON = "A pullback gives gradients for positional arguments only. Pass the value by position."


def find(function: Any) -> Handler | None:
    """The handler of a function that `custom_gradient` made."""
    if not isinstance(function, types.FunctionType) or not pullbacks.has_custom_gradient(function):
        return None
    return lambda s, arguments: functions.call_function(
        s, Const(function), functions.callee_of_constant(s, function), arguments
    )


@handles(pullbacks.custom_gradient)
def _custom_gradient(s: Specializer, function: Value, /) -> Value:
    return s.call(functools.partial, Const(pullbacks.value_of), function)


@handles(pullbacks.value_of)
def _value_of(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    arguments = calls.Arguments([function, *args], named)
    if s.is_active(function):
        return s.refuse("a function with a custom gradient reads a source that is not among its arguments", _PASS_IT_ON)
    if s.is_active(*named.values()):
        return s.refuse("a keyword argument of a function with a custom gradient depends on a source", _PASS_IT_ON)
    if not s.is_active(*args):
        return opaque.call_constant_code(s, pullbacks.value_of, arguments)
    given = calls.Arguments([function, s.tuple_of(args), containers.dict_of(s, named)])
    pair = cuts.look(s, pullbacks.run_body, given, Type(FOREIGN), observable=True)
    value, pullback = (containers.get_item(s, pair, Const(position)) for position in (0, 1))
    return _attached(s, function, Const(None), value, pullback, *args)


@handles(pullbacks.attached)
def _attached(s: Specializer, function: Value, _: Value, value: Value, pullback: Value, /, *args: Value) -> Value:
    """Only a further derivative needs to know what the pullback holds."""
    if s.setting.order == 1 and s.is_active(pullback):
        pullback = s.call(models.plainly, Const(nests.stop_gradient), pullback)
    rule, transposer = (pullbacks.pushed, s.setting.transposer) if s.setting.forward else (pullbacks.pulled, None)
    given = function, Const(transposer, name="gradient"), s.call(nests.stop_gradient, value), pullback, *args
    return opaque.call_pair(s, pairs.by_rule, calls.Arguments([Const(pullbacks.attached), Const(rule), *given]))


@handles(name_of)
def _name_of(s: Specializer, function: Value, /) -> Value:
    """The checks on a user's rule name it, and a second derivative reads them."""
    return cuts.look(s, name_of, calls.Arguments([function]), Type(TEXT, cls=str))
