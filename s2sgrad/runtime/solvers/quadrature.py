"""Choose a quadrature rule that is accurate for an integrand's derivatives, which `quad` never looked at.

The range is cut into halves that each have one end: a limit, one of the `points`, or infinity. Their panels start out
as fine as `quad`'s were, and are bisected until the integrand and its slope by each parameter have converged. The
rule must then give `quad`'s own value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from s2sgrad.errors import Refusal
from s2sgrad.runtime.solvers.callbacks import Run
from s2sgrad.runtime.solvers.probes import CHANNELS, OUT_OF_DOMAIN, Callback, finite, jumps

_TOLERANCE, _PASSABLE, _HOPELESS = 1e-9, 1e-5, 1e-4
"""The error that is sought, that which is settled for when it takes many panels, and that which gives `nan`."""
_RIDING = 1 / 16
"""Up to this `u`, the nodes beside a singularity move with it."""


def _at_roots_of(*series: float) -> tuple[Any, Any]:
    """The rule on (0, 1) at the 11 roots of a Legendre series, which is given by its highest coefficients."""
    roots = legendre.legroots([0.0] * (12 - len(series)) + list(series)[::-1]).real
    nodes = np.where(np.abs(roots) > 0.999, np.sign(roots), roots)  # those at the borders, without their rounding
    return (1 + nodes) / 2, np.linalg.solve(legendre.legvander(nodes, 10).T, np.eye(11)[0])


_GAUSS = (legendre.leggauss(14) + np.array([[1.0], [0.0]])) / 2
_LOBATTO, _RADAU = _at_roots_of(1, 0, -1), _at_roots_of(1, -1)
"""These check Gauss's rule. Their nodes reach the border of a panel, so no jump hides between it and the last node."""


class Rule(NamedTuple):
    nodes: Any
    weights: Any
    ends: Any
    """For each end that may move: its position in `[a, b, *points]`, the place at which the integrand's height
    counts, the sign of that height, and a constant to add to the slope."""
    riders: Any
    """For each node that moves with an end: the position of that end, the node, and its weight."""


class Sampling(Run):
    """A run of `quad`, with the points at which it called back."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.points: list[float] = []
        super().__init__(*args, **kwargs)

    def record(self, *given: Any) -> None:
        self.points.append(given[0])


class _Half(NamedTuple):
    """The places `origin + reach * u**power` for `u` in (0, 1]. A power of 2 makes a square root at the end smooth."""

    origin: float
    reach: float
    power: int = 2
    """The power of the integrand at the end, which is -2 at an infinite one."""
    rides: bool = False
    """Whether its end may move, and carries a singularity along."""

    def place(self, u: Any) -> Any:
        return self.origin + self.reach * u ** float(self.power)

    def stretch(self, u: Any) -> Any:
        return 2 * abs(self.reach) * u ** (self.power - 1.0)

    def coordinate(self, x: Any) -> Any:
        return ((x - self.origin) / self.reach) ** (1 / self.power)

    def finest(self, order: int) -> float:
        """The last panel is no shorter, since floats are too coarse beside any end but zero and infinity."""
        if self.rides and order > 1:
            return 2.0**-8  # the terms of a second derivative are still larger, and must cancel
        return max(math.sqrt(1e-7 * min(abs(self.origin / self.reach), 1.0)) * (self.power > 0), 1e-70)


class _Panel(NamedTuple):
    half: _Half
    low: float
    high: float
    nodes: Any
    weights: Any
    integrals: Any
    """The integrals of the integrand, and then of its slope in each channel. The next two are for the same."""
    sizes: Any
    errors: Any


class _Integrand:
    def __init__(self, callback: Callback, order: int) -> None:
        self.callback, self.order = callback, order

    def sample(self, x: float) -> Any:
        """The value and its slopes. The value is `nan` at a point that the rule must leave out."""
        row = np.zeros(1 + CHANNELS)
        if self.callback.sites is None:
            row[0] = self._plain(x)
            return row
        if (here := self.callback.at(x)) is None:
            return row + np.nan
        row[0], row[1:] = here.value, self.callback.slopes(here, 1.0)[1]
        if row[0] == 0 and not np.all(np.isfinite(row)):
            row[0] = self._plain(x, "raise")  # far out in a tail, an overflow gives a zero whose slopes are `nan`
        return row

    def _plain(self, x: float, overflow: Any = "ignore") -> Any:
        try:
            with np.errstate(over=overflow):
                return np.sum(self.callback.function(x, *self.callback.args))
        except OUT_OF_DOMAIN:
            return np.nan

    def _terms(self, half: _Half, u: Any) -> tuple[Any, Any]:
        """The samples as a function of `u`, and which of them count."""
        rows = np.array([self.sample(x) for x in half.place(u).tolist()])
        if half.rides:  # a slope is one power more singular than what is left of it once the nodes move too
            rows[:, 1:] *= np.minimum(u / _RIDING, 1.0)[:, None] ** 2
        return finite(rows * half.stretch(u)[:, None]), np.isfinite(rows[:, 0])

    def panel(self, half: _Half, low: float, high: float) -> _Panel:
        width = high - low
        (u, weights), (others, other_weights) = (
            (low + width * nodes, width * weights) for nodes, weights in (_GAUSS, _LOBATTO if low else _RADAU)
        )
        (terms, counts), (checks, _) = self._terms(half, u), self._terms(half, others)
        integrals, sizes = weights @ terms, (weights @ np.abs(terms) + other_weights @ np.abs(checks)) / 2
        rounding = 4 * np.spacing(np.abs(half.place(u))) / np.abs(half.reach * u ** float(half.power))
        noise = (weights * np.minimum(rounding, _PASSABLE)) @ np.abs(terms)
        errors = np.maximum(np.abs(integrals - other_weights @ checks) - noise, 0.0)
        plain = _Panel(
            half, low, high, half.place(u)[counts], (weights * half.stretch(u))[counts], integrals, sizes, errors
        )
        return self._closure(plain) if low == 0 and high <= 2.0**-7 else plain

    def _closure(self, plain: _Panel) -> _Panel:
        """The last panel at a singularity or in a heavy tail, which bisection would never get to the end of.

        Its rule is exact for the power of `u` that the samples show, times the logarithms that derivatives by that
        power bring down. The `plain` panel is kept if it does better.
        """
        half, high, powers = plain.half, plain.high, np.arange(self.order + 1)
        u = half.coordinate(half.place(high * 0.5 ** np.arange(self.order + 2)))
        terms, counts = self._terms(half, u)
        exponents = np.log(terms[0] / terms[1]) / np.log(u[0] / u[1])
        steepest = np.argmin(np.where(np.isfinite(exponents), exponents, np.inf))
        # The integrand's own power is preferred, since a logarithm biases that of a slope.
        exponent = exponents[0 if abs(exponents[0] - exponents[steepest]) < 0.5 else steepest]
        if not (np.all(counts) and np.all(np.diff(u) < 0) and -0.999 < exponent < 0.9):
            return plain
        moments = -high * np.cumprod(-np.maximum(powers, 1) / (exponent + 1))
        basis = (u / high) ** exponent * np.log(u / high) ** powers[:, None]
        coarse, weights = np.linalg.solve(basis[:, :-1], moments), np.linalg.solve(basis[:, 1:], moments)
        integrals = weights @ terms[1:]
        errors = np.abs(integrals - coarse @ terms[:-1])
        if not errors[steepest] < plain.errors[steepest]:
            return plain
        return _Panel(
            half, 0.0, high, half.place(u[1:]), weights * half.stretch(u[1:]), integrals, np.abs(integrals), errors
        )

    def singularity(self, half: _Half) -> tuple[bool, float]:
        """Whether a parameter moves a singularity at the end; and the height there if it is infinite, or else zero."""
        far, near, nearest = (finite(self.sample(x)) for x in half.place(np.array([1e-2, 10**-3.5, 1e-5])).tolist())
        changes = np.abs(nearest - near)
        # It is 1000 ** -p for a power p of the distance, and so 0.001 for a smooth function.
        growth = finite(changes / np.abs(near - far)) * (changes > 1e-6 * np.abs(nearest))
        is_unbounded = growth[0] > 0.9 and abs(nearest[0]) > abs(near[0]) > abs(far[0]) > 0
        return np.max(growth[1:]) > 30 * max(growth[0], 1e-3), np.sign(nearest[0]) * np.inf if is_unbounded else 0.0


def _halves(a: float, b: float, points: Any) -> Iterator[_Half]:
    low, high = sorted((a, b))
    inner = [0.0] if np.isinf(low) and np.isinf(high) else points
    for left, right in itertools.pairwise(sorted({low, high, *(point for point in inner if low < point < high)})):
        if np.isfinite(left) and np.isfinite(right):
            yield from (_Half(left, right / 2 - left / 2), _Half(right, left / 2 - right / 2))
        else:
            origin, sign = (left, 1.0) if np.isfinite(left) else (right, -1.0)
            yield from (_Half(origin, sign * max(abs(origin), 1.0), power) for power in (2, -2))


def _first_panels(integrand: _Integrand, half: _Half, visited: Any) -> Iterator[_Panel]:
    """The first panels, each with about as many nodes as `quad` put there, so that a peak that it found is not lost."""
    u = half.coordinate(visited)
    cuts = np.sort(u[(u > (_RIDING if half.rides else half.finest(integrand.order))) & (u < 1)])[20:-4:20]
    for low, high in itertools.pairwise(sorted({0.0, *[_RIDING] * int(half.rides), *cuts.tolist(), 1.0})):
        yield integrand.panel(half, low, high)


def _refined(integrand: _Integrand, panels: list[_Panel], limit: int) -> tuple[list[_Panel], bool]:
    """The panels after bisection, and whether the integrals have converged on them. Each is judged by its own size."""

    def can_split(panel: _Panel) -> bool:
        left, right = panel.half.place(np.array([panel.low or panel.high / 2, panel.high]))
        is_last = panel.low == 0 and panel.high / 2 < panel.half.finest(integrand.order)
        return not is_last and abs(right - left) > 64 * np.spacing(abs(right))

    first = len(panels)
    while True:
        errors, sizes = np.array([panel.errors for panel in panels]), np.sum([panel.sizes for panel in panels], 0)
        splits = len(panels) - first
        generous = np.maximum(sizes, 1e-9 * sizes[0]) + 1e-300  # a slope that cancels to rounding never converges
        shares = errors / (generous if splits > 4 * limit else sizes + 1e-300)
        tolerance = _PASSABLE if splits > 4 * limit else _TOLERANCE
        for n in np.flatnonzero(np.max(shares, axis=1) > tolerance / len(panels)):
            shares[n] *= can_split(panels[n])
        if not np.max(np.sum(shares, axis=0)) > tolerance or splits > 40 * limit:
            return panels, bool(np.all(np.sum(errors, axis=0) <= _HOPELESS * generous))
        worst = np.max(shares, axis=1)
        for n in np.flatnonzero(worst >= max(np.max(worst) / 8, tolerance / len(panels) / 2)):
            half, low, high = panels[n][:3]
            panels[n] = integrand.panel(half, low, (low + high) / 2)
            panels.append(integrand.panel(half, (low + high) / 2, high))


def _require_smooth(integrand: _Integrand, panels: list[_Panel]) -> None:
    """The integrand must have no jump inside a part of the range; nor its slopes, for a second derivative."""
    width = 1 if integrand.order == 1 else None
    for half in dict.fromkeys(panel.half for panel in panels):
        own = [panel for panel in panels if panel.half == half and not (half.rides and panel.high <= _RIDING)]
        u = np.unique([each for panel in own for each in (panel.low or panel.high / 100, panel.high)])
        u = np.union1d(u[:-1], [1 - 1e-9, 1 + 1e-9])  # across the place where two halves meet

        def sample(u: Any, half: _Half = half) -> Any:
            rows = np.array([integrand.sample(x)[:width] for x in half.place(u).tolist()])
            return finite(rows * half.stretch(u)[:, None])

        for place in jumps(sample, u)[0]:
            raise Refusal(
                f"the integrand, or its slope, jumps near {half.place(place):.6g}, which may move with a source",
                "List that place in `points=`, or split the integral there.",
            )


def _require_agreement(panels: list[_Panel], value: float, error: float) -> None:
    ours, size = sum(panel.integrals[0] for panel in panels), sum(panel.sizes[0] for panel in panels)
    if abs(ours - value) > 1e-3 * size + 10 * error + 1e-300:
        raise Refusal(
            f"`quad` gives a size of {abs(value):.6g}, where the finer rule for its derivative gives {abs(ours):.6g}",
            "It may have missed a narrow peak. List the place of the peak in `points=`, or narrow the limits to it.",
        )


def rule_for(
    callback: Callback,
    by_variable: Callback,
    run: Sampling,
    order: int,
    switches: bool,
    a: Any,
    b: Any,
    points: Any,
    moving: tuple[bool, bool, bool],
    limit: int,
) -> Rule:
    """A rule for derivatives up to this `order`. `moving` tells which of `a`, `b` and the `points` may move.

    `callback` gives the slopes by the parameters, and has no site if none may move. `by_variable` gives the other one.
    """
    edges = [float(a), float(b), *([] if points is None else np.ravel(points).astype(float).tolist())]
    integrand, sign = _Integrand(callback, order), 1.0 if a <= b else -1.0
    if a == b:
        ends = [(n, edges[n], 2.0 * n - 1, 0.0) for n in (0, 1) if moving[n] and np.isfinite(a)]
        return Rule(np.zeros(0), np.zeros(0), np.reshape(ends, (-1, 4)), np.zeros((0, 3)))
    with np.errstate(all="ignore"), run.undone(by_variable, *run.points[:1]):
        halves: dict[_Half, list[float]] = {}
        for half in _halves(edges[0], edges[1], edges[2:]):
            position = edges.index(half.origin) if half.power > 0 and half.origin in edges else None
            if position is None or not moving[min(position, 2)]:
                halves[half] = []
                continue
            rides, infinity = integrand.singularity(half)
            inwards = math.copysign(1.0, half.reach)
            place = half.place(_RIDING) if rides else half.origin + inwards * max(np.spacing(abs(half.origin)), 1e-60)
            outwards = -inwards * sign
            halves[half._replace(rides=bool(rides))] = [
                position,
                place,
                outwards,
                0.0 if rides else outwards * infinity,
            ]

        panels: list[_Panel] = []
        if callback.sites is not None:
            visited = np.array(run.points)
            panels = [panel for half in halves for panel in _first_panels(integrand, half, visited)]
            panels, converged = _refined(integrand, panels, max(limit, 50))
            if switches:
                _require_smooth(integrand, panels)
            if converged and np.isfinite(run.result[0]):
                _require_agreement(panels, sign * run.result[0], run.result[1])
            else:
                sign = np.nan

        fixed, riders = [np.zeros((2, 0))], []
        for panel in panels:
            end, weights = halves[panel.half], sign * panel.weights
            rides = panel.half.rides and panel.high <= _RIDING
            if rides and order > 1:
                riders += [(end[0], *each) for each in zip(panel.nodes, weights, strict=True)]
                continue
            fixed.append(np.array([panel.nodes, weights]))
            if rides:  # to first order their motion is a constant, and needs no rule unless it comes to this
                end[3] += weights @ [_slope(by_variable, node) for node in panel.nodes]
    nodes, weights = np.concatenate(fixed, axis=1)
    return Rule(
        nodes, weights, np.reshape([end for end in halves.values() if end], (-1, 4)), np.reshape(riders, (-1, 3))
    )


def _slope(by_variable: Callback, x: float) -> Any:
    here = by_variable.at(x)
    return np.nan if here is None else here.pull(1.0)[0]
