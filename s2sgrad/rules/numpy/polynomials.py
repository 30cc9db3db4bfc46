"""NumPy's older functions on polynomials, whose coefficients start with the highest power."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, DType, Option
from s2sgrad.rules.define import chain, composite, is_active, peek, reverse, unsupported
from s2sgrad.rules.models import Model, kind_of
from s2sgrad.rules.numpy.creation import as_array, as_floats
from s2sgrad.rules.samples import KNOTS, POINTS, call, complex_normal, normal, uniform
from s2sgrad.runtime.models import followed, plainly
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy import signals


def _slope(p: Array, x: Array) -> Array:
    return np.polyval(p[:-1] * np.arange(len(p) - 1, 0, -1, dtype=p.real.dtype), x)


@reverse(
    np.polyval,
    inputs=2,
    when=lambda p, x: shapes.is_vector(p),
    tangent=lambda t, out, p, x: np.polyval(t[0], x) + chain(t[1], _slope(p, x)),
    samples=[call(normal(3), normal(2, 2)), call([normal(), 2.0], complex_normal()), call(normal(1), normal())],
)
def polyval(d: Array, out: Array, p: Array, x: Array) -> Array:
    if p.ndim != 1:
        unsupported("with several polynomials whose number of axes is not known")
    return signals.polyval_by_coefficients(d, len(p), x), chain(d, _slope(p, x))


@composite(np.polyval, samples=[call(normal(3, 2), normal(2, 1))])
def polyval_of_several(p: Array, x: Array) -> Array:
    if _is_poly1d(p):
        return np.polyval(_coefficients(p), x)
    points = as_array(x)
    total = np.zeros_like(points)
    for coefficient in as_array(p):
        total = total * points + coefficient
    return total


@composite(np.vander, samples=[call(normal(3)), call(normal(2), 4, increasing=True)])
def vander(x: Array, N: Any = None, increasing: bool = False) -> Array:
    powers = np.arange(len(x) if N is None else N)
    return as_array(x)[:, None] ** (powers if increasing else powers[::-1])


def fitted(basis: Any, y: Array, w: Array, rcond: Array, square: Any) -> Array:
    """What `lstsq` gives for the columns of `basis`, and those columns with their weights.

    They are scaled as NumPy scales them, which decides the answer where the points are too few.
    """
    columns = basis if w is None else basis * as_array(w)[:, None]
    targets = as_floats(y) if w is None else (as_floats(y).T * as_array(w)).T
    squares = np.sum(square(columns), 0)
    scale = np.sqrt(squares + (squares == 0))
    solution, residuals, rank, singular = np.linalg.lstsq(columns / scale, targets, rcond)
    return (solution.T / scale).T, residuals, rank, singular, columns


@composite(
    np.polyfit,
    samples=[
        call(KNOTS, normal(4), 2),
        call(KNOTS, normal(4, 2), 1, w=uniform(1, 2, 4), cov=True),
        call(KNOTS, normal(4), 1, 1e-10, True),
    ],
)
def polyfit(
    x: Array, y: Array, deg: int, rcond: Array = None, full: bool = False, w: Array = None, cov: Array = False
) -> Array:
    cutoff = len(x) * np.finfo(np.result_type(as_array(x), 0.0)).eps if rcond is None else rcond
    coefficients, residuals, rank, singular, columns = fitted(np.vander(as_floats(x), deg + 1), y, w, cutoff, np.square)
    if full:
        return coefficients, residuals, rank, singular, cutoff
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= deg + 1:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    scale = np.linalg.norm(columns, axis=0)
    unscaled = np.linalg.inv((columns / scale).T @ (columns / scale)) / np.outer(scale, scale)
    noise = 1 if cov == "unscaled" else residuals / (len(x) - deg - 1)
    return coefficients, (unscaled if np.ndim(y) == 1 else unscaled[:, :, None]) * noise


def _is_poly1d(p: Array) -> Array:
    return kind_of(p) == "poly1d"


def _like(coefficients: Array, a1: Array, a2: Array) -> Array:
    """NumPy gives a `poly1d` if it is given one."""
    return _poly1d(coefficients) if _is_poly1d(a1) or _is_poly1d(a2) else coefficients


def _coefficients(p: Array) -> Array:
    return np.asarray(p._coeffs) if _is_poly1d(p) else np.atleast_1d(as_array(p))


def _lengthened(p: Array, other: Array) -> Array:
    return np.pad(p, (max(len(other) - len(p), 0), 0))


PAIRS = [call(normal(3), normal(2))]


@composite(np.polyadd, samples=PAIRS)
def polyadd(a1: Array, a2: Array) -> Array:
    p, q = _coefficients(a1), _coefficients(a2)
    return _like(_lengthened(p, q) + _lengthened(q, p), a1, a2)


@composite(np.polysub, samples=PAIRS)
def polysub(a1: Array, a2: Array) -> Array:
    p, q = _coefficients(a1), _coefficients(a2)
    return _like(_lengthened(p, q) - _lengthened(q, p), a1, a2)


def _untrimmed(p: Array) -> Array:
    """NumPy drops leading zeros, and the gradient of such a coefficient would go with it."""
    coefficients = _coefficients(p)
    if not is_active(coefficients):
        return np.asarray(np.poly1d(coefficients).coeffs)
    if len(coefficients) == 0:
        return np.zeros(1, coefficients.dtype)
    if len(coefficients) > 1 and coefficients[0] == 0:
        unsupported("where a leading coefficient is 0, since NumPy drops it (`np.convolve` does not)")
    return coefficients


@composite(np.polymul, samples=[*PAIRS, call([0.0, 2.0, 1.0], normal(2))])
def polymul(a1: Array, a2: Array) -> Array:
    return _like(np.convolve(_untrimmed(a1), _untrimmed(a2)), a1, a2)


@composite(np.polydiv, samples=[call(normal(4), uniform(1, 2, 2)), call(normal(2), uniform(1, 2, 3))])
def polydiv(u: Array, v: Array) -> Array:
    divisor = _coefficients(v) + 0.0
    remainder = _coefficients(u) + np.zeros_like(divisor[:1])
    steps = len(remainder) - len(divisor) + 1
    quotient = np.zeros(max(steps, 1), remainder.dtype)
    for k in range(steps):
        quotient[k] = remainder[k] / divisor[0]
        remainder[k : k + len(divisor)] -= quotient[k] * divisor
    kept = len(peek(np.polydiv, u, v)[1])
    if kept < min(len(remainder), len(divisor) - 1):
        unsupported("where the remainder starts with 0, since NumPy drops that coefficient")
    return _like(quotient, u, v), _like(remainder[len(remainder) - kept :], u, v)


@composite(np.polyder, samples=[call(normal(4)), call(normal(4), 2)])
def polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    if _is_poly1d(p):
        return p.deriv(m)
    result = as_array(p)
    for _ in range(m):
        result = result[:-1] * np.arange(len(result) - 1, 0, -1)
    return result


@composite(np.polyint, samples=[call(normal(3)), call(normal(2), 2, normal(2)), call(normal(2), 2, k=normal())])
def polyint(p: Array, m: int = 1, k: Array = None) -> Array:
    constants = np.atleast_1d(0.0 if k is None else as_array(k))
    if m < 0 or 1 < len(constants) < m:
        raise ValueError("Order of integral must be positive, and k a scalar or a rank-1 array of length 1 or >m.")
    result = _coefficients(p)
    for n in range(m):
        result = np.append(result / np.arange(len(result), 0, -1), constants[n if len(constants) > 1 else 0])
    return _like(result, p, p)


@composite(np.poly, typed=False, samples=[call(normal(3)), call(complex_normal(2)), call(normal(3, 3))])
def poly(seq_of_zeros: Array) -> Array:
    given = _coefficients(seq_of_zeros)
    if given.ndim == 2:
        return _characteristic(given)
    coefficients = np.ones(1, np.result_type(given, 0.0))
    for zero in given:
        coefficients = np.append(coefficients, np.zeros_like(zero)) - zero * np.insert(coefficients, 0, 0)
    return coefficients if np.iscomplexobj(peek(np.poly, given)) else np.real(coefficients).copy()


def _characteristic(matrix: Any) -> Any:
    """NumPy's value, with the slope of the recurrence of Faddeev and LeVerrier, which needs no distinct eigenvalues."""
    identity = np.eye(len(matrix), dtype=matrix.dtype)
    exact, term = np.ones(len(matrix) + 1, matrix.dtype), identity
    for k in range(1, len(matrix) + 1):
        product = matrix @ term
        exact[k] = -np.trace(product) / k
        term = product + exact[k] * identity
    return np.asarray(peek(np.poly, matrix)) + (exact - stop_gradient(exact))


@reverse(
    np.roots,
    typed=False,
    shape=shapes.vector,
    tangent=lambda t, out, p: -np.polyval(t, out) / _slope(p, out),
    samples=[call(normal(4)), call([1.0, uniform(3, 4), uniform(0, 1)]), call(complex_normal(3))],
)
def roots(d: Array, out: Array, p: Array) -> Array:
    return signals.polyval_by_coefficients(chain(d, -1.0 / _slope(p, out)), len(p), out)


# `poly1d`


def _poly1d(coefficients: Array, variable: Any = None) -> Array:
    """Leading zeros stay, unlike in NumPy, since a coefficient that is 0 has a gradient too."""
    return followed("poly1d", plainly(np.poly1d, [1.0], False, variable), _coeffs=coefficients)


@composite(
    np.poly1d,
    typed=False,
    samples=[
        call(normal(3)).then(lambda p: (p(POINTS), p.deriv()(0.5), p.integ(k=1.0).coeffs, p.order)),
        call(normal(2), True).then(lambda p: ((2 * p - 1) * p + p / 3)(POINTS)),
        call(normal(3)).then(lambda p: (p.roots, np.polyval(np.polyadd(np.polyder(p), np.polyint(p)), POINTS))),
    ],
)
def poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> Any:
    if np.ndim(c_or_r) > 1 and not r:
        raise ValueError("Polynomial must be 1d only.")
    return _poly1d(np.poly(c_or_r) if r else _coefficients(c_or_r), variable)


class Poly1d(Model):
    kind = "poly1d"
    constants = frozenset({"variable"})
    is_algebra = True

    @property
    def coeffs(self) -> Any:
        if len(self._coeffs) > 1 and self._coeffs[0] == 0:
            unsupported("where the leading coefficient is 0, since NumPy drops it (calling the polynomial works)")
        return self._coeffs

    c = coef = coefficients = coeffs

    @property
    def order(self) -> Any:
        return int(peek(signals.order_of, self._coeffs))

    o = order

    def __array__(self, dtype: DType = None, copy: Option = None) -> Array:
        return np.array(_untrimmed(self), dtype)

    @property
    def roots(self) -> Any:
        return np.roots(self._coeffs)

    r = roots

    def __call__(self, val: Array) -> Array:
        return np.polyval(_coefficients(self), val)

    def deriv(self, m: int = 1) -> Any:
        coefficients = _coefficients(self)
        return _poly1d(np.polyder(coefficients, m) if m < len(coefficients) else 0 * coefficients[:1])

    def integ(self, m: int = 1, k: Array = 0) -> Array:
        return _poly1d(np.polyint(_coefficients(self), m, k))

    def __add__(self, other: Array) -> Array:
        return _poly1d(np.polyadd(_coefficients(self), _coefficients(other)))

    def __sub__(self, other: Array) -> Array:
        return _poly1d(np.polysub(_coefficients(self), _coefficients(other)))

    def __rsub__(self, other: Array) -> Array:
        return _poly1d(np.polysub(_coefficients(other), _coefficients(self)))

    def __mul__(self, other: Array) -> Array:
        return _poly1d(np.convolve(_coefficients(self), _coefficients(other)))

    def __pow__(self, power: int) -> Array:
        made = _poly1d(np.ones(1, _coefficients(self).dtype))
        for _ in range(plainly(signals.whole_power, power)):
            made = made * self
        return made

    def __truediv__(self, other: Array) -> Array:
        if _is_poly1d(other) or np.ndim(other) != 0:
            unsupported("for a quotient of polynomials (`np.polydiv` has one)")
        return _poly1d(_coefficients(self) / other)

    __radd__, __rmul__ = __add__, __mul__
