"""Drop from the copied helpers what the export can never run.

Copying follows names, so it brings whole classes. A class that nothing makes keeps only its name, for `isinstance`. Any
other loses the methods that nothing mentions. What only those used goes too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from s2sgrad.export import scopes

_WORD = re.compile(r"\w+")
_FOR_USERS = ("Variable",)
"""A caller may get hold of these, and call any of their methods."""


def pruned(helpers: Sequence[str], others: Iterable[str]) -> list[str]:
    """Each helper is one statement. The `others` are the rest of the module."""
    statements = [ast.parse(text).body[0] for text in helpers]
    reach = _Reach(statements)
    for text in others:
        reach.visit(ast.parse(text))
    reach.settle()
    return [reach.text_of(*pair) for pair in zip(helpers, statements, strict=True) if pair[1] in reach.seen]


def words_in(texts: Iterable[str]) -> set[str]:
    """The names that code mentions, also in the strings that it holds."""
    reach = _Reach([])
    for text in texts:
        reach.visit(ast.parse(text))
    return reach.names


class _Reach:
    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        self._statements = statements
        self.names: set[str] = set()
        self._used: set[str] = set()
        """The names that are more than the subject of a test for a class."""
        self._attributes: set[str] = set()
        self.seen: set[ast.AST] = set()

    def visit(self, tree: ast.AST) -> None:
        nodes = list(ast.walk(tree))
        inert = {each for node in nodes for each in _tested_classes(node)}
        inert |= {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
        for node in nodes:
            if isinstance(node, ast.Name):
                self.names.add(node.id)
                self._used.update([node.id] * (node not in inert))
            elif isinstance(node, ast.Attribute):
                self._attributes.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in inert:
                for found in (self.names, self._used, self._attributes):
                    found.update(_WORD.findall(node.value))

    def settle(self) -> None:
        while fresh := [part for each in self._statements for part in self._parts(each) if part not in self.seen]:
            self.seen.update(fresh)
            for part in fresh:
                if not isinstance(part, ast.ClassDef):
                    self.visit(part)

    def _parts(self, statement: ast.stmt) -> Iterator[ast.AST]:
        """What is needed of it so far."""
        if self.names.isdisjoint(scopes.bound_by(statement)):
            return
        yield statement
        if isinstance(statement, ast.ClassDef) and (statement.name in self._used or not self._stands_alone(statement)):
            yield from (*statement.decorator_list, *statement.bases, *statement.keywords)
            yield from (member for member in statement.body if self._may_run(statement, member))

    def _stands_alone(self, cls: ast.ClassDef) -> bool:
        """Whether it has no base class, whose code might call any method."""
        return not cls.bases and not cls.keywords

    def _may_run(self, cls: ast.ClassDef, member: ast.stmt) -> bool:
        if not isinstance(member, ast.FunctionDef) or not self._stands_alone(cls) or cls.name in _FOR_USERS:
            return True
        return member.name.startswith("__") or member.name in self._attributes

    def text_of(self, text: str, statement: ast.stmt) -> str:
        if not isinstance(statement, ast.ClassDef):
            return text
        if self.seen.isdisjoint(statement.body):
            return f'class {statement.name}:\n    """Nothing here makes one."""'
        lines: list[str | None] = list(text.split("\n"))
        for member in (each for each in statement.body if each not in self.seen):
            assert isinstance(member, ast.FunctionDef) and member.end_lineno is not None
            first = min([member.lineno, *(each.lineno for each in member.decorator_list)]) - 1
            first -= not (lines[first - 1] or "").strip()
            lines[first : member.end_lineno] = [None] * (member.end_lineno - first)
        return "\n".join(line for line in lines if line is not None)


def _tested_classes(node: ast.AST) -> Sequence[ast.AST]:
    match node:
        case ast.Call(ast.Name("isinstance"), [_, classes]):
            return classes.elts if isinstance(classes, ast.Tuple) else [classes]
        case ast.Compare(_, [ast.Is() | ast.IsNot()], [cls]):
            return [cls]
    return ()
