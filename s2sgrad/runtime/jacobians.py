"""Jacobians in plain steps, one row or column at a time, for code that is compiled again. See `matrices` for the rest.

A Jacobian is nested like the result, and each of its leaves like the sources. A block has the shape of the result's
leaf followed by that of the source's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, rebuild
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.tangents import part
from s2sgrad.runtime.variables import anchor_of

Sweep = Callable[[Any], Any]


def of_array_by_columns(pushforward: Sweep, result: Any, source: Any, zeros: bool) -> Any:
    """`by_columns`, for one real array as the result and one as the source, in steps that a kernel takes."""
    entries = np.zeros(result.size * source.size, source.dtype)
    is_connected = zeros or entries.size == 0
    for position in range(source.size):
        column = pushforward(_unit(source, position))
        if column is not None:
            entries.reshape(result.size, source.size)[:, position] = column.flatten()
            is_connected = True
    return entries.copy().reshape(result.shape + source.shape) if is_connected else None


def of_array_by_rows(pullback: Sweep, result: Any, source: Any, zeros: bool) -> Any:
    entries = np.zeros(result.size * source.size, source.dtype)
    is_connected = zeros or entries.size == 0
    for position in range(result.size):
        row = pullback(_unit(result, position))
        if row is not None:
            entries.reshape(result.size, source.size)[position] = row.flatten()
            is_connected = True
    return entries.copy().reshape(result.shape + source.shape) if is_connected else None


def _unit(like: Any, position: int) -> Any:
    unit = np.zeros(like.size, like.dtype)
    unit[position] = 1
    return unit if like.ndim == 1 else unit.reshape(like.shape)


def by_columns(pushforward: Sweep, result: Nest, sources: Nest, zeros: bool) -> Any:
    """A Jacobian from one sweep for each column.

    For a complex source, a column is found in two directions, so that it follows the gradient's convention.
    """
    outs, ins = leaves(result), leaves(sources)
    blocks = []
    for n, source in enumerate(ins):
        columns = _sweeps(pushforward, sources, n, result, 1.0)
        turned = _sweeps(pushforward, sources, n, result, 1j) if np.iscomplexobj(source) else None
        stacked = [_joined(columns, turned, m, -1) for m in range(len(outs))]
        blocks.append([_block(stacked[m], out, source, zeros) for m, out in enumerate(outs)])
    return holding(result, [holding(sources, [row[m] for row in blocks]) for m in range(len(outs))])


def by_rows(pullback: Sweep, result: Nest, sources: Nest, zeros: bool) -> Any:
    outs, ins = leaves(result), leaves(sources)
    blocks = []
    for m, out in enumerate(outs):
        rows = _sweeps(pullback, result, m, sources, 1.0)
        turned = _sweeps(pullback, result, m, sources, 1j) if np.iscomplexobj(out) else None
        stacked = [_joined(rows, turned, n, 0) for n in range(len(ins))]
        blocks.append(holding(sources, [_block(stacked[n], out, source, zeros) for n, source in enumerate(ins)]))
    return holding(result, blocks)


def _sweeps(sweep: Sweep, seeded: Nest, position: int, read: Nest, unit: complex) -> list[list[Any]]:
    """The leaves that `sweep` gives for each element of one leaf in turn."""
    return [leaves_in(read, sweep(seed)) for seed in seeds(seeded, position, unit)]


def seeds(nest: Nest, position: int, unit: complex) -> Iterator[Any]:
    """Nests that hold `unit` in one element of one leaf, and `None` in the other leaves."""
    others = leaves(nest)
    like = others[position]
    for element in range(np.size(like) if is_inexact(like) else 0):
        seed = np.zeros(np.shape(like), np.result_type(like))
        seed.flat[element] = unit
        leaf = seed if isinstance(like, np.ndarray) else type(like)(seed[()])
        yield (
            leaf if nest.parts is None else holding(nest, [leaf if n == position else None for n in range(len(others))])
        )


def _joined(sweeps: list[list[Any]], turned: list[list[Any]] | None, leaf: int, axis: int) -> Any:
    if not sweeps or sweeps[0][leaf] is None:
        return None
    stacked = np.array([found[leaf] for found in sweeps])
    if turned is not None:
        stacked = stacked + 1j * np.array([found[leaf] for found in turned])
    return stacked if axis == 0 else np.moveaxis(stacked, 0, -1).copy()


def _block(stacked: Any, out: Any, source: Any, zeros: bool) -> Any:
    if not (is_inexact(out) and is_inexact(source)):
        return None
    shape, dtype = np.shape(out) + np.shape(source), dtype_of_block(out, source)
    if stacked is None:
        return np.zeros(shape, dtype) if zeros or 0 in shape else None
    return stacked.reshape(shape).astype(dtype, copy=False)


def dtype_of_block(out: Any, source: Any) -> Any:
    if not np.iscomplexobj(out):
        return np.result_type(source)
    if np.iscomplexobj(source):
        raise Refusal(
            "a complex result has no single Jacobian in a complex source",
            "Return its real and imaginary parts, or take those of the source as two real arguments.",
        )
    return np.result_type(source, 1j)


def leaves(nest: Nest) -> list[Any]:
    return (
        [anchor_of(nest.value)]
        if nest.parts is None
        else [leaf for inner in nest.parts.values() for leaf in leaves(inner)]
    )


def leaves_in(nest: Nest, value: Any) -> list[Any]:
    """The leaves of a value that is nested like `nest`."""
    if nest.parts is None:
        return [value]
    return [leaf for key, inner in nest.parts.items() for leaf in leaves_in(inner, part(value, key))]


def holding(nest: Nest, items: list[Any], start: int = 0) -> Any:
    """A value that is nested alike, with these for leaves."""
    if nest.parts is None:
        return items[start]
    parts = {}
    for key, inner in nest.parts.items():
        parts[key] = holding(inner, items, start)
        start += len(leaves(inner))
    return rebuild(nest.value, parts)


def as_sparse(blocks: Any, result: Nest, sources: Nest, maker: Any) -> Any:
    """Each block as a sparse matrix."""
    rows = []
    for out, row in zip(leaves(result), leaves_in(result, blocks), strict=True):
        pairs = zip(leaves(sources), leaves_in(sources, row), strict=True)
        made = [block if block is None else maker(block.reshape(np.size(out), np.size(like))) for like, block in pairs]
        rows.append(holding(sources, made))
    return holding(result, rows)
