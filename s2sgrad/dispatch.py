"""Find, or make, the specialisation that fits the arguments of a call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2sgrad import guards, pipeline
from s2sgrad.derive.transform import Form, Goal
from s2sgrad.errors import Blocker, Origin, Refusal, TransformError
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Role
from s2sgrad.ir.types import TEXT, Known
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import overlap
from s2sgrad.specialize.program import Parameter, Request

WIDEN_AFTER, MOST_VARIANTS = 8, 64

compiling = threading.RLock()
"""Held while anything is compiled. Calls that find their specialisation take no lock."""


class Blocked(Refusal):
    """Carries the error of a callee that was compiled while the derivative ran."""

    def __init__(self, error: TransformError) -> None:
        super().__init__("", "")
        self.error = error


@dataclass
class Variant:
    fits: Callable[..., bool]
    run: Callable[..., Any]
    source: str
    loops: list[Any]


class Variants:
    """The specialisations of one function for one form of call."""

    def __init__(self, unit: Unit, request: Request, goal: Goal) -> None:
        self.unit, self.request, self.goal = unit, request, goal
        self.known: tuple[Variant, ...] = ()
        self._aliased: Variants | None = None
        self._made = 0

    def find(self, args: Sequence[Any]) -> Variant:
        for variant in self.known:
            if variant.fits(*args):
                return variant
        with compiling:
            variant = next((variant for variant in self.known if variant.fits(*args)), None) or self._compile(args)
            self.known = (variant, *(other for other in self.known if other is not variant))[:MOST_VARIANTS]
            return variant

    def _compile(self, args: Sequence[Any]) -> Variant:
        self._made += 1
        parameters = [replace(each, sample=arg) for each, arg in zip(self.request.parameters, args, strict=True)]
        request = replace(
            self.request,
            parameters=parameters,
            widened=self._made > WIDEN_AFTER,
            globals_active=self.unit.has_active_globals,
            active_text=self.unit.has_active_text,
        )
        version = REGISTRY.version
        compiled = pipeline.compile_derivative(request, self.goal, self.unit.namespace, native=self.unit.native)
        self.unit.admit(compiled, request.origin)
        fits = guards.signature_check(compiled, version)
        return Variant(fits, self._apart(compiled, pipeline.load(compiled, request)), compiled.source, compiled.loops)

    def _apart(self, compiled: pipeline.Compiled, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, behind a check that its arguments share no memory, if it counts on that."""
        sources_clash, others_clash = guards.overlap_checks(compiled)
        if self.request.aliased:
            others_clash = None
        if sources_clash is None and others_clash is None:
            return run
        positions = list(compiled.program.sources)

        def checked(*args: Any) -> Any:
            if sources_clash is not None and (shared := sources_clash(*args)):
                return overlap.call_apart(lambda apart: self.find(apart).run(*apart), args, positions, shared)
            if others_clash is not None and others_clash(*args):
                self._aliased = self._aliased or Variants(self.unit, replace(self.request, aliased=True), self.goal)
                return self._aliased.find(args).run(*args)
            return run(*args)

        return checked


class Unit:
    """One derivative, with all the callees that are compiled for it while it runs."""

    def __init__(self, namespace: dict[str, Any], native: bool) -> None:
        self.namespace, self.native = namespace, native
        self.callees_write = self.has_active_text = False
        self._sites: dict[Hashable, Site] = {}
        self._active_globals: set[tuple[int, str]] = set()
        self._constant_globals: set[tuple[int, str]] = set()

    @property
    def has_active_globals(self) -> bool:
        return bool(self._active_globals)

    def site(
        self,
        origin: Origin,
        labels: tuple[str | None, ...],
        activity: tuple[bool, ...],
        constants: tuple[Known | None, ...],
        guarded: bool,
    ) -> Site:
        key = origin.span, labels, activity, constants, guarded
        if key not in self._sites:
            names = ["callee", *(f"arg{position}" for position in range(1, len(labels)))]
            parameters = [
                Parameter(*each[:2], None, *each[2:]) for each in zip(names, labels, activity, constants, strict=True)
            ]
            request = Request(None, parameters, origin, self.site)
            self._sites[key] = Site(Variants(self, request, Goal(Form.PAIR, origin.span.function.strip("<>"))), guarded)
        return self._sites[key]

    def admit(self, compiled: pipeline.Compiled, origin: Origin) -> None:
        """Each piece takes the globals that it reads for constants, so no other piece may store a source in them."""
        program = compiled.program
        heap, ops = program.setting.heap, list(program.body.ops())
        self.has_active_text |= any(value.type.only(TEXT) and value.type.active for op in ops for value in op.results)
        if program.setting.nested:
            self.callees_write |= any(op.effects.writes and op.rule not in (None, Role.CALL) for op in ops)
        elif not any(op.rule is Role.CALL for op in ops):
            return
        stored = {
            p
            for op in ops
            if op.rule is not Role.CALL and op.args and heap.is_active(op.args[-1].type)
            for p in op.effects.writes
        }
        read = {
            p
            for op in ops
            if op.results and not op.effects.writes and op.results[0].type.may_be_inexact
            for p in op.effects.reads
        }
        active, constant = set(), set()
        for op in ops:
            if isinstance(op.function, syntax.Scoped):
                name = id(op.function.home), op.function.name
                places = {*op.effects.reads, *op.effects.writes, *heap.reachable(value.type for value in op.results)}
                if places & stored:
                    active.add(name)
                elif places & read or any(place.cls is None for place in places):
                    constant.add(name)
        if clash := (active & self._constant_globals) | (constant & self._active_globals):
            advice = "Part of this function is compiled apart from the rest. Pass the value as an argument instead."
            raise TransformError(
                Blocker(f"the global `{min(clash)[1]}` carries a value that depends on a source", origin, advice)
            )
        self._active_globals |= active
        self._constant_globals |= constant


class Site:
    """A call whose callee, or its types, only running the code shows. Given the arguments, it returns the pair."""

    hint = "dispatch"

    def __init__(self, variants: Variants, guarded: bool) -> None:
        self._variants, self._guarded = variants, guarded

    def __call__(self, *args: Any) -> Callable[..., Any]:
        try:
            run = self._variants.find(args).run
        except TransformError as error:
            raise Blocked(error) from None
        return self._inside_try(run) if self._guarded else run

    def _inside_try(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def attempt(*args: Any) -> Any:
            try:
                return run(*args)
            except Exception as error:
                if not self._variants.unit.callees_write:
                    raise
                raise Refusal(
                    "an exception is caught after it left a call that may have written to its arguments",
                    "The call is not inlined, so its half-done work cannot be undone. Catch the exception inside it.",
                ) from error

        return attempt
