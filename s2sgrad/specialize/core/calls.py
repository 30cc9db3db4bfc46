"""Decide what a call of a known function means, by asking the table of handlers from the most specific."""

from __future__ import annotations

import operator
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import NOTHING
from s2sgrad.rules.registry import REGISTRY, Custom, Entry
from s2sgrad.runtime.provenance import is_ours
from s2sgrad.specialize.core import handlers, protocol
from s2sgrad.specialize.core.arguments import Arguments

if TYPE_CHECKING:
    from s2sgrad.specialize.core.specializer import Specializer


_LITERALS = frozenset(map(id, (syntax.make_tuple, syntax.make_list, syntax.make_dict)))


def call_known(s: Specializer, function: Any, arguments: Arguments) -> Value:
    is_computed = all(value.type.kinds for value in arguments.values)
    if not (is_computed or is_rule(function) or id(function) in _LITERALS):
        return never(s, function, arguments)
    entries = entries_for(s, function)
    result: Value = (
        protocol.intercept_call(s, function, arguments)
        or handlers.first_answer(handlers.for_function(function), s, arguments)
        or (entries and protocol.call_registered(s, function, entries, arguments))
        or handlers.first_answer(handlers.for_instance(function), s, function, arguments)
        or protocol.call_library(s, function, arguments)
    )
    return result


def entries_for(s: Specializer, function: Any) -> Sequence[Entry]:
    """A user's rule for one mode leaves the built-in rule in force for the other."""
    entries = () if isinstance(function, (syntax.Method, syntax.Attribute)) else REGISTRY.find(function)
    if len(entries) > 1 and isinstance(own := entries[0], Custom):
        return entries[1:] if (own.tangent if s.request.forward else own.rule) is None else entries
    return entries


def is_rule(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and is_ours(function.__module__, "rules")


def never(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A call on a value that is never computed. It stays in the code, which raises before it gets here."""
    args, labels = [Const(function), *arguments.values], [None, *arguments.labels]
    return s.emit(operator.call, args, NOTHING, labels=labels, effects=Effects(observable=True))
