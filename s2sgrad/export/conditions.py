"""Pick the conditions of a guard that an export must check.

A guard also watches the user's code, so as to compile again when that changes. An export has the code built in, and
keeps only what the guard asks of the arguments and of the data that it still reads.
"""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from s2sgrad.export import addresses
from s2sgrad.export.values import Values
from s2sgrad.guards import terms
from s2sgrad.guards.parts import ABSENT
from s2sgrad.guards.terms import Term
from s2sgrad.runtime.provenance import is_ours


def must_be_checked(condition: Term, values: Values) -> bool:
    """Whether it is about an argument, or about data that may differ from one call of the export to the next."""
    inside = list(condition.walk())
    if any(isinstance(term, terms.OnCode) for term in inside):
        return False
    if any(isinstance(term, terms.Argument) for term in inside):
        return True
    called = {term.function for term in inside if isinstance(term, terms.Call)}
    objects = [term.value for term in inside if isinstance(term, terms.Constant) and term not in called]
    for variable in (term for term in inside if isinstance(term, terms.Outer)):
        home, value = variable.home.value, value_of(variable)
        is_shared = addresses.module_of(home) is not None if isinstance(home, dict) else values.is_live(home)
        is_code = isinstance(value, types.ModuleType) or (callable(value) and any(each is value for each in objects))
        if is_code or value is ABSENT or any(_is_users_code(each) for each in objects if each is not home):
            return False
        if not is_shared:
            values.frozen[variable.name] = None
        return is_shared or values.are_written
    data = list(filter(_is_mutable_data, objects))
    may_change = values.are_written or all(map(values.is_live, data))
    return bool(data) and may_change and not any(map(_is_users_code, objects))


def value_of(variable: terms.Outer) -> Any:
    home = variable.home.value
    return home.get(variable.name, ABSENT) if isinstance(home, dict) else getattr(home, variable.name, ABSENT)


def _is_mutable_data(value: Any) -> bool:
    """Whether a value is data that may change, such as the object whose method is differentiated, or a default
    array.
    """
    if isinstance(value, (type, types.FunctionType, types.ModuleType, np.dtype, str, int, tuple, frozenset)):
        return False
    return value is not None and value is not ABSENT and not is_ours(type(value).__module__)


def _is_users_code(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return not is_ours(value.__module__)
    return isinstance(value, types.CodeType) or (type(value) is dict and "__builtins__" in value)
