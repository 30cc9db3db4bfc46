"""Compile a derivative whole, for a call in code under `numba.njit`; or tell which line stands in the way."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from s2sgrad.backends.numba.njit.plans import NotCompilable, Path, Plan, expecting, is_for_numba
from s2sgrad.backends.numba.njit.whole import Whole, compile_whole
from s2sgrad.backends.numba.runtime.callbacks import Acts, Callback
from s2sgrad.backends.python import link
from s2sgrad.backends.python.statements import write_function
from s2sgrad.driver import overlap, pipeline
from s2sgrad.driver.compiler import Compiler, Strategy
from s2sgrad.driver.variants import compiling
from s2sgrad.errors import Origin, TransformError
from s2sgrad.explain.connectivity import Cause
from s2sgrad.guards import terms
from s2sgrad.guards.terms import Term
from s2sgrad.options import Options, Transform
from s2sgrad.runtime import overlap as checks


def plan_for(derivative: Any, strategy: Strategy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Plan, Term]:
    """The plan for such arguments, and the condition on all else under which it holds."""
    planner = strategy.planner
    if planner.options.backend != "numba":
        raise _refusal("runs in Python and NumPy", planner.origin, 'Make it with backend="numba".')
    if planner.options.sparse:
        raise _refusal("gives sparse matrices, which Numba's code cannot hold", planner.origin, "Take dense ones.")
    compiler = Compiler(derivative, Options(Transform.PLAIN, (), backend="numba"))
    values = (*args, *kwargs.values())
    try:
        with compiling:
            variants = compiler.variants((len(args), tuple(kwargs)), widened=True)[0]
            function, compilation = pipeline.as_ir(variants.request_for(values), is_linked=False)
            whole = compile_whole(function, compilation.storage)
        if whole.kernel is None:
            _require_compiled_loops(strategy, whole, args, kwargs)
    except (TransformError, TypeError) as error:
        raise NotCompilable(str(error)) from None
    if whole.result is None or not is_for_numba(whole.result):
        advice = "Numba's code takes numbers, arrays and tuples of those. Make `wrt` and the sources such."
        raise _refusal("gives a result whose type Numba's code cannot hold", planner.origin, advice)
    verdicts = strategy.findings((len(args), tuple(kwargs)), values).verdicts
    reasons = [each.reason for each in verdicts if each.reason]
    result = whole.result if any(each.cause is Cause.BRANCH for each in reasons) else expecting(whole.result)
    condition = compilation.program.setting.signature.condition()
    if whole.kernel is None:
        return Plan(result), condition
    listing = write_function(whole.inputs, "inputs", planner.namespace)
    plan = Plan(result, whole.kernel, link.link(listing, link.lines_of(listing, [])))
    has_clashes = any(overlap.overlap_checks(compilation.program, compilation.derived))
    return _guarded(replace(plan, are_apart=has_clashes or bool(whole.kernel.convention.apart)), condition), condition


def _refusal(problem: str, origin: Origin, advice: str) -> NotCompilable:
    *callers, last = origin.spans()
    frames = [span.render(caret=False) for span in callers] + [last.render(caret=True)]
    return NotCompilable(
        "\n".join([f"this derivative cannot be called in Numba's code, since it {problem}", *frames, advice])
    )


def _require_compiled_loops(strategy: Strategy, whole: Whole, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Loops over objects are compiled, though Python must hand them their objects. That alone is no obstacle."""
    advice, (reason, origin) = "Move that out of the function, or call the derivative from Python.", whole.obstacle
    loops = strategy.variant(args, kwargs)[0].loops if whole.has_objects else []
    for loop in loops:
        requests = (each for kernel in loop.kernels for each in kernel.requests)
        if not loop.compiled or any(isinstance(each, Callback) and each.acts is not Acts.NOTHING for each in requests):
            raise _refusal(f"has a loop that needs Python: {loop.reason or 'it ' + reason}", loop.origin, advice)
    if not any(loop.is_loop for loop in loops):
        raise _refusal(reason, origin or strategy.planner.origin, advice)


def _guarded(plan: Plan, condition: Term) -> Plan:
    """Numba's types settle the classes of the arguments. Their lengths and their memory are checked in each call."""
    for term in terms.conjuncts(condition):
        inside = list(term.walk())
        if not any(isinstance(each, terms.Argument) for each in inside) or isinstance(term, terms.HasClass):
            continue
        if isinstance(term, terms.IsArray) and (path := _path_of(term.subject)) is not None:
            plan = replace(plan, extents=(*plan.extents, (path, tuple(map(tuple, term.axes)))))  # type: ignore[arg-type]
        elif _calls(inside, checks.overlapping, checks.aliased):
            plan = replace(plan, are_apart=True)
        elif not _is_settled_by_types(term, inside):
            return Plan(plan.result)
    return plan


def _calls(inside: list[Term], *functions: Callable[..., Any]) -> bool:
    return any(
        isinstance(each, terms.Constant) and any(map(operator.is_, functions, [each.value] * 2)) for each in inside
    )


def _is_settled_by_types(term: Term, inside: list[Term]) -> bool:
    """Whether it is about the length of a tuple, the classes in one, or `None`."""
    is_none = isinstance(term, terms.Compare) and term.right == terms.Constant(None)
    return is_none or isinstance(term, terms.ClassesAmong) or _calls(inside, len)


def _path_of(term: Term) -> Path | None:
    if isinstance(term, terms.Argument):
        return (term.position,)
    if isinstance(term, terms.Part) and type(term.key.value) is int and (path := _path_of(term.holder)) is not None:
        return (*path, term.key.value)
    return None
