"""Load the function that the command line names, and its example arguments."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from s2sgrad.errors import TransformError
from s2sgrad.runtime.provenance import is_library


class UsageError(Exception):
    """A mistake in the command, or in what it names."""


@contextlib.contextmanager
def users_code(doing: str) -> Iterator[None]:
    """What it prints stays out of our output, and what it raises is told in one line."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (TransformError, UsageError):
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{doing} raised {type(error).__name__}: {error}{_place_of(error)}") from None


def _place_of(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return ""  # its message names the line
    frames = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__")) and os.path.isfile(frame.f_code.co_filename)
    ]
    return "".join(frames[-1:])


def load(target: str) -> tuple[types.ModuleType, Callable[..., Any]]:
    where, _, name = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"expected file.py:function or package.module:function, not {target!r}")
    is_file = where.lower().endswith(".py") or any(separator in where for separator in ("/", os.sep))
    with users_code(f"importing {where}"):
        found: Any = _from_file(Path(where)) if is_file else _by_name(where)
    module = found
    for part in name.split("."):
        if not hasattr(found, part):
            similar = difflib.get_close_matches(part, dir(found), n=1)
            raise UsageError(f"{where} has no `{name}`" + "".join(f"; did you mean `{each}`?" for each in similar))
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"`{name}` is of type {type(found).__name__}, not a function")
    return module, found


def _by_name(name: str) -> types.ModuleType:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module named {name}") from None
        raise


class _FreshLoader(importlib.machinery.SourceFileLoader):
    """Cached bytecode would miss an edit made within a second of the last run."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _from_file(path: Path) -> types.ModuleType:
    """Import a file under the name by which its own program would, since an export may need to."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    path = path.resolve()
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    sys.path.insert(0, str(root))
    if packages:
        return importlib.import_module(".".join(packages if path.stem == "__init__" else [*packages, path.stem]))
    name = f"<{path.stem}>" if path.stem in sys.modules or "." in path.stem else path.stem
    spec = importlib.util.spec_from_file_location(name, path, loader=_FreshLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def example(expression: str | None, module: types.ModuleType) -> tuple[Any, ...] | None:
    """A tuple is all the arguments, and any other value is the only one."""
    if expression is None:
        return None
    with users_code("--args"):
        value = eval(compile(expression.strip(), "<--args>", "eval"), {"np": np, **vars(module)})
    return value if type(value) is tuple else (value,)
