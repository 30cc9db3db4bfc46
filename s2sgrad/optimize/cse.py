"""Common subexpressions: compute once what is computed twice, and drop the ops and merges that only rename a value.

    a = np.cos(x)             a = np.cos(x)
    b = np.cos(x)       ->    return a * a
    return a * b

A `Policy` says which ops may be shared. Functions and kernels each have their own.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace

from s2sgrad.analysis.identity import BY_IDENTITY, comparison_of_floats_or_views
from s2sgrad.ir import editing, syntax
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import Const, ContainerLiteral, If, Loop, Node, Op, Region, Role, Value, same_value
from s2sgrad.ir.types import AllocationSite


@dataclass(frozen=True)
class Policy:
    may_share: Callable[[Op], bool]
    is_written_out: Callable[[Op, Op], bool]
    """Given an op and its reader: whether it reads better in place, as a slice does, and is compared by its parts."""


def for_functions(function: Region, distinct: Collection[AllocationSite]) -> Policy:
    """The forward sweep keeps its own arrays, whose identity the user can see; so do the `distinct` sites."""
    sees_numbers = comparison_of_floats_or_views(function) is not None

    def may_share(op: Op) -> bool:
        if not op.results or isinstance(op.rule, ContainerLiteral) or op.function in (slice, range):
            return False
        if op.result.type.is_integer and op.result.type.shape == ():  # `i - 1` and `len(x)` read better in place
            return False
        is_seen = sees_numbers or op.effects.allocates is not None or any(result.name for result in op.results)
        if is_seen and not is_backward(op):
            return False
        return op.effects.allocates not in distinct

    def is_written_out(op: Op, reader: Op) -> bool:
        sees_identity = reader.rule is Role.LOAD or reader.function in BY_IDENTITY
        return op.function in (syntax.make_tuple, slice) and not sees_identity

    return Policy(may_share, is_written_out)


def eliminate_common_subexpressions(function: Region, policy: Policy) -> Region:
    renamed: dict[Value, Value] = {}
    moved: dict[AllocationSite, AllocationSite] = {}

    def rename(values: tuple[Value, ...], replacements: tuple[Value, ...]) -> None:
        for old, new in zip(values, replacements, strict=True):
            renamed[old] = new
            if new.name is None and not isinstance(new, Const):
                new.name = old.name

    def first_like(op: Op, seen: ChainMap[Hashable, Op]) -> Op:
        if op.effects.is_volatile or not policy.may_share(op):
            return op
        return seen.setdefault(_fingerprint(op, op, policy, renamed), op)

    def visit(region: Region, seen: ChainMap[Hashable, Op]) -> Region:
        nodes = []
        for node in region.nodes:
            if any(arg in renamed for arg in node.args):
                node = replace(node, args=tuple(renamed.get(arg, arg) for arg in node.args))
            node = _with_sites(node, moved) if moved else node
            if not isinstance(node, Op):
                renamed.update({old: renamed.get(new, new) for old, new in _passed_through(node).items()})
                nodes.append(node.map_regions(lambda inner: visit(inner, seen.new_child())))
            elif node.function is syntax.same and not node.effects.observable:
                rename(node.results, node.args)
            elif (earlier := first_like(node, seen)) is node:
                nodes.append(node)
            else:
                rename(node.results, earlier.results)
                if earlier.effects.allocates is not None and node.effects.allocates is not None:
                    moved[node.effects.allocates] = earlier.effects.allocates
        return Region(tuple(nodes), tuple(renamed.get(value, value) for value in region.results), region.params)

    return visit(function, ChainMap())


def _with_sites(node: Node, moved: Mapping[AllocationSite, AllocationSite]) -> Node:
    """What read or viewed an array that is no longer made now does so with the array that serves for it."""

    def updated(sites: frozenset[AllocationSite]) -> frozenset[AllocationSite]:
        return frozenset(moved.get(site, site) for site in sites)

    for value in node.results:
        if not moved.keys().isdisjoint(value.type.sites):
            value.type = replace(value.type, sites=updated(value.type.sites))
    if isinstance(node, Op) and not moved.keys().isdisjoint(node.effects.reads):
        return replace(node, effects=replace(node.effects, reads=updated(node.effects.reads)))
    return node


def drop_renames(function: Region) -> Region:
    """Remove the ops that give their argument back, which other passes leave behind."""
    renames = (op for op in function.ops() if op.function is syntax.same and op.results and not op.effects.observable)
    return editing.renamed(function, {op.result: op.args[0] for op in renames})


def _passed_through(node: Node) -> dict[Value, Value]:
    if isinstance(node, Loop):
        rows = zip(node.initial, node.carried, node.following, node.final, strict=True)
        unchanged = [row for n, row in enumerate(rows) if row[2] is row[1] and not (n == 0 and node.conditional)]
        return {value: initial for initial, carried, _, final in unchanged for value in (carried, final)}
    if isinstance(node, If):
        pairs = zip(node.results, *(arm.results for arm in node.regions), strict=True)
        return {result: first for result, first, second in pairs if same_value(first, second)}
    return {}


def _fingerprint(op: Op, reader: Op, policy: Policy, renamed: Mapping[Value, Value]) -> Hashable:
    """What two ops have in common exactly when one can stand for the other."""

    def of(value: Value) -> Hashable:
        value = renamed.get(value, value)
        if isinstance(value, Const):
            return value.type.known or value
        is_written_out = value.op is not None and policy.is_written_out(value.op, reader)
        return _fingerprint(value.op, reader, policy, renamed) if value.op and is_written_out else value

    function: Hashable = op.function if isinstance(op.function, (syntax.Method, syntax.Attribute)) else id(op.function)
    if isinstance(op.function, syntax.Scoped):
        function = id(op.function.home), op.function.name
    is_backward_array = op is reader and is_backward(op) and op.effects.allocates is not None
    return function, op.labels, len(op.results), is_backward_array, *map(of, op.args)
