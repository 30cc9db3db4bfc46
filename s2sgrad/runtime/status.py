"""A line on the terminal that tells what a long transform is working on."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_FOR, _BETWEEN_LINES = 2.0, 0.1
"""Seconds."""
_CLEAR = "\r\x1b[K"


class _Status:
    """Pieces that are compiled in quick succession count as one transform."""

    def __init__(self) -> None:
        self._began = self._ended = self._shown = -_QUIET_FOR
        self._is_open = self._has_line = False

    @contextmanager
    def working(self) -> Iterator[None]:
        was_open, self._is_open = self._is_open, True
        if not was_open and time.monotonic() - self._ended > _BETWEEN_LINES:
            self._began = time.monotonic()
        try:
            yield
        finally:
            self._is_open, self._ended = was_open, time.monotonic()
            if self._has_line and not was_open:
                self._has_line = False
                print(_CLEAR, end="", file=sys.stderr, flush=True)

    def say(self, name: str) -> None:
        now = time.monotonic()
        is_due = self._is_open and now - self._began > _QUIET_FOR and now - self._shown > _BETWEEN_LINES
        if is_due and sys.stderr is not None and sys.stderr.isatty():
            self._shown, self._has_line = now, True
            line = f"s2sgrad: compiling {name!r} ({now - self._began:.0f} s)"
            print(_CLEAR + line, end="", file=sys.stderr, flush=True)


STATUS = _Status()
