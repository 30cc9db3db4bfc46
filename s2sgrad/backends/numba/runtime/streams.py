"""The random generators that a kernel draws from. It advances their own states, and holds their locks meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.memory import Frame

BITS, HAS_GAUSS, GAUSS = range(3)
"""The words of a stream: its `bitgen_t`, and the second normal number of a pair, which the legacy generator keeps."""


def state_of(generator: Any) -> Any:
    return generator.get_state(legacy=False) if _is_legacy(generator) else generator.bit_generator.state


def set_state(generator: Any, state: Any) -> None:
    if _is_legacy(generator):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _is_legacy(generator: Any) -> bool:
    return type(generator) is np.random.RandomState


def _bits_of(generator: Any) -> Any:
    return generator._bit_generator


class Streams:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._words: dict[Any, Any] = {}
        self._held: dict[Any, None] = {}
        self._first_states: dict[Any, tuple[Any, Any]] = {}
        frame.on_exit.append(self._let_go)
        frame.on_restart.append(self._rewind)

    def open(self, generator: Any) -> int:
        if generator not in self._words:
            self._let_go()
            self._first_states.setdefault(_bits_of(generator), (generator, state_of(generator)))
            self._words[generator] = np.array([_bits_of(generator).ctypes.bit_generator.value, 0, 0], np.int64)
            self._hold()
        return int(self._words[generator].ctypes.data)

    def _hold(self) -> None:
        """A kernel waits for no lock while it holds another, since it could deadlock with a second kernel."""
        for generator, words in self._words.items():
            if _is_legacy(generator):
                state = state_of(generator)
                words[HAS_GAUSS], words.view(np.float64)[GAUSS] = state["has_gauss"], state["gauss"]
            if words[BITS] != _bits_of(generator).ctypes.bit_generator.value:
                raise Deoptimize
        for lock in sorted({_bits_of(generator).lock for generator in self._words}, key=id):
            lock.acquire()
            self._held[lock] = None

    def _let_go(self) -> None:
        held, self._held = self._held, {}
        for lock in held:
            lock.release()
        for generator, words in self._words.items() if held else ():
            if _is_legacy(generator):
                spare = {"has_gauss": int(words[HAS_GAUSS]), "gauss": words.view(np.float64)[GAUSS]}
                set_state(generator, state_of(generator) | spare)

    def _rewind(self) -> None:
        self._let_go()
        for generator, state in self._first_states.values():
            set_state(generator, state)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let Python draw."""
        self._let_go()
        try:
            yield
        finally:
            self._hold()

    def states(self) -> list[tuple[Any, Any]]:
        """The states of the generators, while they are lent."""
        return [(generator, state_of(generator)) for generator in self._words]
