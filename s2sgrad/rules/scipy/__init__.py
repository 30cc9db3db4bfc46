"""Rules for SciPy. This module imports none of them, and not SciPy."""

import sys
import types
from typing import Any

import numpy as np

FAMILIES = {
    "scipy.fft": ["fft"],
    "scipy.integrate": ["quadrature", "odes"],
    "scipy.interpolate": ["splines"],
    "scipy.linalg": ["linalg", "decompositions", "matrix_functions"],
    "scipy.ndimage": ["filters"],
    "scipy.optimize": ["roots"],
    "scipy.signal": ["signal"],
    "scipy.sparse": ["sparse", "sparse_builders"],
    "scipy.sparse.linalg": ["sparse_solvers"],
    "scipy.spatial.distance": ["distances"],
    "scipy.special": ["special", "special_physics"],
    "scipy.stats": ["continuous", "discrete", "multivariate"],
}
"""The modules of rules for each part of SciPy. They are loaded when one of its ops, or objects, is first met."""


def libraries_of(op: Any) -> list[str]:
    """The parts of SciPy whose rules may know this function, method, class or object."""
    if isinstance(op, np.ufunc):
        return ["scipy.special"] * (getattr(sys.modules.get("scipy.special"), "__dict__", {}).get(op.__name__) is op)
    owner = op.__self__ if isinstance(op, types.MethodType) else op
    home = getattr(op, "__module__", None) if callable(op) and owner is op else type(owner).__module__
    if isinstance(op, type) and op.__name__ == "SuperLU":
        home = "scipy.sparse.linalg."
    if not isinstance(home, str) or not home.startswith("scipy."):
        return []
    return [library for library in FAMILIES if home.startswith(library)] or list(FAMILIES)
