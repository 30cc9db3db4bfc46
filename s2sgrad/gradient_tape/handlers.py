"""Tapes, variables and `on_gradient`: the public names, and what generated code calls in their place."""

from __future__ import annotations

from s2sgrad.gradient_tape import recording, variables
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ANY, FOREIGN, NONE, NUMBER, Type
from s2sgrad.runtime.gradient_tape import GradientTape, check_target, on_gradient, through_callback
from s2sgrad.runtime.variables import Module, Variable, anchor_of, read, value_of
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, opaque


@handles(GradientTape)
def _tape(s: Specializer, *args: Value, **named: Value) -> Value:
    return recording.construct(s, Arguments(list(args), named))


@handles(Variable)
def _variable(s: Specializer, value: Value, trainable: Value | None = None, name: Value | None = None) -> Value:
    return variables.construct(s, value, trainable, name)


@handles(check_target)
def _check_target(s: Specializer, target: Value, cotangent: Value) -> Value:
    return opaque.look(s, check_target, Arguments([target, cotangent]), Type(NONE), observable=True)


@handles(on_gradient)
def _on_gradient(s: Specializer, x: Value, callback: Value) -> Value:
    return variables.on_gradient(s, x, callback)


@handles(through_callback)
def _through_callback(s: Specializer, d: Value, callback: Value) -> Value:
    return variables.through_callback(s, d, callback)


@handles(value_of)
def _value_of(s: Specializer, operand: Value) -> Value:
    if kinds.is_dynamic(s, operand.type) and operand.type.may_be(ANY | FOREIGN):
        return opaque.call_unseen(s, Const(value_of), Arguments([operand]))
    return variables.value_of(s, operand)


@handles(read)
def _read(s: Specializer, anchor: Value, variable: Value) -> Value:
    return _value_of(s, variable)


@handles(anchor_of)
def _anchor_of(s: Specializer, leaf: Value) -> Value | None:
    if kinds.is_variable(leaf.type):
        return variables.anchor(s, leaf)
    return leaf if leaf.type.only(NUMBER | NONE) else None


for _name in ("variables", "trainable_variables"):
    handles(vars(Module)[_name].fget)(lambda s, module, *, _name=_name: variables.gather(s, _name, module))
