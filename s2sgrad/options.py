"""What a transform is asked for. One record carries it from the decorator to the last pass."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from s2sgrad.runtime.provenance import is_namedtuple


class Transform(enum.Enum):
    """The kinds of derivative.

    Each value names the generated function. Those of the public transforms are stored in pickles.
    """

    GRAD = "grad"
    VALUE_AND_GRAD = "value_and_grad"
    VJP = "vjp"
    JVP = "jvp"
    JACOBIAN = "jacobian"
    HVP = "hvp"
    HESSIAN = "hessian"
    FUNCTION = "function"
    """The function itself, with a backward sweep for each gradient that it asks of a tape."""
    VMAP = "vmap"
    PLAIN = "plain"
    """The function itself, with the derivatives that it calls inlined. Code under `numba.njit` calls that."""
    INNER_TAPES = "inner"
    """The transform `FUNCTION`, less the sweeps that must pass through another.

    Those wait until this text is read again.
    """
    TANGENT = "tangent"
    """`JVP` without the value. Its gradient is a Hessian-vector product."""
    PAIR = "pair"
    """For a call resolved at run time: the result, and a sweep that takes the caller's table of shadows."""

    @property
    def defers(self) -> bool:
        """Whether the derivative's sweep is a closure, which runs after the function and perhaps many times."""
        return self in (Transform.VJP, Transform.JACOBIAN, Transform.PAIR)

    @property
    def is_plain(self) -> bool:
        """Whether it takes no derivative of its own."""
        return self in (Transform.VMAP, Transform.PLAIN)

    @property
    def has_tapes(self) -> bool:
        return self in (Transform.FUNCTION, Transform.INNER_TAPES)


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply a function to each leaf of a `wrt`, and nest the results alike."""
    if isinstance(nest, dict):
        return {key: map_nest(function, each) for key, each in nest.items()}
    if isinstance(nest, (list, tuple)):
        items = [map_nest(function, each) for each in nest]
        return type(nest)(*items) if is_namedtuple(type(nest)) else type(nest)(items)
    return function(nest)


def flatten(nest: Any) -> list[Any]:
    leaves: list[Any] = []
    map_nest(leaves.append, nest)
    return leaves


class Purpose(enum.Enum):
    """Why a derivative is compiled. The function means the same for each."""

    RUN = enum.auto()
    EXPORT = enum.auto()
    """The IR of each specialisation is kept."""
    READ = enum.auto()
    """The text is for `.source`, so its arguments are placeholders and it is made short.

    The arguments are placeholders, and the text is made short.
    """
    CHECK = enum.auto()
    """The decorator is looking for errors. The placeholders are a guess, so no test of a type is settled."""

    @property
    def is_untyped(self) -> bool:
        return self in (Purpose.READ, Purpose.CHECK)


@dataclass(frozen=True)
class Options:
    transform: Transform
    wrt: Any
    zeros: bool = False
    has_aux: bool = False
    backend: str = "numpy"
    mode: str = "auto"
    """Whether a Jacobian, or a call that is resolved at run time, takes "forward" or "reverse" mode."""
    debug: bool = False
    sparse: bool = False
    in_axes: int | tuple[int | None, ...] = 0
    is_symmetric: bool = False
    """The matrix is that of the second derivatives of one number."""
    gives_sweep: bool = False
    """A Jacobian stops short of its matrix, so that a sparse one in the other mode can use its sweep."""
    is_trusted: bool = False
    """Our own code gives the tangents: one for each source, of its very type. They are neither checked nor copied."""
    takes_callee: bool = False
    """The function to differentiate is the first argument, and `wrt` counts from the one after it."""
    purpose: Purpose = Purpose.RUN

    @property
    def is_forward(self) -> bool:
        has_mode = self.transform in (Transform.JACOBIAN, Transform.PAIR)
        return self.transform in (Transform.JVP, Transform.TANGENT) or (has_mode and self.mode == "forward")
