"""Judge the derivatives of a function at many delicate points, by differences of its twin in high precision.

A derivative exists where the differences from both sides agree, or where only one side is in the domain and its
differences converge. At an infinite argument, a finite function is flat. Every derivative that exists must be right,
unless SciPy's own value is not. "Right" is to 6 digits, or to what the rounding of the arguments and of the lower
orders leaves open.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

from s2sgrad import hvp, jvp, value_and_grad

FAR = 10**60
"""It stands in for infinity."""


@dataclass
class Twin:
    function: Callable
    """What is differentiated. Its first `constants` arguments are not sources."""
    exact: Callable
    """The same in mpmath. Outside the domain it gives `nan` or a complex number, or raises."""
    points: list
    constants: int = 0
    vectorised: bool = True
    floor: float = 1e-280
    """Differences below this do not count."""
    loud: Callable = lambda *point: False
    """Where second derivatives may be `nan` or `inf` although they exist."""


def grid(*axes):
    return list(itertools.product(*axes)) if axes else []


def _step(x):
    return mp.mpf(2) ** (math.frexp(x)[1] - 80 if x else -130)


def _agreed(estimates):
    """Differences of a derivative that is 0 agree only in being tiny."""
    found = [each for each in estimates if not mp.isnan(each)]
    if len(found) < 2 or any(map(mp.isinf, found)):
        return math.nan
    spread = max(found) - min(found)
    return (
        float(found[0]) if spread <= 1e-9 * abs(found[0]) else 0.0 if abs(found[0]) <= 10 * spread < 1e-17 else math.nan
    )


def jet(twin, point):
    """The value, the gradient and the Hessian, with `nan` for each that does not exist."""
    first, count = twin.constants, len(point) - twin.constants
    steps = [0 if math.isinf(x) else _step(x) for x in point[first:]]
    sizes = [abs(math.log10(min(abs(x), FAR))) for x in point if x]
    with mp.workdps(40 + int(max(sizes, default=0) - 2 * mp.log10(min([1, *filter(None, steps)])))):
        centre = [mp.sign(x) * FAR if math.isinf(x) else mp.mpf(x) for x in point]

        @functools.cache
        def at(*moves):
            moved = list(centre)
            for axis, count in moves:
                moved[first + axis] += count * steps[axis]
            try:
                value = twin.exact(*moved)
            except (ValueError, ZeroDivisionError):
                return mp.nan
            return mp.nan if mp.im(value) else mp.re(value)

        def strides(i):
            sides = [side for side in (1, -1) if not mp.isnan(at((i, side)))]
            return sides if len(sides) == 2 and point[first + i] else [side * n for side in sides for n in (1, 2)]

        def slope(i):
            return _agreed((at((i, n)) - at()) / (n * steps[i]) for n in strides(i))

        def curvature(i, j):
            return _agreed(
                (at(*([(i, 2 * n)] if i == j else [(i, m), (j, n)])) - at((i, m)) - at((j, n)) + at())
                / (m * n * steps[i] * steps[j])
                for m, n in grid(strides(i), strides(j))
                if m == n or i != j
            )

        gradient, hessian = np.full(count, np.nan), np.full((count, count), np.nan)
        if mp.isfinite(at()):
            gradient[:] = [slope(i) if steps[i] else 0.0 for i in range(count)]
            for i, j in itertools.combinations_with_replacement(np.flatnonzero(np.isfinite(gradient)).tolist(), 2):
                hessian[i, j] = hessian[j, i] = curvature(i, j) if steps[i] and steps[j] else 0.0
        return float(at()), gradient, hessian


def faults(twin):
    """A line for each number that is wrong."""
    function, first = twin.function, twin.constants

    def f(sources, constants):
        return function(*constants, *sources)

    def over(points, run):
        """`run` gives some numbers for each point. They come back in a row for each."""
        if not twin.vectorised:
            return np.array([run(tuple(map(np.float64, point[first:])), point[:first]) for point in points], float)
        columns = [np.array(column) for column in zip(*points, strict=True)]
        return np.array(run(tuple(column.astype(float) for column in columns[first:]), tuple(columns[:first]))).T

    def along(axis, sources):
        return tuple(np.ones_like(x)[()] * (i == axis) for i, x in enumerate(sources))

    points = twin.points
    value, gradient, hessian = map(np.array, zip(*(jet(twin, point) for point in points), strict=True))
    plain = over(points, f)
    floor = np.array([1e-15 if np.isinf(point).any() else twin.floor for point in points])
    sound = np.isclose(plain, value, rtol=1e-9, atol=floor)
    assert np.mean(sound) > 0.5, f"the twin is not the function at {[points[n] for n in np.flatnonzero(~sound)]}"
    scale = np.maximum(np.abs([point[first:] for point in points]), 1.0)
    open_first = (1e-12 * np.abs(value) + 10 * np.abs(plain - value))[:, None] / scale + floor[:, None]
    open_first += 1e-13 * np.nansum(np.abs(hessian * np.array(points)[:, None, first:]), axis=-1)
    open_second = (100 * open_first + 1e-10 * np.nan_to_num(np.abs(gradient)))[:, None] / scale[:, :, None]
    open_second = open_second + open_second.mT + floor[:, None, None]
    lines, finite = [], np.isfinite(value)

    def compare(name, found, right, atol, rtol=1e-6, excused=False):
        wrong = ~np.isclose(found, right, rtol=rtol, atol=np.nan_to_num(atol)) & ~(excused & ~np.isfinite(found))
        for n in np.flatnonzero(wrong & sound & (~np.isnan(right) if name == "value" else np.isfinite(right) & finite)):
            lines.append(f"{name} at {points[n]}: {found[n]:.9g}, not {right[n]:.9g}")

    reverse, forward, second = (each(f, unconnected_gradients="zero") for each in (value_and_grad, jvp, hvp))
    compare("value", over(points, lambda *args: reverse(*args)[0]), plain, 1e-13, 1e-9)
    together = over(points, lambda *args: reverse(*args)[1])
    alone = np.array([over([point] * 2, lambda *args: reverse(*args)[1])[0] for point in points])
    loud = np.array([bool(twin.loud(*point)) for point in points])
    for i in range(gradient.shape[1]):
        tangent = over(points, lambda sources, rest, i=i: forward(sources, rest, tangents=along(i, sources))[1])
        for name, found in (("reverse", together[:, i]), ("alone", alone[:, i]), ("forward", tangent)):
            compare(f"{name} {i}", found, gradient[:, i], open_first[:, i])
        row = over(points, lambda sources, rest, i=i: second(sources, along(i, sources), rest))
        for j in range(gradient.shape[1]):
            compare(f"second {i}{j}", row[:, j], hessian[:, i, j], open_second[:, i, j], excused=loud)
    return lines
