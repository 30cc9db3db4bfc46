"""`scipy.spatial.distance`. A distance has slope 0 where it is 0."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy.spatial import distance

from s2sgrad.rules.annotations import Array, Lengths, Option
from s2sgrad.rules.define import chain, composite, is_active, is_literal, order, reverse, unsupported
from s2sgrad.rules.numpy.creation import as_floats
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, normal, positive_definite, uniform
from s2sgrad.rules.singularities import radial, square_of, used
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.scipy import distances

METRICS = ("euclidean", "sqeuclidean", "cityblock", "cosine", "correlation")


def _require_known(metric: Option) -> None:
    if metric not in METRICS:
        unsupported("with this `metric`")


def _may_have_apex(metric: Option) -> bool:
    """Whether a further derivative must be told where two points meet."""
    return order() > 1 and metric == "euclidean"


def _differences(a: Array, b: Array) -> Array:
    """A table for each coordinate."""
    return a.T[:, :, None] - b.T[:, None, :]


def _cdist_tangent(t: Array, out: Array, XA: Array, XB: Array, metric: Option = "euclidean") -> Array:
    _require_known(metric)
    if _may_have_apex(metric):
        return np.sum(radial(_differences(t[0], t[1]), _differences(XA, XB), out, 1.0), axis=0)
    return distances.along_first(t[0], out, XA, XB, metric) + distances.along_first(t[1], out.T, XB, XA, metric).T


@reverse(
    distance.cdist,
    inputs=2,
    tangent=_cdist_tangent,
    samples=[call(normal(2, 3), normal(4, 3), metric) for metric in METRICS],
)
def cdist(d: Array, out: Array, XA: Array, XB: Array, metric: Option = "euclidean") -> Array:
    _require_known(metric)
    if _may_have_apex(metric):
        pulls = radial(d, _differences(XA, XB), out, used(out))
        return np.sum(pulls, axis=2).T, -np.sum(pulls, axis=1).T
    return distances.by_first(d, out, XA, XB, metric), distances.by_first(d.T, out.T, XB, XA, metric)


def _pdist_tangent(t: Array, out: Array, X: Array, metric: Option = "euclidean") -> Array:
    _require_known(metric)
    if _may_have_apex(metric):
        moves = radial(_differences(t, t), _differences(X, X), distance.squareform(out), 1.0)
        return distance.squareform(np.sum(moves, axis=0), checks=False)
    half = distances.along_first(t, distance.squareform(out), X, X, metric)
    return distance.squareform(half + half.T, checks=False)


@reverse(distance.pdist, tangent=_pdist_tangent, samples=[call(normal(4, 3), metric) for metric in METRICS])
def pdist(d: Array, out: Array, X: Array, metric: Option = "euclidean") -> Array:
    _require_known(metric)
    if _may_have_apex(metric):
        is_used = distance.squareform(used(out) + np.zeros(out.shape))
        return np.sum(radial(distance.squareform(d), _differences(X, X), distance.squareform(out), is_used), axis=2).T
    return distances.by_first(distance.squareform(d), distance.squareform(out), X, X, metric)


@square_of(distance.cdist)
def _squared_cdist(XA: Array, XB: Array, metric: Option = "euclidean") -> Array:
    return distance.cdist(XA, XB, "sqeuclidean") if is_literal(metric) and metric == "euclidean" else None


@square_of(distance.pdist)
def _squared_pdist(X: Array, metric: Option = "euclidean") -> Array:
    return distance.pdist(X, "sqeuclidean") if is_literal(metric) and metric == "euclidean" else None


@reverse(
    distance.squareform,
    typed=False,
    selects=True,
    tangent=lambda t, out, X, *, checks=True: distance.squareform(t, checks=False),
    samples=[call(normal(6)), call(normal(3, 3), checks=False)],
)
def squareform(d: Array, out: Array, X: Array, *, checks: bool = True) -> Array:
    return distance.squareform(d + d.T, checks=False) if X.ndim == 1 else np.triu(distance.squareform(d))


def _over_length(d: Array, x: Array, size: Lengths, is_used: Any, steep: bool = False) -> Array:
    """`d * x / size`, with the coordinates of `x` along its first axis. Unless `steep`, it is 0 where `size` is."""
    slope = radial(d, x, size, is_used) if order() > 1 else d * (x / (size + (size == 0)))
    return slope + chain(d, np.where((size == 0) & (x != 0), np.inf * np.sign(x), 0.0)) if steep else slope


def _length_tangent(t: Array, out: Array, gaps: Array, weighted: Any, varies: bool) -> Array:
    return 0.5 * np.sum(_over_length(t[0], weighted, out, 1.0) + _over_length(t[1], gaps, out, 1.0, varies), axis=0)


@reverse(
    distances.length,
    inputs=2,
    tangent=_length_tangent,
    samples=[call(uniform(1, 2, 3, 2), uniform(1, 2, 3, 2), varies) for varies in (False, True)],
)
def length(d: Array, out: Array, gaps: Array, weighted: Any, varies: bool) -> Array:
    return _over_length(0.5 * d, weighted, out, used(out)), _over_length(0.5 * d, gaps, out, used(out), varies)


@square_of(distances.length)
def _squared_length(gaps: Array, weighted: Any, varies: bool) -> Array:
    return np.sum(gaps * weighted, axis=0)


def _length(gaps: Array, weighted: Any, parameter: Any) -> Array:
    return distances.length(np.moveaxis(gaps, -1, 0), np.moveaxis(weighted, -1, 0), is_active(parameter))


def _minkowski(gaps: Array, p: Array, w: Array) -> Array:
    """A weight is not moved under the power as its root, which has no slope at 0."""
    if w is None:
        return np.linalg.norm(gaps, p, axis=-1)
    weights = np.asarray(w, float)
    if p == 1:
        return np.sum(weights * np.abs(gaps), axis=-1)
    if p == 2:
        return _length(gaps, weights * gaps, weights)
    if p == np.inf:
        return np.max(np.abs(gaps) * (weights > 0), axis=-1)
    top = stop_gradient(np.max(np.abs(gaps) * (weights > 0), axis=-1, keepdims=True))
    total = np.sum(weights * np.abs(gaps / (top + (top == 0))) ** p, axis=-1)
    return top[..., 0] * (total + (total == 0)) ** (1 / p)


def _of_gaps(gaps: Array, metric: Option, p: Array, w: Array, V: Array, VI: Array) -> Array:
    """The metrics with parameters, given the differences of the points along the last axis."""
    if VI is not None:
        return _length(gaps, gaps @ np.atleast_2d(VI), VI)
    if V is not None:
        return _length(gaps, gaps / np.asarray(V), V)
    if metric == "minkowski":
        return _minkowski(gaps, p, w)
    if w is None or metric not in ("euclidean", "sqeuclidean", "cityblock"):
        unsupported("with this `metric`")
    if metric == "sqeuclidean":
        return np.sum(gaps * gaps * np.asarray(w), axis=-1)
    return _minkowski(gaps, 2, w) if metric == "euclidean" else _minkowski(gaps, 1, w)


WEIGHTS = uniform(1, 2, 3)
PARAMETERS: list[tuple[str, dict[str, Any]]] = [
    ("minkowski", {"p": 3, "w": WEIGHTS}),
    ("euclidean", {"w": WEIGHTS}),
    ("seuclidean", {"V": WEIGHTS}),
    ("mahalanobis", {"VI": positive_definite(3, 3)}),
]


@composite(distance.cdist, samples=[call(normal(2, 3), normal(2, 3), metric, **given) for metric, given in PARAMETERS])
def cdist_with_parameters(
    XA: Array,
    XB: Array,
    metric: Option = "euclidean",
    *,
    p: Array = 2,
    w: Array = None,
    V: Array = None,
    VI: Array = None,
) -> Array:
    return _of_gaps(np.asarray(XA, float)[:, None] - np.asarray(XB, float), metric, p, w, V, VI)


@composite(distance.pdist, samples=[call(normal(3, 3), "minkowski", p=1.5), call(normal(3, 3), "cityblock", w=WEIGHTS)])
def pdist_with_parameters(
    X: Array, metric: Option = "euclidean", *, p: Array = 2, w: Array = None, V: Array = None, VI: Array = None
) -> Array:
    points, pairs = np.asarray(X, float), typed(plainly(np.triu_indices, len(X), 1), np.intp, 2)
    return _of_gaps(points[pairs[0]] - points[pairs[1]], metric, p, w, V, VI)


def _cosine(u: Array, v: Array) -> Array:
    return 1.0 - (u @ v) / np.sqrt((u @ u) * (v @ v))


def _between_vectors(op: Any, formula: Rule, *parameters: Any) -> None:
    def definition(u: Array, v: Array, *args: Any, **kwargs: Any) -> Array:
        points = as_floats(np.asarray(u)), as_floats(np.asarray(v))
        return pinned(formula(*points, *args, **kwargs), plainly(op, u, v, *args, **kwargs))

    definition.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
    composite(op, samples=[call(normal(3), normal(3), *parameters)])(definition)


_between_vectors(distance.minkowski, lambda u, v, p=2, w=None: _minkowski(u - v, p, w), 3, WEIGHTS)
_Length = type(distance.euclidean([0.0], [1.0]))  # Python's float or NumPy's, by the version of SciPy
_between_vectors(distance.euclidean, lambda u, v, w=None: _Length(_minkowski(u - v, 2, w)))
_between_vectors(distance.cityblock, lambda u, v, w=None: _minkowski(u - v, 1, w))
_between_vectors(distance.chebyshev, lambda u, v: np.max(np.abs(u - v)))
_between_vectors(
    distance.sqeuclidean,
    lambda u, v, w=None: np.sum((u - v) * (u - v if w is None else np.asarray(w, float) * (u - v))),
    WEIGHTS,
)
_between_vectors(
    distance.mahalanobis, lambda u, v, VI: _length(u - v, (u - v) @ np.atleast_2d(VI), VI), positive_definite(3, 3)
)
_between_vectors(distance.cosine, _cosine)
_between_vectors(distance.correlation, lambda u, v: _cosine(u - np.mean(u), v - np.mean(v)))
