"""Reading a `Variable`, `on_gradient`, and what tapes and named sources do in plain Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.registry import Primitive, View
from s2sgrad.runtime import gradient_tape, variables

# Both give back an array that has another name, and must not share its adjoint: that is what `View.UNSAFE` means.
READ = Primitive(
    op=variables.read,
    rule=lambda d, out, anchor, variable: d,
    tangent=lambda t, out, anchor, variable: t[()],
    view=View.UNSAFE,
)
ON_GRADIENT = Primitive(
    op=gradient_tape.on_gradient,
    rule=lambda d, out, x, callback: gradient_tape.through_callback(d, callback),
    tangent=lambda t, out, x, callback: t,
    view=View.UNSAFE,
)


def called_back(d: Any, callback: Any) -> Any:
    gradient = np.conj(d)
    given = callback(gradient)
    return np.conj(gradient if given is None else given) + np.zeros_like(d)


def values_in(items: Any) -> Any:
    return [variables.value_of(item) for item in items]


def copy_of(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def jacobian_rows(tape: Any, target: Any, sources: Any, zeros: Any) -> Any:
    """The gradients of each element of the target."""
    rows, shape = [], np.shape(target)
    for position in range(np.size(target)):
        seed = np.zeros(np.size(target))
        seed[position] = 1.0
        rows.append(tape.row(target, sources, seed.reshape(shape), zeros))
    return rows


def jacobian_block(rows: Any, position: int, target: Any, source: Any) -> Any:
    return gradient_tape.stacked([row[position] for row in rows], np.shape(target), source)
