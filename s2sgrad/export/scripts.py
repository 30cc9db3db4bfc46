"""Send the derivative of a function of a script or a notebook to a process that has neither.

Dask and its like send such a function as bytecode, with cloudpickle, and so too a local function or a lambda.
A derivative needs the source as well.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from s2sgrad.frontend.source import RECEIVED

_NEEDED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.Import, ast.ImportFrom)
_packing = threading.local()


def sources(function: Any) -> list[str]:
    """The definitions in the function's file, or in each cell of its notebook. Arguments may bring any of them in."""
    namespace = function.__globals__
    found = _functions([function, *namespace.values()], namespace.get("__name__"))
    texts = ["".join(linecache.getlines(file)) for file in sorted({each.__code__.co_filename for each in found})]
    passed_on = list(RECEIVED) if not all(texts) else []
    return [*filter(None, map(_definitions, texts)), *passed_on]


def _functions(values: Iterable[Any], module: str) -> Iterator[Any]:
    for value in values:
        if isinstance(value, type) and value.__module__ == module:
            members = [getattr(member, "fget", member) for member in vars(value).values()]
            yield from _functions((member for member in members if not isinstance(member, type)), module)
        elif isinstance(value, (staticmethod, classmethod)):
            yield from _functions([value.__func__], module)
        elif callable(value) and callable(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            yield from _functions([wrapped], module)
        if inspect.isfunction(value) and value.__globals__.get("__name__") == module:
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


def by_value(name: str, value: Any) -> bytes | None:
    """The value as cloudpickle stores it, if the program uses that.

    `None` too for a value that is met again inside itself.
    """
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
