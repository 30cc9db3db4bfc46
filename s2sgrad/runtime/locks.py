"""Locks that a forked process can use."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """A fork waits for the thread that holds it, so the child inherits neither the lock nor half-done work.

    A fork takes the newest lock first, so make an inner lock before those that are held around it.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
