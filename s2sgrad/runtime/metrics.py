"""Adjoints of tables of distances."""

from __future__ import annotations

from typing import Any

import numpy as np


def by_first(d: Any, table: Any, a: Any, b: Any, metric: str) -> Any:
    """Differences are taken before they are weighted, since points may be much closer to each other than to zero."""
    if metric == "cosine":
        lengths, others = np.linalg.norm(a, axis=1, keepdims=True), b / np.linalg.norm(b, axis=1, keepdims=True)
        return (np.sum(d * (1.0 - table), axis=1, keepdims=True) * a / lengths - d @ others) / lengths
    weights = 2.0 * d if metric == "sqeuclidean" else d
    if metric == "euclidean":
        weights = np.where(table == 0, 0.0, d) / np.where(table == 0, 1.0, table)
    total = np.empty(a.shape)
    for k in range(a.shape[1]):
        gaps = np.subtract.outer(a[:, k], b[:, k], dtype=float)
        total[:, k] = np.einsum("ij,ij->i", weights, np.sign(gaps) if metric == "cityblock" else gaps)
    return total
