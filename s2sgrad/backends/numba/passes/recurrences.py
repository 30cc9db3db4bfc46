"""Keep in a variable the element that one trip writes and the next reads, since memory takes longer to pass it on.

for j in range(1, n):                  last = u[0]
    u[j] = u[j - 1] + s[j]      ->     for j in range(1, n):
                                           last = u[j] = last + s[j]

Every write stays where it is, so an error leaves memory as it would have.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from s2sgrad.analysis.affine import Affine, affine_of
from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import READS, WRITES, Builder
from s2sgrad.backends.numba.ir.values import storage_of, variable
from s2sgrad.backends.numba.lower.structure import COMBINES
from s2sgrad.backends.numba.passes.steps import limits_of, rewrite_scalar_loops
from s2sgrad.backends.numba.routines import instructions
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import index_items
from s2sgrad.ir.nodes import PURE, Loop, Node, Op, Region, Value

_MOST_CARRIED = 8
"""More would not stay in registers."""


class _Element(NamedTuple):
    grid: Value
    position: tuple[Affine, ...]

    def at(self, item: Value, number: Affine) -> _Element:
        """The element that it is where the loop's item has this value."""
        shift = number - Affine.of(item)
        return _Element(self.grid, tuple(each + shift * dict(each.terms).get(item, 0) for each in self.position))


def carry_elements(b: Builder, kernel: Region, aliases: Aliases) -> Region:
    return rewrite_scalar_loops(kernel, lambda loop: _Carrier(b, loop, aliases).rewritten())


def _affine(value: Value) -> Affine:
    return affine_of(value, lambda each: each)


class _Carrier:
    def __init__(self, b: Builder, loop: Loop, aliases: Aliases) -> None:
        self.b, self.loop, self.aliases = b, loop, aliases
        self.own = {*loop.carried, *(result for node in loop.body.walk() for result in node.results)}

    def rewritten(self) -> list[Node]:
        b, loop, (start, step) = self.b, self.loop, limits_of(self.loop)
        left = self._follow({})[0]
        inherited = {each.at(loop.item, Affine.of(loop.item) - step): each for each in left if self._is_regular(each)}
        read = self._follow({each: left[before] for each, before in inherited.items()})[1]
        chosen = [each for each in inherited if each in read][:_MOST_CARRIED]
        if not chosen:
            return [loop]
        carried = {
            each: variable(storage_of(left[inherited[each]]), f"{each.grid.name or 'array'}_element") for each in chosen
        }
        with b.into([]) as before:
            b.origin, b.statement = loop.origin, None
            initial = [self._first(each.at(loop.item, _affine(start)), like) for each, like in carried.items()]
        with b.into([]) as nodes:
            known = self._follow(carried, {*chosen, *map(inherited.__getitem__, chosen)})[0]
        following = (known[inherited[each]] for each in chosen)
        body = Region(tuple(nodes), (*loop.body.results, *following), (*loop.body.params, *carried.values()))
        results = (*loop.results, *(each.twin() for each in carried.values()))
        return [*before, replace(loop, args=(*loop.args, *initial), regions=(body,), results=results)]

    def _first(self, element: _Element, like: Value) -> Value:
        index = self.b.shape_of(element.position)
        return self.b.call(storage_of(like), instructions.element_or_zero, element.grid, index, effects=READS)

    def _follow(
        self, given: Mapping[_Element, Value], held: Collection[_Element] | None = None
    ) -> tuple[dict[_Element, Value], set[_Element]]:
        """The written elements whose values are known after a trip, and those of the `given` that it reads.

        With `held`, it writes the trip, with those elements in variables.
        """
        known, fresh, read = dict(given), set(given), set()
        for node in self.loop.body.nodes:
            element, written = self._element(node), None
            if isinstance(node, Op) and element is not None:
                if node.function is not operator.setitem and element in fresh & known.keys():
                    read.add(element)
                written = node.args[2] if node.effects is WRITES else None
            if held is not None and isinstance(node, Op) and element is not None and element in held:
                written = self._in_variable(node, known.get(element))
            elif held is not None:
                self.b.nodes.append(node)
            for op in node.ops():
                known = self._after(op, known)
            if element is not None and written is not None and (held is None or element in held):
                known[element] = written
                fresh.discard(element)
        return known, read

    def _in_variable(self, op: Op, old: Value | None) -> Value | None:
        """Write a read or a write of an element. Gives the element's new value."""
        b, (grid, index, *given) = self.b, op.args
        b.origin, b.statement = op.origin, op.statement
        if not given:
            b.nodes.append(op if old is None else replace(op, function=syntax.same, args=(old,), effects=PURE))
            return None
        new, cls = given[0], storage_of(given[0])
        if (combine := COMBINES[op.function]) is not None:
            new = b.apply(cls, combine, old or b.call(cls, operator.getitem, grid, index, effects=READS), new)
        b.do(operator.setitem, [grid, index, new], WRITES)
        return new

    def _element(self, node: Node) -> _Element | None:
        if not isinstance(node, Op) or not (
            (node.function is operator.getitem and node.effects is READS)
            or (node.function in COMBINES and node.effects is WRITES)
        ):
            return None
        grid, index = node.args[:2]
        return _Element(grid, tuple(map(_affine, index_items(index))))

    def _is_regular(self, element: _Element) -> bool:
        return self.own.isdisjoint([element.grid, *(value for each in element.position for value in each.values())])

    def _after(self, op: Op, known: dict[_Element, Value]) -> dict[_Element, Value]:
        if op.effects.writes.isdisjoint(WRITES.writes):
            return known
        target = self._element(op)
        return {each: value for each, value in known.items() if target is not None and self._differ(each, target)}

    def _differ(self, first: _Element, second: _Element) -> bool:
        """No call of a scalar kernel checks that its arguments lie apart."""
        if first.grid is second.grid:
            return any((own - other).literal for own, other in zip(first.position, second.position, strict=True))
        are_given = self.aliases.is_given(first.grid) and self.aliases.is_given(second.grid)
        return not are_given and not self.aliases.may_ever_overlap(first.grid, second.grid)
