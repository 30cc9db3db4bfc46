"""Special functions that SciPy lacks, and that the rules for its own are written in.

Each is evaluated with care at run time. Its derivatives are members of its own family, so they are as accurate at
every order. The first operand of some, `n`, counts the derivatives already taken.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import order
from s2sgrad.rules.registry import REGISTRY, Elementwise, Rule
from s2sgrad.rules.samples import Sample, call, complex_normal, normal, uniform
from s2sgrad.runtime.scipy.asymptotics import inverse_mills, inverse_mills_slope, scaled_log, voigt
from s2sgrad.runtime.scipy.bessel import i_by_order, j_by_order, k_by_order, y_by_order
from s2sgrad.runtime.scipy.gammas import polygamma, polygamma_gap
from s2sgrad.runtime.scipy.powers import beta_term, gamma_term
from s2sgrad.runtime.scipy.zeta import hurwitz, riemann

POSITIVE, CHANCES = uniform(0.5, 2.0), uniform(0.1, 0.9, 3)


def _auxiliary(op: Any, sample: Sample, **partials: Rule | None) -> None:
    REGISTRY.add(Elementwise(op=op, partials=partials, samples=[sample]))


_auxiliary(polygamma, call(1, complex_normal(3)), n=None, z=lambda d, n, z: d * polygamma(n + 1, z))
_auxiliary(
    polygamma_gap,
    call(0, CHANCES, POSITIVE),
    n=None,
    a=lambda d, n, a, h: d * polygamma_gap(n + 1, a, h),
    h=lambda d, n, a, h: d * polygamma(n + 1, a + h),
)
_auxiliary(inverse_mills, call(normal(3)), x=lambda d, out, x: d * inverse_mills_slope(out, x))
_auxiliary(
    voigt,
    call(1, normal(3), POSITIVE, POSITIVE),
    n=None,
    x=lambda d, n, x, sigma, gamma: d * voigt(n + 1, x, sigma, gamma),
    sigma=lambda d, n, x, sigma, gamma: d * sigma * voigt(n + 2, x, sigma, gamma),  # by the heat equation
    gamma=lambda d, n, x, sigma, gamma: 1j * d * voigt(n + 1, x, sigma, gamma),
)
_auxiliary(riemann, call(1, uniform(-4.0, 0.5, 3)), n=None, s=lambda d, n, s: d * riemann(n + 1, s))
_auxiliary(
    hurwitz,
    call(1, uniform(1.5, 3.0, 3), POSITIVE),
    n=None,
    s=lambda d, n, s, q: d * hurwitz(n + 1, s, q),
    q=lambda d, n, s, q: -d * (s * hurwitz(n, s + 1.0, q) + n * hurwitz(abs(n - 1), s + 1.0, q)),
)


def _cylinder_by_order(op: Any) -> None:
    """The recurrences of Bessel functions hold for their derivatives in the order too."""
    _auxiliary(
        op,
        call(1, normal(3), POSITIVE),
        n=None,
        v=lambda d, n, v, x: d * op(n + 1, v, x),
        x=lambda d, n, v, x: 0.5 * d * (op(n, v - 1.0, x) - op(n, v + 1.0, x)),
    )


def _modified_by_order(op: Any, growth: float) -> None:
    def by_point(d: Array, out: Array, n: int, v: Array, x: Array, scaled: int) -> Array:
        return growth * d * (0.5 * (op(n, v - 1.0, x, scaled) + op(n, v + 1.0, x, scaled)) - scaled * out)

    _auxiliary(
        op,
        call(1, normal(3), POSITIVE, 1),
        n=None,
        v=lambda d, n, v, x, scaled: d * op(n + 1, v, x, scaled),
        x=by_point,
        scaled=None,
    )


_cylinder_by_order(j_by_order)
_cylinder_by_order(y_by_order)
_modified_by_order(i_by_order, 1.0)
_modified_by_order(k_by_order, -1.0)


def _scaled_log_by_point(d: Array, n: int, z: Array, c: Array) -> Array:
    base = 1.0 + c * z
    return d / base if n == 0 else d * special.gamma(n + 1.0) * (-z / base) ** n / base


_auxiliary(
    scaled_log,
    call(1, CHANCES, POSITIVE),
    n=None,
    z=_scaled_log_by_point,
    c=lambda d, n, z, c: d * scaled_log(n + 1, z, c),
)


def _lowered(power: Any, at_zero: Any) -> Any:
    """The exponent of the derivative. The power 0 is flat at a base of 0 too, where `0 * 0**-1` is `nan`."""
    return power - 1.0 + (at_zero & (power == 0))


def _gamma_term_by_base(d: Array, out: Array, log: Array, x: Array, j: Any) -> Array:
    """The quotient is quicker, but it is `0 / 0` at 0, and its own derivative cancels near there."""
    if order() == 1 and np.all(x != 0):
        return d * (out * j / x)
    return d * (j * gamma_term(log, x, _lowered(j, x == 0)))


def _beta_term_by_base(d: Array, out: Array, log: Array, x: Array, j: Any, k: Array) -> Array:
    if order() == 1 and np.all((x != 0) & (x != 1)):
        return d * (out * j / x - out * k / (1.0 - x))
    return d * (j * beta_term(log, x, _lowered(j, x == 0), k) - k * beta_term(log, x, j, _lowered(k, x == 1)))


_auxiliary(
    gamma_term,
    call(normal(), CHANCES, POSITIVE),
    log=lambda d, out: d * out,
    x=_gamma_term_by_base,
    j=lambda d, out, x, j: d * out * np.log(np.where(((x == 0) & (np.real(j) > 0)) | (x == np.inf), 1.0, x)),
)
_auxiliary(
    beta_term,
    call(normal(), CHANCES, POSITIVE, POSITIVE),
    log=lambda d, out: d * out,
    x=_beta_term_by_base,
    j=lambda d, out, x, j: d * out * np.log(x + ((x == 0) & (np.real(j) > 0))),
    k=lambda d, out, x, k: d * out * np.log1p(((x == 1) & (np.real(k) > 0)) - x),
)
