"""SciPy's `curve_fit` gives a model its parameters one by one, and yet wants one matrix for them all."""

from __future__ import annotations

import types
from typing import Any

import numpy as np


def as_wanted_by(caller: types.FrameType | None, columns: Any) -> Any:
    """A Jacobian with one array for each parameter, as it is; or for `curve_fit`, with those side by side."""
    while caller is not None and caller.f_globals.get("__name__", "").startswith("scipy."):
        if caller.f_code.co_name == "curve_fit":
            shape = np.shape(caller.f_locals["ydata"])
            rows = np.array(
                [np.zeros(shape) if column is None else np.broadcast_to(column, shape) for column in columns]
            )
            return rows if caller.f_locals["kwargs"].get("col_deriv") else rows.T
        caller = caller.f_back
    return columns
