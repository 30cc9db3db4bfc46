"""The scatter that sparse matrices and splines are assembled with."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.types import Shape, Size
from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import reverse
from s2sgrad.rules.samples import call, complex_normal, normal
from s2sgrad.rules.shapes import shape_of
from s2sgrad.runtime.scipy.scatter import summed

__all__ = ["other_rows", "summed"]
SLOTS = np.array([1, 0, 1])


def other_rows(values: Array, *_: Any) -> Shape:
    """The shape of the first argument, with some other number of rows."""
    return (Size(), *shape_of(values)[1:])


@reverse(
    summed, linear=True, shape=other_rows, samples=[call(normal(3), SLOTS, 3), call(complex_normal(3, 2), SLOTS, 2)]
)
def summed_back(d: Array, out: Array, values: Array, slots: Any, size: int) -> Array:
    return d[slots]
