"""How much memory a matrix may take."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

_LIMITS_OF_CONTAINER = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def memory_size() -> int:
    """In bytes. A system may promise more than that, and then end the process that takes it."""
    sizes = [2**62]
    if hasattr(os, "sysconf"):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _LIMITS_OF_CONTAINER:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)
