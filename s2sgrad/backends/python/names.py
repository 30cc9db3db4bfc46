"""Give each value a variable: the user's name where it is free, and the same one on both sides of a merge."""

from __future__ import annotations

import builtins
import keyword
import types
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from s2sgrad.backends.python.hints import hint_for
from s2sgrad.backends.python.inlining import Inlining
from s2sgrad.ir.nodes import Closure, Const, Loop, Node, Region, Role, Try, Value, merges
from s2sgrad.ir.types import NUMBER

Outlives = Callable[[Value], bool]


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and unicodedata.normalize("NFKC", text) == text


def _callees(function: Region) -> set[str]:
    """The helpers that the text will call by their bare names."""
    called = (op.function for op in function.ops() if isinstance(op.function, types.FunctionType))
    return {each.__name__ for each in called if not (each.__module__ or "").startswith("numpy")}


class Names:
    """SSA values are coloured in program order: a name is free again after the last use of the value that has it."""

    def __init__(self, function: Region, inlining: Inlining, reserved: Collection[str]) -> None:
        self.of: dict[Value, str] = {}
        self._inlining = inlining
        self._busy = set(reserved)
        self._counts: Counter[str] = Counter()
        self._target: dict[Value, Value] = {}
        self._wanted: dict[Value, str] = {}
        self._backward = False
        self._of_function: set[Value] = set()
        """The values that the function itself has, and not only its backward sweep."""
        values = [*function.params, *(v for n in function.walk() for r in n.regions for v in r.params)]
        taken = {value.name for value in (*values, *(v for node in function.walk() for v in node.results))}
        self._nameless = "tmp" if "t" in taken else "t", "d"
        """The stem for a value that nothing describes, in each sweep."""
        self._spoken_for = {*taken, *reserved, *vars(builtins), *_callees(function)}
        self._recorded: dict[Value, Value] = {}
        """For a value that is read from a tape, the one that was written there."""
        self._source: dict[Value, Value] = {}
        """For the result of a branch or loop, the first value that may become it."""
        loops = {node.key: node for node in function.walk() if isinstance(node, Loop) and node.records}
        for node in function.walk():
            if isinstance(node, Loop) and node.mirror in loops:
                self._recorded.update(zip(node.replayed, loops[node.mirror].recorded, strict=False))
            for target, source in merges(node):
                if isinstance(source, Const):
                    continue
                self._source.setdefault(target, source)
                if source not in self._target or source.name == target.name:
                    self._target[source] = target
        for param in function.params:
            self._define(param)
        self._scan(function, lambda value: False)

    def _hint(self, value: Value) -> str:
        seen = set()
        while value.name is None and value in self._target and value not in seen:
            seen.add(value)
            value = self._target[value]
        if value.name and is_name(value.name):
            return value.name
        is_part = value.op is not None and value.op.rule is Role.INDEX and value.op.args[0] in self._of_function
        is_adjoint = self._backward and value.type.may_be(NUMBER) and value.type.may_be_inexact and not is_part
        hint = None if is_adjoint else hint_for(self._maker(value))
        return hint if hint and is_name(hint) and hint not in self._spoken_for else self._nameless[is_adjoint]

    def _maker(self, value: Value) -> Value:
        """The result of an op that reaches this value through tapes and merges."""
        seen = set()
        while value.op is None and value not in seen:
            seen.add(value)
            value = self._recorded.get(value) or self._source.get(value, value)
        return value

    def _define(self, value: Value, *preferred: Value) -> None:
        hint, target = self._hint(value), self._target.get(value)
        related = [
            self.of.get(each) or self._wanted.get(each) for each in (*preferred, value, target) if each is not None
        ]
        options = [name for name in related if name and (name == hint or name.rpartition("_")[0] == hint)]
        options += [hint, *(f"{hint}_{n}" for n in range(1, 10))]
        name = next((option for option in options if option not in self._busy), None)
        while name is None or name in self._busy:
            self._counts[hint] += 1
            name = f"{hint}_{9 + self._counts[hint]}"
        self.of[value] = name
        self._of_function.update(() if self._backward else (value,))
        self._busy.add(name)
        if target is not None:
            self._wanted.setdefault(target, name)

    def _release(self, values: Iterable[Value]) -> None:
        self._busy.difference_update(self.of[value] for value in values)

    def _scan(self, region: Region, outlives: Outlives) -> None:
        statements, reads = self._inlining.statements(region), self._inlining.variables
        uses = [set(reads(node.free)) for node in statements]
        last = {value: n for n, used in enumerate([*uses, set(reads(region.results))]) for value in used}
        for n, (node, used) in enumerate(zip(statements, uses, strict=True)):
            self._backward = node.statement.undone if node.statement is not None else self._backward

            def later(value: Value, n: int = n) -> bool:
                return last.get(value, -1) > n or outlives(value)

            dying = {value for value in used if not later(value)}
            if isinstance(node, Loop):
                self._loop(node, dying, later)
            elif isinstance(node, Closure):
                self._inside(node.regions[0], (), used.__contains__)
                self._define(node.results[0])
            else:
                self._branches(node, dying, later)
                self._release(dying)
                for position, result in enumerate(node.results):
                    self._define(result, *(arm.results[position] for arm in node.regions))
            self._release(result for result in node.results if not later(result))

    def _inside(self, region: Region, dead: Iterable[Value], outlives: Outlives) -> None:
        busy = set(self._busy)
        self._release(dead)
        for param in region.params:
            self._define(param)
        self._scan(region, lambda value: outlives(value) or value in region.params)
        self._busy = busy

    def _branches(self, node: Node, dying: set[Value], later: Outlives) -> None:
        needs = [set(self._inlining.variables(arm.free)) for arm in node.regions]
        for position, arm in enumerate(node.regions):
            rescued = needs[1] if isinstance(node, Try) and position == 0 else set()

            def outlives(value: Value, rescued: set[Value] = rescued) -> bool:
                return later(value) or value in rescued

            self._inside(arm, dying - needs[position] - rescued, outlives)

    def _loop(self, node: Loop, dying: set[Value], later: Outlives) -> None:
        """A carried value keeps its variable after the loop. The header is evaluated after those are initialised."""
        reads = self._inlining.variables
        inside = {*reads(node.body.free), *reads(node.args[:2])}
        if node.records:
            self._define(node.results[-1])
        self._release(dying - inside)
        for carried, initial, final in zip(node.carried, node.initial, node.final, strict=True):
            self._define(carried, initial)
            self.of[final] = self.of[carried]
        busy = set(self._busy)
        backward, self._backward = self._backward, False  # what a tape holds is no adjoint
        for value in (node.item, *node.replayed):
            value.name = value.name if self._inlining.uses[value] else "_"
            self._define(value, self._recorded.get(value, value))
        self._backward = backward
        used = set(reads(Region(node.body.nodes, node.body.results).free))
        self._release(value for value in node.carried if value not in used)
        self._scan(node.body, lambda value: value in inside or later(value))
        self._busy = busy
        self._release(dying & inside)
