"""Which modules hold the rules for each library. This one imports none of them, and not SciPy."""

import importlib
import sys
import types
from typing import Any

import numpy as np

from s2sgrad.runtime.provenance import package_of

OF_SCIPY = {
    "scipy.fft": ["fft"],
    "scipy.integrate": ["quadrature", "odes"],
    "scipy.interpolate": ["splines", "grids"],
    "scipy.linalg": ["linalg", "decompositions", "matrix_functions"],
    "scipy.ndimage": ["filters", "resampling"],
    "scipy.optimize": ["roots", "optima"],
    "scipy.signal": ["signal"],
    "scipy.sparse": ["sparse", "sparse_builders", "sparse_edits"],
    "scipy.sparse.linalg": ["sparse_solvers", "iterative"],
    "scipy.spatial.distance": ["distances"],
    "scipy.spatial.transform": ["rotations"],
    "scipy.special": ["special", "special_physics"],
    "scipy.stats": ["continuous", "discrete", "multivariate", "kernel_density"],
}
"""The modules of rules for each part of SciPy. They are loaded when one of its ops, or objects, is first met."""

FAMILIES = {
    "builtins": ["builtins", "containers", "iterators"],
    **{library: [library] for library in ("bisect", "cmath", "heapq")},
    "numpy": ["nondifferentiable", "elementwise", "reductions", "creation", "views", "joining", "products"],
    "numpy.fft": ["fft"],
    "numpy.polynomial": ["polynomial_series"],
    "numpy.random": ["random"],
    "numpy.testing": ["testing"],
    **OF_SCIPY,
}
"""The modules of rules for each library. They are loaded once the user's program has imported it."""

DEFERRED = (
    *("gather_scatter", "linalg", "writes", "padding", "signals", "statistics", "sorting", "decompositions"),
    *("polynomials", "ufuncs", "higher_order", "emath", "unsupported"),
)
"""The rest of NumPy, the commonest first. They are loaded one by one, while an op of NumPy's is looked for in vain.

So all the entries of an op stand in one family.
"""

_SINCE = {"grids": (1, 17), "rotations": (1, 17)}
"""These families read fields that the objects of an older SciPy do not have."""


def load(library: str, family: str) -> None:
    package = package_of(library)
    if family in _SINCE and tuple(map(int, sys.modules[package].__version__.split(".")[:2])) < _SINCE[family]:
        return
    importlib.import_module(f"{__package__}.{package if package in ('numpy', 'scipy') else 'python'}.{family}")


def parts_of_scipy(op: Any) -> list[str]:
    """The parts of SciPy whose rules may know this function, method, class or object."""
    if isinstance(op, np.ufunc):
        return ["scipy.special"] * (getattr(sys.modules.get("scipy.special"), "__dict__", {}).get(op.__name__) is op)
    owner = op.__self__ if isinstance(op, types.MethodType) else op
    home = getattr(op, "__module__", None) if callable(op) and owner is op else type(owner).__module__
    if isinstance(op, type) and op.__name__ == "SuperLU":
        home = "scipy.sparse.linalg."
    if not isinstance(home, str) or not home.startswith("scipy."):
        return []
    return [library for library in OF_SCIPY if home.startswith(library)] or list(OF_SCIPY)
