"""Allow for a list that may be empty: `np.array` of a list of vectors is a matrix, but `np.array([])` is a vector.

Joining the two types would leave the rank of most arrays that loops build unknown. Instead:

- A list that surely has an item leaves no doubt. The guard is made to vouch for the loop that fills it, if it can.
- An array with no elements holds no number that could come out wrong. So it keeps the type that it has otherwise, and
  `Type.if_empty` lists the alternatives. Its `ndim`, `shape` and `dtype` are read at run time.
- Each op that reads such an array is tried on the alternatives. Where it raises, the doubt ends. Where it makes numbers
  out of nothing, as `sum(axis=0)` does, its result gets the join.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.guards import terms
from s2sgrad.guards.terms import Constant
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, If, Loop, Node, Op, Role, Value, is_constant
from s2sgrad.ir.types import ARRAY, NUMBER, OBJECT, SCALAR, Dim, GivenAxis, Size, Type, join
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer

if TYPE_CHECKING:
    from s2sgrad.specialize.signature import ObservedValue


_MOST_TRIALS, _DEEPEST = 32, 4
Option = tuple[Any, bool]
"""A stand-in for an argument, and whether it is one of the empty alternatives."""


def allow_for(s: Specializer, function: Any, arguments: Arguments, types: Sequence[Type]) -> Sequence[Type]:
    """The types of the results of an op that only computes, given those that it has if no list is empty."""
    if s.backward or not any(_is_in_doubt(s, value.type) for value in arguments.values):
        return types
    if _with_outcomes(s, function, arguments, types, lambda value: False) == list(types):
        return types  # so the guard need not vouch for anything
    return _with_outcomes(s, function, arguments, types, lambda value: has_at_least(s, value, 1))


def _is_sequence(type: Type) -> bool:
    return type.only(OBJECT) and all(issubclass(site.cls or object, (list, tuple, deque)) for site in type.sites)


def _length(s: Specializer, sequence: Type) -> int | None:
    """Asking a list from outside for its length would make the code depend on it."""
    is_given_list = any(site.outside is not None and site.cls is list for site in sequence.sites)
    return None if is_given_list else s.heap.length(sequence)


def _is_in_doubt(s: Specializer, type: Type, depth: int = 0) -> bool:
    if depth == _DEEPEST or not _is_sequence(type):
        return bool(type.if_empty)
    return _length(s, type) is None or _is_in_doubt(s, s.heap.load(type, EVERY), depth + 1)


# Trials


def _with_outcomes(
    s: Specializer, function: Any, arguments: Arguments, types: Sequence[Type], is_filled: Callable[[Value], bool]
) -> list[Type]:
    widened = list(types)
    for length in (2, 1, 0):
        stand_ins = _StandIns(s, length, is_filled)
        for values, _ in filter(operator.itemgetter(1), _rows([stand_ins.of(value) for value in arguments.values])):
            given = arguments.with_values(values)
            try:
                with result_types.quietly():
                    outcome = function(*given.positional, **given.named)
            except Exception:  # the op rejects an empty argument, so no result has to allow for one
                continue
            widened = list(map(_allowing, widened, outcome if len(types) > 1 else [outcome]))
    return widened


def _rows(columns: Sequence[list[Option]]) -> Iterator[Option]:
    for row in itertools.islice(itertools.product(*columns), _MOST_TRIALS):
        yield tuple(value for value, _ in row), any(is_empty for _, is_empty in row)


def _allowing(type: Type, outcome: Any) -> Type:
    found = result_types.type_of_number(outcome)
    if found is None or not type.only(NUMBER):
        return type
    is_ranked_alike = type.may_be(found.kinds) and type.rank in (None, found.rank)
    if is_ranked_alike and (type.dtypes is None or (found.dtypes or frozenset()) <= type.dtypes):
        return type
    if np.size(outcome) == 0 and type.only(ARRAY) and type.shape is not None:
        return replace(type, if_empty=type.if_empty | {(outcome.dtype.type, outcome.shape)})
    return join(type, replace(found, shape=type.shape) if is_ranked_alike else found)


class _StandIns:
    """Small arguments for a trial, the empty alternatives first. Axes whose lengths are open have this `length`."""

    def __init__(self, s: Specializer, length: int, is_filled: Callable[[Value], bool]) -> None:
        self.s, self.length, self.is_filled = s, length, is_filled

    def of(self, value: Value, depth: int = 0) -> list[Option]:
        if _is_sequence(value.type) and depth < _DEEPEST and (items := items_of(value)) is not None:
            return list(_rows([self.of(item, depth + 1) for item in items.values()]))
        return self._of_type(value.type, depth, lambda: self.is_filled(value))

    def _of_type(self, type: Type, depth: int, is_filled: Callable[[], bool] = bool) -> list[Option]:
        if type.known is not None:
            return self._of_constant(type.known.value)
        if _is_sequence(type) and depth < _DEEPEST:
            length, heap = _length(self.s, type), self.s.heap
            if length is not None and length <= _MOST_TRIALS:
                return list(_rows([self._of_type(heap.load(type, n), depth + 1) for n in range(length)]))
            items = self._of_type(heap.load(type, EVERY), depth + 1)
            filled = [([item] * max(self.length, 1), is_empty) for item, is_empty in items]
            return filled if length is not None or is_filled() else [([], True), *filled]
        if type.cls is slice:
            return [(slice(None), False)]
        empties: list[Option] = [(np.empty(shape, dtype), True) for dtype, shape in sorted(type.if_empty, key=repr)]
        dtypes = sorted(type.dtypes or [np.float64], key=repr) if type.only(NUMBER) else []
        return [*empties, *((self._number(type, dtype), False) for dtype in dtypes)]

    def _of_constant(self, value: Any) -> list[Option]:
        """A function of the user's must not run."""
        if callable(value) and not isinstance(value, type):
            return []
        return [(2 if type(value) is int and value > 16 else value, False)]

    def _number(self, type: Type, dtype: type) -> Any:
        if type.only(SCALAR):
            return dtype(self.length if type.is_integer else 1)
        return np.ones([self.length] if type.shape is None else list(map(self._axis, type.shape)), dtype)

    def _axis(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return min(dim, 2)
        return 2 if dim.wide and (self.length or dim.symbol is not None) else self.length


# Proofs


def has_at_least(s: Specializer, sized: Value, least: int) -> bool:
    """Whether a range or a sequence surely has so many items now. The guard may be made to see to that."""
    op, sites = sized.op, sized.type.sites
    if op is not None and op.function is range and len(op.args) < 3:
        start = op.args[0].type.constant if len(op.args) == 2 else 0
        return isinstance(start, int) and _is_at_least(s, op.args[-1], start + least)
    if op is not None and (op.rule is Role.COPY or op.function is syntax.same):
        return has_at_least(s, op.args[0], least)
    if not _is_sequence(sized.type) or len(sites) != 1 or any(site.shrunk or site.escaped for site in sites):
        return False
    (site,) = sites
    if site.outside is not None:
        return _require(s, lambda observed: site in observed.type.sites, len, least)
    if (site.length or 0) >= least:
        return True
    return least == 1 and has_run(s, lambda each: each.function == syntax.Method("append") and each.args[0] is sized)


def has_run(s: Specializer, is_wanted: Callable[[Op], bool]) -> bool:
    """Whether such an op has surely run, earlier in the block that is being built."""

    def runs(nodes: Sequence[Node]) -> bool:
        return any(map(runs_in, reversed(nodes)))

    def runs_in(node: Node) -> bool:
        if isinstance(node, Loop):
            starts = runs(node.body.nodes) and (not node.conditional or _holds(s, node.initial[0]))
            return starts and (
                node.sequence is UNDEFINED or _before(s, node, lambda: has_at_least(s, node.sequence, 1))
            )
        if isinstance(node, If):
            then, otherwise = node.regions
            return runs(then.nodes) and (runs(otherwise.nodes) or _holds(s, node.condition))
        return isinstance(node, Op) and is_wanted(node)

    return runs(s.nodes)


def _before(s: Specializer, node: Node, ask: Callable[[], bool]) -> bool:
    """Ask about the moment before a node began, when what it and later nodes append was not there yet."""
    nodes = s.nodes
    s.nodes = nodes[: nodes.index(node)] if node in nodes else []
    try:
        return ask()
    finally:
        s.nodes = nodes


def _holds(s: Specializer, condition: Value) -> bool:
    op = condition.op
    if op is None or op.function is not operator.lt or not isinstance(low := op.args[0].type.constant, int):
        return is_constant(condition, True)
    return _is_at_least(s, op.args[1], low + 1)


def _is_at_least(s: Specializer, number: Value, least: int) -> bool:
    op, size = number.op, number.type.size
    if isinstance(number.type.constant, int) or isinstance(size, int):
        return bool((size if isinstance(size, int) else number.type.constant) >= least)
    if size is not None and isinstance(size.symbol, GivenAxis):
        return size.symbol.reaches(least + size.shrink)
    if isinstance(size, Size) and size.signed:
        return _require(s, lambda observed: observed.type.size == size, int, least)
    if op is None or not number.type.is_integer:
        return False
    if op.function in (operator.add, operator.sub) and isinstance(offset := op.args[1].type.constant, int):
        return _is_at_least(s, op.args[0], least - op.function(0, offset))
    if op.function is min:
        return all(_is_at_least(s, arg, least) for arg in op.args)
    return op.function is len and (least <= 0 or _before(s, op, lambda: has_at_least(s, op.args[0], least)))


def _require(s: Specializer, is_it: Callable[[ObservedValue], bool], measure: Any, least: int) -> bool:
    """If a value from outside measures up in this call, hold later calls to that."""
    signature = s.signature
    pending = list(signature.roots.items())
    while pending:
        path, observed = pending.pop()
        if observed.alone and is_it(observed):
            if measure(observed.samples[0]) < least:
                return False
            signature.require(terms.Compare(terms.call(len, path) if measure is len else path, ">=", Constant(least)))
            return True
        for container in observed.containers:
            pending += [(terms.Part(path, Constant(key)), each) for key, each in container.parts_seen.items()]
    return False
