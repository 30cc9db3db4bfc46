"""Turn a listing into a function that tracebacks and debuggers can show."""

from __future__ import annotations

import ast
import itertools
import linecache
import re
import types
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from s2sgrad.backends.python import expressions
from s2sgrad.backends.python.layout import WIDTH, wrapped
from s2sgrad.backends.python.references import import_lines
from s2sgrad.backends.python.statements import Line, Listing
from s2sgrad.errors import GENERATED, ORIGINS, Origin

_serial = itertools.count(1)
_lines: dict[str, list[Line]] = {}


def lines_of(listing: Listing, preamble: list[Line]) -> list[Line]:
    header = [Line(text) for text in import_lines(listing.references.imports)]
    lines = [*header, *[Line("")] * (2 if header else 0), *preamble, *listing.lines]
    return [part for line in lines for part in _wrapped(line)]


def _wrapped(line: Line) -> list[Line]:
    return [line] if len(line.text) <= WIDTH else [replace(line, text=text) for text in wrapped(line.text)]


def text_of(lines: list[Line]) -> str:
    return "".join(f"{line.text}\n" for line in lines)


def link(listing: Listing, lines: list[Line]) -> Callable[..., Any]:
    """The function runs in the user's globals, and finds all else in its closure: the user's own cells among them."""
    file, text = f"{GENERATED}{listing.name} #{next(_serial)}>", text_of(lines)
    cells = listing.references.cells
    outer: Any = ast.parse(f"def _({', '.join(cells)}): pass")
    outer.body[0].body = [ast.parse(text, file).body[-1]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # a folded constant may stand where a literal looks like a slip
        code = compile(outer, file, "exec", dont_inherit=True)
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    code = code.replace(co_qualname=listing.name)
    function = types.FunctionType(
        code, listing.references.namespace, closure=tuple(cells[name] for name in code.co_freevars)
    )
    vars(function)["listing"] = listing
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    ORIGINS[file] = [line.origin for line in lines]
    _lines[file] = lines
    weakref.finalize(code, _forget, file)
    return function


def listing_of(value: Any) -> Listing | None:
    """The text of a function that `link` made."""
    listing = vars(value).get("listing") if isinstance(value, types.FunctionType) else None
    return listing if isinstance(listing, Listing) else None


def _forget(file: str) -> None:
    linecache.cache.pop(file, None)
    ORIGINS.pop(file, None)
    _lines.pop(file, None)


def origin_of(traceback: types.TracebackType | None) -> Origin | None:
    """The user's expression behind the innermost frame of generated code."""
    found = None
    while traceback is not None:
        if (lines := _lines.get(traceback.tb_frame.f_code.co_filename)) is not None:
            found = _origin_of_instruction(traceback, lines) or lines[traceback.tb_lineno - 1].origin or found
        traceback = traceback.tb_next
    return found


def _origin_of_instruction(traceback: types.TracebackType, lines: list[Line]) -> Origin | None:
    positions = traceback.tb_frame.f_code.co_positions()
    first, last, start, stop = next(itertools.islice(positions, traceback.tb_lasti // 2, None))
    if first is None or last is None or stop is None:
        return None
    rows = [line.text.encode() for line in lines[first - 1 : last]]
    failed = _squeezed(b"".join([*rows[:-1], rows[-1][:stop]])[start:].decode(errors="replace"))
    parts = lines[first - 1].parts()
    return next((origin for node, origin in parts if _squeezed(expressions.text_of(node)) == failed), None)


def _squeezed(expression: str) -> str:
    return re.sub(r"[\s()]", "", expression)
