"""The public function of an export. It has the user's signature, checks its arguments, and calls the derivative."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from s2sgrad.backends.python.expressions import literal
from s2sgrad.backends.python.names import is_name
from s2sgrad.export.assumptions import Assumption, Translator
from s2sgrad.export.choice import Choice
from s2sgrad.export.module import Unexportable, block
from s2sgrad.export.pieces import Pieces
from s2sgrad.runtime import overlap

_APART = "arrays and containers that are written to, or whose gradients are asked for, share no memory"


class Entry:
    def __init__(self, pieces: Pieces, choice: Choice, declared: inspect.Signature) -> None:
        self._pieces, self._choice = pieces, choice
        self._passed = [each.name for each in choice.parameters]
        self._parameters = _parameters(declared, choice)
        self._hidden = ["shared", "apart", *(each.name for each in self._parameters)]
        self._translator = Translator(pieces.values, self._passed, self._hidden, exact=False)
        self.stated: list[str] = []
        """What it checks, in words."""

    def text(self, name: str) -> str:
        body = self._pieces.module.visible(self._pieces.variant(self._choice.variant, f"_{name}"), self._hidden)
        checks = [*self._argument_checks(), *self._default_checks(), *self._overlap_checks(body)]
        lines = [*checks, f"return {body}({', '.join(self._passed)})"]
        return block([f"def {name}{inspect.Signature(self._parameters)}:", *(f"    {line}" for line in lines)])

    def _check(self, helper: str, statement: str, *args: str) -> str:
        self.stated.append(statement)
        return f"{self._translator.support(helper)}({', '.join(args)})"

    def _argument_checks(self) -> Iterator[str]:
        for each, untyped in zip(self._choice.parameters, self._choice.untyped, strict=False):
            dtypes = tuple(sorted({np.dtype(cls).name for cls in untyped.dtypes or ()}))
            statement = f"{each.name} is a number or an array of {' or '.join(dtypes)}"
            yield self._check(
                "expect_numeric", statement, each.name, literal(each.name), self._translator.spell(dtypes)
            )
        yield from map(self._assumed, self._translator.assumptions(self._choice.variant.guard))

    def _assumed(self, assumption: Assumption) -> str:
        subject, cls, translator = assumption.subject, assumption.cls, self._translator
        if assumption.dtype:
            shape = str(tuple(assumption.shape)).replace("'", "")
            statement = f"{subject} is an array of {assumption.dtype} with shape {shape}"
            return self._check(
                "expect_array", statement, subject, literal(subject), translator.array_arguments(assumption)
            )
        if cls in (float, np.float64) and subject in self._passed:
            converted = self._check(
                "as_float", f"{subject} is a float", subject, literal(subject), translator.spell(cls)
            )
            return f"{subject} = {converted}"
        if cls is not None:
            statement = f"{subject} is of type {cls.__name__}"
            return self._check("expect_type", statement, subject, literal(subject), translator.spell(cls))
        return self._expect(assumption.test, assumption.test)

    def _expect(self, test: str, statement: str) -> str:
        return self._check("expect", statement, test, literal(statement))

    def _default_checks(self) -> Iterator[str]:
        """A default that may pick a path is built into the code."""
        for each in self._parameters:
            if each.name not in self._passed:
                is_singleton = str(each.default) in ("None", "True", "False", "...")
                test = f"{each.name} {'is' if is_singleton else '=='} {each.default}"
                yield self._expect(test, f"{each.name} is left at its default")

    def _overlap_checks(self, body: str) -> Iterator[str]:
        choice, variant, translator = self._choice, self._choice.variant, self._translator
        checks = [None if choice.sources_overlap else variant.sources_clash, variant.others_clash]
        clashes = [translator.text(guard.term) for guard in checks if guard]
        if clashes:
            yield self._expect(" and ".join(f"not {clash}" for clash in clashes), _APART)
        if choice.sources_overlap and variant.sources_clash:
            call = f"lambda apart: {body}(*apart), [{', '.join(self._passed)}], {list(choice.compiled.program.sources)}"
            yield f"if shared := {translator.text(variant.sources_clash.term)}:"
            yield f"    return {translator.spell(overlap.call_apart)}({call}, shared)"


class _Default(str):
    """The text of a default, which a signature shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _default(value: Any) -> Any:
    """`...` stands for one that is no literal."""
    if value is Parameter.empty:
        return value
    try:
        is_literal = type(value) in (tuple, str, bytes, int, float, bool, type(None))
        return _Default(literal(value) if is_literal and ast.literal_eval(repr(value)) == value else "...")
    except (ValueError, SyntaxError):
        return _Default("...")


def _parameters(declared: inspect.Signature, choice: Choice) -> Sequence[Parameter]:
    """The user's, with those that the example passes in place of `*args` and `**kwargs`."""
    named = [each for each in declared.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    extra = [each for each in choice.parameters if all(each.name != other.name for other in named)]
    for each in extra:
        if not is_name(each.name):
            raise Unexportable(f"the keyword {each.name!r} cannot name a parameter", "Pass such values in a dict.")
    takes_more = any(each.keyword is None for each in extra)  # and so gives a value for every positional default
    parameters = [
        Parameter(each.name, each.kind)
        if takes_more and each.kind is not each.KEYWORD_ONLY
        else Parameter(each.name, each.kind, default=_default(each.default))
        for each in named
    ]
    parameters += [
        Parameter(each.name, Parameter.KEYWORD_ONLY if each.keyword else Parameter.POSITIONAL_OR_KEYWORD)
        for each in extra
    ]
    return sorted(parameters, key=lambda each: each.kind)
