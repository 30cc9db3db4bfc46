"""The one table through which extensions tell the specializer what things mean.

A handler is filed under one of three kinds of key:

| key | the handler takes | example |
|---|---|---|
| a function | the arguments of a call to it, as values | `@handles(len)` |
| `AnyOf(cls)` | a callee, or a step of the core language, of that class | `@handles(AnyOf(types.FunctionType))` |
| an extension point of `protocol` | the arguments of that point | `@handles(protocol.index_array)` |

A handler that returns `None` passes. Special cases say `first=True`, and are asked before the general ones.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.rules.registry import key_of
from s2sgrad.specialize.core.arguments import Arguments

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)
P = ParamSpec("P")
R = TypeVar("R")

_TABLE: dict[Hashable, list[Handler]] = {}
_POINTS: set[int] = set()


@dataclass(frozen=True)
class AnyOf:
    cls: type


def handles(*subjects: Any, first: bool = False) -> Callable[[H], H]:
    def register(handler: H) -> H:
        for subject in subjects:
            is_call = not isinstance(subject, AnyOf) and id(subject) not in _POINTS
            handlers = _TABLE.setdefault(subject if isinstance(subject, AnyOf) else key_of(subject), [])
            handlers.insert(0 if first else len(handlers), _taking_arguments(handler) if is_call else handler)
        _for_class.cache_clear()
        return handler

    return register


def extension_point(default: Callable[P, R]) -> Callable[P, R]:
    """Make a function ask its handlers. Its own body answers if they all pass."""
    handlers: list[Handler] = []

    @functools.wraps(default)
    def ask(*args: P.args, **kwargs: P.kwargs) -> R:
        for handler in handlers:
            if (answer := handler(*args, **kwargs)) is not None:
                return answer  # type: ignore[no-any-return]
        return default(*args, **kwargs)

    _POINTS.add(id(ask))
    _TABLE[id(ask)] = handlers
    return ask


def for_function(function: Any) -> list[Handler]:
    """The handlers of calls to this function. Each takes the specializer and the `Arguments`."""
    return _TABLE.get(key_of(function), [])


def for_instance(thing: object) -> list[Handler]:
    """The handlers of anything of its class, from the most specific."""
    cls: Any = type(thing)
    return _for_class(cls)


@functools.lru_cache(maxsize=256)
def _for_class(cls: type) -> list[Handler]:
    return [handler for base in cls.__mro__ for handler in _TABLE.get(AnyOf(base), ())]


def first_answer(handlers: list[Handler], *args: Any) -> Value | None:
    for handler in handlers:
        answer: Value | None = handler(*args)
        if answer is not None:
            return answer
    return None


def _taking_arguments(handler: Handler) -> Handler:
    """A handler is written with the parameters of its function. Calls of another form are not its business."""
    code = handler.__code__
    most = 1 << 30 if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
    counts = range(code.co_argcount - 1 - len(handler.__defaults__ or ()), most + 1)

    def handle(s: Any, arguments: Arguments) -> Any:
        plain = not arguments.named and len(arguments.positional) in counts
        if plain or (arguments.named and arguments.after(Const(None)).fit(inspect.signature(handler))):
            return handler(s, *arguments.positional, **arguments.named)
        return None

    return handle
