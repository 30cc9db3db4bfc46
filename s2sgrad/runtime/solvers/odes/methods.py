"""Runge-Kutta methods, each with a polynomial that is as accurate inside a step as the tolerance asks.

A step has a *row* for the state at its start, and one for each increment `h * f(t + c * h, y + a @ increments)`.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, legendre, polynomial
from scipy.integrate import DOP853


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
        factor: Any = along ** (n // 2 + 1) * (1 - along) ** ((n + 1) // 2)
        coefficients[: n + 2] += np.outer(factor.coef, term)
    checks = np.array([0.4, 0.9])
    a[16:, :16] = polynomial.polyval(2 * checks - 1, coefficients).T
    defects = 0.2 * np.hstack((_slopes(coefficients, checks), -np.eye(2)))
    return _method(a, np.concatenate((DOP853.C, [1.0], DOP853.C_EXTRA, checks)), 0, 16, 12, defects, coefficients)
