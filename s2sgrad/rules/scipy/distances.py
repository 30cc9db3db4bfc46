"""`scipy.spatial.distance`. A distance has slope 0 where it is 0."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import distance

from s2sgrad.rules.define import reverse, unsupported
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime import metrics

METRICS = ("euclidean", "sqeuclidean", "cityblock", "cosine")


def _require_known(metric: Any) -> None:
    if metric != "euclidean" and metric != "sqeuclidean" and metric != "cityblock" and metric != "cosine":
        unsupported("with this `metric`")


@reverse(distance.cdist, inputs=2, samples=[call(normal(2, 3), normal(4, 3), metric) for metric in METRICS])
def cdist(d: Any, out: Any, XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    return metrics.by_first(d, out, XA, XB, metric), metrics.by_first(d.T, out.T, XB, XA, metric)


@reverse(distance.pdist, samples=[call(normal(4, 2), metric) for metric in METRICS])
def pdist(d: Any, out: Any, X: Any, metric: Any = "euclidean") -> Any:
    _require_known(metric)
    return metrics.by_first(distance.squareform(d), distance.squareform(out), X, X, metric)


@reverse(distance.squareform, typed=False, selects=True, samples=[call(normal(6)), call(normal(3, 3), checks=False)])
def squareform(d: Any, out: Any, X: Any, *, checks: bool = True) -> Any:
    return distance.squareform(d + d.T, checks=False) if X.ndim == 1 else np.triu(distance.squareform(d))
