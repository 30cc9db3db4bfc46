"""The solution between the steps, and its derivatives by time. The two ops here are each other's transposes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

_MOST_GATHERED = 2**21


class Polynomials(NamedTuple):
    """Some steps, and the `coefficients` of their method."""

    starts: Any
    lengths: Any
    coefficients: Any

    def steps_at(self, times: Any) -> Any:
        """The step that holds each time, or else the nearest."""
        sign = 1.0 if self.lengths[0] > 0 else -1.0
        return (sign * self.starts[1:]).searchsorted(sign * times)

    def blocks(self, times: Any, degree: int, size: int) -> Iterator[tuple[slice, Any, Any]]:
        """For some of the times at once: their steps, and the weights of the rows of those."""
        coefficients = polynomial.polyder(self.coefficients, degree) if degree else self.coefficients
        block = _MOST_GATHERED // (coefficients.shape[1] * size + 1) + 1
        for first in range(0, len(times), block):
            own = slice(first, first + block)
            steps = self.steps_at(times[own])
            rates = 2 / self.lengths[steps, None]
            weights = ((times[own] - self.starts[steps])[:, None] * rates - 1) ** np.arange(len(coefficients)) @ coefficients
            yield own, steps, weights * rates**degree if degree else weights


def evaluated(rows: Any, times: Any, polynomials: Polynomials, degree: int) -> Any:
    """The state at each time, or its derivative of some `degree` by time."""
    states = np.empty((len(times), rows.shape[2]))
    for own, steps, weights in polynomials.blocks(times, degree, rows.shape[2]):
        states[own] = (weights[:, None] @ rows[steps])[:, 0]
    return states


def deposited(states: Any, times: Any, polynomials: Polynomials, degree: int) -> Any:
    rows = np.zeros((len(polynomials.starts), polynomials.coefficients.shape[1], states.shape[1]))
    for own, steps, weights in polynomials.blocks(times, degree, states.shape[1]):
        np.add.at(rows, steps, weights[:, :, None] * states[own, None])
    return rows
