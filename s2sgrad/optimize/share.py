"""Compute once what is computed twice, and drop the ops and merges that only rename a value."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

from s2sgrad.analysis.identity import BY_IDENTITY
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Display, If, Loop, Node, Op, Region, Role, Value, same_value
from s2sgrad.ir.types import Place
from s2sgrad.optimize import editing


def share(function: Region, distinct: Collection[Place]) -> Region:
    """The forward sweep keeps its own arrays, whose identity the user can see; so do the `distinct` places."""
    renamed: dict[Value, Value] = {}
    moved: dict[Place, Place] = {}

    def rename(values: tuple[Value, ...], replacements: tuple[Value, ...]) -> None:
        for old, new in zip(values, replacements, strict=True):
            renamed[old] = new
            if new.name is None and not isinstance(new, Const):
                new.name = old.name

    def visit(region: Region, seen: ChainMap[Hashable, Op]) -> Region:
        nodes = []
        for node in region.nodes:
            if any(arg in renamed for arg in node.args):
                node = replace(node, args=tuple(renamed.get(arg, arg) for arg in node.args))
            node = _with_places(node, moved) if moved else node
            if not isinstance(node, Op):
                renamed.update({old: renamed.get(new, new) for old, new in _passed_through(node).items()})
                nodes.append(node.map_regions(lambda inner: visit(inner, seen.new_child())))
            elif node.function is syntax.same and not node.effects.observable:
                rename(node.results, node.args)
            elif not _is_shareable(node, distinct) or (earlier := seen.setdefault(_fingerprint(node), node)) is node:
                nodes.append(node)
            else:
                rename(node.results, earlier.results)
                if earlier.effects.allocates is not None and node.effects.allocates is not None:
                    moved[node.effects.allocates] = earlier.effects.allocates
        return Region(tuple(nodes), tuple(renamed.get(value, value) for value in region.results), region.params)

    return visit(function, ChainMap())


def _with_places(node: Node, moved: Mapping[Place, Place]) -> Node:
    """What read or viewed an array that is no longer made now does so with the array that serves for it."""

    def updated(places: frozenset[Place]) -> frozenset[Place]:
        return frozenset(moved.get(place, place) for place in places)

    for value in node.results:
        if not moved.keys().isdisjoint(value.type.places):
            value.type = replace(value.type, places=updated(value.type.places))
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


def _is_shareable(op: Op, distinct: Collection[Place]) -> bool:
    if op.effects.is_volatile or not op.results or isinstance(op.rule, Display) or op.function in (slice, range):
        return False
    if op.result.type.is_integer and op.result.type.shape == ():  # `i - 1` and `len(x)` read better in place
        return False
    backward = op.statement is not None and op.statement.undone
    if not backward and (op.effects.allocates is not None or any(result.name for result in op.results)):
        return False
    return op.effects.allocates not in distinct


def _fingerprint(op: Op) -> Hashable:
    """Displays and slices are not shared, since they read better in place; they are compared by their parts."""
    by_parts = op.rule is not Role.LOAD and op.function not in BY_IDENTITY

    def of(value: Value) -> Hashable:
        made = value.op
        if made is not None and made.function in (syntax.make_tuple, slice) and by_parts:
            return made.function, *map(of, made.args)
        if isinstance(value, Const) and isinstance(value.value, slice):
            return repr(value.value)
        return value.type.known or value if isinstance(value, Const) else value

    function: Hashable = op.function if isinstance(op.function, (syntax.Method, syntax.Attribute)) else id(op.function)
    if isinstance(op.function, syntax.Scoped):
        function = id(op.function.home), op.function.name
    backward = op.statement is not None and op.statement.undone
    return function, op.labels, len(op.results), backward and op.effects.allocates is not None, *map(of, op.args)
