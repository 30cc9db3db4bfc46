"""Keep compiled kernels on disk, so that the next process need not compile them again.

An entry is machine code, so it is only read from a file that no other user could have written. It is named by a digest
of all that the code depends on, holds a digest of itself, and appears by an atomic rename. If the file is damaged or
cannot be reached, the kernel is compiled as if there were no cache.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from s2sgrad.backends import numba as back_end
from s2sgrad.backends.python import link
from s2sgrad.errors import KernelWarning
from s2sgrad.runtime.provenance import is_library

_FORMAT = "kernels-1"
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


class CachingDispatcher:
    """Stands for Numba's dispatcher of a kernel, and asks it to compile only what the disk does not hold."""

    def __init__(self, function: Callable[..., Any], make: Callable[[Callable[..., Any]], Any]) -> None:
        self._code = _digest_of(function)
        if self._code is not None:  # kernels from different processes must not share the name of a symbol
            function.__qualname__ = f"{function.__name__}_{self._code[:24]}"
        self._dispatcher = make(function)
        self.typeof_pyval = self._dispatcher.typeof_pyval

    def compile(self, signature: tuple[Any, ...]) -> Any:
        from numba.core.compiler_lock import global_compiler_lock

        context = self._dispatcher.targetctx
        key = self._code and _digest(self._code, signature, _versions(), context.codegen().magic_tuple())
        if key and (content := read(key)) is not None:
            with _or_warning("read from"), global_compiler_lock:
                return _rebuilt(content, context)
        with _announced():
            entry = self._dispatcher.compile(signature)
        if key:
            with _or_warning("written to"), global_compiler_lock:
                _store(key, self._dispatcher.overloads[signature])
        return entry


@contextlib.contextmanager
def _or_warning(how: str) -> Iterator[None]:
    """Entries pass through parts of Numba that are not public, and that a new release may change."""
    try:
        yield
    except (AttributeError, TypeError, RuntimeError, pickle.PickleError) as error:
        message = f"a kernel cannot be {how} the disk cache, so each process compiles it again: {error!r}"
        warnings.warn(message, KernelWarning, stacklevel=1)


def _rebuilt(content: bytes, context: Any) -> Any:
    """Numba's own cache would first load all of its library, which takes longer than the rest and is not needed."""
    from numba.core.compiler import CompileResult

    return CompileResult._rebuild(context, *pickle.loads(content)).entry_point


def _store(key: str, result: Any) -> None:
    from numba.core.serialize import dumps

    if not result.library.has_dynamic_globals:
        write(key, dumps(result._reduce()))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _digest_of(function: Callable[..., Any]) -> str | None:
    """A digest of the function's code, without its comments, and of what its names stand for.

    `None` if one of those is the user's.
    """
    listing = link.listing_of(function)
    if listing is None:
        return None
    names = {name: _library_name(cell.cell_contents) for name, cell in listing.references.cells.items()}
    if None in names.values():
        return None
    return _digest(ast.dump(ast.parse(link.text_of(listing.lines))), sorted(names.items()))


def _library_name(value: Any) -> str | None:
    if isinstance(value, types.ModuleType):
        return value.__name__ if is_library(value.__name__) else None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    is_found = isinstance(name, str) and getattr(sys.modules.get(module or ""), name, None) is value
    return f"{module}.{name}" if is_found and is_library(module) else None


@functools.cache
def _versions() -> str:
    """All else that decides the machine code: the libraries, Numba's settings, and all the source of this back end."""
    import llvmlite
    import numba

    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    sources = [path.read_bytes() for path in sorted(Path(back_end.__file__).parent.rglob("*.py"))]
    return _digest(sys.version, np.__version__, numba.__version__, llvmlite.__version__, settings, sources)


@contextlib.contextmanager
def _announced() -> Iterator[None]:
    stream = sys.stderr
    if stream is None or stream.closed or not stream.isatty():
        yield
        return
    message = "s2sgrad: compiling with Numba" + (", which later runs will not need to do" if folder() else "")
    timer = threading.Timer(_PATIENCE, print, [f"{message}..."], {"file": stream, "flush": True})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
