"""Decide which values are written where they are used, as parts of expressions, instead of getting a variable."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, If, Node, Op, Region, Role, Try, Value

SUBSCRIPTS = (operator.getitem, operator.setitem, syntax.add_item, syntax.subtract_item)
_LONGEST = 20
"""How many ops one expression may hold."""


class Inlining:
    def __init__(self, function: Region) -> None:
        self.inlined: dict[Value, Node] = {}
        self.uses: Counter[Value] = Counter(function.results)
        subscripts: Counter[Value] = Counter()
        for node in function.walk():
            self.uses.update([*node.args, *(result for region in node.regions for result in region.results)])
            if isinstance(node, Op) and node.function in SUBSCRIPTS and node.rule is not Role.LOAD:
                subscripts[node.args[1]] += 1
        indices = [op for op in function.ops() if op.function in (syntax.make_tuple, slice)]
        simple: set[Value] = set()  # no part of these is computed in place, so they may be written anywhere
        for op in indices:
            if all(isinstance(part, Const) or part.name is not None or part in simple for part in op.args):
                simple.add(op.result)
        for op in reversed(indices):  # an index is spelled out at each use
            if subscripts[op.result] == self.uses[op.result] > (0 if op.result in simple else 1):
                self.inlined[op.result] = op
                for part in op.args:
                    self.uses[part] += self.uses[op.result] - 1
                    subscripts[part] += self.uses[op.result]
        self._sizes: dict[Value, int] = {}
        self._visit(function)

    def statements(self, region: Region) -> list[Node]:
        return [node for node in region.nodes if not (node.results and node.results[0] in self.inlined)]

    def variables(self, values: Iterable[Value]) -> Iterator[Value]:
        """The variables that writing out these values reads."""
        for value in values:
            if value in self.inlined:
                yield from self.variables(self.inlined[value].free)
            elif not isinstance(value, Const):
                yield value

    def _visit(self, region: Region, boundary: object = None) -> None:
        pending: dict[Value, tuple[Node, bool]] = {}
        previous = Node()
        for node in region.nodes:
            for inner in node.regions:
                attempted = [each.key for each in inner.nodes if isinstance(node, Try) and each.key in node.attempted]
                self._visit(inner, attempted[-1] if attempted else None)
            if _raises_result_of(previous, node) and previous.key is not boundary and self._is_expression(previous):
                self.inlined[node.args[0]] = previous
                pending.pop(node.args[0], None)
            previous = node
            size, fragile = 1 + sum(self._sizes.get(r, 0) for inner in node.regions for r in inner.results), False
            for position, arg in enumerate(node.args):
                if (
                    arg in pending
                    and _may_stand(pending[arg][0], node, position)
                    and size + self._sizes[arg] <= _LONGEST
                ):
                    self.inlined[arg], is_fragile = pending.pop(arg)
                    size, fragile = size + self._sizes[arg], fragile or is_fragile
            effects = [op.effects for op in node.ops()]
            if node.key is boundary or getattr(node, "function", None) is syntax.release:
                pending.clear()
            elif any(each.changes_state for each in effects):
                pending = {value: entry for value, entry in pending.items() if not entry[1]}
            elif self._is_expression(node) and node.results[0] not in self.inlined:
                self._sizes[node.results[0]] = size - (getattr(node, "function", None) in (syntax.make_tuple, slice))
                pending[node.results[0]] = node, fragile or any(each.is_volatile or each.raises for each in effects)
        self.inlined.update({value: pending[value][0] for value in region.results if value in pending})

    def _is_expression(self, node: Node) -> bool:
        if len(node.results) != 1 or self.uses[node.results[0]] != 1 or node.results[0].name is not None:
            return False
        return isinstance(node, Op) or self.is_conditional(node)

    def is_conditional(self, node: Node) -> bool:
        """Whether a branch can be written as `a if condition else b`."""
        return isinstance(node, If) and len(node.results) == 1 and not any(map(self.statements, node.regions))


def _raises_result_of(made: Node, user: Node) -> bool:
    """`raise Error(...)` is one statement, whatever effects making the error may have."""
    return isinstance(user, Op) and user.function is syntax.throw and user.args == made.results and not made.regions


def _may_stand(made: Node, user: Node, position: int) -> bool:
    """The target of `+=` is a variable or a part of an array; anything else would be assigned as well."""
    if (
        position == 0
        and isinstance(user, Op)
        and not user.results
        and getattr(user.function, "__name__", "").startswith("i")
    ):
        return isinstance(made, Op) and made.rule is Role.INDEX
    return True
