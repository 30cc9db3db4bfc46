"""The public function of an export. It has the user's signature, checks its arguments, and calls the derivative."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from s2sgrad import guards
from s2sgrad.emit.expressions import literal
from s2sgrad.emit.names import is_name
from s2sgrad.export.assumptions import Assumption, Translator
from s2sgrad.export.module import Unexportable
from s2sgrad.export.pieces import Pieces, block
from s2sgrad.pipeline import Compiled
from s2sgrad.runtime import overlap
from s2sgrad.specialize.program import Request

_APART = "arrays and containers that are written to, or whose gradients are asked for, share no memory"


@dataclass(frozen=True)
class Specialisation:
    """What is exported."""

    request: Request
    compiled: Compiled
    sources_overlap: bool = False
    """In the example, so the export must be able to set them apart."""


class Entry:
    def __init__(self, pieces: Pieces, chosen: Specialisation, declared: inspect.Signature) -> None:
        self._pieces, self._chosen = pieces, chosen
        self._passed = [each.name for each in chosen.request.parameters]
        self._parameters = _parameters(declared, chosen.request)
        names = [*self._passed, *(each.name for each in self._parameters if each.name not in self._passed)]
        signature = chosen.compiled.program.setting.signature
        self._translator = Translator(signature, [*names, "shared", "apart"], pieces.values, exact=False)
        self.stated: list[str] = []
        """What it checks, in words."""

    def text(self, name: str) -> str:
        compiled = self._chosen.compiled
        self._pieces.note_homes(compiled)
        body = self._pieces.function(compiled.listing, f"_{name}")
        body = self._pieces.module.visible(body, [each.name for each in self._parameters])
        checks = [*self._argument_checks(), *self._default_checks(), *self._overlap_checks(body)]
        lines = [*checks, f"return {body}({', '.join(self._passed)})"]
        return block([f"def {name}{inspect.Signature(self._parameters)}:", *(f"    {line}" for line in lines)])

    def _check(self, helper: str, statement: str, *args: str) -> str:
        self.stated.append(statement)
        return f"{self._translator.support(helper)}({', '.join(args)})"

    def _argument_checks(self) -> Iterator[str]:
        request = self._chosen.request
        for each in request.parameters if request.assuming else ():
            kinds, what = ("f", "a float or an array of floats") if each.active else ("biuf", "a real number or array")
            yield self._check("expect_real", f"{each.name} is {what}", each.name, literal(each.name), literal(kinds))
        yield from map(self._assumed, self._translator.assumptions())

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
        chosen, translator = self._chosen, self._translator
        if chosen.request.assuming:
            watched = [each.name for each in chosen.request.parameters]
            needed = len(watched) > 1 and chosen.compiled.derived.storage.by_identity(chosen.compiled.program.places)
            written = any(place.written and place.is_external for place in chosen.compiled.program.places)
            if needed or written:
                yield self._expect(f"not {translator.spell(overlap.overlapping)}([{', '.join(watched)}], [])", _APART)
            return
        sources, others = guards.overlap_tests(chosen.compiled)
        tests = [None if chosen.sources_overlap else sources, None if chosen.request.aliased else others]
        if clashes := [translator.expression(test) for test in tests if test]:
            yield self._expect(" and ".join(f"not {clash}" for clash in clashes), _APART)
        if chosen.sources_overlap and sources:
            call = f"lambda apart: {body}(*apart), [{', '.join(self._passed)}], {list(chosen.compiled.program.sources)}"
            yield f"if shared := {translator.expression(sources)}:"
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


def _parameters(declared: inspect.Signature, request: Request) -> Sequence[Parameter]:
    """The user's, with those that the example passes in place of `*args` and `**kwargs`."""
    named = [each for each in declared.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    parameters = {each.name: Parameter(each.name, each.kind, default=_default(each.default)) for each in named}
    for each in request.parameters:
        if not is_name(each.name):
            raise Unexportable(f"the keyword {each.name!r} cannot name a parameter", "Pass such values in a dict.")
        if each.name not in parameters and each.keyword:
            parameters[each.name] = Parameter(each.name, Parameter.KEYWORD_ONLY)
        elif each.name not in parameters:  # what `*args` takes comes after all defaults
            parameters = {
                name: other.replace(default=Parameter.empty) if other.kind < other.KEYWORD_ONLY else other
                for name, other in parameters.items()
            }
            parameters[each.name] = Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD)
    return sorted(parameters.values(), key=lambda each: each.kind)
