"""The functions whose handlers are whole modules of the specializer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import INT
from s2sgrad.rules.python import protocols
from s2sgrad.runtime import nests, numbers
from s2sgrad.specialize import arrays, calls, containers, cuts, forms, iteration, operators, subclasses
from s2sgrad.specialize.intrinsics.table import handles

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


def register() -> None:
    """Called on first use, when all of these modules have been imported."""
    table: dict[Any, Callable[..., Value | None]] = {
        operator.getitem: forms.get_item,
        operator.setitem: forms.set_item,
        operator.delitem: containers.delete_item,
        operator.contains: containers.contains,
        len: _len,
        iter: _iter,
        enumerate: iteration.enumerate_,
        reversed: iteration.reversed_,
        zip: iteration.zip_,
        nests.stop_gradient: lambda s, x: cuts.stop_gradient(s, x),
        np.sign: operators.sign,
        numbers.spread: arrays.spread,
        numbers.can_cast: arrays.can_cast,
        np.add.at: lambda s, array, index, value: arrays.add_at(s, None, array, index, value),
        np.subtract.at: lambda s, array, index, value: arrays.add_at(s, operator.neg, array, index, value),
    }
    for name in operators.BINARY:
        table[getattr(operator, f"__{name}__")] = _with(operators.binary, name)
        table[getattr(operator, f"__i{name}__")] = _with(operators.in_place, name)
    table.update({function: _with(operators.compare, function) for function in operators.COMPARISONS})
    table.update({function: _on_objects(function) for function in operators.METHODS})
    table[divmod] = lambda s, left, right, /: operators.divide_with_remainder(s, left, right)
    for maker in (np.format_float_positional, np.format_float_scientific, np.str_, np.bytes_):
        table[maker] = _as_text(maker)
    for function, handler in table.items():
        handles(function)(handler)


def _len(s: Specializer, value: Value, /) -> Value:
    if (method := subclasses.own_method(s, value, "__len__")) is not None:
        return s.call(protocols.as_length, s.call(method, value))
    if value.type.base is None and subclasses.overrides(value.type, "__len__"):
        return cuts.look(s, len, calls.Arguments([value]), INT)
    return containers.length(s, iteration.viewed(s, value) or value)


def _iter(s: Specializer, value: Value, sentinel: Value | None = None, /) -> Value | None:
    if sentinel is None:
        return iteration.iterate(s, value)
    return s.call(protocols.until, value, sentinel) if s.is_active(value, sentinel) else None


def _with(handler: Callable[..., Value | None], detail: Any) -> Callable[..., Value | None]:
    return lambda s, left, right, /: handler(s, detail, left, right)


def _on_objects(function: Any) -> Callable[..., Value | None]:
    return lambda s, /, *args: operators.by_method(s, function, args)


def _as_text(maker: Any) -> Callable[..., Value]:
    return lambda s, /, *args, **named: cuts.make_text(s, maker, calls.Arguments(list(args), named))
