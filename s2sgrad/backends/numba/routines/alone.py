"""How other machine code enters a kernel, which then has no Python to ask: no threads, no callbacks, no interrupts."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.backends.numba.routines.machine import peek, poke
from s2sgrad.backends.numba.routines.requests import SLABS, free_slabs, memory_alone, received, send


def entry(mailbox: int, is_done: int, unused: int, kernel: Any, kinds: Any) -> Any:
    """Run a kernel on the arguments in the mailbox, and leave its results there. Gives a status.

    The first word is then the latest slab. The caller copies the arrays, and calls again with `is_done` to free them.
    """
    if is_done != 0:
        free_slabs(peek(mailbox, 0))
        return np.int64(0)
    memory = memory_alone(mailbox, 0)
    try:
        send(mailbox, kernel(memory, *received(mailbox, kinds)))
        status: Any = 0
    except BaseException as failure:
        status = failure
    poke(mailbox, 0, peek(memory, SLABS))
    return status
