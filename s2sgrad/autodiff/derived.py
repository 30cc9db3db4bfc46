"""What differentiation gives to the passes after it."""

from __future__ import annotations

from dataclasses import dataclass

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.ir.nodes import Region
from s2sgrad.ir.types import AllocationSite


@dataclass
class Derived:
    function: Region
    """The derivative, whose second sweep still reads the first one's values wherever they are defined."""
    storage: AdjointStorage
    outputs: set[AllocationSite]
    """The memory of gradients that are handed back without a copy."""
