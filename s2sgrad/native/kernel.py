"""The callable that stands for a compiled loop in a derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from s2sgrad.emit import link
from s2sgrad.emit.statements import Listing, write_function
from s2sgrad.native import checks
from s2sgrad.native.lower import Lowered
from s2sgrad.native.tapes import Layout, joined

_MOST_SAVED = 2**16
"""How many elements may be copied on each trip of a Python loop, in order to run the loop inside it natively."""


class Kernel:
    """Runs a loop natively where that gives what Python would, and otherwise in Python.

    It keeps text and no IR, whose types may refer to the arguments of the first call.
    """

    def __init__(self, name: str, lowered: Lowered, written: Sequence[int], note: str, *, once: bool) -> None:
        """`written` holds the positions of the inputs that the loop may write to. `once`: it is inside no other."""
        self.__name__ = name
        self.listing = write_function(lowered.native, name, {"__name__": __name__}, [note])
        self.failure: Exception | None = None
        """What Numba raised, if it could not compile the loop for some arrays."""
        self._plain_listing = write_function(lowered.plain, name, {})
        self._replayed, self._recorded = lowered.replayed, lowered.recorded
        self._note, self._once = note, once
        inputs, self._outputs = list(lowered.inputs.values()), list(lowered.outputs.values())
        self._splitters = [(n, form.split) for n, form in enumerate(inputs) if form.parts]
        self._tape = next((n for n, form in enumerate(inputs) if isinstance(form, Layout)), -1)
        self._classes = [cls for form in inputs for cls in form.parts]
        self._arrays = [n for n, cls in enumerate(self._classes) if cls is np.ndarray]
        self._saved = written if lowered.may_deviate else ()
        self._can_restart = lowered.may_deviate or not written
        self._room = dict.fromkeys(lowered.recorded, 0)
        """How many rows each tape took last time."""
        self._compiled: dict[tuple[int, ...], Callable[..., Any] | None] = {}

    def __call__(self, *inputs: Any) -> Any:
        outputs = self._natively(inputs)
        if outputs is None:
            outputs = self._plain(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _natively(self, inputs: tuple[Any, ...]) -> Sequence[Any] | None:
        """The outputs; or `None`, with every array as it was."""
        try:
            args = self._arguments(inputs)
        except checks.Deviation:
            return None
        layouts = tuple([args[n].flags.num for n in self._arrays])
        if layouts not in self._compiled:
            self._compiled[layouts] = self._compile(args)
        run = self._compiled[layouts]
        if run is None or "raise" in np.geterr().values():
            return None
        at_risk = [inputs[n] for n in self._saved if inputs[n] is not None]
        if at_risk and not self._once and sum(array.size for array in at_risk) > _MOST_SAVED:
            return None
        saved = [(array, array.copy()) for array in at_risk]
        try:
            return self._results(run(*args))
        except Exception as error:
            if not self._can_restart:
                error.add_note(self._note)
                raise
        for array, before in saved:
            if array.flags.writeable:
                array[...] = before
        return None

    def _arguments(self, inputs: tuple[Any, ...]) -> list[Any]:
        args: list[Any] = []
        for n, split in self._splitters:
            args += split(inputs[n])
        for layout in self._replayed:
            args.append(inputs[self._tape].rows[layout])
        for layout, room in self._room.items():
            args.append(np.empty(room, layout.dtype))
        return args

    def _results(self, given: tuple[Any, ...]) -> list[Any]:
        rows, state = {}, -2 * len(self._room)
        for layout in self._recorded:
            rows[layout], self._room[layout] = given[state], given[state + 1]
            state += 2
        parts = iter(given)
        return [joined(form, parts, rows) for form in self._outputs]

    def _compile(self, args: list[Any]) -> Callable[..., Any] | None:
        numba = _numba()
        classes = self._classes + [np.ndarray] * (len(args) - len(self._classes))
        try:
            signature = tuple(
                numba.typeof(arg if cls is np.ndarray else cls(0)) for cls, arg in zip(classes, args, strict=True)
            )
            entry: Callable[..., Any] = self._dispatcher.compile(signature)
        except Exception as error:
            self.failure = error
            return None
        return entry

    @cached_property
    def _dispatcher(self) -> Any:
        return _numba().njit(_load(self.listing), boundscheck=True, error_model="numpy", nogil=True)

    @cached_property
    def _plain(self) -> Callable[..., Any]:
        return _load(self._plain_listing)


def _load(listing: Listing) -> Callable[..., Any]:
    return link.link(listing, link.lines_of(listing, []))


@cache
def _numba() -> Any:
    """Numba, imported on first use and taught the checks."""
    import numba
    from numba.extending import register_jitable

    for _, function in inspect.getmembers(checks, inspect.isfunction):
        register_jitable(error_model="numpy")(function)
    return numba
