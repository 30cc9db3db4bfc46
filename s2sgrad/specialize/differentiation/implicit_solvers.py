"""`implicit`, and calls of the solvers that it marks."""

from __future__ import annotations

import functools

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.rules import implicit as rules
from s2sgrad.runtime import implicit
from s2sgrad.runtime.models import plainly
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import containers, functions


@handles(implicit.implicit)
def _implicit(s: Specializer, residual: Value, /) -> Value:
    return s.call(functools.partial, Const(functools.partial), Const(implicit.solution_of), residual)


@handles(implicit.solution_of)
def _solution_of(s: Specializer, residual: Value, solver: Value, /, *args: Value, **named: Value) -> Value:
    """The solver runs out of sight. Only then is the type of its result known, so the rest is a dynamic call."""
    arguments = Arguments([residual, solver, *args], named)
    if not s.is_active(*arguments.values) and not opaque.may_meet_active_globals(s, arguments.values):
        return opaque.call_constant_code(s, implicit.solution_of, arguments)
    shared = {name: value for name, value in named.items() if _takes(s, residual, name)}
    if (left := next((name for name in named.keys() - shared.keys() if s.is_active(named[name])), None)) is not None:
        advice = f"Give the residual a parameter `{left}` too; or if it is only a guess, wrap it in stop_gradient(...)."
        return s.refuse(f"`{left}` depends on a source, and goes to an implicit solver but not to its residual", advice)
    found = s.call(
        plainly, Const(implicit.run_solver), residual, solver, s.tuple_of(args), containers.dict_of(s, named)
    )
    held = Arguments([residual, found, s.tuple_of(args), containers.dict_of(s, shared)])
    return opaque.call_unseen(s, Const(rules.solution), held, is_compiled=True)


def _takes(s: Specializer, residual: Value, name: str) -> bool:
    if callable(known := residual.type.constant):
        return bool(implicit.keywords_of(known, [name]))
    callee = functions.callee_of(s, residual)
    return callee is None or name in callee.code.co_varnames[: callee.code.co_argcount + callee.code.co_kwonlyargcount]
