"""Calls of library code that the compiler does not read.

On constants, such a call runs as it is, and is assumed to do its worst. If an argument depends on a source, either the
callee and its types are found at run time and compiled then, or the op has no rule.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ANY, BOOL, FOREIGN, NOTHING, NUMBER, OBJECT, TAINTED, TEXT, Type
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime.provenance import in_library, is_plain, package_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import missing_rules, models, mutation, pandas, sparse
from s2sgrad.specialize.ops import kinds, library_facts, numeric, opaque, polymorphism, text
from s2sgrad.specialize.ops.library_facts import module_of

_SET_TESTS = tuple(map(syntax.Method, ("issubset", "issuperset", "isdisjoint")))
_PATCHERS = ("importlib", "runpy", "unittest")
"""These libraries assign the user's globals."""


@handles(protocol.call_library)
def _call_library(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    *,
    writes: bool = False,
    form: bool = False,
    numeric: bool = False,
) -> Value:
    if mutation.is_c_function(function):  # it has no hash, which passes ask of the function of an op
        function, arguments = operator.call, arguments.after(Const(function))
    values = arguments.values
    if s.backward:
        return _call_in_rule(s, function, arguments)
    is_syntax = (
        isinstance(function, (syntax.Method, syntax.Attribute))
        or module_of(function) == "_operator"
        or function is setattr
        or function is abs
        or key_of(function) == key_of(np.add.at)
    )
    for position, value in enumerate(values[:2] if is_syntax else ()):
        if by_cases := polymorphism.by_cases(s, value, partial(_call_with, s, function, arguments, position)):
            return by_cases
    writes = (writes or not mutation.only_reads(function, arguments)) and not models.only_reads(function, arguments)
    if not s.is_active(*values):
        return _call_inactive(s, function, arguments, writes)
    receiver = values[0].type
    if isinstance(function, syntax.Method) and function in _SET_TESTS and receiver.cls in (set, frozenset):
        return opaque.look(s, function, arguments, BOOL)
    if not any(value.type.may_be(TAINTED) for value in values):
        if (modelled := models.call_modelled(s, function, arguments)) is not None:
            return modelled
        unsure = any(kinds.is_dynamic(s, value.type) for value in values) and (
            is_syntax or numeric or any(v.type.may_be(ANY) and v.type.active for v in values)
        )
        if isinstance(function, (syntax.Method, syntax.Attribute)):
            unsure = kinds.is_dynamic(s, receiver)
        unsure |= bool(s.stack) and not form and _only_seem_active(s, values)
        unsure = unsure and not (s.stack and missing_rules.waits_for_need(s, function, arguments))
        unclassed = any(value.type.may_be(FOREIGN) and value.type.cls is None for value in values[:2])
        if (unsure or (is_syntax and unclassed)) and not (form and not unsure):
            for site in receiver.sites if writes and module_of(function) == "_operator" else ():
                s.heap.note(site, "escaped")  # even a package's data, which otherwise stays constant
            return opaque.call_unseen(
                s, Const(function), arguments, numeric=numeric and not is_syntax, is_syntax=is_syntax or numeric
            )
    if library_facts.is_sink(function, receiver):
        return _call_inactive(s, function, arguments, False, keeps=False)
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    is_on_text = all(value.type.only(TEXT) for value in values if s.is_active(value))
    if is_on_text and s.is_for_installed_code and not is_error:
        return text.passed_through(s, function, arguments)
    return missing_rules.call_without_rule(s, function, arguments, writes, form)


def _only_seem_active(s: Specializer, values: list[Value]) -> bool:
    """Whether they count as active only because unseen code has had them, has filled them or has made them."""
    active = [value.type for value in values if s.is_active(value)]
    sites = list(s.heap.reachable(active))
    contents = [each for site in sites for each in (*site.fields.values(), site.rest or NOTHING)]
    is_seen = any(site.cls is np.ndarray and site.active and not site.escaped for site in sites)
    is_seen |= any(each.active and not each.may_be(ANY) for each in (*active, *contents))
    is_blurred = any(site.escaped for site in sites)
    return is_blurred and not is_seen and not any(each.only(NUMBER) for each in active)


def _call_with(s: Specializer, function: Any, arguments: Arguments, position: int, value: Value) -> Value:
    values = arguments.values
    return calls.call_known(s, function, arguments.with_values([*values[:position], value, *values[position + 1 :]]))


def _call_in_rule(s: Specializer, function: Any, arguments: Arguments) -> Value:
    found = numeric.infer(s, function, arguments, None)
    known = isinstance(found, Type)
    viewed = [site for value in arguments.values for site in array_sites(value.type)]
    return numeric.emit(s, function, arguments, [found if known else result_types.UNKNOWN_NUMBER], view_of=viewed)[0]


def _call_inactive(s: Specializer, function: Any, arguments: Arguments, writes: bool, keeps: bool = True) -> Value:
    values, receiver = arguments.values, arguments.values[0].type if arguments.values else Type(0)
    own_class = isinstance(function, type) and not in_library(function) and not issubclass(function, BaseException)
    patches = package_of(module_of(function)) in _PATCHERS
    writes_unknown = writes and any(value.type.may_be(ANY) for value in values)
    if keeps and (own_class or patches or writes_unknown or opaque.runs_unseen_code(s, values)):
        return opaque.call_unseen(s, Const(function), arguments)
    reached = frozenset(s.heap.reachable(value.type for value in values))
    draw = library_facts.scratch_draw(function, arguments)
    if draw is not None and (not writes or module_of(draw) in ("random", "_random")):
        given = arguments.rest if isinstance(function, syntax.Method) else arguments
        if isinstance(drawn := numeric.infer(s, draw, given, None), Type):
            return numeric.emit(s, function, arguments, [drawn], raises=True, observable=True)[0]
    changed = mutation.changed_sites(s, function, arguments) if writes else frozenset()
    if writes:
        s.heap.escape(*(Type(OBJECT, sites=frozenset({p})) for p in changed if p.cls not in (None, np.ndarray)))
        for site in [site for site in receiver.sites if site.cls is None and receiver.only(FOREIGN)]:
            for value in values[1:]:
                s.heap.store(Type(OBJECT, sites=frozenset({site})), EVERY, value.type)
    made = (
        function
        if isinstance(function, type)
        and not is_plain(function)
        and not issubclass(function, (np.generic, np.ndarray, float, int, complex))
        else None
    )
    made = models.model_given(s, function, arguments) or made
    result = opaque.foreign(
        s, () if draw is not None or not keeps else values, library_facts.result_class(function) or made
    )
    if function == syntax.Method("__exit__") and issubclass(receiver.cls or object, library_facts.NEVER_SUPPRESS):
        result = Const(None).type
    pure = isinstance(function, syntax.Attribute) or (not writes and module_of(function) == "_operator")
    effects = Effects(reads=reached, writes=s.heap.write(changed), raises=True, observable=not pure)
    result, effects = sparse.on_constants(s, function, arguments, result, effects)
    result = pandas.on_constants(s, function, arguments, result)
    return s.emit(function, values, result, labels=arguments.labels, effects=effects)
