"""What keeps the cosine and sine transforms from being each other's transposes."""

from __future__ import annotations

from typing import Any

import numpy as np

_HALVED = {(True, 1): [0, -1], (True, 3): [0], (False, 3): [-1]}
"""For (whether it is a cosine transform, its type): the inputs that count half."""


def end_weights(shape: tuple[int, ...], axes: Any, cosine: bool, type: int) -> Any:
    weights = np.ones(shape)
    for axis in axes:
        np.moveaxis(weights, axis, 0)[_HALVED.get((cosine, type), [])] *= 0.5
    return weights
