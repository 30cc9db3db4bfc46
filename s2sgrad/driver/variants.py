"""Find, or make, the specialisation that fits the arguments of a call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2sgrad.analysis.points_to import contents
from s2sgrad.backends.python.statements import Line
from s2sgrad.driver import overlap, pipeline
from s2sgrad.driver.pipeline import Compiled
from s2sgrad.driver.shared_globals import Globals
from s2sgrad.errors import Origin, Refusal, Span, TransformError
from s2sgrad.guards import terms
from s2sgrad.guards.checks import Guard
from s2sgrad.guards.terms import Constant
from s2sgrad.ir.nodes import Role
from s2sgrad.ir.types import TEXT
from s2sgrad.options import Options, Purpose, Transform, map_nest
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import loans, python, stopped
from s2sgrad.runtime.locks import fork_safe_lock
from s2sgrad.runtime.nests import snapshot
from s2sgrad.runtime.overlap import call_apart
from s2sgrad.runtime.provenance import Resolver
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import CallSite, Parameter, Request
from s2sgrad.specialize.differentiation.helper_types import HelperTypes

WIDEN_AFTER, MOST_VARIANTS = 8, 64

compiling = fork_safe_lock()
"""Held while anything is compiled. Calls that find their specialisation take no lock."""


class Blocked(Refusal):
    """Carries the error of a callee that was compiled while the derivative ran."""

    def __init__(self, error: TransformError) -> None:
        super().__init__("", "")
        self.error = error


@dataclass
class Variant:
    """One specialisation, with its guard."""

    guard: Guard
    run: Callable[..., Any]
    """`function`, behind the checks that it counts on."""
    function: Any
    lines: list[Line]
    loops: list[Any]
    sources_clash: Guard | None
    others_clash: Guard | None
    writes_outside: bool
    may_write: bool
    """Whether it writes, or calls a piece that may."""
    helpers: HelperTypes
    is_plain: bool
    compiled: Compiled | None
    """The IR and its analyses are let go, unless the purpose is more than to run it."""


def condition_of(program: Program, version: int) -> terms.Term:
    """When code is right that was compiled from this program, with that `version` of the registry."""
    has_same_rules = terms.equals(terms.Part(Constant(REGISTRY), Constant(Field("version")), is_plain=True), version)
    return terms.AllOf((terms.OnCode(has_same_rules), program.setting.signature.condition()))


class Variants:
    """The specialisations of one function for one form of call."""

    def __init__(self, unit: Unit, request: Request) -> None:
        self.unit, self.request = unit, request
        self.known: tuple[Variant, ...] = ()
        self.aliased: Variants | None = None
        """The variants for arguments that share memory."""
        self._made = 0

    def look_up(self, args: Sequence[Any]) -> Variant | None:
        for variant in self.known:
            if variant.guard.check(*args):
                return variant
        return None

    def find(self, args: Sequence[Any]) -> Variant:
        if (variant := self.look_up(args)) is not None:
            return variant
        with compiling:
            variant = self.look_up(args) or self._compile(args)
            self.known = (variant, *(other for other in self.known if other is not variant))[:MOST_VARIANTS]
            return variant

    def resolve(self, args: Sequence[Any]) -> Variant:
        """The variant whose own `function` serves these arguments, once their sources share no memory."""
        variant = self.find(args)
        return self._for_aliases().find(args) if variant.others_clash and variant.others_clash(*args) else variant

    def request_for(self, args: Sequence[Any]) -> Request:
        parameters = list(self.request.parameters)
        if parameters and parameters[-1].is_internal:
            args = [
                *args,
                snapshot(map_nest(lambda position: self.request.like_source(position, args), self.request.wrt)),
            ]
        return replace(
            self.request,
            parameters=[replace(each, sample=arg) for each, arg in zip(parameters, args, strict=True)],
            widened=self.request.widened or self._made > WIDEN_AFTER,
        )

    def _compile(self, args: Sequence[Any]) -> Variant:
        self._made += 1
        unit, request, version = self.unit, self.request_for(args), REGISTRY.version
        compiled = pipeline.compile_derivative(request)
        unit.admit(compiled, request.origin)
        function = pipeline.load(compiled, request)
        sources_clash, others_clash = overlap.overlap_checks(compiled.program, compiled.derived)
        variant = Variant(
            Guard(condition_of(compiled.program, version), len(compiled.derived.function.params)),
            unit.globals.guard(compiled.program, function),
            function,
            compiled.lines,
            compiled.loops,
            sources_clash,
            None if request.aliased else others_clash,
            any(site.written and site.is_external for site in compiled.program.sites),
            any(op.effects.writes and op.rule is not None for op in compiled.program.body.ops()),
            HelperTypes() if request.order == 1 else HelperTypes.of(compiled.derived.function),
            compiled.is_plain,
            compiled if unit.options.purpose is not Purpose.RUN else None,
        )
        if request.function is not None and any(op.rule is Role.CALL for op in compiled.program.body.ops()):
            variant.run = stopped.checking_callees(variant.run)
        if variant.sources_clash or variant.others_clash:
            variant.run = self._apart(variant, list(compiled.program.sources))
        return variant

    def _for_aliases(self) -> Variants:
        self.aliased = self.aliased or Variants(self.unit, replace(self.request, aliased=True))
        return self.aliased

    def _apart(self, variant: Variant, sources: list[int]) -> Callable[..., Any]:
        """The variant's `run`, behind a check that its arguments share no memory."""
        run = variant.run
        sources_clash, others_clash = (
            guard.check if guard else None for guard in (variant.sources_clash, variant.others_clash)
        )

        def checked(*args: Any) -> Any:
            if sources_clash is not None and (shared := sources_clash(*args)):
                return call_apart(lambda apart: self.find(apart).run(*apart), args, sources, shared)
            if others_clash is not None and others_clash(*args):
                return self._for_aliases().find(args).run(*args)
            return run(*args)

        return checked


class Unit:
    """One derivative, with all the callees that are compiled for it while it runs."""

    def __init__(
        self,
        options: Options,
        namespace: dict[str, Any],
        transposer: Callable[[], Any],
        workshop: Callable[[Options, Origin], Any],
    ) -> None:
        self.options, self.namespace = options, namespace
        self._transposer, self._workshop = transposer, workshop
        self._workshops: dict[Span, Any] = {}
        self.callees_write = self.has_active_text = False
        self.notes = Notes()
        self._calls: dict[Hashable, RuntimeCall] = {}
        self.globals = Globals()

    @property
    def has_active_globals(self) -> bool:
        return self.globals.any_active

    @property
    def transposer(self) -> Any:
        return self._transposer()

    def workshop(self, origin: Origin) -> Any:
        if origin.span not in self._workshops:
            self._workshops[origin.span] = self._workshop(self.options, origin)
        return self._workshops[origin.span]

    def runtime_call(self, call: CallSite) -> RuntimeCall:
        key = None if call.is_shared else call.origin.span, call
        if key not in self._calls:
            names = ["callee", *(f"arg{position}" for position in range(1, len(call.labels)))]
            known = zip(names, call.labels, call.activity, call.constants, strict=True)
            parameters = [Parameter(name, label, None, active, constant) for name, label, active, constant in known]
            mode = "forward" if call.forward else "reverse"
            options = replace(self.options, transform=Transform.PAIR, mode=mode, zeros=False, has_aux=False)
            name = call.origin.span.function.strip("<>")
            request = Request(
                None,
                name,
                call.origin,
                parameters,
                options,
                self,
                outer_sources=call.outer_sources,
                order=call.order,
                ends_in_kernels=options.backend == "numba" and call.order == 1,
            )
            self._calls[key] = RuntimeCall(Variants(self, replace(request, counts_on=call.counts_on)), call.is_in_try)
        return self._calls[key]

    def admit(self, compiled: Compiled, origin: Origin) -> None:
        """Note what a new piece means for the others."""
        program = compiled.program
        ops = list(program.body.ops())
        self.has_active_text |= _passes_on_text(program)
        if program.request.nested:
            self.callees_write |= any(op.effects.writes and op.rule not in (None, Role.CALL) for op in ops)
        self.globals.admit(program, origin)


def _passes_on_text(program: Program) -> bool:
    """Whether text that is made of a source may reach another piece. That of an error goes nowhere."""
    ops = list(program.body.ops())
    handed = [
        each.type for each in (*(arg for op in ops if op.rule is Role.CALL for arg in op.args), *program.body.results)
    ]
    handed += [each for site in program.sites if site.escaped or site.shared for each in contents(site)]
    is_untyped = any(op.function is python.check_only_text for op in ops)
    return is_untyped or any(each.may_be(TEXT) and each.active for each in handed)


class RuntimeCall(Resolver):
    """A call whose callee, or its types, only running the code shows. Given the arguments, it returns the pair."""

    hint = "dispatch"

    def __init__(self, variants: Variants, guarded: bool) -> None:
        self.variants, self.guarded = variants, guarded

    def __call__(self, *args: Any) -> Callable[..., Any]:
        try:
            if self.variants.request.order > 1:  # the next derivative reads this function, and has checks of its own
                return self.variants.resolve(args).function  # type: ignore[no-any-return]
            variant = self.variants.find(args)
        except TransformError as error:
            raise Blocked(error) from None
        run = loans.checked(variant.run, args)
        return self._inside_try(run) if self.guarded and variant.may_write else run

    def _inside_try(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def attempt(*args: Any) -> Any:
            try:
                return run(*args)
            except Exception as error:
                if not self.variants.unit.callees_write:
                    raise
                raise Refusal(
                    "an exception is caught after it left a call that may have written to its arguments",
                    "The call is not inlined, so its half-done work cannot be undone. Catch the exception inside it.",
                ) from error

        return attempt
