"""Check that a region is well formed. The tests do so after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from s2sgrad.ir.nodes import Const, If, Loop, Node, Op, Region, Try, Value
from s2sgrad.ir.printer import show


class MalformedIR(AssertionError):
    pass


def verify(function: Region, *, is_linked: bool = True) -> None:
    """Each value is defined once, knows its op, and is read where it is visible; regions fit their nodes.

    Until the sweeps are linked, the backward one may read any value of the forward one.
    """
    try:
        _Verifier(is_linked).check(function)
    except MalformedIR as error:
        problem, culprit = error.args
        raise MalformedIR(f"{problem}\n{show(function, culprit=culprit)}") from None


class _Verifier:
    def __init__(self, is_linked: bool) -> None:
        self._defined: set[Value] = set()
        self._visible: set[Value] = set()
        self._readable = self._visible if is_linked else self._defined

    def check(self, region: Region) -> None:
        scope: list[Value] = []
        self._define(region.params, scope)
        for node in region.nodes:
            self._read(node.operands)
            for inner in node.inner_regions:
                self.check(inner)
            if problem := _misshapen(node):
                raise MalformedIR(problem, node.results[0] if node.results else None)
            self._define(node.results, scope)
        self._read(region.results)
        self._visible.difference_update(scope)

    def _define(self, values: Iterable[Value], scope: list[Value]) -> None:
        for value in values:
            if value in self._defined or isinstance(value, Const):
                raise MalformedIR("a value is defined twice", value)
            self._defined.add(value)
            self._visible.add(value)
            scope.append(value)

    def _read(self, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self._readable and not isinstance(value, Const):
                raise MalformedIR("a value is read where it is not visible", value)


def _misshapen(node: Node) -> str | None:
    if isinstance(node, Op):
        if any(result.op is not node for result in node.results):
            return "a result does not know its op"
        return None if len(node.labels) in (0, len(node.args)) else "labels do not match the arguments"
    if isinstance(node, (If, Try)) and {len(arm.results) for arm in node.regions} != {len(node.results)}:
        return "a branch lacks a result"
    if isinstance(node, Loop):
        count = len(node.initial)
        if not len(node.carried) == len(node.following) == count:
            return "a loop drops a carried value"
        if len(node.results) != count + node.records:
            return "a loop lacks a result"
    return None
