"""The two things in `scipy.stats` that cannot be read like the rest.

Its results are tuples with further attributes, whose methods have no source. And its decorator for axes and missing
values works out shapes in arrays, which hides every rank. So the formula inside that is read alone, and the whole is
run beside it to check that the decorator had nothing to do.
"""

from __future__ import annotations

import inspect
import types
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import NONE, Type
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.scipy import statistics
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import containers, functions, inlining

_POLICIES = frozenset({"_no_deco", "axis", "keepdims", "nan_policy"})
"""The parameters that the decorator adds."""


def without_policy(s: Specializer, function: types.FunctionType, arguments: Arguments) -> Value | None:
    formula = getattr(function, "__wrapped__", None)
    if "_no_deco" not in (function.__kwdefaults__ or ()) or not isinstance(formula, types.FunctionType):
        return None
    signature = inspect.signature(formula)
    own = {
        name: value for name, value in arguments.named.items() if name not in _POLICIES - signature.parameters.keys()
    }
    samples = [s.call(np.atleast_1d, each) if each.type.rank == 0 else each for each in arguments.positional[:1]]
    if not (given := Arguments([*samples, *arguments.positional[1:]], own)).fit(signature):
        return None
    result = inlining.call_function(s, Const(formula), functions.callee_of_constant(s, formula), given)
    if "_no_deco" not in arguments.named:
        checked = Arguments([result, Const(function), *arguments.positional], arguments.named)
        opaque.look(s, statistics.check_policy_idle, checked, Type(NONE), observable=True)
    return result


def _is_result(cls: Any) -> bool:
    return isinstance(cls, type) and is_namedtuple(cls) and hasattr(cls, "_extra_fields")


@handles(AnyOf(types.FunctionType), first=True)
def _call_within_scipy(s: Specializer, function: types.FunctionType, arguments: Arguments) -> Value | None:
    if not (s.is_in_installed_code and s.frame.is_library):
        return None
    if function.__name__ == "_axis_nan_policy_factory" and s.may_put_off_errors:
        return s.refuse("the sample is empty, or its missing values are left out", "Take them out before the call.")
    return without_policy(s, function, arguments)


@handles(AnyOf(types.FunctionType), first=True)
def _call_method_of_result(s: Specializer, method: types.FunctionType, arguments: Arguments) -> Value | None:
    if not str(method.__globals__.get("__name__")).startswith("namedtuple_") or not arguments.positional:
        return None
    receiver, name = arguments.positional[0], method.__code__.co_name
    cls: Any = receiver.type.object_class or receiver.type.constant
    given = arguments.bind(inspect.signature(method)) if _is_result(cls) else None
    if given is None:
        return None
    if name == "__new__":
        return s.call(python.new_tuple, receiver, *(given[field] for field in cls._fields))
    if name == "__setattr__":
        return _set_extra(s, *arguments.positional)
    for field in cls._extra_fields:
        _set_extra(s, receiver, Const(field), arguments.named[field])
    return Const(None)


@handles(statistics.set_extra)
def _set_extra(s: Specializer, result: Value, name: Value, value: Value) -> Value:
    return containers.store(s, result, Const(Field(name.type.constant)), value, statistics.set_extra)


@handles(protocol.get_member)
def _get_extra(s: Specializer, receiver: Value, name: str) -> Value | None:
    cls: Any = receiver.type.object_class
    return containers.load(s, receiver, Const(Field(name))) if _is_result(cls) and name in cls._extra_fields else None
