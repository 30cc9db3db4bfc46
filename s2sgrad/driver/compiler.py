"""One transform of one function, by one method: its specialisations, for each form of call and each order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from s2sgrad.driver import pipeline
from s2sgrad.driver.pipeline import Compiled
from s2sgrad.driver.plans import DIRECTIONS, Plan, Planner, positions_in
from s2sgrad.driver.variants import Unit, Variant, Variants, compiling
from s2sgrad.explain import causes
from s2sgrad.explain.causes import Verdict
from s2sgrad.explain.report import Explanation
from s2sgrad.gradient_tape import lowering
from s2sgrad.gradient_tape.lowering import NestedTapes
from s2sgrad.guards import terms
from s2sgrad.guards.terms import Constant
from s2sgrad.options import Options, Transform, flatten
from s2sgrad.runtime import tangents
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.differentiation.inner_derivatives import Differentiable, Generated

T = TypeVar("T")
Call = tuple[int, tuple[str, ...]]
"""The form of a call: how many positional arguments it has, and its keywords."""


class Strategy(Differentiable):
    """A way from arguments to the engine that serves them."""

    planner: Planner
    is_settled_by_types = True
    """Arguments that fit the same variant take the same way."""

    def engine_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        raise NotImplementedError

    def assumed(self, call: Call | None = None, order: int = 1) -> tuple[Compiled, Request, Plan]:
        """The derivative for arguments that are real numbers or arrays of any shape."""
        raise NotImplementedError

    def variant(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Variant, tuple[Any, ...]]:
        """With the arguments that it takes."""
        call, values = (len(args), tuple(kwargs)), (*args, *kwargs.values())
        variants, plan = self.engine_for(call, values, 1).variants(call)
        values += plan.defaults
        return variants.find(values), values

    def explain(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
        """With no arguments, it is for any numbers or arrays, unless the function takes none."""
        planner, loops = self.planner, None
        call, values = (len(args), tuple(kwargs)), (*args, *kwargs.values())
        if values or not planner.signature.parameters:
            loops = self.variant(args, kwargs)[0].loops
            verdicts = self.verdicts(call, values)
        else:
            verdicts = self.verdicts(planner.usual_call(), None)
        return Explanation(planner.name, planner.options.backend, loops, verdicts)

    def verdicts(self, call: Call, values: Sequence[Any] | None) -> list[Verdict]:
        """Whatever the transform, it is the function itself that is followed."""
        request, plan = Compiler(self.planner.function, self.planner.options).request_for(call, values)
        parameters = [
            replace(each, is_direction=True) if each.keyword == DIRECTIONS[Transform.TANGENT] else each
            for each in request.parameters
        ]
        request = replace(request, parameters=parameters)
        with compiling:
            return causes.of_derivative(pipeline.survey(request), request, flatten(plan.wrt))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        variant, values = self.variant(args, kwargs)
        return variant.run(*values)

    def _generated(
        self, args: Sequence[Any] | None, labels: Sequence[str | None], order: int, exact: bool
    ) -> Generated:
        call = labels.count(None), tuple(label for label in labels if label is not None)
        if args is None:
            compiled, request, plan = self.assumed(call, order)
            return Generated(pipeline.load(compiled, request), terms.AllOf(()), plan.defaults)  # type: ignore[arg-type]
        variants, plan = self.engine_for(call, args, order).variants(call, order, widened=not exact)
        values = (*args, *plan.defaults)
        first, variant = variants.find(values), variants.resolve(values)
        clashes = {check: bool(check(*values)) for check in (first.sources_clash, first.others_clash) if check}
        conditions = [guard.term for guard in dict.fromkeys((first.guard, variant.guard))]
        conditions += [guard.term if answer else terms.Not(guard.term) for guard, answer in clashes.items()]
        conditions += [terms.OnCode(terms.call(plan.has_defaults, Constant(plan.defaults)))] if plan.left_out else []
        given = [*map(terms.Argument, range(len(args))), *map(Constant, plan.defaults)]
        return Generated(
            variant.function,
            terms.AllOf(tuple(conditions)).given(given),
            plan.defaults,
            bool(clashes),
            sorted(set(positions_in(plan.wrt))) if first.sources_clash and clashes[first.sources_clash] else (),
            variant.writes_outside,
        )


class Compiler(Strategy):
    """`subject` is what is differentiated, where that is a derivative of the user's `function` and not itself."""

    def __init__(self, function: Any, options: Options, subject: Any = None) -> None:
        self.options, self.planner = options, Planner(function, options)
        self.subject = function if subject is None else subject
        self.unit = Unit(options, self.planner.namespace, _transposer() if options.is_forward else None)
        self._variants: dict[Hashable, tuple[Variants, Plan]] = {}

    def engine_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        return self

    def variants(self, call: Call, order: int = 1, *, widened: bool = False) -> tuple[Variants, Plan]:
        key = call, order, widened
        if key not in self._variants:
            with compiling:
                plan = self.planner.plan(*call)
                request = replace(self._request(plan, order), widened=widened)
                self._variants.setdefault(key, (Variants(self.unit, request), plan))
        return self._variants[key]

    def has_compiled(self, call: Call, values: Sequence[Any], order: int) -> bool:
        variants, plan = self.variants(call, order)
        return variants.look_up((*values, *plan.defaults)) is not None

    def survey(self, call: Call, values: Sequence[Any]) -> Program:
        variants, plan = self.variants(call)
        with compiling:
            return pipeline.survey(variants.request_for((*values, *plan.defaults)))

    def assumed(self, call: Call | None = None, order: int = 1) -> tuple[Compiled, Request, Plan]:
        with compiling:
            plan = self.planner.plan(*(call or self.planner.usual_call()), checked=False)
            request = self._assuming(plan, order)
            compiled = pipeline.compile_derivative(request)
            return compiled, request, plan

    def request_for(self, call: Call, values: Sequence[Any] | None) -> tuple[Request, Plan]:
        if values is None:
            plan = self.planner.plan(*call, checked=False)
            return self._assuming(plan, 1), plan
        variants, plan = self.variants(call)
        return variants.request_for((*values, *plan.defaults)), plan

    def _assuming(self, plan: Plan, order: int) -> Request:
        fresh = Compiler(self.planner.function, replace(self.options, backend="numpy"), self.subject)
        return replace(fresh._request(plan, order), assuming=True)

    def _request(self, plan: Plan, order: int) -> Request:
        planner = self.planner
        return Request(
            self.subject,
            planner.name,
            planner.origin,
            plan.parameters,
            self.options,
            self.unit,
            plan.wrt,
            planner.wanted,
            order=order,
        )


class Taped(Strategy):
    """A function with tapes. Each level at which they are nested takes one more engine, to read the last one's text."""

    def __init__(self, function: Any, options: Options) -> None:
        self._function, self._options = function, options
        self._engines = [Compiler(function, options)]
        self.planner = self._engines[0].planner

    def assumed(self, call: Call | None = None, order: int = 1) -> tuple[Compiled, Request, Plan]:
        return self._first_to_succeed(lambda engine: engine.assumed(call, order))

    def engine_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        def compiled(engine: Compiler) -> Compiler:
            engine.variants(call, order)[0].find(values)
            return engine

        known = (engine for engine in self._engines if engine.has_compiled(call, values, order))
        return next(known, None) or self._first_to_succeed(compiled)

    def verdicts(self, call: Call, values: Sequence[Any] | None) -> list[Verdict]:
        verdicts = []
        with compiling:
            for engine in self._engines:
                request = engine.request_for(call, values)[0]
                program = pipeline.survey(request)
                verdicts += causes.of_tapes(program, request)
                if not lowering.waiting(program):
                    break
        return verdicts

    def _first_to_succeed(self, attempt: Callable[[Compiler], T]) -> T:
        with compiling:
            for engine in self._engines:
                try:
                    return attempt(engine)
                except NestedTapes:
                    if engine is self._engines[-1]:
                        inner = Compiler(
                            self._function, replace(self._options, transform=Transform.INNER_TAPES), engine.subject
                        )
                        self._engines.append(Compiler(self._function, self._options, inner))
        raise AssertionError("each failure adds an engine")


@functools.cache
def _transposer() -> Compiler:
    return Compiler(tangents.paired, Options(Transform.GRAD, 0, zeros=True))
