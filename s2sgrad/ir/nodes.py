"""The nodes of the IR.

A `Region` is a list of nodes with parameters and results. An `Op` calls one Python callable; every other node holds
regions. Each `Value` is defined once, and is visible to the nodes after it and to the regions inside those.

Regions and nodes never change, and making one changes nothing else. A pass builds new ones, around the same values.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, TypeVar

from s2sgrad.errors import Diagnostic, Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.types import NOTHING, AllocationSite, Type, constant_type


class Value:
    """A value in SSA form, which is known by its identity.

    `name` is the user's name for it. `op` is the op that makes it, if one does: whoever adds an op to a list of nodes
    sets that link, and `link_definitions` renews it after a pass. While a pass runs, it leads into the pass's input.
    """

    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, name: str | None = None) -> None:
        self.type = type
        self.name = name
        self.op: Op | None = None

    def twin(self) -> Value:
        return Value(self.type, self.name)


class Const(Value):
    """A literal, or an object that generated code refers to by name."""

    __slots__ = ("value",)

    def __init__(self, value: Any, type: Type | None = None, name: str | None = None) -> None:
        super().__init__(constant_type(value) if type is None else type, name)
        self.value = value


class Missing(Const):
    """The plain 0.0 that stands for the adjoint of an array which nothing has reached."""

    __slots__ = ("array",)

    def __init__(self, array: Value) -> None:
        super().__init__(0.0, NOTHING)
        self.array = array


UNDEFINED: Final = Const(None, NOTHING)
"""Stands where a path has no value to give. It is never read."""
TRUE: Final = Const(True)
FALSE: Final = Const(False)


def is_constant(value: Value | None, constant: object) -> bool:
    return isinstance(value, Const) and value is not UNDEFINED and value.value is constant


def same_value(a: Value, b: Value) -> bool:
    both = isinstance(a, Const) and isinstance(b, Const)
    return a is b or (both and a.type.known is not None and a.type.known == b.type.known)


@dataclass(frozen=True)
class Effects:
    """All that a pass needs to know in order to move, share or drop an op."""

    reads: frozenset[AllocationSite] = frozenset()
    writes: frozenset[AllocationSite] = frozenset()
    allocates: AllocationSite | None = None
    raises: bool = False
    observable: bool = False
    """Prints, draws a random number, or does something unknown."""

    @property
    def changes_state(self) -> bool:
        return self.observable or bool(self.writes)

    @property
    def is_volatile(self) -> bool:
        """Running it at another time, or once instead of twice, could give another result."""
        mutable = self.allocates is not None and self.allocates.written
        return self.changes_state or mutable or any(site.written for site in self.reads)


PURE: Final = Effects()


class Role(enum.Enum):
    """How numbers pass through an op that only moves them. Ops that compute have a registry entry instead."""

    SAME = "gives its argument back"
    INDEX = "a[index], for an array"
    WRITE = "a[index] = value, for an array"
    ADD = "a[index] += value"
    SUBTRACT = "a[index] -= value"
    ADD_AT = "np.add.at(a, index, value)"
    LOAD = "reads (holder, key)"
    ENTRY = "reads (holder, key) of a source on entry, and so stands for what was stored there"
    STORE = "writes (holder, key, value)"
    COPY = "makes a tuple of a list"
    SHIFT = "(sequence, count) moves each item that many positions towards the front"
    STOP = "gives its argument back as a constant"
    CALL = "calls a function that is found at run time, giving its result and its pullback"
    TAINT = "passes on something that came from a source and is not a number"


class Mark(enum.Enum):
    """What the optimiser is told about an op of the backward sweep."""

    ACCUMULATION = "adds a term to an adjoint so far, or subtracts one"
    OVERFLOW = "a repair whose zero may come from an overflow, as in `1 / (1 + exp(x))`, and not from a selection"


class Trips(enum.Enum):
    """What the maker of a loop knows of its trips."""

    ORDERED = enum.auto()
    INDEPENDENT = enum.auto()
    """No trip touches what another writes, and each flag that they carry tells whether any of them has set it."""
    ALIKE = enum.auto()
    """They are independent, and each is the same linear map, from rows of some arrays to rows of others."""


class RegistryEntry:
    """The base of the entries in `rules.registry`, which the IR carries and never looks into."""


@dataclass(frozen=True)
class ContainerLiteral:
    """The rule of an op that makes a container of its arguments: the key of each, or `None` for one that is no item."""

    keys: tuple[Any, ...]


OpRule = Role | ContainerLiteral | RegistryEntry | Mark | Diagnostic | None
"""How an op is differentiated.

A `Diagnostic` is the error to report if a gradient needs it, and `None` is a constant.
"""


@dataclass(frozen=True)
class Statement:
    """The statement of the user's that a node comes from."""

    text: str
    undone: bool = False
    """The node belongs to the adjoint of the statement."""


@dataclass(frozen=True, eq=False)
class Region:
    nodes: tuple[Node, ...] = ()
    results: tuple[Value, ...] = ()
    params: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Every node, each before the nodes inside it."""
        pending = list(self.nodes[::-1])
        while pending:
            node = pending.pop()
            yield node
            for region in node.regions[::-1]:
                pending += region.nodes[::-1]

    def ops(self) -> Iterator[Op]:
        return (node for node in self.walk() if isinstance(node, Op))

    @cached_property
    def free(self) -> Mapping[Value, None]:
        """The values from outside that it reads, in order of first use."""
        bound = set(self.params)
        used: dict[Value, None] = {}
        for node in self.nodes:
            used.update(node.free)
            bound.update(node.results)
        used.update(dict.fromkeys(self.results))
        return {value: None for value in used if value not in bound and not isinstance(value, Const)}

    def substitute(self, mapping: Mapping[Value, Value]) -> Region:
        if mapping.keys().isdisjoint(self.free):
            return self
        return Region(tuple(node.substitute(mapping) for node in self.nodes), _map(self.results, mapping), self.params)


def _map(values: Iterable[Value], mapping: Mapping[Value, Value]) -> tuple[Value, ...]:
    return tuple(mapping.get(value, value) for value in values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    args: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    regions: tuple[Region, ...] = ()
    origin: Origin | None = None
    statement: Statement | None = None
    key: object = field(default_factory=object)
    """Stays the same while passes rebuild the node."""
    mirror: object = None
    """In the backward sweep: the `key` of the branch or loop that this one undoes."""

    @property
    def operands(self) -> tuple[Value, ...]:
        """All that the node reads outside its regions. A back end's own nodes may read more than their `args`."""
        return self.args

    @property
    def inner_regions(self) -> tuple[Region, ...]:
        """All the regions that the node holds. A back end's own nodes may hold some that passes must leave alone."""
        return self.regions

    @cached_property
    def free(self) -> Mapping[Value, None]:
        free = {value: None for value in self.operands if not isinstance(value, Const)}
        for region in self.inner_regions:
            free.update(region.free)
        return free

    def ops(self) -> Iterator[Op]:
        return Region((self,)).ops() if self.regions or not isinstance(self, Op) else iter((self,))

    def map_regions(self, rewrite: Callable[[Region], Region]) -> Any:
        return replace(self, regions=tuple(map(rewrite, self.regions))) if self.regions else self

    def substitute(self, mapping: Mapping[Value, Value]) -> Any:
        if mapping.keys().isdisjoint(self.free):
            return self
        regions = tuple(region.substitute(mapping) for region in self.regions)
        return replace(self, args=_map(self.args, mapping), regions=regions)


@dataclass(frozen=True, eq=False, kw_only=True)
class Op(Node):
    """`function(*args)`, unpacked if there are several results."""

    function: Any
    labels: tuple[str | None, ...] = ()
    """The labels are empty, or one for each argument: `None`, a keyword, `"*"` or `"**"`."""
    effects: Effects = PURE
    rule: OpRule = None

    @property
    def result(self) -> Value:
        return self.results[0]

    def clone(self, args: Iterable[Value], **changes: Any) -> Op:
        """The same op on other arguments, with a key and results of its own."""
        results = tuple(each.twin() for each in self.results)
        return defining(replace(self, args=tuple(args), results=results, key=object(), **changes))


@dataclass(frozen=True, eq=False, kw_only=True)
class If(Node):
    """Runs the first region if `args[0]` is true and the second if not."""

    @property
    def condition(self) -> Value:
        return self.args[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Try(Node):
    """Runs the first region. If one of its first `attempted` nodes raises, runs the second on the exception.

    The first result tells which of the two gave the results. Nothing that has an adjoint outlives a failed attempt.
    """

    attempted: frozenset[object]
    """The keys of the protected nodes."""

    @property
    def condition(self) -> Value:
        return self.results[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Node):
    """Runs its body once for each item of `sequence`, or for ever if that is `UNDEFINED`.

    args:         sequence, tape, *initial values
    body params:  item, *carried values, *replayed values
    body results: *next values, *recorded values
    results:      *final values, and the tape if it `records`

    With `conditional`, it also stops when the first carried value is false. A tape holds one row for each trip;
    a loop that is given one runs through its rows from the last to the first.
    """

    conditional: bool = False
    reverse: bool = False
    records: bool = False
    trips: Trips = Trips.ORDERED

    @property
    def sequence(self) -> Value:
        return self.args[0]

    @property
    def tape(self) -> Value:
        return self.args[1]

    @property
    def initial(self) -> tuple[Value, ...]:
        return self.args[2:]

    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def item(self) -> Value:
        return self.body.params[0]

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.params[1 : 1 + len(self.initial)]

    @property
    def replayed(self) -> tuple[Value, ...]:
        return self.body.params[1 + len(self.initial) :]

    @property
    def following(self) -> tuple[Value, ...]:
        return self.body.results[: len(self.initial)]

    @property
    def recorded(self) -> tuple[Value, ...]:
        return self.body.results[len(self.initial) :]

    @property
    def final(self) -> tuple[Value, ...]:
        return self.results[: len(self.initial)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Closure(Node):
    """Makes a function of its region, such as a pullback. The last parameter may have the default `None`."""

    optional: bool = False


N = TypeVar("N", bound=Node)


def defining(node: N) -> N:
    """The node, once its results have been linked to it if it is an op."""
    if isinstance(node, Op):
        for result in node.results:
            result.op = node
    return node


def link_definitions(function: Region) -> None:
    """Link each value that an op of this function makes to that op."""
    for node in function.nodes:
        for region in defining(node).inner_regions:
            link_definitions(region)


def throws(region: Region) -> bool:
    """Whether it ends in a `raise`."""
    return any(isinstance(node, Op) and node.function is syntax.throw for node in region.nodes)


def merges(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each (target, source) such that a branch or loop may pass the source on as the target."""
    if isinstance(node, Loop):
        for values in zip(node.initial, node.following, node.carried, node.final, strict=True):
            initial, following, carried, final = values
            yield from ((carried, initial), (carried, following), (final, carried))
    elif isinstance(node, (If, Try)):
        for region in node.regions:
            yield from zip(node.results, region.results, strict=True)
