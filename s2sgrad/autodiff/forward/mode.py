"""Walk a function in its own order, writing the tangent of each branch, loop and op.

The tangents are either *woven* into the function, which then keeps no tape, or make a sweep of their own that can run
once for each of many directions. That sweep mirrors the function's branches and loops, as a backward sweep does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from s2sgrad.autodiff.forward import ops
from s2sgrad.autodiff.forward.tangents import Tangent, Tangents
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Const, If, Loop, Node, Op, Region, Try, Value
from s2sgrad.ir.types import NOTHING
from s2sgrad.specialize.core.builder import Local


class ForwardMode(Tangents):
    def push(self, nodes: Sequence[Node]) -> None:
        s = self.s
        for node in nodes:
            s.origin, s.statement = node.origin or s.origin, self.derived_from(node.statement)
            with s.at(node.key):
                if isinstance(node, Op):
                    s.nodes += [node] if self.woven else []
                    ops.push(self, node)
                    continue
                start = len(s.nodes)
                if isinstance(node, Loop):
                    self._push_loop(node)
                elif isinstance(node, (If, Try)):
                    self._push_branch(node)
                if self.woven:
                    s.nodes[start:] = [
                        _woven(node, each) if each.mirror is node.key else each for each in s.nodes[start:]
                    ]

    def _push_branch(self, node: If | Try) -> None:
        statement = self.s.statement

        def push_arm(arm: Region) -> None:
            self.push(arm.nodes)
            self.s.statement = statement
            self._hand_on(arm.results, node.results)

        self.s.branch(node.condition, *(partial(push_arm, arm) for arm in node.regions), mirror=node.key)
        self._receive(node.results, node.results)

    def _push_loop(self, node: Loop) -> None:
        statement = self.s.statement

        def trip(_: Value) -> Value:
            self._receive(node.carried, node.carried, keep=True)
            self.push(node.body.nodes)
            self.s.statement = statement
            self._hand_on(node.following, node.carried)
            return TRUE

        self._hand_on(node.initial, node.carried)
        counted = node.sequence.type.cls is range and not node.conditional
        self.s.loop(node.sequence if counted else Const(None), NOTHING, trip, mirror=node.key)
        self._receive(node.carried, node.final)

    def _hand_on(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        """Put the tangents in variables of the builder, which merges them where paths meet."""
        for source, target in zip(sources, targets, strict=True):
            if self.travels_by_name(target):
                value, reached = self.named(source) or Tangent(self.zero_in_place_of(source, target), FALSE)
                self.s.set(Local(target, "d"), value)
                self.s.set(Local(target, "reached", is_flag=True), reached)

    def _receive(self, owners: Sequence[Value], targets: Sequence[Value], *, keep: bool = False) -> None:
        for owner, target in zip(owners, targets, strict=True):
            if self.travels_by_name(owner):
                slot, flag = Local(owner, "d"), Local(owner, "reached", is_flag=True)
                self.name(target, Tangent(self.s.get(slot), self.s.get(flag)))
                if not keep:
                    self.s.set(slot, UNDEFINED)
                    self.s.set(flag, FALSE)


def _woven(node: Node, mirror: Node) -> Node:
    """Join a branch or loop and its mirror into one that gives the results of both.

    The regions of `mirror` hold the nodes of both already.
    """
    own_params = 1 if isinstance(node, Loop) else 0
    regions = tuple(
        Region(both.nodes, (*region.results, *both.results), (*region.params, *both.params[own_params:]))
        for region, both in zip(node.regions, mirror.regions, strict=True)
    )
    args = (*node.args, *mirror.initial) if isinstance(mirror, Loop) else node.args
    return replace(node, args=args, regions=regions, results=(*node.results, *mirror.results))
