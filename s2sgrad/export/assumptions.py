"""Write the conditions of a guard so that a person can read them."""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

import numpy as np

from s2sgrad.backends.python.expressions import literal
from s2sgrad.backends.python.names import is_name
from s2sgrad.export import conditions, places
from s2sgrad.export.values import Values, refuse_state
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.signature import ABSENT, part


@dataclass
class Assumption:
    """A condition. One on the class of a value also has the `subject`, and for an array its `dtype` and `shape`."""

    test: str
    subject: str = ""
    cls: Any = None
    dtype: str = ""
    shape: list[int | str] = field(default_factory=list)


class Translator:
    def __init__(self, values: Values, passed: Sequence[str], hidden: Iterable[str] = (), *, exact: bool) -> None:
        """`passed` names the guard's arguments. `exact`: a missing key makes a condition false, and does not raise."""
        self._values, self._hidden, self._exact = values, {*passed, *hidden}, exact
        self._arguments = [conditions.Argument(name) for name in passed]

    def assumptions(self, guard: Any) -> list[Assumption]:
        tests = conditions.conjuncts(conditions.tree_of(guard, self._arguments))
        found = self._gathered(test for test in tests if conditions.must_be_checked(test, self._values))
        return list({assumption.test: assumption for assumption in found}.values())

    def shared_variables(self, guard: Any) -> list[str]:
        """The user's globals that hold data, and that the export reads on each call."""
        tests = conditions.conjuncts(conditions.tree_of(guard, self._arguments))
        nodes = [node for test in tests if conditions.must_be_checked(test, self._values) for node in ast.walk(test)]
        return list(dict.fromkeys(self._written(node) for node in nodes if conditions.variable_read_by(node)))

    def expression(self, check: Any) -> str:
        return self._written(conditions.tree_of(check, self._arguments))

    def array_arguments(self, assumption: Assumption) -> str:
        return f"{literal(assumption.dtype)}, {self.spell(tuple(assumption.shape))}"

    def support(self, name: str) -> str:
        return self._visible(self._values.helpers.support(name))

    def spell(self, value: Any) -> str:
        refuse_state(value)
        return self._visible(self._values.spell(value, type(value).__name__.lower()))

    def _visible(self, expression: str) -> str:
        return self._values.module.visible(expression, self._hidden)

    def _gathered(self, tests: Iterable[ast.expr]) -> Iterator[Assumption]:
        """All that is asked of one array becomes one assumption."""
        for _, group in groupby(tests, _subject):
            others = list(group)
            match first := others[0]:
                case ast.Compare(
                    left=ast.Call(func=ast.Name(id="type"), args=[value]), comparators=[ast.Constant(cls)]
                ) if not _is_hidden(cls):
                    found = Assumption(self._written(first), self._written(value), cls)
                    others = [test for test in others[1:] if not (found.cls is np.ndarray and _absorb(test, found))]
                    if found.dtype:
                        found.test = f"{self.support('is_array')}({found.subject}, {self.array_arguments(found)})"
                    yield found
            yield from (Assumption(self._written(test)) for test in others)

    def _written(self, node: ast.AST) -> str:
        return ast.unparse(self._plain(node))

    def _plain(self, node: Any) -> Any:
        """A copy of a tree, in which the objects are names."""
        if isinstance(node, list):
            return list(map(self._plain, node))
        if not isinstance(node, ast.AST):
            return node
        if (text := self._special(node)) is not None:
            return ast.Name(text)
        twin = copy.copy(node)
        for name, child in ast.iter_fields(node):
            setattr(twin, name, self._plain(child))
        return twin

    def _special(self, node: ast.AST) -> str | None:
        if (variable := conditions.variable_read_by(node)) is not None and variable[2] is not ABSENT:
            home, name, _ = variable
            return (
                self._values.variable(home, name, self._hidden) if type(home) is dict else f"{self.spell(home)}.{name}"
            )
        match node:
            case ast.Compare(left=ast.Call(func=ast.Name(id="type")), comparators=[ast.Constant(cls)]) if _is_hidden(
                cls
            ):
                return f"{self._written(node.left)}.__qualname__ == {self.spell(cast('type', cls).__qualname__)}"
            case ast.Constant(value=value):
                return self.spell(value)
            case ast.Name(id=name):
                return name if isinstance(node, conditions.Argument) else self._visible(name)
            case ast.BoolOp(op=ast.And()):
                tests = [each.test for each in self._gathered(conditions.conjuncts(node))]
                return conjunction(tests) if len(tests) < 2 else f"({conjunction(tests)})"
            case ast.Call(func=function, args=[ast.GeneratorExp() as items]):
                return self._written(function) + self._written(items)
            case ast.Compare(comparators=[ast.Constant(value)]) if value is ABSENT and not self._exact:
                return Translator(self._values, (), self._hidden, exact=True)._written(node)
            case ast.Call(func=ast.Constant(callee), args=[holder, ast.Constant(key)]) if id(callee) == id(part):
                return self._part(holder, key)
        return None

    def _part(self, holder: ast.expr, key: Any) -> str | None:
        if isinstance(holder, ast.Constant) and isinstance(holder.value, types.CellType):
            return self._values.variable(holder.value, "", self._hidden)
        if self._exact or (type(key) is Field and not is_name(str(key))):
            return None
        return self._written(holder) + (f".{key}" if type(key) is Field else f"[{self.spell(key)}]")


def conjunction(tests: Iterable[str]) -> str:
    return " and ".join(f"({test})" if " or " in test else test for test in tests) or "True"


def _is_hidden(cls: Any) -> bool:
    """A class written in C, such as that of a list's iterator, which no module offers."""
    return isinstance(cls, type) and cls.__module__ == "builtins" and places.address_of(cls) is None


def _subject(test: ast.expr) -> ast.expr:
    """What a test is about: `x`, in `type(x) is c`, `x.ndim == 1`, `len(x) > 1` and `x.shape[0] > 1`."""
    match test.values[0] if isinstance(test, ast.BoolOp) else test:
        case ast.Compare(
            left=ast.Call(args=[value]) | ast.Attribute(value=value) | ast.Subscript(value=ast.Attribute(value=value))
        ):
            return value
    return test


def _absorb(test: ast.expr, array: Assumption) -> bool:
    """Whether this is a test of the array's dtype or shape, which the assumption now includes."""
    match test:
        case ast.BoolOp(values=[ast.Compare(left=ast.Attribute(attr="dtype"), comparators=[ast.Constant(dtype)]), _]):
            array.dtype = str(dtype)
        case ast.Compare(left=ast.Attribute(attr="ndim"), comparators=[ast.Constant(int(rank))]):
            array.shape = ["any"] * rank
        case ast.Compare(
            left=ast.Call(func=ast.Name(id="len")) | ast.Subscript(value=ast.Attribute(attr="shape")) as length,
            ops=[ast.Eq() | ast.Gt() as comparison],
            comparators=[ast.Constant(int(n))],
        ) if array.dtype:
            axis = ast.literal_eval(length.slice) if isinstance(length, ast.Subscript) else 0
            array.shape[axis] = n if isinstance(comparison, ast.Eq) else f"{n + 1}+"
        case _:
            return False
    return True
