"""Keep compiled kernels on disk, so that the next process need not compile them again.

An entry is machine code, so it is only read from a file that no other user could have written. It is named by a digest
of all that the code depends on, holds a digest of itself, and appears by an atomic rename. If the file is damaged or
cannot be reached, the kernel is compiled as if there were no cache.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_FORMAT = "kernels-2"
_MOST_BYTES = 2**28
"""Beyond this, the entries that were used longest ago are removed."""
_PATIENCE = 2.0
"""Seconds of compiling after which a person at a terminal is told why nothing happens."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """`S2SGRAD_CACHE` names the place, or turns the cache `off`."""
    chosen = os.environ.get("S2SGRAD_CACHE")
    if chosen:
        return None if chosen.lower() == "off" else Path(chosen, _FORMAT)
    usual = {"win32": "~/AppData/Local", "darwin": "~/Library/Caches"}.get(sys.platform, "~/.cache")
    root = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual))
    return root / "s2sgrad" / _FORMAT if root.is_absolute() else None


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    if (home := folder()) is None:
        return None
    try:
        with open(home / key, "rb") as file:
            if not (_is_private(home.stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            seal, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(home / key)
    return content if seal == _seal(key, content) else None


def write(key: str, content: bytes) -> None:
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(home.stat()):
            return
        descriptor, draft = tempfile.mkstemp(dir=home, prefix="draft-")
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(key, content) + content)
            os.replace(draft, home / key)
        except OSError:
            os.unlink(draft)
        _trim(home)


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _trim(home: Path) -> None:
    entries = sorted(((path.stat(), path) for path in home.iterdir()), key=lambda entry: -entry[0].st_mtime)
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


def through_cache(key: str, compile: Callable[[], bytes]) -> bytes:
    if (code := read(key)) is None:
        with _announced():
            write(key, code := compile())
    return code


@contextlib.contextmanager
def _announced() -> Iterator[None]:
    stream = sys.stderr
    if stream is None or stream.closed or not stream.isatty():
        yield
        return
    message = "s2sgrad: compiling loops" + (", which later runs will not need to do" if folder() else "")
    timer = threading.Timer(_PATIENCE, print, [f"{message}..."], {"file": stream, "flush": True})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
