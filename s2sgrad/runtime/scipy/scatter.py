"""A scatter that adds, as one op."""

from __future__ import annotations

from typing import Any

import numpy as np


def summed(values: Any, slots: Any, size: int) -> Any:
    """Each row of `values`, added to the row of the result that `slots` names."""
    total = np.zeros((size, *values.shape[1:]), values.dtype)
    np.add.at(total, slots, values)
    return total
