"""Calls that make text of their arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import BOOL, TAINTED, TEXT, Type
from s2sgrad.rules.python import containers
from s2sgrad.runtime import python
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric, opaque

_GIVE_TEXT = "format join lower upper strip lstrip rstrip replace title ljust rjust center zfill".split()  # noqa: SIM905


def make_text(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """Text cuts the path. But it remembers a source, so that turning it back into a float is refused."""
    if (constant := numeric.fold(s, function, arguments)) is not None:
        return constant
    if function == syntax.Method("join"):
        arguments = arguments.with_values(
            [s.call(containers.list_, v) if v in s.virtuals else v for v in arguments.values]
        )
    if isinstance(function, syntax.Method) and function.name.startswith(("is", "startswith", "endswith")):
        return opaque.look(s, function, arguments, BOOL)
    is_text = not isinstance(function, syntax.Method) or function.name in _GIVE_TEXT
    cls = next((value.type.cls for value in arguments.values if value.type.only(TEXT)), str)
    text = Type(TEXT, cls=function if isinstance(function, type) else str if function in (repr, format, ascii) else cls)
    if not s.is_active(*arguments.values):
        return opaque.look(s, function, arguments, text if is_text else None)
    effects = opaque.looking(s, arguments, raises=True)
    if not is_text and s.is_for_installed_code:
        return passed_through(s, function, arguments)
    result = replace(text, active=True) if is_text else Type(TAINTED, active=True)
    return s.emit(
        function,
        arguments.values,
        result,
        labels=arguments.labels,
        effects=effects,
        rule=None if is_text else from_text(s),
    )


def passed_through(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A package hands text that may be made of a source to code that is not read. Only text may come of that."""
    result = opaque.call_constant_code(s, function, arguments)
    refusal = from_text(s)
    words = Const(refusal.problem), Const(refusal.advice)
    s.emit_many(python.check_only_text, [result, *words], [], effects=Effects(observable=True))
    return s.emit(syntax.same, [result], s.heap.unknown_type(active=True))


def from_text(s: Specializer) -> Diagnostic:
    assert s.origin is not None
    advice = "Digits carry no gradient. Keep the number itself, or wrap this in stop_gradient(...)."
    return Diagnostic("a number that depends on a source comes back from text", s.origin, advice, is_certain=True)


def handler_for(function: Any) -> Callable[..., Value]:
    return lambda s, /, *args, **named: make_text(s, function, Arguments(list(args), named))
