"""What `debug=True` adds to a backward sweep."""

from __future__ import annotations

from typing import Any

import numpy as np


def check_finite(d: Any, selected: Any, expression: str, where: str) -> None:
    """`d` is what one op passes back. Where `selected` is zero it does not count, and will be made zero."""
    bad = ~np.isfinite(d) & (np.asarray(selected) != 0)
    if not bad.any():
        return
    index = tuple(int(each) for each in np.argwhere(bad)[0])
    found = f"{np.broadcast_to(d, bad.shape)[index]}" + (f" at index {index}" if index else "")
    raise FloatingPointError(f"the derivative of `{expression}` gives {found}, in {where}")
