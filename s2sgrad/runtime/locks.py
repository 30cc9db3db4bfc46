"""Locks that a forked process can use."""

from __future__ import annotations

import contextlib
import os
import sys
import threading


def fork_safe_lock() -> threading.RLock:
    """A fork waits for the thread that holds it, so the child inherits neither the lock nor half-done work.

    A fork takes the newest lock first, so make an inner lock before those that are held around it.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_held_for_numba = contextlib.ExitStack()


def _hold_locks_of_numba() -> None:
    """Neither Numba nor llvmlite prepares for a fork, and a thread may be compiling a function of the user's own."""
    compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    llvm = getattr(getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None), "_lock", None)
    for lock in filter(None, (compiler, llvm)):
        _held_for_numba.enter_context(lock)


if hasattr(os, "register_at_fork"):  # before all others, since these locks are the innermost
    os.register_at_fork(
        before=_hold_locks_of_numba, after_in_parent=_held_for_numba.close, after_in_child=_held_for_numba.close
    )
