"""`scipy.spatial.distance`. A distance has slope 0 where it is 0."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy.spatial import distance

from s2sgrad.rules.define import composite, reverse, unsupported
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import call, normal, positive_definite, uniform
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.scipy import metrics

METRICS = ("euclidean", "sqeuclidean", "cityblock", "cosine", "correlation")


def _require_known(metric: Any) -> None:
    if metric not in METRICS:
        unsupported("with this `metric`")


def _cdist_tangent(t: Any, out: Any, XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    return metrics.along_first(t[0], out, XA, XB, metric) + metrics.along_first(t[1], out.T, XB, XA, metric).T


@reverse(
    distance.cdist,
    inputs=2,
    tangent=_cdist_tangent,
    samples=[call(normal(2, 3), normal(4, 3), metric) for metric in METRICS],
)
def cdist(d: Any, out: Any, XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    return metrics.by_first(d, out, XA, XB, metric), metrics.by_first(d.T, out.T, XB, XA, metric)


def _pdist_tangent(t: Any, out: Any, X: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    half = metrics.along_first(t, distance.squareform(out), X, X, metric)
    return distance.squareform(half + half.T, checks=False)


@reverse(distance.pdist, tangent=_pdist_tangent, samples=[call(normal(4, 3), metric) for metric in METRICS])
def pdist(d: Any, out: Any, X: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    return metrics.by_first(distance.squareform(d), distance.squareform(out), X, X, metric)


@reverse(
    distance.squareform,
    typed=False,
    selects=True,
    tangent=lambda t, out, X, *, checks=True: distance.squareform(t, checks=False),
    samples=[call(normal(6)), call(normal(3, 3), checks=False)],
)
def squareform(d: Any, out: Any, X: Any, *, checks: bool = True) -> Any:
    return distance.squareform(d + d.T, checks=False) if X.ndim == 1 else np.triu(distance.squareform(d))


def _root(squares: Any) -> Any:
    return np.where(squares == 0, 0.0, np.sqrt(np.where(squares == 0, 1.0, squares)))[()]


def _minkowski(gaps: Any, p: Any, w: Any) -> Any:
    return np.linalg.norm(
        gaps if w is None else gaps * (np.asarray(w) > 0 if p == np.inf else np.asarray(w) ** (1 / p)), p, axis=-1
    )


def _of_gaps(gaps: Any, metric: Any, p: Any, w: Any, V: Any, VI: Any) -> Any:
    """The metrics with parameters, given the differences of the points along the last axis."""
    if VI is not None:
        return _root(np.sum(gaps @ np.atleast_2d(VI) * gaps, axis=-1))
    if V is not None:
        return _root(np.sum(gaps * gaps / np.asarray(V), axis=-1))
    if metric == "minkowski":
        return _minkowski(gaps, p, w)
    if w is None or metric not in ("euclidean", "sqeuclidean", "cityblock"):
        unsupported("with this `metric`")
    total = np.sum(
        (np.abs(gaps) if metric == "cityblock" else gaps * gaps) * (1.0 if w is None else np.asarray(w)), axis=-1
    )
    return _root(total) if metric == "euclidean" else total


WEIGHTS = uniform(1, 2, 3)
PARAMETERS: list[tuple[str, dict[str, Any]]] = [
    ("minkowski", {"p": 3, "w": WEIGHTS}),
    ("euclidean", {"w": WEIGHTS}),
    ("seuclidean", {"V": WEIGHTS}),
    ("mahalanobis", {"VI": positive_definite(3, 3)}),
]


@composite(distance.cdist, samples=[call(normal(2, 3), normal(2, 3), metric, **given) for metric, given in PARAMETERS])
def cdist_with_parameters(
    XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = 2, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    return _of_gaps(np.asarray(XA, float)[:, None] - np.asarray(XB, float), metric, p, w, V, VI)


@composite(distance.pdist, samples=[call(normal(3, 3), "minkowski", p=1.5), call(normal(3, 3), "cityblock", w=WEIGHTS)])
def pdist_with_parameters(
    X: Any, metric: Any = "euclidean", *, p: Any = 2, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    points, pairs = np.asarray(X, float), typed(plainly(np.triu_indices, len(X), 1), np.intp, 2)
    return _of_gaps(points[pairs[0]] - points[pairs[1]], metric, p, w, V, VI)


def _cosine(u: Any, v: Any) -> Any:
    return 1.0 - (u @ v) / np.sqrt((u @ u) * (v @ v))


def _between_vectors(op: Any, formula: Rule, *parameters: Any) -> None:
    def definition(u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        return pinned(formula(np.asarray(u), np.asarray(v), *args, **kwargs), plainly(op, u, v, *args, **kwargs))

    definition.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
    composite(op, samples=[call(normal(3), normal(3), *parameters)])(definition)


_between_vectors(distance.minkowski, lambda u, v, p=2, w=None: _minkowski(u - v, p, w), 3, WEIGHTS)
_Length = type(distance.euclidean([0.0], [1.0]))  # Python's float or NumPy's, by the version of SciPy
_between_vectors(distance.euclidean, lambda u, v, w=None: _Length(_minkowski(u - v, 2, w)))
_between_vectors(distance.cityblock, lambda u, v, w=None: _minkowski(u - v, 1, w))
_between_vectors(distance.chebyshev, lambda u, v: np.max(np.abs(u - v)))
_between_vectors(
    distance.sqeuclidean, lambda u, v, w=None: np.sum((u - v) * (u - v if w is None else w * (u - v))), WEIGHTS
)
_between_vectors(
    distance.mahalanobis, lambda u, v, VI: _root((u - v) @ np.atleast_2d(VI) @ (u - v)), positive_definite(3, 3)
)
_between_vectors(distance.cosine, _cosine)
_between_vectors(distance.correlation, lambda u, v: _cosine(u - np.mean(u), v - np.mean(v)))
