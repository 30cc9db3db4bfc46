"""Random numbers with NumPy's own stream, bit for bit.

A `Generator` draws with the functions of C that NumPy exports for this use. The legacy generator's are not exported, so
those few that differ are written here, by the methods that NumPy has promised never to change.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit.emitter import Emitter, instruction, separate
from s2sgrad.backends.numba.routines.machine import call_at, clear, on_stack, peek, poke
from s2sgrad.backends.numba.runtime.memory import WORD
from s2sgrad.backends.numba.runtime.streams import BITS, GAUSS, HAS_GAUSS

_STATE, _NEXT_DOUBLE = 0, 3
"""Words of a `bitgen_t`."""
_BINOMIAL_WORDS = 32
"""More than a `binomial_t` has."""


@functools.cache
def find_function(name: str) -> int | None:
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


@instruction
def _of_numpy(e: Emitter, name: str) -> Any:
    return e.linked(find_function(name) or 0)


def draw(stream: int, name: str, cls: type, *parameters: Any) -> Any:
    return call_at(_of_numpy(name), cls, peek(stream, BITS), *parameters)


def binomial(stream: int, n: int, p: float) -> Any:
    scratch = on_stack(_BINOMIAL_WORDS)
    clear(scratch, _BINOMIAL_WORDS * WORD)
    return draw(stream, "binomial", np.int64, p, n, scratch)


def integer(stream: int, low: int, high: int, is_masked: bool) -> Any:
    result = on_stack(1)
    call_at(_of_numpy("bounded_uint64_fill"), None, peek(stream, BITS), low, high - 1 - low, 1, int(is_masked), result)
    return peek(result)


def _uniform(stream: int) -> Any:
    bits = peek(stream, BITS)
    return call_at(peek(bits, _NEXT_DOUBLE), np.float64, peek(bits, _STATE))


@separate
def legacy_normal(stream: int) -> Any:
    """Marsaglia's polar method, which gives two numbers at a time."""
    if peek(stream, HAS_GAUSS) != 0:
        spare = peek(stream, GAUSS, np.float64)
        poke(stream, HAS_GAUSS, 0)
        poke(stream, GAUSS, 0.0)
        return spare
    while True:
        x = 2.0 * _uniform(stream) - 1.0
        y = 2.0 * _uniform(stream) - 1.0
        square = x * x + y * y
        if square < 1.0 and square != 0.0:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            poke(stream, HAS_GAUSS, 1)
            poke(stream, GAUSS, factor * x)
            return factor * y


def legacy_exponential(stream: int) -> Any:
    return -math.log(1.0 - _uniform(stream))
