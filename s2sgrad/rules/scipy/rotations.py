"""`scipy.spatial.transform.Rotation`. SciPy gives each value, and formulas on unit quaternions give the derivatives.

A quaternion lies along the last axis, so the same formulas serve one rotation and a stack.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import composite, order
from s2sgrad.rules.models import Model, gives
from s2sgrad.rules.samples import POINTS, Draw, Sample, call, normal, uniform
from s2sgrad.runtime.models import call_method, check_kind, followed, pinned, plainly, typed
from s2sgrad.runtime.scipy import rotations

_PRODUCT, _MATRIX = rotations.product_table(), rotations.matrix_table()
_SMALL = 1e-3
"""Below this square of an angle, a series takes the place of a quotient that is `0 / 0` at the identity."""


def _sampled(*samples: Sample) -> list[Sample]:
    return [sample.then(lambda rotation: rotation.apply(POINTS)) for sample in samples]


def _dot(a: Array, b: Array) -> Array:
    return np.sum(a * b, axis=-1, keepdims=True)


def _unit(q: Array) -> Array:
    return q / np.sqrt(_dot(q, q))


def _conjugate(q: Array) -> Array:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def _product(p: Array, q: Array) -> Array:
    return np.einsum("...ij,ijk->...k", p[..., :, None] * q[..., None, :], typed(_PRODUCT, np.float64, 3))


def _matrix(q: Array) -> Array:
    return np.einsum("...ij,ijab->...ab", q[..., :, None] * q[..., None, :], typed(_MATRIX, np.float64, 4))


def _shaped(value: Any, like: Array) -> Array:
    """A constant, with a type that the compiler knows."""
    return np.reshape(typed(plainly(np.ravel, value), np.float64, 1), like.shape)


def _as_given(q: Array, value: Any) -> Array:
    """SciPy's `value` of a quaternion that equals `q` or `-q`."""
    return pinned(q * np.where(_dot(q, _shaped(value, q)) < 0, -1.0, 1.0), value)


def _rotation(made: Any, q: Array) -> Any:
    """The rotation that SciPy has made, with the derivatives of `q`."""
    return followed("Rotation", made, _quat=np.atleast_2d(_as_given(q, made._quat)), _single=q.ndim == 1)


def _quaternions(rotation: Any) -> Array:
    q = np.asarray(rotation._quat, float)
    return q[0] if rotation._single else q


def _canonical(rotation: Any) -> Array:
    return _as_given(_quaternions(rotation), plainly(call_method, "as_quat", rotation, True))


def _of_vector(v: Array) -> Array:
    square = _dot(v, v)
    is_small = square < _SMALL
    angle, s = np.sqrt(np.where(is_small, 1.0, square)), np.where(is_small, square, 0.0)
    scale = np.where(is_small, 0.5 - s * (1 / 48 - s * (1 / 3840 - s / 645120)), np.sin(0.5 * angle) / angle)
    scalar = np.where(is_small, 1.0 - s * (1 / 8 - s * (1 / 384 - s / 46080)), np.cos(0.5 * angle))
    return np.concatenate((scale * v, scalar), axis=-1)


def _vector(rotation: Any) -> Array:
    q = _canonical(rotation)
    v, w = q[..., :3], q[..., 3:]
    square = _dot(v, v)
    is_small = square < _SMALL
    sine, cosine = np.sqrt(np.where(is_small, 1.0, square)), np.where(is_small, w, 1.0)
    s = square / (cosine * cosine)
    series = 1.0 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9 - s / 11))))
    return 2.0 * np.where(is_small, series / cosine, np.arctan2(sine, w) / sine) * v


def _maximiser(form: Array, made: Any) -> Array:
    """The unit quaternion at which a quadratic form is greatest.

    SciPy has found it. Each step of Newton's method from there makes at least one more order of derivatives right.
    """
    q = _shaped(made._quat, form[..., 0])
    for _ in range(order()):
        image = np.sum(form * q[..., None, :], axis=-1)
        height = _dot(q, image)
        curvature = height[..., None] * (np.eye(4) + q[..., :, None] * q[..., None, :]) - form
        q = _unit(q + np.linalg.solve(curvature, (image - height * q)[..., None])[..., 0])
    return q


# Constructors


@composite(Rotation.from_quat, typed=False, samples=_sampled(call(normal(4)), call(normal(2, 4), scalar_first=True)))
def from_quat(quat: Array, *, scalar_first: bool = False) -> Any:
    made, q = plainly(Rotation.from_quat, quat, scalar_first=scalar_first), np.asarray(quat, float)
    return _rotation(made, _unit(np.roll(q, -1, axis=-1) if scalar_first else q))


@composite(Rotation, typed=False, samples=_sampled(call(normal(4))))
def rotation(quat: Array, *, scalar_first: bool = False) -> Any:
    return from_quat(quat, scalar_first=scalar_first)


@composite(
    Rotation.from_rotvec, typed=False, samples=_sampled(call(normal(3)), call(uniform(-1, 1, 2, 3), degrees=True))
)
def from_rotvec(rotvec: Array, degrees: bool = False) -> Any:
    made, v = plainly(Rotation.from_rotvec, rotvec, degrees), np.asarray(rotvec, float)
    return _rotation(made, _of_vector(np.deg2rad(v) if degrees else v))


@composite(Rotation.from_mrp, typed=False, samples=_sampled(call(normal(3)), call(normal(2, 3))))
def from_mrp(mrp: Array) -> Any:
    made, v = plainly(Rotation.from_mrp, mrp), np.asarray(mrp, float)
    return _rotation(made, np.concatenate((2.0 * v, 1.0 - _dot(v, v)), axis=-1) / (1.0 + _dot(v, v)))


@composite(
    Rotation.from_euler,
    typed=False,
    samples=_sampled(call("z", normal()), call("xyz", normal(2, 3)), call("ZX", [normal(), 20.0], degrees=True)),
)
def from_euler(seq: str, angles: Array, degrees: bool = False) -> Any:
    made, given = plainly(Rotation.from_euler, seq, angles, degrees), np.atleast_1d(np.asarray(angles, float))
    halves = 0.5 * (np.deg2rad(given) if degrees else given)[..., None]
    turns = np.sin(halves) * typed(plainly(rotations.turning_axes, seq), np.float64, 2) + np.cos(halves) * np.eye(4)[3]
    q = turns[..., 0, :]
    for n in range(1, given.shape[-1]):
        q = _product(q, turns[..., n, :]) if seq.isupper() else _product(turns[..., n, :], q)
    return _rotation(made, q)


_SKEWED = Draw(lambda rng: Rotation.from_rotvec(rng.normal(size=(2, 3))).as_matrix() + 0.1 * rng.normal(size=(2, 3, 3)))


@composite(Rotation.from_matrix, typed=False, samples=_sampled(call(_SKEWED), call(_SKEWED, assume_valid=True)))
def from_matrix(matrix: Array, *, assume_valid: bool = False) -> Any:
    """SciPy takes the rotation nearest to the matrix. Told that it is one, it takes a row of `4 * outer(q, q)`."""
    made, given = plainly(Rotation.from_matrix, matrix, assume_valid=assume_valid), np.asarray(matrix, float)
    form = np.einsum("...ab,ijab->...ij", given, typed(_MATRIX, np.float64, 4))
    if not assume_valid:
        return _rotation(made, _maximiser(form, made))
    chosen = np.eye(4)[np.argmax(np.diagonal(form, 0, -2, -1), axis=-1)]
    return _rotation(made, _unit(chosen + np.sum(form * chosen[..., None, :], axis=-1)))


@composite(Rotation.concatenate, typed=False, samples=_sampled(call([Rotation.identity(), Rotation.identity(2)])))
def concatenate(rotations: Any) -> Any:
    made = plainly(Rotation.concatenate, rotations)
    if isinstance(rotations, Rotation):
        return _rotation(made, _quaternions(rotations))
    return _rotation(made, np.concatenate([np.asarray(each._quat, float) for each in rotations]))


def _item(rotation: Any, indexer: Any) -> Any:
    made = plainly(operator.getitem, rotation, indexer)
    return _rotation(made, np.asarray(rotation._quat, float)[indexer, ...])


class Rotations(Model):
    kind = "Rotation"
    constants = frozenset({"single", "shape"})
    mutators = frozenset({"__setitem__"})

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        q = _quaternions(self)
        value = plainly(call_method, "as_quat", self, canonical, scalar_first=scalar_first)
        return _as_given(np.roll(q, 1, axis=-1) if scalar_first else q, value)

    def as_matrix(self) -> Array:
        return pinned(_matrix(_quaternions(self)), plainly(call_method, "as_matrix", self))

    def as_rotvec(self, degrees: bool = False) -> Array:
        v = _vector(self)
        return pinned(np.rad2deg(v) if degrees else v, plainly(call_method, "as_rotvec", self, degrees))

    def as_mrp(self) -> Array:
        q = _quaternions(self)
        sign = np.where(q[..., 3:] < 0, -1.0, 1.0)
        return pinned(sign * q[..., :3] / (1.0 + sign * q[..., 3:]), plainly(call_method, "as_mrp", self))

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Array:
        value = plainly(call_method, "as_euler", self, seq, degrees, suppress_warnings=suppress_warnings)
        tables = plainly(rotations.euler_tables, seq)
        points = _quaternions(self) @ typed(tables[0], np.float64, 2)
        x, y = points[..., 0::2], points[..., 1::2]
        lengths = np.hypot(x, y)
        middle = np.arctan2(lengths[..., 1:], lengths[..., :1])
        angles = np.concatenate((np.arctan2(y, x), middle), axis=-1) @ typed(tables[1], np.float64, 2)
        gate = _shaped(plainly(rotations.unless_locked, middle), middle)
        return pinned(angles * gate * (180 / np.pi if degrees else 1.0), value)

    def magnitude(self) -> Array:
        return pinned(np.linalg.norm(_vector(self), axis=-1), plainly(call_method, "magnitude", self))

    def apply(self, vectors: Array, inverse: bool = False) -> Array:
        value, q = plainly(call_method, "apply", self, vectors, inverse), _quaternions(self)
        matrix = _matrix(_conjugate(q) if inverse else q)
        return pinned(np.sum(matrix * np.asarray(vectors, float)[..., None, :], axis=-1), value)

    def inv(self) -> Any:
        return _rotation(plainly(call_method, "inv", self), _conjugate(_quaternions(self)))

    def mean(self, weights: Array = None) -> Any:
        made, q = plainly(call_method, "mean", self, weights), np.reshape(np.asarray(self._quat, float), (-1, 4))
        weighted = q if weights is None else q * np.reshape(np.asarray(weights, float), (-1, 1))
        return _rotation(made, _maximiser(weighted.T @ q, made))

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Any:
        return plainly(call_method, "approx_equal", self, other, atol, degrees)

    def __mul__(self, other: Any) -> Any:
        made = plainly(operator.mul, self, other)
        plainly(check_kind, other, "Rotation")
        return _rotation(made, _unit(_product(_quaternions(self), _quaternions(other))))

    __imul__ = __mul__

    def __pow__(self, n: Array) -> Any:
        made = plainly(operator.pow, self, n)
        return _rotation(made, _of_vector(n * _vector(self)))

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return int(plainly(len, self))

    def __getitem__(self, indexer: Any) -> Any:
        return _item(self, indexer)

    def __iter__(self) -> Iterator[Any]:
        for n in range(int(plainly(len, self))):
            yield _item(self, n)


gives("Rotation", Rotation.from_quat, Rotation.from_rotvec, Rotation.from_mrp, Rotation.from_euler)
gives("Rotation", Rotation.from_matrix, Rotation.concatenate, Rotation.identity, Rotation.random)
gives(lambda rotation: "Rotation" if isinstance(rotation, str) and rotation == "Rotation" else None, Method("inv"))
