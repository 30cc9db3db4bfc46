"""The inverse of a residual's Jacobian at its root. It is `nan` where the solver has not found a root."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.matrices import inverse
from s2sgrad.runtime.scipy.callbacks import Linearised, Run, require_real

_FARTHEST = 1e-2
"""A Newton step longer than this, for each unit of `1 + abs(x)`, shows that `x` is no root."""


def reciprocal_slopes(site: Any, run: Run, callback: Any, args: Any, x: Any) -> Any:
    """For one equation, or for an array of equations with one unknown each."""
    require_real(run.result[0] if isinstance(run.result, tuple) else getattr(run.result, "root", run.result))
    at_root = Linearised(site, callback, args, x)
    slopes = at_root.pull(np.ones_like(at_root.value)[()])[0]
    if np.size(x) > 1:
        weights = np.random.default_rng(0).uniform(1.0, 2.0, np.shape(x))
        if not np.allclose(at_root.pull(weights)[0], weights * slopes, atol=0.0, equal_nan=True):
            raise Refusal("the equations given to `newton` share unknowns", "Solve them with `fsolve` or `root`.")
    run.restore()
    with np.errstate(all="ignore"):
        return np.where(np.abs(at_root.value / slopes) <= _FARTHEST * (1 + np.abs(x)), np.divide(1.0, slopes), np.nan)


def inverse_jacobian(site: Any, run: Run, callback: Any, args: Any, x: Any) -> Any:
    require_real(run.result[0] if isinstance(run.result, tuple) else getattr(run.result, "x", run.result))
    at_root = Linearised(site, callback, args, x)
    if len(at_root.value) != x.size:
        raise Refusal(
            f"a root of {len(at_root.value)} equations in {x.size} unknowns has no gradient",
            "Give as many equations as unknowns, such as the gradient of the sum of squares.",
        )
    inverted = inverse(at_root.jacobian().reshape(x.size, x.size))
    step = inverted @ at_root.value
    run.restore()
    return inverted if np.all(np.abs(step) <= _FARTHEST * (1 + np.abs(x).ravel())) else np.full_like(inverted, np.nan)
