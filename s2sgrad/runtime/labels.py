"""Constant pandas objects, where they meet a source. Nothing here imports pandas."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.errors import Refusal

ADVICE = "Call `.to_numpy()` on the pandas data first, and work with arrays."


def numbers_of(data: Any, rank: int) -> Any:
    """A copy of the numbers in a Series or a DataFrame."""
    array = np.array(data)
    if array.ndim != rank or array.dtype.kind not in "biuf":
        raise Refusal(
            f"this {type(data).__name__} meets a value that depends on a source, and is no plain table of real numbers",
            "Call `.to_numpy(dtype=float)` on it first.",
        )
    return array


def check_aligned(left: Any, left_axis: int, right: Any, right_axis: int) -> None:
    """pandas pairs elements by label and NumPy by position, which is the same only for the same labels."""
    if not left.axes[left_axis].equals(right.axes[right_axis]):
        raise Refusal("pandas data with different labels is combined with a value that depends on a source", ADVICE)
