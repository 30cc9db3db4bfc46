"""Try a sample of an op at ties, zeros, singular matrices and extreme scales.

The plain function says whether it is smooth at a point: along each of a few lines a polynomial must fit it to rounding,
and the slopes and curvatures of those lines must add up as those of one gradient and one Hessian do. Where it is, each
mode must give them. The derivatives are compiled once, and then called at every point.
"""

import copy
import warnings
from typing import NamedTuple

import numpy as np

import s2sgrad
from support.rule_checker import define, finite_leaves, random_like

NODES = np.array([-1.0, -0.79, -0.53, -0.23, 0.0, 0.21, 0.47, 0.77, 1.0])
POWERS = np.vander(NODES, 7, increasing=True)
FIT = np.linalg.pinv(POWERS)
STEP = 4e-3


def _is_square(x):
    return np.ndim(x) >= 2 and x.shape[-1] == x.shape[-2] > 1


def _first(x, value):
    changed = np.array(x)
    changed.flat[:1] = value
    return changed


def _with_levels(x, levels):
    """Symmetric, with eigenvalues that are these only to rounding."""
    q = np.linalg.qr(x)[0]
    return (q * levels(np.arange(x.shape[-1]))) @ np.conj(q.mT)


CHANGES = {
    "zeros": lambda x: 0 * x,
    "ones": lambda x: 0 * x + 1,
    "twos": lambda x: 0 * x + 2,
    "ties": lambda x: 0 * x + 0.3,
    "integers": np.round,
    "one zero": lambda x: _first(x, 0) if np.size(x) > 1 else None,
    "nearly one zero": lambda x: _first(x, 1e-17),
    "identity": lambda x: 0 * x + np.eye(*x.shape[-2:]) if np.ndim(x) >= 2 else None,
    "rank one": lambda x: x[..., :1] * x[..., :1, :] if np.ndim(x) >= 2 else None,
    "a tied pair": lambda x: _with_levels(x, lambda n: np.maximum(n, 1.0)) if _is_square(x) else None,
    "singular": lambda x: _with_levels(x, lambda n: 1.0 * n) if _is_square(x) else None,
    "defective": lambda x: 0 * x + np.triu(np.ones(x.shape[-2:])) if _is_square(x) else None,
}
SCALES = (1e-200, 1e-20, 1e20, 1e200)


class Fault(NamedTuple):
    point: str
    mode: str
    found: object
    expected: float

    @property
    def is_loud(self):
        return isinstance(self.found, float) and not np.isfinite(self.found)


def _like(point, value):
    """Of the same class, dtype and layout."""
    return np.full_like(point, value) if isinstance(point, np.ndarray) else type(point)(value)


def _dot(gradients, direction):
    return float(sum(np.sum(np.real(np.conj(g) * t)) for g, t in zip(gradients, direction, strict=True)))


def _if_in_domain(measure, *args):
    """`None` where the plain function raises."""
    try:
        return measure(*args)
    except (ArithmeticError, ValueError, RuntimeError, TypeError, MemoryError):
        return None


class Edges:
    def __init__(self, trial, has_own_rules=True):
        """An op that is defined in others has the same formula in both modes, so one for each order is enough."""
        self.rng, self.points = np.random.default_rng(1), trial.points
        found = finite_leaves(trial.value)
        self.weights = tuple(random_like(self.rng, leaf) for _, leaf in found)
        self.eps = max((float(np.finfo(np.result_type(leaf)).eps) for _, leaf in found), default=0.0)
        call = f"function({', '.join(f'points[{n}]' for n in range(len(trial.points)))})"
        terms = [f"np.sum(np.real(weights[{n}] * result{path}))" for n, (path, _) in enumerate(found)]
        text = f"def f(points, weights):\n    result = {call}\n    return {' + '.join(['0.0', *terms])}\n"
        self.loss = define(text, {"np": np, "function": trial.function})
        self.function = trial.function
        gradient = s2sgrad.grad(self.loss, unconnected_gradients="zero")
        product = s2sgrad.hvp(self.loss, unconnected_gradients="zero")
        self.modes = {
            "reverse": (1, lambda x, t: _dot(gradient(x, self.weights), t)),
            "reverse over forward": (2, lambda x, t: _dot(product(x, t, self.weights), t)),
        }
        if has_own_rules:
            tangent = s2sgrad.jvp(self.loss, unconnected_gradients="zero")
            pushed = s2sgrad.jvp(gradient, unconnected_gradients="zero")
            self.modes["forward"] = 1, lambda x, t: float(tangent(x, self.weights, tangents=t)[1])
            self.modes["forward over reverse"] = 2, lambda x, t: _dot(pushed(x, self.weights, tangents=t)[1], t)
        self.judged = 0

    def special_points(self, scales):
        """Each with its name, and the scale of each argument. A change is made to all arguments, and to each alone."""
        count = len(self.points)
        yield "ordinary", tuple(self.points), [1.0] * count
        for chosen in [range(count), *([n] for n in range(min(count, 4)) if count > 1)]:
            where = "" if len(chosen) == count else f" in argument {chosen[0]}"
            for name, change in CHANGES.items():
                new = {n: changed for n in chosen if (changed := change(self.points[n])) is not None}
                if new:
                    points = tuple(_like(x, new.get(n, x)) for n, x in enumerate(self.points))
                    yield name + where, points, [1.0] * count
            for scale in scales:
                sizes = [scale if n in chosen else 1.0 for n in range(count)]
                yield (
                    f"scale {scale:g}{where}",
                    tuple(_like(x, x * size) for x, size in zip(self.points, sizes, strict=True)),
                    sizes,
                )

    def _line(self, points, direction):
        """The slope and curvature along a line, and the error of each; `None` unless a polynomial fits."""
        values = []
        for node in STEP * NODES:
            moved = tuple(_like(x, x + node * t) for x, t in zip(points, direction, strict=True))
            if not np.isfinite(value := self.loss(moved, self.weights)):
                return None
            values.append(value)
        changes = np.array(values) - values[4]
        coefficients = FIT @ changes
        noise = 30 * self.eps * self._size + 1e-11 * np.max(np.abs(changes))
        if not np.max(np.abs(POWERS @ coefficients - changes)) <= noise:
            return None
        found = coefficients[1:3] * [1 / STEP, 2 / STEP**2]
        return np.array([found, 1e-6 * np.abs(found) + noise * np.array([30 / STEP, 300 / STEP**2])])

    def _draw(self, points, sizes):
        return tuple(_like(x, size * random_like(self.rng, x)) for x, size in zip(points, sizes, strict=True))

    def _expected(self, points, sizes, direction):
        """As `_line`, unless the result has another form here or is out of range."""
        leaves = [leaf for _, leaf in finite_leaves(self.function(*copy.deepcopy(points)))]
        if [np.shape(leaf) for leaf in leaves] != [np.shape(weight) for weight in self.weights]:
            return None
        self._size = sum(np.sum(np.abs(leaf * weight)) for leaf, weight in zip(leaves, self.weights, strict=True))
        has_underflowed = self._size < 1e-290 and set(sizes) != {1.0}
        return None if self._size > 1e300 or has_underflowed else self._line(points, direction)

    def _is_smooth(self, points, sizes, direction, along):
        """One line does not tell: the median of tied numbers is linear along each."""
        for _ in range(5):
            other = self._draw(points, sizes)
            mixed = [tuple(a + sign * b for a, b in zip(direction, other, strict=True)) for sign in (1, -1)]
            aside, plus, minus = lines = [self._line(points, each) for each in (other, *mixed)]
            if any(line is None for line in lines):
                return False
            slopes = plus[0, 0] - along[0, 0] - aside[0, 0]
            curvatures = plus[0, 1] + minus[0, 1] - 2 * (along[0, 1] + aside[0, 1])
            if np.any(np.abs([slopes, curvatures]) > along[1] + aside[1] + plus[1] + minus[1]):
                return False
        return True

    def faults(self, scales=SCALES):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return [fault for point in self.special_points(scales) for fault in self._faults_at(*point)]

    def _faults_at(self, name, points, sizes):
        direction = self._draw(points, sizes)
        along = _if_in_domain(self._expected, points, sizes, direction)
        if along is None:
            return []
        self.judged += 1
        faults = list(self._mismatches(name, points, sizes, direction, *along))
        return faults if faults and _if_in_domain(self._is_smooth, points, sizes, direction, along) else []

    def _mismatches(self, name, points, sizes, direction, expected, errors):
        for mode, (order, derivative) in self.modes.items():
            powers = order * np.log10(sizes)
            if np.max(np.abs([powers, np.log10(self._size or 1) - powers])) > 280:  # the derivative is out of range
                continue
            try:
                got = derivative(copy.deepcopy(points), copy.deepcopy(direction))
            except s2sgrad.TransformError:
                if name == "ordinary" and order == 1:
                    raise
            except Exception as error:
                yield Fault(name, mode, repr(error), expected[order - 1])
            else:
                if not abs(got - expected[order - 1]) <= errors[order - 1] + 1e-10 * (set(sizes) == {1.0}):
                    yield Fault(name, mode, got, float(expected[order - 1]))
