"""The rules of `scipy.integrate` that take samples. Those that take a function have no entry."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sgrad.rules.define import composite
from s2sgrad.rules.samples import call, normal
from s2sgrad.rules.sequences import AREAS, KNOTS, trapezoid, trapezoids

composite(integrate.trapezoid, samples=AREAS)(trapezoid)


@composite(integrate.cumulative_trapezoid, samples=[*AREAS, call(normal(2, 4), KNOTS, initial=0)])
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    areas = np.cumsum(trapezoids(y, x, dx, axis), axis=-1)
    whole = areas if initial is None else np.concatenate((np.zeros((*areas.shape[:-1], 1), areas.dtype), areas), -1)
    return np.moveaxis(whole, -1, axis)
