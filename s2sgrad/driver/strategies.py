"""The transforms that are made of others, and choose among them.

`hvp` is the gradient of a directional derivative. Forward mode keeps no tape, so what reverse mode then differentiates
is ordinary numerical code, whose loops compile as well as the function's own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.autodiff.transform import needs_table
from s2sgrad.driver.compiler import Call, Compiler, Strategy, Taped
from s2sgrad.driver.plans import DIRECTIONS, Plan
from s2sgrad.errors import NoGradientError
from s2sgrad.ir.types import NUMBER
from s2sgrad.options import Options, Transform, flatten
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.jacobians import leaves
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.differentiation.inner_derivatives import Differentiable
from s2sgrad.specialize.differentiation.mapping import Mapped

_FEW_SOURCES, _MOST_REMEMBERED = 32, 256


def strategy_for(function: Any, options: Options) -> Strategy:
    if options.transform is Transform.FUNCTION:
        return Taped(function, options)
    if options.transform is Transform.VMAP:
        return Compiler(
            function, options, Mapped(function, options.in_axes, options.takes_callee, _directions_of(function))
        )
    if options.transform is Transform.HVP:
        return _of_tangent(function, options)
    if options.transform is Transform.HESSIAN:
        return _Hessian(function, options)
    if options.transform is Transform.JACOBIAN and options.mode == "auto":
        return _Jacobian(function, options)
    return Compiler(function, options)


def _directions_of(function: Any) -> dict[str, int]:
    """The keyword of a derivative's tangent, with the position of its first source."""
    planner = function._planner() if isinstance(function, Differentiable) else None
    if planner is None or planner.options.transform not in DIRECTIONS:
        return {}
    names, source = list(planner.signature.parameters), next(iter(flatten(planner.options.wrt)), "")
    position = source if isinstance(source, int) else names.index(source) if source in names else None
    return {} if position is None else {DIRECTIONS[planner.options.transform]: position}


def _of_tangent(function: Any, options: Options) -> Compiler:
    tangent = Compiler(function, replace(options, transform=Transform.TANGENT, zeros=True))
    return Compiler(function, options, tangent)


def _is_scalar(program: Program) -> bool:
    target = program.body.results[1].type
    return target.only(NUMBER) and target.shape == () and not target.may_be_complex


def _size(nest: Any) -> int:
    if type(nest) is np.ndarray:
        return nest.size
    return sum(np.size(leaf) for leaf in leaves(Nest(nest)) if is_inexact(leaf))


class _Jacobian(Strategy):
    """A Jacobian takes one sweep for each element of the sources or of the result, whichever has fewer."""

    is_settled_by_types = False

    def __init__(self, function: Any, options: Options) -> None:
        self._function, self._has_aux = function, options.has_aux
        self._forward = Compiler(function, replace(options, mode="forward"))
        self._reverse = Compiler(function, replace(options, mode="reverse"))
        self._chosen: dict[Hashable, Compiler] = {}
        self.planner = self._reverse.planner

    def check(self, call: Call, guess: Callable[[Request], Request]) -> None:
        try:
            self._forward.check(call, guess)
        except NoGradientError:
            self._reverse.check(call, guess)

    def compiler_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        plan = self._reverse.variants(call)[1]
        values = (*values, *plan.defaults)
        count = sum(_size(self.planner.source(each, values)) for each in flatten(plan.wrt))
        key = call, order, REGISTRY.version, count, *(getattr(value, "shape", None) for value in values)
        if (chosen := self._chosen.get(key)) is None:
            if len(self._chosen) > _MOST_REMEMBERED:
                self._chosen = {}
            chosen = self._chosen[key] = self._choose(call, values, plan, count, order)
        return chosen

    def _choose(self, call: Call, values: Sequence[Any], plan: Plan, count: int, order: int) -> Compiler:
        """Choose the mode. Only the function knows the size of its result, so it is run where that leaves no trace."""
        given = values[: len(values) - len(plan.defaults)]
        program = self._reverse.survey(call, given)
        if _is_scalar(program) or program.request.options.debug:  # which checks backward sweeps alone
            is_tall = False
        elif program.is_pure and order == 1 and not program.request.options.purpose.is_untyped:
            with np.errstate(all="ignore"):
                result = self._function(*given[: call[0]], **dict(zip(call[1], given[call[0] :], strict=True)))
            is_tall = _size(result[0] if self._has_aux else result) >= count
        else:
            is_tall = count <= _FEW_SOURCES
        best, other = (self._forward, self._reverse) if is_tall else (self._reverse, self._forward)
        try:
            best.variants(call, order)[0].find(values)
        except NoGradientError as missing:  # an op may have a rule for one mode alone
            try:
                other.variants(call, order)[0].find(values)
            except NoGradientError:
                raise missing from None
            return other
        return best


class _Hessian(Strategy):
    """The Jacobian of a first derivative, which runs the function once and takes its directions in blocks.

    A kernel cannot follow every gradient, such as one that needs the table of shadows. There it is faster to take a
    product for each column, if the function may run many times.
    """

    def __init__(self, function: Any, options: Options) -> None:
        self._options = options

        def of(inner: Transform, mode: str, *, is_symmetric: bool = False) -> Compiler:
            first = Compiler(function, replace(options, transform=inner, zeros=True, mode=mode, sparse=False))
            return Compiler(
                function, replace(options, transform=Transform.JACOBIAN, mode=mode, is_symmetric=is_symmetric), first
            )

        modes = "forward", "reverse"
        self._products = _of_tangent(function, replace(options, is_symmetric=True))
        self._of_gradient = [of(Transform.GRAD, mode, is_symmetric=True) for mode in modes]
        self._of_jacobian = [of(Transform.JACOBIAN, mode) for mode in modes]
        self._plain = Compiler(function, replace(options, transform=Transform.GRAD))
        self._chosen: list[Compiler] = []
        self.planner = self._plain.planner

    def check(self, call: Call, guess: Callable[[Request], Request]) -> None:
        try:
            (self._of_gradient[1] if self._options.has_aux else self._products).check(call, guess)
        except NoGradientError:
            self._of_gradient[1].check(call, guess)

    def compiler_for(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        compiled = (each for each in self._chosen if each.has_compiled(call, values, order))
        if (compiler := next(compiled, None)) is None:
            compiler = self._choose(call, values, order)
            self._chosen = sorted({*self._chosen, compiler}, key=lambda each: each is not self._products)
        return compiler

    def _choose(self, call: Call, values: Sequence[Any], order: int) -> Compiler:
        program = self._plain.survey(call, values)
        *better, last = self._of_gradient if _is_scalar(program) else self._of_jacobian

        def loops_in_python(compiler: Compiler) -> int:
            variants, plan = compiler.variants(call, order)
            return sum(not loop.compiled for loop in variants.find((*values, *plan.defaults)).loops)

        if _is_scalar(program) and order == 1 and self._may_take_products(program):
            is_first = self._options.purpose.is_untyped or (self._options.backend == "numba" and needs_table(program))
            better.insert(0 if is_first else 1, self._products)
        counts: dict[Compiler, int] = {}
        for compiler in better:
            with contextlib.suppress(NoGradientError):  # reverse mode alone needs no tangent rules
                counts[compiler] = loops_in_python(compiler)
                if not counts[compiler] or compiler is self._products:
                    break
        return self._products if counts.get(self._products) == 0 else next(iter(counts), last)

    def _may_take_products(self, program: Program) -> bool:
        """Products cannot tell which pairs of leaves are unconnected."""
        options, sources = self._options, program.sources.values()
        has_one_leaf = len(sources) == 1 and all(source.value.type.only(NUMBER) for source in sources)
        return program.is_pure and not options.has_aux and (options.zeros or has_one_leaf)
