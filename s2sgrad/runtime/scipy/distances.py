"""Derivatives of tables of distances."""

from __future__ import annotations

from typing import Any

import numpy as np


def length(gaps: Any, weighted: Any, varies: bool) -> Any:
    """The length of each vector along the first axis, under the positive matrix that takes `gaps` to `weighted`.

    If that matrix `varies` with a source, then a gap that it takes to 0 is a pole of the slope, and no kink.
    """
    with np.errstate(over="ignore"):
        squares = np.sum(gaps * weighted, axis=0) * 1.0
    if not np.any(gaps, where=(np.abs(squares) < np.finfo(squares.dtype).tiny) | np.isinf(squares)):
        return np.sqrt(squares)
    top = np.max(np.abs(gaps), axis=0)
    top = top + (top == 0)
    return np.sqrt(np.sum(gaps / top * (weighted / top), axis=0)) * top


def _directions(points: Any, metric: str) -> tuple[Any, Any]:
    """The unit vectors that an angle is taken between, and the lengths that they had."""
    centred = points - np.mean(points, axis=1, keepdims=True) if metric == "correlation" else points
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / lengths, lengths


def _per_gap(d: Any, table: Any, metric: str) -> Any:
    if metric == "euclidean":
        return np.where(table == 0, 0.0, d) / np.where(table == 0, 1.0, table)
    return 2.0 * d if metric == "sqeuclidean" else d


def _gaps(a: Any, b: Any, k: int, metric: str) -> Any:
    """Differences are taken before they are weighted, since points may be much closer to each other than to zero."""
    gaps = np.asarray(a[:, k, None], float) - b[:, k]
    return np.sign(gaps) if metric == "cityblock" else gaps


def by_first(d: Any, table: Any, a: Any, b: Any, metric: str) -> Any:
    if metric == "cosine" or metric == "correlation":
        units, lengths = _directions(a, metric)
        return (np.sum(d * (1.0 - table), axis=1, keepdims=True) * units - d @ _directions(b, metric)[0]) / lengths
    weights, total = _per_gap(d, table, metric), np.empty(a.shape)
    for k in range(a.shape[1]):
        total[:, k] = np.einsum("ij,ij->i", weights, _gaps(a, b, k, metric))
    return total


def along_first(t: Any, table: Any, a: Any, b: Any, metric: str) -> Any:
    """How the table changes as `a` moves along `t`."""
    if metric == "cosine" or metric == "correlation":
        units, lengths = _directions(a, metric)
        return ((1.0 - table) * np.sum(t * units, axis=1, keepdims=True) - t @ _directions(b, metric)[0].T) / lengths
    total = np.zeros(table.shape)
    for k in range(a.shape[1]):
        total += t[:, k, None] * _gaps(a, b, k, metric)
    return _per_gap(total, table, metric)
