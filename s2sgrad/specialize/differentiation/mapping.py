"""`vmap`: one loop over the examples, with the function inlined in it.

    vmap(f)(xs)   ->   rows = np.empty((len(xs), *shape))
                       for k in range(len(xs)):
                           rows[k] = f(xs[k])

The arrays come before the loop, and their types out of it. So a first pass only finds the *form* of a result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, Const, Loop, Role, Trips, Value, throws
from s2sgrad.ir.types import ARRAY, INERT, INT, NONE, NUMBER, TEXT, Dim, same_dim
from s2sgrad.rules.python import protocols
from s2sgrad.runtime import mapping, nests
from s2sgrad.runtime.provenance import Resolver, is_namedtuple
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.setting import Revised
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric
from s2sgrad.specialize.python import containers, outer_variables

_MOST_REVISIONS = 4
_UNLIKE = "the results of vmap must have one shape for all examples"


@dataclass(frozen=True, eq=False)
class Mapped(Resolver):
    """What `vmap` compiles. Only the compiler calls it."""

    function: Any
    in_axes: int | tuple[int | None, ...]
    takes_callee: bool = False
    """The first argument is the function itself, as for one that is made inside a function being compiled."""
    directions: Mapping[str, int] = field(default_factory=dict)
    """For the keyword of a tangent, the position of its first source."""


@dataclass(frozen=True)
class _Leaf:
    dtype: type
    shape: tuple[int | tuple[int, int] | None, ...]
    """Each length is a constant, that of (an array among the arguments, its axis), or known only from a result."""
    is_optional: bool


@dataclass(frozen=True)
class _Container:
    cls: type
    parts: tuple[tuple[Any, Form], ...]


Form = _Leaf | _Container | None
"""`None` stands for itself."""


class _Irregular(Exception):
    """The result has no form."""


class _Forms(dict[int, list[Form | _Irregular]]):
    """For each `vmap`, by its program point: the forms that its result has had so far."""


@handles(AnyOf(Mapped))
def _call_mapped(s: Specializer, mapped: Mapped, arguments: Arguments) -> Value:
    if not s.stack:
        return calls.call_known(s, protocols.call, arguments.after(Const(mapped)))
    function = (
        arguments.positional[0] if mapped.takes_callee else outer_variables.described(s, mapped.function, "function")
    )
    given, axes = arguments.positional[mapped.takes_callee :], mapped.in_axes
    if isinstance(axes, tuple) and len(axes) != len(given):
        problem = f"`in_axes` is of length {len(axes)}, and the number of positional arguments is {len(given)}"
        return s.refuse(problem, "Give an axis or `None` for each of those. Keyword arguments are not mapped.")
    point, batches = s.point("vmap"), _Batches(s)
    axes = axes if isinstance(axes, tuple) else (axes,) * len(given)
    positional = list(map(batches.add, given, axes))
    named = {
        name: batches.add(value, _axis_of(s, mapped, name, value, given, axes))
        for name, value in arguments.named.items()
    }
    if batches.count.op is None or batches.count.op.function is not len:
        s.raise_if(s.call(operator.lt, batches.count, Const(0)), ValueError, "vmap was given no array to map over")
    steps = s.call(range, batches.count)

    def result_at(position: Value) -> Value:
        position.name = "k"
        keywords = {name: example(position) for name, example in named.items()}
        return protocol.call(s, function, Arguments([example(position) for example in positional], keywords))

    forms = s.setting.decisions.of(_Forms).setdefault(point, [])
    if s.is_untyped or len(forms) > _MOST_REVISIONS or (forms and isinstance(forms[-1], _Irregular)):
        results = s.call(syntax.make_list)
        s.repeat(
            steps,
            INT,
            lambda position: s.call(syntax.Method("append"), results, s.call(nests.snapshot, result_at(position))),
        )
        return s.call(mapping.stacked, results)
    stack = _Stack(s, point, batches)
    stack.start(forms[-1] if forms else None, ())  # type: ignore[arg-type]

    def trip(position: Value) -> None:
        result = result_at(position)
        try:
            form: Form | _Irregular = _form_of(result, batches.arrays)
        except _Irregular as irregular:
            form = irregular
        if not forms or form != forms[-1]:
            forms.append(form)
            raise Revised
        stack.put(result, forms[-1], (), position)  # type: ignore[arg-type]

    s.repeat(steps, INT, trip)
    place, loop = next((n, node) for n, node in reversed(list(enumerate(s.nodes))) if isinstance(node, Loop))
    if _keeps_to_itself(loop, stack.arrays):
        s.nodes[place] = replace(loop, trips=Trips.INDEPENDENT)
    return stack.finish(forms[-1] if forms else None, ())  # type: ignore[arg-type]


def _keeps_to_itself(loop: Loop, stacks: Sequence[Value]) -> bool:
    """Whether an example changes nothing but its own memory and its rows of the results."""
    own = {op.effects.allocates for op in loop.ops()}.union(*(each.type.sites for each in stacks))
    failing = {op for node in loop.body.walk() for arm in node.regions if throws(arm) for op in arm.ops()}
    is_quiet = not any(op.effects.observable for op in loop.ops() if op not in failing)
    has_only_flags = all(each.name == "has_rows" for each in loop.carried)
    return is_quiet and has_only_flags and all(op.effects.writes <= own for op in loop.ops())


def _axis_of(
    s: Specializer, mapped: Mapped, name: str, value: Value, given: Sequence[Value], axes: Sequence[int | None]
) -> int | None:
    """A tangent is mapped if it has an axis more than an example of its source. Other keywords never are."""
    position = mapped.directions.get(name, len(given))
    if not -len(given) <= position < len(given):
        return None
    own, source = (next(_leaves(s, each), each).type.rank for each in (value, given[position]))
    return axes[position] or 0 if own and source is not None and own > source - (axes[position] is not None) else None


def _parts_of(s: Specializer, value: Value) -> dict[Any, Value] | None:
    """The items of a tuple, a list or a dict, if its keys are known."""
    cls = value.type.object_class
    if cls is dict:
        return containers.fixed_entries(s, value)
    items = protocol.fixed_items(s, value) if cls in (tuple, list) or (cls and is_namedtuple(cls)) else None
    return None if items is None else dict(enumerate(items))


def _leaves(s: Specializer, value: Value) -> Iterator[Value]:
    parts = _parts_of(s, value)
    return iter([value]) if parts is None else (leaf for part in parts.values() for leaf in _leaves(s, part))


def _holding(s: Specializer, cls: type, parts: Mapping[Any, Value]) -> Value:
    if cls is dict:
        return s.call(syntax.make_dict, *(each for key, part in parts.items() for each in (Const(key), part)))
    return s.call(syntax.make_tuple if cls is tuple else syntax.make_list if cls is list else cls, *parts.values())


class _Batches:
    """The arguments."""

    def __init__(self, s: Specializer) -> None:
        self._s = s
        self.count: Value = Const(-1)
        self.arrays: list[Value] = []
        """Those in sight, whose lengths a result may share."""

    def add(self, batch: Value, axis: int | None) -> Callable[[Value], Value]:
        """Gives what makes the example at a position."""
        s = self._s
        if axis is None or batch.type.only(NONE | TEXT | INERT):
            self.arrays += [leaf for leaf in _leaves(s, batch) if leaf.type.only(ARRAY)]
            return lambda _: batch
        if batch.type.only(NUMBER):
            rank = batch.type.rank if batch.type.only(ARRAY) else 0
            if rank and -rank <= axis < rank:
                rows = s.call(np.moveaxis, batch, Const(axis), Const(0)) if axis % rank else batch
            else:
                rows = batch if s.is_untyped and not axis else s.call(mapping.examples_first, batch, Const(axis))
            length = s.call(len, rows)
            if self.count.type.constant != -1:
                s.raise_if(s.call(operator.ne, length, self.count), ValueError, mapping.UNEVEN)
            self.count = length
            self.arrays.append(rows)
            return partial(s.call, operator.getitem, rows)
        if (parts := _parts_of(s, batch)) is not None:
            examples, cls = {key: self.add(part, axis) for key, part in parts.items()}, batch.type.object_class or tuple
            return lambda position: _holding(s, cls, {key: each(position) for key, each in examples.items()})
        self.count = s.call(mapping.count_examples, batch, Const(axis), self.count)
        return partial(s.call, mapping.example, batch, Const(axis))


def _form_of(result: Value, arrays: Sequence[Value]) -> Form:
    type, cls = result.type, result.type.object_class
    if type.only(NONE):
        return None
    if (
        (items := items_of(result)) is not None
        and cls is not None
        and (cls in (tuple, list, dict) or is_namedtuple(cls))
    ):
        return _Container(cls, tuple((key, _form_of(item, arrays)) for key, item in items.items()))
    if not (type.only(NUMBER | NONE) and type.dtypes and type.shape is not None) or type.if_empty:
        raise _Irregular

    def length(dim: Dim) -> int | tuple[int, int] | None:
        axes = ((n, axis, own) for n, array in enumerate(arrays) for axis, own in enumerate(array.type.shape or ()))
        return dim if isinstance(dim, int) else next(((n, axis) for n, axis, own in axes if same_dim(own, dim)), None)

    return _Leaf(np.result_type(*map(np.dtype, type.dtypes)).type, tuple(map(length, type.shape)), type.may_be(NONE))


class _Stack:
    """An array for each leaf of the results. Each has a variable for it, and a flag that says whether any was put."""

    def __init__(self, s: Specializer, point: int, batches: _Batches) -> None:
        self._s, self._point, self._batches = s, point, batches
        self.arrays: list[Value] = []

    def _variables(self, path: tuple[Any, ...]) -> tuple[Local, Local]:
        return Local("rows", (self._point, path)), Local("has_rows", (self._point, path), is_flag=True)

    def _new(self, leaf: _Leaf, lengths: Sequence[Value]) -> Value:
        s = self._s
        rows = s.call(np.zeros if leaf.is_optional else np.empty, s.tuple_of(lengths), Const(leaf.dtype))
        rows.name = "rows"
        self.arrays.append(rows)
        return rows

    def _length(self, length: int | tuple[int, int] | None) -> Value:
        if not isinstance(length, tuple):
            return Const(length or 0)
        shape = self._s.call(np.shape, self._batches.arrays[length[0]])
        return self._s.call(operator.getitem, shape, Const(length[1]))

    def start(self, form: Form, path: tuple[Any, ...]) -> None:
        if isinstance(form, _Container):
            for key, part in form.parts:
                self.start(part, (*path, key))
        elif form is not None:
            rows, is_put = self._variables(path)
            self._s.set(rows, self._new(form, [self._batches.count, *map(self._length, form.shape)]))
            self._s.set(is_put, FALSE)

    def put(self, result: Value, form: Form, path: tuple[Any, ...], position: Value) -> None:
        s, (rows, is_put) = self._s, self._variables(path)

        def write(leaf: _Leaf) -> None:
            value = numeric.without(s, result, NONE)
            if None in leaf.shape:
                lengths = [s.call(operator.getitem, s.call(np.shape, value), Const(n)) for n in range(len(leaf.shape))]
                s.branch(s.get(is_put), list, lambda: s.set(rows, self._new(leaf, [self._batches.count, *lengths])))
                for axis, length in enumerate(lengths, start=1):
                    own = s.call(operator.getitem, s.call(np.shape, s.get(rows)), Const(axis))
                    s.raise_if(s.call(operator.ne, own, length), ValueError, _UNLIKE)
            numeric.write(s, operator.setitem, [s.get(rows), position, value], Role.WRITE)
            s.set(is_put, TRUE)

        if isinstance(form, _Container):
            for key, part in form.parts:
                self.put((items_of(result) or {})[key], part, (*path, key), position)
        elif form is not None:
            s.branch(s.call(operator.is_not, result, Const(None)), partial(write, form))

    def finish(self, form: Form, path: tuple[Any, ...]) -> Value:
        s, (rows, is_put) = self._s, self._variables(path)
        if isinstance(form, _Container):
            return _holding(s, form.cls, {key: self.finish(part, (*path, key)) for key, part in form.parts})
        if form is None or not form.is_optional:
            return Const(None) if form is None else s.get(rows)
        return s.select(s.get(is_put), lambda: s.call(np.array, s.get(rows)), lambda: Const(None))
