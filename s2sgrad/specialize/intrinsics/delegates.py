"""The functions whose handlers are whole modules of the specializer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import Value
from s2sgrad.runtime import nests, numbers
from s2sgrad.specialize import (
    arrays,
    calls,
    containers,
    cuts,
    forms,
    iteration,
    operators,
)
from s2sgrad.specialize.intrinsics.table import handles


def register() -> None:
    """Called on first use, when all of these modules have been imported."""
    table: dict[Any, Callable[..., Value | None]] = {
        operator.getitem: forms.get_item,
        operator.setitem: forms.set_item,
        operator.delitem: containers.delete_item,
        operator.contains: containers.contains,
        len: containers.length,
        iter: iteration.iterate,
        enumerate: iteration.enumerate_,
        reversed: iteration.reversed_,
        zip: iteration.zip_,
        nests.stop_gradient: lambda s, x: cuts.at_every_order(s, cuts.stop_gradient(s, x)),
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
    table.update(
        {function: (lambda s, x=None, /, *, f=function: operators.unary(s, f, x)) for function in operators.UNARY}
    )
    for maker in (np.format_float_positional, np.format_float_scientific, np.str_, np.bytes_):
        table[maker] = _as_text(maker)
    for function, handler in table.items():
        handles(function)(handler)


def _with(handler: Callable[..., Value | None], detail: Any) -> Callable[..., Value | None]:
    return lambda s, left, right, /: handler(s, detail, left, right)


def _as_text(maker: Any) -> Callable[..., Value]:
    return lambda s, /, *args, **named: cuts.make_text(s, maker, calls.Arguments(list(args), named))
