"""Find the names that a piece of source takes from around it, and write others in their places."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

Position = tuple[int, int]
"""A line, from 1, and a column in bytes."""


class Edit(NamedTuple):
    start: Position
    stop: Position
    text: str


def start_of(node: Any) -> Position:
    return node.lineno, node.col_offset


def end_of(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset


def replacing(node: ast.AST, text: str) -> Edit:
    return Edit(start_of(node), end_of(node), text)


def edited(source: str, edits: Iterable[Edit]) -> str:
    """The source with edits that do not overlap. Its comments and layout stay."""
    content, starts = source.encode(), [0, 0]
    for line in content.split(b"\n"):
        starts.append(starts[-1] + len(line) + 1)
    parts, done = [], 0
    for start, stop, text in sorted(edits):
        parts += [content[done : starts[start[0]] + start[1]], text.encode()]
        done = starts[stop[0]] + stop[1]
    return b"".join([*parts, content[done:]]).decode()


def bound_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in the scope where it stands."""
    if isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) and node.name:
        yield node.name
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from bound_by(child)


def local_names(tree: ast.AST) -> set[str]:
    """All that is bound in any scope inside a tree, and so may hide a name of the module."""
    names = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return names.union(*(bound_by(node) for node in ast.walk(tree) if isinstance(node, (ast.stmt, ast.Name))))


def free_names(
    node: ast.AST, bound: frozenset[str] = frozenset(), in_class: frozenset[str] = frozenset()
) -> Iterator[ast.Name]:
    """Each mention of a name that no scope inside `node` binds. Annotations are left out."""
    outside: list[Any] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield from () if node.id in bound | in_class else (node,)
    elif isinstance(node, FUNCTIONS):
        outside = [*getattr(node, "decorator_list", ()), *node.args.defaults, *filter(None, node.args.kw_defaults)]
        body = node.body if isinstance(node.body, list) else [node.body]
        own = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)}.union(
            *map(bound_by, body)
        )
        own -= {name for each in body if isinstance(each, (ast.Global, ast.Nonlocal)) for name in each.names}
        for statement in body:
            yield from free_names(statement, bound | own)
    elif isinstance(node, ast.ClassDef):
        outside = [*node.decorator_list, *node.bases, *node.keywords]
        members = frozenset[str]().union(*map(bound_by, node.body))
        for statement in node.body:
            yield from free_names(statement, bound, members)
    elif isinstance(node, _COMPREHENSIONS):
        bound = bound.union(*(bound_by(each.target) for each in node.generators))
    elif isinstance(node, ast.AnnAssign):
        outside.remove(node.annotation)
    for child in outside:
        yield from free_names(child, bound, in_class)


def without_annotations(tree: ast.AST) -> Iterator[Edit]:
    """Edits that remove all annotations. Those that make the fields of a class stay, as `object`."""
    fields = {each for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for each in node.body}
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign) and (node in fields or node.value is None):
            is_shared = ast.unparse(node.annotation).startswith("ClassVar")
            yield replacing(node.annotation, '"ClassVar"' if is_shared else "object")
        elif isinstance(node, ast.AnnAssign):
            yield Edit(end_of(node.target), end_of(node.annotation), "")
        elif isinstance(node, ast.FunctionDef):
            yield from _plain_parameters(node.args)
            if node.returns is not None:
                line, column = start_of(node.returns)
                yield Edit((line, column - len(" -> ")), end_of(node.returns), "")


def _plain_parameters(parameters: ast.arguments) -> Iterator[Edit]:
    positional = [*parameters.posonlyargs, *parameters.args]
    defaults: dict[ast.arg, Any] = dict(zip(positional[::-1], parameters.defaults[::-1], strict=False))
    defaults.update(zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True))
    for arg in ast.iter_child_nodes(parameters):
        if isinstance(arg, ast.arg) and arg.annotation is not None:
            line, column = end_of(arg)
            if defaults.get(arg) is None:
                yield replacing(arg, arg.arg)
            else:
                yield Edit(start_of(arg), (line, column + len(" = ")), f"{arg.arg}=")
