"""Calls on a library's objects, where `rules.models` or the registry says what they mean."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import FOREIGN, INERT, SCALAR, Type
from s2sgrad.rules.models import KINDS_GIVEN, MODELS, Model, model_of
from s2sgrad.rules.registry import REGISTRY, key_of
from s2sgrad.runtime import labels
from s2sgrad.specialize.core import calls
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import pandas, sparse
from s2sgrad.specialize.ops import kinds
from s2sgrad.specialize.ops.library_facts import module_of
from s2sgrad.specialize.python import classes

_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul", "pow", "imul")
_OPERATORS = {id(getattr(operator, name)): name for name in _ARITHMETIC}
_OPERATORS |= {id(getattr(operator, f"i{name}")): name for name in ("add", "sub")}  # no model does these in place
_PROTOCOLS = {id(operator.call): "__call__", id(operator.getitem): "__getitem__"}
_PROTOCOLS |= dict.fromkeys(map(id, (np.asarray, np.array)), "__array__")


def call_modelled(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A method or an operator of a library's object, given something that depends on a source."""
    if not arguments.positional:
        return None
    first, last = arguments.positional[0], arguments.positional[-1]
    is_syntax = isinstance(function, syntax.Method) or module_of(function) == "_operator"
    if is_syntax and (result := sparse.call_on_unfollowed(s, function, arguments)) is not None:
        return result
    if (result := pandas.call_subscript(s, function, arguments)) is not None:
        return result
    if (name := _OPERATORS.get(id(function))) is not None:
        result = _call_method(s, f"__{name}__", arguments)
        if (
            result is None and kinds.model_in(last.type) is not None
        ):  # a list would repeat, where an array multiplies it
            return _call_method(s, f"__r{name}__", Arguments([last, first]))
        return result
    name = function.name if isinstance(function, syntax.Method) else _PROTOCOLS.get(id(function))
    return None if name is None else _call_method(s, name, arguments)


def _call_method(s: Specializer, name: str, arguments: Arguments) -> Value | None:
    receiver = arguments.positional[0].type
    if (model := kinds.model_in(receiver)) is not None:
        method = class_attribute(model, name)
        return None if method is ABSENT else calls.call_known(s, method, arguments)
    if name == "__array__" and (method := classes.special_method(s, arguments.positional[0], name)) is not None:
        return calls.call_known(s, method, arguments)
    cls = receiver.cls if receiver.only(FOREIGN | INERT) else receiver.object_class
    base = next((base for base in (cls or object).__mro__ if REGISTRY.find((base, name))), None)
    return None if base is None else calls.call_known(s, (base, name), arguments)


def only_reads(function: Any, arguments: Arguments) -> bool:
    """Whether it is a method of a modelled object that leaves it, and the other arguments, as they are."""
    model = kinds.model_in(arguments.positional[0].type) if arguments.positional else None
    if model is None or model.kind in labels.KINDS or "out" in arguments.named:
        return False
    return function is operator.call or (isinstance(function, syntax.Method) and function.name not in model.mutators)


def model_given(s: Specializer, function: Any, arguments: Arguments) -> type[Model] | None:
    """The model of what an op makes of constants."""
    if isinstance(function, type):
        return model_of(function)
    name = _OPERATORS.get(id(function))
    if name and (model := kinds.model_in(arguments.values[0].type)) and model.is_algebra:
        other = arguments.values[1].type
        return model if other.only(SCALAR) or (name != "truediv" and kinds.model_in(other) is model) else None
    if (kind_given := KINDS_GIVEN.get(key_of(function))) is None:
        return None
    described = arguments.with_values(
        [_with_kinds(result_types.describe(s.heap, each.type)) for each in arguments.values]
    )
    try:
        return MODELS.get(kind_given(*described.positional, **described.named) or "")
    except TypeError:  # the call itself will raise it
        return None


def _with_kinds(described: Any) -> Any:
    if isinstance(described, tuple):
        return tuple(map(_with_kinds, described))
    if isinstance(described, result_types.Many):
        return (_with_kinds(described.item),)
    model = kinds.model_in(described) if isinstance(described, Type) else None
    return described if model is None else model.kind
