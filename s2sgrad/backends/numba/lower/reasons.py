"""What an op does, in the user's terms, for the report on a loop that stays in Python."""

from __future__ import annotations

import operator
from typing import Any

from s2sgrad.backends.numba.lower.elementwise import OTHER_FORM
from s2sgrad.backends.numba.runtime.callbacks import step
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Role, Value
from s2sgrad.runtime.provenance import Resolver, package_of


def is_of_numpy(op: Op) -> bool:
    return package_of(getattr(op.function, "__module__", None) or type(op.function).__module__) == "numpy"


def describe(op: Op) -> str:
    function: Any = op.function
    if isinstance(function, syntax.Scoped):
        return f"{'assigns' if op.args else 'reads'} `{function.name}`, which may change while it runs"
    if op.rule in (Role.LOAD, Role.STORE, Role.ENTRY) or function in (syntax.make_list, syntax.make_dict):
        return _of_holder(op.args[0] if isinstance(op.rule, Role) else op.result)
    if isinstance(function, syntax.Attribute):
        return f"reads `.{function.name}`"
    if isinstance(function, syntax.Method):
        return f"calls `.{function.name}()`"
    if function is step:
        return "runs over an iterator that only Python can step"
    if op.rule is Role.CALL or isinstance(function, Resolver):
        return "makes a call whose types are known only at run time"
    if function is operator.call:
        callee = getattr(op.args[0].type.constant, "__name__", None) or op.args[0].name
        return f"calls {f'`{callee}`' if callee else 'a function'}, which only Python can run"
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None) or ""
    if name is None or module.startswith(("s2sgrad", "_operator")):
        on_arrays = not op.effects.observable and any(value.type.rank for value in (*op.args, *op.results))
        return OTHER_FORM if on_arrays else "calls a function that only Python can run"
    return f"calls `{name}`"


def in_other_form(op: Op, reason: str) -> str:
    """Name the function, if that is all that a reason lacks."""
    named = describe(op)
    is_vague = reason.startswith(OTHER_FORM) and named.startswith("calls `")
    return f"{named} in a form that is not compiled{reason.removeprefix(OTHER_FORM)}" if is_vague else reason


def _of_holder(holder: Value) -> str:
    classes = sorted({site.cls.__name__ for site in holder.type.sites if site.cls is not None})
    named = f"`{holder.name}`" if holder.name else f"a `{classes[0]}`" if classes else "an object"
    if any(site.escaped for site in holder.type.sites):
        return f"uses {named}, which is also given to code that is not compiled"
    return f"uses {named}, a list, a dict or an object that only Python can hold here"
