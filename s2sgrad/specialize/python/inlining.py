"""Decide whether a call of a Python function is inlined, or left to be resolved at run time."""

from __future__ import annotations

import inspect
import types

from s2sgrad.errors import GENERATED
from s2sgrad.frontend import language
from s2sgrad.frontend.lower import lower_function
from s2sgrad.frontend.reentry import walk
from s2sgrad.frontend.source import SourceUnavailable
from s2sgrad.ir.nodes import UNDEFINED, Value
from s2sgrad.ir.types import ANY, ARRAY, SCALAR
from s2sgrad.rules.define import is_written_out
from s2sgrad.runtime import jacobians, nests, pairs
from s2sgrad.runtime.provenance import is_library, is_ours, package_of
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import functions, generators, recursion

_DEEPEST_INLINING = 16


_COPIED_STEPS = 2500
"""A function is inlined at its first call, and at others until all the copies hold this many steps."""


def call_function(s: Specializer, value: Value, callee: Callee, arguments: Arguments) -> Value:
    """Inline the call if that is possible and affordable."""
    module, code = callee.namespace.get("__name__"), callee.code
    is_rule = is_ours(module) and not code.co_filename.startswith(GENERATED)
    active = s.globals_active or s.is_active(value, *arguments.values) or protocol.must_inline(s, code, arguments)
    try:
        function = recursion.lowered(s, code, callee.namespace)
    except SourceUnavailable as unavailable:
        if active:
            return s.refuse(unavailable.problem, unavailable.advice, is_certain=True)
        return opaque.call_unseen(s, value, arguments)
    entry = not s.stack
    foreign_package = "site-packages" in code.co_filename and not entry and _package(s) != package_of(module)
    if not (active or is_rule or entry) and (function.refusals or function.handles_errors or foreign_package):
        return opaque.call_unseen(s, value, arguments)
    if code.co_flags & inspect.CO_GENERATOR:
        return generators.call(s, value, callee, function, arguments)
    if (active or s.request.is_native) and recursion.takes_over(s, function, callee, arguments):
        return UNDEFINED
    function = recursion.as_inlined(s, function)
    if not _affordable(s, function, is_rule, module) or _is_better_apart(s, module, arguments):
        if s.is_taping and protocol.follows_sources(s):
            with s.everything_active():  # it may read a global variable
                return opaque.call_unseen(s, value, arguments)
        return opaque.call_unseen(s, value, arguments)
    if active or is_rule or entry:
        return functions.inline(s, callee, function, arguments)
    diagnostics, results = len(s.diagnostics), []
    attempt = s.capture(lambda: results.append(functions.inline(s, callee, function, arguments)))
    if len(s.diagnostics) > diagnostics:  # nothing in it depends on a source, so it may be any Python at all
        del s.diagnostics[diagnostics:]
        return opaque.call_unseen(s, value, arguments)
    s.splice(attempt)
    return results[0]


def _package(s: Specializer) -> str:
    return next((package_of(frame.namespace.get("__name__")) for frame in reversed(s.stack) if not frame.is_rule), "")


def _is_better_apart(s: Specializer, module: str | None, arguments: Arguments) -> bool:
    """Our own helpers branch on types, and shrink to a few lines once a call at run time has shown those."""
    if not s.stack or not is_ours(module, "runtime"):
        return False
    walks_nests = module in (nests.__name__, pairs.__name__, jacobians.__name__)
    walks_nests &= not any(value.type.kinds == ARRAY for value in arguments.values) or module != jacobians.__name__
    return any(value.type.may_be(ANY) for value in arguments.values) or (walks_nests and not s.request.nested)


def _affordable(s: Specializer, function: language.Function, is_rule: bool, module: str | None) -> bool:
    recursions = len({frame for frame in s.stack if frame.function.code is function.code})
    if is_rule:
        return recursions < (1 if is_ours(module, "runtime") else 6)
    if (
        recursions
        or len(s.stack) > 4 * _DEEPEST_INLINING
        or sum(not frame.is_rule for frame in set(s.stack)) > _DEEPEST_INLINING
    ):
        return False
    inlined, point = s.setting.inlined, s.point("inlined")
    copied = sum((len(points) - 1) * each.size for each, points in inlined.items())
    if function not in inlined or copied < (_COPIED_STEPS // 50 if s.request.nested else _COPIED_STEPS):
        inlined.setdefault(function, set()).add(point)
    return point in inlined[function]


def is_read(s: Specializer, function: types.FunctionType, arguments: Arguments) -> bool:
    """Whether the compiler reads its source. Rules call `s2sgrad.runtime` as it is; other code differentiates it."""
    module = function.__globals__.get("__name__") or ""
    if is_ours(module, "runtime") and not function.__code__.co_filename.startswith(GENERATED):
        if s.backward:
            return bool(s.request.is_native and s.loop_depth) and (
                is_written_out(function) or _is_formula(function, arguments)
            )
        fills_an_object = function.__name__ == "__init__"
        return not s.stack or fills_an_object or s.is_active(*arguments.values)
    return not is_library(module) or function.__code__.co_filename.startswith(GENERATED)


def _is_formula(helper: types.FunctionType, arguments: Arguments) -> bool:
    """Whether it is the slope of a special function at some numbers, with no branch."""
    if not (is_ours(helper.__module__, "runtime.scipy") and all(value.type.only(SCALAR) for value in arguments.values)):
        return False
    steps = walk([lower_function(helper.__code__, helper.__globals__).body])
    return not any(
        isinstance(step, (language.Branch, language.For, language.While, language.Attempt)) for step in steps
    )
