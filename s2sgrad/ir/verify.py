"""Check that a region is well formed. The tests do so after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from s2sgrad.ir.nodes import Const, If, Loop, Op, Region, Try, Value
from s2sgrad.ir.printer import show


class MalformedIR(AssertionError):
    pass


def verify(function: Region, *, taped: bool = True) -> None:
    """Each value is defined once and read where it is visible, and regions fit their nodes.

    Until it is `taped`, a backward sweep may read any value of the forward sweep.
    """
    defined: set[Value] = set()
    visible: set[Value] = set()

    def require(condition: bool, problem: str) -> None:
        if not condition:
            raise MalformedIR(f"{problem}\n{show(function)}")

    def define(values: Iterable[Value], scope: list[Value]) -> None:
        for value in values:
            require(value not in defined and not isinstance(value, Const), f"{value.name} is defined twice")
            defined.add(value)
            visible.add(value)
            scope.append(value)

    def read(values: Iterable[Value]) -> None:
        for value in values:
            require(
                isinstance(value, Const) or value in (visible if taped else defined), f"{value.name} is not visible"
            )

    def check(region: Region) -> None:
        scope: list[Value] = []
        define(region.params, scope)
        for node in region.nodes:
            read(node.args)
            for inner in node.regions:
                check(inner)
            if isinstance(node, Op):
                require(len(node.labels) in (0, len(node.args)), "labels do not match the arguments")
            elif isinstance(node, (If, Try)):
                require({len(arm.results) for arm in node.regions} == {len(node.results)}, "a branch lacks a result")
            elif isinstance(node, Loop):
                count = len(node.initial)
                require(len(node.carried) == len(node.following) == count, "a loop drops a carried value")
                require(len(node.results) == count + node.records, "a loop lacks a result")
            define(node.results, scope)
        read(region.results)
        visible.difference_update(scope)

    check(function)
