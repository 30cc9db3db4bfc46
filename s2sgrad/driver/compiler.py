"""One transform of one function, by one method: its specialisations, for each form of call and each order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from s2sgrad.driver import pipeline
from s2sgrad.driver.plans import DIRECTIONS, Plan, Planner, positions_in
from s2sgrad.driver.variants import RuntimeCall, Unit, Variant, Variants, compiling
from s2sgrad.driver.workshop import Compilers
from s2sgrad.explain import causes
from s2sgrad.explain.iterations import iterations_in
from s2sgrad.explain.report import Explanation, Findings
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
    """A way from arguments to the compiler that serves them."""

    planner: Planner
    is_settled_by_types = True
    """Arguments that fit the same variant take the same way."""

    def compiler_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        raise NotImplementedError

    def check(self, call: Call, guess: Callable[[Request], Request]) -> None:
        """Raise the errors of the transform for the arguments that `guess` puts in a request."""
        raise NotImplementedError

    def variant(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Variant, tuple[Any, ...]]:
        """The specialisation for a call, with the arguments that it takes."""
        call, values = (len(args), tuple(kwargs)), (*args, *kwargs.values())
        variants, plan = self.compiler_for(call, values, 1).variants(call)
        values += plan.defaults
        return variants.find(values), values

    def explain(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
        call, values = (len(args), tuple(kwargs)), (*args, *kwargs.values())
        loops = self.variant(args, kwargs)[0].loops
        return Explanation(self.planner.name, self.planner.options.backend, loops, self.findings(call, values))

    def findings(self, call: Call, values: Sequence[Any]) -> Findings:
        """Whatever the transform, it is the function itself that is followed."""
        if self.planner.options.transform.is_plain:
            return Findings([], [])
        request, plan = Compiler(self.planner.function, self.planner.options).request_for(call, values)
        parameters = [
            replace(each, is_direction=True) if each.keyword == DIRECTIONS[Transform.TANGENT] else each
            for each in request.parameters
        ]
        request = replace(request, parameters=parameters)
        with compiling:
            program = pipeline.survey(request)
            return Findings(causes.of_derivative(program, request, flatten(plan.wrt)), iterations_in(program))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        variant, values = self.variant(args, kwargs)
        return variant.run(*values)

    def _generated(self, args: Sequence[Any], labels: Sequence[str | None], outer: Request, exact: bool) -> Generated:
        call, order = (labels.count(None), tuple(label for label in labels if label is not None)), outer.order + 1
        variants, plan = self.compiler_for(call, args, order).variants(
            call, order, widened=not exact, native=outer.ends_in_kernels
        )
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
            variant.helpers,
            variant.is_plain and not self.planner.options.sparse,
        )


class Compiler(Strategy):
    """`subject` is what is differentiated, where that is a derivative of the user's `function` and not itself."""

    def __init__(self, function: Any, options: Options, subject: Any = None) -> None:
        self.options, self.planner = options, Planner(function, options)
        self.subject = function if subject is None else subject
        self.unit = Unit(options, self.planner.namespace, _transposer, functools.partial(Compilers, Compiler))
        self._variants: dict[Hashable, tuple[Variants, Plan]] = {}

    def compiler_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        return self

    def variants(
        self, call: Call, order: int = 1, *, widened: bool = False, native: bool = False
    ) -> tuple[Variants, Plan]:
        """`native`: the text will be read into a function that has the native back end."""
        native = self.options.backend == "numba" if order == 1 else native
        key = call, order, widened, native
        if key not in self._variants:
            with compiling:
                plan = self.planner.plan(*call, checked=not self.options.purpose.is_untyped)
                request = replace(self._request(plan, order), widened=widened, ends_in_kernels=native)
                if self._has_other_mode and order == 1:
                    request = replace(request, other_mode=RuntimeCall(self._other_mode.variants(call)[0], False))
                self._variants.setdefault(key, (Variants(self.unit, request), plan))
        return self._variants[key]

    @property
    def _has_other_mode(self) -> bool:
        options = self.options
        is_jacobian = options.transform is Transform.JACOBIAN and self.subject is self.planner.function
        return is_jacobian and options.sparse and not options.purpose.is_untyped

    @functools.cached_property
    def _other_mode(self) -> Compiler:
        mode = "reverse" if self.options.is_forward else "forward"
        return Compiler(self.subject, replace(self.options, mode=mode, sparse=False, gives_sweep=True))

    def has_compiled(self, call: Call, values: Sequence[Any], order: int) -> bool:
        variants, plan = self.variants(call, order)
        return variants.look_up((*values, *plan.defaults)) is not None

    def survey(self, call: Call, values: Sequence[Any]) -> Program:
        with compiling:
            return pipeline.survey(self.request_for(call, values)[0])

    def check(self, call: Call, guess: Callable[[Request], Request]) -> None:
        with compiling:
            pipeline.check(guess(self.variants(call)[0].request))

    def request_for(self, call: Call, values: Sequence[Any]) -> tuple[Request, Plan]:
        variants, plan = self.variants(call)
        return variants.request_for((*values, *plan.defaults)), plan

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
    """A function with tapes.

    Each level at which they are nested takes one more compiler, to read the last one's text.
    """

    def __init__(self, function: Any, options: Options) -> None:
        self._function, self._options = function, options
        self._compilers = [Compiler(function, options)]
        self.planner = self._compilers[0].planner

    def check(self, call: Call, guess: Callable[[Request], Request]) -> None:
        self._first_to_succeed(lambda compiler: compiler.check(call, guess))

    def compiler_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        def compiled(compiler: Compiler) -> Compiler:
            compiler.variants(call, order)[0].find(values)
            return compiler

        known = (compiler for compiler in self._compilers if compiler.has_compiled(call, values, order))
        return next(known, None) or self._first_to_succeed(compiled)

    def findings(self, call: Call, values: Sequence[Any]) -> Findings:
        verdicts = []
        with compiling:
            for compiler in self._compilers:
                request = compiler.request_for(call, values)[0]
                program = pipeline.survey(request)
                verdicts += causes.of_tapes(program, request)
                if not lowering.waiting(program):
                    break
        return Findings(verdicts, [])

    def _first_to_succeed(self, attempt: Callable[[Compiler], T]) -> T:
        with compiling:
            for compiler in self._compilers:
                try:
                    return attempt(compiler)
                except NestedTapes:
                    if compiler is self._compilers[-1]:
                        inner = Compiler(
                            self._function, replace(self._options, transform=Transform.INNER_TAPES), compiler.subject
                        )
                        self._compilers.append(Compiler(self._function, self._options, inner))
        raise AssertionError("each failure adds a compiler")


@functools.cache
def _transposer() -> Compiler:
    return Compiler(tangents.paired, Options(Transform.GRAD, 0, zeros=True))
