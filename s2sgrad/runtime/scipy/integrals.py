"""Choose a quadrature rule that is accurate for an integrand's derivatives, which `quad` never looked at."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from s2sgrad.errors import Refusal
from s2sgrad.runtime.scipy.callbacks import Direction, Linearised, Run, find_jump

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_TOLERANCE, _HOPELESS = 1e-9, 1e-4


class Rule(NamedTuple):
    nodes: Any
    weights: Any


def _stretched(u: Any, a: float, b: float) -> tuple[Any, Any]:
    """A map of (0, 1) onto (a, b), and its slope. It slows down at the ends, which tames a singularity there."""
    share, rest, slope = u * u * (3 - 2 * u), (1 - u) ** 2 * (1 + 2 * u), 6 * u * (1 - u)
    if np.isfinite(a) and np.isfinite(b):
        x = np.where(u < 0.5, a + (b - a) * share, b - (b - a) * rest)
        return np.clip(x, np.nextafter(a, b), np.nextafter(b, a)), (b - a) * slope
    u = np.clip(u, 1e-16, 1 - 1e-16)
    return (a + u / (1 - u), 1 / (1 - u) ** 2) if np.isfinite(a) else (b - (1 - u) / u, 1 / u**2)


def _edges(a: float, b: float, points: Any) -> list[float]:
    low, high = sorted((a, b))
    inner = [0.0] if np.isinf(low) and np.isinf(high) else [] if points is None else np.ravel(points).tolist()
    return sorted({low, high, *(point for point in inner if low < point < high)})


def _rule_between(probe: Any, low: float, high: float, limit: int) -> Rule:
    def integrand(u: float) -> Any:
        x, slope = _stretched(u, low, high)
        return probe(float(x)) * slope

    rough = np.mean([np.abs(integrand(u)) for u in (1 + _NODES[1::2]) / 2], axis=0)
    sizes = np.where(rough > 0, rough, 1.0)
    total, error, report = integrate.quad_vec(
        lambda u: _with_size(integrand(u) / sizes), 0.0, 1.0, 1e-200, _TOLERANCE, "max", limit=limit, full_output=True
    )
    starts, stops = np.sort(report.intervals, axis=0).T[:, :, None]
    nodes, slopes = _stretched((starts + stops + (stops - starts) * _NODES) / 2, low, high)
    converged = 1.0 if error <= _HOPELESS * np.max(np.abs(total)) + 1e-200 else np.nan
    return Rule(np.ravel(nodes), np.ravel(converged * slopes * (stops - starts) / 2 * _WEIGHTS))


def _with_size(values: Any) -> Any:
    """A smooth measure of size keeps the tolerance above rounding where the integrals cancel to nothing."""
    return np.append(values, 1e-3 * np.any(values))


def rule_for(
    site: Any, run: Run, callback: Any, args: Any, smoothness: int, a: Any, b: Any, points: Any, limit: int
) -> Rule:
    """It resolves the integrand, and its slope along one random direction among all that it may depend on.

    `smoothness` is how many of these two must be free of jumps.
    """
    direction = Direction([callback, args])

    def probe(x: float) -> Any:
        here = Linearised(site, callback, args, x)
        return np.array([here.value, direction.slope(here.pull(1.0)[1])])

    with np.errstate(all="ignore"):
        rules = [
            _rule_between(probe, *ends, 4 * limit) for ends in itertools.pairwise(_edges(float(a), float(b), points))
        ]
        for rule in rules if smoothness else ():
            if (jump := find_jump(lambda x: probe(float(x))[:smoothness], rule.nodes)) is not None:
                raise Refusal(
                    f"the integrand, or its slope, jumps near {jump:.6g}, at a place that may move with a source",
                    "List that place in `points=`, or split the integral there.",
                )
    run.restore()
    nodes, weights = np.concatenate([np.zeros((2, 0)), *rules], axis=1)
    return Rule(nodes, weights if a <= b else -weights)


def ends(a: Any, b: Any, points: Any, moving: tuple[bool, bool, bool]) -> Any:
    """For each end that may move: its position in `[a, b, *points]`, a place just inside its part, and its sign."""
    edges, onwards = np.concatenate(([a, b], np.ravel(points))), 1.0 if a <= b else -1.0
    sides = [(0, 1.0)] * moving[0] + [(1, -1.0)] * moving[1]
    for n in range(2, len(edges)) if moving[2] else ():
        if min(a, b) < edges[n] < max(a, b) and edges[n] not in edges[2:n]:
            sides += [(n, -1.0), (n, 1.0)]
    gaps = np.maximum(np.spacing(np.abs(np.nan_to_num(edges, posinf=0.0, neginf=0.0))), 1e-60)
    rows = [(n, edges[n] + side * onwards * gaps[n], -side) for n, side in sides if np.isfinite(edges[n])]
    return np.reshape(rows, (-1, 3))
