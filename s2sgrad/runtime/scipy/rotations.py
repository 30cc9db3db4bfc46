"""Constant tables for the algebra of quaternions, which have their scalar last, as SciPy's do."""

from __future__ import annotations

from typing import Any

import numpy as np

_LOCKED = 1e-7
"""SciPy takes a middle angle this near an end of its range for gimbal lock."""


def product_table() -> Any:
    """`p[i] * q[j] * table[i, j]`, summed, is the product of `p` and `q`."""
    table, (one, next_one, last_one) = np.zeros((4, 4, 4)), (np.roll(np.arange(3), -n) for n in range(3))
    table[one, next_one, last_one], table[next_one, one, last_one], table[one, one, 3] = 1.0, -1.0, -1.0
    table[3], table[:, 3] = np.eye(4), np.eye(4)
    return table


def matrix_table() -> Any:
    """`q[i] * q[j] * table[i, j]`, summed, is the matrix of `q`. It is symmetric in `i` and `j`."""
    product = product_table()
    table = np.einsum("ibm,mja,j->ijab", product[:, :3], product[:, :, :3], [-1.0, -1.0, -1.0, 1.0])
    return (table + table.swapaxes(0, 1)) / 2


def turning_axes(seq: str) -> Any:
    """A row for each letter: the quaternion of a half turn about that axis."""
    return np.eye(4)[["xyz".index(letter) for letter in seq.lower()]]


def euler_tables(seq: str) -> tuple[Any, Any]:
    """Two linear maps, around three arctangents, that give Euler angles up to constants.

    The first takes a quaternion to two points in the plane. Their directions are half the sum and half the difference
    of the outer angles, and the ratio of their lengths is the tangent of half the middle one. The second takes those
    three halves to the angles.
    """
    i, j, k = ("xyz".index(letter) for letter in (seq.lower()[::-1] if seq.isupper() else seq))
    unit, other = np.eye(4), 3 - i - j
    sign = (i - j) * (j - other) * (other - i) // 2
    a, b, c, d = unit[3], unit[i], unit[j], sign * unit[other]
    points, last = ([a, b, c, d], 1) if i == k else ([a - c, b + d, c + a, d - b], sign)
    angles = np.array([[1.0, 0.0, last], [-1.0, 0.0, last], [0.0, 2.0, 0.0]])
    return np.transpose(points), angles[:, ::-1] if seq.isupper() else angles


def unless_locked(half_middle: Any) -> Any:
    """1, or `nan` in gimbal lock, where the angles have no slopes."""
    return np.where(np.minimum(2 * half_middle, np.pi - 2 * half_middle) <= _LOCKED, np.nan, 1.0)
