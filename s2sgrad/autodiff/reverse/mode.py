"""Walk the forward sweep backwards, writing the adjoint of each branch, loop and op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.autodiff.reverse import ops
from s2sgrad.autodiff.reverse.adjoints import Adjoints
from s2sgrad.autodiff.sweep import Adjoint
from s2sgrad.ir import checkpoints
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    UNDEFINED,
    Const,
    ContainerLiteral,
    If,
    Loop,
    Node,
    Op,
    Region,
    Role,
    Try,
    Value,
    is_constant,
    merges,
)
from s2sgrad.ir.types import NOTHING
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.setting import Setting


class ReverseMode(Adjoints):
    def __init__(self, setting: Setting, activity: Activity, storage: AdjointStorage) -> None:
        super().__init__(setting, activity, storage)
        self.marks: dict[object, Callable[[], object]] = {}
        """What to do when the sweep comes to the op with this key, before it is undone."""

    def emit_adjoint(self, nodes: Sequence[Node]) -> None:
        stop = len(nodes)
        while stop:
            condition = self._sole_flag(nodes[stop - 1])
            start = stop - 1
            if condition is None or condition.type.known is not None:
                self._undo_node(nodes[start])
            else:
                may_nest = self.s.branch_depth < 6  # a long chain of early returns would indent without end
                while (
                    may_nest and start and any(self._sole_flag(nodes[start - 1]) is flag for flag in (condition, FALSE))
                ):
                    start -= 1
                self._undo_if(condition, nodes[start:stop])
            stop = start

    def _undo_if(self, condition: Value, nodes: Sequence[Node]) -> None:
        """Write the adjoints of a run of nodes that all hang on the same flag, under one test of it."""
        nodes = [node for node in nodes if not (isinstance(node, Op) and node.rule is Role.ENTRY)]
        results = [result for node in nodes for result in node.results if not self.is_alias(result)]

        def reached() -> None:
            for result in results:
                if self.s.get(self.flag(result)) is condition:
                    self.s.set(self.flag(result), TRUE)
            self.emit_adjoint(nodes)
            self.repair_all()
            self.forget(results)

        self.repair_all()
        self.s.statement = self.undone(nodes[-1].statement)
        self.s.branch(condition, reached, partial(self.forget, results))

    def _sole_flag(self, node: Node) -> Value | None:
        """The flag without which the adjoint of this node does nothing, if there is one."""
        if any(map(self._acts_by_itself, node.ops())) or any(map(self.has_own_buffer, node.results)):
            return None
        if isinstance(node, Op) and node.rule is Role.ENTRY:
            return FALSE
        if isinstance(node, Op) and node.function in (checkpoints.begin, checkpoints.end):
            return None
        flags = {self.s.get(self.flag(result)) for result in node.results if not self.is_alias(result)}
        flags = {flag for flag in flags if not is_constant(flag, False)}
        return FALSE if not flags else flags.pop() if len(flags) == 1 else None

    def _acts_by_itself(self, op: Op) -> bool:
        if op.key in self.marks:
            return True
        if op.rule is None:
            return False
        if isinstance(op.rule, ContainerLiteral) or op.rule is Role.COPY:
            return self.storage.by_identity(op.result.type.sites) and self.activity.is_active(op.result)
        if op.rule is Role.SHIFT:
            return self.storage.by_identity(op.effects.writes)
        if op.effects.writes or op.rule is Role.CALL:
            return not op.args or op.rule in (Role.STORE, Role.CALL) or self.activity.needs_adjoint(op.args[0])
        return op.effects.allocates is not None and any(
            self.storage.in_table(r) and self.activity.needs_adjoint(r) for r in op.results
        )

    def _undo_node(self, node: Node) -> None:
        if self._sole_flag(node) is FALSE:
            return
        s = self.s
        s.origin, s.statement = node.origin or s.origin, self.undone(node.statement)
        with s.at(node.key):
            if isinstance(node, Op):
                self.marks.get(node.key, list)()
                ops.emit_adjoint(self, node)
            elif isinstance(node, Loop):
                self._undo_loop(node)
            elif isinstance(node, (If, Try)):
                self._undo_branch(node)

    def _undo_region(
        self,
        node: Node,
        region: Region,
        adjoints: Sequence[Adjoint],
        then: Callable[[], object],
        borrowed: Sequence[Value] = (),
    ) -> None:
        statement = self.s.statement
        with self.undoing(region, borrowed):
            for source, merged, adjoint in zip(region.results, node.results, adjoints, strict=True):
                self.hand_back(source, merged, adjoint)
            self.emit_adjoint(region.nodes)
            then()
        self.forget(result for inner in region.nodes for result in inner.results)
        self.s.statement = statement

    def _undo_branch(self, node: If | Try) -> None:
        """An array from outside that the branch renames gets its buffer as a result of the backward branch."""
        s, adjoints = self.s, list(map(self.take_merged, node.results))
        self.repair_all()
        renamed = dict.fromkeys(source for merged, source in merges(node) if self.has_own_buffer(merged))
        buffers = {
            array: Local(array, "buffer") for array in renamed if array in node.free and self.lacks_buffer(array)
        }

        def pass_buffers_out() -> None:
            for array, buffer in buffers.items():
                s.set(buffer, self.shadow(array))

        arms = [partial(self._undo_region, node, arm, adjoints, pass_buffers_out, [*buffers]) for arm in node.regions]
        s.branch(node.condition, *arms, mirror=node.key)
        for array, buffer in buffers.items():
            self.adopt(array, Adjoint(s.get(buffer), FALSE))
            s.set(buffer, UNDEFINED)

    def _undo_loop(self, node: Loop) -> None:
        """Write the adjoint of a loop.

        Between trips, the adjoint of each carried value is kept under the name of its final value.
        """
        for final in node.final:
            self.put(final, self.take_merged(final))
        self.repair_all()

        def hand_over() -> None:
            for carried, final in zip(node.carried, node.final, strict=True):
                self.put(final, self.take_merged(carried) if self.has_own_buffer(final) else self.take(carried))

        def trip(_: Value) -> Value:
            self._undo_region(node, node.body, list(map(self.peek, node.final)), hand_over)
            return TRUE

        counted = node.sequence.type.cls is range and not node.conditional
        self.s.loop(node.sequence if counted else Const(None), NOTHING, trip, mirror=node.key, reverse=True)
        adjoints = list(map(self.peek, node.final))
        self.forget(node.final)
        for initial, final, adjoint in zip(node.initial, node.final, adjoints, strict=True):
            self.hand_back(initial, final, adjoint)
