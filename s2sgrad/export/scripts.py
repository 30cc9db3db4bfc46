"""Send the derivative of a function of a script or a notebook to a process that has neither.

Dask and its like send such a function as bytecode, with cloudpickle. A derivative needs the source as well.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

_NEEDED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.Import, ast.ImportFrom)
_packing = threading.local()


def sources(function: Any) -> dict[str, str]:
    """The definitions of the script or of each notebook cell, by file name. Arguments may bring any of them in."""
    namespace = getattr(function, "__globals__", {})
    files = {each.__code__.co_filename for each in _functions([function, *namespace.values()])}
    return {file: text for file in sorted(files) if (text := _definitions("".join(linecache.getlines(file))))}


def _functions(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, type) and value.__module__ == "__main__":
            members = [getattr(member, "fget", member) for member in vars(value).values()]
            yield from _functions([member for member in members if not isinstance(member, type)])
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            yield from _functions([value.__func__ if isinstance(value, (staticmethod, classmethod)) else wrapped])
        if inspect.isfunction(value) and value.__globals__.get("__name__") == "__main__":
            yield value


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> str:
    """The statements that define functions or import, on their own lines. The rest is nobody else's business."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return ""
    kept: set[int] = set()
    for statement in statements:
        if any(isinstance(node, _NEEDED) for node in ast.walk(statement)):
            first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
            kept.update(range(first, (statement.end_lineno or first) + 1))
    return "\n".join(line if number in kept else "" for number, line in enumerate(text.split("\n"), 1))


def receive(texts: Mapping[str, str]) -> None:
    """The front end checks any text against the code that it is for, so a wrong one does no harm."""
    for file, text in texts.items():
        if not linecache.getlines(file):
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file


def by_value(name: str, value: Any) -> bytes | None:
    """As cloudpickle has it, if the program uses that. `None` too for a value that is met again inside itself."""
    cloudpickle, busy = sys.modules.get("cloudpickle"), vars(_packing)
    if cloudpickle is None or name in busy:
        return None
    busy[name] = True
    try:
        with contextlib.suppress(Exception):  # a global may hold anything, and the name may be all that is needed
            return bytes(cloudpickle.dumps(value))
        return None
    finally:
        del busy[name]
