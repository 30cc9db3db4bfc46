"""Solve the Runge-Kutta equations, linearised: forwards for a tangent, and transposed, so backwards, for an adjoint.

    rows[k, 0]  = given[k, 0]  + end @ rows[k - 1]
    rows[k, 1:] = given[k, 1:] + h * J @ (stages @ rows[k])

Each function takes what is `given` and returns the `rows`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.solvers.odes.methods import Method
from s2sgrad.runtime.solvers.odes.systems import System


def by_matrices(matrices: Any, end: Any, given: Any, transposed: bool) -> Any:
    """For steps whose notes are matrices."""
    rows, size = given.copy(), given.shape[2]
    carried = np.zeros(size)
    if transposed:
        for k in range(len(rows) - 1, -1, -1):
            whole = rows[k] + end[:, None] * carried
            rows[k] = (whole[1:].flatten() @ matrices[k]).reshape(len(end), size)
            carried = rows[k, 0] + whole[0]
            rows[k, 0] = carried
    else:
        for k in range(len(rows)):
            rows[k, 0] += carried
            rows[k, 1:] = (matrices[k] @ rows[k].flatten()).reshape(len(end) - 1, size)
            carried = end @ rows[k]
    return rows


def explicit_forwards(system: System, method: Method, lengths: Any, times: Any, solution: Any, given: Any) -> Any:
    rows, carried = given.copy(), np.zeros(given.shape[2])
    for k in range(len(rows)):
        rows[k, 0] += carried
        stages = method.stages @ solution[k]
        for n in range(len(stages)):
            change = method.stages[n, : n + 1] @ rows[k, : n + 1]
            rows[k, n + 1] += lengths[k] * system.tangent(times[k, n], stages[n], change)
        carried = method.end @ rows[k]
    return rows


def explicit_backwards(system: System, method: Method, lengths: Any, times: Any, solution: Any, given: Any) -> Any:
    rows, carried = given.copy(), np.zeros(given.shape[2])
    pulled, weights = np.zeros((times.shape[1], given.shape[2])), method.stages.T.copy()
    for k in range(len(rows) - 1, -1, -1):
        rows[k] += method.end[:, None] * carried
        stages = method.stages @ solution[k]
        pulled[:] = 0.0
        for n in range(len(stages) - 1, -1, -1):
            rows[k, n + 1] += weights[n + 1] @ pulled
            if np.any(rows[k, n + 1] != 0):  # some stages serve the polynomial alone
                pulled[n] = lengths[k] * system.pull(times[k, n], stages[n], rows[k, n + 1])
        rows[k, 0] += weights[0] @ pulled
        carried = rows[k, 0].copy()
    return rows
