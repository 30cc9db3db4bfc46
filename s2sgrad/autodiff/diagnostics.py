"""Find what stands between a source and the target and cannot be differentiated."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from s2sgrad.analysis.activity import WRITES, Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import is_unsafe_view
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.analysis.type_tests import undecided_branches
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import regions_of
from s2sgrad.ir.nodes import If, Op, Region, Role, Value
from s2sgrad.ir.types import NUMBER, TEXT
from s2sgrad.rules.registry import Elementwise, View
from s2sgrad.runtime.loans import ACROSS_A_WRITE
from s2sgrad.specialize.checks.broadcasts import is_checked_as_it_runs
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


def of_specializer(program: Program) -> list[Diagnostic]:
    """What the specializer refused. It is not certain where a test of a type may keep the function from it."""
    if not program.diagnostics:
        return []
    tested = {op.origin for branch in _undecided(program.as_written, program.request) for op in branch.ops()}
    return [replace(each, is_certain=False) if each.origin in tested else each for each in program.diagnostics]


def _undecided(function: Region, request: Request) -> list[If]:
    pairs = zip(function.params, request.parameters, strict=False)
    return undecided_branches(function, (value for value, parameter in pairs if parameter.is_optional))


def missing_rules(
    function: Region, activity: Activity, sources: Mapping[Value, str | None], target: str, request: Request
) -> Iterator[Diagnostic]:
    """The ops that a gradient must pass through and that have no rule.

    Where only running the code can tell whether a number matters, its adjoint raises the error instead.
    """
    for op in function.ops():
        if not isinstance(op.rule, Diagnostic):
            continue
        if op.result in activity.certain or (op.result in activity.possible and not op.result.type.only(NUMBER)):
            why = _why(op, activity, sources, target) if op.rule.op else ""
            is_certain = op.rule.is_certain and _is_inevitable(op, function, activity, sources, request)
            yield replace(op.rule, advice=why + op.rule.advice, is_certain=is_certain)


def _is_inevitable(op: Op, function: Region, activity: Activity, sources: Iterable[Value], request: Request) -> bool:
    undecided = _undecided(function, request)
    if any(arg.type.only(TEXT) and arg.type.active for arg in op.args):  # no gradient passes through text
        return not undecided
    return activity.is_inevitable(op, sources, undecided, filter(_may_mean_anything, function.ops()))


def _may_mean_anything(op: Op) -> bool:
    """Whether it has no rule for the types that were guessed, and may do anything with its arguments for others."""
    is_call = isinstance(op.function, syntax.Method) or op.function is operator.call
    is_guess = isinstance(op.rule, Diagnostic) and not op.rule.is_certain
    return is_guess or (op.rule is Role.TAINT and is_call and len(op.args) > 1)


def _why(op: Op, activity: Activity, sources: Mapping[Value, str | None], target: str) -> str:
    for position, arg in enumerate(op.args):
        if activity.is_active(arg) and (source := activity.first_source(arg, list(sources))) is not None:
            label = op.labels[position] if op.labels else None
            ordinal = _ORDINALS[position] if position < len(_ORDINALS) else f"{position + 1}th"
            which = f"argument `{label}`" if label else "argument" if len(op.args) == 1 else f"{ordinal} argument"
            return f"Its {which} depends on `{sources[source]}`, and its result reaches {target}.\n"
    return ""


def unsafe_views(function: Region, activity: Activity, storage: AdjointStorage) -> Iterator[Diagnostic]:
    """Views whose adjoints are not kept with their bases are right only as long as no write passes between the two."""
    ops = list(function.ops())
    targets = {
        site
        for op in ops
        if op.rule in (*WRITES, Role.STORE) or (op.effects.writes and op.function is not iter)
        for arg in op.args[:1]
        for site in arg.type.sites & op.effects.writes
    }
    for op in ops:
        if op.origin is None or not op.results:
            continue
        if op.rule is Role.STOP and not targets.isdisjoint(op.result.type.sites):
            advice = "It is the same memory as the original, whose gradient would not see the write. Write to a copy."
            yield Diagnostic("the result of `stop_gradient` is written to", op.origin, advice)
        elif (
            is_unsafe_view(op)
            and not is_checked_as_it_runs(op)
            and activity.is_active(op.result)
            and not _is_only_tested(op.result, function)
            and (not targets.isdisjoint(op.result.type.sites) or _outlives_a_write(op, ops, function, storage))
        ):
            yield Diagnostic(ACROSS_A_WRITE[0], op.origin, ACROSS_A_WRITE[1])


def _is_only_tested(view: Value, function: Region) -> bool:
    """Whether nothing reads it but comparisons and the like, which give new constants."""
    readers = [node for node in function.walk() if view in node.args]
    is_passed_on = any(view in region.results for region in regions_of(function))
    return not is_passed_on and all(
        isinstance(node, Op) and node.rule is None and node.results and _is_test(node) for node in readers
    )


def _is_test(op: Op) -> bool:
    is_ordering = op.function in (operator.lt, operator.le, operator.gt, operator.ge)
    return is_ordering or all(result.type.is_boolean for result in op.results)


def _outlives_a_write(view: Op, ops: Sequence[Op], function: Region, storage: AdjointStorage) -> bool:
    base = [site for site in array_sites(view.args[0].type) if any(site in op.effects.writes for op in ops)]
    if not base or not storage.changes_after(view, view.args[0]):
        return False
    readers = [
        node
        for node in function.walk()
        if view.result in node.args or any(view.result in r.results for r in node.regions)
    ]
    return not all(
        isinstance(node, Op)
        and (isinstance(node.rule, Elementwise) or getattr(node.rule, "view", None) is View.NEVER or not node.results)
        and node.rule is not Role.STORE
        and not storage.written_between(view, node, base, function)
        for node in readers
    )
