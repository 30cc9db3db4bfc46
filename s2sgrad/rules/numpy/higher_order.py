"""The functions of NumPy that call a function of the user's. Each is the loop that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array, Axes, DType, Lengths
from s2sgrad.rules.define import composite, peek, unsupported
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.samples import Partial, call, normal
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.numpy import gather_scatter


@composite(
    np.apply_along_axis,
    typed=False,
    samples=[call(np.prod, 0, normal(3, 2)), call(np.outer, 1, normal(2, 2, 2), normal(2)), call(np.sin, 0, normal(2))],
)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(as_array(arr), axis, -1)
    if rows.ndim == 2:
        results = [np.array(func1d(row, *args, **kwargs)) for row in rows]
    else:
        results = [np.array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(rows.shape[:-1])]
    if len(results) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    stacked = np.array(results, results[0].dtype)
    gathered = stacked if rows.ndim == 2 else np.reshape(stacked, rows.shape[:-1] + stacked.shape[1:])
    return np.transpose(gathered, peek(gather_scatter.order_with_results_at, axis, rows.ndim, gathered.ndim))


@composite(
    np.apply_over_axes, typed=False, samples=[call(np.sum, normal(2, 2, 2), [0, -1]), call(np.max, normal(3), 0)]
)
def apply_over_axes(func: Any, a: Array, axes: Axes) -> Any:
    result = as_array(a)
    for each in np.atleast_1d(axes):
        axis = int(each + result.ndim if each < 0 else each)
        step = np.asarray(func(result, axis))
        result = step if step.ndim == result.ndim else np.expand_dims(step, axis)
    return result


@composite(
    np.fromfunction, typed=False, samples=[call(lambda i, j, *, rate: i * np.exp(rate * j), (2, 3), rate=normal())]
)
def fromfunction(function: Any, shape: Lengths, *, dtype: DType = float, like: Any = None, **kwargs: Any) -> Any:
    grid = np.indices(shape, dtype)
    if len(shape) == 1:
        return function(grid[0], **kwargs)
    return function(grid[0], grid[1], **kwargs) if len(shape) == 2 else function(*grid, **kwargs)


@composite(
    np.piecewise,
    typed=False,
    samples=[
        call(normal(4), [np.arange(4) < 1, np.arange(4) > 2], [np.sin, normal(), np.exp]),
        call(normal(), [False, True], [0.0, np.multiply], normal()),
        call(normal(2), np.array([True, False]), [np.cos]),
    ],
)
def piecewise(x: Array, condlist: Array, funclist: Any, *args: Any, **kw: Any) -> Any:
    points = as_array(x)
    masks = np.asarray(peek(gather_scatter.piecewise_masks, condlist, points.ndim, len(funclist)), bool)
    result = np.zeros_like(points)
    for n, piece in enumerate(funclist):
        if not callable(piece):
            result[masks[n]] = piece
        elif np.any(masks[n]):
            result[masks[n]] = piece(points[masks[n]], *args, **kw)
    return result


@composite(np.ndenumerate, typed=False, samples=[call(normal(2, 2))])
def ndenumerate(arr: Array) -> Any:
    a = as_array(arr)
    for position, index in enumerate(np.ndindex(a.shape)):
        yield index, a.flat[position]


def _each(function: Callable[..., Any], columns: Any, i: int) -> Any:
    """The function is given Python's numbers, as NumPy gives them."""
    if len(columns) == 1:
        return function(columns[0][i].item())
    if len(columns) == 2:
        return function(columns[0][i].item(), columns[1][i].item())
    return function(*[column[i].item() for column in columns])


def _vectorized(function: Any, otypes: Any, cache: Any, args: Any) -> Any:
    arrays = (as_array(args[0]),) if len(args) == 1 else np.broadcast_arrays(*args)
    columns = (np.ravel(arrays[0]),) if len(args) == 1 else [np.ravel(array) for array in arrays]
    size = arrays[0].size
    if otypes is None and size == 0:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    # To learn the type of the result, NumPy first tries the first elements, as its own scalars.
    first = None if otypes is not None else function(*[column[0] for column in columns])
    results = [first if cache and i == 0 and otypes is None else _each(function, columns, i) for i in range(size)]
    if size > 0 and isinstance(results[0], tuple):
        unsupported("for a function with several results")
    dtype = np.asarray(first).dtype if otypes is None else otypes[0]
    return np.reshape(np.array(results, dtype), arrays[0].shape)


@composite(np.vectorize, typed=False, samples=[call(Partial(min, normal())).then(lambda f: f([-9.0, 9.0]))])
def vectorize(pyfunc: Any, otypes: Any = None, doc: Any = None, *, cache: bool = False) -> Any:
    """`np.vectorize` of a function that holds a source."""
    return lambda *args: _vectorized(pyfunc, otypes, cache, args)


@composite((np.vectorize, "__call__"), typed=False, samples=[call(max, normal(2, 2), normal(2)), call(abs, normal())])
def call_vectorized(made: Any, /, *args: Any) -> Any:
    fields = plainly(vars, made)
    if fields["signature"] is not None or len(fields["excluded"]) > 0:
        unsupported("with `signature` or `excluded`")
    return _vectorized(fields["pyfunc"], fields["otypes"], fields["cache"], args)
