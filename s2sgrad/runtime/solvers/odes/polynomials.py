"""The solution between the steps, and its derivatives by time. The two ops here are each other's transposes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

_MOST_GATHERED = 2**21


class Polynomials:
    """Some steps, and the `coefficients` of their method."""

    def __init__(self, starts: Any, lengths: Any, coefficients: Any) -> None:
        self.starts, self.lengths, self.coefficients = starts, lengths, coefficients
        self._latest: tuple[Any, Any, Any] = None, None, None

    def located(self, times: Any, degree: int) -> tuple[Any, Any]:
        """The step that holds each time, or else the nearest, and the weights of its rows.

        Each direction of a Jacobian asks for the same again.
        """
        key, (known, steps, weights) = (times.tobytes(), degree), self._latest
        if key != known:
            sign = 1.0 if self.lengths[0] > 0 else -1.0
            steps = (sign * self.starts[1:]).searchsorted(sign * times)
            rates, coefficients = 2 / self.lengths[steps, None], self.coefficients
            coefficients = polynomial.polyder(coefficients, degree) if degree else coefficients
            powers = np.vander((times - self.starts[steps]) * rates[:, 0] - 1, len(coefficients), increasing=True)
            weights = powers @ coefficients * rates**degree if degree else powers @ coefficients
            self._latest = key, steps, weights
        return steps, weights


def _blocks(weights: Any, size: int) -> Iterator[slice]:
    block = _MOST_GATHERED // (weights.shape[1] * size + 1) + 1
    return (slice(first, first + block) for first in range(0, len(weights), block))


def evaluated(rows: Any, times: Any, polynomials: Polynomials, degree: int) -> Any:
    """The state at each time, or its derivative of some `degree` by time."""
    (steps, weights), states = polynomials.located(times, degree), np.empty((len(times), rows.shape[2]))
    for own in _blocks(weights, rows.shape[2]):
        states[own] = (weights[own, None] @ rows[steps[own]])[:, 0]
    return states


def deposited(states: Any, times: Any, polynomials: Polynomials, degree: int) -> Any:
    steps, weights = polynomials.located(times, degree)
    rows = np.zeros((len(polynomials.starts), weights.shape[1], states.shape[1]))
    for own in _blocks(weights, states.shape[1]):
        np.add.at(rows, steps[own], weights[own, :, None] * states[own, None])
    return rows
