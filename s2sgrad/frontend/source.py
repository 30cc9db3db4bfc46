"""Find the syntax tree that a code object was compiled from."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import decode_source
from itertools import chain, pairwise
from pathlib import Path
from types import CodeType
from typing import Any

import gast

from s2sgrad.errors import GENERATED, Span, is_installed_file
from s2sgrad.frontend.staleness import Site, best_match, first_line, inner_codes, parse
from s2sgrad.runtime.locks import fork_safe_lock

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ANONYMOUS = {"Lambda": "<lambda>", "GeneratorExp": "<genexpr>"}
_LONG_FILE = 400
_FRAMES_TO_SPARE = 64
_BLOCK_BREAK = re.compile(r"\n\n(?=\S)")
_IMPORT_LINE = re.compile(r"\n(?:import |from \S+ import )(?:\([^)]*\)|.*)")


class SourceUnavailable(Exception):
    """There is no text for a function, or none that matches the code that runs."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.problem = problem
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.problem}\n{self.advice}"


@dataclass(frozen=True, eq=False)
class Definition:
    """A code object and its `gast` tree.

    The parameters and the body are checked against the code. Defaults, annotations and decorators are no part of
    a code object, so read those from the function and not from `node`.
    """

    code: CodeType
    node: Any
    private_prefix: str
    _found: _Found = field(repr=False)

    def span(self, node: Any) -> Span:
        """Where a node stands. One that runs over several lines is marked to the end of the first."""
        line, start, last_line, end = _extent(node) or self._found.extent
        encoded, text = self._found.file.lines[line - 1], self._found.file.decoded[line - 1]
        end = end if last_line == line else len(encoded.rstrip())
        if len(text) != len(encoded):
            start, end = len(_decode(encoded[:start])), len(_decode(encoded[:end]))
        return Span(self.code.co_filename, line, self.code.co_name, text, start, end)

    def text(self, node: Any) -> str:
        """The source of a node on one line, without its comments."""
        line, start, last_line, end = _extent(node) or self._found.extent
        lines = self._found.file.lines[line - 1 : last_line]
        lines[-1] = lines[-1][:end]
        return _STRING_OR_GAP.sub(_collapse, _decode(b"\n".join(lines)[start:]))

    def nested_code(self, node: Any) -> CodeType | None:
        """The code of a function, class, lambda or generator expression written directly in this definition."""
        name, line = _code_name(node), first_line(node)
        codes = [code for start, code in self._found.inner if start == line and code.co_name == name]
        if name in _ANONYMOUS.values() and len(sites := self._found.file.sites(name, line)) > 1:
            pairs = [(site, code) for site in sites if _extent(site.node) == _extent(node) for code in codes]
            match = best_match(pairs)
            return match[1] if match else None
        return codes[0] if codes else None

    def annotating_code(self, node: Any) -> CodeType | None:
        """From Python 3.14, a function in this one has code that evaluates its annotations on demand."""
        own, codes = self.nested_code(node), [each for each in self.code.co_consts if isinstance(each, CodeType)]
        before = next((first for first, second in pairwise(codes) if second is own), None)
        return before if before is not None and before.co_name == "__annotate__" else None


def find_definition(code: CodeType, namespace: Mapping[str, Any]) -> Definition:
    """The definition of `code`, whose globals are `namespace`. Raises `SourceUnavailable`."""
    key = id(code)
    if (found := _found.get(key)) is None:
        with _room_for_long_expressions():
            found = _search(code, namespace)
    with _cache_lock:
        if key not in _found:
            _found[key] = found
            weakref.finalize(code, _found.pop, key, None)
        found = _found[key]
        return _definitions.setdefault(key, Definition(code, found.node, found.private_prefix, found))


def locate(code: CodeType) -> Span:
    """The first line of a function, with its text if that can be found and is not stale."""
    try:
        definition = find_definition(code, {})
    except (SourceUnavailable, RecursionError):
        return Span(code.co_filename, code.co_firstlineno, code.co_name)
    return definition.span(definition.node)


@dataclass(frozen=True)
class _Found:
    """A definition without its code object, so that caching it does not keep the code alive."""

    file: _File
    node: Any
    extent: tuple[int, int, int, int]
    private_prefix: str
    inner: list[tuple[int, CodeType]]
    """The code of each nested definition, with its first line in `file`."""


# By `id`, because code objects from different files can be equal.
_found: dict[int, _Found] = {}
_definitions: weakref.WeakValueDictionary[int, Definition] = weakref.WeakValueDictionary()
_cache_lock = fork_safe_lock()

RECEIVED: dict[str, None] = {}
"""Texts that came in pickles, for functions that were sent from another process as bytecode."""


@contextmanager
def _room_for_long_expressions() -> Iterator[None]:
    """The tree of a sum is as deep as it has terms, and what copies, converts and compiles trees is recursive.

    Python compiles a few times as many terms as its recursion limit, and copying takes several frames for each.
    """
    with _cache_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(min(_FRAMES_TO_SPARE * limit, 2**31 - 1))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def _search(code: CodeType, namespace: Mapping[str, Any]) -> _Found:
    has_text = False
    for text in chain(_texts(code, namespace), reversed(list(RECEIVED))):
        has_text |= text not in RECEIVED
        is_long = text.count("\n") > _LONG_FILE and not code.co_filename.startswith((_PACKAGE, GENERATED))
        for file in map(_parse_file, [_excerpt(text, code.co_firstlineno), text] if is_long else [text]):
            if file and (found := file.find(code)):
                return found
    name, filename = code.co_name, code.co_filename
    if filename.startswith("<"):
        raise SourceUnavailable(
            f"the source of `{name}` was not kept",
            "Python keeps no text for code from `exec`, `eval` or standard input, nor, before 3.13, from `python -c` "
            "or the interactive prompt. Define the function in a file, in IPython or in a notebook.",
        )
    if has_text and is_installed_file(filename):
        raise SourceUnavailable(
            f"the source of `{name}` is not in the file that it names",
            "Its package generated it, or has been upgraded since it was imported. After an upgrade, restart Python. "
            "Otherwise give the function that you call a rule with numerical_gradient(...).",
        )
    if has_text:
        raise SourceUnavailable(
            f"the source of `{name}` has changed since it was imported",
            "The file no longer matches the code that is running. Reload the module with `importlib.reload`, or "
            "restart Python. If an import hook rewrites this module, turn it off there.",
        )
    raise SourceUnavailable(
        f"the source file of `{name}` cannot be read",
        f"Compiled code, such as a .pyc file, is not enough. Restore {filename}, or install the package with its "
        ".py files.",
    )


def _texts(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[str]:
    """Every text that may hold the source of `code`, the freshest first. None of them is trusted."""
    filename = code.co_filename
    readers: list[Callable[[], str]] = []
    if not filename.startswith("<") or filename.startswith(
        ("<frozen ", "<dynamic-code>")
    ):  # The second is cloudpickle's.
        readers += [
            lambda: decode_source(Path(filename).read_bytes()),
            lambda: decode_source(namespace["__spec__"].loader.get_data(filename)),
            lambda: namespace["__spec__"].loader.get_source(namespace["__spec__"].name),
            lambda: decode_source(Path(namespace["__file__"]).read_bytes()),
        ]
    readers += [
        lambda: _join(linecache.getlines(filename)),
        lambda: _join(vars(linecache)["_getlines_from_code"](code)),  # The prompt and `-c`, in later 3.13 and on.
    ]
    for read in readers:
        text = ""
        with suppress(Exception):  # A loader may lack the method, or fail in a way of its own.
            text = read()
        if text:
            yield text
    if filename.startswith("<timed "):
        yield from _timed_texts(namespace)


def _join(lines: Iterable[str]) -> str:
    return "".join(line if line.endswith("\n") else line + "\n" for line in lines)


def _timed_texts(namespace: Mapping[str, Any]) -> Iterator[str]:
    """The code given to `%time` and `%%time`, which IPython keeps only as strings in its history."""
    for cell in reversed(namespace.get("_ih", ())):
        if "_magic('time'" in cell:
            with suppress(SyntaxError):
                for node in ast.walk(parse(cell)):
                    match node:
                        case ast.Call(args=[ast.Constant("time"), *_, ast.Constant(str(body))]):
                            yield namespace["get_ipython"]().transform_cell(body)


def _excerpt(text: str, line: int) -> str:
    """A guess at the top-level block around `line`, on its own lines, followed by the imports of the file.

    Parsing thousands of lines would take most of the decorator's time. A wrong guess fails the check like stale text.
    """
    above = 0
    for block in _BLOCK_BREAK.split(text):
        height = block.count("\n") + 2
        if above + height >= line:
            return "\n" * above + block + "".join(_IMPORT_LINE.findall("\n" + text))
        above += height
    return ""


@lru_cache(maxsize=64)
def _parse_file(text: str) -> _File | None:
    try:
        return _File(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    except (SyntaxError, ValueError):
        return None


class _File:
    """A parsed text. Its lines are bytes because the columns of `ast` count bytes."""

    def __init__(self, text: str) -> None:
        self._text = text.encode()
        self.lines = self._text.split(b"\n")
        self.decoded = text.split("\n")
        self._statements = [(statement, frozenset(_imports(statement))) for statement in parse(text).body]
        self._imports = frozenset(name for _, names in self._statements for name in names)

    def find(self, code: CodeType) -> _Found | None:
        """Look for `code` on its own line, and then, in case an edit moved it, at the nearest place that fits."""
        line = code.co_firstlineno
        sites = self.sites(code.co_name, line)
        if len(sites) == 1 and code.co_filename.startswith((_PACKAGE, GENERATED)):
            return self._describe(sites[0], code, code)
        match = best_match((site, code) for site in sites)
        if match is None:
            sites = sorted(self.sites(code.co_name), key=lambda site: abs(first_line(site.node) - line))
            match = best_match((site, code) for site in sites)
        return self._describe(*match) if match else None

    def sites(self, name: str, line: int | None = None) -> list[Site]:
        """The functions whose code would be called `name`: all of them, or those that start on `line`."""

        def reaches(node: Any) -> bool:
            return line is None or not hasattr(node, "lineno") or first_line(node) <= line <= node.end_lineno

        sites = []
        for statement, own_imports in self._statements:
            pending: list[tuple[ast.AST, str]] = [(statement, "")] if reaches(statement) else []
            while pending:
                node, owner = pending.pop()
                is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp)
                if is_function and _code_name(node) == name and line in (None, first_line(node)):
                    # A module is compiled whole, but a notebook cell one statement at a time.
                    sites.append(Site(node, owner, (self._imports, own_imports), self._text))
                for child in filter(reaches, ast.iter_child_nodes(node)):
                    is_member = isinstance(child, ast.stmt)
                    pending.append((child, node.name if isinstance(node, ast.ClassDef) and is_member else owner))
        return sites

    def _describe(self, site: Site, code: CodeType, twin: CodeType) -> _Found:
        node, owner = site.node, site.owner.lstrip("_")
        shift = first_line(node) - twin.co_firstlineno
        lines = [inner.co_firstlineno + shift for inner in inner_codes(twin)]
        extent = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        inner = list(zip(lines, inner_codes(code), strict=True))
        return _Found(self, gast.ast_to_gast(node), extent, owner and f"_{owner}", inner)


def _imports(node: ast.AST) -> Iterator[str]:
    """The names that a top-level statement imports into its module."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names if alias.name != "*")
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _code_name(node: Any) -> str:
    return _ANONYMOUS.get(type(node).__name__) or str(node.name)


def _extent(node: Any) -> tuple[int, int, int, int] | None:
    """The first line and byte of a node, and its last. One with no position, such as `arguments`, covers its parts."""
    if getattr(node, "end_lineno", None) is not None:
        return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
    parts = [extent for extent in map(_extent, gast.iter_child_nodes(node)) if extent]
    return (*min(part[:2] for part in parts), *max(part[2:] for part in parts)) if parts else None


def _decode(text: bytes) -> str:
    return text.decode(errors="ignore")  # Inside an f-string, 3.11 can give a column that splits a character.


_STRING_OR_GAP = re.compile(
    r"""
      (?P<string>
          (?P<triple>'{3}|"{3}) (?:\\.|[^\\])*? (?P=triple)
        | \b(?i:[ft]r?|r[ft]) (?P<outer>['"])(?!(?P=outer){2}) (?:\\.|\{\{|\{[^{}\n]*\}|[^\\])*? (?P=outer)
        | (?P<quote>['"]) (?:\\.|[^\\])*? (?P=quote)
      )
    | (?:[ \t\f\n]|\\\n|\#[^\n]*)+
    """,
    re.VERBOSE | re.DOTALL,
)


def _collapse(match: re.Match[str]) -> str:
    if match["string"]:
        return match[0].replace("\\\n", "").replace("\n", "\\n")
    before, after = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    return "" if "\n" in match[0] and (before in "([{" or after in ")]}") else " "
