"""A transform that is applied inside a function being differentiated, as in `grad(energy)(x)`.

The derivative is made once, when the outer function is compiled. For a closure, whose cells may hold values that depend
on the outer sources, it is a derivative that takes the closure as an argument.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.derivative import Derivative
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.options import Options, map_nest
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.python import functions

_MOST_KEPT = 256
_made: dict[tuple[int, str], Derivative] = {}


class _NotConstant(Exception):
    pass


def understand(transform: Callable[..., Any], options_of: Callable[..., Options]) -> None:
    @handles(transform)
    def apply(s: Specializer, f: Value | None = None, *args: Value, **named: Value) -> Value:
        if f is None:
            return s.call(functools.partial, Const(transform), **named)
        try:
            options = options_of(*map(_constant, args), **{name: _constant(value) for name, value in named.items()})
        except _NotConstant:
            advice = "Write them as literals, or apply the transform outside this function."
            return s.refuse(f"the options of an inner `{transform.__name__}` are not constants", advice)
        except (TypeError, ValueError) as error:
            return s.refuse(str(error), f"Correct this call of `{transform.__name__}`.")
        if callable(f.type.constant):
            return _derivative(s, f.type.constant, options)
        callee = functions.callee_of(s, f)
        names = callee.code.co_varnames[: callee.code.co_argcount] if callee else ()
        wrt = map_nest(lambda each: names.index(each) if each in names else each, options.wrt)
        return s.call(functools.partial, _derivative(s, operator.call, replace(options, wrt=wrt, takes_callee=True)), f)


def _constant(value: Value) -> Any:
    if value.type.known is not None:
        return value.type.known.value
    items, cls = items_of(value), value.type.object_class
    if items is None or cls not in (tuple, list, dict):
        raise _NotConstant
    parts = {key: _constant(item) for key, item in items.items()}
    return parts if cls is dict else cls(parts.values())


def _derivative(s: Specializer, function: Any, options: Options) -> Value:
    """The derivative of an inner function, which is the same object in every pass over the outer function."""
    key = id(function), repr(options)
    if key not in _made:
        if len(_made) >= _MOST_KEPT:
            del _made[next(iter(_made))]
        _made[key] = Derivative(function, options)
    return Const(_made[key], name=f"{options.transform.value}_{getattr(function, '__name__', 'f')}")
