"""Read the Python of NumPy, SciPy and the standard library where it has no rule, and a gradient needs one.

y = stats.skew(x)     at first an op with no rule; if `y` reaches the target, the function is specialised again,
                      with the call inlined
"""

from __future__ import annotations

import contextlib
import inspect
import types
from typing import Any

import numpy as np

from s2sgrad.errors import Diagnostic
from s2sgrad.frontend import language
from s2sgrad.frontend.source import SourceUnavailable, find_definition
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import INERT, NUMBER, TAINTED, Type
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import nests, python
from s2sgrad.runtime.provenance import HOLDERS, is_installed, is_plain, is_readable, name_of
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import statistics
from s2sgrad.specialize.ops import kinds, needs, opaque
from s2sgrad.specialize.python import functions, generators, inlining, objects

_SOLVERS = ("scipy.optimize", "scipy.sparse.linalg")
_CONTROLS = frozenset({"x0", "bounds", "maxiter", "max_iter", "tol", "rtol", "xtol", "ftol", "fun", "func", "f"})
"""The parameters by which an iterative solver is known. The slope of its steps is not that of its solution."""
_DISPATCHER = type(np.sum)
_MANAGER = contextlib.contextmanager(iter).__code__


def _python_behind(function: Any) -> types.FunctionType | type | None:
    found = function.__func__ if isinstance(function, types.MethodType) else function
    found = inspect.unwrap(found) if isinstance(found, _DISPATCHER) else found
    if isinstance(found, type):
        return found if is_plain(found) and is_readable(found.__module__) else None
    if not isinstance(found, types.FunctionType) or not is_readable(found.__globals__.get("__name__")):
        return None
    try:
        find_definition(found.__code__, found.__globals__)
    except SourceUnavailable:
        return None
    is_solver = found.__module__.startswith(_SOLVERS) and not _CONTROLS.isdisjoint(inspect.signature(found).parameters)
    return None if is_solver else found


@handles(protocol.intercept_call)
def _call_only_to_stop(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """`stop_gradient(package.function(x))` runs that function as it is, whatever is in it."""
    if not isinstance(function, types.FunctionType) or s.is_in_installed_code or not _is_stopped_at_once(s):
        return None
    active = [value for value in arguments.values if s.is_active(value)]
    if not is_installed(function.__globals__) or not active or not all(value.type.only(NUMBER) for value in active):
        return None
    s.heap.escape(*(value.type for value in arguments.values if value not in active))
    s.heap.note(s.heap, "clobbered")
    seen = Effects(reads=frozenset(s.heap.reachable(value.type for value in active)), raises=True, observable=True)
    watch = s.emit(nests.Watch, active, Type(INERT), effects=seen)
    made = Type(TAINTED, active=True)
    result = s.emit(function, arguments.values, made, labels=arguments.labels, effects=seen, rule=Role.TAINT)
    s.emit_many(python.check_unchanged, [watch, Const(name_of(function))], [], effects=seen)
    return result


def _is_stopped_at_once(s: Specializer) -> bool:
    """Whether the call that the user's frame has begun is the argument of `stop_gradient`."""
    if not s.stack or s.frame.is_rule or s.frame.line is None or s.frame.call is None:
        return False
    given, target = s.frame.temporaries, s.frame.call.target
    calls = (step for step in s.frame.line.body if isinstance(step, language.Call) and [*step.args] == [target])
    callees = [given.get(step.callee) for step in calls if isinstance(step.callee, language.Temporary)]
    return any(callee is not None and callee.type.constant is nests.stop_gradient for callee in callees)


def in_place_of_a_rule(s: Specializer, function: Any, arguments: Arguments, missing: Diagnostic) -> Value | None:
    """The result of the call, unless it stays an op with no rule."""
    if getattr(function, "__code__", None) is _MANAGER and inspect.isgeneratorfunction(function.__wrapped__):
        return generators.as_manager(s, function.__wrapped__, arguments) if needs.is_needed(s, missing) else None
    code = None if REGISTRY.refusal(function) else _python_behind(function)
    if code is None or (code.__module__ not in HOLDERS and any(kinds.model_in(each.type) for each in arguments.values)):
        return None  # a model stands for the public face of its object alone
    if REGISTRY.find(function) and not s.is_in_installed_code:
        return None  # the user can call it in a form that its rule takes
    if s.is_untyped:
        return opaque.call_unseen(s, Const(function), arguments)
    is_within_library = s.is_in_installed_code and s.frame.is_library
    if not (is_within_library or needs.is_needed(s, missing)):
        return None
    if isinstance(code, type):
        return objects.construct(s, code, arguments)
    given = arguments.after(Const(function.__self__)) if isinstance(function, types.MethodType) else arguments
    formula = statistics.without_policy(s, code, given)
    return formula or inlining.call_function(s, Const(code), functions.callee_of_constant(s, code), given)
