"""Decide whether a call of a Python function is inlined, or left to be resolved at run time."""

from __future__ import annotations

import inspect
import sys
import types
from collections import defaultdict
from collections.abc import Hashable

from s2sgrad.errors import GENERATED
from s2sgrad.frontend import language
from s2sgrad.frontend.lower import lower_function
from s2sgrad.frontend.reentry import walk
from s2sgrad.frontend.source import SourceUnavailable
from s2sgrad.ir.nodes import UNDEFINED, Region, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, SCALAR, Type, join
from s2sgrad.options import Purpose, Transform
from s2sgrad.rules.define import is_written_out
from s2sgrad.runtime import jacobians, nests, pairs
from s2sgrad.runtime.provenance import (
    HOLDERS,
    in_library,
    is_library,
    is_ours,
    is_plain,
    is_readable,
    package_of,
)
from s2sgrad.runtime.status import STATUS
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.setting import Revised
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee
from s2sgrad.specialize.ops import laziness, opaque
from s2sgrad.specialize.python import functions, generators, recursion

_DEEPEST_INLINING, _DEEPEST_GLUE = 16, 48
_MOST_FOR_TYPES, _MOST_FOR_NOTHING = 600, 100
"""The nodes that a package's code on constants may come to, if it tells the type of its result and if not."""
_TINY = 12
"""The steps of a function that is inlined even where its arguments have no types."""
_SMALL, _BRIEF = 150, 60
"""The steps of a function that may be inlined in itself, and the nodes of one that is inlined outside the budget."""


_COPIED_STEPS = 2500
"""A function is inlined at its first call, and at others until all the copies hold this many steps."""


def call_function(s: Specializer, value: Value, callee: Callee, arguments: Arguments) -> Value:
    """Inline the call if that is possible and affordable."""
    module, code = callee.namespace.get("__name__"), callee.code
    is_rule = is_ours(module) and not code.co_filename.startswith(GENERATED)
    active = s.is_active(value, *arguments.values) or protocol.must_inline(s, code, arguments)
    active = active or opaque.may_meet_active_globals(s, [value, *arguments.values])
    try:
        function = recursion.lowered(s, code, callee.namespace)
    except SourceUnavailable as unavailable:
        if active:
            return s.refuse(unavailable.problem, unavailable.advice, is_certain=True)
        return opaque.call_unseen(s, value, arguments)
    entry = not s.stack
    foreign_package = callee.is_installed and not entry and _package(s) != package_of(module)
    is_guess = s.request.options.purpose is Purpose.CHECK or (s.is_untyped and is_library(module))
    if foreign_package and not is_rule and is_guess:
        return opaque.call_unseen(s, value, arguments)  # what it does with a guess at the arguments tells nothing
    is_glue = s.is_in_installed_code and callee.is_installed
    is_glue_or_method = is_glue or (foreign_package and _is_given_own_object(arguments))
    is_awkward = (
        function.refusals
        or function in s.setting.decisions.of(_Unrewarding)
        or ((function.handles_errors or foreign_package) and not is_glue_or_method)
    )
    if not (active or is_rule or entry) and is_awkward:
        return opaque.call_unseen(s, value, arguments)
    if callee.is_installed and _is_better_with_types(s, value, function, arguments, active=active):
        return opaque.call_unseen(s, value, arguments)
    may_wait = not code.co_flags & inspect.CO_GENERATOR or (laziness.is_crowded(s) and code.co_name != "<genexpr>")
    if is_glue and may_wait and _waits_until_reached(s, function, arguments):
        return opaque.call_unseen(s, value, arguments, result=_result_as_before(s, value, arguments))
    if code.co_flags & inspect.CO_GENERATOR:
        return generators.call(s, value, callee, function, arguments)
    is_brief = is_glue and _may_stay_brief(s, function)
    if (active or s.request.is_native) and not is_brief and recursion.takes_over(s, function, callee, arguments):
        return UNDEFINED
    function = recursion.as_inlined(s, function)
    if not (is_brief or _affordable(s, function, is_rule, module)) or _is_better_apart(s, module, arguments):
        if s.is_taping and protocol.follows_sources(s):
            with s.everything_active():  # it may read a global variable
                return opaque.call_unseen(s, value, arguments)
        return opaque.call_unseen(s, value, arguments, result=_result_as_before(s, value, arguments))
    if active or is_rule or entry:
        result = _inline(s, callee, function, arguments)
        if callee.is_installed and value.type.known is not None and result.type.only(SCALAR):
            s.notes.of(_Results)[value.type.known, *arguments.labels].append((arguments.values, result.type))
        return result
    return _inline_constant_code(s, callee, function, arguments) or opaque.call_unseen(s, value, arguments)


class _Results(defaultdict[Hashable, list[tuple[list[Value], Type]]]):
    """For a package's function that gives a number, and a form of call: the arguments and the result of each copy."""

    def __init__(self) -> None:
        super().__init__(list)


def _result_as_before(s: Specializer, callee: Value, arguments: Arguments) -> Type | None:
    """A formula that is not copied again gives what it gave for numbers of the same types."""
    for before, result in s.notes.of(_Results).get((callee.type.known, *arguments.labels), ()):
        pairs = zip(before, arguments.values, strict=True)
        if result.dtypes and all(not old.type.sites and join(old.type, new.type) == old.type for old, new in pairs):
            return result.widened()
    return None


class _Unrewarding(set[language.Function]):
    """The functions of packages that, on constants, came to too much code or blurred the package's own data."""


def _inline_constant_code(
    s: Specializer, callee: Callee, function: language.Function, arguments: Arguments
) -> Value | None:
    """Nothing in it depends on a source, so it may be any Python at all. It is inlined only for its types."""
    diagnostics, results, was_tentative, s.is_tentative = len(s.diagnostics), [], s.is_tentative, True
    attempt = s.capture(lambda: results.append(_inline(s, callee, function, arguments)))
    s.is_tentative = was_tentative
    is_vague = any(result.type.may_be(ANY | FOREIGN) and result.type.cls is None for result in results)
    most = _MOST_FOR_NOTHING if is_vague else _MOST_FOR_TYPES
    stores = [op for op in Region(tuple(attempt.nodes)).ops() if op.rule is Role.STORE]
    fills_a_cache = any(site.is_packages for op in stores for site in op.effects.writes)
    if callee.is_installed and (fills_a_cache or (not was_tentative and s.notes.of(_Costs)[function] > most)):
        s.setting.decisions.of(_Unrewarding).add(function)
        raise Revised
    if len(s.diagnostics) > diagnostics:
        del s.diagnostics[diagnostics:]
        return None
    s.splice(attempt)
    return results[0]


def _is_better_with_types(
    s: Specializer, value: Value, function: language.Function, arguments: Arguments, *, active: bool
) -> bool:
    """Whether a package's function is better called than inlined.

    Each op on a value of unknown type is a call at run time, where one for the whole function would do. That call may
    then show that nothing depends on a source, and the function runs as it is.
    """
    if (
        s.is_untyped
        or s.is_taping
        or s.backward
        or value in s.virtuals
        or function.code.co_flags & inspect.CO_GENERATOR
    ):
        return False
    if not s.stack:
        is_constant = s.request.nested and not (active or s.globals_active or s.request.unit.has_active_globals)
        return is_constant and opaque.stays_in_packages(s.heap, [value, *arguments.values])
    is_untold = any(each.type.may_be(ANY) for each in arguments.values)
    return is_untold and function.size > _TINY and not laziness.holds_own_object(s, arguments.values)


def _waits_until_reached(s: Specializer, function: language.Function, arguments: Arguments) -> bool:
    if not laziness.is_on(s):
        return False
    is_cheap = s.conditions > (s.frame.installed_since or 0) and not laziness.holds_own_object(s, arguments.values)
    return laziness.waits(s, s.notes.of(_Costs).get(function, function.size), is_cheap_to_leave=is_cheap)


class _Costs(dict[language.Function, int]):
    """How many nodes the last copy of each function came to."""


def _inline(s: Specializer, callee: Callee, function: language.Function, arguments: Arguments) -> Value:
    before = s.added
    if not is_ours(module := callee.namespace.get("__name__")):
        STATUS.say(f"{module}.{callee.code.co_qualname}")
    try:
        return functions.inline(s, callee, function, arguments)
    finally:
        s.notes.of(_Costs)[function] = s.added - before


def _may_stay_brief(s: Specializer, function: language.Function) -> bool:
    """The helpers of a library mostly fold to a few ops, and those that recur on a rank or a nest soon stop."""
    recursions = len({frame for frame in s.stack if frame.function.code is function.code})
    if recursions > (2 if function.size < _SMALL else 0) or len(s.stack) > _DEEPEST_GLUE:
        return False
    return s.notes.of(_Costs).get(function, 0) <= _BRIEF and not recursion.is_looped(s, function)


def _is_given_own_object(arguments: Arguments) -> bool:
    """Whether it is a method of an object that was made in sight, whose fields would otherwise lose their types."""
    sites = arguments.positional[0].type.sites if arguments.positional else ()
    return any(not (site.is_external or site.escaped or in_library(site.cls or object)) for site in sites)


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
        is_for_kernel = s.request.ends_in_kernels and any(frame.is_generated for frame in s.stack)
        is_for_kernel |= s.request.options.transform is Transform.PLAIN and is_ours(module, "runtime.solvers")
        return not s.stack or fills_an_object or is_for_kernel or s.is_active(*arguments.values)
    return not is_library(module) or function.__code__.co_filename.startswith(GENERATED) or _is_own_helper(s, function)


def _is_own_helper(s: Specializer, function: types.FunctionType) -> bool:
    """Whether it is a method of a plain class, or a private function of the library that is being read."""
    module = function.__globals__.get("__name__") or ""
    owner = getattr(sys.modules.get(module), function.__qualname__.partition(".")[0], None)
    if module in ("collections", "collections.abc", "inspect"):
        return isinstance(owner, type) and is_plain(owner)
    if module in HOLDERS:
        return True
    is_support = not {"_lib", "_external"}.isdisjoint(module.split("."))
    is_private = function.__name__.startswith("_") or is_support or "." in function.__qualname__
    return is_private and is_readable(module) and _package(s) == package_of(module)


def _is_formula(helper: types.FunctionType, arguments: Arguments) -> bool:
    """Whether it is the slope of a special function at some numbers, with no branch."""
    if not (is_ours(helper.__module__, "runtime.scipy") and all(value.type.only(SCALAR) for value in arguments.values)):
        return False
    steps = walk([lower_function(helper.__code__, helper.__globals__).body])
    return not any(
        isinstance(step, (language.Branch, language.For, language.While, language.Attempt)) for step in steps
    )
