"""Run a solver's callback more often than the user's program does, and leave no trace of that."""

from __future__ import annotations

import contextlib
import copy
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Parts, fill, parts_of
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import is_library, is_plain
from s2sgrad.runtime.shadows import Field, Shadows

_CONTENTS = Field("cell_contents")
_LEAVES = (int, float, complex, str, bytes, np.generic, np.ndarray, type(None))


class _Globals:
    """The global variables that some code names."""

    def __init__(self, function: types.FunctionType) -> None:
        self.namespace, self.names = function.__globals__, sorted(set(_names_in(function.__code__)))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def _parts(value: Any, with_globals: bool) -> Parts:
    """As `parts_of`, and also what functions, methods and cells hold."""
    if isinstance(value, types.FunctionType):
        names = _Globals(value) if with_globals and not is_library(value.__globals__.get("__name__")) else None
        return dict(enumerate([value.__closure__, value.__defaults__, value.__kwdefaults__, names]))
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        return dict(enumerate([value.__self__, getattr(value, "__func__", None)]))
    if isinstance(value, functools.partial):
        return dict(enumerate([value.func, value.args, value.keywords]))
    if isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):  # it is empty
            return {_CONTENTS: value.cell_contents}
    if isinstance(value, _Globals):
        return {name: value.namespace[name] for name in value.names if name in value.namespace}
    return parts_of(value) or {}


def _holders(root: Any, with_globals: bool) -> Iterator[tuple[Any, Parts]]:
    """Everything that can be reached from `root` and holds something, once, with what it holds."""
    pending, seen = [root], {}
    while pending:
        holder = pending.pop()
        if id(holder) not in seen:
            seen[id(holder)] = holder
            parts = _parts(holder, with_globals)
            yield holder, parts
            pending += [part for part in parts.values() if not isinstance(part, _LEAVES)]


def _put_back(holder: Any, parts: Parts) -> None:
    if isinstance(holder, _Globals):
        holder.namespace.update({str(name): part for name, part in parts.items()})
    elif isinstance(holder, types.CellType) and parts:
        holder.cell_contents = parts[_CONTENTS]
    elif is_plain(type(holder)) and not isinstance(holder, tuple):
        for key in parts_of(holder) or ():
            if type(key) is Field:
                object.__delattr__(holder, str(key))
        if isinstance(holder, (list, dict)) or hasattr(holder, "maxlen"):
            holder.clear()
        fill(holder, parts)


class State:
    """All that a callback could change, as it is now."""

    def __init__(self, root: Any) -> None:
        self._holders = list(_holders(root, with_globals=True))
        leaves = [part for _, parts in self._holders for part in parts.values()]
        self._arrays = [(leaf, leaf.copy()) for leaf in leaves if isinstance(leaf, np.ndarray)]
        self._numbers = [leaf for leaf in leaves if isinstance(leaf, _LEAVES) and not isinstance(leaf, np.ndarray)]

    def restore(self) -> None:
        for holder, parts in self._holders:
            now = _parts(holder, with_globals=False)
            if list(now) != list(parts) or any(now[key] is not part for key, part in parts.items()):
                _put_back(holder, parts)
        for array, before in self._arrays:
            if array.flags.writeable:
                array[...] = before

    def contents(self) -> list[Any]:
        keys = [list(parts) for _, parts in self._holders]
        return [
            keys,
            [repr(np.asarray(number).item()) for number in self._numbers],
            [before.tobytes() for _, before in self._arrays],
        ]


class Run:
    """One run of a solver. What its callback writes is taken back, to be written again in the compiler's sight."""

    def __init__(self, writes: bool, solver: Callable[..., Any], callback: Any, /, *args: Any, **kwargs: Any) -> None:
        self.last: tuple[Any, ...] = ()
        """The first arguments of the solver's last call."""
        self._root = [callback, args, kwargs]
        watched = writes or any(map(callable, [*args, *kwargs.values()]))
        self._before = State(self._root) if watched else None

        def recorded(*given: Any) -> Any:
            self.last = tuple(map(copy.copy, given[:2]))
            return callback(*given)

        self.result = solver(recorded if writes else callback, *args, **kwargs)
        self._left = State(self._root).contents() if watched else None
        self.restore()

    def restore(self) -> None:
        if self._before is not None:
            self._before.restore()

    def check(self, *held: Any) -> None:
        """The calls in sight must have left things as the solver did. `held` tells the compiler what is looked at."""
        if self._left is not None and State(self._root).contents() != self._left:
            raise Refusal(
                "the callback of a solver keeps something from one call to the next",
                "Its derivative takes further calls of the callback, which would change a count, a history or a cache. "
                "Make each call depend on its arguments alone.",
            )


class Linearised:
    """A callback at one point: its value, and products with its Jacobians."""

    def __init__(self, site: Any, callback: Any, args: Any, *point: Any) -> None:
        self._x = point[-1]
        given = (None, callback, args, *point)
        self.value, self._pullback = site(*given)(*given)

    def pull(self, weights: Any) -> tuple[Any, Shadows]:
        """The gradient by the last argument, and the shadows that hold the others."""
        shadows = Shadows()
        d = self._pullback(shadows, shadows.give(self.value, weights))[-1]
        found = shadows.find(self._x, d)
        return np.zeros_like(self._x) if found is None else found, shadows

    def jacobian(self) -> Any:
        return np.array([self.pull(row)[0] for row in np.eye(len(self.value))])


class Direction:
    """A fixed, random direction among all the numbers that a callback and its arguments hold."""

    def __init__(self, root: Any) -> None:
        rng = np.random.default_rng(0)
        self._steps = [
            (holder, key, part, rng.uniform(0.5, 1.0, np.shape(part)) * (np.max(np.abs(part), initial=0.0) or 1.0))
            for holder, parts in _holders(root, with_globals=False)
            for key, part in parts.items()
            if is_inexact(part) and np.all(np.isfinite(part))
        ]

    def slope(self, shadows: Shadows) -> float:
        """The gradient in these shadows, along the direction."""
        total = 0.0
        for holder, key, part, step in self._steps:
            if (d := shadows.find(part, shadows.take(holder, key))) is not None:
                total += np.vdot(d, step).real
        return total if np.isfinite(total) else 0.0


def require_real(value: Any) -> None:
    if np.iscomplexobj(value):
        raise Refusal("this solver has no gradient for complex unknowns", "Solve for the real and imaginary parts.")


def find_jump(function: Callable[[float], Any], points: Any) -> float | None:
    """Where a function jumps, given the points that an adaptive method took, and so crowded around any jump."""
    values = np.array([np.ravel(function(point)) for point in points])
    sizes = np.max(np.abs(values), axis=0) + np.finfo(float).tiny

    def gap(left: Any, right: Any) -> Any:
        return np.max(np.abs(right - left) / sizes, axis=-1)

    steepness = gap(values[:-1], values[1:]) / np.abs(np.diff(points))
    for n in np.argsort(-steepness)[:4]:
        (a, b), (left, right) = points[n : n + 2], values[n : n + 2]
        for _ in range(60):
            middle = np.ravel(function((a + b) / 2))
            if gap(left, middle) > gap(middle, right):
                b, right = (a + b) / 2, middle
            else:
                a, left = (a + b) / 2, middle
        if gap(left, right) > 1e-6:
            return float(a)
    return None
