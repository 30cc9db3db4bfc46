"""What generated code calls, for when that code is differentiated in turn.

Most of `s2sgrad.runtime` is plain NumPy and Python, which the compiler simply reads. These are the exceptions: helpers
that are worth an entry, and those that reach into objects by reflection.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.rules import singularities
from s2sgrad.rules.annotations import Array, Lengths
from s2sgrad.rules.define import peek
from s2sgrad.rules.numpy import elementwise  # noqa: F401
from s2sgrad.rules.registry import REGISTRY, Elementwise, Primitive, Trait, View
from s2sgrad.runtime import nests, numbers, tangents
from s2sgrad.runtime.numpy import elementwise as slopes


def _summed(d: Array, out: Array, x: Array, shape: Lengths) -> Array:
    return d if np.ndim(d) == 0 and np.ndim(x) == 0 else numbers.unbroadcast(d, np.shape(x))


def _stretched(d: Array, out: Array, x: Array, shape: Lengths) -> Array:
    return numbers.spread(d, np.shape(x))


SPREAD = Primitive(op=numbers.spread, rule=_summed, linear=True, view=View.MAYBE)
UNBROADCAST = Primitive(op=numbers.unbroadcast, rule=_stretched, linear=True, view=View.MAYBE)


def _summed_conjugate(d: Array, out: Array, x: Array, like: Any) -> Array:
    return numbers.unbroadcast(np.conj(d) if np.iscomplexobj(d) else d, np.shape(x))


CASTS = [
    *(Primitive(op=op, rule=_summed, linear=True) for op in (tangents.as_tangent, tangents.as_result)),
    *(Primitive(op=op, rule=_summed_conjugate, linear=True) for op in (numbers.as_gradient, numbers.as_cotangent)),
]
"""The helpers that give their first argument the shape and dtype of their second."""


def _unless_repaired(d: Array, product: Array, gate: Array) -> Array:
    """The adjoint of `repair`, which is a constant only where a `nan` was replaced.

    A zero of `gate` alone may well have a slope.
    """
    if isinstance(product, np.ndarray):
        return numbers.mend(numbers.spread(d, product.shape), product, gate)
    return 0.0 if product != product and gate == 0 else d


ELEMENTWISE = [
    Elementwise(
        op=numbers.repair, partials={"product": _unless_repaired, "gate": None}, selects=True, traits=Trait.USES_ALL
    ),
    replace(REGISTRY.find(operator.truediv)[0], op=numbers.divide),
    replace(REGISTRY.find(operator.pow)[0], op=numbers.power),
    Elementwise(
        op=slopes.finite_or_zero, partials={"x": lambda d, x: d * (abs(x) != math.inf)}, traits=Trait.SATURATES
    ),
    Elementwise(
        op=slopes.share,
        partials={
            "x": lambda d, out, x, y: d * out * slopes.share(y, x),
            "y": lambda d, out, x, y: -d * out * slopes.share(y, x),
        },
    ),
    *singularities.RADIAL,
]
for _entry in ELEMENTWISE:
    REGISTRY.add_helper(_entry)


def parts_of(value: Any) -> Any:
    keys = peek(nests.keys_of, value)
    if keys is None:
        return None
    return {key: nests.part_at(value, key) for key in keys}


def rebuild(like: Any, parts: Any) -> Any:
    made = nests.assembled(like, parts)
    for key in parts:
        nests.holds(made, key, parts[key])
    return made


def number_in(d: Array) -> Array:
    """What goes into a slot must have its own adjoint by name, as an array of no axes would not."""
    return d[()] if isinstance(d, np.ndarray) else d
