"""The functions of `scipy.special` that solve the equations of physics: Bessel's, integrals, and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import chain, composite, elementwise, mark, reverse, unsupported
from s2sgrad.rules.registry import REGISTRY, Elementwise, Rule, Trait
from s2sgrad.rules.samples import call, uniform
from s2sgrad.rules.scipy.special import CHANCE, POSITIVE, flat_at_infinity, ratio, real
from s2sgrad.runtime.numbers import repair
from s2sgrad.runtime.scipy import asymptotics, bessel, zeta


def _refused(d: Array) -> Array:
    unsupported("in its order, degree or parameters")


def _in_last(op: Any, slope: Rule, domain: tuple[float, float] = POSITIVE, **fixed: Any) -> None:
    """An op that is differentiated in its last operand, `x`. `fixed` names the others, with a sample of each."""
    samples = [
        call(*fixed.values(), uniform(*domain)),
        call(*(np.full((2, 1), each) for each in fixed.values()), uniform(*domain, 3)),
    ]
    REGISTRY.add(Elementwise(op=op, partials={**dict.fromkeys(fixed, _refused), "x": slope}, samples=samples))


# Bessel functions

real(special.j0, x=lambda d, x: -d * special.j1(x))
real(special.j1, x=lambda d, x: 0.5 * d * (special.j0(x) - special.jv(2, x)))
real(special.y0, domain=POSITIVE, x=lambda d, x: -d * special.y1(x))
real(special.y1, domain=POSITIVE, x=lambda d, out, x: d * (special.y0(x) - out / x))
real(special.i0, x=lambda d, x: d * special.i1(x))
real(special.i1, x=lambda d, x: 0.5 * d * (special.i0(x) + special.iv(2, x)))
real(special.k0, domain=POSITIVE, x=lambda d, x: -d * special.k1(x))
real(special.k1, domain=POSITIVE, x=lambda d, out, x: -d * (special.k0(x) + out / x))


def _scaled_i_slope(out: Array, v: Array, x: Array, neighbours: Any) -> Array:
    """`neighbours` is the mean of the functions of the orders `v - 1` and `v + 1`."""
    if np.iscomplexobj(x):
        unsupported("for complex arguments")
    return asymptotics.scaled_bessel_slope(neighbours - np.sign(x) * out, out, v, x, 1.0)


def _scaled_k_slope(out: Array, v: Array, x: Array, neighbours: Any) -> Array:
    return asymptotics.scaled_bessel_slope(out - neighbours, out, v, x, -1.0)


def _neighbours(op: Any, v: Array, x: Array) -> Array:
    return 0.5 * (op(v - 1, x) + op(v + 1, x))


real(special.i0e, x=lambda d, out, x: d * _scaled_i_slope(out, 0.0, x, special.i1e(x)))
real(special.i1e, x=lambda d, out, x: d * _scaled_i_slope(out, 1.0, x, 0.5 * (special.i0e(x) + special.ive(2, x))))
real(special.k0e, domain=POSITIVE, x=lambda d, out, x: d * _scaled_k_slope(out, 0.0, x, special.k1e(x)))
real(special.k1e, domain=POSITIVE, x=lambda d, out, x: d * _scaled_k_slope(out, 1.0, x, special.k0e(x) + out / x))


def _bessel(op: Any, by_order: Rule, by_point: Rule) -> None:
    """`by_order(v, x)` is the slope in the order."""

    def partial(d: Array, v: Array, x: Array) -> Array:
        if np.iscomplexobj(x):
            unsupported("in its order, for complex arguments")
        return d * by_order(v, x)

    samples = [call(1.5, uniform(*POSITIVE, 3)), call(uniform(-2.0, 3.0, 2, 1), uniform(1.0, 4.0, 3))]
    REGISTRY.add(Elementwise(op=op, partials={"v": partial, "x": by_point}, samples=samples))


def _cylinder_slope(op: Any, v: Array, x: Array) -> Array:
    return 0.5 * (op(v - 1, x) - op(v + 1, x))


def _cylinder(op: Any, scaled: Any, by_order: Rule) -> None:
    """The scale of the first and second kinds is 1 on the real line."""

    def scaled_by_point(d: Array, v: Array, x: Array) -> Array:
        if np.iscomplexobj(x):
            unsupported("for complex arguments")
        return d * _cylinder_slope(scaled, v, x)

    _bessel(op, lambda v, x: by_order(1, v, x), lambda d, v, x: d * _cylinder_slope(op, v, x))
    _bessel(scaled, lambda v, x: by_order(1, v, x), scaled_by_point)


def _hankel(op: Any, scaled: Any, unit: complex) -> None:
    """The function is `jv + unit * yv`, and its scale is `exp(-unit * x)`."""

    def by_order(v: Array, x: Array) -> Array:
        return bessel.j_by_order(1, v, x) + unit * bessel.y_by_order(1, v, x)

    def scaled_by_point(d: Array, out: Array, v: Array, x: Array) -> Array:
        """It is a multiple of `kve(v, -unit * x)`, and cancels as that does."""
        slope = unit * (_cylinder_slope(scaled, v, x) - unit * out)
        return -unit * d * asymptotics.scaled_bessel_slope(slope, out, v, -unit * x, -1.0)

    _bessel(op, by_order, lambda d, v, x: d * _cylinder_slope(op, v, x))
    _bessel(scaled, lambda v, x: by_order(v, x) * np.exp(-unit * x), scaled_by_point)


_cylinder(special.jv, special.jve, bessel.j_by_order)
_cylinder(special.yv, special.yve, bessel.y_by_order)
_hankel(special.hankel1, special.hankel1e, 1j)
_hankel(special.hankel2, special.hankel2e, -1j)
_bessel(special.iv, lambda v, x: bessel.i_by_order(1, v, x, 0), lambda d, v, x: d * _neighbours(special.iv, v, x))
_bessel(special.kv, lambda v, x: bessel.k_by_order(1, v, x, 0), lambda d, v, x: -d * _neighbours(special.kv, v, x))
_bessel(
    special.ive,
    lambda v, x: bessel.i_by_order(1, v, x, 1),
    lambda d, out, v, x: d * _scaled_i_slope(out, v, x, _neighbours(special.ive, v, x)),
)
_bessel(
    special.kve,
    lambda v, x: bessel.k_by_order(1, v, x, 1),
    lambda d, out, v, x: d * _scaled_k_slope(out, v, x, _neighbours(special.kve, v, x)),
)
_in_last(special.yn, lambda d, v, x: d * _cylinder_slope(special.yn, v, x), v=2)
_in_last(special.kn, lambda d, v, x: -d * _neighbours(special.kn, v, x), v=2)


def _spherical(op: Any, below: float, above: float) -> None:
    """The slope is a mean of the neighbouring orders, with these signs."""

    def slope(n: Array, x: Array) -> Array:
        return (below * n * op(np.maximum(n - 1, 0), x) + above * (n + 1) * op(n + 1, x)) / (2 * n + 1)

    _in_last(op, lambda d, n, x: d * slope(n, x), n=1)

    @composite(op, samples=[call(2, uniform(*POSITIVE, 2), derivative=True)])
    def with_derivative(n: Array, z: Array, derivative: bool = False) -> Array:
        value = op(n, z)
        return slope(np.asarray(n, np.int64), z).astype(value.dtype) if derivative else value


_spherical(special.spherical_jn, 1.0, -1.0)
_spherical(special.spherical_yn, 1.0, -1.0)
_spherical(special.spherical_in, 1.0, 1.0)
_spherical(special.spherical_kn, -1.0, -1.0)


def _several(op: Any, count: int, slopes: Rule) -> None:
    """A ufunc of one operand with several results. `slopes(out, x)` gives the derivative of each."""

    def tangent(t: Array, out: Array, x: Array, /) -> Any:
        return tuple([chain(t, slope) for slope in slopes(out, x)])

    @reverse(op, outputs=count, tangent=tangent, samples=[call(uniform(*POSITIVE, 3)), call(uniform(*POSITIVE))])
    def rule(d: Array, out: Array, x: Array, /) -> Array:
        return sum([repair(each * slope, each) for each, slope in zip(d, slopes(out, x), strict=True)])


def _fresnel_slopes(out: Array, x: Array) -> Array:
    phase = 0.5 * np.pi * x * x
    return flat_at_infinity(x, np.sin(phase)), flat_at_infinity(x, np.cos(phase))


_several(special.airy, 4, lambda out, x: (out[1], x * out[0], out[3], x * out[2]))
_several(special.fresnel, 2, _fresnel_slopes)
_several(special.sici, 2, lambda out, x: (flat_at_infinity(x, np.sinc(x / np.pi)), flat_at_infinity(x, np.cos(x) / x)))

# Integrals


def _expn_slope(n: Array, x: Array) -> Array:
    """SciPy has no order below 0."""
    return -special.expn(np.maximum(n - 1, 0), x) * (1.0 + 1.0 / np.where(n == 0, x, np.inf))


def _log_secant(x: Array) -> Array:
    """`log(x) / (x - 1)`, which is smooth at 1."""
    near = np.abs(x - 1.0) < 0.5
    far = np.where(near, 2.0, x)
    return np.where(near, asymptotics.scaled_log(0, 1.0, np.where(near, x - 1.0, 0.0)), np.log(far) / (far - 1.0))[()]


elementwise(special.exp1, domain=POSITIVE, x=lambda d, x: -d * np.exp(-x) / x)
elementwise(special.expi, domain=POSITIVE, x=lambda d, x: d * np.exp(x) / x)
elementwise(special.spence, domain=POSITIVE, x=lambda d, x: -d * _log_secant(x))
_in_last(special.expn, lambda d, n, x: d * _expn_slope(n, x), n=2)
_in_last(special.polygamma, lambda d, n, x: d * special.polygamma(n + 1, x), n=1)


def _riemann_slope(d: Array, s: Array) -> Array:
    if np.iscomplexobj(s):
        unsupported("for complex arguments")
    return d * zeta.riemann(1, s)


real(
    special.zeta,
    domain=(1.5, 4.0),
    s=lambda d, s, q: d * zeta.hurwitz(1, s, q),
    q=lambda d, s, q: -d * s * special.zeta(s + 1.0, q),
)
real(special.zeta, special.zetac, domain=(-4.0, 0.5), s=_riemann_slope)

# The usual formulas for complete elliptic integrals are 0 / 0 at the circle.
real(
    special.ellipk, domain=CHANCE, x=lambda d, x: np.pi / 8 * d * flat_at_infinity(x, special.hyp2f1(1.5, 1.5, 2.0, x))
)
real(special.ellipe, domain=CHANCE, x=lambda d, x: -np.pi / 8 * d * special.hyp2f1(0.5, 1.5, 2.0, x))
real(special.wrightomega, x=lambda d, out: d * out / (1.0 + out))


def _lambert_slope(d: Array, out: Array) -> Array:
    return d * np.exp(-out) / (1.0 + out)


@reverse(
    special.lambertw,
    tangent=lambda t, out, z, k=0, tol=1e-8: _lambert_slope(t, out),
    samples=[call(uniform(*POSITIVE, 2), tol=1e-15), call(uniform(-0.3, -0.1), -1, 1e-15)],
)
def lambertw(d: Array, out: Array, z: Array, k: Array = 0, tol: float = 1e-8) -> Array:
    if np.ndim(k) != 0:
        unsupported("for several branches at once")
    return _lambert_slope(d, out)


real(
    special.voigt_profile,
    domain=POSITIVE,
    x=lambda d, x, sigma, gamma: d * np.real(asymptotics.voigt(1, x, sigma, gamma)),
    sigma=lambda d, x, sigma, gamma: d * sigma * np.real(asymptotics.voigt(2, x, sigma, gamma)),
    gamma=lambda d, x, sigma, gamma: -d * np.imag(asymptotics.voigt(1, x, sigma, gamma)),
)


# Hypergeometric functions, and the orthogonal polynomials among them

INSIDE = (-0.6, 0.6)


def _is_linear(a: Array) -> Array:
    """Whether a series with this upper parameter ends by its second term.

    The series of its slope is then 1, or meets a factor of 0. It is given harmless arguments, since it may have a pole
    at its own.
    """
    return (a == 0) | (a == -1)


def _hyp1f1_slope(a: Array, b: Array, x: Array) -> Array:
    ends = _is_linear(a)
    return ratio(a, b) * special.hyp1f1(np.where(ends, 0.0, a + 1.0), np.where(ends, 1.0, b + 1.0), x)


def _hyperu_slope(a: Array, b: Array, x: Array) -> Array:
    ends = _is_linear(a)
    return -a * special.hyperu(np.where(ends, 0.0, a + 1.0), b + 1.0, np.where(ends, 1.0, x))


def _hyp2f1_slope(a: Array, b: Array, c: Array, x: Array) -> Array:
    ends = _is_linear(a) | _is_linear(b)
    return ratio(a * b, c) * special.hyp2f1(np.where(ends, 0.0, a + 1.0), b + 1.0, np.where(ends, 1.0, c + 1.0), x)


_in_last(special.hyp0f1, lambda d, b, x: d * special.hyp0f1(b + 1.0, x) / b, b=1.5)
_in_last(special.hyp1f1, lambda d, a, b, x: d * _hyp1f1_slope(a, b, x), a=0.5, b=1.5)
_in_last(special.hyperu, lambda d, a, b, x: d * _hyperu_slope(a, b, x), a=1.0, b=2.0)
_in_last(special.hyp2f1, lambda d, a, b, c, x: d * _hyp2f1_slope(a, b, c, x), INSIDE, a=0.5, b=1.2, c=2.5)


def _lower(n: Array) -> Array:
    """The degree of the derivative. At degree 0 any will do, since a factor of `n != 0` meets it."""
    return n - 1 + (n == 0)


def _jacobi_slope(n: Array, alpha: Array, beta: Array, x: Array) -> Array:
    return 0.5 * (n != 0) * (n + alpha + beta + 1.0) * special.eval_jacobi(_lower(n), alpha + 1.0, beta + 1.0, x)


def _gegenbauer_slope(n: Array, alpha: Array, x: Array) -> Array:
    return 2.0 * (n != 0) * alpha * special.eval_gegenbauer(_lower(n), alpha + 1.0, x)


def _laguerre_slope(n: Array, alpha: Array, x: Array) -> Array:
    return -1.0 * (n != 0) * special.eval_genlaguerre(_lower(n), alpha + 1.0, x)


_in_last(special.eval_jacobi, lambda d, n, a, b, x: d * _jacobi_slope(n, a, b, x), INSIDE, n=3, a=0.5, b=1.0)
_in_last(special.eval_gegenbauer, lambda d, n, a, x: d * _gegenbauer_slope(n, a, x), INSIDE, n=3, a=0.7)
_in_last(special.eval_legendre, lambda d, n, x: d * _gegenbauer_slope(np.maximum(n, -n - 1), 0.5, x), INSIDE, n=3)
_in_last(
    special.eval_chebyu,
    lambda d, n, x: d * np.sign(n + 1) * _gegenbauer_slope(np.maximum(abs(n + 1) - 1, 0), 1.0, x),
    INSIDE,
    n=3,
)
_in_last(special.eval_chebyt, lambda d, n, x: d * n * special.eval_chebyu(n - 1, x), INSIDE, n=3)
_in_last(special.eval_hermite, lambda d, n, x: 2.0 * d * n * special.eval_hermite(_lower(n), x), n=3)
_in_last(special.eval_hermitenorm, lambda d, n, x: d * n * special.eval_hermitenorm(_lower(n), x), n=3)
_in_last(special.eval_laguerre, lambda d, n, x: d * _laguerre_slope(n, 0.0, x), n=3)
_in_last(special.eval_genlaguerre, lambda d, n, a, x: d * _laguerre_slope(n, a, x), n=3, a=0.5)


mark(Trait.SATURATES, special.k0, special.k1, special.kv, special.k0e, special.k1e, special.i0e, special.i1e)
mark(Trait.SATURATES, special.spherical_jn, special.spherical_yn, special.spherical_kn, special.voigt_profile)
mark(Trait.SATURATES, special.fresnel, special.sici, special.exp1, special.expi, special.expn, special.wrightomega)
