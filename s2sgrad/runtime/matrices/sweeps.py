"""A derivative's sweep as a linear map between two real vectors, which takes a block of directions at once.

The generated closure takes and gives *plain nests*: for a container, anything that its keys index; for a leaf, its
tangent or adjoint, or `None` for one that is not given or not reached.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from s2sgrad.runtime.jacobians import holding, leaves, leaves_in
from s2sgrad.runtime.nests import Nest, leaf_gradient, part_name
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.runtime.variables import anchor_of

Array = np.ndarray[Any, Any]

# In elements, for all the directions of one array.
_IN_CACHE, _IN_A_BLOCK, _AT_MOST = 2**17, 2**21, 2**23
_FEWEST_LANES = 16
"""NumPy takes longer over a shorter last axis than over the directions one by one."""
_MOST_LANES = 1024
VECTOR = 8
"""How many directions a kernel takes in its vector registers."""


class Coordinates:
    """The floats of a nest as one real vector, in which a complex number takes two places."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.leaves = nest, leaves(nest)
        self.arrays = {n: np.asarray(leaf) for n, leaf in enumerate(self.leaves) if is_inexact(leaf)}
        """The leaves that have a derivative, by their positions among all."""
        self.spans: dict[int, slice] = {}
        self.size = 0
        for n, array in self.arrays.items():
            start, self.size = self.size, self.size + array.size * (1 + (array.dtype.kind == "c"))
            self.spans[n] = slice(start, self.size)
        self.dtypes = {array.real.dtype for array in self.arrays.values()} or {np.dtype(float)}
        self.dtype = max(self.dtypes)

    def split(self, vectors: Array, turn: complex) -> dict[int, Array]:
        """The leaves of each row, stacked. `turn` is the unit for which an imaginary part stands."""
        stacks = {}
        for n, like in self.arrays.items():
            part = vectors[:, self.spans[n]]
            part = part[:, ::2] + turn * part[:, 1::2] if like.dtype.kind == "c" else part
            stacks[n] = part.astype(like.dtype, copy=False).reshape(len(vectors), *like.shape)
        return stacks

    def joined(self, stacks: dict[int, Array], count: int, turn: complex) -> Array:
        """The converse of `split`, with zeros for a leaf that is left out."""
        if len(stacks) == len(self.arrays) == 1:
            ((n, stack),) = stacks.items()
            if stack.dtype.kind == self.arrays[n].dtype.kind == "f" and stack.size == count * self.size:
                return stack.reshape(count, self.size)
        vectors = np.zeros((count, self.size), self.dtype)
        for n, stack in stacks.items():
            like, part = self.arrays[n], vectors[:, self.spans[n]]
            rows = np.broadcast_to(stack.T, (*like.shape[::-1], count)).T.reshape(count, like.size)
            if like.dtype.kind == "c":
                part[:, ::2], part[:, 1::2] = rows.real, turn.imag * rows.imag
            else:
                part[...] = rows.real
        return vectors


class Sweep:
    """Forward, it maps the sources to the result; otherwise the result to the sources.

    This class runs the closure once for each direction, which serves any function.
    """

    order = "C"
    """The layout that it likes for a block of directions."""

    def __init__(self, closure: Callable[..., Any], result: Nest, sources: Nest, is_forward: bool) -> None:
        self.closure, self.is_forward = closure, is_forward
        self.result, self.sources = Coordinates(result), Coordinates(sources)
        self.seeded, self.found = (self.sources, self.result) if is_forward else (self.result, self.sources)
        self.size = max(self.seeded.size, self.found.size, 1)
        self.width = self._width()
        """How many directions to give it at once."""
        self.reached: set[int] = set()
        """The leaves that the latest directions have reached."""

    def _width(self) -> int:
        return max(_IN_CACHE // self.size, 1)

    def blocks(self, start: int, stop: int) -> Iterator[slice]:
        return (slice(first, min(first + self.width, stop)) for first in range(start, stop, self.width))

    def zeros(self, count: int) -> Array:
        """Room for so many directions."""
        return np.zeros((count, self.seeded.size), self.seeded.dtype, self.order)  # type: ignore[call-overload,no-any-return]

    def __call__(self, directions: Array, only: int | None = None) -> Array:
        """What it makes of each row. With `only`, the other leaves count as not given."""
        turn = 1j if self.is_forward else -1j  # an adjoint is the conjugate of a cotangent or a gradient
        stacks = self.seeded.split(directions, turn)
        found = self._run(stacks if only is None else {only: stacks[only]}, len(directions))
        self.reached = set(found)
        return self.found.joined(found, len(directions), turn)

    def _run(self, stacks: dict[int, Array], count: int) -> dict[int, Array]:
        found: dict[int, Array] = {}
        for k in range(count):
            for n, leaf in self._call({n: stack[k] for n, stack in stacks.items()}).items():
                if n not in found:
                    like = self.found.arrays[n]
                    found[n] = np.zeros((count, *like.shape), np.result_type(like, leaf))
                found[n][k] = leaf
        return found

    def _call(self, seeds: dict[int, Any], *args: Any) -> dict[int, Any]:
        given = _plain(self.seeded.nest, map(seeds.get, itertools.count()))
        found = _leaves_of(self.found.nest, self.closure(given, *args))
        return {n: leaf for n, leaf in enumerate(found) if leaf is not None and n in self.found.arrays}


class ProductSweep(Sweep):
    """The closure is a whole Hessian-vector product, which is compiled for vectors just like the sources."""

    def _call(self, seeds: dict[int, Any], *args: Any) -> dict[int, Any]:
        vector = list(self.seeded.leaves)
        for n, seed in seeds.items():
            vector[n] = np.array(seed) if isinstance(vector[n], np.ndarray) else type(vector[n])(seed)
        found = leaves_in(self.found.nest, self.closure(holding(self.seeded.nest, vector)))
        return {n: found[n] for n in self.found.arrays if found[n] is not None}


class Extent:
    """Measures the function's arrays while it runs, since each will have a tangent or an adjoint in every lane."""

    def __init__(self, is_piecemeal: bool) -> None:
        self.is_piecemeal = is_piecemeal
        """Whether loops take arrays apart, so that Python's own time counts for more than the cache does."""
        self.largest = self.kept = 0

    def note(self, array: Any) -> None:
        self.largest = max(self.largest, getattr(array, "size", 1))

    def keep(self, array: Any) -> None:
        """The table of shadows holds on to this one's."""
        self.kept += getattr(array, "size", 1)
        self.note(array)


class LaneSweep(Sweep):
    """Every tangent or adjoint in the closure has a last axis, with a lane for each direction."""

    order = "F"

    def __init__(self, closure: Any, result: Nest, sources: Nest, is_forward: bool, extent: Extent) -> None:
        self.extent = extent
        super().__init__(closure, result, sources, is_forward)

    def _width(self) -> int:
        extent = self.extent
        room = _AT_MOST // 2 if extent.is_piecemeal else _IN_CACHE
        lanes = min(room // max(self.size, extent.largest), 2 * _AT_MOST // max(extent.kept, 1), _MOST_LANES)
        return max(lanes, 1) if lanes >= _FEWEST_LANES or extent.is_piecemeal else 1

    def _run(self, stacks: dict[int, Array], count: int) -> dict[int, Array]:
        seeds = {n: stack.transpose(*range(1, stack.ndim), 0) for n, stack in stacks.items()}
        found = {n: np.asarray(leaf) for n, leaf in self._call(seeds, count).items()}
        return {  # zeros that no direction has met lack the axis
            n: leaf.transpose(-1, *range(leaf.ndim - 1)) if leaf.ndim > self.found.arrays[n].ndim else leaf[None]
            for n, leaf in found.items()
        }


class LoopSweep(Sweep):
    """The closure has a loop over the directions, which a kernel runs."""

    def _width(self) -> int:
        return min(max(_IN_A_BLOCK // self.size // VECTOR, 1) * VECTOR, max(_AT_MOST // self.size, 1))

    def _run(self, stacks: dict[int, Array], count: int) -> dict[int, Array]:
        return self._call(stacks, count)


def _plain(nest: Nest, items: Iterator[Any]) -> Any:
    return next(items) if nest.parts is None else {key: _plain(part, items) for key, part in nest.parts.items()}


def _leaves_of(nest: Nest, plain: Any) -> list[Any]:
    if nest.parts is None:
        return [plain]
    parts = ((part, None if plain is None else plain[key]) for key, part in nest.parts.items())
    return [leaf for pair in parts for leaf in _leaves_of(*pair)]


# What closures call


def rows_of(stack: Any, like: Any, count: int) -> Array:
    """The directions of one leaf, for a loop over them."""
    return np.zeros((count, *np.shape(like)), np.result_type(like)) if stack is None else np.ascontiguousarray(stack)


def hand_out(nest: Nest, shadows: Shadows, given: Any, is_forward: bool, name: str | None = None) -> Any:
    """Give each leaf of a nest its tangent, or add to its adjoint. That of a lone number comes back."""
    if nest.parts is not None:
        for key, part in nest.parts.items():
            seed = hand_out(part, shadows, given[key], is_forward, part_name(name, key))
            (shadows.put if is_forward else shadows.add)(nest.value, key, seed)
        return None
    if not is_inexact(leaf := anchor_of(nest.value)):
        return leaf_gradient(nest.value, None, False, name)
    return None if given is None else (shadows.assign if is_forward else shadows.give)(leaf, given)


def collect(nest: Nest, shadows: Shadows, own: Any, is_forward: bool, name: str | None = None) -> Any:
    """What has reached each leaf of a nest. `own` is what has reached it, if it is a lone number."""
    if nest.parts is not None:
        slot = shadows.get if is_forward else shadows.take
        return {
            key: collect(part, shadows, slot(nest.value, key), is_forward, part_name(name, key))
            for key, part in nest.parts.items()
        }
    leaf = anchor_of(nest.value)
    return shadows.find(leaf, own) if is_inexact(leaf) else leaf_gradient(nest.value, None, False, name)
