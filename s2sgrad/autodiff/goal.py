"""What a transform is asked for, and what it gives."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.ir.nodes import Region
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime.provenance import is_namedtuple


class Transform(enum.Enum):
    """Each value names the generated function. Those of the public transforms are stored in pickles."""

    GRAD = "grad"
    VALUE_AND_GRAD = "value_and_grad"
    VJP = "vjp"
    JVP = "jvp"
    JACOBIAN = "jacobian"
    HVP = "hvp"
    HESSIAN = "hessian"
    FUNCTION = "function"
    """The function itself, with a backward sweep for each gradient that it asks of a tape."""
    INNER_TAPES = "inner"
    """As `FUNCTION`, but for the sweeps that must pass through another. Those wait until this text is read again."""
    TANGENT = "tangent"
    """`JVP` without the value. Its gradient is a Hessian-vector product."""
    PAIR = "pair"
    """For a call resolved at run time: the result, and a sweep that takes the caller's table of shadows."""

    @property
    def defers(self) -> bool:
        """Whether the derivative's sweep is a closure, which runs after the function and perhaps many times."""
        return self in (Transform.VJP, Transform.JACOBIAN, Transform.PAIR)

    @property
    def has_tapes(self) -> bool:
        return self in (Transform.FUNCTION, Transform.INNER_TAPES)

    @property
    def takes_direction(self) -> bool:
        """Whether the generated function has one more parameter than the user's, which is nested like `wrt`."""
        return self in (Transform.JVP, Transform.TANGENT, Transform.HVP)


@dataclass(frozen=True)
class Goal:
    form: Transform
    name: str
    """Of the user's function."""
    wrt: Any = None
    """Positions of parameters and names of other variables, nested as the gradient is to be."""
    zeros: bool = False
    has_aux: bool = False
    debug: bool = False


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    """For a `wrt`."""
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


@dataclass
class Derived:
    function: Region
    """Its second sweep still reads the first one's values wherever they are defined."""
    storage: AdjointStorage
    outputs: set[AllocationSite]
    """The memory of gradients that are handed back without a copy."""
