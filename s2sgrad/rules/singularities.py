"""What rules share for infinite arguments, and for the apex of a cone such as a norm."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array, Lengths
from s2sgrad.rules.define import F, chain, is_literal, is_selected, order
from s2sgrad.rules.registry import Elementwise, Rule, Trait, key_of
from s2sgrad.runtime.numbers import repair
from s2sgrad.runtime.numpy import elementwise

# `autodiff.sweep` gives these four their meaning in a rule. Their bodies say what holds anywhere else.


def is_forward() -> bool:
    """Whether the rule is computing a tangent."""
    return False


def used(out: Array) -> Array:
    """In reverse mode: nonzero for each element of this result that the target may use. It broadcasts against `out`.

    An adjoint cannot tell that, since it may be zero by arithmetic.
    """
    return 1.0


def may_saturate(factor: Array) -> bool:
    """Whether this operand or result may be infinite, while the op's result goes on to one that is `saturating`."""
    return False


def follows_norm(t: Array) -> bool:
    """Whether this tangent comes from that of a 2-norm, in code that is differentiated again."""
    return False


def picked(mask: Array, array: Array, index: Any) -> Any:
    """What is `used` of an array, given what is of `array[index]`."""
    marks = np.zeros(np.shape(array))
    np.add.at(marks, index, mask)
    return marks


# Infinite arguments


def finite(factor: Array) -> Array:
    """A factor of a slope. `inf * x` does not move with `x`, so `tanh(inf * x)` has slope 0 and not `0 * inf`.

    An infinity that comes from a pole stays loud, through the slope of the op that made it.
    """
    return elementwise.finite_or_zero(factor) if may_saturate(factor) else factor


# Cones. The second derivative of `g(norm(x))` at 0 is `g''(0)`, which the chain rule loses with a slope of 0.

SQUARES: dict[Hashable, Rule] = {}


def square_of(*ops: Any) -> Callable[[F], F]:
    """Register a smooth formula for the square of these ops. It takes their arguments, and may give `None` for none.

    In code that is differentiated twice, it stands in for the square however that is spelled.
    """

    def register(definition: F) -> F:
        SQUARES.update(dict.fromkeys(map(key_of, ops), definition))
        return definition

    return register


def squared_size(x: Array) -> Array:
    """`abs(x) ** 2`, without the kink."""
    return x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * (1.0 * x)


def square_of_selected(chosen: Any, size: Lengths, square: Array) -> Array:
    """`chosen ** 2`, where `chosen` was selected from `size` and something else."""
    if np.ndim(chosen) == 0:
        return square if size == 0 and chosen == 0 else chosen * chosen
    return np.where((size == 0) & (chosen == 0), square, chosen * chosen)


def power_of_size(size: Lengths, square: Array, exponent: Array) -> Array:
    """`size ** exponent`. Above 2, that is flat to second order at 0."""
    if is_literal(exponent) and exponent % 2 == 0:
        return square ** (exponent // 2)
    if np.ndim(size) == 0 and np.ndim(exponent) == 0:
        return square if exponent == 2 else (square if size == 0 and exponent > 2 else size) ** exponent
    return np.where((size == 0) & (exponent >= 2), square * (exponent == 2), size**exponent)


def radial(d: Array, x: Array, size: Lengths, is_used: Any) -> Array:
    """`d * x / size` for differentiating again, where `x` is a coordinate of a vector of length `size`.

    At the apex it is 0, and its own slope is `nan` if the vector moves and `is_used`.
    """
    if is_forward():
        return elementwise.radial_tangent(d, x, size)
    product = elementwise.radial_adjoint(d, x, size + ((size == 0) & (is_used == 0)))
    return repair(product, d) if is_selected() else product


def by_coordinate(d: Array, x: Array, out: Array) -> Array:
    """The partial derivative of an elementwise length, such as `hypot`."""
    return radial(d, x, out, used(out)) if order() > 1 else d * (x / (out + (out == 0)))


def along_vector(d: Array, x: Array, size: Lengths, is_used: Any) -> Array:
    """`d` times the slope of `size`, which is the 2-norm of `x` with its axes kept."""
    if order() > 1:
        return radial(d, x, size + 0 * size, is_used)  # one that has overflowed is `nan`, and not flat
    return chain(d, elementwise.direction(x, size))


def _over(d: Array, numerator: Array, size: Lengths) -> Array:
    return chain(d, numerator * (size != 0) / (size + (size == 0)))


def _loud_at_apex(slope: Array, size: Lengths, moves: Any) -> Array:
    quiet = (size != 0) | (moves == 0)
    return slope * quiet / quiet


def _adjoint_by_coordinate(d: Array, weight: Array, size: Lengths) -> Array:
    return _loud_at_apex(_over(d, weight, size), size, d)


def _tangent_by_coordinate(d: Array, out: Array, weight: Array, size: Lengths) -> Array:
    moves = (weight != 0) & ((d if is_forward() else used(out)) != 0)
    return _loud_at_apex(_over(d, weight, size), size, moves)


def _entry(op: Any, by_coordinate: Rule) -> Elementwise:
    partials: dict[str, Rule] = {
        "weight": lambda d, x, size: _over(d, x, size),
        "x": by_coordinate,
        "size": lambda d, out, size: -_over(d, out, size),
    }
    return Elementwise(op=op, partials=partials, selects=True, traits=Trait.USES_ALL)


RADIAL = [
    _entry(elementwise.radial_adjoint, _adjoint_by_coordinate),
    _entry(elementwise.radial_tangent, _tangent_by_coordinate),
]
"""The radial helpers count as selections, so that no repair takes their `nan` for that of an unselected element."""
