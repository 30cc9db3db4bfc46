"""Calls of ops that the user gave a rule, or declared to have no gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import FOREIGN, Type
from s2sgrad.rules.registry import Custom, Entry, NonDifferentiable
from s2sgrad.runtime import nests, pairs
from s2sgrad.runtime.provenance import name_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import missing_rules
from s2sgrad.specialize.numpy import canonicalize
from s2sgrad.specialize.ops import numeric, opaque


def _call_custom(s: Specializer, entry: Custom, arguments: Arguments) -> Value:
    function = entry.op
    if (written := canonicalize.call_with_out(s, function, arguments)) is not None:
        return written
    if not s.is_active(*arguments.values):
        return numeric.call_ufunc(s, function, arguments, None) or protocol.call_library(s, function, arguments)
    rule = entry.tangent if s.request.forward else entry.rule
    if rule is None:
        return missing_rules.call_without_rule(s, function, arguments, False, False)
    if s.is_active(*arguments.named.values()):
        advice = "A rule gives gradients for positional arguments only. Pass this one by position."
        return s.refuse(f"a keyword argument of `{name_of(function)}` depends on a source", advice)
    return numeric.call_ufunc(s, function, arguments, entry) or opaque.call_pair(
        s, pairs.by_rule, arguments.after(Const(function), Const(rule))
    )


def _call_as_constant(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """An op that the user declared to have no gradient."""
    if (typed := numeric.call_ufunc(s, function, arguments, None)) is not None:
        return typed
    s.heap.escape(*(value.type for value in arguments.values if not s.is_active(value)))
    watch = missing_rules.watch_over(s, [value for value in arguments.values if s.is_active(value)])
    result = opaque.look(s, function, arguments, observable=True)
    missing_rules.check_watch(s, watch, name_of(function))
    made = Type(FOREIGN, sites=frozenset({s.heap.site(s.point("constant"), None, written=True)}))
    return s.emit(nests.detach, [result], made)


@handles(protocol.intercept_call)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A user's rule wins over a handler too. Inside a rule it does not, since that may be the built-in one's."""
    entries = calls.entries_for(s, function)
    is_custom = entries and isinstance(entries[0], Custom) and not (s.backward and s.stack and s.frame.is_rule)
    return _call_registered(s, function, entries, arguments) if is_custom else None


@handles(protocol.call_registered, first=True)
def _call_registered(s: Specializer, function: Any, entries: Sequence[Entry], arguments: Arguments) -> Value | None:
    entry = entries[0]
    if isinstance(entry, NonDifferentiable) and entry.declared:
        return canonicalize.call_with_out(s, entry.op, arguments) or _call_as_constant(s, entry.op, arguments)
    return _call_custom(s, entry, arguments) if isinstance(entry, Custom) else None
