"""What the derivatives of SciPy's summary statistics and tests call."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal


def set_extra(result: Any, name: str, value: Any) -> None:
    vars(result)[str(name)] = value


def check_policy_idle(result: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
    """The function, with its treatment of axes and missing values, gives the result that its formula alone gave."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        whole = function(*args, **kwargs)
    pairs = zip(result, whole, strict=False) if isinstance(result, tuple) else [(result, whole)]
    if isinstance(result, tuple) != isinstance(whole, tuple) or not all(_agree(*pair) for pair in pairs):
        raise Refusal(
            f"`{function.__name__}` drops or rearranges some of these values, and no gradient follows that",
            "Take out the values that are masked or nan, and call it on one sample at a time, with no `keepdims`.",
        )


def _agree(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and bool(np.allclose(first, second, rtol=1e-9, equal_nan=True))
