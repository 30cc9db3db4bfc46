"""From a function to its handler."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.rules.registry import key_of

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer


Handler = Callable[["Specializer", "Arguments"], "Value | None"]
F = TypeVar("F", bound=Callable[..., Any])
HANDLERS: dict[Hashable, Handler] = {}


def _adapt(handler: Callable[..., Value | None]) -> Handler:
    """A handler is written with the parameters of its function. Calls of another form are not its business."""
    code = handler.__code__
    most = 1 << 30 if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
    counts = range(code.co_argcount - 1 - len(handler.__defaults__ or ()), most + 1)

    def handle(s: Specializer, arguments: Arguments) -> Value | None:
        plain = not arguments.named and len(arguments.positional) in counts
        if plain or (arguments.named and arguments.after(Const(None)).fit(inspect.signature(handler))):
            return handler(s, *arguments.positional, **arguments.named)
        return None

    return handle


def handles(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        HANDLERS.update(dict.fromkeys(map(key_of, functions), _adapt(handler)))
        return handler

    return register
