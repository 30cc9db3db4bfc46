"""Read a guard as a list of conditions, and pick those that an export must check.

A guard also watches the user's code, so as to compile again when that changes. An export has the code built in, and
keeps only what the guard asks of the arguments and of the data that it still reads.

In the trees here, an `ast.Constant` may hold any object.
"""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.driver.guards import Agreement
from s2sgrad.export.places import module_of
from s2sgrad.export.values import Values
from s2sgrad.runtime.provenance import is_ours
from s2sgrad.specialize.exposure import OutOfReach
from s2sgrad.specialize.signature import ABSENT, class_attribute


class Argument(ast.Name):
    """A parameter of the function that makes the check."""


def tree_of(check: Any, arguments: Sequence[ast.expr]) -> ast.expr:
    """With its temporaries and the guards of inner derivatives written out. Equal subjects are the same node."""
    if isinstance(check, Agreement):
        arguments = [*arguments, *map(ast.Constant, check.defaults)]
        trees = [(tree_of(each, arguments), answer) for each, answer in check.answers]
        return ast.BoolOp(ast.And(), [tree if answer else ast.UnaryOp(ast.Not(), tree) for tree, answer in trees])
    scope: dict[str, ast.expr] = {name: ast.Constant(value) for name, value in check.__globals__.items()}
    scope.update({f"a{position}": argument for position, argument in enumerate(arguments)})
    tree: ast.expr = _Expander(scope).visit(ast.parse(check.expression, mode="eval").body)
    return tree


class _Expander(ast.NodeTransformer):
    def __init__(self, scope: dict[str, ast.expr]) -> None:
        self._scope = scope

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._scope.setdefault(node.id, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not isinstance(node.left, ast.NamedExpr):
            return self.generic_visit(node)
        self._scope[node.left.target.id] = self.visit(node.left.value)
        return ast.Constant(True)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee = getattr(node.func, "value", None)
        is_guard = isinstance(callee, Agreement) or (
            isinstance(callee, types.FunctionType) and hasattr(callee, "expression")
        )
        return tree_of(callee, node.args) if is_guard else node


def conjuncts(test: ast.expr) -> Iterator[ast.expr]:
    match test:
        case ast.BoolOp(op=ast.And(), values=parts):
            for part in parts:
                yield from conjuncts(part)
        case ast.Constant(value=True):
            pass
        case _:
            yield test


def must_be_checked(test: ast.expr, values: Values) -> bool:
    """Whether it is about an argument, or about data that may differ from one call of the export to the next."""
    nodes = list(ast.walk(test))
    if any(map(_watches_code, nodes)):
        return False
    if any(isinstance(node, Argument) for node in nodes):
        return True
    objects: list[Any] = [node.value for node in nodes if isinstance(node, ast.Constant)]
    for home, name, value in filter(None, map(variable_read_by, nodes)):
        is_shared = module_of(home) is not None if isinstance(home, dict) else values.is_live(home)
        is_code = isinstance(value, types.ModuleType) or (callable(value) and any(each is value for each in objects))
        if is_code or value is ABSENT or any(_is_users_code(each) for each in objects if each is not home):
            return False
        if not is_shared:
            values.frozen[name] = None
        return is_shared or values.are_written
    if any(each is class_attribute for each in objects):
        return False
    data = list(filter(_is_mutable_data, objects))
    may_change = values.are_written or all(map(values.is_live, data))
    return bool(data) and may_change and not any(map(_is_users_code, objects))


def _watches_code(node: ast.AST) -> bool:
    """Whether it asks what unseen code can reach, or for an entry of a library's module or of a function's defaults."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=dict()), attr="get"), args=[_]):
            return True
    return isinstance(node, ast.Constant) and isinstance(node.value, OutOfReach)


def variable_read_by(node: ast.AST) -> tuple[Any, str, Any] | None:
    """The home, name and present value of a global, or of an attribute of a module or class."""
    match node:
        case ast.Call(
            func=ast.Attribute(value=ast.Constant(value=dict(home)), attr="get"),
            args=[ast.Constant(value=str(name)), _],
        ):
            return home, name, home.get(name, ABSENT)
        case ast.Call(func=ast.Name(id="getattr"), args=[ast.Constant(value=holder), ast.Constant(value=str(name)), _]):
            return holder, name, getattr(holder, name, ABSENT)
    return None


def _is_mutable_data(value: Any) -> bool:
    """Such as the object whose method is differentiated, or a default that is an array."""
    if isinstance(value, (type, types.FunctionType, types.ModuleType, np.dtype, str, int, tuple, frozenset)):
        return False
    return value is not None and value is not ABSENT and not is_ours(type(value).__module__)


def _is_users_code(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return not is_ours(value.__module__)
    return isinstance(value, types.CodeType) or (type(value) is dict and "__builtins__" in value)
