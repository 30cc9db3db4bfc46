"""What an op does, in the user's terms, for the report on a loop that stays in Python."""

from __future__ import annotations

import operator
from typing import Any

from s2sgrad.backends.numba.lower.elementwise import OTHER_FORM
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Role
from s2sgrad.runtime.provenance import package_of


def is_of_numpy(op: Op) -> bool:
    return package_of(getattr(op.function, "__module__", None) or type(op.function).__module__) == "numpy"


def describe(op: Op) -> str:
    function: Any = op.function
    if isinstance(function, syntax.Scoped):
        return f"{'assigns' if op.args else 'reads'} `{function.name}`, which may change while it runs"
    if op.rule in (Role.LOAD, Role.STORE, Role.ENTRY) or function in (syntax.make_list, syntax.make_dict):
        return "uses a list, a dict or an object"
    if isinstance(function, syntax.Attribute):
        return f"reads `.{function.name}`"
    if isinstance(function, syntax.Method):
        return f"calls `.{function.name}()`"
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None) or ""
    if name is None or function is operator.call or module.startswith(("s2sgrad", "_operator")):
        on_arrays = not op.effects.observable and any(value.type.rank for value in (*op.args, *op.results))
        return OTHER_FORM if on_arrays else "calls a function that only Python can run"
    return f"calls `{name}`"
