"""Build structured SSA from code that assigns to variables. The forward and the backward sweep are both built so."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from s2sgrad.analysis.points_to import Heap
from s2sgrad.errors import Diagnostic, Origin, TransformError
from s2sgrad.ir.nodes import (
    FALSE,
    PURE,
    TRUE,
    UNDEFINED,
    Const,
    ContainerLiteral,
    Effects,
    If,
    Loop,
    Node,
    Op,
    OpRule,
    Region,
    Statement,
    Value,
    defining,
    is_constant,
    same_value,
)
from s2sgrad.ir.syntax import make_tuple
from s2sgrad.ir.types import BOOL, OBJECT, Type, join, join_all

Action = Callable[[], object]
_DEEPEST_LOOPS = 20
"""Python compiles no more, so there is no use in going on to make the derivative."""


class Unreachable(Exception):
    """The code being built has raised, so nothing follows it."""


class Local(NamedTuple):
    owner: Hashable
    name: Any
    is_flag: bool = False
    """A flag is false until it is set. Any other variable is undefined."""


@dataclass
class Arm:
    """What building some code would do, had it not been set aside."""

    nodes: list[Node]
    changes: dict[Local, Value]
    returns: bool = True


class Builder:
    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.nodes: list[Node] = []
        self.origin: Origin | None = None
        self.statement: Statement | None = None
        self.loop_depth = self.branch_depth = 0
        self._variables: dict[Local, Value] = {}
        self._before: dict[Local, Value | None] = {}
        self._position: Hashable = None
        self._ordinals: dict[Hashable, int] = {}

    # A program point has the same number in every pass over the function.

    def point(self, tag: Hashable) -> int:
        ordinal = self._ordinals[tag] = self._ordinals.get(tag, 0) + 1
        return self.heap.number((self._position, tag, ordinal))

    @contextmanager
    def at(self, position: Hashable) -> Iterator[None]:
        outer = self._position, self._ordinals
        self._position, self._ordinals = position, {}
        try:
            yield
        finally:
            self._position, self._ordinals = outer

    # Ops

    def emit_many(
        self,
        function: Any,
        args: Sequence[Value],
        types: Sequence[Type],
        *,
        labels: Sequence[str | None] = (),
        effects: Effects = PURE,
        rule: OpRule = None,
    ) -> tuple[Value, ...]:
        op = Op(
            function=function,
            args=tuple(args),
            labels=tuple(labels) if any(label is not None for label in labels) else (),
            results=tuple(map(Value, types)),
            effects=effects,
            rule=rule,
            origin=self.origin,
            statement=self.statement,
        )
        self.add(op)
        return op.results

    def emit(self, function: Any, args: Sequence[Value], type: Type, **details: Any) -> Value:
        (result,) = self.emit_many(function, args, [type], **details)
        return result if type.known is None else Const(type.known.value)

    def add(self, node: Node) -> None:
        self.nodes.append(defining(node))

    def display(self, function: Any, cls: type, args: Sequence[Value], keys: Sequence[Any] | None = None) -> Value:
        """A new container. Without `keys`, it is a sequence of the arguments."""
        length = len(args) if keys is None else None
        keys = tuple(range(len(args)) if keys is None else keys)
        site = self.heap.site(self.point((cls, keys)), cls, length=length, made_with=keys)
        for key, item in zip(keys, args, strict=True):
            if key is not None:
                self.heap.initialise(site, key, item.type)
        made = Type(OBJECT, sites=frozenset({site}))
        return self.emit(function, args, made, effects=Effects(allocates=site), rule=ContainerLiteral(keys))

    def tuple_of(self, items: Sequence[Value]) -> Value:
        return self.display(make_tuple, tuple, items)

    # Variables

    def get(self, variable: Local) -> Value:
        return self._variables.get(variable) or (FALSE if variable.is_flag else UNDEFINED)

    def set(self, variable: Local, value: Value) -> None:
        if variable not in self._before:
            self._before[variable] = self._variables.get(variable)
        self._variables[variable] = value

    def values_in_scope(self) -> list[Value]:
        return list(self._variables.values())

    def survivors(self) -> Callable[[Local], bool]:
        """Called before a branch or loop: which variables will matter after it."""
        return lambda variable: True

    def name_for(self, variable: Local) -> str | None:
        return None

    def capture(self, build: Action) -> Arm:
        outer = self.nodes, self._before
        arm = Arm([], {})
        self.nodes, self._before = arm.nodes, {}
        self.branch_depth += 1
        try:
            build()
        except Unreachable:
            arm.returns = False
        finally:
            for variable, before in self._before.items():
                value = self.get(variable)
                del self._variables[variable]
                if before is not None:
                    self._variables[variable] = before
                if not same_value(value, self.get(variable)):
                    arm.changes[variable] = value
            self.nodes, self._before = outer
            self.branch_depth -= 1
        return arm

    def splice(self, arm: Arm) -> None:
        self.nodes += arm.nodes
        for variable, value in arm.changes.items():
            self.set(variable, value)
        if not arm.returns:
            raise Unreachable

    # Control flow

    def branch(self, condition: Value, then: Action, otherwise: Action = list, **details: Any) -> None:
        if condition.type.known is not None and not details:
            (then if condition.type.known.value else otherwise)()
            return
        survives, origin = self.survivors(), self.origin
        arms = self.capture(then), self.capture(otherwise)
        details.update(args=(condition,), origin=origin, statement=self.statement)
        if not all(arm.returns for arm in arms):  # what follows is simply the rest of the arm that returns
            rest = arms[0] if arms[0].returns else arms[1]
            self.add(If(regions=tuple(Region(() if arm is rest else tuple(arm.nodes)) for arm in arms), **details))
            self.splice(rest)
            return
        merger = Merger(self, [arm.nodes for arm in arms])
        merged = {}
        for variable in filter(survives, arms[0].changes | arms[1].changes):
            values = [arm.changes.get(variable) or self.get(variable) for arm in arms]
            if (
                variable.is_flag
                and is_constant(values[0], True)
                and (is_constant(values[1], False) or values[1] is condition)
            ):
                merged[variable] = merger.merge([condition, condition], None)
            else:
                merged[variable] = merger.merge(values, self.name_for(variable))
        regions = tuple(Region(tuple(arm.nodes), merger.given(n)) for n, arm in enumerate(arms))
        self.add(If(regions=regions, results=merger.results, **details))
        for variable, finish in merged.items():
            self.set(variable, finish())

    def select(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        result = Local(None, self.point("select"))
        self.branch(condition, lambda: self.set(result, then()), lambda: self.set(result, otherwise()))
        value = self.get(result)
        self.set(result, UNDEFINED)
        return value

    def loop(
        self, sequence: Value, item_type: Type, body: Callable[[Value], Value], going: Value = TRUE, **details: Any
    ) -> dict[Local, Value]:
        """`body` takes the item and says whether to go on. It is built again until the types of variables settle.

        Gives what the loop carries.
        """
        if self.loop_depth >= _DEEPEST_LOOPS:
            assert self.origin is not None
            advice = f"Counting the calls that lead here, it lies inside {_DEEPEST_LOOPS} loops. Join some into one."
            raise TransformError(Diagnostic("this loop is nested too deeply", self.origin, advice, is_certain=True))
        point, survives, origin = self.point("loop"), self.survivors(), self.origin
        proceed = Local("going", point)
        head = self.heap.loop_heads.setdefault(point, {})
        self.set(proceed, going)
        if not is_constant(going, True):
            head[proceed] = join(BOOL, going.type.widened())
        while True:
            item = Value(item_type)
            order = sorted(head, key=lambda variable: variable != proceed)
            carried = {each: Value(join(head[each], self.get(each).type), self.name_for(each)) for each in order}

            def trip(item: Value = item, carried: dict[Local, Value] = carried) -> None:
                for variable, value in carried.items():
                    self.set(variable, value)
                self.set(proceed, body(item))

            self.loop_depth += 1
            with self.at(point):
                arm = self.capture(trip)
            self.loop_depth -= 1
            settled = True
            for variable in filter(survives, arm.changes) if arm.returns else ():
                before = carried[variable].type if variable in carried else None
                head[variable] = join(before or self.get(variable).type, arm.changes[variable].type)
                settled &= head[variable] == before
            if settled:
                break
        following = tuple(arm.changes.get(each) or self.get(each) if arm.returns else UNDEFINED for each in carried)
        final = tuple(value.twin() for value in carried.values())
        self.add(
            Loop(
                args=(sequence, UNDEFINED, *map(self.get, carried)),
                regions=(Region(tuple(arm.nodes), following, (item, *carried.values())),),
                results=final,
                conditional=proceed in carried,
                origin=origin,
                statement=self.statement,
                **details,
            )
        )
        for variable, value in zip(carried, final, strict=True):
            self.set(variable, value)
        self.set(proceed, UNDEFINED)
        if sequence is UNDEFINED and proceed not in carried:
            raise Unreachable
        return carried


class Merger:
    """Collects the results of a branch. Tuples are merged item by item, so that they need not exist at run time."""

    def __init__(self, builder: Builder, arms: Sequence[Sequence[Node]]) -> None:
        self._builder = builder
        self._arms = arms
        self._columns: dict[tuple[Value, ...], Value] = {}

    @cached_property
    def _inner(self) -> set[Value]:
        nodes = [node for arm in self._arms for node in Region(tuple(arm)).walk()]
        params = {param for node in nodes for region in node.regions for param in region.params}
        return params.union(*(node.results for node in nodes))

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(self._columns.values())

    def given(self, arm: int) -> tuple[Value, ...]:
        return tuple(column[arm] for column in self._columns)

    def rename(self, mapping: dict[Value, Value]) -> None:
        self._columns = {column: mapping[result] for column, result in self._columns.items()}

    def merge(self, values: Sequence[Value], name: str | None) -> Callable[[], Value]:
        """The answer is to be called once the branch has been added."""
        present = [value for value in values if value is not UNDEFINED]
        if not present or (present[0] not in self._inner and all(same_value(present[0], value) for value in present)):
            return lambda: present[0] if present else UNDEFINED
        ops = [value.op for value in present if value.op is not None and value.op.function is make_tuple]
        are_alike = len(ops) == len(values) and len({len(op.args) for op in ops}) == 1
        if are_alike and all(self._builder.heap.may_rebuild(value.type) for value in values):
            items = [self.merge(column, None) for column in zip(*(op.args for op in ops), strict=True)]
            return lambda: self._builder.tuple_of([item() for item in items])
        column = tuple(values)
        if column not in self._columns:
            self._columns[column] = Value(join_all(value.type for value in values), name)
        return lambda: self._columns[column]
