"""Keep a loop's short vectors as separate numbers.

    v = np.array([a, b])   ->   y_0 = y_0 + dt * a
    y = y + dt * v              y_1 = y_1 + dt * b

NumPy takes as long to add two arrays of two elements as Python takes for ten additions of numbers. So in a loop that
builds a vector with `np.array([...])`, such as the right-hand side of an ODE, arithmetic on vectors of that length is
done element by element in both sweeps. The results are the same to the bit.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import Run, is_backward, is_call
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Loop, Mark, Node, Op, Region, Value
from s2sgrad.ir.types import ARRAY, INERT, SCALAR, Type, is_wide, scalar
from s2sgrad.optimize.queries import MissingAdjoints, holds
from s2sgrad.runtime import numbers

_LONGEST = 4
_NUMBER = scalar(np.float64)
_ZERO = Const(np.float64(0.0))
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, numbers.repair)
_UPDATES = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    syntax.add_item: operator.add,
    syntax.subtract_item: operator.sub,
}

Elements = list[Value]


def split_small_arrays(function: Region, storage: AdjointStorage) -> Region:
    """Each array that is split is also put together again where it was defined, which is dropped if nobody reads it."""
    lengths: dict[object, set[int]] = {}
    for loop in function.walk():
        if isinstance(loop, Loop):
            built = {len(items) for op in loop.ops() if (items := _displayed(op)) and len(items) <= _LONGEST}
            lengths[loop.key] = lengths.get(loop.mirror, built)
    if not any(lengths.values()):
        return function
    return _Splitter(function, storage, lengths).visit(function, set())


def _displayed(op: Op) -> Sequence[Value]:
    """The numbers in `np.array([a, b])`."""
    display = op.args[0].op if op.function in (np.array, np.asarray) and len(op.args) == 1 else None
    if display is None or not is_call(display, syntax.make_list, syntax.make_tuple):
        return ()
    is_fixed = not any(site.written for site in display.result.type.sites)
    return display.args if is_fixed and all(item.type.only(SCALAR) for item in display.args) else ()


class _Splitter:
    def __init__(self, function: Region, storage: AdjointStorage, lengths: dict[object, set[int]]) -> None:
        self.storage, self.loop_lengths = storage, lengths
        self.split: dict[Value, Elements] = {}
        self.adjoints = MissingAdjoints(function)

    def visit(self, region: Region, lengths: set[int]) -> Region:
        block = _Block(self, lengths)
        for node in region.nodes:
            block.add(node)
        block.finish()
        return replace(region, nodes=tuple(block.nodes))

    def length(self, value: Value, lengths: set[int]) -> int:
        """The length of a vector that may be split, and otherwise 0."""
        type = value.type
        if (
            not type.only(ARRAY)
            or not holds(value, np.float64)
            or type.rank != 1
            or self.storage.by_identity(type.sites)
        ):
            return 0
        (length,) = type.shape or ()
        return length if isinstance(length, int) and length in lengths else 0


class _Block(Run):
    """The new nodes of one region."""

    def __init__(self, splitter: _Splitter, lengths: set[int]) -> None:
        self.nodes, self.origin, self.statement = [], None, None
        self.splitter, self.lengths = splitter, lengths
        self.known: ChainMap[Value, Elements] = ChainMap({}, splitter.split)
        """The first map holds what was read out of whole arrays here."""
        self.buffers: dict[Value, Elements] = {}
        """The adjoints that are still being added up as numbers."""

    def add(self, node: Node) -> None:
        self.origin, self.statement = node.origin, node.statement
        if isinstance(node, Op) and self.lengths and (self._buffer(node) or self._element(node) or self._vector(node)):
            return
        self._close(node.free)
        if isinstance(node, Loop):
            self._loop(node)
        else:
            self.nodes.append(node.map_regions(lambda inner: self.splitter.visit(inner, self.lengths)))

    def finish(self) -> None:
        self.splitter.split.update(self.buffers)
        self._close(list(self.buffers))

    def _close(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.buffers:
                self._assemble(value, self.buffers.pop(value))

    def _assemble(self, array: Value, elements: Elements) -> None:
        items = self.make(syntax.make_list, elements, Type(INERT))
        self.do(np.array, items, results=(array,), effects=Effects(allocates=next(iter(array.type.sites), None)))

    def _define(self, array: Value, elements: Elements) -> None:
        for position, element in enumerate(elements):
            if element.name is None and array.name and element.op is not None and element.op in self.nodes[-64:]:
                element.name = f"{array.name}_{position}"
        self.splitter.split[array] = elements
        self._assemble(array, elements)

    # Numbers

    def _compute(self, function: Any, args: Sequence[Value], rule: Any = None) -> Value:
        if function in (operator.add, operator.sub) and rule is Mark.ACCUMULATION and _ZERO in args:
            first, second = args
            return (
                first
                if second is _ZERO
                else second
                if function is operator.add
                else self._compute(operator.neg, [second])
            )
        return self.make(function, args, _NUMBER, rule=rule if rule in (Mark.ACCUMULATION, Mark.OVERFLOW) else None)

    def _as_float64(self, item: Value) -> Value:
        """Python's floats raise on a division by zero, and the elements of an array do not."""
        if holds(item, np.float64):
            return item
        return Const(np.float64(item.value)) if isinstance(item, Const) else self.make(np.float64, [item], _NUMBER)

    def _has_elements(self, value: Value) -> bool:
        return value in self.buffers or value in self.splitter.split

    def _fits(self, value: Value, length: int) -> bool:
        """Whether it can be read element by element. The forward sweep has checked the shapes for the backward one."""
        type = value.type
        if type.only(SCALAR) or self._has_elements(value):
            return not type.may_be_complex and type.shape in ((), (length,))
        if not type.only(ARRAY) or not holds(value, np.float64) or type.rank != 1:
            return False
        (own,) = type.shape or ()
        return own == length or (self.statement is not None and self.statement.undone and is_wide(own))

    def _elements(self, value: Value, length: int) -> Elements:
        if isinstance(value, Const) and not value.type.kinds:
            return [_ZERO] * length
        if value.type.only(SCALAR):
            return [value] * length
        if value in self.buffers or value in self.known:
            return list(self.buffers.get(value) or self.known[value])
        array = value
        if not self.splitter.adjoints.is_array(value):
            shape = self.make(syntax.make_tuple, [Const(length)], Type(INERT))
            array = self.make(numbers.spread, [value, shape], value.type)
        reads = Effects(reads=value.type.sites)
        elements = [self.make(operator.getitem, [array, Const(n)], _NUMBER, effects=reads) for n in range(length)]
        if not any(site.written for site in value.type.sites):
            self.known[value] = elements
        return elements

    # Ops. Each of these says whether it has dealt with the op.

    def _buffer(self, op: Op) -> bool:
        if op.function in (np.zeros, np.zeros_like) and is_backward(op):
            if length := self.splitter.length(op.result, self.lengths):
                self.buffers[op.result] = [_ZERO] * length
            return bool(length)
        if not is_call(op, *_UPDATES) or op.args[0] not in self.buffers:
            return False
        elements, amount = self.buffers[op.args[0]], op.args[-1]
        positions = _positions(op.args[1], len(elements)) if len(op.args) == 3 else range(len(elements))
        if not positions or not (amount.type.only(SCALAR) if len(op.args) == 3 else self._fits(amount, len(elements))):
            return False
        for position, term in zip(positions, self._elements(amount, len(positions)), strict=True):
            elements[position] = self._compute(_UPDATES[op.function], [elements[position], term], Mark.ACCUMULATION)
        return True

    def _element(self, op: Op) -> bool:
        """A number that is picked or summed from a split vector."""
        if not op.args or not self._has_elements(op.args[0]) or not op.results:
            return False
        elements = self._elements(op.args[0], 0)
        if op.function is operator.getitem and (positions := _positions(op.args[1], len(elements))):
            self.do(syntax.same, elements[positions[0]], results=op.results)
        elif op.function in (np.sum, syntax.Method("sum")) and len(op.args) == 1:
            total, *others = elements
            for element in others:
                total = self._compute(operator.add, [total, element])
            self.do(syntax.same, total, results=op.results)
        else:
            return False
        return True

    def _vector(self, op: Op) -> bool:
        length = self.splitter.length(op.result, self.lengths) if len(op.results) == 1 else 0
        if not length or any(site.written for site in op.result.type.sites if site is op.effects.allocates):
            return False
        if items := _displayed(op):
            self._define(op.result, list(map(self._as_float64, items)))
            return True
        is_square = op.function is operator.pow and op.args[1].type.constant == 2
        if not (is_square or op.function in _ARITHMETIC) or not any(map(self._has_elements, op.args)):
            return False
        if not all(self._fits(arg, length) for arg in op.args):
            return False
        function, operands = (operator.mul, op.args[:1] * 2) if is_square else (op.function, op.args)
        columns = [self._elements(operand, length) for operand in operands]
        self._define(op.result, [self._compute(function, row, op.rule) for row in zip(*columns, strict=True)])
        return True

    def _loop(self, loop: Loop) -> None:
        """A carried vector becomes several carried numbers."""
        lengths = self.lengths | self.splitter.loop_lengths[loop.key]
        head, tail = _Block(self.splitter, lengths), _Block(self.splitter, lengths)
        head.origin = tail.origin = loop.origin
        head.statement = tail.statement = loop.statement
        initial: list[Value] = []
        carried: list[Value] = []
        final: list[Value] = []
        widths: list[int] = []
        for start, inside, following, end in zip(loop.initial, loop.carried, loop.following, loop.final, strict=True):
            length = self._carried_length(start, inside, following, lengths)
            widths.append(length)
            initial += self._elements(start, length) if length else [start]
            carried += head._parameters(inside, length) if length else [inside]
            final += tail._parameters(end, length) if length else [end]
        for node in loop.body.nodes:
            head.add(node)
        results = [
            each
            for value, length in zip(loop.following, widths, strict=True)
            for each in (head._elements(value, length) if length else [value])
        ]
        head.finish()
        body = Region(tuple(head.nodes), tuple(results), (loop.item, *carried))
        self.nodes += [
            replace(loop, args=(*loop.args[:2], *initial), regions=(body,), results=tuple(final)),
            *tail.nodes,
        ]

    def _carried_length(self, start: Value, inside: Value, following: Value, lengths: set[int]) -> int:
        """The user's arrays must never be written, and an adjoint only as a buffer that one trip adds up."""
        is_adjoint = inside in self.splitter.adjoints.maybe_zero
        if UNDEFINED in (start, following) or not (is_adjoint or start.op is not None or start in self.known):
            return 0
        is_buffer = is_adjoint and is_call(following.op, np.zeros, np.zeros_like) and isinstance(start, Const)
        if any(site.written for site in inside.type.sites) and not is_buffer:
            return 0
        return self.splitter.length(inside, lengths)

    def _parameters(self, array: Value, length: int) -> Elements:
        elements = [Value(_NUMBER, array.name and f"{array.name}_{position}") for position in range(length)]
        self._define(array, elements)
        return elements


def _positions(index: Value, length: int) -> Sequence[int]:
    """The one position that a constant index picks, if it is in range."""
    position = index.type.constant
    return [position % length] if type(position) is int and -length <= position < length else []
