"""The syntax trees of kernels and routines, with what their free names stand for."""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
import types
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Source:
    tree: ast.FunctionDef
    names: Mapping[str, Any]
    is_separate: bool = False


def source_of(routine: Source | types.FunctionType) -> Source:
    return routine if isinstance(routine, Source) else _read(routine)


@functools.cache
def _read(function: types.FunctionType) -> Source:
    code = function.__code__
    tree = _definitions(_text_of(code.co_filename))[code.co_firstlineno]
    return Source(tree, ChainMap(function.__globals__, vars(builtins)), "is_separate" in vars(function))


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


@functools.cache
def _definitions(text: str) -> dict[int, ast.FunctionDef]:
    """The functions of a module, by their first lines."""
    found = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return {min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in found}


def assigned_in(statement: ast.AST) -> tuple[str, ...]:
    """The names that a statement may bind, in order."""
    if "assigned" not in vars(statement):
        targets = [*getattr(statement, "targets", ()), *filter(None, [getattr(statement, "target", None)])]
        names = [name for target in targets for name in _bound_by(target)]
        inner = (each for part in ("body", "handlers", "orelse") for each in getattr(statement, part, ()))
        names += [name for each in inner for name in assigned_in(each)]
        vars(statement)["assigned"] = tuple(dict.fromkeys(names))
    assigned: tuple[str, ...] = vars(statement)["assigned"]
    return assigned


def _bound_by(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple):
        return [name for item in target.elts for name in _bound_by(item)]
    return [target.id] if isinstance(target, ast.Name) else []


def read_in(statement: ast.AST) -> list[str]:
    return list(dict.fromkeys(node.id for node in ast.walk(statement) if isinstance(node, ast.Name)))
