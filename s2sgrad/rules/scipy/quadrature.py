"""Integrals in `scipy.integrate`: of samples, and of a function."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.callbacks import as_tuple, constants_in, finish, quietly, sites_for, survey
from s2sgrad.rules.define import composite, order, unsupported
from s2sgrad.rules.models import may_vary
from s2sgrad.rules.numpy.signals import AREAS, KNOTS, trapezoid, trapezoids
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.solvers import quadrature
from s2sgrad.runtime.solvers.probes import Callback

composite(integrate.trapezoid, samples=AREAS)(trapezoid)


@composite(integrate.cumulative_trapezoid, samples=[*AREAS, call(normal(2, 4), KNOTS, initial=0)])
def cumulative_trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Array = None) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    areas = np.cumsum(trapezoids(y, x, dx, axis), axis=-1)
    whole = areas if initial is None else np.concatenate((np.zeros((*areas.shape[:-1], 1), areas.dtype), areas), -1)
    return np.moveaxis(whole, -1, axis)


def _integrand(f: Any, args: Any, x: Array) -> Array:
    return np.sum(quietly(lambda: f(float(x), *args))) * np.float64(1.0)


def _by_rule(f: Any, args: Any, rule: Any) -> Any:
    nodes, weights, total = typed(rule.nodes, np.float64, 1), typed(rule.weights, np.float64, 1), np.float64(0.0)
    for n in range(len(nodes)):
        total = total + weights[n] * _integrand(f, args, nodes[n])
    return total


def _by_moving_ends(f: Any, args: Any, a: Array, b: Array, points: Array, rule: Any) -> Array:
    """The integrals from where each end is to where it moves. They are zero, and their derivatives are Leibniz's.

    An end that carries a singularity along takes the nodes beside it too, and the term is that of their inner border.
    """
    if order() > 4:
        unsupported("in the limits beyond the fourth order")
    edges = np.concatenate((np.array([a, b], float), np.ravel(np.asarray(points, float))))
    ends, total = typed(rule.ends, np.float64, 2), np.float64(0.0)
    for n in range(len(ends)):
        moved, inside = pinned(edges[int(ends[n, 0])], 0.0), ends[n, 1]
        if order() == 1:
            height = _integrand(f, args, inside)
        else:
            height = sum([_integrand(f, args, inside + node * moved) for node in _GAUSS]) / 2
        total = total + moved * (ends[n, 2] * height + ends[n, 3])
    if order() > 1:
        riders = typed(rule.riders, np.float64, 2)
        for n in range(len(riders)):
            total = total + riders[n, 2] * _integrand(f, args, riders[n, 1] + pinned(edges[int(riders[n, 0])], 0.0))
    return total


_GAUSS = (0.5 - 12**-0.5, 0.5 + 12**-0.5)


@composite(
    integrate.quad,
    typed=False,
    samples=[
        call(lambda x, k: np.sin(k * x), normal(), normal(), (normal(),)).then(lambda found: found[0]),
        call(lambda x, k: np.exp(-k * x * x), -np.inf, normal(), args=uniform(1, 2)).then(lambda found: found[0]),
    ],
)
def quad(
    func: Any,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: Option = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Array = None,
) -> Array:
    """The estimate of the error, and the rest of the report, are constants."""
    given = as_tuple(args)
    writes, _, switches = survey(_integrand, func, given, typed(0.0, np.float64, 0))
    run = plainly(
        quadrature.Sampling, writes, integrate.quad, func, a, b, given, full_output, epsabs, epsrel, limit, points
    )
    varies, moving = may_vary(func) or may_vary(given), (may_vary(a), may_vary(b), may_vary(points))
    site = sites_for(_integrand, may_vary(func), may_vary(given), False) if varies else None
    callback = plainly(Callback, site, func, given, constants_in(func, given), order())
    by_variable = plainly(Callback, sites_for(_integrand, False, False, True), func, given)
    rule = plainly(quadrature.rule_for, callback, by_variable, run, order(), switches, a, b, points, moving, limit)
    carrier = _by_rule(func, given, rule) if varies else np.float64(0.0)
    if moving[0] or moving[1] or moving[2]:
        carrier = carrier + _by_moving_ends(func, given, a, b, () if points is None else points, rule)
    if writes:
        _integrand(func, given, float(run.last[0]))
    finish(run, (), _integrand, func, given, typed(0.0, np.float64, 0))
    value = float(pinned(carrier, run.result[0]))
    return (value, *run.result[1:]) if full_output else (value, float(run.result[1]))
