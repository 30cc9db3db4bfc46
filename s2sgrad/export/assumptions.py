"""Turn the guard of a specialisation into checks that an export can state and make.

A guard also watches the user's code, so as to compile again when that changes. An export has the code built in, and
keeps only what the guard asks of the arguments and of the data that it still reads.
"""

from __future__ import annotations

import ast
import re
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from s2sgrad.emit.expressions import literal
from s2sgrad.emit.names import is_name
from s2sgrad.export import places
from s2sgrad.export.helpers import is_ours
from s2sgrad.export.values import Values
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.signature import ABSENT, Signature, part

_ARGUMENT = re.compile(r"\ba(\d+)\b")


@dataclass
class Assumption:
    """A condition. One on the class of a value also has the `subject`, and for an array its `dtype` and `shape`."""

    test: str
    subject: str = ""
    cls: Any = None
    dtype: str = ""
    shape: list[int | str] = field(default_factory=list)


class Translator:
    def __init__(self, signature: Signature, parameters: Sequence[str], values: Values, *, exact: bool) -> None:
        """`exact`: a missing key makes a condition false, where otherwise it raises."""
        self._signature, self._constants = signature, signature.namespace
        self._parameters, self._values, self._exact = parameters, values, exact
        self._temporaries: dict[str, ast.expr] = {}

    def assumptions(self) -> list[Assumption]:
        tests = []
        for expression, sight in self._signature.roots.items():
            if _ARGUMENT.fullmatch(expression):
                tests += self._conjuncts(_parse(sight.test(expression)))
            elif self._is_live_data(_parse(expression), sight):
                found = self._conjuncts(_parse(sight.test(expression)))
                tests += [test for test in found if not any(map(_is_users_code, self._mentioned(test)))]
        tests += [_parse(condition) for condition in self._signature.conditions if _ARGUMENT.search(condition)]
        return list(self._gathered(tests))

    def expression(self, text: str) -> str:
        return self._written(_parse(text))

    def test(self, assumption: Assumption) -> str:
        if not assumption.dtype:
            return assumption.test
        return f"{self.support('is_array')}({assumption.subject}, {self.array_arguments(assumption)})"

    def array_arguments(self, assumption: Assumption) -> str:
        return f"{literal(assumption.dtype)}, {self.spell(tuple(assumption.shape))}"

    def support(self, name: str) -> str:
        return self._visible(self._values.helpers.support(name))

    def spell(self, value: Any) -> str:
        return self._visible(self._values.spell(value, type(value).__name__.lower()))

    def _visible(self, expression: str) -> str:
        return self._values.module.visible(expression, self._parameters)

    def _is_live_data(self, root: ast.expr, sight: Any) -> bool:
        (sample,) = sight.samples
        is_code = sight.type.known is not None and (callable(sample) or isinstance(sample, types.ModuleType))
        if is_code or sample is ABSENT:
            return False
        if isinstance(root, ast.Name):
            return not isinstance(sample, types.FunctionType) and self._values.is_live(sample)
        home = next(each for each in self._mentioned(root) if each is not part)
        if isinstance(home, (dict, types.CellType)) and places.module_of(home) is None:
            if sight.type.known is not None:
                self._values.frozen.update({name: None for name in self._mentioned(root) if type(name) is str})
            return False
        return isinstance(home, dict) or self._values.is_live(home)

    def _mentioned(self, node: ast.AST) -> list[Any]:
        names = sorted(
            (each for each in ast.walk(node) if isinstance(each, ast.Name)), key=lambda each: each.col_offset
        )
        return [self._constants[each.id] for each in names if each.id in self._constants]

    def _conjuncts(self, test: ast.expr) -> list[ast.expr]:
        """The parts of an `and`. Each temporary of the guard is replaced with what it stands for."""
        match test:
            case ast.BoolOp(op=ast.And(), values=parts):
                return [each for part in parts for each in self._conjuncts(part)]
            case ast.Compare(left=ast.NamedExpr(target=target, value=value)):
                self._temporaries[target.id] = value
                return []
            case ast.Constant(value=True):
                return []
        return [test]

    def _gathered(self, tests: Sequence[ast.expr]) -> Iterator[Assumption]:
        """All that is asked of one array becomes one assumption."""
        for subject, group in groupby(tests, _subject):
            first, *rest = group
            match first:
                case ast.Compare(
                    left=ast.Call(func=ast.Name(id="type"), args=[value]), comparators=[ast.Name(id=name)]
                ):
                    cls = self._constants[name]
                    found = Assumption("", self._written(value), cls)
                    rest = [test for test in rest if not (cls is np.ndarray and self._absorb(test, found))]
                    found.test = "" if found.dtype else self._written(first)
                    yield found
                case _:
                    rest.insert(0, first)
            yield from (Assumption(self._written(test)) for test in rest)

    def _absorb(self, test: ast.expr, array: Assumption) -> bool:
        match test:
            case ast.BoolOp(values=[ast.Compare(left=ast.Attribute(attr="dtype"), comparators=[ast.Name(id=name)]), _]):
                array.dtype = self._constants[name].name
            case ast.Compare(left=ast.Attribute(attr="ndim"), comparators=[ast.Constant(value=int(rank))]):
                array.shape = ["any"] * rank
            case ast.Compare(left=measured, ops=[comparison], comparators=[ast.Constant(value=int(n))]) if array.shape:
                axis = ast.literal_eval(measured.slice) if isinstance(measured, ast.Subscript) else 0
                array.shape[axis] = n if isinstance(comparison, ast.Eq) else f"{n + 1}+"
            case _:
                return False
        return True

    def _written(self, node: ast.expr) -> str:
        return ast.unparse(_Rewriter(self._rewritten).visit(_parse(ast.unparse(node))))

    def _rewritten(self, node: ast.AST) -> str | None:
        """The text for a part of a guard, or `None` to look inside it."""
        match node:
            case ast.Name(id=name) if name in self._temporaries:
                return self._written(self._temporaries[name])
            case ast.Name(id=name) if name in self._constants:
                return self.spell(self._constants[name])
            case ast.Name(id=name) if argument := _ARGUMENT.fullmatch(name):
                return self._parameters[int(argument[1])]
            case ast.Name(id=name) if not name.startswith("v"):
                return self._visible(name)
            case ast.BoolOp(op=ast.And()):
                return f"({' and '.join(map(self.test, self._gathered(self._conjuncts(node)))) or True})"
            case ast.Compare(left=left, ops=[ast.Is()], comparators=[ast.Name(id=name)]) if (
                self._constants.get(name) is ABSENT
            ):
                exact, self._exact = self._exact, True
                text, self._exact = f"{self._written(left)} is {self.spell(ABSENT)}", exact
                return text
            case ast.Call(func=ast.Attribute(value=ast.Name(id=home), attr="get"), args=[ast.Name(id=name), _]):
                return self._values.variable(self._constants[home], self._constants[name], self._parameters)
            case ast.Call(func=ast.Name(id="part" | "getattr"), args=[holder, ast.Name(id=key), *default]):
                return self._part(holder, self._constants[key], is_attribute=bool(default))
        return None

    def _part(self, holder: ast.expr, key: Any, *, is_attribute: bool) -> str | None:
        if isinstance(holder, ast.Name) and isinstance(cell := self._constants.get(holder.id), types.CellType):
            return self._values.variable(cell, "", self._parameters)
        if is_attribute or (type(key) is Field and not self._exact):
            return f"{self._written(holder)}.{key}" if is_name(str(key)) else None
        return None if self._exact else f"{self._written(holder)}[{self.spell(key)}]"


class _Rewriter(ast.NodeTransformer):
    def __init__(self, rewritten: Any) -> None:
        self._rewritten = rewritten

    def visit(self, node: ast.AST) -> Any:
        text = self._rewritten(node)
        return self.generic_visit(node) if text is None else ast.Name(text)


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _subject(test: ast.expr) -> str:
    """What a test is about: `x`, in `type(x) is c`, `x.ndim == 1`, `len(x) > 1` and `x.shape[0] > 1`."""
    match test.values[0] if isinstance(test, ast.BoolOp) else test:
        case ast.Compare(
            left=ast.Call(args=[value]) | ast.Attribute(value=value) | ast.Subscript(value=ast.Attribute(value=value))
        ):
            return ast.unparse(value)
    return ast.unparse(test)


def _is_users_code(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return not is_ours(value.__module__)
    return isinstance(value, types.CodeType) or (type(value) is dict and "__builtins__" in value)
