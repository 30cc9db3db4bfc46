"""Runge-Kutta methods, each with a polynomial that is as accurate inside a step as the tolerance asks.

A step has a *row* for the state at its start, and one for each increment `h * f(t + c * h, y + a @ increments)`.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, legendre, polynomial
from scipy.integrate import DOP853

_MOST_GATHERED = 2**21


class Method(NamedTuple):
    """The first stage is at the start of the step. Stages outside `first:last` serve only to estimate the error."""

    a: Any
    c: Any
    first: int
    last: int
    ending: int
    """The stage at the end of the step, whose rate the next step starts with."""
    defects: Any
    """Each row takes the increments to an estimate of the polynomial's error."""
    exponent: float
    """The error goes as the length of the step to this power."""
    stages: Any
    """Takes the rows of a step to the states at its stages."""
    end: Any
    """Takes them to the state at its end."""
    polynomial: Any
    """Takes them to the coefficients of the solution in `u`, which runs from -1 to 1."""


def _method(a: Any, c: Any, first: int, last: int, ending: int, defects: Any, coefficients: Any) -> Method:
    own = np.column_stack((np.ones(len(c)), a[:, first:last]))
    start = np.eye(len(coefficients), 1)
    whole = np.hstack((start, coefficients))
    return Method(a, c, first, last, ending, defects, float(len(whole)), own[first:last], own[ending], whole)


def _slopes(coefficients: Any, along: Any) -> Any:
    """The weights of the increments in the polynomial's own increment, at these shares of the step."""
    return 2 * polynomial.polyval(2 * np.asarray(along) - 1, polynomial.polyder(coefficients)).T


@functools.cache
def radau(count: int) -> Method:
    """Radau IIA collocation with so many stages, for stiff problems.

    Its error shows in the kink between two polynomials. Stiffness does not inflate that, and it does see a jump.
    """
    nodes = np.append(legendre.legroots([0.0] * (count - 1) + [-1.0, 1.0]).real[:-1], 1.0)
    coefficients = polynomial.polyint(np.linalg.inv(polynomial.polyvander(nodes, count - 1)), lbnd=-1) / 2
    a = np.zeros((count + 1, count + 1))
    a[1:, 1:] = polynomial.polyval(nodes, coefficients).T
    defect = Polynomial.fromroots(nodes)
    reach = np.max(np.abs(defect.integ(lbnd=-1)(np.linspace(-1, 1, 99)))) / 2 / abs(defect(-1))
    defects = 2 * reach * np.append(-1.0, _slopes(coefficients, 0.0))[None]
    return _method(a, np.append(0.0, (nodes + 1) / 2), 1, count + 1, count, defects, coefficients)


@functools.cache
def dormand_prince() -> Method:
    """Their method of order 8, with its polynomial of degree 7.

    Its own estimate is blind to jumps, so two more stages measure how far the polynomial is from the equation.
    """
    a, unit = np.zeros((18, 18)), np.eye(16)
    a[:12, :12], a[12, :12], a[13:16, :16] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    whole, along = a[12, :16], Polynomial([0.5, 0.5])
    terms = [whole, unit[0] - whole, 2 * whole - unit[0] - unit[12], *DOP853.D]
    coefficients = np.zeros((8, 16))
    for n, term in enumerate(terms):
        coefficients[: n + 2] += np.outer((along ** (n // 2 + 1) * (1 - along) ** ((n + 1) // 2)).coef, term)
    checks = np.array([0.4, 0.9])
    a[16:, :16] = polynomial.polyval(2 * checks - 1, coefficients).T
    defects = 0.2 * np.hstack((_slopes(coefficients, checks), -np.eye(2)))
    return _method(a, np.concatenate((DOP853.C, [1.0], DOP853.C_EXTRA, checks)), 0, 16, 12, defects, coefficients)


def places(starts: Any, lengths: Any, times: Any) -> Any:
    """The step that holds each time, or else the nearest."""
    sign = 1.0 if lengths[0] > 0 else -1.0
    return np.maximum(np.searchsorted(sign * starts, sign * times) - 1, 0)


def weights_at(starts: Any, lengths: Any, coefficients: Any, times: Any) -> Any:
    """For each time, the weights of the rows of its step. Rules differentiate this, and the next function."""
    return (2 * (times - starts) / lengths - 1)[:, None] ** np.arange(len(coefficients)) @ coefficients


def combined(weights: Any, rows: Any, steps: Any) -> Any:
    states, block = np.zeros((len(steps), rows.shape[2])), _block_for(rows)
    for first in range(0, len(steps), block):
        own = slice(first, first + block)
        states[own] = np.einsum("ts,tsn->tn", weights[own], rows[steps[own]])
    return states


def _block_for(rows: Any) -> int:
    return int(_MOST_GATHERED // (rows.shape[1] * rows.shape[2] + 1) + 1)


class Interpolation:
    """The linear map from the rows of some steps to the states at fixed times, each as one row of its own."""

    def __init__(self, starts: Any, lengths: Any, coefficients: Any, times: Any) -> None:
        self._count, self._steps = len(starts), places(starts, lengths, times)
        self._weights = weights_at(starts[self._steps], lengths[self._steps], coefficients, times)

    def solve(self, vector: Any, transposed: bool) -> Any:
        if not transposed:
            return combined(self._weights, vector, self._steps)[:, None]
        rows = np.zeros((self._count, self._weights.shape[1], vector.shape[2]))
        for first in range(0, len(vector), block := _block_for(rows)):
            own = slice(first, first + block)
            np.add.at(rows, self._steps[own], self._weights[own, :, None] * vector[own])
        return rows
