"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

Where a method has a function of its own, such as `np.sum`, it is that. The others are the loops that define them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, DType
from s2sgrad.rules.define import chain, composite, cut, peek, reverse
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.numpy.reductions import as_kept, kept, rows_after
from s2sgrad.rules.samples import call, normal, uniform
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.numpy import axes, elementwise, gather_scatter

FAMILIAR: dict[Any, Any] = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
OTHERS = [np.subtract, np.divide, np.power, np.float_power, np.fmax, np.fmin, np.hypot, np.arctan2, np.logaddexp2]
BINARY = [*FAMILIAR, *OTHERS, np.logaddexp, np.remainder, np.fmod, np.copysign, np.heaviside]
FLAT: list[Any] = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.floor_divide]
FLAT += [np.logical_and, np.logical_or, np.logical_xor]

TABLE = uniform(0.5, 1.5, 3, 2)
SOME = np.array([[True, False], [True, True], [False, True]])
REDUCTIONS = [call(TABLE), call(TABLE, axis=None), call(TABLE, 1, keepdims=True)]
RUNNING = [call(normal(5)), call(normal(3, 4), axis=1)]


# `reduce`


def _reduces_as(ufunc: np.ufunc, reduction: Any) -> None:
    @composite(ufunc.reduce, samples=[*REDUCTIONS, call(TABLE, initial=normal(), where=SOME)])
    def reduce(array: Array, axis: Axes = 0, dtype: DType = None, **options: Any) -> Array:
        return reduction(array if dtype is None else np.asarray(array, dtype), axis, **options)


def _reduces_in_turn(ufunc: np.ufunc) -> None:
    @composite(ufunc.reduce, samples=[call(TABLE, keepdims=True, initial=uniform(1, 2), where=SOME), call(TABLE, 1)])
    def reduce(
        array: Array,
        axis: Axes = 0,
        dtype: DType = None,
        *,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        a = np.asarray(array, dtype)
        if not is_inexact(a):  # `initial` is cast to the dtype that the ufunc computes in
            a = a.astype(ufunc(np.ones(1, a.dtype), np.ones(1, a.dtype)).dtype)
        start = ufunc.identity if initial is None else initial
        rows = np.moveaxis(axes.rows_of(a, axis) if start is None else rows_after(start, a, axis), -1, 0)
        if len(rows) == 0 or (start is None and where is not True):
            raise ValueError(f"reduction operation '{ufunc.__name__}' has no identity, so it needs `initial`")
        total = rows[0].copy()
        for i in range(1, len(rows)):
            step = ufunc(total, rows[i])
            if where is not True:
                step = np.where(axes.rows_of(np.broadcast_to(where, a.shape), axis)[..., i - 1], step, total)[()]
            total = step
        return as_kept(total, a, axis, keepdims)


def _logaddexp_tangent(t: Array, out: Array, array: Array, axis: Axes = 0, *, keepdims: bool = False) -> Array:
    return np.sum(chain(elementwise.shares(array, axis), t), axis, keepdims=keepdims)


@reverse(np.logaddexp.reduce, selects=True, tangent=_logaddexp_tangent, samples=REDUCTIONS)
def logaddexp_reduce(d: Array, out: Array, array: Array, axis: Axes = 0, *, keepdims: bool = False) -> Array:
    return chain(kept(d, axis, keepdims), elementwise.shares(array, axis))


# `accumulate`


@composite(np.add.accumulate, samples=RUNNING)
def add_accumulate(array: Array, axis: int = 0, dtype: DType = None) -> Array:
    return np.cumsum(array, axis, dtype)


@composite(np.multiply.accumulate, samples=RUNNING)
def multiply_accumulate(array: Array, axis: int = 0, dtype: DType = None) -> Array:
    return np.cumprod(array, axis, dtype)


@reverse(
    np.maximum.accumulate,
    np.minimum.accumulate,
    selects=True,
    shape=shapes.unchanged,
    tangent=lambda t, out, array, axis=0: axes.running_extreme_tangent(t, out, array, axis),
    samples=RUNNING,
)
def running_extreme(d: Array, out: Array, array: Array, axis: int = 0) -> Array:
    return axes.running_extreme_adjoint(d, out, array, axis)


def _accumulates_in_turn(ufunc: np.ufunc) -> None:
    @composite(ufunc.accumulate, samples=[call(TABLE, dtype=float)])
    def accumulate(array: Array, axis: int = 0, dtype: DType = None) -> Array:
        totals = np.array(array, dtype)
        rows = np.moveaxis(totals, axis, 0)
        for i in range(1, len(rows)):
            rows[i] = ufunc(rows[i - 1], rows[i])
        return totals


# `reduceat`


@reverse(
    np.add.reduceat,
    selects=True,
    linear=True,
    samples=[call(normal(6), [1, 4, 2]), call(normal(2, 4), [0, 2, 2], axis=1)],
)
def add_reduceat(d: Array, out: Array, array: Array, indices: Array, axis: int = 0, dtype: DType = None) -> Array:
    return axes.reduceat_adjoint(d, array.shape, indices, axis)


def _reduces_pieces(ufunc: np.ufunc) -> None:
    @composite(ufunc.reduceat, samples=[call(uniform(0.5, 1.5, 2, 4), [2, 0, 2], axis=1)])
    def reduceat(array: Array, indices: Array, axis: int = 0, dtype: DType = None) -> Array:
        rows = np.moveaxis(np.asarray(array, dtype), axis, 0)
        bounds = gather_scatter.reduceat_bounds(len(rows), indices)
        return np.stack([ufunc.reduce(rows[start:stop]) for start, stop in bounds], axis)


cut(gather_scatter.reduceat_bounds, pure=True, numeric=True)

# `outer` and `at`


def _outer_of(ufunc: np.ufunc) -> None:
    samples = [call(uniform(1, 2, 2), uniform(1, 2, 3)), call(uniform(1, 2), TABLE)]

    @composite(ufunc.outer, samples=samples if ufunc in FAMILIAR else samples[:1])
    def outer(a: Array, b: Array, /, **options: Any) -> Array:
        left, right = as_array(a), as_array(b)
        lifted = left[..., None] if right.ndim == 1 else np.reshape(left, left.shape + (1,) * right.ndim)
        return ufunc(lifted, right, **options)


def _repeats_in_turn(ufunc: np.ufunc) -> None:
    @composite(ufunc.at, typed=False, samples=[call(uniform(0.4, 0.5, 3), [0, 2])])
    def at(a: Array, indices: Array, /) -> None:
        places, elements = np.ravel(np.arange(a.size).reshape(a.shape)[indices]), a.flatten()
        for chosen in peek(gather_scatter.rounds_without_repeats, places):
            elements[places[chosen]] = ufunc(elements[places[chosen]])
        a[...] = elements.reshape(a.shape)


def _applies_in_turn(ufunc: np.ufunc) -> None:
    @composite(ufunc.at, typed=False, samples=[call(TABLE, ([0, 2, 0, 0], 1), uniform(0.5, 1.5, 4))])
    def at(a: Array, indices: Array, b: Array, /) -> None:
        """`ufunc.at` in rounds, each of which updates at once all the elements that have an update left."""
        places = np.asarray(np.arange(a.size).reshape(a.shape)[indices])
        operands, elements = np.ravel(np.broadcast_to(b, places.shape)), a.flatten()
        for chosen in peek(gather_scatter.rounds_without_repeats, places):
            targets = np.ravel(places)[chosen]
            elements[targets] = ufunc(elements[targets], operands[chosen])
        a[...] = elements.reshape(a.shape)


for _ufunc in BINARY:
    if _ufunc in FAMILIAR:
        _reduces_as(_ufunc, FAMILIAR[_ufunc])
    else:
        _reduces_in_turn(_ufunc)
    if _ufunc not in (np.add, np.multiply):
        _accumulates_in_turn(_ufunc)
    if _ufunc is not np.add:
        _reduces_pieces(_ufunc)
    if _ufunc not in (np.add, np.subtract):  # the compiler knows those two
        _applies_in_turn(_ufunc)
    _outer_of(_ufunc)

for _ufunc in (np.negative, np.absolute, np.square, np.sqrt, np.reciprocal, np.exp, np.log):
    _repeats_in_turn(_ufunc)

for _ufunc in FLAT:
    cut(_ufunc.reduce, _ufunc.accumulate, _ufunc.reduceat, _ufunc.outer, pure=True, numeric=True)
