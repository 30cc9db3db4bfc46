"""The ops that the rules of solvers apply to the results of their run-time work, each with the rank of its result.

They are not in the registry, since they take objects whose types only running shows. The rules of each are in terms of
the others, so they hold at every order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import is_reached
from s2sgrad.rules.registry import Primitive
from s2sgrad.runtime.solvers.inverses import applied, implied
from s2sgrad.runtime.solvers.odes.polynomials import deposited, evaluated


def _applied_back(d: Array, out: Array, vector: Array, linear_map: Any, transposed: bool) -> Array:
    return applied(d, linear_map, not transposed)


def _implied_back(d: Array, out: Array, vector: Array, linear_map: Any, value: Any) -> Array:
    return applied(d, linear_map, True)


def _implied_forward(t: Array, out: Array, vector: Array, linear_map: Any, value: Any) -> Array:
    return applied(t, linear_map, False)


def _evaluated_back(d: Array, out: Array, rows: Array, times: Array, polynomials: Any, degree: int) -> Any:
    return deposited(d, times, polynomials, degree), np.sum(d * evaluated(rows, times, polynomials, degree + 1), axis=1)


def _evaluated_forward(t: Any, out: Array, rows: Array, times: Array, polynomials: Any, degree: int) -> Array:
    moved = evaluated(t[0], times, polynomials, degree)
    return moved + t[1][:, None] * evaluated(rows, times, polynomials, degree + 1) if is_reached(t[1]) else moved


def _deposited_back(d: Array, out: Array, states: Array, times: Array, polynomials: Any, degree: int) -> Any:
    return evaluated(d, times, polynomials, degree), np.sum(
        states * evaluated(d, times, polynomials, degree + 1), axis=1
    )


def _deposited_forward(t: Any, out: Array, states: Array, times: Array, polynomials: Any, degree: int) -> Array:
    moved = deposited(t[0], times, polynomials, degree)
    return moved + deposited(t[1][:, None] * states, times, polynomials, degree + 1) if is_reached(t[1]) else moved


ENTRIES: list[tuple[Primitive, int | None]] = [
    (Primitive(op=applied, rule=_applied_back, linear=True, total=True), None),
    (Primitive(op=implied, rule=_implied_back, tangent=_implied_forward, total=True), None),
    (Primitive(op=evaluated, rule=_evaluated_back, tangent=_evaluated_forward, inputs=2, total=True), 2),
    (Primitive(op=deposited, rule=_deposited_back, tangent=_deposited_forward, inputs=2, total=True), 3),
]
"""A rank of `None` is that of the first argument."""
