"""Series of `numpy.polynomial`, in each of its bases. Their coefficients start with the lowest degree."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from s2sgrad.ir.types import NUMBER, Type
from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Option
from s2sgrad.rules.define import chain, composite, is_active, peek, reverse, unsupported
from s2sgrad.rules.models import Model, attribute, kind_of
from s2sgrad.rules.numpy.creation import as_array, as_floats
from s2sgrad.rules.numpy.polynomials import fitted
from s2sgrad.rules.samples import KNOTS, POINTS, call, complex_normal, normal, uniform
from s2sgrad.runtime.models import followed, plainly
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.numpy import signals

BASES = (
    polynomial.Polynomial,
    chebyshev.Chebyshev,
    legendre.Legendre,
    hermite.Hermite,
    hermite_e.HermiteE,
    laguerre.Laguerre,
)


def _is_narrow(x: Array) -> bool:
    """Whether the described argument surely holds integers or Booleans, and not those of the widest dtype."""
    is_exact = isinstance(x, Type) and x.only(NUMBER) and not x.may_be_inexact
    return is_exact and not x.dtypes <= {int, np.int64}


def _evaluation(value: Any, vander: Any, derivative: Any) -> None:
    @reverse(
        value,
        inputs=2,
        when=lambda x, c: shapes.is_vector(c) and not _is_narrow(x),
        tangent=lambda t, out, x, c: chain(t[0], value(x, derivative(c))) + value(x, t[1]),
        samples=[call(normal(2, 3), normal(4)), call(complex_normal(), [normal(), 2.0])],
    )
    def of_one(d: Array, out: Array, x: Array, c: Array) -> Array:
        if np.ndim(c) != 1:
            unsupported("with several series whose number of axes is not known")
        return chain(d, value(x, derivative(c))), signals.summed_terms(d, vander(np.ravel(x), len(c) - 1))

    @composite(value, samples=[call(normal(2), normal(3, 2), False), call(normal(2), normal(2, 3))])
    def of_several(x: Array, c: Array, tensor: bool = True) -> Any:
        coefficients = np.atleast_1d(as_array(c))
        if is_inexact(as_array(x)):
            terms = vander(x, len(coefficients) - 1)
        else:  # unlike `vander`, `value` starts its recurrence in the dtype of `x`, where it may wrap round
            units = np.eye(len(coefficients), dtype=np.result_type(coefficients, 0.0))
            terms = np.moveaxis(np.asarray(peek(value, x, units)), 0, -1)
        terms = np.reshape(terms, (*np.shape(x), len(coefficients)))
        if tensor:
            return np.tensordot(coefficients, terms, (0, -1))[()]
        return np.sum(np.moveaxis(coefficients, 0, -1) * terms, -1)

    def slopes(out: Array, deg: Option) -> Any:
        return out[..., : max(deg, 1)] @ derivative(np.eye(deg + 1, dtype=out.dtype))

    @reverse(
        vander,
        tangent=lambda t, out, x, deg: np.asarray(t)[..., None] * slopes(out, deg),
        samples=[call(normal(2, 2), 3), call(normal(), 0)],
    )
    def terms(d: Array, out: Array, x: Array, deg: Option) -> Array:
        return np.reshape(np.sum(chain(d, slopes(out, deg)), -1), np.shape(x))


def _in_two_variables(value: Any, vander: Any, at_points: Any, on_grid: Any, vander2d: Any) -> None:
    @composite(at_points, samples=[call(normal(2), normal(2), normal(2, 3))])
    def value2d(x: Array, y: Array, c: Array) -> Any:
        if np.shape(x) != np.shape(y):
            raise ValueError("x, y are incompatible")
        return value(y, value(x, c), False)

    @composite(on_grid, samples=[call(normal(2), normal(3), normal(2, 2))])
    def grid2d(x: Array, y: Array, c: Array) -> Any:
        return value(y, value(x, c), True)

    @composite(vander2d, samples=[call(normal(2), normal(2), [1, 2])])
    def terms2d(x: Array, y: Array, deg: Option) -> Any:
        products = vander(x, deg[0])[..., None] * vander(y, deg[1])[..., None, :]
        return np.reshape(products, (*products.shape[:-2], -1))


def _calculus(derivative: Any, integral: Any) -> None:
    """Register a basis's derivative and integral.

    Both are linear, so each is transposed by applying it to the identity.
    """

    def back(d: Array, matrix: Any, axis: int) -> Array:
        return np.moveaxis(np.moveaxis(d, axis, -1) @ matrix, -1, axis)

    @reverse(derivative, linear=True, samples=[call(normal(4)), call(normal(2, 4), 2, 0.5, axis=1)])
    def differentiated(d: Array, out: Array, c: Array, m: int = 1, scl: Any = 1, axis: int = 0) -> Array:
        return back(d, derivative(np.eye(c.shape[axis], dtype=out.dtype), m, scl), axis)

    def tangent(
        t: Array, out: Array, c: Array, m: int = 1, k: Array = (), lbnd: Array = 0, scl: Any = 1, axis: int = 0
    ) -> Any:
        return back(t, peek(signals.integration_matrix, integral, c.shape, out.shape, m, lbnd, scl, axis).T, axis)

    @reverse(integral, tangent=tangent, samples=[call(normal(3)), call(normal(2, 2), 2, [1.0, 2.0], 0.5, axis=1)])
    def integrated(
        d: Array, out: Array, c: Array, m: int = 1, k: Array = (), lbnd: Array = 0, scl: Any = 1, axis: int = 0
    ) -> Array:
        return back(d, signals.integration_matrix(integral, c.shape, out.shape, m, lbnd, scl, axis), axis)


def untrimmed(c: Array) -> Any:
    """NumPy drops trailing zeros, and the gradient of such a coefficient would go with it."""
    coefficients = np.atleast_1d(as_floats(c))
    if not is_active(coefficients):
        return np.asarray(polynomial.polytrim(coefficients))
    if len(coefficients) > 1 and coefficients[-1] == 0:
        unsupported("where the last coefficient is 0, since NumPy drops it")
    return coefficients


def _summed(c1: Array, c2: Array) -> Any:
    length = max(len(c1), len(c2))
    return untrimmed(np.pad(c1, (0, length - len(c1))) + np.pad(c2, (0, length - len(c2))))


def _arithmetic(add: Any, subtract: Any, multiply: Any) -> None:
    pairs = [call(normal(3), normal(2))]

    @composite(add, samples=pairs)
    def added(c1: Array, c2: Array) -> Any:
        return _summed(untrimmed(c1), untrimmed(c2))

    @composite(subtract, samples=pairs)
    def subtracted(c1: Array, c2: Array) -> Any:
        return _summed(untrimmed(c1), -untrimmed(c2))

    @composite(multiply, samples=pairs)
    def multiplied(c1: Array, c2: Array) -> Any:
        left, right = untrimmed(c1), untrimmed(c2)
        table = peek(signals.multiplication_table, multiply, len(left), len(right))
        return np.asarray(table, np.result_type(left, right, 0.0)) @ right @ left


def _inverses(value: Any, vander: Any, derivative: Any, fit: Any, roots: Any) -> None:
    @composite(fit, samples=[call(KNOTS, normal(4), 2), call(KNOTS, normal(4, 2), 1, None, True, uniform(1, 2, 4))])
    def least_squares(x: Array, y: Array, deg: Option, rcond: Array = None, full: bool = False, w: Array = None) -> Any:
        if np.ndim(deg) != 0:
            unsupported("with a list of degrees")
        cutoff = len(x) * np.finfo(np.result_type(as_array(x), 0.0)).eps if rcond is None else rcond
        coefficients, residuals, rank, singular, _ = fitted(
            vander(x, deg), y, w, cutoff, lambda z: np.real(z * np.conj(z))
        )
        return (coefficients, [residuals, rank, singular, cutoff]) if full else coefficients

    @reverse(
        roots,
        typed=False,
        shape=shapes.vector,
        tangent=lambda t, out, c: -value(out, t) / value(out, derivative(c)),
        samples=[call(normal(4))],
    )
    def zeros(d: Array, out: Array, c: Array) -> Array:
        return signals.summed_terms(chain(d, -1.0 / value(out, derivative(c))), vander(out, len(c) - 1))


def _register(cls: type) -> None:
    def ops(names: str) -> list[Any]:
        return [signals.function_of(cls, name) for name in names.split()]

    _evaluation(*ops("val vander der"))
    _in_two_variables(*ops("val vander val2d grid2d vander2d"))
    _calculus(*ops("der int"))
    _arithmetic(*ops("add sub mul"))
    _inverses(*ops("val vander der fit roots"))


# The classes. One model stands for them all, so the functions of the basis are found at run time.


def _like(p: Array, coef: Array, domain: Array, window: Array) -> Any:
    return followed("ABCPolyBase", p, coef=coef, domain=domain, window=window)


def _with_coefficients(p: Array, coef: Array) -> Any:
    return _like(p, np.asarray(coef), np.asarray(p.domain), np.asarray(p.window))


def _computed(p: Array, coef: Array) -> Any:
    """A result of arithmetic. Trailing zeros stay, unlike in NumPy, since a coefficient of 0 has a gradient too."""
    return _like(plainly(signals.untrimmed, p), np.asarray(coef), np.asarray(p.domain), np.asarray(p.window))


def _coefficients(p: Array) -> Array:
    """With the zeros that NumPy would have dropped, which `p.coef` refuses to show."""
    return np.asarray(attribute(p, "coef") if is_active(p) else p.coef)


def _mapping(domain: Array, window: Array) -> Any:
    """The offset and the scale that take one to the other."""
    old, new = np.asarray(domain), np.asarray(window)
    scale = (new[1] - new[0]) / (old[1] - old[0])
    return new[0] - scale * old[0], scale


def _as_floats(values: Array) -> Any:
    return np.atleast_1d(as_array(values)) + 0.0


def _in_the_same_basis(p: Array, other: Any) -> Any:
    if kind_of(other) != "ABCPolyBase":
        return _as_floats(other)
    plainly(signals.check_same_basis, p, other)
    return _coefficients(other)


def _sum(p: Array, left: Array, right: Array) -> Any:
    length = max(len(left), len(right))
    return _computed(p, np.pad(left, (0, length - len(left))) + np.pad(right, (0, length - len(right))))


class Series(Model):
    kind = "ABCPolyBase"
    constants = frozenset({"symbol"})
    is_algebra = True

    @property
    def coef(self) -> Any:
        coef = attribute(self, "coef")
        if plainly(signals.is_untrimmed, self) and len(coef) > 1 and coef[-1] == 0:
            unsupported("where the last coefficient comes out as 0, since NumPy drops it (calling the series works)")
        return coef

    def degree(self) -> Any:
        return len(self.coef) - 1

    def mapparms(self) -> Any:
        return _mapping(self.domain, self.window)

    def __call__(self, arg: Any) -> Any:
        offset, scale = _mapping(self.domain, self.window)
        return np.asarray(
            plainly(signals.function_of, self, "val")(offset + scale * np.asarray(arg), _coefficients(self))
        )[()]

    def deriv(self, m: int = 1) -> Any:
        scale = _mapping(self.domain, self.window)[1]
        return _with_coefficients(
            self, np.asarray(plainly(signals.function_of, self, "der")(_coefficients(self), m)) * scale**m
        )

    def integ(self, m: int = 1, k: Array = None, lbnd: Array = None) -> Any:
        offset, scale = _mapping(self.domain, self.window)
        integral = plainly(signals.function_of, self, "int")
        if lbnd is None and k is None:  # then the domain may have a gradient too
            return _with_coefficients(self, np.asarray(integral(_coefficients(self), m)) / scale**m)
        start = 0 if lbnd is None else offset + scale * lbnd
        return _with_coefficients(self, integral(_coefficients(self), m, () if k is None else k, start, 1 / scale))

    def roots(self) -> Any:
        offset, scale = _mapping(self.domain, self.window)
        return (np.asarray(plainly(signals.function_of, self, "roots")(_coefficients(self))) - offset) / scale

    def convert(self, domain: Array = None, kind: Option = None, window: Array = None) -> Any:
        if is_active(self.domain) or is_active(self.window) or is_active(domain) or is_active(window):
            unsupported("where a domain or a window depends on a source")
        made = plainly(signals.conversion, self, domain, kind, window)
        return _computed(made[0], np.asarray(made[1]) @ _coefficients(self))

    def __add__(self, other: Any) -> Any:
        return _sum(self, _coefficients(self), _in_the_same_basis(self, other))

    def __sub__(self, other: Any) -> Any:
        return _sum(self, _coefficients(self), -_in_the_same_basis(self, other))

    def __rsub__(self, other: Any) -> Any:
        return _sum(self, -_coefficients(self), _in_the_same_basis(self, other))

    def __mul__(self, other: Any) -> Any:
        left, right = _coefficients(self), _in_the_same_basis(self, other)
        table = plainly(signals.multiplication_table, plainly(signals.function_of, self, "mul"), len(left), len(right))
        return _computed(self, np.asarray(table) @ right @ left)

    def __pow__(self, power: int) -> Any:
        made = _with_coefficients(self, np.ones(1, _coefficients(self).dtype))
        for _ in range(plainly(signals.whole_power, power)):
            made = made * self
        return made

    def __truediv__(self, other: Any) -> Any:
        return _computed(self, _coefficients(self) / other)

    __radd__, __rmul__ = __add__, __mul__


def _makers(cls: Any, fit: Any) -> None:
    samples = [
        call(normal(3), [uniform(-1, 0), 2.0]).then(lambda p: (p(POINTS), p.deriv()(0.5), p.degree())),
        call(normal(3)).then(lambda p: (((2 * p - 1) * p + p.integ()).coef, p.convert([0, 2]).coef, p.roots())),
    ]

    @composite(cls, typed=False, samples=samples if cls is polynomial.Polynomial else samples[:1])
    def made(coef: Array, domain: Array = None, window: Array = None, symbol: str = "x") -> Any:
        plain = plainly(cls, coef, domain, window, symbol)
        source, target = plain.domain if domain is None else domain, plain.window if window is None else window
        return _like(plain, _as_floats(coef), _as_floats(source), _as_floats(target))

    @composite(cls.fit, typed=False, samples=[call(KNOTS, normal(4), 2).then(lambda p: p(POINTS))])
    def fitted_series(
        x: Array, y: Array, deg: Option, domain: Array = None, *, w: Array = None, window: Array = None
    ) -> Any:
        plain = plainly(cls, [0.0], None, window)
        source = np.array([np.min(x), np.max(x)]) if domain is None else domain if len(domain) else plain.domain
        offset, scale = _mapping(_as_floats(source), plain.window if window is None else window)
        return made(fit(offset + scale * as_array(x), y, deg, w=w), source, window)


for _cls in BASES:
    _register(_cls)
    _makers(_cls, signals.function_of(_cls, "fit"))
