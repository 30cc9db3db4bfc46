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
from s2sgrad.runtime.nests import Parts, fill, parts_of, rebuild
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import is_library, is_plain
from s2sgrad.runtime.shadows import Field

_CONTENTS = Field("cell_contents")
_LEAVES = (int, float, complex, str, bytes, np.generic, np.ndarray, type(None))


class Globals:
    """The global variables that some code names."""

    def __init__(self, function: types.FunctionType) -> None:
        self.namespace, self.names = function.__globals__, sorted(set(_names_in(function.__code__)))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def _attributes(value: Any, *names: str) -> Parts:
    return {name: getattr(value, name, None) for name in names}


def held(value: Any, with_globals: bool = False) -> Parts:
    """The parts of a value, including what functions, methods and cells hold."""
    if isinstance(value, types.FunctionType):
        names = Globals(value) if with_globals and not is_library(value.__globals__.get("__name__")) else None
        return {**_attributes(value, "__closure__", "__defaults__", "__kwdefaults__"), "__globals__": names}
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        return _attributes(value, "__self__", "__func__")
    if isinstance(value, functools.partial):
        return _attributes(value, "func", "args", "keywords")
    if isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):  # it is empty
            return {_CONTENTS: value.cell_contents}
    if isinstance(value, Globals):
        return {name: value.namespace[name] for name in value.names if name in value.namespace}
    return parts_of(value) or {}


def holding(like: Any, parts: Parts) -> Any:
    """A value like this one that has these parts for those that `held` gives."""
    if isinstance(like, types.FunctionType):
        made = types.FunctionType(like.__code__, like.__globals__, None, parts["__defaults__"], parts["__closure__"])
        made.__kwdefaults__ = parts["__kwdefaults__"]
        return made
    if isinstance(like, types.MethodType):
        return types.MethodType(parts["__func__"], parts["__self__"])
    if isinstance(like, types.BuiltinMethodType):
        return getattr(parts["__self__"], like.__name__)
    if isinstance(like, functools.partial):
        return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
    return types.CellType(parts[_CONTENTS]) if isinstance(like, types.CellType) else rebuild(like, parts)


def _holders(root: Any) -> Iterator[tuple[Any, Parts]]:
    """Everything that can be reached from `root` and holds something, once, with what it holds."""
    pending, seen = [root], {}
    while pending:
        holder = pending.pop()
        if id(holder) not in seen:
            seen[id(holder)] = holder
            parts = held(holder, with_globals=True)
            yield holder, parts
            pending += [part for part in parts.values() if not isinstance(part, _LEAVES)]


def _put_back(holder: Any, parts: Parts) -> None:
    if isinstance(holder, Globals):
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
    """All that a callback could read or change, as it is now."""

    def __init__(self, root: Any) -> None:
        self._holders = list(_holders(root))
        leaves = [part for _, parts in self._holders for part in parts.values()]
        self._arrays = [(leaf, leaf.copy()) for leaf in leaves if isinstance(leaf, np.ndarray)]
        self._numbers = [leaf for leaf in leaves if isinstance(leaf, _LEAVES) and not isinstance(leaf, np.ndarray)]

    def restore(self) -> None:
        for holder, parts in self._holders:
            now = held(holder)
            if list(now) != list(parts) or any(now[key] is not part for key, part in parts.items()):
                _put_back(holder, parts)
        for array, before in self._arrays:
            if array.flags.writeable and array.tobytes() != before.tobytes():
                array[...] = before

    def restore_records(self) -> None:
        """Put back what cannot carry a derivative: counts, flags, text, and the lists that have grown."""
        for holder, parts in self._holders:
            now = held(holder)
            if isinstance(holder, list) and len(now) != len(parts):
                _put_back(holder, parts)
            elif changed := {key: part for key, part in parts.items() if _is_record(part) and now.get(key) is not part}:
                _put_back(holder, now | changed)
        for array, before in self._arrays:
            if array.flags.writeable and not is_inexact(array):
                array[...] = before

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """Go back to this state for a while."""
        now = State([holder for holder, _ in self._holders] + [array for array, _ in self._arrays])
        self.restore()
        try:
            yield
        finally:
            now.restore()

    def contents(self) -> list[Any]:
        keys = [list(parts) for _, parts in self._holders]
        return [
            keys,
            [repr(np.asarray(number).item()) for number in self._numbers],
            [before.tobytes() for _, before in self._arrays],
        ]


def _is_record(part: Any) -> bool:
    return isinstance(part, (int, str, np.integer, np.bool_))


class Run:
    """One run of a solver. What its callback writes is taken back, to be written again in the compiler's sight."""

    def __init__(self, writes: bool, solver: Callable[..., Any], callback: Any, /, *args: Any, **kwargs: Any) -> None:
        self.last: tuple[Any, ...] = ()
        """The arguments of the solver's last call, up to the second."""
        self._witness: Callable[[], Any] = tuple
        """Gives a value of the callback, and prints nothing."""
        self._root = [callback, args, kwargs]
        is_watched = writes or any(map(_may_be_called, [*args, *kwargs.values()]))
        self._before = State(self._root) if is_watched else None

        def remembered(*given: Any, **named: Any) -> Any:
            self.last = tuple(map(copy.copy, given[:2]))
            return callback(*given, **named)

        watching = self.watching(remembered if writes else callback)
        watching.__wrapped__ = callback  # type: ignore[attr-defined]  # `curve_fit` counts its parameters
        self.result = solver(watching, *args, **kwargs)
        self._left = State(self._root) if is_watched else None
        self.restore()

    def watching(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*given: Any, **named: Any) -> Any:
            self.record(*given)
            return callback(*given, **named)

        return recorded

    def record(self, *given: Any) -> None:
        """Keep what the derivative must know of where the solver calls its callback."""

    @contextlib.contextmanager
    def undone(self, callback: Any, *point: Any) -> Iterator[None]:
        """Take back what is written meanwhile, by calls of a `Callback` that has a value at this point."""
        self._witness = lambda: callback.backward(*point).value
        try:
            yield
        finally:
            self.restore()

    def restore(self) -> None:
        if self._before is not None:
            self._before.restore()

    def finish(self, keeps_records: bool) -> None:
        """Leave things as the solver did.

        What may carry a derivative must be so already, by the calls in sight. Records are put back only if the
        compiler knows which they are.
        """
        if self._before is None or self._left is None or State(self._root).contents() == self._left.contents():
            return
        with np.errstate(all="ignore"):
            with self._before.revisited():
                first = np.array(self._witness())
            with self._left.revisited():
                is_forgetful = np.array_equal(first, self._witness(), equal_nan=True)
        if keeps_records:
            self._left.restore_records()
        if not is_forgetful or State(self._root).contents() != self._left.contents():
            raise Refusal(
                "the callback of a solver keeps something from one call to the next",
                "Its derivative takes further calls of the callback, which would change a running total or a cache. "
                "Make each call depend on its arguments alone. It may count its calls, or append to a list.",
            )


def finished(run: Run, keeps_records: bool, *looked_at: Any) -> None:
    """The last arguments are for the compiler to see."""
    run.finish(keeps_records)


def _may_be_called(value: Any) -> bool:
    """Whether it is another callback, or holds some, as a list of events or of constraints does."""
    if isinstance(value, dict):
        return any(map(callable, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_may_be_called, value[:16]))
    return callable(value) or callable(getattr(value, "fun", None))
