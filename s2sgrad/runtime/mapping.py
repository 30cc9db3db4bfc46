"""`vmap` in plain steps, for the arguments and results whose structure only running the function shows."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.nests import parts_of, rebuild

UNEVEN = "the arguments of vmap hold different numbers of examples"


def examples_first(array: Any, axis: int) -> Any:
    if not -np.ndim(array) <= axis < np.ndim(array):
        raise ValueError(f"vmap maps over axis {axis} of arrays, and was given a value of shape {np.shape(array)}")
    return array if axis == 0 else np.moveaxis(array, axis, 0)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic, int, float, complex))


def count_examples(batch: Any, axis: int, count: int) -> int:
    """The length of each array in a nest along the axis, which must be `count` too unless that is -1."""
    if _is_numeric(batch):
        if count not in (-1, length := len(examples_first(batch, axis))):
            raise ValueError(UNEVEN)
        return length
    parts = parts_of(batch)
    if parts is not None:
        for key in parts:
            count = count_examples(parts[key], axis, count)
    return count


def example(batch: Any, axis: int, position: int) -> Any:
    if _is_numeric(batch):
        return examples_first(batch, axis)[position]
    parts = parts_of(batch)
    return batch if parts is None else rebuild(batch, {key: example(parts[key], axis, position) for key in parts})


def stacked(results: list[Any]) -> Any:
    """Each leaf over all the examples. `None` stays only if all have it, and is zeros otherwise."""
    present = [result for result in results if result is not None]
    if not present:
        return None if results else np.empty(0)
    first = present[0]
    if _is_numeric(first):
        return np.stack([np.zeros_like(first) if result is None else result for result in results])
    parts = parts_of(first)
    if parts is None or hasattr(first, "nnz"):
        return results
    each = [parts_of(result) for result in results]
    return rebuild(first, {key: stacked([None if own is None else own[key] for own in each]) for key in parts})
