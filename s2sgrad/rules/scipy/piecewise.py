"""`PPoly` and `BSpline`, which every spline of `scipy.interpolate` is one of."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.ir.types import Shape, Size
from s2sgrad.rules.annotations import Array, Axes, Option
from s2sgrad.rules.define import reverse
from s2sgrad.rules.models import Model, gives
from s2sgrad.rules.samples import Draw, call, complex_normal, normal, uniform
from s2sgrad.runtime.models import call_method, followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import piecewise
from s2sgrad.runtime.scipy.scatter import summed


def increasing(count: int) -> Draw:
    """Knots near 0, 1, 2..."""
    return Draw(lambda rng: np.arange(count) + rng.uniform(-0.2, 0.2, count))


def piece_of(knots: Array, x: Array, margin: Any = 0) -> Any:
    return typed(plainly(piecewise.piece_of, knots, x, margin), np.intp, 1)


def columns(y: Array) -> Any:
    """`y` as a matrix, with all its axes after the first made one."""
    return np.reshape(y, (len(y), -1))


def _table(*_: Any) -> Shape:
    return Size(), Size()


def _evaluated_forward(t: Array, out: Array, c: Array, knots: Array, x: Array, nu: int, extrapolate: bool) -> Any:
    moved = t[2] - t[1][piece_of(knots, x)]
    slope = piecewise.evaluated(c, knots, x, nu + 1, extrapolate)
    return piecewise.evaluated(t[0], knots, x, nu, extrapolate) + slope * moved[:, None]


@reverse(
    piecewise.evaluated,
    inputs=3,
    selects=True,
    shape=_table,
    tangent=_evaluated_forward,
    samples=[
        call(normal(4, 2, 1), increasing(3), uniform(-1, 3, 4), 0, True),
        call(complex_normal(3, 2, 2), increasing(3), uniform(0.3, 1.7, 3), 1, False),
    ],
)
def evaluated_back(d: Array, out: Array, c: Array, knots: Array, x: Array, nu: int, extrapolate: bool) -> Array:
    piece, terms = piece_of(knots, x), len(c)
    powers = (x - knots[piece])[:, None] ** np.maximum(np.arange(terms - 1, -1, -1) - nu, 0)
    weights = powers * typed(plainly(piecewise.falling, terms, nu), np.float64, 1)
    d_c = np.swapaxes(summed(weights[:, :, None] * d[:, None, :], piece, len(knots) - 1), 0, 1)
    d_x = np.sum(d * piecewise.evaluated(c, knots, x, nu + 1, True), axis=1)
    return d_c, -summed(d_x, piece, len(knots)), d_x


def laid_out(table: Any, x: Array, trailing: Any, axis: Axes) -> Any:
    """A row for each point and a column for each curve, as SciPy shapes them."""
    whole = np.reshape(table, np.shape(x) + trailing)
    if len(trailing) == 0:
        return whole
    return np.transpose(whole, typed(plainly(piecewise.axes_of_result, np.ndim(x), len(trailing), axis), np.intp, 1))


def _wrapped(x: Array, start: Array, stop: Array) -> Any:
    return start + (x - start) % (stop - start)


def _coefficients(spline: Any) -> Any:
    c = np.asarray(spline.c)
    return np.reshape(c, (c.shape[0], c.shape[1], -1))


def _integrated(c: Array, knots: Array) -> Any:
    """The coefficients of the antiderivative that is zero at the first knot."""
    powers = np.arange(len(c), 0, -1)[:, None, None]
    raised = c / powers
    areas = np.sum(raised * np.diff(knots)[:, None] ** powers, axis=0)
    return np.concatenate((raised, (np.cumsum(areas, axis=0) - areas)[None]))


def _with_coefficients(made: Any, c: Array, like: Any) -> Any:
    shaped = np.reshape(c, (-1, *np.shape(like.c)[1:]))
    return followed("PPoly", made, c=pinned(shaped, made.c), x=np.asarray(like.x))


def _derived(spline: Any, nu: int) -> Any:
    c, made = _coefficients(spline), plainly(call_method, "derivative", spline, nu)
    scaled = c * typed(plainly(piecewise.falling, len(c), max(nu, 0)), np.float64, 1)[:, None, None]
    result = scaled[: max(len(c) - max(nu, 0), 1)]
    for _ in range(-nu):
        result = _integrated(result, np.asarray(spline.x))
    return _with_coefficients(made, result, spline)


class PPoly(Model):
    kind = "PPoly"
    constants = frozenset({"axis", "extrapolate"})
    mutators = frozenset({"extend"})

    def __call__(self, x: Array, nu: int = 0, extrapolate: Option = None) -> Any:
        beyond = self.extrapolate if extrapolate is None else extrapolate
        knots, points = np.ravel(self.x), np.ravel(x) * np.float64(1.0)
        if beyond == "periodic":
            points = _wrapped(points, knots[0], knots[-1])
        table = piecewise.evaluated(_coefficients(self), knots, points, nu, bool(beyond))
        return laid_out(table, x, np.shape(self.c)[2:], self.axis)

    def derivative(self, nu: int = 1) -> Any:
        return _derived(self, nu)

    def antiderivative(self, nu: int = 1) -> Any:
        return _derived(self, -nu)

    def integrate(self, a: Array, b: Array, extrapolate: Option = None) -> Any:
        beyond = self.extrapolate if extrapolate is None else extrapolate
        knots, ends, turns = np.ravel(self.x), np.array([a, b], float), np.zeros(2)
        if beyond == "periodic":
            turns = np.floor((ends - knots[0]) / (knots[-1] - knots[0]))
            ends = _wrapped(ends, knots[0], knots[-1])
        areas = piecewise.evaluated(
            _integrated(_coefficients(self), knots), knots, np.append(ends, knots[-1]), 0, bool(beyond)
        )
        area = np.reshape(areas[1] - areas[0] + (turns[1] - turns[0]) * areas[2], np.shape(self.c)[2:])
        return pinned(area, plainly(call_method, "integrate", self, a, b, extrapolate))


def basis(t: Array, k: int, x: Array, nu: int) -> Any:
    """The `k + 1` B-splines that are not zero at each point, or their derivatives, and the number of each."""
    piece, points = piece_of(t, x, k)[:, None], x[:, None]
    values, edge = np.ones((len(x), 1)) * (nu <= k), np.zeros((len(x), 1))
    for degree in range(1, k + 1):
        left, right = t[piece + np.arange(1 - degree, 1)], t[piece + np.arange(1, degree + 1)]
        share = np.where(right == left, 0.0, values / np.where(right == left, 1.0, right - left))  # an empty last piece
        if degree > k - nu:
            falling, rising = -degree * share, degree * share
        else:
            falling, rising = (right - points) * share, (points - left) * share
        values = np.concatenate((falling, edge), axis=1) + np.concatenate((edge, rising), axis=1)
    return values, piece + np.arange(-k, 1)


def spline_table(spline: Any, points: Array, nu: int) -> Any:
    values, numbers = basis(np.ravel(spline.t), int(spline.k), points, nu)
    return np.sum(values[:, :, None] * columns(np.asarray(spline.c))[numbers], axis=1)


class BSpline(Model):
    kind = "BSpline"
    constants = frozenset({"axis", "extrapolate", "k"})

    def __call__(self, x: Array, nu: int = 0, extrapolate: Option = None) -> Any:
        beyond = self.extrapolate if extrapolate is None else extrapolate
        knots, k, points = np.ravel(self.t), int(self.k), np.ravel(x) * np.float64(1.0)
        if beyond == "periodic":
            points = _wrapped(points, knots[k], knots[-1 - k])
        carrier = laid_out(spline_table(self, points, nu), x, np.shape(self.c)[1:], self.axis)
        return pinned(carrier, plainly(call_method, "__call__", self, x, nu, extrapolate))


def _same_spline(spline: Any, *args: Any, **kwargs: Any) -> str | None:
    return spline if isinstance(spline, str) and spline in ("PPoly", "BSpline") else None


gives(_same_spline, Method("derivative"), Method("antiderivative"))
