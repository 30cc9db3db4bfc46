"""Decide whether a piece of syntax is what a code object was compiled from, by compiling it again."""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, SimpleNamespace
from typing import Any

from s2sgrad.runtime.locks import fork_safe_lock

_SCRATCH_FILE = "<s2sgrad source check>"
_SCRATCH_NAME = "<twin>"
_HIDDEN_SCOPES = ("<listcomp>", "<setcomp>", "<dictcomp>", "<generic parameters of ", "__annotate__")
_KIND_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_compiler_lock = fork_safe_lock()


@dataclass(frozen=True)
class Site:
    """A function, lambda or generator expression in a file, with what its surroundings tell the compiler."""

    node: Any
    owner: str
    """The name of the innermost class around it, or nothing."""
    imports: tuple[frozenset[str], ...]
    """The sets of names that CPython may have known as imported: it compiles `np.f(x)` differently for those."""
    text: bytes
    """The whole file."""


def parse(text: str) -> ast.Module:
    with _quietly():
        return ast.parse(text, _SCRATCH_FILE)


def first_line(node: Any) -> int:
    """The `co_firstlineno` of a node, which counts its decorators."""
    decorators = getattr(node, "decorator_list", None)
    return int((decorators[0] if decorators else node).lineno)


def inner_codes(code: CodeType) -> Iterator[CodeType]:
    """The code of the definitions written directly in `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from inner_codes(constant) if constant.co_name.startswith(_HIDDEN_SCOPES) else [constant]


def best_match(pairs: Iterable[tuple[Site, CodeType]]) -> tuple[Site, CodeType, CodeType] | None:
    """A site that compiles to the code paired with it, that code, and its newly compiled twin.

    The first pair whose columns agree too wins, which tells apart equal lambdas on one line.
    """
    best = None
    for site, code in pairs:
        twin = _twin(site, code)
        if twin is not None:
            if twin.co_linetable == code.co_linetable:
                return site, code, twin
            best = best or (site, code, twin)
    return best


def _twin(site: Site, code: CodeType) -> CodeType | None:
    """The site compiled on its own, starting at the line of `code`, if it then does the same as `code`."""
    shift = code.co_firstlineno - first_line(site.node)
    rewritten = _mentions(code, "@pytest_ar")
    for imports in site.imports:
        node = ast.increment_lineno(copy.deepcopy(site.node), shift) if shift or rewritten else copy.copy(site.node)
        module = _surround(node, code, site.owner, imports)
        flags = code.co_flags & __future__.annotations.compiler_flag
        try:
            with _quietly():
                if rewritten:
                    _rewrite_asserts(module, site.text, code)
                scope = compile(module, _SCRATCH_FILE, "exec", flags, dont_inherit=True)
        except (SyntaxError, KeyError):  # pytest looks up the text of an `assert` by line, which may have moved.
            return None
        for _ in range(2 if site.owner else 1):
            (scope,) = inner_codes(scope)
        # Defaults and decorators are compiled before a function, but the iterable after a generator expression.
        twin = list(inner_codes(scope))[0 if isinstance(node, ast.GeneratorExp) else -1]
        if _behaviour(twin) == _behaviour(code):
            return twin
    return None


def _surround(node: Any, code: CodeType, owner: str, imports: frozenset[str]) -> ast.Module:
    """The smallest module in which the names of `node` resolve as they do in `code`."""
    at: dict[str, Any] = {"lineno": 1, "col_offset": 0}
    module: Any = ast.parse("class Owner:\n async def scope(): pass")
    outer = module.body[0]
    scope = outer.body[0]
    scope.args.args = [ast.arg(name, **at) for name in code.co_freevars]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node.name = _SCRATCH_NAME  # Under its own name, a recursive function would close over itself.
        scope.body = [node]
    else:
        targets = [name for name in code.co_names if name not in code.co_freevars]  # Of any `:=` at module level.
        scope.body = [ast.Global([_SCRATCH_NAME, *targets], **at), ast.Expr(node, **at)]
    outer.name = owner
    aliases = [ast.alias(name, **at) for name in (_SCRATCH_FILE, *imports)]
    module.body = [ast.Import(aliases, **at), outer if owner else scope]
    return ast.Module(module.body, [])


def _mentions(code: CodeType, name: str) -> bool:
    return name in code.co_names or any(_mentions(inner, name) for inner in inner_codes(code))


def _rewrite_asserts(module: ast.Module, text: bytes, code: CodeType) -> None:
    """Do to the `assert` statements what pytest did, so that an edit to one of them is caught too."""
    if pytest := sys.modules.get("_pytest.assertion.rewrite"):
        options = {"enable_assertion_pass_hook": _mentions(code, "_call_assertion_pass")}
        pytest.rewrite_asserts(module, text, code.co_filename, SimpleNamespace(getini=options.get))


def _behaviour(value: object) -> object:
    """What a code object or constant does, apart from where it stands. Unlike `==`, it tells 1 from 1.0."""
    if isinstance(value, CodeType):
        is_class = not value.co_flags & inspect.CO_OPTIMIZED
        return (
            (value.co_code, value.co_exceptiontable, value.co_flags & _KIND_FLAGS),
            (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
            (value.co_names, value.co_varnames, value.co_cellvars, value.co_freevars),
            [_behaviour(c) for c in value.co_consts if not (is_class and c == value.co_qualname)],
        )
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_behaviour, value))
    return type(value), repr(value) if isinstance(value, float | complex | slice) else value


@contextmanager
def _quietly() -> Iterator[None]:
    """Python gave its warnings about this text when it first compiled it."""
    with _compiler_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=_SCRATCH_FILE)
        yield
