"""Run a solver's callback more often than the user's program does, and leave no trace of that."""

from __future__ import annotations

import contextlib
import copy
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Parts, fill, parts_of, rebuild
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.provenance import is_from_a_package, is_installed, is_library, is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.sparse_storage import Storage, is_followed

_CONTENTS = Field("cell_contents")
_LEAVES = (int, float, complex, str, bytes, np.generic, np.ndarray, type(None))


class Globals:
    """Some variables of a module or a class: those that a function names."""

    def __init__(self, home: dict[str, Any] | type, names: Iterable[str]) -> None:
        self.home, self.namespace = home, home if isinstance(home, dict) else vars(home)
        self.names = [name for name in names if name in self.namespace]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*inner)))


def behind(value: Any) -> list[Any]:
    """What the user's code can reach through a value, besides what that holds: its globals, or its class."""
    if isinstance(value, types.FunctionType):
        if is_library(value.__globals__.get("__name__")):
            return []
        own = Globals(value.__globals__, _names_in(value.__code__))
        modules = (each for name in own.names if isinstance(each := own.namespace[name], types.ModuleType))
        return [
            own,
            *(Globals(vars(each), _names_in(value.__code__)) for each in modules if not is_installed(vars(each))),
        ]
    if isinstance(value, type):
        names = (name for name, each in vars(value).items() if name[:2] != "__" or isinstance(each, types.FunctionType))
        return [] if is_from_a_package(value) else [Globals(value, names), *value.__bases__]
    return [type(value)] if is_plain(type(value)) else []


def _attributes(value: Any, *names: str) -> Parts:
    return {name: getattr(value, name, None) for name in names}


def held(value: Any) -> Parts:
    """The parts of a value, including what functions, methods and cells hold."""
    if isinstance(value, types.FunctionType):
        return _attributes(value, "__closure__", "__defaults__", "__kwdefaults__", "__dict__")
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
        vars(made).update(parts["__dict__"])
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
            parts = held(holder)
            if type(holder).__module__.startswith("scipy.optimize"):  # the solver may keep its own state in these
                parts = {key: part for key, part in parts.items() if callable(part) or is_followed(part)}
            else:
                yield holder, parts
            pending += [part for part in parts.values() if not isinstance(part, _LEAVES)] + behind(holder)


@contextlib.contextmanager
def unsorting(root: Any) -> Iterator[None]:
    """Afterwards, each sparse matrix that can be reached from `root` is stored as it is now."""
    matrices = [Storage(holder) for holder, _ in _holders(root) if is_followed(holder)]
    yield
    for matrix in matrices:
        matrix.restore()


def _put_back(holder: Any, parts: Parts) -> None:
    if isinstance(holder, Globals):
        assign = holder.home.__setitem__ if isinstance(holder.home, dict) else functools.partial(setattr, holder.home)
        for name in [name for name in holder.names if holder.namespace.get(name) is not parts[name]]:
            assign(name, parts[name])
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
        self._matrices = [Storage(holder) for holder, _ in self._holders if is_followed(holder)]

    def _outside_matrices(self) -> list[tuple[Any, Any]]:
        return [pair for pair in self._arrays if not any(np.may_share_memory(pair[0], m.data) for m in self._matrices)]

    def restore(self) -> None:
        for matrix in self._matrices:
            matrix.restore()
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
        for array, before in self._outside_matrices():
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
            [before.tobytes() for _, before in self._outside_matrices()],
            [matrix.numbers().tobytes() for matrix in self._matrices],
        ]


def _is_record(part: Any) -> bool:
    return isinstance(part, (int, str, np.integer, np.bool_))


class Run:
    """One run of a solver. What its callback writes is taken back, to be written again in the compiler's sight."""

    def __init__(self, writes: bool, solver: Callable[..., Any], callback: Any, /, *args: Any, **kwargs: Any) -> None:
        self.last: tuple[Any, ...] = ()
        """The arguments of the solver's last call."""
        self._witness: Callable[[], Any] = tuple
        """Gives a value of the callback, and prints nothing."""
        self._root = [callback, args, kwargs]
        is_watched = writes or any(map(_may_change, [*args, *kwargs.values()]))
        self._before = State(self._root) if is_watched else None

        def remembered(*given: Any, **named: Any) -> Any:
            self.last = (*map(copy.copy, given[:2]), *given[2:])
            return callback(*given, **named)

        self.result = solver(self.watching(callback, remembered if writes else callback), *args, **kwargs)
        self._left = State(self._root) if is_watched else None
        self.restore()

    def watching(self, original: Any, callback: Callable[..., Any]) -> Any:
        """What the solver is given in the place of the `original`."""

        def recorded(*given: Any, **named: Any) -> Any:
            self.record(*given)
            return callback(*given, **named)

        recorded.__wrapped__ = original  # type: ignore[attr-defined]  # `curve_fit` counts its parameters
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


def _may_change(value: Any) -> bool:
    """Whether it is another callback, or holds some, as a list of events does; or a constraint, which may be sorted."""
    if isinstance(value, dict):
        return any(map(callable, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_may_change, value[:16]))
    matrix = getattr(value, "__dict__", {}).get("A")
    return callable(value) or callable(getattr(value, "fun", None)) or is_followed(matrix)
