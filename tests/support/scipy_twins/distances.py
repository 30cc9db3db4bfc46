"""The twins of `scipy.spatial.distance`. Each measures from `(x, y)` to `(1, 0)`, with the weights `v` and `w`."""

import functools

import mpmath as mp
import numpy as np
from scipy.spatial import distance

from support.scipy_twins.judge import Twin, grid

FIXED = np.array([1.0, 0.0])
PLACES = [(1.0, 0.0), (1.0, 2.0), (3.0, 2.0), (3.0, 0.0), (1 + 2.0**-10, 1e-3), (1e100, -3e100)]
WEIGHTS = [(1.0, 2.0), (0.0, 2.0), (1e-12, 1e12)]
TWINS = {}


def _minkowski(p, x, y, v=1, w=1):
    return (v * abs(x - 1) ** p + w * abs(y) ** p) ** (1 / mp.mpf(p)) if min(v, w) >= 0 else mp.nan


def _twin(name, exact, function):
    """`function` takes the point, and the weights if it has a second parameter."""
    if function.__code__.co_argcount == 1:
        points, measure = PLACES, lambda x, y: function(np.array([x, y]))
    else:
        points = [(*place, *weights) for place, weights in grid(PLACES, WEIGHTS) if weights[0] or place[1]]
        measure = lambda x, y, v, w: function(np.array([x, y]), np.array([v, w]))  # noqa: E731
    TWINS[name] = Twin(
        measure, exact, points, vectorised=False, floor=1e-14 if exact in (_cosine, _correlation) else 1e-280
    )


def _squared(*args):
    return _minkowski(2, *args) ** 2


def _standardised(x, y, v, w):
    return _minkowski(2, x, y, 1 / (1 + v), 1 / (1 + w))


def _cosine(x, y):
    return 1 - x / mp.hypot(x, y)


def _correlation(x, y):
    return 1 - (2 * x - y) / mp.sqrt(4 * (x * x + y * y - x * y))


def _cdist(u, *args, **kwargs):
    return distance.cdist(u[None], FIXED[None], *args, **kwargs)[0, 0]


def _pdist(u, *args, **kwargs):
    return distance.pdist(np.stack((u, FIXED)), *args, **kwargs)[0]


CITY, STRAIGHT, CUBIC = (functools.partial(_minkowski, p) for p in (1, 2, 3))
_twin("euclidean", STRAIGHT, lambda u: distance.euclidean(u, FIXED))
_twin("euclidean-weighted", STRAIGHT, lambda u, w: distance.euclidean(u, FIXED, w))
_twin("euclidean-squared", _squared, lambda u: distance.euclidean(u, FIXED) ** 2)
_twin("euclidean-weighted-squared", _squared, lambda u, w: distance.euclidean(u, FIXED, w) ** 2)
_twin("sqeuclidean", _squared, lambda u, w: distance.sqeuclidean(u, FIXED, w))
_twin("cityblock", CITY, lambda u, w: distance.cityblock(u, FIXED, w))
_twin("minkowski", CUBIC, lambda u, w: distance.minkowski(u, FIXED, 3, w))
_twin("chebyshev", lambda x, y: max(abs(x - 1), abs(y)), lambda u: distance.chebyshev(u, FIXED))
_twin("mahalanobis", STRAIGHT, lambda u, w: distance.mahalanobis(u, FIXED, np.diag(w)))
_twin("mahalanobis-squared", _squared, lambda u, w: distance.mahalanobis(u, FIXED, np.diag(w)) ** 2)
_twin("cosine", _cosine, lambda u: distance.cosine(u, FIXED))
_twin("correlation", _correlation, lambda u: distance.correlation(np.append(u, 0.0), np.append(FIXED, 0.0)))
_twin("squareform", _squared, lambda u: distance.squareform(distance.pdist(np.stack((u, FIXED))))[0, 1] ** 2)
TWINS["squareform"].loud = lambda x, y: (x, y) == (1, 0)  # the square is not traced through it to the norm


def _tables(name, table):
    _twin(name, STRAIGHT, lambda u: table(u))
    _twin(f"{name}-cityblock", CITY, lambda u: table(u, "cityblock"))
    _twin(f"{name}-sqeuclidean", _squared, lambda u: table(u, "sqeuclidean"))
    _twin(f"{name}-cosine", _cosine, lambda u: table(u, "cosine"))
    _twin(f"{name}-squared", _squared, lambda u: table(u) ** 2)
    _twin(f"{name}-weighted", STRAIGHT, lambda u, w: table(u, "euclidean", w=w))
    _twin(f"{name}-weighted-squared", _squared, lambda u, w: table(u, "euclidean", w=w) ** 2)
    _twin(f"{name}-minkowski", CUBIC, lambda u, w: table(u, "minkowski", p=3, w=w))
    _twin(f"{name}-seuclidean", _standardised, lambda u, w: table(u, "seuclidean", V=1 + w))


_tables("cdist", _cdist)
_tables("pdist", _pdist)
